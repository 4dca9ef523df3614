/* A finished schedule, and the checks that each one passes. */
#ifndef PLANNER_PLAN_H
#define PLANNER_PLAN_H

#include "planner/problem.h"

struct ebb_plan {
    VECTOR(struct ebb_action) actions;
    VECTOR(uint64_t) offsets;
    VECTOR(struct ebb_resident) residents;
    struct ebb_plan_summary summary;
    uint64_t problem_fingerprint;
    /* From plan_set_frees_aside(): the tensors, and a bit for each of the original actions. */
    VECTOR(uint32_t) frees;
    VECTOR(uint8_t) is_aside;
};

/*
 * An executor has nothing to do when a temporary tensor is freed, and those are most of a long
 * plan's actions. This moves them to a list that takes a quarter of the memory, if there is memory
 * for that. The plan can then be run and saved, and no longer verified or timed.
 */
void plan_set_frees_aside(const ebb_problem *problem, ebb_plan *plan);

/* EBB_INVALID, naming the action, unless the plan runs the problem within its `peak_bytes`. */
ebb_status verify(const ebb_problem *problem, const ebb_plan *plan, ebb_error *error);

/*
 * Lower bounds for any schedule within the options' budget. Joules are 0 if the power is unknown.
 */
struct bounds {
    double seconds, joules;
};

/* False if memory ran out. */
bool find_bounds(const ebb_problem *problem, const struct ebb_plan_options *options,
                 struct bounds *bounds);

/* Verifies a plan whose actions and peak are set, and fills in the rest of its summary. */
ebb_status plan_finish(const ebb_problem *problem, ebb_plan *plan, struct bounds bounds,
                       ebb_error *error);

#endif
