/*
 * Gives each stay the lowest address that is free for all its time. Padding is respected while the
 * budget allows: a stay first gives up its own, then takes that of others.
 */
#include "base/random.h"
#include "planner/heap.h"
#include "planner/layout/occupancy.h"

#include <math.h>

struct placer {
    struct layout *layout;
    uint64_t budget_bytes;
    struct occupancy *used;
    struct occupancy *padded; /* NULL if there are no transfers */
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

static uint64_t choose_offset(const struct placer *placer, const struct stay *stay)
{
    uint64_t bytes = stay_bytes(placer->layout, stay), budget_bytes = placer->budget_bytes;
    struct tenancy used = tenancy_of(placer->layout, stay, false);
    if (placer->padded) {
        struct tenancy padded = tenancy_of(placer->layout, stay, true);
        uint64_t offset = occupancy_find(placer->padded, &padded, bytes, budget_bytes);
        if (offset + bytes > budget_bytes)
            offset = occupancy_find(placer->padded, &used, bytes, budget_bytes);
        if (offset + bytes <= budget_bytes)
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

static bool place_all(struct placer *placer, struct heap *queue, unsigned order)
{
    struct layout *layout = placer->layout;
    for (uint32_t i = 0; i < layout->stays.count; i++) {
        const struct stay *stay = &layout->stays.items[i];
        if (stay_bytes(layout, stay) > 0 && (stay->on_entry || !stay->on_exit))
            heap_set(queue, i, -urgency(layout, stay, order));
    }
    layout->peak_bytes = 0;
    while (queue->count) {
        struct stay *stay = &layout->stays.items[heap_pop(queue)];
        struct stay *partner = partner_of(layout, stay);
        uint64_t offset = choose_offset(placer, stay);
        if (!settle(placer, stay, offset) || (partner && !settle(placer, partner, offset)))
            return false;
    }
    return true;
}

ebb_status layout_place(struct layout *layout, uint64_t budget_bytes, unsigned order)
{
    bool has_padding = layout_has_transfers(layout);
    struct placer placer = {layout, budget_bytes, occupancy_create(layout),
                            has_padding ? occupancy_create(layout) : NULL};
    struct heap queue;
    bool placed = heap_init(&queue, layout->stays.count) && placer.used &&
                  (placer.padded || !has_padding) && place_all(&placer, &queue, order);
    heap_free(&queue);
    occupancy_destroy(placer.used);
    occupancy_destroy(placer.padded);
    return placed ? EBB_OK : EBB_NO_MEMORY;
}
