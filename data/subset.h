/* Some of a data set's samples, at two bits for each that it has. */
#ifndef DATA_SUBSET_H
#define DATA_SUBSET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct subset_word {
    uint64_t bits;   /* for 64 samples */
    uint64_t before; /* members in the earlier words */
};

/* All zeros is none. */
struct subset {
    struct subset_word *words;
    size_t word_count;
    uint64_t count; /* of members */
};

uint64_t subset_bytes(uint64_t samples);

/* With no members. False if memory ran out. */
bool subset_create(struct subset *subset, uint64_t samples);
void subset_free(struct subset *subset);

static inline bool subset_has(const struct subset *subset, uint64_t sample)
{
    return subset->words[sample / 64].bits >> sample % 64 & 1;
}

static inline void subset_add(struct subset *subset, uint64_t sample)
{
    subset->words[sample / 64].bits |= UINT64_C(1) << sample % 64;
}

/* Sets the counts, once the bits are final. */
void subset_count(struct subset *subset);

/* The sample that is member number `index`, which is below the count. */
uint64_t subset_member(const struct subset *subset, uint64_t index);

#endif
