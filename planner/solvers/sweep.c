/* The sweep's walk over the tasks: making room, replaying what was dropped, and running. */
#include "planner/solvers/sweep_state.h"

#include <math.h>

/* A victim whose rank has risen by no more than this since it was queued is still taken. */
#define RANK_TOLERANCE 1.05

/*
 * An input this many times smaller than a task's outputs is kept while those are live, so that the
 * task is cheap to replay.
 */
#define HOLD_RATIO 4

/* A sweep that replays gives up after this many steps for each read and task. */
#define STEP_LIMIT 400

static void release(struct sweep_state *state, uint32_t tensor)
{
    if (!state->tensors[tensor].resident)
        return;
    state->tensors[tensor].resident = false;
    state->used_bytes -= bytes_of(state->problem, tensor);
    heap_remove(&state->victims, tensor);
}

static void admit(struct sweep_state *state, uint32_t tensor)
{
    state->tensors[tensor].resident = true;
    state->used_bytes += bytes_of(state->problem, tensor);
}

/* Offers a tensor for eviction, or releases it if it is of no more use. */
static void review(struct sweep_state *state, uint32_t id)
{
    const struct tensor_state *tensor = &state->tensors[id];
    if (!tensor->resident || bytes_of(state->problem, id) == 0)
        return;
    if (next_need(state, id) == NONE) {
        if (tensor->hold_until <= state->now) {
            release(state, id);
            return;
        }
        heap_set(&state->holds, id, tensor->hold_until);
    }
    if (!state->policy->dropped)
        heap_set(&state->victims, id, least_rank(state, id));
}

static ebb_status evict(struct sweep_state *state, uint32_t id, struct eviction eviction)
{
    const ebb_problem *problem = state->problem;
    struct tensor_state *tensor = &state->tensors[id];
    release(state, id);
    if (!eviction.drop) {
        tensor->stored |= next_need(state, id) != NONE;
        tensor->starts_at_home |=
            problem->tensors.items[id].home == id && tensor->first_load == NONE;
        return EBB_OK;
    }
    if (problem->tasks.count + state->groups.count + state->promise_count >
        candidate_run_limit(problem->tasks.count))
        return EBB_NO_PLAN;
    return promise_replays(state, id, eviction.due) ? EBB_OK : EBB_NO_MEMORY;
}

/* After a use: offers the tensor for eviction, or drops it if the policy lists it. */
static ebb_status note_use(struct sweep_state *state, uint32_t id)
{
    const struct sweep_policy *policy = state->policy;
    state->tensors[id].used_at = (uint32_t)state->candidate->runs.count;
    review(state, id);
    if (!policy->dropped || !policy->dropped[id] || !state->tensors[id].resident ||
        state->now >= policy->turn || next_need(state, id) < policy->turn)
        return EBB_OK;
    struct eviction eviction = price_eviction(state, id);
    return eviction.drop ? evict(state, id, eviction) : EBB_OK;
}

/* Leaves the lowest-ranked tensor first among the victims. */
static struct eviction choose_victim(struct sweep_state *state)
{
    while (state->victims.count && !isinf(state->victims.entries[0].key)) {
        struct heap_entry first = state->victims.entries[0];
        struct eviction eviction = price_eviction(state, first.id);
        if (eviction.rank <= first.key * RANK_TOLERANCE)
            return eviction;
        heap_set(&state->victims, first.id, eviction.rank);
        if (state->victims.entries[0].id == first.id)
            return eviction;
    }
    return (struct eviction){.rank = INFINITY};
}

/* Ranks can fall too: above all, a tensor that could not be dropped may have become droppable. */
static void reconsider_victims(struct sweep_state *state)
{
    for (uint32_t i = 0; i < state->victims.count; i++) {
        uint32_t id = state->victims.entries[i].id;
        heap_set(&state->victims, id, least_rank(state, id));
    }
    state->steps += state->victims.count;
    state->ranked_at = state->candidate->runs.count;
}

static bool is_worn_out(const struct sweep_state *state)
{
    const ebb_problem *problem = state->problem;
    return state->policy->remat &&
           state->steps > STEP_LIMIT * (problem->reads.count + problem->tasks.count);
}

