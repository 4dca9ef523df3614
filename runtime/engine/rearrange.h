/* Moving tiles to new places within one arena, with no spare room. */
#ifndef RUNTIME_ENGINE_REARRANGE_H
#define RUNTIME_ENGINE_REARRANGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define REARRANGED_BLOCK_BYTES 4096

/* All three are multiples of that block. No two moves' sources overlap, nor their destinations. */
struct tile_move {
    uint64_t from, to, bytes;
};

/* Sorts the moves, and carries them all out. False if memory ran out, and then none is made. */
bool rearrange_tiles(char *arena, struct tile_move *moves, size_t count);

#endif
