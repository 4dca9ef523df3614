/* Each rung is solved with times that follow from the sizes, so that the sizes alone decide. */
#include "planner/solvers/passes/ladder.h"

#include "planner/solvers/passes/passes.h"

/* Each rung is this part less than the one above. */
#define RUNG_FRACTION 5

/* A larger problem takes too long for each rung. */
#define MOST_LADDER_TASKS 10000

/* Takes over the candidate that the passes find within this budget, if there is one. */
static ebb_status try_rung(struct evaluator *evaluator, const ebb_problem *by_sizes,
                           uint64_t budget_bytes, bool *found)
{
    const struct ebb_plan_options options = {sizeof options, budget_bytes, .no_paging = true};
    struct evaluator own = evaluator_begin(by_sizes, &options, evaluator->error);
    ebb_status status = find_any_by_passes(&own);
    *found = status == EBB_OK && own.has_best;
    if (*found) {
        struct candidate displaced = evaluator->candidate;
        evaluator->candidate = own.best.candidate;
        own.best.candidate = displaced;
    }
    evaluator_end(&own);
    return status;
}

static uint64_t rung_below(uint64_t bytes)
{
    return bytes - bytes / RUNG_FRACTION - 1;
}

static ebb_status descend(struct evaluator *evaluator, const ebb_problem *by_sizes,
                          enum ladder_goal goal, uint64_t *peak_bytes)
{
    uint64_t floor_bytes = MAX(largest_task_bytes(by_sizes), 1), rung_bytes = *peak_bytes;
    uint64_t budget_bytes = evaluator->options->budget_bytes;
    while (rung_bytes > MAX(budget_bytes, floor_bytes))
        rung_bytes = rung_below(rung_bytes);
    bool found = false;
    if (rung_bytes <= budget_bytes && rung_bytes >= floor_bytes)
        TRY(try_rung(evaluator, by_sizes, rung_bytes, &found));
    /* The caller may have been promised the next rung, for a budget that was a little lower. */
    if (!found && goal == LADDER_WITHIN_BUDGET && rung_bytes > floor_bytes)
        TRY(try_rung(evaluator, by_sizes, rung_bytes = rung_below(rung_bytes), &found));
    *peak_bytes = found ? rung_bytes : *peak_bytes;
    if (found || goal == LADDER_WITHIN_BUDGET)
        return EBB_OK;
    while (*peak_bytes > floor_bytes && rung_below(*peak_bytes) > rung_bytes) {
        TRY(try_rung(evaluator, by_sizes, rung_below(*peak_bytes), &found));
        if (!found)
            break;
        *peak_bytes = rung_below(*peak_bytes);
    }
    return EBB_OK;
}

ebb_status descend_ladder(struct evaluator *evaluator, enum ladder_goal goal, uint64_t *peak_bytes)
{
    const ebb_problem *problem = evaluator->problem;
    if (*peak_bytes <= evaluator->options->budget_bytes || evaluator->options->no_remat ||
        !problem->has_groups || problem->tasks.count > MOST_LADDER_TASKS)
        return EBB_OK;
    ebb_problem by_sizes = *problem;
    by_sizes.tasks.items = NEW_ARRAY(struct problem_task, problem->tasks.count);
    if (!by_sizes.tasks.items)
        return EBB_NO_MEMORY;
    for (uint32_t task = 0; task < problem->tasks.count; task++) {
        by_sizes.tasks.items[task] = problem->tasks.items[task];
        by_sizes.tasks.items[task].seconds = (double)task_bytes(problem, task) / GIB;
    }
    ebb_status status = descend(evaluator, &by_sizes, goal, peak_bytes);
    free(by_sizes.tasks.items);
    return status;
}
