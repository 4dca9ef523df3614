/*
 * Moments in 8 bits, by the dynamic quantization of Dettmers et al., "8-bit Optimizers via
 * Block-wise Quantization" (2022). The place of a code's highest set bit is a power of ten, and the
 * bits below it choose among equal steps of that decade. So code k, from 2^e up to 2^(e+1), stands
 * for
 *
 *     10^e (0.1 + 0.9 (k + 0.5 - 2^e) / 2^e)
 *
 * and code 0 for 0. Both directions are arithmetic and selections, with no table, so they vectorise
 * on NEON too.
 */
#ifndef OPS_TRAINING_MOMENT_CODES_H
#define OPS_TRAINING_MOMENT_CODES_H

#include "base/vector_math.h"

/* The first moment gives its highest bit to the sign. */
#define LARGEST_SIGNED_CODE 127
#define LARGEST_CODE 255

/* `a` where the mask is all ones, and `b` where it is 0. A chain of ?: would become a tree of
 * paths. */
SIMD_INLINE float pick(int32_t mask, float a, float b)
{
    return float_from_bits((((uint32_t)mask) & (float_bits(a) ^ float_bits(b))) ^ float_bits(b));
}

/* A mask. Floats that are not negative are ordered as their bits are. */
SIMD_INLINE int32_t is_below(float value, float bound)
{
    return (int32_t)(float_bits(value) - float_bits(bound)) >> 31;
}

SIMD_INLINE int32_t has_bit(uint32_t bits, int bit)
{
    return (int32_t)(bits << (31 - bit)) >> 31;
}

/* As a float, 2k + 1 has the biased exponent 128 + e, and the place in the decade as its fraction.
 */
SIMD_INLINE float code_value(int32_t code)
{
    uint32_t bits = float_bits((float)(2 * code + 1));
    float place = float_from_bits((bits & 0x7fffff) | float_bits(1));
    float decade = pick(has_bit(bits, 23), 10, 1) * pick(has_bit(bits, 24), 100, 1) *
                   pick(has_bit(bits, 25), 1e4f, 1);
    return pick(has_bit(bits, 30), decade * (0.9f * place - 0.8f), 0);
}

/*
 * One of the two codes around `value`, which is not negative: the upper one with the chance that
 * its nearness gives, if `dither` is uniform in [0, 1).
 */
SIMD_INLINE int32_t value_code(float value, float dither, float largest)
{
    int32_t below_4 = is_below(value, 1e3f);
    float rest = value * pick(below_4, 1, 1e-4f);
    int32_t below_2 = is_below(rest, 10);
    rest *= pick(below_2, 1, 0.01f);
    int32_t below_1 = is_below(rest, 1);
    rest *= pick(below_1, 1, 0.1f);
    int32_t exponent = (~below_4 & 4) | (~below_2 & 2) | (~below_1 & 1);
    float steps = float_from_bits(float_bits(1 / 0.9f) + ((uint32_t)exponent << 23));
    float place =
        pick(is_below(value, 0.55f), value * (1 / 0.55f), steps * (rest + 0.8f) - 0.5f) + dither;
    return (int32_t)(place < largest ? place : largest); /* which a NaN gets too */
}

#endif
