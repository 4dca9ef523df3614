/* Which resource holds a planned step back, and what each piece of the graph costs in it. */
#ifndef RUNTIME_ENGINE_COMPILE_BOTTLENECK_H
#define RUNTIME_ENGINE_COMPILE_BOTTLENECK_H

#include "runtime/engine/compile/planning.h"

enum resource { RESOURCE_CPU, RESOURCE_RAM, RESOURCE_READS, RESOURCE_WRITES, RESOURCE_COUNT };

const char *resource_name(enum resource resource);

/* Seconds of a step. The first three add up to it; transfers run beside them. */
struct usage {
    double first_runs, replays, waiting;
    double reading, writing;
};

/* `step_seconds` includes any pacing. A program without a plan has only first runs. */
struct usage usage_of(const struct planning *planning, const struct program *program,
                      double step_seconds);

enum resource bottleneck_of(const struct usage *usage);

struct piece_costs {
    size_t count;
    struct piece_cost {
        uint64_t piece;
        double seconds; /* of its tasks, their replays, and its share of the waiting */
    } items[MAX_PIECES];
};

ebb_status piece_costs_of(const struct planning *planning, const struct program *program,
                          struct piece_costs *costs, ebb_error *error);

/* NULL if there is no such piece. */
const struct piece_cost *piece_costs_find(const struct piece_costs *costs, uint64_t piece);

#endif
