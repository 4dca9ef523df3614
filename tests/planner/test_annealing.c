/* Annealing, and the tight placement that its sequences need. */
#include "planner/solvers/anneal/moves.h"
#include "planner/solvers/solvers.h"
#include "tests/planner/layered.h"
#include "tests/planner/problems.h"
#include "tests/support/test.h"

/* Verifies the sequence as a plan, and returns the most bytes that the plan has in use. */
static uint64_t verified_live_bytes(const struct sequence *sequence)
{
    const ebb_problem *problem = sequence->problem;
    struct ebb_plan_options options = {sizeof options};
    struct evaluator evaluator = evaluator_begin(problem, &options, &test_error);
    struct candidate *candidate = &evaluator.candidate;
    REQUIRE(vector_reserve(&candidate->runs, sequence->run_limit));
    sequence_store(sequence, candidate);
    FOR_EACH (task, &candidate->runs)
        for (uint32_t i = 0; i < problem->tasks.items[*task].read_count; i++)
            REQUIRE(vector_push(&candidate->loads, false));
    struct evaluation evaluation;
    ebb_plan *plan = calloc(1, sizeof *plan);
    REQUIRE(plan);
    REQUIRE_OK(evaluator_try(&evaluator, (struct candidate_options){0}, &evaluation));
    REQUIRE(evaluator.has_best);
    REQUIRE_OK(evaluator_emit(&evaluator, plan));
    REQUIRE_OK(plan_finish(problem, plan, (struct bounds){0}, &test_error));
    uint64_t live_bytes = plan->summary.live_bytes;
    ebb_plan_destroy(plan);
    evaluator_end(&evaluator);
    return live_bytes;
}

static double excess_of(const struct sequence *sequence, uint64_t limit_bytes)
{
    double excess = 0;
    for (uint32_t slot = 0; slot < sequence->usage.leaves; slot++)
        excess += (double)(MAX(usage_at(&sequence->usage, slot), limit_bytes) - limit_bytes);
    return excess;
}

/* Takes every other valid move, and returns how many replays are left. */
static uint32_t wander(struct sequence *sequence, uint64_t seed)
{
    uint64_t limit_bytes = usage_peak(&sequence->usage) * 3 / 4, draws = seed << 32;
    for (int move = 0; move < 150; move++) {
        if (!propose_move(sequence, &draws, 1e9) || move % 2) {
            sequence_roll_back(sequence);
            continue;
        }
        sequence_sort_changes(sequence);
        double excess =
            excess_of(sequence, limit_bytes) + sequence_added_excess(sequence, limit_bytes, 1e18);
        double sampled = sequence_sampled_excess(sequence, (int64_t)limit_bytes) +
                         sequence_added_sampled_excess(sequence, (int64_t)limit_bytes);
        sequence_commit(sequence);
        REQUIRE(excess == excess_of(sequence, limit_bytes));
        REQUIRE(sampled == sequence_sampled_excess(sequence, (int64_t)limit_bytes));
    }
    return sequence->replay_count;
}

/* The problems have persistent tensors, updates, writes in place and tasks that run once. */
static void moves_keep_a_valid_schedule_and_count_its_memory(void)
{
    uint32_t replays = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        ebb_problem *problem = random_problem(seed, (struct random_shape){20 + (unsigned)seed});
        struct ebb_plan_options options = {sizeof options};
        struct evaluator evaluator = evaluator_begin(problem, &options, &test_error);
        struct sequence sequence;
        REQUIRE_OK(evaluator_keep_all(&evaluator));
        REQUIRE_OK(sequence_init(&sequence, problem, &evaluator.candidate, UINT64_MAX));
        sequence_load(&sequence, &evaluator.candidate);
        replays += wander(&sequence, seed);
        CHECK(usage_peak(&sequence.usage) == verified_live_bytes(&sequence), "seed %d", (int)seed);
        sequence_free(&sequence);
        evaluator_end(&evaluator);
        ebb_problem_destroy(problem);
    }
    CHECK(replays >= 100, "only %u replays were made", replays);
}

static void packing_is_tighter_than_the_standard_orders(void)
{
    ebb_problem *problem = layered_problem(250, 2);
    struct ebb_plan_summary plain = solved(problem, (struct ebb_plan_options){0});
    struct ebb_plan_options options = {sizeof options, (plain.live_bytes + plain.peak_bytes) / 2};
    struct evaluator evaluator = evaluator_begin(problem, &options, &test_error);
    struct evaluation evaluation;
    REQUIRE_OK(evaluator_keep_all(&evaluator));
    REQUIRE_OK(evaluator_try(&evaluator, (struct candidate_options){0}, &evaluation));
    CU_ASSERT(!evaluator.has_best);
    REQUIRE_OK(evaluator_try(&evaluator, (struct candidate_options){.layout.packing_rounds = 64},
                             &evaluation));
    CU_ASSERT(evaluator.has_best);
    evaluator_end(&evaluator);
    ebb_problem_destroy(problem);
}

/* The reference solver of bench/planner adds 4.5% to this graph, without addresses. */
static void an_irregular_graph_fits_four_fifths_of_its_peak(void)
{
    ebb_problem *problem = layered_problem(250, 0);
    struct ebb_plan_summary plain = solved(problem, (struct ebb_plan_options){0});
    struct ebb_plan_options options = {.budget_bytes = plain.live_bytes * 8 / 10};
    struct ebb_plan_summary quick = solved(problem, options);
    options.effort = 2;
    struct ebb_plan_summary plan = solved(problem, options);
    CU_ASSERT(plan.peak_bytes <= options.budget_bytes && plan.seconds <= quick.seconds);
    CHECK(plan.seconds <= 1.075 * plain.seconds, "it takes %g times as long",
          plan.seconds / plain.seconds);
    ebb_problem_destroy(problem);
}

TEST_MAIN(TEST(moves_keep_a_valid_schedule_and_count_its_memory),
          TEST(packing_is_tighter_than_the_standard_orders),
          TEST(an_irregular_graph_fits_four_fifths_of_its_peak))
