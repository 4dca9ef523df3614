/* Solving a problem, and reading the plan. */
#include "planner/plan.h"

#include "planner/solvers/solvers.h"

#include <inttypes.h>
#include <string.h>

uint64_t ebb_plan_working_bytes(size_t tasks, size_t tensors, size_t reads)
{
    return 128 * KIB + 256 * (uint64_t)tasks + 300 * (uint64_t)tensors + 200 * (uint64_t)reads;
}

static ebb_status least_budget(const ebb_problem *problem, const struct ebb_plan_options *options,
                               uint64_t *bytes)
{
    ebb_status status = EBB_OK;
    if (may_page(problem, options)) {
        *bytes = largest_task_bytes(problem);
    } else {
        struct contest contest = contest_begin(problem, options);
        status = draft_frugally(&contest, bytes);
        contest_end(&contest);
    }
    return status;
}

ebb_status ebb_problem_least_budget(const ebb_problem *problem,
                                    const struct ebb_plan_options *options, uint64_t *bytes,
                                    ebb_error *error)
{
    struct ebb_plan_options given;
    sized_struct_read(&given, sizeof given, options);
    return least_budget(problem, &given, bytes) == EBB_OK ? EBB_OK : fail_memory(error);
}

static ebb_status hold_contest(struct contest *contest)
{
    if (largest_task_bytes(contest->problem) > contest->budget_bytes)
        return EBB_OK;
    uint64_t live_bytes;
    TRY(contest_draft_plain(contest));
    TRY(contest_draft_bytes(contest, &live_bytes, NULL));
    if (live_bytes <= contest->budget_bytes) {
        struct result result;
        TRY(contest_enter(contest, 0, true, &result));
        if (result.won && contest->winner.timeline.paged_in_bytes == 0)
            return EBB_OK;
    }
    return solve_by_search(contest);
}

static ebb_status refuse(const struct contest *contest, ebb_error *error)
{
    uint64_t bytes;
    if (least_budget(contest->problem, contest->options, &bytes) != EBB_OK)
        return fail_memory(error);
    return fail(error, EBB_NO_PLAN,
                "no schedule was found within %" PRIu64 " bytes; the least budget is %" PRIu64
                " bytes (%s)",
                contest->budget_bytes, bytes, format_bytes(bytes).text);
}

static ebb_status solve(struct contest *contest, ebb_plan *plan, ebb_error *error)
{
    FOR_EACH (task, &contest->problem->tasks)
        contest->bound_seconds += task->seconds;
    if (hold_contest(contest) != EBB_OK)
        return fail_memory(error);
    if (!contest->has_winner)
        return refuse(contest, error);
    if (contest_emit(contest, plan) != EBB_OK)
        return fail_memory(error);
    ebb_status status = verify(contest->problem, plan, error);
    if (status == EBB_INVALID) {
        error_prefix(error, "the planner made a wrong schedule, which is a bug in it");
        if (error)
            error->status = EBB_FAILED;
        return EBB_FAILED;
    }
    TRY(status);
    plan->summary.lower_bound_seconds = contest->bound_seconds;
    return simulate(contest->problem, plan, error);
}

ebb_status ebb_plan_solve(const ebb_problem *problem, const struct ebb_plan_options *options,
                          ebb_plan **plan, ebb_error *error)
{
    struct ebb_plan_options given;
    sized_struct_read(&given, sizeof given, options);
    *plan = NULL;
    if (given.solver && strcmp(given.solver, "default") != 0)
        return fail(error, EBB_INVALID, "there is no solver \"%s\"; use default", given.solver);
    ebb_plan *made = calloc(1, sizeof *made);
    if (!made)
        return fail_memory(error);
    struct contest contest = contest_begin(problem, &given);
    ebb_status status = solve(&contest, made, error);
    contest_end(&contest);
    if (status == EBB_OK)
        *plan = made;
    else
        ebb_plan_destroy(made);
    return status;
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
