/* Integer kernels for any other processor, in plain loops: see integer_kernels.h. */
#include "ops/gemm/vector/integer_kernels.h"

#if !defined(__aarch64__)
#include "ops/gemm/vector/portable.h"

#define CODED_ROWS 4
#define CODED_VECTORS 2
#define WEIGHT_LEVELS 127
#define WEIGHT_OFFSET 0

typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef int8_t codes16 __attribute__((vector_size(16)));

VECTOR_INLINE ints larger(ints a, ints b)
{
    return (a & (a > b)) | (b & ~(a > b));
}

VECTOR_INLINE int32_t largest_lane(ints x)
{
    return MAX(MAX(x[0], x[1]), MAX(x[2], x[3]));
}

VECTOR_INLINE int32_t lane_sum(ints x)
{
    return x[0] + x[1] + x[2] + x[3];
}

/* The sum has no bits left for a fraction. Only the last byte of each lane is used. */
VECTOR_INLINE ints rounded(floats x)
{
    return (ints)(x + 12582912.0F) & 255;
}

APART static ints narrow(const ints parts[4])
{
    bytes16 codes = {0};
    for (int i = 0; i < 16; i++)
        codes[i] = (uint8_t)parts[i / 4][i % 4];
    return (ints)codes;
}

APART UNCHECKED static ints dot_add(ints sum, ints weights, const int8_t *quads, int step)
{
    for (int i = 0; i < 16; i++)
        sum[i / 4] += ((codes16)weights)[i] * quads[4 * step + i % 4];
    return sum;
}

APART static ints group_dots(bytes16 low, bytes16 high, const int8_t *x)
{
    int32_t sum = 0;
    for (int i = 0; i < 16; i++)
        sum += ((codes16)low)[i] * x[i] + ((codes16)high)[i] * x[16 + i];
    return (ints){sum};
}

#include "ops/gemm/vector/integer_tiles.h"

const struct integer_kernels integer_kernels_baseline = INTEGER_KERNELS("plain loops");
#endif
