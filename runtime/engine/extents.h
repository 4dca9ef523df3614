/*
 * The tiles that are read again from the model. Each is described to the pager as runs of its
 * tensor's bytes, with a function that converts or reorders them where the file's type or layout is
 * not the kernels'. Fresh weights have no file, and the pager's thread draws them again.
 */
#ifndef RUNTIME_ENGINE_EXTENTS_H
#define RUNTIME_ENGINE_EXTENTS_H

#include "runtime/engine/state.h"

/* Whether every cell of the tensor is evenly spaced runs of a payload that can be read in place. */
bool extents_can_hold(const struct state_tensor *tensor);

/* What the pager reads for a cell. */
uint64_t extents_read_bytes(const struct state_tensor *tensor, uint32_t cell);

/* Opens the model's files for the pager, if the state has extents and they are not open. */
ebb_status extents_open(struct state *state, ebb_error *error);
void extents_close(struct state *state);

struct pager_extent extents_of_tile(const struct state *state, const struct state_tile *tile);

#endif
