/* An activation times a tensor of its shape, as in SwiGLU, keeps only the two inputs. */
#include "ops/rules/rule.h"

static void fuse_gate(struct rewriting *rewriting, struct node *node)
{
    for (int side = 0; side < 2 && is_function(node, FN_MULTIPLY); side++) {
        const struct node *producer = sole_producer(rewriting, node->inputs[side]);
        struct value *gate = node->inputs[1 - side];
        struct activation activation;
        if (is_activation(producer, &activation) &&
            shape_equal(&gate->shape, &node->inputs[side]->shape) && rule_fires(rewriting))
            replace_node(node, make_gated(rewriting->graph, activation, producer->inputs[0], gate));
    }
}

const struct rule rule_fuse_gate = {
    .name = "fuse-gate",
    .is_default = true,
    .flip_phrase = "keep an activation apart from its gate",
    .effect = {.cpu = -1, .ram = +1, .storage = +1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = fuse_gate,
};
