/* The budget holds, as the kernel counts it, and does not change the answer. */
#include "tests/tools/command.h"
#include "tests/tools/files.h"

#include <ebbtrain/ebbtrain.h>
#include <inttypes.h>
#include <string.h>

#define FIXED_RUN                                                                                  \
    "train zoo:smallcnn --data synthetic --batch 48 --steps 2 --threads 2 --tile 256K --json"

/* Runs in the least budget that the command names, which must work and must hold. */
static const struct outcome *run_in_least_budget(const char *arguments)
{
    uint64_t budget_bytes = named_least_budget(arguments);
    const struct outcome *run = ebbtrain_ok("%s --budget %" PRIu64, arguments, budget_bytes);
    check_peak_rss(run, budget_bytes);
    return run;
}

static void check_same_bits(const struct outcome *run)
{
    CHECK(same_contents("roomy.onnx", "tight.onnx"), "`%s` changed the weights", run->line);
    remove("tight.onnx");
}

static void the_budget_does_not_change_the_bits(void)
{
    const struct outcome *run = ebbtrain_ok(FIXED_RUN " --out roomy.onnx --budget 2G");
    CU_ASSERT(number_of(run->last, "paged_out_bytes") == 0);
    CU_ASSERT(number_of(run->last, "recomputed_tasks") == 0);

    run = run_in_least_budget(FIXED_RUN " --out tight.onnx --no-paging");
    CU_ASSERT(number_of(run->last, "recomputed_tasks") > 0);
    CU_ASSERT(number_of(run->last, "paged_out_bytes") == 0);
    check_same_bits(run);

    run = run_in_least_budget(FIXED_RUN " --out tight.onnx --no-remat --io-backend threads");
    CU_ASSERT(number_of(run->last, "recomputed_tasks") == 0);
    CU_ASSERT(number_of(run->last, "paged_out_bytes") > 0);
    CU_ASSERT(number_of(run->last, "paged_in_bytes") > 0);
    CU_ASSERT_STRING_EQUAL(text_of(run->last, "io_backend"), "threads");
    check_same_bits(run);

    run = run_in_least_budget(FIXED_RUN " --out tight.onnx --no-remat");
    CU_ASSERT(number_of(run->last, "paged_out_bytes") > 0);
    if (strcmp(text_of(run->last, "io_backend"), "uring") != 0)
        test_skip("no io_uring");
    check_same_bits(run);

    /* Slow storage invites the planner to mix the two, or to do without writes. */
    run = run_in_least_budget(FIXED_RUN " --out tight.onnx --io-limit 200M");
    CU_ASSERT(number_of(run->last, "paged_out_bytes") + number_of(run->last, "recomputed_tasks") >
              0);
    check_same_bits(run);

    ebbtrain_ok(FIXED_RUN " --out tight.onnx --seed 1");
    CU_ASSERT(!same_contents("roomy.onnx", "tight.onnx"));
}

static void the_named_budget_holds_on_a_first_run(void)
{
    const struct outcome *run = run_in_least_budget(
        "train fixtures/llama/model.onnx --data fixtures/llama/data.npz --out llama.onnx --json "
        "--profile first.json");
    CU_ASSERT(exists("first.json"));
    CU_ASSERT(number_of(run->last, "peak_rss_bytes") > (double)run->peak_rss_bytes / 2);
    run_in_least_budget("eval zoo:smallcnn --data synthetic --steps 2");
    run_in_least_budget("predict zoo:smallcnn --data synthetic --steps 2 --out scores.npy");
}

/* Products of this size fill both of OpenBLAS's panels, and the rest of the job needs little. */
static void the_fixed_part_is_small_and_holds(void)
{
    run_in_least_budget(
        "train zoo:mlp,length=1,channels=768,width=768 --data synthetic --batch 1536 "
        "--steps 1 --optimizer sgd --threads 4 --tile 8M --search off --no-paging");
#ifndef EBB_SANITIZED
    uint64_t least_bytes = named_least_budget(
        "predict fixtures/regressor/model.onnx --data synthetic --threads 4 --out y.npy");
    CHECK(least_bytes <= 17 * MIB, "a tiny job needs %s", format_bytes(least_bytes).text);
#endif
}

