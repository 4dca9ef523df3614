/* From a problem and options to a verified plan, or to the nearest limits that can be met. */
#include "planner/solvers/solvers.h"

#include <inttypes.h>

/*
 * Memory peaks while a draft is placed, or while the winner's actions are written. Each figure sums
 * the arrays then alive, for the longest draft that draft.h allows and vectors at their emptiest.
 */
uint64_t ebb_plan_working_bytes(size_t tasks, size_t tensors, size_t reads)
{
    uint64_t stays = draft_stay_limit(tensors, reads), runs = draft_run_limit(tasks);
    uint64_t problem = 48 * (uint64_t)tasks + 66 * (uint64_t)tensors + 18 * (uint64_t)reads;
    uint64_t draft = 6 * runs + 3 * (uint64_t)draft_read_limit(reads) / 2;
    uint64_t placing = 3 * draft + 132 * stays + 60 * runs + 6 * (uint64_t)tensors;
    uint64_t emitting = draft + 164 * stays + 20 * runs + 60 * (uint64_t)tensors;
    return 16 * KIB + problem + MAX(placing, emitting);
}

ebb_status ebb_problem_least_budget(const ebb_problem *problem,
                                    const struct ebb_plan_options *options, uint64_t *bytes,
                                    ebb_error *error)
{
    struct ebb_plan_options given;
    sized_struct_read(&given, sizeof given, options);
    if (may_page(problem, &given)) {
        *bytes = largest_task_bytes(problem);
        return EBB_OK;
    }
    struct contest contest = contest_begin(problem, &given, error);
    ebb_status status = draft_frugally(&contest, bytes);
    contest_end(&contest);
    return status == EBB_OK ? EBB_OK : fail_memory(error);
}

static ebb_status check_options(const ebb_problem *problem, const struct ebb_plan_options *options,
                                ebb_error *error)
{
    if (options->objective != EBB_OBJECTIVE_TIME && options->objective != EBB_OBJECTIVE_ENERGY)
        return fail(error, EBB_INVALID, "there is no objective %d", (int)options->objective);
    if (options->objective == EBB_OBJECTIVE_ENERGY && !problem->has_power)
        return fail(error, EBB_INVALID, "the energy objective needs the problem to give its power");
    if (!(options->deadline_seconds >= 0))
        return fail(error, EBB_INVALID, "the deadline is %g seconds; give more than 0",
                    options->deadline_seconds);
    return EBB_OK;
}

/* Where everything fits, every solver keeps everything. */
static ebb_status hold_contest(struct contest *contest, const struct solver *solver)
{
    if (largest_task_bytes(contest->problem) > contest->budget_bytes)
        return EBB_OK;
    if (!find_bounds(contest->problem, contest->options, &contest->bounds))
        return EBB_NO_MEMORY;
    uint64_t live_bytes;
    TRY(contest_draft_plain(contest));
    TRY(contest_draft_bytes(contest, &live_bytes, NULL));
    if (live_bytes <= contest->budget_bytes) {
        struct result result;
        TRY(contest_enter(contest, (struct terms){.paging = contest->paging, .no_cuts = true},
                          &result));
    }
    return contest->has_winner ? EBB_OK : solver->solve(contest);
}

static ebb_status refuse_budget(const struct contest *contest, const struct solver *solver)
{
    uint64_t bytes;
    TRY(ebb_problem_least_budget(contest->problem, contest->options, &bytes, contest->error));
    return fail(contest->error, EBB_NO_PLAN,
                "the %s solver found no schedule within %" PRIu64
                " bytes; the least budget%s is %" PRIu64 " bytes (%s)",
                solver->name, contest->budget_bytes,
                solver->solve == solve_by_default ? "" : " for the default solver", bytes,
                format_bytes(bytes).text);
}

static ebb_status check_limits(const struct contest *contest)
{
    const struct ebb_plan_options *options = contest->options;
    const struct timeline *best = &contest->winner.timeline;
    if (options->write_limit_bytes && best->paged_out_bytes > options->write_limit_bytes)
        return fail(contest->error, EBB_NO_PLAN,
                    "no schedule was found that writes at most %" PRIu64
                    " bytes a step; the nearest writes %" PRIu64 " bytes (%s)",
                    options->write_limit_bytes, best->paged_out_bytes,
                    format_bytes(best->paged_out_bytes).text);
    /* Rounded up, so that the figure printed is a deadline that can be met. */
    if (options->deadline_seconds && best->seconds > options->deadline_seconds)
        return fail(contest->error, EBB_NO_PLAN,
                    "no schedule was found that takes at most %g seconds a step; the nearest takes "
                    "%.6g seconds",
                    options->deadline_seconds, best->seconds * (1 + 6e-6));
    return EBB_OK;
}

static ebb_status solve(struct contest *contest, const struct solver *solver, ebb_plan *plan)
{
    ebb_error *error = contest->error;
    ebb_status status = hold_contest(contest, solver);
    if (status != EBB_OK)
        return status == EBB_NO_MEMORY ? fail_memory(error) : status;
    if (!contest->has_winner)
        return refuse_budget(contest, solver);
    TRY(check_limits(contest));
    if (contest_emit(contest, plan) != EBB_OK)
        return fail_memory(error);
    status = plan_finish(contest->problem, plan, contest->bounds, error);
    if (status != EBB_INVALID)
        return status;
    error_prefix(error, "a bug in the %s solver made a wrong schedule", solver->name);
    if (error)
        error->status = EBB_FAILED;
    return EBB_FAILED;
}

ebb_status ebb_plan_solve(const ebb_problem *problem, const struct ebb_plan_options *options,
                          ebb_plan **plan, ebb_error *error)
{
    struct ebb_plan_options given;
    sized_struct_read(&given, sizeof given, options);
    *plan = NULL;
    const struct solver *solver;
    TRY(find_solver(given.solver, &solver, error));
    TRY(check_options(problem, &given, error));
    ebb_plan *made = calloc(1, sizeof *made);
    if (!made)
        return fail_memory(error);
    struct contest contest = contest_begin(problem, &given, error);
    ebb_status status = solve(&contest, solver, made);
    contest_end(&contest);
    if (status == EBB_OK)
        *plan = made;
    else
        ebb_plan_destroy(made);
    return status;
}
