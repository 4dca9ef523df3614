/*
 * Any convolution, as products with a matrix that has a row for each pixel of y and holds the patch
 * of x under its window. A thread builds one cache-sized block of that matrix at a time. For a
 * plain 1x1 convolution the matrix is x itself.
 */
#include "ops/blas.h"
#include "ops/nn/conv/conv.h"

#include <string.h>

#define CACHED_FLOATS (96 * 1024) /* of scratch, for one thread */

/* ---- Gathering ---- */

/* A grid of pixels, numbered row by row, laid over source images. */
struct grid {
    int64_t rows, columns;         /* in one image */
    int64_t row_step, column_step; /* source pixels between neighbours */
    const float *source;
    int64_t source_rows, source_columns, channels;
};

struct pixel {
    int64_t image, row, column;
};

SIMD_INLINE struct pixel pixel_at(const struct grid *grid, int64_t number)
{
    int64_t line = number / grid->columns;
    return (struct pixel){line / grid->rows, line % grid->rows, number % grid->columns};
}

SIMD_INLINE void pixel_next_row(const struct grid *grid, struct pixel *pixel)
{
    pixel->column = 0;
    if (++pixel->row == grid->rows) {
        pixel->row = 0;
        pixel->image++;
    }
}

/* The runs are too short for a call to pay. */
SIMD_INLINE void copy_floats(float *to, const float *from, int64_t count)
{
    if (count >= 8) {
        for (int64_t i = 0; i + 8 < count; i += 8)
            memcpy(to + i, from + i, 8 * sizeof *to);
        memcpy(to + count - 8, from + count - 8, 8 * sizeof *to);
    } else if (count >= 4) {
        memcpy(to, from, 4 * sizeof *to);
        memcpy(to + count - 4, from + count - 4, 4 * sizeof *to);
    } else {
        to[0] = from[0];
        to[count / 2] = from[count / 2];
        to[count - 1] = from[count - 1];
    }
}

/*
 * For each pixel, copies `run` of the source row that is `row_offset` below it. The run is in
 * floats from the pixel's own, and what falls outside the image is zero.
 */
SIMD_INLINE void gather(const struct grid *grid, struct block pixels, int64_t row_offset,
                        struct block run, float *to, int64_t to_stride)
{
    int64_t row_floats = grid->source_columns * grid->channels;
    int64_t step = grid->column_step * grid->channels;
    struct pixel pixel = pixel_at(grid, pixels.first);
    for (int64_t left = pixels.size; left > 0; pixel_next_row(grid, &pixel)) {
        int64_t row = pixel.row * grid->row_step + row_offset;
        int64_t limit = row >= 0 && row < grid->source_rows ? row_floats : 0;
        int64_t base = (pixel.image * grid->source_rows + row) * row_floats;
        int64_t count = MIN(left, grid->columns - pixel.column);
        int64_t start = pixel.column * step + run.first;
        for (int64_t i = 0; i < count; i++, start += step, to += to_stride) {
            int64_t first = MAX(start, 0), end = MIN(start + run.size, limit);
            if (end - first < run.size)
                memset(to, 0, (size_t)run.size * sizeof *to);
            if (first < end)
                copy_floats(to + (first - start), grid->source + base + first, end - first);
        }
        left -= count;
    }
}

static bool axis_is_pointwise(const struct sweep_axis *axis)
{
    return axis->taps == 1 && axis->stride == 1 && axis->pad == 0 && axis->x_size == axis->y_size;
}

static bool is_pointwise(const struct conv_task *task)
{
    return axis_is_pointwise(&task->sweep.rows) && axis_is_pointwise(&task->sweep.columns);
}

struct matrix {
    const float *data;
    int64_t stride;
};

