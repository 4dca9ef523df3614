/* Vectors for NEON, with the primitives that lanes.h lists. */
#ifndef OPS_GEMM_VECTOR_NEON_H
#define OPS_GEMM_VECTOR_NEON_H

#include "ops/gemm/vector/lanes.h"

#include <arm_neon.h>
#include <string.h>

#define TARGET
#define LANES 4

typedef float32x4_t floats;

struct LOOSE loose_floats {
    floats lanes;
};

VECTOR_INLINE float half_at(const uint8_t bytes[2])
{
    __fp16 half;
    memcpy(&half, bytes, sizeof half);
    return half;
}

VECTOR_INLINE floats load_halves(const void *from)
{
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

VECTOR_INLINE floats load_bfloats(const void *from)
{
    return vreinterpretq_f32_u32(vshll_n_u16(vreinterpret_u16_u8(vld1_u8(from)), 16));
}

VECTOR_INLINE floats widen(bytes16 codes, int part)
{
    int8x16_t bytes = (int8x16_t)codes;
    int16x8_t shorts = part / 2 ? vmovl_high_s8(bytes) : vmovl_s8(vget_low_s8(bytes));
    return vcvtq_f32_s32(part % 2 ? vmovl_high_s16(shorts) : vmovl_s16(vget_low_s16(shorts)));
}

VECTOR_INLINE bytes16 look_up(bytes16 table, bytes16 indices)
{
    return (bytes16)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices);
}

VECTOR_INLINE floats load_quads(const float *from, int64_t step)
{
    (void)step;
    return vld1q_f32(from);
}

VECTOR_INLINE floats zip_low(floats a, floats b)
{
    return vzip1q_f32(a, b);
}

VECTOR_INLINE floats zip_high(floats a, floats b)
{
    return vzip2q_f32(a, b);
}

VECTOR_INLINE floats load_part(const float *from, int64_t count)
{
    return (floats){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0,
                    count > 3 ? from[3] : 0};
}

VECTOR_INLINE void store_part(float *to, floats vector, int64_t count)
{
    to[0] = vector[0];
    if (count > 1)
        to[1] = vector[1];
    if (count > 2)
        to[2] = vector[2];
    if (count > 3)
        to[3] = vector[3];
}

/*
 * An instruction by one lane of `factors`, which it needs as a literal. These stay in the order in
 * which they are written: left to itself, GCC interleaves the steps and runs out of registers.
 */
#define BY_LANE(text, sum, weights, factors, lane)                                                 \
    do {                                                                                           \
        if ((lane) == 0)                                                                           \
            __asm__ volatile(text "[0]" : "+w"(sum) : "w"(weights), "w"(factors));                 \
        else if ((lane) == 1)                                                                      \
            __asm__ volatile(text "[1]" : "+w"(sum) : "w"(weights), "w"(factors));                 \
        else if ((lane) == 2)                                                                      \
            __asm__ volatile(text "[2]" : "+w"(sum) : "w"(weights), "w"(factors));                 \
        else                                                                                       \
            __asm__ volatile(text "[3]" : "+w"(sum) : "w"(weights), "w"(factors));                 \
    } while (0)

/* One load serves four steps. */
VECTOR_INLINE floats multiply_add(floats sum, floats weights, const float *quad, int step)
{
    floats factors = vld1q_f32(quad);
    BY_LANE("fmla %0.4s, %1.4s, %2.s", sum, weights, factors, step);
    return sum;
}

VECTOR_INLINE floats multiply_add_one(floats sum, floats weights, const float *factor)
{
    float loaded = *factor;
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(weights), "w"(loaded));
    return sum;
}

VECTOR_INLINE floats clamp_floats(floats x, struct clamp clamp)
{
    return vminq_f32(vmaxq_f32(x, vdupq_n_f32(clamp.low)), vdupq_n_f32(clamp.high));
}

#endif
