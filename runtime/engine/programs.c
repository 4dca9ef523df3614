/* The cache of programs, and which of them is active in the arena. */
#include "base/sizes.h"
#include "runtime/engine/engine.h"

#include <malloc.h>
#include <string.h>

uint64_t engine_room_bytes(const struct engine *engine)
{
    uint64_t room_bytes = board_room_bytes(&engine->board);
    uint64_t held_bytes = state_ram_bytes(&engine->state);
    if (engine->stepper->held_bytes)
        held_bytes += engine->stepper->held_bytes(engine);
    return room_bytes - MIN(held_bytes, room_bytes);
}

static size_t cached_count(const struct engine *engine)
{
    size_t count = 0;
    while (count < CACHED_PROGRAMS && engine->programs[count])
        count++;
    return count;
}

uint64_t engine_cached_bytes(const struct engine *engine)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < CACHED_PROGRAMS && engine->programs[i]; i++)
        bytes += program_kept_bytes(engine->programs[i]);
    return bytes;
}

/* Drops the least recently used programs, but for the first `spared`, until `bytes` fit beside. */
static void make_room(struct engine *engine, uint64_t bytes, size_t spared)
{
    uint64_t needed_bytes = engine_cached_bytes(engine) + bytes;
    for (size_t i = cached_count(engine);
         i-- > spared && needed_bytes > engine_room_bytes(engine);) {
        needed_bytes -= program_kept_bytes(engine->programs[i]);
        program_destroy(engine->programs[i]);
        engine->programs[i] = NULL;
        malloc_trim(0);
    }
}

void engine_make_room(struct engine *engine, uint64_t bytes)
{
    make_room(engine, bytes, 0);
}

/* As much again stays free, for the programs that are yet to be planned. */
bool engine_take_spare_ram(struct engine *engine, uint64_t bytes)
{
    uint64_t used_bytes =
        MAX(engine->forecast.ram_bytes, engine->board.budget_bytes - engine_room_bytes(engine) +
                                            engine_cached_bytes(engine) + engine->arena.bytes);
    if (used_bytes + 2 * bytes > engine->board.budget_bytes)
        return false;
    engine->board.fixed_bytes += bytes;
    engine->forecast.ram_bytes += bytes;
    return true;
}

void engine_give_back_spare_ram(struct engine *engine, uint64_t bytes)
{
    engine->board.fixed_bytes -= bytes;
    engine->forecast.ram_bytes -= bytes;
}

void engine_drop_programs(struct engine *engine)
{
    arena_unmap(&engine->arena);
    for (size_t i = 0; i < CACHED_PROGRAMS; i++) {
        program_destroy(engine->programs[i]);
        engine->programs[i] = NULL;
    }
}

/* Keeps an arena that is large enough, since fresh pages cost a fault each. */
static ebb_status provide_arena(struct engine *engine, uint64_t bytes, size_t spared,
                                ebb_error *error)
{
    if (engine->arena.memory && engine->arena.bytes >= bytes)
        return EBB_OK;
    arena_unmap(&engine->arena);
    make_room(engine, bytes, spared);
    return board_map_for_paging(&engine->board, &engine->arena, bytes, error);
}

ebb_status engine_deactivate(struct engine *engine, ebb_error *error)
{
    TRY(engine_check(engine, error));
    engine->awaited_samples = 0;
    if (!engine->active && !engine->state.cache.first)
        return EBB_OK;
    engine->active = NULL;
    ebb_error cause;
    if (state_flush(&engine->state, engine->board.pager, &cause) != EBB_OK)
        return engine_break(engine, &cause, error);
    return EBB_OK;
}

ebb_status engine_leave_program(struct engine *engine, ebb_error *error)
{
    if (!engine->active)
        return EBB_OK;
    ebb_error cause;
    engine->active = NULL;
    engine->execution.report = (struct ebb_report){0};
    if (executor_leave(&engine->execution, &cause) != EBB_OK)
        return engine_break(engine, &cause, error);
    report_add(&engine->switching, &engine->execution.report);
    return EBB_OK;
}

ebb_status engine_borrow_arena(struct engine *engine, uint64_t bytes, ebb_error *error)
{
    TRY(engine_deactivate(engine, error));
    if (bytes > engine_room_bytes(engine))
        return board_refuse_budget(&engine->board, state_ram_bytes(&engine->state) + bytes,
                                   engine->model->source, " to move its weights", error);
    return provide_arena(engine, bytes, 0, error);
}

