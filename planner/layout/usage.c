/* A tree over runs. A node holds the largest value below it, less the largest below its parent. */
#include "planner/layout/usage.h"

#include <math.h>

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

void usage_sum_notes(struct usage *usage)
{
    int64_t *leaves = usage->nodes + usage->leaves;
    for (uint32_t i = 1; i < usage->leaves; i++)
        leaves[i] += leaves[i - 1];
    for (uint32_t node = usage->leaves - 1; node > 0; node--)
        usage_lift(usage, node);
}

bool usage_init(struct usage *usage, const struct layout *layout)
{
    if (!usage_init_empty(usage, layout))
        return false;
    FOR_EACH (range, &layout->live_ranges)
        usage_note(usage, range->used.first, range->used.last + 1,
                   (int64_t)live_range_bytes(layout, range));
    usage_sum_notes(usage);
    return true;
}

uint64_t usage_at(const struct usage *usage, uint32_t run)
{
    int64_t bytes = 0;
    for (uint32_t node = usage->leaves + run; node > 0; node /= 2)
        bytes += usage->nodes[node];
    return (uint64_t)bytes;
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

struct excess_query {
    const int64_t *nodes;
    uint32_t start, end;
    int64_t bytes; /* the most that one run counts for */
    double sum, enough;
};

/* `excess` is that of the fullest run below the node, and is positive. */
static void sum_excess(struct excess_query *query, uint32_t node, uint32_t start, uint32_t width,
                       int64_t excess)
{
    if (width == 1) {
        query->sum += (double)MIN(excess, query->bytes);
        return;
    }
    uint32_t half = width / 2;
    int64_t left = excess + query->nodes[2 * node], right = excess + query->nodes[2 * node + 1];
    if (left > 0 && start + half > query->start)
        sum_excess(query, 2 * node, start, half, left);
    if (right > 0 && start + half < query->end && query->sum <= query->enough)
        sum_excess(query, 2 * node + 1, start + half, half, right);
}

double usage_added_excess(const struct usage *usage, uint32_t start, uint32_t end, int64_t bytes,
                          uint64_t limit_bytes, double enough)
{
    struct excess_query query = {usage->nodes, start, end, bytes < 0 ? -bytes : bytes,
                                 .enough = bytes < 0 ? INFINITY : enough};
    int64_t excess = usage->nodes[1] + MAX(bytes, 0) - (int64_t)limit_bytes;
    if (start < end && excess > 0)
        sum_excess(&query, 1, 0, usage->leaves, excess);
    return bytes < 0 ? -query.sum : query.sum;
}
