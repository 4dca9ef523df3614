/* The table of the term language's operators: arithmetic, Unity's three pairs, and gradients. */
#include "prover/term.h"

#include "base/sizes.h"
#include "prover/dense.h"

#include <string.h>

#define MAX_NUMBER 1000 /* for an axis, a stride or an index */

struct call {
    struct algebra *algebra;
    const struct term_op *op;
    const struct term *terms;
    int64_t numbers[MAX_ARGUMENTS];
};

/* It has one of the two functions. `b` is NULL with one tensor. */
struct term_op {
    const char *name;
    int tensors, numbers; /* its arguments, in that order */
    struct dense_tensor (*on_pieces)(const struct call *call, const struct dense_tensor *a,
                                     const struct dense_tensor *b);
    struct term (*on_terms)(const struct call *call);
    enum scalar_op scalar_op;
    enum spread spread; /* that it makes or undoes */
};

struct term term_of_scalar(struct algebra *algebra, const struct scalar *scalar)
{
    struct term term = {WHOLE, {dense_new(algebra, (struct shape){0})}};
    if (term.pieces[0].elements)
        term.pieces[0].elements[0] = scalar;
    return term;
}

/* ---- Piece by piece ---- */

#define ON_PIECES(name, result)                                                                    \
    static struct dense_tensor name(const struct call *call, const struct dense_tensor *a,         \
                                    const struct dense_tensor *b)                                  \
    {                                                                                              \
        struct algebra *algebra = call->algebra;                                                   \
        const int64_t *n = call->numbers;                                                          \
        (void)b, (void)n;                                                                          \
        return result;                                                                             \
    }

// clang-format off
ON_PIECES(map,       dense_map(algebra, call->op->scalar_op, a, b))
ON_PIECES(fold,      dense_fold(algebra, call->op->scalar_op, a, n[0]))
ON_PIECES(matmul,    dense_matmul(algebra, a, b))
ON_PIECES(conv,      dense_conv(algebra, a, b, n[0]))
ON_PIECES(concat,    dense_concat(algebra, a, b, n[0]))
ON_PIECES(transpose, dense_transpose(algebra, a, n[0], n[1]))
ON_PIECES(slice,     dense_take(algebra, a, n[0], n[1], 1, n[2] - n[1]))
ON_PIECES(pad,       dense_take(algebra, a, n[0], -n[1], 1, dense_length(algebra, a, n[0]) + 2 * n[1]))
ON_PIECES(flip,      dense_take(algebra, a, n[0], dense_length(algebra, a, n[0]) - 1, -1,
                                dense_length(algebra, a, n[0])))
ON_PIECES(length,    term_of_scalar(algebra, scalar_integer(algebra, dense_length(algebra, a, n[0]))).pieces[0])
// clang-format on

static bool is_shared_with(const struct term *term, enum spread spread)
{
    return term->spread == WHOLE && (spread == IN_TURNS || term->pieces[0].shape.rank == 0);
}

static struct term apply_to_pieces(const struct call *call)
{
    const struct term *a = &call->terms[0], *b = &call->terms[call->op->tensors - 1];
    struct term result = {MAX(a->spread, b->spread)};
    if (a->spread != b->spread && !is_shared_with(a, b->spread) && !is_shared_with(b, a->spread))
        algebra_fail(call->algebra, "its operands are not divided alike. Replicate a whole one");
    for (int i = 0; i < piece_count(&result) && !algebra_failed(call->algebra); i++)
        result.pieces[i] = call->op->on_pieces(call, &a->pieces[i % piece_count(a)],
                                               a == b ? NULL : &b->pieces[i % piece_count(b)]);
    return result;
}

/* ---- Dividing and joining ---- */

static bool operand_is(const struct call *call, enum spread spread)
{
    static const char *const words[] = {"a whole tensor", "a partitioned or replicated tensor",
                                        "a pipelined tensor"};
    if (call->terms[0].spread != spread)
        algebra_fail(call->algebra, "it takes %s", words[spread]);
    return !algebra_failed(call->algebra);
}

