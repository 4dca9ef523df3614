/* Vectors for any other processor, with the primitives that lanes.h lists. */
#ifndef OPS_GEMM_VECTOR_PORTABLE_H
#define OPS_GEMM_VECTOR_PORTABLE_H

#include "ops/gemm/vector/lanes.h"

#include "graph/types/half.h"

#include <string.h>

#define TARGET
#define LANES 4

typedef float floats __attribute__((vector_size(4 * LANES)));

struct LOOSE loose_floats {
    floats lanes;
};

/* Inlined for every type and group, these would take much room. */
#define APART __attribute__((noinline, unused))

APART static float half_at(const uint8_t bytes[2])
{
    return from_half((uint16_t)(bytes[0] | bytes[1] << 8));
}

APART static floats load_halves(const uint8_t *from)
{
    return (floats){half_at(from), half_at(from + 2), half_at(from + 4), half_at(from + 6)};
}

static inline floats load_bfloats(const uint8_t *from)
{
    uint16_t bits[LANES];
    memcpy(bits, from, sizeof bits);
    return (floats){from_bfloat(bits[0]), from_bfloat(bits[1]), from_bfloat(bits[2]),
                    from_bfloat(bits[3])};
}

/* Each lane gets the part's four bytes, and keeps one of them. */
APART static floats widen(bytes16 codes, int part)
{
    typedef int32_t integers __attribute__((vector_size(16)));
    typedef uint32_t words __attribute__((vector_size(16)));
    uint32_t word = ((words)codes)[part];
    words raised = {word << 24, word << 16, word << 8, word};
    return __builtin_convertvector((integers)raised >> 24, floats);
}

APART static bytes16 look_up(bytes16 table, bytes16 indices)
{
    bytes16 found = {0};
    for (int i = 0; i < 16; i++)
        found[i] = table[indices[i]];
    return found;
}

static inline floats load_quads(const float *from, int64_t step)
{
    (void)step;
    return (floats){from[0], from[1], from[2], from[3]};
}

static inline floats zip_low(floats a, floats b)
{
    return (floats){a[0], b[0], a[1], b[1]};
}

static inline floats zip_high(floats a, floats b)
{
    return (floats){a[2], b[2], a[3], b[3]};
}

APART static floats load_part(const float *from, int64_t count)
{
    return (floats){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0,
                    count > 3 ? from[3] : 0};
}

APART static void store_part(float *to, floats vector, int64_t count)
{
    to[0] = vector[0];
    if (count > 1)
        to[1] = vector[1];
    if (count > 2)
        to[2] = vector[2];
    if (count > 3)
        to[3] = vector[3];
}

VECTOR_INLINE floats multiply_add(floats sum, floats weights, const float *quad, int step)
{
    return sum + weights * quad[step];
}

VECTOR_INLINE floats multiply_add_one(floats sum, floats weights, const float *factor)
{
    return multiply_add(sum, weights, factor, 0);
}

APART static floats clamp_floats(floats x, struct clamp clamp)
{
    return (floats){clamped(x[0], clamp), clamped(x[1], clamp), clamped(x[2], clamp),
                    clamped(x[3], clamp)};
}

#endif
