/* From the arguments to a model, its data and a trainer: what all subcommands set up alike. */
#ifndef TOOLS_SETUP_H
#define TOOLS_SETUP_H

#include "tools/flags.h"
#include "tools/paths.h"

/* How many steps synthetic data gives when the user names no length. */
#define SYNTHETIC_STEPS 10

struct setup {
    const struct arguments *arguments;
    struct ebb_options options;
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
};

/* Turns the arguments into options, with defaults. Close the setup after a failure too. */
ebb_status setup_start(struct setup *setup, const struct arguments *arguments, ebb_error *error);
void setup_close(struct setup *setup);

/* Opens the model, and applies the fine-tuning flags. */
ebb_status setup_open_model(struct setup *setup, ebb_error *error);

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

/* Sets `is_of_version_1`. If that changes it, closes any data and opens the model again. */
ebb_status setup_set_version(struct setup *setup, bool is_of_version_1, ebb_error *error);

/* Tells the options how long the run is, once the data is open. */
void setup_set_length(struct setup *setup);

/* Plans. From then on the stopping signals make the trainer's calls return EBB_CANCELLED. */
ebb_status setup_create_trainer(struct setup *setup, ebb_error *error);

/* From then on those signals only set process_was_interrupted(). */
void setup_destroy_trainer(struct setup *setup);

/* Opens the model and the data, and creates the trainer. */
ebb_status setup_prepare(struct setup *setup, enum data_purpose purpose, ebb_error *error);

bool setup_is_synthetic(const struct setup *setup);

/* What the open model takes without --batch. 0 if a --plan decides. */
uint64_t setup_default_batch(const struct setup *setup);

/* How many batches hold `samples`. */
uint64_t setup_batches(const struct setup *setup, uint64_t samples);

/* How many steps of training the flags ask for. 0 is no end, as for `plan` without --data. */
uint64_t setup_steps(const struct setup *setup);

/* How many samples `eval` and `predict` take: all, unless --steps says fewer. */
uint64_t setup_inference_samples(const struct setup *setup);

uint64_t data_samples(const ebb_data *data);

#endif