/* A block of one group's patch matrix, whose columns are in the order of a filter's weights. */
SIMD_INLINE struct matrix patches(const struct conv_task *task, int64_t group, struct block pixels,
                                  struct block columns, float *scratch)
{
    const struct sweep_axis *down = &task->sweep.rows, *across = &task->sweep.columns;
    int64_t channels = task->groups * task->inputs, own = group * task->inputs;
    if (is_pointwise(task))
        return (struct matrix){task->x + pixels.first * channels + own + columns.first, channels};

    struct grid grid = {down->y_size, across->y_size, down->stride,   across->stride,
                        task->x,      down->x_size,   across->x_size, channels};
    bool taps_adjoin = task->groups == 1 && across->dilation == 1;
    int64_t longest = taps_adjoin ? across->taps * task->inputs : task->inputs;
    for (int64_t done = 0; done < columns.size;) {
        int64_t column = columns.first + done, tap = column / task->inputs;
        int64_t shift = tap % across->taps * across->dilation - across->pad;
        struct block run = {shift * channels + own + column % task->inputs,
                            MIN(longest - column % longest, columns.size - done)};
        gather(&grid, pixels, tap / across->taps * down->dilation - down->pad, run, scratch + done,
               columns.size);
        done += run.size;
    }
    return (struct matrix){scratch, columns.size};
}

/* ---- Dividing the work ---- */

/* Each group's result is a matrix of `rows` by `columns`, summed over `depths`. */
struct plan {
    const struct conv_task *task;
    struct blocks rows, columns, depths;
    struct blocks parts;   /* of depths.count, for the weight gradient: each has a sum of its own */
    int64_t thread_floats; /* of scratch. The parts' sums follow that of the last thread */
};

static int64_t floats_for_thread(const struct conv_task *task)
{
    return MAX(MIN(task->scratch_floats / task->call->threads, CACHED_FLOATS), 256);
}

/* Cuts a sum so that a block of it leaves room for about as many pixels. */
static struct blocks cut_depth(int64_t depth, int64_t floats)
{
    return blocks_within(depth, MIN((int64_t)sqrt(1.5 * floats), GEMM_MAX_DEPTH));
}

static float *thread_scratch(const struct plan *plan, int worker)
{
    return (float *)plan->task->call->scratch + worker * plan->thread_floats;
}

/* Rows are pixels of y, and columns are filters. */
static struct plan plan_forward(const struct conv_task *task)
{
    bool gathers = !is_pointwise(task);
    int64_t floats = gathers ? floats_for_thread(task) : CACHED_FLOATS;
    struct plan plan = {task, .columns = blocks_within(task->outputs, GEMM_MAX_SIDE),
                        .depths = cut_depth(conv_taps(task) * task->inputs, floats)};
    int64_t most_rows = gathers ? MIN(floats / plan.depths.size, GEMM_MAX_SIDE) : 512;
    plan.rows = blocks_within(conv_y_pixels(task), most_rows);
    gemm_balance(&plan.rows, &plan.columns, plan.depths.extent, task->groups, task->call->threads);
    plan.thread_floats = gathers ? (int64_t)round_up(plan.rows.size * plan.depths.size, 16) : 0;
    return plan;
}

/* With a stride, the pixels of x fall into phases, each reached by its own subset of the taps. */
static int64_t phases_along(const struct sweep_axis *axis)
{
    return MIN(axis->stride, axis->x_size);
}

static int64_t phase_count(const struct conv_task *task)
{
    return phases_along(&task->sweep.rows) * phases_along(&task->sweep.columns);
}

