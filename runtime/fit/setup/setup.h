/* From the arguments to a model, its data and a trainer: what ebb_fit() and the commands share. */
#ifndef RUNTIME_FIT_SETUP_SETUP_H
#define RUNTIME_FIT_SETUP_SETUP_H

#include "options/options.h"
#include "options/paths.h"
#include "runtime/fit/setup/listener.h"

/* How many steps synthetic data gives when the user names no length. */
#define SYNTHETIC_STEPS 10

/* The clock and the thread's tally of writes, when the job began. */
struct setup_start {
    double seconds;
    uint64_t written_bytes, kept_bytes;
    uint32_t date;           /* for chat templates; a resumed run takes that of its own start */
    bool splits_whole_chats; /* as that run did */
};

struct setup {
    const struct arguments *arguments;
    struct listener *listener;
    struct ebb_options options;
    struct hub_names *hub; /* see hub.h; NULL unless an input is named hf:... */
    ebb_model *model;
    char *model_path;     /* absolute, with links resolved when it was opened; NULL for the zoo's */
    int64_t head_classes; /* of --new-head; counted in the data unless set beforehand */
    /* A run that version 1 began keeps its roles, split, scaling, order of classes and steps. */
    bool is_of_version_1;
    ebb_data *data;
    struct ebb_data_info data_info;
    ebb_data *validation, *test; /* NULL where there is none */
    ebb_trainer *trainer;
    struct ebb_forecast forecast;
    struct setup_start start;

    /* Set before the model is opened, by a command that trains or plans. */
    bool takes_recipe;
    struct recipe *recipe; /* `arguments` are then its own */
    double *class_counts;  /* in the training data; NULL unless they were counted */
    float *class_weights;
    struct held_body *held_body; /* while the head trains alone */
    ebb_data *plain_data;        /* for that time: `data` without augmenting; or NULL */

    bool saves_plan;             /* which is of the whole step, so no front runs apart */
    char *front_path;            /* see front.h; NULL until needed */
    uint64_t earlier_front_runs; /* of the trainers that have been destroyed */
};

/* Turns arguments that have passed flags_check() into options, with defaults. */
void setup_start(struct setup *setup, const struct arguments *arguments, struct listener *listener);
void setup_close(struct setup *setup);

/* What the flags say of the data, whichever part of it is opened. */
struct ebb_data_options setup_data_options(const struct setup *setup);

/* Opens the model, and applies the fine-tuning flags. */
ebb_status setup_open_model(struct setup *setup, ebb_error *error);

/* With no data open, has a saved classifier carry this tokenizer, unless `path` is NULL. */
ebb_status setup_carry_tokenizer(struct setup *setup, const char *path, ebb_error *error);

/* Refuses a validation or test set that shares a file with the training data. */
ebb_status setup_check_held_out(const struct setup *setup, ebb_error *error);

enum data_purpose {
    DATA_TO_PLAN,     /* only for its shapes and its loss; synthetic without --data */
    DATA_TO_TRAIN,    /* with the validation and test sets */
    DATA_TO_EVALUATE, /* this and the next take a folder's test split, in order */
    DATA_TO_PREDICT,
};

/* Comes before the trainer, whose budget counts what the process holds by then. */
ebb_status setup_open_data(struct setup *setup, enum data_purpose purpose, ebb_error *error);

/* Closes any data too. */
ebb_status setup_reopen_model(struct setup *setup, ebb_error *error);

/* Sets `is_of_version_1`. If that changes it, closes any data and opens the model again. */
ebb_status setup_set_version(struct setup *setup, bool is_of_version_1, ebb_error *error);

/*
 * Takes the recipe of a stored run, or with NULL the one for a new run. If that changes the
 * choices, sets `has_reopened`, closes any data and opens the model again.
 */
ebb_status setup_set_recipe(struct setup *setup, const char *stored, bool *has_reopened,
                            ebb_error *error);

/* The arguments without the recipe's choices. */
const struct arguments *setup_given(const struct setup *setup);

/* Before the data is opened, tells every board whether version 1 began the run, and when. */
ebb_status setup_share_version(struct setup *setup, ebb_error *error);

/* Tells the setup's cluster, if it has one, about the data that has been opened. */
ebb_status setup_share_data(const struct setup *setup, ebb_error *error);

/* Tells the options how long the run is, once the data is open. */
void setup_set_length(struct setup *setup);

/* Plans. From then on the listener's stop makes the trainer's calls return EBB_CANCELLED. */
ebb_status setup_create_trainer(struct setup *setup, ebb_error *error);

/* The same for another phase, once the trainer before is destroyed. It keeps that one's batch. */
ebb_status setup_replace_trainer(struct setup *setup, ebb_error *error);

void setup_destroy_trainer(struct setup *setup);

/* Opens the model and the data, and creates the trainer. */
ebb_status setup_prepare(struct setup *setup, enum data_purpose purpose, ebb_error *error);

/* What is opened for --data or --text. */
const char *setup_data_path(const struct setup *setup);
bool setup_is_synthetic(const struct setup *setup);

/* What the open model takes without --batch. 0 if a --plan decides. */
uint64_t setup_default_batch(const struct setup *setup);

/* How many batches hold `samples`. */
uint64_t setup_batches(const struct setup *setup, uint64_t samples);

/* How many steps of training the flags ask for. 0 is no end, as for `plan` without --data. */
uint64_t setup_steps(const struct setup *setup);

/* How many of those train the head alone. */
uint64_t setup_head_steps(const struct setup *setup);

/* How many samples `eval` and `predict` take: all, unless --steps says fewer. */
uint64_t setup_inference_samples(const struct setup *setup);

/* Tells the listener of some long work, and then of each part of it. `report` may be NULL. */
struct ebb_event setup_start_progress(const struct setup *setup, const char *work, uint64_t first,
                                      uint64_t total);
void setup_advance(const struct setup *setup, struct ebb_event *progress,
                   const struct ebb_report *report);

/* All that the job has written to storage so far, in whole blocks. */
uint64_t setup_written_bytes(const struct setup *setup);

uint64_t data_samples(const ebb_data *data);

#endif
