/*
 * Mapping a step to several boards: a chain of pieces, boards and links in, a layout out.
 *
 * What the runtime does with a layout:
 *
 * 1. A stage is a run of consecutive pieces on a mesh of boards. Its rows share the samples, and
 *    its columns share the weights' axes. Any stage may have any mesh; a board is in at most one.
 * 2. The batch is cut into `micro_batches` near-equal parts, and each of those among a stage's rows
 *    in proportion to their shares, in whole samples: see mapping_boundary().
 * 3. Stage s of S runs min(2 * (S - 1 - s), micro_batches) forward passes, then one forward and one
 *    backward in turn. That is twice the usual lead, so that a boundary's transfer overlaps.
 * 4. The rows sum their gradients while the last micro-batch's backward pass runs, and each row
 *    then makes the same update. A sum of B bytes among n boards is a reduce-scatter and an
 *    all-gather: two latencies, and each board sends and receives 2 * B * (n - 1) / n.
 * 5. The exchanges of tensor parallelism and of batch statistics overlap nothing.
 * 6. Every column of a stage receives the whole boundary for its row's samples.
 * 7. Links are full duplex, and a board has one port, which all of its links share.
 * 8. A board pages and recomputes whatever does not fit its room.
 */
#ifndef PLANNER_MAPPING_MAPPING_H
#define PLANNER_MAPPING_MAPPING_H

#include "base/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAPPING_MAX_BOARDS 64
#define MAPPING_MAX_MICRO_BATCHES 64

/* ---- The problem ---- */

/* Seconds and bytes are for the whole batch, on one board of speed 1 with memory to spare. */
struct mapping_piece {
    const char *name; /* of its first node; may be NULL */
    double forward_seconds, backward_seconds;
    double update_seconds;      /* what does not shrink with the samples: every row repeats it */
    double micro_batch_seconds; /* what each micro-batch after the first adds */

    uint64_t state_bytes;      /* weights and optimizer state */
    uint64_t gradient_bytes;   /* what rows sum; a pipeline also holds it across micro-batches */
    uint64_t activation_bytes; /* kept from the forward pass for the backward */
    uint64_t boundary_bytes;   /* what crosses a cut after this piece */
    uint64_t returned_bytes;   /* the gradients that come back across that cut */

    /* A trained weight of an earlier piece that this one reads too. Between two stages it is sent
     * at the start of the step, and its gradient comes back at the end. */
    uint64_t tied_bytes;
    uint32_t tied_piece;

    /* Tensor parallelism. With a `split_share` of 0, every column computes the whole piece. */
    double split_share;       /* the fraction of its seconds and activations that columns divide */
    double split_state_share; /* the same for its state, gradients and update */
    uint64_t split_bytes; /* of the tensors that columns sum; one that they gather counts half */
    uint32_t split_exchanges; /* how many those are, in both passes of one micro-batch */

    /* Batch statistics. A model with such a piece runs as one micro-batch. */
    bool mixes_samples;
    uint64_t mixed_bytes; /* as `split_bytes` and `split_exchanges`, among rows */
    uint32_t mixed_exchanges;
};

struct mapping_board {
    const char *name;    /* may be NULL */
    double speed;        /* a piece takes its seconds divided by this */
    uint64_t room_bytes; /* for state, gradients and activations */
    double read_bytes_per_second, write_bytes_per_second; /* of its storage; 0 if it may not page */
    uint64_t
        allowed_bytes_per_day; /* of writes; a run with more keeps to that rate. 0 is no limit */
};

struct mapping_link {
    double bytes_per_second;     /* in each direction */
    double latency_seconds;      /* one way */
    double cpu_seconds_per_byte; /* what a byte, sent or received, takes from a board's tasks */
};

struct mapping_problem {
    const struct mapping_piece *pieces;
    size_t piece_count;
    const struct mapping_board *boards;
    size_t board_count;
    const struct mapping_link *links; /* [from * board_count + to] */
    uint32_t batch;
    /* Column shares that add up to a divisor of this need no other exchanges than those counted. */
    uint32_t split_units;
    uint64_t steps; /* of the run, after which board 0 needs the weights; 0 if unknown */
};

/* ---- The layout ---- */

/* Its boards are members [first_member, first_member + rows * columns), row by row. */
struct mapping_stage {
    uint32_t first_piece; /* 0 for the first stage, then ascending */
    uint32_t first_member;
    uint32_t rows, columns;
};

/* Shares are at least 1. A row's members have one data share, and a column's one tensor share. */
struct mapping_member {
    uint32_t board;
    uint32_t data_share, tensor_share;
};

/* It has no pointers, so it is sent as it is. Board 0 may be left out like any other. */
struct mapping_layout {
    uint32_t stage_count, member_count;
    uint32_t micro_batches; /* from 1 to the batch */
    struct mapping_stage stages[MAPPING_MAX_BOARDS];
    struct mapping_member members[MAPPING_MAX_BOARDS];
};

/* The index at which `count` items are cut, when `before` of `total` shares lie before the cut. */
static inline int64_t mapping_boundary(int64_t count, uint64_t before, uint64_t total)
{
    return (int64_t)((2 * (uint64_t)count * before + total) / (2 * total));
}

#define MAPPING_MAX_SENTENCES (MAPPING_MAX_BOARDS + 16)

struct mapping {
    struct mapping_layout layout;
    double seconds;       /* of a step; infinite if a board that may not page has too much */
    double alone_seconds; /* on the best single board */
    size_t sentence_count;
    char sentences[MAPPING_MAX_SENTENCES][192]; /* why, and why a board is left out */
};

/* Finds the fastest layout. The same problem gives the same one. */
ebb_status mapping_solve(const struct mapping_problem *problem, struct mapping *mapping,
                         ebb_error *error);

#endif
