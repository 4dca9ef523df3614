/* Spends the memory that a draft leaves unused: on paging less, and on hiding its transfers. */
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

/* The runs between a loaded stay and the one before it: two ranges, if they cross the boundary. */
static void gap_before(const struct layout *layout, const struct stay *stay,
                       struct usage_query gap[2])
{
    uint32_t start = layout->stays.items[stay->previous].used.last + 1, end = stay->used.first;
    gap[0] = (struct usage_query){start, start <= end ? end : layout_length(layout), false};
    gap[1] = (struct usage_query){0, start <= end ? 0 : end, false};
}

/* Gaps are kept in order of the storage time that they save, for the room that they take. */
static bool keep_gaps(struct layout *layout, struct usage *usage, struct heap *gaps,
                      uint64_t limit_bytes)
{
    struct usage_query gap[2];
    for (uint32_t i = 0; i < layout->stays.count; i++) {
        const struct stay *stay = &layout->stays.items[i];
        if (!stay->loaded)
            continue;
        uint64_t bytes = stay_bytes(layout, stay);
        double seconds = read_seconds(layout->problem, bytes);
        if (layout->stays.items[stay->previous].written)
            seconds += write_seconds(layout->problem, bytes);
        gap_before(layout, stay, gap);
        heap_set(gaps, i, (double)bytes * (gap[0].end - gap[0].start + gap[1].end) / seconds);
    }
    bool kept_any = false;
    while (gaps->count) {
        const struct stay *stay = &layout->stays.items[heap_pop(gaps)];
        uint64_t bytes = stay_bytes(layout, stay);
        gap_before(layout, stay, gap);
        if (usage_find_full(usage, gap[0], bytes, limit_bytes) != NONE ||
            usage_find_full(usage, gap[1], bytes, limit_bytes) != NONE)
            continue;
        usage_add(usage, gap[0].start, gap[0].end, bytes);
        usage_add(usage, gap[1].start, gap[1].end, bytes);
        layout->draft->loads.items[stay->load] = false;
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
    bool allocated = usage_init(&usage, layout) && heap_init(&gaps, layout->stays.count);
    bool changed = allocated && keep_gaps(layout, &usage, &gaps, limit_bytes);
    free(usage.nodes);
    heap_free(&gaps);
    if (!allocated)
        return EBB_NO_MEMORY;
    return changed ? layout_find_stays(layout) : EBB_OK;
}

struct padder {
    struct layout *layout;
    uint64_t budget_bytes;
    struct usage usage;
    double *starts;   /* of each run and of the step's end, if nothing stalls */
    uint32_t *writes; /* the written stays, in order of last use */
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
    double margin = layout->manner.wide_padding ? WIDE_PADDING_MARGIN : PADDING_MARGIN;
    double queue_seconds = INFINITY;
    for (size_t i = layout->stays.count; i-- > 0;) {
        const struct stay *stay = &layout->stays.items[i];
        if (!stay->loaded)
            continue;
        queue_seconds = MIN(queue_seconds, padder->starts[stay->used.first]) -
                        margin * read_seconds(layout->problem, stay_bytes(layout, stay));
        wishes[i].first = run_at(padder, queue_seconds);
    }
    queue_seconds = 0;
    for (uint32_t i = 0; i < padder->write_count; i++) {
        const struct stay *stay = &layout->stays.items[padder->writes[i]];
        queue_seconds = MAX(queue_seconds, padder->starts[stay->final_from]) +
                        margin * write_seconds(layout->problem, stay_bytes(layout, stay));
        wishes[padder->writes[i]].last = run_at(padder, queue_seconds);
    }
}

static void pad_read(struct padder *padder, struct stay *stay, uint32_t wish, double reach)
{
    const struct layout *layout = padder->layout;
    uint64_t bytes = stay_bytes(layout, stay);
    uint32_t start = run_at(padder, padder->starts[stay->used.first] -
                                        reach * read_seconds(layout->problem, bytes));
    uint32_t gone = layout->stays.items[stay->previous].used.last + 1;
    start = MAX(MAX(start, wish), gone <= stay->used.first ? gone : 0);
    struct usage_query range = {start, stay->padded.first, true};
    uint32_t full = usage_find_full(&padder->usage, range, bytes, padder->budget_bytes);
    range.start = full == NONE ? start : full + 1;
    usage_add(&padder->usage, range.start, range.end, bytes);
    stay->padded.first = MIN(range.start, range.end);
}

static void pad_write(struct padder *padder, struct stay *stay, uint32_t wish, double reach)
{
    uint64_t bytes = stay_bytes(padder->layout, stay);
    uint32_t last = run_at(padder, padder->starts[stay->used.last + 1] +
                                       reach * write_seconds(padder->layout->problem, bytes));
    struct usage_query range = {stay->padded.last + 1, MIN(last, wish) + 1, false};
    uint32_t full = usage_find_full(&padder->usage, range, bytes, padder->budget_bytes);
    range.end = MIN(range.end, full);
    usage_add(&padder->usage, range.start, range.end, bytes);
    stay->padded.last = MAX(range.start, range.end) - 1;
}

/* In rounds of growing reach, so that a long queue one way does not starve the other. */
static void grant_wishes(struct padder *padder, const struct span *wishes)
{
    static const double reaches[] = {2, 12, 1e9}; /* in multiples of the transfer's own time */
    struct stay *stays = padder->layout->stays.items;
    for (size_t round = 0; round < COUNT_OF(reaches); round++) {
        for (uint32_t i = 0; i < padder->layout->stays.count; i++)
            if (stays[i].loaded && wishes[i].first < stays[i].padded.first)
                pad_read(padder, &stays[i], wishes[i].first, reaches[round]);
        for (uint32_t i = padder->write_count; i-- > 0;) {
            uint32_t index = padder->writes[i];
            if (wishes[index].last > stays[index].padded.last)
                pad_write(padder, &stays[index], wishes[index].last, reaches[round]);
        }
    }
}

static bool order_writes(struct padder *padder)
{
    const struct layout *layout = padder->layout;
    struct heap order;
    bool allocated = heap_init(&order, layout->stays.count);
    for (uint32_t i = 0; allocated && i < layout->stays.count; i++)
        if (layout->stays.items[i].written)
            heap_set(&order, i, layout->stays.items[i].used.last);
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
        .writes = NEW_ARRAY(uint32_t, layout->stays.count),
    };
    struct span *wishes = NEW_ARRAY(struct span, layout->stays.count);
    bool allocated = padder.starts && padder.writes && wishes && order_writes(&padder) &&
                     usage_init(&padder.usage, layout);
    if (allocated) {
        for (uint32_t run = 0; run < layout->draft->runs.count; run++)
            padder.starts[run + 1] =
                padder.starts[run] +
                layout->problem->tasks.items[layout->draft->runs.items[run]].seconds;
        find_wishes(&padder, wishes);
        grant_wishes(&padder, wishes);
    }
    free(wishes);
    free(padder.starts);
    free(padder.writes);
    free(padder.usage.nodes);
    return allocated ? EBB_OK : EBB_NO_MEMORY;
}
