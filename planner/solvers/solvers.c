/* The table of solvers, and the default, which is the best of the search and the baselines. */
#include "planner/solvers/solvers.h"

#include <string.h>

static const struct solver solvers[] = {
    {"default", solve_by_default},
    {"milp", solve_by_milp},
    {"lp-round", solve_by_lp_rounding},
    {"chen-sqrt", solve_by_chen_sqrt, .is_baseline = true},
    {"chen-greedy", solve_by_chen_greedy, .is_baseline = true},
    {"dtr", solve_by_dtr, .is_baseline = true},
    {"capuchin", solve_by_capuchin, .is_baseline = true},
    {"lru", solve_by_lru, .is_baseline = true},
};

const char *ebb_plan_solver_name(size_t index)
{
    return index < COUNT_OF(solvers) ? solvers[index].name : NULL;
}

ebb_status find_solver(const char *name, const struct solver **solver, ebb_error *error)
{
    for (*solver = solvers; *solver < solvers + COUNT_OF(solvers); (*solver)++)
        if (!name || strcmp(name, (*solver)->name) == 0)
            return EBB_OK;
    error_set(error, EBB_INVALID, "there is no solver \"%.100s\"; use one of", name);
    for (size_t i = 0; i < COUNT_OF(solvers); i++)
        error_append(error, "%s %s", i ? "," : "", solvers[i].name);
    return EBB_INVALID;
}

ebb_status solve_by_default(struct evaluator *evaluator)
{
    TRY(solve_by_search(evaluator));
    candidate_free(&evaluator->candidate);
    for (size_t i = 0; i < COUNT_OF(solvers); i++) {
        if (!solvers[i].is_baseline)
            continue;
        struct evaluator own =
            evaluator_begin(evaluator->problem, evaluator->options, evaluator->error);
        ebb_status status = solvers[i].solve(&own);
        evaluator_merge(evaluator, &own);
        evaluator_end(&own);
        TRY(status);
    }
    return EBB_OK;
}
