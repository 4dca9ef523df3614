/*
 * Solvers enter candidates in a evaluator, which lays each out, times it, and keeps the best. A
 * candidate that is of no use is not a failure. EBB_NO_MEMORY comes without a message; any other
 * failure fills evaluator->error.
 */
#ifndef PLANNER_EVALUATOR_H
#define PLANNER_EVALUATOR_H

#include "planner/layout/layout.h"
#include "planner/plan.h"
#include "planner/solvers/sweep.h"

/* What the layout may do with a candidate. */
struct candidate_options {
    bool paging;
    bool no_cuts;  /* it may not page more than the candidate does, to make the placement fit */
    bool prefetch; /* transfers may start before a run waits for them */
    uint64_t keep_bytes; /* what is paged is kept instead, wherever no more is then in use */
    struct layout_options layout;
};

/* All that is needed to lay a candidate out again, the same way. */
struct timed_candidate {
    struct candidate candidate;
    struct candidate_options options;
    unsigned order;
    bool padded;
    struct timeline timeline;
};

/* Candidates are ranked by how far they pass the write limit, then the deadline, then by objective.
 */
struct goal {
    uint64_t write_limit_bytes;
    double deadline_seconds;
    enum ebb_objective objective;
    double haste_watts; /* added to the idle power, so that time counts for more in the energy */
};

/* The best candidate by the evaluator's aim. */
struct incumbent {
    struct timeline timeline;
    double exposure; /* from 0 to 1: how much of what could overlap was lost to cuts and stalls */
};

struct evaluator {
    const ebb_problem *problem;
    const struct ebb_plan_options *options;
    ebb_error *error;
    uint64_t budget_bytes;
    bool paging;
    struct goal goal;        /* picks the winner, among the candidates that are timed */
    struct goal search_goal; /* picks the incumbent; a search may set it apart from the goal */
    bool screens;            /* a candidate that is unlikely to lead is not laid out */
    struct bounds bounds;
    struct candidate candidate; /* what a solver fills, and then enters */
    bool has_best;
    struct timed_candidate best;
    struct incumbent incumbent;
    uint64_t passes; /* sweeps and placements so far: the measure of effort */
};

/* What became of a candidate, against the incumbent. */
struct evaluation {
    bool improved, tied;
    uint64_t excess_bytes; /* by which it could not be placed, if it might have won */
};

/* `options` outlives the evaluator. */
struct evaluator evaluator_begin(const ebb_problem *problem, const struct ebb_plan_options *options,
                                 ebb_error *error);
void evaluator_end(struct evaluator *evaluator);

/* Takes the other's winner, if it is better. */
void evaluator_merge(struct evaluator *evaluator, struct evaluator *other);

/* Whether the incumbent meets the write limit, and is too near the bound to be worth beating. */
bool evaluator_is_near_bound(const struct evaluator *evaluator);

ebb_status evaluator_try(struct evaluator *evaluator, struct candidate_options options,
                         struct evaluation *evaluation);

/* A policy that may use all that the evaluator allows. */
struct sweep_policy evaluator_policy(const struct evaluator *evaluator);

/* Enters a policy's candidate. Without paging, it is tightened until it can be placed. */
ebb_status evaluator_try_policy(struct evaluator *evaluator, const struct sweep_policy *policy,
                                struct candidate_options options, struct evaluation *evaluation);

/* Fills the candidate with first runs alone, and nothing paged. */
ebb_status evaluator_keep_all(struct evaluator *evaluator);

/*
 * For a candidate that pages nothing: the most in use at once and, unless NULL, what it can be
 * placed in whatever the budget. Both are UINT64_MAX if the candidate is too long.
 */
ebb_status evaluator_measure_bytes(struct evaluator *evaluator, uint64_t *live_bytes,
                                   uint64_t *peak_bytes);

/* Adds the winner's actions to an empty plan. */
ebb_status evaluator_emit(struct evaluator *evaluator, ebb_plan *plan);

#endif
