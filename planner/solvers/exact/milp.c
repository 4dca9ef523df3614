/* The exact solver: the best schedule of the staged program that can also be placed. */
#include "planner/solvers/exact/stages.h"
#include "planner/solvers/solvers.h"

#define TIGHTENINGS 4

/* The program knows no addresses, so its budget shrinks by whatever placement loses. */
static ebb_status solve_within(struct stages *stages, bool limited)
{
    uint64_t budget_bytes = stages->contest->budget_bytes;
    for (unsigned round = 0; round <= TIGHTENINGS; round++) {
        struct result result;
        TRY(stages_write(stages, budget_bytes, limited));
        TRY(stages_solve(stages, false));
        TRY(stages_enter(stages, &result));
        if (!result.excess_bytes || result.excess_bytes >= budget_bytes)
            break;
        budget_bytes -= result.excess_bytes;
    }
    return EBB_OK;
}

ebb_status solve_by_milp(struct contest *contest)
{
    struct stages stages;
    ebb_status status = stages_begin(&stages, contest);
    if (status == EBB_OK)
        status = solve_within(&stages, true);
    /* A schedule that passes the limits lets the refusal say how near one can come. */
    if (status == EBB_NO_PLAN &&
        (contest->options->deadline_seconds || contest->options->write_limit_bytes))
        status = solve_within(&stages, false);
    stages_end(&stages);
    return status == EBB_NO_PLAN ? EBB_OK : status;
}
