/* x cos + swapped(x) sin becomes one operator, whether a Flip swaps the pairs or a Concat does. */
#include "ops/nn/rotary.h"
#include "ops/rows.h"
#include "ops/rules/rule.h"

static const struct value *before_views(const struct value *value)
{
    while (value->producer && value->producer->op->is_view)
        value = value->producer->inputs[0];
    return value;
}

/* The row is viewed with an axis of 2, and that is reversed. */
static bool swaps_by_flip(const struct value *swapped, const struct value *x,
                          struct pairing *pairing)
{
    const struct node *flip = before_views(swapped)->producer;
    int axis;
    if (!is_flip(flip, &axis) || before_views(flip->inputs[0]) != before_views(x))
        return false;
    const struct shape *viewed = &flip->inputs[0]->shape;
    int64_t distance = shape_product(viewed, axis + 1, viewed->rank);
    *pairing = (struct pairing){(int32_t)distance, 1};
    return viewed->dims[axis] == 2 && row_length(&x->shape) % (2 * distance) == 0;
}

/* Whether `part`, which may be NULL, is the half of each row of x that starts at `first`. */
static bool is_half_of(const struct value *part, const struct value *x, int64_t first)
{
    const struct lattice *lattice = part ? extract_lattice(part->producer) : NULL;
    int last = x->shape.rank - 1;
    struct shape half = x->shape;
    half.dims[last] /= 2;
    return lattice && part->producer->inputs[0] == x && shape_equal(&part->shape, &half) &&
           lattice->first[last] == first && lattice->step[last] == 1;
}

/* As transformers' rotate_half() has it: the second half, negated, and then the first. */
static bool swaps_by_concat(const struct value *swapped, const struct value *x,
                            struct pairing *pairing)
{
    const struct node *concat = swapped->producer;
    int64_t half = row_length(&x->shape) / 2;
    int axis;
    *pairing = (struct pairing){(int32_t)half, -1};
    return is_concat(concat, &axis) && axis == x->shape.rank - 1 && concat->input_count == 2 &&
           is_half_of(argument_of(concat->inputs[0], FN_NEGATE), x, half) &&
           is_half_of(concat->inputs[1], x, 0);
}

static bool is_table_for(const struct value *table, const struct value *x)
{
    return !table->needs_gradient && table->shape.rank > 0 &&
           row_length(&table->shape) == row_length(&x->shape);
}

static void fuse_rotary(struct rewriting *rewriting, struct node *node)
{
    const struct value *y = node->output_count ? node->outputs[0] : NULL;
    if (!y || !is_add(node) || y->dtype != DTYPE_F32 || y->shape.rank == 0 ||
        shape_elements(&y->shape) == 0 || row_length(&y->shape) > INT32_MAX)
        return;
    /* The sum and both products may each have their operands in either order. */
    for (int order = 0; order < 8; order++) {
        const struct node *kept = sole_producer(rewriting, node->inputs[order & 1]);
        const struct node *turned = sole_producer(rewriting, node->inputs[~order & 1]);
        if (!is_function(kept, FN_MULTIPLY) || !is_function(turned, FN_MULTIPLY))
            return;
        struct value *x = kept->inputs[order >> 1 & 1], *cosines = kept->inputs[~order >> 1 & 1];
        struct value *swapped = turned->inputs[order >> 2],
                     *sines = turned->inputs[~order >> 2 & 1];
        struct pairing pairing;
        if (shape_equal(&x->shape, &y->shape) && shape_equal(&swapped->shape, &y->shape) &&
            is_table_for(cosines, x) && is_table_for(sines, x) &&
            shape_equal(&cosines->shape, &sines->shape) &&
            (swaps_by_flip(swapped, x, &pairing) || swaps_by_concat(swapped, x, &pairing)) &&
            rule_fires(rewriting)) {
            replace_node(node, make_rotary(rewriting->graph, x, cosines, sines, pairing));
            return;
        }
    }
}

const struct rule rule_fuse_rotary = {
    .name = "fuse-rotary",
    .is_default = true,
    .flip_phrase = "leave the rotary embedding spelled out",
    .effect = {.cpu = +1, .ram = +1, .storage = +1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = fuse_rotary,
};
