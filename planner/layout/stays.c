/* Finds the stays of a draft, and which of them must be written to storage. */
#include "planner/layout/layout.h"

struct whereabouts {
    uint32_t stay;       /* the latest that held the tensor */
    uint32_t first_stay; /* of a persistent tensor */
    bool stored;
};

/* The index of the new stay, for which there is room. */
static uint32_t begin_stay(struct layout *layout, uint32_t tensor, uint32_t run)
{
    layout->stays.items[layout->stays.count] = (struct stay){
        .tensor = tensor,
        .final_tensor = tensor,
        .used = {run, run},
        .final_from = run + 1,
        .previous = NONE,
    };
    return (uint32_t)layout->stays.count++;
}

/*
 * Counts the stays, or gives SIZE_MAX if there are too many or too many writes. Leaves `stored` set
 * on the persistent tensors that start at home.
 */
static size_t survey(const struct layout *layout, struct whereabouts *tensors)
{
    const ebb_problem *problem = layout->problem;
    const bool *load = layout->draft->loads.items;
    size_t count = 0, writes = 0;
    FOR_EACH (task, &layout->draft->runs) {
        for (uint32_t i = 0; i < problem->tasks.items[*task].read_count; i++, load++) {
            struct whereabouts *tensor = &tensors[task_read(problem, *task, i)];
            if (tensor->stay == NONE)
                tensor->stored = *load;
            tensor->stay = 0;
            count += *load;
        }
        writes += problem->tasks.items[*task].write_count;
        for (uint32_t i = 0; i < problem->tasks.items[*task].write_count; i++)
            count += problem->tensors.items[task_write(problem, *task, i)].replaces == NONE;
    }
    for (uint32_t id = 0; id < problem->tensors.count; id++) {
        bool persistent = problem->tensors.items[id].home == id && bytes_of(problem, id) > 0;
        bool at_home = tensors[id].stay == NONE ? layout->paging : tensors[id].stored;
        tensors[id] = (struct whereabouts){NONE, NONE, persistent && at_home};
        count += persistent && !at_home;
    }
    return MAX(count, writes) > draft_stay_limit(problem->tensors.count, problem->reads.count)
               ? SIZE_MAX
               : count;
}

static void enter(struct layout *layout, struct whereabouts *tensors)
{
    const ebb_problem *problem = layout->problem;
    for (uint32_t id = 0; id < problem->tensors.count; id++) {
        const struct problem_tensor *tensor = &problem->tensors.items[id];
        if (tensor->home != id || tensor->bytes == 0 || tensors[id].stored)
            continue;
        uint32_t stay = begin_stay(layout, id, 0);
        layout->stays.items[stay].on_entry = true;
        layout->stays.items[stay].final_from = 0;
        tensors[id] = (struct whereabouts){stay, stay, .stored = tensor->last_version == id};
    }
}

static void store(struct layout *layout, struct whereabouts *tensor)
{
    if (tensor->stored)
        return;
    struct stay *stay = &layout->stays.items[tensor->stay];
    tensor->stored = stay->written = true;
    timeline_transfer(&layout->least, layout->problem, stay_bytes(layout, stay), true);
}

static void note_load(struct layout *layout, struct whereabouts *tensor, uint32_t id, uint32_t run,
                      uint32_t load)
{
    store(layout, tensor);
    uint32_t index = begin_stay(layout, id, run);
    struct stay *stay = &layout->stays.items[index];
    stay->loaded = true;
    stay->load = load;
    stay->previous = tensor->stay;
    if (tensor->stay == NONE)
        tensor->first_stay = index;
    tensor->stay = index;
    timeline_transfer(&layout->least, layout->problem, stay_bytes(layout, stay), false);
}

static void note_write(struct layout *layout, struct whereabouts *tensors, uint32_t id,
                       uint32_t run)
{
    uint32_t old = layout->problem->tensors.items[id].replaces;
    if (old == NONE) {
        tensors[id].stay = begin_stay(layout, id, run);
    } else if (tensors[old].stay != NONE) {
        tensors[id].stay = tensors[old].stay;
        layout->stays.items[tensors[id].stay].final_tensor = id;
        layout->stays.items[tensors[id].stay].final_from = run + 1;
    }
}

static void leave(struct layout *layout, struct whereabouts *tensors)
{
    const ebb_problem *problem = layout->problem;
    for (uint32_t id = 0; id < problem->tensors.count; id++) {
        if (tensors[id].first_stay == NONE)
            continue;
        struct whereabouts *last = &tensors[problem->tensors.items[id].last_version];
        struct stay *first = &layout->stays.items[tensors[id].first_stay];
        first->previous = last->stay;
        if (first->on_entry) {
            layout->stays.items[last->stay].on_exit = true;
            layout->stays.items[last->stay].used.last = layout_length(layout) - 1;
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
    for (uint32_t run = 0; run < layout->draft->runs.count; run++) {
        uint32_t task = layout->draft->runs.items[run];
        for (uint32_t i = 0; i < problem->tasks.items[task].read_count; i++, load++) {
            uint32_t id = task_read(problem, task, i);
            if (layout->draft->loads.items[load])
                note_load(layout, &tensors[id], id, run, load);
            else if (tensors[id].stay != NONE)
                layout->stays.items[tensors[id].stay].used.last = run;
        }
        for (uint32_t i = 0; i < problem->tasks.items[task].write_count; i++)
            note_write(layout, tensors, task_write(problem, task, i), run);
        timeline_compute(&layout->least, problem->tasks.items[task].seconds);
    }
    leave(layout, tensors);
    FOR_EACH (stay, &layout->stays)
        stay->padded = stay->used;
    layout->least.seconds = MAX(layout->least.cpu_seconds, layout->least.storage_seconds);
}

ebb_status layout_find_stays(struct layout *layout)
{
    const ebb_problem *problem = layout->problem;
    struct whereabouts *tensors = NEW_ARRAY(struct whereabouts, problem->tensors.count);
    if (!tensors)
        return EBB_NO_MEMORY;
    for (uint32_t id = 0; id < problem->tensors.count; id++)
        tensors[id].stay = NONE;
    size_t count = survey(layout, tensors);
    vector_free(&layout->stays);
    layout->least = (struct timeline){0};
    ebb_status status = EBB_OK;
    if (count == SIZE_MAX)
        status = EBB_NO_PLAN;
    else if (!vector_reserve(&layout->stays, count + 1))
        status = EBB_NO_MEMORY;
    else
        trace(layout, tensors);
    free(tensors);
    return status;
}
