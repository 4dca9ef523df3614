/* Planning again for another budget. Its tiles and homes may all differ, so the state is copied. */
#include "base/sizes.h"
#include "runtime/train/trainer.h"

/* The earlier state, all of it in the earlier page file. */
struct carried {
    struct state state;
    struct pager *pager;
    const struct state_tile *staged;
};

static ebb_status carry_cell(void *context, const struct stored_access *access,
                             const struct state_tensor *tensor, uint32_t slot,
                             const struct tensor *cell, ebb_error *error)
{
    struct carried *carried = context;
    struct stored_access earlier = {&carried->state, carried->pager, access->more};
    return stored_read_box(&earlier, state_find(&carried->state, tensor->source->index), slot, cell,
                           &carried->staged, error);
}

static ebb_status set_aside(struct ebb_trainer *trainer, struct carried *carried, ebb_error *error)
{
    struct state *state = &trainer->engine.state;
    TRY(board_reserve_pages(&trainer->engine.board, MAX(state_all_paged_bytes(state), 1), error));
    TRY(engine_borrow_arena(&trainer->engine,
                            round_up(state->largest_tile_bytes, pager_alignment()), error));
    ebb_error cause;
    if (state_page_all(state, trainer->engine.board.pager, trainer->engine.arena.memory, &cause) !=
        EBB_OK)
        return engine_break(&trainer->engine, &cause, error);
    *carried = (struct carried){*state, trainer->engine.board.pager};
    *state = (struct state){0};
    trainer->engine.board.pager = NULL;
    return EBB_OK;
}

/* The copy may use the larger of the two budgets, since it stages tiles of both. */
static ebb_status plan_for(struct ebb_trainer *trainer, uint64_t budget_bytes,
                           uint64_t copying_bytes, struct carried *carried, ebb_error *error)
{
    engine_drop_programs(&trainer->engine);
    state_free(&trainer->engine.state);
    trainer->engine.board.budget_bytes = budget_bytes;
    TRY(trainer->engine.stepper->plan(&trainer->engine, error));
    if (!carried->pager)
        return EBB_OK;
    carried->staged = NULL;
    trainer->engine.board.budget_bytes = copying_bytes;
    ebb_status status = engine_fill_state(&trainer->engine, carried->state.largest_tile_bytes,
                                          carry_cell, carried, error);
    trainer->engine.board.budget_bytes = budget_bytes;
    arena_unmap(&trainer->engine.arena);
    return status;
}

/* The last resort, as when the disk has no room for a second copy: go on from the first. */
static ebb_status take_back(struct ebb_trainer *trainer, struct carried *carried, ebb_error *error)
{
    engine_drop_programs(&trainer->engine);
    state_free(&trainer->engine.state);
    if (!carried->pager)
        return fail(error, EBB_FAILED, "the earlier budget can no longer be planned for");
    pager_close(trainer->engine.board.pager);
    trainer->engine.board.pager = carried->pager;
    trainer->engine.state = carried->state;
    *carried = (struct carried){0};
    return arena_map(&trainer->engine.state.home, 0, &trainer->engine.board.topology, error);
}

ebb_status ebb_set_budget(ebb_trainer *trainer, uint64_t budget_bytes, ebb_error *error)
{
    const struct configuration configuration = trainer->engine.configuration;
    uint64_t earlier_bytes = trainer->engine.board.budget_bytes;
    if (budget_bytes == 0 || trainer->engine.named_plan.stream)
        return fail(error, EBB_INVALID,
                    budget_bytes ? "a saved plan holds for one budget" : "the new budget is 0");
    TRY(engine_deactivate(&trainer->engine, error));
    if (budget_bytes == earlier_bytes)
        return EBB_OK;
    struct carried carried = {0};
    if (trainer->engine.state.home.memory)
        TRY(set_aside(trainer, &carried, error));
    ebb_status status =
        plan_for(trainer, budget_bytes, MAX(budget_bytes, earlier_bytes), &carried, error);
    if (status != EBB_OK &&
        plan_for(trainer, earlier_bytes, earlier_bytes, &carried, NULL) != EBB_OK) {
        ebb_error cause;
        trainer->engine.configuration = configuration;
        if (take_back(trainer, &carried, &cause) != EBB_OK)
            engine_break(&trainer->engine, &cause, NULL);
    }
    pager_close(carried.pager);
    state_free(&carried.state);
    return status;
}

ebb_status ebb_trainer_least_budget(ebb_trainer *trainer, uint64_t *bytes, ebb_error *error)
{
    TRY(engine_deactivate(&trainer->engine, error));
    engine_drop_programs(&trainer->engine);
    TRY(trainer->engine.stepper->least_room(&trainer->engine, bytes, error));
    *bytes = board_least_budget(&trainer->engine.board, *bytes);
    return EBB_OK;
}
