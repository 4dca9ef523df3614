/*
 * Max and average pooling. For its gradient the first keeps only the winning tap of each window, in
 * one byte where that is enough.
 */
#include "ops/blocks.h"
#include "ops/nn/window.h"
#include "ops/simd.h"

#include <math.h>
#include <string.h>

#define CHANNEL_BLOCK 64

struct pooling_attributes {
    struct window window;
    struct window counted; /* of an average */
    int64_t height, width; /* of x */
};

static const struct op_def op_max_pool_gradient, op_average_pool_gradient;

static ebb_status pooling_infer(struct node *node, ebb_error *error)
{
    const struct window *window = &((const struct pooling_attributes *)node->attributes)->window;
    const struct value *x = node->inputs[0];
    struct value *y = node->outputs[0];
    if (x->dtype != DTYPE_F32)
        return fail(error, EBB_INVALID, "the input is of type %s, and only floats are supported",
                    dtype_name(x->dtype));
    y->dtype = DTYPE_F32;
    TRY(window_infer(window, &x->shape, &y->shape, error));
    int64_t taps = window->rows.size * window->columns.size;
    if (taps > INT32_MAX)
        return fail(error, EBB_INVALID, "the window has more than %d positions", INT32_MAX);
    if (node->output_count > 1) {
        node->outputs[1]->dtype = taps <= UINT8_MAX + 1 ? DTYPE_U8 : DTYPE_I32;
        node->outputs[1]->shape = y->shape;
    }
    return EBB_OK;
}

static ebb_status gradient_infer(struct node *node, ebb_error *error)
{
    const struct pooling_attributes *pooling = node->attributes;
    TRY(infer_like_input(node, error));
    node->outputs[0]->shape.dims[AXIS_ROWS] = pooling->height;
    node->outputs[0]->shape.dims[AXIS_COLUMNS] = pooling->width;
    return EBB_OK;
}

static void max_pool_gradient(struct graph *graph, const struct node *node,
                              struct value *const *output_gradients, struct value **input_gradients)
{
    input_gradients[0] = graph_add(graph, &op_max_pool_gradient, node->attributes,
                                   INPUTS(output_gradients[0], node->outputs[1]));
}

static void average_pool_gradient(struct graph *graph, const struct node *node,
                                  struct value *const *output_gradients,
                                  struct value **input_gradients)
{
    input_gradients[0] =
        graph_add(graph, &op_average_pool_gradient, node->attributes, INPUTS(output_gradients[0]));
}

static void pooling_loops(const struct node *node, struct loop_nest *nest)
{
    const struct pooling_attributes *pooling = node->attributes;
    const struct shape *x = &node->inputs[0]->shape;
    window_loops_over_y(nest, &pooling->window, x, &node->outputs[0]->shape, nest->inputs[0],
                        nest->outputs[0]);
    nest->inputs[0][AXIS_CHANNELS] = nest->outputs[0][AXIS_CHANNELS] =
        axis_follows(nest_add_loop(nest, x->dims[AXIS_CHANNELS]));
    if (node->output_count > 1)
        memcpy(nest->outputs[1], nest->outputs[0], sizeof nest->outputs[0]);
}

static void gradient_loops(const struct node *node, struct loop_nest *nest)
{
    const struct pooling_attributes *pooling = node->attributes;
    const struct shape *x = &node->outputs[0]->shape;
    window_loops_over_x(nest, &pooling->window, x, nest->outputs[0], nest->inputs[0]);
    nest->inputs[0][AXIS_CHANNELS] = nest->outputs[0][AXIS_CHANNELS] =
        axis_follows(nest_add_loop(nest, x->dims[AXIS_CHANNELS]));
    if (node->input_count > 1)
        memcpy(nest->inputs[1], nest->inputs[0], sizeof nest->inputs[0]);
}

/* ---- Kernels ---- */

struct job {
    const struct pooling_attributes *pooling;
    struct sweep sweep;
    int64_t channels, y_first_row;
    float *x, *y;     /* or their gradients */
    uint8_t *winners; /* like y; at most one of these two is there */
    int32_t *wide_winners;
    struct blocks rows; /* of the images that are written */
};

static struct job job_of(const struct kernel_call *call, const struct tensor *x,
                         const struct tensor *y, const struct tensor *winners)
{
    const struct pooling_attributes *pooling = call->node->attributes;
    const struct shape *written = &call->outputs[0].shape;
    return (struct job){
        .pooling = pooling,
        .sweep = sweep_of(&pooling->window, x, y),
        .channels = written->dims[AXIS_CHANNELS],
        .y_first_row = y->origin[AXIS_ROWS],
        .x = x->data,
        .y = y->data,
        .winners = winners && winners->dtype == DTYPE_U8 ? winners->data : NULL,
        .wide_winners = winners && winners->dtype == DTYPE_I32 ? winners->data : NULL,
        .rows = blocks_of_rows(shape_product(written, 0, AXIS_COLUMNS),
                               shape_product(written, AXIS_COLUMNS, 4), call->threads),
    };
}

