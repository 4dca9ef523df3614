/* The straight-through estimator, with which a model trains through rounding or a hard choice. */
#ifndef OPS_BASIC_STRAIGHT_THROUGH_H
#define OPS_BASIC_STRAIGHT_THROUGH_H

#include "graph/graph.h"

/* Has the value of `hard`, and hands its gradient to `soft`, which has the same shape. */
struct value *make_straight_through(struct graph *graph, struct value *hard, struct value *soft);

#endif
