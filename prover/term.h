/*
 * Symbolic tensors, whole or in two pieces, and the operators of the term language.
 *
 * Arithmetic works piece by piece. A term whose pieces lie side by side combines with a whole
 * tensor only after that is replicated. A term whose pieces are computed in turns combines with a
 * whole tensor directly. Both kinds combine with a single number.
 */
#ifndef PROVER_TERM_H
#define PROVER_TERM_H

#include "graph/tensor.h"
#include "prover/scalar.h"

#define MAX_DENSE_ELEMENTS 256
#define MAX_ARGUMENTS 6

struct dense_tensor {
    struct shape shape;
    const struct scalar **elements; /* row-major */
};

enum spread { WHOLE, SIDE_BY_SIDE, IN_TURNS };

struct term {
    enum spread spread;
    struct dense_tensor pieces[2];
};

static inline int piece_count(const struct term *term)
{
    return term->spread == WHOLE ? 1 : 2;
}

/* Its elements are for the caller to set. After a failure it has none. */
struct dense_tensor dense_new(struct algebra *algebra, struct shape shape);

struct term term_of_scalar(struct algebra *algebra, const struct scalar *scalar);

/* Axes, strides and the like are arguments too, and must be plain integers. */
struct term term_apply(struct algebra *algebra, const char *name, const struct term *arguments,
                       int count);

#endif
