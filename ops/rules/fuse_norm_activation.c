/* An activation such as SiLU after a BatchNorm joins it. Only the norm's input is then kept. */
#include "ops/nn/batch_norm.h"
#include "ops/rules/rule.h"

static void fuse_norm_activation(struct rewriting *rewriting, struct node *node)
{
    struct activation activation;
    if (!is_activation(node, &activation))
        return;
    const struct node *norm = open_epilogue(rewriting, node->inputs[0]);
    if (!norm || norm->op != &op_batch_norm || norm->inputs[INPUT_RESIDUAL] ||
        !rule_fires(rewriting))
        return;
    absorb_producer(node, norm);
    ((struct norm_attributes *)node->attributes)->activation = activation;
}

const struct rule rule_fuse_norm_activation = {
    .name = "fuse-norm-activation",
    .is_default = true,
    .flip_phrase = "keep an activation apart from its BatchNorm",
    .effect = {.cpu = +1, .ram = +1, .storage = +1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = fuse_norm_activation,
};
