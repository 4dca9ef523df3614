/* The choice among plans when their writes have a price. */
#include "planner/wear.h"
#include "tests/planner/networks.h"
#include "tests/planner/problems.h"
#include "tests/support/test.h"

#include <math.h>

#define CARD_BYTES_PER_SECOND 1e5

static ebb_problem *resnet_on_a_fast_disk(struct ebb_plan_summary *plain)
{
    ebb_problem *problem = network_problem(RESNET_18, 4);
    add_storage(problem, 300e6, 1e-4);
    *plain = solved(problem, (struct ebb_plan_options){0});
    return problem;
}

static void a_few_percent_do_not_buy_writes(void)
{
    struct ebb_plan_summary plain;
    ebb_problem *problem = resnet_on_a_fast_disk(&plain);
    struct ebb_plan_options options = {.budget_bytes = plain.peak_bytes * 9 / 10};
    struct ebb_plan_summary fastest = solved(problem, options);
    options.spares_storage = true;
    struct ebb_plan_summary sparing = solved(problem, options);
    CU_ASSERT(fastest.paged_out_bytes > 0 && sparing.paged_out_bytes == 0);
    CU_ASSERT(sparing.seconds > fastest.seconds && sparing.seconds < 1.05 * fastest.seconds);

    /* A deadline comes before the price. */
    options.deadline_seconds = fastest.seconds;
    CU_ASSERT(solved(problem, options).seconds <= fastest.seconds);
    options.sustained_write_bytes_per_second = NAN;
    CHECK_FAILS(try_solving(problem, options, &sparing), EBB_INVALID, "rate of writes");
    ebb_problem_destroy(problem);
}

static void only_a_long_run_waits_and_every_run_pays(void)
{
    struct ebb_plan_options card = {.spares_storage = true,
                                    .sustained_write_bytes_per_second = CARD_BYTES_PER_SECOND,
                                    .unpaced_write_bytes = 300000000};
    CU_ASSERT(wear_paced_seconds(&card, 5, 200000000) == 5);
    CU_ASSERT(wear_paced_seconds(&card, 5, 400000000) == 4000);
    CU_ASSERT(wear_priced_seconds(&card, 5, 0) == 5);
    CU_ASSERT(wear_priced_seconds(&card, 5, 200000000) > wear_priced_seconds(&card, 10, 0));
    CU_ASSERT(wear_priced_seconds(&(struct ebb_plan_options){0}, 5, 200000000) == 5);
}

static void on_a_card_a_larger_budget_writes_less_and_ends_sooner(void)
{
    struct ebb_plan_summary plain;
    ebb_problem *problem = resnet_on_a_fast_disk(&plain);
    struct ebb_plan_options options = {.spares_storage = true,
                                       .sustained_write_bytes_per_second = CARD_BYTES_PER_SECOND};
    double last_seconds = INFINITY;
    uint64_t last_bytes = UINT64_MAX;
    for (uint64_t percent = 45; percent <= 105; percent += 12) {
        options.budget_bytes = plain.peak_bytes * percent / 100;
        struct ebb_plan_summary plan = solved(problem, options);
        double seconds = wear_paced_seconds(&options, plan.seconds, plan.paged_out_bytes);
        CHECK(seconds <= last_seconds && plan.paged_out_bytes <= last_bytes,
              "at %d%% a step takes %g s and writes %s", (int)percent, seconds,
              format_bytes(plan.paged_out_bytes).text);
        CU_ASSERT(percent > 45 || plan.paged_out_bytes > 0);
        last_seconds = seconds;
        last_bytes = plan.paged_out_bytes;
    }
    CU_ASSERT(last_bytes == 0 && last_seconds == plain.seconds);
    ebb_problem_destroy(problem);
}

TEST_MAIN(TEST(a_few_percent_do_not_buy_writes), TEST(only_a_long_run_waits_and_every_run_pays),
          TEST(on_a_card_a_larger_budget_writes_less_and_ends_sooner))
