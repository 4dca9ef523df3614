/* The default solver, the exact one and the bound, against exhaustive search. */
#include "tests/planner/exhaustive.h"
#include "tests/planner/problems.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

/* The next seeded problem, and a budget at which it can be solved but must replay. */
static ebb_problem *next_problem(uint64_t *seed, unsigned tasks, uint64_t *budget_bytes)
{
    for (;; (*seed)++) {
        ebb_problem *problem = random_problem(*seed, (struct random_shape){tasks, .plain = true});
        uint64_t live_bytes = solved(problem, (struct ebb_plan_options){0}).live_bytes;
        *budget_bytes = live_bytes - 1 - live_bytes * (*seed % 4) / 12;
        if (isfinite(optimal_seconds(problem, *budget_bytes, false))) {
            (*seed)++;
            return problem;
        }
        ebb_problem_destroy(problem);
    }
}

static void the_default_is_near_the_optimum_and_the_bound_below(void)
{
    enum { PROBLEMS = 200 };
    double total_ratio = 0;
    uint64_t seed = 0, budget_bytes;
    int found = 0;
    for (int i = 0; i < PROBLEMS; i++) {
        ebb_problem *problem = next_problem(&seed, 8 + i % 4, &budget_bytes);
        double optimum = optimal_seconds(problem, budget_bytes, false);
        struct ebb_plan_summary plan;
        if (try_solving(problem, (struct ebb_plan_options){.budget_bytes = budget_bytes}, &plan) ==
            EBB_OK) {
            CHECK(plan.lower_bound_seconds <= optimum && optimum <= plan.seconds,
                  "problem %d: bound %g, optimum %g, plan %g", i, plan.lower_bound_seconds, optimum,
                  plan.seconds);
            total_ratio += plan.seconds / optimum;
            found++;
        }
        ebb_problem_destroy(problem);
    }

    /* The optimum ignores addresses, so a few of these budgets may have no schedule at all. */
    CHECK(found >= PROBLEMS * 97 / 100, "only %d were solved", found);
    CHECK(total_ratio / found < 1.01, "the mean ratio to the optimum is %g", total_ratio / found);
}

static bool has_cbc(void)
{
    ebb_problem *problem = chain_problem(4);
    struct ebb_plan_summary plan;
    ebb_status status =
        try_solving(problem, (struct ebb_plan_options){.budget_bytes = 4, .solver = "milp"}, &plan);
    ebb_problem_destroy(problem);
    if (status == EBB_INVALID && strstr(test_error.message, "needs CBC")) {
        test_skip("CBC is not built");
        return false;
    }
    return true;
}

static void the_milp_agrees_with_exhaustive_search(void)
{
    if (!has_cbc())
        return;
    uint64_t seed = 0, budget_bytes;
    int tightened = 0;
    for (int i = 0; i < 200; i++) {
        ebb_problem *problem = next_problem(&seed, 7, &budget_bytes);
        struct ebb_plan_options options = {.budget_bytes = budget_bytes, .solver = "milp"};
        struct ebb_plan_summary plan = {.seconds = INFINITY};
        try_solving(problem, options, &plan);
        /* Where the optimum cannot be placed, the answer is the optimum of a smaller budget. */
        tightened += plan.seconds != optimal_seconds(problem, budget_bytes, true);
        CHECK(plan.seconds == optimal_seconds(problem, plan.live_bytes, true),
              "problem %d takes %g s", i, plan.seconds);
        ebb_problem_destroy(problem);
    }
    CHECK(tightened <= 4, "%d optima could not be placed", tightened);
}

static void the_exact_solvers_take_any_problem(void)
{
    if (!has_cbc())
        return;
    int rounded = 0;
    for (uint64_t seed = 0; seed < 24; seed++) {
        ebb_problem *problem = random_problem(seed, (struct random_shape){6, .storage = true});
        struct ebb_plan_options options = {.solver = "milp"};
        options.budget_bytes =
            (least_budget_of(problem, options) + solved(problem, options).live_bytes) / 2;
        struct ebb_plan_summary plan = solved(problem, options);
        CHECK(plan.lower_bound_seconds <= plan.seconds, "seed %d: the bound is too high",
              (int)seed);
        options.solver = "lp-round";
        rounded += try_solving(problem, options, &plan) == EBB_OK;
        ebb_problem_destroy(problem);
    }
    CHECK(rounded >= 12, "rounding solved only %d", rounded);
}

static void the_milp_refuses_a_large_problem(void)
{
    ebb_problem *problem = chain_problem(100);
    struct ebb_plan_summary plan;
    CHECK_FAILS(try_solving(problem,
                            (struct ebb_plan_options){.budget_bytes = 50, .solver = "milp"}, &plan),
                EBB_INVALID, "at most 160 tasks");
    ebb_problem_destroy(problem);
}

TEST_MAIN(TEST(the_default_is_near_the_optimum_and_the_bound_below),
          TEST(the_milp_agrees_with_exhaustive_search), TEST(the_exact_solvers_take_any_problem),
          TEST(the_milp_refuses_a_large_problem))
