/* Convolution and pooling against plain sums, on shapes that reach each method and its edges. */
#include "base/random.h"
#include "base/sizes.h"
#include "graph/autodiff.h"
#include "ops/basic/basic.h"
#include "ops/nn/nn.h"
#include "ops/simd.h"
#include "tests/support/evaluate.h"
#include "tests/support/op_check.h"
#include "tests/support/test.h"

#include <math.h>

struct layer {
    const char *name;
    int64_t x[4];
    int64_t filters, groups;
    struct window window; /* size, stride, dilation, and padding before and after */
};

static struct shape x_shape(const struct layer *layer)
{
    return SHAPE(layer->x[0], layer->x[1], layer->x[2], layer->x[3]);
}

static struct shape weight_shape(const struct layer *layer)
{
    return SHAPE(layer->filters, layer->window.rows.size, layer->window.columns.size,
                 layer->x[3] / layer->groups);
}

static int64_t tap_position(const struct window_axis *axis, int64_t index, int64_t tap)
{
    return index * axis->stride - axis->pad_before + tap * axis->dilation;
}

/* The pixel of x under a tap of a pixel of y, or -1 for padding. */
static int64_t pixel_under(const struct layer *layer, const struct shape *y, int64_t pixel,
                           int64_t tap)
{
    const struct window *window = &layer->window;
    int64_t row =
        tap_position(&window->rows, pixel / y->dims[2] % y->dims[1], tap / window->columns.size);
    int64_t column = tap_position(&window->columns, pixel % y->dims[2], tap % window->columns.size);
    if (row < 0 || row >= layer->x[1] || column < 0 || column >= layer->x[2])
        return -1;
    return (pixel / (y->dims[1] * y->dims[2]) * layer->x[1] + row) * layer->x[2] + column;
}

enum { X, W, Y };

/* Adds to operand `result` the sum of the products of the other two. */
static void plain_sum(const struct layer *layer, const struct shape *y, float *const operands[3],
                      int result)
{
    int64_t taps = layer->window.rows.size * layer->window.columns.size;
    int64_t inputs = layer->x[3] / layer->groups, outputs = layer->filters / layer->groups;
    for (int64_t pixel = 0; pixel < shape_product(y, 0, 3); pixel++)
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t under = pixel_under(layer, y, pixel, tap);
            for (int64_t filter = 0; under >= 0 && filter < layer->filters; filter++) {
                float *x = operands[X] + under * layer->x[3] + filter / outputs * inputs;
                float *w = operands[W] + (filter * taps + tap) * inputs;
                float *out = operands[Y] + pixel * layer->filters + filter;
                for (int64_t c = 0; c < inputs; c++) {
                    if (result == X)
                        x[c] += w[c] * *out;
                    else if (result == W)
                        w[c] += x[c] * *out;
                    else
                        *out += x[c] * w[c];
                }
            }
        }
}

static struct value *build_conv(struct graph *graph, struct value *const *inputs,
                                const void *context)
{
    const struct layer *layer = context;
    return make_conv(graph, inputs[0], inputs[1], inputs[2], &layer->window, layer->groups);
}

static void plain_conv(const struct tensor *inputs, const struct tensor *output,
                       const void *context)
{
    float *y = output->data;
    for (int64_t i = 0; i < shape_elements(&output->shape); i++)
        y[i] = ((const float *)inputs[2].data)[i % output->shape.dims[3]];
    plain_sum(context, &output->shape, (float *[]){inputs[0].data, inputs[1].data, y}, Y);
}

