/* What must hold for every problem, tried on seeded ones. Solving runs the verifier. */
#include "tests/planner/problems.h"
#include "tests/support/test.h"

#include <math.h>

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
    for (uint64_t seed = 0; seed < 64; seed++) {
        ebb_problem *problem = random_problem(seed, (struct random_shape){seed, seed % 5 != 0});
        struct ebb_plan_options options = {.no_paging = seed % 7 == 3, .no_remat = seed % 6 == 1};
        check_budgets(problem, options, seed);
        ebb_problem_destroy(problem);
    }
}

/* In this one an update, while making room, is offered a tensor whose replay needs the old value.
 */
static void no_replay_is_promised_past_an_update(void)
{
    ebb_problem *problem = random_problem(461, (struct random_shape){61, .storage = true});
    struct ebb_plan_options options = {0};
    options.budget_bytes = least_budget_of(problem, options) * 16 / 10;
    CU_ASSERT(solved(problem, options).peak_bytes <= options.budget_bytes);
    ebb_problem_destroy(problem);
}

static double cost_of(const struct ebb_plan_summary *plan, struct ebb_plan_options options)
{
    return options.objective == EBB_OBJECTIVE_ENERGY ? plan->joules : plan->seconds;
}

/* The default takes the baselines' plans too, so only the search alone can be compared with them.
 */
static void the_search_alone_is_seldom_behind_a_baseline(void)
{
    static const char *const baselines[] = {"chen-sqrt", "chen-greedy", "dtr", "capuchin", "lru"};
    int successes[COUNT_OF(baselines)] = {0}, behind = 0, ahead = 0;
    for (uint64_t seed = 100; seed < 160; seed++) {
        ebb_problem *problem =
            seed % 6 ? random_problem(seed, (struct random_shape){30, seed % 3, seed % 2})
                     : chain_problem((unsigned)seed / 4);
        struct ebb_problem_power power = {sizeof power, 1, 3, 0.5 * (double)(seed % 5)};
        REQUIRE_OK(ebb_problem_set_power(problem, &power, &test_error));
        struct ebb_plan_options options = {.objective = seed % 4 == 1};
        options.budget_bytes =
            (least_budget_of(problem, options) + solved(problem, options).peak_bytes + 1) / 2;
        struct ebb_plan_summary with_baselines = solved(problem, options), plan;
        options.solver = "search";
        struct ebb_plan_summary best = solved(problem, options);
        CHECK(best.lower_bound_joules <= best.joules, "seed %d: the bound is too high", (int)seed);
        double least_cost = INFINITY;
        for (size_t i = 0; i < COUNT_OF(baselines); i++) {
            options.solver = baselines[i];
            if (try_solving(problem, options, &plan) != EBB_OK)
                continue;
            successes[i] += plan.recomputed_tasks || plan.paged_in_bytes;
            least_cost = fmin(least_cost, cost_of(&plan, options));
        }
        CHECK(cost_of(&with_baselines, options) <= least_cost, "seed %d: the default lost a plan",
              (int)seed);
        behind += cost_of(&best, options) > least_cost;
        ahead += cost_of(&best, options) < least_cost;
        ebb_problem_destroy(problem);
    }
    for (size_t i = 0; i < COUNT_OF(baselines); i++)
        CHECK(successes[i] >= 10, "%s solved only %d", baselines[i], successes[i]);
    CHECK(behind <= 4 && ahead >= 20, "of 60, it is behind in %d and ahead in %d", behind, ahead);
}

static void more_effort_is_never_worse(void)
{
    int better = 0;
    for (uint64_t seed = 200; seed < 212; seed++) {
        ebb_problem *problem = random_problem(seed, (struct random_shape){60, .storage = true});
        struct ebb_plan_options options = {0};
        options.budget_bytes = 2 * least_budget_of(problem, options);
        double seconds = solved(problem, options).seconds;
        CHECK(solved(problem, options).seconds == seconds, "seed %d: two answers", (int)seed);
        options.effort = 4;
        double later_seconds = solved(problem, options).seconds;
        CHECK(later_seconds <= seconds, "seed %d: worse", (int)seed);
        better += later_seconds < seconds;
        ebb_problem_destroy(problem);
    }
    CHECK(better >= 3, "effort helped only %d times", better);
}

TEST_MAIN(TEST(every_budget_from_the_least_works),
          TEST(the_search_alone_is_seldom_behind_a_baseline),
          TEST(no_replay_is_promised_past_an_update), TEST(more_effort_is_never_worse))
