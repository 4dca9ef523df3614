#include "runtime/engine/executor.h"

#include "base/clock.h"
#include "base/sizes.h"
#include "base/table.h"
#include "runtime/engine/lookups.h"
#include "runtime/engine/rearrange.h"

static const struct tile *tile_at(const struct execution *execution, uint32_t number)
{
    return &execution->program->tasks.tiles.items[number];
}

static const struct state_tensor *tensor_of(const struct execution *execution,
                                            const struct tile *tile)
{
    return state_find_slot(execution->state, tile->state->key);
}

/* NULL for a temporary tile. */
static struct state_tile *home_of(const struct execution *execution, const struct tile *tile)
{
    if (!tile->state)
        return NULL;
    return state_tile_at(execution->state, tensor_of(execution, tile), tile->state->key.slot,
                         tile->cell);
}

static bool stays_at_home(const struct execution *execution, const struct tile *tile)
{
    return tile->state && tensor_of(execution, tile)->home == HOME_RAM;
}

/* Ticket 0 is no transfer. */
static ebb_status await(struct execution *execution, uint64_t ticket, ebb_error *error)
{
    if (ticket == 0)
        return EBB_OK;
    double start = clock_seconds();
    TRY(pager_await(execution->board->pager, ticket, error));
    execution->report.stall_seconds += clock_seconds() - start;
    return EBB_OK;
}

static ebb_status copy_cached(struct execution *execution, struct cached_tile *cached,
                              bool is_write, char *memory, ebb_error *error)
{
    TRY(await(execution, is_write ? cached->last_ticket : cached->read_ticket, error));
    if (is_write)
        tile_cache_put(&execution->state->cache, execution->board->pager, cached, memory);
    else
        tile_cache_get(&execution->state->cache, cached, memory);
    return EBB_OK;
}

static ebb_status start_transfer(struct execution *execution, uint32_t number, bool is_write,
                                 struct ebb_action_time *time, ebb_error *error)
{
    const struct tile *tile = tile_at(execution, number);
    struct state *state = execution->state;
    struct tile_traffic *traffic = &execution->program->traffic[number];
    struct pager *pager = execution->board->pager;
    char *memory = execution->program->addresses[number];
    uint64_t bytes = round_up(tile->bytes, pager_alignment());
    struct state_tile *home = home_of(execution, tile);
    if (home) {
        struct cached_tile *cached =
            tile_cache_find(&state->cache, (size_t)(home - state->tiles.items));
        home->resident = memory;
        home->is_dirty = false;
        traffic->ticket =
            cached ? 0 : state_start_transfer(state, pager, home, is_write, memory, time);
        if (cached)
            return copy_cached(execution, cached, is_write, memory, error);
    } else {
        uint64_t offset = state->file_bytes + execution->slot_shift_bytes + traffic->slot_offset;
        struct transfer transfer = {is_write, memory, offset, bytes, &traffic->checksum, time};
        traffic->ticket = pager_start(pager, &transfer);
    }
    *(is_write ? &execution->report.paged_out_bytes : &execution->report.paged_in_bytes) += bytes;
    return EBB_OK;
}

/* A tile that is resident on entry may have been paged in somewhere else during the last step. */
static void point_at_residents(struct execution *execution)
{
    size_t count;
    const struct ebb_resident *residents = ebb_plan_residents(execution->program->plan, &count);
    for (size_t i = 0; i < count; i++)
        if (!stays_at_home(execution, tile_at(execution, residents[i].tensor)))
            execution->program->addresses[residents[i].tensor] =
                execution->arena + residents[i].offset;
}

enum passage { ENTERING, TAKING_OVER, LEAVING };

static ebb_status move_residents(struct execution *execution, enum passage passage,
                                 ebb_error *error)
{
    bool leaves = passage == LEAVING;
    size_t count;
    uint64_t last_ticket = 0;
    const struct ebb_resident *residents = ebb_plan_residents(execution->program->plan, &count);
    for (size_t i = 0; i < count; i++) {
        uint32_t number = residents[i].tensor;
        if (stays_at_home(execution, tile_at(execution, number)))
            continue;
        struct state_tile *home = home_of(execution, tile_at(execution, number));
        if (leaves ? home->is_dirty : passage == ENTERING || !home->resident) {
            TRY(start_transfer(execution, number, leaves, NULL, error));
            last_ticket = MAX(last_ticket, execution->program->traffic[number].ticket);
        }
        if (leaves)
            home->resident = NULL;
    }
    return await(execution, last_ticket, error);
}

