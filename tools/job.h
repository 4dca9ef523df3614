/* From the arguments to a model, its data and a trainer: what all subcommands set up alike. */
#ifndef TOOLS_JOB_H
#define TOOLS_JOB_H

#include "tools/flags.h"
#include "tools/paths.h"

/* How many steps synthetic data gives when the user names no length. */
#define SYNTHETIC_STEPS 10

struct job {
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

/* Turns the arguments into options, with defaults. Close the job after a failure too. */
ebb_status job_start(struct job *job, const struct arguments *arguments, ebb_error *error);
void job_close(struct job *job);

/* Opens the model, and applies the fine-tuning flags. */
ebb_status job_open_model(struct job *job, ebb_error *error);

/* Refuses a validation or test set that shares a file with the training data. */
ebb_status job_check_held_out(const struct job *job, ebb_error *error);

enum data_purpose {
    DATA_TO_PLAN,     /* only for its shapes and its loss; synthetic without --data */
    DATA_TO_TRAIN,    /* with the validation and test sets */
    DATA_TO_EVALUATE, /* this and the next take a folder's test split, in order */
    DATA_TO_PREDICT,
};

/* Comes before the trainer, whose budget counts what the process holds by then. */
ebb_status job_open_data(struct job *job, enum data_purpose purpose, ebb_error *error);

/* Sets `is_of_version_1`. If that changes it, closes any data and opens the model again. */
ebb_status job_set_version(struct job *job, bool is_of_version_1, ebb_error *error);

/* Tells the options how long the run is, once the data is open. */
void job_set_length(struct job *job);

/* Plans. From then on the stopping signals make the trainer's calls return EBB_CANCELLED. */
ebb_status job_create_trainer(struct job *job, ebb_error *error);

/* From then on those signals only set process_was_interrupted(). */
void job_destroy_trainer(struct job *job);

/* Opens the model and the data, and creates the trainer. */
ebb_status job_prepare(struct job *job, enum data_purpose purpose, ebb_error *error);

bool job_is_synthetic(const struct job *job);

/* What the open model takes without --batch. 0 if a --plan decides. */
uint64_t job_default_batch(const struct job *job);

/* How many batches hold `samples`. */
uint64_t job_batches(const struct job *job, uint64_t samples);

/* How many steps of training the flags ask for. 0 is no end, as for `plan` without --data. */
uint64_t job_steps(const struct job *job);

/* How many samples `eval` and `predict` take: all, unless --steps says fewer. */
uint64_t job_inference_samples(const struct job *job);

uint64_t data_samples(const ebb_data *data);

#endif
