/* Turns the many modes of ONNX's Resize into one resampling for each axis that changes. */
#include "model/lower/resize.h"

#include "base/sizes.h"
#include "model/lower/batch.h"
#include "model/lower/choice.h"
#include "ops/basic/basic.h"
#include "ops/indexing/resample.h"

#include <math.h>

enum coordinates {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL,
    CROP_AND_RESIZE,
};

/* The scale is the ratio of `scale_to` to `scale_from`, kept apart so that ties stay exact. */
struct resized_axis {
    int64_t from, to;
    double scale_from, scale_to;
    double start, end; /* of the region, as shares of the input */
};

struct resize {
    struct lowering *lowering;
    struct resampling common; /* what all axes share */
    enum coordinates coordinates;
    bool antialias;
    struct resized_axis axes[MAX_RANK];
    int named[MAX_RANK]; /* the axes that the scales, the sizes and the region are for */
    size_t named_count;
};

static void read_modes(struct resize *resize, bool before_opset_11)
{
    struct lowering *lowering = resize->lowering;
    int rounding = ATTRIBUTE_CHOICE(lowering, "nearest_mode", "round_prefer_floor",
                                    "round_prefer_ceil", "floor", "ceil");
    const int32_t filters[] = {before_opset_11 ? FILTER_FLOOR : rounding, FILTER_LINEAR,
                               FILTER_CUBIC};
    int coordinates =
        ATTRIBUTE_CHOICE(lowering, "coordinate_transformation_mode", "half_pixel",
                         "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                         "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize");
    resize->coordinates = before_opset_11 ? ASYMMETRIC : coordinates;
    struct resampling *common = &resize->common;
    common->filter = filters[ATTRIBUTE_CHOICE(lowering, "mode", "nearest", "linear", "cubic")];
    common->cubic_coefficient = attribute_float(lowering, "cubic_coeff_a", -0.75f);
    common->fill = attribute_float(lowering, "extrapolation_value", 0);
    common->fills_outside = resize->coordinates == CROP_AND_RESIZE;
    if (common->filter >= FILTER_LINEAR) {
        common->excludes_outside = attribute_int(lowering, "exclude_outside", 0) != 0;
        resize->antialias = attribute_int(lowering, "antialias", 0) != 0;
    }
}

static void read_axes(struct resize *resize, const struct shape *shape)
{
    struct lowering *lowering = resize->lowering;
    for (int axis = 0; axis < shape->rank; axis++)
        resize->axes[axis] =
            (struct resized_axis){shape->dims[axis], shape->dims[axis], 1, 1, 0, 1};
    size_t count;
    const int64_t *axes = attribute_ints(lowering, "axes", &count);
    if (count > (size_t)shape->rank)
        graph_fail(lowering->graph, EBB_INVALID, "names more axes than its input has");
    resize->named_count = axes ? MIN(count, (size_t)shape->rank) : (size_t)shape->rank;
    for (size_t i = 0; i < resize->named_count; i++)
        resize->named[i] = axes ? resolve_axis(lowering, axes[i], shape->rank) : (int)i;
}

static void read_region(struct resize *resize)
{
    size_t count = 0;
    const float *region = input_constant_floats(resize->lowering, 1, &count);
    if (!region || count != 2 * resize->named_count) {
        graph_fail(resize->lowering->graph, EBB_INVALID, "needs a start and an end for each axis");
        return;
    }
    for (size_t i = 0; i < resize->named_count; i++) {
        resize->axes[resize->named[i]].start = region[i];
        resize->axes[resize->named[i]].end = region[resize->named_count + i];
    }
}

/* A length out of range stays so, for make_resample() to refuse. */
static int64_t length_near(double length)
{
    return (int64_t)fmin(fmax(length, 0), (double)MAX_ELEMENTS);
}

static void apply_scales(struct resize *resize, const float *scales)
{
    for (size_t i = 0; i < resize->named_count; i++) {
        struct resized_axis *axis = &resize->axes[resize->named[i]];
        axis->scale_to = scales[i];
        /* In single precision, as runtimes have it: 10 times 0.7f is then 7. */
        axis->to = length_near((float)axis->from * scales[i]);
    }
}

static void apply_sizes(struct resize *resize, const int64_t *sizes)
{
    enum { STRETCH, NOT_LARGER, NOT_SMALLER };
    int policy = ATTRIBUTE_CHOICE(resize->lowering, "keep_aspect_ratio_policy", "stretch",
                                  "not_larger", "not_smaller");
    double shared = NAN;
    for (size_t i = 0; i < resize->named_count; i++) {
        struct resized_axis *axis = &resize->axes[resize->named[i]];
        bool is_baked_batch = resize->named[i] == batch_axis(resize->lowering, 0) &&
                              sizes[i] == batch_axis_exported_length(resize->lowering, 0);
        axis->to = is_baked_batch ? axis->from : sizes[i];
        axis->scale_from = (double)axis->from;
        axis->scale_to = (double)axis->to;
        double scale = axis->scale_to / axis->scale_from;
        shared = policy == NOT_LARGER ? fmin(shared, scale) : fmax(shared, scale);
    }
    for (size_t i = 0; policy != STRETCH && i < resize->named_count; i++) {
        struct resized_axis *axis = &resize->axes[resize->named[i]];
        axis->to = length_near(shared * (double)axis->from + 0.5);
        axis->scale_from = 1;
        axis->scale_to = shared;
    }
}

static void read_lengths(struct resize *resize, bool before_opset_11)
{
    struct lowering *lowering = resize->lowering;
    size_t scale_count = 0, size_count = 0;
    const float *scales = input_constant_floats(lowering, before_opset_11 ? 1 : 2, &scale_count);
    const int64_t *sizes = input_constant_ints(lowering, 3, &size_count);
    const struct attribute *attribute = model_attribute(lowering->node, "scales");
    if (attribute && attribute->type == ATTRIBUTE_FLOATS) {
        scales = attribute->floats;
        scale_count = attribute->count;
    }
    if (sizes && size_count == resize->named_count)
        apply_sizes(resize, sizes);
    else if (scales && scale_count == resize->named_count)
        apply_scales(resize, scales);
    else
        graph_fail(lowering->graph, EBB_INVALID, "needs a scale or a size for each of %zu axes",
                   resize->named_count);
}

static struct resampling resampling_of(const struct resize *resize, const struct resized_axis *axis)
{
    struct resampling how = resize->common;
    double last = (double)(axis->from - 1);
    double unrounded = (double)axis->from * axis->scale_to / axis->scale_from;
    how.input_length = axis->from;
    how.output_length = axis->to;
    how.numerator = axis->scale_from;
    how.denominator = axis->scale_to;
    how.stretch = resize->antialias ? fmax(axis->scale_from / axis->scale_to, 1) : 1;
    switch (resize->coordinates) {
    case HALF_PIXEL:
    case HALF_PIXEL_SYMMETRIC:
    case PYTORCH_HALF_PIXEL:
        if (resize->coordinates == PYTORCH_HALF_PIXEL && axis->to == 1)
            break;
        how.before = 0.5;
        how.after = -0.5;
        if (resize->coordinates == HALF_PIXEL_SYMMETRIC)
            how.after += (double)axis->from / 2 * (1 - (double)axis->to / unrounded);
        break;
    case TF_HALF_PIXEL:
        how.before = 0.5;
        break;
    case ALIGN_CORNERS:
    case CROP_AND_RESIZE:
        how.numerator = (axis->end - axis->start) * last;
        how.denominator = axis->to > 1 ? (double)(axis->to - 1) : 1;
        how.after = axis->start * last;
        if (resize->coordinates == CROP_AND_RESIZE && axis->to == 1)
            how.after += how.numerator / 2;
        break;
    case ASYMMETRIC:
        break;
    }
    return how;
}

static bool changes(const struct resized_axis *axis)
{
    return axis->scale_from != axis->scale_to || axis->start != 0 || axis->end != 1;
}

void lower_resize(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct resize resize = {lowering};
    struct shape shape = input_shape(lowering, 0);
    bool before_opset_11 = lowering->op->variant || lowering->model->opset < 11;
    read_modes(&resize, before_opset_11);
    read_axes(&resize, &shape);
    if (resize.coordinates == CROP_AND_RESIZE)
        read_region(&resize);
    read_lengths(&resize, before_opset_11);
    if (graph_failed(graph))
        return;
    struct lowered y = input_as_held(lowering, 0);
    enum dtype dtype = y.value->dtype;
    y.value = make_cast(graph, y.value, DTYPE_F32);
    /* Inner axes have short rows, which are slow, so they go first, before the image has grown. */
    for (int held = shape.rank; held-- > 0;) {
        if (!changes(&resize.axes[y.order[held]]))
            continue;
        struct resampling how = resampling_of(&resize, &resize.axes[y.order[held]]);
        how.axis = held;
        y.value = make_resample(graph, y.value, &how);
    }
    y.value = make_cast(graph, y.value, dtype);
    output_as_held(lowering, 0, &y);
}