static ebb_status make_room(struct sweep_state *state, uint64_t bytes)
{
    const struct sweep_policy *policy = state->policy;
    while (state->used_bytes + bytes > policy->target_bytes) {
        bool fits = state->used_bytes + bytes <= policy->capacity_bytes;
        if (policy->ranks_fall &&
            4 * (state->candidate->runs.count - state->ranked_at) > state->victims.count)
            reconsider_victims(state);
        struct eviction eviction = choose_victim(state);
        if (isinf(eviction.rank) && !fits) {
            reconsider_victims(state);
            eviction = choose_victim(state);
        }
        if (isinf(eviction.rank) || is_worn_out(state))
            return fits ? EBB_OK : EBB_NO_PLAN;
        uint32_t victim = state->victims.entries[0].id;
        if (fits && next_need(state, victim) <= state->now + 1)
            return EBB_OK;
        TRY(evict(state, victim, eviction));
    }
    return EBB_OK;
}

/* Shields a task's operands from eviction, and returns the room that it needs beyond them. */
static uint64_t reserve_operands(struct sweep_state *state, uint32_t id)
{
    const ebb_problem *problem = state->problem;
    uint64_t bytes = task_bytes(problem, id);
    for (uint32_t i = 0; i < problem->tasks.items[id].write_count; i++)
        release(state, task_write(problem, id, i));
    for (uint32_t i = 0; i < problem->tasks.items[id].read_count; i++) {
        uint32_t tensor = task_read(problem, id, i);
        heap_remove(&state->victims, tensor);
        bytes -= state->tensors[tensor].resident ? bytes_of(problem, tensor) : 0;
    }
    return bytes;
}

static ebb_status record_run(struct sweep_state *state, uint32_t id)
{
    const ebb_problem *problem = state->problem;
    const struct problem_task *task = &problem->tasks.items[id];
    struct candidate *candidate = state->candidate;
    state->writes += task->write_count;
    if (candidate->loads.count + task->read_count > candidate_read_limit(problem->reads.count) ||
        state->writes > candidate_live_range_limit(problem->tensors.count, problem->reads.count))
        return EBB_NO_PLAN;
    if (!vector_push(&candidate->runs, id) ||
        !vector_reserve(&candidate->loads, candidate->loads.count + task->read_count))
        return EBB_NO_MEMORY;
    for (uint32_t i = 0; i < task->read_count; i++) {
        const struct problem_read *read = &problem->reads.items[task->first_read + i];
        struct tensor_state *tensor = &state->tensors[read->tensor];
        tensor->first_load = MIN(tensor->first_load, (uint32_t)candidate->loads.count);
        candidate->loads.items[candidate->loads.count++] = !tensor->resident;
        if (!tensor->resident)
            admit(state, read->tensor);
        if (id == state->now)
            tensor->next_read = read->next;
        tensor->waiters--;
    }
    return EBB_OK;
}

static ebb_status run(struct sweep_state *state, uint32_t id)
{
    const ebb_problem *problem = state->problem;
    const struct problem_task *task = &problem->tasks.items[id];
    TRY(make_room(state, reserve_operands(state, id)));
    TRY(record_run(state, id));
    if (id != state->now)
        keep_promise(state, id);
    for (uint32_t i = 0; i < task->write_count; i++) {
        uint32_t tensor = task_write(problem, id, i), old = problem->tensors.items[tensor].replaces;
        if (old != NONE) {
            release(state, old);
            state->tensors[old].stored = false;
        }
        admit(state, tensor);
    }
    for (uint32_t i = 0; i < task->read_count; i++)
        TRY(note_use(state, task_read(problem, id, i)));
    for (uint32_t i = 0; i < task->write_count; i++)
        TRY(note_use(state, task_write(problem, id, i)));
    return EBB_OK;
}

static uint32_t first_claimant(const struct sweep_state *state, uint32_t tensor)
{
    const ebb_problem *problem = state->problem;
    uint32_t read = problem->tensors.items[tensor].first_read;
    while (state->tasks[reader_of(problem, read)].due == NONE)
        read = problem->reads.items[read].next;
    return reader_of(problem, read);
}

/* The earliest replay that must come before this task, or NONE. */
static uint32_t first_prerequisite(const struct sweep_state *state, uint32_t id)
{
    const ebb_problem *problem = state->problem;
    uint32_t earliest = NONE, own_claims = id != state->now;
    for (uint32_t i = 0; i < problem->tasks.items[id].read_count; i++) {
        uint32_t input = task_read(problem, id, i), task = NONE;
        const struct tensor_state *tensor = &state->tensors[input];
        if (!tensor->resident && !tensor->stored)
            task = problem->tensors.items[input].writer;
        else if (problem->tensors.items[input].overwriter == id && tensor->claims > own_claims)
            task = first_claimant(state, input);
        earliest = MIN(earliest, task);
    }
    return earliest;
}

