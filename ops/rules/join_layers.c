/*
 * Linear layers with frozen weights that read one input, as Q, K and V do, become one node. The
 * first of them takes over the others' results, which therefore exist no later than they did.
 */
#include "ops/nn/linear.h"
#include "ops/rules/rule.h"
#include "ops/weights/weights.h"

/* How far ahead it looks, in nodes. A later layer's result would only wait, and take memory. */
#define REACH 32

/* Whether the value is stored, or is the Cast of one, so that it can be had at any place. */
static bool is_at_hand(const struct value *value)
{
    return !value || !value->producer ||
           (is_cast(value->producer) && !value->producer->inputs[0]->producer);
}

static struct value *fetched(struct graph *graph, struct value *value)
{
    const struct node *cast = value ? value->producer : NULL;
    return cast ? make_cast(graph, cast->inputs[0], value->dtype) : value;
}

/* A kept result goes into a loss, which may look for its product. */
static bool is_candidate(const struct rewriting *rewriting, const struct node *node,
                         struct linear *linear)
{
    return is_lone_linear(node, linear) && !linear->residual && is_at_hand(linear->layers->bias) &&
           !is_kept(rewriting, node->outputs[0]);
}

static int64_t rank_of(const struct linear *linear)
{
    return linear->layers->a ? linear->layers->a->shape.dims[0] : 0;
}

static bool are_alike(const struct graph *graph, const struct linear *a, const struct linear *b)
{
    return a->x == b->x && a->is_transposed == b->is_transposed && a->scale == b->scale &&
           rank_of(a) == rank_of(b) && !a->layers->bias == !b->layers->bias &&
           multiplies_in_integers(graph, a->layers->weight) ==
               multiplies_in_integers(graph, b->layers->weight);
}

static void join_layers(struct rewriting *rewriting, struct node *node)
{
    struct graph *graph = rewriting->graph;
    struct node *members[GEMM_MAX_JOINED] = {node, node, node};
    struct linear joined, other;
    if (graph->keeps_products_apart || !is_candidate(rewriting, node, &joined) ||
        reader_count(rewriting, node->outputs[0]) == 0)
        return;
    for (size_t i = 0; i < MIN(rewriting->later_count, REACH) && joined.count < GEMM_MAX_JOINED;
         i++) {
        struct node *later = rewriting->later[i];
        if (!is_candidate(rewriting, later, &other) || !are_alike(graph, &joined, &other) ||
            reader_count(rewriting, later->outputs[0]) == 0 ||
            later->outputs[0]->needs_gradient != node->outputs[0]->needs_gradient)
            continue;
        members[joined.count] = later;
        joined.layers[joined.count++] = other.layers[0];
        joined.count -= !linear_fits(&joined);
    }
    if (joined.count == 1 || !rule_fires(rewriting))
        return;
    for (int i = 1; i < joined.count; i++)
        joined.layers[i].bias = fetched(graph, joined.layers[i].bias);
    const struct node *fused = make_linear(graph, &joined);
    if (!fused)
        return;
    absorb_producer(node, fused);
    /* The others get results that nothing reads, and are pruned. */
    for (int i = 1; i < joined.count; i++) {
        node->outputs[i] = members[i]->outputs[0];
        node->outputs[i]->producer = node;
        members[i]->outputs[0] = fused->outputs[i];
    }
}

const struct rule rule_join_layers = {
    .name = "join-layers",
    .is_default = true,
    .flip_phrase = "multiply by one weight at a time",
    .effect = {.cpu = +1, .ram = -1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = join_layers,
};
