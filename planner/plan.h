/* A finished schedule, and the checks that each one passes. */
#ifndef PLANNER_PLAN_H
#define PLANNER_PLAN_H

#include "planner/problem.h"

struct ebb_plan {
    VECTOR(struct ebb_action) actions;
    VECTOR(uint64_t) offsets;
    VECTOR(struct ebb_resident) residents;
    struct ebb_plan_summary summary;
};

/* EBB_INVALID, naming the action, unless the plan runs the problem within its `peak_bytes`. */
ebb_status verify(const ebb_problem *problem, const ebb_plan *plan, ebb_error *error);

#endif
