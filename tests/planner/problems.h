/* Problems for the planner's tests. */
#ifndef TESTS_PLANNER_PROBLEMS_H
#define TESTS_PLANNER_PROBLEMS_H

#include "planner/plan.h"

struct random_shape {
    unsigned tasks;
    bool storage;
    bool plain; /* one write a task; nothing persistent, overwritten, `once` or empty */
};

ebb_problem *random_problem(uint64_t seed, struct random_shape shape);

/* Forward and backward over `layers` tensors of one byte, each task taking a second. */
ebb_problem *chain_problem(unsigned layers);

uint32_t add_tensor(ebb_problem *problem, uint64_t bytes, bool persistent);

/* A task of one second. Each list is NULL or made by IDS(). */
ebb_status add_task(ebb_problem *problem, const uint32_t *reads, const uint32_t *writes,
                    const uint32_t *overwrites);

#define IDS(...) ((const uint32_t[]){__VA_ARGS__, NONE})

void add_storage(ebb_problem *problem, double bytes_per_second, double latency_seconds);

/* Fills `summary` if there is a plan. Requires that the planner has not caught itself in a bug. */
ebb_status try_solving(const ebb_problem *problem, struct ebb_plan_options options,
                       struct ebb_plan_summary *summary);

/* Requires a plan. */
struct ebb_plan_summary solved(const ebb_problem *problem, struct ebb_plan_options options);

uint64_t least_budget_of(const ebb_problem *problem, struct ebb_plan_options options);

#endif
