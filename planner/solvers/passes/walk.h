/* Turns an agenda into a candidate, in which each pass takes its slices one after another. */
#ifndef PLANNER_SOLVERS_PASSES_WALK_H
#define PLANNER_SOLVERS_PASSES_WALK_H

#include "planner/candidate.h"
#include "planner/solvers/passes/agenda.h"

/* Bytes leave out the state that is always resident. */
struct pass_usage {
    uint64_t entry_bytes, peak_bytes;
    double extra_seconds; /* of the replays and reads that the agenda did not foresee */
};

struct walk_result {
    struct pass_usage *passes; /* the caller's, with one more for the step's end */
    uint64_t peak_bytes;
    size_t ranges;    /* no fewer than the live ranges, the writes or the runs */
    bool is_too_long; /* for the `range_limit`, so that the candidate is not whole */
    double cpu_seconds, storage_seconds;
};

/*
 * Stays within the capacity as far as it can, by dropping tensors that only the current pass needs.
 * Replaces `candidate`, but for its `range_limit`. EBB_NO_PLAN if it would pass that limit by far.
 */
ebb_status walk_agenda(const struct agenda *agenda, uint64_t capacity_bytes,
                       struct candidate *candidate, struct walk_result *result);

#endif
