/*
 * The pager's queue, and the I/O thread that works through it. A transfer is started by the
 * caller, issued to the back end in chunks, and retired once they are all back.
 *
 * 1. retired <= issued <= started. Ticket n is entry n - 1, and is done once retired >= n.
 * 2. Entries from `retired` to `started` belong to the I/O thread, and the others to the caller.
 * 3. Chunks are issued in order, and none while an earlier one that it conflicts with is in
 *    flight. So the outcome is that of running the transfers one after another.
 * 4. A checksum is the sum of its chunks' hashes, so chunks can come back in any order. The
 *    caller's copy is set or compared only on retirement.
 * 5. After a failure nothing is issued, and entries retire as soon as their chunks are back.
 * 6. Under a rate limit, chunks take turns on an imagined device of that speed. No turn begins
 *    before its transfer was started, and no transfer retires before its last turn ends.
 * 7. The caller, and not the I/O thread, notices a stall, since submitting can block too. It then
 *    abandons the pager: the thread writes to no checksum or time again, and frees the pager
 *    itself if the device answers after pager_close().
 */
#include "io/pager.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/pool.h"
#include "base/sizes.h"
#include "base/tally.h"
#include "io/pager/backend.h"
#include "io/scratch.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <xxhash.h>

/* This swaps in the AVX2 hash, which keeps up with memory where the default takes twice as long. */
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#define QUEUE_ENTRIES 512
#define CHUNK_BYTES MIB

/* A chunk may be issued this long before its turn, so that one waking serves several. */
#define LEAD_SECONDS 0.008

/* Under a rate limit, at most this much time that was lost to a delay is made up for later. */
#define CATCH_UP_SECONDS 0.05

#define RETRY_PAUSE_MICROSECONDS 1000
#define MAX_RETRIES 10000

/* The timeout is counted in short sleeps, so a process that was stopped for long loses only one. */
#define NAPS_IN_TIMEOUT 8
#define LONGEST_TIMEOUT_SECONDS 1e9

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
    uint64_t first_byte, bytes; /* within the transfer */
    int retries;
};

