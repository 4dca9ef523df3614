/* Planning again between two steps: for another budget, or for speeds that have drifted. */
#include "base/sizes.h"
#include "runtime/train/trainer.h"

#include <math.h>

/* Drift is judged over at least this many steps and seconds, so that a hiccup replans nothing. */
#define WINDOW_STEPS 5
#define WINDOW_SECONDS 60.0

/* A plan balances computing against storage, and is stale once their ratio moves this much. */
#define STALE_RATIO 1.5
#define NOTABLE_STALL_SHARE 0.05

ebb_status trainer_follow_drift(struct ebb_trainer *trainer, ebb_error *error)
{
    const struct drift seen = trainer->drift;
    const struct usage *planned = &trainer->usage;
    if (seen.steps < WINDOW_STEPS || seen.task_seconds + seen.stall_seconds < WINDOW_SECONDS)
        return EBB_OK;
    trainer->drift = (struct drift){0};
    double tasks =
        seen.task_seconds / (double)seen.steps / (planned->first_runs + planned->replays);
    if (fmax(tasks, 1 / tasks) >= STALE_RATIO)
        profile_discard(&trainer->profile, &trainer->board);
    double storage_seconds =
        planned->reading + planned->writing - trainer->batch_costs[0].paced_seconds;
    bool could_gain = trainer->forecast.recomputed_tasks > 0 ||
                      seen.stall_seconds > NOTABLE_STALL_SHARE * seen.task_seconds;
    if (trainer->board.options.plan_path || !could_gain || storage_seconds <= 0 ||
        seen.storage_seconds <= 0)
        return EBB_OK;

    double storage = seen.storage_seconds / (double)seen.steps / storage_seconds;
    if (fmax(tasks / storage, storage / tasks) < STALE_RATIO)
        return EBB_OK;

    board_notify(
        &trainer->board,
        "tasks take %.2f times as long as planned, and transfers %.2f times: planning again", tasks,
        storage);
    trainer->board.task_slowdown *= tasks;
    trainer->board.storage_slowdown *= storage;
    TRY(trainer_deactivate(trainer, error));
    trainer_drop_programs(trainer);
    return EBB_OK;
}

/* ---- Another budget. Its tiles and homes may all differ, so the state is copied across. ---- */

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
    struct state *state = &trainer->state;
    TRY(board_reserve_pages(&trainer->board, MAX(state_all_paged_bytes(state), 1), error));
    TRY(trainer_borrow_arena(trainer, round_up(state->largest_tile_bytes, pager_alignment()),
                             error));
    ebb_error cause;
    if (state_page_all(state, trainer->board.pager, trainer->arena.memory, &cause) != EBB_OK)
        return trainer_break(trainer, &cause, error);
    *carried = (struct carried){*state, trainer->board.pager};
    *state = (struct state){0};
    trainer->board.pager = NULL;
    return EBB_OK;
}

/* The copy may use the larger of the two budgets, since it stages tiles of both. */
static ebb_status plan_for(struct ebb_trainer *trainer, uint64_t budget_bytes,
                           uint64_t copying_bytes, struct carried *carried, ebb_error *error)
{
    trainer_drop_programs(trainer);
    state_free(&trainer->state);
    trainer->board.options.budget_bytes = budget_bytes;
    TRY(trainer_plan_main(trainer, error));
    if (!carried->pager)
        return EBB_OK;
    carried->staged = NULL;
    trainer->board.options.budget_bytes = copying_bytes;
    ebb_status status =
        trainer_fill_state(trainer, carried->state.largest_tile_bytes, carry_cell, carried, error);
    trainer->board.options.budget_bytes = budget_bytes;
    arena_unmap(&trainer->arena);
    return status;
}

/* The last resort, as when the disk has no room for a second copy: go on from the first. */
static ebb_status take_back(struct ebb_trainer *trainer, struct carried *carried, ebb_error *error)
{
    trainer_drop_programs(trainer);
    state_free(&trainer->state);
    if (!carried->pager)
        return fail(error, EBB_FAILED, "the earlier budget can no longer be planned for");
    pager_close(trainer->board.pager);
    trainer->board.pager = carried->pager;
    trainer->state = carried->state;
    *carried = (struct carried){0};
    return arena_map(&trainer->state.home, 0, &trainer->board.topology, error);
}

ebb_status ebb_set_budget(ebb_trainer *trainer, uint64_t budget_bytes, ebb_error *error)
{
    const struct configuration configuration = trainer->configuration;
    uint64_t earlier_bytes = trainer->board.options.budget_bytes;
    if (budget_bytes == 0 || trainer->named_plan.stream)
        return fail(error, EBB_INVALID,
                    budget_bytes ? "a saved plan holds for one budget" : "the new budget is 0");
    TRY(trainer_deactivate(trainer, error));
    if (budget_bytes == earlier_bytes)
        return EBB_OK;
    struct carried carried = {0};
    if (trainer->state.home.memory)
        TRY(set_aside(trainer, &carried, error));
    ebb_status status =
        plan_for(trainer, budget_bytes, MAX(budget_bytes, earlier_bytes), &carried, error);
    if (status != EBB_OK &&
        plan_for(trainer, earlier_bytes, earlier_bytes, &carried, NULL) != EBB_OK) {
        ebb_error cause;
        trainer->configuration = configuration;
        if (take_back(trainer, &carried, &cause) != EBB_OK)
            trainer_break(trainer, &cause, NULL);
    }
    pager_close(carried.pager);
    state_free(&carried.state);
    return status;
}

ebb_status ebb_trainer_least_budget(ebb_trainer *trainer, uint64_t *bytes, ebb_error *error)
{
    TRY(trainer_deactivate(trainer, error));
    trainer_drop_programs(trainer);
    TRY(trainer_least_room(trainer, bytes, error));
    *bytes = board_least_budget(&trainer->board, *bytes);
    return EBB_OK;
}
