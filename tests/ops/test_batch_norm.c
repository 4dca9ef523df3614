/* BatchNorm in both modes, and its running statistics. */
#include "base/sizes.h"
#include "ops/nn/nn.h"
#include "tests/support/evaluate.h"
#include "tests/support/op_check.h"
#include "tests/support/test.h"

#include <math.h>

#define EPSILON 1e-3F

static struct value *build_norm(struct graph *graph, struct value *const *inputs,
                                const void *context)
{
    struct batch_norm norm = {inputs[1], inputs[2], inputs[3], inputs[4], EPSILON};
    return *(const bool *)context ? make_training_batch_norm(graph, inputs[0], &norm)
                                  : make_frozen_batch_norm(graph, inputs[0], &norm);
}

static void plain_norm(const struct tensor *inputs, const struct tensor *output,
                       const void *context)
{
    int64_t channels = inputs[1].shape.dims[0], count = shape_elements(&output->shape);
    const float *x = inputs[0].data, *scale = inputs[1].data, *bias = inputs[2].data;
    double rows = (double)count / (double)channels;
    for (int64_t c = 0; c < channels; c++) {
        double mean = ((const float *)inputs[3].data)[c];
        double variance = ((const float *)inputs[4].data)[c];
        if (*(const bool *)context) {
            mean = variance = 0;
            for (int64_t i = c; i < count; i += channels)
                mean += x[i] / rows;
            for (int64_t i = c; i < count; i += channels)
                variance += (x[i] - mean) * (x[i] - mean) / rows;
        }
        for (int64_t i = c; i < count; i += channels)
            ((float *)output->data)[i] =
                (float)((x[i] - mean) / sqrt(variance + EPSILON) * scale[c] + bias[c]);
    }
}

static void check_norm(const char *name, struct case_input x, bool training, bool affine_is_fixed)
{
    struct shape channels = SHAPE(x.shape.dims[x.shape.rank - 1]);
    check_op(&(struct op_case){name,
                               5,
                               {x,
                                {channels, .fixed = affine_is_fixed},
                                {channels, .fixed = affine_is_fixed},
                                {channels, .fixed = true},
                                {channels, .low = 0.5F, .high = 2, .fixed = true}},
                               build_norm,
                               plain_norm,
                               &training});
}

static void norms(void)
{
    const struct shape shapes[] = {SHAPE(9, 5), SHAPE(7, 2), SHAPE(3, 7, 19), SHAPE(2, 5, 3, 33),
                                   SHAPE(2, 2, 3, 2, 4)};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        for (int bits = 0; bits < 4; bits++)
            check_norm(format_shape(&shapes[i]).text, (struct case_input){shapes[i]}, bits & 1,
                       bits & 2);
    check_norm("several blocks", (struct case_input){SHAPE(3, 21, 20, 24)}, true, false);
}

/* Sums of squares in F32 would lose this variance altogether. */
static void running_statistics_far_from_zero(void)
{
    enum { ROWS = 64 };
    float x[ROWS], one = 1, mean = 100, variance = 2;
    for (int i = 0; i < ROWS; i++)
        x[i] = i % 2 ? 10000.5F : 9999.5F;
    struct graph graph = {0};
    struct binding state[] = {{.data = x}, {.data = &one}, {.data = &mean}, {.data = &variance}};
    for (uint32_t i = 0; i < COUNT_OF(state); i++)
        state[i].value = graph_state(&graph, (struct state_key){i}, DTYPE_F32,
                                     i == 0 ? &SHAPE(ROWS, 1) : &SHAPE(1), false);
    struct batch_norm norm = {state[1].value, state[1].value, state[2].value, state[3].value, 0};
    float y[ROWS];
    struct binding result = {make_training_batch_norm(&graph, state[0].value, &norm), y};
    make_statistic_update(&graph, state[2].value, (struct blend){norm.mean, 0.75F, 0.25F});
    make_statistic_update(&graph, state[3].value, (struct blend){norm.variance, 0.75F, 0.25F});
    struct evaluation evaluation = {32, .state = state, .state_count = COUNT_OF(state),
                                    .results = &result, .result_count = 1};
    REQUIRE_OK(evaluate_graph(&graph, &evaluation, &test_error));
    CHECK(y[0] == 0 && y[1] == 2, "the results are %g and %g", y[0], y[1]);
    CHECK(mean == 75 + 2500, "the running mean is %g", mean);
    CHECK(variance == 1.5 + 0.25 * 0.25, "the running variance is %g", variance);
    graph_free(&graph);
}

TEST_MAIN(TEST(norms), TEST(running_statistics_far_from_zero))
