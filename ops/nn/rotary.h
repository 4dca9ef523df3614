/* Rotary position embeddings in one pass, forwards and backwards. */
#ifndef OPS_NN_ROTARY_H
#define OPS_NN_ROTARY_H

#include "graph/graph.h"

/* A row is groups of 2 * `distance` elements, and a pair lies `distance` apart in its group. */
struct pairing {
    int32_t distance;
    float first_sign; /* on the first element's sine: 1 if the sines hold that sign already */
};

/*
 * x cosines + swapped(x) sines, where the two of each pair trade places. The tables have one shape,
 * with whole rows, which broadcasts to that of x. No gradient reaches them.
 */
struct value *make_rotary(struct graph *graph, struct value *x, struct value *cosines,
                          struct value *sines, struct pairing pairing);

#endif
