/* The messages in flight, and the queues of fragments that carry them. The caller holds the lock.
 */
#ifndef RUNTIME_CLUSTER_LINKS_TRAFFIC_H
#define RUNTIME_CLUSTER_LINKS_TRAFFIC_H

#include "runtime/cluster/links/links.h"
#include "runtime/cluster/links/transport.h"

/*
 * A fragment is below the size at which Open MPI over TCP starts with a round trip. Few are in
 * flight, so a small message waits behind little, and a receiver that is late holds little.
 */
#define FRAGMENT_BYTES (UINT64_C(60) << 10)
#define WINDOW_FRAGMENTS 8

/* Each lane is a tag, and keeps its own order. */
enum lane { LANE_SMALL, LANE_BULK, LANE_GATHER, LANE_COUNT };

struct queue {
    uint64_t next_message, next_offset; /* of the fragment to start next */
    unsigned first, count;
    struct fragment {
        transport_request request;
        struct message *completes; /* NULL unless it is the last of a span */
    } window[WINDOW_FRAGMENTS];
};

struct traffic {
    const struct transport *transport;
    int rank, count;
    uint64_t started, in_flight;
    struct message *messages[MAX_MESSAGES]; /* by their number; NULL once done */
    struct queue *queues;                   /* [LANE_COUNT][count][2], the receiving one first */
};

void traffic_add(struct traffic *traffic, struct message *message);

/* Moves what it can without waiting, and sets `has_moved` if anything did. False on failure. */
bool traffic_move(struct traffic *traffic, bool *has_moved);

#endif
