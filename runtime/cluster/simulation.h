/*
 * The time of a step on all boards, from the plans that they have really made. The search's own
 * figure knows neither the tasks of a micro-batch nor what a board will page.
 */
#ifndef RUNTIME_CLUSTER_SIMULATION_H
#define RUNTIME_CLUSTER_SIMULATION_H

#include "base/vector.h"
#include "planner/mapping/mapping.h"
#include "runtime/cluster/links/links.h"

enum event_kind { EVENT_START, EVENT_AWAIT, EVENT_END };

/* A board works for `seconds`, and then does this. */
struct event {
    double seconds;
    uint32_t kind, message_kind;
    uint64_t peers, bytes; /* of the message that starts */
    uint64_t message;      /* the awaited one, by its place among this board's starts */
};

/* A board's events. The last is the end. */
struct timeline {
    VECTOR(struct event) events;
};

/* `links` is [from * count + to]. Boards without events take no part. */
ebb_status simulate_boards(const struct timeline *timelines, int count,
                           const struct mapping_link *links, double *seconds, ebb_error *error);

#endif
