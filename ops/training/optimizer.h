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

/*
 * For a weight whose gradient is whole in its accumulator. The first adds its square to
 * `squared_norm`. The second updates the weight, clipped by `squared_norm` if that is set.
 */
void optimizer_measure_sum(struct graph *graph, struct optimizer *optimizer, uint32_t weight,
                           const struct shape *shape);
void optimizer_apply_sum(struct graph *graph, struct optimizer *optimizer, uint32_t weight,
                         const struct shape *shape);

/* Adds the deferred updates, and frees what the optimizer holds. */
void optimizer_finish(struct graph *graph, struct optimizer *optimizer);

#endif
