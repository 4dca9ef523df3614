/* `ebbtrain plan`: what a step of a model would cost, or the schedule for a problem file. */
#include "tools/commands/commands.h"
#include "tools/forecast.h"
#include "tools/plan_problem.h"

static ebb_status plan_problem(const struct arguments *arguments, ebb_error *error)
{
    TRY(flags_check(arguments, FOR_PROBLEM, "a problem file", error));
    struct ebb_plan_options options = {
        .size = sizeof options,
        .budget_bytes = arguments->budget_bytes,
        .no_paging = arguments->no_paging,
        .no_remat = arguments->no_remat,
        .effort = (unsigned)arguments->plan_effort,
        .solver = arguments->solver,
        .objective = (enum ebb_objective)arguments->objective,
        .deadline_seconds = arguments->step_deadline_seconds,
    };
    return plan_problem_file(arguments->model, &options, arguments->json, error);
}

ebb_status command_plan(struct job *job, ebb_error *error)
{
    if (has_suffix(job->arguments->model, ".json"))
        return plan_problem(job->arguments, error);

    TRY(job_prepare(job, DATA_TO_PLAN, error));
    if (job->arguments->out)
        TRY(ebb_trainer_save_plan(job->trainer, job->arguments->out, error));
    if (job->arguments->json)
        return print_json(forecast_json(job), error);
    forecast_print(stdout, job);
    forecast_print_total(stdout, job);
    if (job->arguments->out)
        print_line(stdout, "Saved %s", job->arguments->out);
    return EBB_OK;
}
