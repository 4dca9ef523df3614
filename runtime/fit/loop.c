/* The loop over steps and epochs, and what ends it. */
#include "base/clock.h"
#include "model/edit/output_scale.h"
#include "model/handle.h"
#include "model/targets.h"
#include "runtime/fit/folder/confusion.h"
#include "runtime/fit/report/report.h"
#include "runtime/fit/run.h"

#include <inttypes.h>
#include <math.h>

/*
 * Estimates of the work after the last step, in training batches. They are used until that work has
 * been timed.
 */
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
    const struct setup *setup = run->setup;
    struct run_progress *progress = &run->progress;
    struct ebb_batch batch = {.size = sizeof batch};
    struct ebb_report report = {.size = sizeof report};
    ebb_data *data = progress->is_head_phase && setup->plain_data ? setup->plain_data : setup->data;
    TRY(ebb_data_batch(data, progress->epoch, progress->position, setup->forecast.batch, &batch,
                       error));
    bool ends_epoch = progress->position + batch.samples >= setup->data_info.samples;
    /* The epoch's end also ends the step, as it would cut short one large batch. */
    bool ends_step = ends_epoch && !setup->is_of_version_1;
    if (ends_step)
        ebb_end_update(setup->trainer);
    TRY(ebb_step(setup->trainer, &batch, &report, error));
    run->is_saved = false;
    if (progress->step_batches++ == 0)
        progress->step_epoch = progress->epoch + 1;
    progress->step_loss = report.update_loss;
    progress->position += batch.samples;
    if (ends_step)
        progress->step_batches = setup->options.accumulate;
    if (ends_epoch) {
        progress->epoch++;
        progress->position = 0;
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
    struct run_progress *progress = &run->progress;
    progress->steps_done++;
    progress->step_batches = 0;
    progress->step_loss = 0;
    progress->is_open = true;
    progress->last_epoch = progress->step_epoch;
    progress->last_loss = step->loss;
    progress->last_rate = rate;
    progress->last_seconds = step->seconds;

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
    const struct setup *setup = run->setup;
    struct ebb_report step = {.size = sizeof step};
    double start_seconds = clock_seconds();
    double rate = run_learning_rate(run);
    TRY(ebb_set_learning_rate(setup->trainer, rate, error));
    while (run->progress.step_batches < setup->options.accumulate)
        TRY(train_batch(run, &step, error));
    step.seconds = clock_seconds() - start_seconds;
    step.loss = run->progress.step_loss;
    count_step(run, &step, rate);
    return EBB_OK;
}

/*
 * A timeline lasts only until the model next runs, so the first full batch's is written at once.
 * The second, which does not pay for fresh pages, replaces it.
 */
ebb_status run_report_step(struct run *run, ebb_error *error)
{
    const struct setup *setup = run->setup;
    struct step step;
    if (!report_is_wanted(setup->arguments) || run->reported_steps == 2 ||
        !report_step_of_setup(setup, &step))
        return EBB_OK;
    run->reported_steps++;
    step.total = &run->total;
    return report_write(setup->arguments, &step, NULL, error);
}

/* ---- --max-time ---- */

uint64_t run_scored_samples(const struct run *run, const ebb_data *data)
{
    const struct setup *setup = run->setup;
    uint64_t samples = data ? data_samples(data) : 0;
    return setup_is_synthetic(setup) ? MIN(samples, SYNTHETIC_STEPS * setup->forecast.batch)
                                     : samples;
}

static double next_step_seconds(const struct run *run)
{
    uint64_t steps = run->progress.steps_done - run->first_step;
    return steps ? fmax(run->last_step.seconds, run->training_seconds / (double)steps)
                 : run->setup->forecast.step_seconds;
}

static double scoring_seconds(const struct run *run, const ebb_data *data)
{
    const struct setup *setup = run->setup;
    double batches = (double)setup_batches(setup, run_scored_samples(run, data));
    if (batches == 0)
        return 0;
    if (run->validation_seconds > 0)
        return run->validation_seconds * batches /
               (double)setup_batches(setup, run_scored_samples(run, setup->validation));
    return (batches * BATCHES_TO_EVALUATE_ONE + BATCHES_TO_PLAN_INFERENCE) *
           next_step_seconds(run) / setup->options.accumulate;
}

