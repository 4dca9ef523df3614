/* Slices a graph and runs its tasks in order, with no planner and each tile on the heap. */
#ifndef TESTS_SUPPORT_EVALUATE_H
#define TESTS_SUPPORT_EVALUATE_H

#include "graph/autodiff.h"
#include "graph/graph.h"

/* A whole tensor in the test's memory. */
struct binding {
    struct value *value;
    void *data;
};

struct evaluation {
    uint64_t tile_bytes; /* 0 does not slice */
    int threads;         /* 0 is 1 */
    enum instruction_set isa;
    const struct step_context *step; /* NULL is update 1, at a rate of 0.1, with no ports */
    const struct binding *state;     /* one for each state value; updates are written back */
    size_t state_count;
    const struct binding *results; /* any values, filled in afterwards */
    size_t result_count;
    size_t tasks; /* set to the number run */
};

ebb_status evaluate_graph(struct graph *graph, struct evaluation *evaluation, ebb_error *error);

/* graph_differentiate_all(), from one value. */
void graph_differentiate(struct graph *graph, struct value *value, struct value *gradient,
                         const struct autodiff *autodiff);

#endif
