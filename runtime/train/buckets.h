/*
 * Sequences arrive padded to one length. A batch whose last positions are all padding runs without
 * them, at the next of a few lengths, each of which has its own program. That is only
 * for a model which provably gives the same result then. A built-in decoder on one board goes
 * further: see packing.h.
 */
#ifndef RUNTIME_TRAIN_BUCKETS_H
#define RUNTIME_TRAIN_BUCKETS_H

#include "model/step/step.h"

/* All zeros is a model that runs at one length. */
struct buckets {
    int64_t padded; /* the length of the batch's arrays */
    int mask_slot;  /* -1 for a decoder, which needs no position after its last label */
    enum dtype mask_dtype;
    bool cuts_labels; /* there is one for each position */
    bool is_packable;
    bool has_dropout, has_frozen_head; /* of a packable model */
};

/* `interface` is the model's at its full length. */
ebb_status buckets_find(const struct step_request *request, const struct step_interface *interface,
                        struct buckets *buckets, ebb_error *error);

/* How the first `samples` that `read` gives can be cut, with no unmasked position or label lost. */
ebb_status buckets_choose(const struct buckets *buckets, uint64_t samples, ebb_batch_reader read,
                          void *context, struct sequence_cut *cut, ebb_error *error);

#endif
