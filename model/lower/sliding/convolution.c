/* Lowering of convolutions. In three dimensions each is a sum over its taps along the depth. */
#include "base/sizes.h"
#include "model/lower/sliding/sliding.h"
#include "ops/basic/basic.h"
#include "ops/nn/window.h"

#include <inttypes.h>

/* Axis 1 is the depth of a tensor that has one. */
static struct shape with_depth(const struct value *x, int64_t depth)
{
    struct shape shape = x->shape;
    shape.dims[1] = depth;
    return shape;
}

/* Those of `count` windows whose `tap` lies within `length` planes, and the planes it lies in. */
static struct index_range planes_of_tap(const struct window_axis *depth, int64_t tap, int64_t count,
                                        int64_t length, struct lattice *planes)
{
    int64_t start = tap * depth->dilation - depth->pad_before;
    struct index_range inside = indices_inside(start, depth->stride, count, length);
    *planes = lattice_from(1, start + inside.first * depth->stride);
    planes->step[1] = depth->stride;
    return inside;
}

static struct value *weight_of_tap(struct graph *graph, const struct sliding *sliding, int64_t tap)
{
    struct value *weight = sliding->weight;
    if (sliding->first != DEPTH)
        return as_images(graph, weight);
    if (weight->shape.dims[1] != sliding->axes[DEPTH].size)
        return graph_fail(graph, EBB_INVALID,
                          "the weight has a depth of %" PRId64 ", and kernel_shape says %" PRId64,
                          weight->shape.dims[1], sliding->axes[DEPTH].size);
    return as_images(graph, make_slice(graph, weight, 1, tap, tap + 1));
}

/* What one tap reads of an input that has a depth, for each plane of the output. */
static struct value *input_of_tap(struct graph *graph, const struct window_axis *depth,
                                  struct value *x, int64_t tap)
{
    int64_t length = x->shape.dims[1], count;
    ebb_error error;
    if (count_windows(depth, length, &count, &error) != EBB_OK)
        return graph_fail(graph, error.status, "%s", error.message);
    struct lattice planes;
    struct index_range inside = planes_of_tap(depth, tap, count, length, &planes);
    struct shape read = with_depth(x, inside.end - inside.first), padded = with_depth(x, count);
    struct lattice place = lattice_from(1, inside.first);
    return make_embed(graph, make_extract(graph, x, &planes, &read), &place, &padded,
                      graph_scalar(graph, 0));
}

static void lower_conv(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct sliding sliding;
    if (!read_sliding(lowering, true, &sliding))
        return;
    pad_to_same(&sliding);
    const struct window_axis *depth = &sliding.axes[DEPTH];
    struct window window = window_in_plane(sliding.axes);
    struct value *sum = NULL;
    int64_t tap = 0;
    do {
        struct value *x =
            sliding.first == DEPTH ? input_of_tap(graph, depth, sliding.x, tap) : sliding.x;
        x = as_images(graph, x);
        struct value *weight = weight_of_tap(graph, &sliding, tap);
        struct value *term = make_conv(graph, x, weight, sum ? NULL : input_plain(lowering, 2),
                                       &window, attribute_int(lowering, "group", 1));
        sum = sum ? make_add(graph, term, sum) : term;
    } while (++tap < depth->size && !graph_failed(graph));
    output_channels_last(lowering, 0, from_images(graph, &sliding, sum));
}

/* Finds the output's lengths, and the padding of the convolution that takes them to the input's. */
static void read_transposed_lengths(struct lowering *lowering, struct sliding *sliding,
                                    int64_t lengths[SPATIAL_AXES])
{
    int first = sliding->first, count = sliding->count;
    int64_t extras[SPATIAL_AXES] = {0};
    read_window_numbers(lowering, "output_padding", count, 0, extras + first);
    bool given = read_window_numbers(lowering, "output_shape", count, 1, lengths + first);
    for (int i = first; i < first + count; i++) {
        struct window_axis *axis = &sliding->axes[i];
        int64_t length = sliding->lengths[i];
        int64_t full = (length - 1) * axis->stride + window_span(axis) + extras[i];
        if (!given)
            lengths[i] =
                sliding->same ? length * axis->stride : full - axis->pad_before - axis->pad_after;
        if (given || sliding->same)
            share_padding(axis, full - lengths[i], sliding->same_upper);
        axis->pad_after = MAX(axis->pad_after - extras[i], 0);
        if (lengths[i] < 1)
            graph_fail(lowering->graph, EBB_INVALID, "the padding leaves no output");
    }
}

/* The reverse of input_of_tap(): puts the planes of `term` where one tap writes them. */
static struct value *output_of_tap(struct graph *graph, const struct window_axis *depth,
                                   struct value *term, int64_t tap, int64_t length)
{
    struct lattice planes;
    struct index_range inside = planes_of_tap(depth, tap, term->shape.dims[1], length, &planes);
    struct shape whole = with_depth(term, length);
    return make_embed(graph, make_slice(graph, term, 1, inside.first, inside.end), &planes, &whole,
                      graph_scalar(graph, 0));
}

static void lower_conv_transpose(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct sliding sliding;
    if (!read_sliding(lowering, true, &sliding))
        return;
    int64_t lengths[] = {1, 1, 1}, tap = 0;
    read_transposed_lengths(lowering, &sliding, lengths);
    const struct window_axis *depth = &sliding.axes[DEPTH];
    struct window window = window_in_plane(sliding.axes);
    struct value *x = as_images(graph, sliding.x), *sum = NULL;
    do {
        struct value *term = make_conv_transposed(graph, x, weight_of_tap(graph, &sliding, tap),
                                                  &window, attribute_int(lowering, "group", 1),
                                                  lengths[ROWS], lengths[COLUMNS]);
        if (sliding.first == DEPTH)
            term = as_images(graph, output_of_tap(graph, depth, from_images(graph, &sliding, term),
                                                  tap, lengths[DEPTH]));
        sum = sum ? make_add(graph, term, sum) : term;
    } while (++tap < depth->size && !graph_failed(graph));
    struct value *bias = input_plain(lowering, 2);
    if (bias && !shape_equal(&bias->shape, &SHAPE(sum->shape.dims[AXIS_CHANNELS])))
        graph_fail(graph, EBB_INVALID, "the bias must have one entry for each channel");
    if (bias)
        sum = make_add(graph, sum, bias);
    output_channels_last(lowering, 0, from_images(graph, &sliding, sum));
}

const struct onnx_op onnx_convolution_ops[] = {
    {"Conv", lower_conv, 2, .optional_inputs = 1,
     .attributes = "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose", lower_conv_transpose, 2, .optional_inputs = 1,
     .attributes =
         "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {0},
};
