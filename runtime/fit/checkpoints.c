/* Resuming a run, and when it saves. */
#include "base/clock.h"
#include "base/system.h"
#include "runtime/fit/folder/ownership.h"
#include "runtime/fit/recipe/recipe.h"
#include "runtime/fit/run.h"
#include "runtime/fit/setup/hub.h"

#include <inttypes.h>
#include <string.h>
#include <sys/statvfs.h>

/* The last, the one before it, the best, and one that is being written. */
#define MOST_CHECKPOINTS 4

/* ---- Resuming ---- */

static bool holds_run_of_version_1(const struct run *run)
{
    const struct run_folder *folder = &run->folder;
    struct record record = {0};
    bool holds =
        folder->path &&
        record_open(&record, folder->files[RUN_LAST], run->setup->listener, NULL) == EBB_OK &&
        !record.is_after_version_1;
    record_close(&record);
    return holds;
}

/*
 * Version 1 accepted some fine-tuning flags that are now refused. Its runs still resume with them.
 */
ebb_status run_open_model(struct run *run, ebb_error *error)
{
    struct setup *setup = run->setup;
    ebb_status status = setup_open_model(setup, error);
    if (status != EBB_OK && (status != EBB_INVALID || !setup->model))
        return status;
    TRY(run_folder_of_setup(&run->folder, setup, error));
    if (status == EBB_OK || !holds_run_of_version_1(run))
        return status;
    TRY(recipe_recall(setup->recipe, NO_RECIPE, error));
    return setup_set_version(setup, true, error);
}

/* A chat's tokens may depend on the date, and its side on the rule. Chats opened otherwise are
 * closed. */
static ebb_status take_chat_settings(struct run *run, ebb_error *error)
{
    struct setup *setup = run->setup;
    bool is_resumed = run->resumed.checkpoint && run->resumed.date;
    uint32_t date = is_resumed ? (uint32_t)run->resumed.date : local_date();
    bool splits_whole_chats = run->resumed.checkpoint && !run->resumed.splits_by_exchange;
    if ((date == setup->start.date && splits_whole_chats == setup->start.splits_whole_chats) ||
        (setup->data && setup->options.cluster))
        return EBB_OK;
    setup->start.date = date;
    setup->start.splits_whole_chats = splits_whole_chats;
    return setup->data && setup->data_info.kind == EBB_DATA_CHATS ? setup_reopen_model(setup, error)
                                                                  : EBB_OK;
}

/* Opens the model and the data as the release that began the run did. */
static ebb_status open_data(struct run *run, ebb_error *error)
{
    struct setup *setup = run->setup;
    bool is_of_version_1 = run->resumed.checkpoint && !run->resumed.is_after_version_1;
    const char *recipe = run->resumed.checkpoint ? run->resumed.recipe : NULL;
    bool has_reopened;
    TRY(setup_set_recipe(setup, recipe, &has_reopened, error));
    if (has_reopened) {
        TRY(run_folder_follow_model(&run->folder, setup, error));
        TRY(results_choose(&run->results, setup, &run->folder, error));
    }
    TRY(take_chat_settings(run, error));
    if (setup->data && is_of_version_1 == setup->is_of_version_1)
        return EBB_OK;
    if (setup->data && setup->options.cluster)
        return fail(
            error, EBB_INVALID,
            "an earlier ebbtrain has left a run at %s that is not this one. Name a --run-dir",
            run->folder.first_path);
    TRY(setup_set_version(setup, is_of_version_1, error));
    TRY(setup_share_version(setup, error));
    return setup_open_data(setup, DATA_TO_TRAIN, error);
}

/* Leaves `difference` empty if this run may use the folder. */
static ebb_status inspect_folder(struct run *run, char *difference, size_t capacity,
                                 ebb_error *error)
{
    const struct run_folder *folder = &run->folder;
    *difference = '\0';
    ebb_status status = run_folder_has_checkpoint(folder)
                            ? record_open_newest(&run->resumed, folder, run->setup->listener, error)
                            : EBB_OK;
    /* The other boards of a cluster have opened the latest commit. */
    if (status == EBB_OK && !run->setup->options.cluster &&
        setup_pin_commits(run->setup, run->resumed.model, run->resumed.adapter))
        TRY(setup_reopen_model(run->setup, error));
    TRY(open_data(run, error));
    const char *foreign = run_folder_foreign_file(folder, run->setup);
    if (foreign && !folder->first_path)
        return fail_foreign_file(foreign, EBB_INVALID, error);
    if (foreign)
        snprintf(difference, capacity, "%s is not that run's own", foreign);
    if (foreign || !run_folder_has_checkpoint(folder))
        return EBB_OK;
    if (status == EBB_OK)
        return record_compare(&run->resumed, run->setup, difference, capacity, error);
    error_append(error, ". To start over, name another --run-dir");
    return status;
}

ebb_status run_find_checkpoint(struct run *run, ebb_error *error)
{
    struct run_folder *folder = &run->folder;
    while (folder->path) {
        char difference[1024];
        TRY(inspect_folder(run, difference, sizeof difference, error));
        if (!*difference)
            break;
        if (!folder->first_path)
            return fail(error, EBB_INVALID,
                        "cannot resume the run in %s: %s. To start over, name another --run-dir. "
                        "`ebbtrain export` gives this run's weights",
                        folder->path, difference);
        tell_note(run->setup->listener, "not resuming the run in %s: %s", folder->path, difference);
        record_close(&run->resumed);
        TRY(run_folder_next(folder, error));
        TRY(results_choose(&run->results, run->setup, folder, error));
        TRY(run_folder_hold(folder, error));
    }
    TRY(open_data(run, error));
    run->progress = run->resumed.progress;
    run->progress.best_by = (uint64_t)run->setup->arguments->best_by;
    if (!run->resumed.checkpoint)
        run->progress.is_head_phase = run->setup->arguments->head_epochs > 0;
    run->first_step = run->saved_step = run->progress.steps_done;
    return EBB_OK;
}

