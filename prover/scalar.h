/*
 * Expressions over the reals: what one element of a symbolic tensor is. Each also carries its value
 * at a few sample points, which gives fingerprints and counterexamples.
 *
 * Building has a sticky error. After the first failure every builder returns a harmless zero.
 */
#ifndef PROVER_SCALAR_H
#define PROVER_SCALAR_H

#include "base/region.h"
#include "base/vector.h"

#include <stdint.h>

#define SAMPLES 8

enum scalar_op {
    SCALAR_INTEGER,
    SCALAR_VARIABLE,
    SCALAR_PI,
    SCALAR_ADD,
    SCALAR_MULTIPLY,
    SCALAR_MAX, /* of equals, the second takes the derivative */
    SCALAR_NEGATE,
    SCALAR_INVERT,
    SCALAR_HOLD, /* its operand, with no derivative */
    SCALAR_STEP, /* 1 above 0, else 0 */
    SCALAR_EXP,
    SCALAR_SQRT,
    SCALAR_ERF,
};

struct scalar {
    enum scalar_op op;
    uint32_t index;         /* in algebra->scalars, where operands come first */
    uint32_t depth, degree; /* the most operations in a row, and the most factors */
    bool is_positive;       /* a variable that is declared so */
    const char *name;       /* of a variable's tensor */
    const struct scalar *a, *b;
    double samples[SAMPLES];
};

/* All zeros is an empty one. It must not move once it has failed. */
struct algebra {
    struct region region;
    VECTOR(struct scalar *) scalars;
    ebb_error error;
    struct scalar failed;
};

void algebra_free(struct algebra *algebra);
void algebra_fail(struct algebra *algebra, const char *format, ...) PRINTF_LIKE(2);

static inline bool algebra_failed(const struct algebra *algebra)
{
    return algebra->error.status != EBB_OK;
}

const struct scalar *scalar_integer(struct algebra *algebra, int64_t number);

/* Its samples depend on `name` and `element` alone. `name` must outlive it. */
const struct scalar *scalar_variable(struct algebra *algebra, const char *name, int64_t element,
                                     bool is_positive);

/* The operands that `op` does not take are NULL. */
const struct scalar *scalar_apply(struct algebra *algebra, enum scalar_op op,
                                  const struct scalar *a, const struct scalar *b);

/* The derivative of `y` by each scalar up to it, by index; NULL for zero. NULL is a failure. */
const struct scalar **scalar_derivatives(struct algebra *algebra, const struct scalar *y);

/* Computes one sample of everything again, after that of some variables has been changed. */
void algebra_resample(struct algebra *algebra, int sample);

/* Whether nothing divides by zero, overflows or takes a negative root at that sample. */
bool algebra_is_defined(const struct algebra *algebra, int sample);

#endif
