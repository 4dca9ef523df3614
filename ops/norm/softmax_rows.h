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

/* Masks come in long runs, so a condition is read a word at a time. */
#define CONDITION_WORD 8
#define ALL_TRUE UINT64_C(0x0101010101010101)

SIMD_INLINE uint64_t condition_word(const uint8_t *condition)
{
    uint64_t word;
    memcpy(&word, condition, sizeof word);
    return word;
}

SIMD_INLINE bool fills_all(struct softmax_attributes softmax, const uint8_t *condition,
                           int64_t count)
{
    int64_t i = 0;
    while (i + CONDITION_WORD <= count &&
           condition_word(condition + i) == (softmax.fills_if ? ALL_TRUE : 0))
        i += CONDITION_WORD;
    while (i < count && (condition[i] != 0) == softmax.fills_if)
        i++;
    return i == count;
}

/* Puts `fill` where the condition, which may be NULL, says so. */
SIMD_INLINE void fill_row(struct softmax_attributes softmax, const uint8_t *condition, float *x,
                          int64_t count)
{
    uint64_t filled = softmax.fills_if ? ALL_TRUE : 0;
    int64_t first = 0;
    for (; condition && first + CONDITION_WORD <= count; first += CONDITION_WORD) {
        uint64_t word = condition_word(condition + first);
        if (word == filled) {
            for (int64_t i = first; i < first + CONDITION_WORD; i++)
                x[i] = softmax.fill;
        } else if (word != (filled ^ ALL_TRUE)) {
            for (int64_t i = first; i < first + CONDITION_WORD; i++)
                x[i] = (condition[i] != 0) == softmax.fills_if ? softmax.fill : x[i];
        }
    }
    for (int64_t i = first; condition && i < count; i++)
        x[i] = (condition[i] != 0) == softmax.fills_if ? softmax.fill : x[i];
}

/* y is x scaled, but `fill` where the condition says so. The two may be one row. */
SIMD_INLINE void scale_row(struct softmax_attributes softmax, const uint8_t *condition,
                           const float *x, float *y, int64_t count)
{
    if (softmax.scale != 1 || x != y) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            y[i] = x[i] * softmax.scale;
    }
    fill_row(softmax, condition, y, count);
}

/*
 * For scores that are scaled already. Leaves their softmax in x, but for a factor, which it
 * returns.
 */
SIMD_INLINE float exponentiate_row(struct softmax_attributes softmax, struct mask_row mask,
                                   float *x, int64_t count)
{
    fill_row(softmax, mask.condition, x, count);
    float max = -INFINITY, sum = 0;
    if (mask.added)
        ROW_FOLD(max, fold_max, i, count, x[i] += mask.added[i]);
    else
        max = row_max(x, count);
    float shift = max == -INFINITY ? 0 : max;
    ROW_FOLD(sum, fold_sum, i, count, x[i] = vector_exp(x[i] - shift));
    if (softmax.hides_nan && isnan(sum)) {
        memset(x, 0, (size_t)count * sizeof *x);
        return 0;
    }
    return sum == 0 ? 1 : 1 / sum;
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