/* Each piece is what half of the windows cover, the larger half first. A plain cut has span 1. */
static struct term divide(const struct call *call)
{
    const struct dense_tensor *x = &call->terms[0].pieces[0];
    bool has_halo = call->op->numbers == 3;
    int64_t axis = call->numbers[0], span = has_halo ? call->numbers[1] : 1;
    int64_t stride = has_halo ? call->numbers[2] : 1, room = dense_length(call->algebra, x, axis);
    struct term result = {call->op->spread};
    if (span < 1 || stride < 1 || room < span + stride)
        algebra_fail(call->algebra, "the axis has no room for two pieces");
    else if (operand_is(call, WHOLE)) {
        int64_t windows = (room - span) / stride + 1, bounds[] = {0, (windows + 1) / 2, windows};
        for (int i = 0; i < 2; i++)
            result.pieces[i] = dense_take(call->algebra, x, axis, bounds[i] * stride, 1,
                                          (bounds[i + 1] - bounds[i] - 1) * stride + span);
    }
    return result;
}

static struct term join(const struct call *call)
{
    const struct dense_tensor *pieces = call->terms[0].pieces;
    struct term result = {WHOLE};
    if (operand_is(call, call->op->spread))
        result.pieces[0] = dense_concat(call->algebra, &pieces[0], &pieces[1], call->numbers[0]);
    return result;
}

static struct term replicate(const struct call *call)
{
    operand_is(call, WHOLE);
    return (struct term){SIDE_BY_SIDE, {call->terms[0].pieces[0], call->terms[0].pieces[0]}};
}

static struct term reduce(const struct call *call)
{
    const struct dense_tensor *pieces = call->terms[0].pieces;
    struct term result = {WHOLE};
    if (operand_is(call, call->op->spread) && !shape_equal(&pieces[0].shape, &pieces[1].shape))
        algebra_fail(call->algebra, "the two pieces differ in shape");
    result.pieces[0] = dense_map(call->algebra, SCALAR_ADD, &pieces[0], &pieces[1]);
    return result;
}

static struct term turn(const struct call *call)
{
    if (operand_is(call, IN_TURNS) && call->numbers[0] > 1)
        algebra_fail(call->algebra, "there are turns 0 and 1");
    return (struct term){WHOLE, {call->terms[0].pieces[call->numbers[0] != 0]}};
}

/* ---- grad(y, x, dy): the derivative of the sum of y times dy by x, with dy held fixed ---- */

static const struct scalar *weighted_sum(struct algebra *algebra, const struct term *y,
                                         const struct term *dy)
{
    const struct scalar *sum = scalar_integer(algebra, 0);
    for (int p = 0; p < piece_count(y); p++) {
        const struct dense_tensor *piece = &y->pieces[p], *weights = &dy->pieces[p];
        if (y->spread != dy->spread || !shape_equal(&piece->shape, &weights->shape))
            algebra_fail(algebra, "dy must be shaped and divided as y is");
        for (int64_t i = 0; i < shape_elements(&piece->shape) && !algebra_failed(algebra); i++) {
            const struct scalar *held =
                scalar_apply(algebra, SCALAR_HOLD, weights->elements[i], NULL);
            held = scalar_apply(algebra, SCALAR_MULTIPLY, piece->elements[i], held);
            sum = scalar_apply(algebra, SCALAR_ADD, sum, held);
        }
    }
    return sum;
}

static struct term gradient(const struct call *call)
{
    struct algebra *algebra = call->algebra;
    const struct term *x = &call->terms[1];
    const struct scalar *sum = weighted_sum(algebra, &call->terms[0], &call->terms[2]);
    const struct scalar **by = scalar_derivatives(algebra, sum);
    struct term result = {x->spread};
    for (int p = 0; by && p < piece_count(x); p++) {
        struct dense_tensor dx = result.pieces[p] = dense_new(algebra, x->pieces[p].shape);
        for (int64_t i = 0; dx.elements && i < shape_elements(&dx.shape); i++) {
            const struct scalar *element = x->pieces[p].elements[i];
            if (element->op != SCALAR_VARIABLE)
                algebra_fail(algebra, "x must be a declared tensor, or pieces of one");
            dx.elements[i] = by[element->index] ? by[element->index] : scalar_integer(algebra, 0);
        }
    }
    return result;
}

