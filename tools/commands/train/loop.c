/* The loop over steps and epochs, and what ends it. */
#include "base/clock.h"
#include "tools/commands/train/run.h"
#include "tools/lr_schedule.h"
#include "tools/progress.h"
#include "tools/report/report.h"

#include <inttypes.h>
#include <math.h>

/* Guesses at the closing work, in training batches, until it has been timed. */
#define BATCHES_TO_EVALUATE_ONE 0.5
#define BATCHES_TO_PLAN_INFERENCE 2

#define CHARTED_BYTES_PER_SECOND 10e6
#define SECONDS_TO_EXIT 0.25
#define MARGIN 1.25

/* Weights move by about the learning rate a step, so outputs take long to cover such a distance. */
#define FAR_FROM_LABELS 100

/* ---- Steps ---- */

/* Adds the cost of the next batch to `step`. */
static ebb_status train_batch(struct run *run, struct ebb_report *step, ebb_error *error)
{
    const struct job *job = run->job;
    struct standing *standing = &run->standing;
    struct ebb_batch batch = {.size = sizeof batch};
    struct ebb_report report = {.size = sizeof report};
    TRY(ebb_data_batch(job->data, standing->epoch, standing->position, job->forecast.batch, &batch,
                       error));
    bool ends_epoch = standing->position + batch.samples >= job->data_info.samples;
    bool ends_step = ends_epoch && !job->is_of_version_1; /* as it would end one large batch */
    if (ends_step)
        ebb_end_update(job->trainer);
    TRY(ebb_step(job->trainer, &batch, &report, error));
    run->is_saved = false;
    if (standing->step_batches++ == 0)
        standing->step_epoch = standing->epoch + 1;
    standing->step_loss = report.update_loss;
    standing->position += batch.samples;
    if (ends_step)
        standing->step_batches = job->options.accumulate;
    if (ends_epoch) {
        standing->epoch++;
        standing->position = 0;
    }
    step->stall_seconds += report.stall_seconds;
    step->paced_seconds += report.paced_seconds;
    step->paged_out_bytes += report.paged_out_bytes;
    step->paged_in_bytes += report.paged_in_bytes;
    step->recomputed_tasks += report.recomputed_tasks;
    step->wasted_read_bytes += report.wasted_read_bytes;
    return EBB_OK;
}

static void count_step(struct run *run, const struct ebb_report *step, double rate)
{
    struct standing *standing = &run->standing;
    standing->steps_done++;
    standing->step_batches = 0;
    standing->step_loss = 0;
    standing->is_open = true;
    standing->last_epoch = standing->step_epoch;
    standing->last_loss = step->loss;
    standing->last_rate = rate;
    standing->last_seconds = step->seconds;

    run->last_step = *step;
    run->training_seconds += step->seconds;
    run->paced_seconds += step->paced_seconds;
    median_add(&run->step_seconds, step->seconds);
    median_add(&run->stall_seconds, step->stall_seconds);
    median_add(&run->paged_out_bytes, (double)step->paged_out_bytes);
    median_add(&run->paged_in_bytes, (double)step->paged_in_bytes);
    median_add(&run->recomputed_tasks, (double)step->recomputed_tasks);
    run->wasted_read_bytes += step->wasted_read_bytes;
}

static ebb_status train_step(struct run *run, ebb_error *error)
{
    const struct job *job = run->job;
    const struct arguments *arguments = job->arguments;
    struct ebb_report step = {.size = sizeof step};
    double start_seconds = clock_seconds();
    double rate = job->options.learning_rate * lr_factor((enum lr_shape)arguments->lr_schedule,
                                                         arguments->warmup,
                                                         run->standing.steps_done, run->steps);
    TRY(ebb_set_learning_rate(job->trainer, rate, error));
    while (run->standing.step_batches < job->options.accumulate)
        TRY(train_batch(run, &step, error));
    step.seconds = clock_seconds() - start_seconds;
    step.loss = run->standing.step_loss;
    count_step(run, &step, rate);
    return EBB_OK;
}

