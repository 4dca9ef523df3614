/*
 * Winograd's F(4x4, 3x3) for 3x3 windows of stride 1, which needs a quarter of the products.
 *
 * Images are cut into squares of 4x4 pixels. A square of the target is A' [(G w G') * (B' s B)] A,
 * where s is the 6x6 patch of the source around it and * multiplies point by point. Summed over
 * the channels, each of those 36 points is one matrix product. The input's gradient is the same
 * from y to x with the window turned round, and the weight's is the transpose of these maps.
 *
 * The scratch holds the points of all three, for one block of squares and of channels. All
 * threads share it and go through each stage together, so their number does not change the result.
 */
#include "ops/blas.h"
#include "ops/nn/conv/conv.h"

#include <string.h>

#define SQUARE 4
#define PATCH 6
#define POINTS (PATCH * PATCH)
#define LANES 64 /* channels that are transformed at once */
#define MOST_SQUARES 256

/* ---- The transforms ---- */

/* The points are 0, ±NEAR, ±FAR and infinity. These round far less than the usual 1 and 2. */
#define NEAR 0.625F
#define FAR 1.5F
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

/* G divides by these: the product of a point's distances from the others. */
#define AT_ZERO (1 / (NEAR2 * FAR2))
#define AT_NEAR (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define AT_FAR (1 / (2 * FAR2 * (FAR2 - NEAR2)))

/* B', G, G', A and A'. */
enum transform { FROM_PATCH, FROM_WINDOW, TO_WINDOW, FROM_SQUARE, TO_SQUARE };

SIMD_INLINE int length_before(enum transform transform)
{
    return transform == FROM_WINDOW ? 3 : transform == FROM_SQUARE ? SQUARE : PATCH;
}

SIMD_INLINE int length_after(enum transform transform)
{
    return transform == TO_WINDOW ? 3 : transform == TO_SQUARE ? SQUARE : PATCH;
}

/* The values at the six points, from the even and odd parts at the two pairs. */
SIMD_INLINE void set_points(float *r, float zero, float near_even, float near_odd, float far_even,
                            float far_odd, float infinity)
{
    r[0] = zero;
    r[1] = near_even + near_odd;
    r[2] = near_even - near_odd;
    r[3] = far_even + far_odd;
    r[4] = far_even - far_odd;
    r[5] = infinity;
}

SIMD_INLINE void transform_numbers(enum transform transform, const float *d, float *r)
{
    float near_sum = d[1] + d[2], near_gap = d[1] - d[2];
    float far_sum = d[3] + d[4], far_gap = d[3] - d[4];
    switch (transform) {
    case FROM_PATCH:
        set_points(r, NEAR2 * FAR2 * d[0] - (NEAR2 + FAR2) * d[2] + d[4], d[4] - FAR2 * d[2],
                   NEAR * (d[3] - FAR2 * d[1]), d[4] - NEAR2 * d[2], FAR * (d[3] - NEAR2 * d[1]),
                   NEAR2 * FAR2 * d[1] - (NEAR2 + FAR2) * d[3] + d[5]);
        break;
    case FROM_WINDOW:
        set_points(r, AT_ZERO * d[0], AT_NEAR * (d[0] + NEAR2 * d[2]), AT_NEAR * NEAR * d[1],
                   AT_FAR * (d[0] + FAR2 * d[2]), AT_FAR * FAR * d[1], d[2]);
        break;
    case TO_WINDOW:
        r[0] = AT_ZERO * d[0] + AT_NEAR * near_sum + AT_FAR * far_sum;
        r[1] = AT_NEAR * NEAR * near_gap + AT_FAR * FAR * far_gap;
        r[2] = AT_NEAR * NEAR2 * near_sum + AT_FAR * FAR2 * far_sum + d[5];
        break;
    case FROM_SQUARE:
        set_points(r, d[0], d[0] + NEAR2 * d[2], NEAR * (d[1] + NEAR2 * d[3]), d[0] + FAR2 * d[2],
                   FAR * (d[1] + FAR2 * d[3]), d[3]);
        break;
    case TO_SQUARE:
        r[0] = d[0] + near_sum + far_sum;
        r[1] = NEAR * near_gap + FAR * far_gap;
        r[2] = NEAR2 * near_sum + FAR2 * far_sum;
        r[3] = NEAR2 * NEAR * near_gap + FAR2 * FAR * far_gap + d[5];
        break;
    }
}

/* Where the channels of up to six positions in a line are. */
struct line {
    float *at[PATCH];
};

