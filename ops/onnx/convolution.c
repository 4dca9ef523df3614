/* Lowering of convolutions, pooling and BatchNormalization. One spatial axis becomes the rows. */
#include "base/sizes.h"
#include "ops/basic/basic.h"
#include "ops/nn/nn.h"
#include "ops/onnx/lowering.h"

#include <inttypes.h>
#include <string.h>

enum { POOL_MAX, POOL_AVERAGE };

/* The node's window over its input 0. */
struct sliding {
    int axes; /* spatial ones in the model: 1 or 2 */
    struct value *x, *weight;
    struct window window;
    bool same, same_upper; /* from auto_pad */
};

static struct window_axis *axis_of(struct window *window, int axis)
{
    return axis == 0 ? &window->rows : &window->columns;
}

/* Input `index` as [N, H, W, C], if it has `axes` spatial ones. */
static struct value *input_images(struct lowering *lowering, size_t index, int axes)
{
    struct value *x = input_channels_last(lowering, index);
    const int64_t *dims = x->shape.dims;
    if (x->shape.rank != axes + 2)
        return graph_fail(lowering->graph, EBB_INVALID, "input %zu has %d axes, and must have %d",
                          index, x->shape.rank, axes + 2);
    return axes == 2 ? x : make_reshape(lowering->graph, x, &SHAPE(dims[0], dims[1], 1, dims[2]));
}

static void output_images(struct lowering *lowering, struct value *y, int axes)
{
    const int64_t *dims = y->shape.dims;
    if (axes == 1)
        y = make_reshape(lowering->graph, y, &SHAPE(dims[0], dims[1], dims[3]));
    output_channels_last(lowering, 0, y);
}

/* Leaves `numbers` alone, and returns false, if the attribute is absent or wrong. */
static bool read_numbers(struct lowering *lowering, const char *name, int count, int64_t least,
                         int64_t *numbers)
{
    size_t given;
    const int64_t *ints = attribute_ints(lowering, name, &given);
    if (given == 0)
        return false;
    bool valid = given == (size_t)count;
    for (int i = 0; valid && i < count; i++)
        valid = ints[i] >= least && ints[i] < WINDOW_LIMIT;
    if (valid)
        memcpy(numbers, ints, given * sizeof *ints);
    else
        graph_fail(lowering->graph, EBB_INVALID,
                   "%s must have %d entries, each at least %" PRId64 " and below %" PRId64, name,
                   count, least, WINDOW_LIMIT);
    return valid;
}

/* The size comes from the weight, if there is one, unless kernel_shape says otherwise. */
static void read_window(struct lowering *lowering, struct sliding *sliding)
{
    const struct value *weight = sliding->weight;
    int axes = sliding->axes;
    int64_t sizes[2] = {1, 1}, strides[2] = {1, 1}, dilations[2] = {1, 1}, pads[4] = {0};
    for (int i = 0; weight && i < 2; i++)
        sizes[i] = MIN(weight->shape.dims[1 + i], WINDOW_LIMIT + 1);
    if (!read_numbers(lowering, "kernel_shape", axes, 1, sizes) && !weight)
        graph_fail(lowering->graph, EBB_INVALID, "kernel_shape is missing");
    read_numbers(lowering, "strides", axes, 1, strides);
    read_numbers(lowering, "dilations", axes, 1, dilations);

    const char *mode = attribute_text(lowering, "auto_pad", "NOTSET");
    sliding->same_upper = strcmp(mode, "SAME_UPPER") == 0;
    sliding->same = sliding->same_upper || strcmp(mode, "SAME_LOWER") == 0;
    if (strcmp(mode, "NOTSET") == 0 || mode[0] == '\0')
        read_numbers(lowering, "pads", 2 * axes, 0, pads);
    else if (!sliding->same && strcmp(mode, "VALID") != 0)
        graph_fail(lowering->graph, EBB_INVALID,
                   "auto_pad must be NOTSET, VALID, SAME_UPPER or SAME_LOWER");
    for (int i = 0; i < 2; i++)
        *axis_of(&sliding->window, i) = (struct window_axis){
            sizes[i], strides[i], dilations[i], i < axes ? pads[i] : 0, pads[axes + i]};
}

static bool read_sliding(struct lowering *lowering, bool has_weight, struct sliding *sliding)
{
    *sliding = (struct sliding){.axes = input_shape(lowering, 0).rank - 2};
    if (sliding->axes != 1 && sliding->axes != 2) {
        graph_fail(lowering->graph, EBB_INVALID,
                   "the input has %d axes, and only one or two spatial axes are supported",
                   sliding->axes + 2);
        return false;
    }
    sliding->x = input_images(lowering, 0, sliding->axes);
    sliding->weight = has_weight ? input_images(lowering, 1, sliding->axes) : NULL;
    read_window(lowering, sliding);
    return !graph_failed(lowering->graph);
}

static void share_padding(struct window_axis *axis, int64_t total, bool more_after)
{
    total = MAX(total, 0);
    axis->pad_before = more_after ? total / 2 : total - total / 2;
    axis->pad_after = total - axis->pad_before;
}

