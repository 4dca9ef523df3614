/* A tensor of the same shape added to a convolution, a product or a norm joins its epilogue. */
#include "ops/basic/basic.h"
#include "ops/nn/epilogue.h"
#include "ops/rules/rule.h"

static void fuse_residual(struct rewriting *rewriting, struct node *node)
{
    if (!is_add(node) || !shape_equal(&node->inputs[0]->shape, &node->inputs[1]->shape))
        return;
    /* The later operand is tried first, since its own inputs then wait the least. */
    int later = node->inputs[1]->index > node->inputs[0]->index;
    for (int i = 0; i < 2; i++) {
        const struct node *producer = open_epilogue(rewriting, node->inputs[later ^ i]);
        if (!producer || producer->inputs[INPUT_RESIDUAL])
            continue;
        if (!rule_fires(rewriting))
            return;
        struct value *residual = node->inputs[later ^ i ^ 1];
        absorb_producer(node, producer);
        node->inputs[INPUT_RESIDUAL] = residual;
        return;
    }
}

const struct rule rule_fuse_residual = {
    .name = "fuse-residual",
    .is_default = true,
    .flip_phrase = "leave residual additions unfused",
    .effect = {.cpu = +1, .ram = -1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = fuse_residual,
};
