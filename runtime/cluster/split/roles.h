/* What each node of a whole step is to a cluster. It depends on no layout, and on no operator. */
#ifndef RUNTIME_CLUSTER_SPLIT_ROLES_H
#define RUNTIME_CLUSTER_SPLIT_ROLES_H

#include "runtime/cluster/split/partition.h"

#define NO_LOOP (-1)
#define NO_NODE UINT32_MAX

struct role {
    int data_loop, tensor_loop; /* that rows and columns share, or NO_LOOP */
    int64_t data_length, tensor_length;
    uint32_t piece;
    uint32_t free_depth; /* above 0 if it needs no state: any board then computes what it needs */
    bool sees_samples;   /* it depends on the batch */
    bool waits;          /* without a data loop: it needs the last micro-batch */
    bool is_backward;    /* as updates and effects count too */
    bool is_late;        /* nothing with a data loop depends on it, so it can wait for its inputs */
    bool is_aside;       /* it has one, but only late nodes read it: a weight's gradient */
    bool mixes;          /* it has a data loop, and needs other samples than its own */
};

struct value_role {
    uint32_t producer;          /* or NO_NODE */
    int data_axis, tensor_axis; /* that follow its producer's loops, or NO_AXIS */
};

struct roles {
    const struct graph *graph;
    int64_t batch;
    struct role *nodes;
    struct value_role *values;
    uint32_t piece_count;
    bool mixes;
};

/* Cuts the main step into pieces, and sets the piece and axis of each holding. */
ebb_status roles_choose_holdings(const struct graph *graph, int64_t batch, struct holding *holdings,
                                 size_t tensor_count, ebb_error *error);

/* Free them whatever happens. */
ebb_status roles_find(const struct graph *graph, int64_t batch, const struct holding *holdings,
                      struct roles *roles, ebb_error *error);
void roles_free(struct roles *roles);

/* NULL for a value that no node makes. */
static inline const struct role *role_of_producer(const struct roles *roles,
                                                  const struct value *value)
{
    uint32_t producer = roles->values[value->index].producer;
    return producer == NO_NODE ? NULL : &roles->nodes[producer];
}

/* Whether ranges of a loop touch disjoint boxes that cover each operand which follows it. */
bool loop_is_even(const struct node *node, const struct loop_nest *nest, int loop);

/* The axis of an operand that follows the loop, or NO_AXIS. */
int axis_following(const struct value *value, const struct axis_map *axes, int loop);

/* Whether every output follows the loop. */
bool loop_is_parallel(const struct node *node, const struct loop_nest *nest, int loop);

#endif
