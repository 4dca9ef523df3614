/*
 * Moves tiles between memory and an unnamed page file, and reads extents of other files, beside the
 * caller's work. Transfers finish in the order started. The first failure is sticky: every later
 * wait reports it. One thread at a time calls these functions.
 */
#ifndef IO_PAGER_H
#define IO_PAGER_H

#include "base/status.h"
#include "io/pager/extent.h"

#include <ebbtrain/ebbtrain.h>

#define DEFAULT_PAGE_DIR "/var/tmp"

struct pager;

#define DEFAULT_IO_TIMEOUT_SECONDS 120

/* What outlasts a pager, and is shared with those that follow it. */
struct pager_history {
    uint64_t written_bytes; /* by the transfers started */
    bool has_stalled;       /* see pager_await() */
    ebb_error notice;       /* why the automatic choice was first not io_uring, if it was not */
};

struct pager_options {
    const char *folder; /* NULL is DEFAULT_PAGE_DIR */
    enum ebb_io_backend backend;
    double limit_bytes_per_second; /* 0 is none; idle time earns no credit */
    double timeout_seconds;        /* 0 is DEFAULT_IO_TIMEOUT_SECONDS */
    struct pager_history *history; /* may be NULL */
    bool defers_file; /* the page file is made by the first pager_reserve(), if there is one */
};

/* Of every address, offset and length: the larger of the page size and 4096. */
uint64_t pager_alignment(void);

/* Refuses a folder whose files would stay in RAM, or in the page cache. Writes nothing. */
ebb_status pager_check_folder(const char *folder, ebb_error *error);

/* Reserve space before using the page file. Making that file checks the folder. */
ebb_status pager_open(const struct pager_options *options, struct pager **pager, ebb_error *error);

/* Waits for what is in flight, so that the memory can go. */
void pager_close(struct pager *pager);

/* The page file, for extents of it that no transfer in flight writes. */
const struct file *pager_file(const struct pager *pager);

/* "uring" or "threads". */
const char *pager_backend(const struct pager *pager);

/* Names the storage under `folder`, the same from one boot to the next, to key a profile. */
ebb_status pager_storage_name(const char *folder, char *name, size_t capacity, ebb_error *error);

/* Grows the file to at least `bytes`, all allocated. A full disk is not sticky. */
ebb_status pager_reserve(struct pager *pager, uint64_t bytes, ebb_error *error);

struct transfer {
    bool is_write;
    void *memory;
    uint64_t offset, bytes;
    /* A write sets it, and a read is checked against it; it outlives both. NULL is no check. */
    uint64_t *checksum;
    struct ebb_action_time *time; /* unless NULL, gets the clock's times for its turn */
    /*
     * If there is one, it is read in place of the page file, into the `bytes` at `memory`, which
     * need no alignment. A checksum of 0 is then set by this reading.
     */
    struct pager_extent extent;
};

/* Returns a ticket, never 0. Allocates nothing, and waits only if hundreds are already queued. */
uint64_t pager_start(struct pager *pager, const struct transfer *transfer);

/*
 * Waits for that transfer, and so for all before it. A device that answers nothing for the timeout
 * has stalled, and every wait then fails at once. Its requests cannot be taken back and may yet
 * reach their memory, whose addresses must never be used for anything else.
 */
ebb_status pager_await(struct pager *pager, uint64_t ticket, ebb_error *error);

/* How long the queue has been busy in all. */
double pager_busy_seconds(struct pager *pager);

/* Waits for all. Unless the device has stalled, nothing touches the caller's memory afterwards. */
ebb_status pager_drain(struct pager *pager, ebb_error *error);

#endif
