/* What comes before a run's first step, and after its last. */
#include "runtime/fit/run.h"
#include "base/clock.h"
#include "base/output.h"
#include "base/sizes.h"
#include "runtime/fit/fit.h"
#include "runtime/fit/folder/labels.h"
#include "runtime/fit/folder/ownership.h"
#include "runtime/fit/folder/page.h"
#include "runtime/fit/report/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* The search's own limit is at most this, and a quarter of the run. */
#define LONGEST_SEARCH_SECONDS 14

/* ---- Before ---- */

/*
 * Checks that held-out data is apart from the training data before opening it, or afterwards if
 * there may be a run to resume. A run that version 1 began cannot change its data now, so it goes
 * on with a note.
 */
static ebb_status check_and_open_data(struct run *run, ebb_error *error)
{
    if (!run->folder.path || !run_folder_has_checkpoint(&run->folder)) {
        TRY(setup_check_held_out(run->setup, error));
        return run_find_checkpoint(run, error);
    }
    TRY(run_find_checkpoint(run, error));
    ebb_status status = setup_check_held_out(run->setup, error);
    if (status != EBB_INVALID || !run->setup->is_of_version_1)
        return status;
    tell_note(run->setup->listener, "this run goes on as it began, but for the next: %s",
              error->message);
    return EBB_OK;
}

static ebb_status forecast_total(struct run *run, ebb_error *error)
{
    struct setup *setup = run->setup;
    const struct outline outline = {&run->folder, &run->results, run->first_step,
                                    clock_seconds() - setup->start.seconds,
                                    setup_written_bytes(setup)};
    TRY(prices_gather(&run->prices, setup, setup->trainer, &outline, true, error));
    setup->forecast.ram_bytes = run->prices.step.ram_bytes;
    if (run->progress.is_head_phase)
        TRY(prices_add_head(&run->prices, &run->head_prices, setup, error));
    run->prices.outline.start_seconds =
        clock_seconds() - setup->start.seconds; /* that planned too */
    const struct prices least = prices_at_least(&run->prices);
    struct total surely = total_of(&least, run->steps);
    run->total = total_of(&run->prices, run->steps);
    if (setup->arguments->wait_for_writes || !total_mostly_waits(&surely))
        return EBB_OK;
    return total_refuse(setup, &least, &surely, error);
}

/* The folder is held before the data is opened, which may take long and much memory. */
static ebb_status prepare(struct run *run, ebb_error *error)
{
    struct setup *setup = run->setup;
    const struct arguments *arguments = setup->arguments;
    TRY(report_check_paths(arguments, error));
    setup->takes_recipe = true;
    TRY(run_open_model(run, error));
    TRY(results_choose(&run->results, setup, &run->folder, error));
    if (run->folder.path)
        TRY(run_folder_hold(&run->folder, error));
    TRY(run_folder_check_flags(&run->folder, arguments, error));
    TRY(check_and_open_data(run, error));
    if (arguments->patience && !setup->validation)
        return fail(error, EBB_INVALID, "--patience needs data to validate on: give --val");
    if (!arguments->search_seconds && arguments->max_seconds / 4 < LONGEST_SEARCH_SECONDS)
        setup->options.search_seconds = arguments->max_seconds / 4;
    background_hear_waits(&run->background);
    TRY(setup_create_trainer(setup, error));
    run->steps = MAX(setup_steps(setup), run->first_step);
    run->background.writes_nothing_more = run->steps == run->first_step;
    TRY(forecast_total(run, error));
    if (run->progress.is_head_phase)
        TRY(run_begin_head_phase(run, error));
    run_price_checkpoints(run);
    return EBB_OK;
}

/* A resumed run has the classes that it had, and the user may have named them since. */
static ebb_status write_labels(const struct run *run, bool resumes, ebb_error *error)
{
    const char *path = run->folder.files[RUN_LABELS];
    if (resumes && access(path, F_OK) == 0)
        return EBB_OK;
    output_keep_private(true);
    ebb_status status = labels_write(run->setup, path, error);
    output_keep_private(false);
    return status;
}

