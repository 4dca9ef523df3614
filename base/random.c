#include "base/random.h"

#include <math.h>

/* Box and Muller's transform, on the two halves of one draw. */
float random_normal(uint64_t key, uint64_t index)
{
    uint64_t bits = random_bits(key, index);
    float radius = (float)((bits >> 40) + 1) * 0x1p-24f;
    float turn = (float)(bits & 0xffffff) * 0x1p-24f;
    return sqrtf(-2 * logf(radius)) * cosf(2 * (float)M_PI * turn);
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
