/* The model of time: one CPU, and one queue of transfers that run beside it in the order started.
 */
#ifndef PLANNER_SIMULATE_H
#define PLANNER_SIMULATE_H

#include "planner/problem.h"

/* All zeros is the start of a step. */
struct timeline {
    double seconds;                      /* the CPU's clock */
    double queue_end_seconds;            /* when the last transfer started will end */
    double cpu_seconds, storage_seconds; /* spent busy */
    uint64_t paged_out_bytes, paged_in_bytes;
};

static inline void timeline_compute(struct timeline *timeline, double seconds)
{
    timeline->seconds += seconds;
    timeline->cpu_seconds += seconds;
}

/* Returns when the transfer ends. */
static inline double timeline_transfer(struct timeline *timeline, const ebb_problem *problem,
                                       uint64_t bytes, bool is_write)
{
    double seconds = is_write ? write_seconds(problem, bytes) : read_seconds(problem, bytes);
    timeline->queue_end_seconds = MAX(timeline->queue_end_seconds, timeline->seconds) + seconds;
    timeline->storage_seconds += seconds;
    *(is_write ? &timeline->paged_out_bytes : &timeline->paged_in_bytes) += bytes;
    timeline_compute(timeline, (double)bytes * problem->storage.cpu_seconds_per_byte);
    return timeline->queue_end_seconds;
}

static inline void timeline_await(struct timeline *timeline, double end_seconds)
{
    timeline->seconds = MAX(timeline->seconds, end_seconds);
}

static inline double timeline_joules(const struct timeline *timeline, const ebb_problem *problem)
{
    return problem->power.idle_watts * timeline->seconds +
           problem->power.compute_watts * timeline->cpu_seconds +
           problem->power.storage_watts * timeline->storage_seconds;
}

/*
 * Simulates a verified plan. Fills in the summary, except for its peak and its bounds, and `times`
 * unless it is NULL.
 */
ebb_status simulate(const ebb_problem *problem, const ebb_plan *plan,
                    struct ebb_plan_summary *summary, struct ebb_action_time *times,
                    ebb_error *error);

#endif
