/* A dynamic model's sections: each weight's count of updates, and the pilot. */
#include "runtime/dynamic/dynamic.h"
#include "runtime/checkpoint/checkpoint.h"

#define KIND_DYNAMIC "dynamic"

struct piece {
    const char *name; /* with the version of its layout */
    void *contents;
    size_t bytes;
    bool is_needed; /* else it is the pilot's, and a run can do without it */
};

#define PIECE_COUNT 5

static size_t list_pieces(const struct ebb_trainer *trainer, struct piece pieces[PIECE_COUNT])
{
    struct dynamic *dynamic = trainer->dynamic;
    if (!dynamic)
        return 0;
    struct pilot *pilot = &dynamic->pilot;
    const struct state *network = &pilot->network.state;
    size_t tensors = trainer->model->tensors.count;
    bool trains = step_trains(&trainer->main_request);
    pieces[0] =
        (struct piece){"updates.1", dynamic->updates_done, tensors * sizeof(uint64_t), trains};
    pieces[1] = (struct piece){"has_sum.1", dynamic->has_sum, tensors * sizeof(bool), trains};
    pieces[2] = (struct piece){"pilot_network.1", network->home.memory, network->home_bytes};
    pieces[3] = (struct piece){"pilot_memory.1", &pilot->memory, sizeof pilot->memory};
    pieces[4] = (struct piece){"frequencies.1", pilot->frequencies,
                               dynamic->blocks.list.count * sizeof(float)};
    return PIECE_COUNT;
}

static const struct section *section_of(const ebb_checkpoint *checkpoint, const struct piece *piece)
{
    const struct section *section = archive_find(&checkpoint->archive, KIND_DYNAMIC, piece->name);
    return section && section->bytes == piece->bytes ? section : NULL;
}

ebb_status dynamic_part_save(struct ebb_trainer *trainer, struct archive_writer *writer,
                             ebb_error *error)
{
    struct piece pieces[PIECE_COUNT];
    for (size_t i = 0, count = list_pieces(trainer, pieces); i < count; i++)
        TRY(archive_add(writer, KIND_DYNAMIC, pieces[i].name, pieces[i].contents, pieces[i].bytes,
                        error));
    return EBB_OK;
}

ebb_status dynamic_part_check(struct ebb_trainer *trainer, ebb_checkpoint *checkpoint,
                              ebb_error *error)
{
    struct piece pieces[PIECE_COUNT];
    for (size_t i = 0, count = list_pieces(trainer, pieces); i < count; i++)
        if (pieces[i].is_needed && !section_of(checkpoint, &pieces[i]))
            return fail(error, EBB_INVALID, "%s has no section " KIND_DYNAMIC "/%s that fits %s",
                        checkpoint->archive.file.name, pieces[i].name, trainer->model->source);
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
    return EBB_OK;
}
