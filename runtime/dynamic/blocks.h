/*
 * A dynamic model's weights in blocks: those that are first read between the same two decisions.
 * A block is what a path takes or leaves, what the pilot predicts, and what is fetched together.
 */
#ifndef RUNTIME_DYNAMIC_BLOCKS_H
#define RUNTIME_DYNAMIC_BLOCKS_H

#include "model/lower/flow/listing.h"

#define NO_BLOCK UINT32_MAX

/*
 * Features of a block for the pilot: how many of its operators reach memory in each way, and three
 * numbers for the size of its weights.
 */
enum idiom {
    IDIOM_TRANSPOSE,
    IDIOM_GATHER,
    IDIOM_SCATTER,
    IDIOM_REDUCTION,
    IDIOM_STREAM,
    IDIOM_STENCIL,
    TERM_ROWS,
    TERM_COLUMNS,
    TERM_TAPS,
    IDIOM_COUNT,
};

struct block {
    uint32_t position; /* in the listing, of its first reader */
    uint32_t first_weight, weight_count;
    bool is_certain; /* every path takes it */
    float idioms[IDIOM_COUNT];
};

struct blocks_of_model {
    struct listing listing;
    VECTOR(struct block) list;
    VECTOR(uint32_t) weights; /* the model's indices, block after block */
    /* By the model's index: */
    uint32_t *block_of;
    bool *is_summed; /* several segments may give it a gradient in one update */
};

/* Leaves all but the listing empty if it has no decisions. Free them whatever happens. */
ebb_status blocks_find(const struct model *model, bool sums_all, struct blocks_of_model *blocks,
                       ebb_error *error);
void blocks_free(struct blocks_of_model *blocks);
uint64_t blocks_bytes(const struct blocks_of_model *blocks);

#endif
