/* The claims that the library rests on: its rewrite rules, and its ways of slicing. */
#ifndef PROVER_CATALOG_H
#define PROVER_CATALOG_H

#include "ops/rules.h"
#include "prover/prove.h"

struct listed_claim {
    const char *subject; /* a rule's name, or a kind of slicing */
    const char *aspect;
    const char *text;
};

/* NULL past the last. */
const struct listed_claim *catalog_at(size_t index);

/* Fails unless the proof that `rule` says it has is just what the catalog's claims deliver. */
ebb_status catalog_check_rule(struct prover *prover, const struct rule *rule, ebb_error *error);

#endif
