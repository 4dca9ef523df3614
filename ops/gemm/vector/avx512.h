/* Vectors for AVX-512, with the primitives that lanes.h lists. */
#ifndef OPS_GEMM_VECTOR_AVX512_H
#define OPS_GEMM_VECTOR_AVX512_H

#include "ops/gemm/vector/lanes.h"

#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,f16c,avx512f,avx512dq,avx512vl")))
#define LANES 16

typedef float floats __attribute__((vector_size(4 * LANES)));

struct LOOSE loose_floats {
    floats lanes;
};

VECTOR_INLINE float half_at(const uint8_t bytes[2])
{
    return _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(bytes[0] | bytes[1] << 8)));
}

VECTOR_INLINE floats load_halves(const void *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

VECTOR_INLINE floats load_bfloats(const void *from)
{
    return (floats)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)), 16);
}

VECTOR_INLINE floats widen(bytes16 codes, int part)
{
    (void)part;
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32((__m128i)codes));
}

VECTOR_INLINE bytes16 look_up(bytes16 table, bytes16 indices)
{
    return (bytes16)_mm_shuffle_epi8((__m128i)table, (__m128i)indices);
}

VECTOR_INLINE floats load_quads(const float *from, int64_t step)
{
    __m512 quads = _mm512_castps128_ps512(_mm_loadu_ps(from));
    quads = _mm512_insertf32x4(quads, _mm_loadu_ps(from + step), 1);
    quads = _mm512_insertf32x4(quads, _mm_loadu_ps(from + 2 * step), 2);
    return _mm512_insertf32x4(quads, _mm_loadu_ps(from + 3 * step), 3);
}

VECTOR_INLINE floats zip_low(floats a, floats b)
{
    return _mm512_unpacklo_ps(a, b);
}

VECTOR_INLINE floats zip_high(floats a, floats b)
{
    return _mm512_unpackhi_ps(a, b);
}

VECTOR_INLINE floats load_part(const float *from, int64_t count)
{
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}

VECTOR_INLINE void store_part(float *to, floats vector, int64_t count)
{
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), vector);
}

/* With the intrinsic, GCC moves the sums between registers, and some to memory. */
VECTOR_INLINE floats multiply_add(floats sum, floats weights, const float *quad, int step)
{
    floats factor = _mm512_set1_ps(quad[step]);
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(factor));
    return sum;
}

VECTOR_INLINE floats multiply_add_one(floats sum, floats weights, const float *factor)
{
    return multiply_add(sum, weights, factor, 0);
}

/* The second operand wins if it is NaN. */
VECTOR_INLINE floats clamp_floats(floats x, struct clamp clamp)
{
    return _mm512_min_ps(_mm512_set1_ps(clamp.high), _mm512_max_ps(_mm512_set1_ps(clamp.low), x));
}

#endif
