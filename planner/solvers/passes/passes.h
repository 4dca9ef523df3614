/* Plans without writes, made of passes over the slices. Both hand candidates to the evaluator. */
#ifndef PLANNER_SOLVERS_PASSES_PASSES_H
#define PLANNER_SOLVERS_PASSES_PASSES_H

#include "planner/evaluator.h"

ebb_status solve_by_passes(struct evaluator *evaluator);

/* The same search, which ends at the first candidate that fits. */
ebb_status find_any_by_passes(struct evaluator *evaluator);

#endif
