/* A dynamic model's sections: each weight's count of updates, and the pilot. */
#include "runtime/dynamic/dynamic.h"
#include "runtime/checkpoint/checkpoint.h"

#define KIND_DYNAMIC "dynamic"
#define KIND_UPDATES "updates"

/* The section updates/NAME. It goes by name, since a tensor's index is import's own affair. */
struct updates_record {
    uint64_t updates_done, has_sum;
};

/* Of the pilot. A run can do without one that is absent or does not fit. */
struct piece {
    const char *name; /* with the version of its layout */
    void *contents;
    size_t bytes;
};

#define PIECE_COUNT 3

static size_t list_pieces(const struct ebb_trainer *trainer, struct piece pieces[PIECE_COUNT])
{
    struct dynamic *dynamic = trainer->dynamic;
    if (!dynamic)
        return 0;
    struct pilot *pilot = &dynamic->pilot;
    const struct state *network = &pilot->network.state;
    pieces[0] = (struct piece){"pilot_network.1", network->home.memory, network->home_bytes};
    pieces[1] = (struct piece){"pilot_memory.1", &pilot->memory, sizeof pilot->memory};
    pieces[2] = (struct piece){"frequencies.1", pilot->frequencies,
                               dynamic->blocks.list.count * sizeof(float)};
    return PIECE_COUNT;
}

static const struct section *section_of(const ebb_checkpoint *checkpoint, const struct piece *piece)
{
    const struct section *section = archive_find(&checkpoint->archive, KIND_DYNAMIC, piece->name);
    return section && section->bytes == piece->bytes ? section : NULL;
}

static bool counts_updates(const struct ebb_trainer *trainer, const struct model_tensor *tensor)
{
    return trainer->dynamic && step_trains(&trainer->main_request) &&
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
    struct piece pieces[PIECE_COUNT];
    for (size_t i = 0, count = list_pieces(trainer, pieces); i < count; i++)
        TRY(archive_add(writer, KIND_DYNAMIC, pieces[i].name, pieces[i].contents, pieces[i].bytes,
                        error));
    FOR_EACH (tensor, &trainer->model->stored) {
        if (!counts_updates(trainer, *tensor))
            continue;
        const struct updates_record record = {trainer->dynamic->updates_done[(*tensor)->index],
                                              trainer->dynamic->has_sum[(*tensor)->index]};
        TRY(archive_add(writer, KIND_UPDATES, (*tensor)->name, &record, sizeof record, error));
    }
    return EBB_OK;
}

ebb_status dynamic_part_check(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                              ebb_error *error)
{
    FOR_EACH (tensor, &trainer->model->stored)
        if (counts_updates(trainer, *tensor) && !updates_of(checkpoint, *tensor))
            return fail(error, EBB_INVALID,
                        "%s has no count of updates for %s: it was saved with other weights frozen",
                        checkpoint->archive.file.name, (*tensor)->name);
    return EBB_OK;
}

ebb_status dynamic_part_restore(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                                ebb_error *error)
{
    struct piece pieces[PIECE_COUNT];
    for (size_t i = 0, count = list_pieces(trainer, pieces); i < count; i++) {
        const struct section *section = section_of(checkpoint, &pieces[i]);
        if (section)
            TRY(archive_read(&checkpoint->archive, section, 0, pieces[i].contents, pieces[i].bytes,
                             error));
    }
    FOR_EACH (tensor, &trainer->model->stored) {
        if (!counts_updates(trainer, *tensor))
            continue;
        struct updates_record record;
        TRY(archive_read(&checkpoint->archive, updates_of(checkpoint, *tensor), 0, &record,
                         sizeof record, error));
        trainer->dynamic->updates_done[(*tensor)->index] = record.updates_done;
        trainer->dynamic->has_sum[(*tensor)->index] = record.has_sum;
    }
    return EBB_OK;
}
