/* The XXH64 of bytes that come in chunks. How they are cut does not change it. */
#ifndef BASE_DIGEST_H
#define BASE_DIGEST_H

#include <stddef.h>
#include <stdint.h>

/* All zeros is the digest of nothing so far. */
struct digest {
    uint64_t bytes;
    uint64_t state[12];
};

void digest_add(struct digest *digest, const void *bytes, size_t length);

/* What fingerprint() gives for all the chunks in one, with seed 0. */
uint64_t digest_value(const struct digest *digest);

#endif
