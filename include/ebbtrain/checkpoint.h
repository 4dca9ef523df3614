/*
 * Checkpoints: all that training has changed, in one file that any budget, tile size or thread
 * count can restore. Frozen weights stay in the model. docs/reference/file-formats.md has the
 * format.
 */
#ifndef EBBTRAIN_CHECKPOINT_H
#define EBBTRAIN_CHECKPOINT_H

#include <ebbtrain/model.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ebb_trainer;

/* After a checkpoint's path, this names the one before it. */
#define EBB_PREVIOUS_SUFFIX ".previous"

#define EBB_MAX_SECTION_BYTES (64 << 20)

/* Something of the caller's that must stay in step with the weights, such as a data position. */
struct ebb_section {
    const char *name;
    const void *contents;
    size_t bytes;
};

struct ebb_checkpoint_options {
    size_t size;
    const struct ebb_section *sections;
    size_t section_count;
    bool keeps_previous; /* the checkpoint that this one replaces stays, to fall back on */
};

/*
 * Saves between two batches. The file is synced, and appears whole or not at all. A weight that is
 * not finite is EBB_FAILED, and replaces nothing. `options` may be NULL. One process at a time may
 * save to a path. Only its owner may read it. If the model's file has changed since it was loaded,
 * the checkpoint is saved and the status is EBB_INVALID.
 */
EBB_API ebb_status ebb_checkpoint_save(struct ebb_trainer *trainer, const char *path,
                                       const struct ebb_checkpoint_options *options,
                                       ebb_error *error);

struct ebb_checkpoint_cost {
    size_t size;
    uint64_t bytes;
    double seconds; /* of the latest save; before one, a guess by the kind of storage */
    /* Saving this often costs under 2% of the run, and keeps to the write allowance. */
    double interval_seconds;
    /* A guess at one pass over all the weights, as ebb_save() and a trainer's first save make. */
    double model_seconds;
};
EBB_API void ebb_checkpoint_forecast(const struct ebb_trainer *trainer, const char *folder,
                                     struct ebb_checkpoint_cost *cost);

typedef struct ebb_checkpoint ebb_checkpoint;

/* Whether there is a file at `path`, or one before it, whole or not. */
EBB_API bool ebb_checkpoint_exists(const char *path);

/* Whether a later release wrote the file. It does not open here, and is not damaged: keep it. */
EBB_API bool ebb_checkpoint_is_too_new(const char *path);

/* Reads it through and checks every byte. If it is missing or damaged, opens the one before. */
EBB_API ebb_status ebb_checkpoint_open(const char *path, ebb_checkpoint **checkpoint,
                                       ebb_error *error);
EBB_API void ebb_checkpoint_close(ebb_checkpoint *checkpoint);

/* Its strings live with the checkpoint. */
struct ebb_checkpoint_info {
    size_t size;
    const char *path;   /* of the file that was opened */
    const char *damage; /* NULL, or what is wrong with the newer one. Tell the user */
    uint64_t batches;   /* that had been trained on */
};
EBB_API void ebb_checkpoint_describe(const ebb_checkpoint *checkpoint,
                                     struct ebb_checkpoint_info *info);

/* One of the caller's sections, followed by a zero byte. It lives with the checkpoint. */
EBB_API ebb_status ebb_checkpoint_section(ebb_checkpoint *checkpoint, const char *name,
                                          const void **contents, size_t *bytes, ebb_error *error);

/*
 * Whether it was saved from this model: the same bytes in its files, or the same calls to build it,
 * and the same head and adapters. Reads all of the model. A restore does so too, unless this has.
 */
EBB_API ebb_status ebb_checkpoint_matches(ebb_checkpoint *checkpoint, const ebb_model *model,
                                          bool *matches, ebb_error *error);

/*
 * Releases differ in which tensors they train, tie, take for the head or give adapters, and a run
 * keeps the choice that it began with. The first says whether the checkpoint has an earlier choice
 * than this model. The second opens the model anew with that choice, so call it before anything
 * else changes or uses the model.
 */
EBB_API bool ebb_checkpoint_has_earlier_roles(const ebb_checkpoint *checkpoint,
                                              const ebb_model *model);
EBB_API ebb_status ebb_model_apply_earlier_roles(ebb_model *model, ebb_error *error);

/*
 * Gives a model, before it has a trainer, what the saved one had from its data: the metadata, such
 * as class names and preprocessing, and the sizes of its inputs.
 */
EBB_API ebb_status ebb_checkpoint_apply_metadata(ebb_checkpoint *checkpoint, ebb_model *model,
                                                 ebb_error *error);

/*
 * Puts back the weights, the optimizer's state, the learning rate and the random numbers, in a
 * trainer that has failed too. One for inference takes the weights alone. Another model, optimizer
 * or choice of trained weights is EBB_INVALID, and changes nothing.
 */
EBB_API ebb_status ebb_checkpoint_restore(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                                          ebb_error *error);

/*
 * Takes the weights and running statistics alone, so the trainer may train other weights than the
 * saved one did. What the checkpoint lacks comes from the model, and the optimizer starts afresh.
 */
EBB_API ebb_status ebb_checkpoint_restore_weights(struct ebb_trainer *trainer,
                                                  ebb_checkpoint *checkpoint, ebb_error *error);

#ifdef __cplusplus
}
#endif
#endif
