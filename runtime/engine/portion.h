/* What one board of a cluster runs of a step, and holds of the state. */
#ifndef RUNTIME_ENGINE_PORTION_H
#define RUNTIME_ENGINE_PORTION_H

#include "graph/graph.h"

struct portion {
    const void *context;
    /* Replaces a whole step's graph by this board's nodes. */
    ebb_status (*cut_graph)(const void *context, int64_t batch, struct graph *graph,
                            ebb_error *error);
    /* Narrows `box`, all of a state tensor, along `axis`. False if this board holds none of it. */
    bool (*cut_tensor)(const void *context, uint32_t tensor, struct tensor *box, int *axis);
};

#endif
