/*
 * Solvers enter drafts in a contest, which lays each out, times it, and keeps the best. Functions
 * here and in the solvers give EBB_OK or EBB_NO_MEMORY: a draft that is of no use is not a failure.
 */
#ifndef PLANNER_CONTEST_H
#define PLANNER_CONTEST_H

#include "planner/layout/layout.h"
#include "planner/solvers/sweep.h"

/* All that is needed to lay a draft out again, the same way. */
struct entry {
    struct draft draft;
    enum place_order order;
    bool padded, prefetch;
    struct timeline timeline;
};

struct contest {
    const ebb_problem *problem;
    const struct ebb_plan_options *options;
    uint64_t budget_bytes;
    bool paging;
    double bound_seconds;
    struct draft draft; /* what a solver fills, and then enters */
    bool has_winner;
    struct entry winner;
    unsigned passes; /* sweeps and placements so far: the measure of effort */
};

/* What became of a draft. */
struct result {
    bool won;
    bool tied;
    uint64_t excess_bytes; /* by which it would have won, and could not be placed */
};

/* Without options->budget_bytes there is no limit. `options` outlives the contest. */
struct contest contest_begin(const ebb_problem *problem, const struct ebb_plan_options *options);
void contest_end(struct contest *contest);

/* Enters contest->draft, first keeping all that it pages and that fits in `keep_bytes`. */
ebb_status contest_enter(struct contest *contest, uint64_t keep_bytes, bool prefetch,
                         struct result *result);

/* Enters a policy's draft. Without paging, it is tightened until it can be placed. */
ebb_status contest_sweep(struct contest *contest, const struct sweep_policy *policy,
                         struct result *result);

/* Fills the draft with first runs alone, and nothing paged. */
ebb_status contest_draft_plain(struct contest *contest);

/* The least that contest->draft, which pages nothing, can be placed in; UINT64_MAX if too long. */
ebb_status contest_draft_bytes(struct contest *contest, uint64_t *live_bytes, uint64_t *peak_bytes);

/* Adds the winner's actions to an empty plan. */
ebb_status contest_emit(struct contest *contest, ebb_plan *plan);

#endif
