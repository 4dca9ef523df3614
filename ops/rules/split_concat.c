/*
 * A convolution or a product of channels that were just joined becomes a sum of one for each part,
 * with a slice of the weight each. The joined tensor then never exists, nor does its gradient.
 */
#include "ops/nn/epilogue.h"
#include "ops/nn/nn.h"
#include "ops/rules/rule.h"

/* The weight's axis that meets the last axis of input 0, or -1. */
static int summed_axis(const struct node *node)
{
    if (node->op != &op_conv && node->op != &op_matmul)
        return -1;
    const struct shape *x = &node->inputs[0]->shape, *weight = &node->inputs[1]->shape;
    if (node->op == &op_conv)
        return weight->dims[3] == x->dims[3] ? 3 : -1;
    return matmul_transposes(node, 0) ? -1 : weight->rank - (matmul_transposes(node, 1) ? 1 : 2);
}

/* The price is the partial sums, and copies of the weight and of its gradient. */
static bool pays(const struct node *node, const struct node *concat)
{
    uint64_t joined_bytes = value_bytes(node->inputs[0]), sums = (uint64_t)concat->input_count - 1;
    return sums * value_bytes(node->outputs[0]) <= joined_bytes &&
           sums * value_bytes(node->inputs[1]) <= joined_bytes / WEIGHT_SHARE;
}

static void split_concat(struct rewriting *rewriting, struct node *node)
{
    int axis = summed_axis(node), joined_axis;
    if (axis < 0 || node->inputs[1]->dtype != DTYPE_F32 || clamp_is_active(*node_clamp(node)) ||
        node->inputs[INPUT_RESIDUAL])
        return;
    const struct node *concat = sole_producer(rewriting, node->inputs[0]);
    if (!is_concat(concat, &joined_axis) || joined_axis != node->inputs[0]->shape.rank - 1 ||
        !pays(node, concat) || !rule_fires(rewriting))
        return;
    struct graph *graph = rewriting->graph;
    struct value *sum = NULL;
    for (int64_t i = 0, first = 0; i < concat->input_count; i++) {
        struct value *part = concat->inputs[i], *bias = sum ? NULL : node->inputs[INPUT_BIAS];
        int64_t end = first + part->shape.dims[joined_axis];
        struct value *weight = make_slice(graph, node->inputs[1], axis, first, end);
        sum = graph_add(graph, node->op, node->attributes, INPUTS(part, weight, bias, sum));
        first = end;
    }
    if (sum)
        replace_node(node, sum);
}

const struct rule rule_split_concat = {
    .name = "split-concat",
    .is_default = true,
    .flip_phrase = "join channels before multiplying them",
    .effect = {.cpu = -1, .ram = +1, .storage = +1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = split_concat,
};
