/* What it would cost the sweep to page or drop a tensor, and the promises that a drop makes. */
#include "planner/solvers/sweep_state.h"

#include <math.h>

/* A tensor with many readers is judged by its first few. */
#define MAX_NEIGHBOURS 16

/* However short memory is, a tensor that was read is taken to remain for this many tasks. */
#define REUSED_READ_TASKS 20

static double task_cost(const struct sweep_state *state, uint32_t task)
{
    return state->policy->unit_costs ? 1 : state->problem->tasks.items[task].seconds;
}

static double factor_of(int8_t bias)
{
    return bias ? exp2(bias / 2.0) : 1;
}

static struct bias bias_of(const struct sweep_state *state, uint32_t tensor)
{
    return state->policy->biases ? state->policy->biases[tensor] : (struct bias){0};
}

static bool is_promised(const struct sweep_state *state, uint32_t task)
{
    return task != NONE && state->tasks[task].due != NONE;
}

uint32_t next_need(const struct sweep_state *state, uint32_t id)
{
    const ebb_problem *problem = state->problem;
    const struct tensor_state *tensor = &state->tensors[id];
    if (tensor->waiters)
        return state->now;
    uint32_t need = reader_of(problem, tensor->next_read), home = problem->tensors.items[id].home;
    if (tensor->claims) {
        uint32_t claim = tensor->first_claim >= state->now ? tensor->first_claim
                                                           : MAX(tensor->last_claim, state->now);
        need = MIN(need, claim);
    }
    if (need != NONE || home == NONE || state->tensors[home].starts_at_home)
        return need;
    uint32_t first_read = problem->tensors.items[home].first_read;
    return (uint32_t)problem->tasks.count +
           (first_read == NONE ? 0 : reader_of(problem, first_read));
}

static double rank_of(const struct sweep_state *state, uint32_t tensor, double cost,
                      double distance)
{
    distance += 0.25;
    for (unsigned i = 0; i < state->policy->distance_roots; i++)
        distance = sqrt(distance);
    /* Among evictions that cost nothing, the one that gains most still ranks lowest. */
    return (cost + 1e-12) * factor_of(bias_of(state, tensor).keep) /
           ((double)bytes_of(state->problem, tensor) * distance);
}

static double read_cost(const struct sweep_state *state, uint64_t bytes)
{
    return state->policy->read_price * read_seconds(state->problem, bytes) +
           (double)bytes * state->problem->storage.cpu_seconds_per_byte;
}

static bool may_page_out(const struct sweep_state *state, uint32_t id)
{
    return state->policy->paging && (!state->policy->read_only || state->tensors[id].stored);
}

static double paging_cost(const struct sweep_state *state, uint32_t id)
{
    const ebb_problem *problem = state->problem;
    if (!may_page_out(state, id))
        return INFINITY;
    uint64_t bytes = bytes_of(problem, id);
    double cost = read_cost(state, bytes);
    if (!state->tensors[id].stored)
        cost += state->policy->write_price * write_seconds(problem, bytes) +
                (double)bytes * problem->storage.cpu_seconds_per_byte;
    return cost * factor_of(bias_of(state, id).paging);
}

static bool may_drop(const struct sweep_state *state, uint32_t tensor)
{
    uint32_t writer = state->problem->tensors.items[tensor].writer;
    return state->policy->remat && writer != NONE && !state->problem->tasks.items[writer].once &&
           !state->tensors[tensor].waiters;
}

/*
 * Ranks a tensor that is kept only for possible replays. Evicting it costs its writer's time, if a
 * replay needs it later.
 */
static double held_rank(const struct sweep_state *state, uint32_t tensor)
{
    uint32_t until = MAX(state->tensors[tensor].hold_until, state->now);
    return rank_of(state, tensor, task_cost(state, state->problem->tensors.items[tensor].writer),
                   until - state->now);
}

static struct eviction ask_ranker(const struct sweep_state *state, uint32_t id, uint32_t need,
                                  double replay_seconds)
{
    const ebb_problem *problem = state->problem;
    const struct tensor_state *tensor = &state->tensors[id];
    struct evictable evictable = {
        .bytes = bytes_of(problem, id),
        .transfer_seconds = INFINITY,
        .replay_seconds = replay_seconds,
        .used_at = tensor->used_at,
        .runs = (uint32_t)state->candidate->runs.count,
        .user = tensor->used_at ? state->candidate->runs.items[tensor->used_at - 1] : 0,
        .need = need,
    };
    if (may_page_out(state, id))
        evictable.transfer_seconds = read_seconds(problem, evictable.bytes) +
                                     (tensor->stored ? 0 : write_seconds(problem, evictable.bytes));
    return state->policy->ranker(&evictable, state->policy->context);
}

