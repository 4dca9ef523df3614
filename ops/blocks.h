/* Cutting a kernel's work into blocks of nearly equal size, for the caches and for the pool. */
#ifndef OPS_BLOCKS_H
#define OPS_BLOCKS_H

#include "base/sizes.h"

/* `count` blocks of `size`, the last of which may be shorter. */
struct blocks {
    int64_t extent, size, count;
};

struct block {
    int64_t first, size;
};

/* The fewest blocks of at most `limit`. Where that leaves room, their size is a multiple of 16. */
static inline struct blocks blocks_within(int64_t extent, int64_t limit)
{
    if (extent <= 0)
        return (struct blocks){0, 1, 0};
    int64_t size = ceil_div(extent, ceil_div(extent, MAX(limit, 1)));
    int64_t rounded = ceil_div(size, 16) * 16;
    if (rounded <= limit)
        size = MIN(rounded, extent);
    return (struct blocks){extent, size, ceil_div(extent, size)};
}

static inline int64_t block_first(const struct blocks *blocks, size_t index)
{
    return (int64_t)index * blocks->size;
}

static inline int64_t block_end(const struct blocks *blocks, size_t index)
{
    return MIN(block_first(blocks, index + 1), blocks->extent);
}

static inline struct block block_at(const struct blocks *blocks, int64_t index)
{
    int64_t first = index * blocks->size;
    return (struct block){first, MIN(blocks->size, blocks->extent - first)};
}

/* Takes the fastest-changing coordinate off a work item's number, and gives that block. */
static inline struct block block_take(const struct blocks *blocks, size_t *item)
{
    struct block block = block_at(blocks, (int64_t)(*item % (size_t)blocks->count));
    *item /= (size_t)blocks->count;
    return block;
}

/* Work items for a pass over memory: several for each thread, yet each worth handing out. */
static inline struct blocks blocks_of_rows(int64_t rows, int64_t row_elements, int threads)
{
    int64_t least = ceil_div(8192, MAX(row_elements, 1));
    int64_t share = ceil_div(rows, threads > 1 ? 8 * threads : 1);
    return blocks_within(rows, MAX(least, share));
}

#define MAX_FIXED_BLOCKS 32

/* The same for any number of threads, so that sums over the blocks do not depend on it. */
static inline struct blocks fixed_blocks_of_rows(int64_t rows, int64_t row_elements)
{
    int64_t least = ceil_div(16384, MAX(row_elements, 1));
    int64_t size = MAX(least, ceil_div(rows, MAX_FIXED_BLOCKS));
    return (struct blocks){rows, size, ceil_div(rows, size)};
}

/* The same blocks, or longer ones if there are more than `most`. One is always allowed. */
static inline struct blocks blocks_at_most(struct blocks blocks, int64_t most)
{
    if (blocks.count <= MAX(most, 1))
        return blocks;
    int64_t size = ceil_div(blocks.extent, MAX(most, 1));
    return (struct blocks){blocks.extent, size, ceil_div(blocks.extent, size)};
}

#endif
