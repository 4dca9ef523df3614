/* `ebbtrain train`: the loop over steps and epochs. A step is one update, of --accumulate batches.
 */
#include "base/clock.h"
#include "tools/background/background.h"
#include "tools/commands/commands.h"
#include "tools/forecast.h"
#include "tools/lr_schedule.h"
#include "tools/median.h"
#include "tools/process.h"
#include "tools/progress.h"
#include "tools/report/report.h"
#include "tools/results.h"
#include "tools/score.h"

#include <inttypes.h>
#include <math.h>

struct run {
    struct job *job;
    struct background background;
    struct results results;
    uint64_t steps; /* in all */
    uint64_t steps_done;
    unsigned reported_steps;
    uint64_t epoch, position; /* of the next batch */
    double training_seconds, paced_seconds;
    struct ebb_report last_step;
    struct score validation, test;
    struct median step_seconds, stall_seconds, paged_out_bytes, paged_in_bytes, recomputed_tasks;
};

/* ---- Before the first step ---- */

static void announce(const struct run *run)
{
    const struct job *job = run->job;
    const struct arguments *arguments = job->arguments;
    if (job_is_synthetic(job))
        print_line(stderr, "data     synthetic");
    else
        print_line(stderr,
                   "data     %s: %" PRIu64 " samples to train on, %" PRIu64 " to validate, %" PRIu64
                   " to test",
                   arguments->data, job->data_info.samples,
                   job->validation ? data_samples(job->validation) : 0,
                   job->test ? data_samples(job->test) : 0);
    forecast_print(stderr, job);
    for (size_t i = 0; i < run->results.count; i++)
        print_line(stderr, "result   %s", run->results.items[i].path);
    if (!run->results.count)
        print_line(stderr, "result   not kept, as the data is synthetic; --out keeps it");

    forecast_print_total(stderr, job);
}

/* ---- Steps ---- */

/* Adds the cost of the next batch, and its share of the loss, to `step`. */
static ebb_status train_batch(struct run *run, struct ebb_report *step, ebb_error *error)
{
    const struct job *job = run->job;
    struct ebb_batch batch = {.size = sizeof batch};
    struct ebb_report report = {.size = sizeof report};
    TRY(ebb_data_batch(job->data, run->epoch, run->position, job->forecast.batch, &batch, error));
    TRY(ebb_step(job->trainer, &batch, &report, error));
    run->position += batch.samples;
    if (run->position >= job->data_info.samples) {
        run->epoch++;
        run->position = 0;
    }
    step->loss += report.loss / job->options.accumulate;
    step->stall_seconds += report.stall_seconds;
    step->paced_seconds += report.paced_seconds;
    step->paged_out_bytes += report.paged_out_bytes;
    step->paged_in_bytes += report.paged_in_bytes;
    step->recomputed_tasks += report.recomputed_tasks;
    return EBB_OK;
}

static ebb_status train_step(struct run *run, double learning_rate, ebb_error *error)
{
    struct ebb_report step = {.size = sizeof step};
    double start_seconds = clock_seconds();
    TRY(ebb_set_learning_rate(run->job->trainer, learning_rate, error));
    for (unsigned i = 0; i < run->job->options.accumulate; i++)
        TRY(train_batch(run, &step, error));
    step.seconds = clock_seconds() - start_seconds;

    run->steps_done++;
    run->last_step = step;
    run->training_seconds += step.seconds;
    run->paced_seconds += step.paced_seconds;
    median_add(&run->step_seconds, step.seconds);
    median_add(&run->stall_seconds, step.stall_seconds);
    median_add(&run->paged_out_bytes, (double)step.paged_out_bytes);
    median_add(&run->paged_in_bytes, (double)step.paged_in_bytes);
    median_add(&run->recomputed_tasks, (double)step.recomputed_tasks);
    return EBB_OK;
}

/*
 * A timeline lasts only until the model next runs, so the first full batch's is written at once.
 * The second, which does not pay for fresh pages, replaces it.
 */
static ebb_status report_step(struct run *run, ebb_error *error)
{
    const struct job *job = run->job;
    struct step step;
    if (!report_is_wanted(job->arguments) || run->reported_steps == 2 ||
        !report_step_of_job(job, &step))
        return EBB_OK;
    run->reported_steps++;
    return report_write(job->arguments, &step, NULL, error);
}

static ebb_status validate(struct run *run, uint64_t epoch, struct score *score, ebb_error *error)
{
    const struct job *job = run->job;
    uint64_t samples = data_samples(job->validation);
    if (job_is_synthetic(job))
        samples = MIN(samples, SYNTHETIC_STEPS * job->forecast.batch);
    TRY(score_measure(job, job->validation, samples, score, error));
    run->validation = *score;
    char title[48];
    snprintf(title, sizeof title, "Epoch %" PRIu64 ": validation", epoch);
    score_print(stderr, title, score);
    return EBB_OK;
}

static json_t *step_json(const struct run *run, uint64_t epoch, double learning_rate,
                         const struct score *validation)
{
    const struct json_member members[] = {
        {"event", json_string("step")},
        {"step", json_count(run->steps_done)},
        {"loss", json_number(run->last_step.loss)},
        {"seconds", json_number(run->last_step.seconds)},
        {"epoch", json_count(epoch)},
        {"lr", json_number(learning_rate)},
    };
    json_t *line = json_with(json_object(), members, COUNT_OF(members));
    return json_with_score(json_with_footprint(line, run->job), "validation_", validation);
}

