/*
 * What a solver decides: the order of runs, replays included, and which reads come from storage.
 * Frees, writes, addresses and the timing of transfers all follow from it, in layout/.
 */
#ifndef PLANNER_CANDIDATE_H
#define PLANNER_CANDIDATE_H

#include "planner/problem.h"

struct candidate {
    VECTOR(uint32_t) runs;
    /*
     * For each read of each run, whether the tensor is out of the arena since its last use. The
     * first read of a persistent tensor speaks for the gap across the step's boundary.
     */
    VECTOR(bool) loads;
};

/* Candidates are no longer than this, which bounds the planner's memory. */
static inline size_t candidate_run_limit(size_t tasks)
{
    return 4 * tasks + 256;
}

static inline size_t candidate_read_limit(size_t reads)
{
    return 4 * reads + 1024;
}

/* Of live ranges, and of writes. If nothing is replayed, every read and write can have a live range
 * of its own.
 */
static inline size_t candidate_live_range_limit(size_t tensors, size_t reads)
{
    return tensors + reads + 256;
}

static inline void candidate_free(struct candidate *candidate)
{
    vector_free(&candidate->runs);
    vector_free(&candidate->loads);
}

#endif
