/*
 * Checkmate's approximation: solves the relaxation below the budget, rounds what is kept between
 * phases, and finds the least work that keeps no more than that. The result may not fit, so several
 * margins are tried.
 */
#include "planner/solvers/exact/formulation.h"
#include "planner/solvers/solvers.h"

#include <float.h>

static ebb_status round_within(struct formulation *formulation, uint64_t budget_bytes)
{
    const ebb_problem *problem = formulation->evaluator->problem;
    TRY(formulation_write(formulation, budget_bytes, false));
    TRY(formulation_solve(formulation, true));
    for (size_t i = 0; i < problem->tasks.count * problem->tensors.count; i++)
        if (formulation->values[formulation->kept[i]] < 0.5)
            formulation->program.columns.items[formulation->kept[i]].upper = 0;
    FOR_EACH (row, &formulation->memory_rows)
        formulation->program.rows.items[*row] = DBL_MAX;
    TRY(formulation_solve(formulation, false));
    struct evaluation evaluation;
    return formulation_evaluate(formulation, &evaluation);
}

ebb_status solve_by_lp_rounding(struct evaluator *evaluator)
{
    struct formulation formulation;
    ebb_status status = formulation_begin(&formulation, evaluator);
    for (unsigned tenths = 0; tenths <= 5 && status == EBB_OK; tenths++) {
        status = round_within(&formulation,
                              evaluator->budget_bytes - evaluator->budget_bytes * tenths / 10);
        status = status == EBB_NO_PLAN ? EBB_OK : status;
    }
    formulation_end(&formulation);
    return status;
}
