/*
 * Where and when each node of a whole step runs under a layout, and so what must travel.
 *
 * Every board walks through the same sequence of moments, a node at a micro-batch, and starts each
 * message right after the moment that makes it. It waits only for messages of earlier moments,
 * which all their boards start before they wait for anything later. So no board can wait in a
 * circle.
 */
#ifndef RUNTIME_CLUSTER_SPLIT_PLACING_H
#define RUNTIME_CLUSTER_SPLIT_PLACING_H

#include "graph/share.h"
#include "runtime/cluster/split/mesh.h"
#include "runtime/cluster/split/roles.h"

/* A box of a value goes from one board to another. */
struct delivery {
    uint32_t node, micro_batch; /* the moment; NO_NODE for state, which goes first */
    uint32_t order;
    int from, to;
    const struct value *value;
    struct tensor box;
};

struct placing {
    const struct partition *partition;
    const struct mapping_layout *layout;
    struct roles roles;
    uint32_t micro_batches;
    uint32_t *stages;                   /* by node */
    bool *is_last;                      /* by node: it runs after all turns */
    VECTOR(struct delivery) deliveries; /* those to and from this board, sorted by moment */
};

/* Free it whatever happens. */
ebb_status placing_make(struct placing *placing, const struct partition *partition,
                        const struct graph *graph, int64_t batch, ebb_error *error);
void placing_free(struct placing *placing);

/* Whether a node that is not free has a moment at this micro-batch. */
bool placing_has_moment(const struct placing *placing, uint32_t node, uint32_t micro_batch);

/* The iterations that `rank` runs at that moment. False if there are none. */
bool placing_share(const struct placing *placing, uint32_t node, const struct loop_nest *nest,
                   uint32_t micro_batch, int rank, struct node_share *share);

/* The box of an operand that a share touches. Axes of loops that are not shared stay whole. */
struct tensor share_box(const struct node_share *share, const struct loop_nest *nest,
                        const struct value *value, const struct axis_map *axes);

/* Narrows `box` to what it has in common with `other`. False if that is nothing. */
bool box_intersect(struct tensor *box, const struct tensor *other);

/* The index of the first delivery at or after a moment. */
size_t placing_first_delivery(const struct placing *placing, uint32_t node, uint32_t micro_batch);

#endif
