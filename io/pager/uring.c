/*
 * The io_uring back end. Buffers are not registered: that would pin the whole arena, and gains
 * little on requests this large.
 */
#include "io/pager/backend.h"

#include <errno.h>

#ifdef EBB_HAVE_URING

#include <liburing.h>
#include <stdlib.h>
#include <unistd.h>

#define BUSY_PAUSE_MICROSECONDS 1000
#define MAX_BUSY_PAUSES 10000

static int uring_open(void **state, int *ready)
{
    struct io_uring *ring = calloc(1, sizeof *ring);
    if (!ring)
        return ENOMEM;
    int result = io_uring_queue_init(MAX_REQUESTS, ring, 0);
    if (result < 0) {
        free(ring);
        return -result;
    }
    io_uring_ring_dontfork(ring);
    *state = ring;
    *ready = ring->ring_fd;
    return 0;
}

static void uring_close(void *state)
{
    struct io_uring *ring = state;
    io_uring_queue_exit(ring);
    free(ring);
}

static int uring_submit(void *state, struct request *request)
{
    struct io_uring *ring = state;
    struct io_uring_sqe *entry = io_uring_get_sqe(ring);
    if (request->is_write)
        io_uring_prep_write(entry, request->file, request->memory, request->bytes, request->offset);
    else
        io_uring_prep_read(entry, request->file, request->memory, request->bytes, request->offset);
    io_uring_sqe_set_data(entry, request);

    /* The completion queue has room for every request, so waiting is all that a refusal needs. */
    for (int pauses = 0; pauses < MAX_BUSY_PAUSES; pauses++) {
        int result = io_uring_submit(ring);
        if (result > 0)
            return 0;
        if (result != 0 && result != -EINTR && result != -EAGAIN && result != -EBUSY)
            return -result;
        usleep(BUSY_PAUSE_MICROSECONDS);
    }
    return EBUSY;
}

static struct request *uring_reap(void *state)
{
    struct io_uring *ring = state;
    struct io_uring_cqe *completion;
    if (io_uring_peek_cqe(ring, &completion))
        return NULL;
    struct request *request = io_uring_cqe_get_data(completion);
    request->result = completion->res;
    io_uring_cqe_seen(ring, completion);
    return request;
}

const struct backend uring_backend = {"uring", uring_open, uring_close, uring_submit, uring_reap};

#else

const struct backend uring_backend = {"uring"};

#endif
