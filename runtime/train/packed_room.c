#include "runtime/train/packed_room.h"

#include "base/sizes.h"
#include "runtime/engine/compile/sizing.h"
#include "runtime/engine/profile/measure.h"

/*
 * Sizes the step as if all state were paged, since its homes follow the budget. The main step's
 * need has a spare tile, which is there for such programs as a packed one to use.
 */
static ebb_status size_step(struct engine *engine, struct sequence_cut cut, uint64_t limit_bytes,
                            uint64_t *bytes, ebb_error *error)
{
    TRY(engine_deactivate(engine, error));
    arena_unmap(&engine->arena);
    engine_make_room(engine, engine->compiling_bytes);
    struct ebb_options options = *engine->board.options;
    options.no_paging = false;
    struct board board = engine->board;
    board.options = &options;
    board.budget_bytes = 0;
    struct step_request request = engine->main_request;
    request.kind = request.kind == STEP_TRAIN ? STEP_TRAIN : STEP_EVALUATE;
    request.batch = cut.rows ? 1 : request.batch;
    request.cut = cut;
    const struct configuration plain = {engine->configuration.tile_bytes};
    struct program *program;
    ebb_error cause;
    ebb_status status = program_create(&request, &program, &cause);
    if (status == EBB_OK)
        status = sizing_room_needed(program, &board, &plain, limit_bytes, bytes, &cause);
    if (status == EBB_NO_PLAN)
        *bytes = UINT64_MAX;
    else if (status == EBB_OK && cut.rows)
        *bytes -= MIN(plain.tile_bytes, measure_tasks_least_room(&program->tasks));
    program_destroy(program);
    return status == EBB_OK || status == EBB_NO_PLAN ? EBB_OK
                                                     : fail(error, status, "%s", cause.message);
}

static ebb_status find_need(struct ebb_trainer *trainer, struct sequence_cut cut,
                            uint64_t limit_bytes, uint64_t *bytes, ebb_error *error)
{
    struct engine *engine = &trainer->engine;
    const uint64_t slicing[] = {engine->configuration.tile_bytes, (uint64_t)engine->board.threads};
    uint64_t key = fingerprint(&cut, sizeof cut, fingerprint(slicing, sizeof slicing, 0));
    if (table_get(&trainer->needs_by_cut, key, bytes))
        return EBB_OK;
    TRY(size_step(engine, cut, limit_bytes, bytes, error));
    return table_put(&trainer->needs_by_cut, key, *bytes) ? EBB_OK : fail_memory(error);
}

ebb_status packed_room_suffices(struct ebb_trainer *trainer, struct sequence_cut cut,
                                bool *suffices, ebb_error *error)
{
    uint64_t padded_bytes = 0, packed_bytes = 0;
    TRY(find_need(trainer, (struct sequence_cut){0}, UINT64_MAX, &padded_bytes, error));
    TRY(find_need(trainer, cut, padded_bytes, &packed_bytes, error));
    *suffices = packed_bytes <= padded_bytes;
    return EBB_OK;
}
