/* x Sigmoid(alpha x), which is SiLU or QuickGELU, becomes one operator that keeps only x. */
#include "ops/rules/rule.h"

static void fuse_swish(struct rewriting *rewriting, struct node *node)
{
    for (int side = 0; side < 2 && is_function(node, FN_MULTIPLY); side++) {
        struct value *x = node->inputs[side];
        const struct value *argument = argument_of(node->inputs[1 - side], FN_SIGMOID);
        float alpha = 1;
        if (argument && argument != x)
            argument = scaled_operand(argument->producer, &alpha);
        if (argument == x && shape_equal(&x->shape, &node->outputs[0]->shape) &&
            rule_fires(rewriting))
            replace_node(node, make_activation(rewriting->graph, FN_SWISH, x, alpha, 0));
    }
}

const struct rule rule_fuse_swish = {
    .name = "fuse-swish",
    .is_default = true,
    .flip_phrase = "leave SiLU spelled out",
    .effect = {.cpu = +1, .ram = +1, .storage = +1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = fuse_swish,
};
