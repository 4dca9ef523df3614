/* The weights' kernels for NEON, which is the baseline on ARM: see kernels.h. */
#include "ops/weights/vector/kernels.h"

#if defined(__aarch64__)
#include <arm_neon.h>
#include <string.h>

#define TARGET
#define LANES 4
#define TILE_ROWS 5 /* with six, the compiler runs out of registers */
#define TILE_VECTORS 4

typedef float32x4_t floats;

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

#include "ops/weights/vector/decoders.h"
#include "ops/weights/vector/panels.h"

const struct weight_kernels weight_kernels_baseline = {decode, dot, transpose, multiply, finish};
#endif
