/*
 * Gives each stay the lowest address that is free for all its time. Padding is respected while that
 * leaves room for the smaller stays: a stay first gives up its own, then takes that of others.
 */
#include "base/random.h"
#include "planner/heap.h"
#include "planner/layout/occupancy.h"
#include "planner/layout/usage.h"

#include <math.h>

struct placer {
    struct layout *layout;
    uint64_t budget_bytes;
    struct occupancy *used;
    struct occupancy *padded; /* NULL if there are no transfers */
    struct usage later;       /* with `padded`: of the stays after those of the current size */
};

/* The stay that shares this one's address across the step's boundary, or NULL. */
static struct stay *partner_of(const struct layout *layout, const struct stay *stay)
{
    return stay->on_entry && !stay->on_exit ? &layout->stays.items[stay->previous] : NULL;
}

static struct tenancy tenancy_of(const struct layout *layout, const struct stay *stay, bool padded)
{
    struct tenancy tenancy = {{padded ? stay->padded : stay->used}, 1};
    const struct stay *partner = partner_of(layout, stay);
    if (partner)
        tenancy.spans[tenancy.count++] = padded ? partner->padded : partner->used;
    return tenancy;
}

static double urgency(const struct layout *layout, const struct stay *stay, unsigned order)
{
    if (stay->on_entry && stay->on_exit)
        return INFINITY;
    if (order >= STANDARD_ORDERS)
        return random_uniform(order, (uint64_t)(stay - layout->stays.items));
    struct tenancy tenancy = tenancy_of(layout, stay, true);
    double bytes = (double)stay_bytes(layout, stay), runs = 0;
    for (uint32_t i = 0; i < tenancy.count; i++)
        runs += tenancy.spans[i].last - tenancy.spans[i].first + 1;
    return order == LARGEST_FIRST ? bytes : order == LONGEST_FIRST ? runs : bytes * runs;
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

static uint64_t choose_offset(const struct placer *placer, const struct stay *stay)
{
    uint64_t bytes = stay_bytes(placer->layout, stay), budget_bytes = placer->budget_bytes;
    struct tenancy used = tenancy_of(placer->layout, stay, false);
    if (placer->padded) {
        struct tenancy padded = tenancy_of(placer->layout, stay, true);
        uint64_t offset = occupancy_find(placer->padded, &padded, bytes, budget_bytes);
        if (leaves_room(placer, &used, offset + bytes))
            return offset;
        offset = occupancy_find(placer->padded, &used, bytes, budget_bytes);
        if (leaves_room(placer, &used, offset + bytes))
            return offset;
    }
    return occupancy_find(placer->used, &used, bytes, UINT64_MAX);
}

static bool settle(struct placer *placer, struct stay *stay, uint64_t offset)
{
    struct layout *layout = placer->layout;
    uint32_t index = (uint32_t)(stay - layout->stays.items);
    stay->offset = offset;
    layout->peak_bytes = MAX(layout->peak_bytes, offset + stay_bytes(layout, stay));
    return occupancy_take(placer->used, index, stay->used) &&
           (!placer->padded || occupancy_take(placer->padded, index, stay->padded));
}

/* Returns the stays that need an address of their own, in order and ending with NONE; or NULL. */
static uint32_t *sort_stays(const struct layout *layout, unsigned order)
{
    struct heap queue;
    uint32_t *sorted =
        heap_init(&queue, layout->stays.count) ? NEW_ARRAY(uint32_t, layout->stays.count) : NULL;
    for (uint32_t i = 0; sorted && i < layout->stays.count; i++) {
        const struct stay *stay = &layout->stays.items[i];
        if (stay_bytes(layout, stay) > 0 && (stay->on_entry || !stay->on_exit))
            heap_set(&queue, i, -urgency(layout, stay, order));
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

/* Takes the stays of the next size out of `later`, and returns where they end. */
static const uint32_t *begin_size(struct placer *placer, const uint32_t *next)
{
    const struct layout *layout = placer->layout;
    const struct stay *stays = layout->stays.items;
    uint64_t bytes = stay_bytes(layout, &stays[*next]);
    for (; *next != NONE && stay_bytes(layout, &stays[*next]) == bytes; next++) {
        struct tenancy used = tenancy_of(layout, &stays[*next], false);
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
        struct stay *stay = &layout->stays.items[*next], *partner = partner_of(layout, stay);
        uint64_t offset = choose_offset(placer, stay);
        if (!settle(placer, stay, offset) || (partner && !settle(placer, partner, offset)))
            return false;
    }
    return true;
}

ebb_status layout_place(struct layout *layout, uint64_t budget_bytes, unsigned order)
{
    uint32_t *sorted = sort_stays(layout, order);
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
