/* Reaching state outside a step: a tile at a time, and its elements in the order of the file. */
#ifndef RUNTIME_ENGINE_STORED_H
#define RUNTIME_ENGINE_STORED_H

#include "runtime/engine/state.h"

/* `staging` holds any tile, and no tile is resident. */
struct stored_access {
    struct state *state;
    struct pager *pager;
    char *staging;
    char *more; /* room for the caller, aligned as the staging memory is */
    /* Unless NULL, it moves the cells in place of the pager: their homes are on other boards. */
    ebb_status (*relay)(void *context, const struct state_tensor *tensor, uint32_t slot,
                        const struct tensor *cell, bool is_write, ebb_error *error);
    void *relay_context;
};

/* A cell where it can be worked on: its home in RAM, or the staging memory. Nothing is read. */
struct tensor stored_cell(const struct stored_access *access, const struct state_tensor *tensor,
                          uint32_t slot, uint32_t cell);

/* Moves a cell between its home and that place. Writing it marks the tensor as set. */
ebb_status stored_transfer(const struct stored_access *access, const struct state_tensor *tensor,
                           uint32_t slot, uint32_t cell, bool is_write, ebb_error *error);

/*
 * Fills a box of the tensor from the cells under it. `staged` may be NULL, or remembers from call
 * to call which tile the staging memory holds.
 */
ebb_status stored_read_box(const struct stored_access *access, const struct state_tensor *tensor,
                           uint32_t slot, const struct tensor *box,
                           const struct state_tile **staged, ebb_error *error);

/* The same cell as a box of the tensor in the file. */
struct tensor stored_box_in_file(const struct state_tensor *tensor, const struct tensor *cell);

/* Copies between `buffer`, from element `first` of such a box [O, C, ...], and the cell [O, ...,
 * C]. */
void stored_reorder(const struct tensor *box, int64_t first, int64_t count, char *buffer,
                    bool to_cell);

/* Sees elements [first, first + count) of the tensor as its file has them. */
typedef ebb_status (*stored_visitor)(void *context, uint64_t first, size_t count, enum dtype dtype,
                                     void *elements, ebb_error *error);

/* Visits all of a cell. With `changes`, what the visitor leaves goes back into the cell. */
ebb_status stored_visit(const struct state_tensor *tensor, const struct tensor *cell, bool changes,
                        stored_visitor visit, void *context, ebb_error *error);

/* Whether a cell may hold any of elements [first, end), counted as the file does. */
bool stored_cell_meets(const struct state_tensor *tensor, const struct tensor *cell, uint64_t first,
                       uint64_t end);

#endif