/* With SAME padding the output has one position for each stride of the input. */
static void pad_to_same(struct sliding *sliding)
{
    for (int i = 0; sliding->same && i < 2; i++) {
        struct window_axis *axis = axis_of(&sliding->window, i);
        int64_t length = sliding->x->shape.dims[1 + i];
        int64_t last_start = (ceil_div(length, axis->stride) - 1) * axis->stride;
        share_padding(axis, last_start + window_span(axis) - length, sliding->same_upper);
    }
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

static void lower_conv(struct lowering *lowering)
{
    struct sliding sliding;
    if (!read_sliding(lowering, true, &sliding))
        return;
    pad_to_same(&sliding);
    struct value *y =
        make_conv(lowering->graph, sliding.x, sliding.weight, input_plain(lowering, 2),
                  &sliding.window, attribute_int(lowering, "group", 1));
    output_images(lowering, y, sliding.axes);
}

static void lower_conv_transpose(struct lowering *lowering)
{
    struct sliding sliding;
    if (!read_sliding(lowering, true, &sliding))
        return;
    int64_t extras[2] = {0, 0}, lengths[2] = {1, 1};
    read_numbers(lowering, "output_padding", sliding.axes, 0, extras);
    bool given = read_numbers(lowering, "output_shape", sliding.axes, 1, lengths);
    for (int i = 0; i < sliding.axes; i++) {
        struct window_axis *axis = axis_of(&sliding.window, i);
        int64_t length = sliding.x->shape.dims[1 + i];
        int64_t full = (length - 1) * axis->stride + window_span(axis) + extras[i];
        if (!given)
            lengths[i] =
                sliding.same ? length * axis->stride : full - axis->pad_before - axis->pad_after;
        if (given || sliding.same)
            share_padding(axis, full - lengths[i], sliding.same_upper);
        axis->pad_after = MAX(axis->pad_after - extras[i], 0);
        if (lengths[i] < 1)
            graph_fail(lowering->graph, EBB_INVALID, "the padding leaves no output");
    }
    struct value *y =
        make_conv_transposed(lowering->graph, sliding.x, sliding.weight, &sliding.window,
                             attribute_int(lowering, "group", 1), lengths[0], lengths[1]);
    struct value *bias = input_plain(lowering, 2);
    if (bias && !shape_equal(&bias->shape, &SHAPE(y->shape.dims[3])))
        graph_fail(lowering->graph, EBB_INVALID, "the bias must have one entry for each channel");
    output_images(lowering, bias ? make_add(lowering->graph, y, bias) : y, sliding.axes);
}

static void lower_pool(struct lowering *lowering)
{
    struct sliding sliding;
    if (!read_sliding(lowering, false, &sliding))
        return;
    pad_to_same(&sliding);
    struct window counted = sliding.window;
    for (int i = 0; i < 2; i++) {
        if (!attribute_int(lowering, "count_include_pad", 0))
            axis_of(&counted, i)->pad_before = axis_of(&counted, i)->pad_after = 0;
        if (attribute_int(lowering, "ceil_mode", 0))
            pad_to_ceiling(axis_of(&sliding.window, i), sliding.x->shape.dims[1 + i]);
    }
    struct value *y =
        lowering->op->variant == POOL_MAX
            ? make_max_pool(lowering->graph, sliding.x, &sliding.window)
            : make_average_pool(lowering->graph, sliding.x, &sliding.window, &counted);
    output_images(lowering, y, sliding.axes);
}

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

static void lower_batch_norm(struct lowering *lowering)
{
    struct value *x = input_channels_last(lowering, 0);
    struct batch_norm norm = {.epsilon = attribute_float(lowering, "epsilon", 1e-5F)};
    norm.scale = input_plain(lowering, 1);
    norm.bias = input_plain(lowering, 2);
    norm.mean = input_plain(lowering, 3);
    norm.variance = input_plain(lowering, 4);
    bool exported_training = lowering->model->opset >= 14
                                 ? attribute_int(lowering, "training_mode", 0) != 0
                                 : lowering->node->output_count > 1;
    struct value *y = exported_training && lowering->training && !lowering->model->norms_frozen
                          ? make_training_batch_norm(lowering->graph, x, &norm,
                                                     attribute_float(lowering, "momentum", 0.9F))
                          : make_frozen_batch_norm(lowering->graph, x, &norm);
    output_channels_last(lowering, 0, y);
}

const struct onnx_op onnx_convolution_ops[] = {
    {"Conv", lower_conv, 2},
    {"ConvTranspose", lower_conv_transpose, 2},
    {"MaxPool", lower_pool, 1, POOL_MAX},
    {"AveragePool", lower_pool, 1, POOL_AVERAGE},
    {"GlobalMaxPool", lower_global_pool, 1, POOL_MAX},
    {"GlobalAveragePool", lower_global_pool, 1, POOL_AVERAGE},
    {"BatchNormalization", lower_batch_norm, 5},
    {0},
};