SIMD_INLINE void transform_lane(enum transform transform, const struct line *from,
                                const struct line *to, int64_t lane, bool accumulate)
{
    float d[PATCH] = {0}, r[PATCH];
#pragma GCC unroll 6
    for (int i = 0; i < length_before(transform); i++)
        d[i] = from->at[i][lane];
    transform_numbers(transform, d, r);
#pragma GCC unroll 6
    for (int i = 0; i < length_after(transform); i++)
        to->at[i][lane] = accumulate ? to->at[i][lane] + r[i] : r[i];
}

SIMD_INLINE void transform_line(enum transform transform, struct line from, struct line to,
                                int64_t lanes, bool accumulate)
{
#pragma omp simd
    for (int64_t lane = 0; lane < lanes; lane++)
        transform_lane(transform, &from, &to, lane, accumulate);
}

/* A small grid of runs of channels. Positions outside the two ranges are padding. */
struct area {
    float *data;
    int64_t offset; /* of position 0, 0 */
    int64_t row_step, column_step;
    struct index_range rows, columns;
};

SIMD_INLINE struct line area_row(const struct area *area, int row, int64_t lane, float *padding)
{
    bool inside = row >= area->rows.first && row < area->rows.end;
    int64_t offset = area->offset + row * area->row_step + lane;
    struct line line;
#pragma GCC unroll 6
    for (int i = 0; i < PATCH; i++)
        line.at[i] = inside && i >= area->columns.first && i < area->columns.end
                         ? area->data + (offset + i * area->column_step)
                         : padding;
    return line;
}

/* Transforms the rows of `from`, and then the columns. The result is transposed. */
SIMD_INLINE void transform_area(enum transform transform, const struct area *from,
                                const struct area *to, int64_t channels, bool accumulate)
{
    static const float zeros[LANES];
    _Alignas(64) float halfway[PATCH][PATCH][LANES], unwanted[LANES];
    if (accumulate)
        memset(unwanted, 0, sizeof unwanted);
    for (int64_t lane = 0; lane < channels; lane += LANES) {
        int64_t lanes = MIN(channels - lane, LANES);
        struct line middle;
        for (int row = 0; row < length_before(transform); row++) {
            for (int i = 0; i < PATCH; i++)
                middle.at[i] = halfway[i][row];
            transform_line(transform, area_row(from, row, lane, (float *)zeros), middle, lanes,
                           false);
        }
        for (int row = 0; row < length_after(transform); row++) {
            for (int i = 0; i < PATCH; i++)
                middle.at[i] = halfway[row][i];
            if (accumulate)
                transform_line(transform, middle, area_row(to, row, lane, unwanted), lanes, true);
            else
                transform_line(transform, middle, area_row(to, row, lane, unwanted), lanes, false);
        }
    }
}

/* ---- Dividing the work ---- */

struct images {
    float *data;
    int64_t rows, columns, channels;
};

struct plan {
    struct images source, target;
    int64_t row_pad, column_pad; /* from a square back to its patch */
    int64_t squares_down, squares_across;
    struct blocks squares, sources, targets; /* the last two are channels */
    double cost;
};

/* An odd number of cache lines, so that the rows of a matrix do not compete for the same sets. */
static int64_t row_floats(int64_t channels)
{
    return (ceil_div(POINTS * channels, 16) | 1) * 16;
}

static int64_t window_floats(const struct plan *plan)
{
    return MAX(plan->targets.size * row_floats(plan->sources.size),
               plan->sources.size * row_floats(plan->targets.size));
}

static int64_t square_floats(const struct plan *plan)
{
    return row_floats(plan->sources.size) + row_floats(plan->targets.size);
}

/* In multiply-adds for each point. Transforming and packing a number cost as much as many. */
static double plan_cost(const struct plan *plan)
{
    const double transforming = 14, packing = 8, calling = 4000;
    double squares = (double)plan->squares.extent, sources = (double)plan->sources.extent;
    double targets = (double)plan->targets.extent;
    return squares * sources * targets +
           (transforming + packing) * squares *
               (sources * plan->targets.count + targets * plan->sources.count) +
           (transforming + packing * plan->squares.count) * sources * targets +
           calling * plan->squares.count * plan->sources.count * plan->targets.count;
}

/* The cheapest blocks that the scratch has room for. With none, the cost is infinite. */
static void choose_blocks(struct plan *plan, int64_t squares, int64_t room_floats)
{
    struct plan trial = *plan;
    plan->cost = INFINITY;
    for (int64_t sources = 512; sources >= 16; sources /= 2)
        for (int64_t targets = 512; targets >= 16; targets /= 2) {
            trial.sources = blocks_within(plan->source.channels, sources);
            trial.targets = blocks_within(plan->target.channels, targets);
            int64_t most = (room_floats - window_floats(&trial)) / square_floats(&trial);
            trial.squares = blocks_within(squares, MIN(most, MOST_SQUARES));
            trial.cost = plan_cost(&trial);
            if (most > 0 && trial.cost < plan->cost)
                *plan = trial;
        }
}