/* Rows are the pixels of x in one phase, and columns are its channels. */
static struct plan plan_input_gradient(const struct conv_task *task)
{
    const struct sweep *sweep = &task->sweep;
    bool gathers = !is_pointwise(task), scatters = sweep->rows.stride * sweep->columns.stride > 1;
    int64_t floats = gathers ? floats_for_thread(task) : CACHED_FLOATS;
    struct plan plan = {task, .depths = cut_depth(task->outputs, floats)};
    plan.columns =
        scatters ? cut_depth(task->inputs, floats / 2) : blocks_within(task->inputs, GEMM_MAX_SIDE);
    int64_t row_floats = plan.depths.size + (scatters ? plan.columns.size : 0);
    int64_t pixels = sweep->images * ceil_div(sweep->rows.x_size, sweep->rows.stride) *
                     ceil_div(sweep->columns.x_size, sweep->columns.stride);
    plan.rows = blocks_within(pixels, gathers ? MIN(floats / row_floats, GEMM_MAX_SIDE) : 512);
    gemm_balance(&plan.rows, &plan.columns, task->outputs * conv_taps(task),
                 task->groups * phase_count(task), task->call->threads);
    plan.thread_floats = gathers ? (int64_t)round_up(plan.rows.size * row_floats, 16) : 0;
    return plan;
}

static int64_t weight_floats(const struct conv_task *task)
{
    return task->groups * task->outputs * conv_taps(task) * task->inputs;
}

/* Rows are filters, and the sum is over the pixels of y. A small weight shares out the sum. */
static struct plan plan_weight_gradient(const struct conv_task *task)
{
    bool gathers = !is_pointwise(task);
    int threads = task->call->threads;
    int64_t floats = gathers ? floats_for_thread(task) : CACHED_FLOATS;
    struct plan plan = {task, .rows = blocks_within(task->outputs, GEMM_MAX_SIDE),
                        .columns = cut_depth(conv_taps(task) * task->inputs, floats)};
    plan.depths =
        blocks_within(conv_y_pixels(task), MIN(floats / plan.columns.size, GEMM_MAX_DEPTH));

    int64_t items = MAX(task->groups * plan.rows.count * plan.columns.count, 1);
    int64_t wanted = threads > 1 ? ceil_div(4 * threads, items) : 1;
    int64_t room = MIN(task->scratch_floats / 2, threads * 2 * CACHED_FLOATS);
    int64_t parts = MIN(wanted, 1 + room / weight_floats(task));
    plan.parts = blocks_at_most(blocks_within(plan.depths.count, 1), parts);
    gemm_balance(&plan.rows, &plan.columns, plan.parts.size * plan.depths.size,
                 task->groups * plan.parts.count, threads);
    plan.thread_floats = gathers ? (int64_t)round_up(plan.depths.size * plan.columns.size, 16) : 0;
    return plan;
}

static int64_t scratch_floats(const struct conv_task *task)
{
    struct plan plan = task->pass == CONV_FORWARD          ? plan_forward(task)
                       : task->pass == CONV_INPUT_GRADIENT ? plan_input_gradient(task)
                                                           : plan_weight_gradient(task);
    return task->call->threads * plan.thread_floats +
           MAX(plan.parts.count - 1, 0) * weight_floats(task);
}

static size_t item_count(const struct plan *plan, int64_t times)
{
    return (size_t)(plan->task->groups * plan->rows.count * plan->columns.count * times);
}

/* ---- Forward ---- */

SIMD_INLINE void forward_item(void *context, size_t item, int worker)
{
    const struct plan *plan = context;
    const struct conv_task *task = plan->task;
    struct block filters = block_take(&plan->columns, &item);
    struct block pixels = block_take(&plan->rows, &item);
    int64_t group = (int64_t)item, channels = task->groups * task->outputs;
    filters.first += group * task->outputs;
    for (int64_t i = 0; i < plan->depths.count; i++) {
        struct block depth = block_at(&plan->depths, i);
        struct matrix x = patches(task, group, pixels, depth, thread_scratch(plan, worker));
        gemm_serial(&(struct gemm){.m = pixels.size,
                                   .n = filters.size,
                                   .k = depth.size,
                                   .a = x.data,
                                   .a_stride = x.stride,
                                   .b = task->w + filters.first * plan->depths.extent + depth.first,
                                   .b_stride = plan->depths.extent,
                                   .b_transposed = true,
                                   .c = task->y + pixels.first * channels + filters.first,
                                   .c_stride = channels,
                                   .accumulate = i > 0,
                                   .alpha = 1});
    }
    epilogue_apply(&task->epilogue, task->y, pixels, filters);
}
SIMD_VARIANTS(forward_item);

