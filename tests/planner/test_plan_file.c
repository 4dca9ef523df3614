/* Saved plans, and the timeline of a plan. */
#include "tests/planner/problems.h"
#include "tests/support/test.h"

#include <math.h>

static ebb_plan *paging_plan(ebb_problem **problem)
{
    *problem = random_problem(7, (struct random_shape){24, .storage = true});
    struct ebb_plan_options options = {sizeof options};
    options.budget_bytes = least_budget_of(*problem, options) * 5 / 4;
    ebb_plan *plan;
    REQUIRE_OK(ebb_plan_solve(*problem, &options, &plan, &test_error));
    REQUIRE(plan->summary.paged_out_bytes > 0);
    return plan;
}

/* Gives the time of what was loaded. */
static ebb_status load(const ebb_problem *problem, char *bytes, size_t length, double *seconds)
{
    FILE *stream = fmemopen(bytes, length, "r");
    REQUIRE(stream);
    ebb_plan *plan;
    ebb_status status = ebb_plan_load(problem, stream, &plan, &test_error);
    *seconds = plan ? plan->summary.seconds : NAN;
    ebb_plan_destroy(plan);
    fclose(stream);
    return status;
}

static void a_plan_loads_only_whole_and_for_its_problem(void)
{
    ebb_problem *problem, *other = chain_problem(12);
    ebb_plan *plan = paging_plan(&problem);
    char *bytes;
    size_t length;
    FILE *stream = open_memstream(&bytes, &length);
    REQUIRE_OK(ebb_plan_save(plan, stream, &test_error));
    fclose(stream);
    double seconds;
    REQUIRE_OK(load(problem, bytes, length, &seconds));
    CHECK(seconds == plan->summary.seconds, "the loaded plan takes %g s", seconds);
    CHECK_FAILS(load(other, bytes, length, &seconds), EBB_INVALID, "other tensors or tasks");
    CHECK_FAILS(load(problem, bytes, length - 1, &seconds), EBB_INVALID, "cut short");
    size_t refused = 0;
    for (size_t i = 0; i < length; i++) {
        bytes[i] ^= 0x41;
        refused += load(problem, bytes, length, &seconds) == EBB_INVALID;
        bytes[i] ^= 0x41;
    }
    /* The changes that are accepted are harmless, such as one to the unused field of a free. */
    CHECK(refused > length / 2, "only %zu of %zu changes were refused", refused, length);
    bytes[8]++;
    CHECK_FAILS(load(problem, bytes, length, &seconds), EBB_INVALID, "version 2");
    free(bytes);
    ebb_plan_destroy(plan);
    ebb_problem_destroy(problem);
    ebb_problem_destroy(other);
}

static void the_timeline_has_two_lanes_that_sum_to_the_summary(void)
{
    ebb_problem *problem;
    ebb_plan *plan = paging_plan(&problem);
    struct ebb_action_time *times = NEW_ARRAY(struct ebb_action_time, plan->actions.count);
    REQUIRE_OK(ebb_plan_timeline(problem, plan, times, &test_error));
    double lane_ends[2] = {0, 0}, stall_seconds = 0;
    for (size_t i = 0; i < plan->actions.count; i++) {
        uint32_t kind = plan->actions.items[i].kind;
        double *end = &lane_ends[kind == EBB_ACTION_PAGE_IN || kind == EBB_ACTION_PAGE_OUT];
        CHECK(times[i].start_seconds >= *end, "action %zu overlaps the one before", i);
        *end = times[i].end_seconds;
        stall_seconds += kind == EBB_ACTION_AWAIT ? *end - times[i].start_seconds : 0;
    }
    CHECK(lane_ends[0] == plan->summary.seconds && lane_ends[1] <= lane_ends[0], "wrong end");
    CHECK(fabs(stall_seconds - plan->summary.stall_seconds) < 1e-9, "wrong stall");
    free(times);
    ebb_plan_destroy(plan);
    ebb_problem_destroy(problem);
}

TEST_MAIN(TEST(a_plan_loads_only_whole_and_for_its_problem),
          TEST(the_timeline_has_two_lanes_that_sum_to_the_summary))
