/*
 * A BatchNorm or an activation that only convolutions and their weights' gradients read is applied
 * by each of them as it reads. Its result then never exists.
 */
#include "ops/nn/batch_norm.h"
#include "ops/nn/conv/node.h"
#include "ops/nn/window.h"
#include "ops/rules/rule.h"

/* With fewer channels in a group, or more taps, the prologue would cost more than it spares. */
#define LEAST_CHANNELS 16
#define MOST_TAPS 9

/* Whether the node could apply what gives its input 0, and with which activation. */
static bool takes_prologue(const struct node *node, struct activation *activation)
{
    if (node->op != &op_conv && node->op != &op_conv_weight_gradient)
        return false;
    const struct node *producer = node->inputs[0]->producer;
    if (producer && producer->op == &op_batch_norm && !producer->inputs[INPUT_RESIDUAL])
        *activation = norm_activation(producer);
    else if (!is_activation(producer, activation))
        return false;
    const struct conv_attributes *conv = node->attributes;
    const struct value *y = node->op == &op_conv ? node->outputs[0] : node->inputs[1];
    int64_t channels = node->inputs[0]->shape.dims[AXIS_CHANNELS];
    int64_t taps = conv->window.rows.size * conv->window.columns.size;
    if (conv->groups == channels && conv->groups == y->shape.dims[AXIS_CHANNELS])
        return true;
    /* A window reads each pixel several times, which only a clamp is cheap enough for. */
    return channels / conv->groups >= LEAST_CHANNELS &&
           taps <= (activation->function == FN_CLAMP ? MOST_TAPS : 1);
}

/* Leaves the count of the readers that need the value itself. */
static void discount_reader(struct rewriting *rewriting, const struct node *node)
{
    struct activation activation;
    if (takes_prologue(node, &activation))
        rewriting->uses[node->inputs[0]->index]--;
}

static void fuse_prologue(struct rewriting *rewriting, struct node *node)
{
    struct activation activation;
    if (!takes_prologue(node, &activation) || reader_count(rewriting, node->inputs[0]) > 0 ||
        !rule_fires(rewriting))
        return;
    const struct node *producer = node->inputs[0]->producer;
    struct conv_attributes *conv = node->attributes;
    conv->has_prologue = true;
    conv->activation = activation;
    node->inputs[0] = producer->inputs[0];
    if (producer->op == &op_batch_norm)
        conv_take_norm(node, producer);
}

const struct rule rule_fuse_prologue = {
    .name = "fuse-prologue",
    .is_default = true,
    .is_late = true,
    .flip_phrase = "apply BatchNorm and activations apart from the convolutions that read them",
    .effect = {.cpu = +1, .ram = +1, .storage = +1},
    .proof = PROOF_SMALL_SHAPES,
    .survey = discount_reader,
    .rewrite = fuse_prologue,
};
