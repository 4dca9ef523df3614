/* A tensor of the same shape added to a convolution, a product or a norm joins its epilogue. */
#include "ops/basic/basic.h"
#include "ops/nn/epilogue.h"
#include "ops/rules/rule.h"

void fuse_residual(struct rewriting *rewriting, struct node *node)
{
    if (!is_add(node) || !shape_equal(&node->inputs[0]->shape, &node->inputs[1]->shape))
        return;
    /* The later operand is tried first, since its own inputs then wait the least. */
    int later = node->inputs[1]->index > node->inputs[0]->index;
    for (int i = 0; i < 2; i++) {
        const struct node *producer = open_epilogue(rewriting, node->inputs[later ^ i]);
        if (!producer || producer->inputs[INPUT_RESIDUAL])
            continue;
        struct value *residual = node->inputs[later ^ i ^ 1];
        absorb_producer(node, producer);
        node->inputs[INPUT_RESIDUAL] = residual;
        return;
    }
}