static const struct layer small_layers[] = {
    {"3x3", {2, 7, 6, 5}, 4, 1, {{3, 1, 1, 1, 1}, {3, 1, 1, 1, 1}}},
    {"one channel", {3, 8, 9, 1}, 6, 1, {{5, 1, 1, 2, 2}, {5, 1, 1, 2, 2}}},
    {"stem", {2, 15, 14, 3}, 8, 1, {{7, 2, 1, 3, 3}, {7, 2, 1, 3, 3}}},
    {"1x1", {3, 5, 4, 19}, 7, 1, {{1, 1, 1}, {1, 1, 1}}},
    {"1x1 in groups", {2, 3, 4, 12}, 9, 3, {{1, 1, 1}, {1, 1, 1}}},
    {"1x1 strided", {2, 6, 7, 9}, 5, 1, {{1, 2, 1}, {1, 2, 1}}},
    {"1x1 padded", {1, 4, 3, 4}, 5, 1, {{1, 1, 1, 3, 2}, {1, 1, 1, 0, 1}}},
    {"lopsided", {2, 11, 9, 6}, 4, 2, {{2, 3, 2, 0, 2}, {3, 2, 1, 2, 0}}},
    {"dilated", {1, 9, 9, 3}, 3, 1, {{3, 1, 3, 3, 3}, {3, 1, 2, 1, 2}}},
    {"stride past the image", {2, 2, 3, 4}, 3, 1, {{2, 5, 1, 1, 4}, {1, 4, 1}}},
    {"two filters a channel", {2, 6, 5, 4}, 8, 4, {{3, 1, 1, 1, 1}, {3, 2, 1, 1, 1}}},
    {"depthwise", {2, 9, 15, 19}, 19, 19, {{3, 1, 1, 1, 1}, {3, 1, 1, 1, 1}}},
    {"depthwise strided", {2, 10, 9, 8}, 8, 8, {{3, 2, 1, 0, 1}, {3, 2, 1, 1, 1}}},
    {"depthwise wide", {1, 12, 13, 5}, 5, 5, {{5, 1, 2, 10, 1}, {7, 3, 1, 3, 8}}},
    {"depthwise sparse", {1, 7, 7, 3}, 3, 3, {{1, 3, 1}, {2, 3, 1}}},
    {"depthwise 5x5", {1, 6, 11, 17}, 17, 17, {{5, 1, 1, 2, 2}, {5, 1, 1, 2, 2}}},
    {"depthwise on one axis", {2, 37, 1, 6}, 6, 6, {{7, 2, 3, 4, 9}, {1, 1, 1}}},
    {"depthwise past its limits", {1, 3, 30, 2}, 2, 2, {{2, 1, 1}, {3, 9, 2, 1, 1}}},
};

static void convolutions(void)
{
    for (size_t i = 0; i < COUNT_OF(small_layers); i++) {
        const struct layer *layer = &small_layers[i];
        check_op(
            &(struct op_case){layer->name,
                              3,
                              {{x_shape(layer)}, {weight_shape(layer)}, {SHAPE(layer->filters)}},
                              build_conv,
                              plain_conv,
                              layer});
    }
}

static struct value *build_transposed(struct graph *graph, struct value *const *inputs,
                                      const void *context)
{
    const struct layer *layer = context;
    return make_conv_transposed(graph, inputs[0], inputs[1], &layer->window, layer->groups,
                                layer->x[1], layer->x[2]);
}

static void plain_transposed(const struct tensor *inputs, const struct tensor *output,
                             const void *context)
{
    plain_sum(context, &inputs[0].shape, (float *[]){output->data, inputs[1].data, inputs[0].data},
              X);
}

static int64_t positions(const struct window_axis *axis, int64_t length)
{
    return (axis->pad_before + length + axis->pad_after - window_span(axis)) / axis->stride + 1;
}

static struct shape y_shape(const struct layer *layer)
{
    return SHAPE(layer->x[0], positions(&layer->window.rows, layer->x[1]),
                 positions(&layer->window.columns, layer->x[2]), layer->filters);
}

static void transposed_convolutions(void)
{
    for (size_t i = 0; i < COUNT_OF(small_layers); i++) {
        const struct layer *layer = &small_layers[i];
        check_op(&(struct op_case){layer->name,
                                   2,
                                   {{y_shape(layer)}, {weight_shape(layer)}},
                                   build_transposed,
                                   plain_transposed,
                                   layer});
    }
}

/* ---- Layers large enough for Winograd's method and for several blocks ---- */

static void note_gradient(struct graph *graph, struct value *weight, struct value *gradient,
                          void *context)
{
    (void)graph;
    ((struct binding *)context)[weight->key.tensor].value = gradient;
}

static float *new_floats(struct graph *graph, const struct shape *shape)
{
    float *floats = region_alloc(&graph->region, (size_t)shape_elements(shape), sizeof *floats);
    REQUIRE(floats);
    return floats;
}

