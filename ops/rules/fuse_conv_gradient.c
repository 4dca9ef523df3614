/*
 * What follows a convolution's input gradient joins it: the addition of another path's gradient,
 * and then the gradient of an activation. The convolution stays where it is, since its weight may
 * be updated right after it.
 */
#include "ops/nn/batch_norm.h"
#include "ops/nn/conv/node.h"
#include "ops/rules/rule.h"

/* The input gradient that gives `value` to one reader, if it has no gate yet. */
static struct node *open_gradient(const struct rewriting *rewriting, const struct value *value)
{
    struct node *conv = sole_producer(rewriting, value);
    return conv && conv->op == &op_conv_input_gradient && conv->forward && !conv->inputs[CONV_GATE]
               ? conv
               : NULL;
}

/* The two swap their outputs, which leaves the reader's unread. */
static void take_over(struct node *conv, struct node *reader)
{
    struct value *before = conv->outputs[0];
    conv->outputs[0] = reader->outputs[0];
    conv->outputs[0]->producer = conv;
    conv->input_count = MAX_INPUTS;
    reader->outputs[0] = before;
    before->producer = reader;
}

static void fuse_addition(struct rewriting *rewriting, struct node *node)
{
    /* Values of the backward pass are numbered in order, so the other operand is there in time. */
    int later = node->inputs[1]->index > node->inputs[0]->index;
    struct value *other = node->inputs[!later];
    struct node *conv = open_gradient(rewriting, node->inputs[later]);
    if (!conv || conv->inputs[INPUT_RESIDUAL] ||
        !shape_equal(&other->shape, &conv->outputs[0]->shape) || !rule_fires(rewriting))
        return;
    conv->inputs[INPUT_RESIDUAL] = other;
    take_over(conv, node);
}

static void fuse_conv_gradient(struct rewriting *rewriting, struct node *node)
{
    if (is_add(node)) {
        fuse_addition(rewriting, node);
        return;
    }
    bool of_norm = node->op == &op_norm_gate;
    struct activation gate;
    if (!of_norm && !is_activation_gradient(node, &gate))
        return;
    struct value *saved = node->inputs[of_norm ? NORM_X : 1];
    struct node *conv = open_gradient(rewriting, node->inputs[of_norm ? NORM_DY : 0]);
    if (!conv || (saved->producer && saved->producer->forward) ||
        !shape_equal(&saved->shape, &conv->outputs[0]->shape) || !rule_fires(rewriting))
        return;
    struct conv_attributes *attributes = conv->attributes;
    attributes->gate = of_norm ? norm_activation(node) : gate;
    attributes->gates_norm = of_norm;
    conv->inputs[CONV_GATE] = saved;
    if (of_norm)
        conv_take_norm(conv, node);
    take_over(conv, node);
}

const struct rule rule_fuse_conv_gradient = {
    .name = "fuse-conv-gradient",
    .is_default = true,
    .is_late = true,
    .flip_phrase = "keep the activations' gradients apart from convolutions",
    .effect = {.cpu = +1, .ram = -1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = fuse_conv_gradient,
};
