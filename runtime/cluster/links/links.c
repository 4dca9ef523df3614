/*
 * Open MPI over TCP moves nothing between calls, and spins inside a wait. So it is only ever
 * polled: by the caller while that waits, and otherwise by a thread, with sleeps in between.
 */
#include "runtime/cluster/links/links.h"

#include "base/clock.h"
#include "base/sizes.h"
#include "runtime/cluster/links/watch.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define STACK_BYTES (256 * KIB)

/* A window of fragments lasts 4 ms on gigabit Ethernet, and must be refilled well within that. */
#define BUSY_SLEEP_SECONDS 1e-3
#define IDLE_SLEEP_SECONDS 0.05

/* A waiter sleeps for this fraction of the time since something last moved, within these limits. */
#define WAITING_FRACTION 0.125
#define SHORTEST_SLEEP_SECONDS 2e-5
#define LONGEST_SLEEP_SECONDS 5e-3

/* After a failure a board waits this long before it exits, so that the others stop polling it. */
#define LINGER_SECONDS 1

struct links {
    pthread_mutex_t lock; /* guards all below, and the transport */
    pthread_cond_t has_work, is_idle;
    pthread_t thread;
    bool has_thread, thread_idles, stops;
    struct traffic traffic;
    struct watch watch;
    double waited_seconds;
    /* Holds small messages, which after a failure may move when the caller's memory is gone. */
    _Alignas(double) char buffer[FRAGMENT_BYTES];
};

