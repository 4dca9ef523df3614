/* BatchNorm's nodes, for the rules that move their work into convolutions. */
#ifndef OPS_NN_BATCH_NORM_H
#define OPS_NN_BATCH_NORM_H

#include "ops/nn/channels.h"

struct norm_attributes {
    struct clamp clamp;
    struct activation activation; /* in place of the clamp, unless it is NO_ACTIVATION */
    float epsilon;
    int32_t of_batch; /* the mean and the variance are those of x */
};

/* Every operator that reads x has its inputs in these places. */
enum {
    NORM_X,
    NORM_FACTOR,
    NORM_SHIFT,
    NORM_DY = INPUT_RESIDUAL,
    NORM_MEAN,
    NORM_VARIANCE,
    NORM_SCALE, /* for the input's gradient, these two are their gradients */
    NORM_BIAS,
};

/* The sums of x, those of the gradient, and the gradient of an activation that is not a clamp. */
extern const struct op_def op_norm_sums, op_norm_gradient_sums, op_norm_gate;

static inline struct activation norm_activation(const struct node *node)
{
    const struct norm_attributes *norm = node->attributes;
    return norm->activation.function != FN_CLAMP
               ? norm->activation
               : (struct activation){FN_CLAMP, norm->clamp.low, norm->clamp.high};
}

/* Adds up F64 [images, bands, 2, C], which a convolution gives, to the [2, C] of either sums. */
struct value *make_norm_totals(struct graph *graph, struct value *partial_sums);

#endif
