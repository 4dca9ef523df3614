/* The operators through which a step takes its batch and gives its results. */
#ifndef OPS_PORT_H
#define OPS_PORT_H

#include "graph/graph.h"

/* With `once` it is never replayed, and so the sender's memory need not last the step. */
struct value *make_receive(struct graph *graph, int port, enum dtype dtype,
                           const struct shape *shape, bool once);
void make_send(struct graph *graph, int port, struct value *x);

static inline int crossing_port(enum crossing kind, size_t binding)
{
    return (int)kind * PORTS_OF_KIND + (int)binding;
}

/* Receives what an earlier segment has made. Differentiating it sends its gradient back. */
struct value *make_entry(struct graph *graph, size_t binding, enum dtype dtype,
                         const struct shape *shape, bool needs_gradient);

/* Whether the node receives `port`. The executor pauses before the first of a caller's gradient. */
bool node_receives(const struct node *node, int port);

/* Whether it reads an array of the batch, or another value that the step may ask for twice. */
bool node_rereads(const struct node *node);

/* `node` may be NULL. */
bool is_entry(const struct node *node, size_t *binding);

#endif
