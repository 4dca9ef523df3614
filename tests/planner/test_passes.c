/* Plans without writes for grouped tasks: replays across barriers, and nested checkpoints. */
#include "base/random.h"
#include "tests/planner/problems.h"
#include "tests/support/test.h"

#include <string.h>

#define MAX_LAYERS 48
#define MAX_SLICES 16
#define SLICE_BYTES 1000
#define SUM_BYTES 2

struct net {
    unsigned layers, slices;
    bool has_norms;        /* each layer waits for a sum over all slices, forwards and backwards */
    bool defers_updates;   /* to the end of the step */
    uint64_t frozen_bytes; /* of each layer's weight; with 0 it trains, outside the arena */
};

struct builder {
    ebb_problem *problem;
    uint64_t group;
};

/* Adds a task of the current group and returns its result. */
static uint32_t compute(struct builder *builder, double seconds, const uint32_t *reads,
                        uint64_t bytes, uint32_t overwritten)
{
    uint32_t listed[8], write = add_tensor(builder->problem, bytes, false);
    struct ebb_problem_task task = {sizeof task, seconds, listed,       0,
                                    &write,      1,       &overwritten, .group = builder->group};
    for (; *reads != NONE; reads++)
        listed[task.read_count++] = *reads;
    if (overwritten != NONE)
        listed[task.read_count++] = overwritten;
    REQUIRE_OK(ebb_problem_add_task(builder->problem, &task, &test_error));
    return write;
}

static uint32_t sum_slices(struct builder *builder, const struct net *net, const uint32_t *a,
                           const uint32_t *b)
{
    uint32_t sum = NONE;
    builder->group++;
    for (unsigned i = 0; i < net->slices; i++)
        sum = compute(builder, 0, IDS(a[i], b[i]), SUM_BYTES, sum);
    return sum;
}

/* A forward or a backward layer takes a second. */
static ebb_problem *make_net(struct net net)
{
    struct builder builder = {.group = 1};
    REQUIRE_OK(ebb_problem_create(1, &builder.problem, &test_error));
    uint32_t x[MAX_LAYERS + 1][MAX_SLICES], dy[MAX_SLICES];
    uint32_t weights[MAX_LAYERS], gradients[MAX_LAYERS];
    double seconds = 1.0 / net.slices;
    for (unsigned i = 0; i < net.slices; i++)
        x[0][i] = compute(&builder, 0, IDS(NONE), SLICE_BYTES, NONE);
    for (unsigned layer = 0; layer < net.layers; layer++) {
        weights[layer] = add_tensor(builder.problem, net.frozen_bytes, true);
        uint32_t sum = net.has_norms ? sum_slices(&builder, &net, x[layer], x[layer]) : NONE;
        builder.group++;
        for (unsigned i = 0; i < net.slices; i++)
            x[layer + 1][i] = compute(&builder, seconds, IDS(x[layer][i], weights[layer], sum),
                                      SLICE_BYTES, NONE);
    }
    memcpy(dy, x[net.layers], sizeof dy);
    for (unsigned layer = net.layers; layer-- > 0;) {
        gradients[layer] = sum_slices(&builder, &net, dy, x[layer]);
        uint32_t sum = net.has_norms ? gradients[layer] : NONE;
        builder.group++;
        for (unsigned i = 0; i < net.slices && layer > 0; i++)
            dy[i] = compute(&builder, seconds, IDS(dy[i], x[layer][i], weights[layer], sum),
                            SLICE_BYTES, NONE);
        builder.group++;
        if (!net.frozen_bytes && !net.defers_updates)
            compute(&builder, 0, IDS(gradients[layer]), 0, weights[layer]);
    }
    for (unsigned layer = 0; net.defers_updates && layer < net.layers; layer++)
        compute(&builder, 0, IDS(gradients[layer]), 0, weights[layer]);
    return builder.problem;
}

static void a_run_of_norms_needs_no_whole_activation(void)
{
    struct net net = {4, 16, .has_norms = true, .defers_updates = true};
    struct ebb_plan_options options = {.budget_bytes = 8 * SLICE_BYTES, .working_bytes = GIB};
    ebb_problem *problem = make_net(net);
    struct ebb_plan_summary plan = solved(problem, options);
    CU_ASSERT(plan.peak_bytes <= options.budget_bytes);
    /* To start every pass from the input takes 16 s forwards and 40 s backwards. */
    CHECK(plan.seconds <= 56.01, "it takes %g s", plan.seconds);
    ebb_problem_destroy(problem);

    /* No gradient can be replayed through a layer that has been updated. */
    net.defers_updates = false;
    problem = make_net(net);
    CU_ASSERT(try_solving(problem, options, &plan) == EBB_NO_PLAN);
    ebb_problem_destroy(problem);
}

