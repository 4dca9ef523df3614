/* Moves the state between its tiles and a checkpoint, which has it in the model file's layout. */
#include "base/sizes.h"
#include "runtime/train/checkpoint/checkpoint.h"

#include <math.h>

#define LEAST_SLAB_BYTES (64 * KIB)
#define MOST_SLAB_BYTES (16 * MIB)

/* Whether the slot differs from what the model gives, after so many batches. */
static bool changes(const struct ebb_trainer *trainer, const struct state_tensor *tensor,
                    uint32_t slot, uint64_t batches_done)
{
    if (!state_tensor_has(tensor, slot))
        return false;
    if (slot == SLOT_WEIGHT)
        return model_tensor_is_trained(tensor->source) || tensor->source->role == ROLE_STATISTIC;
    return slot != SLOT_ACCUMULATOR ||
           batches_done % trainer->engine.main_request.optimizer.accumulate != 0;
}

static bool is_saved(const struct ebb_trainer *trainer, const struct state_tensor *tensor,
                     uint32_t slot)
{
    return changes(trainer, tensor, slot, trainer->engine.progress.batches_done) ||
           (slot == SLOT_WEIGHT && state_tensor_has(tensor, slot) &&
            table_get(&trainer->checkpoints.set_weights, tensor->source->index, NULL));
}

uint64_t tensors_saved_bytes(const struct ebb_trainer *trainer)
{
    uint64_t bytes = 0;
    FOR_EACH (tensor, &engine_whole_state(&trainer->engine)->tensors)
        for (uint32_t slot = 0; slot < SLOT_COUNT; slot++)
            if (is_saved(trainer, tensor, slot))
                bytes += (uint64_t)shape_elements(&tensor->layout.shape) *
                         dtype_bytes(tensor->layout.dtype);
    return bytes;
}

/* What a step's arena has beside one tile: taking no more, a save displaces no program. */
static uint64_t slab_bytes(const struct ebb_trainer *trainer)
{
    const struct state *state = &trainer->engine.state,
                       *whole = engine_whole_state(&trainer->engine);
    uint64_t bytes = trainer->engine.arena.memory
                         ? trainer->engine.arena.bytes
                         : trainer->engine.forecast.arena_bytes - state->home_bytes;
    bytes = MIN(bytes, engine_room_bytes(&trainer->engine));
    bytes -= MIN(bytes, round_up(state->largest_tile_bytes, pager_alignment()));
    bytes -= MIN(bytes, whole != state ? whole->largest_tile_bytes : 0);
    return MAX(MIN(bytes, MOST_SLAB_BYTES), LEAST_SLAB_BYTES);
}

/* ---- Saving: slabs that follow each other in the file are gathered from the tiles ---- */

struct saving {
    struct archive_writer *writer;
    struct stored_access access;
    uint64_t slab_bytes;
    const struct state_tensor *tensor;
    uint32_t slot;
};

static bool all_finite(const float *values, size_t count)
{
    int faults = 0;
    for (size_t i = 0; i < count; i++)
        faults |= !isfinite(values[i]);
    return !faults;
}

static ebb_status put_elements(void *context, uint64_t first, size_t count, enum dtype dtype,
                               void *elements, ebb_error *error)
{
    (void)first;
    const struct saving *saving = context;
    if (dtype == DTYPE_F32 && !all_finite(elements, count))
        return fail(error, EBB_FAILED,
                    "%s%s is not finite, so no checkpoint is replaced: lower the learning rate, or "
                    "look for NaN in the data",
                    saving->slot == SLOT_WEIGHT ? "" : "the optimizer's state of ",
                    saving->tensor->source->name);
    return archive_put(saving->writer, elements, count * dtype_bytes(dtype), error);
}

/* Whole rows of tiles where there is room, so that each tile is read once. */
static struct grid grid_of_slabs(const struct state_tensor *tensor, uint64_t bytes)
{
    const struct shape *shape = &tensor->file_shape;
    struct grid slabs = grid_uncut(shape);
    int64_t room = (int64_t)(bytes / dtype_bytes(tensor->layout.dtype));
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        slabs.lengths[axis] = MIN(slabs.lengths[axis], room);
        room /= slabs.lengths[axis];
    }
    if (shape->rank > 0 && slabs.lengths[0] < shape->dims[0] &&
        slabs.lengths[0] > tensor->grid.lengths[0])
        slabs.lengths[0] -= slabs.lengths[0] % tensor->grid.lengths[0];
    return slabs;
}

