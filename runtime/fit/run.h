/*
 * A run of ebb_fit() or `ebbtrain train`. A step is one update, of --accumulate batches.
 *
 * 1. `progress` and the trainer agree between any two batches, so a checkpoint can be saved there.
 * 2. The metrics reach the device before a checkpoint that counts them, and the best checkpoint
 *    before a last one that names it.
 * 3. A run resumes from its newest checkpoint, so no file tells of a step that is yet to come.
 */
#ifndef RUNTIME_FIT_RUN_H
#define RUNTIME_FIT_RUN_H

#include "runtime/fit/background/background.h"
#include "runtime/fit/folder/answers.h"
#include "runtime/fit/folder/metrics.h"
#include "runtime/fit/folder/record.h"
#include "runtime/fit/folder/results.h"
#include "runtime/fit/median.h"
#include "runtime/fit/total/total.h"
#include "runtime/train/checkpoint/held.h"

enum ending { NOT_ENDED, ALL_STEPS_DONE, STOPPED_EARLY, OUT_OF_TIME, INTERRUPTED };

struct run {
    struct setup *setup;
    struct background background;
    struct run_folder folder;
    struct results results;
    struct metrics metrics;
    struct record resumed; /* until it has been restored */
    uint64_t steps;        /* in all */
    struct run_progress progress;
    enum ending ending;
    uint64_t saved_step; /* of the newest checkpoint; 0 if there is none */
    bool is_saved;       /* the last checkpoint holds the progress */
    bool is_loaded;
    struct held_checkpoint best; /* if it is newer than the folder's */
    uint64_t held_step;
    bool uses_best; /* the trainer has been put back to the best checkpoint */
    struct score test;

    /* The members below cover this process alone, and not those that the run resumed from. */
    uint64_t first_step; /* how many were done before it */
    struct prices prices, head_prices;
    struct total total; /* as predicted */
    unsigned reported_steps;
    double start_seconds, due_seconds; /* by the clock; the next checkpoint is due then */
    double training_seconds, paced_seconds, checkpoint_seconds;
    uint64_t checkpoints;
    double validation_seconds; /* of the latest */
    struct ebb_checkpoint_cost cost;
    struct results_cost results_cost;
    struct ebb_report last_step;
    struct median step_seconds, stall_seconds, paged_out_bytes, paged_in_bytes, recomputed_tasks;
    uint64_t wasted_read_bytes;
};

static inline bool run_is_finished(const struct run *run)
{
    return run->ending == ALL_STEPS_DONE || run->ending == STOPPED_EARLY;
}

/* Whether the folder is one that the user will look in. */
static inline bool run_keeps_page(const struct run *run)
{
    return run->folder.path && !run->folder.is_temporary;
}

static inline bool run_shows_answers(const struct run *run)
{
    return run_keeps_page(run) && answers_are_possible(run->setup, &run->results);
}

/* ---- loop.c ---- */

/* By the clock: when the page's answers, which begin now, must end. */
double run_answering_time(const struct run *run);

/* background_attend(), whose pauses end in time for --max-time. A wait that cannot is an ending. */
ebb_status run_attend(struct run *run, ebb_error *error);

/* The ending of a run whose trainer has returned EBB_CANCELLED. */
enum ending run_cancelled_ending(const struct run *run);

/* How many samples of a validation or test set are scored. `data` may be NULL. */
uint64_t run_scored_samples(const struct run *run, const ebb_data *data);

/* Trains until there is an `ending`. A stop is one, and no failure. */
ebb_status run_steps(struct run *run, ebb_error *error);

/* Writes --trace and --html, if the latest step is one to report on. */
ebb_status run_report_step(struct run *run, ebb_error *error);

/* ---- time_left.c ---- */

/* The step by which this process has run the frozen front on every sample; its first, if it has
 * none. */
uint64_t run_front_filled_step(const struct run *run);

/* After a step. NAN if all steps to come are like those since the progress last started. */
double run_seconds_left(const struct run *run);

/* ---- checkpoints.c. Without a folder, these save and restore nothing. ---- */

/* Opens the model, and names the folder. */
ebb_status run_open_model(struct run *run, ebb_error *error);

/*
 * Finds a folder that belongs to this run and the checkpoint to resume from, and opens the data as
 * that checkpoint requires.
 */
ebb_status run_find_checkpoint(struct run *run, ebb_error *error);

/* Gives the trainer its first weights, or the checkpoint's. */
ebb_status run_load(struct run *run, ebb_error *error);

/* Brings both costs up to date, with or without a folder. */
void run_price_checkpoints(struct run *run);

bool run_checkpoint_is_due(const struct run *run);
ebb_status run_save_last(struct run *run, ebb_error *error);

/* Writes one of the folder's checkpoints now. There must be a folder. */
ebb_status run_save(struct run *run, enum run_file file, ebb_error *error);

/* ---- best.c ---- */

static inline bool run_holds_best(const struct run *run)
{
    return run->best.contents != NULL;
}

ebb_status run_save_best(struct run *run, ebb_error *error);
ebb_status run_restore_best(struct run *run, ebb_error *error);

/* Writes the best checkpoint, if it waits in RAM. */
ebb_status run_write_best(struct run *run, ebb_error *error);

/* The same, and gives its room back to the trainer. The context is the run. */
ebb_status run_release_best(void *context, ebb_error *error);

/* ---- phases.c ---- */

/* Of the next step. */
double run_learning_rate(const struct run *run);

/* Replaces the trainer, which has not loaded, by the head's. */
ebb_status run_begin_head_phase(struct run *run, ebb_error *error);

/* Saves the last checkpoint, and gives its weights to a trainer of all that is to train. */
ebb_status run_end_head_phase(struct run *run, ebb_error *error);

/* ---- events.c: what the run tells its listener ---- */

ebb_status run_tell_start(const struct run *run, ebb_error *error);

/* Of the latest step, without what only this process knows. */
json_t *run_step_json(const struct run *run);

ebb_status run_tell_step(const struct run *run, ebb_error *error);
ebb_status run_tell_checkpoint(const struct run *run, ebb_error *error);

void run_tell_summary(struct run *run);

/* Ends a sentence about an unfinished run. It is empty if the run cannot resume. */
const char *run_resuming_advice(const struct run *run);
ebb_status run_tell_done(struct run *run, ebb_error *error);

#endif