double least_rank(const struct sweep_state *state, uint32_t tensor)
{
    uint32_t need = next_need(state, tensor), writer = state->problem->tensors.items[tensor].writer;
    if (need == NONE)
        return held_rank(state, tensor);
    double replay_cost = INFINITY, cost = paging_cost(state, tensor);
    if (may_drop(state, tensor))
        replay_cost = is_promised(state, writer) ? 0 : task_cost(state, writer);
    if (state->policy->ranker)
        return ask_ranker(state, tensor, need, replay_cost).rank;
    return rank_of(state, tensor, MIN(cost, replay_cost), need - state->now);
}

static uint32_t group_of(struct sweep_state *state, uint32_t task)
{
    struct group *groups = state->groups.items;
    uint32_t group = state->tasks[task].group;
    while (groups[group].parent != group)
        group = groups[group].parent = groups[groups[group].parent].parent;
    return group;
}

static double group_cost(struct sweep_state *state, uint32_t task)
{
    return is_promised(state, task) ? state->groups.items[group_of(state, task)].cost : 0;
}

struct drop {
    double cost;
    double upstream_cost; /* of the costliest group of promised tasks that the replay depends on */
    double held_area;     /* bytes times tasks, for which the replay keeps its inputs longer */
    uint32_t due;
};

/* Whether a replay before task `due` can count on a read of its input that is made anyway. */
static bool reuses_read(const struct sweep_state *state, uint32_t input, uint32_t due)
{
    uint32_t need = next_need(state, input);
    return need != NONE &&
           (!state->policy->rereads || MAX(need, due) - MIN(need, due) <= REUSED_READ_TASKS);
}

/* Adds the cost of having one input at the time of the replay. False if that is impossible. */
static bool price_input(struct sweep_state *state, uint32_t id, struct drop *drop)
{
    const ebb_problem *problem = state->problem;
    const struct problem_tensor *fixed = &problem->tensors.items[id];
    const struct tensor_state *input = &state->tensors[id];
    if (!input->resident && !input->stored && !is_promised(state, fixed->writer)) {
        if (fixed->writer == NONE || problem->tasks.items[fixed->writer].once)
            return false;
        if (state->tasks[fixed->writer].visit == state->visit)
            return true;
        if (state->promise_count == MAX_PROMISES)
            return false;
        state->tasks[fixed->writer].visit = state->visit;
        state->promises[state->promise_count++] = fixed->writer;
        return true;
    }
    if (fixed->overwriter != NONE) {
        uint32_t overwritten = fixed->overwriter >= state->now
                                   ? fixed->overwriter
                                   : state->tasks[fixed->overwriter].due;
        /* The task that is making room may be the overwriter, and no replay can come before it. */
        if (overwritten <= state->now && input->waiters)
            return false;
        drop->due = MIN(drop->due, overwritten);
    }
    uint32_t needed_until = input->claims ? MAX(input->last_claim, state->now) : state->now;
    if (input->next_read != NONE)
        needed_until = MAX(needed_until, reader_of(problem, fixed->last_read));
    bool is_extra = needed_until < drop->due && fixed->home == NONE;
    if (input->resident) {
        drop->held_area += is_extra ? (double)fixed->bytes * (drop->due - needed_until) : 0;
    } else if (input->stored) {
        bool is_reused = !is_extra && reuses_read(state, id, drop->due);
        drop->cost += is_reused ? 0 : read_cost(state, fixed->bytes);
    } else {
        double cost = group_cost(state, fixed->writer);
        drop->upstream_cost = MAX(drop->upstream_cost, cost);
    }
    return true;
}

/* Gathers in `promises` the tasks to replay. False if there is no way below `cost_limit`. */
static bool price_replays(struct sweep_state *state, uint32_t writer, double cost_limit,
                          struct drop *drop)
{
    state->promise_count = 0;
    if (is_promised(state, writer))
        return true;
    state->tasks[writer].visit = ++state->visit;
    state->promises[state->promise_count++] = writer;
    for (uint32_t next = 0; next < state->promise_count; next++) {
        uint32_t task = state->promises[next];
        drop->cost += task_cost(state, task);
        if (drop->cost > cost_limit)
            return false;
        state->steps += state->problem->tasks.items[task].read_count;
        for (uint32_t i = 0; i < state->problem->tasks.items[task].read_count; i++)
            if (!price_input(state, task_read(state->problem, task, i), drop))
                return false;
    }
    return true;
}

