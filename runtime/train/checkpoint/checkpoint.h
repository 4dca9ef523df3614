/* What saving and restoring share. */
#ifndef RUNTIME_TRAIN_CHECKPOINT_CHECKPOINT_H
#define RUNTIME_TRAIN_CHECKPOINT_CHECKPOINT_H

#include "runtime/train/checkpoint/archive.h"
#include "runtime/train/trainer.h"

/* Kinds of section, beside those of the slots. */
#define KIND_TRAINER "trainer"
#define KIND_USER "user"

/* The section trainer/progress. */
struct progress_record {
    uint64_t model_key;
    uint64_t batches_done, seed;
    double learning_rate;
    uint32_t optimizer, accumulate;
};

struct ebb_checkpoint {
    struct archive archive;
    struct progress_record progress;
    const char *damage;
    uint64_t damaged_key;
    const struct model *matched_model;
};

/* ---- parts.c: all that a trainer keeps beside its tensors ---- */

ebb_status parts_save(struct ebb_trainer *trainer, struct archive_writer *writer, ebb_error *error);

/* The first changes nothing. The second comes before the tensors, and may not use the arena. */
ebb_status parts_check(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint, ebb_error *error);
ebb_status parts_restore(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint, ebb_error *error);

/* ---- metadata.c ---- */

ebb_status metadata_save(struct ebb_trainer *trainer, struct archive_writer *writer,
                         ebb_error *error);

/* ---- roles.c ---- */

ebb_status roles_save(const struct model *model, struct archive_writer *writer, ebb_error *error);
ebb_status roles_check(const struct model *model, const ebb_checkpoint *checkpoint,
                       ebb_error *error);

/* ---- dynamic.c: one of those parts ---- */

ebb_status dynamic_part_save(struct ebb_trainer *trainer, struct archive_writer *writer,
                             ebb_error *error);
ebb_status dynamic_part_check(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                              ebb_error *error);
ebb_status dynamic_part_restore(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                                ebb_error *error);

/* ---- tensors.c ---- */

uint64_t tensors_saved_bytes(const struct ebb_trainer *trainer);
ebb_status tensors_save(struct ebb_trainer *trainer, struct archive_writer *writer,
                        ebb_error *error);
enum restored { RESTORES_ALL, RESTORES_WEIGHTS };
ebb_status tensors_check(const struct ebb_trainer *trainer, const ebb_checkpoint *checkpoint,
                         enum restored what, ebb_error *error);

/* With no program active. What the checkpoint lacks comes from the model. */
ebb_status tensors_restore(struct ebb_trainer *trainer, const struct archive *archive,
                           enum restored what, ebb_error *error);

#endif
