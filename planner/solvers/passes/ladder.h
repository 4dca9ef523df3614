/*
 * The least budget without paging, where tasks are grouped. The passes are tried on a ladder of
 * budgets that descends from the peak of the frugal candidate.
 */
#ifndef PLANNER_SOLVERS_PASSES_LADDER_H
#define PLANNER_SOLVERS_PASSES_LADDER_H

#include "planner/evaluator.h"

enum ladder_goal {
    LADDER_WITHIN_BUDGET, /* looks only for a rung within the options' budget */
    LADDER_OR_LOWEST,     /* failing that, goes down from the top for as long as there is a plan */
};

/* Follows find_frugal_candidate(), and replaces its candidate and its peak with a rung's. */
ebb_status descend_ladder(struct evaluator *evaluator, enum ladder_goal goal, uint64_t *peak_bytes);

#endif
