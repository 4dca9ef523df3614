/* Finishing a plan, and reading it. */
#include "planner/plan.h"

#include "planner/simulate.h"

ebb_status plan_finish(const ebb_problem *problem, ebb_plan *plan, struct bounds bounds,
                       ebb_error *error)
{
    TRY(verify(problem, plan, error));
    plan->problem_fingerprint = problem_fingerprint(problem);
    plan->summary.lower_bound_seconds = bounds.seconds;
    plan->summary.lower_bound_joules = bounds.joules;
    return simulate(problem, plan, &plan->summary, NULL, error);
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
