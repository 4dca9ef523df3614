/* The solvers. Each enters drafts in a contest whose plain draft does not fit. */
#ifndef PLANNER_SOLVERS_SOLVERS_H
#define PLANNER_SOLVERS_SOLVERS_H

#include "planner/contest.h"

ebb_status solve_by_search(struct contest *contest);

/*
 * Leaves in contest->draft the one that needs least memory without paging, of a family that depends
 * on sizes alone.
 */
ebb_status draft_frugally(struct contest *contest, uint64_t *peak_bytes);

#endif
