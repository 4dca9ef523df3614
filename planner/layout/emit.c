/*
 * Turns placed live ranges into actions. A read may start once its addresses are vacant, and a
 * write once its tensor is computed. Transfers are queued earliest deadline first, and only as many
 * as keep the storage busy. A write is awaited only when another tensor needs its addresses.
 */
#include "planner/heap.h"
#include "planner/layout/layout.h"
#include "planner/plan.h"

#include <string.h>

/* How many reads, each waiting for a write, are passed over to find one that can start. */
#define MAX_PASSED_OVER 8

enum progress { WAITING, READING, SETTLED, WRITING, GONE };

struct range_state {
    double transfer_end_seconds;
    uint32_t vacant_from;   /* the run before which its read may start */
    uint32_t write_due;     /* the run before which its write should end */
    uint32_t first_blocker; /* in `blockers`; its entries end where the next range's begin */
    uint32_t next_event;    /* the next live range in the same list of `events` */
    enum progress progress;
};

/* The addresses from `start` up to the next plot's were last used by `range`, which may be NONE. */
struct plot {
    uint64_t start;
    uint32_t range;
};

struct emitter {
    const struct layout *layout;
    const struct live_range *ranges;
    bool prefetch;
    ebb_plan *plan; /* NULL, or one with room for all its actions */
    struct timeline timeline;
    struct range_state *states;
    VECTOR(uint32_t)
    /* For each live range, those that must be written out before it can take their addresses. */
    blockers;
    uint32_t *events;  /* by run: the head of the list of live ranges to handle before it */
    uint32_t *holders; /* by tensor: the live range that it is in, or was last in */
    struct heap ready; /* live ranges whose read or write could start, by deadline */
};

/* ---- Which live range reuses the addresses of which ---- */

static bool follow(struct emitter *emitter, uint32_t index, uint32_t before)
{
    const struct live_range *earlier = &emitter->ranges[before];
    struct range_state *state = &emitter->states[index], *blocker = &emitter->states[before];
    state->vacant_from = MAX(state->vacant_from, earlier->used.last + 1);
    if (!earlier->written)
        return true;
    uint32_t wanted = MAX(emitter->ranges[index].padded.first, earlier->used.last + 1);
    blocker->write_due = MIN(blocker->write_due, wanted);
    return vector_push(&emitter->blockers, before);
}

