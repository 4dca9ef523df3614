/* A model's outputs on their way into a loss. */
#ifndef MODEL_STEP_OUTPUT_HEAD_H
#define MODEL_STEP_OUTPUT_HEAD_H

#include "model/step/step.h"

struct head {
    const struct model *model;
    struct model_tensor *tensor;
    enum ebb_loss loss;
    struct lowered lowered;
    int class_axis;
    bool is_packed; /* its labels arrive lined up with the logits that predict them */
};

static inline bool loss_has_classes(enum ebb_loss loss)
{
    return loss == EBB_LOSS_AUTO || loss == EBB_LOSS_CROSS_ENTROPY || loss == EBB_LOSS_CAUSAL_LM;
}

static inline bool head_takes_soft_labels(const struct head *head)
{
    return head->tensor->has_soft_labels && head->loss != EBB_LOSS_CAUSAL_LM;
}

/* Lowers the outputs together, so that they share what lies under them. */
ebb_status heads_lower(struct lower_request request, const struct targets *targets, bool has_loss,
                       struct graph *graph, struct head *heads, ebb_error *error);

/* Puts the logits in the place of an output that a softmax or a sigmoid has made of them. */
ebb_status head_take_ending_off(struct graph *graph, struct head *head, ebb_error *error);

/* Where the backward pass starts. */
struct seed {
    struct value *value, *gradient;
};

/* Adds the nodes of the loss of the request's target with that number. */
struct seed head_add_loss(const struct step_request *request, struct graph *graph,
                          const struct head *head, size_t target);

#endif
