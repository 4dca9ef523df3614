#include "graph/slots.h"

#include "base/sizes.h"

#include <assert.h>

const char *slot_name(enum state_slot slot)
{
    static const char *const names[SLOT_COUNT] = {
        [SLOT_WEIGHT] = "weight",
        [SLOT_MOMENT] = "moment",
        [SLOT_SECOND_MOMENT] = "second_moment",
        [SLOT_ACCUMULATOR] = "accumulator",
        [SLOT_ROW_VARIANCE] = "row_variance",
        [SLOT_COLUMN_VARIANCE] = "column_variance",
        [SLOT_MOMENT_CODES] = "moment_codes",
        [SLOT_MOMENT_SCALES] = "moment_scales",
    };
    return names[slot];
}

/* The axes are shortened in the order in which a weight is cut into tiles, so the two grids nest.
 */
struct grid moment_blocks(const struct shape *weight)
{
    struct shape block = *weight;
    while (shape_elements(&block) > MOMENT_BLOCK_ELEMENTS) {
        int axis = block.rank == 2 && block.dims[1] > block.dims[0];
        while (block.dims[axis] == 1)
            axis++;
        block.dims[axis] = grid_shorter(block.dims[axis]);
    }
    return grid_uncut(&block);
}

struct slot_layout slot_layout_of(enum state_slot slot, const struct weight_form *weight)
{
    struct slot_layout layout = {slot == SLOT_MOMENT_CODES ? DTYPE_U16 : DTYPE_F32, weight->shape};
    int64_t *dims = layout.shape.dims;
    if (slot == SLOT_ROW_VARIANCE)
        dims[weight->factored_axis + 1] = 1;
    if (slot == SLOT_COLUMN_VARIANCE)
        dims[weight->factored_axis] = 1;
    if (slot == SLOT_MOMENT_SCALES) {
        struct grid blocks = moment_blocks(&weight->shape);
        for (int axis = 0; axis < layout.shape.rank; axis++)
            dims[axis] = ceil_div(dims[axis], blocks.lengths[axis]);
        dims[layout.shape.rank - 1] *= 2;
    }
    return layout;
}

/* Codes and scales change in the weight's own update, so each of its tiles has one of theirs. */
struct grid slot_grid(enum state_slot slot, const struct shape *shape, const struct shape *weight,
                      uint64_t tile_bytes)
{
    if (slot == SLOT_ROW_VARIANCE || slot == SLOT_COLUMN_VARIANCE)
        return grid_of_state(shape, DTYPE_F32, tile_bytes);
    struct grid grid = grid_of_state(weight, DTYPE_F32, tile_bytes);
    if (slot == SLOT_MOMENT_CODES)
        return grid;
    struct grid blocks = moment_blocks(weight);
    for (int axis = 0; axis < weight->rank; axis++) {
        int64_t *length = &grid.lengths[axis];
        assert(*length == weight->dims[axis] || *length % blocks.lengths[axis] == 0);
        *length = ceil_div(*length, blocks.lengths[axis]);
    }
    grid.lengths[weight->rank - 1] *= 2;
    return grid;
}

struct value *slot_state(struct graph *graph, struct state_key key,
                         const struct weight_form *weight)
{
    struct slot_layout layout = slot_layout_of(key.slot, weight);
    struct value *value = graph_state(graph, key, layout.dtype, &layout.shape, false);
    if (slot_is_like_weight(key.slot) || graph_failed(graph))
        return value;
    value->weight_shape = region_copy(&graph->region, &weight->shape, sizeof weight->shape);
    return value->weight_shape ? value : graph_fail(graph, EBB_NO_MEMORY, "out of memory");
}
