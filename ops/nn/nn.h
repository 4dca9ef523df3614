/* Builders for convolutions, matrix products, pooling and BatchNorm. Images are [N, H, W, C]. */
#ifndef OPS_NN_NN_H
#define OPS_NN_NN_H

#include "graph/graph.h"

/* The most for any field of a window. It keeps all arithmetic on positions far from overflow. */
#define WINDOW_LIMIT (INT64_C(1) << 20)

struct window_axis {
    int64_t size, stride, dilation;
    int64_t pad_before, pad_after;
};

struct window {
    struct window_axis rows, columns;
};

/* The distance that one window covers. */
static inline int64_t window_span(const struct window_axis *axis)
{
    return (axis->size - 1) * axis->dilation + 1;
}

/* `weight` is [O, rows, columns, C / groups], and `bias` is [O] or NULL. */
struct value *make_conv(struct graph *graph, struct value *x, struct value *weight,
                        struct value *bias, const struct window *window, int64_t groups);

/* The transpose of the convolution that takes images of `height` by `width` to the shape of `y`. */
struct value *make_conv_transposed(struct graph *graph, struct value *y, struct value *weight,
                                   const struct window *window, int64_t groups, int64_t height,
                                   int64_t width);

/*
 * [..., M, K] by [..., K, N], each with its last two axes swapped if it is `transposed`. The other
 * axes broadcast. `bias` is [N] or NULL.
 */
struct value *make_matmul(struct graph *graph, struct value *a, bool a_transposed, struct value *b,
                          bool b_transposed, struct value *bias);

/* Whether such a node takes operand 0 or 1 transposed. */
bool matmul_transposes(const struct node *node, int operand);

/* Has the node that gives an activation's gradient add `value` too, if it is a product that can. */
bool matmul_gradient_takes(struct node *node, struct value *value);

/* x A' for ops/nn/linear.h, whose own gradient for x includes what passes through this. */
struct value *make_adapter_input(struct graph *graph, struct value *x, struct value *a);

/* Padding never wins. Among equals the first wins, and takes the whole gradient. */
struct value *make_max_pool(struct graph *graph, struct value *x, const struct window *window);

/* Also gives the winning tap of each window, counted row by row, as U8 or I32. */
struct value *make_max_pool_with_winners(struct graph *graph, struct value *x,
                                         const struct window *window, struct value **winners);

/* Divides by the positions inside the image, and those that lie in the padding of `counted`. */
struct value *make_average_pool(struct graph *graph, struct value *x, const struct window *window,
                                const struct window *counted);

/* Each is [C], for the last axis of x. */
struct batch_norm {
    struct value *scale, *bias, *mean, *variance;
    float epsilon;
};

/* With the given mean and variance. */
struct value *make_frozen_batch_norm(struct graph *graph, struct value *x,
                                     const struct batch_norm *norm);

/* Whether a node is just that, with nothing fused into it. */
bool is_frozen_batch_norm(const struct node *node, struct batch_norm *norm);

/* With those of the batch, which it puts in their place. The variance is the biased one. */
struct value *make_training_batch_norm(struct graph *graph, struct value *x,
                                       struct batch_norm *norm);

/* A running statistic becomes keep * itself + share * value. Both are F32 [C]. */
struct blend {
    struct value *value;
    float keep, share;
};

/* The one blend that does what the two do in turn. */
struct blend make_combined_blend(struct graph *graph, struct blend first, struct blend second);

/* The first leaves the statistic as it is. The second updates it, and a step has one at most. */
struct value *make_blended(struct graph *graph, struct value *statistic, struct blend blend);
void make_statistic_update(struct graph *graph, struct value *state, struct blend blend);
bool is_statistic_update(const struct node *node, float *keep);

#endif
