#include "runtime/engine/tile_cache.h"

#include "base/sizes.h"
#include "runtime/engine/state.h"

/*
 * A tile that this many steps in a row have used stays dirty in the cache, which spares the
 * storage. Any other is written as soon as it changes. The write then overlaps the backward pass,
 * and does not delay a read that needs its space.
 */
#define STEADY_STEPS 16

ebb_status tile_cache_open(struct tile_cache *cache, const struct board *board, struct state *state,
                           uint64_t bytes, ebb_error *error)
{
    TRY(board_map_for_paging(board, &cache->arena, bytes, error));
    cache->state = state;
    cache->round = cache->step = 1;
    cache->entries = calloc(state->tiles.count + 1, sizeof *cache->entries);
    if (cache->entries)
        return EBB_OK;
    tile_cache_close(cache);
    return fail_memory(error);
}

void tile_cache_close(struct tile_cache *cache)
{
    arena_unmap(&cache->arena);
    free(cache->entries);
    *cache = (struct tile_cache){0};
}

struct cached_tile *tile_cache_find(const struct tile_cache *cache, size_t number)
{
    return cache->entries && cache->entries[number].tile ? &cache->entries[number] : NULL;
}

static void start_transfer(struct tile_cache *cache, struct pager *pager, struct cached_tile *entry,
                           bool is_write)
{
    struct state_tile *tile = entry->tile;
    entry->last_ticket = state_start_transfer(cache->state, pager, tile, is_write,
                                              cache->arena.memory + entry->offset, NULL);
    entry->is_dirty = false;
    *(is_write ? &cache->written_bytes : &cache->read_bytes) += tile->bytes;
}

/* `link` points to the entry, and afterwards to the next. */
static void evict(struct tile_cache *cache, struct pager *pager, struct cached_tile **link)
{
    struct cached_tile *entry = *link;
    if (entry->is_dirty)
        start_transfer(cache, pager, entry, true);
    cache->wasted_bytes += entry->is_unused ? entry->tile->bytes : 0;
    *link = entry->next;
    *entry = (struct cached_tile){0};
}

/* How recently the tiles from `entry` up to byte `end` were used. UINT64_MAX if one must stay. */
static uint64_t newest_use(const struct tile_cache *cache, const struct cached_tile *entry,
                           uint64_t end)
{
    uint64_t newest = 0;
    for (; entry && entry->offset < end; entry = entry->next) {
        if (entry->expected == cache->round)
            return UINT64_MAX;
        newest = MAX(newest, entry->used + 1);
    }
    return newest;
}

/* Clears the stretch whose tiles have gone unused the longest. NULL if there is none. */
static struct cached_tile **make_space(struct tile_cache *cache, struct pager *pager,
                                       uint64_t bytes, uint64_t *offset)
{
    struct cached_tile **best = NULL;
    uint64_t best_use = UINT64_MAX, start = 0;
    for (struct cached_tile **link = &cache->first; start + bytes <= cache->arena.bytes;
         link = &(*link)->next) {
        uint64_t use = newest_use(cache, *link, start + bytes);
        if (use < best_use) {
            best = link;
            best_use = use;
            *offset = start;
        }
        if (!*link || use == 0)
            break;
        start = (*link)->offset + (*link)->tile->bytes;
    }
    while (best && *best && (*best)->offset < *offset + bytes)
        evict(cache, pager, best);
    return best;
}

void tile_cache_expect_afresh(struct tile_cache *cache)
{
    cache->round++;
    cache->expected_bytes = 0;
}

bool tile_cache_expect(struct tile_cache *cache, struct pager *pager, size_t number,
                       struct state_tile *tile)
{
    if (!cache->entries)
        return false;
    struct cached_tile *entry = &cache->entries[number];
    if (entry->expected == cache->round)
        return true;
    if (cache->expected_bytes + tile->bytes > cache->arena.bytes / 2)
        return false;
    if (!entry->tile) {
        uint64_t offset = 0;
        struct cached_tile **link = make_space(cache, pager, tile->bytes, &offset);
        if (!link)
            return false;
        /* It counts as never used, so it is evicted first if the prediction was wrong. */
        *entry = (struct cached_tile){tile, *link, offset, .is_unused = true};
        *link = entry;
        start_transfer(cache, pager, entry, false);
        entry->read_ticket = entry->last_ticket;
    }
    entry->expected = cache->round;
    cache->expected_bytes += tile->bytes;
    return true;
}

static void note_use(struct tile_cache *cache, struct cached_tile *entry)
{
    if (entry->last_step != cache->step)
        entry->streak = entry->last_step + 1 == cache->step ? entry->streak + 1 : 1;
    entry->last_step = cache->step;
    entry->used = ++cache->clock;
    entry->is_unused = false;
}

void tile_cache_put(struct tile_cache *cache, struct pager *pager, struct cached_tile *entry,
                    const char *memory)
{
    /* A tile that a step changes again and again, as in a loop, is written early only once. */
    bool is_first_change = entry->changed_step != cache->step;
    memcpy(cache->arena.memory + entry->offset, memory, entry->tile->bytes);
    note_use(cache, entry);
    entry->changed_step = cache->step;
    entry->is_dirty = true;
    if (entry->streak < STEADY_STEPS && is_first_change)
        start_transfer(cache, pager, entry, true);
}

void tile_cache_get(struct tile_cache *cache, struct cached_tile *entry, char *memory)
{
    memcpy(memory, cache->arena.memory + entry->offset, entry->tile->bytes);
    note_use(cache, entry);
}

void tile_cache_end_step(struct tile_cache *cache, struct ebb_report *report)
{
    for (struct cached_tile *entry = cache->first; entry; entry = entry->next) {
        cache->wasted_bytes += entry->is_unused ? entry->tile->bytes : 0;
        entry->is_unused = false;
    }
    report->paged_in_bytes += cache->read_bytes;
    report->paged_out_bytes += cache->written_bytes;
    report->wasted_read_bytes += cache->wasted_bytes;
    cache->read_bytes = cache->written_bytes = cache->wasted_bytes = 0;
    cache->step++;
}

void tile_cache_flush(struct tile_cache *cache, struct pager *pager)
{
    while (cache->first)
        evict(cache, pager, &cache->first);
    cache->read_bytes = cache->written_bytes = cache->wasted_bytes = 0;
}
