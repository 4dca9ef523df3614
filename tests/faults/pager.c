/* A layer over each of the pager's back ends, which spoils, holds and reorders their requests. */
#include "base/sizes.h"
#include "io/pager/backend.h"
#include "tests/faults/faults.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LATE_MICROSECONDS 200

extern const struct backend REAL(uring_backend), REAL(threads_backend);

struct layer {
    const struct backend *below;
    void *state;
    struct request *held[MAX_REQUESTS];
    int held_count, below_count;
};

static atomic_bool stall_is_over, stall_has_ended;
static atomic_uint_fast64_t overtaken, misaligned;

void faults_end_stall(void)
{
    stall_is_over = true;
    while (!stall_has_ended)
        usleep(1000);
}

uint64_t faults_overtaken(void)
{
    return overtaken;
}

uint64_t faults_misaligned(void)
{
    return misaligned;
}

static int open_over(const struct backend *below, void **state, int *ready)
{
    if (!below->open)
        return ENOSYS;
    struct layer *layer = calloc(1, sizeof *layer);
    int number = layer ? below->open(&layer->state, ready) : ENOMEM;
    if (number) {
        free(layer);
        return number;
    }
    layer->below = below;
    *state = layer;
    return 0;
}

static void layer_close(void *state)
{
    struct layer *layer = state;
    layer->below->close(layer->state);
    free(layer);
}

static int layer_submit(void *state, struct request *request)
{
    struct layer *layer = state;
    uint64_t bits = (uintptr_t)request->memory | request->offset | request->bytes;
    misaligned += bits % pager_alignment() != 0;
    if (fault_strikes(FAULT_LATE)) {
        usleep(LATE_MICROSECONDS); /* for the caller to queue more */
        layer->held[layer->held_count++] = request;
        return 0;
    }
    if (fault_strikes(FAULT_STALL)) {
        while (!stall_is_over)
            usleep(1000);
        stall_has_ended = true;
    }
    if (fault_strikes(FAULT_IO))
        return EIO;
    layer->below_count++;
    return layer->below->submit(layer->state, request);
}

/* What was not moved must not look as if it was. */
static void pass_through_trouble(struct request *request)
{
    static atomic_uint turn;
    const int results[] = {(int)request->bytes / 2, -EINTR, 512, -EAGAIN,
                           (int)pager_alignment(),  -EBUSY};
    request->result = results[turn++ % COUNT_OF(results)];
    uint32_t kept = (uint32_t)MAX(request->result, 0);
    if (!request->is_write)
        memset(request->memory + kept, 0xff, request->bytes - kept);
}

static struct request *layer_reap(void *state)
{
    struct layer *layer = state;
    if (layer->held_count && layer->below_count == 0) {
        overtaken += layer->held_count > 1;
        layer->below_count++;
        layer->below->submit(layer->state, layer->held[--layer->held_count]);
    }
    struct request *request = layer->below->reap(layer->state);
    if (!request)
        return NULL;
    layer->below_count--;
    if (fault_strikes(FAULT_IO))
        request->result = -EIO;
    if (request->is_write && fault_strikes(FAULT_FULL))
        request->result = -ENOSPC;
    if (!request->is_write && fault_strikes(FAULT_WRONG_TILE))
        request->memory[0] ^= 1;
    if (fault_strikes(FAULT_PASSING))
        pass_through_trouble(request);
    return request;
}

static int open_uring(void **state, int *ready)
{
    return open_over(&REAL(uring_backend), state, ready);
}

static int open_threads(void **state, int *ready)
{
    return open_over(&REAL(threads_backend), state, ready);
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
const struct backend __wrap_uring_backend = {"uring", open_uring, layer_close, layer_submit,
                                             layer_reap};
const struct backend __wrap_threads_backend = {"threads", open_threads, layer_close, layer_submit,
                                               layer_reap};
// NOLINTEND(bugprone-reserved-identifier)
