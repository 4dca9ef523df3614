/* What cross-entropy on class numbers shares with that on soft labels, and on a frozen head. */
#ifndef OPS_TRAINING_CROSS_ENTROPY_H
#define OPS_TRAINING_CROSS_ENTROPY_H

#include "base/vector_math.h"
#include "ops/rows.h"
#include "ops/training/loss.h"

/* What is known of a row from the classes seen so far. */
struct row_statistics {
    float max;
    float sum;     /* of exp(logit - max) */
    float picked;  /* the label's logit */
    float correct; /* 1 if the label's logit is the first to equal `max` */
};

/* `label_column` is -1 if the label is not among these classes. */
SIMD_INLINE void add_classes(struct row_statistics *row, const float *x, int64_t count,
                             int64_t label_column)
{
    float max = row_max(x, count);
    if (label_column >= 0)
        row->picked = x[label_column];
    if (max > row->max) {
        row->correct = label_column >= 0 && row->picked == max && row_max(x, label_column) < max;
        row->sum *= vector_exp(row->max - max);
        row->max = max;
    }
    float shift = row->max == -INFINITY ? 0 : row->max, sum = 0;
    ROW_FOLD(sum, fold_sum, i, count, vector_exp(x[i] - shift));
    row->sum += sum;
}

/* Sets the type and shape of the statistics. */
ebb_status infer_row_statistics(const struct shape *logits, const struct value *labels,
                                struct value *statistics, ebb_error *error);

/* Fails unless each label is a class, or is ignored. */
ebb_status check_labels(const struct tensor *box, int64_t classes, ebb_error *error);

/* What one label of weight 1 counts for in the gradient, given make_label_count(). */
static inline double label_share(const double *counted, bool is_weighted,
                                 const struct step_context *step)
{
    double total = counted[is_weighted ? SUMMARY_WEIGHT : SUMMARY_LABELS];
    return batch_factor(step) / (total > 0 ? total : 1);
}

/* (logits, I64 labels) -> a struct row_statistics for each label. */
struct value *make_row_statistics(struct graph *graph, struct value *logits, struct value *labels);

/* F64 [SUMMARY_LENGTH], or with `weights` [WEIGHTED_SUMMARY_LENGTH]. */
struct value *make_summary(struct graph *graph, struct value *labels, struct value *statistics,
                           struct value *weights);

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
