/* Tiles are the problem's tensors and tasks its tasks, under the same numbers. */
#include "runtime/engine/compile/planning.h"

#include "base/sizes.h"
#include "model/formats/onnx/wire.h"
#include "planner/plan.h"
#include "runtime/engine/lookups.h"
#include "runtime/engine/profile/measure.h"
#include "runtime/engine/profile/measure_power.h"

#include <malloc.h>

#define LARGEST_SIZE (EBB_TRANSFER_SIZES - 1)

#define GROUP_STAGE_BITS 10

/* Stand-in rates, for a problem whose plan cannot depend on them. */
static const struct ebb_problem_storage some_storage = {sizeof some_storage, 1e9, 1e9};

struct planning planning_start(struct board *board, struct profile *profile,
                               const struct state *state, uint64_t room_bytes)
{
    const struct ebb_options *options = board->options;
    struct planning planning = {board, profile, state, room_bytes, .storage = some_storage};
    planning.options = (struct ebb_plan_options){
        sizeof planning.options, .no_paging = options->no_paging, .no_remat = options->no_remat,
        .effort = options->plan_effort, .objective = options->objective};
    return planning;
}

void planning_end(struct planning *planning)
{
    free(planning->seconds);
    planning->seconds = NULL;
    /* Returns the planner's heap to the system, since an arena is about to take that room. */
    malloc_trim(0);
}

/* ---- Prices ---- */

static uint64_t measuring_room(const struct planning *planning, const struct program *program)
{
    return planning->room_bytes - MIN(program_kept_bytes(program), planning->room_bytes);
}

static ebb_status price_power(struct planning *planning, const struct program *program,
                              ebb_error *error)
{
    TRY(measure_power(planning->profile, planning->board, measuring_room(planning, program),
                      &planning->power, error));
    return profile_save(planning->profile, planning->board, error);
}

ebb_status planning_price_tasks(struct planning *planning, const struct program *program,
                                ebb_error *error)
{
    free(planning->seconds);
    planning->seconds = calloc(program->tasks.list.count + 1, sizeof *planning->seconds);
    if (!planning->seconds)
        return fail_memory(error);
    TRY(measure_tasks(planning->profile, planning->board, &program->tasks,
                      measuring_room(planning, program), planning->seconds, error));
    for (size_t i = 0; i < program->tasks.list.count; i++)
        planning->seconds[i] *= planning->board->task_slowdown;
    return price_power(planning, program, error);
}

ebb_status planning_measure_pace(const struct planning *planning, const struct program *program,
                                 double *pace, ebb_error *error)
{
    malloc_trim(0);
    return measure_pace(planning->board, &program->tasks, measuring_room(planning, program),
                        planning->seconds, pace, error);
}

void planning_avoid_writes(struct planning *planning, bool avoids)
{
    planning->options.write_limit_bytes = avoids;
    planning->options.no_paging =
        planning->board->options->no_paging || (avoids && !state_away_bytes(planning->state));
}

/* By the file of the largest tensor that is read again. `measured` is zeros, or the page file's. */
static ebb_status measure_extents(struct planning *planning, uint64_t room_bytes,
                                  struct storage_profile *measured, ebb_error *error)
{
    const struct state *state = planning->state;
    const struct model_tensor *largest = NULL;
    FOR_EACH (tensor, &state->tensors)
        if (tensor->home == HOME_EXTENT &&
            (!largest || shape_elements(&tensor->source->shape) > shape_elements(&largest->shape)))
            largest = tensor->source;
    if (!largest)
        return EBB_OK;
    struct file file = {0};
    if (largest->payload.kind == PAYLOAD_FILE)
        file = model_file_view(state->model, largest->payload.file);
    struct storage_profile reading;
    TRY(measure_reading(planning->profile, planning->board, file.name ? &file : NULL, room_bytes,
                        &reading, error));
    double rate = reading.bytes_per_second[READING][LARGEST_SIZE];
    double *slowest = &measured->bytes_per_second[READING][LARGEST_SIZE];
    if (rate > 0 && (*slowest == 0 || rate < *slowest)) {
        *slowest = rate;
        measured->latency_seconds[READING] = reading.latency_seconds[READING];
    }
    measured->cpu_seconds_per_byte =
        MAX(measured->cpu_seconds_per_byte, reading.cpu_seconds_per_byte);
    return EBB_OK;
}

