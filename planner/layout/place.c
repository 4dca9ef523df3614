/*
 * Gives each live range the lowest address that is free for its whole length. Padding is respected
 * as long as it leaves room for the ranges that are yet to be placed. Otherwise a range first
 * shortens its own padding, in steps, and then overlaps the padding of others.
 */
#include "base/random.h"
#include "planner/heap.h"
#include "planner/layout/occupancy.h"
#include "planner/layout/usage.h"

#include <math.h>

/* A live range that finds no room for its padding asks again for a third of it, this many times. */
#define PADDING_RETRIES 2

#define LONG_FRACTION 512 /* of the step */
#define SMALL_BYTES (64 * KIB)

struct placer {
    struct layout *layout;
    uint64_t budget_bytes;
    struct occupancy *used;
    struct occupancy *padded; /* NULL if there are no transfers */
    /* With `padded`: the bytes of the ranges placed after those of the current size. */
    struct usage later;
};

/* The live range that shares this one's address across the step's boundary, or NULL. */
static struct live_range *partner_of(const struct layout *layout, const struct live_range *range)
{
    return range->on_entry && !range->on_exit ? &layout->live_ranges.items[range->previous] : NULL;
}

static struct tenancy tenancy_of(const struct layout *layout, const struct live_range *range,
                                 bool padded)
{
    struct tenancy tenancy = {{padded ? range->padded : range->used}, 1};
    const struct live_range *partner = partner_of(layout, range);
    if (partner)
        tenancy.spans[tenancy.count++] = padded ? partner->padded : partner->used;
    return tenancy;
}

static double runs_of(struct tenancy tenancy)
{
    double runs = 0;
    for (uint32_t i = 0; i < tenancy.count; i++)
        runs += tenancy.spans[i].last - tenancy.spans[i].first + 1;
    return runs;
}

/*
 * Paging keeps the arena full throughout, so a long range that is placed late finds no address free
 * from end to end, however small it is. Its size is therefore weighted by its length, which is
 * rounded down to a power of two so that similar tiles are placed together.
 */
static double weighted_bytes(const struct layout *layout, const struct live_range *range)
{
    double bytes = (double)live_range_bytes(layout, range);
    if (!layout_has_transfers(layout) || layout->options.size_alone)
        return bytes;
    return bytes * sqrt(sqrt(ldexp(1, ilogb(runs_of(tenancy_of(layout, range, false))))));
}

/* Small ranges that last would split every free stretch above them, so they go lowest. */
static double sliced_urgency(const struct layout *layout, const struct live_range *range,
                             unsigned order)
{
    double bytes = (double)live_range_bytes(layout, range), length = layout_length(layout);
    double runs = runs_of(tenancy_of(layout, range, false));
    bool is_long = runs > length / LONG_FRACTION;
    if (is_long && bytes < SMALL_BYTES)
        return 0x1p100 * runs;
    if (order == BY_FOURTH_ROOT || order == BY_SQUARE_ROOT)
        return bytes * pow(ldexp(1, ilogb(runs)), order == BY_FOURTH_ROOT ? 0.25 : 0.5);
    if (!is_long)
        return bytes;
    return 0x1p44 * (order == LONG_IN_TURN ? length - range->used.first : bytes + 1);
}

static double urgency(const struct layout *layout, const struct live_range *range, unsigned order)
{
    if (range->on_entry && range->on_exit)
        return INFINITY;
    if (order >= BY_FOURTH_ROOT)
        return sliced_urgency(layout, range, order);
    if (order >= STANDARD_ORDERS)
        return random_uniform(order, (uint64_t)(range - layout->live_ranges.items));
    if (order == LARGEST_FIRST)
        return weighted_bytes(layout, range);
    double runs = runs_of(tenancy_of(layout, range, true));
    return order == LONGEST_FIRST ? runs : (double)live_range_bytes(layout, range) * runs;
}

static bool leaves_room(const struct placer *placer, const struct tenancy *tenancy, uint64_t end)
{
    for (uint32_t i = 0; i < tenancy->count; i++) {
        struct usage_query runs = {tenancy->spans[i].first, tenancy->spans[i].last + 1};
        if (usage_find_full(&placer->later, runs, end, placer->budget_bytes) != NONE)
            return false;
    }
    return true;
}

/* Cuts the padding to a third. False if none is left. */
static bool shorten(struct tenancy *padded, const struct tenancy *used)
{
    for (uint32_t i = 0; i < used->count; i++) {
        struct span *span = &padded->spans[i], core = used->spans[i];
        span->first = core.first - (core.first - span->first) / 3;
        span->last = core.last + (span->last - core.last) / 3;
    }
    return runs_of(*padded) > runs_of(*used);
}

