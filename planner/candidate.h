/*
 * A candidate schedule holds what a solver decides: the order of runs, replays included, and which
 * reads come from storage. The code in layout/ derives the frees, the writes, the addresses and the
 * timing of transfers from it.
 */
#ifndef PLANNER_CANDIDATE_H
#define PLANNER_CANDIDATE_H

#include "planner/problem.h"

struct candidate {
    VECTOR(uint32_t) runs;
    /*
     * For each read of each run, whether the tensor has left the arena since its last use and must
     * be loaded. For a persistent tensor's first read, that last use was in the previous step.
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

/*
 * The most live ranges, and the most writes, in a candidate. It allows one live range for every
 * read and write of a schedule without replays.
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