/*
 * A timeline lasts only until the model next runs, so the first full batch's is written at once.
 * The second, which does not pay for fresh pages, replaces it.
 */
ebb_status run_report_step(struct run *run, ebb_error *error)
{
    const struct job *job = run->job;
    struct step step;
    if (!report_is_wanted(job->arguments) || run->reported_steps == 2 ||
        !report_step_of_job(job, &step))
        return EBB_OK;
    run->reported_steps++;
    return report_write(job->arguments, &step, NULL, error);
}

/* ---- --max-time ---- */

uint64_t run_scored_samples(const struct run *run, const ebb_data *data)
{
    const struct job *job = run->job;
    uint64_t samples = data ? data_samples(data) : 0;
    return job_is_synthetic(job) ? MIN(samples, SYNTHETIC_STEPS * job->forecast.batch) : samples;
}

static double next_step_seconds(const struct run *run)
{
    uint64_t steps = run->standing.steps_done - run->first_step;
    return steps ? fmax(run->last_step.seconds, run->training_seconds / (double)steps)
                 : run->job->forecast.step_seconds;
}

static double scoring_seconds(const struct run *run, const ebb_data *data)
{
    const struct job *job = run->job;
    double batches = (double)job_batches(job, run_scored_samples(run, data));
    if (batches == 0)
        return 0;
    if (run->validation_seconds > 0)
        return run->validation_seconds * batches /
               (double)job_batches(job, run_scored_samples(run, job->validation));
    return (batches * BATCHES_TO_EVALUATE_ONE + BATCHES_TO_PLAN_INFERENCE) *
           next_step_seconds(run) / job->options.accumulate;
}

static double saving_seconds(const struct run *run)
{
    const struct job *job = run->job;
    double checkpoints = (run->folder.path != NULL) + (job->validation != NULL);
    double models = (double)run->results.count + (run->checkpoint_seconds == 0);
    double seconds = checkpoints * run->cost.seconds + models * run->cost.model_seconds;
    if (job->arguments->patience)
        seconds += run->cost.seconds + run->cost.model_seconds;
    return seconds +
           (run_keeps_page(run) ? (double)run->metrics.bytes / CHARTED_BYTES_PER_SECOND : 0);
}

/* When the last step must have ended: then come a score, the files and the confusion matrix. */
static double closing_time(const struct run *run)
{
    const struct job *job = run->job;
    double passes = run_keeps_page(run) ? 2 : 1;
    double seconds = saving_seconds(run) +
                     passes * scoring_seconds(run, job->validation ? job->validation : job->test);
    return run->start_seconds + job->arguments->max_seconds - SECONDS_TO_EXIT - MARGIN * seconds;
}

static bool has_time_for_step(const struct run *run)
{
    return run->job->arguments->max_seconds == 0 ||
           clock_seconds() + next_step_seconds(run) <= closing_time(run);
}

/* ---- Between two steps ---- */

static ebb_status validate(struct run *run, ebb_error *error)
{
    const struct job *job = run->job;
    struct standing *standing = &run->standing;
    double start_seconds = clock_seconds();
    struct score score;
    TRY(score_measure(job, job->validation, run_scored_samples(run, job->validation), &score,
                      error));
    if (!isfinite(score.loss))
        return fail(error, EBB_FAILED,
                    "the validation loss after step %" PRIu64 " is not finite. Either a validation "
                    "sample is not, or the training has diverged: try a lower --lr",
                    standing->steps_done);
    standing->validation = score;
    run->validation_seconds = clock_seconds() - start_seconds;
    standing->validated_step = standing->steps_done;
    char title[48];
    snprintf(title, sizeof title, "Epoch %" PRIu64 ": validation", standing->last_epoch);
    score_print(stderr, title, &standing->validation);
    return EBB_OK;
}

