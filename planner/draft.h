/*
 * What a solver decides: the order of runs, replays included, and which reads come from storage.
 * Frees, writes, addresses and the timing of transfers all follow from it, in layout/.
 */
#ifndef PLANNER_DRAFT_H
#define PLANNER_DRAFT_H

#include "planner/problem.h"

struct draft {
    VECTOR(uint32_t) runs;
    /*
     * For each read of each run, whether the tensor is out of the arena since its last use. The
     * first read of a persistent tensor speaks for the gap across the step's boundary.
     */
    VECTOR(bool) loads;
};

/* Drafts are no longer than this, which bounds the planner's memory. */
static inline size_t draft_run_limit(size_t tasks)
{
    return 4 * tasks + 256;
}

static inline size_t draft_read_limit(size_t reads)
{
    return 4 * reads + 1024;
}

/* Of stays, and of writes. If nothing is replayed, every read and write can have a stay of its own.
 */
static inline size_t draft_stay_limit(size_t tensors, size_t reads)
{
    return tensors + reads + 256;
}

static inline void draft_free(struct draft *draft)
{
    vector_free(&draft->runs);
    vector_free(&draft->loads);
}

#endif
