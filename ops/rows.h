/* For kernels that work row by row: their loops, and sums along a row. */
#ifndef OPS_ROWS_H
#define OPS_ROWS_H

#include "graph/graph.h"
#include "ops/blocks.h"
#include "ops/simd.h"

#include <math.h>

/* ---- Loops ---- */

/* Makes the first `count` axes follow loops `first_loop`, `first_loop` + 1, and so on. */
static inline void axes_follow(struct axis_map *axes, int count, int first_loop)
{
    for (int axis = 0; axis < count; axis++)
        axes[axis] = axis_follows(first_loop + axis);
}

/* Adds a loop for each of axes [first, end) of `shape`, and returns the number of the first. */
static inline int nest_add_axes(struct loop_nest *nest, const struct shape *shape, int first,
                                int end)
{
    int first_loop = nest->count;
    for (int axis = first; axis < end; axis++)
        nest_add_loop(nest, shape->dims[axis]);
    return first_loop;
}

static inline int64_t row_length(const struct shape *shape)
{
    return shape->dims[shape->rank - 1];
}

static inline int64_t row_count(const struct shape *shape)
{
    return shape_product(shape, 0, shape->rank - 1);
}

/* The context of a job that needs nothing else. */
struct row_job {
    const struct kernel_call *call;
    struct blocks blocks;
};

/* ---- Sums ---- */

#define ROW_LANES 16

/*
 * Folds `term`, an expression in `i`, for i in [0, count) into `total`, which starts as the neutral
 * element of `combine`. The lanes are spelled out so that the order never depends on alignment.
 */
#define ROW_FOLD(total, combine, i, count, term)                                                   \
    do {                                                                                           \
        int64_t done = 0;                                                                          \
        if ((count) >= ROW_LANES) {                                                                \
            float lanes[ROW_LANES];                                                                \
            for (int lane = 0; lane < ROW_LANES; lane++)                                           \
                lanes[lane] = (total);                                                             \
            for (; done + ROW_LANES <= (count); done += ROW_LANES) {                               \
                _Pragma("omp simd") for (int lane = 0; lane < ROW_LANES; lane++)                   \
                {                                                                                  \
                    int64_t(i) = done + lane;                                                      \
                    lanes[lane] = combine(lanes[lane], term);                                      \
                }                                                                                  \
            }                                                                                      \
            for (int lane = 0; lane < 4; lane++)                                                   \
                lanes[lane] = combine(combine(lanes[lane], lanes[lane + 8]),                       \
                                      combine(lanes[lane + 4], lanes[lane + 12]));                 \
            (total) = combine(combine(lanes[0], lanes[2]), combine(lanes[1], lanes[3]));           \
        }                                                                                          \
        for (int64_t(i) = done; (i) < (count); (i)++)                                              \
            (total) = combine(total, term);                                                        \
    } while (0)

SIMD_INLINE float fold_sum(float a, float b)
{
    return a + b;
}

/* Passes over a NaN in `b`. */
SIMD_INLINE float fold_max(float a, float b)
{
    return b > a ? b : a;
}

SIMD_INLINE float row_max(const float *x, int64_t count)
{
    float max = -INFINITY;
    ROW_FOLD(max, fold_max, i, count, x[i]);
    return max;
}

SIMD_INLINE float row_sum(const float *x, int64_t count)
{
    float sum = 0;
    ROW_FOLD(sum, fold_sum, i, count, x[i]);
    return sum;
}

SIMD_INLINE float row_dot(const float *x, const float *y, int64_t count)
{
    float sum = 0;
    ROW_FOLD(sum, fold_sum, i, count, x[i] * y[i]);
    return sum;
}

#endif
