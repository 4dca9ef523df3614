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

struct uring {
    struct io_uring ring;
    int file;
};

static int uring_open(int file, void **state, int *ready)
{
    struct uring *uring = calloc(1, sizeof *uring);
    if (!uring)
        return ENOMEM;
    int result = io_uring_queue_init(MAX_REQUESTS, &uring->ring, 0);
    if (result < 0) {
        free(uring);
        return -result;
    }
    io_uring_ring_dontfork(&uring->ring);
    uring->file = file;
    *state = uring;
    *ready = uring->ring.ring_fd;
    return 0;
}

static void uring_close(void *state)
{
    struct uring *uring = state;
    io_uring_queue_exit(&uring->ring);
    free(uring);
}

static int uring_submit(void *state, struct request *request)
{
    struct uring *uring = state;
    struct io_uring_sqe *entry = io_uring_get_sqe(&uring->ring);
    if (request->is_write)
        io_uring_prep_write(entry, uring->file, request->memory, request->bytes, request->offset);
    else
        io_uring_prep_read(entry, uring->file, request->memory, request->bytes, request->offset);
    io_uring_sqe_set_data(entry, request);

    /* The completion queue has room for every request, so waiting is all that a refusal needs. */
    for (int pauses = 0; pauses < MAX_BUSY_PAUSES; pauses++) {
        int result = io_uring_submit(&uring->ring);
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
    struct uring *uring = state;
    struct io_uring_cqe *completion;
    if (io_uring_peek_cqe(&uring->ring, &completion))
        return NULL;
    struct request *request = io_uring_cqe_get_data(completion);
    request->result = completion->res;
    io_uring_cqe_seen(&uring->ring, completion);
    return request;
}

const struct backend uring_backend = {"uring", uring_open, uring_close, uring_submit, uring_reap};

#else

const struct backend uring_backend = {"uring"};

#endif
