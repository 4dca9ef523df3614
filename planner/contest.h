/*
 * Solvers enter drafts in a contest, which lays each out, times it, and keeps the best. A draft
 * that is of no use is not a failure. EBB_NO_MEMORY comes without a message; any other failure
 * fills contest->error.
 */
#ifndef PLANNER_CONTEST_H
#define PLANNER_CONTEST_H

#include "planner/layout/layout.h"
#include "planner/plan.h"
#include "planner/solvers/sweep.h"

/* What the layout may do with a draft. */
struct terms {
    bool paging;
    bool no_cuts;        /* it may not page more than the draft does, to make the placement fit */
    bool prefetch;       /* transfers may start before a run waits for them */
    uint64_t keep_bytes; /* what is paged is kept instead, wherever no more is then in use */
    struct manner manner;
};

/* All that is needed to lay a draft out again, the same way. */
struct entry {
    struct draft draft;
    struct terms terms;
    unsigned order;
    bool padded;
    struct timeline timeline;
};

/* Drafts are ranked by how far they pass the write limit, then the deadline, then by objective. */
struct goal {
    uint64_t write_limit_bytes;
    double deadline_seconds;
    enum ebb_objective objective;
    double haste_watts; /* added to the idle power, so that time counts for more in the energy */
};

/* The best draft by the contest's aim. */
struct leader {
    struct timeline timeline;
    double exposure; /* from 0 to 1: how much of what could overlap was lost to cuts and stalls */
};

struct contest {
    const ebb_problem *problem;
    const struct ebb_plan_options *options;
    ebb_error *error;
    uint64_t budget_bytes;
    bool paging;
    struct goal goal; /* picks the winner, among the drafts that are timed */
    struct goal aim;  /* picks the leader; a search may set it apart from the goal */
    bool screens;     /* a draft that is unlikely to lead is not laid out */
    struct bounds bounds;
    struct draft draft; /* what a solver fills, and then enters */
    bool has_winner;
    struct entry winner;
    struct leader leader;
    uint64_t passes; /* sweeps and placements so far: the measure of effort */
};

/* What became of a draft, against the leader. */
struct result {
    bool won, tied;
    uint64_t excess_bytes; /* by which it could not be placed, if it might have won */
};

/* `options` outlives the contest. */
struct contest contest_begin(const ebb_problem *problem, const struct ebb_plan_options *options,
                             ebb_error *error);
void contest_end(struct contest *contest);

/* Takes the other's winner, if it is better. */
void contest_merge(struct contest *contest, struct contest *other);

/* Whether the leader meets the write limit, and is too near the bound to be worth beating. */
bool contest_is_decided(const struct contest *contest);

ebb_status contest_enter(struct contest *contest, struct terms terms, struct result *result);

/* A policy that may use all that the contest allows. */
struct sweep_policy contest_policy(const struct contest *contest);

/* Enters a policy's draft. Without paging, it is tightened until it can be placed. */
ebb_status contest_sweep(struct contest *contest, const struct sweep_policy *policy,
                         struct terms terms, struct result *result);

/* Fills the draft with first runs alone, and nothing paged. */
ebb_status contest_draft_plain(struct contest *contest);

/*
 * For a draft that pages nothing: the most in use at once and, unless NULL, what it can be placed
 * in whatever the budget. Both are UINT64_MAX if the draft is too long.
 */
ebb_status contest_draft_bytes(struct contest *contest, uint64_t *live_bytes, uint64_t *peak_bytes);

/* Adds the winner's actions to an empty plan. */
ebb_status contest_emit(struct contest *contest, ebb_plan *plan);

#endif
