/* The stages of Winograd's method. Those that are pool jobs have a batch as their context. */
#ifndef OPS_NN_CONV_WINOGRAD_STAGES_H
#define OPS_NN_CONV_WINOGRAD_STAGES_H

#include "ops/nn/conv/winograd/plan.h"

/* The blocks in hand, and their points. */
struct batch {
    const struct conv_task *task;
    const struct plan *plan;
    const struct conv_kernels *kernels;
    struct block squares, sources, targets;
    struct points patches, results, windows;
    bool is_first;       /* of those that add to these windows */
    struct blocks items; /* of its squares */
};

/* From the weights to the windows' points or, for the weight's gradient, back. */
size_t winograd_window_items(const struct batch *batch);
void winograd_transform_windows(void *context, size_t item, int worker);

/* From the source to the patches' points and, for the weight's gradient, from y to the results'. */
void winograd_transform_patches(void *context, size_t item, int worker);

/* The product of one point, and those of all for a thread that works alone. */
void winograd_multiply_point(void *context, size_t item, int worker);
void winograd_multiply_alone(const struct batch *batch);

/* From the results' points to some of the batch's squares, which it finishes as that part. */
void winograd_give_squares(const struct batch *batch, struct block squares, int64_t part);

#endif
