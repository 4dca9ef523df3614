/* A C program whose largest weight and largest activation are each larger than its whole budget. */
#include "base/random.h"
#include "base/sizes.h"
#include "tests/support/test.h"

#include <ebbtrain/ebbtrain.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#define BUDGET_BYTES (30 * MIB)

enum { BATCH = 16, SIDE = 128, CHANNELS = 32, FEATURES = CHANNELS * 16 * 16, HIDDEN = 1024 };

_Static_assert(sizeof(float) * BATCH * CHANNELS * SIDE * SIDE > BUDGET_BYTES, "the activation");
_Static_assert(sizeof(float) * HIDDEN * FEATURES > BUDGET_BYTES, "the weight");

static ebb_status read_batch(void *context, int slot, uint64_t first, size_t count, void *elements,
                             ebb_error *error)
{
    (void)context, (void)error;
    for (size_t i = 0; i < count; i++) {
        if (slot == EBB_LABELS)
            ((int64_t *)elements)[i] = (int64_t)(first + i) % 2;
        else
            ((float *)elements)[i] = random_uniform(0, first + i) - 0.5f;
    }
    return EBB_OK;
}

static uint64_t peak_rss_bytes(void)
{
    FILE *status = fopen("/proc/self/status", "r");
    REQUIRE(status);
    char line[256] = "";
    while (fgets(line, sizeof line, status) && strncmp(line, "VmHWM:", 6) != 0)
        continue;
    fclose(status);
    return strtoull(line + 6, NULL, 10) * KIB;
}

static ebb_model *build_model(void)
{
    ebb_model *model;
    ebb_error *error = &test_error;
    REQUIRE_OK(ebb_model_create(&model, error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 3, (int64_t[]){1, SIDE, SIDE}, error));
    REQUIRE_OK(
        ebb_model_add_weight(model, "filters", 4, (int64_t[]){CHANNELS, 1, 3, 3}, 0, 0.3f, error));
    REQUIRE_OK(
        ebb_model_add_weight(model, "wide", 2, (int64_t[]){HIDDEN, FEATURES}, 0, 0.01f, error));
    REQUIRE_OK(ebb_model_add_node(model, "Conv", "x,filters", "a", "pads=[1,1,1,1]", error));
    REQUIRE_OK(ebb_model_add_node(model, "Relu", "a", "b", NULL, error));
    REQUIRE_OK(
        ebb_model_add_node(model, "MaxPool", "b", "c", "kernel_shape=[8,8] strides=[8,8]", error));
    REQUIRE_OK(ebb_model_add_node(model, "Flatten", "c", "d", NULL, error));
    REQUIRE_OK(ebb_model_add_node(model, "Gemm", "d,wide", "y", "transB=1", error));
    REQUIRE_OK(ebb_model_add_output(model, "y", error));
    return model;
}

static void it_trains_and_saves_inside_the_budget(void)
{
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* so that the budget means the same on every kernel */
    ebb_model *model = build_model();
    ebb_trainer *trainer;
    struct ebb_options options = ebb_default_options();
    options.budget_bytes = BUDGET_BYTES;
    options.batch = BATCH;
    options.threads = 2;
    options.momentum = 0.5;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    struct ebb_batch batch = {sizeof batch, BATCH, .read = read_batch};
    struct ebb_report first = {sizeof first}, second = {sizeof second};
    REQUIRE_OK(ebb_step(trainer, &batch, &first, &test_error));
    REQUIRE_OK(ebb_step(trainer, &batch, &second, &test_error));
    CU_ASSERT(second.loss < first.loss && second.paged_out_bytes > BUDGET_BYTES);
    REQUIRE_OK(ebb_save(trainer, test_path("wide.onnx"), &test_error));
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
#ifdef EBB_SANITIZED
    (void)peak_rss_bytes;
    test_skip("RSS under sanitizers");
#else
    uint64_t peak_bytes = peak_rss_bytes();
    CHECK(peak_bytes > 0 && peak_bytes <= BUDGET_BYTES, "the peak is %s",
          format_bytes(peak_bytes).text);
#endif
}

TEST_MAIN(TEST(it_trains_and_saves_inside_the_budget))
