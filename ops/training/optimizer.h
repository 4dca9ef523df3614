/* Adds the nodes that turn weights' gradients into updates. */
#ifndef OPS_TRAINING_OPTIMIZER_H
#define OPS_TRAINING_OPTIMIZER_H

#include "ops/step.h"

/* Set the first two members, and zero the rest. */
struct optimizer {
    struct optimizer_settings settings;
    bool only_accumulates;
    size_t weight_count;
    /* With clipping: the updates that wait for the norm, and its square so far. */
    VECTOR(struct weight_update) deferred;
    struct value *squared_norm;
};

/* Fits autodiff's `finished`, with the optimizer as its context. */
void optimizer_add_weight(struct graph *graph, struct value *weight, struct value *gradient,
                          void *context);

/* Adds the deferred updates, and frees what the optimizer holds. */
void optimizer_finish(struct graph *graph, struct optimizer *optimizer);

#endif