static void a_long_plan_is_saved_and_loaded(void)
{
    ebb_problem *problem =
        make_net((struct net){12, 16, .has_norms = true, .defers_updates = true});
    struct ebb_plan_options options = {sizeof options, 14 * SLICE_BYTES, .working_bytes = GIB};
    ebb_plan *plan, *loaded;
    REQUIRE_OK(ebb_plan_solve(problem, &options, &plan, &test_error));
    CU_ASSERT(plan->summary.recomputed_tasks > 4 * problem->tasks.count);
    FILE *stream = tmpfile();
    REQUIRE(stream);
    size_t actions = plan->actions.count;
    plan_set_frees_aside(problem, plan);
    CU_ASSERT(plan->actions.count == problem->tasks.count + plan->summary.recomputed_tasks);
    REQUIRE_OK(ebb_plan_save(plan, stream, &test_error));
    rewind(stream);
    REQUIRE_OK(ebb_plan_load(problem, stream, &loaded, &test_error));
    CU_ASSERT(loaded->summary.seconds == plan->summary.seconds && loaded->actions.count == actions);
    fclose(stream);
    ebb_plan_destroy(plan);
    ebb_plan_destroy(loaded);
    ebb_problem_destroy(problem);
}

static void checkpoints_nest_while_weights_are_read_again(void)
{
    ebb_problem *problem = make_net((struct net){48, 4, .frozen_bytes = 2 * SLICE_BYTES});
    add_storage(problem, 100 * SLICE_BYTES, 0);
    struct ebb_plan_options options = {.budget_bytes = 14 * 4 * SLICE_BYTES,
                                       .write_limit_bytes = 1};
    struct ebb_plan_summary plan = solved(problem, options);
    CU_ASSERT(plan.paged_out_bytes == 0 && plan.paged_in_bytes > 0);
    /* One more forward pass, and a little, would be 150 s. */
    CHECK(plan.seconds <= 150, "it takes %g s", plan.seconds);
    ebb_problem_destroy(problem);
}

static void the_least_budget_is_below_one_activation_and_holds(void)
{
    struct net net = {3, 16, .has_norms = true, .defers_updates = true};
    ebb_problem *problem = make_net(net);
    struct ebb_plan_options options = {0};
    uint64_t least_bytes = least_budget_of(problem, options);
    CHECK(least_bytes < net.slices * SLICE_BYTES, "it is %d", (int)least_bytes);
    for (options.budget_bytes = least_bytes; options.budget_bytes < 6 * least_bytes;
         options.budget_bytes += options.budget_bytes / 2)
        CU_ASSERT(solved(problem, options).peak_bytes <= options.budget_bytes);
    ebb_problem_destroy(problem);
}

/* Groups are only a hint. Solving runs the verifier. */
static void any_grouping_gives_right_plans(void)
{
    for (uint64_t seed = 0; seed < 60; seed++) {
        ebb_problem *problem = random_problem(seed, (struct random_shape){20 + seed, seed % 2});
        problem->has_groups = true;
        for (uint32_t task = 0; task < problem->tasks.count; task++)
            problem->tasks.items[task].group =
                (uint32_t)(task / (1 + seed % 7) * 2 + random_bits(seed, task) % 2);
        struct ebb_plan_options options = {.no_paging = true};
        options.budget_bytes = MAX(least_budget_of(problem, options), 1);
        CU_ASSERT(solved(problem, options).peak_bytes <= options.budget_bytes);
        options = (struct ebb_plan_options){
            .budget_bytes = options.budget_bytes, .write_limit_bytes = 1, .spares_storage = true};
        struct ebb_plan_summary plan;
        if (try_solving(problem, options, &plan) == EBB_OK)
            CU_ASSERT(plan.paged_out_bytes <= 1);
        ebb_problem_destroy(problem);
    }
}

TEST_MAIN(TEST(a_run_of_norms_needs_no_whole_activation), TEST(a_long_plan_is_saved_and_loaded),
          TEST(checkpoints_nest_while_weights_are_read_again),
          TEST(the_least_budget_is_below_one_activation_and_holds),
          TEST(any_grouping_gives_right_plans))
