/*
 * A claim, read from text such as "x[2,3], e[] > 0; y = relu(x); relu(y) == y". Its statements
 * declare tensors, name terms, and say that two terms are equal. docs/internals/rewrite-rules.md
 * has the language.
 */
#ifndef PROVER_CLAIM_H
#define PROVER_CLAIM_H

#include "prover/term.h"

/* One element of one of the claim's equations. */
struct equation {
    const struct scalar *left, *right;
    int number; /* of the equation, from 1 */
    int element;
};

struct claim {
    struct algebra algebra;
    VECTOR(struct equation) equations;
    struct term last; /* of the last statement that is no declaration */
};

/* The caller frees `claim` whatever happens. */
ebb_status claim_read(struct claim *claim, const char *text, ebb_error *error);
void claim_free(struct claim *claim);

#endif
