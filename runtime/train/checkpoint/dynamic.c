/* The sections that only some steppers have: each weight's count of updates, and what was learned.
 */
#include "runtime/train/checkpoint/checkpoint.h"

#define KIND_DYNAMIC "dynamic"
#define KIND_UPDATES "updates"

/* The section updates/NAME. It goes by name, since a tensor's index is import's own affair. */
struct updates_record {
    uint64_t updates_done, has_sum;
};

static size_t list_learned(const struct ebb_trainer *trainer, struct learned *list)
{
    const struct stepper *stepper = trainer->engine.stepper;
    return stepper->list_learned ? stepper->list_learned(&trainer->engine, list) : 0;
}

/* A run can do without one that is absent or does not fit. */
static const struct section *section_of(const ebb_checkpoint *checkpoint,
                                        const struct learned *item)
{
    const struct section *section = archive_find(&checkpoint->archive, KIND_DYNAMIC, item->name);
    return section && section->bytes == item->bytes ? section : NULL;
}

static bool counts_updates(const struct ebb_trainer *trainer, const struct model_tensor *tensor)
{
    return trainer->engine.progress.updates_done && step_trains(&trainer->engine.main_request) &&
           model_tensor_is_trained(tensor);
}

static const struct section *updates_of(const ebb_checkpoint *checkpoint,
                                        const struct model_tensor *tensor)
{
    const struct section *section = archive_find(&checkpoint->archive, KIND_UPDATES, tensor->name);
    return section && section->bytes >= sizeof(struct updates_record) ? section : NULL;
}

ebb_status dynamic_part_save(struct ebb_trainer *trainer, struct archive_writer *writer,
                             ebb_error *error)
{
    struct learned learned[MOST_LEARNED];
    for (size_t i = 0, count = list_learned(trainer, learned); i < count; i++)
        TRY(archive_add(writer, KIND_DYNAMIC, learned[i].name, learned[i].contents,
                        learned[i].bytes, error));
    FOR_EACH (tensor, &trainer->engine.model->stored) {
        if (!counts_updates(trainer, *tensor))
            continue;
        const struct updates_record record = {
            trainer->engine.progress.updates_done[(*tensor)->index],
            trainer->engine.progress.has_sum[(*tensor)->index]};
        TRY(archive_add(writer, KIND_UPDATES, (*tensor)->name, &record, sizeof record, error));
    }
    return EBB_OK;
}

ebb_status dynamic_part_check(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                              ebb_error *error)
{
    FOR_EACH (tensor, &trainer->engine.model->stored)
        if (counts_updates(trainer, *tensor) && !updates_of(checkpoint, *tensor))
            return fail(error, EBB_INVALID,
                        "%s has no count of updates for %s: it was saved with other weights frozen",
                        checkpoint->archive.file.name, (*tensor)->name);
    return EBB_OK;
}

ebb_status dynamic_part_restore(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                                ebb_error *error)
{
    struct learned learned[MOST_LEARNED];
    for (size_t i = 0, count = list_learned(trainer, learned); i < count; i++) {
        const struct section *section = section_of(checkpoint, &learned[i]);
        if (section)
            TRY(archive_read(&checkpoint->archive, section, 0, learned[i].contents,
                             learned[i].bytes, error));
    }
    FOR_EACH (tensor, &trainer->engine.model->stored) {
        if (!counts_updates(trainer, *tensor))
            continue;
        struct updates_record record;
        TRY(archive_read(&checkpoint->archive, updates_of(checkpoint, *tensor), 0, &record,
                         sizeof record, error));
        trainer->engine.progress.updates_done[(*tensor)->index] = record.updates_done;
        trainer->engine.progress.has_sum[(*tensor)->index] = record.has_sum;
    }
    return EBB_OK;
}
