/*
 * A graph that is one board's part of a larger one. Its values are boxes of the larger graph's, in
 * coordinates of their own, so slicing treats them as any others. Only a kernel sees the
 * difference.
 *
 * Several of its nodes may name the same output. Each goes on where the last one stopped: it
 * accumulates onto the tiles that exist, and writes those that do not.
 */
#ifndef GRAPH_SHARE_H
#define GRAPH_SHARE_H

#include "graph/graph.h"

/* The node runs these iterations of each loop of `whole`. */
struct node_share {
    const struct node *whole;
    int64_t firsts[MAX_LOOPS], extents[MAX_LOOPS];
};

/* The node is one task of a cut that does not depend on the tile size, so boards agree on it. */
struct node_chunk {
    int64_t lengths[MAX_RANK]; /* of a range of each loop */
    uint32_t position;
};

/* Turns the boxes of `call` into those of the larger graph's node, if there is one. */
void share_widen_call(struct kernel_call *call);

#endif
