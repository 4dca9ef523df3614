/* What must hold for every problem, tried on seeded ones. Solving runs the verifier. */
#include "tests/planner/problems.h"
#include "tests/support/test.h"

static void check_budgets(const ebb_problem *problem, struct ebb_plan_options options,
                          uint64_t seed)
{
    struct ebb_plan_summary plain = solved(problem, options);
    CHECK(plain.paged_in_bytes + plain.paged_out_bytes + plain.recomputed_tasks == 0,
          "seed %d: work is added without a budget", (int)seed);
    uint64_t least = least_budget_of(problem, options);
    REQUIRE(least <= plain.peak_bytes);
    for (uint64_t third = 0; third < 3; third++) {
        options.budget_bytes = MAX(least + (plain.peak_bytes - least) * third / 3, 1);
        struct ebb_plan_summary plan = solved(problem, options);
        CHECK(plan.peak_bytes <= options.budget_bytes, "seed %d: over budget", (int)seed);
        CHECK(plan.lower_bound_seconds >= plain.seconds && plan.lower_bound_seconds <= plan.seconds,
              "seed %d: bound %g for %g s", (int)seed, plan.lower_bound_seconds, plan.seconds);
        CHECK(!options.no_remat || !plan.recomputed_tasks, "seed %d: replays", (int)seed);
        CHECK(!options.no_paging || !plan.paged_in_bytes, "seed %d: pages", (int)seed);
    }
}

static void every_budget_from_the_least_works(void)
{
    for (uint64_t seed = 0; seed < 90; seed++) {
        ebb_problem *problem = random_problem(seed, (struct random_shape){seed, seed % 5 != 0});
        struct ebb_plan_options options = {.no_paging = seed % 7 == 3, .no_remat = seed % 6 == 1};
        check_budgets(problem, options, seed);
        ebb_problem_destroy(problem);
    }
}

TEST_MAIN(TEST(every_budget_from_the_least_works))
