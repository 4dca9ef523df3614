/* A private mapping whose every byte is charged to the budget. All zeros is an unmapped one. */
#ifndef RUNTIME_BOARD_ARENA_H
#define RUNTIME_BOARD_ARENA_H

#include "runtime/board/topology.h"

#include <stdint.h>

struct arena {
    char *memory; /* aligned to a page, and zeroed at first */
    uint64_t bytes;
};

ebb_status arena_map(struct arena *arena, uint64_t bytes, const struct topology *topology,
                     ebb_error *error);

/* No transfer may be in flight on it. */
void arena_unmap(struct arena *arena);

#endif
