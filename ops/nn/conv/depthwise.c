/*
 * Convolution with one channel in each group, computed directly and vectorised over the channels.
 * A thread goes down a strip of the columns, and keeps the source's rows under the window on a
 * stage. So the prologue sees each pixel once, and the inner loops meet no edges.
 *
 * The scratch holds the weights, or each part's sums for their gradient, as [taps, channels]. The
 * threads' stages follow.
 */
#include "ops/nn/conv/conv.h"
#include "ops/nn/conv/vector/kernels.h"

#include <string.h>

/* Past these, a stage would be mostly pixels that no tap reads. */
#define MAX_STRIDE 8
#define MAX_SPAN 1024

#define STAGE_FLOATS (24 * 1024)

/* Of the result, between two calls of conv_finish(). It is still in the cache then. */
#define CHUNK_FLOATS 4096

struct plan {
    struct conv_task task; /* with the axes swapped, if the images are one column */
    struct reach down[MAX_STRIDE], across[MAX_STRIDE];
    int64_t first_offset, halo; /* of the columns that a strip reads, over all phases */
    struct blocks rows;         /* of the result, through all images: the parts */
    struct blocks columns;      /* of a phase */
    struct blocks channels;
    int64_t weight_stride, weight_floats, pixel_floats, row_floats;
};

/* ---- Dividing the work ---- */

static bool axis_suits(const struct sweep_axis *axis)
{
    return axis->stride <= MAX_STRIDE && (axis->taps - 1) * axis->dilation < MAX_SPAN;
}

static bool suits(const struct conv_task *task)
{
    return task->inputs == 1 && task->outputs == 1 && conv_taps(task) <= MAX_TAPS &&
           task->sweep.rows.stride <= MAX_STRIDE && axis_suits(&task->sweep.columns);
}

static void find_reaches(struct plan *plan)
{
    struct conv_task *task = &plan->task;
    struct sweep sweep = task->sweep;
    if (sweep.columns.x_size == 1 && sweep.columns.y_size == 1 && sweep.columns.taps == 1 &&
        axis_suits(&sweep.rows))
        task->sweep = (struct sweep){sweep.images, sweep.columns, sweep.rows};
    for (int64_t phase = 0; phase < conv_phases(task, &task->sweep.rows); phase++)
        plan->down[phase] = conv_reach(task, &task->sweep.rows, phase);
    int64_t first = INT64_MAX, last = INT64_MIN;
    for (int64_t phase = 0; phase < conv_phases(task, &task->sweep.columns); phase++) {
        struct reach reach = plan->across[phase] = conv_reach(task, &task->sweep.columns, phase);
        if (reach.taps > 0) {
            first = MIN(first, reach.offset);
            last = MAX(last, reach.offset + (reach.taps - 1) * reach.spacing);
        }
    }
    plan->first_offset = first <= last ? first : 0;
    plan->halo = first <= last ? last - first : 0;
}

static int64_t staged_pixels(const struct plan *plan, int64_t columns)
{
    return (ceil_div(columns, PIXEL_GROUP) * PIXEL_GROUP - 1) * plan->across[0].step + 1 +
           plan->halo;
}

static void make_plan(const struct conv_task *given, struct plan *plan)
{
    *plan = (struct plan){*given};
    find_reaches(plan);
    const struct conv_task *task = &plan->task;
    const struct reach *across = &plan->across[0];
    plan->weight_stride = (int64_t)round_up((uint64_t)task->groups, LINE_CHANNELS);
    plan->weight_floats = conv_taps(task) * plan->weight_stride;

    int64_t rows = task->sweep.images * plan->down[0].result_size, parts = task->parts;
    if (task->pass == CONV_WEIGHT_GRADIENT)
        parts = MIN(parts, task->scratch_floats / 2 / plan->weight_floats);
    /* A part starts by filling the stage, which few rows would not repay. */
    plan->rows = blocks_of_units(rows, 1, MIN(parts, MAX(rows / 7, task->call->threads)));

    int64_t room =
        MIN(task->scratch_floats / task->call->threads, STAGE_FLOATS) / task->sweep.rows.taps;
    int64_t widest = room / staged_pixels(plan, MIN(across->size, 2 * PIXEL_GROUP));
    int64_t count = ceil_div(task->groups, MAX(widest, LINE_CHANNELS));
    plan->channels = blocks_of_units(task->groups, LINE_CHANNELS,
                                     MAX(count, task->call->threads / MAX(plan->rows.count, 1)));
    /* An odd number of cache lines, so that the pixels do not compete for the same sets. */
    plan->pixel_floats = (plan->channels.size / LINE_CHANNELS | 1) * LINE_CHANNELS;
    int64_t groups = (room / plan->pixel_floats - plan->halo) / MAX(across->step, 1) / PIXEL_GROUP;
    plan->columns = blocks_of_units(across->size, PIXEL_GROUP,
                                    ceil_div(across->size, MAX(groups, 2) * PIXEL_GROUP));
    plan->row_floats = staged_pixels(plan, plan->columns.size) * plan->pixel_floats;
}

