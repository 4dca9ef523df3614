/* A board's graph while it is built: the boxes that it has of each value, and the messages. */
#ifndef RUNTIME_CLUSTER_SPLIT_PART_H
#define RUNTIME_CLUSTER_SPLIT_PART_H

#include "runtime/cluster/split/exchange.h"
#include "runtime/cluster/split/placing.h"

/* A box of a value of the whole step. It is there once messages [first, end) have been awaited. */
struct copy {
    struct tensor box;
    struct value *value;
    size_t first_message, end_message;
    bool is_derived; /* from other copies */
    struct copy *next;
};

struct flight {
    struct exchange *exchange;
    struct value *result; /* NULL for a message that only leaves */
    const char *name;
    uint64_t ring_start, ring_end; /* counted without wrapping */
    bool is_awaited;
};

/* Failures are the graph's, and sticky. */
struct part {
    const struct placing *placing;
    struct graph *graph;
    struct region scratch;
    struct copy **copies; /* by the index of a whole value */
    VECTOR(struct flight) flights;
    size_t oldest_flight; /* all before it have been awaited */
};

/* ---- part.c ---- */

struct value *part_new_value(struct part *part, const struct tensor *box);
void part_add_node(struct part *part, const struct node *original);
struct copy *part_add_copy(struct part *part, const struct value *whole, const struct tensor *box,
                           struct value *value);

/* The box as a value, after the nodes that await, cut or assemble it, or compute it if it is free.
 */
struct value *part_obtain(struct part *part, const struct value *whole, const struct tensor *box);

/* Whether part_obtain() could give the box without waiting for a message. */
bool part_has_arrived(const struct part *part, const struct value *whole);

/* Adds the copy of a state value that this board holds, if any. */
void part_add_state(struct part *part, const struct value *whole);

/* Adds the node that runs this board's share. If an output is set on entry, the node adds to it. */
void part_run_share(struct part *part, const struct node_share *share, const struct loop_nest *nest,
                    struct value **outputs);

/* ---- flights.c ---- */

/* Starts a box's messages. `given` is what goes in, and may be NULL. What comes out becomes a copy.
 */
void part_exchange(struct part *part, struct message message, const struct value *whole,
                   const struct tensor *box, struct value *given);
void part_await(struct part *part, size_t first_message, size_t end_message);

#endif
