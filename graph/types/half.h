/* The two 16-bit floats, one element at a time. Both round to nearest even. */
#ifndef GRAPH_TYPES_HALF_H
#define GRAPH_TYPES_HALF_H

#include "base/sizes.h"

#include <math.h>

union float_or_bits {
    float number;
    uint32_t bits;
};

/* Moved into a float's fields, a half is 2^112 too small, whether it is normal or not. */
static inline float from_half(uint16_t half)
{
    union float_or_bits result = {.bits = (uint32_t)(half & 0x7fff) << 13};
    result.number *= 0x1p112f;
    result.bits |= (half & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
    result.bits |= (uint32_t)(half & 0x8000) << 16;
    return result.number;
}

/* Drops the low `dropped` bits, rounding to nearest even. */
static inline uint32_t round_off(uint32_t bits, int dropped)
{
    return (bits + (UINT32_C(1) << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static inline uint16_t to_half(float number)
{
    uint32_t sign = signbit(number) ? 0x8000 : 0;
    union float_or_bits magnitude = {fabsf(number)};
    if (isnan(number))
        return (uint16_t)(sign | 0x7e00);
    if (magnitude.number < 0x1p-14f)
        return (uint16_t)(sign | (uint32_t)lrintf(magnitude.number * 0x1p24f));
    uint32_t rounded = round_off(magnitude.bits - (UINT32_C(112) << 23), 13);
    return (uint16_t)(sign | MIN(rounded, 0x7c00));
}

static inline float from_bfloat(uint16_t bfloat)
{
    return (union float_or_bits){.bits = (uint32_t)bfloat << 16}.number;
}

static inline uint16_t to_bfloat(float number)
{
    return isnan(number) ? 0x7fc0 : (uint16_t)round_off((union float_or_bits){number}.bits, 16);
}

#endif