static void run_forward(const struct conv_task *task)
{
    struct plan plan = plan_forward(task);
    simd_run(task->call, item_count(&plan, 1), forward_item, &plan);
}

/* ---- The input's gradient ---- */

/* A block of the pixels of x in one phase, and of one group's channels. */
struct phase_block {
    struct grid grid; /* over y */
    int64_t first_row, first_column, group;
    struct block pixels, channels;
};

/* Adds each tap's product to `product->c`. False if no tap reaches the phase. */
SIMD_INLINE bool sum_taps(const struct plan *plan, const struct phase_block *block,
                          struct gemm *product, float *scratch)
{
    const struct conv_task *task = plan->task;
    const struct sweep *sweep = &task->sweep;
    bool reached = false;
    for (int64_t tap = 0; tap < conv_taps(task); tap++) {
        int64_t row, column;
        if (!tap_reaches(&sweep->rows, tap / sweep->columns.taps, block->first_row, &row) ||
            !tap_reaches(&sweep->columns, tap % sweep->columns.taps, block->first_column, &column))
            continue;
        for (int64_t i = 0; i < plan->depths.count; i++) {
            struct block filters = block_at(&plan->depths, i);
            filters.first += block->group * task->outputs;
            struct block run = {column * block->grid.channels + filters.first, filters.size};
            if (is_pointwise(task)) {
                product->a = task->y + block->pixels.first * block->grid.channels + run.first;
                product->a_stride = block->grid.channels;
            } else {
                gather(&block->grid, block->pixels, row, run, scratch, run.size);
                product->a = scratch;
                product->a_stride = run.size;
            }
            product->k = filters.size;
            product->b = task->w + filters.first * product->b_stride + tap * task->inputs +
                         block->channels.first;
            gemm_serial(product);
            product->accumulate = reached = true;
        }
    }
    return reached;
}

/* Spreads the block's sums, which are zero if NULL, over their pixels of x. */
SIMD_INLINE void scatter(const struct conv_task *task, const struct phase_block *block,
                         const float *sums)
{
    const struct sweep_axis *down = &task->sweep.rows, *across = &task->sweep.columns;
    int64_t count = block->channels.size;
    float *x = task->x + block->group * task->inputs + block->channels.first;
    struct pixel pixel = pixel_at(&block->grid, block->pixels.first);
    for (int64_t i = 0; i < block->pixels.size; i++) {
        int64_t row = pixel.image * down->x_size + block->first_row + pixel.row * down->stride;
        int64_t column = block->first_column + pixel.column * across->stride;
        float *to = x + (row * across->x_size + column) * task->groups * task->inputs;
        if (sums && task->accumulate) {
#pragma omp simd
            for (int64_t c = 0; c < count; c++)
                to[c] += sums[i * count + c];
        } else if (sums) {
            copy_floats(to, sums + i * count, count);
        } else if (!task->accumulate) {
            memset(to, 0, (size_t)count * sizeof *to);
        }
        if (++pixel.column == block->grid.columns)
            pixel_next_row(&block->grid, &pixel);
    }
}