static int64_t all_weight_floats(const struct plan *plan)
{
    return (plan->task.pass == CONV_WEIGHT_GRADIENT ? plan->rows.count : 1) * plan->weight_floats;
}

static int64_t stage_floats(const struct plan *plan)
{
    return plan->task.sweep.rows.taps * plan->row_floats;
}

static int64_t scratch_floats(const struct conv_task *task)
{
    struct plan plan;
    make_plan(task, &plan);
    return all_weight_floats(&plan) + task->call->threads * stage_floats(&plan);
}

/* ---- One strip ---- */

struct strip {
    const struct plan *plan;
    int64_t part;
    struct block channels, columns;
    float *weights, *stage;
    int64_t staged[MAX_TAPS]; /* the source's row in each place of the stage, or -1 */
    int64_t last_staged;
    struct index_range inside; /* the staged pixels that are not padding */
    struct pixels unfinished;
};

static int64_t first_staged_column(const struct strip *strip)
{
    return strip->columns.first * strip->plan->across[0].step + strip->plan->first_offset;
}

static void clear_stage(struct strip *strip)
{
    const struct plan *plan = strip->plan;
    int64_t pixels = staged_pixels(plan, strip->columns.size), floats = plan->pixel_floats;
    strip->inside =
        indices_inside(first_staged_column(strip), 1, pixels, plan->across[0].source_size);
    struct index_range kept = strip->inside;
    if (strip->channels.size % LINE_CHANNELS != 0 || kept.first == kept.end)
        kept = (struct index_range){0, 0};
    for (int64_t place = 0; place < plan->task.sweep.rows.taps; place++) {
        float *row = strip->stage + place * plan->row_floats;
        memset(row, 0, (size_t)(kept.first * floats) * sizeof *row);
        memset(row + kept.end * floats, 0, (size_t)((pixels - kept.end) * floats) * sizeof *row);
        strip->staged[place] = -1;
    }
}

/* The rows under one window are `spacing` apart, so they take different places. */
static const float *staged_row(struct strip *strip, int64_t row, int64_t spacing)
{
    const struct plan *plan = strip->plan;
    int64_t place = row / spacing % plan->task.sweep.rows.taps;
    float *stage = strip->stage + place * plan->row_floats;
    struct index_range inside = strip->inside;
    if (strip->staged[place] != row && inside.first < inside.end) {
        strip->last_staged = row;
        int64_t first = row * plan->across[0].source_size + first_staged_column(strip);
        conv_read(&plan->task, (struct pixels){first + inside.first, inside.end - inside.first, 1},
                  strip->channels, stage + inside.first * plan->pixel_floats, plan->pixel_floats);
    }
    strip->staged[place] = row;
    return stage;
}

/* The source's next row, and what is read beside this line of the result or the next. */
static void look_ahead(const struct strip *strip, struct tap_line *line)
{
    const struct conv_task *task = &strip->plan->task;
    const struct reach *across = &strip->plan->across[0];
    const int64_t bytes = sizeof(float), channels = task->groups;
    int64_t pixel = (strip->last_staged + 1) * across->source_size + first_staged_column(strip) + 1;
    int64_t offset = line->result - conv_result(task);
    const float *beside = task->norm_x ? task->norm_x : task->gate;
    if (task->pass == CONV_WEIGHT_GRADIENT) {
        beside = task->y;
        offset += across->result_size * channels;
    }
    line->upcoming[0] = (uintptr_t)conv_source(task) +
                        (uintptr_t)((pixel * channels + strip->channels.first) * bytes);
    line->upcoming[1] = beside ? (uintptr_t)beside + (uintptr_t)(offset * bytes) : 0;
    line->upcoming_steps[0] = (uintptr_t)(channels * bytes);
    line->upcoming_steps[1] = (uintptr_t)(line->result_step * bytes);
}

/* The pixels of one phase in the result's `row`, which is counted through all images. */
static void describe_line(struct strip *strip, int64_t row, const struct reach *across,
                          struct tap_line *line)
{
    const struct plan *plan = strip->plan;
    const struct conv_task *task = &plan->task;
    int64_t image = row / plan->down[0].result_size, own = row % plan->down[0].result_size;
    const struct reach *down = &plan->down[own % plan->down[0].phases];
    int64_t column = across->phase + strip->columns.first * across->phases;
    line->rows = 0;
    line->taps = across->taps;
    line->pixel_step = across->step * plan->pixel_floats;
    line->tap_step = across->spacing * plan->pixel_floats;
    line->weight_step = across->tap_step * plan->weight_stride;
    line->result = conv_result(task) + (row * across->result_size + column) * task->groups +
                   strip->channels.first;
    line->result_step = across->phases * task->groups;
    line->pixels = MIN(strip->columns.size, across->size - strip->columns.first);
    line->channels = strip->channels.size;
    line->accumulate = task->accumulate;
    for (int64_t i = 0; i < down->taps && across->taps > 0; i++) {
        int64_t source = own / down->phases * down->step + down->offset + i * down->spacing;
        if (source < 0 || source >= down->source_size)
            continue;
        int64_t tap = (down->first_tap + i * down->tap_step) * task->sweep.columns.taps;
        line->sources[line->rows] =
            staged_row(strip, image * down->source_size + source, down->spacing) +
            (across->offset - plan->first_offset) * plan->pixel_floats;
        line->weights[line->rows++] =
            strip->weights + (tap + across->first_tap) * plan->weight_stride;
    }
}