/* A box of the tensor in the file, as the same box of the tensor that is held. */
static struct tensor held_box(const struct state_tensor *tensor, struct tensor in_file)
{
    struct tensor box = in_file;
    box.whole = &tensor->layout.shape;
    int last = box.shape.rank - 1;
    for (int axis = 1; tensor->layout.channels_last && axis <= last; axis++) {
        int file_axis = axis == last ? 1 : axis + 1;
        box.shape.dims[axis] = in_file.shape.dims[file_axis];
        box.origin[axis] = in_file.origin[file_axis];
    }
    return box;
}

static ebb_status save_slot(struct saving *saving, ebb_error *error)
{
    const struct state_tensor *tensor = saving->tensor;
    const struct shape *shape = &tensor->file_shape;
    const struct state_tile *staged = NULL;
    struct grid slabs = grid_of_slabs(tensor, saving->slab_bytes);
    archive_begin(saving->writer);
    for (int64_t i = 0; i < grid_cell_count(&slabs, shape); i++) {
        struct tensor slab = held_box(tensor, grid_cell(&slabs, tensor->layout.dtype, shape, i));
        slab.data = saving->access.more;
        TRY(stored_read_box(&saving->access, tensor, saving->slot, &slab, &staged, error));
        TRY(stored_visit(tensor, &slab, false, put_elements, saving, error));
    }
    return archive_end(saving->writer, slot_name(saving->slot), tensor->source->name,
                       tensor->layout.dtype, shape, error);
}

ebb_status tensors_save(struct ebb_trainer *trainer, struct archive_writer *writer,
                        ebb_error *error)
{
    struct saving saving = {writer, .slab_bytes = slab_bytes(trainer)};
    TRY(roles_save(trainer->engine.model, writer, error));
    TRY(trainer->engine.stepper->open_weights(&trainer->engine, saving.slab_bytes, &saving.access,
                                              error));
    FOR_EACH (tensor, &engine_whole_state(&trainer->engine)->tensors) {
        saving.tensor = tensor;
        for (saving.slot = 0; saving.slot < SLOT_COUNT; saving.slot++)
            if (is_saved(trainer, tensor, saving.slot))
                TRY(save_slot(&saving, error));
    }
    return EBB_OK;
}

/* ---- Restoring: each tile is filled, and written to its home, once ---- */

/* Or a model would be exported without part of its training. */
static ebb_status check_all_have_places(const struct model *model, const struct archive *archive,
                                        ebb_error *error)
{
    size_t length = strlen(slot_name(SLOT_WEIGHT));
    FOR_EACH (section, &archive->sections) {
        const char *name = section->name;
        if (strncmp(name, slot_name(SLOT_WEIGHT), length) != 0 || name[length] != '/')
            continue;
        const struct model_tensor *weight = model_find(model, name + length + 1);
        if (!weight || !model_tensor_is_state(weight))
            return fail(error, EBB_INVALID, "%s: %s fits no weight of %s", archive->file.name, name,
                        model->source);
    }
    return EBB_OK;
}

static ebb_status check_slots(const struct ebb_trainer *trainer, const struct state_tensor *tensor,
                              const ebb_checkpoint *checkpoint, enum restored what,
                              ebb_error *error)
{
    const struct archive *archive = &checkpoint->archive;
    const char *name = tensor->source->name;
    bool trains = trainer->engine.main_request.kind == STEP_TRAIN && what == RESTORES_ALL;
    for (uint32_t slot = 0; slot < SLOT_COUNT; slot++) {
        if (!state_tensor_has(tensor, slot) || (what == RESTORES_WEIGHTS && slot != SLOT_WEIGHT))
            continue;
        const struct section *section = archive_find(archive, slot_name(slot), name);
        if (!section && trains && changes(trainer, tensor, slot, checkpoint->progress.batches_done))
            return fail(error, EBB_INVALID,
                        "%s has no %s of %s: it was saved with other weights frozen, or with "
                        "other settings of the optimizer",
                        archive->file.name, slot_name(slot), name);
        if (section && !shape_equal(&section->shape, &tensor->file_shape))
            return fail(error, EBB_INVALID, "%s: %s fits no weight of %s", archive->file.name,
                        section->name, trainer->engine.model->source);
    }
    return EBB_OK;
}