static bool push(struct sweep_state *state, uint32_t task)
{
    for (uint32_t i = 0; i < state->problem->tasks.items[task].read_count; i++)
        state->tensors[task_read(state->problem, task, i)].waiters++;
    if (task != state->now)
        state->tasks[task].due = state->now;
    return vector_push(&state->stack, task);
}

/* Runs task `now`, after the replays that it needs. */
static ebb_status advance(struct sweep_state *state)
{
    while (state->holds.count && state->holds.entries[0].key <= (float)state->now)
        review(state, heap_pop(&state->holds));
    if (!push(state, state->now))
        return EBB_NO_MEMORY;
    while (state->stack.count) {
        uint32_t task = state->stack.items[state->stack.count - 1];
        uint32_t prerequisite = first_prerequisite(state, task);
        state->steps += state->problem->tasks.items[task].read_count;
        if (is_worn_out(state))
            return EBB_NO_PLAN;
        if (prerequisite == NONE) {
            state->stack.count--;
            TRY(run(state, task));
        } else if (!push(state, prerequisite)) {
            return EBB_NO_MEMORY;
        }
    }
    return EBB_OK;
}

static void choose_holds(struct sweep_state *state, uint32_t id)
{
    const ebb_problem *problem = state->problem;
    const struct problem_task *task = &problem->tasks.items[id];
    uint32_t until = 0;
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < task->write_count; i++) {
        const struct problem_tensor *output = &problem->tensors.items[task_write(problem, id, i)];
        if (output->last_read != NONE) {
            until = MAX(until, reader_of(problem, output->last_read));
            bytes += output->bytes;
        }
    }
    for (uint32_t i = 0; i < task->read_count; i++) {
        uint32_t input = task_read(problem, id, i);
        bool reversed = state->policy->biases && state->policy->biases[input].hold;
        if (problem->tensors.items[input].home == NONE &&
            (bytes_of(problem, input) * HOLD_RATIO <= bytes) != reversed)
            state->tensors[input].hold_until = MAX(state->tensors[input].hold_until, until);
    }
}

/*
 * Persistent tensors start resident. One that is evicted before its first read starts the step on
 * storage instead.
 */
static void begin(struct sweep_state *state)
{
    const ebb_problem *problem = state->problem;
    for (uint32_t id = 0; id < problem->tasks.count; id++)
        state->tasks[id].due = NONE;
    for (uint32_t id = 0; id < problem->tensors.count; id++) {
        const struct problem_tensor *tensor = &problem->tensors.items[id];
        state->tensors[id] =
            (struct tensor_state){.next_read = tensor->first_read, .first_load = NONE};
        if (tensor->home != id || (tensor->first_read == NONE && state->policy->paging))
            continue;
        state->tensors[id].stored = state->policy->paging && tensor->last_version == id;
        admit(state, id);
        review(state, id);
    }
    bool holds = state->policy->remat && !state->policy->ranker && !state->policy->dropped;
    for (uint32_t id = 0; holds && id < problem->tasks.count; id++)
        if (!problem->tasks.items[id].once)
            choose_holds(state, id);
}

static ebb_status walk(struct sweep_state *state)
{
    const ebb_problem *problem = state->problem;
    begin(state);
    for (; state->now < problem->tasks.count; state->now++)
        TRY(advance(state));
    for (uint32_t id = 0; id < problem->tensors.count; id++) {
        const struct problem_tensor *tensor = &problem->tensors.items[id];
        if (tensor->home == id && tensor->first_read != NONE &&
            !state->tensors[tensor->last_version].resident)
            state->candidate->loads.items[state->tensors[id].first_load] = true;
    }
    return EBB_OK;
}

ebb_status sweep(const ebb_problem *problem, const struct sweep_policy *policy,
                 struct candidate *candidate)
{
    struct sweep_state state = {
        .problem = problem,
        .policy = policy,
        .candidate = candidate,
        .tensors = NEW_ARRAY(struct tensor_state, problem->tensors.count),
        .tasks = NEW_ARRAY(struct task_state, problem->tasks.count),
    };
    candidate->runs.count = candidate->loads.count = 0;
    ebb_status status = EBB_NO_MEMORY;
    if (state.tensors && state.tasks && heap_init(&state.victims, problem->tensors.count) &&
        heap_init(&state.holds, problem->tensors.count))
        status = walk(&state);
    free(state.tensors);
    free(state.tasks);
    vector_free(&state.groups);
    vector_free(&state.stack);
    heap_free(&state.victims);
    heap_free(&state.holds);
    return status;
}
