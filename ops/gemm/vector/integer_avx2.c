/* Integer kernels for AVX2: see integer_kernels.h. */
#include "ops/gemm/vector/integer_kernels.h"

#if defined(__x86_64__)
#include "ops/gemm/vector/avx2.h"

#include <string.h>

#define CODED_ROWS 4
#define CODED_VECTORS 2

/* Two products are summed in 16 bits, so weights have seven. */
#define WEIGHT_LEVELS 63
#define WEIGHT_OFFSET 64

typedef int32_t ints __attribute__((vector_size(4 * LANES)));

VECTOR_INLINE ints larger(ints a, ints b)
{
    return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

VECTOR_INLINE ints rounded(floats x)
{
    return (ints)_mm256_cvtps_epi32(x);
}

/* Packing works within each 128 bits, and so leaves the quads out of order. */
VECTOR_INLINE ints narrow(const ints parts[4])
{
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)parts[0], (__m256i)parts[1]),
                                       _mm256_packs_epi32((__m256i)parts[2], (__m256i)parts[3]));
    return (ints)_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

VECTOR_INLINE __m256i quad_at(const int8_t *quads, int step)
{
    int32_t quad;
    memcpy(&quad, quads + 4 * (size_t)step, sizeof quad);
    return _mm256_set1_epi32(quad);
}

VECTOR_INLINE int32_t largest_lane(ints x)
{
    x = larger(x, (ints)_mm256_permute2x128_si256((__m256i)x, (__m256i)x, 1));
    x = larger(x, (ints)_mm256_shuffle_epi32((__m256i)x, 0x4e));
    return larger(x, (ints)_mm256_shuffle_epi32((__m256i)x, 0xb1))[0];
}

VECTOR_INLINE int32_t lane_sum(ints x)
{
    x += (ints)_mm256_permute2x128_si256((__m256i)x, (__m256i)x, 1);
    x += (ints)_mm256_shuffle_epi32((__m256i)x, 0x4e);
    return (x + (ints)_mm256_shuffle_epi32((__m256i)x, 0xb1))[0];
}

VECTOR_INLINE ints quad_dots(__m256i unsigned_codes, __m256i codes)
{
    return (ints)_mm256_madd_epi16(_mm256_maddubs_epi16(unsigned_codes, codes),
                                   _mm256_set1_epi16(1));
}

/* The empty statement stops GCC from putting the additions off, and running out of registers. */
VECTOR_INLINE ints dot_add(ints sum, ints weights, const int8_t *quads, int step)
{
    sum += quad_dots((__m256i)weights, quad_at(quads, step));
    __asm__ volatile("" : "+x"(sum));
    return sum;
}

/* The codes give their signs to x. */
VECTOR_INLINE ints group_dots(bytes16 low, bytes16 high, const int8_t *x)
{
    __m256i codes = _mm256_set_m128i((__m128i)high, (__m128i)low);
    return quad_dots(_mm256_abs_epi8(codes), _mm256_sign_epi8((__m256i)load_floats(x), codes));
}

#include "ops/gemm/vector/integer_tiles.h"

const struct integer_kernels integer_kernels_avx2 = INTEGER_KERNELS("AVX2");
#endif
