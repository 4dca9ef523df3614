/* Building, sampling and differentiating expressions over the reals. */
#include "prover/scalar.h"

#include "base/random.h"
#include "base/sizes.h"
#include "base/table.h"

#include <math.h>

#define MAX_SCALARS 200000
#define MAX_DEPTH 1000
#define MAX_DEGREE 128 /* Z3 cannot be interrupted while it flattens one product */

void algebra_free(struct algebra *algebra)
{
    vector_free(&algebra->scalars);
    region_free(&algebra->region);
}

void algebra_fail(struct algebra *algebra, const char *format, ...)
{
    if (algebra_failed(algebra))
        return;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&algebra->error, EBB_INVALID, format, arguments);
    va_end(arguments);
}

static double value_at(const struct scalar *scalar, int sample)
{
    double a = scalar->a ? scalar->a->samples[sample] : 0;
    double b = scalar->b ? scalar->b->samples[sample] : 0;
    switch (scalar->op) {
    case SCALAR_PI:
        return M_PI;
    case SCALAR_ADD:
        return a + b;
    case SCALAR_MULTIPLY:
        return a * b;
    case SCALAR_MAX:
        return a > b ? a : b;
    case SCALAR_NEGATE:
        return -a;
    case SCALAR_INVERT:
        return 1 / a;
    case SCALAR_HOLD:
        return a;
    case SCALAR_STEP:
        return a > 0;
    case SCALAR_EXP:
        return exp(a);
    case SCALAR_SQRT:
        return sqrt(a);
    case SCALAR_ERF:
        return erf(a);
    default:
        return scalar->samples[sample];
    }
}

static const struct scalar *keep(struct algebra *algebra, struct scalar draft)
{
    draft.index = (uint32_t)algebra->scalars.count;
    draft.depth = 1 + MAX(draft.a ? draft.a->depth : 0, draft.b ? draft.b->depth : 0);
    uint32_t first = draft.a ? draft.a->degree : 0, second = draft.b ? draft.b->degree : 0;
    draft.degree = draft.op == SCALAR_MULTIPLY ? first + second : MAX(MAX(first, second), 1);
    if (draft.degree > MAX_DEGREE)
        algebra_fail(algebra, "it has a product of degree over %d", MAX_DEGREE);
    if (draft.index == MAX_SCALARS || draft.depth > MAX_DEPTH)
        algebra_fail(algebra, "it takes over %d operations, or %d in a row. Use smaller shapes",
                     MAX_SCALARS, MAX_DEPTH);
    if (algebra_failed(algebra))
        return &algebra->failed;
    for (int sample = 0; sample < SAMPLES; sample++)
        draft.samples[sample] = value_at(&draft, sample);
    struct scalar *scalar = region_copy(&algebra->region, &draft, sizeof draft);
    if (scalar && vector_push(&algebra->scalars, scalar))
        return scalar;
    algebra_fail(algebra, "out of memory");
    return &algebra->failed;
}

const struct scalar *scalar_integer(struct algebra *algebra, int64_t number)
{
    struct scalar draft = {SCALAR_INTEGER};
    for (int sample = 0; sample < SAMPLES; sample++)
        draft.samples[sample] = (double)number;
    return keep(algebra, draft);
}

/* Samples are odd sixteenths below 2, so that they print short and their polynomials are exact. */
const struct scalar *scalar_variable(struct algebra *algebra, const char *name, int64_t element,
                                     bool is_positive)
{
    struct scalar draft = {SCALAR_VARIABLE, .is_positive = is_positive, .name = name};
    uint64_t key = fingerprint_text(name, (uint64_t)element);
    for (int sample = 0; sample < SAMPLES; sample++) {
        double number = (double)(random_bits(key, (uint64_t)sample) % 32) / 8 - 31.0 / 16;
        draft.samples[sample] = is_positive ? fabs(number) : number;
    }
    return keep(algebra, draft);
}

const struct scalar *scalar_apply(struct algebra *algebra, enum scalar_op op,
                                  const struct scalar *a, const struct scalar *b)
{
    return keep(algebra, (struct scalar){op, .a = a, .b = b});
}

static const struct scalar *product(struct algebra *algebra, const struct scalar *a,
                                    const struct scalar *b)
{
    return scalar_apply(algebra, SCALAR_MULTIPLY, a, b);
}

static const struct scalar *unary(struct algebra *algebra, enum scalar_op op,
                                  const struct scalar *a)
{
    return scalar_apply(algebra, op, a, NULL);
}

/* The derivative of `y` by its first operand or its second. NULL for zero. */
static const struct scalar *slope(struct algebra *algebra, const struct scalar *y, bool by_second)
{
    const struct scalar *one = scalar_integer(algebra, 1), *term;
    switch (y->op) {
    case SCALAR_ADD:
        return one;
    case SCALAR_MULTIPLY:
        return by_second ? y->a : y->b;
    case SCALAR_MAX:
        term = scalar_apply(algebra, SCALAR_ADD, y->a, unary(algebra, SCALAR_NEGATE, y->b));
        term = unary(algebra, SCALAR_STEP, term);
        return by_second
                   ? scalar_apply(algebra, SCALAR_ADD, one, unary(algebra, SCALAR_NEGATE, term))
                   : term;
    case SCALAR_NEGATE:
        return scalar_integer(algebra, -1);
    case SCALAR_INVERT:
        return unary(algebra, SCALAR_NEGATE, product(algebra, y, y));
    case SCALAR_EXP:
        return y;
    case SCALAR_SQRT:
        return unary(algebra, SCALAR_INVERT, product(algebra, scalar_integer(algebra, 2), y));
    case SCALAR_ERF:
        term = unary(algebra, SCALAR_EXP, product(algebra, y->a, y->a));
        term = product(algebra, term, unary(algebra, SCALAR_SQRT, unary(algebra, SCALAR_PI, NULL)));
        return product(algebra, scalar_integer(algebra, 2), unary(algebra, SCALAR_INVERT, term));
    default:
        return NULL;
    }
}

const struct scalar **scalar_derivatives(struct algebra *algebra, const struct scalar *y)
{
    const struct scalar **by = region_alloc(&algebra->region, y->index + 1, sizeof *by);
    if (!by) {
        algebra_fail(algebra, "out of memory");
        return NULL;
    }
    by[y->index] = scalar_integer(algebra, 1);
    for (uint32_t i = y->index + 1; i-- > 0 && !algebra_failed(algebra);) {
        const struct scalar *node = algebra->scalars.items[i];
        for (int second = 0; second < 2 && by[i]; second++) {
            const struct scalar *operand = second ? node->b : node->a;
            const struct scalar *term = operand ? slope(algebra, node, second) : NULL;
            if (!term)
                continue;
            const struct scalar **sum = &by[operand->index];
            term = product(algebra, by[i], term);
            *sum = *sum ? scalar_apply(algebra, SCALAR_ADD, *sum, term) : term;
        }
    }
    return algebra_failed(algebra) ? NULL : by;
}

void algebra_resample(struct algebra *algebra, int sample)
{
    FOR_EACH (scalar, &algebra->scalars)
        (*scalar)->samples[sample] = value_at(*scalar, sample);
}

bool algebra_is_defined(const struct algebra *algebra, int sample)
{
    FOR_EACH (scalar, &algebra->scalars)
        if (!isfinite((*scalar)->samples[sample]))
            return false;
    return true;
}
