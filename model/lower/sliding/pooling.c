/* Lowering of pools. In three dimensions each is one within the planes, and one across them. */
#include "base/sizes.h"
#include "model/lower/sliding/sliding.h"
#include "ops/basic/basic.h"
#include "ops/indexing/indexing.h"
#include "ops/nn/window.h"

enum { POOL_MAX, POOL_AVERAGE };

/* ---- MaxPool's indices ---- */

static struct value *times(struct graph *graph, struct value *integers, int64_t factor)
{
    return make_multiply(graph, integers, make_integer(graph, DTYPE_I64, factor));
}

/* A tensor of `shape` that holds `start` plus each of its coordinates times that axis's step. */
static struct value *offsets(struct graph *graph, const struct shape *shape, int64_t start,
                             const int64_t *steps)
{
    struct value *sum = make_integer(graph, DTYPE_I64, start);
    for (int axis = 0; axis < shape->rank; axis++) {
        struct value *coordinates = make_indices(graph, shape->rank, axis, shape->dims[axis]);
        sum = make_add(graph, sum, times(graph, coordinates, steps[axis]));
    }
    return sum;
}

/* ONNX's number for each element of a channels-last tensor. */
static struct value *element_numbers(struct graph *graph, const struct shape *shape,
                                     bool column_major)
{
    int last = shape->rank - 1;
    int64_t steps[MAX_RANK] = {shape_product(shape, 1, shape->rank)};
    for (int axis = 1; axis < last; axis++)
        steps[axis] =
            column_major ? shape_product(shape, 1, axis) : shape_product(shape, axis + 1, last);
    steps[last] = shape_product(shape, 1, last);
    return offsets(graph, shape, 0, steps);
}

/* For each window over the images `numbers`, the one at its winning tap. */
static struct value *pick_winners(struct graph *graph, struct value *numbers, struct value *winners,
                                  const struct window *window)
{
    const struct window_axis *down = &window->rows, *across = &window->columns;
    int64_t pixel = numbers->shape.dims[AXIS_CHANNELS];
    int64_t row = pixel * numbers->shape.dims[AXIS_COLUMNS];
    int64_t steps[MAX_RANK] = {row * numbers->shape.dims[AXIS_ROWS], row * down->stride,
                               pixel * across->stride, 1};
    struct value *at = offsets(graph, &winners->shape,
                               -row * down->pad_before - pixel * across->pad_before, steps);
    struct value *taps = make_cast(graph, winners, DTYPE_I64);
    struct value *width = make_integer(graph, DTYPE_I64, across->size);
    struct value *i = make_divide(graph, taps, width);
    struct value *j = make_binary(graph, FN_MODULO, taps, width);
    at = make_add(graph, at, times(graph, i, row * down->dilation));
    at = make_add(graph, at, times(graph, j, pixel * across->dilation));
    struct value *flat = make_reshape(graph, numbers, &SHAPE(shape_elements(&numbers->shape)));
    return make_gather(graph, flat, at, 0);
}

/* ---- Pools with a window ---- */

struct pooled {
    struct value *values;
    struct value *numbers; /* of the input's elements that they are; NULL if nothing reads them */
};

static void reshape_pooled(struct graph *graph, struct pooled *pooled, const struct shape *shape)
{
    pooled->values = make_reshape(graph, pooled->values, shape);
    if (pooled->numbers)
        pooled->numbers = make_reshape(graph, pooled->numbers, shape);
}

static void pool_images(struct lowering *lowering, struct pooled *pooled, struct window window,
                        struct window counted)
{
    struct graph *graph = lowering->graph;
    if (lowering->op->variant == POOL_AVERAGE) {
        pooled->values = make_average_pool(graph, pooled->values, &window, &counted);
    } else if (pooled->numbers) {
        struct value *winners;
        pooled->values = make_max_pool_with_winners(graph, pooled->values, &window, &winners);
        if (!graph_failed(graph))
            pooled->numbers = pick_winners(graph, pooled->numbers, winners, &window);
    } else {
        pooled->values = make_max_pool(graph, pooled->values, &window);
    }
}

