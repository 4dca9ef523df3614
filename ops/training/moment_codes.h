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

#include "base/inline.h"

#include <stdint.h>

/* The first moment gives its highest bit to the sign. */
#define LARGEST_SIGNED_CODE 127
#define LARGEST_CODE 255

SIMD_INLINE float code_value(int32_t code)
{
    float place = (float)code + 0.5f, decade = 1;
    decade *= place >= 16 ? 1e4f : 1;
    place *= place >= 16 ? 0.0625f : 1;
    decade *= place >= 4 ? 100 : 1.0f;
    place *= place >= 4 ? 0.25f : 1;
    decade *= place >= 2 ? 10 : 1.0f;
    place *= place >= 2 ? 0.5f : 1;
    return code == 0 ? 0 : decade * (0.9f * place - 0.8f);
}

/*
 * One of the two codes around `value`, which is not negative: the upper one with the chance that
 * its nearness gives, if `dither` is uniform in [0, 1).
 */
SIMD_INLINE int32_t value_code(float value, float dither, float largest)
{
    float rest = value, steps = 1;
    steps *= rest >= 1e3f ? 16 : 1.0f;
    rest *= rest >= 1e3f ? 1e-4f : 1;
    steps *= rest >= 10 ? 4 : 1.0f;
    rest *= rest >= 10 ? 0.01f : 1;
    steps *= rest >= 1 ? 2 : 1.0f;
    rest *= rest >= 1 ? 0.1f : 1;
    float place = steps * (rest + 0.8f) * (1 / 0.9f) - 0.5f;
    place = (value < 0.55f ? value * (1 / 0.55f) : place) + dither;
    return (int32_t)(place < largest ? place : largest); /* which a NaN gets too */
}

#endif
