/* Bad problems and options are refused with their cause, and change nothing. */
#include "tests/planner/problems.h"
#include "tests/support/test.h"

#include <math.h>

static void bad_tasks_are_refused(void)
{
    ebb_problem *problem;
    REQUIRE_OK(ebb_problem_create(4, &problem, &test_error));
    uint32_t weight = add_tensor(problem, 8, true), a = add_tensor(problem, 8, false),
             b = add_tensor(problem, 8, false), small = add_tensor(problem, 1, false);
    CHECK_FAILS(add_task(problem, IDS(9), NULL, NULL), EBB_INVALID, "task 0: reads tensor 9");
    CHECK_FAILS(add_task(problem, NULL, IDS(9), NULL), EBB_INVALID, "writes tensor 9");
    CHECK_FAILS(add_task(problem, IDS(a), IDS(a), NULL), EBB_INVALID, "no earlier task writes");
    CHECK_FAILS(add_task(problem, NULL, IDS(a, a), NULL), EBB_INVALID, "twice");
    CHECK_FAILS(add_task(problem, NULL, IDS(weight), NULL), EBB_INVALID, "is persistent");
    CHECK_FAILS(add_task(problem, NULL, IDS(a), IDS(weight)), EBB_INVALID, "must read");
    CHECK_FAILS(add_task(problem, IDS(weight), IDS(a, b), IDS(weight, weight)), EBB_INVALID,
                "only once");
    CHECK_FAILS(add_task(problem, IDS(weight), IDS(small), IDS(weight)), EBB_INVALID,
                "another size");
    REQUIRE_OK(add_task(problem, IDS(weight, weight), IDS(a), IDS(weight)));
    CHECK_FAILS(add_task(problem, IDS(weight), NULL, NULL), EBB_INVALID, "task 0 has overwritten");
    CHECK_FAILS(add_task(problem, NULL, IDS(a), NULL), EBB_INVALID, "task 0 writes too");
    struct ebb_problem_task task = {sizeof task, NAN};
    CHECK_FAILS(ebb_problem_add_task(problem, &task, &test_error), EBB_INVALID, "seconds");
    struct ebb_plan_summary plan = solved(problem, (struct ebb_plan_options){0});
    CHECK(plan.seconds == 1 && plan.peak_bytes == 8, "a refused task left a trace");
    ebb_problem_destroy(problem);
}

static void the_widest_task_plans_and_a_wider_is_refused(void)
{
    enum { WIDEST = 4096 };
    static uint32_t ids[WIDEST + 2];
    ebb_problem *problem;
    REQUIRE_OK(ebb_problem_create(1, &problem, &test_error));
    for (uint32_t i = 0; i <= WIDEST; i++)
        ids[i] = add_tensor(problem, i < WIDEST ? 1 + i % 16 : WIDEST, false);
    ids[WIDEST + 1] = NONE;
    CHECK_FAILS(add_task(problem, NULL, ids, NULL), EBB_INVALID, "the limit of each is 4096");
    ids[WIDEST] = NONE;
    REQUIRE_OK(add_task(problem, NULL, ids, NULL));
    REQUIRE_OK(add_task(problem, NULL, IDS(WIDEST), NULL));
    REQUIRE_OK(add_task(problem, ids, NULL, NULL));
    add_storage(problem, 1e4, 0);
    uint64_t least = least_budget_of(problem, (struct ebb_plan_options){0});
    struct ebb_plan_summary plan =
        solved(problem, (struct ebb_plan_options){.budget_bytes = least});
    CHECK(plan.peak_bytes == least, "%d bytes are placed", (int)plan.peak_bytes);
    ebb_problem_destroy(problem);
}

static void bad_quantities_are_refused(void)
{
    ebb_problem *problem;
    CHECK_FAILS(ebb_problem_create(0, &problem, &test_error), EBB_INVALID, "alignment");
    problem = chain_problem(4);
    struct ebb_problem_tensor tensor = {sizeof tensor, UINT64_MAX};
    CHECK_FAILS(ebb_problem_add_tensor(problem, &tensor, &test_error), EBB_INVALID, "2^52");
    struct ebb_problem_storage storage = {sizeof storage, 1, 0};
    CHECK_FAILS(ebb_problem_set_storage(problem, &storage, &test_error), EBB_INVALID, "above 0");
    struct ebb_problem_power power = {sizeof power, 1, -1};
    CHECK_FAILS(ebb_problem_set_power(problem, &power, &test_error), EBB_INVALID, "watts");
    struct ebb_plan_summary plan;
    CHECK_FAILS(try_solving(problem, (struct ebb_plan_options){.solver = "best"}, &plan),
                EBB_INVALID, "default, milp");
    CHECK_FAILS(
        try_solving(problem, (struct ebb_plan_options){.objective = EBB_OBJECTIVE_ENERGY}, &plan),
        EBB_INVALID, "power");
    CHECK_FAILS(try_solving(problem, (struct ebb_plan_options){.deadline_seconds = -1}, &plan),
                EBB_INVALID, "deadline");
    add_storage(problem, 1, 0);
    CHECK_FAILS(try_solving(problem, (struct ebb_plan_options){.budget_bytes = 2}, &plan),
                EBB_NO_PLAN, "least budget is 3 bytes");
    ebb_problem_destroy(problem);
}

TEST_MAIN(TEST(bad_tasks_are_refused), TEST(the_widest_task_plans_and_a_wider_is_refused),
          TEST(bad_quantities_are_refused))
