#include "base/random.h"

#include "base/sizes.h"
#include "base/vector_math.h"

/* Always a whole batch is computed, so that no number is rounded differently in a loop's tail. */
#define NORMAL_BATCH 32

/* cos(2 pi turn) for a turn in [0, 1], by the Taylor series of the sine. */
SIMD_INLINE float cosine_of_turn(float turn)
{
    float x = 2 * (float)M_PI * (fabsf(turn - 0.5f) - 0.25f), q = x * x;
    float tail = -1.0f / 5040 + q * (1.0f / 362880 - q * (1.0f / 39916800));
    return x + x * q * (-1.0f / 6 + q * (1.0f / 120 + q * tail));
}

/* Box and Muller's transform, on the two halves of one draw. */
SIMD_INLINE void draw_normals(uint64_t key, uint64_t first, size_t count, float *numbers)
{
    for (size_t done = 0; done < count; done += NORMAL_BATCH) {
        int32_t radii[NORMAL_BATCH], turns[NORMAL_BATCH];
        float batch[NORMAL_BATCH];
        for (size_t i = 0; i < NORMAL_BATCH; i++) {
            uint64_t bits = random_bits(key, first + done + i);
            radii[i] = (int32_t)(bits >> 40) + 1;
            turns[i] = (int32_t)(bits & 0xffffff);
        }
#pragma omp simd
        for (size_t i = 0; i < NORMAL_BATCH; i++)
            batch[i] = sqrtf(-2 * vector_log((float)radii[i] * 0x1p-24f)) *
                       cosine_of_turn((float)turns[i] * 0x1p-24f);
        memcpy(numbers + done, batch, MIN(count - done, NORMAL_BATCH) * sizeof *batch);
    }
}

/*
 * Fresh frozen weights that do not fit are drawn again in every step, so wide vectors matter. This
 * file is compiled without fused multiply-adds on x86-64, so that every variant gives the same
 * bits.
 */
#if defined(__x86_64__)
__attribute__((target("avx2"))) static void draw_by_avx2(uint64_t key, uint64_t first, size_t count,
                                                         float *numbers)
{
    draw_normals(key, first, count, numbers);
}

__attribute__((target("avx512f,avx512dq,avx512vl"))) static void
draw_by_avx512(uint64_t key, uint64_t first, size_t count, float *numbers)
{
    draw_normals(key, first, count, numbers);
}
#endif

void random_normals(uint64_t key, uint64_t first, size_t count, float *numbers)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) {
        bool is_wide = __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
        (is_wide ? draw_by_avx512 : draw_by_avx2)(key, first, count, numbers);
        return;
    }
#endif
    draw_normals(key, first, count, numbers);
}

/* A Feistel network permutes the next power of four; walking its cycle comes back into range. */
uint64_t random_shuffle(uint64_t key, uint64_t index, uint64_t count)
{
    unsigned half_bits = 1;
    while (half_bits < 32 && (UINT64_C(1) << 2 * half_bits) < count)
        half_bits++;
    uint64_t mask = (UINT64_C(1) << half_bits) - 1;
    do {
        uint64_t left = index >> half_bits, right = index & mask;
        for (uint64_t round = 0; round < 8; round++) {
            uint64_t next = left ^ (random_bits(key, right * 8 + round) & mask);
            left = right;
            right = next;
        }
        index = left << half_bits | right;
    } while (index >= count);
    return index;
}