static struct plan plan_of(const struct conv_task *task)
{
    const struct sweep_axis *down = &task->sweep.rows, *across = &task->sweep.columns;
    struct images x = {task->x, down->x_size, across->x_size, task->inputs};
    struct images y = {task->y, down->y_size, across->y_size, task->outputs};
    struct plan plan = task->pass == CONV_INPUT_GRADIENT
                           ? (struct plan){y, x, 2 - down->pad, 2 - across->pad}
                           : (struct plan){x, y, down->pad, across->pad};
    plan.squares_down = ceil_div(plan.target.rows, SQUARE);
    plan.squares_across = ceil_div(plan.target.columns, SQUARE);
    choose_blocks(&plan, task->sweep.images * plan.squares_down * plan.squares_across,
                  task->scratch_floats);
    return plan;
}

static bool axis_suits(const struct sweep_axis *axis)
{
    return axis->taps == 3 && axis->stride == 1 && axis->dilation == 1 && axis->y_size >= 3;
}

static bool suits(const struct conv_task *task)
{
    if (task->groups != 1 || !axis_suits(&task->sweep.rows) || !axis_suits(&task->sweep.columns))
        return false;
    /* The plain method gathers and packs each number of its patches. */
    double by_patches = 9.0 * conv_y_pixels(task) * task->inputs * (task->outputs + 12);
    return POINTS * plan_of(task).cost < by_patches;
}

static int64_t scratch_floats(const struct conv_task *task)
{
    struct plan plan = plan_of(task);
    return window_floats(&plan) + plan.squares.size * square_floats(&plan);
}

/* ---- The stages ---- */

/* [rows, 36, channels]: a matrix for each point, with their rows interleaved. */
struct points {
    float *data;
    int64_t channels;
};

struct job {
    const struct conv_task *task;
    struct plan plan;
    struct points patches, results, windows; /* a row is a square, or for windows a filter */
    struct block squares, sources, targets;  /* the blocks in hand */
    struct blocks items;                     /* of the stage in hand */
};

SIMD_INLINE struct area points_area(const struct points *points, int64_t row)
{
    return (struct area){points->data,
                         row * row_floats(points->channels),
                         PATCH * points->channels,
                         points->channels,
                         {0, PATCH},
                         {0, PATCH}};
}

/* What starts `row_pad` and `column_pad` before a square, in the images' channels from `first`. */
SIMD_INLINE struct area image_area(const struct plan *plan, const struct images *images,
                                   int64_t square, int64_t row_pad, int64_t column_pad,
                                   int64_t first)
{
    int64_t line = square / plan->squares_across, image = line / plan->squares_down;
    int64_t row = line % plan->squares_down * SQUARE - row_pad;
    int64_t column = square % plan->squares_across * SQUARE - column_pad;
    int64_t pixel = (image * images->rows + row) * images->columns + column;
    return (struct area){
        images->data,     pixel * images->channels + first, images->columns * images->channels,
        images->channels, {-row, images->rows - row},       {-column, images->columns - column}};
}

/* The filters and the input channels in hand. */
static void window_blocks(const struct job *job, struct block *filters, struct block *channels)
{
    bool turned = job->task->pass == CONV_INPUT_GRADIENT;
    *filters = turned ? job->sources : job->targets;
    *channels = turned ? job->targets : job->sources;
}

SIMD_INLINE void transform_windows(void *context, size_t item, int worker)
{
    (void)worker;
    const struct job *job = context;
    const struct conv_task *task = job->task;
    struct block filters, channels, own = block_at(&job->items, (int64_t)item);
    window_blocks(job, &filters, &channels);
    bool turned = task->pass == CONV_INPUT_GRADIENT;
    int64_t step = turned ? -task->inputs : task->inputs;
    for (int64_t i = own.first; i < own.first + own.size; i++) {
        int64_t offset = ((filters.first + i) * 9 + (turned ? 8 : 0)) * task->inputs;
        struct area window = {task->w, offset + channels.first, 3 * step, step, {0, 3}, {0, 3}};
        struct area points = points_area(&job->windows, i);
        if (task->pass == CONV_WEIGHT_GRADIENT)
            transform_area(TO_WINDOW, &points, &window, channels.size, task->accumulate);
        else
            transform_area(FROM_WINDOW, &window, &points, channels.size, false);
    }
}
SIMD_VARIANTS(transform_windows);

