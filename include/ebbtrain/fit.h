/*
 * A whole job in one call, as `ebbtrain train` does it: the same defaults, run folder, resuming,
 * validation, schedules, early stopping, time limit and saving. examples/fine_tune.c is a program.
 * ebb_run() does the same for `eval`, `predict` and `generate`.
 */
#ifndef EBBTRAIN_FIT_H
#define EBBTRAIN_FIT_H

#include <ebbtrain/ebbtrain.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Settings ---- */

typedef struct ebb_settings ebb_settings;

EBB_API ebb_status ebb_settings_create(ebb_settings **settings, ebb_error *error);
EBB_API void ebb_settings_destroy(ebb_settings *settings); /* takes NULL */

/*
 * `name` is a flag of `ebbtrain train` without its leading dashes, in which '-' and '_' are alike.
 * `value` is its text, and is copied. A switch takes NULL or "true", and "false" turns it off. A
 * list, such as "freeze", gains the value; any other setting is replaced. A failure changes
 * nothing.
 */
EBB_API ebb_status ebb_settings_set(ebb_settings *settings, const char *name, const char *value,
                                    ebb_error *error);

/*
 * Adds an array to the job's data, in place of the setting "data". Its names are copied. Its
 * elements are not, and must stay as they are until the settings are destroyed.
 */
EBB_API ebb_status ebb_settings_add_array(ebb_settings *settings, const struct ebb_array *array,
                                          ebb_error *error);

/* ---- The table of options ---- */

/* Who takes an option: each command, and ebb_fit(). */
enum ebb_use {
    EBB_FOR_INSPECT = 1 << 0,
    EBB_FOR_PROFILE = 1 << 1,
    EBB_FOR_PLAN = 1 << 2,
    EBB_FOR_PROBLEM = 1 << 3, /* `plan`, on a problem file */
    EBB_FOR_TRAIN = 1 << 4,
    EBB_FOR_EVAL = 1 << 5,
    EBB_FOR_PREDICT = 1 << 6,
    EBB_FOR_EXPORT = 1 << 7,
    EBB_FOR_FIT = 1 << 8,
    EBB_FOR_GENERATE = 1 << 9,
    EBB_FOR_TRAINER = 1 << 10, /* ebb_settings_create_trainer() */
};

enum ebb_option_type {
    EBB_OPTION_SWITCH,
    EBB_OPTION_TEXT,
    EBB_OPTION_LIST, /* text, and may be repeated */
    EBB_OPTION_CHOICE,
    EBB_OPTION_COUNT,
    EBB_OPTION_NUMBER,
    EBB_OPTION_SIZE,     /* "384M"; "max-writes" also takes "unlimited" */
    EBB_OPTION_DURATION, /* "90s", "1h30m" */
    EBB_OPTION_INTERVAL, /* a count of steps, or a duration */
};

/* Its strings are static. */
struct ebb_option_info {
    size_t size;
    const char *name; /* "lr-schedule" */
    enum ebb_option_type type;
    const char *value_name;   /* "NAME"; NULL for a switch */
    const char *default_text; /* for people, such as "as profiled"; or NULL */
    const char *help;
    const char *const *choices; /* ends in NULL; or NULL */
    unsigned uses;              /* bits of enum ebb_use */
};

/* False past the last. */
EBB_API bool ebb_option_describe(size_t index, struct ebb_option_info *info);

/* ---- Events ---- */

/* Later releases add kinds. Ignore those that you do not know. */
enum ebb_event_kind {
    EBB_EVENT_PLANNED,    /* the data is ready and the step is planned */
    EBB_EVENT_START,      /* `step` is not 0 if the run resumes */
    EBB_EVENT_STEP,       /* one update, after its validation if it has one */
    EBB_EVENT_CHECKPOINT, /* the run would now resume from `step` */
    EBB_EVENT_BUDGET,     /* a change was tried, for the reason in `text` */
    EBB_EVENT_PAUSE,      /* `text` is "hot", "under-voltage" or "write-allowance" */
    EBB_EVENT_RESUME,     /* the pause is over */
    EBB_EVENT_DONE,       /* `text` is "finished", "early-stop", "max-time" or "interrupted" */
    EBB_EVENT_PROGRESS,   /* for a bar; `text` is "step", "evaluating", "classifying", "predicting",
                             or   "downloading" with counts of bytes */
    /* In these three, `text` is a line for people. */
    EBB_EVENT_NOTE,    /* worth knowing, and no error */
    EBB_EVENT_INFO,    /* the forecast, or an epoch's score */
    EBB_EVENT_SUMMARY, /* what was trained and saved */
    /*
     * Comes a few times a second while the run waits for its write allowance, with the `seconds`
     * that are left. Only some have `json`.
     */
    EBB_EVENT_WAITING,

