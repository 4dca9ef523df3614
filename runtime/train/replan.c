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

static ebb_status plan_anew(struct engine *engine, uint64_t budget_bytes, ebb_error *error)
{
    engine_drop_programs(engine);
    state_free(&engine->state);
    engine->board.budget_bytes = budget_bytes;
    return engine->stepper->plan(engine, error);
}

/* It may use `copying_bytes`, which is no less than the budget, since it stages tiles of both. */
static ebb_status copy_state(struct engine *engine, uint64_t copying_bytes, struct carried *carried,
                             ebb_error *error)
{
    if (!carried->state.model)
        return EBB_OK;
    uint64_t budget_bytes = engine->board.budget_bytes;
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

static ebb_status plan_for(struct engine *engine, uint64_t budget_bytes, uint64_t copying_bytes,
                           struct carried *carried, ebb_error *error)
{
    TRY(plan_anew(engine, budget_bytes, error));
    return copy_state(engine, copying_bytes, carried, error);
}

static void drop(struct carried *carried)
{
    pager_close(carried->pager);
    state_free(&carried->state);
}

/*
 * Keeps the earlier state in RAM until it has been copied, so that nothing is written. It lies in
 * what a budget that falls far enough gives up. Otherwise the plan leaves `kept_bytes` for it, and
 * is taken only if it writes nothing. If this fails, the engine has its earlier state and no plan.
 */
static bool move_within_ram(struct engine *engine, uint64_t budget_bytes, uint64_t kept_bytes)
{
    const struct configuration configuration = engine->configuration;
    uint64_t earlier_bytes = engine->board.budget_bytes;
    uint64_t copying_bytes =
        kept_bytes ? budget_bytes : earlier_bytes - state_ram_bytes(&engine->state);
    struct carried carried;
    set_aside(engine, &carried);
    engine->board.fixed_bytes += kept_bytes;
    bool is_moved = plan_anew(engine, budget_bytes, NULL) == EBB_OK &&
                    !(kept_bytes && engine->forecast.page_file_bytes) &&
                    copy_state(engine, copying_bytes, &carried, NULL) == EBB_OK;
    engine->board.fixed_bytes -= kept_bytes;
    if (!is_moved) {
        take_back(engine, &carried);
        engine->board.budget_bytes = earlier_bytes;
        engine->configuration = configuration;
    }
    drop(&carried);
    return is_moved;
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

static ebb_status move(struct engine *engine, uint64_t budget_bytes, ebb_error *error)
{
    const struct state *state = &engine->state;
    uint64_t earlier_bytes = engine->board.budget_bytes;
    uint64_t carried_bytes = state_ram_bytes(state) + state->largest_tile_bytes;
    bool falls_far = budget_bytes + carried_bytes <= earlier_bytes && budget_bytes < earlier_bytes;
    bool leaves_room = engine->forecast.ram_bytes + carried_bytes <= budget_bytes;
    if (state->home.memory && (falls_far || leaves_room) &&
        move_within_ram(engine, budget_bytes, falls_far ? 0 : carried_bytes))
        return EBB_OK;
    return move_through_file(engine, budget_bytes, error);
}

ebb_status ebb_set_budget(ebb_trainer *trainer, uint64_t budget_bytes, ebb_error *error)
{
    struct engine *engine = &trainer->engine;
    if (budget_bytes == 0 || engine->named_plan.stream)
        return fail(error, EBB_INVALID,
                    budget_bytes ? "a saved plan holds for one budget" : "the new budget is 0");
    TRY(engine_deactivate(engine, error));
    if (budget_bytes == engine->board.budget_bytes)
        return EBB_OK;
    front_give_back_ram(trainer);
    trainer->front.has_key = false; /* the tiles may change */
    ebb_status status = move(engine, budget_bytes, error);
    front_take_ram(trainer);
    return status;
}

ebb_status ebb_trainer_least_budget(ebb_trainer *trainer, uint64_t *bytes, ebb_error *error)
{
    TRY(engine_deactivate(&trainer->engine, error));
    engine_drop_programs(&trainer->engine);
    front_give_back_ram(trainer);
    TRY(trainer->engine.stepper->least_room(&trainer->engine, bytes, error));
    *bytes = board_least_budget(&trainer->engine.board, *bytes);
    return EBB_OK;
}
