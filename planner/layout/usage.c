/* A tree over runs. A node holds the largest value below it, less the largest below its parent. */
#include "planner/layout/usage.h"

static void usage_lift(struct usage *usage, uint32_t node)
{
    int64_t *children = &usage->nodes[2 * node], most = MAX(children[0], children[1]);
    children[0] -= most;
    children[1] -= most;
    usage->nodes[node] += most;
}

bool usage_init_empty(struct usage *usage, const struct layout *layout)
{
    usage->leaves = 2 * (uint32_t)floor_power_of_two(layout_length(layout));
    usage->nodes = NEW_ARRAY(int64_t, 2 * (size_t)usage->leaves);
    return usage->nodes;
}

bool usage_init(struct usage *usage, const struct layout *layout)
{
    if (!usage_init_empty(usage, layout))
        return false;
    int64_t *leaves = usage->nodes + usage->leaves;
    FOR_EACH (range, &layout->live_ranges) {
        leaves[range->used.first] += (int64_t)live_range_bytes(layout, range);
        leaves[range->used.last + 1] -= (int64_t)live_range_bytes(layout, range);
    }
    for (uint32_t i = 1; i < usage->leaves; i++)
        leaves[i] += leaves[i - 1];
    for (uint32_t node = usage->leaves - 1; node > 0; node--)
        usage_lift(usage, node);
    return true;
}

void usage_add(struct usage *usage, uint32_t start, uint32_t end, int64_t bytes)
{
    if (start >= end)
        return;
    uint32_t low = start + usage->leaves, high = end + usage->leaves;
    for (uint32_t left = low, right = high; left < right; left /= 2, right /= 2) {
        if (left & 1)
            usage->nodes[left++] += bytes;
        if (right & 1)
            usage->nodes[--right] += bytes;
    }
    for (low /= 2, high = (high - 1) / 2; low > 0; low /= 2, high /= 2) {
        usage_lift(usage, low);
        usage_lift(usage, high);
    }
}

static uint32_t find_below(const struct usage *usage, const struct usage_query *query,
                           uint32_t node, uint32_t start, uint32_t width, int64_t limit)
{
    limit -= usage->nodes[node];
    if (limit >= 0 || start >= query->end || start + width <= query->start)
        return NONE;
    if (width == 1)
        return start;
    uint32_t half = width / 2, side = query->from_end;
    uint32_t found = find_below(usage, query, 2 * node + side, start + side * half, half, limit);
    side = !side;
    return found != NONE
               ? found
               : find_below(usage, query, 2 * node + side, start + side * half, half, limit);
}

uint32_t usage_find_full(const struct usage *usage, struct usage_query query, uint64_t bytes,
                         uint64_t limit_bytes)
{
    if (query.start >= query.end)
        return NONE;
    return find_below(usage, &query, 1, 0, usage->leaves, (int64_t)limit_bytes - (int64_t)bytes);
}
