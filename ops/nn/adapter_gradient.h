#ifndef OPS_NN_ADAPTER_GRADIENT_H
#define OPS_NN_ADAPTER_GRADIENT_H

#include "graph/graph.h"

/*
 * For y_i = scale * t_i B_i', where the t_i lie side by side in t: from `count` of the dy_i and the
 * B_i, gives the gradient of t and then those of the B_i.
 */
void make_adapter_gradient(struct graph *graph, float scale, struct value *t, int count,
                           struct value *const *dy, struct value *const *b,
                           struct value **gradients);

#endif
