/* A checked problem, with running totals, so that any run of pieces is summed in one step. */
#ifndef PLANNER_MAPPING_CHAIN_H
#define PLANNER_MAPPING_CHAIN_H

#include "planner/mapping/mapping.h"

/* An amount, and the part of it that a stage's columns divide. */
struct divisible {
    double whole, split;
};

static inline double column_part(struct divisible amount, double fraction)
{
    return amount.whole - (1 - fraction) * amount.split;
}

struct span {
    struct divisible forward_seconds, backward_seconds, update_seconds, micro_batch_seconds;
    struct divisible state_bytes, gradient_bytes, activation_bytes;
    struct divisible split_bytes, split_exchanges, mixed_bytes, mixed_exchanges;
};

struct chain {
    const struct mapping_problem *problem;
    uint32_t piece_count, board_count, most_micro_batches;
    const struct mapping_piece *mixer; /* the first piece that mixes samples, or NULL */
    struct span *before;               /* [i] totals the pieces before i */
    uint32_t *tied;                    /* the pieces that read an earlier one's weight */
    uint32_t tied_count;
    double cpu_seconds_per_byte[MAPPING_MAX_BOARDS]; /* the mean of each board's links */
};

/* Call chain_free() even after a failure. */
ebb_status chain_make(struct chain *chain, const struct mapping_problem *problem, ebb_error *error);
void chain_free(struct chain *chain);

/* The totals of pieces [first, end). */
struct span chain_span(const struct chain *chain, uint32_t first, uint32_t end);

/* Their forward and backward passes, at speed 1. */
static inline double chain_work_seconds(const struct chain *chain, uint32_t first, uint32_t end)
{
    const struct span *from = &chain->before[first], *to = &chain->before[end];
    return to->forward_seconds.whole + to->backward_seconds.whole - from->forward_seconds.whole -
           from->backward_seconds.whole;
}

/*
 * Lowers `link`'s rate and raises its latency to those between two boards, if they are worse in
 * either direction.
 */
void chain_worsen_link(const struct chain *chain, uint32_t a, uint32_t b,
                       struct mapping_link *link);

#endif