static ebb_status start(struct run *run, ebb_error *error)
{
    const struct setup *setup = run->setup;
    bool resumes = run->resumed.checkpoint != NULL;
    TRY(run_tell_start(run, error));
    TRY(run_attend(run, error));
    /* The boards of a cluster load together, and agree on a stop only at a step. */
    if (setup->listener->stop->is_requested && !setup->options.cluster)
        run->ending = INTERRUPTED;
    if (run->ending != NOT_ENDED)
        return EBB_OK;
    TRY(run_load(run, error));
    run->is_loaded = true;
    if (run_keeps_page(run)) {
        TRY(write_labels(run, resumes, error));
        TRY(receipt_start(&run->folder, error));
    }
    /* Where no batch will be full, there is only the planned timeline. */
    return setup->data_info.samples < setup->forecast.batch ? run_report_step(run, error) : EBB_OK;
}

/* ---- After ---- */

/*
 * Saves the last checkpoint and the results. The checkpoint comes first, since saving it checks the
 * optimizer's state too. A finished run skips it if its folder is temporary and has none yet.
 */
static ebb_status keep(struct run *run, ebb_error *error)
{
    const struct run_progress *progress = &run->progress;
    if (progress->steps_done == 0 && progress->step_batches == 0) {
        run->results.count = 0;
        return EBB_OK;
    }
    if (!run->folder.is_temporary || !run_is_finished(run) ||
        run_folder_has_checkpoint(&run->folder))
        TRY(run_save_last(run, error));
    if (run_progress_prefers_best(progress, run->setup->arguments->patience))
        TRY(run_restore_best(run, error));
    if (run->folder.path && !run_is_finished(run))
        results_spare_model(&run->results, run->setup);
    ebb_status status = results_save(&run->results, run->setup, error);
    /* Such as when the model's file has changed. */
    if ((status == EBB_INVALID || (status != EBB_OK && run_holds_best(run))) &&
        !run_folder_has_checkpoint(&run->folder) && !run->uses_best) {
        if (progress->best_step && !run_holds_best(run))
            run_save_best(run, &(ebb_error){0});
        run_save_last(run, &(ebb_error){0});
    }
    return status;
}

/*
 * Scores the test set, and finds the mistakes for the page. A run that is out of time has just been
 * validated, so it is tested only if it has no validation set.
 */
static ebb_status examine(struct run *run, struct findings *findings, ebb_error *error)
{
    const struct setup *setup = run->setup;
    if (run->ending == INTERRUPTED)
        return EBB_OK;
    bool tests = setup->test && (run_is_finished(run) || !setup->validation);
    if (tests)
        TRY(score_measure_in_detail(setup, setup->test, data_samples(setup->test),
                                    &findings->details, &run->test, error));
    ebb_data *data = findings->data = tests ? setup->test : setup->validation;
    if (!data || !run_keeps_page(run))
        return EBB_OK;
    ebb_error problem;
    uint64_t samples = run_scored_samples(run, data);
    ebb_status status = setup->options.loss == EBB_LOSS_DETECTION && !tests
                            ? score_measure_in_detail(setup, data, samples, &findings->details,
                                                      &(struct score){0}, &problem)
                            : confusion_measure(&findings->confusion, setup, data, samples,
                                                &findings->details.worst, &problem);
    if (status != EBB_OK)
        score_details_free(&findings->details);
    if (status == EBB_CANCELLED)
        return status;
    if (status != EBB_OK)
        tell_note(run->setup->listener, "the page lacks the model's mistakes: %s", problem.message);
    return EBB_OK;
}

/* Comes after all else that needs the trainer. The results are saved, so a failure is only a note.
 */
static void gather_answers(struct run *run, struct answers *answers)
{
    ebb_error problem;
    if (run->ending != INTERRUPTED && run_shows_answers(run) &&
        answers_generate(answers, run->setup, &run->results, run_answering_time(run), &problem) !=
            EBB_OK)
        tell_note(run->setup->listener, "the page lacks the model's answers: %s", problem.message);
}