/* Every element of y and of both gradients, which finite differences only sample. */
static void check_all_passes(const struct layer *layer)
{
    struct graph graph = {0};
    const struct shape shapes[3] = {x_shape(layer), weight_shape(layer), y_shape(layer)};
    struct binding state[3], results[3];
    float *wanted[3];
    for (uint32_t i = X; i <= Y; i++) {
        float *numbers = new_floats(&graph, &shapes[i]);
        for (int64_t e = 0; e < shape_elements(&shapes[i]); e++)
            numbers[e] = random_uniform(i, (uint64_t)e) - 0.5F;
        state[i] = (struct binding){
            graph_state(&graph, (struct state_key){i}, DTYPE_F32, &shapes[i], i != Y), numbers};
        results[i].data = new_floats(&graph, &shapes[i]);
    }
    for (int i = X; i <= Y; i++) {
        float *operands[3] = {state[X].data, state[W].data, state[Y].data};
        wanted[i] = operands[i] = new_floats(&graph, &shapes[i]);
        plain_sum(layer, &shapes[Y], operands, i);
    }
    results[Y].value =
        make_conv(&graph, state[X].value, state[W].value, NULL, &layer->window, layer->groups);
    graph_differentiate(&graph, results[Y].value, state[Y].value,
                        &(struct autodiff){make_add, note_gradient, results});

    static const uint64_t tiles[] = {16 * MIB, 4 * MIB, 600 * KIB, 64 * KIB};
    for (int t = 0; t < (int)COUNT_OF(tiles); t++) {
        enum instruction_set isa =
            (enum instruction_set)((int)simd_best() - t % ((int)simd_best() + 1));
        struct evaluation evaluation = {tiles[t], 1 + t % 3, isa, NULL, state, 3, results, 3};
        REQUIRE_OK(evaluate_graph(&graph, &evaluation, &test_error));
        for (int i = X; i <= Y; i++) {
            double difference =
                relative_difference(results[i].data, wanted[i], (size_t)shape_elements(&shapes[i]));
            CHECK(difference < 1e-5, "%s: operand %d differs by %g with tiles of %s", layer->name,
                  i, difference, format_bytes(tiles[t]).text);
        }
    }
    graph_free(&graph);
}

static void large_convolutions(void)
{
    static const struct layer layers[] = {
        {"3x3, odd sizes", {3, 13, 10, 83}, 75, 1, {{3, 1, 1, 1, 1}, {3, 1, 1, 1, 1}}},
        {"3x3, many squares", {1, 90, 57, 24}, 33, 1, {{3, 1, 1, 1, 1}, {3, 1, 1, 1, 1}}},
        {"3x3, lopsided", {4, 18, 17, 40}, 48, 1, {{3, 1, 1, 0, 0}, {3, 1, 1, 4, 2}}},
        {"3x3 strided", {2, 29, 30, 50}, 40, 1, {{3, 2, 1, 1, 1}, {3, 2, 1, 1, 1}}},
        {"1x1, wide", {1, 9, 7, 801}, 790, 1, {{1, 1, 1}, {1, 1, 1}}},
        {"stem", {2, 64, 50, 3}, 32, 1, {{7, 2, 1, 3, 3}, {7, 2, 1, 3, 3}}},
        {"3x3, narrow", {2, 30, 41, 16}, 16, 1, {{3, 1, 1, 1, 1}, {3, 1, 1, 1, 1}}},
        {"3x3 strided, deep", {1, 5, 6, 40}, 300, 1, {{3, 2, 1, 1, 1}, {3, 2, 1, 1, 1}}},
        {"depthwise in strips", {1, 5, 131, 150}, 150, 150, {{3, 2, 1, 1, 1}, {5, 2, 1, 2, 2}}},
        {"depthwise", {3, 28, 27, 72}, 72, 72, {{3, 1, 1, 1, 1}, {3, 1, 1, 1, 1}}},
    };
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        check_all_passes(&layers[i]);
}

