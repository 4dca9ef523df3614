/* A vector added to a product becomes its bias. Exporters write a linear layer as these two. */
#include "ops/basic/basic.h"
#include "ops/nn/epilogue.h"
#include "ops/rules/rule.h"

void fuse_bias(struct rewriting *rewriting, struct node *node)
{
    for (int side = 0; side < 2 && is_add(node); side++) {
        struct value *product = node->inputs[side], *bias = node->inputs[1 - side];
        const struct node *producer = open_epilogue(rewriting, product);
        if (!producer || producer->inputs[INPUT_BIAS] ||
            !shape_equal(&bias->shape, &SHAPE(product->shape.dims[product->shape.rank - 1])))
            continue;
        absorb_producer(node, producer);
        node->inputs[INPUT_BIAS] = bias;
    }
}
