/* Cross-entropy on the scores of a frozen head, in one pass over its table. */
#ifndef OPS_TRAINING_FROZEN_HEAD_H
#define OPS_TRAINING_FROZEN_HEAD_H

#include "ops/training/loss.h"

/*
 * The features of which `logits` are the product with a frozen table [classes, width], plus any
 * frozen bias. NULL if they are made in another way, or are no wider than the features.
 */
struct value *frozen_head_features(const struct value *logits);

/* make_cross_entropy() of such logits, which it does not read. The gradient is the features'. */
struct loss make_frozen_head_loss(struct graph *graph, const struct value *logits,
                                  struct value *labels, struct value *weights);

bool is_frozen_head(const struct node *node);

#endif