static ebb_status write_page(const struct run *run, const struct findings *findings,
                             const struct answers *answers, ebb_error *error)
{
    const char *path = run->folder.files[RUN_PAGE];
    if (run_file_is_foreign(&run->folder, RUN_PAGE))
        return fail_foreign_file(path, EBB_FAILED, error);
    if (findings->details.worst.count > 0 && !run->setup->options.cluster)
        setup_destroy_trainer(run->setup); /* decoding the photos needs its room */
    const struct run_page page = {run->setup, &run->progress,         run->steps,
                                  &run->test, &run->metrics,          findings,
                                  answers,    run_answering_time(run)};
    output_keep_private(true);
    ebb_status status = run_page_write(&page, path, error);
    output_keep_private(false);
    return status;
}

static ebb_status conclude(struct run *run, ebb_error *error)
{
    run_tell_summary(run);
    TRY(run_tell_done(run, error));
    if (run->ending != INTERRUPTED)
        return EBB_OK;
    return fail(error, EBB_CANCELLED, "interrupted after step %" PRIu64 " of %" PRIu64 "%s",
                run->progress.steps_done, run->steps, run_resuming_advice(run));
}

static ebb_status finish(struct run *run, ebb_error *error)
{
    struct findings findings = {0};
    TRY(keep(run, error));
    ebb_status status = examine(run, &findings, error);
    if (status == EBB_CANCELLED) {
        if (run_cancelled_ending(run) == INTERRUPTED)
            run->ending = INTERRUPTED;
        else
            tell_note(run->setup->listener,
                      "--max-time leaves no time to wait for the last scores");
        status = EBB_OK;
    }
    struct answers answers = {0};
    if (status == EBB_OK && run_keeps_page(run)) {
        gather_answers(run, &answers);
        status = write_page(run, &findings, &answers, error);
    }
    answers_free(&answers);
    confusion_free(&findings.confusion);
    score_details_free(&findings.details);
    TRY(status);
    return conclude(run, error);
}

/*
 * Removes the run's files that are of no more use. Without a checkpoint, metrics are kept only in a
 * folder that the user will look in.
 */
static void tidy_folder(const struct run *run, ebb_status status)
{
    const struct run_folder *folder = &run->folder;
    if (!run->metrics.path) /* it has written nothing there */
        return;
    bool is_blank = !run_folder_has_checkpoint(folder);
    if (folder->is_temporary && (is_blank || (status == EBB_OK && run_is_finished(run))))
        run_folder_remove(folder);
    if (folder->is_temporary || !is_blank || !folder->made.first_length || run->metrics.bytes)
        return;
    static const enum run_file reports[] = {RUN_LABELS, RUN_PAGE, RUN_RECEIPT};
    for (size_t i = 0; i < COUNT_OF(reports); i++)
        if (!run_file_is_foreign(folder, reports[i]))
            unlink(folder->files[reports[i]]);
    run_folder_remove(folder);
}

/* The run has not loaded, since even that writes. Its folder stays as it was. */
static ebb_status give_up(struct run *run, ebb_error *error)
{
    run->results.count = 0;
    return conclude(run, error);
}

static ebb_status train(struct run *run, ebb_error *error)
{
    TRY(prepare(run, error));
    TRY(start(run, error));
    if (!run->is_loaded)
        return give_up(run, error);
    ebb_status status = run_steps(run, error);
    if (status == EBB_OK)
        status = finish(run, error);
    if (status != EBB_OK) /* a run that diverges keeps its best weights */
        run_write_best(run, &(ebb_error){0});
    if (status == EBB_FAILED && run->saved_step)
        error_append(error,
                     ". The checkpoint of step %" PRIu64 " stands, for the same %s once "
                     "the cause is gone. For other settings, train the model that `ebbtrain export "
                     "%s%s` makes",
                     run->saved_step, by_caller("command", "call"), run->folder.path,
                     by_caller(" --out FILE", ""));
    return status;
}

ebb_status fit_run(struct setup *setup, ebb_error *error)
{
    struct run *run = calloc(1, sizeof *run);
    if (!run)
        return fail_memory(error);
    run->setup = setup;
    run->background = background_of(setup);
    run->background.free_spare_ram = run_release_best;
    run->background.context = run;
    run->start_seconds = clock_seconds();
    ebb_status status = train(run, error);
    tidy_folder(run, status);
    record_close(&run->resumed);
    held_close(&run->best);
    metrics_close(&run->metrics);
    run_folder_close(&run->folder);
    free(run);
    return status;
}
