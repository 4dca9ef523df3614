/*
 * Elementary functions without branches or calls, so that a plain loop over them vectorises. Each
 * is within a few units in the last place, and treats infinities and NaN as libm does. Results that
 * would be subnormal are 0, since arithmetic on subnormals is slow.
 */
#ifndef BASE_VECTOR_MATH_H
#define BASE_VECTOR_MATH_H

#include "base/inline.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* ln 2 in two parts, the first short enough that its product with an exponent is exact. */
#define LN2_HIGH 0.693145751953125f
#define LN2_LOW 1.42860682e-6f

SIMD_INLINE uint32_t float_bits(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

SIMD_INLINE float float_from_bits(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* Writes e^x as 2 * half_scale * (1 + result), for x in [-86.5, 89]. */
SIMD_INLINE float exp_split(float x, float *half_scale)
{
    const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the low bits */
    float shifted = x * (float)M_LOG2E + rounder;
    float n = shifted - rounder;
    float r = x - n * LN2_HIGH - n * LN2_LOW;
    *half_scale = float_from_bits((float_bits(shifted) + 126) << 23);
    float tail = 1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040));
    return r + r * r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * tail)));
}

SIMD_INLINE float vector_exp(float x)
{
    float half_scale, bounded = x > 89 ? 89 : x;
    float fraction = exp_split(bounded < -86.5f ? -86.5f : bounded, &half_scale);
    float result = (2 + 2 * fraction) * half_scale;
    return x < -86.5f ? 0 : result;
}

/* e^x - 1, for x up to 88. */
SIMD_INLINE float vector_expm1(float x)
{
    float half_scale, fraction = exp_split(x < -20 ? -20 : x, &half_scale);
    return 2 * half_scale * fraction + (2 * half_scale - 1);
}

/* With x = m * 2^n and m near 1, ln m is twice the series for artanh((m - 1) / (m + 1)). */
SIMD_INLINE float vector_log(float x)
{
    bool subnormal = x < FLT_MIN;
    uint32_t bits = float_bits(x * (subnormal ? 0x1p23f : 1));
    uint32_t exponent = (bits - float_bits((float)M_SQRT1_2)) & 0xff800000u;
    float m = float_from_bits(bits - exponent);
    float n = (float)(int32_t)exponent * 0x1p-23f - (subnormal ? 23.0f : 0.0f);
    float s = (m - 1) / (m + 1), q = s * s;
    float series = 2 * s + s * q * (2.0f / 3 + q * (2.0f / 5 + q * (2.0f / 7 + q * (2.0f / 9))));
    float result = n * LN2_HIGH + (n * LN2_LOW + series);
    result = x < INFINITY ? result : x;
    result = x == 0 ? -INFINITY : result;
    return x < 0 ? NAN : result;
}

/* ln(1 + x), for finite x. The ratio undoes the rounding of the sum. */
SIMD_INLINE float vector_log1p(float x)
{
    float sum = 1 + x, result = vector_log(sum) * (x / (sum - 1));
    return sum == 1 ? x : result;
}

/*
 * SiLU spends its time here, so e^-x has a shorter form of its own: 2^n times a minimax polynomial
 * that is within 1e-7 of e^r. From -89 on 2^n is infinite, and the result 0.
 */
SIMD_INLINE float vector_sigmoid(float x)
{
    const float rounder = 0x1.8p23f + 127; /* the low bits of the sum are the exponent of 2^n */
    float bounded = x < -87 ? -89 : x;
    bounded = bounded > 87 ? 87 : bounded;
    float shifted = rounder - bounded * (float)M_LOG2E, n = shifted - rounder;
    float s = bounded + n * LN2_HIGH + n * LN2_LOW; /* -r */
    float tail = 0.166676366f - s * (0.0418979754f - s * 0.00829030611f);
    float fraction = 1 - s * (0.999999707f - s * (0.499991492f - s * tail));
    return 1 / (1 + fraction * float_from_bits(float_bits(shifted) << 23));
}

/* ln(1 + e^x). */
SIMD_INLINE float vector_softplus(float x)
{
    return (x > 0 ? x : 0) + vector_log1p(vector_exp(-fabsf(x)));
}

SIMD_INLINE float vector_tanh(float x)
{
    float size = fabsf(x), grown = vector_expm1(size > 10 ? 20 : 2 * size);
    return copysignf(grown / (grown + 2), x);
}

/* The Taylor series near 0, and elsewhere formula 7.1.26 of Abramowitz and Stegun. */
SIMD_INLINE float vector_erf(float x)
{
    float q = x * x, t = 1 / (1 + 0.3275911f * fabsf(x));
    float tail = -1.0f / 42 + q * (1.0f / 216 - q * (1.0f / 1320));
    float near = (float)M_2_SQRTPI * x * (1 + q * (-1.0f / 3 + q * (0.1f + q * tail)));
    float high = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
    float far = 1 - t * (0.254829592f + t * (-0.284496736f + t * high)) * vector_exp(-q);
    return q < 0.25f ? near : copysignf(far, x);
}

#endif
