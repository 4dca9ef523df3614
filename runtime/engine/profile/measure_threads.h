/* How many threads a board computes fastest with, where the caller leaves that open. */
#ifndef RUNTIME_ENGINE_PROFILE_MEASURE_THREADS_H
#define RUNTIME_ENGINE_PROFILE_MEASURE_THREADS_H

#include "runtime/engine/profile/profile.h"

/*
 * Settles the board's thread count, and then does profile_load(). An open count is the one that the
 * profile keeps, measured first if it has none or `afresh` is set.
 */
ebb_status profile_open(struct profile *profile, struct board *board, bool afresh,
                        ebb_error *error);

struct thread_trial {
    int threads;
    double seconds;       /* of its fastest run */
    double busy_fraction; /* of its threads' time that they had a core for */
};

/* The count that the trials favour. They go from one thread a core downwards. */
int threads_choose(const struct thread_trial *trials, size_t count);

#endif
