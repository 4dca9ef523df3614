/* Finds substitutions: small graphs that agree on random inputs, and that Z3 then proves equal. */
#ifndef PROVER_ENUMERATE_H
#define PROVER_ENUMERATE_H

#include "prover/prove.h"

#define MAX_ENUMERATED_OPERATORS 4

struct enumeration {
    int operators; /* the most in one graph, from 1 */

    /* Called for each pair, with the smaller or earlier graph on the right. */
    void (*found)(void *context, const char *left, const char *right, enum verdict verdict);
    void *context;

    size_t graphs;               /* set: how many were well formed */
    size_t pairs[UNDECIDED + 1]; /* set, by verdict */
};

ebb_status enumerate(struct prover *prover, struct enumeration *enumeration, ebb_error *error);

#endif
