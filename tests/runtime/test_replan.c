/* Planning again in mid-run: for another budget, for drifting speeds, and from a saved plan. */
#include "base/sizes.h"
#include "runtime/train/trainer.h"
#include "tests/runtime/pair.h"

#include <string.h>

static void the_budget_changes_in_mid_run(void)
{
    struct ebb_options options = usual_options();
    options.optimizer = EBB_ADAM;
    options.momentum = 0;
    struct pair pair = open_pair(options);
    struct ebb_forecast least = {sizeof least}, now = {sizeof now};
    ebb_trainer_forecast(pair.tight, &least);
    step_both(&pair, BATCH);
    REQUIRE_OK(ebb_set_budget(pair.tight, GIB, &test_error));
    ebb_trainer_forecast(pair.tight, &now);
    CU_ASSERT(now.budget_bytes == GIB && now.paged_in_bytes == 0);
    step_both(&pair, BATCH);
    CHECK_FAILS(ebb_set_budget(pair.tight, MIB, &test_error), EBB_NO_PLAN, "needs at least");
    step_both(&pair, BATCH);
    uint64_t least_bytes;
    REQUIRE_OK(ebb_trainer_least_budget(pair.tight, &least_bytes, &test_error));
    CU_ASSERT(least_bytes == least.budget_bytes);
    step_both(&pair, BATCH);
    REQUIRE_OK(ebb_set_budget(pair.tight, least.budget_bytes, &test_error));
    ebb_trainer_forecast(pair.tight, &now);
    CU_ASSERT(now.ram_bytes <= least.budget_bytes && now.paged_in_bytes > 0);
    step_both(&pair, BATCH);
    CU_ASSERT(weight_difference(&pair) == 0);
    close_pair(&pair);
}

static void a_new_budget_may_cut_the_state_anew(void)
{
    struct ebb_options options = usual_options();
    options.tile_bytes = 0;
    struct pair pair = open_pair(options);
    struct ebb_forecast before = {sizeof before}, after = {sizeof after};
    ebb_trainer_forecast(pair.tight, &before);
    for (int round = 0; round < 3; round++) {
        struct ebb_batch batch = batch_of(BATCH);
        REQUIRE_OK(ebb_step(pair.roomy, &batch, NULL, &test_error));
        REQUIRE_OK(ebb_step(pair.tight, &batch, NULL, &test_error));
        REQUIRE_OK(ebb_set_budget(pair.tight, round % 2 ? before.budget_bytes : GIB, &test_error));
    }
    ebb_trainer_forecast(pair.tight, &after);
    CU_ASSERT(after.tile_bytes > before.tile_bytes && weight_difference(&pair) < 1e-4);
    close_pair(&pair);
}

static void a_budget_with_room_for_two_states_writes_nothing(void)
{
    struct pair pair = open_pair(usual_options());
    step_both(&pair, BATCH);
    const uint64_t budgets[] = {2 * GIB, 2 * GIB - KIB, 3 * GIB};
    for (size_t i = 0; i < COUNT_OF(budgets); i++) {
        uint64_t before = tally_thread_bytes() - tally_kept_bytes();
        REQUIRE_OK(ebb_set_budget(pair.roomy, budgets[i], &test_error));
        CU_ASSERT(tally_thread_bytes() - tally_kept_bytes() == before);
        step_both(&pair, BATCH);
    }
    CU_ASSERT(weight_difference(&pair) == 0);
    close_pair(&pair);
}

static void count_replans(void *context, const char *message)
{
    *(int *)context += strstr(message, "planning again") != NULL;
}

/* The measurements are made up, as a minute of steps on a card that has become slow. */
static void drifting_storage_is_planned_for(void)
{
    int replans = 0;
    struct ebb_options options = usual_options();
    options.notify = count_replans;
    options.notify_context = &replans;
    struct pair pair = open_pair(options);
    step_both(&pair, BATCH);
    const struct usage planned = pair.tight->engine.usage;
    double steps = 1e7, tasks = steps * (planned.first_runs + planned.replays);
    double storage = steps * (planned.reading + planned.writing);
    pair.tight->engine.drift = (struct drift){(uint64_t)steps, tasks, tasks, 1.2 * storage};
    step_both(&pair, BATCH);
    CU_ASSERT(replans == 0);
    double seconds = pair.tight->engine.forecast.step_seconds;
    pair.tight->engine.drift =
        (struct drift){(uint64_t)steps, tasks, tasks, 50 * (storage + tasks)};
    step_both(&pair, BATCH);
    CU_ASSERT(replans == 1 && pair.tight->engine.forecast.step_seconds > 2 * seconds);
    CU_ASSERT(weight_difference(&pair) == 0);
    close_pair(&pair);
}

static void a_saved_plan_is_held_for_the_whole_run(void)
{
    struct ebb_options options = usual_options();
    struct pair pair = open_pair(options);
    options.plan_path = test_path("step.plan");
    REQUIRE_OK(ebb_trainer_save_plan(pair.tight, options.plan_path, &test_error));
    ebb_trainer_destroy(pair.tight);
    options.no_paging = true;
    CHECK_FAILS(ebb_trainer_create(pair.model, &options, &pair.tight, &test_error), EBB_INVALID,
                "no_paging forbids");
    options.no_paging = false;
    REQUIRE_OK(ebb_trainer_create(pair.model, &options, &pair.tight, &test_error));
    CU_ASSERT(remove(options.plan_path) == 0);
    step_both(&pair, BATCH);
    CHECK_FAILS(ebb_set_budget(pair.tight, GIB, &test_error), EBB_INVALID, "saved plan");
    REQUIRE_OK(engine_deactivate(&pair.tight->engine, &test_error));
    engine_drop_programs(&pair.tight->engine);
    step_both(&pair, BATCH);
    CU_ASSERT(weight_difference(&pair) == 0);
    close_pair(&pair);
}

TEST_MAIN(TEST(the_budget_changes_in_mid_run), TEST(a_new_budget_may_cut_the_state_anew),
          TEST(a_budget_with_room_for_two_states_writes_nothing),
          TEST(drifting_storage_is_planned_for), TEST(a_saved_plan_is_held_for_the_whole_run))