/* The depth becomes the rows, and each plane one row. Takes and gives planes as images. */
static void pool_depth(struct lowering *lowering, const struct sliding *sliding,
                       struct window_axis counted, struct pooled *pooled)
{
    const struct window_axis one_tap = {1, 1, 1};
    struct shape planes = pooled->values->shape;
    int64_t samples = sliding->x->shape.dims[0];
    reshape_pooled(lowering->graph, pooled,
                   &SHAPE(samples, sliding->lengths[DEPTH],
                          shape_product(&planes, AXIS_ROWS, AXIS_CHANNELS),
                          planes.dims[AXIS_CHANNELS]));
    pool_images(lowering, pooled, (struct window){sliding->axes[DEPTH], one_tap},
                (struct window){counted, one_tap});
    planes.dims[AXIS_IMAGES] = samples * pooled->values->shape.dims[AXIS_ROWS];
    reshape_pooled(lowering->graph, pooled, &planes);
}

/* Makes room for a last, partial window, if that starts before the input ends. */
static void pad_to_ceiling(struct window_axis *axis, int64_t length)
{
    int64_t end = axis->pad_before + length;
    int64_t last_start =
        ceil_div(end + axis->pad_after - window_span(axis), axis->stride) * axis->stride;
    if (last_start >= end)
        last_start -= axis->stride;
    if (last_start >= 0)
        axis->pad_after = MAX(last_start + window_span(axis) - end, 0);
}

static void lower_pool(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct sliding sliding;
    if (!read_sliding(lowering, false, &sliding))
        return;
    pad_to_same(&sliding);
    struct window_axis counted[SPATIAL_AXES];
    for (int i = 0; i < SPATIAL_AXES; i++) {
        counted[i] = sliding.axes[i];
        if (!attribute_int(lowering, "count_include_pad", 0))
            counted[i].pad_before = counted[i].pad_after = 0;
        if (attribute_int(lowering, "ceil_mode", 0))
            pad_to_ceiling(&sliding.axes[i], sliding.lengths[i]);
    }

    /* MaxPool also takes 8-bit integers, which floats hold exactly. */
    bool is_max = lowering->op->variant == POOL_MAX;
    struct value *x = is_max ? make_cast(graph, sliding.x, DTYPE_F32) : sliding.x;
    struct pooled pooled = {as_images(graph, x)};
    if (is_max && output_is_needed(lowering, 1)) {
        bool column_major = attribute_int(lowering, "storage_order", 0) != 0;
        pooled.numbers = as_images(graph, element_numbers(graph, &x->shape, column_major));
    }
    pool_images(lowering, &pooled, window_in_plane(sliding.axes), window_in_plane(counted));
    if (sliding.first == DEPTH)
        pool_depth(lowering, &sliding, counted[DEPTH], &pooled);
    struct value *y = make_cast(graph, pooled.values, sliding.x->dtype);
    output_channels_last(lowering, 0, from_images(graph, &sliding, y));
    if (pooled.numbers)
        output_channels_last(lowering, 1, from_images(graph, &sliding, pooled.numbers));
}

/* ---- Global pools ---- */

static void lower_global_pool(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct value *x = input_channels_last(lowering, 0);
    int last = x->shape.rank - 1;
    if (last < 2) {
        graph_fail(graph, EBB_INVALID, "the input has no spatial axis");
        return;
    }
    if (lowering->op->variant == POOL_AVERAGE) {
        output_channels_last(lowering, 0, make_mean(graph, x, (1U << last) - 2));
        return;
    }
    struct shape pooled = x->shape;
    for (int axis = 1; axis < last; axis++)
        pooled.dims[axis] = 1;
    struct shape images = SHAPE(x->shape.dims[0], x->shape.dims[1],
                                shape_product(&x->shape, 2, last), x->shape.dims[last]);
    struct window whole = {{images.dims[1], 1, 1}, {images.dims[2], 1, 1}};
    struct value *y = make_max_pool(graph, make_reshape(graph, x, &images), &whole);
    output_channels_last(lowering, 0, make_reshape(graph, y, &pooled));
}

const struct onnx_op onnx_pooling_ops[] = {
    {"MaxPool", lower_pool, 1, POOL_MAX, .optional_outputs = 1,
     .attributes =
         "auto_pad ceil_mode>=10 dilations>=10 kernel_shape pads storage_order>=8 strides"},
    {"AveragePool", lower_pool, 1, POOL_AVERAGE,
     .attributes =
         "auto_pad ceil_mode>=10 count_include_pad dilations>=19 kernel_shape pads strides"},
    {"GlobalMaxPool", lower_global_pool, 1, POOL_MAX},
    {"GlobalAveragePool", lower_global_pool, 1, POOL_AVERAGE},
    {0},
};
