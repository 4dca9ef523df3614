#include "base/vector.h"

#include "base/ceiling.h"
#include "base/sizes.h"

static void *resized(void *items, size_t *capacity, size_t count, size_t item_bytes)
{
    void *moved = reallocarray(items, count, item_bytes);
    if (!moved)
        return items;
    *capacity = count;
    return moved;
}

void *vector_grown(void *items, size_t *capacity, size_t wanted, size_t item_bytes)
{
    size_t count = MAX(wanted, *capacity + *capacity / 2 + 8);
    return ceiling_allows(count * item_bytes) ? resized(items, capacity, count, item_bytes) : items;
}

void *vector_shrunk(void *items, size_t *capacity, size_t count, size_t item_bytes)
{
    return count && count < *capacity ? resized(items, capacity, count, item_bytes) : items;
}