static void point_at_state(struct execution *execution)
{
    struct program *program = execution->program;
    for (uint32_t number = 0; number < program->tasks.tiles.count; number++) {
        const struct tile *tile = tile_at(execution, number);
        if (stays_at_home(execution, tile))
            program->addresses[number] =
                execution->state->home.memory + home_of(execution, tile)->home_offset;
    }
    point_at_residents(execution);
}

ebb_status executor_enter(struct execution *execution, ebb_error *error)
{
    point_at_state(execution);
    return move_residents(execution, ENTERING, error);
}

/* Notes where a program's plan has the state between steps, or else forgets that. */
static void mark_residents(const struct execution *execution, const struct program *program,
                           bool forgets)
{
    size_t count;
    const struct ebb_resident *residents = ebb_plan_residents(program->plan, &count);
    for (size_t i = 0; i < count; i++) {
        const struct tile *tile = &program->tasks.tiles.items[residents[i].tensor];
        if (!stays_at_home(execution, tile))
            home_of(execution, tile)->resident =
                forgets ? NULL : execution->arena + residents[i].offset;
    }
}

ebb_status executor_take_over(struct execution *execution, const struct program *left,
                              ebb_error *error)
{
    size_t count, moved = 0;
    const struct ebb_resident *residents = ebb_plan_residents(execution->program->plan, &count);
    struct tile_move *moves = calloc(count + 1, sizeof *moves);
    struct state_tile **homes = calloc(count + 1, sizeof *homes);
    mark_residents(execution, left, false);
    for (size_t i = 0; moves && homes && i < count; i++) {
        struct state_tile *home = home_of(execution, tile_at(execution, residents[i].tensor));
        if (!home->resident)
            continue;
        homes[i] = home;
        moves[moved++] = (struct tile_move){
            (uint64_t)(home->resident - execution->arena), residents[i].offset,
            round_up(tile_at(execution, residents[i].tensor)->bytes, REARRANGED_BLOCK_BYTES)};
    }
    mark_residents(execution, left, true);
    bool has_moved = moves && homes && rearrange_tiles(execution->arena, moves, moved);
    for (size_t i = 0; has_moved && i < count; i++)
        if (homes[i])
            homes[i]->resident = execution->arena + residents[i].offset;
    free(moves);
    free(homes);
    point_at_state(execution);
    return move_residents(execution, TAKING_OVER, error);
}

ebb_status executor_leave(struct execution *execution, ebb_error *error)
{
    point_at_residents(execution);
    return move_residents(execution, LEAVING, error);
}

void report_add(struct ebb_report *total, const struct ebb_report *part)
{
    total->seconds += part->seconds;
    total->paced_seconds += part->paced_seconds;
    total->stall_seconds += part->stall_seconds;
    total->paged_out_bytes += part->paged_out_bytes;
    total->paged_in_bytes += part->paged_in_bytes;
    total->recomputed_tasks += part->recomputed_tasks;
    total->wasted_read_bytes += part->wasted_read_bytes;
    total->pilot_seconds += part->pilot_seconds;
    total->pilot_is_trusted |= part->pilot_is_trusted;
}

/* Gradients from other values than the forward pass saw would be wrong without any sign of it. */
static ebb_status check_reading(const struct execution *execution, uint32_t number, bool is_replay,
                                ebb_error *error)
{
    const struct program *program = execution->program;
    struct tile_traffic *traffic = &program->traffic[number];
    uint32_t hash =
        (uint32_t)fingerprint(program->addresses[number], tile_at(execution, number)->bytes, 0);
    if (!is_replay)
        traffic->first_reading = hash;
    if (hash == traffic->first_reading)
        return EBB_OK;
    return fail(error, EBB_FAILED,
                "a part of the batch was read twice in one step, and differed the second time. "
                "Its files and arrays must not change, and a reader must give the same values each "
                "time");
}

static ebb_status read_rows(void *reader, uint32_t tensor, const int64_t *numbers, size_t count,
                            void *rows, ebb_error *error)
{
    struct execution *execution = reader;
    uint64_t ticket =
        lookups_start(execution->state, execution->board->pager, tensor, numbers, count, rows);
    return await(execution, ticket, error);
}

