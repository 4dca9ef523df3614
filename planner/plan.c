/* Finishing a plan, and reading it. */
#include "planner/plan.h"

#include "planner/simulate.h"

#include <string.h>

ebb_status plan_finish(const ebb_problem *problem, ebb_plan *plan, struct bounds bounds,
                       ebb_error *error)
{
    TRY(verify(problem, plan, error));
    plan->problem_fingerprint = problem_fingerprint(problem);
    plan->summary.lower_bound_seconds = bounds.seconds;
    plan->summary.lower_bound_joules = bounds.joules;
    return simulate(problem, plan, &plan->summary, NULL, error);
}

void plan_set_frees_aside(const ebb_problem *problem, ebb_plan *plan)
{
    size_t free_count = 0, count = 0, bytes = plan->actions.count / 8 + 1;
    FOR_EACH (action, &plan->actions)
        free_count += action->kind == EBB_ACTION_FREE;
    if (!vector_reserve(&plan->frees, free_count) || !vector_reserve(&plan->is_aside, bytes))
        return;
    memset(plan->is_aside.items, 0, bytes);
    plan->is_aside.count = bytes;
    for (size_t i = 0; i < plan->actions.count; i++) {
        struct ebb_action action = plan->actions.items[i];
        if (action.kind == EBB_ACTION_FREE && problem->tensors.items[action.subject].home == NONE) {
            plan->frees.items[plan->frees.count++] = action.subject;
            plan->is_aside.items[i / 8] |= (uint8_t)(1 << i % 8);
        } else {
            plan->actions.items[count++] = action;
        }
    }
    plan->actions.count = count;
    vector_shrink(&plan->actions);
    vector_shrink(&plan->frees);
}

ebb_status ebb_plan_timeline(const ebb_problem *problem, const ebb_plan *plan,
                             struct ebb_action_time *times, ebb_error *error)
{
    struct ebb_plan_summary summary;
    TRY(verify(problem, plan, error));
    return simulate(problem, plan, &summary, times, error);
}

void ebb_plan_destroy(ebb_plan *plan)
{
    if (!plan)
        return;
    vector_free(&plan->actions);
    vector_free(&plan->offsets);
    vector_free(&plan->residents);
    vector_free(&plan->frees);
    vector_free(&plan->is_aside);
    free(plan);
}

void ebb_plan_summarize(const ebb_plan *plan, struct ebb_plan_summary *summary)
{
    sized_struct_write(summary, &plan->summary, sizeof plan->summary);
}

const struct ebb_action *ebb_plan_actions(const ebb_plan *plan, size_t *count)
{
    *count = plan->actions.count;
    return plan->actions.items;
}

const uint64_t *ebb_plan_offsets(const ebb_plan *plan, size_t *count)
{
    *count = plan->offsets.count;
    return plan->offsets.items;
}

const struct ebb_resident *ebb_plan_residents(const ebb_plan *plan, size_t *count)
{
    *count = plan->residents.count;
    return plan->residents.items;
}
