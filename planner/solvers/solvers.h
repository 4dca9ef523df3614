/* The solvers. Each is called only if not all tensors fit, and hands candidates to an evaluator. */
#ifndef PLANNER_SOLVERS_SOLVERS_H
#define PLANNER_SOLVERS_SOLVERS_H

#include "planner/evaluator.h"

struct solver {
    const char *name;
    ebb_status (*solve)(struct evaluator *evaluator);
    bool is_baseline; /* the default solver tries it too */
};

/* The heap that a solver may use, beside the problem. */
uint64_t solver_heap_bytes(const ebb_problem *problem, const struct ebb_plan_options *options);

/* NULL names the default. */
ebb_status find_solver(const char *name, const struct solver **solver, ebb_error *error);

/* The default is the best of our own stages and the baselines. */
ebb_status solve_by_default(struct evaluator *evaluator);
ebb_status solve_in_stages(struct evaluator *evaluator);
ebb_status solve_by_search(struct evaluator *evaluator);
ebb_status solve_by_milp(struct evaluator *evaluator);
ebb_status solve_by_lp_rounding(struct evaluator *evaluator);
ebb_status solve_by_chen_sqrt(struct evaluator *evaluator);
ebb_status solve_by_chen_greedy(struct evaluator *evaluator);
ebb_status solve_by_dtr(struct evaluator *evaluator);
ebb_status solve_by_capuchin(struct evaluator *evaluator);
ebb_status solve_by_lru(struct evaluator *evaluator);

/* Anneals the evaluator's best candidate, if that pages nothing and stands to gain. */
ebb_status improve_by_annealing(struct evaluator *evaluator);

/*
 * Leaves in evaluator->candidate the schedule that needs the least memory without paging, among
 * those that it tries. Which it tries depends on the tensors' sizes alone, and not on times.
 */
ebb_status find_frugal_candidate(struct evaluator *evaluator, uint64_t *peak_bytes);

#endif