static bool same_step(const struct step_request *a, const struct step_request *b)
{
    return a->part.key == b->part.key && a->part.pass == b->part.pass && a->kind == b->kind &&
           a->batch == b->batch && a->only_accumulates == b->only_accumulates &&
           a->cut.length == b->cut.length && a->cut.rows == b->cut.rows &&
           a->cut.labels == b->cut.labels && a->real_samples == b->real_samples &&
           a->output == b->output && a->finds_boxes == b->finds_boxes &&
           a->suppression.min_score == b->suppression.min_score &&
           a->suppression.max_overlap == b->suppression.max_overlap && a->front == b->front;
}

bool engine_is_main(const struct engine *engine, const struct program *program)
{
    return program && same_step(&program->request, &engine->main_request);
}

static void move_to_front(struct engine *engine, size_t index, struct program *program)
{
    memmove(engine->programs + 1, engine->programs, index * sizeof *engine->programs);
    engine->programs[0] = program;
}

ebb_status engine_compile(struct engine *engine, const struct step_request *request,
                          ebb_error *error)
{
    for (size_t i = 0; i < CACHED_PROGRAMS && engine->programs[i]; i++) {
        if (same_step(&engine->programs[i]->request, request)) {
            move_to_front(engine, i, engine->programs[i]);
            return EBB_OK;
        }
    }
    arena_unmap(&engine->arena);
    make_room(engine, engine->compiling_bytes, 0);
    struct program *program;
    ebb_status status = program_create(request, &program, error);
    if (status == EBB_OK)
        status = engine->stepper->compile(engine, program, error);
    if (status != EBB_OK) {
        program_destroy(program);
        return status;
    }
    size_t last = MIN(cached_count(engine), engine->stepper->cached_programs - 1);
    program_destroy(engine->programs[last]);
    move_to_front(engine, last, program);
    return EBB_OK;
}

static void start_execution(struct engine *engine)
{
    engine->execution = (struct execution){engine->active, &engine->board, &engine->state,
                                           engine->arena.memory, &engine->cancelled};
}

/* The active program, if its tiles will still be in the arena when the request's begins. */
static const struct program *program_to_take_over(const struct engine *engine,
                                                  const struct step_request *request)
{
    if (!engine->active || engine->awaited_samples > 0 || request->part.pass != PASS_WHOLE)
        return NULL;
    for (size_t i = 0; i < CACHED_PROGRAMS && engine->programs[i]; i++)
        if (same_step(&engine->programs[i]->request, request))
            return engine->programs[i]->summary.peak_bytes <= engine->arena.bytes ? engine->active
                                                                                  : NULL;
    return NULL;
}

static ebb_status switch_program(struct engine *engine, const struct step_request *request,
                                 ebb_error *error)
{
    const struct program *left = program_to_take_over(engine, request);
    TRY(engine->stepper->leave_program(engine, error));
    TRY(engine_load(engine, error));
    TRY(engine_compile(engine, request, error));
    struct program *program = engine->programs[0];
    TRY(board_reserve_pages(&engine->board, engine->state.file_bytes + program->slot_bytes, error));
    TRY(provide_arena(engine, program->summary.peak_bytes, 1, error));
    engine->active = program;
    start_execution(engine);
    ebb_error cause;
    if ((left ? executor_take_over(&engine->execution, left, &cause)
              : executor_enter(&engine->execution, &cause)) != EBB_OK)
        return engine_break(engine, &cause, error);
    report_add(&engine->switching, &engine->execution.report);
    return EBB_OK;
}

ebb_status engine_activate(struct engine *engine, const struct step_request *request,
                           ebb_error *error)
{
    TRY(engine_check(engine, error));
    if (!engine->active || engine->awaited_samples > 0 ||
        !same_step(&engine->active->request, request))
        TRY(switch_program(engine, request, error));
    start_execution(engine);
    return EBB_OK;
}

ebb_status engine_plan_in_room(struct engine *engine, struct planning *planning,
                               struct program *program, bool is_priced, ebb_error *error)
{
    if (planning_fits_plainly(planning, program))
        return EBB_OK;
    if (!is_priced)
        TRY(planning_price_tasks(planning, program, error));
    TRY(planning_price_storage(planning, program, error));
    return allowance_plan(&engine->allowance, planning, program, error);
}

ebb_status engine_plan_without_writes(struct planning *planning, struct program *program,
                                      bool is_priced, ebb_error *error)
{
    if (planning_fits_plainly(planning, program))
        return EBB_OK;
    if (!is_priced)
        TRY(planning_price_tasks(planning, program, error));
    planning_avoid_writes(planning, true);
    ebb_status status = planning_price_storage(planning, program, error);
    if (status == EBB_OK)
        status = planning_plan(planning, program, NULL, error);
    planning_avoid_writes(planning, false);
    return status;
}
