/*
 * What a convolution, a matrix product and BatchNorm can do to a result while it is still in the
 * cache: add a bias, add a residual, and clamp, in that order. Their inputs start with the two
 * operands, the bias and the residual, and their attributes start with the clamp.
 */
#ifndef OPS_NN_EPILOGUE_H
#define OPS_NN_EPILOGUE_H

#include "graph/graph.h"
#include "ops/blocks.h"
#include "ops/simd.h"

#include <math.h>

enum { INPUT_BIAS = 2, INPUT_RESIDUAL, EPILOGUE_INPUTS };

struct clamp {
    float low, high;
};

#define NO_CLAMP ((struct clamp){-INFINITY, INFINITY})

extern const struct op_def op_conv, op_matmul, op_batch_norm;

/* NULL for a node without an epilogue. */
struct clamp *node_clamp(const struct node *node);

/* Checks that every input is a float, and the bias against output 0. */
ebb_status epilogue_check(const struct node *node, ebb_error *error);

/* The bias and the residual follow the loops that output 0 does. */
void epilogue_loops(const struct node *node, struct loop_nest *nest);

/* The gradient before the clamp, from the one after it. */
struct value *unclamped_gradient(struct graph *graph, const struct node *node, struct value *dy);

/* Sets the gradients of the bias and the residual from the one before the clamp. */
void epilogue_gradient(struct graph *graph, const struct node *node, struct value *unclamped,
                       struct value **input_gradients);

SIMD_INLINE bool clamp_is_active(struct clamp clamp)
{
    return clamp.low > -INFINITY || clamp.high < INFINITY;
}

/* NaN stays. */
SIMD_INLINE float clamped(float x, struct clamp clamp)
{
    x = x < clamp.low ? clamp.low : x;
    return x > clamp.high ? clamp.high : x;
}

/* For one task, whose output is a matrix of `stride` columns. */
struct epilogue {
    const float *bias, *residual; /* either may be NULL */
    struct clamp clamp;
    int64_t stride;
};

struct epilogue epilogue_of(const struct kernel_call *call);

/* The same for a part of the output that starts there. NULL gives one that does nothing. */
static inline struct epilogue epilogue_at(const struct epilogue *epilogue, int64_t row,
                                          int64_t column)
{
    struct epilogue part = epilogue ? *epilogue : (struct epilogue){.clamp = NO_CLAMP};
    part.bias = part.bias ? part.bias + column : NULL;
    part.residual = part.residual ? part.residual + row * part.stride + column : NULL;
    return part;
}

/* Finishes one block of the output `y` in place. */
SIMD_INLINE void epilogue_apply(const struct epilogue *epilogue, float *y, struct block rows,
                                struct block columns)
{
    struct clamp clamp = epilogue->clamp;
    const float *bias = epilogue->bias ? epilogue->bias + columns.first : NULL;
    if (!bias && !epilogue->residual && !clamp_is_active(clamp))
        return;
    for (int64_t row = rows.first; row < rows.first + rows.size; row++) {
        int64_t offset = row * epilogue->stride + columns.first;
        const float *residual = epilogue->residual ? epilogue->residual + offset : NULL;
        float *out = y + offset;
        if (bias && residual) {
#pragma omp simd
            for (int64_t i = 0; i < columns.size; i++)
                out[i] = clamped(out[i] + bias[i] + residual[i], clamp);
        } else if (bias || residual) {
            const float *term = bias ? bias : residual;
#pragma omp simd
            for (int64_t i = 0; i < columns.size; i++)
                out[i] = clamped(out[i] + term[i], clamp);
        } else {
#pragma omp simd
            for (int64_t i = 0; i < columns.size; i++)
                out[i] = clamped(out[i], clamp);
        }
    }
}

#endif
