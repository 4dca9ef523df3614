/* A product that gives a tensor's gradient adds what the tensor's other readers have given. */
#include "ops/nn/linear.h"
#include "ops/nn/nn.h"
#include "ops/rules/rule.h"

/*
 * The product moves down to the sum. Both come from differentiating one node, so no update of its
 * weight lies between them.
 */
static void fuse_gradient_sum(struct rewriting *rewriting, struct node *node)
{
    if (!node->forward || !is_add(node) || rewriting->graph->keeps_products_apart ||
        !shape_equal(&node->inputs[0]->shape, &node->inputs[1]->shape))
        return;
    const struct node *product = sole_producer(rewriting, node->inputs[1]);
    if (!product || product->forward != node->forward)
        return;
    struct node fused = *product;
    if ((matmul_gradient_takes(&fused, node->inputs[0]) ||
         linear_gradient_takes(&fused, node->inputs[0])) &&
        rule_fires(rewriting))
        absorb_producer(node, &fused);
}

const struct rule rule_fuse_gradient_sum = {
    .name = "fuse-gradient-sum",
    .is_default = true,
    .is_late = true,
    .flip_phrase = "add gradients apart from their products",
    .effect = {.cpu = +1, .ram = -1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = fuse_gradient_sum,
};
