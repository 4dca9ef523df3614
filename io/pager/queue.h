/* What the pager's own files share. io/pager.c has the invariants. */
#ifndef IO_PAGER_QUEUE_H
#define IO_PAGER_QUEUE_H

#include "base/sizes.h"
#include "io/pager/backend.h"

#include <pthread.h>
#include <stdatomic.h>

#define QUEUE_ENTRIES 512

/* Direct I/O moves whole blocks, so an extent is read into one of these and copied from there. */
#define BOUNCE_BUFFERS 4
#define BOUNCE_BYTES (256 * KIB)

struct entry {
    struct transfer transfer;
    double started_seconds, due_seconds;
    uint64_t issued_bytes;
    uint64_t checksum;
    int chunks_in_flight;
};

struct chunk {
    struct request request; /* what is left of it; first, so that a request leads to its chunk */
    struct entry *entry;    /* NULL while the slot is free */
    uint64_t first_byte, bytes; /* within the transfer, or within the runs of its extent */
    int retries;
};

struct pager {
    char *folder;
    struct file file; /* closed until space is first reserved */
    int volume;       /* its filesystem, in the tally */
    const struct backend *backend;
    void *backend_state;
    int backend_ready, doorbell;
    double seconds_per_byte, timeout_seconds;
    struct pager_history *history;
    void *probe_memory;
    char *bounce_buffers; /* one for each of the first chunks */
    pthread_t thread;
    bool has_thread;

    /* The I/O thread's own. */
    uint64_t issued;
    double next_turn_seconds, last_retired_seconds;
    struct chunk chunks[MAX_REQUESTS];

    /* Changed by the I/O thread, and watched by a waiting caller. */
    atomic_uint_fast64_t submitted, answered;

    /* Changed under the lock; `retired` by the I/O thread alone. */
    pthread_mutex_t lock;
    pthread_cond_t progress;
    uint64_t started, retired, awaited;
    double busy_seconds;
    bool wants_doorbell, is_closing, is_abandoned;
    atomic_bool has_failed;
    ebb_error failure;
    struct entry queue[QUEUE_ENTRIES];
};

/* The I/O thread's function. */
void *pager_serve(void *argument);

/* Nothing is in flight, and the I/O thread has ended or is the caller. */
void pager_destroy(struct pager *pager);

#endif
