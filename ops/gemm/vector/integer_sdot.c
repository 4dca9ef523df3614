/* Integer kernels for an ARM core with SDOT, such as a Pi 5's or an Orin's: see integer_kernels.h.
 */
#include "ops/gemm/vector/integer_kernels.h"

#if defined(__aarch64__)
#include "ops/gemm/vector/integer_neon.h"

/* Only the assembler needs to know, since every use of the instruction is written out. */
#if !defined(__ARM_FEATURE_DOTPROD)
__asm__(".arch armv8.2-a+dotprod");
#endif

#define CODED_ROWS 5
#define CODED_VECTORS 4

/* One load serves four steps. */
VECTOR_INLINE ints dot_add(ints sum, ints weights, const int8_t *quads, int step)
{
    int8x16_t inputs = vld1q_s8(quads);
    BY_LANE("sdot %0.4s, %1.16b, %2.4b", sum, weights, inputs, step);
    return sum;
}

VECTOR_INLINE ints group_dots(bytes16 low, bytes16 high, const int8_t *x)
{
    ints sum = {0};
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(low), "w"(vld1q_s8(x)));
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(high), "w"(vld1q_s8(x + 16)));
    return sum;
}

#include "ops/gemm/vector/integer_tiles.h"

const struct integer_kernels integer_kernels_sdot = INTEGER_KERNELS("SDOT");
#endif
