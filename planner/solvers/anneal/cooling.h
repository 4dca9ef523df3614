/* One run of simulated annealing over the sequences of runs that page nothing. */
#ifndef PLANNER_SOLVERS_ANNEAL_COOLING_H
#define PLANNER_SOLVERS_ANNEAL_COOLING_H

#include "planner/candidate.h"

struct cooling {
    uint64_t limit_bytes;   /* on the memory in use at once */
    uint64_t crowded_bytes; /* memory above this is hard to place, and has a small price */
    uint64_t heap_bytes;    /* that it may take */
    uint64_t moves;
    double heat; /* 1 forgets the start; less stays nearer to it */
    uint64_t seed;
};

/*
 * Replaces the candidate, which has no loads and need not be within the limit, by the best sequence
 * within the limit that it meets, or if there is none by the last. EBB_NO_PLAN if the heap is too
 * small for the candidate.
 */
ebb_status cool(const ebb_problem *problem, const struct cooling *cooling,
                struct candidate *candidate);

#endif
