/* Decides a claim with Z3. */
#ifndef PROVER_PROVE_H
#define PROVER_PROVE_H

#include "base/status.h"

#include <stddef.h>

enum verdict {
    PROVED,    /* for all real values at which the claim is defined, at its shapes */
    REFUTED,   /* by values at which the two sides were computed, and differ */
    UNDECIDED, /* Z3 gave up, or needs more than it is told of exp, erf and pi */
};

struct finding {
    enum verdict verdict;
    char counterexample[1024]; /* cut short if need be */
};

struct prover;

/* NULL if memory ran out. */
struct prover *prover_new(void);
void prover_free(struct prover *prover);

/* Fails only if `text` is no claim, or memory ran out. */
ebb_status prove(struct prover *prover, const char *text, struct finding *finding,
                 ebb_error *error);

const char *verdict_name(enum verdict verdict);

#endif
