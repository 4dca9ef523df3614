/*
 * Each output row is a weighted sum of a few neighbouring input rows, its taps. The gradient walks
 * the same taps and adds the other way. A row is all that follows the resampled axis.
 */
#include "ops/indexing/resample.h"

#include "ops/rows.h"

#include <inttypes.h>
#include <string.h>

#define STRIP_COLUMNS 1024 /* long rows are dealt to the threads in strips */

/* ---- Taps ---- */

/* Input rows [first, end). With none, the output is the fill. */
struct taps {
    int64_t first, end;
};

static double position_of(const struct resampling *how, int64_t output)
{
    return ((double)output + how->before) * how->numerator / how->denominator + how->after;
}

static double radius_of(const struct resampling *how)
{
    return how->stretch * (how->filter == FILTER_CUBIC ? 2 : 1);
}

static int64_t most_taps(const struct resampling *how)
{
    return how->filter < FILTER_LINEAR ? 1 : (int64_t)ceil(2 * radius_of(how)) + 1;
}

/* Before they are cut to the axis. The filter is zero at its radius. */
static struct taps taps_around(const struct resampling *how, double position)
{
    double first, last;
    switch (how->filter) {
    case FILTER_HALF_DOWN:
        first = last = ceil(position - 0.5);
        break;
    case FILTER_HALF_UP:
        first = last = floor(position + 0.5);
        break;
    case FILTER_FLOOR:
        first = last = floor(position);
        break;
    case FILTER_CEIL:
        first = last = ceil(position);
        break;
    default:
        first = floor(position - radius_of(how)) + 1;
        last = ceil(position + radius_of(how)) - 1;
    }
    return (struct taps){(int64_t)first, (int64_t)last + 1};
}

static int64_t clamp_to_input(const struct resampling *how, int64_t row)
{
    return MAX(MIN(row, how->input_length - 1), 0);
}

static struct taps taps_of(const struct resampling *how, int64_t output)
{
    double position = position_of(how, output);
    if (how->fills_outside && (position < 0 || position > (double)(how->input_length - 1)))
        return (struct taps){0, 0};
    struct taps taps = taps_around(how, position);
    return (struct taps){clamp_to_input(how, taps.first), clamp_to_input(how, taps.end - 1) + 1};
}

/* The cubic is Keys's convolution kernel. */
static double filter_at(const struct resampling *how, double distance)
{
    double d = fabs(distance) / how->stretch, a = how->cubic_coefficient;
    if (how->filter == FILTER_CUBIC)
        return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
    return how->filter == FILTER_LINEAR ? 1 - d : 1;
}

static void weigh_taps(const struct resampling *how, int64_t output, struct taps taps,
                       float *weights)
{
    double position = position_of(how, output), total = 0;
    struct taps reach = taps_around(how, position);
    memset(weights, 0, (size_t)(taps.end - taps.first) * sizeof *weights);
    for (int64_t row = reach.first; row < reach.end; row++) {
        int64_t inside = clamp_to_input(how, row);
        if (inside != row && how->excludes_outside)
            continue;
        double weight = filter_at(how, (double)row - position);
        weights[inside - taps.first] += (float)weight;
        total += weight;
    }
    for (int64_t i = 0; total != 0 && i < taps.end - taps.first; i++)
        weights[i] = (float)(weights[i] / total);
}

/* ---- Loops ---- */

/* The narrowest band of slope input_length / output_length that holds the taps of every output. */
static struct axis_map band_of_taps(const struct resampling *how)
{
    int64_t low = INT64_MAX, high = INT64_MIN;
    for (int64_t i = 0; i < how->output_length; i++) {
        struct taps taps = taps_of(how, i);
        if (taps.first < taps.end) {
            low = MIN(low, taps.first * how->output_length - i * how->input_length);
            high = MAX(high, (taps.end - 1) * how->output_length - i * how->input_length);
        }
    }
    if (low > high)
        low = high = 0;
    return (struct axis_map){how->axis, how->input_length, low, high - low + 1, how->output_length};
}

