/* Vectors for AVX2, with the primitives that lanes.h lists. */
#ifndef OPS_GEMM_VECTOR_AVX2_H
#define OPS_GEMM_VECTOR_AVX2_H

#include "ops/gemm/vector/lanes.h"

#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,f16c")))
#define LANES 8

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
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

VECTOR_INLINE floats load_bfloats(const void *from)
{
    return (floats)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(from)), 16);
}

VECTOR_INLINE floats widen(bytes16 codes, int part)
{
    __m128i bytes = (__m128i)codes;
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(part ? _mm_srli_si128(bytes, 8) : bytes));
}

VECTOR_INLINE bytes16 look_up(bytes16 table, bytes16 indices)
{
    return (bytes16)_mm_shuffle_epi8((__m128i)table, (__m128i)indices);
}

VECTOR_INLINE floats load_quads(const float *from, int64_t step)
{
    return _mm256_loadu2_m128(from + step, from);
}

VECTOR_INLINE floats zip_low(floats a, floats b)
{
    return _mm256_unpacklo_ps(a, b);
}

VECTOR_INLINE floats zip_high(floats a, floats b)
{
    return _mm256_unpackhi_ps(a, b);
}

VECTOR_INLINE __m256i first_lanes(int64_t count)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/*
 * AMD's manual lets a masked lane fault, and under QEMU 7 it does. So near the end of a page, a
 * part goes through the last lanes of the vector that ends with it.
 */
#define ends_page(address) __builtin_expect((uintptr_t)(address) % 4096 > 4096 - sizeof(floats), 0)

/* Lane i gets lane i + `by`, and the first follow the last. */
VECTOR_INLINE floats rotated(floats x, int64_t by)
{
    return _mm256_permutevar8x32_ps(
        x, _mm256_add_epi32(_mm256_set1_epi32((int)by), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)));
}

VECTOR_INLINE floats load_part(const float *from, int64_t count)
{
    int64_t rest = LANES - count;
    if (ends_page(from))
        return rotated(_mm256_maskload_ps(from - rest, ~first_lanes(rest)), rest);
    return _mm256_maskload_ps(from, first_lanes(count));
}

/* A masked store is slow on AMD's cores. */
VECTOR_INLINE void store_part(float *to, floats vector, int64_t count)
{
    if (count == LANES)
        _mm256_storeu_ps(to, vector);
    else if (ends_page(to))
        _mm256_maskstore_ps(to + count - LANES, ~first_lanes(LANES - count),
                            rotated(vector, count));
    else
        _mm256_maskstore_ps(to, first_lanes(count), vector);
}

/* With the intrinsic, GCC moves the sums between registers, and some to memory. */
VECTOR_INLINE floats multiply_add(floats sum, floats weights, const float *quad, int step)
{
    floats factor = _mm256_set1_ps(quad[step]);
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(factor));
    return sum;
}

VECTOR_INLINE floats multiply_add_one(floats sum, floats weights, const float *factor)
{
    return multiply_add(sum, weights, factor, 0);
}

/* The second operand wins if it is NaN. */
VECTOR_INLINE floats clamp_floats(floats x, struct clamp clamp)
{
    return _mm256_min_ps(_mm256_set1_ps(clamp.high), _mm256_max_ps(_mm256_set1_ps(clamp.low), x));
}

#endif
