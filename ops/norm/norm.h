/* Builders for softmax and for the norms that work within one sample. All take floats. */
#ifndef OPS_NORM_NORM_H
#define OPS_NORM_NORM_H

#include "graph/graph.h"

/* Over the last axis. A row that is all minus infinity gives zeros, and passes no gradient. */
struct value *make_softmax(struct graph *graph, struct value *x);
struct value *make_log_softmax(struct graph *graph, struct value *x);

/* What happens to scores first, in this order. A mask has whole rows, and broadcasts to them. */
struct masking {
    float scale;
    struct value *condition; /* or NULL. Where it equals `fills_if`, a score becomes `fill` */
    bool fills_if;
    float fill;
    struct value *added; /* or NULL */
    bool hides_nan;      /* afterwards: a row that would be NaN gives zeros */
};

struct value *make_masked_softmax(struct graph *graph, struct value *x,
                                  const struct masking *masking);

/* The first is for make_softmax() alone, and the second takes masks too. `node` may be NULL. */
bool is_softmax(const struct node *node);
bool is_any_softmax(const struct node *node);
bool is_log_softmax(const struct node *node);
struct masking softmax_masking(const struct node *node);

/* Makes such a node give zeros for a row that would be NaN. */
void softmax_hide_nan(struct node *node);

/*
 * Over the last axis, whose length `scale` and `bias` have; either may be NULL. Without `centred`
 * the mean is not taken out, which is RMSNorm.
 */
struct value *make_layer_norm(struct graph *graph, struct value *x, struct value *scale,
                              struct value *bias, float epsilon, bool centred);

/* Such a node's inputs are x, the scale and the bias. `node` may be NULL. */
bool is_layer_norm(const struct node *node);

/* x [N, ..., C], with statistics for each sample and group of channels. `scale`, `bias`: [C]. */
struct value *make_group_norm(struct graph *graph, struct value *x, struct value *scale,
                              struct value *bias, int64_t groups, float epsilon);

/* For an `infer`: a scale or a bias is `length` floats. */
ebb_status check_norm_parameter(const struct value *parameter, int64_t length, ebb_error *error);

#endif
