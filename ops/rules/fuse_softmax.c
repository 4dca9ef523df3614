/*
 * What attention does around its Softmax joins that operator: the scale, a mask that is chosen by
 * or added, and the guard against NaN. One tensor of scores is then written where there were five.
 */
#include "ops/norm/norm.h"
#include "ops/rules/rule.h"

#include <math.h>

/* Whether `node` gives the shape of `scores`, and `mask` has whole rows of it. */
static bool masks_rows(const struct node *node, const struct value *scores,
                       const struct value *mask)
{
    const struct shape *full = &scores->shape, *own = &mask->shape;
    return shape_equal(&node->outputs[0]->shape, full) && own->rank > 0 &&
           own->dims[own->rank - 1] == full->dims[full->rank - 1];
}

/* Each of these takes one step into `masking`, if that gives `x`, and returns what precedes it. */
static struct value *take_addition(const struct rewriting *rewriting, struct value *x,
                                   struct masking *masking)
{
    const struct node *add = sole_producer(rewriting, x);
    for (int side = 0; side < 2 && is_add(add); side++)
        if (masks_rows(add, add->inputs[side], add->inputs[1 - side])) {
            masking->added = add->inputs[1 - side];
            return add->inputs[side];
        }
    return x;
}

static struct value *take_choice(const struct rewriting *rewriting, struct value *x,
                                 struct masking *masking)
{
    const struct node *where = sole_producer(rewriting, x);
    for (int side = 1; side < 3 && is_function(where, FN_WHERE); side++) {
        float fill = scalar_of(where->inputs[3 - side]);
        if (!isnan(fill) && masks_rows(where, where->inputs[side], where->inputs[0])) {
            masking->condition = where->inputs[0];
            masking->fills_if = side == 2;
            masking->fill = fill;
            return where->inputs[side];
        }
    }
    return x;
}

static struct value *take_scale(const struct rewriting *rewriting, struct value *x,
                                struct masking *masking)
{
    float scale;
    struct value *operand = scaled_operand(sole_producer(rewriting, x), &scale);
    if (!operand || !shape_equal(&operand->shape, &x->shape))
        return x;
    masking->scale = scale;
    return operand;
}

static void fuse_softmax(struct rewriting *rewriting, struct node *node)
{
    /* A Softmax that ends the model is no part of attention. */
    if (!is_softmax(node) || is_kept(rewriting, node->outputs[0]))
        return;
    struct masking masking = {.scale = 1};
    struct value *x = take_addition(rewriting, node->inputs[0], &masking);
    x = take_scale(rewriting, take_choice(rewriting, x, &masking), &masking);
    if (x != node->inputs[0] && rule_fires(rewriting))
        replace_node(node, make_masked_softmax(rewriting->graph, x, &masking));
}

const struct rule rule_fuse_softmax = {
    .name = "fuse-softmax",
    .is_default = true,
    .flip_phrase = "keep attention's scale and mask apart from its Softmax",
    .effect = {.cpu = +1, .ram = +1, .storage = +1},
    .proof = PROOF_SMALL_SHAPES,
    .rewrite = fuse_softmax,
};

/* y, if `node` is Where(IsNaN(y), 0, y) and these two are its only readers. */
static struct value *before_guard(const struct rewriting *rewriting, const struct node *node)
{
    if (!is_function(node, FN_WHERE) || scalar_of(node->inputs[1]) != 0)
        return NULL;
    struct value *y = node->inputs[2];
    bool guards = argument_of(node->inputs[0], FN_IS_NAN) == y && reader_count(rewriting, y) == 2 &&
                  reader_count(rewriting, node->inputs[0]) == 1 &&
                  shape_equal(&y->shape, &node->outputs[0]->shape);
    return guards ? y : NULL;
}

static void fuse_nan_guard(struct rewriting *rewriting, struct node *node)
{
    const struct value *guarded = before_guard(rewriting, node);
    if (!guarded || !is_any_softmax(guarded->producer) || !rule_fires(rewriting))
        return;
    absorb_producer(node, guarded->producer);
    softmax_hide_nan(node);
}

const struct rule rule_fuse_nan_guard = {
    .name = "fuse-nan-guard",
    .is_default = true,
    .flip_phrase = "keep attention's guard against NaN apart from its Softmax",
    .effect = {.cpu = +1, .ram = +1, .storage = +1},
    .proof = PROOF_NONE, /* the reals have no NaN */
    .rewrite = fuse_nan_guard,
};