static void mismatches_are_refused(void)
{
    static const struct {
        struct layer layer;
        int64_t groups;
        const char *words;
    } cases[] = {
        {{"", {1, 2, 2, 4}, 4, 1, {{3, 1, 1}, {3, 1, 1}}}, 1, "Use larger inputs"},
        {{"", {1, 4, 4, 4}, 4, 1, {{3, 0, 1}, {3, 1, 1}}}, 1, "stride"},
        {{"", {1, 4, 4, 4}, 4, 1, {{3, 1, 1}, {3, 1, 1}}}, 3, "3 groups"},
        {{"", {1, 4, 4, 4}, 4, 1, {{3, 1, 1}, {3, 1, 1}}}, 2, "has 4 channels"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct graph graph = {0};
        struct shape x = x_shape(&cases[i].layer), w = weight_shape(&cases[i].layer);
        make_conv(&graph, graph_state(&graph, (struct state_key){0}, DTYPE_F32, &x, false),
                  graph_state(&graph, (struct state_key){1}, DTYPE_F32, &w, false), NULL,
                  &cases[i].layer.window, cases[i].groups);
        CHECK_FAILS(graph_status(&graph, &test_error), EBB_INVALID, cases[i].words);
        graph_free(&graph);
    }
}

/* ---- Pooling ---- */

enum pooling_kind { MAXIMUM, AVERAGE_INSIDE, AVERAGE_WITH_PADDING };

struct pooling {
    const struct layer *layer;
    enum pooling_kind kind;
};

static struct value *build_pooling(struct graph *graph, struct value *const *inputs,
                                   const void *context)
{
    const struct pooling *pooling = context;
    const struct window *window = &pooling->layer->window;
    struct window unpadded = {{1, 1, 1}, {1, 1, 1}};
    if (pooling->kind == MAXIMUM)
        return make_max_pool(graph, inputs[0], window);
    return make_average_pool(graph, inputs[0], window,
                             pooling->kind == AVERAGE_INSIDE ? &unpadded : window);
}

static void plain_pooling(const struct tensor *inputs, const struct tensor *output,
                          const void *context)
{
    const struct pooling *pooling = context;
    const struct layer *layer = pooling->layer;
    int64_t taps = layer->window.rows.size * layer->window.columns.size, channels = layer->x[3];
    for (int64_t i = 0; i < shape_elements(&output->shape); i++) {
        float largest = -INFINITY, sum = 0, inside = 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t under = pixel_under(layer, &output->shape, i / channels, tap);
            if (under < 0)
                continue;
            float x = ((const float *)inputs[0].data)[under * channels + i % channels];
            largest = fmaxf(largest, x);
            sum += x;
            inside++;
        }
        float average = sum / (pooling->kind == AVERAGE_INSIDE ? inside : (float)taps);
        ((float *)output->data)[i] = pooling->kind == MAXIMUM ? largest : average;
    }
}

static void poolings(void)
{
    static const struct layer layers[] = {
        {"2x2", {2, 7, 6, 5}, .window = {{2, 2, 1}, {2, 2, 1}}},
        {"overlapping", {2, 8, 7, 70}, .window = {{3, 2, 1, 1, 1}, {3, 2, 1, 1, 1}}},
        {"lopsided", {1, 11, 9, 3}, .window = {{3, 1, 2, 2, 0}, {2, 3, 1, 0, 1}}},
        {"over 256 taps", {2, 18, 17, 2}, .window = {{17, 1, 1}, {17, 1, 1}}},
    };
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        for (int kind = MAXIMUM; kind <= AVERAGE_WITH_PADDING; kind++)
            check_op(&(struct op_case){layers[i].name,
                                       1,
                                       {{x_shape(&layers[i])}},
                                       build_pooling,
                                       plain_pooling,
                                       &(struct pooling){&layers[i], (enum pooling_kind)kind}});
}

static void the_first_maximum_takes_the_gradient(void)
{
    struct graph graph = {0};
    float x[8] = {1, 5, 2, NAN, 5, 5, 9, 0}, dy[2] = {3, 7}, dx[8];
    struct binding state[] = {
        {graph_state(&graph, (struct state_key){0}, DTYPE_F32, &SHAPE(1, 2, 4, 1), true), x},
        {graph_state(&graph, (struct state_key){1}, DTYPE_F32, &SHAPE(1, 1, 2, 1), false), dy},
    };
    struct value *y = make_max_pool(&graph, state[0].value, &(struct window){{2, 2, 1}, {2, 2, 1}});
    struct binding result = {.data = dx};
    graph_differentiate(&graph, y, state[1].value,
                        &(struct autodiff){make_add, note_gradient, &result});
    struct evaluation evaluation = {
        .state = state, .state_count = 2, .results = &result, .result_count = 1};
    REQUIRE_OK(evaluate_graph(&graph, &evaluation, &test_error));
    CHECK(relative_difference(dx, (float[8]){0, 3, 0, 7}, 8) == 0, "the gradient went elsewhere");
    graph_free(&graph);
}

TEST_MAIN(TEST(convolutions), TEST(transposed_convolutions), TEST(large_convolutions),
          TEST(mismatches_are_refused), TEST(poolings), TEST(the_first_maximum_takes_the_gradient))
