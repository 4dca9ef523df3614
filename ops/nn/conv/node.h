/*
 * The nodes of a convolution and of its gradients, for the rules that fuse work into them once the
 * step is differentiated:
 *
 *   Conv, ConvWeightGradient   a prologue: x is read through a norm and an activation
 *   ConvInputGradient          a residual, and then a gate: the gradient of an activation
 *   Conv, ConvInputGradient    output 1: BatchNorm's sums over the result, or over that gradient
 *
 * The sums are F64 [images, bands, 2, C], for bands of rows. So no task adds to another's, and each
 * can be replayed alone.
 */
#ifndef OPS_NN_CONV_NODE_H
#define OPS_NN_CONV_NODE_H

#include "ops/nn/batch_norm.h"
#include "ops/nn/nn.h"

struct conv_attributes {
    struct clamp clamp;
    struct window window;
    int64_t groups;
    int64_t height, width; /* of x */
    int64_t pass;
    int64_t band_rows;            /* a power of two, or 0 without sums */
    struct activation activation; /* after the norm: in the prologue, or for the gradient's sums */
    struct activation gate;
    int32_t has_prologue;
    int32_t gates_norm; /* the gate's input goes through the norm first */
};

/* The optional inputs. The first two are like x, and the input's gradient alone has them. */
enum {
    CONV_GATE = INPUT_BIAS, /* what the activation saved */
    CONV_NORM_X = EPILOGUE_INPUTS,
    CONV_MEAN,
    CONV_FACTOR,
    CONV_SHIFT,
};

extern const struct op_def op_conv_input_gradient, op_conv_weight_gradient;

/* `norm` is any of BatchNorm's nodes that reads x through its factors. */
static inline void conv_take_norm(struct node *conv, const struct node *norm)
{
    conv->inputs[CONV_MEAN] = norm->inputs[NORM_MEAN];
    conv->inputs[CONV_FACTOR] = norm->inputs[NORM_FACTOR];
    conv->inputs[CONV_SHIFT] = norm->inputs[NORM_SHIFT];
    conv->input_count = MAX_INPUTS;
}

#endif
