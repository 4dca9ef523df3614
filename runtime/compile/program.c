#include "runtime/compile/program.h"

#include "base/sizes.h"
#include "runtime/profile/measure.h"

#include <malloc.h>

/* What a task adds to a plan when all of its tiles page. */
#define PLAN_BYTES_PER_TASK 320

ebb_status program_create(const struct step_request *request, struct program **program,
                          ebb_error *error)
{
    *program = calloc(1, sizeof **program);
    if (!*program)
        return fail_memory(error);
    (*program)->request = *request;
    return step_build(request, &(*program)->graph, error);
}

static void forget_plan(struct program *program)
{
    ebb_plan_destroy(program->plan);
    free(program->addresses);
    free(program->traffic);
    program->plan = NULL;
    program->addresses = NULL;
    program->traffic = NULL;
}

void program_destroy(struct program *program)
{
    if (!program)
        return;
    forget_plan(program);
    tasks_free(&program->tasks);
    graph_free(&program->graph);
    free(program);
}

ebb_status program_slice(struct program *program, const struct board *board, uint64_t tile_bytes,
                         uint64_t heap_limit_bytes, ebb_error *error)
{
    tasks_free(&program->tasks);
    malloc_trim(0);
    struct slicing slicing = {tile_bytes, board->options.threads, board->isa, heap_limit_bytes};
    return graph_slice(&program->graph, &slicing, &program->tasks, error);
}

static uint64_t sliced_bytes(const struct program *program)
{
    return graph_bytes(&program->graph) + tasks_bytes(&program->tasks) +
           program->tasks.tiles.count * (sizeof *program->addresses + sizeof *program->traffic);
}

uint64_t program_planning_bytes(const struct program *program)
{
    const struct tasks *tasks = &program->tasks;
    return sliced_bytes(program) + tasks->list.count * sizeof(double) +
           MAX(PROFILE_WORKING_BYTES, ebb_plan_working_bytes(tasks->list.count, tasks->tiles.count,
                                                             tasks->operands.count));
}

uint64_t program_kept_bytes(const struct program *program)
{
    if (!program->plan)
        return sliced_bytes(program) + program->tasks.list.count * PLAN_BYTES_PER_TASK;
    size_t actions, offsets, residents;
    ebb_plan_actions(program->plan, &actions);
    ebb_plan_offsets(program->plan, &offsets);
    ebb_plan_residents(program->plan, &residents);
    return sliced_bytes(program) + actions * sizeof(struct ebb_action) +
           offsets * sizeof(uint64_t) + residents * sizeof(struct ebb_resident);
}

/* ---- The problem: tiles are its tensors and tasks its tasks, under the same numbers ---- */

static ebb_status add_tile(ebb_problem *problem, const struct state *state, const struct tile *tile,
                           ebb_error *error)
{
    struct ebb_problem_tensor tensor = {sizeof tensor, tile->bytes};
    if (tile->state) {
        tensor.persistent = tile->previous == NO_TILE;
        if (!state_find(state, tile->state->key.tensor)->is_paged)
            tensor.bytes = 0;
    }
    return ebb_problem_add_tensor(problem, &tensor, error);
}

static ebb_status add_task(ebb_problem *problem, const struct tasks *tasks, const struct task *task,
                           double seconds, ebb_error *error)
{
    _Static_assert(NO_TILE == EBB_NO_TENSOR, "a tile's `previous` is passed on as it is");
    struct task_tiles tiles;
    task_tiles(tasks, task, &tiles);
    uint32_t overwrites[COUNT_OF(tiles.writes)];
    for (size_t i = 0; i < tiles.write_count; i++)
        overwrites[i] = tasks->tiles.items[tiles.writes[i]].previous;
    struct ebb_problem_task entry = {
        sizeof entry, seconds,           tiles.reads, tiles.read_count,
        tiles.writes, tiles.write_count, overwrites,  task_runs_once(tasks, task)};
    return ebb_problem_add_task(problem, &entry, error);
}

/* The caller destroys the problem whatever happens. */
static ebb_status make_problem(const struct tasks *tasks, const struct state *state,
                               const double *seconds, const struct ebb_problem_storage *storage,
                               ebb_problem **problem, ebb_error *error)
{
    *problem = NULL;
    TRY(ebb_problem_create(storage ? pager_alignment() : 64, problem, error));
    FOR_EACH (tile, &tasks->tiles)
        TRY(add_tile(*problem, state, tile, error));
    for (size_t i = 0; i < tasks->list.count; i++)
        TRY(add_task(*problem, tasks, &tasks->list.items[i], seconds ? seconds[i] : 1e-3, error));
    return storage ? ebb_problem_set_storage(*problem, storage, error) : EBB_OK;
}

static struct ebb_plan_options plan_options(const struct ebb_options *options)
{
    return (struct ebb_plan_options){sizeof(struct ebb_plan_options),
                                     .no_paging = options->no_paging, .no_remat = options->no_remat,
                                     .effort = options->plan_effort, .solver = options->solver};
}

/* Any rates will do where the plan cannot depend on them. */
static const struct ebb_problem_storage some_storage = {sizeof some_storage, 1e9, 1e9};

ebb_status program_least_room(const struct program *program, const struct board *board,
                              const struct state *state, uint64_t *bytes, ebb_error *error)
{
    struct ebb_plan_options options = plan_options(&board->options);
    ebb_problem *problem;
    uint64_t arena_bytes = 0;
    ebb_status status = make_problem(&program->tasks, state, NULL,
                                     options.no_paging ? NULL : &some_storage, &problem, error);
    if (status == EBB_OK)
        status = ebb_problem_least_budget(problem, &options, &arena_bytes, error);
    ebb_problem_destroy(problem);
    /* A task's tiles are all in the arena while it is measured, even those with a home in RAM. */
    arena_bytes = MAX(arena_bytes, measure_tasks_least_room(&program->tasks));
    *bytes = MAX(program_planning_bytes(program), program_kept_bytes(program) + arena_bytes);
    return status;
}

