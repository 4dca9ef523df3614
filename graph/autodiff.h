/* Reverse-mode differentiation, by adding nodes to the graph. */
#ifndef GRAPH_AUTODIFF_H
#define GRAPH_AUTODIFF_H

#include "graph/graph.h"

struct autodiff {
    /* Sums the gradients of a value that has several readers. */
    struct value *(*add)(struct graph *graph, struct value *a, struct value *b);

    /*
     * Hears of each trained weight as soon as its gradient is complete and no later node will read
     * it, and may add its update there and then. Not called for one that gets no gradient.
     */
    void (*finished)(struct graph *graph, struct value *weight, struct value *gradient,
                     void *context);
    void *context;
};

/*
 * Propagates the `gradients` of several distinct `values` back through every node that the graph
 * has now. An input that needs a gradient and gets none fails the graph.
 */
void graph_differentiate_all(struct graph *graph, struct value *const *values,
                             struct value *const *gradients, size_t count,
                             const struct autodiff *autodiff);

#endif
