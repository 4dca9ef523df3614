/*
 * What a model's output means: whether a softmax or a sigmoid has been applied to it, and
 * which axis holds the classes. The losses work on logits, so they take such an ending off again.
 */
#ifndef MODEL_STEP_OUTPUT_ENDING_H
#define MODEL_STEP_OUTPUT_ENDING_H

#include "model/lower/lower.h"

#include <ebbtrain/ebbtrain.h>

/* What tells the class axis, from the weakest. */
enum class_evidence {
    CLASSES_BY_CONVENTION, /* nothing: the last axis of three, and else axis 1 */
    CLASSES_BY_LAYER,      /* the last layer puts its outputs there */
    CLASSES_BY_LABELS,     /* the output's `class_axis` */
    CLASSES_BY_SOFTMAX,
};

struct ending {
    enum ebb_output_kind kind;
    int class_axis; /* in ONNX's order; 0 if there is one number a sample */
    enum class_evidence evidence;
    /* Why cross-entropy, and why bce, cannot take this output. NULL if it can. */
    const char *against_classes, *against_bce;

    bool is_logarithm, is_softmax;
    struct value *logits; /* held as the output is; NULL unless it is their softmax or sigmoid */
    bool is_cut_off;      /* the answer may lie in an earlier segment of a dynamic model */
};

/* Comes before the rewrite rules. It may add nodes, which pruning drops if they stay unused. */
ebb_status ending_read(const struct model_tensor *tensor, struct graph *graph,
                       const struct lowered *output, struct ending *ending, ebb_error *error);

/* What cross-entropy, and what bce, take in place of the output's value. */
struct value *ending_class_logits(struct graph *graph, const struct ending *ending,
                                  struct value *output);
struct value *ending_binary_logits(struct graph *graph, const struct ending *ending,
                                   struct value *output);

#endif
