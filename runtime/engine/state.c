#include "runtime/engine/state.h"

#include "base/ceiling.h"
#include "base/sizes.h"
#include "graph/slicing/tasks.h"
#include "model/step/weight_forms.h"
#include "runtime/engine/extents.h"

#include <assert.h>
#include <string.h>

#define MERGED_ELEMENTS 65536

struct tiling {
    uint64_t tile_bytes;
    enum placement placement;
};

/* Gives a cell of the tensor a home of the tensor's kind, after those that there are. */
static struct state_tile place_tile(struct state *state, const struct state_tensor *tensor,
                                    uint32_t index, uint32_t cell)
{
    struct tensor box = grid_cell(&tensor->grid, tensor->layout.dtype, &tensor->layout.shape, cell);
    uint64_t bytes =
        round_up(tensor_bytes(&box), tensor->home == HOME_RAM ? 64 : pager_alignment());
    struct state_tile tile = {NO_OFFSET, bytes, .tensor = index};
    state->largest_tile_bytes = MAX(state->largest_tile_bytes, bytes);
    if (tensor->home == HOME_EXTENT) {
        uint64_t read_bytes = extents_read_bytes(tensor, cell);
        tile.is_extent = true;
        state->extent_bytes += bytes;
        state->extent_read_bytes += read_bytes;
        if (tensor->source->payload.kind == PAYLOAD_FILE)
            state->buffer_bytes = MAX(state->buffer_bytes, extent_buffer_bytes(read_bytes));
        return tile;
    }
    uint64_t *end = tensor->home == HOME_RAM ? &state->home_bytes : &state->file_bytes;
    tile.home_offset = *end;
    *end += bytes;
    return tile;
}

static ebb_status add_tiles(struct state *state, const struct state_tensor *tensor,
                            ebb_error *error)
{
    for (uint32_t cell = 0; cell < tensor->cell_count; cell++) {
        struct state_tile tile = place_tile(state, tensor, (uint32_t)state->tensors.count, cell);
        if (!vector_push(&state->tiles, tile))
            return fail_memory(error);
    }
    return EBB_OK;
}

/* An adapter or a new head that is not being trained is about to be set from a file. */
static enum home choose_home(const struct state_tensor *tensor, enum placement placement)
{
    const struct model_tensor *source = tensor->source;
    struct tensor whole = tensor_whole(tensor->layout.dtype, &tensor->layout.shape, NULL);
    if (placement == PLACE_IN_RAM || source->is_cache || tensor_bytes(&whole) <= SMALL_TENSOR_BYTES)
        return HOME_RAM;
    if (tensor->is_constant && !source->is_adapter && !source->is_new_head &&
        extents_can_hold(tensor))
        return HOME_EXTENT;
    return placement == PLACE_PAGED ? HOME_PAGE_FILE : HOME_RAM;
}

/* Bit s of `slots` is set if the tensor has slot s. */
static ebb_status add_tensor(struct state *state, struct state_tensor tensor, unsigned slots,
                             const struct tiling *tiling, ebb_error *error)
{
    int64_t cells = grid_cell_count(&tensor.grid, &tensor.layout.shape);
    if (cells + (int64_t)state->tiles.count > MAX_TASKS)
        return fail(error, EBB_NO_PLAN, "tiles of %s make too many tasks",
                    format_bytes(tiling->tile_bytes).text);
    tensor.cell_count = (uint32_t)cells;
    tensor.home = choose_home(&tensor, tiling->placement);
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        tensor.first_tiles[slot] = slots >> slot & 1 ? (uint32_t)state->tiles.count : NO_STATE;
        if (slots >> slot & 1)
            TRY(add_tiles(state, &tensor, error));
    }
    return vector_push(&state->tensors, tensor) ? EBB_OK : fail_memory(error);
}

static struct state_tensor slot_tensor(struct state_tensor weight, const struct weight_form *form,
                                       enum state_slot slot, uint64_t tile_bytes)
{
    struct slot_layout layout = slot_layout_of(slot, form);
    struct state_tensor tensor = weight;
    tensor.layout.dtype = layout.dtype;
    tensor.layout.shape = tensor.file_shape = layout.shape;
    int last = layout.shape.rank - 1;
    for (int axis = 1; weight.layout.channels_last && axis <= last; axis++)
        tensor.file_shape.dims[axis] = layout.shape.dims[axis == 1 ? last : axis - 1];
    tensor.grid = slot_grid(slot, &layout.shape, &form->shape, tile_bytes);
    return tensor;
}

