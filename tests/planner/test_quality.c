/* How good the plans are on problems like real ones, and how they answer to limits. */
#include "tests/planner/networks.h"
#include "tests/planner/problems.h"
#include "tests/support/test.h"

#include <string.h>

static void a_chain_needs_about_its_square_root(void)
{
    ebb_problem *problem = chain_problem(400);
    struct ebb_plan_options options = {0};
    uint64_t least = least_budget_of(problem, options);
    CHECK(least <= 40, "400 layers need %d bytes", (int)least);
    options.budget_bytes = 40;
    struct ebb_plan_summary plan = solved(problem, options);
    CHECK(plan.recomputed_tasks <= 400, "%d replays", (int)plan.recomputed_tasks);
    ebb_problem_destroy(problem);
}

static void placement_is_tight_and_fast_storage_is_hidden(void)
{
    for (enum network network = 0; network < NETWORK_COUNT; network++) {
        ebb_problem *problem = network_problem(network, 8);
        add_storage(problem, 1.5e9, 1e-4);
        struct ebb_plan_summary plain = solved(problem, (struct ebb_plan_options){0});
        CHECK(plain.peak_bytes <= 1.03 * (double)plain.live_bytes, "%s wastes room",
              network_names[network]);
        struct ebb_plan_summary plan =
            solved(problem, (struct ebb_plan_options){.budget_bytes = plain.peak_bytes / 4});
        CHECK(plan.seconds <= 1.03 * plain.seconds, "%s is %g times slower", network_names[network],
              plan.seconds / plain.seconds);
        ebb_problem_destroy(problem);
    }
}

static ebb_problem *vgg_at_half(double bytes_per_second, struct ebb_plan_options *options)
{
    ebb_problem *problem = network_problem(VGG_16, 4);
    add_storage(problem, bytes_per_second, 1e-3);
    *options = (struct ebb_plan_options){0};
    options->budget_bytes = solved(problem, *options).peak_bytes / 2;
    return problem;
}

static void both_means_together_beat_either(void)
{
    struct ebb_plan_options options;
    ebb_problem *problem = vgg_at_half(60e6, &options);
    struct ebb_plan_summary both = solved(problem, options);
    CHECK(both.paged_in_bytes && both.recomputed_tasks, "one means is unused");
    CHECK(both.seconds <= 1.1 * both.lower_bound_seconds, "%g s against %g s", both.seconds,
          both.lower_bound_seconds);
    options.no_paging = true;
    CHECK(both.seconds < solved(problem, options).seconds, "recomputation alone is as good");
    options = (struct ebb_plan_options){.budget_bytes = options.budget_bytes, .no_remat = true};
    CHECK(both.seconds < solved(problem, options).seconds, "paging alone is as good");
    ebb_problem_destroy(problem);
}

static double number_after(const char *words)
{
    const char *found = strstr(test_error.message, words);
    REQUIRE(found);
    return strtod(found + strlen(words), NULL);
}

static void a_deadline_binds_the_least_energy(void)
{
    struct ebb_plan_options options;
    ebb_problem *problem = vgg_at_half(300e6, &options);
    struct ebb_problem_power power = {sizeof power, 1, 2, 4};
    REQUIRE_OK(ebb_problem_set_power(problem, &power, &test_error));
    struct ebb_plan_summary fastest = solved(problem, options), plan;
    options.objective = EBB_OBJECTIVE_ENERGY;
    struct ebb_plan_summary thriftiest = solved(problem, options);
    CHECK(thriftiest.joules < fastest.joules && thriftiest.seconds > fastest.seconds, "no trade");
    options.deadline_seconds = (fastest.seconds + thriftiest.seconds) / 2;
    plan = solved(problem, options);
    CHECK(plan.seconds <= options.deadline_seconds && plan.joules < fastest.joules,
          "no compromise");
    options.deadline_seconds = fastest.seconds / 2;
    CHECK_FAILS(try_solving(problem, options, &plan), EBB_NO_PLAN, "nearest");
    options.deadline_seconds = number_after("the nearest takes ");
    CHECK(solved(problem, options).seconds <= fastest.seconds * 1.0001, "not the nearest");
    ebb_problem_destroy(problem);
}

