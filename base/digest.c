#include "base/digest.h"

#include <assert.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static_assert(sizeof(XXH64_state_t) <= sizeof((struct digest){0}.state), "room for the state");

void digest_add(struct digest *digest, const void *bytes, size_t length)
{
    XXH64_state_t state;
    memcpy(&state, digest->state, sizeof state);
    if (!digest->bytes)
        XXH64_reset(&state, 0);
    XXH64_update(&state, bytes, length);
    memcpy(digest->state, &state, sizeof state);
    digest->bytes += length;
}

uint64_t digest_value(const struct digest *digest)
{
    XXH64_state_t state;
    memcpy(&state, digest->state, sizeof state);
    return digest->bytes ? XXH64_digest(&state) : 0;
}
