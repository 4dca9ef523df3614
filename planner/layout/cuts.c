/*
 * Pages more tensors, to make room for live ranges that were placed beyond the budget. Such a range
 * is cut into shorter ones. A range of a single run cannot be cut, so its bytes are recorded as a
 * deficit at that run. Other tensors that are unused at that run are then paged out, those with the
 * longest gaps first, until the deficit is covered.
 */
#include "planner/layout/usage.h"

struct last_use {
    uint32_t range, run; /* the run is NONE before the first */
};

struct gap {
    uint32_t range;
    uint32_t start, end; /* the runs in between */
    bool wraps;          /* it began in the previous step */
};

struct cutter {
    struct layout *layout;
    uint64_t budget_bytes;
    struct last_use *uses; /* by tensor */
    unsigned severity;
    struct usage deficit;
    uint32_t least_runs; /* shorter gaps are not paged to cover a deficit */
};

typedef bool gap_test(struct cutter *cutter, struct gap gap);

/* Visits each gap in which a tensor is kept in the arena, and pages it if it passes the test. */
static void cut_where(struct cutter *cutter, gap_test *test)
{
    const struct layout *layout = cutter->layout;
    const ebb_problem *problem = layout->problem;
    const struct live_range *ranges = layout->live_ranges.items;
    bool *load = layout->candidate->loads.items;
    for (uint32_t run = 0, next = 0; run < layout->candidate->runs.count; run++) {
        for (; next < layout->live_ranges.count && ranges[next].used.first == run; next++)
            cutter->uses[ranges[next].tensor] =
                (struct last_use){next, ranges[next].on_entry ? NONE : run};
        uint32_t task = layout->candidate->runs.items[run];
        for (uint32_t i = 0; i < problem->tasks.items[task].read_count; i++, load++) {
            uint32_t id = task_read(problem, task, i);
            struct last_use *use = &cutter->uses[id];
            bool wraps = use->run == NONE;
            if (!*load && bytes_of(problem, id) > 0)
                *load =
                    test(cutter, (struct gap){use->range, wraps ? 0 : use->run + 1, run, wraps});
            use->run = run;
        }
        for (uint32_t i = 0; i < problem->tasks.items[task].write_count; i++) {
            uint32_t id = task_write(problem, task, i), old = problem->tensors.items[id].replaces;
            if (old != NONE)
                cutter->uses[id] = cutter->uses[old];
        }
    }
}

static bool overflows(const struct cutter *cutter, const struct live_range *range)
{
    return range->offset + live_range_bytes(cutter->layout, range) > cutter->budget_bytes;
}

/*
 * Divides a live range that exceeds the budget into 2^severity equal parts, and selects the gaps
 * that cross from one part to another.
 */
static bool divides_own_range(struct cutter *cutter, struct gap gap)
{
    const struct live_range *range = &cutter->layout->live_ranges.items[gap.range];
    if (!overflows(cutter, range) || gap.wraps)
        return overflows(cutter, range);
    uint32_t part_runs = ((range->used.last - range->used.first) >> cutter->severity) + 1;
    return (gap.start - 1 - range->used.first) / part_runs !=
           (gap.end - range->used.first) / part_runs;
}

static bool has_deficit(const struct cutter *cutter, uint32_t start, uint32_t end)
{
    return usage_find_full(&cutter->deficit, (struct usage_query){start, end}, 0, 0) != NONE;
}

static bool covers_deficit(struct cutter *cutter, struct gap gap)
{
    if (gap.end - gap.start < cutter->least_runs || !has_deficit(cutter, gap.start, gap.end))
        return false;
    uint64_t bytes =
        live_range_bytes(cutter->layout, &cutter->layout->live_ranges.items[gap.range]);
    usage_add(&cutter->deficit, gap.start, gap.end, -(int64_t)bytes);
    return true;
}

/*
 * If a deficit is still left, the run's own operands are in the way. Paging the gaps next to the
 * run lets them take other addresses.
 */
static bool touches_deficit(struct cutter *cutter, struct gap gap)
{
    return gap.wraps ? has_deficit(cutter, 0, layout_length(cutter->layout))
                     : has_deficit(cutter, gap.start - 1, gap.end + 1);
}

static void cut(struct cutter *cutter)
{
    const struct layout *layout = cutter->layout;
    cut_where(cutter, divides_own_range);
    FOR_EACH (range, &layout->live_ranges)
        if (overflows(cutter, range) && range->used.first == range->used.last)
            usage_add(&cutter->deficit, range->used.first, range->used.last + 1,
                      (int64_t)(live_range_bytes(layout, range) << cutter->severity));
    uint32_t length = layout_length(layout);
    for (cutter->least_runs = length; cutter->least_runs > 1 && has_deficit(cutter, 0, length);) {
        cutter->least_runs = MAX(cutter->least_runs / 4, 1);
        cut_where(cutter, covers_deficit);
    }
    if (has_deficit(cutter, 0, length))
        cut_where(cutter, touches_deficit);
}

ebb_status layout_cut_overflow(struct layout *layout, uint64_t budget_bytes, unsigned severity)
{
    struct cutter cutter = {
        .layout = layout,
        .budget_bytes = budget_bytes,
        .uses = NEW_ARRAY(struct last_use, layout->problem->tensors.count),
        .severity = severity,
    };
    bool allocated = cutter.uses && usage_init_empty(&cutter.deficit, layout);
    if (allocated)
        cut(&cutter);
    free(cutter.uses);
    free(cutter.deficit.nodes);
    return allocated ? layout_find_live_ranges(layout) : EBB_NO_MEMORY;
}

ebb_status layout_cut_all(struct layout *layout)
{
    bool *load = layout->candidate->loads.items;
    FOR_EACH (task, &layout->candidate->runs)
        for (uint32_t i = 0; i < layout->problem->tasks.items[*task].read_count; i++)
            *load++ = bytes_of(layout->problem, task_read(layout->problem, *task, i)) > 0;
    return layout_find_live_ranges(layout);
}
