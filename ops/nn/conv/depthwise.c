/*
 * Convolution with one channel in each group, computed directly and vectorised over the channels.
 * The scratch holds the weights, or sums for their gradient, as [taps, channels].
 */
#include "ops/nn/conv/conv.h"

#include <string.h>

#define MAX_TAPS 121

struct job {
    const struct conv_task *task;
    struct blocks rows; /* of the images that are written; for the weight gradient, of y */
};

/* ---- Forward, and the input's gradient ---- */

/* One tap's share in a line of pixels: pixel i of `pixels` reads at offset + i * a common step. */
struct term {
    int64_t offset;
    const float *weights;
    struct index_range pixels;
};

/* Evenly spaced pixels of one row of the result. */
struct line {
    float *result;
    const float *source;
    int64_t pixels, channels, result_step, source_step;
    bool accumulate;
    int term_count;
    struct term terms[MAX_TAPS];
};

/* `count` is a constant, so that the loop over the terms unrolls. */
SIMD_INLINE void add_terms(const struct line *line, const struct term *const *terms, int count,
                           struct index_range pixels, bool accumulate)
{
    const float *weights[9];
    int64_t offsets[9], channels = line->channels;
    for (int t = 0; t < count; t++) {
        weights[t] = terms[t]->weights;
        offsets[t] = terms[t]->offset;
    }
    for (int64_t i = pixels.first; i < pixels.end; i++) {
        float *result = line->result + i * line->result_step;
        const float *source = line->source;
        int64_t at = i * line->source_step;
#pragma omp simd
        for (int64_t c = 0; c < channels; c++) {
            float sum = accumulate ? result[c] : 0;
#pragma GCC unroll 9
            for (int t = 0; t < count; t++)
                sum += weights[t][c] * source[offsets[t] + at + c];
            result[c] = sum;
        }
    }
}

/* Adds as many of the `count` terms as one pass can, and returns how many. */
SIMD_INLINE int add_some_terms(const struct line *line, const struct term *const *terms, int count,
                               struct index_range pixels, bool accumulate)
{
    int taken = count >= 9 ? 9 : count >= 4 ? 4 : MIN(count, 2);
    if (taken == 9)
        add_terms(line, terms, 9, pixels, accumulate);
    else if (taken == 4)
        add_terms(line, terms, 4, pixels, accumulate);
    else if (taken == 2)
        add_terms(line, terms, 2, pixels, accumulate);
    else if (taken == 1)
        add_terms(line, terms, 1, pixels, accumulate);
    else
        add_terms(line, terms, 0, pixels, accumulate);
    return taken;
}

/* Takes the line in stretches over which the same terms apply. */
SIMD_INLINE void compute_line(const struct line *line)
{
    for (struct index_range stretch = {0, 0}; stretch.end < line->pixels;) {
        stretch = (struct index_range){stretch.end, line->pixels};
        const struct term *applying[MAX_TAPS];
        int count = 0, done = 0;
        for (int t = 0; t < line->term_count; t++) {
            const struct term *term = &line->terms[t];
            if (stretch.first < term->pixels.first) {
                stretch.end = MIN(stretch.end, term->pixels.first);
            } else if (stretch.first < term->pixels.end) {
                stretch.end = MIN(stretch.end, term->pixels.end);
                applying[count++] = term;
            }
        }
        if (!line->accumulate)
            done = add_some_terms(line, applying, count, stretch, false);
        while (done < count)
            done += add_some_terms(line, applying + done, count - done, stretch, true);
    }
}

static const float *tap_weights(const struct conv_task *task, int64_t row_tap, int64_t column_tap)
{
    int64_t tap = row_tap * task->sweep.columns.taps + column_tap;
    return (const float *)task->call->scratch + tap * task->groups;
}

/* Row `y_row` of y, counted through all images. The terms' offsets are into x. */
static void describe_y_row(const struct conv_task *task, int64_t y_row, struct line *line)
{
    const struct sweep_axis *down = &task->sweep.rows, *across = &task->sweep.columns;
    int64_t channels = task->groups, image = y_row / down->y_size, row = y_row % down->y_size;
    line->result = task->y + y_row * across->y_size * channels;
    line->source = task->x;
    line->pixels = across->y_size;
    line->channels = line->result_step = channels;
    line->source_step = across->stride * channels;
    line->accumulate = false;
    line->term_count = 0;
    struct index_range row_taps = taps_inside(down, row);
    for (int64_t i = row_taps.first; i < row_taps.end; i++) {
        int64_t x_row = image * down->x_size + row * down->stride + i * down->dilation - down->pad;
        for (int64_t j = 0; j < across->taps; j++) {
            int64_t column = j * across->dilation - across->pad;
            line->terms[line->term_count++] =
                (struct term){(x_row * across->x_size + column) * channels, tap_weights(task, i, j),
                              indices_inside(column, across->stride, line->pixels, across->x_size)};
        }
    }
}

/* The pixels of row `x_row` of x that lie a whole number of strides after `first_column`. */
static void describe_x_row(const struct conv_task *task, int64_t x_row, int64_t first_column,
                           struct line *line)
{
    const struct sweep_axis *down = &task->sweep.rows, *across = &task->sweep.columns;
    int64_t channels = task->groups, image = x_row / down->x_size;
    line->result = task->x + (x_row * across->x_size + first_column) * channels;
    line->source = task->y;
    line->pixels = ceil_div(across->x_size - first_column, across->stride);
    line->channels = line->source_step = channels;
    line->result_step = across->stride * channels;
    line->accumulate = task->accumulate;
    line->term_count = 0;
    for (int64_t i = 0, row, column; i < down->taps; i++) {
        if (!tap_reaches(down, i, x_row % down->x_size, &row) || row < 0 || row >= down->y_size)
            continue;
        for (int64_t j = 0; j < across->taps; j++)
            if (tap_reaches(across, j, first_column, &column))
                line->terms[line->term_count++] = (struct term){
                    ((image * down->y_size + row) * across->y_size + column) * channels,
                    tap_weights(task, i, j),
                    indices_inside(column, 1, line->pixels, across->y_size)};
    }
}

