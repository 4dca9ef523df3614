#include "graph/slicing/grid.h"

#include "base/sizes.h"

int64_t grid_shorter(int64_t length)
{
    return (int64_t)floor_power_of_two((uint64_t)length - 1);
}

uint64_t grid_nominal_bytes(const struct shape *box, enum dtype dtype)
{
    int64_t first = box->rank == 0 ? 1 : box->dims[0];
    if (first > 1)
        first = 2 * grid_shorter(first);
    return dtype_span_bytes(dtype, (uint64_t)(first * shape_product(box, 1, box->rank)));
}

struct grid grid_uncut(const struct shape *shape)
{
    struct grid grid = {{0}};
    for (int axis = 0; axis < shape->rank; axis++)
        grid.lengths[axis] = MAX(shape->dims[axis], 1);
    return grid;
}

/* A matrix stays near square, as its products want. Anything else is cut by its leading axes. */
struct grid grid_of_state(const struct shape *shape, enum dtype dtype, uint64_t tile_bytes)
{
    struct shape cell = *shape;
    while (shape_elements(&cell) > 1 && grid_nominal_bytes(&cell, dtype) > tile_bytes) {
        int axis = cell.rank == 2 && cell.dims[1] > cell.dims[0];
        while (cell.dims[axis] == 1)
            axis++;
        cell.dims[axis] = grid_shorter(cell.dims[axis]);
    }
    return grid_uncut(&cell);
}

struct grid grid_of_frozen(const struct shape *shape, enum dtype dtype, uint64_t tile_bytes)
{
    struct shape cell = *shape;
    for (int axis = 0; axis < cell.rank; axis++) {
        int64_t least = axis == cell.rank - 1 ? dtype_block_elements(dtype) : 1;
        while (cell.dims[axis] > least && grid_nominal_bytes(&cell, dtype) > tile_bytes)
            cell.dims[axis] = grid_shorter(cell.dims[axis]);
    }
    return grid_uncut(&cell);
}

int64_t grid_cell_count(const struct grid *grid, const struct shape *shape)
{
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count *= ceil_div(shape->dims[axis], grid->lengths[axis]);
    return count;
}

struct tensor grid_cell(const struct grid *grid, enum dtype dtype, const struct shape *shape,
                        int64_t cell)
{
    struct tensor box = tensor_whole(dtype, shape, NULL);
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        int64_t length = grid->lengths[axis], along = ceil_div(shape->dims[axis], length);
        box.origin[axis] = cell % along * length;
        box.shape.dims[axis] = MIN(length, shape->dims[axis] - box.origin[axis]);
        cell /= along;
    }
    return box;
}

struct tensor grid_cells_under(const struct grid *grid, const struct tensor *box,
                               struct shape *cells)
{
    struct tensor range = {.shape.rank = box->shape.rank, .whole = cells};
    *cells = (struct shape){box->shape.rank};
    for (int axis = 0; axis < box->shape.rank; axis++) {
        int64_t length = grid->lengths[axis], end = box->origin[axis] + box->shape.dims[axis];
        cells->dims[axis] = ceil_div(box->whole->dims[axis], length);
        range.origin[axis] = box->origin[axis] / length;
        range.shape.dims[axis] = ceil_div(end, length) - range.origin[axis];
    }
    return range;
}