ebb_status tensors_check(const struct ebb_trainer *trainer, const ebb_checkpoint *checkpoint,
                         enum restored what, ebb_error *error)
{
    TRY(roles_check(trainer->engine.model, checkpoint, error));
    TRY(check_all_have_places(trainer->engine.model, &checkpoint->archive, error));
    FOR_EACH (tensor, &engine_whole_state(&trainer->engine)->tensors)
        TRY(check_slots(trainer, tensor, checkpoint, what, error));
    return EBB_OK;
}

struct restoring {
    struct ebb_trainer *trainer;
    const struct archive *archive;
    uint64_t window_bytes;
    enum restored what;
    char *window; /* holds elements [first, end) of the section */
    const struct section *section;
    uint64_t first, end;
    uint64_t ahead_end; /* how far it pays to read past what is asked for */
};

static ebb_status take_elements(void *context, uint64_t first, size_t count, enum dtype dtype,
                                void *elements, ebb_error *error)
{
    struct restoring *restoring = context;
    const struct section *section = restoring->section;
    size_t width = dtype_bytes(section->dtype);
    for (uint64_t next = first, end = first + count, piece; next < end; next += piece) {
        if (next < restoring->first || next >= restoring->end) {
            restoring->first = next;
            restoring->end =
                MIN(MAX(end, restoring->ahead_end), next + restoring->window_bytes / width);
            TRY(archive_read(restoring->archive, section, next * width, restoring->window,
                             (restoring->end - next) * width, error));
        }
        piece = MIN(end, restoring->end) - next;
        dtype_convert(dtype, (char *)elements + (next - first) * dtype_bytes(dtype), section->dtype,
                      restoring->window + (next - restoring->first) * width, piece);
    }
    return EBB_OK;
}

static ebb_status restore_cell(void *context, const struct stored_access *access,
                               const struct state_tensor *tensor, uint32_t slot,
                               const struct tensor *cell, ebb_error *error)
{
    struct restoring *restoring = context;
    struct ebb_trainer *trainer = restoring->trainer;
    const struct model_tensor *source = tensor->source;
    const struct section *section = archive_find(restoring->archive, slot_name(slot), source->name);
    if (!section || (restoring->what == RESTORES_WEIGHTS && slot != SLOT_WEIGHT))
        return engine_load_cell(&trainer->engine, access, tensor, slot, cell, error);
    if (slot == SLOT_WEIGHT && !changes(trainer, tensor, slot, 0) &&
        !table_put(&trainer->checkpoints.set_weights, source->index, 0))
        return fail_memory(error);
    if (section != restoring->section)
        restoring->first = restoring->end = 0;
    restoring->section = section;
    restoring->window = access->more;

    /* The cells of one row of tiles are interleaved in the file, so the row is read whole. */
    restoring->ahead_end = 0;
    const struct shape *shape = &tensor->file_shape;
    uint64_t row = (uint64_t)shape_product(shape, 1, shape->rank);
    if (shape->rank > 1 && (uint64_t)cell->shape.dims[0] * row * dtype_bytes(section->dtype) <=
                               restoring->window_bytes)
        restoring->ahead_end = (uint64_t)(cell->origin[0] + cell->shape.dims[0]) * row;
    return stored_visit(tensor, cell, true, take_elements, restoring, error);
}

static bool has_weight(void *context, const struct state_tensor *tensor)
{
    const struct restoring *restoring = context;
    return archive_find(restoring->archive, slot_name(SLOT_WEIGHT), tensor->source->name) != NULL;
}

ebb_status tensors_restore(struct ebb_trainer *trainer, const struct archive *archive,
                           enum restored what, ebb_error *error)
{
    struct restoring restoring = {trainer, archive, slab_bytes(trainer), what};
    const struct state_source source = {&restoring, restore_cell, has_weight};
    table_free(&trainer->checkpoints.set_weights);
    /* Where the tensors live on several boards, each has allocated its own. */
    if (engine_whole_state(&trainer->engine) != &trainer->engine.state) {
        struct stored_access access;
        TRY(trainer->engine.stepper->open_weights(&trainer->engine, restoring.window_bytes, &access,
                                                  error));
        return engine_fill_cells(&access, &source, error);
    }
    arena_unmap(&trainer->engine.state.home);
    return engine_fill_state(&trainer->engine, restoring.window_bytes, &source, error);
}