/* ---- The table ---- */

static const struct term_op operators[] = {
    {"add", 2, 0, map, .scalar_op = SCALAR_ADD},
    {"mul", 2, 0, map, .scalar_op = SCALAR_MULTIPLY},
    {"max", 2, 0, map, .scalar_op = SCALAR_MAX},
    {"negate", 1, 0, map, .scalar_op = SCALAR_NEGATE},
    {"invert", 1, 0, map, .scalar_op = SCALAR_INVERT},
    {"step", 1, 0, map, .scalar_op = SCALAR_STEP},
    {"exp", 1, 0, map, .scalar_op = SCALAR_EXP},
    {"sqrt", 1, 0, map, .scalar_op = SCALAR_SQRT},
    {"erf", 1, 0, map, .scalar_op = SCALAR_ERF},
    {"sum", 1, 1, fold, .scalar_op = SCALAR_ADD},
    {"top", 1, 1, fold, .scalar_op = SCALAR_MAX},
    {"matmul", 2, 0, matmul},
    {"conv", 2, 1, conv},
    {"concat", 2, 1, concat},
    {"transpose", 1, 2, transpose},
    {"slice", 1, 3, slice},
    {"pad", 1, 2, pad},
    {"flip", 1, 1, flip},
    {"length", 1, 1, length},
    {"partition", 1, 1, .on_terms = divide, .spread = SIDE_BY_SIDE},
    {"halo", 1, 3, .on_terms = divide, .spread = SIDE_BY_SIDE},
    {"combine", 1, 1, .on_terms = join, .spread = SIDE_BY_SIDE},
    {"replicate", 1, 0, .on_terms = replicate},
    {"reduce", 1, 0, .on_terms = reduce, .spread = SIDE_BY_SIDE},
    {"pipeline", 1, 1, .on_terms = divide, .spread = IN_TURNS},
    {"batch", 1, 1, .on_terms = join, .spread = IN_TURNS},
    {"accumulate", 1, 0, .on_terms = reduce, .spread = IN_TURNS},
    {"turn", 1, 1, .on_terms = turn},
    {"grad", 3, 0, .on_terms = gradient},
};

static int64_t number_of(struct algebra *algebra, const struct term *term)
{
    const struct scalar *scalar = term->pieces[0].elements[0];
    if (term->spread == WHOLE && term->pieces[0].shape.rank == 0 && scalar->op == SCALAR_INTEGER &&
        scalar->samples[0] <= MAX_NUMBER)
        return (int64_t)scalar->samples[0];
    algebra_fail(algebra, "an axis, a stride or an index must be an integer up to %d", MAX_NUMBER);
    return 0;
}

struct term term_apply(struct algebra *algebra, const char *name, const struct term *arguments,
                       int count)
{
    struct term result = {WHOLE};
    if (algebra_failed(algebra))
        return result;
    struct call call = {algebra, .terms = arguments};
    for (size_t i = 0; i < COUNT_OF(operators) && !call.op; i++)
        call.op = strcmp(operators[i].name, name) == 0 ? &operators[i] : NULL;
    if (!call.op) {
        algebra_fail(algebra, "there is no such operator");
    } else if (count != call.op->tensors + call.op->numbers) {
        algebra_fail(algebra, "it takes %d tensors and %d integers", call.op->tensors,
                     call.op->numbers);
    } else {
        for (int i = 0; i < call.op->numbers; i++)
            call.numbers[i] = number_of(algebra, &arguments[call.op->tensors + i]);
        result = call.op->on_terms ? call.op->on_terms(&call) : apply_to_pieces(&call);
    }
    if (algebra_failed(algebra))
        error_prefix(&algebra->error, "%s", name);
    return result;
}
