/* The table of solvers, and the stages of our own. */
#include "planner/solvers/solvers.h"

#include <string.h>

/* A plan that writes less than this part of the budget gains too little room to be looked for. */
#define LEAST_USEFUL_WRITE_DIVISOR 64

static const struct solver solvers[] = {
    {"default", solve_by_default},
    {"milp", solve_by_milp},
    {"lp-round", solve_by_lp_rounding},
    {"chen-sqrt", solve_by_chen_sqrt, .is_baseline = true},
    {"chen-greedy", solve_by_chen_greedy, .is_baseline = true},
    {"dtr", solve_by_dtr, .is_baseline = true},
    {"capuchin", solve_by_capuchin, .is_baseline = true},
    {"lru", solve_by_lru, .is_baseline = true},
    {"search", solve_in_stages},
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

/* Runs a solver from nothing, under options of its own, and keeps its best if that is better. */
static ebb_status consult(struct evaluator *evaluator, ebb_status (*solve)(struct evaluator *),
                          struct ebb_plan_options options)
{
    candidate_free(&evaluator->candidate);
    struct evaluator own = evaluator_begin(evaluator->problem, &options, evaluator->error);
    own.bounds = evaluator->bounds;
    ebb_status status = solve(&own);
    evaluator_merge(evaluator, &own);
    evaluator_end(&own);
    return status;
}

/*
 * Annealing starts from what the search finds with the least effort. A start that changed with the
 * effort could make more of it give a worse plan.
 */
static ebb_status search_and_anneal(struct evaluator *evaluator, struct ebb_plan_options options)
{
    if (options.no_remat || (evaluator->paging && options.write_limit_bytes != 1))
        return consult(evaluator, solve_by_search, options);
    struct ebb_plan_options quick = options;
    quick.effort = 0;
    TRY(consult(evaluator, solve_by_search, quick));
    TRY(improve_by_annealing(evaluator));
    return options.effort > 1 ? consult(evaluator, solve_by_search, options) : EBB_OK;
}

static bool meets_deadline(const struct evaluator *evaluator)
{
    return evaluator->has_best &&
           evaluator->best.timeline.seconds <= evaluator->goal.deadline_seconds;
}

/* False if a plan at the lower bound would lose to the best, once its writes are priced. */
static bool writing_may_pay(const struct evaluator *evaluator)
{
    const struct timeline *best = &evaluator->best.timeline;
    return !meets_deadline(evaluator) || best->paged_out_bytes > 0 ||
           wear_priced_seconds(evaluator->options, evaluator->bounds.seconds,
                               evaluator->budget_bytes / LEAST_USEFUL_WRITE_DIVISOR) <
               best->seconds;
}

/*
 * Searches without writes, then with their price, and last for speed alone if the deadline asks for
 * it. The search for energy skips no stage, so that a deadline only picks among the same plans.
 */
static ebb_status spare_storage(struct evaluator *evaluator)
{
    const struct ebb_plan_options *options = evaluator->options;
    bool skips = options->objective == EBB_OBJECTIVE_TIME;
    struct ebb_plan_options unpriced = *options;
    unpriced.spares_storage = false;
    struct ebb_plan_options read_only = unpriced;
    read_only.write_limit_bytes = 1;
    if (options->write_limit_bytes == 1 || !options->has_tried_without_writes)
        TRY(search_and_anneal(evaluator, read_only));
    if (options->write_limit_bytes == 1 || (skips && !writing_may_pay(evaluator)))
        return EBB_OK;
    TRY(consult(evaluator, solve_by_search, *options));
    return skips && meets_deadline(evaluator) ? EBB_OK
                                              : consult(evaluator, solve_by_search, unpriced);
}

ebb_status solve_in_stages(struct evaluator *evaluator)
{
    struct ebb_plan_options options = *evaluator->options;
    if (evaluator->paging && options.spares_storage)
        return spare_storage(evaluator);
    TRY(search_and_anneal(evaluator, options));
    if (evaluator->has_best || !evaluator_is_read_only(evaluator))
        return EBB_OK;
    /* A refusal names the least that a plan writes, and only a search that may write finds it. */
    options.write_limit_bytes++;
    return consult(evaluator, solve_by_search, options);
}

ebb_status solve_by_default(struct evaluator *evaluator)
{
    TRY(solve_in_stages(evaluator));
    for (size_t i = 0; i < COUNT_OF(solvers); i++)
        if (solvers[i].is_baseline)
            TRY(consult(evaluator, solvers[i].solve, *evaluator->options));
    return EBB_OK;
}
