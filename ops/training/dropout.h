/* Dropout, with a mask that is drawn again whenever it is needed. */
#ifndef OPS_TRAINING_DROPOUT_H
#define OPS_TRAINING_DROPOUT_H

#include "graph/graph.h"

/*
 * Zeroes a share `ratio` of the elements, and scales the rest to keep the mean. The mask depends on
 * the step's key, on `stream` and on the element's index in `x`, and on nothing else.
 */
struct value *make_dropout(struct graph *graph, struct value *x, float ratio, uint64_t stream);

/* Multiplies each float by a number that is uniform from 0 up to 1, and keyed in the same way. */
struct value *make_random_share(struct graph *graph, struct value *x, uint64_t stream);

#endif