static ebb_status run(struct execution *execution, const struct ebb_action *action,
                      ebb_error *error)
{
    struct program *program = execution->program;
    const struct task *task = &program->tasks.list.items[action->subject];
    if (!execution->has_updated && atomic_exchange(execution->cancelled, false))
        return fail(error, EBB_CANCELLED, "cancelled");

    size_t offset_count;
    const uint64_t *offsets = ebb_plan_offsets(program->plan, &offset_count);
    struct task_tiles tiles;
    task_tiles(&program->tasks, task, &tiles);
    for (size_t i = 0; i < tiles.write_count; i++) {
        const struct tile *tile = tile_at(execution, tiles.writes[i]);
        execution->has_updated |= tile->state != NULL;
        if (stays_at_home(execution, tile))
            continue;
        program->addresses[tiles.writes[i]] = execution->arena + offsets[action->where + i];
        if (tile->state)
            home_of(execution, tile)->is_dirty = true;
    }
    bool is_replay = action->subject < execution->next_first_run;
    if (is_replay)
        execution->report.recomputed_tasks++;
    else
        execution->next_first_run = action->subject + 1;
    TRY(task_run(&program->tasks, task, program->addresses, execution->board->pool,
                 &execution->step, error));
    bool is_reread = tiles.write_count > 0 && program->traffic[tiles.writes[0]].is_reread;
    return is_reread ? check_reading(execution, tiles.writes[0], is_replay, error) : EBB_OK;
}

static ebb_status perform(struct execution *execution, const struct ebb_action *action,
                          struct ebb_action_time *time, ebb_error *error)
{
    switch ((enum ebb_action_kind)action->kind) {
    case EBB_ACTION_RUN:
        return run(execution, action, error);
    case EBB_ACTION_AWAIT:
        return await(execution, execution->program->traffic[action->subject].ticket, error);
    case EBB_ACTION_PAGE_IN:
        execution->program->addresses[action->subject] = execution->arena + action->where;
        return start_transfer(execution, action->subject, false, time, error);
    case EBB_ACTION_PAGE_OUT:
        return start_transfer(execution, action->subject, true, time, error);
    case EBB_ACTION_FREE:
        if (tile_at(execution, action->subject)->state)
            home_of(execution, tile_at(execution, action->subject))->resident = NULL;
        break;
    }
    return EBB_OK;
}

/* The pager times the transfers, when their turn comes. */
static ebb_status perform_timed(struct execution *execution, const struct ebb_action *action,
                                struct ebb_action_time *time, ebb_error *error)
{
    double start = clock_seconds();
    ebb_status status = perform(execution, action, time, error);
    if (action->kind != EBB_ACTION_PAGE_IN && action->kind != EBB_ACTION_PAGE_OUT) {
        time->start_seconds = start;
        time->end_seconds = clock_seconds();
    }
    return status;
}

/* Measured times count from the start of the step, and share all else with the planned ones. */
static void finish_timeline(const struct program *program, size_t count, double start)
{
    for (size_t i = 0; i < count; i++) {
        struct ebb_action_time time = program->planned_times[i];
        time.start_seconds = program->measured_times[i].start_seconds - start;
        time.end_seconds = program->measured_times[i].end_seconds - start;
        program->measured_times[i] = time;
    }
}

static bool needs_caller(const struct tasks *tasks, const struct ebb_action *action)
{
    return action->kind == EBB_ACTION_RUN &&
           node_receives(task_node(tasks, &tasks->list.items[action->subject]),
                         PORT_OUTPUT_GRADIENT);
}

ebb_status executor_run(struct execution *execution, bool pauses, ebb_error *error)
{
    size_t count;
    const struct ebb_action *actions = ebb_plan_actions(execution->program->plan, &count);
    if (execution->next_action == 0)
        point_at_residents(execution);
    execution->step.read_rows = read_rows;
    execution->step.reader = execution;
    struct ebb_action_time *times = execution->program->measured_times;
    cpu_set_t before;
    topology_enter(&execution->board->topology, &before);
    double start = clock_seconds();
    ebb_status status = EBB_OK;
    for (; status == EBB_OK && execution->next_action < count; execution->next_action++) {
        const struct ebb_action *action = &actions[execution->next_action];
        if (pauses && needs_caller(&execution->program->tasks, action))
            break;
        status = times ? perform_timed(execution, action, &times[execution->next_action], error)
                       : perform(execution, action, NULL, error);
    }
    if (times && status == EBB_OK)
        finish_timeline(execution->program, count, start);
    execution->report.seconds += clock_seconds() - start;
    topology_leave(&execution->board->topology, &before);
    return status;
}
