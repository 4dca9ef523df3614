#include "runtime/engine/state.h"

#include "base/ceiling.h"
#include "base/sizes.h"
#include "graph/slicing/tasks.h"

#include <string.h>

static ebb_status add_tiles(struct state *state, const struct state_tensor *tensor,
                            ebb_error *error)
{
    uint64_t *end = tensor->is_paged ? &state->file_bytes : &state->home_bytes;
    for (uint32_t cell = 0; cell < tensor->cell_count; cell++) {
        struct tensor box =
            grid_cell(&tensor->grid, tensor->layout.dtype, &tensor->layout.shape, cell);
        uint64_t bytes = round_up(tensor_bytes(&box), tensor->is_paged ? pager_alignment() : 64);
        if (!vector_push(&state->tiles, (struct state_tile){*end, bytes}))
            return fail_memory(error);
        *end += bytes;
        state->largest_tile_bytes = MAX(state->largest_tile_bytes, bytes);
    }
    return EBB_OK;
}

static ebb_status add_tensor(struct state *state, struct state_tensor tensor,
                             const struct optimizer_settings *optimizer, uint64_t tile_bytes,
                             ebb_error *error)
{
    tensor.grid = (tensor.layout.is_frozen ? grid_of_frozen : grid_of_state)(
        &tensor.layout.shape, tensor.layout.dtype, tile_bytes);
    int64_t cells = grid_cell_count(&tensor.grid, &tensor.layout.shape);
    if (cells + (int64_t)state->tiles.count > MAX_TASKS)
        return fail(error, EBB_NO_PLAN, "tiles of %s make too many tasks",
                    format_bytes(tile_bytes).text);
    tensor.cell_count = (uint32_t)cells;
    bool is_trained = optimizer && model_tensor_is_trained(tensor.source);
    bool is_summed =
        is_trained && optimizer->is_summed && optimizer->is_summed[tensor.source->index];
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        bool has_slot = slot == SLOT_WEIGHT || (slot == SLOT_ACCUMULATOR && is_summed) ||
                        (is_trained && optimizer_uses_slot(optimizer, slot));
        tensor.first_tiles[slot] = has_slot ? (uint32_t)state->tiles.count : NO_STATE;
        if (has_slot)
            TRY(add_tiles(state, &tensor, error));
    }
    state->by_model_index[tensor.source->index] = (uint32_t)state->tensors.count;
    return vector_push(&state->tensors, tensor) ? EBB_OK : fail_memory(error);
}

ebb_status state_lay_out(struct state *state, const struct model *model,
                         const struct portion *portion, const struct optimizer_settings *optimizer,
                         uint64_t tile_bytes, bool pages, ebb_error *error)
{
    *state = (struct state){.model = model};
    size_t count = model->tensors.count;
    if (!ceiling_allows(count * sizeof(struct stored_layout)))
        return fail_memory(error);
    state->by_model_index = calloc(count + 1, sizeof *state->by_model_index);
    struct stored_layout *layouts = calloc(count + 1, sizeof *layouts);
    ebb_status status = state->by_model_index && layouts ? EBB_OK : fail_memory(error);
    if (status == EBB_OK)
        lower_stored_layouts(model, layouts);
    for (size_t i = 0; i < count && status == EBB_OK; i++) {
        state->by_model_index[i] = NO_STATE;
        if (!model_tensor_is_state(model->tensors.items[i]))
            continue;
        struct state_tensor tensor = {model->tensors.items[i], layouts[i]};
        struct tensor held = tensor_whole(layouts[i].dtype, &layouts[i].shape, NULL);
        if (portion && !portion->cut_tensor(portion->context, (uint32_t)i, &held, &tensor.cut_axis))
            continue;
        tensor.layout.shape = held.shape;
        tensor.cut_first = held.origin[tensor.cut_axis];
        tensor.is_paged = pages && tensor_bytes(&held) > SMALL_TENSOR_BYTES;
        status = add_tensor(state, tensor, optimizer, tile_bytes, error);
    }
    free(layouts);
    return status;
}

void state_free(struct state *state)
{
    free(state->by_model_index);
    tile_cache_close(&state->cache);
    vector_free(&state->tensors);
    vector_free(&state->tiles);
    arena_unmap(&state->home);
    *state = (struct state){0};
}

uint64_t state_ram_bytes(const struct state *state)
{
    return state->home_bytes + vector_bytes(&state->tensors) + vector_bytes(&state->tiles) +
           state->model->tensors.count * sizeof *state->by_model_index;
}

uint64_t state_merging_bytes(const struct state *state)
{
    int64_t most = 0;
    FOR_EACH (tensor, &state->tensors) {
        if (!tensor->source->lora_a)
            continue;
        int64_t rows = tensor->grid.lengths[0], columns = tensor->grid.lengths[1];
        most = MAX(most, rows * columns + tensor->source->lora_a->shape.dims[0] * (rows + columns));
    }
    return (uint64_t)most * sizeof(float);
}

const struct state_tensor *state_find(const struct state *state, uint32_t model_index)
{
    uint32_t index = state->by_model_index[model_index];
    return index == NO_STATE ? NULL : &state->tensors.items[index];
}

struct state_tile *state_tile_at(const struct state *state, const struct state_tensor *tensor,
                                 uint32_t slot, uint32_t cell)
{
    return &state->tiles.items[tensor->first_tiles[slot] + cell];
}

uint64_t state_start_transfer(struct pager *pager, struct state_tile *tile, bool is_write,
                              char *memory, struct ebb_action_time *time)
{
    tile->is_dirty = false;
    return pager_start(pager, &(struct transfer){is_write, memory, tile->home_offset, tile->bytes,
                                                 &tile->checksum, time});
}

ebb_status state_flush(struct state *state, struct pager *pager, ebb_error *error)
{
    /* A resident tile is newer than its cached copy, and so is written after it. */
    tile_cache_flush(&state->cache, pager);
    FOR_EACH (tile, &state->tiles) {
        if (tile->resident && tile->is_dirty)
            state_start_transfer(pager, tile, true, tile->resident, NULL);
        tile->resident = NULL;
    }
    return pager ? pager_drain(pager, error) : EBB_OK;
}

uint64_t state_all_paged_bytes(const struct state *state)
{
    uint64_t bytes = 0;
    FOR_EACH (tile, &state->tiles)
        bytes += round_up(tile->bytes, pager_alignment());
    return bytes;
}

static ebb_status page_tile(struct state *state, struct state_tile *tile, struct pager *pager,
                            char *staging, ebb_error *error)
{
    memcpy(staging, state->home.memory + tile->home_offset, tile->bytes);
    *tile = (struct state_tile){state->file_bytes, round_up(tile->bytes, pager_alignment())};
    state->file_bytes += tile->bytes;
    state->largest_tile_bytes = MAX(state->largest_tile_bytes, tile->bytes);
    return pager_await(pager, state_start_transfer(pager, tile, true, staging, NULL), error);
}

ebb_status state_page_all(struct state *state, struct pager *pager, char *staging, ebb_error *error)
{
    tile_cache_close(&state->cache);
    FOR_EACH (tensor, &state->tensors) {
        for (uint32_t slot = 0; slot < SLOT_COUNT && !tensor->is_paged; slot++)
            for (uint32_t i = 0; tensor->first_tiles[slot] != NO_STATE && i < tensor->cell_count;
                 i++)
                TRY(page_tile(state, state_tile_at(state, tensor, slot, i), pager, staging, error));
        tensor->is_paged = true;
    }
    arena_unmap(&state->home);
    state->home_bytes = 0;
    return EBB_OK;
}
