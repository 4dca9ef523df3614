/* Planning again for another budget. Its tiles and homes may all differ, so the state is copied. */
#include "base/sizes.h"
#include "runtime/train/trainer.h"

/* The earlier state, and the pager that reaches what of it is not in RAM. */
struct carried {
    struct engine *engine;
    struct state state; /* all zeros if no weights had been loaded */
    struct pager *pager;
    const struct state_tile *staged;
};

static bool differs(void *context, const struct state_tensor *tensor)
{
    const struct carried *carried = context;
    const struct state_tensor *earlier = state_find(&carried->state, tensor->source->index);
    return !earlier->is_constant || earlier->is_set;
}

static ebb_status carry_cell(void *context, const struct stored_access *access,
                             const struct state_tensor *tensor, uint32_t slot,
                             const struct tensor *cell, ebb_error *error)
{
    struct carried *carried = context;
    if (!differs(carried, tensor))
        return engine_load_cell(carried->engine, access, tensor, slot, cell, error);
    struct stored_access earlier = {&carried->state, carried->pager, access->more};
    return stored_read_box(
        &earlier, state_find_slot(&carried->state, (struct state_key){tensor->source->index, slot}),
        slot, cell, &carried->staged, error);
}

static void set_aside(struct engine *engine, struct carried *carried)
{
    tile_cache_close(&engine->state.cache);
    *carried = (struct carried){engine, engine->state, engine->board.pager};
    engine->state = (struct state){0};
    engine->board.pager = NULL;
}

static void take_back(struct engine *engine, struct carried *carried)
{
    engine_drop_programs(engine);
    state_free(&engine->state);
    pager_close(engine->board.pager);
    engine->board.pager = carried->pager;
    engine->state = carried->state;
    *carried = (struct carried){engine};
}

static ebb_status leave_ram(struct engine *engine, ebb_error *error)
{
    struct state *state = &engine->state;
    TRY(board_open_pager(&engine->board, error));
    TRY(board_reserve_pages(&engine->board, state_file_bytes_without_ram(state), error));
    TRY(engine_borrow_arena(engine, round_up(state->largest_tile_bytes, pager_alignment()), error));
    ebb_error cause;
    if (state_leave_ram(state, engine->board.pager, engine->arena.memory, &cause) != EBB_OK ||
        arena_map(&state->home, 0, &engine->board.topology, &cause) != EBB_OK)
        return engine_break(engine, &cause, error);
    return EBB_OK;
}

/* The copy may use `copying_bytes`, which is no less, since it stages tiles of both states. */
static ebb_status plan_for(struct engine *engine, uint64_t budget_bytes, uint64_t copying_bytes,
                           struct carried *carried, ebb_error *error)
{
    engine_drop_programs(engine);
    state_free(&engine->state);
    engine->board.budget_bytes = budget_bytes;
    TRY(engine->stepper->plan(engine, error));
    if (!carried->state.model)
        return EBB_OK;
    carried->staged = NULL;
    engine->board.budget_bytes = copying_bytes;
    ebb_status status =
        engine_fill_state(engine, carried->state.largest_tile_bytes,
                          &(struct state_source){carried, carry_cell, differs}, error);
    engine->board.budget_bytes = budget_bytes;
    arena_unmap(&engine->arena);
    TRY(status);
    /* What never changes has been read from the model again. */
    return model_check_unchanged(&engine->identity, engine->model, error);
}

static void drop(struct carried *carried)
{
    pager_close(carried->pager);
    state_free(&carried->state);
}

/*
 * A budget that falls by more than the state takes of RAM leaves room for that beside the new one,
 * so nothing is written. After a failure the engine has its earlier state again, and no plan.
 */
static ebb_status move_within_ram(struct engine *engine, uint64_t budget_bytes, ebb_error *error)
{
    uint64_t earlier_bytes = engine->board.budget_bytes;
    uint64_t copying_bytes = earlier_bytes - state_ram_bytes(&engine->state);
    struct carried carried;
    set_aside(engine, &carried);
    ebb_status status = plan_for(engine, budget_bytes, copying_bytes, &carried, error);
    if (status != EBB_OK) {
        take_back(engine, &carried);
        engine->board.budget_bytes = earlier_bytes;
    }
    drop(&carried);
    return status;
}

/*
 * If the new budget fails, it plans for the earlier one. The last resort, as when the disk has no
 * room for a second copy, is to go on from the first.
 */
static ebb_status move_through_file(struct engine *engine, uint64_t budget_bytes, ebb_error *error)
{
    const struct configuration configuration = engine->configuration;
    uint64_t earlier_bytes = engine->board.budget_bytes;
    struct carried carried = {engine};
    if (engine->state.home.memory) {
        TRY(leave_ram(engine, error));
        set_aside(engine, &carried);
    }
    ebb_status status =
        plan_for(engine, budget_bytes, MAX(budget_bytes, earlier_bytes), &carried, error);
    if (status != EBB_OK &&
        plan_for(engine, earlier_bytes, earlier_bytes, &carried, NULL) != EBB_OK) {
        engine->configuration = configuration;
        if (carried.state.model)
            take_back(engine, &carried);
        else
            error_set(&engine->failure, EBB_FAILED,
                      "the earlier budget can no longer be planned for");
    }
    drop(&carried);
    return status;
}

ebb_status ebb_set_budget(ebb_trainer *trainer, uint64_t budget_bytes, ebb_error *error)
{
    struct engine *engine = &trainer->engine;
    const struct state *state = &engine->state;
    if (budget_bytes == 0 || engine->named_plan.stream)
        return fail(error, EBB_INVALID,
                    budget_bytes ? "a saved plan holds for one budget" : "the new budget is 0");
    TRY(engine_deactivate(engine, error));
    uint64_t earlier_bytes = engine->board.budget_bytes;
    if (budget_bytes == earlier_bytes)
        return EBB_OK;
    uint64_t carried_bytes = state_ram_bytes(state) + state->largest_tile_bytes;
    if (state->home.memory && budget_bytes < earlier_bytes &&
        carried_bytes <= earlier_bytes - budget_bytes) {
        const struct configuration configuration = engine->configuration;
        if (move_within_ram(engine, budget_bytes, NULL) == EBB_OK)
            return EBB_OK;
        engine->configuration = configuration;
    }
    return move_through_file(engine, budget_bytes, error);
}

ebb_status ebb_trainer_least_budget(ebb_trainer *trainer, uint64_t *bytes, ebb_error *error)
{
    TRY(engine_deactivate(&trainer->engine, error));
    engine_drop_programs(&trainer->engine);
    TRY(trainer->engine.stepper->least_room(&trainer->engine, bytes, error));
    *bytes = board_least_budget(&trainer->engine.board, *bytes);
    return EBB_OK;
}