/* Whether the latest validation is the best so far. */
static bool judge(struct standing *standing)
{
    double loss = standing->validation.loss;
    bool is_best = !standing->best_step || loss < standing->best_loss;
    standing->stale_validations = is_best ? 0 : standing->stale_validations + 1;
    if (is_best) {
        standing->best_step = standing->steps_done;
        standing->best_loss = loss;
    }
    return is_best;
}

/*
 * A validation that only --max-time calls for is not judged, so that a run in several sittings
 * ends as it would in one.
 */
static ebb_status close_step(struct run *run, ebb_error *error)
{
    const struct job *job = run->job;
    struct standing *standing = &run->standing;
    bool is_due = job->validation &&
                  (standing->epoch >= standing->last_epoch || standing->steps_done >= run->steps);
    bool is_last = !has_time_for_step(run);
    ebb_status status = is_due || (is_last && job->validation) ? validate(run, error) : EBB_OK;
    if (job->arguments->json && standing->steps_done > run->first_step)
        TRY(print_json(json_with_footprint(run_step_json(run), job), error));
    TRY(status);
    TRY(metrics_append(&run->metrics, run_step_json(run), error));
    standing->is_open = run->is_saved = false;
    if (is_due && judge(standing))
        TRY(run_save_best(run, error));
    if (is_last && standing->steps_done < run->steps) {
        run->ending = OUT_OF_TIME;
        return EBB_OK;
    }
    return run_checkpoint_is_due(run) ? run_save_last(run, error) : EBB_OK;
}

static enum ending find_ending(const struct run *run)
{
    uint64_t patience = run->job->arguments->patience;
    if (run->standing.steps_done >= run->steps)
        return ALL_STEPS_DONE;
    return patience && run->standing.stale_validations >= patience ? STOPPED_EARLY : run->ending;
}

ebb_status run_attend(struct run *run, ebb_error *error)
{
    if (run->job->arguments->max_seconds > 0)
        run->background.deadline_seconds = closing_time(run) - next_step_seconds(run);
    return background_attend(&run->background, error);
}

static void note_far_labels(const struct run *run)
{
    enum ebb_loss loss = run->job->options.loss;
    double distance = loss == EBB_LOSS_MSE ? sqrt(run->last_step.loss) : run->last_step.loss;
    if ((loss == EBB_LOSS_MSE || loss == EBB_LOSS_L1) && distance > FAR_FROM_LABELS)
        print_line(stderr,
                   "note: the model's outputs are about %.0f from the labels, which are not "
                   "standardized, so it will learn slowly. Subtract their mean from the labels, "
                   "divide them by their deviation, and undo that on the predictions",
                   distance);
}

static ebb_status take_step(struct run *run, struct progress *progress, ebb_error *error)
{
    TRY(run_attend(run, error));
    /* Each sitting takes one step at least, or a limit that is too short would never end the run.
     */
    if (run->standing.steps_done > run->first_step && !has_time_for_step(run)) {
        run->ending = OUT_OF_TIME;
        bool is_scored = run->standing.validated_step == run->standing.steps_done;
        return run->job->validation && !is_scored ? validate(run, error) : EBB_OK;
    }
    progress->budget_bytes = run->job->forecast.budget_bytes;
    ebb_status status = train_step(run, error);
    if (status != EBB_OK) {
        error_prefix(error, "step %" PRIu64, run->standing.steps_done + 1);
        return status;
    }
    if (run->standing.steps_done == 1)
        note_far_labels(run);
    progress_advance(progress, &run->last_step);
    TRY(run_report_step(run, error));
    return close_step(run, error);
}

ebb_status run_steps(struct run *run, ebb_error *error)
{
    struct progress progress = progress_start("step", run->steps, run->job->forecast.budget_bytes);
    progress.done = progress.first = run->first_step;
    ebb_status status = run->standing.is_open ? close_step(run, error) : EBB_OK;
    while (status == EBB_OK && (run->ending = find_ending(run)) == NOT_ENDED)
        status = take_step(run, &progress, error);
    if (status != EBB_CANCELLED)
        return status;
    run->ending = INTERRUPTED;
    return EBB_OK;
}
