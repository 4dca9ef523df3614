#include "data/subset.h"

#include <stdlib.h>

uint64_t subset_bytes(uint64_t samples)
{
    return (samples / 64 + 1) * sizeof(struct subset_word);
}

bool subset_create(struct subset *subset, uint64_t samples)
{
    *subset = (struct subset){calloc(1, subset_bytes(samples)), samples / 64 + 1};
    return subset->words;
}

void subset_free(struct subset *subset)
{
    free(subset->words);
    *subset = (struct subset){0};
}

void subset_count(struct subset *subset)
{
    subset->count = 0;
    for (size_t i = 0; i < subset->word_count; i++) {
        subset->words[i].before = subset->count;
        subset->count += (uint64_t)__builtin_popcountll(subset->words[i].bits);
    }
}

uint64_t subset_member(const struct subset *subset, uint64_t index)
{
    size_t low = 0, high = subset->word_count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (subset->words[middle].before <= index)
            low = middle;
        else
            high = middle;
    }
    uint64_t bits = subset->words[low].bits;
    for (uint64_t passed = subset->words[low].before; passed < index; passed++)
        bits &= bits - 1;
    return 64 * (uint64_t)low + (uint64_t)__builtin_ctzll(bits);
}
