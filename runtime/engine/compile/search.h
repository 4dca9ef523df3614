/* The search over the whole configuration: rewrites, slicing and order, priced by their plans. */
#ifndef RUNTIME_ENGINE_COMPILE_SEARCH_H
#define RUNTIME_ENGINE_COMPILE_SEARCH_H

#include "runtime/engine/compile/allowance.h"

#define MAX_HOPS 7

/* How the configuration was reached, in sentences. */
struct search_story {
    double allowed_seconds;
    size_t count;
    char lines[MAX_HOPS + 1][192];
};

/* How long a search is worth for this run; 0 if none is. The tasks must have been priced. */
double search_allowed_seconds(const struct planning *planning, const struct program *program);

/*
 * Starts from the program's configuration, and leaves it in the best one found, sliced but not
 * planned. `state` is the planning's; it is laid out anew for each candidate, as are the prices.
 */
ebb_status search_configuration(struct planning *planning, const struct allowance *allowance,
                                struct state *state, struct program *program,
                                struct search_story *story, ebb_error *error);

#endif
