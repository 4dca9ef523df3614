/* One task of a convolution or of its gradients, and the methods that can compute it. */
#ifndef OPS_NN_CONV_H
#define OPS_NN_CONV_H

#include "ops/nn/channels.h"
#include "ops/nn/conv/fetches.h"
#include "ops/nn/window.h"

/* Each pass computes one of y, x and w from the other two; x and w then stand for gradients. */
enum conv_pass { CONV_FORWARD, CONV_INPUT_GRADIENT, CONV_WEIGHT_GRADIENT, CONV_PASSES };

struct conv_task {
    const struct kernel_call *call;
    enum conv_pass pass;
    struct sweep sweep;
    int64_t groups, inputs, outputs; /* the last two are channels in one group */
    float *x;                        /* [images, rows, columns, groups * inputs] */
    float *y;                        /* [images, rows, columns, groups * outputs] */
    float *w;                        /* [groups * outputs, row taps, column taps, inputs] */
    bool accumulate;                 /* never in the forward pass, nor with a residual */
    struct epilogue epilogue;        /* for the input's gradient, at most a residual */

    /* What node.h describes. The methods leave it to conv_read() and conv_finish(). */
    struct channel_map map, gate_map;
    bool has_prologue;
    const float *gate, *norm_x;
    double *sums; /* [parts, 2, channels], at the start of the call's scratch */
    int64_t sums_floats;

    int64_t parts; /* the most that the result's pixels may be cut into */
    float *scratch;
    int64_t scratch_floats; /* what all threads together should stay within */
};

struct conv_method {
    bool (*suits)(const struct conv_task *task);
    int64_t (*scratch_floats)(const struct conv_task *task);
    void (*run[CONV_PASSES])(const struct conv_task *task);
};

extern const struct conv_method conv_depthwise, conv_winograd, conv_by_patches;

static inline int64_t conv_taps(const struct conv_task *task)
{
    return task->sweep.rows.taps * task->sweep.columns.taps;
}

static inline int64_t conv_y_pixels(const struct conv_task *task)
{
    return task->sweep.images * task->sweep.rows.y_size * task->sweep.columns.y_size;
}

/* ---- The source is x and the result y, but for the input's gradient, which swaps them ---- */

static inline const float *conv_source(const struct conv_task *task)
{
    return task->pass == CONV_INPUT_GRADIENT ? task->y : task->x;
}

static inline float *conv_result(const struct conv_task *task)
{
    return task->pass == CONV_INPUT_GRADIENT ? task->x : task->y;
}

static inline int64_t conv_source_channels(const struct conv_task *task)
{
    return task->groups * (task->pass == CONV_INPUT_GRADIENT ? task->outputs : task->inputs);
}

static inline int64_t conv_result_channels(const struct conv_task *task)
{
    return task->groups * (task->pass == CONV_INPUT_GRADIENT ? task->inputs : task->outputs);
}

/*
 * With a stride, the pixels of x fall into phases, each reached by its own subset of the taps. So
 * each phase of the input's gradient is a convolution too. The other passes have one phase.
 *
 * Along one axis, pixel i of a phase is the result's `phase + i * phases`. Its tap t reads the
 * source's `i * step + offset + t * spacing`, with the window's weight `first_tap + t * tap_step`.
 */
struct reach {
    int64_t size, source_size, result_size;
    int64_t phase, phases;
    int64_t step, offset, spacing;
    int64_t taps, first_tap, tap_step;
};

/* How many of the phases have pixels. */
int64_t conv_phases(const struct conv_task *task, const struct sweep_axis *axis);
struct reach conv_reach(const struct conv_task *task, const struct sweep_axis *axis, int64_t phase);

/* Evenly spaced pixels, numbered through all images. */
struct pixels {
    int64_t first, count, step;
};

/* Copies those channels of the source's pixels, through the prologue. */
void conv_read(const struct conv_task *task, struct pixels pixels, struct block channels, float *to,
               int64_t to_stride);

/*
 * Applies the gate and takes the sums, where the result is complete with its epilogue. Items that
 * may run together differ in `part` or in their channels.
 */
void conv_finish(const struct conv_task *task, int64_t part, struct pixels pixels,
                 struct block channels);

/*
 * panels_multiply() for an A that is stored as [depth, rows], as in every weight's gradient. The
 * second of what is upcoming is the next A.
 */
void conv_multiply_transposed(enum instruction_set isa, const struct panel_product *product);

/* Whether that many equal items keep the threads evenly busy. */
static inline bool conv_is_balanced(const struct conv_task *task, int64_t items)
{
    return items >= 4 * task->call->threads || items % task->call->threads == 0;
}

/* The next block of that size within `whole`. After the last, its size is 0. */
static inline struct block block_after(struct block block, struct block whole)
{
    int64_t first = block.first + block.size;
    return (struct block){first, MIN(block.size, whole.first + whole.size - first)};
}

/* That many blocks at most, of whole units. */
static inline struct blocks blocks_of_units(int64_t extent, int64_t unit, int64_t count)
{
    int64_t size = MAX(ceil_div(ceil_div(extent, unit), MAX(count, 1)), 1) * unit;
    return (struct blocks){extent, size, ceil_div(extent, size)};
}

#endif
