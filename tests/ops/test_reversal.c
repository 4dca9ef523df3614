/* ReverseSequence, which tf2onnx writes for a recurrent layer that runs backwards. */
#include "base/sizes.h"
#include "tests/ops/model_run.h"
#include "tests/ops/model_text.h"
#include "tests/support/test.h"

#include <string.h>

static const float x[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};

static ebb_status run(const char *text, int64_t batch, float y[COUNT_OF(x)])
{
    struct model model = model_from_text(text);
    const void *input = x;
    struct model_run run = {batch, .inputs = &input};
    ebb_status status = model_run(&model, &run, &test_error);
    if (status == EBB_OK)
        memcpy(y, run.outputs->data, tensor_bytes(run.outputs));
    graph_free(&run.graph);
    model_free(&model);
    return status;
}

static void each_sample_is_reversed_up_to_its_length(void)
{
    static const struct {
        const char *text;
        int64_t batch;
        float wanted[COUNT_OF(x)];
    } cases[] = {
        {"x input [3,4]; y ReverseSequence x [3,0,4] batch_axis=0 time_axis=1;",
         3,
         {3, 2, 1, 4, 5, 6, 7, 8, 12, 11, 10, 9}},
        {"x input [3,2,2]; y ReverseSequence x [2,3];", 3, {5, 6, 11, 12, 1, 2, 7, 8, 9, 10, 3, 4}},
        /* Whole sequences are reversed at any batch size. */
        {"x input [2,4]; y ReverseSequence x [4,4] batch_axis=0 time_axis=1;",
         3,
         {4, 3, 2, 1, 8, 7, 6, 5, 12, 11, 10, 9}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        float y[COUNT_OF(x)] = {0};
        REQUIRE_OK(run(cases[i].text, cases[i].batch, y));
        CHECK(relative_difference(y, cases[i].wanted, COUNT_OF(y)) == 0, "%s", cases[i].text);
    }
}

static void bad_axes_and_lengths_are_refused(void)
{
    float y[COUNT_OF(x)];
    CHECK_FAILS(run("x input [3,4]; y ReverseSequence x [1,2,3] batch_axis=0;", 3, y), EBB_INVALID,
                "axes 0 and 1");
    CHECK_FAILS(run("x input [3,4]; y ReverseSequence x [1,2,3];", 3, y), EBB_INVALID, "node 'y'");
    CHECK_FAILS(run("x input [3,4]; y ReverseSequence x [5,1,1] batch_axis=0 time_axis=1;", 3, y),
                EBB_INVALID, "out of range");
}

TEST_MAIN(TEST(each_sample_is_reversed_up_to_its_length), TEST(bad_axes_and_lengths_are_refused))
