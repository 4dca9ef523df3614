/* The weights' kernels for AVX2: see kernels.h. Every processor that has it has F16C too. */
#include "ops/weights/vector/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,f16c")))
#define LANES 8
#define TILE_ROWS 6
#define TILE_VECTORS 2

typedef float floats __attribute__((vector_size(4 * LANES)));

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

#include "ops/weights/vector/decoders.h"
#include "ops/weights/vector/panels.h"

const struct weight_kernels weight_kernels_avx2 = {decode, dot, transpose, multiply, finish};
#endif