/* `form` is of the whole weight, of which a board in a cluster may hold a part. */
static ebb_status add_weight(struct state *state, struct state_tensor weight,
                             const struct weight_form *form,
                             const struct optimizer_settings *optimizer,
                             const struct tiling *tiling, ebb_error *error)
{
    unsigned like = 1u << SLOT_WEIGHT, unlike = 0;
    if (optimizer && model_tensor_is_trained(weight.source)) {
        if (optimizer->is_summed && optimizer->is_summed[weight.source->index])
            like |= 1u << SLOT_ACCUMULATOR;
        for (enum state_slot slot = 0; slot < SLOT_COUNT; slot++)
            if (optimizer_uses_slot(optimizer, form, slot))
                *(slot_is_like_weight(slot) ? &like : &unlike) |= 1u << slot;
    }
    weight.is_constant = (!optimizer && !weight.source->is_cache) || weight.layout.is_frozen;
    weight.file_shape = weight.source->shape;
    weight.grid = (weight.layout.is_frozen ? grid_of_frozen : grid_of_state)(
        &weight.layout.shape, weight.layout.dtype, tiling->tile_bytes);
    state->by_model_index[weight.source->index] = (uint32_t)state->tensors.count;
    TRY(add_tensor(state, weight, like, tiling, error));
    for (enum state_slot slot = 0; slot < SLOT_COUNT; slot++)
        if (unlike >> slot & 1)
            TRY(add_tensor(state, slot_tensor(weight, form, slot, tiling->tile_bytes), 1u << slot,
                           tiling, error));
    return EBB_OK;
}

ebb_status state_lay_out(struct state *state, const struct model *model,
                         const struct portion *portion, const struct optimizer_settings *optimizer,
                         uint64_t tile_bytes, enum placement placement, ebb_error *error)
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
        struct weight_form form = weight_form_of(tensor.source, &layouts[i]);
        status = add_weight(state, tensor, &form, optimizer,
                            &(struct tiling){tile_bytes, placement}, error);
    }
    free(layouts);
    return status;
}

void state_free(struct state *state)
{
    free(state->by_model_index);
    extents_close(state);
    tile_cache_close(&state->cache);
    vector_free(&state->tensors);
    vector_free(&state->tiles);
    arena_unmap(&state->home);
    *state = (struct state){0};
}

uint64_t state_ram_bytes(const struct state *state)
{
    return state->home_bytes + state->buffer_bytes + vector_bytes(&state->tensors) +
           vector_bytes(&state->tiles) +
           state->model->tensors.count * sizeof *state->by_model_index;
}

int64_t state_merging_rows(const struct state_tensor *tensor)
{
    return MIN(tensor->grid.lengths[0], ceil_div(MERGED_ELEMENTS, MAX(tensor->grid.lengths[1], 1)));
}

uint64_t state_merging_bytes(const struct state *state)
{
    int64_t most = 0;
    FOR_EACH (tensor, &state->tensors) {
        if (!tensor->source->lora_a || !state_tensor_has(tensor, SLOT_WEIGHT))
            continue;
        int64_t rows = tensor->grid.lengths[0], columns = tensor->grid.lengths[1];
        most = MAX(most, state_merging_rows(tensor) * columns +
                             tensor->source->lora_a->shape.dims[0] * (rows + columns));
    }
    return (uint64_t)most * sizeof(float);
}

const struct state_tensor *state_find(const struct state *state, uint32_t model_index)
{
    uint32_t index = state->by_model_index[model_index];
    return index == NO_STATE ? NULL : &state->tensors.items[index];
}

const struct state_tensor *state_find_slot(const struct state *state, struct state_key key)
{
    const struct state_tensor *weight = state_find(state, key.tensor);
    const struct state_tensor *end = state->tensors.items + state->tensors.count;
    for (const struct state_tensor *tensor = weight;
         tensor && tensor < end && tensor->source == weight->source; tensor++)
        if (state_tensor_has(tensor, key.slot))
            return tensor;
    return NULL;
}

struct state_tile *state_tile_at(const struct state *state, const struct state_tensor *tensor,
                                 uint32_t slot, uint32_t cell)
{
    return &state->tiles.items[tensor->first_tiles[slot] + cell];
}

