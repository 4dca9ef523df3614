/* Integer kernels for AVX-512 with VNNI: see integer_kernels.h. */
#include "ops/gemm/vector/integer_kernels.h"

#if defined(__x86_64__)
#include "ops/gemm/vector/avx512.h"

#include <string.h>

#undef TARGET
#define TARGET                                                                                     \
    __attribute__((target("avx2,fma,f16c,avx512f,avx512dq,avx512vl,avx512bw,avx512vnni")))

#define CODED_ROWS 12
#define CODED_VECTORS 2
#define WEIGHT_LEVELS 127
#define WEIGHT_OFFSET 128

typedef int32_t ints __attribute__((vector_size(4 * LANES)));

VECTOR_INLINE ints larger(ints a, ints b)
{
    return (ints)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

VECTOR_INLINE ints rounded(floats x)
{
    return (ints)_mm512_cvtps_epi32(x);
}

/* Packing works within each 128 bits, and so leaves the quads out of order. */
VECTOR_INLINE ints narrow(const ints parts[4])
{
    __m512i bytes = _mm512_packs_epi16(_mm512_packs_epi32((__m512i)parts[0], (__m512i)parts[1]),
                                       _mm512_packs_epi32((__m512i)parts[2], (__m512i)parts[3]));
    __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return (ints)_mm512_permutexvar_epi32(order, bytes);
}

VECTOR_INLINE __m512i quad_at(const int8_t *quads, int step)
{
    int32_t quad;
    memcpy(&quad, quads + 4 * (size_t)step, sizeof quad);
    return _mm512_set1_epi32(quad);
}

VECTOR_INLINE int32_t largest_lane(ints x)
{
    return _mm512_reduce_max_epi32((__m512i)x);
}

VECTOR_INLINE int32_t lane_sum(ints x)
{
    return _mm512_reduce_add_epi32((__m512i)x);
}

/* With the intrinsic, GCC 12 copies each sum to another register and back. */
VECTOR_INLINE ints dot_add(ints sum, ints weights, const int8_t *quads, int step)
{
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(quad_at(quads, step)));
    return sum;
}

/* The codes give their signs to x. */
VECTOR_INLINE ints group_dots(bytes16 low, bytes16 high, const int8_t *x)
{
    __m256i codes = _mm256_set_m128i((__m128i)high, (__m128i)low);
    __m256i inputs = _mm256_sign_epi8(_mm256_loadu_si256((const void *)x), codes);
    return (ints)_mm512_zextsi256_si512(
        _mm256_dpbusd_epi32(_mm256_setzero_si256(), _mm256_abs_epi8(codes), inputs));
}

#include "ops/gemm/vector/integer_tiles.h"

const struct integer_kernels integer_kernels_vnni = INTEGER_KERNELS("VNNI");
#endif
