/* What the methods of convolution share. */
#include "ops/nn/conv/conv.h"

int64_t conv_phases(const struct conv_task *task, const struct sweep_axis *axis)
{
    return task->pass == CONV_INPUT_GRADIENT ? MIN(axis->stride, axis->x_size) : 1;
}

struct reach conv_reach(const struct conv_task *task, const struct sweep_axis *axis, int64_t phase)
{
    if (task->pass != CONV_INPUT_GRADIENT)
        return (struct reach){axis->y_size,   axis->x_size, axis->y_size,
                              .phases = 1,    axis->stride, -axis->pad,
                              axis->dilation, axis->taps,   .tap_step = 1};
    struct reach reach = {ceil_div(axis->x_size - phase, axis->stride),
                          axis->y_size,
                          axis->x_size,
                          phase,
                          axis->stride,
                          .step = 1,
                          .spacing = 1};
    /* The taps that reach a phase are evenly spaced, and the last reads the first pixel of y. */
    for (int64_t tap = axis->taps - 1, index; tap >= 0; tap--) {
        if (!tap_reaches(axis, tap, phase, &index))
            continue;
        if (reach.taps == 0) {
            reach.offset = index;
            reach.first_tap = tap;
        } else if (reach.taps == 1) {
            reach.spacing = index - reach.offset;
            reach.tap_step = tap - reach.first_tap;
        }
        reach.taps++;
    }
    return reach;
}

void conv_read(const struct conv_task *task, struct pixels pixels, struct block channels, float *to,
               int64_t to_stride)
{
    int64_t stride = conv_source_channels(task);
    channels_apply(task->call->isa,
                   &(struct channel_pass){
                       task->has_prologue ? channel_map_from(&task->map, channels.first)
                                          : (struct channel_map){NO_ACTIVATION},
                       pixels.count, channels.size,
                       conv_source(task) + pixels.first * stride + channels.first, .result = to,
                       .x_stride = pixels.step * stride, .result_stride = to_stride});
}

void conv_finish(const struct conv_task *task, int64_t part, struct pixels pixels,
                 struct block channels)
{
    if (!task->gate && !task->sums)
        return;
    int64_t stride = conv_result_channels(task), offset = pixels.first * stride + channels.first;
    struct channel_pass pass = {.rows = pixels.count,
                                .channels = channels.size,
                                .result = conv_result(task) + offset,
                                .x_stride = pixels.step * stride,
                                .result_stride = pixels.step * stride,
                                .sums_stride = stride};
    if (task->gate) {
        pass.map = channel_map_from(&task->gate_map, channels.first);
        pass.x = task->gate + offset;
        pass.beside = pass.result;
        channels_gate(task->call->isa, &pass);
    }
    if (task->sums) {
        pass.map = channel_map_from(&task->map, channels.first);
        pass.x = task->norm_x ? task->norm_x + offset : pass.result;
        pass.beside = task->norm_x ? pass.result : NULL;
        pass.sums = task->sums + part * 2 * stride + channels.first;
        channels_sum(task->call->isa, &pass);
    }
}
