/*
 * Counter-based random numbers: each is a function of a key and an index alone, so any part of a
 * stream can be drawn again, in any order, on any thread.
 */
#ifndef BASE_RANDOM_H
#define BASE_RANDOM_H

#include <stddef.h>
#include <stdint.h>

/* A bijection in which every input bit affects every output bit: SplitMix64's finaliser. */
static inline uint64_t random_mix(uint64_t x)
{
    x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
    return x ^ (x >> 31);
}

/* Element `index` of stream `key`. The result also serves as the key of a stream below it. */
static inline uint64_t random_bits(uint64_t key, uint64_t index)
{
    return random_mix(random_mix(key) + (index + 1) * UINT64_C(0x9e3779b97f4a7c15));
}

/* In [0, 1). */
static inline float random_uniform(uint64_t key, uint64_t index)
{
    return (float)(uint32_t)(random_bits(key, index) >> 40) * 0x1p-24f;
}

/* Elements [first, first + count) of a stream with mean 0 and deviation 1. */
void random_normals(uint64_t key, uint64_t first, size_t count, float *numbers);

/* Where `index` goes in a shuffle of [0, count), which takes no memory. */
uint64_t random_shuffle(uint64_t key, uint64_t index, uint64_t count);

#endif