static void loop_over_output(const struct node *node, struct loop_nest *nest, struct axis_map band)
{
    const struct shape *shape = &node->outputs[0]->shape;
    nest_add_axes(nest, shape, 0, shape->rank);
    axes_follow(nest->outputs[0], shape->rank, 0);
    axes_follow(nest->inputs[0], shape->rank, 0);
    nest->inputs[0][band.loop] = band;
}

/* ---- The kernel of both directions ---- */

struct resample_job {
    const struct resampling *how;
    const struct tensor *x, *y; /* or their gradients */
    bool backward;
    struct taps *taps; /* for each row of y's box */
    float *weights;    /* `weight_stride` for each of them */
    int64_t weight_stride, columns, strips;
    struct blocks blocks; /* of the strips of every index before the axis */
};

static size_t taps_bytes(const struct resampling *how, const struct tensor *y)
{
    size_t row_bytes = sizeof(struct taps) + (size_t)most_taps(how) * sizeof(float);
    return (size_t)y->shape.dims[how->axis] * row_bytes;
}

SIMD_INLINE void add_scaled(float *to, const float *from, float weight, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        to[i] += weight * from[i];
}

SIMD_INLINE void resample_strip(const struct resample_job *job, float *x, float *y, int64_t width)
{
    int axis = job->how->axis;
    int64_t x_first = job->x->origin[axis], x_rows = job->x->shape.dims[axis];
    for (int64_t row = 0; job->backward && row < x_rows; row++)
        memset(x + row * job->columns, 0, (size_t)width * sizeof *x);
    for (int64_t row = 0; row < job->y->shape.dims[axis]; row++, y += job->columns) {
        struct taps taps = job->taps[row];
        const float *weights = job->weights + row * job->weight_stride;
        float start = taps.first == taps.end ? job->how->fill : 0;
        for (int64_t i = 0; !job->backward && i < width; i++)
            y[i] = start;
        for (int64_t tap = MAX(taps.first, x_first); tap < MIN(taps.end, x_first + x_rows); tap++) {
            float *x_row = x + (tap - x_first) * job->columns;
            if (job->backward)
                add_scaled(x_row, y, weights[tap - taps.first], width);
            else
                add_scaled(y, x_row, weights[tap - taps.first], width);
        }
    }
}

SIMD_INLINE void resample_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct resample_job *job = context;
    int64_t x_plane = job->x->shape.dims[job->how->axis] * job->columns;
    int64_t y_plane = job->y->shape.dims[job->how->axis] * job->columns;
    for (int64_t i = block_first(&job->blocks, item); i < block_end(&job->blocks, item); i++) {
        int64_t outer = i / job->strips, column = i % job->strips * STRIP_COLUMNS;
        resample_strip(job, (float *)job->x->data + outer * x_plane + column,
                       (float *)job->y->data + outer * y_plane + column,
                       MIN(STRIP_COLUMNS, job->columns - column));
    }
}
SIMD_VARIANTS(resample_job);

static void resample(const struct kernel_call *call, const struct tensor *x, const struct tensor *y)
{
    const struct resampling *how = call->node->attributes;
    const struct shape *output = &call->outputs[0].shape;
    int64_t rows = y->shape.dims[how->axis];
    struct resample_job job = {
        .how = how,
        .x = x,
        .y = y,
        .backward = x == &call->outputs[0],
        .taps = call->scratch,
        .weights = (float *)((struct taps *)call->scratch + rows),
        .weight_stride = most_taps(how),
        .columns = shape_product(output, how->axis + 1, output->rank),
    };
    for (int64_t row = 0; row < rows; row++) {
        int64_t index = y->origin[how->axis] + row;
        job.taps[row] = taps_of(how, index);
        if (job.taps[row].first < job.taps[row].end)
            weigh_taps(how, index, job.taps[row], job.weights + row * job.weight_stride);
    }
    job.strips = ceil_div(job.columns, STRIP_COLUMNS);
    job.blocks = fixed_blocks_of_rows(shape_product(output, 0, how->axis) * job.strips,
                                      rows * MIN(job.columns, STRIP_COLUMNS));
    simd_run(call, (size_t)job.blocks.count, resample_job, &job);
}