/* For the weight's gradient, the squares of the target are an operand too. */
SIMD_INLINE void transform_patches(void *context, size_t item, int worker)
{
    (void)worker;
    const struct job *job = context;
    const struct plan *plan = &job->plan;
    struct block own = block_at(&job->items, (int64_t)item);
    for (int64_t i = own.first; i < own.first + own.size; i++) {
        int64_t square = job->squares.first + i;
        struct area pixels = image_area(plan, &plan->source, square, plan->row_pad,
                                        plan->column_pad, job->sources.first);
        struct area points = points_area(&job->patches, i);
        transform_area(FROM_PATCH, &pixels, &points, job->sources.size, false);
        if (job->task->pass != CONV_WEIGHT_GRADIENT)
            continue;
        pixels = image_area(plan, &plan->target, square, 0, 0, job->targets.first);
        points = points_area(&job->results, i);
        transform_area(FROM_SQUARE, &pixels, &points, job->targets.size, false);
    }
}
SIMD_VARIANTS(transform_patches);

static void multiply_point(void *context, size_t item, int worker)
{
    (void)worker;
    const struct job *job = context;
    const struct points *a = &job->patches, *b = &job->windows, *c = &job->results;
    struct gemm gemm = {job->squares.size, job->targets.size, job->sources.size, .alpha = 1,
                        .b_transposed = job->task->pass == CONV_FORWARD};
    if (job->task->pass == CONV_WEIGHT_GRADIENT) {
        a = &job->results;
        b = &job->patches;
        c = &job->windows;
        gemm = (struct gemm){job->targets.size,    job->sources.size,
                             job->squares.size,    .alpha = 1,
                             .a_transposed = true, .accumulate = job->squares.first > 0};
    }
    gemm.a = a->data + (int64_t)item * a->channels;
    gemm.b = b->data + (int64_t)item * b->channels;
    gemm.c = c->data + (int64_t)item * c->channels;
    gemm.a_stride = row_floats(a->channels);
    gemm.b_stride = row_floats(b->channels);
    gemm.c_stride = row_floats(c->channels);
    gemm_serial(&gemm);
}

SIMD_INLINE void transform_results(void *context, size_t item, int worker)
{
    (void)worker;
    const struct job *job = context;
    const struct images *target = &job->plan.target;
    bool accumulate = job->task->accumulate || job->sources.first > 0;
    bool complete = job->sources.first + job->sources.size == job->plan.sources.extent;
    struct block own = block_at(&job->items, (int64_t)item);
    for (int64_t i = own.first; i < own.first + own.size; i++) {
        struct area points = points_area(&job->results, i);
        struct area pixels =
            image_area(&job->plan, target, job->squares.first + i, 0, 0, job->targets.first);
        transform_area(TO_SQUARE, &points, &pixels, job->targets.size, accumulate);
        struct block row = {pixels.offset / target->channels, MIN(pixels.columns.end, SQUARE)};
        for (int r = 0; complete && r < MIN(pixels.rows.end, SQUARE); r++) {
            epilogue_apply(&job->task->epilogue, target->data, row, job->targets);
            row.first += target->columns;
        }
    }
}
SIMD_VARIANTS(transform_results);

static size_t share_out(struct job *job, int64_t rows, int64_t channels)
{
    job->items = blocks_of_rows(rows, POINTS * channels, job->task->call->threads);
    return (size_t)job->items.count;
}

/* All the squares, for the channels in hand. */
static void run_channels(struct job *job)
{
    const struct kernel_call *call = job->task->call;
    bool gives_windows = job->task->pass == CONV_WEIGHT_GRADIENT;
    struct block filters, channels;
    window_blocks(job, &filters, &channels);
    job->patches.channels = job->sources.size;
    job->results.channels = job->targets.size;
    job->windows.channels = channels.size;
    if (!gives_windows)
        simd_run(call, share_out(job, filters.size, channels.size), transform_windows, job);
    for (int64_t i = 0; i < job->plan.squares.count; i++) {
        job->squares = block_at(&job->plan.squares, i);
        simd_run(call, share_out(job, job->squares.size, job->sources.size), transform_patches,
                 job);
        pool_run(call->pool, POINTS, multiply_point, job);
        if (!gives_windows)
            simd_run(call, share_out(job, job->squares.size, job->targets.size), transform_results,
                     job);
    }
    if (gives_windows)
        simd_run(call, share_out(job, filters.size, channels.size), transform_windows, job);
}

static void run(const struct conv_task *task)
{
    struct job job = {task, plan_of(task)};
    const struct plan *plan = &job.plan;
    job.windows.data = task->call->scratch;
    job.patches.data = job.windows.data + window_floats(plan);
    job.results.data = job.patches.data + plan->squares.size * row_floats(plan->sources.size);
    for (int64_t t = 0; t < plan->targets.count; t++)
        for (int64_t s = 0; s < plan->sources.count; s++) {
            job.targets = block_at(&plan->targets, t);
            job.sources = block_at(&plan->sources, s);
            run_channels(&job);
        }
}

const struct conv_method conv_winograd = {
    .suits = suits,
    .scratch_floats = scratch_floats,
    .run = {run, run, run},
};
