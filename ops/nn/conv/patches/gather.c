#include "ops/nn/conv/patches/gather.h"

#include <string.h>

static bool axis_is_pointwise(const struct sweep_axis *axis)
{
    return axis->taps == 1 && axis->stride == 1 && axis->pad == 0 && axis->x_size == axis->y_size;
}

struct patches patches_of(const struct conv_task *task, int64_t phase, int64_t group)
{
    struct sweep sweep = task->sweep;
    bool is_source = axis_is_pointwise(&sweep.rows) && axis_is_pointwise(&sweep.columns);
    if (is_source) {
        sweep.columns.x_size = sweep.columns.y_size = conv_y_pixels(task);
        sweep.images = sweep.rows.x_size = sweep.rows.y_size = 1;
    }
    int64_t across = conv_phases(task, &sweep.columns);
    int64_t channels = conv_source_channels(task) / task->groups;
    return (struct patches){task,
                            conv_reach(task, &sweep.rows, phase / across),
                            conv_reach(task, &sweep.columns, phase % across),
                            sweep.images,
                            {group * channels, channels},
                            is_source};
}

void gathering_prepare(struct gathering *gathering, const struct patches *patches,
                       struct block columns, int64_t panel_step)
{
    const struct reach *down = &patches->down, *across = &patches->across;
    const struct conv_task *task = patches->task;
    int64_t channels = patches->channels.size;
    bool taps_adjoin = task->groups == 1 && across->spacing == 1 && !task->has_prologue;
    int64_t longest = taps_adjoin ? across->taps * channels : channels;
    gathering->patches = patches;
    gathering->stride = panel_step ? PANEL_WIDTH : STAGE_STRIDE;
    gathering->run_count = 0;
    for (int64_t done = 0, size; done < columns.size; done += size) {
        int64_t column = columns.first + done, tap = column / channels;
        size = MIN(longest - column % longest, columns.size - done);
        if (panel_step)
            size = MIN(size, PANEL_WIDTH - done % PANEL_WIDTH);
        gathering->runs[gathering->run_count++] = (struct run){
            down->offset + tap / across->taps * down->spacing,
            across->offset + tap % across->taps * across->spacing,
            (int32_t)(patches->channels.first + column % channels), (int32_t)size,
            (int32_t)(panel_step ? done / PANEL_WIDTH * panel_step + done % PANEL_WIDTH : done)};
    }
}

/* Copies runs of at least `piece` floats, which is a constant. They are too short for a call. */
SIMD_INLINE void copy_runs(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                           int64_t count, int64_t size, int piece)
{
    for (; count > 0; count--, to += to_stride, from += from_stride) {
        for (int64_t i = 0; i + piece < size; i += piece)
            __builtin_memcpy(to + i, from + i, (size_t)piece * sizeof *to);
        __builtin_memcpy(to + size - piece, from + size - piece, (size_t)piece * sizeof *to);
    }
}

/* For a pixel whose run starts at `start` of a source row with `limit` floats, and leaves it. */
SIMD_INLINE void copy_clipped(float *to, const float *source, int64_t row_offset, int64_t start,
                              int64_t size, int64_t limit)
{
    int64_t first = MAX(start, 0), end = MIN(start + size, limit);
    memset(to, 0, (size_t)size * sizeof *to);
    if (first < end)
        memcpy(to + (first - start), source + row_offset + first,
               (size_t)(end - first) * sizeof *to);
}

SIMD_INLINE void gather_run(const struct gathering *gathering, const struct run *run,
                            struct stretch stretch, float *to)
{
    const struct patches *patches = gathering->patches;
    const struct conv_task *task = patches->task;
    const struct reach *down = &patches->down, *across = &patches->across;
    const float *source = conv_source(task);
    int64_t channels = conv_source_channels(task), step = across->step * channels;
    int64_t row = stretch.row * down->step + run->row, size = run->size, stride = gathering->stride;
    int64_t limit = row >= 0 && row < down->source_size ? across->source_size * channels : 0;
    int64_t row_pixel = (stretch.image * down->source_size + row) * across->source_size;
    int64_t column = stretch.column * across->step + run->column;
    int64_t start = column * channels + run->channel, first = 0, end = stretch.count;
    for (; first < end && start + first * step < 0; first++)
        copy_clipped(to + first * stride, source, row_pixel * channels, start + first * step, size,
                     limit);
    for (; first < end && start + (end - 1) * step + size > limit; end--)
        copy_clipped(to + (end - 1) * stride, source, row_pixel * channels,
                     start + (end - 1) * step, size, limit);
    if (first == end)
        return;
    to += first * stride;
    const float *from = source + (row_pixel * channels + start + first * step);
    if (task->has_prologue)
        conv_read(
            task,
            (struct pixels){row_pixel + column + first * across->step, end - first, across->step},
            (struct block){run->channel, size}, to, stride);
    else if (size >= 16)
        copy_runs(to, stride, from, step, end - first, size, 16);
    else if (size >= 8)
        copy_runs(to, stride, from, step, end - first, size, 8);
    else if (size >= 4)
        copy_runs(to, stride, from, step, end - first, size, 4);
    else
        copy_runs(to, stride, from, step, end - first, size, 1);
}

