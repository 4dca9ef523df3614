/*
 * A LoRA adapter joins the product with its frozen weight, so that the result is written once. A
 * bias and a residual that are added afterwards follow it in.
 */
#include "ops/nn/linear.h"
#include "ops/nn/nn.h"
#include "ops/rules/rule.h"

/* Whether it is x M' for a matrix M of floats, with at most a residual. */
static bool is_factor(const struct node *node)
{
    return node && node->op == &op_matmul && !matmul_transposes(node, 0) &&
           matmul_transposes(node, 1) && node->inputs[1]->shape.rank == 2 &&
           node->inputs[1]->dtype == DTYPE_F32 && node->inputs[1]->kind == VALUE_STATE &&
           shape_elements(&node->inputs[1]->shape) > 0 && !node->inputs[INPUT_BIAS] &&
           !clamp_is_active(*node_clamp(node));
}

/* `up` is the adapter's second product, and `base` what is added to it. */
static bool match_adapter(const struct rewriting *rewriting, const struct node *up,
                          const struct value *base, struct linear *linear)
{
    if (!base || !is_factor(up) || !is_lone_linear(sole_producer(rewriting, base), linear) ||
        linear->layers->a || linear->residual || !shape_equal(&base->shape, &up->outputs[0]->shape))
        return false;
    const struct node *down = sole_producer(rewriting, up->inputs[0]);
    const struct value *unscaled = scaled_operand(down, &linear->scale);
    linear->scale = unscaled ? linear->scale : 1;
    down = unscaled ? sole_producer(rewriting, unscaled) : down;
    if (!is_factor(down) || down->inputs[0] != linear->x || down->inputs[INPUT_RESIDUAL])
        return false;
    linear->layers->a = down->inputs[1];
    linear->layers->b = up->inputs[1];
    return linear_fits(linear);
}

/* `term` is added to a layer that has its adapter already. */
static bool match_term(const struct rewriting *rewriting, const struct value *y, struct value *term,
                       struct linear *linear)
{
    if (!is_lone_linear(sole_producer(rewriting, y), linear) || !linear->layers->a)
        return false;
    struct shape channels = SHAPE(y->shape.dims[y->shape.rank - 1]);
    if (!linear->layers->bias && shape_equal(&term->shape, &channels))
        linear->layers->bias = term;
    else if (!linear->residual && shape_equal(&term->shape, &y->shape))
        linear->residual = term;
    else
        return false;
    return true;
}

static void fuse_adapter(struct rewriting *rewriting, struct node *node)
{
    struct linear linear;
    bool matches = match_adapter(rewriting, node, node->inputs[INPUT_RESIDUAL], &linear);
    for (int side = 0; side < 2 && is_add(node) && !matches; side++) {
        const struct node *up = sole_producer(rewriting, node->inputs[side]);
        matches = match_term(rewriting, node->inputs[side], node->inputs[!side], &linear) ||
                  (match_adapter(rewriting, up, node->inputs[!side], &linear) &&
                   !up->inputs[INPUT_RESIDUAL]);
    }
    if (!matches || rewriting->graph->keeps_products_apart || !rule_fires(rewriting))
        return;
    const struct node *fused = make_linear(rewriting->graph, &linear);
    if (fused)
        absorb_producer(node, fused);
}

const struct rule rule_fuse_adapter = {
    .name = "fuse-adapter",
    .is_default = true,
    .flip_phrase = "keep adapters apart from their layers",
    .effect = {.cpu = +1, .ram = -1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = fuse_adapter,
};
