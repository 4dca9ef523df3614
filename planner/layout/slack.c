/* Spends the memory that a candidate leaves unused: on paging less, and on hiding its transfers. */
#include "planner/heap.h"
#include "planner/layout/usage.h"

#include <math.h>

/* Transfers are given this many times what they take, since reads and writes share the queue. */
#define PADDING_MARGIN 1.3
#define WIDE_PADDING_MARGIN 2.0

ebb_status layout_live_bytes(const struct layout *layout, uint64_t *bytes)
{
    struct usage usage;
    if (!usage_init(&usage, layout))
        return EBB_NO_MEMORY;
    *bytes = usage_peak(&usage);
    free(usage.nodes);
    return EBB_OK;
}

/*
 * The runs between a loaded live range and the one before it. They form two intervals if they cross
 * the step's boundary.
 */
static void gap_before(const struct layout *layout, const struct live_range *range,
                       struct usage_query gap[2])
{
    uint32_t start = layout->live_ranges.items[range->previous].used.last + 1,
             end = range->used.first;
    gap[0] = (struct usage_query){start, start <= end ? end : layout_length(layout), false};
    gap[1] = (struct usage_query){0, start <= end ? 0 : end, false};
}

/*
 * Cancels the paging of gaps that fit, first those that save the most storage time for the memory
 * that they take.
 */
static bool keep_gaps(struct layout *layout, struct usage *usage, struct heap *gaps,
                      uint64_t limit_bytes)
{
    struct usage_query gap[2];
    for (uint32_t i = 0; i < layout->live_ranges.count; i++) {
        const struct live_range *range = &layout->live_ranges.items[i];
        if (!range->loaded)
            continue;
        uint64_t bytes = live_range_bytes(layout, range);
        double seconds = read_seconds(layout->problem, bytes);
        if (layout->live_ranges.items[range->previous].written)
            seconds += write_seconds(layout->problem, bytes);
        gap_before(layout, range, gap);
        heap_set(gaps, i, (double)bytes * (gap[0].end - gap[0].start + gap[1].end) / seconds);
    }
    bool kept_any = false;
    while (gaps->count) {
        const struct live_range *range = &layout->live_ranges.items[heap_pop(gaps)];
        uint64_t bytes = live_range_bytes(layout, range);
        gap_before(layout, range, gap);
        if (usage_find_full(usage, gap[0], bytes, limit_bytes) != NONE ||
            usage_find_full(usage, gap[1], bytes, limit_bytes) != NONE)
            continue;
        usage_add(usage, gap[0].start, gap[0].end, bytes);
        usage_add(usage, gap[1].start, gap[1].end, bytes);
        layout->candidate->loads.items[range->load] = false;
        kept_any = true;
    }
    return kept_any;
}

ebb_status layout_keep_what_fits(struct layout *layout, uint64_t limit_bytes)
{
    if (!layout_has_transfers(layout))
        return EBB_OK;
    struct usage usage;
    struct heap gaps = {0};
    bool allocated = usage_init(&usage, layout) && heap_init(&gaps, layout->live_ranges.count);
    bool changed = allocated && keep_gaps(layout, &usage, &gaps, limit_bytes);
    free(usage.nodes);
    heap_free(&gaps);
    if (!allocated)
        return EBB_NO_MEMORY;
    return changed ? layout_find_live_ranges(layout) : EBB_OK;
}

struct padder {
    struct layout *layout;
    uint64_t budget_bytes;
    struct usage usage;
    double *starts;   /* of each run and of the step's end, if nothing stalls */
    uint32_t *writes; /* the written live ranges, in order of last use */
    uint32_t write_count;
};

