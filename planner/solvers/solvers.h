/* The solvers. Each enters drafts in a contest in which keeping everything does not fit. */
#ifndef PLANNER_SOLVERS_SOLVERS_H
#define PLANNER_SOLVERS_SOLVERS_H

#include "planner/contest.h"

struct solver {
    const char *name;
    ebb_status (*solve)(struct contest *contest);
    bool is_baseline; /* the default solver tries it too */
};

/* NULL names the default. */
ebb_status find_solver(const char *name, const struct solver **solver, ebb_error *error);

ebb_status solve_by_default(struct contest *contest);
ebb_status solve_by_search(struct contest *contest);
ebb_status solve_by_milp(struct contest *contest);
ebb_status solve_by_lp_rounding(struct contest *contest);
ebb_status solve_by_chen_sqrt(struct contest *contest);
ebb_status solve_by_chen_greedy(struct contest *contest);
ebb_status solve_by_dtr(struct contest *contest);
ebb_status solve_by_capuchin(struct contest *contest);
ebb_status solve_by_lru(struct contest *contest);

/*
 * Leaves in contest->draft the one that needs least memory without paging, of a family that depends
 * on sizes alone.
 */
ebb_status draft_frugally(struct contest *contest, uint64_t *peak_bytes);

#endif