SIMD_INLINE void filter_rows(void *context, size_t item, int worker)
{
    (void)worker;
    const struct job *job = context;
    const struct conv_task *task = job->task;
    const struct sweep_axis *across = &task->sweep.columns;
    bool forward = task->pass == CONV_FORWARD;
    int64_t phases = forward ? 1 : MIN(across->stride, across->x_size);
    struct block rows = block_at(&job->rows, (int64_t)item);
    struct line line;
    for (int64_t row = rows.first; row < rows.first + rows.size; row++) {
        for (int64_t phase = 0; phase < phases; phase++) {
            if (forward)
                describe_y_row(task, row, &line);
            else
                describe_x_row(task, row, phase, &line);
            compute_line(&line);
        }
        epilogue_apply(&task->epilogue, task->y,
                       (struct block){row * across->y_size, across->y_size},
                       (struct block){0, task->groups});
    }
}
SIMD_VARIANTS(filter_rows);

static void run_filter(const struct conv_task *task)
{
    const struct sweep *sweep = &task->sweep;
    int64_t taps = conv_taps(task), channels = task->groups;
    float *weights = task->call->scratch;
    for (int64_t tap = 0; tap < taps; tap++)
        for (int64_t c = 0; c < channels; c++)
            weights[tap * channels + c] = task->w[c * taps + tap];
    int64_t rows = task->pass == CONV_FORWARD ? sweep->rows.y_size : sweep->rows.x_size;
    struct job job = {task, blocks_of_rows(sweep->images * rows, sweep->columns.y_size * channels,
                                           task->call->threads)};
    simd_run(task->call, (size_t)job.rows.count, filter_rows, &job);
}

/* ---- The weight's gradient ---- */

/* Each block of rows has sums of its own, so there are no more than the scratch has room for. */
static struct blocks summed_rows(const struct conv_task *task)
{
    int64_t rows = task->sweep.images * task->sweep.rows.y_size;
    int64_t room = task->scratch_floats / (conv_taps(task) * task->groups);
    struct blocks wanted =
        blocks_of_rows(rows, task->sweep.columns.y_size * task->groups, task->call->threads);
    return blocks_at_most(wanted, room);
}

/* Adds the products of x and y at `count` pixels from `first`; `count` is a constant. */
SIMD_INLINE void add_products(const struct line *line, const struct term *term, int64_t first,
                              int count, float *sums)
{
    int64_t channels = line->channels, step = line->source_step;
    const float *x = line->source + (term->offset + first * step);
    const float *y = line->result + first * channels;
#pragma omp simd
    for (int64_t c = 0; c < channels; c++) {
        float sum = 0;
#pragma GCC unroll 6
        for (int i = 0; i < count; i++)
            sum += x[i * step + c] * y[i * channels + c];
        sums[c] += sum;
    }
}

SIMD_INLINE void correlate_rows(void *context, size_t item, int worker)
{
    (void)worker;
    const struct job *job = context;
    const struct conv_task *task = job->task;
    int64_t floats = conv_taps(task) * task->groups;
    float *own = (float *)task->call->scratch + (int64_t)item * floats;
    memset(own, 0, (size_t)floats * sizeof *own);
    struct block rows = block_at(&job->rows, (int64_t)item);
    struct line line;
    for (int64_t row = rows.first; row < rows.first + rows.size; row++) {
        describe_y_row(task, row, &line);
        for (int t = 0; t < line.term_count; t++) {
            const struct term *term = &line.terms[t];
            float *sums = own + (term->weights - tap_weights(task, 0, 0));
            int64_t pixel = term->pixels.first;
            for (; pixel + 6 <= term->pixels.end; pixel += 6)
                add_products(&line, term, pixel, 6, sums);
            for (; pixel < term->pixels.end; pixel++)
                add_products(&line, term, pixel, 1, sums);
        }
    }
}
SIMD_VARIANTS(correlate_rows);

static void run_weight_gradient(const struct conv_task *task)
{
    struct job job = {task, summed_rows(task)};
    simd_run(task->call, (size_t)job.rows.count, correlate_rows, &job);
    int64_t taps = conv_taps(task), channels = task->groups, floats = taps * channels;
    float *sums = task->call->scratch;
    for (int64_t part = 1; part < job.rows.count; part++) {
#pragma omp simd
        for (int64_t i = 0; i < floats; i++)
            sums[i] += sums[part * floats + i];
    }
    for (int64_t c = 0; c < channels; c++)
        for (int64_t tap = 0; tap < taps; tap++) {
            float *w = &task->w[c * taps + tap];
            *w = (task->accumulate ? *w : 0) + sums[tap * channels + c];
        }
}

static bool suits(const struct conv_task *task)
{
    return task->inputs == 1 && task->outputs == 1 && conv_taps(task) <= MAX_TAPS;
}

static int64_t scratch_floats(const struct conv_task *task)
{
    int64_t copies = task->pass == CONV_WEIGHT_GRADIENT ? summed_rows(task).count : 1;
    return copies * conv_taps(task) * task->groups;
}

const struct conv_method conv_depthwise = {
    .suits = suits,
    .scratch_floats = scratch_floats,
    .run = {run_filter, run_filter, run_weight_gradient},
};
