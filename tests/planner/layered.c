#include "tests/planner/layered.h"

#include "base/random.h"
#include "base/sizes.h"

#include <stdlib.h>

#define MAX_INPUTS 96
#define DENSITY_PERCENT 20 /* of all the edges that two neighbouring layers could have */
#define SKIP_PERCENT 14    /* of all edges */

struct node {
    uint32_t inputs[MAX_INPUTS], input_count;
    uint32_t task; /* its place in the order, or EBB_NO_TENSOR until it has one */
};

struct graph {
    struct node *nodes;
    uint32_t *starts; /* of each layer, and then the end of the last */
    uint32_t node_count, layer_count, edge_count;
    uint64_t seed, draws;
};

static uint32_t draw(struct graph *graph, uint32_t count)
{
    return (uint32_t)(random_bits(graph->seed, graph->draws++) % count);
}

static uint32_t width_of(const struct graph *graph, uint32_t layer)
{
    return graph->starts[layer + 1] - graph->starts[layer];
}

static void connect(struct graph *graph, uint32_t from, uint32_t to)
{
    struct node *node = &graph->nodes[to];
    if (node->input_count == MAX_INPUTS)
        abort();
    node->inputs[node->input_count++] = from;
    graph->edge_count++;
}

/* One source, one sink, and between them layers of 25% to 175% of the mean width. */
static void make_layers(struct graph *graph)
{
    uint32_t mean = 12 + graph->node_count / 120, last = graph->node_count - 1;
    graph->starts[graph->layer_count = 1] = 1;
    for (uint32_t end = 1; end < last;) {
        uint32_t width = mean / 4 + draw(graph, mean * 3 / 2 + 1);
        graph->starts[++graph->layer_count] = end = MIN(end + width, last);
    }
    graph->starts[++graph->layer_count] = graph->node_count;
}

/* Each node of the wider layer joins a stretch of the narrower one, across from its own place. */
static void connect_to_next(struct graph *graph, uint32_t layer)
{
    bool narrows = width_of(graph, layer) >= width_of(graph, layer + 1);
    uint32_t wide = width_of(graph, layer + !narrows), narrow = width_of(graph, layer + narrows);
    for (uint32_t i = 0; i < wide; i++) {
        uint32_t degree = (DENSITY_PERCENT * (narrow - 1) + 100 + draw(graph, 100)) / 100;
        uint32_t centre = i * narrow / wide;
        uint32_t first = MIN(centre - MIN(centre, (degree - 1) / 2), narrow - degree);
        for (uint32_t j = first; j < first + degree; j++)
            connect(graph, graph->starts[layer] + (narrows ? i : j),
                    graph->starts[layer + 1] + (narrows ? j : i));
    }
}

/* From any layer to any that is at least two later, at about the same place across them. */
static void add_skip(struct graph *graph)
{
    uint32_t inner = graph->layer_count - 2;
    uint32_t from = 1 + draw(graph, inner - 2), to = from + 2 + draw(graph, inner - from - 1);
    uint32_t across = draw(graph, 1000), shift = draw(graph, 200);
    connect(graph, graph->starts[from] + across * width_of(graph, from) / 1000,
            graph->starts[to] + MIN(across + shift, 999) * width_of(graph, to) / 1000);
}

/* A mixture of small and large tensors. */
static uint64_t draw_bytes(struct graph *graph)
{
    static const uint32_t means[] = {700, 700, 700, 1400, 1400, 1400, 3000, 3000, 3000, 5000};
    uint32_t mean = means[draw(graph, COUNT_OF(means))], spread = MIN(mean - 20, 2000);
    uint32_t bytes = mean - spread + draw(graph, spread);
    return bytes + draw(graph, spread);
}

static bool is_ready(const struct graph *graph, const struct node *node)
{
    for (uint32_t i = 0; i < node->input_count; i++)
        if (graph->nodes[node->inputs[i]].task == EBB_NO_TENSOR)
            return false;
    return node->task == EBB_NO_TENSOR;
}

static void add_next_task(struct graph *graph, ebb_problem *problem, uint32_t id)
{
    struct node *node;
    do
        node = &graph->nodes[draw(graph, graph->node_count)];
    while (!is_ready(graph, node));
    node->task = id;
    uint32_t reads[MAX_INPUTS];
    for (uint32_t i = 0; i < node->input_count; i++)
        reads[i] = graph->nodes[node->inputs[i]].task;
    struct ebb_problem_tensor tensor = {sizeof tensor, draw_bytes(graph)};
    struct ebb_problem_task task = {
        sizeof task, (1 + draw(graph, 1000)) / 1024.0, reads, node->input_count, &id, 1};
    if (ebb_problem_add_tensor(problem, &tensor, NULL) != EBB_OK ||
        ebb_problem_add_task(problem, &task, NULL) != EBB_OK)
        abort();
}

ebb_problem *layered_problem(unsigned nodes, uint64_t seed)
{
    struct graph graph = {calloc(nodes, sizeof *graph.nodes), calloc(nodes + 1, sizeof(uint32_t)),
                          nodes, .seed = random_bits(seed, nodes)};
    ebb_problem *problem;
    if (!graph.nodes || !graph.starts || ebb_problem_create(1, &problem, NULL) != EBB_OK)
        abort();
    make_layers(&graph);
    for (uint32_t layer = 0; layer + 1 < graph.layer_count; layer++)
        connect_to_next(&graph, layer);
    for (uint32_t skips = graph.edge_count * SKIP_PERCENT / (100 - SKIP_PERCENT); skips; skips--)
        add_skip(&graph);
    for (uint32_t i = 0; i < nodes; i++)
        graph.nodes[i].task = EBB_NO_TENSOR;
    for (uint32_t i = 0; i < nodes; i++)
        add_next_task(&graph, problem, i);
    free(graph.nodes);
    free(graph.starts);
    return problem;
}
