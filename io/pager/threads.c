/* The pread and pwrite back end: workers take requests from one pipe, and return them by another.
 */
#include "io/pager/backend.h"

#include "base/pool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* Enough that the device has its next request while one worker waits for a core. */
#define WORKERS 4

enum { OUTLET, INLET };

struct workers {
    int submitted[2], finished[2];
    int count;
    pthread_t threads[WORKERS];
};

/* A pipe moves a pointer whole, and never holds enough of them to make the writer wait. */
static int send_request(int pipe, struct request *request)
{
    return write(pipe, &request, sizeof request) < 0 ? errno : 0;
}

static struct request *receive_request(int pipe)
{
    struct request *request;
    return read(pipe, &request, sizeof request) > 0 ? request : NULL;
}

static void *work(void *state)
{
    struct workers *workers = state;
    for (struct request *request; (request = receive_request(workers->submitted[OUTLET]));) {
        off_t offset = (off_t)request->offset;
        ssize_t moved = request->is_write
                            ? pwrite(request->file, request->memory, request->bytes, offset)
                            : pread(request->file, request->memory, request->bytes, offset);
        request->result = moved < 0 ? -errno : (int)moved;
        send_request(workers->finished[INLET], request);
    }
    return NULL;
}

static void threads_close(void *state)
{
    struct workers *workers = state;
    for (int i = 0; i < workers->count; i++)
        send_request(workers->submitted[INLET], NULL);
    for (int i = 0; i < workers->count; i++)
        pthread_join(workers->threads[i], NULL);
    for (int end = OUTLET; end <= INLET; end++) {
        if (workers->submitted[end] >= 0)
            close(workers->submitted[end]);
        if (workers->finished[end] >= 0)
            close(workers->finished[end]);
    }
    free(workers);
}

static int threads_open(void **state, int *ready)
{
    struct workers *workers = malloc(sizeof *workers);
    if (!workers)
        return ENOMEM;
    *workers = (struct workers){.submitted = {-1, -1}, .finished = {-1, -1}};
    int failure = 0;
    if (pipe2(workers->submitted, O_CLOEXEC) || pipe2(workers->finished, O_CLOEXEC | O_NONBLOCK))
        failure = errno;
    while (!failure && workers->count < WORKERS) {
        failure = thread_start(&workers->threads[workers->count], NULL, work, workers);
        workers->count += !failure;
    }
    if (failure) {
        threads_close(workers);
        return failure;
    }
    *state = workers;
    *ready = workers->finished[OUTLET];
    return 0;
}

static int threads_submit(void *state, struct request *request)
{
    const struct workers *workers = state;
    return send_request(workers->submitted[INLET], request);
}

static struct request *threads_reap(void *state)
{
    const struct workers *workers = state;
    return receive_request(workers->finished[OUTLET]);
}

const struct backend threads_backend = {"threads", threads_open, threads_close, threads_submit,
                                        threads_reap};