static uint32_t plot_at(const struct plot *plots, uint32_t count, uint64_t offset)
{
    uint32_t low = 0, high = count - 1;
    while (low < high) {
        uint32_t middle = (low + high + 1) / 2;
        if (plots[middle].start <= offset)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* Adds at most two plots. */
static bool take_plots(struct emitter *emitter, struct plot *plots, uint32_t *count, uint32_t index)
{
    const struct live_range *range = &emitter->ranges[index];
    uint64_t start = range->offset, end = start + live_range_bytes(emitter->layout, range);
    uint32_t first = plot_at(plots, *count, start), after = first;
    for (; after < *count && plots[after].start < end; after++)
        if (plots[after].range != NONE && !follow(emitter, index, plots[after].range))
            return false;
    struct plot taken[2] = {{start, index}, {end, plots[after - 1].range}};
    uint32_t taken_count = after < *count && plots[after].start == end ? 1 : 2;
    first += plots[first].start < start;
    if (first + taken_count != after)
        memmove(plots + first + taken_count, plots + after, (*count - after) * sizeof *plots);
    memcpy(plots + first, taken, taken_count * sizeof *plots);
    *count = *count + first + taken_count - after;
    return true;
}

static bool find_blockers(struct emitter *emitter)
{
    const struct layout *layout = emitter->layout;
    struct plot *plots = NEW_ARRAY(struct plot, 2 * layout->live_ranges.count);
    if (!plots)
        return false;
    plots[0].range = NONE;
    uint32_t count = 1;
    bool found = true;
    for (uint32_t i = 0; found && i < layout->live_ranges.count; i++) {
        const struct live_range *range = &emitter->ranges[i];
        emitter->states[i].write_due = layout_length(layout);
        if (live_range_bytes(layout, range) > 0)
            found = take_plots(emitter, plots, &count, i);
        if (found && range->loaded && range->previous < i)
            found = follow(emitter, i, range->previous);
        emitter->states[i + 1].first_blocker = (uint32_t)emitter->blockers.count;
    }
    free(plots);
    return found;
}

/* ---- Single actions ---- */

static void act(struct emitter *emitter, enum ebb_action_kind kind, uint32_t subject,
                uint64_t where)
{
    ebb_plan *plan = emitter->plan;
    if (plan)
        plan->actions.items[plan->actions.count++] = (struct ebb_action){kind, subject, where};
}

static void start_transfer(struct emitter *emitter, uint32_t index, bool is_write)
{
    const struct live_range *range = &emitter->ranges[index];
    heap_remove(&emitter->ready, index);
    emitter->states[index].progress = is_write ? WRITING : READING;
    emitter->states[index].transfer_end_seconds =
        timeline_transfer(&emitter->timeline, emitter->layout->problem,
                          live_range_bytes(emitter->layout, range), is_write);
    if (is_write)
        act(emitter, EBB_ACTION_PAGE_OUT, range->final_tensor, 0);
    else
        act(emitter, EBB_ACTION_PAGE_IN, range->tensor, range->offset);
}

static void await(struct emitter *emitter, uint32_t index, uint32_t tensor)
{
    timeline_await(&emitter->timeline, emitter->states[index].transfer_end_seconds);
    act(emitter, EBB_ACTION_AWAIT, tensor, 0);
}

/* Ends a live range that is past its last use, after its write if it has one. */
static void retire(struct emitter *emitter, uint32_t index)
{
    const struct live_range *range = &emitter->ranges[index];
    if (emitter->states[index].progress == GONE)
        return;
    if (range->written) {
        if (emitter->states[index].progress != WRITING)
            start_transfer(emitter, index, true);
        await(emitter, index, range->final_tensor);
    }
    act(emitter, EBB_ACTION_FREE, range->final_tensor, 0);
    emitter->states[index].progress = GONE;
}

#define FOR_EACH_BLOCKER(i, emitter, index)                                                        \
    for (uint32_t i = (emitter)->states[index].first_blocker;                                      \
         (i) < (emitter)->states[(index) + 1].first_blocker; (i)++)

static void vacate(struct emitter *emitter, uint32_t index)
{
    FOR_EACH_BLOCKER(i, emitter, index)
    retire(emitter, emitter->blockers.items[i]);
}

/* ---- The queue ---- */

static bool is_vacant(const struct emitter *emitter, uint32_t index)
{
    FOR_EACH_BLOCKER(i, emitter, index)
    {
        const struct range_state *blocker = &emitter->states[emitter->blockers.items[i]];
        if (blocker->progress < WRITING ||
            blocker->transfer_end_seconds > emitter->timeline.seconds)
            return false;
    }
    return true;
}

/* Starts what can start without a wait, until the queue is busy for `seconds` more. */
static void fill_queue(struct emitter *emitter, double seconds)
{
    struct heap_entry passed[MAX_PASSED_OVER];
    size_t passed_count = 0;
    while (emitter->ready.count && passed_count < MAX_PASSED_OVER &&
           emitter->timeline.queue_end_seconds <= emitter->timeline.seconds + seconds) {
        struct heap_entry next = emitter->ready.entries[0];
        if (emitter->states[next.id].progress != WAITING) {
            start_transfer(emitter, next.id, true);
        } else if (is_vacant(emitter, next.id)) {
            vacate(emitter, next.id);
            start_transfer(emitter, next.id, false);
        } else {
            passed[passed_count++] = next;
            heap_pop(&emitter->ready);
        }
    }
    for (size_t i = 0; i < passed_count; i++)
        heap_set(&emitter->ready, passed[i].id, passed[i].key);
}

static void schedule_event(struct emitter *emitter, uint32_t index, uint32_t run)
{
    emitter->states[index].next_event = emitter->events[run];
    emitter->events[run] = index;
}

/*
 * Handles the live ranges that are due before this run. One that is not loaded yet may start its
 * read. Any other may start its write or, if it needs none, is freed.
 */
static void handle_events(struct emitter *emitter, uint32_t run)
{
    for (uint32_t i = emitter->events[run]; i != NONE; i = emitter->states[i].next_event) {
        if (emitter->states[i].progress == WAITING)
            heap_set(&emitter->ready, i, emitter->ranges[i].used.first);
        else if (emitter->ranges[i].written)
            heap_set(&emitter->ready, i, emitter->states[i].write_due);
        else
            retire(emitter, i);
    }
}

static void settle(struct emitter *emitter, uint32_t index)
{
    const struct live_range *range = &emitter->ranges[index];
    emitter->states[index].progress = SETTLED;
    emitter->holders[range->tensor] = index;
    if (!range->on_exit)
        schedule_event(emitter, index, range->written ? range->final_from : range->used.last + 1);
}

/* ---- Runs ---- */

static double run_seconds(const struct emitter *emitter, uint32_t run)
{
    const struct layout *layout = emitter->layout;
    return run < layout->candidate->runs.count
               ? layout->problem->tasks.items[layout->candidate->runs.items[run]].seconds
               : 0;
}

/* Frees the addresses of live ranges [first, end), which begin with this run, and loads them. */
static void prepare_run(struct emitter *emitter, uint32_t task, uint32_t first, uint32_t end)
{
    const ebb_problem *problem = emitter->layout->problem;
    for (uint32_t i = first; i < end; i++) {
        if (emitter->ranges[i].loaded && emitter->states[i].progress == WAITING) {
            vacate(emitter, i);
            start_transfer(emitter, i, false);
        }
    }
    for (uint32_t i = first; i < end; i++)
        vacate(emitter, i);
    /* A replay may make a tensor whose earlier copy is still being written. */
    for (uint32_t i = 0; i < problem->tasks.items[task].write_count; i++) {
        uint32_t tensor = task_write(problem, task, i), holder = emitter->holders[tensor];
        if (holder != NONE && emitter->ranges[holder].final_tensor == tensor)
            retire(emitter, holder);
    }
    for (uint32_t i = first; i < end; i++) {
        if (emitter->ranges[i].loaded) {
            if (emitter->prefetch)
                fill_queue(emitter,
                           emitter->states[i].transfer_end_seconds - emitter->timeline.seconds);
            await(emitter, i, emitter->ranges[i].tensor);
        }
        settle(emitter, i);
    }
}

static void emit_run(struct emitter *emitter, uint32_t task)
{
    const ebb_problem *problem = emitter->layout->problem;
    ebb_plan *plan = emitter->plan;
    act(emitter, EBB_ACTION_RUN, task, plan ? plan->offsets.count : 0);
    timeline_compute(&emitter->timeline, problem->tasks.items[task].seconds);
    for (uint32_t i = 0; i < problem->tasks.items[task].write_count; i++) {
        uint32_t tensor = task_write(problem, task, i), *holder = &emitter->holders[tensor];
        if (problem->tensors.items[tensor].replaces != NONE)
            *holder = emitter->holders[problem->tensors.items[tensor].replaces];
        if (plan)
            plan->offsets.items[plan->offsets.count++] =
                *holder == NONE ? 0 : emitter->ranges[*holder].offset;
    }
}

static void emit_all(struct emitter *emitter)
{
    const struct layout *layout = emitter->layout;
    uint32_t next = 0, run_count = (uint32_t)layout->candidate->runs.count;
    for (; next < layout->live_ranges.count && emitter->ranges[next].on_entry; next++)
        settle(emitter, next);
    for (uint32_t i = next; i < layout->live_ranges.count; i++)
        if (emitter->ranges[i].loaded)
            schedule_event(emitter, i, emitter->states[i].vacant_from);
    for (uint32_t run = 0; run < run_count; run++) {
        uint32_t first = next, task = layout->candidate->runs.items[run];
        while (next < layout->live_ranges.count && emitter->ranges[next].used.first == run)
            next++;
        handle_events(emitter, run);
        prepare_run(emitter, task, first, next);
        if (emitter->prefetch)
            fill_queue(emitter, run_seconds(emitter, run) + run_seconds(emitter, run + 1));
        emit_run(emitter, task);
    }
    handle_events(emitter, run_count);
    while (emitter->ready.count)
        start_transfer(emitter, emitter->ready.entries[0].id, true);
    for (uint32_t i = 0; i < layout->live_ranges.count; i++)
        if (!emitter->ranges[i].on_exit)
            retire(emitter, i);
}

/* Lists the plan's residents, and reserves room for its actions and offsets. */
static bool prepare_plan(const struct layout *layout, ebb_plan *plan)
{
    const ebb_problem *problem = layout->problem;
    size_t actions = layout->candidate->runs.count, offsets = 0;
    FOR_EACH (task, &layout->candidate->runs)
        offsets += problem->tasks.items[*task].write_count;
    FOR_EACH (range, &layout->live_ranges) {
        actions += 2 * range->loaded + 2 * range->written + !range->on_exit;
        bool dirty = problem->tensors.items[range->tensor].last_version != range->tensor;
        if (range->on_entry &&
            !vector_push(&plan->residents,
                         (struct ebb_resident){range->tensor, dirty, range->offset}))
            return false;
    }
    plan->summary.peak_bytes = layout->peak_bytes;
    return vector_reserve(&plan->actions, actions) && vector_reserve(&plan->offsets, offsets);
}

ebb_status layout_emit(const struct layout *layout, bool prefetch, ebb_plan *plan,
                       struct timeline *timeline)
{
    size_t tensor_count = layout->problem->tensors.count;
    struct emitter emitter = {
        .layout = layout,
        .ranges = layout->live_ranges.items,
        .prefetch = prefetch,
        .plan = plan,
        .states = NEW_ARRAY(struct range_state, layout->live_ranges.count),
        .events = NEW_ARRAY(uint32_t, layout_length(layout)),
        .holders = NEW_ARRAY(uint32_t, tensor_count),
    };
    bool allocated = emitter.states && emitter.events && emitter.holders &&
                     (!layout_has_transfers(layout) || find_blockers(&emitter)) &&
                     heap_init(&emitter.ready, layout->live_ranges.count) &&
                     (!plan || prepare_plan(layout, plan));
    if (allocated) {
        memset(emitter.events, 0xff, (layout_length(layout) + 1) * sizeof *emitter.events);
        memset(emitter.holders, 0xff, tensor_count * sizeof *emitter.holders);
        emit_all(&emitter);
        *timeline = emitter.timeline;
    }
    free(emitter.states);
    free(emitter.events);
    free(emitter.holders);
    vector_free(&emitter.blockers);
    heap_free(&emitter.ready);
    return allocated ? EBB_OK : EBB_NO_MEMORY;
}
