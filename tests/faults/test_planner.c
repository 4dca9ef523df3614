/* Fails each allocation of each solver in turn, on a problem that must page and recompute. */
#include "base/sizes.h"
#include "base/status.h"
#include "tests/faults/faults.h"
#include "tests/support/test.h"

#include <ebbtrain/planner.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LAYERS 5
#define SAMPLED_CALLS 100

/* Forward through the layers, and then back, where each task reads its layer's result again. */
static ebb_status add_chain(ebb_problem *problem, ebb_error *error)
{
    for (uint32_t i = 0; i < 2 * LAYERS; i++) {
        uint32_t reads[] = {i - 1, 2 * LAYERS - 1 - i};
        struct ebb_problem_tensor tensor = {.size = sizeof tensor, .bytes = 1000 + 100 * (i % 3)};
        TRY(ebb_problem_add_tensor(problem, &tensor, error));
        struct ebb_problem_task task = {.size = sizeof task,
                                        .seconds = 1 + i % 2,
                                        .reads = reads,
                                        .read_count = (size_t)(i > 0) + (i > LAYERS),
                                        .writes = &i,
                                        .write_count = 1};
        TRY(ebb_problem_add_task(problem, &task, error));
    }
    struct ebb_problem_storage storage = {
        .size = sizeof storage, .read_bytes_per_second = 900, .write_bytes_per_second = 700};
    return ebb_problem_set_storage(problem, &storage, error);
}

static ebb_status solve(const char *solver, ebb_error *error)
{
    ebb_problem *problem = NULL;
    ebb_plan *plan = NULL;
    struct ebb_plan_options options = {.size = sizeof options, .solver = solver};
    ebb_status status = ebb_problem_create(1, &problem, error);
    if (status == EBB_OK)
        status = add_chain(problem, error);
    if (status == EBB_OK)
        status = ebb_problem_least_budget(problem, &options, &options.budget_bytes, error);
    options.budget_bytes += 1200; /* which the baselines need */
    if (status == EBB_OK)
        status = ebb_plan_solve(problem, &options, &plan, error);
    ebb_plan_destroy(plan);
    ebb_problem_destroy(problem);
    return status;
}

/* A plan that is returned has been verified. The exact solvers allocate inside another library. */
static void each_allocation_fails(void)
{
    const char *solver, *setting = getenv("EBB_FAULT_STRIDE");
    for (size_t i = 0; (solver = ebb_plan_solver_name(i)); i++) {
        if (strcmp(solver, "milp") == 0 || strcmp(solver, "lp-round") == 0)
            continue;
        faults_arm(FAULT_MEMORY, UINT64_MAX, false);
        REQUIRE_OK(solve(solver, &test_error));
        uint64_t calls = faults_disarm();
        uint64_t stride = setting ? strtoull(setting, NULL, 10) : calls / SAMPLED_CALLS;
        printf("(%llu calls) ", (unsigned long long)calls);
        for (uint64_t call = 1; call <= calls; call += MAX(stride, 1)) {
            faults_arm(FAULT_MEMORY, call, false);
            ebb_status status = solve(solver, &test_error);
            faults_disarm();
            CHECK((status == EBB_OK || status == EBB_NO_MEMORY) && faults_live_blocks() == 0,
                  "%s, call %llu: %zu blocks left, status %d: %s", solver, (unsigned long long)call,
                  faults_live_blocks(), status, test_error.message);
        }
    }
}

TEST_MAIN(TEST(each_allocation_fails))
