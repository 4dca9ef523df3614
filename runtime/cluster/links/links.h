/*
 * The links to the other boards: messages that travel while the caller computes.
 *
 * 1. Two boards start the messages that they share in the same order. That is all that matches
 * them.
 * 2. A board that fails tells the others, and one that falls silent is given up. From then on every
 *    wait returns that failure, so nothing hangs.
 * 3. A thread moves the messages while the caller does not wait. Both sleep between their tries.
 */
#ifndef RUNTIME_CLUSTER_LINKS_LINKS_H
#define RUNTIME_CLUSTER_LINKS_LINKS_H

#include "base/status.h"
#include "graph/dtype.h"

#include <stdbool.h>
#include <stdint.h>

#define MAX_RANKS 64
#define MAX_MESSAGES 1024 /* from the oldest that is not done to the newest */

static inline uint64_t rank_bit(int rank)
{
    return UINT64_C(1) << rank;
}

enum message_kind {
    MESSAGE_SEND,    /* to each of the peers */
    MESSAGE_RECEIVE, /* from the one peer */
    MESSAGE_SUM,     /* every peer, this board among them, ends with the same bits */
};

struct message {
    enum message_kind kind;
    enum dtype dtype; /* of a sum: F32, F64 or I64 */
    uint64_t peers;   /* a bit for each rank */
    uint64_t bytes;   /* not 0 */
    char *data;       /* of message_room_bytes() */

    /* Private to the links. */
    uint64_t number;
    int round; /* 0, or 1 while a sum's parts are gathered */
    int spans_left;
};

uint64_t message_room_bytes(const struct message *message);

struct links;

/* Joins the other ranks. Close the links whatever happens. */
ebb_status links_open(double timeout_seconds, struct links **links, ebb_error *error);

/* Whether a failure is this rank's to report: it is the lowest that is not lost. */
bool links_reports(struct links *links);

/* Waits until that rank has closed its links, or is this one. */
void links_await_reporter(struct links *links);

/*
 * Waits for the others to close theirs. After a failure it returns false and frees nothing, nor may
 * the messages' data be freed: a send cannot be called off, and any later call of the program's to
 * MPI may move what was in flight.
 */
bool links_close(struct links *links);

int links_rank(const struct links *links);
int links_count(const struct links *links);

/* What the transport may come to hold beyond what it does on opening. */
uint64_t links_working_bytes(const struct links *links);

/* Keep the message in place until a wait for it returns. If the wait fails, never free its data. */
void links_start(struct links *links, struct message *message);
ebb_status links_wait(struct links *links, const struct message *message, ebb_error *error);

/* Sleeps until nothing is in flight, and leaves the moving to the thread. */
void links_rest(struct links *links);

/* Each starts a message and waits for it. They are for small data, which may lie in any memory. */
ebb_status links_send(struct links *links, uint64_t peers, const void *data, uint64_t bytes,
                      ebb_error *error);
ebb_status links_receive(struct links *links, int peer, void *data, uint64_t bytes,
                         ebb_error *error);

/* Each of the peers, this board among them, ends with the sum of their numbers. */
ebb_status links_add(struct links *links, uint64_t peers, double *number, ebb_error *error);

/* Stops every board with this failure, unless one came first. Nothing moves after it. */
void links_fail(struct links *links, const ebb_error *failure);

/* The first failure, of any board. */
ebb_status links_status(struct links *links, ebb_error *error);

/* The time spent in waits so far. */
double links_waited_seconds(const struct links *links);

#endif
