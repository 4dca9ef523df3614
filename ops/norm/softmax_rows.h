/* Softmax and its gradient on one row of scores, for that operator and for attention. */
#ifndef OPS_NORM_SOFTMAX_ROWS_H
#define OPS_NORM_SOFTMAX_ROWS_H

#include "base/vector_math.h"
#include "ops/norm/norm.h"
#include "ops/rows.h"

struct softmax_attributes {
    float scale, fill;
    bool logarithm, fills_if, hides_nan;
    bool is_plain; /* nothing is done to the scores first */
};

static inline struct softmax_attributes softmax_of(const struct masking *masking)
{
    return (struct softmax_attributes){masking->scale, masking->fill, .fills_if = masking->fills_if,
                                       .hides_nan = masking->hides_nan,
                                       .is_plain = masking->scale == 1 && !masking->condition &&
                                                   !masking->added};
}

/* Either may be NULL. */
struct mask_row {
    const uint8_t *condition;
    const float *added;
};

/* y is x scaled, but `fill` where the condition says so. The two may be one row. */
SIMD_INLINE void scale_row(struct softmax_attributes softmax, const uint8_t *condition,
                           const float *x, float *y, int64_t count)
{
    if (condition) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++) {
            float scaled = x[i] * softmax.scale;
            y[i] = (condition[i] != 0) == softmax.fills_if ? softmax.fill : scaled;
        }
    } else if (softmax.scale != 1 || x != y) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            y[i] = x[i] * softmax.scale;
    }
}

SIMD_INLINE void normalize_row(const float *x, float *y, int64_t count, bool logarithm)
{
    float max = row_max(x, count), shift = max == -INFINITY ? 0 : max;
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        y[i] = vector_exp(x[i] - shift);
    float sum = row_sum(y, count);
    sum = sum == 0 ? 1 : sum;
    if (logarithm) {
        float log_sum = logf(sum);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            y[i] = x[i] - shift - log_sum;
    } else {
        float scale = 1 / sum;
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            y[i] *= scale;
    }
}

/* x and y may be one row, except for the logarithm. */
SIMD_INLINE void softmax_row(struct softmax_attributes softmax, struct mask_row mask,
                             const float *x, float *y, int64_t count)
{
    if (!softmax.is_plain)
        scale_row(softmax, mask.condition, x, y, count);
    if (mask.added) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            y[i] += mask.added[i];
    }
    normalize_row(softmax.is_plain ? x : y, y, count, softmax.logarithm);
    /* One NaN reaches the whole row through its sum. */
    if (softmax.hides_nan && isnan(y[0]))
        memset(y, 0, (size_t)count * sizeof *y);
}

/* dy and dx may be one row. */
SIMD_INLINE void softmax_gradient_row(struct softmax_attributes softmax, const uint8_t *condition,
                                      const float *y, const float *dy, float *dx, int64_t count)
{
    if (softmax.logarithm) {
        float sum = row_sum(dy, count);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            dx[i] = dy[i] - vector_exp(y[i]) * sum;
    } else {
        float dot = row_dot(y, dy, count);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            dx[i] = y[i] * (dy[i] - dot);
    }
    softmax.fill = 0;
    scale_row(softmax, condition, dx, dx, count);
}

#endif
