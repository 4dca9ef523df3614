/* A private mapping whose every byte is charged to the budget. All zeros is an unmapped one. */
#ifndef RUNTIME_ENGINE_BOARD_ARENA_H
#define RUNTIME_ENGINE_BOARD_ARENA_H

#include "runtime/engine/board/topology.h"

#include <stdint.h>

struct arena {
    char *memory; /* aligned to a page, and zeroed at first */
    uint64_t bytes;
    const bool *has_strays; /* if not NULL, whether a stalled device may yet reach the memory */
};

ebb_status arena_map(struct arena *arena, uint64_t bytes, const struct topology *topology,
                     ebb_error *error);

/* No transfer may be in flight on it, but for strays: then its pages go and its addresses stay. */
void arena_unmap(struct arena *arena);

#endif
