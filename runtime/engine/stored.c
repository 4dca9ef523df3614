#include "runtime/engine/stored.h"

#include "base/sizes.h"

#include <string.h>

#define REORDER_BYTES (64 * KIB)

struct tensor stored_cell(const struct stored_access *access, const struct state_tensor *tensor,
                          uint32_t slot, uint32_t cell)
{
    struct tensor box = grid_cell(&tensor->grid, tensor->layout.dtype, &tensor->layout.shape, cell);
    const struct state_tile *tile = state_tile_at(access->state, tensor, slot, cell);
    box.data =
        tensor->home == HOME_RAM ? access->state->home.memory + tile->home_offset : access->staging;
    return box;
}

ebb_status stored_transfer(const struct stored_access *access, const struct state_tensor *tensor,
                           uint32_t slot, uint32_t cell, bool is_write, ebb_error *error)
{
    struct state *state = access->state;
    state->tensors.items[tensor - state->tensors.items].is_set |= is_write;
    if (tensor->home == HOME_RAM)
        return EBB_OK;
    if (access->relay) {
        struct tensor box = stored_cell(access, tensor, slot, cell);
        return access->relay(access->relay_context, tensor, slot, &box, is_write, error);
    }
    struct state_tile *tile = state_tile_at(state, tensor, slot, cell);
    if (is_write)
        TRY(state_make_writable(state, access->pager, tile, error));
    uint64_t ticket =
        state_start_transfer(state, access->pager, tile, is_write, access->staging, NULL);
    return pager_await(access->pager, ticket, error);
}

ebb_status stored_read_box(const struct stored_access *access, const struct state_tensor *tensor,
                           uint32_t slot, const struct tensor *box,
                           const struct state_tile **staged, ebb_error *error)
{
    struct shape cells;
    struct tensor range = grid_cells_under(&tensor->grid, box, &cells);
    for (int64_t i = 0; i < shape_elements(&range.shape); i++) {
        uint32_t number = (uint32_t)tensor_whole_index(&range, i);
        const struct state_tile *tile = state_tile_at(access->state, tensor, slot, number);
        if (!staged || *staged != tile)
            TRY(stored_transfer(access, tensor, slot, number, false, error));
        if (staged)
            *staged = tile;
        struct tensor cell = stored_cell(access, tensor, slot, number);
        tensor_copy_overlap(box, &cell);
    }
    return EBB_OK;
}

struct tensor stored_box_in_file(const struct state_tensor *tensor, const struct tensor *cell)
{
    struct tensor held = *cell;
    held.origin[tensor->cut_axis] += tensor->cut_first;
    struct tensor box = held;
    box.whole = &tensor->file_shape;
    int last = cell->shape.rank - 1;
    for (int axis = 1; tensor->layout.channels_last && axis <= last; axis++) {
        int held_axis = axis == 1 ? last : axis - 1;
        box.shape.dims[axis] = held.shape.dims[held_axis];
        box.origin[axis] = held.origin[held_axis];
    }
    return box;
}

bool stored_cell_meets(const struct state_tensor *tensor, const struct tensor *cell, uint64_t first,
                       uint64_t end)
{
    struct tensor box = stored_box_in_file(tensor, cell);
    return (uint64_t)tensor_whole_index(&box, 0) < end &&
           (uint64_t)tensor_whole_index(&box, shape_elements(&box.shape) - 1) >= first;
}

void stored_reorder(const struct tensor *box, int64_t first, int64_t count, char *buffer,
                    bool to_cell)
{
    size_t element_bytes = dtype_bytes(box->dtype);
    int64_t channels = box->shape.dims[1], taps = shape_product(&box->shape, 2, box->shape.rank);
    int64_t tap = first % taps, channel = first / taps % channels, row = first / taps / channels;
    for (int64_t i = 0; i < count; i++, buffer += element_bytes) {
        char *held =
            (char *)box->data + (size_t)((row * taps + tap) * channels + channel) * element_bytes;
        if (element_bytes == sizeof(float)) /* a size that the compiler knows needs no call */
            memcpy(to_cell ? held : buffer, to_cell ? buffer : held, sizeof(float));
        else
            memcpy(to_cell ? held : buffer, to_cell ? buffer : held, element_bytes);
        if (++tap < taps)
            continue;
        tap = 0;
        channel = channel + 1 < channels ? channel + 1 : 0;
        row += channel == 0;
    }
}

ebb_status stored_visit(const struct state_tensor *tensor, const struct tensor *cell, bool changes,
                        stored_visitor visit, void *context, ebb_error *error)
{
    struct tensor box = stored_box_in_file(tensor, cell);
    int64_t element_bytes = (int64_t)dtype_bytes(box.dtype), elements = shape_elements(&box.shape);
    int64_t run = tensor_run_length(&box), chunk = run;
    char *buffer = NULL;
    if (tensor->layout.channels_last) {
        chunk = (int64_t)REORDER_BYTES / element_bytes;
        if (!(buffer = malloc(REORDER_BYTES)))
            return fail_memory(error);
    }
    ebb_status status = EBB_OK;
    for (int64_t done = 0, count; done < elements && status == EBB_OK; done += count) {
        count = MIN(chunk, run - done % run);
        if (buffer)
            stored_reorder(&box, done, count, buffer, false);
        status =
            visit(context, (uint64_t)tensor_whole_index(&box, done), (size_t)count, box.dtype,
                  buffer ? buffer : (char *)box.data + dtype_span_bytes(box.dtype, done), error);
        if (buffer && changes)
            stored_reorder(&box, done, count, buffer, true);
    }
    free(buffer);
    return status;
}
