/* The trainer's cache of programs, and who has the arena. */
#include "base/sizes.h"
#include "runtime/dynamic/dynamic.h"

#include <malloc.h>
#include <string.h>

uint64_t trainer_room_bytes(const struct ebb_trainer *trainer)
{
    uint64_t room_bytes = board_room_bytes(&trainer->board);
    return room_bytes -
           MIN(state_ram_bytes(&trainer->state) + dynamic_held_bytes(trainer), room_bytes);
}

static size_t cached_count(const struct ebb_trainer *trainer)
{
    size_t count = 0;
    while (count < CACHED_PROGRAMS && trainer->programs[count])
        count++;
    return count;
}

static uint64_t cached_bytes(const struct ebb_trainer *trainer)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < CACHED_PROGRAMS && trainer->programs[i]; i++)
        bytes += program_kept_bytes(trainer->programs[i]);
    return bytes;
}

/* Drops the least recently used programs, but for the first `spared`, until `bytes` fit beside. */
static void make_room(struct ebb_trainer *trainer, uint64_t bytes, size_t spared)
{
    uint64_t needed_bytes = cached_bytes(trainer) + bytes;
    for (size_t i = cached_count(trainer);
         i-- > spared && needed_bytes > trainer_room_bytes(trainer);) {
        needed_bytes -= program_kept_bytes(trainer->programs[i]);
        program_destroy(trainer->programs[i]);
        trainer->programs[i] = NULL;
        malloc_trim(0);
    }
}

void trainer_drop_programs(struct ebb_trainer *trainer)
{
    arena_unmap(&trainer->arena);
    for (size_t i = 0; i < CACHED_PROGRAMS; i++) {
        program_destroy(trainer->programs[i]);
        trainer->programs[i] = NULL;
    }
}

/* Keeps an arena that is large enough, since fresh pages cost a fault each. */
static ebb_status provide_arena(struct ebb_trainer *trainer, uint64_t bytes, size_t spared,
                                ebb_error *error)
{
    if (trainer->arena.memory && trainer->arena.bytes >= bytes)
        return EBB_OK;
    arena_unmap(&trainer->arena);
    make_room(trainer, bytes, spared);
    return board_map_for_paging(&trainer->board, &trainer->arena, bytes, error);
}

ebb_status trainer_deactivate(struct ebb_trainer *trainer, ebb_error *error)
{
    TRY(trainer_check(trainer, error));
    trainer->awaited_samples = 0;
    if (!trainer->active && !trainer->state.cache.first)
        return EBB_OK;
    trainer->active = NULL;
    ebb_error cause;
    if (state_flush(&trainer->state, trainer->board.pager, &cause) != EBB_OK)
        return trainer_break(trainer, &cause, error);
    return EBB_OK;
}

ebb_status trainer_leave_program(struct ebb_trainer *trainer, ebb_error *error)
{
    if (!trainer->active)
        return EBB_OK;
    ebb_error cause;
    trainer->active = NULL;
    trainer->execution.report = (struct ebb_report){0};
    if (executor_leave(&trainer->execution, &cause) != EBB_OK)
        return trainer_break(trainer, &cause, error);
    report_add(&trainer->switching, &trainer->execution.report);
    return EBB_OK;
}

ebb_status trainer_borrow_arena(struct ebb_trainer *trainer, uint64_t bytes, ebb_error *error)
{
    TRY(trainer_deactivate(trainer, error));
    if (bytes > trainer_room_bytes(trainer))
        return board_refuse_budget(&trainer->board, state_ram_bytes(&trainer->state) + bytes,
                                   trainer->model->source, " to move its weights", error);
    return provide_arena(trainer, bytes, 0, error);
}

static bool request_is_forecast(const struct ebb_trainer *trainer,
                                const struct step_request *request)
{
    return !trainer->dynamic && request->only_accumulates && request->kind == STEP_TRAIN &&
           request->batch == trainer->main_request.batch && !request->cut.length;
}

/* Tasks are measured only if something must be paged or recomputed, or the forecast needs them. */
static ebb_status plan(struct ebb_trainer *trainer, struct planning *planning,
                       struct program *program, ebb_error *error)
{
    bool is_forecast = request_is_forecast(trainer, &program->request);
    if (is_forecast)
        TRY(planning_price_tasks(planning, program, error));
    if (!planning_fits_plainly(planning, program)) {
        if (!is_forecast)
            TRY(planning_price_tasks(planning, program, error));
        TRY(planning_price_storage(planning, program, error));
        TRY(allowance_plan(&trainer->allowance, planning, program, error));
    }
    if (is_forecast)
        trainer_forecast_batches(trainer, program, planning);
    return EBB_OK;
}

static bool same_step(const struct step_request *a, const struct step_request *b)
{
    return a->part.key == b->part.key && a->part.pass == b->part.pass && a->kind == b->kind &&
           a->batch == b->batch && a->only_accumulates == b->only_accumulates &&
           a->cut.length == b->cut.length && a->real_samples == b->real_samples;
}

bool trainer_is_main(const struct ebb_trainer *trainer, const struct program *program)
{
    return program && same_step(&program->request, &trainer->main_request);
}

