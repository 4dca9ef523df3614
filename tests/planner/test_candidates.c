/* Solving verifies only the best of many candidates. This test verifies every candidate. */
#include "base/random.h"
#include "planner/evaluator.h"
#include "tests/planner/problems.h"
#include "tests/support/test.h"

#define SEEDS 500
#define POLICIES 8

static uint64_t draw(uint64_t *state, uint64_t count)
{
    *state = random_bits(*state, 1);
    return *state % count;
}

static struct sweep_policy draw_policy(const struct evaluator *evaluator, struct bias *biases,
                                       uint64_t *state)
{
    for (size_t i = 0; i < evaluator->problem->tensors.count; i++) {
        biases[i].keep = (int8_t)((int)draw(state, 13) - 6);
        biases[i].paging = (int8_t)draw(state, 12);
        biases[i].hold = draw(state, 2);
    }
    struct sweep_policy policy = evaluator_policy(evaluator);
    policy.target_bytes -= policy.paging ? policy.target_bytes * draw(state, 4) / 8 : 0;
    policy.read_price = policy.write_price = 0.01 * (double)(1u << draw(state, 12));
    policy.neighbour_weight = 0.5 * (double)draw(state, 3);
    policy.distance_roots = (unsigned)draw(state, 3);
    policy.biases = biases;
    return policy;
}

/* Verifies the plan of a random policy, and returns whether it replays any task. */
static bool check_candidate(const ebb_problem *problem, uint64_t *state, int seed)
{
    struct ebb_plan_options options = {sizeof options};
    uint64_t tenths = problem->has_storage ? 10 + draw(state, 12) : 15 + draw(state, 60);
    options.budget_bytes = largest_task_bytes(problem) * tenths / 10;
    struct evaluator evaluator = evaluator_begin(problem, &options, &test_error);
    struct bias *biases = NEW_ARRAY(struct bias, problem->tensors.count);
    ebb_plan *plan = calloc(1, sizeof *plan);
    REQUIRE(biases && plan);
    struct sweep_policy policy = draw_policy(&evaluator, biases, state);
    struct candidate_options candidate_options = {.paging = policy.paging,
                                                  .prefetch = draw(state, 4)};
    candidate_options.keep_bytes = draw(state, 2) * policy.target_bytes;
    struct evaluation evaluation;
    REQUIRE_OK(evaluator_try_policy(&evaluator, &policy, candidate_options, &evaluation));
    if (evaluation.improved) {
        REQUIRE(find_bounds(problem, &options, &evaluator.bounds));
        REQUIRE_OK(evaluator_emit(&evaluator, plan));
        ebb_status status = plan_finish(problem, plan, evaluator.bounds, &test_error);
        CHECK(status == EBB_OK, "seed %d: %s", seed, test_error.message);
        CHECK(plan->summary.peak_bytes <= options.budget_bytes, "seed %d: over budget", seed);
        CHECK(evaluator.bounds.seconds <= evaluator.best.timeline.seconds, "seed %d: bound", seed);
    }
    bool replays = plan->summary.recomputed_tasks > 0;
    ebb_plan_destroy(plan);
    free(biases);
    evaluator_end(&evaluator);
    return replays;
}

static void every_candidate_is_a_valid_schedule(void)
{
    int replaying = 0;
    for (int seed = 0; seed < SEEDS; seed++) {
        uint64_t state = (uint64_t)seed;
        ebb_problem *problem =
            random_problem(state, (struct random_shape){20 + seed % 60, seed % 5 != 0});
        for (int i = 0; i < POLICIES; i++)
            replaying += check_candidate(problem, &state, seed);
        ebb_problem_destroy(problem);
    }
    CHECK(replaying > SEEDS * POLICIES / 4, "only %d plans replay", replaying);
}

TEST_MAIN(TEST(every_candidate_is_a_valid_schedule))