static uint64_t choose_offset(const struct placer *placer, const struct live_range *range)
{
    uint64_t bytes = live_range_bytes(placer->layout, range), budget_bytes = placer->budget_bytes;
    struct tenancy used = tenancy_of(placer->layout, range, false);
    if (placer->padded) {
        struct tenancy padded = tenancy_of(placer->layout, range, true);
        bool has_padding = runs_of(padded) > runs_of(used);
        for (unsigned retry = 0; has_padding && retry <= PADDING_RETRIES; retry++) {
            uint64_t offset = occupancy_find(placer->padded, &padded, bytes, budget_bytes);
            if (leaves_room(placer, &used, offset + bytes))
                return offset;
            has_padding = shorten(&padded, &used);
        }
        uint64_t offset = occupancy_find(placer->padded, &used, bytes, budget_bytes);
        if (leaves_room(placer, &used, offset + bytes))
            return offset;
    }
    return occupancy_find(placer->used, &used, bytes, UINT64_MAX);
}

static bool settle(struct placer *placer, struct live_range *range, uint64_t offset)
{
    struct layout *layout = placer->layout;
    uint32_t index = (uint32_t)(range - layout->live_ranges.items);
    range->offset = offset;
    layout->peak_bytes = MAX(layout->peak_bytes, offset + live_range_bytes(layout, range));
    return occupancy_take(placer->used, index, range->used) &&
           (!placer->padded || occupancy_take(placer->padded, index, range->padded));
}

/* Returns the live ranges that need an address of their own, in order and ending with NONE; or
 * NULL. */
static uint32_t *sort_ranges(const struct layout *layout, unsigned order)
{
    struct heap queue;
    uint32_t *sorted = heap_init(&queue, layout->live_ranges.count)
                           ? NEW_ARRAY(uint32_t, layout->live_ranges.count)
                           : NULL;
    for (uint32_t i = 0; sorted && i < layout->live_ranges.count; i++) {
        const struct live_range *range = &layout->live_ranges.items[i];
        if (live_range_bytes(layout, range) > 0 && (range->on_entry || !range->on_exit))
            heap_set(&queue, i, -urgency(layout, range, order));
    }
    if (sorted) {
        uint32_t *next = sorted;
        while (queue.count)
            *next++ = heap_pop(&queue);
        *next = NONE;
    }
    heap_free(&queue);
    return sorted;
}

/* Subtracts from `later` the next live ranges that have one size, and returns the end of those. */
static const uint32_t *begin_size(struct placer *placer, const uint32_t *next)
{
    const struct layout *layout = placer->layout;
    const struct live_range *ranges = layout->live_ranges.items;
    uint64_t bytes = live_range_bytes(layout, &ranges[*next]);
    for (; *next != NONE && live_range_bytes(layout, &ranges[*next]) == bytes; next++) {
        struct tenancy used = tenancy_of(layout, &ranges[*next], false);
        for (uint32_t i = 0; i < used.count; i++)
            usage_add(&placer->later, used.spans[i].first, used.spans[i].last + 1, -(int64_t)bytes);
    }
    return next;
}

static bool place_all(struct placer *placer, const uint32_t *sorted)
{
    struct layout *layout = placer->layout;
    layout->peak_bytes = 0;
    for (const uint32_t *next = sorted, *size_end = sorted; *next != NONE; next++) {
        if (placer->padded && next == size_end)
            size_end = begin_size(placer, next);
        struct live_range *range = &layout->live_ranges.items[*next],
                          *partner = partner_of(layout, range);
        uint64_t offset = choose_offset(placer, range);
        if (!settle(placer, range, offset) || (partner && !settle(placer, partner, offset)))
            return false;
    }
    return true;
}

ebb_status layout_place(struct layout *layout, uint64_t budget_bytes, unsigned order)
{
    if (order == PACKED_ORDER)
        return layout_pack(layout, budget_bytes);
    uint32_t *sorted = sort_ranges(layout, order);
    struct placer placer = {layout, budget_bytes, occupancy_create(layout)};
    bool placed = sorted && placer.used;
    if (placed && layout_has_transfers(layout)) {
        placer.padded = occupancy_create(layout);
        placed = placer.padded && usage_init(&placer.later, layout);
    }
    placed = placed && place_all(&placer, sorted);
    free(sorted);
    free(placer.later.nodes);
    occupancy_destroy(placer.used);
    occupancy_destroy(placer.padded);
    return placed ? EBB_OK : EBB_NO_MEMORY;
}
