/*
 * Checkmate's approximation: solves the relaxation below the budget, rounds what is kept between
 * stages, and finds the least work that needs no more. The result may not fit, so several margins
 * are tried.
 */
#include "planner/solvers/exact/stages.h"
#include "planner/solvers/solvers.h"

#include <float.h>

static ebb_status round_within(struct stages *stages, uint64_t budget_bytes)
{
    const ebb_problem *problem = stages->contest->problem;
    TRY(stages_write(stages, budget_bytes, false));
    TRY(stages_solve(stages, true));
    for (size_t i = 0; i < problem->tasks.count * problem->tensors.count; i++)
        if (stages->values[stages->kept[i]] < 0.5)
            stages->program.columns.items[stages->kept[i]].upper = 0;
    FOR_EACH (row, &stages->memory_rows)
        stages->program.rows.items[*row] = DBL_MAX;
    TRY(stages_solve(stages, false));
    struct result result;
    return stages_enter(stages, &result);
}

ebb_status solve_by_lp_rounding(struct contest *contest)
{
    struct stages stages;
    ebb_status status = stages_begin(&stages, contest);
    for (unsigned tenths = 0; tenths <= 5 && status == EBB_OK; tenths++) {
        status = round_within(&stages, contest->budget_bytes - contest->budget_bytes * tenths / 10);
        status = status == EBB_NO_PLAN ? EBB_OK : status;
    }
    stages_end(&stages);
    return status;
}
