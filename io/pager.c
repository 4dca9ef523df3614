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
 * 8. A chunk of an extent is read into the bounce buffer of its slot, and the I/O thread moves it
 *    from there. It counts as changing all of its transfer's memory.
 */
#include "io/pager.h"

#include "base/clock.h"
#include "base/tally.h"
#include "io/pager/hash.h"
#include "io/pager/queue.h"

#include <assert.h>
#include <errno.h>
#include <math.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHUNK_BYTES MIB

/* A chunk may be issued this long before its turn, so that one waking serves several. */
#define LEAD_SECONDS 0.008

/* Under a rate limit, at most this much time that was lost to a delay is made up for later. */
#define CATCH_UP_SECONDS 0.05

#define RETRY_PAUSE_MICROSECONDS 1000
#define MAX_RETRIES 10000

/* The timeout is counted in short sleeps, so a process that was stopped for long loses only one. */
#define NAPS_IN_TIMEOUT 8

static bool is_extent(const struct transfer *transfer)
{
    return transfer->extent.runs > 0;
}

static const char *file_name(const struct pager *pager, const struct transfer *transfer)
{
    return transfer->extent.file ? transfer->extent.file->name
           : pager->file.name    ? pager->file.name
                                 : "the model";
}

/* The lock is held, here and in the next. The first failure's cause has been set. */
static void advise(struct pager *pager, const struct transfer *transfer, bool is_full)
{
    error_append(&pager->failure, ". %s", is_full ? "Make space there" : "Check the device");
    if (!is_extent(transfer))
        error_append(&pager->failure, ", or choose another folder with --page-dir");
    pager->has_failed = true;
}

static void blame_change(struct pager *pager, const struct transfer *transfer)
{
    error_set(&pager->failure, EBB_FAILED,
              "%s has changed since the model was loaded, or its device is failing: the weights "
              "at byte %llu are not what they were. Checkpoints fit the model as it was, so put "
              "that back to go on",
              file_name(pager, transfer), (unsigned long long)transfer->extent.offset);
    pager->has_failed = true;
}

#define CUT_SHORT 0

