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
    /* If above candidate_live_range_limit(), its solver has made sure of the heap for so many. */
    size_t range_limit;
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

/* The most that `range_limit` may be, however much heap there is. */
static inline size_t candidate_longest_range_limit(size_t tensors, size_t reads)
{
    size_t usual = candidate_live_range_limit(tensors, reads);
    return MAX(usual, MIN(16 * usual, (size_t)1 << 24));
}

struct candidate_size {
    uint64_t tensors, runs, reads, ranges;
    bool pages_nothing; /* its layout then needs no padding, and has fewer actions */
};

/* The least heap for each live range. */
static inline uint64_t candidate_range_bytes(bool pages_nothing)
{
    return pages_nothing ? 112 : 164;
}

/*
 * The planner's memory peaks while a candidate is placed, or while the best one's actions are
 * written. Each figure sums the arrays that exist then, beside the problem, with each vector at its
 * largest spare capacity.
 */
static inline uint64_t candidate_working_bytes(struct candidate_size size)
{
    uint64_t own = 6 * size.runs + 3 * size.reads / 2;
    uint64_t placing = 3 * own + 6 * size.tensors +
                       (size.pages_nothing ? 96 * size.ranges + 32 * size.runs
                                           : 132 * size.ranges + 60 * size.runs);
    uint64_t emitting = own + candidate_range_bytes(size.pages_nothing) * size.ranges +
                        20 * size.runs + 60 * size.tensors;
    return MAX(placing, emitting);
}

static inline void candidate_free(struct candidate *candidate)
{
    vector_free(&candidate->runs);
    vector_free(&candidate->loads);
    candidate->range_limit = 0;
}

#endif
