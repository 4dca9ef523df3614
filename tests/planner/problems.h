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

void add_storage(ebb_problem *problem, double bytes_per_second, double latency_seconds);

/* Solves, requires success, and frees the plan. */
struct ebb_plan_summary solved(const ebb_problem *problem, struct ebb_plan_options options);

uint64_t least_budget_of(const ebb_problem *problem, struct ebb_plan_options options);

#endif