uint64_t state_start_transfer(struct state *state, struct pager *pager, struct state_tile *tile,
                              bool is_write, char *memory, struct ebb_action_time *time)
{
    assert(!(is_write && tile->is_extent));
    struct transfer transfer = {is_write,    memory,          tile->home_offset,
                                tile->bytes, &tile->checksum, time};
    if (tile->is_extent) {
        transfer.extent = extents_of_tile(state, tile);
        state->has_first_readings |= transfer.extent.file && !tile->was_read;
        tile->was_read = true;
    }
    return pager_start(pager, &transfer);
}

ebb_status state_make_writable(struct state *state, struct pager *pager, struct state_tile *tile,
                               ebb_error *error)
{
    if (tile->home_offset == NO_OFFSET) {
        TRY(pager_reserve(pager, state->file_bytes + tile->bytes, error));
        tile->home_offset = state->file_bytes;
        state->file_bytes += tile->bytes;
    }
    tile->is_extent = false;
    return EBB_OK;
}

void state_revert_to_extents(struct state *state, struct state_tensor *tensor)
{
    for (uint32_t cell = 0; cell < tensor->cell_count; cell++) {
        struct state_tile *tile = state_tile_at(state, tensor, SLOT_WEIGHT, cell);
        if (!tile->is_extent)
            *tile = (struct state_tile){tile->home_offset, tile->bytes, .tensor = tile->tensor,
                                        .is_extent = true};
    }
    tensor->is_set = false;
}

ebb_status state_flush(struct state *state, struct pager *pager, ebb_error *error)
{
    /* A resident tile is newer than its cached copy, and so is written after it. */
    tile_cache_flush(&state->cache, pager);
    FOR_EACH (tile, &state->tiles) {
        if (tile->resident && tile->is_dirty)
            state_start_transfer(state, pager, tile, true, tile->resident, NULL);
        tile->resident = NULL;
        tile->is_dirty = false;
    }
    return pager ? pager_drain(pager, error) : EBB_OK;
}

static bool could_be_extent(const struct state_tensor *tensor)
{
    return tensor->is_constant && !tensor->is_set && extents_can_hold(tensor);
}

uint64_t state_file_bytes_without_ram(const struct state *state)
{
    uint64_t bytes = state->file_bytes;
    uint32_t last = NO_STATE;
    bool moves = false;
    FOR_EACH (tile, &state->tiles) {
        const struct state_tensor *tensor = &state->tensors.items[tile->tensor];
        if (tile->tensor != last)
            moves = tensor->home == HOME_RAM && !could_be_extent(tensor);
        last = tile->tensor;
        bytes += moves ? round_up(tile->bytes, pager_alignment()) : 0;
    }
    return bytes;
}

static ebb_status page_tile(struct state *state, struct state_tile *tile, struct pager *pager,
                            char *staging, ebb_error *error)
{
    memcpy(staging, state->home.memory + tile->home_offset, tile->bytes);
    *tile = (struct state_tile){state->file_bytes, round_up(tile->bytes, pager_alignment()),
                                .tensor = tile->tensor};
    state->file_bytes += tile->bytes;
    state->largest_tile_bytes = MAX(state->largest_tile_bytes, tile->bytes);
    return pager_await(pager, state_start_transfer(state, pager, tile, true, staging, NULL), error);
}

ebb_status state_leave_ram(struct state *state, struct pager *pager, char *staging,
                           ebb_error *error)
{
    tile_cache_close(&state->cache);
    FOR_EACH (tile, &state->tiles)
        if (state->tensors.items[tile->tensor].home == HOME_RAM &&
            !could_be_extent(&state->tensors.items[tile->tensor]))
            TRY(page_tile(state, tile, pager, staging, error));
    for (uint32_t index = 0; index < state->tensors.count; index++) {
        struct state_tensor *tensor = &state->tensors.items[index];
        if (tensor->home != HOME_RAM)
            continue;
        tensor->home = could_be_extent(tensor) ? HOME_EXTENT : HOME_PAGE_FILE;
        for (uint32_t i = 0; tensor->home == HOME_EXTENT && i < tensor->cell_count; i++)
            *state_tile_at(state, tensor, SLOT_WEIGHT, i) = place_tile(state, tensor, index, i);
    }
    arena_unmap(&state->home);
    state->home_bytes = 0;
    return extents_open(state, error);
}
