/* The true optimum of a tiny problem, by a shortest path over every set of resident tensors. */
#ifndef TESTS_PLANNER_EXHAUSTIVE_H
#define TESTS_PLANNER_EXHAUSTIVE_H

#include "planner/problem.h"

/*
 * For a problem in which task i writes tensor i alone, without storage; addresses are ignored.
 * `phased` allows only replays in ascending order between first runs. Infinite if nothing fits.
 */
double optimal_seconds(const ebb_problem *problem, uint64_t budget_bytes, bool phased);

#endif
