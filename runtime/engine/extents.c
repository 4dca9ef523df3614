#include "runtime/engine/extents.h"

#include "base/sizes.h"
#include "model/formats/formats.h"
#include "model/formats/onnx/wire.h"
#include "runtime/engine/stored.h"

#define PIECE_ELEMENTS 2048 /* converted at once, on the I/O thread's stack */

static bool is_fresh(const struct state_tensor *tensor)
{
    enum payload_kind kind = tensor->source->payload.kind;
    return kind == PAYLOAD_UNIFORM || kind == PAYLOAD_NORMAL;
}

static enum dtype payload_dtype(const struct state_tensor *tensor)
{
    return is_fresh(tensor) ? DTYPE_F32 : tensor->source->dtype;
}

static bool is_copied_as_is(const struct state_tensor *tensor)
{
    const struct shape *shape = &tensor->source->shape;
    bool is_reordered = tensor->layout.channels_last && shape->dims[1] > 1 &&
                        shape_product(shape, 2, shape->rank) > 1;
    return !is_fresh(tensor) && !is_reordered && payload_dtype(tensor) == tensor->layout.dtype;
}

static struct tensor cell_in_file(const struct state_tensor *tensor, uint32_t cell)
{
    struct tensor box = grid_cell(&tensor->grid, tensor->layout.dtype, &tensor->layout.shape, cell);
    return stored_box_in_file(tensor, &box);
}

/* Its runs, counted from the payload's start. None if they are uneven, or begin inside blocks. */
static struct pager_extent runs_of(const struct state_tensor *tensor, uint32_t cell)
{
    struct tensor box = cell_in_file(tensor, cell);
    enum dtype dtype = payload_dtype(tensor);
    int64_t run = tensor_run_length(&box), runs = shape_elements(&box.shape) / run;
    int64_t first = tensor_whole_index(&box, 0);
    int64_t stride = runs > 1 ? tensor_whole_index(&box, run) - first : run;
    if (tensor_whole_index(&box, (runs - 1) * run) != first + (runs - 1) * stride ||
        (first | stride | run) % dtype_block_elements(dtype) != 0)
        return (struct pager_extent){0};
    return (struct pager_extent){
        .offset = dtype_span_bytes(dtype, (uint64_t)first),
        .run_bytes = dtype_span_bytes(dtype, (uint64_t)run),
        .stride_bytes = dtype_span_bytes(dtype, (uint64_t)stride),
        .runs = (uint64_t)runs,
        .unit_bytes = is_copied_as_is(tensor) ? 1 : (uint32_t)dtype_span_bytes(dtype, 1),
    };
}

bool extents_can_hold(const struct state_tensor *tensor)
{
    if ((!is_fresh(tensor) && tensor->source->payload.kind != PAYLOAD_FILE) ||
        shape_elements(&tensor->layout.shape) == 0)
        return false;
    for (uint32_t cell = 0; cell < tensor->cell_count; cell++)
        if (runs_of(tensor, cell).runs == 0)
            return false;
    return true;
}

uint64_t extents_read_bytes(const struct state_tensor *tensor, uint32_t cell)
{
    struct pager_extent extent = runs_of(tensor, cell);
    return is_fresh(tensor) ? extent_bytes(&extent) : extent_read_bytes(&extent);
}

ebb_status extents_open(struct state *state, ebb_error *error)
{
    size_t count = state->model->files.count;
    if (state->buffer_bytes == 0)
        return EBB_OK;
    if (!state->files && !(state->files = calloc(count, sizeof *state->files)))
        return fail_memory(error);
    FOR_EACH (tensor, &state->tensors) {
        uint32_t number = tensor->source->payload.file;
        if (tensor->home != HOME_EXTENT || is_fresh(tensor) || state->files[number].name)
            continue;
        struct file file = model_file_view(state->model, number);
        TRY(extent_file_open(&file, &state->files[number], error));
    }
    return EBB_OK;
}

void extents_close(struct state *state)
{
    for (size_t i = 0; state->files && i < state->model->files.count; i++)
        file_close(&state->files[i]);
    free(state->files);
    state->files = NULL;
}

static void place(const struct pager_extent *extent, uint64_t first_byte, uint64_t bytes,
                  const char *source, char *memory)
{
    const struct state *state = extent->context;
    const struct state_tensor *tensor =
        &state->tensors.items[state->tiles.items[extent->number].tensor];
    struct tensor box = cell_in_file(tensor, extent->number - tensor->first_tiles[SLOT_WEIGHT]);
    box.data = memory;
    enum dtype from = payload_dtype(tensor);
    uint64_t block = (uint64_t)dtype_block_elements(from);
    uint64_t first = first_byte / extent->unit_bytes * block;
    uint64_t total = bytes / extent->unit_bytes * block;
    for (uint64_t done = 0; done < total; done += PIECE_ELEMENTS) {
        size_t count = MIN(total - done, PIECE_ELEMENTS);
        float drawn[PIECE_ELEMENTS];
        int64_t converted[PIECE_ELEMENTS];
        if (!source)
            payload_read(state->model, tensor->source, state->seed,
                         (uint64_t)tensor_whole_index(&box, (int64_t)(first + done)), count,
                         DTYPE_F32, drawn, NULL);
        char *target = tensor->layout.channels_last
                           ? (char *)converted
                           : memory + dtype_span_bytes(box.dtype, first + done);
        dtype_convert(box.dtype, target, from,
                      source ? source + dtype_span_bytes(from, done) : (const char *)drawn, count);
        if (tensor->layout.channels_last)
            stored_reorder(&box, (int64_t)(first + done), (int64_t)count, target, true);
    }
}

struct pager_extent extents_of_tile(const struct state *state, const struct state_tile *tile)
{
    const struct state_tensor *tensor = &state->tensors.items[tile->tensor];
    uint32_t number = (uint32_t)(tile - state->tiles.items);
    struct pager_extent extent = runs_of(tensor, number - tensor->first_tiles[SLOT_WEIGHT]);
    if (!is_fresh(tensor)) {
        extent.file = &state->files[tensor->source->payload.file];
        extent.offset += tensor->source->payload.offset;
    }
    extent.place = is_copied_as_is(tensor) ? NULL : place;
    extent.context = state;
    extent.number = number;
    return extent;
}
