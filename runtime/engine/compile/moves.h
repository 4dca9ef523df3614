/*
 * The one table of substitutions: the ways to cut and order the graph, and then the algebraic rules
 * of ops/. Each move says what it does to each resource, so that a search can try first those that
 * relieve the scarce one.
 */
#ifndef RUNTIME_ENGINE_COMPILE_MOVES_H
#define RUNTIME_ENGINE_COMPILE_MOVES_H

#include "runtime/engine/compile/bottleneck.h"

#define MAX_MOVES 64

struct move {
    const char *phrase;
    int effects[RESOURCE_COUNT]; /* -1 relieves, +1 burdens */
    bool keeps_bits;             /* no result changes, so it is allowed under a fixed tile size */

    /* One of the two is set. Each returns false where the move does not apply. */
    bool (*apply)(const struct move *move, struct configuration *configuration);
    bool (*apply_to_piece)(const struct move *move, struct piece_choice *choice);
    int amount;            /* doublings, or the rule's number */
    bool cheapens_replays; /* by faster kernels, or by fewer passes for them to run in */
};

/* Fills `moves`, leaving out the rules whose pattern is not in the graph. Returns how many. */
size_t moves_list(const struct graph *graph, struct move moves[MAX_MOVES]);

#endif
