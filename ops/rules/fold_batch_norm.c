/*
 * A BatchNorm with frozen statistics scales the weight of the convolution before it instead of its
 * result, which then never exists. The scaling is part of the step, so the stored tensors stay as
 * they are, and any of them that is trained gets its gradient through it.
 */
#include "ops/nn/epilogue.h"
#include "ops/nn/nn.h"
#include "ops/rules/rule.h"

static void fold_batch_norm(struct rewriting *rewriting, struct node *node)
{
    struct batch_norm norm;
    if (!is_frozen_batch_norm(node, &norm) || norm.mean->needs_gradient ||
        norm.variance->needs_gradient)
        return;
    const struct node *conv = open_epilogue(rewriting, node->inputs[0]);
    if (!conv || conv->op != &op_conv || conv->inputs[INPUT_RESIDUAL] ||
        value_bytes(conv->inputs[1]) > value_bytes(conv->outputs[0]) / WEIGHT_SHARE ||
        !rule_fires(rewriting))
        return;
    struct graph *graph = rewriting->graph;
    struct value *variance = make_add(graph, norm.variance, graph_scalar(graph, norm.epsilon));
    struct value *factor = make_divide(graph, norm.scale, make_unary(graph, FN_SQRT, variance));
    struct value *mean = norm.mean;
    if (conv->inputs[INPUT_BIAS])
        mean = make_subtract(graph, mean, conv->inputs[INPUT_BIAS]);
    struct value *bias = make_subtract(graph, norm.bias, make_multiply(graph, mean, factor));
    factor = make_reshape(graph, factor, &SHAPE(factor->shape.dims[0], 1, 1, 1));
    struct value *weight = make_multiply(graph, conv->inputs[1], factor);
    replace_node(node, graph_add(graph, &op_conv, conv->attributes,
                                 INPUTS(conv->inputs[0], weight, bias, NULL)));
}

const struct rule rule_fold_batch_norm = {
    .name = "fold-batch-norm",
    .is_default = true,
    .flip_phrase = "keep a frozen BatchNorm apart from its convolution",
    .effect = {.cpu = +1, .ram = +1, .storage = +1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = fold_batch_norm,
};
