/*
 * The operators that the pass adds. A message is two tasks of the plan. One starts it, and copies
 * in what this board gives; the other waits for it, and copies out what this board gets.
 */
#ifndef RUNTIME_CLUSTER_SPLIT_EXCHANGE_H
#define RUNTIME_CLUSTER_SPLIT_EXCHANGE_H

#include "graph/share.h"
#include "runtime/cluster/links/links.h"

/* Both nodes of a message point to its chunk. */
struct exchange {
    struct node_chunk chunk;
    struct message message;
};

/* Each takes the value whose chunk travels, if this board has one. */
extern const struct op_def op_link_start, op_link_await;

/* Where each input lies within the output. */
struct corners {
    int64_t of[MAX_INPUTS][MAX_RANK];
};

/* Boxes of one tensor, from others: a view into one that holds it, or a copy of parts. */
extern const struct op_def op_window, op_assemble;

#endif
