/* `ebbtrain plan`: what a step of a model would cost, or the schedule for a problem file. */
#include "tools/boards/plan.h"
#include "runtime/fit/report/report.h"
#include "runtime/fit/setup/forecast.h"
#include "tools/commands/commands.h"
#include "tools/problem/solve.h"
#include "tools/process.h"

/* Plans the same model at other budgets, one trainer at a time. */
struct replanner {
    struct setup *setup;
    struct ebb_options options;
    uint64_t least_bytes; /* before any trainer was made */
};

static ebb_status plan_at_budget(void *context, struct ebb_forecast *cost, ebb_error *error)
{
    struct replanner *replanner = context;
    const ebb_model *model = replanner->setup->model;
    struct ebb_options options = replanner->options;
    uint64_t budget_bytes = cost->budget_bytes, least_bytes;
    setup_destroy_trainer(replanner->setup);
    if (process_stop.is_requested)
        return fail(error, EBB_CANCELLED, "interrupted");
    print_line(stderr, "Planning for --budget %s", format_budget(budget_bytes).text);

    /*
     * This process still holds some memory from earlier trainers, which a real run would not. Add
     * that much to the budget.
     */
    TRY(ebb_least_budget(model, &options, &least_bytes, error));
    options.budget_bytes =
        budget_bytes + (MAX(least_bytes, replanner->least_bytes) - replanner->least_bytes);
    ebb_trainer *trainer;
    ebb_status status = ebb_trainer_create(model, &options, &trainer, error);
    /*
     * Another board's profile may lack this budget's tasks. The curve then just omits this point.
     */
    if (status == EBB_NO_PLAN || status == EBB_INVALID) {
        print_line(stderr, "note: %s", error->message);
        return EBB_NO_PLAN;
    }
    TRY(status);
    ebb_trainer_forecast(trainer, cost);
    ebb_trainer_destroy(trainer);
    cost->budget_bytes = budget_bytes;
    return EBB_OK;
}

/* From near the least budget to a quarter above the least in which nothing pages or runs twice. */
static ebb_status find_range(struct replanner *replanner, struct sweep *sweep, ebb_error *error)
{
    const struct setup *setup = replanner->setup;
    struct ebb_options *options = &replanner->options;
    *options = setup->options;
    options->solver = NULL;
    options->search = EBB_SEARCH_OFF; /* a search for each point would take minutes */
    options->records_timeline = false;
    options->notify = NULL;
    struct ebb_options plain = *options;
    plain.no_paging = plain.no_remat = true;
    TRY(ebb_least_budget(setup->model, options, &sweep->least_bytes, error));
    TRY(ebb_least_budget(setup->model, &plain, &sweep->roomy_bytes, error));
    sweep->roomy_bytes += sweep->roomy_bytes / 4;
    replanner->least_bytes = sweep->least_bytes;
    sweep->least_bytes += MIB; /* the memory that this process retains is known only to a MiB */
    return EBB_OK;
}

static ebb_status write_reports(struct replanner *replanner, struct sweep *sweep, ebb_error *error)
{
    struct setup *setup = replanner->setup;
    struct ebb_options *options = &replanner->options;
    options->planned_batches = setup->options.planned_batches;
    options->planned_samples = setup->options.planned_samples;
    /* A saved plan gives its batch and its tiles to the others. */
    options->batch = setup->forecast.batch;
    if (options->plan_path)
        options->tile_bytes = setup->forecast.tile_bytes;
    options->plan_path = NULL;
    sweep->chosen = setup->forecast;
    struct step step;
    report_step_of_setup(setup, &step);
    return report_write(setup->arguments, &step, sweep, error);
}

static ebb_status print_forecast(const struct setup *setup, ebb_error *error)
{
    if (setup->arguments->json)
        return print_json(forecast_json(setup), error);
    forecast_tell(&standard_output, setup);
    forecast_tell_total(&standard_output, setup);
    return EBB_OK;
}

static ebb_status plan_model(struct setup *setup, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    struct replanner replanner = {setup};
    struct sweep sweep = {.plan = plan_at_budget, .context = &replanner};

    TRY(setup_open_model(setup, error));
    TRY(setup_open_data(setup, DATA_TO_PLAN, error));
    if (arguments->html)
        TRY(find_range(&replanner, &sweep, error));
    TRY(setup_create_trainer(setup, error));
    if (setup->forecast.is_worst_case && report_is_wanted(arguments))
        return fail(error, EBB_INVALID,
                    "%s decides by its data, so it has no one timeline for --html or --trace",
                    arguments->model);
    if (arguments->out)
        TRY(ebb_trainer_save_plan(setup->trainer, arguments->out, error));
    TRY(print_forecast(setup, error));
    return report_is_wanted(arguments) ? write_reports(&replanner, &sweep, error) : EBB_OK;
}

ebb_status command_plan(struct setup *setup, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    bool is_problem = has_suffix(arguments->model, ".json");
    if (is_problem)
        TRY(flags_check(arguments, EBB_FOR_PROBLEM, "a problem file", error));
    if (arguments->boards)
        return boards_plan(setup, error);
    TRY(check_own_file(arguments, "--out", arguments->out, error));
    TRY(report_check_paths(arguments, error));
    TRY(is_problem ? solve_problem_file(arguments, error) : plan_model(setup, error));
    FILE *stream = arguments->json ? stderr : stdout;
    if (arguments->out)
        print_line(stream, "Saved %s", arguments->out);
    report_tell_paths(setup->listener, arguments);
    return EBB_OK;
}
