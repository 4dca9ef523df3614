/* An array as a model sees it: converted, and with its samples in the order of an epoch. */
#ifndef DATA_COLUMN_H
#define DATA_COLUMN_H

#include "data/array.h"
#include "data/subset.h"

/* Which samples an epoch visits, and when. A shuffle takes no memory. */
struct order {
    uint64_t total;        /* samples in the arrays */
    uint64_t first, count; /* the part that is used, of one fixed shuffle */
    bool is_shuffled;
    uint64_t key;
    const struct subset *subset; /* if set, the part instead, of `count` samples; not owned */
};

/* The index in the arrays. */
uint64_t order_sample_at(const struct order *order, uint64_t position);

/* Positions [first, first + samples) of an order. */
struct span {
    struct order order;
    uint64_t first, samples;
};

/* All zeros is a closed column. */
struct column {
    struct array array;
    enum dtype dtype; /* F32, I64 or BOOL */
    bool is_pixels;   /* bytes, to be scaled to [0, 1] */
    bool is_for_loss; /* an input that only the model's own loss reads */

    /* What it has asked the page cache to hold: elements [from, to) of the samples in `order`. */
    struct {
        struct order order;
        uint64_t from, to;
    } cached;
};

/* Elements [first, first + count) of a batch. The caller has checked that the batch has them. */
ebb_status column_read(struct column *column, const struct span *batch, uint64_t first,
                       size_t count, void *elements, ebb_error *error);

#endif