ebb_status planning_price_storage(struct planning *planning, const struct program *program,
                                  ebb_error *error)
{
    const struct ebb_options *options = planning->board->options;
    const struct state *state = planning->state;
    if (options->no_paging)
        return EBB_OK;
    planning->default_allowance_bytes = measure_allowance(planning->profile, planning->board);
    if (planning->options.no_paging)
        return EBB_OK;
    struct storage_profile measured = {0};
    uint64_t room_bytes = measuring_room(planning, program);
    if (planning->options.write_limit_bytes != 1 || state->file_bytes)
        TRY(measure_storage(planning->profile, planning->board, room_bytes, &measured, error));
    TRY(measure_extents(planning, room_bytes, &measured, error));
    double rates[2];
    for (int direction = READING; direction <= WRITING; direction++) {
        rates[direction] = measured.bytes_per_second[direction][LARGEST_SIZE];
        if (rates[direction] == 0)
            rates[direction] = some_storage.read_bytes_per_second;
        if (options->io_limit_bytes_per_second > 0)
            rates[direction] = MIN(rates[direction], options->io_limit_bytes_per_second);
        rates[direction] /= planning->board->storage_slowdown;
    }
    /* A tile that is converted, or is not whole rows of its file, reads more than its size. */
    if (state->extent_read_bytes > state->extent_bytes)
        rates[READING] *= (double)state_away_bytes(state) /
                          (double)(state->file_bytes + state->extent_read_bytes);
    planning->storage = (struct ebb_problem_storage){
        sizeof planning->storage, rates[READING], rates[WRITING], measured.latency_seconds[READING],
        measured.latency_seconds[WRITING]};
    /* The I/O thread takes nothing from the tasks if it has a core to itself. */
    if (planning->board->threads >= pool_available_cores())
        planning->storage.cpu_seconds_per_byte =
            measured.cpu_seconds_per_byte / planning->board->threads;
    return price_power(planning, program, error);
}

/* ---- The problem ---- */

static ebb_status add_tile(ebb_problem *problem, const struct state *state, const struct tile *tile,
                           ebb_error *error)
{
    struct ebb_problem_tensor tensor = {sizeof tensor, tile->bytes};
    if (tile->state) {
        tensor.persistent = tile->previous == NO_TILE;
        if (state_find_slot(state, tile->state->key)->home == HOME_RAM)
            tensor.bytes = 0;
    }
    return ebb_problem_add_tensor(problem, &tensor, error);
}

/* A node's kernels in one stage are a group, and so are its gathers for each input. */
static uint64_t group_of(const struct task *task, uint32_t stage)
{
    uint64_t work = (uint64_t)task->node * (MAX_INPUTS + 1) + (uint64_t)(task->gathered_input + 1);
    return 1 + (work << GROUP_STAGE_BITS | stage % (1 << GROUP_STAGE_BITS)) % UINT32_MAX;
}

static ebb_status add_task(ebb_problem *problem, const struct tasks *tasks, const struct task *task,
                           uint32_t stage, double seconds, ebb_error *error)
{
    _Static_assert(NO_TILE == EBB_NO_TENSOR, "a tile's `previous` is passed on as it is");
    struct task_tiles tiles;
    task_tiles(tasks, task, &tiles);
    uint32_t overwrites[COUNT_OF(tiles.writes)];
    for (size_t i = 0; i < tiles.write_count; i++)
        overwrites[i] = tasks->tiles.items[tiles.writes[i]].previous;
    struct ebb_problem_task entry = {
        sizeof entry,         seconds,           tiles.reads, tiles.read_count,
        tiles.writes,         tiles.write_count, overwrites,  task_runs_once(tasks, task),
        group_of(task, stage)};
    return ebb_problem_add_task(problem, &entry, error);
}

static bool uses_file(const struct planning *planning)
{
    return !planning->options.no_paging || state_away_bytes(planning->state) > 0;
}

/* The caller destroys the problem whatever happens. */
static ebb_status make_problem(const struct planning *planning, const struct tasks *tasks,
                               ebb_problem **problem, ebb_error *error)
{
    const struct power_profile *watts = &planning->power;
    *problem = NULL;
    TRY(ebb_problem_create(uses_file(planning) ? pager_alignment() : 64, problem, error));
    FOR_EACH (tile, &tasks->tiles)
        TRY(add_tile(*problem, planning->state, tile, error));
    for (uint32_t i = 0, stage = 0; i < tasks->list.count; i++) {
        stage += tasks->list.items[i].starts_stage;
        double seconds = planning->seconds ? planning->seconds[i] : 1e-3;
        seconds +=
            lookups_seconds(planning->state, &planning->storage, tasks, &tasks->list.items[i]);
        TRY(add_task(*problem, tasks, &tasks->list.items[i], stage, seconds, error));
    }
    if (uses_file(planning))
        TRY(ebb_problem_set_storage(*problem, &planning->storage, error));
    struct ebb_problem_power power = {sizeof power, watts->idle_watts, watts->compute_watts,
                                      watts->storage_watts};
    return planning->seconds ? ebb_problem_set_power(*problem, &power, error) : EBB_OK;
}

