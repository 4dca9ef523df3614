/*
 * Pages more, to make room for stays that were placed beyond the budget. Such a stay is cut into
 * parts. One of a single run cannot be: its bytes become a debt at that run, which the longest gaps
 * of other tensors pay.
 */
#include "planner/layout/usage.h"

struct last_use {
    uint32_t stay, run; /* the run is NONE before the first */
};

struct gap {
    uint32_t stay;
    uint32_t start, end; /* the runs in between */
    bool wraps;          /* it began in the previous step */
};

struct cutter {
    struct layout *layout;
    uint64_t budget_bytes;
    struct last_use *uses; /* by tensor */
    unsigned severity;
    struct usage debt;
    uint32_t least_runs; /* of a gap that pays debt */
};

typedef bool gap_test(struct cutter *cutter, struct gap gap);

/* Pages each kept gap that passes the test. */
static void cut_where(struct cutter *cutter, gap_test *test)
{
    const struct layout *layout = cutter->layout;
    const ebb_problem *problem = layout->problem;
    const struct stay *stays = layout->stays.items;
    bool *load = layout->draft->loads.items;
    for (uint32_t run = 0, next = 0; run < layout->draft->runs.count; run++) {
        for (; next < layout->stays.count && stays[next].used.first == run; next++)
            cutter->uses[stays[next].tensor] =
                (struct last_use){next, stays[next].on_entry ? NONE : run};
        uint32_t task = layout->draft->runs.items[run];
        for (uint32_t i = 0; i < problem->tasks.items[task].read_count; i++, load++) {
            uint32_t id = task_read(problem, task, i);
            struct last_use *use = &cutter->uses[id];
            bool wraps = use->run == NONE;
            if (!*load && bytes_of(problem, id) > 0)
                *load = test(cutter, (struct gap){use->stay, wraps ? 0 : use->run + 1, run, wraps});
            use->run = run;
        }
        for (uint32_t i = 0; i < problem->tasks.items[task].write_count; i++) {
            uint32_t id = task_write(problem, task, i), old = problem->tensors.items[id].replaces;
            if (old != NONE)
                cutter->uses[id] = cutter->uses[old];
        }
    }
}

static bool overflows(const struct cutter *cutter, const struct stay *stay)
{
    return stay->offset + stay_bytes(cutter->layout, stay) > cutter->budget_bytes;
}

/* The stay's time is halved for each step of severity; a gap across a border goes. */
static bool divides_own_stay(struct cutter *cutter, struct gap gap)
{
    const struct stay *stay = &cutter->layout->stays.items[gap.stay];
    if (!overflows(cutter, stay) || gap.wraps)
        return overflows(cutter, stay);
    uint32_t part_runs = ((stay->used.last - stay->used.first) >> cutter->severity) + 1;
    return (gap.start - 1 - stay->used.first) / part_runs !=
           (gap.end - stay->used.first) / part_runs;
}

static bool has_debt(const struct cutter *cutter, uint32_t start, uint32_t end)
{
    return usage_find_full(&cutter->debt, (struct usage_query){start, end}, 0, 0) != NONE;
}

static bool pays_debt(struct cutter *cutter, struct gap gap)
{
    if (gap.end - gap.start < cutter->least_runs || !has_debt(cutter, gap.start, gap.end))
        return false;
    uint64_t bytes = stay_bytes(cutter->layout, &cutter->layout->stays.items[gap.stay]);
    usage_add(&cutter->debt, gap.start, gap.end, -(int64_t)bytes);
    return true;
}

/* Where debt is left, the run's own operands are in the way, and must be free to move. */
static bool touches_debt(struct cutter *cutter, struct gap gap)
{
    return gap.wraps ? has_debt(cutter, 0, layout_length(cutter->layout))
                     : has_debt(cutter, gap.start - 1, gap.end + 1);
}

static void cut(struct cutter *cutter)
{
    const struct layout *layout = cutter->layout;
    cut_where(cutter, divides_own_stay);
    FOR_EACH (stay, &layout->stays)
        if (overflows(cutter, stay) && stay->used.first == stay->used.last)
            usage_add(&cutter->debt, stay->used.first, stay->used.last + 1,
                      (int64_t)(stay_bytes(layout, stay) << cutter->severity));
    uint32_t length = layout_length(layout);
    for (cutter->least_runs = length; cutter->least_runs > 1 && has_debt(cutter, 0, length);) {
        cutter->least_runs = MAX(cutter->least_runs / 4, 1);
        cut_where(cutter, pays_debt);
    }
    if (has_debt(cutter, 0, length))
        cut_where(cutter, touches_debt);
}

ebb_status layout_cut_overflow(struct layout *layout, uint64_t budget_bytes, unsigned severity)
{
    struct cutter cutter = {
        .layout = layout,
        .budget_bytes = budget_bytes,
        .uses = NEW_ARRAY(struct last_use, layout->problem->tensors.count),
        .severity = severity,
    };
    bool allocated = cutter.uses && usage_init_empty(&cutter.debt, layout);
    if (allocated)
        cut(&cutter);
    free(cutter.uses);
    free(cutter.debt.nodes);
    return allocated ? layout_find_stays(layout) : EBB_NO_MEMORY;
}

ebb_status layout_cut_all(struct layout *layout)
{
    bool *load = layout->draft->loads.items;
    FOR_EACH (task, &layout->draft->runs)
        for (uint32_t i = 0; i < layout->problem->tasks.items[*task].read_count; i++)
            *load++ = bytes_of(layout->problem, task_read(layout->problem, *task, i)) > 0;
    return layout_find_stays(layout);
}
