/* Softmax and the norms within a sample, against their definitions. */
#include "base/sizes.h"
#include "ops/norm/norm.h"
#include "tests/support/op_check.h"
#include "tests/support/test.h"

#include <math.h>

#define EPSILON 1e-3f

static int64_t last_dim(const struct tensor *tensor)
{
    return tensor->shape.dims[tensor->shape.rank - 1];
}

/* ---- Softmax. The context says whether to take the logarithm. ---- */

static struct value *build_softmax(struct graph *graph, struct value *const *x, const void *context)
{
    return *(const bool *)context ? make_log_softmax(graph, x[0]) : make_softmax(graph, x[0]);
}

static void softmax_reference(const struct tensor *inputs, const struct tensor *output,
                              const void *context)
{
    const float *x = inputs[0].data;
    int64_t length = last_dim(output);
    for (int64_t i = 0; i < shape_elements(&output->shape); i++) {
        double sum = 0;
        for (int64_t j = 0; j < length; j++)
            sum += exp((double)x[i - i % length + j] - x[i]);
        ((float *)output->data)[i] = (float)(*(const bool *)context ? -log(sum) : 1 / sum);
    }
}

static void softmax(void)
{
    const struct case_input inputs[] = {
        {SHAPE(5), .low = -3, .high = 3},
        {SHAPE(3, 4, 37), .low = 200, .high = 206},
        {SHAPE(900, 41), .low = -3, .high = 3},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(inputs); i++)
        check_op(&(struct op_case){
            "softmax", 1, {inputs[i / 2]}, build_softmax, softmax_reference, &(bool){i % 2}});
}

static void softmax_of_masked_rows(void)
{
    const float x[] = {-INFINITY, -INFINITY, -INFINITY, 5, NAN, 0};
    struct graph graph = {0};
    struct value *y = make_softmax(&graph, graph_constant(&graph, DTYPE_F32, &SHAPE(3, 2), x));
    REQUIRE(y->kind == VALUE_CONSTANT);
    const float *got = y->data;
    CHECK(got[0] == 0 && got[1] == 0, "a row with nothing to attend to gives %g", got[0]);
    CHECK(got[2] == 0 && got[3] == 1, "a masked entry gives %g", got[2]);
    CHECK(isnan(got[4]) && isnan(got[5]), "NaN becomes %g", got[4]);
    graph_free(&graph);
}

/* ---- LayerNorm ---- */

struct layer_norm_case {
    bool centred, scaled, biased;
};

static struct value *build_layer_norm(struct graph *graph, struct value *const *x,
                                      const void *context)
{
    const struct layer_norm_case *norm = context;
    return make_layer_norm(graph, x[0], norm->scaled ? x[1] : NULL, norm->biased ? x[2] : NULL,
                           EPSILON, norm->centred);
}

static void layer_norm_reference(const struct tensor *inputs, const struct tensor *output,
                                 const void *context)
{
    const struct layer_norm_case *norm = context;
    const float *scale = inputs[1].data, *bias = inputs[2].data;
    int64_t length = last_dim(output);
    for (int64_t start = 0; start < shape_elements(&output->shape); start += length) {
        const float *x = (const float *)inputs[0].data + start;
        double mean = 0, variance = 0;
        for (int64_t i = 0; norm->centred && i < length; i++)
            mean += x[i] / (double)length;
        for (int64_t i = 0; i < length; i++)
            variance += pow(x[i] - mean, 2) / (double)length;
        for (int64_t i = 0; i < length; i++) {
            double y = (x[i] - mean) / sqrt(variance + EPSILON) * (norm->scaled ? scale[i] : 1);
            ((float *)output->data)[start + i] = (float)(y + (norm->biased ? bias[i] : 0));
        }
    }
}

static void layer_norm(void)
{
    const struct layer_norm_case cases[] = {{true, true, true}, {false, true}, {true}};
    const struct shape shapes[] = {SHAPE(7), SHAPE(2, 9, 35), SHAPE(600, 64)};
    for (size_t s = 0; s < COUNT_OF(shapes); s++) {
        struct case_input x = {shapes[s], .low = 1, .high = 4};
        struct case_input row = {SHAPE(shapes[s].dims[shapes[s].rank - 1])};
        for (size_t c = 0; c < COUNT_OF(cases); c++)
            check_op(&(struct op_case){
                "layer norm", 3, {x, row, row}, build_layer_norm, layer_norm_reference, &cases[c]});
    }
}

/* ---- GroupNorm. The context is the number of groups. ---- */

static struct value *build_group_norm(struct graph *graph, struct value *const *x,
                                      const void *context)
{
    return make_group_norm(graph, x[0], x[1], x[2], *(const int64_t *)context, EPSILON);
}

static void group_norm_reference(const struct tensor *inputs, const struct tensor *output,
                                 const void *context)
{
    const float *x = inputs[0].data, *scale = inputs[1].data, *bias = inputs[2].data;
    int64_t groups = *(const int64_t *)context, channels = last_dim(output);
    int64_t width = channels / groups,
            sample = shape_product(&output->shape, 1, output->shape.rank);
    int64_t count = sample / groups;
    for (int64_t g = 0; g < output->shape.dims[0] * groups; g++) {
        int64_t start = g / groups * sample + g % groups * width;
        double mean = 0, variance = 0;
        for (int64_t i = 0; i < count; i++)
            mean += x[start + i / width * channels + i % width] / (double)count;
        for (int64_t i = 0; i < count; i++)
            variance += pow(x[start + i / width * channels + i % width] - mean, 2) / (double)count;
        for (int64_t i = 0; i < count; i++) {
            int64_t at = start + i / width * channels + i % width;
            double y = (x[at] - mean) / sqrt(variance + EPSILON);
            ((float *)output->data)[at] = (float)(y * scale[at % channels] + bias[at % channels]);
        }
    }
}

static void group_norm(void)
{
    const struct {
        struct shape shape;
        int64_t groups;
    } cases[] = {
        {SHAPE(3, 5, 4, 6), 2}, {SHAPE(2, 11, 5), 5}, {SHAPE(4, 8), 1}, {SHAPE(1, 40, 30, 18), 3}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct case_input x = {cases[i].shape, .low = 10, .high = 13};
        struct case_input row = {SHAPE(x.shape.dims[x.shape.rank - 1])};
        check_op(&(struct op_case){"group norm",
                                   3,
                                   {x, row, row},
                                   build_group_norm,
                                   group_norm_reference,
                                   &cases[i].groups});
    }
}

static void parameters_must_fit(void)
{
    const char *const words[] = {"shape [6]", "6 channels do not divide into 4 groups"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        struct graph graph = {0};
        struct value *x = graph_state(&graph, (struct state_key){0}, DTYPE_F32, &SHAPE(2, 6), true);
        struct value *row = graph_state(&graph, (struct state_key){1}, DTYPE_F32, &SHAPE(5), true);
        if (i == 0)
            make_layer_norm(&graph, x, row, NULL, EPSILON, true);
        else
            make_group_norm(&graph, x, row, row, 4, EPSILON);
        CHECK_FAILS(graph_status(&graph, &test_error), EBB_INVALID, words[i]);
        graph_free(&graph);
    }
}

TEST_MAIN(TEST(softmax), TEST(softmax_of_masked_rows), TEST(layer_norm), TEST(group_norm),
          TEST(parameters_must_fit))
