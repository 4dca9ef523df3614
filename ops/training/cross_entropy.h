/* What cross-entropy on class numbers shares with that on soft labels. */
#ifndef OPS_TRAINING_CROSS_ENTROPY_H
#define OPS_TRAINING_CROSS_ENTROPY_H

#include "ops/training/loss.h"

/* What is known of a row from the classes seen so far. */
struct row_statistics {
    float max;
    float sum;     /* of exp(logit - max) */
    float picked;  /* the label's logit */
    float correct; /* 1 if the label's logit is the first to equal `max` */
};

/* (logits, I64 labels) -> a struct row_statistics for each label. */
struct value *make_row_statistics(struct graph *graph, struct value *logits, struct value *labels);

/* A summary that only counts the labels, and sums their `weights` unless that is NULL. */
struct value *make_label_count(struct graph *graph, struct value *labels, struct value *weights);

/* F64 [classes, CLASS_SUMS_LENGTH] */
struct value *make_class_sums(struct graph *graph, struct value *labels, struct value *statistics,
                              int64_t classes);

/* Input `index` of the call, if the node has it. */
static inline const void *optional_input(const struct kernel_call *call, int index)
{
    const struct node *node = call->node;
    return index < node->input_count && node->inputs[index] ? call->inputs[index].data : NULL;
}

#endif