static double saving_seconds(const struct run *run)
{
    const struct setup *setup = run->setup;
    double checkpoints = (run->folder.path != NULL) + (setup->validation != NULL);
    /* The first checkpoint reads the weights, to identify them, and so does going back to the best.
     */
    double readings = (run->checkpoint_seconds == 0) + (setup->arguments->patience > 0);
    double seconds = (checkpoints + (setup->arguments->patience > 0)) * run->cost.seconds +
                     run->results_cost.seconds + readings * run->results_cost.reading_seconds;
    return seconds +
           (run_keeps_page(run) ? (double)run->metrics.bytes / CHARTED_BYTES_PER_SECOND : 0);
}

/*
 * The time by which the last step must end, to leave room for scoring, writing the files and the
 * confusion matrix.
 */
static double closing_time(const struct run *run)
{
    const struct setup *setup = run->setup;
    double passes = 1 + (run_keeps_page(run) && mistakes_take_a_pass(setup, !setup->validation));
    double seconds =
        saving_seconds(run) +
        passes * scoring_seconds(run, setup->validation ? setup->validation : setup->test);
    return run->start_seconds + setup->arguments->max_seconds - SECONDS_TO_EXIT - MARGIN * seconds;
}

/* Steps come first, so the answers get only what --max-time leaves. */
double run_answering_time(const struct run *run)
{
    double most_seconds = run->setup->arguments->max_seconds;
    double end = clock_seconds() + answers_allowed_seconds(run->training_seconds);
    /* Loading a model cannot be broken off, and takes no longer than a step does. */
    double latest = run->start_seconds + most_seconds - SECONDS_TO_EXIT -
                    MARGIN * (next_step_seconds(run) + run->results_cost.reading_seconds);
    return most_seconds > 0 ? fmin(end, latest) : end;
}

static bool has_time_for_step(const struct run *run)
{
    return run->setup->arguments->max_seconds == 0 ||
           clock_seconds() + next_step_seconds(run) <= closing_time(run);
}

/* ---- Between two steps ---- */

static ebb_status validate(struct run *run, ebb_error *error)
{
    const struct setup *setup = run->setup;
    struct run_progress *progress = &run->progress;
    double start_seconds = clock_seconds();
    struct score score;
    TRY(score_measure(setup, setup->validation, run_scored_samples(run, setup->validation), &score,
                      error));
    if (!isfinite(score.loss))
        return fail(error, EBB_FAILED,
                    "the validation loss after step %" PRIu64 " is not finite. Either a validation "
                    "sample is not, or the training has diverged: try a lower --lr",
                    progress->steps_done);
    progress->validation = score;
    run->validation_seconds = clock_seconds() - start_seconds;
    progress->validated_step = progress->steps_done;
    char title[48];
    snprintf(title, sizeof title, "Epoch %" PRIu64 ": validation", progress->last_epoch);
    score_tell(setup->listener, EBB_EVENT_INFO, title, &progress->validation);
    return EBB_OK;
}

/* Whether the latest validation is the best so far. */
static bool judge(struct run_progress *progress)
{
    double loss = score_criterion(&progress->validation, (enum best_by)progress->best_by);
    bool is_best = !progress->best_step || loss < progress->best_loss;
    progress->stale_validations = is_best ? 0 : progress->stale_validations + 1;
    if (is_best) {
        progress->best_step = progress->steps_done;
        progress->best_loss = loss;
    }
    return is_best;
}

/*
 * Validates if that is due, records the step's metrics, and saves checkpoints. A validation that
 * runs only because --max-time is up does not count for the best checkpoint or for early stopping,
 * so that a resumed run ends as an uninterrupted one would.
 */
static ebb_status close_step(struct run *run, ebb_error *error)
{
    const struct setup *setup = run->setup;
    struct run_progress *progress = &run->progress;
    bool is_due = setup->validation &&
                  (progress->epoch >= progress->last_epoch || progress->steps_done >= run->steps);
    bool is_last = !has_time_for_step(run);
    ebb_status status = is_due || (is_last && setup->validation) ? validate(run, error) : EBB_OK;
    if (progress->steps_done > run->first_step)
        TRY(run_tell_step(run, error));
    TRY(status);
    TRY(metrics_append(&run->metrics, run_step_json(run), error));
    progress->is_open = run->is_saved = false;
    /* A temporary folder that is about to go has no use for its first checkpoint. */
    bool is_needless = run->folder.is_temporary && progress->steps_done >= run->steps &&
                       !held_has_room(setup->trainer) && !run_folder_has_checkpoint(&run->folder) &&
                       !run_checkpoint_is_due(run);
    if (is_due && judge(progress) && !is_needless)
        TRY(run_save_best(run, error));
    if (is_last && progress->steps_done < run->steps) {
        run->ending = OUT_OF_TIME;
        return EBB_OK;
    }
    return run_checkpoint_is_due(run) ? run_save_last(run, error) : EBB_OK;
}

