/*
 * Copies in RAM of state whose home is elsewhere, which outlast the programs of a dynamic step.
 *
 * 1. A tile enters only by tile_cache_expect(). From then on, until it is evicted, the executor's
 *    transfers of that tile are copies to and from here, and its home may be out of date.
 * 2. The pager's queue is in order, so a read into the space of an evicted tile follows whatever
 *    was in flight there: the write of a dirty tile, or a read that proved wrong.
 * 3. Nothing here changes a value. What is expected decides only when transfers happen.
 */
#ifndef RUNTIME_ENGINE_TILE_CACHE_H
#define RUNTIME_ENGINE_TILE_CACHE_H

#include "runtime/engine/board/arena.h"
#include "runtime/engine/board/board.h"

struct state;
struct state_tile;

struct cached_tile {
    struct state_tile *tile;  /* NULL while it is not here */
    struct cached_tile *next; /* by address */
    uint64_t offset;
    uint64_t read_ticket, last_ticket; /* of the read that brought it, and of its latest transfer */
    uint64_t used, expected;    /* the clock at its last use, and the round that expects it */
    uint64_t last_step, streak; /* it was used in `streak` steps in a row, up to this one */
    uint64_t changed_step;
    bool is_dirty, is_unused;
};

/* All zeros is a closed one, which holds nothing. */
struct tile_cache {
    struct state *state;
    struct arena arena;
    struct cached_tile *entries; /* by the number of the state's tile */
    struct cached_tile *first;
    uint64_t clock, round, step, expected_bytes;
    uint64_t read_bytes, written_bytes, wasted_bytes; /* since they were last taken */
};

ebb_status tile_cache_open(struct tile_cache *cache, const struct board *board, struct state *state,
                           uint64_t bytes, ebb_error *error);

/* No transfer may be in flight. */
void tile_cache_close(struct tile_cache *cache);

/* Starts a new round of expectations, and drops those of the last. */
void tile_cache_expect_afresh(struct tile_cache *cache);

/*
 * Keeps the tile, or starts to read it. False, and nothing is done, if this round's tiles would
 * then take over half of the cache.
 */
bool tile_cache_expect(struct tile_cache *cache, struct pager *pager, size_t number,
                       struct state_tile *tile);

/* NULL if the tile is not here. */
struct cached_tile *tile_cache_find(const struct tile_cache *cache, size_t number);

/* Copies a tile in or out. Await its last ticket before the first, and its read before the second.
 */
void tile_cache_put(struct tile_cache *cache, struct pager *pager, struct cached_tile *entry,
                    const char *memory);
void tile_cache_get(struct tile_cache *cache, struct cached_tile *entry, char *memory);

/* Adds the cache's traffic to the report of a step that has ended. */
void tile_cache_end_step(struct tile_cache *cache, struct ebb_report *report);

/* Starts writing the dirty tiles home, and forgets all. The caller then drains the pager. */
void tile_cache_flush(struct tile_cache *cache, struct pager *pager);

#endif
