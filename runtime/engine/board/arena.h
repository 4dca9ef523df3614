/* A private mapping whose every byte is charged to the budget. All zeros is an unmapped one. */
#ifndef RUNTIME_ENGINE_BOARD_ARENA_H
#define RUNTIME_ENGINE_BOARD_ARENA_H

#include "runtime/engine/board/topology.h"

#include <stdint.h>

struct arena {
    char *memory; /* aligned to a page, and zeroed at first */
    uint64_t bytes;
    const bool *has_strays; /* may be NULL: whether a stalled device may yet use the memory */
};

ebb_status arena_map(struct arena *arena, uint64_t bytes, const struct topology *topology,
                     ebb_error *error);

/*
 * No transfer may be in flight on it, unless the device has stalled. Then the pages are freed and
 * the addresses stay reserved, so that a late transfer harms nothing.
 */
void arena_unmap(struct arena *arena);

#endif
