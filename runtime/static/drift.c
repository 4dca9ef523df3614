/* Planning again between two steps, when tasks or transfers have drifted from their planned speeds.
 */
#include "runtime/static/static.h"

#include <math.h>

/* Drift is judged over at least this many steps and seconds, so that a hiccup replans nothing. */
#define WINDOW_STEPS 5
#define WINDOW_SECONDS 60.0

/* A plan balances computing against storage, and is stale once their ratio moves this much. */
#define STALE_RATIO 1.5
#define NOTABLE_STALL_FRACTION 0.05

ebb_status static_follow_drift(struct engine *engine, ebb_error *error)
{
    const struct drift seen = engine->drift;
    const struct usage *planned = &engine->usage;
    if (seen.steps < WINDOW_STEPS || seen.task_seconds + seen.stall_seconds < WINDOW_SECONDS)
        return EBB_OK;
    engine->drift = (struct drift){0};
    double tasks =
        seen.task_seconds / (double)seen.steps / (planned->first_runs + planned->replays);
    if (fmax(tasks, 1 / tasks) >= STALE_RATIO)
        profile_discard(&engine->profile, &engine->board);
    double storage_seconds =
        planned->reading + planned->writing - engine->batch_costs[0].paced_seconds;
    bool could_gain = engine->forecast.recomputed_tasks > 0 ||
                      seen.stall_seconds > NOTABLE_STALL_FRACTION * seen.task_seconds;
    if (engine->board.options->plan_path || !could_gain || storage_seconds <= 0 ||
        seen.storage_seconds <= 0)
        return EBB_OK;

    double storage = seen.storage_seconds / (double)seen.steps / storage_seconds;
    if (fmax(tasks / storage, storage / tasks) < STALE_RATIO)
        return EBB_OK;

    board_notify(
        &engine->board,
        "tasks take %.2f times as long as planned, and transfers %.2f times: planning again", tasks,
        storage);
    engine->board.task_slowdown *= tasks;
    engine->board.storage_slowdown *= storage;
    TRY(engine_deactivate(engine, error));
    engine_drop_programs(engine);
    return EBB_OK;
}
