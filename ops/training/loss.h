/* The losses. Each is a mean, and builds its own gradient, which does not wait for its value. */
#ifndef OPS_TRAINING_LOSS_H
#define OPS_TRAINING_LOSS_H

#include "graph/graph.h"

#include <ebbtrain/data.h>

#define IGNORED_LABEL (-100)

/* The elements of a summary, which is what PORT_METRICS takes. */
enum { SUMMARY_LOSS, SUMMARY_LABELS, SUMMARY_CORRECT, SUMMARY_LENGTH };

/* What a batch weighs in its update, beside the others. */
static inline double batch_factor(const struct step_context *step)
{
    return step && step->batch_factor > 0 ? step->batch_factor : 1;
}

struct loss {
    struct value *summary;  /* F64 [SUMMARY_LENGTH] */
    struct value *gradient; /* of the mean, times batch_factor(); pruned if nothing trains */
};

/* logits [..., classes] and I64 labels [...]. With every label ignored, all is zero. */
struct loss make_cross_entropy(struct graph *graph, struct value *logits, struct value *labels);

/* MSE, L1 or BCE, between tensors of one shape whose axis 0 is the batch. */
struct loss make_pointwise_loss(struct graph *graph, enum ebb_loss kind, struct value *output,
                                struct value *targets);

#endif
