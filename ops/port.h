/* The operators through which a step takes its batch and gives its results. */
#ifndef OPS_PORT_H
#define OPS_PORT_H

#include "graph/graph.h"

/* With `once` it is never replayed, and so the sender's memory need not last the step. */
struct value *make_receive(struct graph *graph, int port, enum dtype dtype,
                           const struct shape *shape, bool once);
void make_send(struct graph *graph, int port, struct value *x);

#endif
