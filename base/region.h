/* Many small allocations that are freed together. All zeros is an empty region. */
#ifndef BASE_REGION_H
#define BASE_REGION_H

#include "base/status.h"

#include <stddef.h>

struct region {
    struct region_block *blocks;
    char *next;
    size_t free_bytes;
    size_t total_bytes; /* taken from the heap */
};

/* Each returns NULL if memory ran out. Memory is zeroed, and aligned for any type. */
void *region_alloc(struct region *region, size_t count, size_t item_bytes);
void *region_copy(struct region *region, const void *bytes, size_t length);
char *region_string(struct region *region, const char *text);
char *region_format(struct region *region, const char *format, ...) PRINTF_LIKE(2);

void region_free(struct region *region);

#endif