static void check_deadlines(uint64_t seed)
{
    ebb_problem *problem = random_problem(seed, (struct random_shape){60, .storage = true});
    struct ebb_problem_power power = {sizeof power, 1, 6, 0.15};
    REQUIRE_OK(ebb_problem_set_power(problem, &power, &test_error));
    struct ebb_plan_options options = {0};
    options.budget_bytes = 2 * least_budget_of(problem, options);
    struct ebb_plan_summary fastest = solved(problem, options), last = fastest;
    options.objective = EBB_OBJECTIVE_ENERGY;
    for (int step = 0; step <= 4; step++) {
        options.deadline_seconds = step < 4 ? fastest.seconds * (1 + 0.02 * step) : 0;
        struct ebb_plan_summary plan = solved(problem, options);
        CHECK(plan.joules <= last.joules, "seed %d: %g J within %g s, after %g J", (int)seed,
              plan.joules, options.deadline_seconds, last.joules);
        last = plan;
    }
    ebb_problem_destroy(problem);
}

static void a_looser_deadline_never_costs_more_energy(void)
{
    for (uint64_t seed = 224; seed < 228; seed++)
        check_deadlines(seed);
}

/*
 * Placement must not page so much more, or give up so much padding, that transfers stall the CPU.
 */
static void a_full_arena_still_hides_its_transfers(void)
{
    ebb_problem *problem = network_problem(RESNET_50, 8);
    add_storage(problem, 200e6, 1e-4);
    struct ebb_plan_options options = {0};
    options.budget_bytes = solved(problem, options).peak_bytes / 8;
    struct ebb_plan_summary plan = solved(problem, options);
    CHECK(plan.seconds <= 1.19 * plan.lower_bound_seconds, "%g s against %g s", plan.seconds,
          plan.lower_bound_seconds);
    ebb_problem_destroy(problem);
}

static void a_write_limit_turns_paging_into_replays(void)
{
    struct ebb_plan_options options;
    ebb_problem *problem = vgg_at_half(1.5e9, &options);
    struct ebb_plan_summary free_to_write = solved(problem, options);
    options.write_limit_bytes = free_to_write.paged_out_bytes / 4;
    struct ebb_plan_summary plan = solved(problem, options);
    CHECK(plan.paged_out_bytes <= options.write_limit_bytes &&
              plan.recomputed_tasks > free_to_write.recomputed_tasks,
          "the limit did not bind");
    options.budget_bytes /= 3;
    options.write_limit_bytes = 1;
    CHECK_FAILS(try_solving(problem, options, &plan), EBB_NO_PLAN, "nearest");
    options.write_limit_bytes = (uint64_t)number_after("the nearest writes ");
    CHECK(solved(problem, options).paged_out_bytes <= options.write_limit_bytes, "over the limit");
    ebb_problem_destroy(problem);
}

static void frozen_tensors_are_never_written(void)
{
    ebb_problem *problem;
    REQUIRE_OK(ebb_problem_create(1, &problem, &test_error));
    add_tensor(problem, 1000, true);
    for (int i = 0; i < 20; i++)
        REQUIRE_OK(add_task(problem, IDS(add_tensor(problem, 10, true)), NULL, NULL));
    add_storage(problem, 20, 0);
    struct ebb_plan_summary plan = solved(problem, (struct ebb_plan_options){.budget_bytes = 50});
    CHECK(plan.paged_out_bytes == 0 && plan.paged_in_bytes <= 200 && plan.seconds == 20,
          "%d bytes are read in %g s", (int)plan.paged_in_bytes, plan.seconds);
    ebb_problem_destroy(problem);
}

TEST_MAIN(TEST(a_chain_needs_about_its_square_root),
          TEST(placement_is_tight_and_fast_storage_is_hidden),
          TEST(both_means_together_beat_either), TEST(a_deadline_binds_the_least_energy),
          TEST(a_looser_deadline_never_costs_more_energy),
          TEST(a_full_arena_still_hides_its_transfers),
          TEST(a_write_limit_turns_paging_into_replays), TEST(frozen_tensors_are_never_written))
