/* The ways in which exporters write a softmax, a sigmoid and their logarithms. */
#include "model/step/output/trace.h"

#include "ops/norm/norm.h"
#include "ops/rules/rule.h"

#include <math.h>
#include <string.h>

/* The most nodes to look back through for one part of a pattern. */
#define MAX_STEPS 8

static bool moves_elements(const struct node *node)
{
    return node && (node->op->is_view || transpose_permutation(node) || is_broadcast(node));
}

static const struct value *before_moves(const struct value *value)
{
    for (int step = 0; step < MAX_STEPS && moves_elements(value->producer); step++)
        value = value->producer->inputs[0];
    return value;
}

/* A tracer writes exp(x) / exp(x).sum() with two nodes for exp(x). */
static bool are_alike(const struct value *a, const struct value *b, int steps)
{
    if (a == b || !a || !b)
        return a == b;
    const struct node *first = a->producer, *second = b->producer;
    if (!first || !second)
        return scalar_of(a) == scalar_of(b);
    if (steps == 0 || first->op != second->op || first->op->reads_step || first->output_count > 1 ||
        first->input_count != second->input_count ||
        (first->op->attribute_bytes &&
         memcmp(first->attributes, second->attributes, first->op->attribute_bytes) != 0))
        return false;
    for (int i = 0; i < first->input_count; i++)
        if (!are_alike(first->inputs[i], second->inputs[i], steps - 1))
            return false;
    return true;
}

static bool have_same_elements(const struct value *a, const struct value *b)
{
    return a && b && are_alike(before_moves(a), before_moves(b), MAX_STEPS / 2);
}

/* ---- Sigmoid ---- */

/* e, if `value` is 1 + e for an e that is an exponential. */
static struct value *exponential_beside_one(const struct value *value)
{
    float one = 0;
    struct value *e = value ? beside_scalar(value->producer, FN_ADD, &one) : NULL;
    return one == 1 && argument_of(e, FN_EXP) ? e : NULL;
}

static bool as_sigmoid(struct squash *squash, enum form form, struct value *logits, float factor,
                       float scale)
{
    *squash = (struct squash){form, .scale = scale, .logits = logits, .factor = factor};
    return logits != NULL;
}

/* The divisor, if the node is 1 over something. */
static struct value *inverted(const struct node *node)
{
    if (is_function(node, FN_DIVIDE) && scalar_of(node->inputs[0]) == 1)
        return node->inputs[1];
    return is_function(node, FN_RECIPROCAL) ? node->inputs[0] : NULL;
}

/* The divisor, if the node divides by something or multiplies by its reciprocal. */
static struct value *divisor_of(const struct node *node, struct value **dividend)
{
    if (is_function(node, FN_DIVIDE)) {
        *dividend = node->inputs[0];
        return node->inputs[1];
    }
    for (int side = 0; side < 2 && is_function(node, FN_MULTIPLY); side++) {
        *dividend = node->inputs[side];
        if (inverted(node->inputs[1 - side]->producer))
            return inverted(node->inputs[1 - side]->producer);
    }
    return NULL;
}

/* x, if the node is log(1 + exp(x)). */
static struct value *softplus_argument(const struct node *node)
{
    if (is_function(node, FN_LOG))
        return argument_of(exponential_beside_one(node->inputs[0]), FN_EXP);
    return is_function(node, FN_SOFTPLUS) ? node->inputs[0] : NULL;
}

static bool find_sigmoid(const struct node *node, struct squash *squash)
{
    if (is_function(node, FN_SIGMOID))
        return as_sigmoid(squash, FORM_PROBABILITY, node->inputs[0], 1, 1);
    if (is_function(node, FN_TANH)) { /* tanh(x) = 2 sigmoid(2 x) - 1 */
        as_sigmoid(squash, FORM_PROBABILITY, node->inputs[0], 2, 2);
        squash->offset = -1;
        return true;
    }
    if (softplus_argument(node)) /* softplus(x) = -log(sigmoid(-x)) */
        return as_sigmoid(squash, FORM_LOGARITHM, softplus_argument(node), -1, -1);
    if (is_function(node, FN_SUBTRACT) &&
        softplus_argument(node->inputs[1]->producer) == node->inputs[0])
        return as_sigmoid(squash, FORM_LOGARITHM, node->inputs[0], 1, 1);
    struct value *dividend, *e = exponential_beside_one(inverted(node));
    if (e)
        return as_sigmoid(squash, FORM_PROBABILITY, argument_of(e, FN_EXP), -1, 1);
    e = exponential_beside_one(divisor_of(node, &dividend));
    return e && have_same_elements(e, dividend) &&
           as_sigmoid(squash, FORM_PROBABILITY, argument_of(e, FN_EXP), 1, 1);
}

