/* The exact solver: the best schedule of the program in formulation.h that can also be placed. */
#include "planner/solvers/exact/formulation.h"
#include "planner/solvers/solvers.h"

#define TIGHTENINGS 4

/* The program knows no addresses, so its budget shrinks by whatever placement loses. */
static ebb_status solve_within(struct formulation *formulation, bool limited)
{
    uint64_t budget_bytes = formulation->evaluator->budget_bytes;
    for (unsigned round = 0; round <= TIGHTENINGS; round++) {
        struct evaluation evaluation;
        TRY(formulation_write(formulation, budget_bytes, limited));
        TRY(formulation_solve(formulation, false));
        TRY(formulation_evaluate(formulation, &evaluation));
        if (!evaluation.excess_bytes || evaluation.excess_bytes >= budget_bytes)
            break;
        budget_bytes -= evaluation.excess_bytes;
    }
    return EBB_OK;
}

ebb_status solve_by_milp(struct evaluator *evaluator)
{
    struct formulation formulation;
    ebb_status status = formulation_begin(&formulation, evaluator);
    if (status == EBB_OK)
        status = solve_within(&formulation, true);
    /* Solve again without the limits, so that the refusal can name the nearest values that work. */
    if (status == EBB_NO_PLAN &&
        (evaluator->options->deadline_seconds || evaluator->options->write_limit_bytes))
        status = solve_within(&formulation, false);
    formulation_end(&formulation);
    return status == EBB_NO_PLAN ? EBB_OK : status;
}