struct pager {
    struct file file;
    int volume; /* its filesystem, in the tally */
    const struct backend *backend;
    void *backend_state;
    int backend_ready, doorbell;
    double seconds_per_byte, timeout_seconds;
    struct pager_history *history;
    void *probe_memory;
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

/* The lock is held, and the first failure's cause has been set. */
static void advise(struct pager *pager, bool is_full)
{
    error_append(&pager->failure, ". %s, or choose another folder with --page-dir",
                 is_full ? "Make space there" : "Check the device");
    pager->has_failed = true;
}

/* `number` is an errno value. */
static void record_failure(struct pager *pager, const struct transfer *transfer, int number)
{
    pthread_mutex_lock(&pager->lock);
    if (!pager->has_failed) {
        error_set_errno(&pager->failure, EBB_FAILED, number, "cannot %s %s",
                        transfer->is_write ? "write" : "read", pager->file.name);
        advise(pager, number == ENOSPC || number == EDQUOT || number == EFBIG);
    }
    pthread_mutex_unlock(&pager->lock);
}

static void hash_chunk(const struct chunk *chunk)
{
    struct entry *entry = chunk->entry;
    if (entry->transfer.checksum)
        entry->checksum += XXH3_64bits_withSeed((char *)entry->transfer.memory + chunk->first_byte,
                                                chunk->bytes, chunk->first_byte);
}

static bool overlap(uint64_t a, uint64_t a_bytes, uint64_t b, uint64_t b_bytes)
{
    return a < b + b_bytes && b < a + a_bytes;
}

/* Whether one changes a part of the file, or of memory, that the other uses. */
static bool conflicts(const struct chunk *chunk, const struct request *next)
{
    const struct transfer *earlier = &chunk->entry->transfer;
    return ((earlier->is_write || next->is_write) &&
            overlap(earlier->offset + chunk->first_byte, chunk->bytes, next->offset,
                    next->bytes)) ||
           ((!earlier->is_write || !next->is_write) &&
            overlap((uintptr_t)earlier->memory + chunk->first_byte, chunk->bytes,
                    (uintptr_t)next->memory, next->bytes));
}

/* NULL if the request must wait for a chunk in flight. */
static struct chunk *slot_for(struct pager *pager, const struct request *request)
{
    struct chunk *slot = NULL;
    for (struct chunk *chunk = pager->chunks; chunk < pager->chunks + MAX_REQUESTS; chunk++) {
        if (!chunk->entry)
            slot = chunk;
        else if (conflicts(chunk, request))
            return NULL;
    }
    return slot;
}

static void release_chunk(struct chunk *chunk)
{
    chunk->entry->chunks_in_flight--;
    chunk->entry = NULL;
}

static void submit_chunk(struct pager *pager, struct chunk *chunk)
{
    pager->submitted++;
    int number = pager->backend->submit(pager->backend_state, &chunk->request);
    if (number) {
        pager->answered++;
        record_failure(pager, &chunk->entry->transfer, number);
        release_chunk(chunk);
    }
}

/* This and the next two return whether they did anything. If not, they may set `alarm` earlier. */
static bool issue_one(struct pager *pager, uint64_t started, double *alarm_seconds)
{
    if (pager->issued == started)
        return false;
    struct entry *entry = &pager->queue[pager->issued % QUEUE_ENTRIES];
    const struct transfer *transfer = &entry->transfer;
    uint64_t first_byte = entry->issued_bytes;
    if (first_byte == transfer->bytes || pager->has_failed) {
        pager->issued++;
        return true;
    }
    struct request request = {transfer->is_write, (char *)transfer->memory + first_byte,
                              transfer->offset + first_byte,
                              (uint32_t)MIN(transfer->bytes - first_byte, CHUNK_BYTES)};
    struct chunk *chunk = slot_for(pager, &request);
    if (!chunk)
        return false;

    double now = clock_seconds();
    double turn =
        fmax(pager->next_turn_seconds, fmax(entry->started_seconds, now - CATCH_UP_SECONDS));
    if (turn > now + LEAD_SECONDS) {
        *alarm_seconds = fmin(*alarm_seconds, turn - LEAD_SECONDS / 2);
        return false;
    }
    entry->due_seconds = pager->next_turn_seconds = turn + request.bytes * pager->seconds_per_byte;

    *chunk = (struct chunk){request, entry, first_byte, request.bytes};
    entry->issued_bytes += request.bytes;
    entry->chunks_in_flight++;
    submit_chunk(pager, chunk);
    if (transfer->is_write && chunk->entry)
        hash_chunk(chunk);
    return true;
}

/* The lock is held. */
static void deliver(struct pager *pager, const struct entry *entry, double began_seconds)
{
    const struct transfer *transfer = &entry->transfer;
    if (transfer->time) {
        transfer->time->start_seconds = began_seconds;
        transfer->time->end_seconds = pager->last_retired_seconds;
    }
    if (transfer->checksum && transfer->is_write)
        *transfer->checksum = entry->checksum;
    if (!transfer->checksum || *transfer->checksum == entry->checksum)
        return;
    error_set(&pager->failure, EBB_FAILED,
              "wrong checksum at byte %llu of %s: the storage did not return what was written",
              (unsigned long long)transfer->offset, pager->file.name);
    advise(pager, false);
}

static bool retire_one(struct pager *pager, double *alarm_seconds)
{
    const struct entry *entry = &pager->queue[pager->retired % QUEUE_ENTRIES];
    if (pager->retired == pager->issued || entry->chunks_in_flight)
        return false;
    if (!pager->has_failed && entry->due_seconds > clock_seconds()) {
        *alarm_seconds = fmin(*alarm_seconds, entry->due_seconds);
        return false;
    }
    double began_seconds = fmax(entry->started_seconds, pager->last_retired_seconds);
    pager->last_retired_seconds = clock_seconds();

    pthread_mutex_lock(&pager->lock);
    if (!pager->has_failed)
        deliver(pager, entry, began_seconds);
    pager->busy_seconds += pager->last_retired_seconds - began_seconds;
    bool is_awaited = ++pager->retired == pager->awaited;
    pthread_mutex_unlock(&pager->lock);
    if (is_awaited)
        pthread_cond_signal(&pager->progress);
    return true;
}

static bool reap_one(struct pager *pager)
{
    struct request *request = pager->backend->reap(pager->backend_state);
    if (!request)
        return false;
    struct chunk *chunk = (struct chunk *)request;
    pager->answered++;
    int result = request->result;
    /* Direct I/O cannot go on from within a block, so a part of one counts for nothing. */
    if (result > 0) {
        result -= result % (int)pager_alignment();
        result = result ? result : -EAGAIN;
    }
    if (result > 0) {
        request->memory += result;
        request->offset += (uint32_t)result;
        request->bytes -= (uint32_t)result;
    } else if ((result == -EINTR || result == -EAGAIN || result == -EBUSY) &&
               chunk->retries++ < MAX_RETRIES) {
        usleep(RETRY_PAUSE_MICROSECONDS);
    } else {
        record_failure(pager, &chunk->entry->transfer, result ? -result : EIO);
    }

    if (request->bytes && !pager->has_failed) {
        submit_chunk(pager, chunk);
        return true;
    }
    if (!request->is_write && !pager->has_failed)
        hash_chunk(chunk);
    release_chunk(chunk);
    return true;
}

/* Sleeps until a chunk is back, the doorbell rings or the alarm is due. */
static void sleep_until(struct pager *pager, double alarm_seconds)
{
    struct pollfd watched[] = {{pager->doorbell, POLLIN}, {pager->backend_ready, POLLIN}};
    struct timespec timeout = clock_timespec(fmin(fmax(alarm_seconds - clock_seconds(), 0), 3600));
    eventfd_t rings;
    if (ppoll(watched, COUNT_OF(watched), &timeout, NULL) > 0 && watched[0].revents)
        eventfd_read(pager->doorbell, &rings);
}

/* Nothing is in flight, and the I/O thread has ended or is the caller. */
static void destroy(struct pager *pager)
{
    if (pager->backend_state)
        pager->backend->close(pager->backend_state);
    if (pager->doorbell >= 0)
        close(pager->doorbell);
    file_close(&pager->file);
    pthread_cond_destroy(&pager->progress);
    pthread_mutex_destroy(&pager->lock);
    free(pager->probe_memory);
    free(pager);
}

static void *serve(void *argument)
{
    struct pager *pager = argument;
    for (;;) {
        pthread_mutex_lock(&pager->lock);
        uint64_t started = pager->started;
        bool is_done = pager->is_closing && pager->retired == started;
        bool is_abandoned = pager->is_abandoned;
        pager->wants_doorbell = pager->issued == started;
        pthread_mutex_unlock(&pager->lock);
        if (is_done && is_abandoned)
            destroy(pager);
        if (is_done)
            return NULL;
        double alarm_seconds = INFINITY;
        if (!retire_one(pager, &alarm_seconds) && !issue_one(pager, started, &alarm_seconds) &&
            !reap_one(pager))
            sleep_until(pager, alarm_seconds);
    }
}

/* The lock is held, here and in the next. */
static void abandon(struct pager *pager)
{
    pager->is_abandoned = true;
    if (pager->history)
        pager->history->has_stalled = true;
    if (pager->has_failed)
        return;
    error_set(&pager->failure, EBB_FAILED,
              "the device that holds %s has stalled: it has not answered for %g s (--io-timeout)",
              pager->file.name, pager->timeout_seconds);
    advise(pager, false);
}

static void wait_for(struct pager *pager, uint64_t ticket)
{
    pager->awaited = ticket;
    for (int silent_naps = 0; pager->retired < ticket && !pager->is_abandoned;) {
        uint64_t answered = pager->answered;
        bool is_asking = pager->submitted > answered;
        struct timespec alarm =
            clock_timespec(clock_seconds() + pager->timeout_seconds / NAPS_IN_TIMEOUT);
        if (pthread_cond_timedwait(&pager->progress, &pager->lock, &alarm) != ETIMEDOUT)
            continue;
        silent_naps = is_asking && pager->answered == answered ? silent_naps + 1 : 0;
        if (silent_naps == NAPS_IN_TIMEOUT)
            abandon(pager);
    }
}

uint64_t pager_start(struct pager *pager, const struct transfer *transfer)
{
    assert(((uintptr_t)transfer->memory | transfer->offset | transfer->bytes) % pager_alignment() ==
           0);
    pthread_mutex_lock(&pager->lock);
    if (pager->started >= QUEUE_ENTRIES)
        wait_for(pager, pager->started - QUEUE_ENTRIES + 1);
    if (!pager->is_abandoned)
        pager->queue[pager->started++ % QUEUE_ENTRIES] = (struct entry){*transfer, clock_seconds()};
    if (transfer->is_write && !pager->has_failed)
        tally_add_direct(pager->volume, transfer->bytes, true);
    if (pager->history && transfer->is_write && !pager->has_failed)
        pager->history->written_bytes += transfer->bytes;
    uint64_t ticket = pager->started;
    bool must_ring = pager->wants_doorbell;
    pager->wants_doorbell = false;
    pthread_mutex_unlock(&pager->lock);
    if (must_ring)
        eventfd_write(pager->doorbell, 1);
    return ticket;
}

double pager_busy_seconds(struct pager *pager)
{
    pthread_mutex_lock(&pager->lock);
    double seconds = pager->busy_seconds;
    pthread_mutex_unlock(&pager->lock);
    return seconds;
}

ebb_status pager_await(struct pager *pager, uint64_t ticket, ebb_error *error)
{
    assert(ticket <= pager->started);
    pthread_mutex_lock(&pager->lock);
    wait_for(pager, ticket);
    ebb_status status = pager->failure.status;
    if (status != EBB_OK && error)
        *error = pager->failure;
    pthread_mutex_unlock(&pager->lock);
    return status;
}

ebb_status pager_drain(struct pager *pager, ebb_error *error)
{
    return pager_await(pager, pager->started, error);
}

ebb_status pager_reserve(struct pager *pager, uint64_t bytes, ebb_error *error)
{
    if (bytes <= pager->file.bytes)
        return EBB_OK;
    ebb_status status = file_reserve(&pager->file, bytes, error);
    if (status != EBB_OK) {
        error_append(error, ". Make space there, or choose another folder with --page-dir");
        return status;
    }
    return file_flush(&pager->file, error); /* exFAT grows a file by writing zeros to the cache */
}

/* Some filesystems accept O_DIRECT, and some kernels a ring, only to refuse the first transfer. */
static ebb_status probe(struct pager *pager, ebb_error *error)
{
    uint64_t bytes = pager_alignment(), checksum;
    TRY(pager_reserve(pager, bytes, error));
    if (fcntl(pager->file.descriptor, F_SETFL, O_DIRECT))
        return fail(error, EBB_INVALID,
                    "%s cannot bypass the page cache, as its filesystem has no direct I/O. Choose "
                    "another folder with --page-dir",
                    pager->file.name);
    void *memory = pager->probe_memory = aligned_alloc(bytes, bytes);
    if (!memory)
        return fail_memory(error);
    memset(memory, 0x5a, bytes);
    pager_start(pager, &(struct transfer){true, memory, 0, bytes, &checksum});
    TRY(pager_drain(pager, error));
    memset(memory, 0, bytes);
    pager_start(pager, &(struct transfer){false, memory, 0, bytes, &checksum});
    return pager_drain(pager, error);
}

static ebb_status start_thread(struct pager *pager, ebb_error *error)
{
    const struct backend *backend = pager->backend;
    if (!backend->open)
        return fail(error, EBB_INVALID, "this build has no %s back end", backend->name);
    int number =
        backend->open(pager->file.descriptor, &pager->backend_state, &pager->backend_ready);
    if (number)
        return fail_errno(error, EBB_FAILED, number, "cannot start the %s back end", backend->name);
    pager->doorbell = eventfd(0, EFD_CLOEXEC);
    number = pager->doorbell < 0 ? errno : thread_start(&pager->thread, NULL, serve, pager);
    if (number)
        return fail_errno(error, EBB_FAILED, number, "cannot start the I/O thread");
    pager->has_thread = true;
    return EBB_OK;
}

ebb_status pager_open_backend(const struct pager_options *options, const struct backend *backend,
                              struct pager **result, ebb_error *error)
{
    double limit = options->limit_bytes_per_second;
    if (limit != 0 && !(limit >= KIB))
        return fail(error, EBB_INVALID,
                    "the I/O limit is %g bytes a second, and must be at least 1K", limit);
    struct pager *pager = calloc(1, sizeof *pager);
    if (!pager)
        return fail_memory(error);
    pthread_mutex_init(&pager->lock, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&pager->progress, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pager->timeout_seconds = options->timeout_seconds > 0
                                 ? fmin(options->timeout_seconds, LONGEST_TIMEOUT_SECONDS)
                                 : DEFAULT_IO_TIMEOUT_SECONDS;
    pager->backend = backend;
    pager->doorbell = -1;
    pager->seconds_per_byte = limit ? 1 / limit : 0;

    ebb_status status =
        scratch_open(options->folder ? options->folder : DEFAULT_PAGE_DIR, &pager->file, error);
    if (status == EBB_OK) {
        pager->volume = tally_volume(pager->file.descriptor);
        status = start_thread(pager, error);
    }
    if (status == EBB_OK)
        status = probe(pager, error);
    if (status != EBB_OK) {
        pager_close(pager);
        return status;
    }
    pager->history = options->history;
    *result = pager;
    return EBB_OK;
}

void pager_close(struct pager *pager)
{
    if (!pager)
        return;
    if (pager->has_thread) {
        pager_drain(pager, NULL);
        pthread_mutex_lock(&pager->lock);
        pthread_t thread = pager->thread;
        bool is_abandoned = pager->is_abandoned;
        pager->is_closing = true;
        eventfd_write(pager->doorbell, 1);
        pthread_mutex_unlock(&pager->lock);
        if (is_abandoned) {
            pthread_detach(thread);
            return;
        }
        pthread_join(thread, NULL);
    }
    destroy(pager);
}

const char *pager_backend(const struct pager *pager)
{
    return pager->backend->name;
}
