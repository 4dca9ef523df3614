/* What a trainer keeps beside its tensors. Each part is a row of the table, with its own sections.
 */
#include "base/sizes.h"
#include "runtime/train/checkpoint/checkpoint.h"

#include <inttypes.h>

/* A checkpoint that is older than a part lacks its sections, and must still restore. */
struct part {
    ebb_status (*save)(struct ebb_trainer *trainer, struct archive_writer *writer,
                       ebb_error *error);
    /* These may be NULL. */
    ebb_status (*check)(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint, ebb_error *error);
    ebb_status (*restore)(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                          ebb_error *error);
};

/* ---- Progress. Random numbers are keyed by the seed and the batch, and have no other state. */

static ebb_status save_progress(struct ebb_trainer *trainer, struct archive_writer *writer,
                                ebb_error *error)
{
    const struct ebb_options *options = trainer->engine.board.options;
    struct progress_record record = {trainer->engine.identity.key,
                                     trainer->engine.progress.batches_done,
                                     trainer->engine.progress.seed,
                                     trainer->engine.progress.learning_rate,
                                     options->optimizer,
                                     options->accumulate};
    return archive_add(writer, KIND_TRAINER, "progress", &record, sizeof record, error);
}

static ebb_status check_progress(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                                 ebb_error *error)
{
    const struct ebb_options *options = trainer->engine.board.options;
    const struct progress_record *record = &checkpoint->progress;
    const char *path = checkpoint->archive.file.name;
    if (options->inference_only)
        return EBB_OK;
    if (record->optimizer != (uint32_t)options->optimizer)
        return fail(error, EBB_INVALID, "%s was saved with another optimizer", path);
    if (record->accumulate != options->accumulate)
        return fail(error, EBB_INVALID,
                    "%s was saved with %" PRIu32 " batches to an update, and this trainer has %u",
                    path, record->accumulate, options->accumulate);
    return check_amount("the checkpoint's learning rate", record->learning_rate, error);
}

static ebb_status restore_progress(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                                   ebb_error *error)
{
    (void)error;
    trainer->engine.progress.batches_done = checkpoint->progress.batches_done;
    trainer->engine.progress.seed = checkpoint->progress.seed;
    trainer->engine.progress.learning_rate = checkpoint->progress.learning_rate;
    return EBB_OK;
}

/* ---- The batches that the next update has had ---- */

static ebb_status save_accumulation(struct ebb_trainer *trainer, struct archive_writer *writer,
                                    ebb_error *error)
{
    if (trainer->engine.progress.batches_done % trainer->engine.board.options->accumulate == 0)
        return EBB_OK;
    return archive_add(writer, KIND_TRAINER, "accumulation", &trainer->engine.progress.accumulation,
                       sizeof trainer->engine.progress.accumulation, error);
}

/* Without the section, each batch so far weighs as much as the next. */
static ebb_status read_accumulation(ebb_checkpoint *checkpoint, struct accumulation *sum,
                                    ebb_error *error)
{
    const struct progress_record *progress = &checkpoint->progress;
    *sum = (struct accumulation){
        .weight = (double)(progress->batches_done % MAX(progress->accumulate, 1))};
    if (!archive_find(&checkpoint->archive, KIND_TRAINER, "accumulation"))
        return EBB_OK;
    const void *contents;
    size_t bytes;
    TRY(archive_load(&checkpoint->archive, KIND_TRAINER, "accumulation", &contents, &bytes, error));
    memcpy(sum, contents, MIN(bytes, sizeof *sum));
    return EBB_OK;
}

static ebb_status check_accumulation(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                                     ebb_error *error)
{
    (void)trainer;
    return read_accumulation(checkpoint, &(struct accumulation){0}, error);
}

static ebb_status restore_accumulation(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                                       ebb_error *error)
{
    return read_accumulation(checkpoint, &trainer->engine.progress.accumulation, error);
}

/* ---- Which outputs are trained, and by which losses ---- */

/* The main output alone gives 0, as a checkpoint without the section does. */
static uint64_t targets_key(const struct ebb_trainer *trainer)
{
    const struct targets *targets = &trainer->targets;
    uint64_t key = 0;
    if (!model_trains_main_output_alone(trainer->engine.model))
        for (size_t i = 0; i < targets->count; i++)
            key += fingerprint_text(targets->outputs[i]->name, targets->losses[i]);
    return key;
}

static ebb_status save_targets(struct ebb_trainer *trainer, struct archive_writer *writer,
                               ebb_error *error)
{
    uint64_t key = targets_key(trainer);
    return key ? archive_add(writer, KIND_TRAINER, "targets", &key, sizeof key, error) : EBB_OK;
}

static ebb_status check_targets(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                                ebb_error *error)
{
    uint64_t key = 0;
    if (archive_find(&checkpoint->archive, KIND_TRAINER, "targets")) {
        const void *contents;
        size_t bytes;
        TRY(archive_load(&checkpoint->archive, KIND_TRAINER, "targets", &contents, &bytes, error));
        memcpy(&key, contents, MIN(bytes, sizeof key));
    }
    if (trainer->engine.board.options->inference_only || key == targets_key(trainer))
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s was saved with %s. Give the outputs the targets and losses that they had then",
                checkpoint->archive.file.name,
                key ? "other targets or losses" : "a target for the first output alone");
}

/* ---- The precision of products. Without the section it is float32. ---- */

static ebb_status save_precision(struct ebb_trainer *trainer, struct archive_writer *writer,
                                 ebb_error *error)
{
    uint32_t precision = trainer->engine.board.options->precision;
    return precision == EBB_PRECISION_FLOAT32 ? EBB_OK
                                              : archive_add(writer, KIND_TRAINER, "precision",
                                                            &precision, sizeof precision, error);
}

static ebb_status check_precision(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                                  ebb_error *error)
{
    const struct ebb_options *options = trainer->engine.board.options;
    uint32_t precision = EBB_PRECISION_FLOAT32;
    if (archive_find(&checkpoint->archive, KIND_TRAINER, "precision")) {
        const void *contents;
        size_t bytes;
        TRY(archive_load(&checkpoint->archive, KIND_TRAINER, "precision", &contents, &bytes,
                         error));
        memcpy(&precision, contents, MIN(bytes, sizeof precision));
    }
    if (options->inference_only || precision == (uint32_t)options->precision)
        return EBB_OK;
    return fail(error, EBB_INVALID, "%s was trained with %s %s, and goes on only with that",
                checkpoint->archive.file.name, SPELLED("--precision"),
                precision == EBB_PRECISION_FLOAT32 ? "float32" : "int8");
}

/* ---- All of them ---- */

static const struct part parts[] = {
    {save_progress, check_progress, restore_progress},
    {save_accumulation, check_accumulation, restore_accumulation},
    {save_targets, check_targets},
    {save_precision, check_precision},
    {dynamic_part_save, dynamic_part_check, dynamic_part_restore},
    {metadata_save},
};

ebb_status parts_save(struct ebb_trainer *trainer, struct archive_writer *writer, ebb_error *error)
{
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        TRY(parts[i].save(trainer, writer, error));
    return EBB_OK;
}

ebb_status parts_check(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint, ebb_error *error)
{
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i].check)
            TRY(parts[i].check(trainer, checkpoint, error));
    return EBB_OK;
}

ebb_status parts_restore(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint, ebb_error *error)
{
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i].restore)
            TRY(parts[i].restore(trainer, checkpoint, error));
    return EBB_OK;
}