/* ---- dy -> dx ---- */

static ebb_status gradient_infer(struct node *node, ebb_error *error)
{
    const struct resampling *how = node->attributes;
    TRY(infer_like_input(node, error));
    node->outputs[0]->shape.dims[how->axis] = how->input_length;
    return EBB_OK;
}

static void gradient_loops(const struct node *node, struct loop_nest *nest)
{
    struct axis_map band = band_of_taps(node->attributes);
    loop_over_output(node, nest,
                     (struct axis_map){band.loop, band.divisor, 1 - band.offset - band.span,
                                       band.span, band.scale});
}

static size_t gradient_scratch(const struct kernel_call *call)
{
    return taps_bytes(call->node->attributes, &call->inputs[0]);
}

static ebb_status gradient_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    resample(call, &call->outputs[0], &call->inputs[0]);
    return EBB_OK;
}

static const struct op_def op_resample_gradient = {
    .name = "ResizeGradient",
    .attribute_bytes = sizeof(struct resampling),
    .infer = gradient_infer,
    .loops = gradient_loops,
    .scratch_bytes = gradient_scratch,
    .run = gradient_run,
};

/* ---- x -> y ---- */

static ebb_status resample_infer(struct node *node, ebb_error *error)
{
    const struct resampling *how = node->attributes;
    if (node->inputs[0]->dtype != DTYPE_F32)
        return fail(error, EBB_INVALID, "takes floats, not %s", dtype_name(node->inputs[0]->dtype));
    if (MIN(how->input_length, how->output_length) < 1 ||
        MAX(how->input_length, how->output_length) > MAX_RESAMPLED_LENGTH)
        return fail(error, EBB_INVALID,
                    "cannot resize an axis from %" PRId64 " to %" PRId64
                    ": both must be from 1 to %" PRId64,
                    how->input_length, how->output_length, MAX_RESAMPLED_LENGTH);
    double farthest = 4.0 * MAX_RESAMPLED_LENGTH;
    if (!(fabs(position_of(how, 0)) < farthest &&
          fabs(position_of(how, how->output_length - 1)) < farthest && how->stretch >= 1 &&
          how->stretch * (double)how->output_length < farthest))
        return fail(error, EBB_INVALID, "its scales or its region lead far outside the input");
    TRY(infer_like_input(node, error));
    node->outputs[0]->shape.dims[how->axis] = how->output_length;
    return EBB_OK;
}

static void resample_loops(const struct node *node, struct loop_nest *nest)
{
    loop_over_output(node, nest, band_of_taps(node->attributes));
}

static size_t resample_scratch(const struct kernel_call *call)
{
    return taps_bytes(call->node->attributes, &call->outputs[0]);
}

static ebb_status resample_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    resample(call, &call->inputs[0], &call->outputs[0]);
    return EBB_OK;
}

static void resample_gradient(struct graph *graph, const struct node *node, struct value *const *dy,
                              struct value **dx)
{
    dx[0] = graph_add(graph, &op_resample_gradient, node->attributes, dy, 1);
}

static const struct op_def op_resample = {
    .name = "Resize",
    .attribute_bytes = sizeof(struct resampling),
    .infer = resample_infer,
    .gradient = resample_gradient,
    .loops = resample_loops,
    .scratch_bytes = resample_scratch,
    .run = resample_run,
};

struct value *make_resample(struct graph *graph, struct value *x, const struct resampling *how)
{
    return graph_add(graph, &op_resample, how, INPUTS(x));
}
