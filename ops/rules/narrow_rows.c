/*
 * Where only one position of a sequence is read, as a classifier reads its first token, the nodes
 * before that which treat each position alone compute only that one.
 */
#include "ops/nn/epilogue.h"
#include "ops/norm/norm.h"
#include "ops/rules/rule.h"
#include "ops/training/dropout.h"

/* How far back it looks, in nodes. That covers a transformer's block, and keeps the pass linear. */
#define REACH 64

/* A value of which some readers want only index `position` of one axis. */
struct row {
    struct value *wide, *narrow;
    int axis;
    uint32_t readers; /* those that want no more */
    bool is_computed_narrow;
};

struct narrowing {
    int64_t position;
    int count;
    struct row rows[REACH * MAX_INPUTS + 1];
};

static struct row *row_of(struct narrowing *narrowing, const struct value *wide, int axis)
{
    for (struct row *row = narrowing->rows; row < narrowing->rows + narrowing->count; row++)
        if (row->wide == wide && (axis < 0 || row->axis == axis))
            return row;
    return NULL;
}

static void want_row(struct narrowing *narrowing, struct value *wide, int axis)
{
    struct row *row = row_of(narrowing, wide, axis);
    if (!row)
        *(row = &narrowing->rows[narrowing->count++]) = (struct row){.wide = wide, .axis = axis};
    row->readers++;
}

/* For each input, the axis that runs with `axis` of the output, or -1. False if the node mixes it.
 */
static bool follow_axis(const struct node *node, int axis, int input_axes[MAX_INPUTS])
{
    struct dropout dropout;
    if (node->op != &op_matmul && !is_layer_norm(node) && !is_elementwise(node) &&
        !is_dropout(node, &dropout))
        return false;
    struct loop_nest nest = {0};
    node->op->loops(node, &nest);
    const struct axis_map *own = &nest.outputs[0][axis];
    for (int i = 0; i < node->input_count; i++) {
        input_axes[i] = -1;
        for (int a = 0; node->inputs[i] && a < node->inputs[i]->shape.rank; a++)
            if (nest.inputs[i][a].scale && nest.inputs[i][a].loop == own->loop)
                input_axes[i] = a;
    }
    return own->scale == 1;
}

/* The mask is keyed by the place in the whole tensor, so it is drawn whole. */
static struct value *narrow_dropout(struct graph *graph, const struct node *node, struct value *x,
                                    int axis, int64_t position)
{
    struct value *ones = make_broadcast(graph, graph_scalar(graph, 1), &node->inputs[0]->shape);
    struct value *mask = graph_add(graph, node->op, node->attributes, INPUTS(ones));
    return make_multiply(graph, x, make_slice(graph, mask, axis, position, position + 1));
}

static struct value *narrowed(struct graph *graph, struct narrowing *narrowing, struct row *row)
{
    if (row->narrow)
        return row->narrow;
    int64_t position = narrowing->position;
    if (!row->is_computed_narrow)
        return row->narrow = make_slice(graph, row->wide, row->axis, position, position + 1);
    const struct node *node = row->wide->producer;
    struct value *inputs[MAX_INPUTS] = {0}, *outputs[MAX_OUTPUTS];
    int axes[MAX_INPUTS] = {0};
    follow_axis(node, row->axis, axes);
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = axes[i] < 0
                        ? node->inputs[i]
                        : narrowed(graph, narrowing, row_of(narrowing, node->inputs[i], axes[i]));
    graph->current_name = node->name;
    if (is_dropout(node, &(struct dropout){0}))
        return row->narrow = narrow_dropout(graph, node, inputs[0], row->axis, position);
    graph_add_node(graph, node->op, node->attributes, inputs, node->input_count, outputs,
                   node->output_count);
    return row->narrow = outputs[0];
}

/* From the last node back, so that a value's readers are all counted before its turn. */
static bool spares_a_product(const struct rewriting *rewriting, struct narrowing *narrowing)
{
    const struct graph *graph = rewriting->graph;
    bool spares = false;
    for (size_t back = 1; back <= MIN(REACH, graph->nodes.count); back++) {
        const struct node *node = graph->nodes.items[graph->nodes.count - back];
        struct row *row = node->output_count ? row_of(narrowing, node->outputs[0], -1) : NULL;
        int axes[MAX_INPUTS];
        if (!row || row->readers != reader_count(rewriting, row->wide) ||
            !follow_axis(node, row->axis, axes))
            continue;
        row->is_computed_narrow = true;
        spares |= node->op == &op_matmul;
        for (int i = 0; i < node->input_count; i++)
            if (axes[i] >= 0)
                want_row(narrowing, node->inputs[i], axes[i]);
    }
    return spares;
}

static void narrow_rows(struct rewriting *rewriting, struct node *node)
{
    struct narrowing narrowing;
    int axis;
    narrowing.count = 0;
    /* Samples and features stay whole: boards share the first, and the second would cut weights. */
    if (!is_single_index(node, &axis, &narrowing.position) || axis == 0 ||
        axis == node->inputs[0]->shape.rank - 1)
        return;
    want_row(&narrowing, node->inputs[0], axis);
    if (!spares_a_product(rewriting, &narrowing) || !rule_fires(rewriting))
        return;
    /* The last node may have more outputs than this one, which therefore becomes a copy of it. */
    struct graph *graph = rewriting->graph;
    replace_node(node, make_scale(graph, narrowed(graph, &narrowing, narrowing.rows), 1));
}

const struct rule rule_narrow_rows = {
    .name = "narrow-rows",
    .is_default = true,
    .flip_phrase = "compute the positions that nothing reads",
    .effect = {.cpu = +1, .ram = +1, .storage = +1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = narrow_rows,
};
