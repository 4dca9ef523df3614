/* What the methods of convolution share. */
#include "ops/nn/conv/conv.h"

/* Strips of A that are transposed at once. Four are whole vectors on every instruction set. */
#define TURNED_STRIPS 4
#define MOST_TURNED_ROWS 48

/* With fewer columns, or rows that lie close together, A is best read in place. */
#define LEAST_TURNING_COLUMNS 64
#define LEAST_TURNING_STRIDE 128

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

/* As after a norm with a residual: the gate is the only clamp, and reads its own result. */
static bool can_gate_in_sums(const struct conv_task *task)
{
    const struct activation *of_norm = &task->map.activation;
    return task->gate && task->norm_x && task->gate_map.activation.function == FN_CLAMP &&
           !task->gate_map.mean && !clamp_is_active((struct clamp){of_norm->alpha, of_norm->beta});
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
    bool gates_in_sums = can_gate_in_sums(task);
    if (task->gate && !gates_in_sums) {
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
        if (gates_in_sums) {
            pass.gate = task->gate + offset;
            pass.map.activation = task->gate_map.activation;
        }
        channels_sum(task->call->isa, &pass);
    }
}

void conv_multiply_transposed(enum instruction_set isa, const struct panel_product *product)
{
    struct panel_product part = *product;
    /* With AVX-512 one tile spans two panels, and so reads A only once. */
    bool is_one_tile = isa == ISA_AVX512 && product->columns == 2 * PANEL_WIDTH;
    part.a_transposed = product->columns < LEAST_TURNING_COLUMNS || is_one_tile ||
                        product->a_stride < LEAST_TURNING_STRIDE;
    if (part.a_transposed) {
        panels_multiply(isa, &part);
        return;
    }
    _Alignas(64) float turned[MOST_TURNED_ROWS * STAGE_STRIDE];
    int64_t most = MIN(TURNED_STRIPS * panels_strip_rows(isa), MOST_TURNED_ROWS);
    part.a = turned;
    part.a_stride = STAGE_STRIDE;
    for (int64_t row = 0; row < product->rows; row += most) {
        part.rows = MIN(most, product->rows - row);
        part.c = product->c + row * product->c_stride;
        struct block rows = {row, part.rows};
        struct fetches share;
        part.upcoming[0] = fetches_share(product->upcoming[0], rows, product->rows, &share);
        struct block next = block_after(rows, (struct block){0, product->rows});
        part.upcoming[1] = next.size > 0 ? upcoming_box(product->a, product->a_stride,
                                                        (struct block){0, product->depth}, next)
                                         : product->upcoming[1];
        floats_transpose(isa, product->a + row, product->a_stride, product->depth, part.rows,
                         turned, STAGE_STRIDE);
        panels_multiply(isa, &part);
    }
}
