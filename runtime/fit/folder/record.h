/*
 * What a run keeps in a checkpoint beside the trainer: the run's settings and its progress.
 */
#ifndef RUNTIME_FIT_FOLDER_RECORD_H
#define RUNTIME_FIT_FOLDER_RECORD_H

#include "runtime/fit/folder/folder.h"
#include "runtime/fit/setup/score.h"

#define NO_RECIPE "[]"

/* How far a run has come. All zeros is its start. */
struct run_progress {
    uint64_t steps_done;
    uint64_t epoch, position; /* of the next batch */

    /* The step under way: how many batches it has had, the first one's epoch, and their loss. */
    uint64_t step_batches, step_epoch;
    double step_loss;

    /* The latest step. Until it is closed, it awaits its validation and its line of metrics. */
    uint64_t is_open;
    uint64_t last_epoch; /* as the user counts */
    double last_loss, last_rate, last_seconds;

    struct score validation; /* the latest */
    uint64_t validated_step;
    uint64_t best_step;         /* 0 until there is one */
    double best_loss;           /* or what `best_by` names */
    uint64_t best_by;           /* an enum best_by */
    uint64_t stale_validations; /* since the best */
    uint64_t metrics_bytes;
    uint64_t is_head_phase; /* the trainer is the head's */
};

/* The score that picks the best epoch, as people read it. */
struct best_score {
    const char *name;
    double value;
    bool rises; /* as the model gets better */
};

struct best_score run_progress_best(const struct run_progress *progress);

/* A checkpoint of a run. All zeros is none. Its strings live with it. */
struct record {
    ebb_checkpoint *checkpoint;
    const char *path;
    struct run_progress progress;
    uint64_t steps, patience; /* that were asked for */
    uint64_t batch, head_classes;
    uint64_t loss; /* the enum ebb_loss in force; EBB_LOSS_AUTO in an early record */
    uint64_t samples, data_key, validation_key;
    uint64_t date;               /* on which the run began; 0 in an early record */
    uint64_t is_after_version_1; /* of the release that began the run */
    uint64_t splits_by_exchange; /* 0 if whole chats chose their sides */
    uint64_t has_adapter, has_tokenizer;
    uint64_t has_recipe;
    const char *recipe; /* for recipe_recall() */
    const char *model;
    const char *adapter;   /* that the run started from, or NULL */
    const char *tokenizer; /* that its saved model carries in place of the model's, or NULL */
    const char *settings;  /* as flags_settings() gives them */
};

/* Saves the setup's trainer with its record. */
ebb_status record_save(const struct setup *setup, const struct run_progress *progress,
                       const char *path, bool keeps_previous, ebb_error *error);

/* Says so if it falls back on the checkpoint before. Close the record whatever happens. */
ebb_status record_open(struct record *record, const char *path, struct listener *listener,
                       ebb_error *error);

/*
 * Opens the folder's newest whole checkpoint, which may be the best one. The record's best step and
 * loss are then those of the best checkpoint that exists. Fails if none is whole.
 */
ebb_status record_open_newest(struct record *record, const struct run_folder *folder,
                              struct listener *listener, ebb_error *error);

/* Describes how the setup differs from the record's in `difference`, which is "" if it does not. */
ebb_status record_compare(const struct record *record, const struct setup *setup, char *difference,
                          size_t capacity, ebb_error *error);

/* Whether early stopping prefers the best checkpoint to the latest weights. */
bool run_progress_prefers_best(const struct run_progress *progress, uint64_t patience);

void record_close(struct record *record);

#endif