static int64_t counted_taps(const struct window_axis *window, const struct window_axis *counted,
                            int64_t length, int64_t index)
{
    struct index_range taps = indices_inside(
        index * window->stride - window->pad_before + counted->pad_before, window->dilation,
        window->size, counted->pad_before + length + counted->pad_after);
    return taps.end - taps.first;
}

/* What an average multiplies its sum by, at a place in the box of y. */
static float average_factor(const struct job *job, int64_t row, int64_t column)
{
    const struct pooling_attributes *pooling = job->pooling;
    int64_t count =
        counted_taps(&pooling->window.rows, &pooling->counted.rows, pooling->height,
                     job->y_first_row + row) *
        counted_taps(&pooling->window.columns, &pooling->counted.columns, pooling->width, column);
    return 1.0F / (float)MAX(count, 1);
}

/* One window of x. */
struct view {
    int64_t row, column; /* in y */
    int64_t x_offset;    /* of tap 0, 0, which may be padding */
    int64_t y_offset;
    struct index_range rows, columns; /* the taps inside x */
};

SIMD_INLINE int64_t tap_offset(const struct job *job, const struct view *view, int64_t i, int64_t j)
{
    const struct sweep_axis *down = &job->sweep.rows, *across = &job->sweep.columns;
    return view->x_offset +
           (i * down->dilation * across->x_size + j * across->dilation) * job->channels;
}

SIMD_INLINE struct view view_at(const struct job *job, int64_t image, int64_t row, int64_t column)
{
    const struct sweep_axis *down = &job->sweep.rows, *across = &job->sweep.columns;
    int64_t x_row = image * down->x_size + row * down->stride - down->pad;
    return (struct view){
        row,
        column,
        (x_row * across->x_size + column * across->stride - across->pad) * job->channels,
        ((image * down->y_size + row) * across->y_size + column) * job->channels,
        taps_inside(down, row),
        taps_inside(across, column),
    };
}

/* As in PyTorch, NaN beats everything. */
SIMD_INLINE void take_maximum(const struct job *job, const struct view *view, struct block channels)
{
    int64_t across = job->sweep.columns.taps, at = view->y_offset + channels.first;
    float *best = job->y + at;
    int32_t winner[CHANNEL_BLOCK];
#pragma omp simd
    for (int64_t c = 0; c < channels.size; c++) {
        best[c] = -INFINITY;
        winner[c] = (int32_t)(view->rows.first * across + view->columns.first);
    }
    for (int64_t i = view->rows.first; i < view->rows.end; i++)
        for (int64_t j = view->columns.first; j < view->columns.end; j++) {
            const float *x = job->x + tap_offset(job, view, i, j) + channels.first;
            int32_t tap = (int32_t)(i * across + j);
#pragma omp simd
            for (int64_t c = 0; c < channels.size; c++) {
                int32_t wins = -((x[c] > best[c]) | (x[c] != x[c]));
                winner[c] = (tap & wins) | (winner[c] & ~wins);
                best[c] = wins ? x[c] : best[c];
            }
        }
    uint8_t *narrow = job->winners;
    if (narrow) {
#pragma omp simd
        for (int64_t c = 0; c < channels.size; c++)
            narrow[at + c] = (uint8_t)winner[c];
    } else if (job->wide_winners) {
        memcpy(job->wide_winners + at, winner, (size_t)channels.size * sizeof *winner);
    }
}

SIMD_INLINE void add_scaled(float *to, const float *from, float factor, int64_t count)
{
#pragma omp simd
    for (int64_t c = 0; c < count; c++)
        to[c] += from[c] * factor;
}

SIMD_INLINE void take_average(const struct job *job, const struct view *view)
{
    float *y = job->y + view->y_offset, factor = average_factor(job, view->row, view->column);
    memset(y, 0, (size_t)job->channels * sizeof *y);
    for (int64_t i = view->rows.first; i < view->rows.end; i++)
        for (int64_t j = view->columns.first; j < view->columns.end; j++)
            add_scaled(y, job->x + tap_offset(job, view, i, j), factor, job->channels);
}

static bool is_average(const struct job *job)
{
    return job->pooling->counted.rows.size > 0;
}

SIMD_INLINE void pool_rows(void *context, size_t item, int worker)
{
    (void)worker;
    const struct job *job = context;
    struct block rows = block_at(&job->rows, (int64_t)item);
    for (int64_t y_row = rows.first; y_row < rows.first + rows.size; y_row++) {
        int64_t image = y_row / job->sweep.rows.y_size, row = y_row % job->sweep.rows.y_size;
        for (int64_t column = 0; column < job->sweep.columns.y_size; column++) {
            struct view view = view_at(job, image, row, column);
            if (is_average(job))
                take_average(job, &view);
            else
                for (int64_t c = 0; c < job->channels; c += CHANNEL_BLOCK)
                    take_maximum(job, &view,
                                 (struct block){c, MIN(job->channels - c, CHANNEL_BLOCK)});
        }
    }
}
SIMD_VARIANTS(pool_rows);

