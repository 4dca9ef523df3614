#include "base/region.h"

#include "base/ceiling.h"
#include "base/sizes.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* scripts/fuzz sets 0, so that ASan sees where each allocation ends. */
#ifndef REGION_BLOCK_BYTES
#define REGION_BLOCK_BYTES (16 * KIB)
#endif

struct region_block {
    struct region_block *previous;
    max_align_t bytes[];
};

static void *add_block(struct region *region, size_t bytes)
{
    struct region_block *block = ceiling_allows(bytes) ? calloc(1, sizeof *block + bytes) : NULL;
    if (!block)
        return NULL;
    block->previous = region->blocks;
    region->blocks = block;
    region->total_bytes += sizeof *block + bytes;
    return block->bytes;
}

void *region_alloc(struct region *region, size_t count, size_t item_bytes)
{
    uint64_t bytes;
    if (!checked_multiply(count, item_bytes, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;
    bytes = round_up(MAX(bytes, 1), alignof(max_align_t));
    if (bytes > REGION_BLOCK_BYTES / 4)
        return add_block(region, bytes);
    if (bytes > region->free_bytes) {
        char *fresh = add_block(region, REGION_BLOCK_BYTES);
        if (!fresh)
            return NULL;
        region->next = fresh;
        region->free_bytes = REGION_BLOCK_BYTES;
    }
    void *result = region->next;
    region->next += bytes;
    region->free_bytes -= bytes;
    return result;
}

void *region_copy(struct region *region, const void *bytes, size_t length)
{
    void *copy = region_alloc(region, length, 1);
    return copy && length ? memcpy(copy, bytes, length) : copy;
}

char *region_string(struct region *region, const char *text)
{
    return region_copy(region, text, strlen(text) + 1);
}

char *region_format(struct region *region, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        return NULL;
    char *copy = region_string(region, text);
    free(text);
    return copy;
}

void region_free(struct region *region)
{
    while (region->blocks) {
        struct region_block *block = region->blocks;
        region->blocks = block->previous;
        free(block);
    }
    *region = (struct region){0};
}
