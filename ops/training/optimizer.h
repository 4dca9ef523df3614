/* Adds the nodes that turn weights' gradients into updates. */
#ifndef OPS_TRAINING_OPTIMIZER_H
#define OPS_TRAINING_OPTIMIZER_H

#include "graph/slots.h"

#include <ebbtrain/ebbtrain.h>

struct optimizer_settings {
    enum ebb_optimizer kind;
    double momentum, weight_decay;
    double clip_norm;    /* 0 does not clip */
    unsigned accumulate; /* batches in one update, from 1 */
    /*
     * NULL but for a dynamic model. By the model's index: the weights whose gradient is summed over
     * the segments of a step in their accumulator, and applied by a program of its own.
     */
    const bool *is_summed;
};

/* Whether a trained weight has state in `slot`. That state starts at 0. */
bool optimizer_uses_slot(const struct optimizer_settings *settings,
                         const struct weight_form *weight, enum state_slot slot);

/* Set the first three members, and zero the rest. */
struct optimizer {
    struct optimizer_settings settings;
    bool only_accumulates;
    const struct weight_form *forms; /* by the model's index */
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
void optimizer_measure_sum(struct graph *graph, struct optimizer *optimizer, uint32_t weight);
void optimizer_apply_sum(struct graph *graph, struct optimizer *optimizer, uint32_t weight);

/* Adds the deferred updates, and frees what the optimizer holds. */
void optimizer_finish(struct graph *graph, struct optimizer *optimizer);

/*
 * Splits the updates of the layers nearest the input: the moments take the gradient in at once, and
 * the weight follows them at the end of the step. Such a layer's backward tasks can be replayed
 * until then, and no gradient is held meanwhile. It changes no bit.
 */
void optimizer_change_weights_last(struct graph *graph);

#endif