/* Gives the taps in row i of one window their shares of its gradient. */
SIMD_INLINE void spread(const struct job *job, const struct view *view, int64_t i)
{
    const float *dy = job->y + view->y_offset;
    int64_t channels = job->channels;
    float factor = is_average(job) ? average_factor(job, view->row, view->column) : 1;
    for (int64_t j = view->columns.first; j < view->columns.end; j++) {
        float *dx = job->x + tap_offset(job, view, i, j);
        int32_t tap = (int32_t)(i * job->sweep.columns.taps + j);
        if (job->winners) {
            const uint8_t *winner = job->winners + view->y_offset;
#pragma omp simd
            for (int64_t c = 0; c < channels; c++) {
                float share = dy[c];
                dx[c] += winner[c] == tap ? share : 0;
            }
        } else if (job->wide_winners) {
            for (int64_t c = 0; c < channels; c++)
                dx[c] += job->wide_winners[view->y_offset + c] == tap ? dy[c] : 0;
        } else {
            add_scaled(dx, dy, factor, channels);
        }
    }
}

SIMD_INLINE void unpool_rows(void *context, size_t item, int worker)
{
    (void)worker;
    const struct job *job = context;
    const struct sweep_axis *down = &job->sweep.rows, *across = &job->sweep.columns;
    int64_t row_floats = across->x_size * job->channels;
    struct block rows = block_at(&job->rows, (int64_t)item);
    for (int64_t x_row = rows.first; x_row < rows.first + rows.size; x_row++) {
        memset(job->x + x_row * row_floats, 0, (size_t)row_floats * sizeof(float));
        int64_t image = x_row / down->x_size;
        for (int64_t i = 0, row; i < down->taps; i++) {
            if (!tap_reaches(down, i, x_row % down->x_size, &row) || row < 0 || row >= down->y_size)
                continue;
            for (int64_t column = 0; column < across->y_size; column++) {
                struct view view = view_at(job, image, row, column);
                spread(job, &view, i);
            }
        }
    }
}
SIMD_VARIANTS(unpool_rows);

static ebb_status pooling_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct job job = job_of(call, &call->inputs[0], &call->outputs[0],
                            call->node->output_count > 1 ? &call->outputs[1] : NULL);
    simd_run(call, (size_t)job.rows.count, pool_rows, &job);
    return EBB_OK;
}

static ebb_status gradient_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct job job = job_of(call, &call->outputs[0], &call->inputs[0],
                            call->node->input_count > 1 ? &call->inputs[1] : NULL);
    simd_run(call, (size_t)job.rows.count, unpool_rows, &job);
    return EBB_OK;
}

#define POOLING_KERNEL                                                                             \
    .attribute_bytes = sizeof(struct pooling_attributes), .infer = pooling_infer,                  \
    .loops = pooling_loops, .run = pooling_run
#define GRADIENT_KERNEL                                                                            \
    .attribute_bytes = sizeof(struct pooling_attributes), .infer = gradient_infer,                 \
    .loops = gradient_loops, .run = gradient_run

static const struct op_def op_max_pool = {
    .name = "MaxPool", .gradient = max_pool_gradient, POOLING_KERNEL};
static const struct op_def op_average_pool = {
    .name = "AveragePool", .gradient = average_pool_gradient, POOLING_KERNEL};
static const struct op_def op_max_pool_gradient = {.name = "MaxPoolGradient", GRADIENT_KERNEL};
static const struct op_def op_average_pool_gradient = {.name = "AveragePoolGradient",
                                                       GRADIENT_KERNEL};

static void add_max_pool(struct graph *graph, struct value *x, const struct window *window,
                         struct value **outputs, int output_count)
{
    struct pooling_attributes pooling = {.window = *window,
                                         .height = x->shape.dims[AXIS_ROWS],
                                         .width = x->shape.dims[AXIS_COLUMNS]};
    graph_add_node(graph, &op_max_pool, &pooling, INPUTS(x), outputs, output_count);
}

struct value *make_max_pool(struct graph *graph, struct value *x, const struct window *window)
{
    struct value *outputs[2];
    add_max_pool(graph, x, window, outputs, x->needs_gradient ? 2 : 1);
    return outputs[0];
}

struct value *make_max_pool_with_winners(struct graph *graph, struct value *x,
                                         const struct window *window, struct value **winners)
{
    struct value *outputs[2];
    add_max_pool(graph, x, window, outputs, 2);
    *winners = outputs[1];
    return outputs[0];
}

struct value *make_average_pool(struct graph *graph, struct value *x, const struct window *window,
                                const struct window *counted)
{
    struct pooling_attributes pooling = {*window, *counted, x->shape.dims[AXIS_ROWS],
                                         x->shape.dims[AXIS_COLUMNS]};
    return graph_add(graph, &op_average_pool, &pooling, INPUTS(x));
}
