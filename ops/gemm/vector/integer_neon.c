/* Integer kernels for an ARM core without SDOT, such as a Pi 4's: see integer_kernels.h. */
#include "ops/gemm/vector/integer_kernels.h"

#if defined(__aarch64__)
#include "ops/gemm/vector/integer_neon.h"

#define CODED_ROWS 4
#define CODED_VECTORS 4

/* Two products fit 16 bits, since an input is never -128. */
VECTOR_INLINE ints dot_add(ints sum, ints weights, const int8_t *quads, int step)
{
    int32_t quad;
    memcpy(&quad, quads + 4 * (size_t)step, sizeof quad);
    int8x16_t codes = (int8x16_t)weights, inputs = (int8x16_t)vdupq_n_s32(quad);
    int16x8_t pairs =
        vpaddq_s16(vmull_s8(vget_low_s8(codes), vget_low_s8(inputs)), vmull_high_s8(codes, inputs));
    /* In order, as in BY_LANE(). */
    __asm__ volatile("sadalp %0.4s, %1.8h" : "+w"(sum) : "w"(pairs));
    return sum;
}

VECTOR_INLINE int16x8_t pair_dots(int8x16_t codes, int8x16_t inputs)
{
    return vmlal_high_s8(vmull_s8(vget_low_s8(codes), vget_low_s8(inputs)), codes, inputs);
}

VECTOR_INLINE ints group_dots(bytes16 low, bytes16 high, const int8_t *x)
{
    return vpadalq_s16(vpaddlq_s16(pair_dots((int8x16_t)low, vld1q_s8(x))),
                       pair_dots((int8x16_t)high, vld1q_s8(x + 16)));
}

#include "ops/gemm/vector/integer_tiles.h"

const struct integer_kernels integer_kernels_baseline = INTEGER_KERNELS("NEON");
#endif
