/* Compiling a program that the cache lacks. It takes the main program's tile size. */
#include "base/sizes.h"
#include "runtime/static/static.h"

#define OTHER_LENGTHS 3

static bool request_is_forecast(const struct engine *engine, const struct step_request *request)
{
    if (static_is_front(engine, request))
        return true;
    return request->only_accumulates && request->kind == STEP_TRAIN &&
           request->batch == engine->main_request.batch && !request->cut.length;
}

/* Planning the cached programs again costs no wear, so their room is taken before any is written.
 */
static ebb_status plan_without_writes(struct engine *engine, struct planning *planning,
                                      struct program *program, bool is_priced, ebb_error *error)
{
    ebb_status status = engine_plan_without_writes(planning, program, is_priced, error);
    if (status != EBB_NO_PLAN || program->request.only_accumulates || !engine_cached_bytes(engine))
        return status;
    planning->room_bytes = engine_room_bytes(engine);
    engine_make_room(engine, planning->room_bytes);
    return engine_plan_without_writes(planning, program, true, error);
}

/* Tasks are measured only if something must be paged or recomputed, or the forecast needs them. */
static ebb_status plan(struct engine *engine, struct planning *planning, struct program *program,
                       ebb_error *error)
{
    bool is_forecast = request_is_forecast(engine, &program->request);
    bool is_priced = is_forecast || program->records_timeline;
    if (is_priced)
        TRY(planning_price_tasks(planning, program, error));
    ebb_status status = engine->configuration.avoids_writes
                            ? plan_without_writes(engine, planning, program, is_priced, error)
                            : EBB_NO_PLAN;
    if (status == EBB_NO_PLAN)
        status = engine_plan_in_room(engine, planning, program, is_priced, error);
    TRY(status);
    if (is_forecast)
        static_forecast_batches(engine, program, planning);
    return EBB_OK;
}

/* Batches of several lengths take turns. A plan that left the others no room would evict them. */
static uint64_t room_for_other_lengths(const struct program *program)
{
    return program->request.cut.length ? OTHER_LENGTHS * program_kept_bytes(program) : 0;
}

ebb_status static_compile(struct engine *engine, struct program *program, ebb_error *error)
{
    struct planning planning =
        planning_start(&engine->board, &engine->profile, &engine->state, engine_room_bytes(engine));
    if (engine_is_main(engine, program)) {
        engine_make_room(engine, planning.room_bytes);
        return static_replan_main(engine, program, error);
    }
    /* A run of packed batches may never take the main step, so theirs stand for it. */
    const struct step_request *request = &program->request;
    program->records_timeline = engine->board.options->records_timeline && request->cut.rows &&
                                request->kind == STEP_TRAIN && !request->only_accumulates;
    uint64_t least_bytes;
    TRY(program_configure(program, &engine->board,
                          &(struct configuration){engine->configuration.tile_bytes,
                                                  .placement = engine->configuration.placement},
                          UINT64_MAX, error));
    engine_make_room(engine, program_planning_bytes(program));
    TRY(planning_least_room(&planning, program, &least_bytes, error));
    if (least_bytes > planning.room_bytes) {
        /* Measuring takes room even for tiles with a home in RAM, and a plain plan needs none. */
        engine_make_room(engine, planning.room_bytes);
        if (!request_is_forecast(engine, &program->request) &&
            program_planning_bytes(program) <= planning.room_bytes &&
            planning_fits_plainly(&planning, program))
            return EBB_OK;
        return board_refuse_budget(&engine->board, state_ram_bytes(&engine->state) + least_bytes,
                                   engine->model->source, " for this kind of step", error);
    }
    /*
     * The cached programs may keep a quarter of the room. The accumulating program leaves them all
     * that it can, since it runs in turn with the main one.
     */
    uint64_t wanted_bytes =
        program->request.only_accumulates ? 0 : planning.room_bytes - planning.room_bytes / 4;
    engine_make_room(engine, MAX(least_bytes, wanted_bytes));
    planning.room_bytes -=
        MAX(engine_cached_bytes(engine), MIN(room_for_other_lengths(program),
                                             planning.room_bytes - MAX(least_bytes, wanted_bytes)));
    ebb_status status = plan(engine, &planning, program, error);
    planning_end(&planning);
    return status;
}
