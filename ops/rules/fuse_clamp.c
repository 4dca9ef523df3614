/* A Relu or a Clip after a convolution, a product or a norm joins its epilogue. */
#include "ops/basic/basic.h"
#include "ops/nn/epilogue.h"
#include "ops/rules/rule.h"

static void fuse_clamp(struct rewriting *rewriting, struct node *node)
{
    struct clamp clamp;
    if (!is_clamp(node, &clamp.low, &clamp.high))
        return;
    const struct node *producer = open_epilogue(rewriting, node->inputs[0]);
    if (!producer || !rule_fires(rewriting))
        return;
    absorb_producer(node, producer);
    *node_clamp(node) = clamp;
}

const struct rule rule_fuse_clamp = {
    .name = "fuse-clamp",
    .is_default = true,
    .flip_phrase = "leave Relu unfused",
    .effect = {.cpu = +1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = fuse_clamp,
};