void run_price_checkpoints(struct run *run)
{
    run->cost.size = sizeof run->cost;
    ebb_checkpoint_forecast(run->setup->trainer, run->folder.path ? run->folder.path : ".",
                            &run->cost);
    run->results_cost = results_cost(&run->results, run->setup->trainer, &run->cost);
}

/* The default interval is for each of the `files` that were just written. */
static void schedule_next(struct run *run, int files)
{
    double seconds = run->setup->arguments->checkpoint_every.seconds;
    run->due_seconds = clock_seconds() + (seconds ? seconds : files * run->cost.interval_seconds);
}

/*
 * Fails if the folder has no room for a checkpoint. With a temporary folder it only warns, since
 * the run may well end before its first checkpoint.
 */
static ebb_status check_space(const struct run *run, ebb_error *error)
{
    struct statvfs about;
    if (statvfs(run->folder.path, &about) || !about.f_blocks || run->resumed.checkpoint)
        return EBB_OK;
    uint64_t bytes = run->cost.bytes;
    uint64_t free_bytes = (uint64_t)about.f_bavail * about.f_frsize;
    if (free_bytes < bytes && !run->folder.is_temporary)
        return fail(error, EBB_FAILED, "no space in %s: a checkpoint needs %s, and %s is free",
                    run->folder.path, format_bytes(bytes).text, format_bytes(free_bytes).text);
    if (free_bytes < MOST_CHECKPOINTS * bytes)
        tell_note(run->setup->listener, "checkpoints may take %s in %s, and only %s is free",
                  format_bytes(MOST_CHECKPOINTS * bytes).text, run->folder.path,
                  format_bytes(free_bytes).text);
    return EBB_OK;
}

static ebb_status restore(struct run *run, ebb_error *error)
{
    struct record *record = &run->resumed;
    if (record->batch != run->setup->forecast.batch)
        return fail(error, EBB_INVALID,
                    "cannot resume the run in %s: its batch is %" PRIu64 ", and this plan's is %zu",
                    run->folder.path, record->batch, run->setup->forecast.batch);
    if (setup_steps(run->setup) < run->first_step)
        tell_note(run->setup->listener,
                  "the run has done %" PRIu64 " steps, more than the %" PRIu64
                  " asked for, and ends there. For a shorter run, name another --run-dir",
                  run->first_step, setup_steps(run->setup));
    else if (record->steps != run->steps)
        tell_note(run->setup->listener,
                  "the run's length has changed from %" PRIu64 " to %" PRIu64 " steps",
                  record->steps, run->steps);
    if (run->setup->is_of_version_1 && run->first_step < run->steps)
        tell_note(run->setup->listener,
                  "an earlier ebbtrain began this run. It keeps its split, scaling, "
                  "classes and steps, and goes on with the corrected losses, gradients "
                  "and 16-bit photos that CHANGELOG.md lists");
    TRY(ebb_checkpoint_restore(run->setup->trainer, record->checkpoint, error));
    run->is_saved = strcmp(record->path, run->folder.files[RUN_LAST]) == 0;
    record_close(record);
    return EBB_OK;
}

ebb_status run_load(struct run *run, ebb_error *error)
{
    if (!run->folder.path)
        return ebb_trainer_load(run->setup->trainer, error);
    TRY(check_space(run, error));
    TRY(run->resumed.checkpoint ? restore(run, error)
                                : ebb_trainer_load(run->setup->trainer, error));
    schedule_next(run, 1);
    return metrics_open(&run->metrics, run->folder.files[RUN_METRICS], run->progress.metrics_bytes,
                        run->setup->listener, error);
}

/* ---- Saving ---- */

bool run_checkpoint_is_due(const struct run *run)
{
    uint64_t steps = run->setup->arguments->checkpoint_every.steps;
    return steps ? run->progress.steps_done % steps == 0 : clock_seconds() >= run->due_seconds;
}

ebb_status run_save(struct run *run, enum run_file file, ebb_error *error)
{
    double start_seconds = clock_seconds();
    TRY(metrics_sync(&run->metrics, error));
    run->progress.metrics_bytes = run->metrics.bytes;
    ebb_status status =
        record_save(run->setup, &run->progress, run->folder.files[file], file == RUN_LAST, error);
    if (status == EBB_OK)
        run->saved_step = run->progress.steps_done;
    else
        error_prefix(error, "the checkpoint after step %" PRIu64, run->progress.steps_done);
    run->checkpoints++;
    run->checkpoint_seconds += clock_seconds() - start_seconds;
    run_price_checkpoints(run);
    return status;
}

ebb_status run_save_last(struct run *run, ebb_error *error)
{
    if (!run->folder.path || run->is_saved)
        return EBB_OK;
    int files = 1 + run_holds_best(run);
    TRY(run_write_best(run, error));
    TRY(run_save(run, RUN_LAST, error));
    run->is_saved = true;
    schedule_next(run, files);
    return run_tell_checkpoint(run, error);
}