SIMD_INLINE void input_gradient_item(void *context, size_t item, int worker)
{
    const struct plan *plan = context;
    const struct conv_task *task = plan->task;
    const struct sweep_axis *down = &task->sweep.rows, *across = &task->sweep.columns;
    int64_t phase = (int64_t)item % phase_count(task);
    item /= (size_t)phase_count(task);
    struct phase_block block = {.first_row = phase / phases_along(across),
                                .first_column = phase % phases_along(across)};
    block.channels = block_take(&plan->columns, &item);
    block.pixels = block_take(&plan->rows, &item);
    block.group = (int64_t)item;
    block.grid = (struct grid){ceil_div(down->x_size - block.first_row, down->stride),
                               ceil_div(across->x_size - block.first_column, across->stride),
                               1,
                               1,
                               task->y,
                               down->y_size,
                               across->y_size,
                               task->groups * task->outputs};
    int64_t pixels = task->sweep.images * block.grid.rows * block.grid.columns;
    block.pixels.size = MIN(block.pixels.size, pixels - block.pixels.first);
    if (block.pixels.size <= 0)
        return;

    float *scratch = thread_scratch(plan, worker);
    struct gemm product = {.m = block.pixels.size,
                           .n = block.channels.size,
                           .b_stride = conv_taps(task) * task->inputs,
                           .alpha = 1};
    bool scatters = down->stride * across->stride > 1;
    if (scatters) {
        product.c = scratch + plan->rows.size * plan->depths.size;
        product.c_stride = product.n;
    } else {
        product.c_stride = task->groups * task->inputs;
        product.c = task->x + block.pixels.first * product.c_stride + block.group * task->inputs +
                    block.channels.first;
        product.accumulate = task->accumulate;
    }
    bool reached = sum_taps(plan, &block, &product, scratch);
    if (scatters)
        scatter(task, &block, reached ? product.c : NULL);
}
SIMD_VARIANTS(input_gradient_item);

static void run_input_gradient(const struct conv_task *task)
{
    struct plan plan = plan_input_gradient(task);
    simd_run(task->call, item_count(&plan, phase_count(task)), input_gradient_item, &plan);
}

/* ---- The weight's gradient ---- */

/* The first part sums straight into the result. */
static float *part_sum(const struct plan *plan, int64_t part)
{
    const struct conv_task *task = plan->task;
    if (part == 0)
        return task->w;
    return thread_scratch(plan, task->call->threads) + (part - 1) * weight_floats(task);
}

SIMD_INLINE void weight_gradient_item(void *context, size_t item, int worker)
{
    const struct plan *plan = context;
    const struct conv_task *task = plan->task;
    struct block columns = block_take(&plan->columns, &item);
    struct block filters = block_take(&plan->rows, &item);
    int64_t group = (int64_t)item % task->groups, part = (int64_t)item / task->groups;
    int64_t channels = task->groups * task->outputs;
    filters.first += group * task->outputs;
    struct block share = block_at(&plan->parts, part);
    for (int64_t i = 0; i < share.size; i++) {
        struct block pixels = block_at(&plan->depths, share.first + i);
        struct matrix x = patches(task, group, pixels, columns, thread_scratch(plan, worker));
        gemm_serial(&(struct gemm){.m = filters.size,
                                   .n = columns.size,
                                   .k = pixels.size,
                                   .a = task->y + pixels.first * channels + filters.first,
                                   .a_stride = channels,
                                   .a_transposed = true,
                                   .b = x.data,
                                   .b_stride = x.stride,
                                   .c = part_sum(plan, part) +
                                        filters.first * plan->columns.extent + columns.first,
                                   .c_stride = plan->columns.extent,
                                   .accumulate = i > 0 || (part == 0 && task->accumulate),
                                   .alpha = 1});
    }
}
SIMD_VARIANTS(weight_gradient_item);

static void run_weight_gradient(const struct conv_task *task)
{
    struct plan plan = plan_weight_gradient(task);
    simd_run(task->call, item_count(&plan, plan.parts.count), weight_gradient_item, &plan);
    int64_t count = weight_floats(task);
    for (int64_t part = 1; part < plan.parts.count; part++) {
        const float *sum = part_sum(&plan, part);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            task->w[i] += sum[i];
    }
}

const struct conv_method conv_by_patches = {
    .scratch_floats = scratch_floats,
    .run = {run_forward, run_input_gradient, run_weight_gradient},
};
