/* `ebbtrain plan`: what a step of a model would cost, or the schedule for a problem file. */
#include "tools/boards/plan.h"
#include "base/clock.h"
#include "base/tally.h"
#include "options/ranges.h"
#include "runtime/fit/report/report.h"
#include "runtime/fit/setup/forecast.h"
#include "runtime/fit/total/total.h"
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

static ebb_status write_reports(struct replanner *replanner, struct sweep *sweep,
                                const struct total *total, ebb_error *error)
{
    struct setup *setup = replanner->setup;
    struct ebb_options *options = &replanner->options;
    options->planned_checkpoints = setup->options.planned_checkpoints;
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
    step.total = total;
    return report_write(setup->arguments, &step, sweep, error);
}

/* With a model's name, --out is where `train` would save, and `plan` leaves that file alone. */
static const char *plan_path(const struct arguments *arguments)
{
    return arguments->out && check_model_format(arguments->out, NULL) != EBB_OK ? arguments->out
                                                                                : NULL;
}

/* The run that `train` would make of the same flags. */
struct imagined_run {
    struct arguments arguments;
    struct run_folder folder;
    struct results results;
    struct prices prices, head_prices;
    struct total total;
    bool has_end;
};

static ebb_status imagine_run(struct imagined_run *run, struct setup *setup,
                              const struct outline *outline, ebb_error *error)
{
    const struct arguments *given = setup->arguments;
    run->has_end = setup_steps(setup) > 0;
    if (!run->has_end)
        return EBB_OK;
    run->arguments = *given;
    run->arguments.out = plan_path(given) ? NULL : given->out;
    run->arguments.data = given->data ? given->data : "synthetic";
    struct setup as_trained = *setup;
    as_trained.arguments = &run->arguments;
    TRY(run_folder_of_setup(&run->folder, &as_trained, error));
    /* The check sizes the results. It may fail here, and pass on the board that is to train. */
    ebb_error problem;
    if (results_choose(&run->results, &as_trained, &run->folder, &problem) != EBB_OK)
        print_line(stderr, "note: `train` would fail here: %s", problem.message);
    TRY(prices_gather(&run->prices, setup, setup->trainer, outline, true, error));
    setup->forecast.ram_bytes = run->prices.step.ram_bytes;
    if (setup->arguments->head_epochs)
        TRY(prices_add_head(&run->prices, &run->head_prices, setup, error));
    run->total = total_of(&run->prices, setup_steps(setup));
    return EBB_OK;
}

static ebb_status print_forecast(const struct setup *setup, const struct imagined_run *run,
                                 ebb_error *error)
{
    if (setup->arguments->json)
        return print_json(json_with_total(json_with_choices(forecast_json(setup), setup),
                                          run->has_end ? &run->total : NULL),
                          error);
    if (run->has_end)
        total_tell(&standard_output, &run->prices, &run->total);
    choices_tell(&standard_output, setup);
    forecast_tell(&standard_output, setup);
    return EBB_OK;
}

static ebb_status plan_run(struct setup *setup, struct imagined_run *run, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    struct replanner replanner = {setup};
    struct sweep sweep = {.plan = plan_at_budget, .context = &replanner};

    setup->takes_recipe = true;
    TRY(setup_open_model(setup, error));
    TRY(setup_open_data(setup, arguments->data ? DATA_TO_TRAIN : DATA_TO_PLAN, error));
    setup->saves_plan = plan_path(arguments) != NULL;
    double opening_seconds = clock_seconds() - setup->start.seconds;
    uint64_t opening_bytes = setup_written_bytes(setup);
    uint64_t prepared_bytes = tally_kept_bytes() - setup->start.kept_bytes;
    if (prepared_bytes >= MIB)
        print_line(stderr,
                   "note: preparing the data took %s and wrote %s, which `train` will reuse",
                   format_seconds(opening_seconds).text, format_bytes(prepared_bytes).text);
    if (arguments->html)
        TRY(find_range(&replanner, &sweep, error));
    double start_seconds = clock_seconds();
    TRY(setup_create_trainer(setup, error));
    if (setup->forecast.is_worst_case && report_is_wanted(arguments))
        return fail(error, EBB_INVALID,
                    "%s decides by its data, so it has no one timeline for --html or --trace",
                    arguments->model);
    if (plan_path(arguments))
        TRY(ebb_trainer_save_plan(setup->trainer, arguments->out, error));
    /* What is kept, such as decoded photos and the profile, is not written again by that run. */
    struct outline outline = {&run->folder, &run->results, 0, clock_seconds() - start_seconds,
                              opening_bytes - prepared_bytes};
    outline.start_seconds += prepared_bytes >= MIB ? 0 : opening_seconds;
    TRY(imagine_run(run, setup, &outline, error));
    TRY(print_forecast(setup, run, error));
    if (report_is_wanted(arguments))
        TRY(write_reports(&replanner, &sweep, run->has_end ? &run->total : NULL, error));
    if (run->has_end && total_mostly_waits(&run->total) && !arguments->wait_for_writes &&
        !arguments->json) {
        ebb_error advice;
        total_refuse(setup, &run->prices, &run->total, &advice);
        print_line(stderr, "note: %s", advice.message);
    }
    return EBB_OK;
}

static ebb_status plan_model(struct setup *setup, ebb_error *error)
{
    struct imagined_run run = {0};
    ebb_status status = plan_run(setup, &run, error);
    run_folder_close(&run.folder);
    return status;
}

ebb_status command_plan(struct setup *setup, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    bool is_problem = has_suffix(arguments->model, ".json");
    if (is_problem)
        TRY(flags_check(arguments, EBB_FOR_PROBLEM, "a problem file", error));
    if (arguments->boards)
        return boards_plan(setup, error);
    const char *out = is_problem ? arguments->out : plan_path(arguments);
    TRY(check_own_file(arguments, "--out", out, error));
    TRY(report_check_paths(arguments, error));
    TRY(is_problem ? solve_problem_file(arguments, error) : plan_model(setup, error));
    FILE *stream = arguments->json ? stderr : stdout;
    if (out)
        print_line(stream, "Saved %s", out);
    report_tell_paths(setup->listener, arguments);
    return EBB_OK;
}