/* At batch 32 `wide` and `big` take 32 MiB each. */
static void save_oversized_model(const char *path)
{
    static const struct {
        const char *name;
        int rank;
        int64_t dims[4];
    } weights[] = {{"filters", 4, {64, 1, 3, 3}},
                   {"first", 2, {64, 2048}},
                   {"big", 2, {2048, 4096}},
                   {"head", 2, {4096, 10}}};
    static const char *const nodes[][4] = {
        {"Conv", "x,filters", "wide", "pads=[1,1,1,1]"},
        {"Relu", "wide", "active"},
        {"GlobalAveragePool", "active", "pooled"},
        {"Flatten", "pooled", "features"},
        {"MatMul", "features,first", "a"},
        {"Tanh", "a", "b"},
        {"MatMul", "b,big", "c"},
        {"Tanh", "c", "d"},
        {"MatMul", "d,head", "scores"},
    };
    ebb_model *model;
    ebb_error *error = &test_error;
    REQUIRE_OK(ebb_model_create(&model, error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 3, (int64_t[]){1, 64, 64}, error));
    for (size_t i = 0; i < COUNT_OF(weights); i++)
        REQUIRE_OK(ebb_model_add_weight(model, weights[i].name, weights[i].rank, weights[i].dims, 0,
                                        0.1f, error));
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        REQUIRE_OK(
            ebb_model_add_node(model, nodes[i][0], nodes[i][1], nodes[i][2], nodes[i][3], error));
    REQUIRE_OK(ebb_model_add_output(model, "scores", error));
    save_model(model, path);
    ebb_model_close(model);
}

static void one_weight_and_one_activation_exceed_the_budget(void)
{
    save_oversized_model("oversized.onnx");
    const char *train = "train oversized.onnx --data synthetic --batch 32 --steps 2 --json "
                        "--optimizer sgd --lr 0.01";
    double roomy_loss = number_of(json_array_get(ebbtrain_ok("%s", train)->lines, 1), "loss");

    uint64_t budget_bytes = 28 * MIB;
#ifdef EBB_SANITIZED
    budget_bytes += named_least_budget(train);
#endif
    const struct outcome *run =
        ebbtrain_ok("%s --budget %" PRIu64 " --out trained.onnx", train, budget_bytes);
    check_peak_rss(run, budget_bytes);
    CU_ASSERT(number_of(run->last, "paged_out_bytes") > 0);
    CU_ASSERT_DOUBLE_EQUAL(number_of(json_array_get(run->lines, 1), "loss"), roomy_loss, 1e-4);

    run = ebbtrain_ok("predict trained.onnx --data synthetic --batch 32 --steps 1 --out wide.npy "
                      "--budget %" PRIu64,
                      budget_bytes);
    check_peak_rss(run, budget_bytes);
}

static void memory_does_not_grow_with_the_steps(void)
{
    const char *train = "train fixtures/regressor/model.onnx --data fixtures/regressor/data.npz "
                        "--batch 4 --val 0.2 --threads 1 --json --out regressor.onnx";
    uint64_t short_run_bytes = ebbtrain_ok("%s --steps 10", train)->peak_rss_bytes;
    check_peak_rss(ebbtrain_ok("%s --steps 5000", train), short_run_bytes + MIB / 2);
}

TEST_MAIN(TEST(the_budget_does_not_change_the_bits), TEST(the_named_budget_holds_on_a_first_run),
          TEST(the_fixed_part_is_small_and_holds),
          TEST(one_weight_and_one_activation_exceed_the_budget),
          TEST(memory_does_not_grow_with_the_steps))
