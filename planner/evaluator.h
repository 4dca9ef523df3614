/*
 * Solvers hand candidate schedules to an evaluator, which lays each out, times it, and keeps the
 * best. A candidate that does not fit or is worse is not a failure. EBB_NO_MEMORY comes without a
 * message; any other failure fills evaluator->error.
 */
#ifndef PLANNER_EVALUATOR_H
#define PLANNER_EVALUATOR_H

#include "planner/layout/layout.h"
#include "planner/plan.h"
#include "planner/solvers/sweep.h"
#include "planner/wear.h"

/* What the layout may do with a candidate. */
struct candidate_options {
    bool paging;
    bool no_cuts;        /* forbids paging more than the candidate does to make it fit */
    bool prefetch;       /* transfers may start before a run waits for them */
    uint64_t keep_bytes; /* paging is undone wherever the memory in use stays within this */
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

/*
 * Candidates are ranked first by how far they exceed the write limit, then by how far they exceed
 * the deadline, and then by the objective, which includes any price that the options put on wear.
 */
struct goal {
    uint64_t write_limit_bytes;
    double deadline_seconds;
    enum ebb_objective objective;
    double haste_watts; /* added to the idle power, so that time counts for more in the energy */
};

/* The best candidate by the evaluator's `search_goal`, which a search tries to improve on. */
struct incumbent {
    struct timeline timeline;
    double exposure; /* the fraction of the possible overlap that was lost to cuts and stalls */
};

struct evaluator {
    const ebb_problem *problem;
    const struct ebb_plan_options *options;
    ebb_error *error;
    uint64_t budget_bytes;
    bool paging;
    struct goal goal;        /* the user's; picks `best` among the candidates that are timed */
    struct goal search_goal; /* picks `incumbent`; a search may make it differ from `goal` */
    bool screens;            /* skips the layout of candidates that are unlikely to improve */
    struct bounds bounds;
    struct candidate candidate; /* a solver fills this, and then calls evaluator_try() */
    bool has_best;
    struct timed_candidate best;
    struct incumbent incumbent;
    uint64_t passes; /* sweeps and placements so far: the measure of effort */
};

/* How a candidate compared with the incumbent. */
struct evaluation {
    bool improved, tied;
    uint64_t excess_bytes; /* how far a promising candidate's placement exceeded the budget */
};

/* `options` outlives the evaluator. */
struct evaluator evaluator_begin(const ebb_problem *problem, const struct ebb_plan_options *options,
                                 ebb_error *error);
void evaluator_end(struct evaluator *evaluator);

/* Whether tensors may be read again from storage, and none written. */
static inline bool evaluator_is_read_only(const struct evaluator *evaluator)
{
    return evaluator->paging && evaluator->goal.write_limit_bytes == 1;
}

/* Takes over the best candidate of `other`, if that is better. */
void evaluator_merge(struct evaluator *evaluator, struct evaluator *other);

/*
 * Whether the incumbent meets the write limit, and is so near the lower bound that more searching
 * would not pay.
 */
bool evaluator_is_near_bound(const struct evaluator *evaluator);

ebb_status evaluator_try(struct evaluator *evaluator, struct candidate_options options,
                         struct evaluation *evaluation);

/* A sweep policy that may use the whole budget, and paging and replays if they are allowed. */
struct sweep_policy evaluator_policy(const struct evaluator *evaluator);

/*
 * Makes a candidate with sweep(), and evaluates it. If it cannot be placed, lowers the policy's
 * capacity and tries again.
 */
ebb_status evaluator_try_policy(struct evaluator *evaluator, const struct sweep_policy *policy,
                                struct candidate_options options, struct evaluation *evaluation);

/* Sets the candidate to the schedule that runs each task once and pages nothing. */
ebb_status evaluator_keep_all(struct evaluator *evaluator);

/*
 * Measures a candidate that pages nothing. `live_bytes` gets the most that is in use at once.
 * `peak_bytes`, unless NULL, gets the size of its placement, ignoring the budget. Both are
 * UINT64_MAX if the candidate is too long.
 */
ebb_status evaluator_measure_bytes(struct evaluator *evaluator, uint64_t *live_bytes,
                                   uint64_t *peak_bytes);

/* Adds the best candidate's actions to an empty plan. */
ebb_status evaluator_emit(struct evaluator *evaluator, ebb_plan *plan);

#endif
