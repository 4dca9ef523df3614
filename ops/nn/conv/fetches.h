/*
 * Lists of the memory that a convolution touches next. A product fetches such a list between its
 * multiplications, so that packing, finishing and the next product find their operands cached.
 */
#ifndef OPS_NN_CONV_FETCHES_H
#define OPS_NN_CONV_FETCHES_H

#include "ops/gemm/panels.h"

/* Later entries are dropped, which costs only time. */
#define MAX_FETCHES 48

struct fetches {
    int count;
    struct upcoming entries[MAX_FETCHES];
};

static inline struct upcoming upcoming_floats(const float *start, int64_t count)
{
    return (struct upcoming){start, count > 0, count * (int64_t)sizeof *start};
}

/* A box of a matrix of floats, which may be NULL. */
static inline struct upcoming upcoming_box(const float *matrix, int64_t stride, struct block rows,
                                           struct block columns)
{
    const int64_t bytes = sizeof *matrix;
    if (!matrix || rows.size <= 0 || columns.size <= 0)
        return (struct upcoming){0};
    const float *start = matrix + (rows.first * stride + columns.first);
    if (columns.size == stride)
        return upcoming_floats(start, rows.size * stride);
    return (struct upcoming){start, rows.size, columns.size * bytes, stride * bytes};
}

/* What falls to that part of `total`: some of an entry's runs, or some lines of its only one. */
static inline struct upcoming upcoming_share(struct upcoming all, struct block part, int64_t total)
{
    const int64_t line_bytes = 64;
    int64_t count = all.runs == 1 ? ceil_div(all.run_bytes, line_bytes) : all.runs;
    int64_t first = count * part.first / total, end = count * (part.first + part.size) / total;
    const char *start = all.start;
    if (first == end)
        return (struct upcoming){0};
    if (all.runs == 1)
        return (struct upcoming){start + first * line_bytes, 1, (end - first) * line_bytes};
    return (struct upcoming){start + first * all.step_bytes, end - first, all.run_bytes,
                             all.step_bytes};
}

static inline void fetches_clear(struct fetches *fetches)
{
    fetches->count = 0;
}

static inline void fetches_add(struct fetches *fetches, struct upcoming entry)
{
    if (entry.runs <= 0 || fetches->count == MAX_FETCHES)
        return;
    entry.then = NULL;
    fetches->entries[fetches->count] = entry;
    if (fetches->count > 0)
        fetches->entries[fetches->count - 1].then = &fetches->entries[fetches->count];
    fetches->count++;
}

/* It points into the list. */
static inline struct upcoming fetches_all(const struct fetches *fetches)
{
    return fetches->count > 0 ? fetches->entries[0] : (struct upcoming){0};
}

/* Adds that part of each entry of another list. */
static inline void fetches_add_share(struct fetches *fetches, struct upcoming all,
                                     struct block part, int64_t total)
{
    for (const struct upcoming *entry = &all; entry; entry = entry->then)
        fetches_add(fetches, upcoming_share(*entry, part, total));
}

/* The same alone, as a list in `share`. */
static inline struct upcoming fetches_share(struct upcoming all, struct block part, int64_t total,
                                            struct fetches *share)
{
    if (part.size == total)
        return all;
    fetches_clear(share);
    fetches_add_share(share, all, part, total);
    return fetches_all(share);
}

#endif
