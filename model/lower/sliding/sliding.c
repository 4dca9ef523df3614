/* Reads a convolution's or a pool's window from its attributes. */
#include "model/lower/sliding/sliding.h"

#include "base/sizes.h"
#include "ops/basic/basic.h"

#include <inttypes.h>
#include <string.h>

bool read_window_numbers(struct lowering *lowering, const char *name, int count, int64_t least,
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
    int count = sliding->count;
    int64_t sizes[] = {1, 1, 1}, strides[] = {1, 1, 1}, dilations[] = {1, 1, 1};
    int64_t pads[2 * SPATIAL_AXES] = {0};
    for (int i = 0; weight && i < count; i++)
        sizes[i] = MIN(weight->shape.dims[1 + i], WINDOW_LIMIT + 1);
    if (!read_window_numbers(lowering, "kernel_shape", count, 1, sizes) && !weight)
        graph_fail(lowering->graph, EBB_INVALID, "kernel_shape is missing");
    read_window_numbers(lowering, "strides", count, 1, strides);
    read_window_numbers(lowering, "dilations", count, 1, dilations);

    const char *mode = attribute_text(lowering, "auto_pad", "NOTSET");
    sliding->same_upper = strcmp(mode, "SAME_UPPER") == 0;
    sliding->same = sliding->same_upper || strcmp(mode, "SAME_LOWER") == 0;
    if (strcmp(mode, "NOTSET") == 0 || mode[0] == '\0')
        read_window_numbers(lowering, "pads", 2 * count, 0, pads);
    else if (!sliding->same && strcmp(mode, "VALID") != 0)
        graph_fail(lowering->graph, EBB_INVALID,
                   "auto_pad must be NOTSET, VALID, SAME_UPPER or SAME_LOWER");
    for (int i = 0; i < count; i++)
        sliding->axes[sliding->first + i] =
            (struct window_axis){sizes[i], strides[i], dilations[i], pads[i], pads[count + i]};
}

bool read_sliding(struct lowering *lowering, bool has_weight, struct sliding *sliding)
{
    struct graph *graph = lowering->graph;
    struct value *x = input_channels_last(lowering, 0);
    struct value *weight = has_weight ? input_channels_last(lowering, 1) : NULL;
    int count = x->shape.rank - 2;
    if (count < 1 || count > SPATIAL_AXES || shape_elements(&x->shape) == 0) {
        graph_fail(graph, EBB_INVALID,
                   "the input has %d axes, and must have a batch, channels and one to three "
                   "spatial axes, none of them empty",
                   x->shape.rank);
        return false;
    }
    if (weight && weight->shape.rank != x->shape.rank)
        graph_fail(graph, EBB_INVALID, "the weight has %d axes, and must have %d",
                   weight->shape.rank, x->shape.rank);
    *sliding = (struct sliding){count == SPATIAL_AXES ? DEPTH : ROWS, count, x, weight};
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        int own = axis - sliding->first;
        sliding->lengths[axis] = own >= 0 && own < count ? x->shape.dims[1 + own] : 1;
        sliding->axes[axis] = (struct window_axis){1, 1, 1};
    }
    read_window(lowering, sliding);
    return !graph_failed(graph);
}

void share_padding(struct window_axis *axis, int64_t total, bool more_after)
{
    total = MAX(total, 0);
    axis->pad_before = more_after ? total / 2 : total - total / 2;
    axis->pad_after = total - axis->pad_before;
}

void pad_to_same(struct sliding *sliding)
{
    for (int i = 0; sliding->same && i < SPATIAL_AXES; i++) {
        struct window_axis *axis = &sliding->axes[i];
        int64_t length = sliding->lengths[i];
        int64_t last_start = (ceil_div(length, axis->stride) - 1) * axis->stride;
        share_padding(axis, last_start + window_span(axis) - length, sliding->same_upper);
    }
}

struct value *as_images(struct graph *graph, struct value *x)
{
    const int64_t *dims = x->shape.dims;
    if (x->shape.rank == 3)
        return make_reshape(graph, x, &SHAPE(dims[0], dims[1], 1, dims[2]));
    if (x->shape.rank == 5)
        return make_reshape(graph, x, &SHAPE(dims[0] * dims[1], dims[2], dims[3], dims[4]));
    return x;
}

struct value *from_images(struct graph *graph, const struct sliding *sliding, struct value *images)
{
    const int64_t *dims = images->shape.dims;
    int64_t samples = sliding->x->shape.dims[0];
    if (sliding->count == 1)
        return make_reshape(graph, images, &SHAPE(samples, dims[1], dims[3]));
    if (sliding->count == SPATIAL_AXES)
        return make_reshape(graph, images,
                            &SHAPE(samples, dims[0] / samples, dims[1], dims[2], dims[3]));
    return images;
}