static enum ending find_ending(const struct run *run)
{
    uint64_t patience = run->setup->arguments->patience;
    if (run->progress.steps_done >= run->steps)
        return ALL_STEPS_DONE;
    if (run->progress.is_head_phase && setup_head_steps(run->setup) < run->steps)
        return run->ending;
    return patience && run->progress.stale_validations >= patience ? STOPPED_EARLY : run->ending;
}

ebb_status run_attend(struct run *run, ebb_error *error)
{
    if (run->setup->arguments->max_seconds > 0)
        run->background.deadline_seconds = closing_time(run) - next_step_seconds(run);
    run->background.step = run->progress.steps_done;
    TRY(background_attend(&run->background, error));
    if (run->background.is_out_of_time)
        run->ending = OUT_OF_TIME;
    return EBB_OK;
}

enum ending run_cancelled_ending(const struct run *run)
{
    bool is_stopped = run->setup->listener->stop->is_requested;
    return run->background.is_out_of_time && !is_stopped ? OUT_OF_TIME : INTERRUPTED;
}

static void note_far_labels(const struct run *run)
{
    enum ebb_loss loss = run->setup->options.loss;
    double distance = loss == EBB_LOSS_MSE ? sqrt(run->last_step.loss) : run->last_step.loss;
    if ((loss == EBB_LOSS_MSE || loss == EBB_LOSS_L1) && distance > FAR_FROM_LABELS &&
        !output_deviations(model_main_output(&run->setup->model->model)))
        tell_note(
            run->setup->listener,
            "the model's outputs are about %.0f from the labels, which are not "
            "standardized, so it will learn slowly. Give their mean and deviation to --label-scale",
            distance);
}

static ebb_status take_step(struct run *run, struct ebb_event *steps, ebb_error *error)
{
    TRY(run_attend(run, error));
    /*
     * Each process takes at least one step, or a run whose time limit is too short would never
     * finish. It does not wait past that limit for the write allowance, though.
     */
    if (run->ending == OUT_OF_TIME ||
        (run->progress.steps_done > run->first_step && !has_time_for_step(run))) {
        run->ending = OUT_OF_TIME;
        bool is_scored = run->progress.validated_step == run->progress.steps_done;
        return run->setup->validation && !is_scored ? validate(run, error) : EBB_OK;
    }
    if (run->progress.is_head_phase && run->progress.steps_done >= setup_head_steps(run->setup)) {
        TRY(run_end_head_phase(run, error));
        /* The head's quick steps say nothing of how long the rest will take. */
        *steps = setup_start_progress(run->setup, "step", run->progress.steps_done, run->steps);
        return EBB_OK;
    }
    ebb_status status = train_step(run, error);
    if (status != EBB_OK) {
        error_prefix(error, "step %" PRIu64, run->progress.steps_done + 1);
        return status;
    }
    if (run->progress.steps_done == 1)
        note_far_labels(run);
    steps->seconds = run_seconds_left(run);
    setup_advance(run->setup, steps, &run->last_step);
    TRY(run_report_step(run, error));
    TRY(close_step(run, error));
    /* Nor do the slow steps that ran the front. */
    uint64_t done = run->progress.steps_done;
    if (done == run_front_filled_step(run) && done < run->steps)
        *steps = setup_start_progress(run->setup, "step", done, run->steps);
    return EBB_OK;
}

ebb_status run_steps(struct run *run, ebb_error *error)
{
    struct ebb_event steps = setup_start_progress(run->setup, "step", run->first_step, run->steps);
    ebb_status status = run->progress.is_open ? close_step(run, error) : EBB_OK;
    while (status == EBB_OK && (run->ending = find_ending(run)) == NOT_ENDED)
        status = take_step(run, &steps, error);
    if (status != EBB_CANCELLED)
        return status;
    run->ending = run_cancelled_ending(run);
    return EBB_OK;
}
