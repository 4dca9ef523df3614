/*
 * Tracks which boards are alive. Every board sends every other a pulse (a heartbeat), and its last
 * pulse says why it stops. Open MPI 5 aborts a process that polls a connection whose other end has
 * exited. So after a failure, the first board to leave waits for the others' answers, and a board
 * that has answered polls no more.
 */
#ifndef RUNTIME_CLUSTER_LINKS_WATCH_H
#define RUNTIME_CLUSTER_LINKS_WATCH_H

#include "runtime/cluster/links/traffic.h"

#define HOST_BYTES 64

#define RESUMING_ADVICE                                                                            \
    ". The same command on the boards that remain goes on from the last checkpoint"

enum pulse_kind { PULSE_ALIVE, PULSE_FAILED, PULSE_LEAVING };

/* Ranks of different releases exchange this struct, so its layout must never change. */
struct pulse {
    int32_t rank, kind, status;
    char host[HOST_BYTES];
    char message[436];
};

struct watched {
    char host[HOST_BYTES];
    double silent_seconds;
    bool has_left, is_lost;
    struct pulse outgoing;
    transport_request request;
    bool is_sending;
};

struct watch {
    const struct transport *transport;
    int rank, count;
    double timeout_seconds, looked_seconds, pulsed_seconds;
    struct watched *ranks;
    struct pulse own, incoming;
    transport_request request;
    bool is_listening;
    const struct watched *first_to_leave; /* after a failure, if it is another board */
    ebb_error failure;
};

void watch_start(struct watch *watch);

/* Sends and reads the pulses that are due, and notes a failure. */
void watch_look(struct watch *watch);

/* Records a failure, unless one has been recorded already. */
void watch_fail(struct watch *watch, const ebb_error *failure);

/* Makes the next pulses say that this board is leaving. */
void watch_leave(struct watch *watch);

/* Whether this board has left, and has nothing more to tell or to hear. */
bool watch_is_over(const struct watch *watch);

#endif
