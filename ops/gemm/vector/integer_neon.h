/* What the integer kernels for ARM share, with SDOT and without. */
#ifndef OPS_GEMM_VECTOR_INTEGER_NEON_H
#define OPS_GEMM_VECTOR_INTEGER_NEON_H

#include "ops/gemm/vector/neon.h"

#define WEIGHT_LEVELS 127
#define WEIGHT_OFFSET 0

typedef int32x4_t ints;

VECTOR_INLINE ints larger(ints a, ints b)
{
    return vmaxq_s32(a, b);
}

VECTOR_INLINE int32_t largest_lane(ints x)
{
    return vmaxvq_s32(x);
}

VECTOR_INLINE int32_t lane_sum(ints x)
{
    return vaddvq_s32(x);
}

VECTOR_INLINE ints rounded(floats x)
{
    return vcvtnq_s32_f32(x);
}

VECTOR_INLINE ints narrow(const ints parts[4])
{
    return (ints)vuzp1q_s8((int8x16_t)vuzp1q_s16((int16x8_t)parts[0], (int16x8_t)parts[1]),
                           (int8x16_t)vuzp1q_s16((int16x8_t)parts[2], (int16x8_t)parts[3]));
}

#endif
