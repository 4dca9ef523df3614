/*
 * The daily allowance of writes. A run that writes less than one day's in all is short, and may
 * spend it at once. A longer one must keep to the daily rate: its plan trades writes for
 * recomputation while that is faster than waiting, and its steps wait for the rest.
 */
#ifndef RUNTIME_ENGINE_COMPILE_ALLOWANCE_H
#define RUNTIME_ENGINE_COMPILE_ALLOWANCE_H

#include "runtime/engine/compile/planning.h"

/* All zeros is no limit. */
struct allowance {
    uint64_t bytes_per_day;
    uint64_t batches;      /* in the run; 0 if it is endless */
    uint64_t loaded_bytes; /* written once, to fill the page file */
    uint64_t saved_bytes;  /* written once, to save the result */
};

/* `default_bytes` is the storage's own allowance. 0 is no limit, here and in the result. */
uint64_t allowance_bytes_per_day(const struct ebb_options *options, uint64_t default_bytes);

/* The storage must have been priced. */
struct allowance allowance_of_run(const struct planning *planning, uint64_t batch);

/* How long a step of this plan takes, with any wait. */
double allowance_step_seconds(const struct allowance *allowance,
                              const struct ebb_plan_summary *plan);

/* planning_plan(), for the plan that ends the run soonest. */
ebb_status allowance_plan(const struct allowance *allowance, const struct planning *planning,
                          struct program *program, ebb_error *error);

/* Whether steps of this plan must wait. */
bool allowance_is_paced(const struct allowance *allowance, const struct ebb_plan_summary *plan);

#endif
