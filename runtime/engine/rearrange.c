/*
 * The moves permute blocks. A block that lands on one that has yet to move takes that one along,
 * until the chain reaches a free place or closes.
 */
#include "runtime/engine/rearrange.h"

#include <stdlib.h>
#include <string.h>

#define BLOCK REARRANGED_BLOCK_BYTES

static int by_source(const void *left, const void *right)
{
    const struct tile_move *a = left, *b = right;
    return (a->from > b->from) - (a->from < b->from);
}

static int holds_offset(const void *key, const void *item)
{
    uint64_t offset = *(const uint64_t *)key;
    const struct tile_move *move = item;
    return (offset >= move->from + move->bytes) - (offset < move->from);
}

/* Marks a block of some source as taken. False if it was already. */
static bool take(uint8_t *taken, uint64_t offset)
{
    uint64_t block = offset / BLOCK;
    bool was_taken = taken[block / 8] >> block % 8 & 1;
    taken[block / 8] |= (uint8_t)(1u << block % 8);
    return !was_taken;
}

static void follow_chain(char *arena, const struct tile_move *moves, size_t count, uint8_t *taken,
                         const struct tile_move *move, uint64_t offset)
{
    char hands[2][BLOCK];
    memcpy(hands[0], arena + offset, BLOCK);
    for (int hand = 0; move; hand = !hand) {
        offset = offset - move->from + move->to;
        move = bsearch(&offset, moves, count, sizeof *moves, holds_offset);
        if (move && take(taken, offset))
            memcpy(hands[!hand], arena + offset, BLOCK);
        else
            move = NULL;
        memcpy(arena + offset, hands[hand], BLOCK);
    }
}

bool rearrange_tiles(char *arena, struct tile_move *moves, size_t count)
{
    if (count == 0)
        return true;
    qsort(moves, count, sizeof *moves, by_source);
    uint8_t *taken = calloc((moves[count - 1].from + moves[count - 1].bytes) / BLOCK / 8 + 1, 1);
    if (!taken)
        return false;
    for (const struct tile_move *move = moves; move < moves + count; move++)
        for (uint64_t done = 0; move->from != move->to && done < move->bytes; done += BLOCK)
            if (take(taken, move->from + done))
                follow_chain(arena, moves, count, taken, move, move->from + done);
    free(taken);
    return true;
}
