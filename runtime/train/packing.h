/*
 * Packs a decoder's batch, so that no arithmetic is spent on padding, on a prefix that its samples
 * share, or on logits without a label.
 *
 * Samples lie end to end in a few rows, sorted by their tokens. Each leaves out the tokens that it
 * shares with the one before, and those from its last label on. A row is thus a tree of prefixes in
 * depth-first order: the tokens that see a key are those from it up to the end of its subtree.
 * "a b c d", "a b x" and "y z" become:
 *
 *   ids         a b c d x y z
 *   positions   0 1 2 3 2 0 1
 *   seen until  5 5 4 4 5 7 7
 *
 * The layout follows from the batch and the tile size. Only a few numbers are kept for each sample,
 * and the tokens are read again whenever the program asks for them.
 */
#ifndef RUNTIME_TRAIN_PACKING_H
#define RUNTIME_TRAIN_PACKING_H

#include "model/step/step.h"

/* The ids and labels of `samples` samples, each `padded` long. */
struct padded_batch {
    uint64_t samples;
    int64_t padded;
    ebb_batch_reader read;
    void *context;
};

struct packed_sample {
    uint32_t index; /* in the batch */
    uint32_t row;
    int64_t length; /* up to the token that predicts its last label */
    int64_t shared; /* of those tokens, how many it takes from the sample before it */
    int64_t start;  /* where the others lie in the row */
    int64_t labels;
};

/* All zeros is an empty one. */
struct packing {
    VECTOR(struct packed_sample) samples; /* those with a label, in the order of their tokens */
    VECTOR(int64_t) loads;                /* of each row, while they are balanced */
    struct sequence_cut cut;
};

struct packing_options {
    uint64_t tile_bytes;
    bool has_dropout; /* each sample then keeps all of its tokens, and so has masks of its own */
    bool skips_unlabelled; /* the loss does so itself, so spare rows of logits cost nothing */
};

/* Lays out a batch, and sets `packing->cut`: all zeros if packing would spare next to nothing. */
ebb_status packing_choose(struct packing *packing, const struct padded_batch *batch,
                          struct packing_options options, ebb_error *error);

/* Elements of input 0, of EBB_LABELS or of an `enum packed_port`, as the program takes them. */
ebb_status packing_read(const struct packing *packing, const struct padded_batch *batch, int port,
                        uint64_t first, size_t count, int64_t *elements, ebb_error *error);

void packing_free(struct packing *packing);

#endif