static struct timespec timespec_of(double seconds)
{
    return (struct timespec){(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
}

static bool has_failed(const struct links *links)
{
    return links->watch.failure.status != EBB_OK;
}

/* Returns whether a message moved. */
static bool poll_once(struct links *links)
{
    bool has_moved = false;
    if (!has_failed(links) && !traffic_move(&links->traffic, &has_moved)) {
        ebb_error failure;
        error_set(&failure, EBB_FAILED,
                  "board %d (%s) has lost its link to another" RESUMING_ADVICE, links->watch.rank,
                  links->watch.own.host);
        watch_fail(&links->watch, &failure);
    }
    if (clock_seconds() - links->watch.looked_seconds >= LONGEST_SLEEP_SECONDS)
        watch_look(&links->watch);
    return has_moved;
}

static void *keep_moving(void *context)
{
    struct links *links = context;
    pthread_mutex_lock(&links->lock);
    while (!links->stops) {
        poll_once(links);
        bool is_busy = links->traffic.in_flight > 0 && !has_failed(links);
        links->thread_idles = !is_busy;
        if (!is_busy)
            pthread_cond_signal(&links->is_idle);
        struct timespec until =
            timespec_of(clock_seconds() + (is_busy ? BUSY_SLEEP_SECONDS : IDLE_SLEEP_SECONDS));
        pthread_cond_clockwait(&links->has_work, &links->lock, CLOCK_MONOTONIC, &until);
    }
    pthread_mutex_unlock(&links->lock);
    return NULL;
}

/* Holds the lock throughout, which keeps the thread asleep. */
static void poll_until(struct links *links, bool (*is_over)(const struct links *, const void *),
                       const void *context)
{
    double start_seconds = clock_seconds(), moved_seconds = start_seconds;
    while (!is_over(links, context)) {
        if (poll_once(links)) {
            moved_seconds = clock_seconds();
            continue;
        }
        double seconds = WAITING_FRACTION * (clock_seconds() - moved_seconds);
        struct timespec pause =
            timespec_of(MIN(MAX(seconds, SHORTEST_SLEEP_SECONDS), LONGEST_SLEEP_SECONDS));
        nanosleep(&pause, NULL);
    }
    links->waited_seconds += clock_seconds() - start_seconds;
}

/* ---- Opening and closing ---- */

static ebb_status start_thread(struct links *links, ebb_error *error)
{
    pthread_attr_t attributes;
    sigset_t all;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setsigmask_np(&attributes, &all);
    int number = pthread_create(&links->thread, &attributes, keep_moving, links);
    pthread_attr_destroy(&attributes);
    links->has_thread = number == 0;
    return number ? fail_errno(error, EBB_FAILED, number, "cannot start a thread") : EBB_OK;
}

static ebb_status open_on(const struct transport *transport, double timeout_seconds,
                          struct links **result, ebb_error *error)
{
    int rank, count;
    *result = NULL;
    if (!transport->open(&rank, &count))
        return fail(error, EBB_FAILED,
                    "MPI did not start or does not allow threads, or an earlier cluster is "
                    "still open, has failed, or has ended MPI");
    struct links *links = *result = calloc(1, sizeof *links);
    if (!links)
        return fail_memory(error);
    pthread_mutex_init(&links->lock, NULL);
    pthread_cond_init(&links->has_work, NULL);
    pthread_cond_init(&links->is_idle, NULL);
    links->traffic = (struct traffic){transport, rank, count};
    links->watch = (struct watch){transport, rank, count, timeout_seconds};
    if (count > MAX_RANKS)
        return fail(error, EBB_INVALID, "there are %d ranks, and the limit is %d", count,
                    MAX_RANKS);
    links->traffic.queues = calloc((size_t)count * LANE_COUNT * 2, sizeof(struct queue));
    links->watch.ranks = calloc((size_t)count, sizeof(struct watched));
    if (!links->traffic.queues || !links->watch.ranks)
        return fail_memory(error);
    watch_start(&links->watch);
    return start_thread(links, error);
}

ebb_status links_open(double timeout_seconds, struct links **links, ebb_error *error)
{
    /* It stays loaded, and Open MPI's own modules need its symbols. */
    void *module = dlopen(TRANSPORT_MODULE, RTLD_NOW | RTLD_GLOBAL);
    const struct transport *transport = module ? dlsym(module, TRANSPORT_SYMBOL) : NULL;
    *links = NULL;
    if (!transport)
        return fail(error, EBB_INVALID,
                    "a cluster needs MPI: install the package ebbtrain-mpi, or build again with "
                    "libopenmpi-dev installed (%s)",
                    dlerror());
    return open_on(transport, timeout_seconds, links, error);
}

/* The lowest rank that is not lost. */
static int reporter(const struct links *links)
{
    int rank = 0;
    while (links->watch.ranks[rank].is_lost)
        rank++;
    return rank;
}

bool links_reports(struct links *links)
{
    pthread_mutex_lock(&links->lock);
    bool reports =
        links->has_thread ? reporter(links) == links->watch.rank : links->watch.rank == 0;
    pthread_mutex_unlock(&links->lock);
    return reports;
}

static bool reporter_has_left(const struct links *links, const void *context)
{
    (void)context;
    return reporter(links) == links->watch.rank || links->watch.ranks[reporter(links)].has_left ||
           watch_is_over(&links->watch);
}

static bool all_have_left(const struct links *links, const void *context)
{
    (void)context;
    return watch_is_over(&links->watch);
}

void links_await_reporter(struct links *links)
{
    pthread_mutex_lock(&links->lock);
    if (links->has_thread)
        poll_until(links, reporter_has_left, NULL);
    pthread_mutex_unlock(&links->lock);
}

/* MPI ends only when all ranks ask it to, so after a failure it is left for the launcher to end. */
static void leave(struct links *links)
{
    pthread_mutex_lock(&links->lock);
    watch_leave(&links->watch);
    poll_until(links, all_have_left, NULL);
    links->stops = true;
    pthread_cond_signal(&links->has_work);
    pthread_mutex_unlock(&links->lock);
    pthread_join(links->thread, NULL);
    if (links->watch.is_listening)
        links->watch.transport->cancel(&links->watch.request);
    if (!has_failed(links))
        links->watch.transport->close();
    if (links->watch.first_to_leave)
        nanosleep(&(struct timespec){LINGER_SECONDS}, NULL);
}

bool links_close(struct links *links)
{
    if (links->has_thread) {
        leave(links);
        if (has_failed(links))
            return false;
    }
    pthread_cond_destroy(&links->has_work);
    pthread_cond_destroy(&links->is_idle);
    pthread_mutex_destroy(&links->lock);
    free(links->traffic.queues);
    free(links->watch.ranks);
    free(links);
    return true;
}

/* ---- Messages ---- */

void links_start(struct links *links, struct message *message)
{
    pthread_mutex_lock(&links->lock);
    if (!has_failed(links))
        traffic_add(&links->traffic, message);
    poll_once(links);
    if (links->thread_idles && links->traffic.in_flight > 0)
        pthread_cond_signal(&links->has_work);
    pthread_mutex_unlock(&links->lock);
}

static bool has_arrived(const struct links *links, const void *context)
{
    return has_failed(links) || ((const struct message *)context)->spans_left == 0;
}

static ebb_status status_of(const struct links *links, ebb_error *error)
{
    if (error && has_failed(links))
        *error = links->watch.failure;
    return links->watch.failure.status;
}

ebb_status links_wait(struct links *links, const struct message *message, ebb_error *error)
{
    pthread_mutex_lock(&links->lock);
    poll_until(links, has_arrived, message);
    ebb_status status = status_of(links, error);
    pthread_mutex_unlock(&links->lock);
    return status;
}

void links_rest(struct links *links)
{
    pthread_mutex_lock(&links->lock);
    while (links->traffic.in_flight > 0 && !has_failed(links))
        pthread_cond_wait(&links->is_idle, &links->lock);
    pthread_mutex_unlock(&links->lock);
}

static ebb_status carry(struct links *links, struct message message, char *data, uint64_t bytes,
                        ebb_error *error)
{
    for (uint64_t done = 0; done < bytes; done += message.bytes) {
        message.data = links->buffer;
        message.bytes = MIN(sizeof links->buffer, bytes - done);
        if (message.kind == MESSAGE_SEND)
            memcpy(message.data, data + done, message.bytes);
        links_start(links, &message);
        TRY(links_wait(links, &message, error));
        if (message.kind == MESSAGE_RECEIVE)
            memcpy(data + done, message.data, message.bytes);
    }
    return EBB_OK;
}

ebb_status links_send(struct links *links, uint64_t peers, const void *data, uint64_t bytes,
                      ebb_error *error)
{
    return carry(links, (struct message){MESSAGE_SEND, .peers = peers}, (char *)data, bytes, error);
}

ebb_status links_receive(struct links *links, int peer, void *data, uint64_t bytes,
                         ebb_error *error)
{
    return carry(links, (struct message){MESSAGE_RECEIVE, .peers = rank_bit(peer)}, data, bytes,
                 error);
}

ebb_status links_add(struct links *links, uint64_t peers, double *number, ebb_error *error)
{
    struct message sum = {MESSAGE_SUM, DTYPE_F64, peers, sizeof *number, links->buffer};
    memcpy(sum.data, number, sizeof *number);
    links_start(links, &sum);
    TRY(links_wait(links, &sum, error));
    memcpy(number, sum.data, sizeof *number);
    return EBB_OK;
}

/* ---- The rest ---- */

void links_fail(struct links *links, const ebb_error *failure)
{
    pthread_mutex_lock(&links->lock);
    watch_fail(&links->watch, failure);
    if (links->has_thread)
        watch_look(&links->watch);
    pthread_mutex_unlock(&links->lock);
}

ebb_status links_status(struct links *links, ebb_error *error)
{
    pthread_mutex_lock(&links->lock);
    ebb_status status = status_of(links, error);
    pthread_mutex_unlock(&links->lock);
    return status;
}

int links_rank(const struct links *links)
{
    return links->traffic.rank;
}

int links_count(const struct links *links)
{
    return links->traffic.count;
}

uint64_t links_working_bytes(const struct links *links)
{
    /* Open MPI's free lists of fragments, and a window a lane from a peer that sends early. */
    return 2 * MIB +
           (uint64_t)(links->traffic.count - 1) * LANE_COUNT * WINDOW_FRAGMENTS * FRAGMENT_BYTES;
}

double links_waited_seconds(const struct links *links)
{
    return links->waited_seconds;
}
