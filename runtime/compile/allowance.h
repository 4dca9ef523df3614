/*
 * The daily allowance of writes. A run that writes less than one day's in all is short, and may
 * spend it at once. A longer one must keep to the daily rate: its plan trades writes for
 * recomputation while that is faster than waiting, and its steps wait for the rest.
 */
#ifndef RUNTIME_COMPILE_ALLOWANCE_H
#define RUNTIME_COMPILE_ALLOWANCE_H

#include "runtime/compile/planning.h"

#include <stdatomic.h>

/* All zeros is no limit. */
struct allowance {
    uint64_t bytes_per_day;
    uint64_t batches;      /* in the run; 0 if it is endless */
    uint64_t loaded_bytes; /* written once, to fill the page file */
    uint64_t saved_bytes;  /* written once, to save the result */
};

/* The storage must have been priced. */
struct allowance allowance_of_run(const struct planning *planning, uint64_t batch);

/* How long a step of this plan takes, with any wait. */
double allowance_step_seconds(const struct allowance *allowance,
                              const struct ebb_plan_summary *plan);

/* planning_plan(), for the plan that ends the run soonest. */
ebb_status allowance_plan(const struct allowance *allowance, const struct planning *planning,
                          struct program *program, ebb_error *error);

/* What has been written against what has been earned. All zeros never waits. */
struct ledger {
    double bytes_per_second, opened_seconds;
    uint64_t credit_bytes, written_bytes;
};

/* Tells the user if the run will be paced. */
struct ledger allowance_open_ledger(const struct allowance *allowance, const struct board *board,
                                    const struct ebb_plan_summary *plan);

/* Sleeps until `bytes` more may be written, or until cancelled, and books them. Returns the
 * seconds. */
double allowance_wait(struct ledger *ledger, uint64_t bytes, const atomic_bool *cancelled);

#endif