struct request {
    const struct gathering *gathering;
    struct block pixels;
    float *block;
};

/* So few pixels pass all runs at a time that the source is read nearly in order. */
#define STRETCH_PIXELS 32

SIMD_INLINE void gather_pixels(void *context, size_t item, int worker)
{
    (void)item, (void)worker;
    struct request request = *(const struct request *)context;
    const struct gathering *gathering = request.gathering;
    for (int64_t done = 0; done < request.pixels.size;) {
        struct block left = {request.pixels.first + done,
                             MIN(request.pixels.size - done, STRETCH_PIXELS)};
        struct stretch stretch = take_stretch(gathering->patches, &left);
        float *rows = request.block + done * gathering->stride;
        for (int i = 0; i < gathering->run_count; i++)
            gather_run(gathering, &gathering->runs[i], stretch, rows + gathering->runs[i].place);
        done += stretch.count;
    }
}
SIMD_VARIANTS(gather_pixels);

void gather(const struct gathering *gathering, struct block pixels, float *block)
{
    struct request request = {gathering, pixels, block};
    gather_pixels_variants[gathering->patches->task->call->isa](&request, 0, 0);
}

/* The source's pixel under the last tap of a pixel, or one near it. */
static int64_t last_source_pixel(const struct patches *patches, int64_t pixel)
{
    const struct reach *down = &patches->down, *across = &patches->across;
    struct stretch at = take_stretch(patches, &(struct block){pixel, 1});
    int64_t row = at.row * down->step + down->offset + (down->taps - 1) * down->spacing;
    int64_t under = (at.image * down->source_size + row) * across->source_size;
    return MAX(MIN(under + at.column * across->step,
                   patches->images * down->source_size * across->source_size),
               0);
}

/* For a window of one tap, whose stride skips rows and columns. */
static void fetch_stretches(const struct patches *patches, struct block pixels,
                            struct block channels, struct fetches *fetches)
{
    const struct reach *down = &patches->down, *across = &patches->across;
    int64_t stride = conv_source_channels(patches->task);
    while (pixels.size > 0 && fetches->count < MAX_FETCHES) {
        struct stretch at = take_stretch(patches, &pixels);
        int64_t row = at.row * down->step + down->offset;
        int64_t column = at.column * across->step + across->offset;
        struct index_range inside =
            indices_inside(column, across->step, at.count, across->source_size);
        if (row < 0 || row >= down->source_size)
            continue;
        int64_t pixel = (at.image * down->source_size + row) * across->source_size + column;
        fetches_add(fetches,
                    upcoming_box(conv_source(patches->task), across->step * stride,
                                 (struct block){inside.first, inside.end - inside.first},
                                 (struct block){pixel * stride + channels.first, channels.size}));
    }
}

void gather_fetches(const struct patches *patches, struct block pixels, struct block columns,
                    struct fetches *fetches)
{
    const struct conv_task *task = patches->task;
    int64_t stride = conv_source_channels(task);
    struct block channels = {patches->channels.first + columns.first, columns.size};
    if (pixels.size <= 0)
        return;
    if (patches->is_source) {
        fetches_add(fetches, upcoming_box(conv_source(task), stride, pixels, channels));
    } else if (patches->down.taps * patches->across.taps == 1) {
        fetch_stretches(patches, pixels, channels, fetches);
    } else if (task->groups == 1 && columns.first == 0 &&
               patches->down.taps >= patches->down.step) {
        /* Each range of the columns reads all of those pixels, so the first finds them cold. */
        int64_t first = last_source_pixel(patches, pixels.first);
        int64_t count = last_source_pixel(patches, pixels.first + pixels.size) - first;
        fetches_add(fetches, upcoming_floats(conv_source(task) + first * stride, count * stride));
    }
}