/* The last run that starts by `seconds`, or the first run. */
static uint32_t run_at(const struct padder *padder, double seconds)
{
    uint32_t low = 0, high = layout_length(padder->layout) - 1;
    while (low < high) {
        uint32_t middle = (low + high + 1) / 2;
        if (padder->starts[middle] <= seconds)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* For each read the latest start at which none is late, and for each write the earliest end. */
static void find_wishes(const struct padder *padder, struct span *wishes)
{
    const struct layout *layout = padder->layout;
    double margin = layout->options.wide_padding ? WIDE_PADDING_MARGIN : PADDING_MARGIN;
    double queue_seconds = INFINITY;
    for (size_t i = layout->live_ranges.count; i-- > 0;) {
        const struct live_range *range = &layout->live_ranges.items[i];
        if (!range->loaded)
            continue;
        queue_seconds = MIN(queue_seconds, padder->starts[range->used.first]) -
                        margin * read_seconds(layout->problem, live_range_bytes(layout, range));
        wishes[i].first = run_at(padder, queue_seconds);
    }
    queue_seconds = 0;
    for (uint32_t i = 0; i < padder->write_count; i++) {
        const struct live_range *range = &layout->live_ranges.items[padder->writes[i]];
        queue_seconds = MAX(queue_seconds, padder->starts[range->final_from]) +
                        margin * write_seconds(layout->problem, live_range_bytes(layout, range));
        wishes[padder->writes[i]].last = run_at(padder, queue_seconds);
    }
}

static void pad_read(struct padder *padder, struct live_range *range, uint32_t wish, double reach)
{
    const struct layout *layout = padder->layout;
    uint64_t bytes = live_range_bytes(layout, range);
    uint32_t start = run_at(padder, padder->starts[range->used.first] -
                                        reach * read_seconds(layout->problem, bytes));
    uint32_t gone = layout->live_ranges.items[range->previous].used.last + 1;
    start = MAX(MAX(start, wish), gone <= range->used.first ? gone : 0);
    struct usage_query runs = {start, range->padded.first, true};
    uint32_t full = usage_find_full(&padder->usage, runs, bytes, padder->budget_bytes);
    runs.start = full == NONE ? start : full + 1;
    usage_add(&padder->usage, runs.start, runs.end, bytes);
    range->padded.first = MIN(runs.start, runs.end);
}

static void pad_write(struct padder *padder, struct live_range *range, uint32_t wish, double reach)
{
    uint64_t bytes = live_range_bytes(padder->layout, range);
    uint32_t last = run_at(padder, padder->starts[range->used.last + 1] +
                                       reach * write_seconds(padder->layout->problem, bytes));
    struct usage_query runs = {range->padded.last + 1, MIN(last, wish) + 1, false};
    uint32_t full = usage_find_full(&padder->usage, runs, bytes, padder->budget_bytes);
    runs.end = MIN(runs.end, full);
    usage_add(&padder->usage, runs.start, runs.end, bytes);
    range->padded.last = MAX(runs.start, runs.end) - 1;
}

/*
 * Pads in rounds, each of which allows more, so that reads cannot take all the spare memory from
 * writes, or writes from reads.
 */
static void grant_wishes(struct padder *padder, const struct span *wishes)
{
    static const double reaches[] = {2, 12, 1e9}; /* in multiples of the transfer's own time */
    struct live_range *ranges = padder->layout->live_ranges.items;
    for (size_t round = 0; round < COUNT_OF(reaches); round++) {
        for (uint32_t i = 0; i < padder->layout->live_ranges.count; i++)
            if (ranges[i].loaded && wishes[i].first < ranges[i].padded.first)
                pad_read(padder, &ranges[i], wishes[i].first, reaches[round]);
        for (uint32_t i = padder->write_count; i-- > 0;) {
            uint32_t index = padder->writes[i];
            if (wishes[index].last > ranges[index].padded.last)
                pad_write(padder, &ranges[index], wishes[index].last, reaches[round]);
        }
    }
}

static bool order_writes(struct padder *padder)
{
    const struct layout *layout = padder->layout;
    struct heap order;
    bool allocated = heap_init(&order, layout->live_ranges.count);
    for (uint32_t i = 0; allocated && i < layout->live_ranges.count; i++)
        if (layout->live_ranges.items[i].written)
            heap_set(&order, i, layout->live_ranges.items[i].used.last);
    while (order.count)
        padder->writes[padder->write_count++] = heap_pop(&order);
    heap_free(&order);
    return allocated;
}

ebb_status layout_pad(struct layout *layout, uint64_t budget_bytes)
{
    if (!layout_has_transfers(layout))
        return EBB_OK;
    struct padder padder = {
        .layout = layout,
        .budget_bytes = budget_bytes,
        .starts = NEW_ARRAY(double, layout_length(layout)),
        .writes = NEW_ARRAY(uint32_t, layout->live_ranges.count),
    };
    struct span *wishes = NEW_ARRAY(struct span, layout->live_ranges.count);
    bool allocated = padder.starts && padder.writes && wishes && order_writes(&padder) &&
                     usage_init(&padder.usage, layout);
    if (allocated) {
        for (uint32_t run = 0; run < layout->candidate->runs.count; run++)
            padder.starts[run + 1] =
                padder.starts[run] +
                layout->problem->tasks.items[layout->candidate->runs.items[run]].seconds;
        find_wishes(&padder, wishes);
        grant_wishes(&padder, wishes);
    }
    free(wishes);
    free(padder.starts);
    free(padder.writes);
    free(padder.usage.nodes);
    return allocated ? EBB_OK : EBB_NO_MEMORY;
}