/* ---- Planning ---- */

static ebb_status assign_slots(struct program *program, const struct state *state, ebb_error *error)
{
    size_t tile_count = program->tasks.tiles.count, count;
    program->addresses = calloc(tile_count + 1, sizeof *program->addresses);
    program->traffic = calloc(tile_count + 1, sizeof *program->traffic);
    if (!program->addresses || !program->traffic)
        return fail_memory(error);
    for (size_t i = 0; i < tile_count; i++)
        program->traffic[i].slot_offset = UINT64_MAX;
    /* Slots ascend in the order of writing, which is what flash likes best. */
    program->page_file_bytes = state->file_bytes;
    const struct ebb_action *actions = ebb_plan_actions(program->plan, &count);
    for (size_t i = 0; i < count; i++) {
        if (actions[i].kind != EBB_ACTION_PAGE_OUT)
            continue;
        const struct tile *tile = &program->tasks.tiles.items[actions[i].subject];
        uint64_t *slot_offset = &program->traffic[actions[i].subject].slot_offset;
        if (tile->state || *slot_offset != UINT64_MAX)
            continue;
        *slot_offset = program->page_file_bytes;
        program->page_file_bytes += round_up(tile->bytes, pager_alignment());
    }
    return EBB_OK;
}

/* A plan takes heap too. One that comes out longer than was allowed for is made again. */
static ebb_status solve_within(struct program *program, const ebb_problem *problem,
                               struct ebb_plan_options options, uint64_t room_bytes,
                               ebb_error *error)
{
    for (uint64_t heap_bytes = program_kept_bytes(program); heap_bytes < room_bytes;) {
        options.budget_bytes = room_bytes - heap_bytes;
        TRY(ebb_plan_solve(problem, &options, &program->plan, error));
        program->summary.size = sizeof program->summary;
        ebb_plan_summarize(program->plan, &program->summary);
        if (program_kept_bytes(program) + program->summary.peak_bytes <= room_bytes)
            return EBB_OK;
        heap_bytes = program_kept_bytes(program) + program_kept_bytes(program) / 8;
        forget_plan(program);
    }
    return fail(error, EBB_NO_PLAN, "the plan itself does not fit the budget");
}

static ebb_status solve(struct program *program, const struct planning *planning,
                        struct ebb_plan_options options, const struct ebb_problem_storage *storage,
                        ebb_error *error)
{
    ebb_problem *problem;
    ebb_status status =
        make_problem(&program->tasks, planning->state, planning->seconds, storage, &problem, error);
    if (status == EBB_OK)
        status = solve_within(program, problem, options, planning->room_bytes, error);
    ebb_problem_destroy(problem);
    if (status == EBB_OK)
        status = assign_slots(program, planning->state, error);
    /* The arena is about to take the room that the planner had. */
    malloc_trim(0);
    return status;
}

ebb_status program_plan_plain(struct program *program, const struct planning *planning,
                              ebb_error *error)
{
    struct ebb_plan_options options = plan_options(&planning->board->options);
    options.no_paging = options.no_remat = true;
    return solve(program, planning, options, planning->state->file_bytes ? &some_storage : NULL,
                 error);
}

static uint64_t measuring_room(const struct program *program, const struct planning *planning)
{
    return planning->room_bytes - MIN(program_kept_bytes(program), planning->room_bytes);
}

ebb_status program_measure(const struct program *program, const struct planning *planning,
                           double **seconds, ebb_error *error)
{
    *seconds = calloc(program->tasks.list.count + 1, sizeof **seconds);
    if (!*seconds)
        return fail_memory(error);
    TRY(measure_tasks(planning->profile, planning->board, &program->tasks,
                      measuring_room(program, planning), *seconds, error));
    return profile_save(planning->profile, planning->board, error);
}

static ebb_status describe_storage(const struct program *program, const struct planning *planning,
                                   struct ebb_problem_storage *storage, ebb_error *error)
{
    struct storage_profile measured;
    TRY(measure_storage(planning->profile, planning->board, measuring_room(program, planning),
                        &measured, error));
    TRY(profile_save(planning->profile, planning->board, error));
    const struct ebb_options *options = &planning->board->options;
    double rates[2];
    for (int direction = READING; direction <= WRITING; direction++) {
        rates[direction] = measured.bytes_per_second[direction][EBB_TRANSFER_SIZES - 1];
        if (options->io_limit_bytes_per_second > 0)
            rates[direction] = MIN(rates[direction], options->io_limit_bytes_per_second);
    }
    /* The I/O thread takes nothing from the tasks if it has a core to itself. */
    bool competes = options->threads >= pool_available_cores();
    *storage = (struct ebb_problem_storage){
        sizeof *storage,
        rates[READING],
        rates[WRITING],
        measured.latency_seconds[READING],
        measured.latency_seconds[WRITING],
        competes ? measured.cpu_seconds_per_byte / options->threads : 0};
    return EBB_OK;
}

ebb_status program_plan(struct program *program, const struct planning *planning, ebb_error *error)
{
    struct ebb_plan_options options = plan_options(&planning->board->options);
    struct ebb_problem_storage storage;
    if (!options.no_paging)
        TRY(describe_storage(program, planning, &storage, error));
    return solve(program, planning, options, options.no_paging ? NULL : &storage, error);
}
