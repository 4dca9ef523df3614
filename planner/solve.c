/*
 * Turns a problem and options into a verified plan, or refuses and names the nearest limits that
 * can be met.
 */
#include "planner/solvers/passes/ladder.h"
#include "planner/solvers/solvers.h"

#include <inttypes.h>

static uint64_t problem_bytes(uint64_t tasks, uint64_t tensors, uint64_t reads)
{
    return 16 * KIB + 48 * tasks + 66 * tensors + 18 * reads;
}

uint64_t ebb_plan_working_bytes(size_t tasks, size_t tensors, size_t reads)
{
    struct candidate_size longest = {tensors, candidate_run_limit(tasks),
                                     candidate_read_limit(reads),
                                     candidate_live_range_limit(tensors, reads)};
    return problem_bytes(tasks, tensors, reads) + candidate_working_bytes(longest);
}

uint64_t solver_heap_bytes(const ebb_problem *problem, const struct ebb_plan_options *options)
{
    size_t tasks = problem->tasks.count, tensors = problem->tensors.count;
    uint64_t least_bytes = ebb_plan_working_bytes(tasks, tensors, problem->reads.count);
    return MAX(least_bytes, options->working_bytes) -
           problem_bytes(tasks, tensors, problem->reads.count);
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
    struct evaluator evaluator = evaluator_begin(problem, &given, error);
    ebb_status status = find_frugal_candidate(&evaluator, bytes);
    if (status == EBB_OK)
        status = descend_ladder(&evaluator, LADDER_OR_LOWEST, bytes);
    evaluator_end(&evaluator);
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
    if (!(options->sustained_write_bytes_per_second >= 0))
        return fail(error, EBB_INVALID,
                    "the sustained rate of writes is %g bytes a second; give 0 or more",
                    options->sustained_write_bytes_per_second);
    return EBB_OK;
}

/* If all tensors fit in the budget, the plan keeps them all and the solver is not called. */
static ebb_status find_best(struct evaluator *evaluator, const struct solver *solver)
{
    if (largest_task_bytes(evaluator->problem) > evaluator->budget_bytes)
        return EBB_OK;
    if (!find_bounds(evaluator->problem, evaluator->options, &evaluator->bounds))
        return EBB_NO_MEMORY;
    uint64_t live_bytes;
    TRY(evaluator_keep_all(evaluator));
    TRY(evaluator_measure_bytes(evaluator, &live_bytes, NULL));
    if (live_bytes <= evaluator->budget_bytes) {
        struct evaluation evaluation;
        TRY(evaluator_try(evaluator,
                          (struct candidate_options){.paging = evaluator->paging, .no_cuts = true},
                          &evaluation));
    }
    return evaluator->has_best ? EBB_OK : solver->solve(evaluator);
}

static ebb_status refuse_budget(const struct evaluator *evaluator, const struct solver *solver)
{
    if (!evaluator->error)
        return EBB_NO_PLAN;
    uint64_t bytes;
    TRY(ebb_problem_least_budget(evaluator->problem, evaluator->options, &bytes, evaluator->error));
    return fail(evaluator->error, EBB_NO_PLAN,
                "the %s solver found no schedule within %" PRIu64
                " bytes; the least budget%s is %" PRIu64 " bytes (%s)",
                solver->name, evaluator->budget_bytes,
                solver->solve == solve_by_default ? "" : " for the default solver", bytes,
                format_bytes(bytes).text);
}

static ebb_status check_limits(const struct evaluator *evaluator)
{
    const struct ebb_plan_options *options = evaluator->options;
    const struct timeline *best = &evaluator->best.timeline;
    if (options->write_limit_bytes && best->paged_out_bytes > options->write_limit_bytes)
        return fail(evaluator->error, EBB_NO_PLAN,
                    "no schedule was found that writes at most %" PRIu64
                    " bytes a step; the nearest writes %" PRIu64 " bytes (%s)",
                    options->write_limit_bytes, best->paged_out_bytes,
                    format_bytes(best->paged_out_bytes).text);
    /* Rounded up, so that the figure printed is a deadline that can be met. */
    if (options->deadline_seconds && best->seconds > options->deadline_seconds)
        return fail(evaluator->error, EBB_NO_PLAN,
                    "no schedule was found that takes at most %g seconds a step; the nearest takes "
                    "%.6g seconds",
                    options->deadline_seconds, best->seconds * (1 + 6e-6));
    return EBB_OK;
}

static ebb_status solve(struct evaluator *evaluator, const struct solver *solver, ebb_plan *plan)
{
    ebb_error *error = evaluator->error;
    ebb_status status = find_best(evaluator, solver);
    if (status != EBB_OK)
        return status == EBB_NO_MEMORY ? fail_memory(error) : status;
    if (!evaluator->has_best)
        return refuse_budget(evaluator, solver);
    TRY(check_limits(evaluator));
    if (evaluator_emit(evaluator, plan) != EBB_OK)
        return fail_memory(error);
    status = plan_finish(evaluator->problem, plan, evaluator->bounds, error);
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
    struct evaluator evaluator = evaluator_begin(problem, &given, error);
    ebb_status status = solve(&evaluator, solver, made);
    evaluator_end(&evaluator);
    if (status == EBB_OK)
        *plan = made;
    else
        ebb_plan_destroy(made);
    return status;
}