    /* These three come from ebb_run()'s other jobs. */
    EBB_EVENT_RESULT, /* one sample's prediction or answer, in `json`; `text` may say it too */
    EBB_EVENT_TEXT,   /* more of what `generate` prints; with `json`, of the answer to "prompt" */
    /* Without "out": elements [first, done) of the `total` that `predict` gives, in any order. */
    EBB_EVENT_OUTPUT,
};

/*
 * It and its strings last until the callback returns. What does not apply to the event is NULL, 0,
 * or NAN for a double.
 */
struct ebb_event {
    size_t size;
    enum ebb_event_kind kind;
    const char *text;
    const char *json; /* from START to DONE: the line that `train --json` has for the event */

    /* Of START, STEP, CHECKPOINT and DONE. */
    uint64_t step, steps; /* done, and in all */
    uint64_t epoch;       /* of the latest step, from 1 */
    double loss, learning_rate, seconds;
    double validation_loss, validation_accuracy; /* of this step; in DONE, of the latest scored */
    double test_loss, test_accuracy;
    const char *run_dir;
    uint64_t budget_bytes; /* also of PLANNED, BUDGET and PROGRESS */

    /* Of PROGRESS. The first event of some work has `done` equal to `first`. Where the parts so far
     * do not show how long the rest will take, `seconds` is the time left; else it is NaN. */
    uint64_t first, done, total;
    const struct ebb_report *report; /* of the part just done, if that has a loss */

    double waiting_seconds; /* of START: how long it is forecast to wait for the write allowance */

    /* Of OUTPUT. */
    const float *values;
    const struct ebb_tensor_info *output; /* as from ebb_trainer_output() */

    double validation_map50, validation_map, test_map50,
        test_map; /* of a detector, as the losses */
};

/* Runs on the thread that called ebb_fit(). Returning false is as ebb_fit_stop(). */
typedef bool (*ebb_fit_callback)(void *context, const struct ebb_event *event);

/* ---- The job ---- */

/*
 * Trains `model`, named as for ebb_model_open(), on the setting "data". The same call resumes a run
 * that did not finish. `callback` may be NULL. The settings serve one job at a time, and must not
 * change during it.
 *
 * A run that ends by "patience" or "max-time" returns EBB_OK, and one that is stopped
 * EBB_CANCELLED. One that would mostly wait for its write allowance is refused with EBB_NO_PLAN,
 * unless "wait-for-writes" is set.
 */
EBB_API ebb_status ebb_fit(const char *model, const ebb_settings *settings,
                           ebb_fit_callback callback, void *context, ebb_error *error);

/*
 * Settings for EBB_FOR_FIT, EBB_FOR_EVAL, EBB_FOR_PREDICT or EBB_FOR_GENERATE, which take the flags
 * of that command; or for EBB_FOR_TRAINER.
 */
EBB_API ebb_status ebb_settings_create_for(enum ebb_use use, ebb_settings **settings,
                                           ebb_error *error);

/* Runs the job that the settings are for. Its figures are the `json` of EBB_EVENT_DONE. */
EBB_API ebb_status ebb_run(const char *model, const ebb_settings *settings,
                           ebb_fit_callback callback, void *context, ebb_error *error);

/*
 * Has the job that runs with these settings, or else the next one, save a checkpoint and stop. It
 * breaks off a step or a pause, but not what comes before EBB_EVENT_PLANNED. It is safe in a signal
 * handler and on any thread.
 */
EBB_API void ebb_fit_stop(const ebb_settings *settings);

/* ---- A loop of the caller's own, from settings for EBB_FOR_TRAINER ---- */

/*
 * Opens a model and applies the settings for fine-tuning, such as "lora" and "freeze". Unless
 * `classes` is 0, it first gets a new head.
 */
EBB_API ebb_status ebb_settings_open_model(const ebb_settings *settings, const char *source,
                                           int64_t classes, ebb_model **model, ebb_error *error);

/* As ebb_trainer_create(), with the options that the settings make. */
EBB_API ebb_status ebb_settings_create_trainer(const ebb_settings *settings, const ebb_model *model,
                                               ebb_trainer **trainer, ebb_error *error);

#ifdef __cplusplus
}
#endif

#endif
