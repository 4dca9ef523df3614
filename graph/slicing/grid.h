/* How a tensor is cut into tiles: a regular grid, whose cells are numbered in row-major order. */
#ifndef GRAPH_SLICING_GRID_H
#define GRAPH_SLICING_GRID_H

#include "graph/tensor.h"

/* The length of a cell on each axis, at least 1. The last cell of an axis may be shorter. */
struct grid {
    int64_t lengths[MAX_RANK];
    uint64_t tile_bytes; /* that its producer was cut to; 0 if it has none */
};

/* One cell that holds all of `shape`. */
struct grid grid_uncut(const struct shape *shape);

/* The tiles of a state tensor. They depend on nothing else, so every graph agrees on them. */
struct grid grid_of_state(const struct shape *shape, enum dtype dtype, uint64_t tile_bytes);

/*
 * The same for one that never changes. It is cut by its leading axes and between blocks, so that
 * each tile is one extent of the file that the tensor came from.
 */
struct grid grid_of_frozen(const struct shape *shape, enum dtype dtype, uint64_t tile_bytes);

int64_t grid_cell_count(const struct grid *grid, const struct shape *shape);

/* A cell as a box, without data. */
struct tensor grid_cell(const struct grid *grid, enum dtype dtype, const struct shape *shape,
                        int64_t cell);

/* The cells that a box touches, as a box in the tensor of cells `cells`, which it also sets. */
struct tensor grid_cells_under(const struct grid *grid, const struct tensor *box,
                               struct shape *cells);

/* The next shorter length, for one above 1: a power of two, so that grids nest. */
int64_t grid_shorter(int64_t length);

/*
 * What a box counts for against the tile size. Its first axis is rounded up to a power of two, so
 * that a short batch is never cut more coarsely, and so never needs more memory, than a full one.
 */
uint64_t grid_nominal_bytes(const struct shape *box, enum dtype dtype);

#endif