#define FOR_EACH_NEIGHBOUR(read, state, tensor)                                                    \
    for (uint32_t read = (state)->problem->tensors.items[tensor].first_read, seen = 0;             \
         (read) != NONE && seen < MAX_NEIGHBOURS;                                                  \
         (read) = (state)->problem->reads.items[read].next, seen++)

static double downstream_cost(struct sweep_state *state, uint32_t tensor)
{
    double dearest = 0;
    if (state->tensors[tensor].claims) {
        FOR_EACH_NEIGHBOUR(read, state, tensor)
        {
            double cost = group_cost(state, reader_of(state->problem, read));
            dearest = MAX(dearest, cost);
        }
    }
    return dearest;
}

/* Its cost is infinite if the tensor cannot be dropped for less than `cost_limit`. */
static struct drop price_drop(struct sweep_state *state, uint32_t tensor, uint32_t need,
                              double cost_limit)
{
    struct drop drop = {.due = need};
    if (!may_drop(state, tensor) ||
        !price_replays(state, state->problem->tensors.items[tensor].writer, cost_limit, &drop) ||
        (drop.due < need && drop.due <= state->now))
        drop.cost = INFINITY;
    else
        drop.cost +=
            state->policy->neighbour_weight * (drop.upstream_cost + downstream_cost(state, tensor));
    return drop;
}

struct eviction price_eviction(struct sweep_state *state, uint32_t tensor)
{
    state->steps++;
    uint32_t need = next_need(state, tensor);
    if (need == NONE)
        return (struct eviction){.rank = held_rank(state, tensor)};
    if (state->policy->ranker) {
        struct drop drop = price_drop(state, tensor, need, INFINITY);
        struct eviction eviction = ask_ranker(state, tensor, need, drop.cost);
        eviction.due = drop.due;
        return eviction;
    }
    double cost = paging_cost(state, tensor);
    struct eviction paged = {.rank = rank_of(state, tensor, cost, need - state->now)};
    struct drop drop = price_drop(state, tensor, need, cost);
    double distance = drop.due - state->now;
    double gained = distance - drop.held_area / (double)bytes_of(state->problem, tensor);
    double rank =
        rank_of(state, tensor, drop.cost, distance) * (distance + 0.25) / (MAX(gained, 0) + 0.25);
    return rank < paged.rank ? (struct eviction){rank, true, drop.due} : paged;
}

static void join_groups(struct sweep_state *state, uint32_t task, uint32_t other)
{
    if (!is_promised(state, other))
        return;
    uint32_t from = group_of(state, task), into = group_of(state, other);
    if (from == into)
        return;
    state->groups.items[from].parent = into;
    state->groups.items[into].cost += state->groups.items[from].cost;
}

static void claim_inputs(struct sweep_state *state, uint32_t task, uint32_t due)
{
    for (uint32_t i = 0; i < state->problem->tasks.items[task].read_count; i++) {
        uint32_t id = task_read(state->problem, task, i);
        struct tensor_state *input = &state->tensors[id];
        input->first_claim = input->claims ? MIN(input->first_claim, due) : due;
        input->last_claim = input->claims ? MAX(input->last_claim, due) : due;
        input->claims++;
        if (!input->resident && !input->stored)
            join_groups(state, task, state->problem->tensors.items[id].writer);
    }
}

bool promise_replays(struct sweep_state *state, uint32_t tensor, uint32_t due)
{
    for (uint32_t i = 0; i < state->promise_count; i++) {
        uint32_t task = state->promises[i], group = (uint32_t)state->groups.count;
        if (!vector_push(&state->groups, (struct group){group, (float)task_cost(state, task)}))
            return false;
        state->tasks[task].due = due;
        state->tasks[task].group = group;
    }
    for (uint32_t i = 0; i < state->promise_count; i++)
        claim_inputs(state, state->promises[i], due);
    uint32_t writer = state->problem->tensors.items[tensor].writer;
    state->tasks[writer].due = MIN(state->tasks[writer].due, due);
    FOR_EACH_NEIGHBOUR(read, state, tensor)
    join_groups(state, writer, reader_of(state->problem, read));
    return true;
}

void keep_promise(struct sweep_state *state, uint32_t task)
{
    struct group *group = &state->groups.items[group_of(state, task)];
    group->cost = (float)MAX(group->cost - task_cost(state, task), 0);
    state->tasks[task].due = NONE;
    for (uint32_t i = 0; i < state->problem->tasks.items[task].read_count; i++)
        state->tensors[task_read(state->problem, task, i)].claims--;
}