/* `number` is an errno value, or CUT_SHORT for a file that now ends before the extent does. */
static void record_failure(struct pager *pager, const struct transfer *transfer, int number)
{
    pthread_mutex_lock(&pager->lock);
    if (!pager->has_failed && number == CUT_SHORT) {
        blame_change(pager, transfer);
    } else if (!pager->has_failed) {
        error_set_errno(&pager->failure, EBB_FAILED, number, "cannot %s %s",
                        transfer->is_write ? "write" : "read", file_name(pager, transfer));
        advise(pager, transfer, number == ENOSPC || number == EDQUOT || number == EFBIG);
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

static char *bounce_buffer(const struct pager *pager, const struct chunk *chunk)
{
    return pager->bounce_buffers + (size_t)(chunk - pager->chunks) * BOUNCE_BYTES;
}

/* The lock orders this against a caller that gives up: once it has answered, the clock restarts. */
static void place_chunk(struct pager *pager, const struct chunk *chunk)
{
    pthread_mutex_lock(&pager->lock);
    bool has_failed = pager->has_failed;
    pthread_mutex_unlock(&pager->lock);
    if (has_failed)
        return;
    const struct transfer *transfer = &chunk->entry->transfer;
    const struct pager_extent *extent = &transfer->extent;
    chunk->entry->checksum += extent_place_chunk(extent, chunk->first_byte, chunk->bytes,
                                                 bounce_buffer(pager, chunk), transfer->memory);
    /* In case the filesystem has no direct I/O, or accepts O_DIRECT and caches anyway. */
    uint64_t start = extent_offset_of(extent, chunk->first_byte);
    if (extent->file)
        file_drop_cache(extent->file, start,
                        extent_offset_of(extent, chunk->first_byte + chunk->bytes - 1) + 1 - start);
}

struct range {
    uint64_t first, bytes;
};

static bool overlap(struct range a, struct range b)
{
    return a.first < b.first + b.bytes && b.first < a.first + a.bytes;
}

static struct range memory_of(const struct chunk *chunk)
{
    const struct transfer *transfer = &chunk->entry->transfer;
    uint64_t address = (uintptr_t)transfer->memory;
    return is_extent(transfer) ? (struct range){address, transfer->bytes}
                               : (struct range){address + chunk->first_byte, chunk->bytes};
}

/* Whether one changes a part of the page file, or of memory, that the other uses. */
static bool conflicts(const struct chunk *earlier, const struct chunk *next)
{
    const struct transfer *a = &earlier->entry->transfer, *b = &next->entry->transfer;
    if (a == b)
        return false;
    return (!is_extent(a) && !is_extent(b) && (a->is_write || b->is_write) &&
            overlap((struct range){a->offset + earlier->first_byte, earlier->bytes},
                    (struct range){b->offset + next->first_byte, next->bytes})) ||
           ((!a->is_write || !b->is_write) && overlap(memory_of(earlier), memory_of(next)));
}

/* NULL if it must wait for a chunk in flight. The slots with a bounce buffer are given out last. */
static struct chunk *slot_for(struct pager *pager, const struct chunk *next)
{
    struct chunk *slot = NULL;
    size_t usable = is_extent(&next->entry->transfer) ? BOUNCE_BUFFERS : MAX_REQUESTS;
    for (size_t i = 0; i < MAX_REQUESTS; i++) {
        struct chunk *chunk = &pager->chunks[i];
        if (chunk->entry && conflicts(chunk, next))
            return NULL;
        if (!chunk->entry && i < usable)
            slot = chunk;
    }
    return slot;
}

static struct request request_for(const struct pager *pager, const struct chunk *slot,
                                  const struct chunk *next)
{
    const struct transfer *transfer = &next->entry->transfer;
    const struct pager_extent *extent = &transfer->extent;
    if (!is_extent(transfer))
        return (struct request){pager->file.descriptor, transfer->is_write,
                                (char *)transfer->memory + next->first_byte,
                                transfer->offset + next->first_byte, (uint32_t)next->bytes};
    if (!extent->file)
        return (struct request){.bytes = (uint32_t)next->bytes};
    uint64_t start = extent_offset_of(extent, next->first_byte);
    uint64_t end = extent_offset_of(extent, next->first_byte + next->bytes - 1) + 1;
    start -= start % pager_alignment();
    return (struct request){extent->file->descriptor, false, bounce_buffer(pager, slot), start,
                            (uint32_t)round_up(end - start, pager_alignment())};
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
    const struct pager_extent *extent = is_extent(transfer) ? &transfer->extent : NULL;
    uint64_t left_bytes = (extent ? extent_bytes(extent) : transfer->bytes) - entry->issued_bytes;
    if (left_bytes == 0 || pager->has_failed) {
        pager->issued++;
        return true;
    }
    struct chunk next = {.entry = entry, .first_byte = entry->issued_bytes};
    next.bytes =
        extent ? extent_chunk_bytes(extent, next.first_byte) : MIN(left_bytes, CHUNK_BYTES);
    struct chunk *chunk = slot_for(pager, &next);
    if (!chunk)
        return false;

    double now = clock_seconds();
    double turn =
        fmax(pager->next_turn_seconds, fmax(entry->started_seconds, now - CATCH_UP_SECONDS));
    if (turn > now + LEAD_SECONDS) {
        *alarm_seconds = fmin(*alarm_seconds, turn - LEAD_SECONDS / 2);
        return false;
    }
    next.request = request_for(pager, chunk, &next);
    entry->due_seconds = pager->next_turn_seconds =
        turn + next.request.bytes * pager->seconds_per_byte;

    *chunk = next;
    entry->issued_bytes += next.bytes;
    entry->chunks_in_flight++;
    if (extent && !extent->file) {
        pager->submitted++;
        pager->answered++;
        place_chunk(pager, chunk);
        release_chunk(chunk);
        return true;
    }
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
    if (!transfer->checksum)
        return;
    uint64_t checksum = MAX(entry->checksum, 1);
    if (transfer->is_write || (is_extent(transfer) && *transfer->checksum == 0))
        *transfer->checksum = checksum;
    if (*transfer->checksum == checksum)
        return;
    if (is_extent(transfer)) {
        blame_change(pager, transfer);
        return;
    }
    error_set(&pager->failure, EBB_FAILED,
              "wrong checksum at byte %llu of %s: the storage did not return what was written",
              (unsigned long long)transfer->offset, pager->file.name);
    advise(pager, transfer, false);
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

/* The last block of a file is short, and is all that an extent at its end needs. */
static int result_for_extent(struct pager *pager, const struct chunk *chunk)
{
    const struct request *request = &chunk->request;
    const struct transfer *transfer = &chunk->entry->transfer;
    uint64_t end = extent_offset_of(&transfer->extent, chunk->first_byte + chunk->bytes - 1) + 1;
    if (request->result >= 0 && request->offset + (uint32_t)request->result >= end)
        return (int)request->bytes;
    struct stat about;
    if (fstat(request->file, &about) == 0 && S_ISREG(about.st_mode) &&
        (uint64_t)about.st_size < end)
        record_failure(pager, transfer, CUT_SHORT);
    return request->result;
}

static bool reap_one(struct pager *pager)
{
    struct request *request = pager->backend->reap(pager->backend_state);
    if (!request)
        return false;
    struct chunk *chunk = (struct chunk *)request;
    pager->answered++;
    bool is_of_extent = is_extent(&chunk->entry->transfer);
    int result = is_of_extent ? result_for_extent(pager, chunk) : request->result;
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
    if (is_of_extent)
        place_chunk(pager, chunk);
    else if (!request->is_write && !pager->has_failed)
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

void *pager_serve(void *argument)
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
            pager_destroy(pager);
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
    const struct transfer *oldest = &pager->queue[pager->retired % QUEUE_ENTRIES].transfer;
    error_set(&pager->failure, EBB_FAILED,
              "the device that holds %s has stalled: it has not answered for %g s (--io-timeout)",
              file_name(pager, oldest), pager->timeout_seconds);
    advise(pager, oldest, false);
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
    uint64_t bits = (uintptr_t)transfer->memory | transfer->offset | transfer->bytes;
    assert(is_extent(transfer) ? !transfer->is_write : bits % pager_alignment() == 0);
    (void)bits;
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
