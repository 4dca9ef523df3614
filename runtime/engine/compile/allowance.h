/*
 * The daily allowance of writes. A run that writes less in all than is left of it is short, and may
 * spend that at once. A longer one must keep to the daily rate, and its steps wait for their
 * writes. Every plan is chosen with a price on its writes (planner/wear.h), with or without an
 * allowance.
 */
#ifndef RUNTIME_ENGINE_COMPILE_ALLOWANCE_H
#define RUNTIME_ENGINE_COMPILE_ALLOWANCE_H

#include "runtime/engine/compile/planning.h"

/* All zeros is no limit. */
struct allowance {
    uint64_t bytes_per_day;
    uint64_t batches;      /* in the run; 0 if it is endless */
    uint64_t loaded_bytes; /* written once, to fill the page file */
    uint64_t saved_bytes;  /* written to save checkpoints and the result */
    uint64_t spent_bytes;  /* of the day's allowance, before the run began */
};

/* `default_bytes` is the storage's own allowance. 0 is no limit, here and in the result. */
uint64_t allowance_bytes_per_day(const struct ebb_options *options, uint64_t default_bytes);

/*
 * What the page folder's disk has spent of that allowance. It is rounded up to a sixteenth, so that
 * `plan` and a later `train` make the same choice, and may share a cached plan.
 */
uint64_t allowance_spent_bytes(const struct board *board, uint64_t bytes_per_day);

/* The storage must have been priced. */
struct allowance allowance_of_run(const struct planning *planning, uint64_t batch);

/* How long a step of this plan takes, with any wait. */
double allowance_step_seconds(const struct allowance *allowance,
                              const struct ebb_plan_summary *plan);

/* What ranks plans: a step's seconds or joules, with its wait and the price of its writes. */
double allowance_cost(const struct allowance *allowance, const struct planning *planning,
                      const struct ebb_plan_summary *plan);

/* planning_plan(), for the plan of least allowance_cost(). */
ebb_status allowance_plan(const struct allowance *allowance, const struct planning *planning,
                          struct program *program, ebb_error *error);

/* Whether steps of this plan must wait. */
bool allowance_is_paced(const struct allowance *allowance, const struct ebb_plan_summary *plan);

#endif
