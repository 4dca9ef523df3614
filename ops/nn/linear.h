/*
 * Linear layers with frozen weights, which read one input and run as one product: Q, K and V, or a
 * gate and its up projection. A LoRA adapter's second factor continues that product's depth.
 */
#ifndef OPS_NN_LINEAR_H
#define OPS_NN_LINEAR_H

#include "ops/gemm/gemm.h"

/* Result i is x W_i + scale * (x A_i') B_i' + bias_i, and a lone one may add a residual. */
struct linear {
    struct value *x, *residual;
    int count;
    bool is_transposed; /* the weights are [out, in] */
    float scale;
    /* All of them have a bias or none, and adapters of one rank or none. */
    struct linear_layer {
        struct value *weight, *bias;
        struct value *a, *b; /* [rank, in] and [out, rank] */
    } layers[GEMM_MAX_JOINED];
};

/* Whether one node has room for them. */
bool linear_fits(const struct linear *linear);

/* Gives that node, or NULL after a failure. */
struct node *make_linear(struct graph *graph, const struct linear *linear);

/* Whether a node is one such layer, or a product with a frozen matrix that has no clamp. */
bool is_lone_linear(const struct node *node, struct linear *linear);

/* Has the node that gives the input's gradient add `value` too, if it is one and has room. */
bool linear_gradient_takes(struct node *node, struct value *value);

#endif