static ebb_status train_all_steps(struct run *run, ebb_error *error)
{
    const struct job *job = run->job;
    const struct arguments *arguments = job->arguments;
    struct progress progress = progress_start("step", run->steps, job->forecast.budget_bytes);
    ebb_status status = EBB_OK;
    while (status == EBB_OK && run->steps_done < run->steps) {
        uint64_t epoch = run->epoch + 1; /* as the user counts */
        double rate =
            job->options.learning_rate * lr_factor((enum lr_shape)arguments->lr_schedule,
                                                   arguments->warmup, run->steps_done, run->steps);
        TRY(background_attend(&run->background, error));
        progress.budget_bytes = job->forecast.budget_bytes;
        status = train_step(run, rate, error);
        if (status != EBB_OK) {
            error_prefix(error, "step %" PRIu64, run->steps_done + 1);
            break;
        }
        progress_advance(&progress, &run->last_step);
        TRY(report_step(run, error));

        struct score validation = {0};
        if (job->validation && (run->epoch >= epoch || run->steps_done == run->steps))
            status = validate(run, epoch, &validation, error);
        if (arguments->json)
            TRY(print_json(step_json(run, epoch, rate, &validation), error));
    }
    return status;
}

/* ---- After the last ---- */

static json_t *median_count(struct median *median)
{
    return json_count((uint64_t)ceil(median_value(median)));
}

static json_t *done_json(struct run *run, bool interrupted)
{
    const struct job *job = run->job;
    json_t *saved = json_array();
    for (size_t i = 0; i < run->results.count; i++)
        saved = json_appended(saved, json_text(run->results.items[i].path));
    const struct json_member members[] = {
        {"event", json_string("done")},
        {"steps", json_count(run->steps_done)},
        {"step_seconds", json_number(median_value(&run->step_seconds))},
        {"predicted_step_seconds", json_number(job->forecast.step_seconds)},
        {"stall_seconds", json_number(median_value(&run->stall_seconds))},
        {"total_paced_seconds", json_number(run->paced_seconds)},
        {"predicted_ram_bytes", json_count(job->forecast.ram_bytes)},
        {"predicted_paged_out_bytes", json_count(job->forecast.paged_out_bytes)},
        {"predicted_joules", json_number(job->forecast.joules)},
        {"energy", json_string(forecast_energy_label(&job->forecast))},
        {"peak_rss_bytes", json_count(process_peak_rss_bytes())},
        {"paged_out_bytes", median_count(&run->paged_out_bytes)},
        {"paged_in_bytes", median_count(&run->paged_in_bytes)},
        {"recomputed_tasks", median_count(&run->recomputed_tasks)},
        {"io_backend", json_text(job->forecast.io_backend)},
        {"budget_bytes", json_count(job->forecast.budget_bytes)},
        {"interrupted", json_boolean(interrupted)},
        {"saved", saved},
    };
    json_t *line = json_with(json_object(), members, COUNT_OF(members));
    return json_with_score(json_with_score(line, "validation_", &run->validation), "test_",
                           &run->test);
}

static void print_summary(FILE *stream, struct run *run)
{
    print_line(stream,
               "Trained %" PRIu64 " step%s in %s: %s a step (predicted %s), last loss %.4g, "
               "peak RSS %s of %s",
               run->steps_done, plural(run->steps_done), format_seconds(run->training_seconds).text,
               format_seconds(median_value(&run->step_seconds)).text,
               format_seconds(run->job->forecast.step_seconds).text, run->last_step.loss,
               format_bytes(process_peak_rss_bytes()).text,
               format_bytes(run->job->forecast.budget_bytes).text);
    for (size_t i = 0; i < run->results.count; i++)
        print_line(stream, "Saved %s", run->results.items[i].path);
    const struct arguments *arguments = run->job->arguments;
    if (run->reported_steps > 0)
        report_print_paths(stream, arguments);
    else if (report_is_wanted(arguments))
        print_line(stderr,
                   "note: no step ended on a full batch, so there is no timeline to report");
    if (run->test.samples)
        score_print(stream, "Test", &run->test);
}

static ebb_status train(struct run *run, ebb_error *error)
{
    struct job *job = run->job;
    TRY(background_start(&run->background, job, error));
    TRY(report_check_paths(job->arguments, error));
    TRY(job_open_model(job, error));
    TRY(results_choose(&run->results, job, error));
    TRY(job_open_data(job, DATA_TO_TRAIN, error));
    TRY(job_create_trainer(job, error));
    run->steps = job_steps(job);
    announce(run);
    TRY(background_attend(&run->background, error));
    TRY(ebb_trainer_load(job->trainer, error));
    /* Where no batch will be full, there is only the planned timeline. */
    if (job->data_info.samples < job->forecast.batch)
        TRY(report_step(run, error));

    /* A signal leaves the weights of a whole step, and those are kept. */
    ebb_status status = train_all_steps(run, error);
    if (status != EBB_OK && (status != EBB_CANCELLED || run->steps_done == 0))
        return status;
    TRY(results_save(&run->results, job->trainer, error));
    if (status == EBB_OK && job->test)
        status = score_measure(job, job->test, data_samples(job->test), &run->test, error);

    print_summary(job->arguments->json ? stderr : stdout, run);
    if (status != EBB_OK && status != EBB_CANCELLED)
        return status;
    if (job->arguments->json)
        TRY(print_json(done_json(run, status == EBB_CANCELLED), error));
    if (status == EBB_CANCELLED)
        error_set(error, status, "interrupted after step %" PRIu64 " of %" PRIu64, run->steps_done,
                  run->steps);
    return status;
}

ebb_status command_train(struct job *job, ebb_error *error)
{
    struct run *run = calloc(1, sizeof *run);
    if (!run)
        return fail_memory(error);
    run->job = job;
    ebb_status status = train(run, error);
    background_stop(&run->background);
    results_free(&run->results);
    free(run);
    return status;
}
