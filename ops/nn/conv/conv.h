/* One task of a convolution or of its gradients, and the methods that can compute it. */
#ifndef OPS_NN_CONV_H
#define OPS_NN_CONV_H

#include "ops/nn/epilogue.h"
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
    bool accumulate;                 /* never in the forward pass */
    struct epilogue epilogue;        /* does nothing in the other passes */
    int64_t scratch_floats;          /* what all threads together should stay within */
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

#endif