/* ---- Softmax ---- */

/* A sum, and what has been done to it on the way to the node that divides by it or subtracts it. */
struct total {
    const struct value *terms;
    int64_t term_count;
    unsigned kept_axes; /* those that tell one sum from another */
    bool is_logarithm;
    const struct value *added; /* to the logarithm: the maximum that the terms were shifted by */
};

static bool find_total(const struct value *value, int steps, struct total *total);

static bool find_total_through(const struct node *node, const struct value *input, int steps,
                               struct total *total)
{
    if (!find_total(input, steps - 1, total))
        return false;
    total->kept_axes = axes_through(node, input, total->kept_axes, NULL);
    return true;
}

static bool find_total(const struct value *value, int steps, struct total *total)
{
    const struct node *node = value ? value->producer : NULL;
    float low, high;
    if (!node || steps == 0 || shape_elements(&value->shape) == 0)
        return false;
    if (is_reduction(node, REDUCE_SUM) && node->inputs[0]) {
        const struct value *terms = node->inputs[0];
        *total =
            (struct total){terms, shape_elements(&terms->shape) / shape_elements(&value->shape),
                           long_axes(&value->shape)};
        return true;
    }
    if (moves_elements(node) || (is_clamp(node, &low, &high) && low <= GUARD_EPSILON))
        return find_total_through(node, node->inputs[0], steps, total);
    if (is_function(node, FN_LOG)) {
        bool is_found = find_total_through(node, node->inputs[0], steps, total);
        total->is_logarithm = true;
        return is_found;
    }
    for (int side = 0; side < 2 && (is_add(node) || is_function(node, FN_MAX)); side++) {
        if (!find_total_through(node, node->inputs[side], steps, total))
            continue;
        if (fabsf(scalar_of(node->inputs[1 - side])) <= GUARD_EPSILON)
            return true;
        total->added = node->inputs[1 - side];
        return total->is_logarithm && is_add(node);
    }
    return false;
}

static bool as_softmax(struct squash *squash, enum form form, struct value *logits, unsigned rows)
{
    *squash = (struct squash){form,         .scale = 1,       .is_softmax = true,
                              .rows = rows, .logits = logits, .factor = 1};
    return true;
}

/* The axes of the node's result that the total, which is one of its operands, was taken over. */
static bool find_rows(const struct node *node, const struct value *operand,
                      const struct total *total, unsigned *rows)
{
    const struct shape *shape = &node->outputs[0]->shape;
    *rows = long_axes(shape) & ~(total->kept_axes << (shape->rank - operand->shape.rank));
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count *= *rows >> axis & 1 ? shape->dims[axis] : 1;
    return count == total->term_count;
}

/* Whether the terms are exp(x), or exp(x - m) where m has been added to the logarithm again. */
static bool sums_exponentials_of(const struct total *total, const struct value *x)
{
    const struct value *exponent = argument_of(before_moves(total->terms), FN_EXP);
    if (!exponent || !total->added)
        return have_same_elements(exponent, x);
    const struct node *shift = exponent->producer;
    return is_function(shift, FN_SUBTRACT) && have_same_elements(shift->inputs[0], x);
}

static bool find_softmax(const struct node *node, struct squash *squash)
{
    const struct shape *shape = &node->outputs[0]->shape;
    if (is_softmax(node) || is_log_softmax(node))
        return as_softmax(squash, is_softmax(node) ? FORM_PROBABILITY : FORM_LOGARITHM,
                          node->inputs[0], long_axes(shape) & 1u << (shape->rank - 1));
    struct total total = {0};
    unsigned rows;
    struct value *x, *divisor = divisor_of(node, &x);
    if (divisor)
        return find_total(divisor, MAX_STEPS, &total) && !total.is_logarithm &&
               have_same_elements(total.terms, x) && find_rows(node, divisor, &total, &rows) &&
               as_softmax(squash, FORM_PROBABILITY, argument_of(x, FN_EXP), rows);
    return is_function(node, FN_SUBTRACT) && find_total(node->inputs[1], MAX_STEPS, &total) &&
           total.is_logarithm && sums_exponentials_of(&total, node->inputs[0]) &&
           find_rows(node, node->inputs[1], &total, &rows) &&
           as_softmax(squash, FORM_LOGARITHM, node->inputs[0], rows);
}

bool find_squash(const struct node *node, struct squash *squash)
{
    if (!find_sigmoid(node, squash) && !find_softmax(node, squash))
        return false;
    if (squash->logits &&
        shape_elements(&squash->logits->shape) != shape_elements(&node->outputs[0]->shape))
        squash->logits = NULL;
    return true;
}