ebb_status planning_least_room(const struct planning *planning, const struct program *program,
                               uint64_t *bytes, ebb_error *error)
{
    struct ebb_plan_options options = planning->options;
    options.objective = EBB_OBJECTIVE_TIME;
    uint64_t heap_bytes = program_kept_bytes(program) + program_partner_bytes(program);
    options.budget_bytes = planning->room_bytes - MIN(heap_bytes, planning->room_bytes);
    ebb_problem *problem;
    uint64_t arena_bytes = 0;
    ebb_status status = make_problem(planning, &program->tasks, &problem, error);
    if (status == EBB_OK)
        status = ebb_problem_least_budget(problem, &options, &arena_bytes, error);
    ebb_problem_destroy(problem);
    /* A task's tiles are all in the arena while it is measured, even those with a home in RAM. */
    arena_bytes = MAX(arena_bytes, measure_tasks_least_room(&program->tasks));
    *bytes = MAX(program_planning_bytes(program), program_kept_bytes(program) + arena_bytes) +
             program_partner_bytes(program);
    return status;
}

/* ---- Plans ---- */

static ebb_status record_timeline(struct program *program, const ebb_problem *problem,
                                  ebb_error *error)
{
    size_t count;
    ebb_plan_actions(program->plan, &count);
    program->planned_times = calloc(2 * count + 1, sizeof *program->planned_times);
    if (!program->planned_times)
        return fail_memory(error);
    program->measured_times = program->planned_times + count;
    return ebb_plan_timeline(problem, program->plan, program->planned_times, error);
}

/* Those who ask for a plan without writes can do without one, and need not wait for a least budget.
 */
static ebb_status solve(const ebb_problem *problem, const struct ebb_plan_options *options,
                        ebb_plan **plan, ebb_error *error)
{
    if (options->write_limit_bytes != 1 || options->solver || options->deadline_seconds > 0)
        return ebb_plan_solve(problem, options, plan, error);
    ebb_status status = ebb_plan_solve(problem, options, plan, NULL);
    if (status == EBB_NO_PLAN)
        return fail(error, status, "no plan without writes fits the budget");
    /* Any other failure comes again, with its message. */
    return status == EBB_OK ? EBB_OK : ebb_plan_solve(problem, options, plan, error);
}

static ebb_status adopt(const struct planning *planning, struct program *program,
                        const ebb_problem *problem, ebb_plan *plan, ebb_error *error)
{
    if (!program->records_timeline)
        plan_set_frees_aside(problem, plan);
    return program_set_plan(program, plan, planning->state, error);
}

/* A plan takes heap too. One that comes out longer than was allowed for is made again. */
static ebb_status solve_within_room(const struct planning *planning, struct program *program,
                                    const ebb_problem *problem, ebb_error *error)
{
    struct ebb_plan_options options = planning->options;
    uint64_t room_bytes =
        planning->room_bytes - MIN(program_partner_bytes(program), planning->room_bytes);
    /* The arena is not mapped yet, so the planner may have all the room beyond its usual need. */
    const struct tasks *tasks = &program->tasks;
    options.working_bytes =
        ebb_plan_working_bytes(tasks->list.count, tasks->tiles.count, tasks->operands.count) +
        (room_bytes - MIN(program_planning_bytes(program), room_bytes));
    for (uint64_t heap_bytes = program_kept_bytes(program); heap_bytes < room_bytes;) {
        options.budget_bytes = room_bytes - heap_bytes;
        ebb_plan *plan;
        TRY(solve(problem, &options, &plan, error));
        TRY(adopt(planning, program, problem, plan, error));
        if (program_kept_bytes(program) + program->summary.peak_bytes <= room_bytes)
            return EBB_OK;
        heap_bytes = program_kept_bytes(program) + program_kept_bytes(program) / 16;
        TRY(program_set_plan(program, NULL, planning->state, error));
    }
    return fail(error, EBB_NO_PLAN, "the plan itself does not fit the budget");
}

ebb_status planning_plan(const struct planning *planning, struct program *program, FILE *saved,
                         ebb_error *error)
{
    TRY(program_set_plan(program, NULL, planning->state, error));
    ebb_problem *problem;
    ebb_plan *loaded = NULL;
    program->may_page = uses_file(planning);
    ebb_status status = make_problem(planning, &program->tasks, &problem, error);
    if (status == EBB_OK)
        status = saved ? ebb_plan_load(problem, saved, &loaded, error)
                       : solve_within_room(planning, program, problem, error);
    if (status == EBB_OK && loaded)
        status = adopt(planning, program, problem, loaded, error);
    if (status == EBB_OK && program->records_timeline)
        status = record_timeline(program, problem, error);
    /* Leaves no plan after a failure, since a program with a plan counts as ready to run. */
    if (status != EBB_OK)
        program_set_plan(program, NULL, planning->state, NULL);
    ebb_problem_destroy(problem);
    return status;
}

bool planning_fits_plainly(const struct planning *planning, struct program *program)
{
    struct planning plain = *planning;
    plain.options =
        (struct ebb_plan_options){sizeof plain.options, .no_paging = true, .no_remat = true};
    return planning_plan(&plain, program, NULL, NULL) == EBB_OK;
}