static ebb_status compile(struct ebb_trainer *trainer, struct program *program, ebb_error *error)
{
    struct planning planning = planning_start(&trainer->board, &trainer->profile, &trainer->state,
                                              trainer_room_bytes(trainer));
    if (trainer_is_main(trainer, program)) {
        make_room(trainer, planning.room_bytes, 0);
        return trainer_replan_main(trainer, program, error);
    }
    uint64_t least_bytes;
    TRY(program_configure(program, &trainer->board,
                          &(struct configuration){trainer->configuration.tile_bytes}, UINT64_MAX,
                          error));
    make_room(trainer, program_planning_bytes(program), 0);
    TRY(planning_least_room(&planning, program, &least_bytes, error));
    if (least_bytes > planning.room_bytes) {
        /* Measuring takes room even for tiles with a home in RAM, and a plain plan needs none. */
        make_room(trainer, planning.room_bytes, 0);
        if (!request_is_forecast(trainer, &program->request) &&
            program_planning_bytes(program) <= planning.room_bytes &&
            planning_fits_plainly(&planning, program))
            return EBB_OK;
        return board_refuse_budget(&trainer->board, state_ram_bytes(&trainer->state) + least_bytes,
                                   trainer->model->source, " for this kind of step", error);
    }
    /* The cached programs stay if they take little from this one, or if it takes turns with them.
     */
    uint64_t wanted_bytes =
        program->request.only_accumulates ? 0 : planning.room_bytes - planning.room_bytes / 4;
    make_room(trainer, MAX(least_bytes, wanted_bytes), 0);
    planning.room_bytes -= cached_bytes(trainer);
    ebb_status status = plan(trainer, &planning, program, error);
    planning_end(&planning);
    return status;
}

/* Every segment is planned for the same room, so that the cached ones stay. */
static ebb_status compile_part(struct ebb_trainer *trainer, struct program *program,
                               ebb_error *error)
{
    struct planning planning = planning_start(&trainer->board, &trainer->profile, &trainer->state,
                                              trainer->dynamic->work_bytes);
    uint64_t least_bytes;
    TRY(program_configure(program, &trainer->board, &trainer->configuration, UINT64_MAX, error));
    make_room(trainer, program_planning_bytes(program), 0);
    if (program_planning_bytes(program) <= planning.room_bytes &&
        planning_fits_plainly(&planning, program))
        return EBB_OK;
    TRY(planning_least_room(&planning, program, &least_bytes, error));
    /* One with shapes that no survey could foresee may have the cached programs' room too. */
    if (least_bytes > trainer_room_bytes(trainer))
        return board_refuse_budget(
            &trainer->board,
            board_room_bytes(&trainer->board) - trainer_room_bytes(trainer) + least_bytes,
            trainer->model->source, " for the path that this batch takes", error);
    planning.room_bytes = MAX(planning.room_bytes, least_bytes);
    make_room(trainer, planning.room_bytes, 0);
    ebb_status status = plan(trainer, &planning, program, error);
    planning_end(&planning);
    return status;
}

static void move_to_front(struct ebb_trainer *trainer, size_t index, struct program *program)
{
    memmove(trainer->programs + 1, trainer->programs, index * sizeof *trainer->programs);
    trainer->programs[0] = program;
}

ebb_status trainer_compile(struct ebb_trainer *trainer, const struct step_request *request,
                           ebb_error *error)
{
    for (size_t i = 0; i < CACHED_PROGRAMS && trainer->programs[i]; i++) {
        if (same_step(&trainer->programs[i]->request, request)) {
            move_to_front(trainer, i, trainer->programs[i]);
            return EBB_OK;
        }
    }
    arena_unmap(&trainer->arena);
    make_room(trainer,
              trainer->dynamic ? trainer->dynamic->work_bytes : trainer->main_planning_bytes, 0);
    struct program *program;
    ebb_status status = program_create(request, &program, error);
    if (status == EBB_OK)
        status = (trainer->dynamic ? compile_part : compile)(trainer, program, error);
    if (status != EBB_OK) {
        program_destroy(program);
        return status;
    }
    size_t most = trainer->dynamic ? CACHED_PROGRAMS : CACHED_STEPS;
    size_t last = MIN(cached_count(trainer), most - 1);
    program_destroy(trainer->programs[last]);
    move_to_front(trainer, last, program);
    return EBB_OK;
}

static void start_execution(struct ebb_trainer *trainer)
{
    trainer->execution = (struct execution){trainer->active, &trainer->board, &trainer->state,
                                            trainer->arena.memory, &trainer->cancelled};
}

static ebb_status switch_program(struct ebb_trainer *trainer, const struct step_request *request,
                                 ebb_error *error)
{
    TRY((trainer->dynamic ? trainer_leave_program : trainer_deactivate)(trainer, error));
    TRY(ebb_trainer_load(trainer, error));
    TRY(trainer_compile(trainer, request, error));
    struct program *program = trainer->programs[0];
    TRY(board_reserve_pages(&trainer->board, program->page_file_bytes, error));
    TRY(provide_arena(trainer, program->summary.peak_bytes, 1, error));
    trainer->active = program;
    start_execution(trainer);
    ebb_error cause;
    if (executor_enter(&trainer->execution, &cause) != EBB_OK)
        return trainer_break(trainer, &cause, error);
    report_add(&trainer->switching, &trainer->execution.report);
    return EBB_OK;
}

ebb_status trainer_activate(struct ebb_trainer *trainer, const struct step_request *request,
                            ebb_error *error)
{
    TRY(trainer_check(trainer, error));
    if (!trainer->active || trainer->awaited_samples > 0 ||
        !same_step(&trainer->active->request, request))
        TRY(switch_program(trainer, request, error));
    start_execution(trainer);
    return EBB_OK;
}
