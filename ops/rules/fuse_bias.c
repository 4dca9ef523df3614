/* A vector added to a product becomes its bias. Exporters write a linear layer as these two. */
#include "ops/basic/basic.h"
#include "ops/nn/epilogue.h"
#include "ops/rules/rule.h"

static void fuse_bias(struct rewriting *rewriting, struct node *node)
{
    for (int side = 0; side < 2 && is_add(node); side++) {
        struct value *product = node->inputs[side], *bias = node->inputs[1 - side];
        const struct node *producer = open_epilogue(rewriting, product);
        if (!producer || producer->inputs[INPUT_BIAS] ||
            !shape_equal(&bias->shape, &SHAPE(product->shape.dims[product->shape.rank - 1])))
            continue;
        if (!rule_fires(rewriting))
            return;
        absorb_producer(node, producer);
        node->inputs[INPUT_BIAS] = bias;
    }
}

const struct rule rule_fuse_bias = {
    .name = "fuse-bias",
    .is_default = true,
    .flip_phrase = "leave biases unfused",
    .effect = {.cpu = +1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = fuse_bias,
};