SIMD_INLINE void finish_pixels(void *context, size_t item, int worker)
{
    (void)item, (void)worker;
    struct strip *strip = context;
    const struct conv_task *task = &strip->plan->task;
    struct pixels pixels = strip->unfinished;
    epilogue_apply(&task->epilogue, conv_result(task), (struct block){pixels.first, pixels.count},
                   strip->channels);
    conv_finish(task, strip->part, pixels, strip->channels);
    strip->unfinished.count = 0;
}
SIMD_VARIANTS(finish_pixels);

/* Short rows are finished several at a time. */
static void finish_row(struct strip *strip, int64_t row, bool is_last)
{
    const struct reach *across = &strip->plan->across[0];
    int64_t first = strip->columns.first * across->phases;
    int64_t count = MIN(strip->columns.size * across->phases, across->result_size - first);
    struct pixels *pixels = &strip->unfinished;
    if (pixels->count == 0)
        *pixels = (struct pixels){row * across->result_size + first, 0, 1};
    pixels->count += count;
    if (is_last || count < across->result_size ||
        (pixels->count >= 24 && pixels->count * strip->channels.size >= CHUNK_FLOATS))
        finish_pixels_variants[strip->plan->task.call->isa](strip, 0, 0);
}

static void run_item(void *context, size_t item, int worker)
{
    const struct plan *plan = context;
    const struct conv_task *task = &plan->task;
    const struct conv_kernels *kernels = conv_kernels_for(task->call->isa);
    bool correlates = task->pass == CONV_WEIGHT_GRADIENT;
    struct strip strip = {plan, .channels = block_take(&plan->channels, &item)};
    strip.part = (int64_t)item;
    strip.weights =
        task->scratch + (correlates ? strip.part * plan->weight_floats : 0) + strip.channels.first;
    strip.stage = task->scratch + all_weight_floats(plan) + worker * stage_floats(plan);
    struct block rows = block_at(&plan->rows, strip.part);
    struct tap_line line;
    for (int64_t i = 0; i < plan->columns.count; i++) {
        strip.columns = block_at(&plan->columns, i);
        clear_stage(&strip);
        for (int64_t row = rows.first, end = row + rows.size; row < end; row++) {
            for (int64_t phase = 0; phase < conv_phases(task, &task->sweep.columns); phase++) {
                if (strip.columns.first >= plan->across[phase].size)
                    continue;
                describe_line(&strip, row, &plan->across[phase], &line);
                look_ahead(&strip, &line);
                (correlates ? kernels->correlate : kernels->filter)(&line);
            }
            if (!correlates)
                finish_row(&strip, row, row + 1 == end);
        }
    }
}

/* ---- The passes ---- */

static void give_weight_gradient(const struct plan *plan)
{
    const struct conv_task *task = &plan->task;
    int64_t taps = conv_taps(task), floats = plan->weight_floats;
    float *sums = task->scratch;
    for (int64_t part = 1; part < plan->rows.count; part++) {
#pragma omp simd
        for (int64_t i = 0; i < floats; i++)
            sums[i] += sums[part * floats + i];
    }
    for (int64_t c = 0; c < task->groups; c++)
        for (int64_t tap = 0; tap < taps; tap++) {
            float *w = &task->w[c * taps + tap];
            *w = (task->accumulate ? *w : 0) + sums[tap * plan->weight_stride + c];
        }
}

static void run(const struct conv_task *task)
{
    struct plan plan;
    make_plan(task, &plan);
    memset(task->scratch, 0, (size_t)all_weight_floats(&plan) * sizeof(float));
    if (task->pass != CONV_WEIGHT_GRADIENT)
        floats_transpose(task->call->isa, task->w, conv_taps(task), task->groups, conv_taps(task),
                         task->scratch, plan.weight_stride);
    pool_run(task->call->pool, (size_t)(plan.channels.count * plan.rows.count), run_item, &plan);
    if (task->pass == CONV_WEIGHT_GRADIENT)
        give_weight_gradient(&plan);
}

const struct conv_method conv_depthwise = {
    .suits = suits,
    .scratch_floats = scratch_floats,
    .run = {run, run, run},
};
