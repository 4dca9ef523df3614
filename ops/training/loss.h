/* The losses. Each is a mean, and builds its own gradient, which does not wait for its value. */
#ifndef OPS_TRAINING_LOSS_H
#define OPS_TRAINING_LOSS_H

#include "graph/graph.h"

#include <ebbtrain/data.h>

#define IGNORED_LABEL (-100)

/* The elements of a summary, which is what PORT_METRICS takes. */
enum { SUMMARY_LOSS, SUMMARY_LABELS, SUMMARY_CORRECT, SUMMARY_LENGTH };

/* With class weights, the summary of a cross-entropy on class numbers also has their sum. */
enum { SUMMARY_WEIGHT = SUMMARY_LENGTH, WEIGHTED_SUMMARY_LENGTH };

/* What PORT_CLASS_SUMS takes for each class. The last sums the probability given to that class. */
enum { CLASS_LABELS, CLASS_CORRECT, CLASS_PROBABILITY, CLASS_SUMS_LENGTH };

/* What a batch weighs in its update, beside the others. */
static inline double batch_factor(const struct step_context *step)
{
    return step && step->batch_factor > 0 ? step->batch_factor : 1;
}

struct loss {
    struct value *summary;  /* F64 [SUMMARY_LENGTH] */
    struct value *gradient; /* of the mean, times batch_factor(); pruned if nothing trains */
    struct value *labels, *statistics; /* of a cross-entropy, for make_class_sums() */
};

/*
 * logits [..., classes] and I64 labels [...]. With every label ignored, all is zero. `weights` is
 * [classes] or NULL; as in PyTorch, the mean then divides by the sum of the labels' weights.
 */
struct loss make_cross_entropy(struct graph *graph, struct value *logits, struct value *labels,
                               struct value *weights);

/* The same for F32 `targets` of the logits' shape, whose axis 0 is the batch. */
struct loss make_soft_cross_entropy(struct graph *graph, struct value *logits,
                                    struct value *targets, struct value *weights);

/* MSE, L1 or BCE, between tensors of one shape whose axis 0 is the batch. */
struct loss make_pointwise_loss(struct graph *graph, enum ebb_loss kind, struct value *output,
                                struct value *targets);

/* For an operator whose one output is a summary. */
static inline ebb_status loss_summary_infer(struct node *node, ebb_error *error)
{
    (void)error;
    node->outputs[0]->dtype = DTYPE_F64;
    node->outputs[0]->shape = SHAPE(SUMMARY_LENGTH);
    return EBB_OK;
}

#endif
