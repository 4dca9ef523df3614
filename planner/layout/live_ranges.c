/* Finds the live ranges of a candidate, and which of them must be written to storage. */
#include "planner/layout/layout.h"

struct whereabouts {
    uint32_t range;       /* the latest that held the tensor */
    uint32_t first_range; /* of a persistent tensor */
    bool stored;
};

/* Appends a live range and returns its index. The caller has reserved room for it. */
static uint32_t begin_range(struct layout *layout, uint32_t tensor, uint32_t run)
{
    layout->live_ranges.items[layout->live_ranges.count] = (struct live_range){
        .tensor = tensor,
        .final_tensor = tensor,
        .used = {run, run},
        .final_from = run + 1,
        .previous = NONE,
    };
    return (uint32_t)layout->live_ranges.count++;
}

/*
 * Counts the live ranges, or gives SIZE_MAX if there are too many of them or too many writes.
 * Leaves `stored` set on the persistent tensors that start the step on storage.
 */
static size_t survey(const struct layout *layout, struct whereabouts *tensors)
{
    const ebb_problem *problem = layout->problem;
    const bool *load = layout->candidate->loads.items;
    size_t count = 0, writes = 0;
    FOR_EACH (task, &layout->candidate->runs) {
        for (uint32_t i = 0; i < problem->tasks.items[*task].read_count; i++, load++) {
            struct whereabouts *tensor = &tensors[task_read(problem, *task, i)];
            if (tensor->range == NONE)
                tensor->stored = *load;
            tensor->range = 0;
            count += *load;
        }
        writes += problem->tasks.items[*task].write_count;
        for (uint32_t i = 0; i < problem->tasks.items[*task].write_count; i++)
            count += problem->tensors.items[task_write(problem, *task, i)].replaces == NONE;
    }
    for (uint32_t id = 0; id < problem->tensors.count; id++) {
        bool persistent = problem->tensors.items[id].home == id && bytes_of(problem, id) > 0;
        bool at_home = tensors[id].range == NONE ? layout->paging : tensors[id].stored;
        tensors[id] = (struct whereabouts){NONE, NONE, persistent && at_home};
        count += persistent && !at_home;
    }
    return MAX(count, writes) > layout_range_limit(layout) ? SIZE_MAX : count;
}

static void enter(struct layout *layout, struct whereabouts *tensors)
{
    const ebb_problem *problem = layout->problem;
    for (uint32_t id = 0; id < problem->tensors.count; id++) {
        const struct problem_tensor *tensor = &problem->tensors.items[id];
        if (tensor->home != id || tensor->bytes == 0 || tensors[id].stored)
            continue;
        uint32_t range = begin_range(layout, id, 0);
        layout->live_ranges.items[range].on_entry = true;
        layout->live_ranges.items[range].final_from = 0;
        tensors[id] = (struct whereabouts){range, range, .stored = tensor->last_version == id};
    }
}

static void store(struct layout *layout, struct whereabouts *tensor)
{
    if (tensor->stored)
        return;
    struct live_range *range = &layout->live_ranges.items[tensor->range];
    tensor->stored = range->written = true;
    timeline_transfer(&layout->least, layout->problem, live_range_bytes(layout, range), true);
}

static void note_load(struct layout *layout, struct whereabouts *tensor, uint32_t id, uint32_t run,
                      uint32_t load)
{
    store(layout, tensor);
    uint32_t index = begin_range(layout, id, run);
    struct live_range *range = &layout->live_ranges.items[index];
    range->loaded = true;
    range->load = load;
    range->previous = tensor->range;
    if (tensor->range == NONE)
        tensor->first_range = index;
    tensor->range = index;
    timeline_transfer(&layout->least, layout->problem, live_range_bytes(layout, range), false);
}

static void note_write(struct layout *layout, struct whereabouts *tensors, uint32_t id,
                       uint32_t run)
{
    uint32_t old = layout->problem->tensors.items[id].replaces;
    if (old == NONE) {
        tensors[id].range = begin_range(layout, id, run);
    } else if (tensors[old].range != NONE) {
        tensors[id].range = tensors[old].range;
        layout->live_ranges.items[tensors[id].range].final_tensor = id;
        layout->live_ranges.items[tensors[id].range].final_from = run + 1;
    }
}

static void leave(struct layout *layout, struct whereabouts *tensors)
{
    const ebb_problem *problem = layout->problem;
    for (uint32_t id = 0; id < problem->tensors.count; id++) {
        if (tensors[id].first_range == NONE)
            continue;
        struct whereabouts *last = &tensors[problem->tensors.items[id].last_version];
        struct live_range *first = &layout->live_ranges.items[tensors[id].first_range];
        first->previous = last->range;
        if (first->on_entry) {
            layout->live_ranges.items[last->range].on_exit = true;
            layout->live_ranges.items[last->range].used.last = layout_length(layout) - 1;
        } else {
            store(layout, last);
        }
    }
}

static void trace(struct layout *layout, struct whereabouts *tensors)
{
    const ebb_problem *problem = layout->problem;
    enter(layout, tensors);
    uint32_t load = 0;
    for (uint32_t run = 0; run < layout->candidate->runs.count; run++) {
        uint32_t task = layout->candidate->runs.items[run];
        for (uint32_t i = 0; i < problem->tasks.items[task].read_count; i++, load++) {
            uint32_t id = task_read(problem, task, i);
            if (layout->candidate->loads.items[load])
                note_load(layout, &tensors[id], id, run, load);
            else if (tensors[id].range != NONE)
                layout->live_ranges.items[tensors[id].range].used.last = run;
        }
        for (uint32_t i = 0; i < problem->tasks.items[task].write_count; i++)
            note_write(layout, tensors, task_write(problem, task, i), run);
        timeline_compute(&layout->least, problem->tasks.items[task].seconds);
    }
    leave(layout, tensors);
    FOR_EACH (range, &layout->live_ranges)
        range->padded = range->used;
    layout->least.seconds = MAX(layout->least.cpu_seconds, layout->least.storage_seconds);
}

ebb_status layout_find_live_ranges(struct layout *layout)
{
    const ebb_problem *problem = layout->problem;
    struct whereabouts *tensors = NEW_ARRAY(struct whereabouts, problem->tensors.count);
    if (!tensors)
        return EBB_NO_MEMORY;
    for (uint32_t id = 0; id < problem->tensors.count; id++)
        tensors[id].range = NONE;
    size_t count = survey(layout, tensors);
    vector_free(&layout->live_ranges);
    layout->least = (struct timeline){0};
    ebb_status status = EBB_OK;
    if (count == SIZE_MAX)
        status = EBB_NO_PLAN;
    else if (!vector_reserve(&layout->live_ranges, count + 1))
        status = EBB_NO_MEMORY;
    else
        trace(layout, tensors);
    free(tensors);
    return status;
}
