/*
 * Moves tiles between memory and an unnamed page file, beside the caller's work. Transfers finish
 * in the order started. The first failure is sticky: every later wait reports it. One
 * thread at a time calls these functions.
 */
#ifndef IO_PAGER_H
#define IO_PAGER_H

#include "base/status.h"

#include <ebbtrain/ebbtrain.h>

#define DEFAULT_PAGE_DIR "/var/tmp"

struct pager;

struct pager_options {
    const char *folder; /* NULL is DEFAULT_PAGE_DIR */
    enum ebb_io_backend backend;
    double limit_bytes_per_second; /* 0 is none; idle time earns no credit */
};

/* Of every address, offset and length: the larger of the page size and 4096. */
uint64_t pager_alignment(void);

/* Refuses a folder whose files would stay in RAM. Reserve space before using it. */
ebb_status pager_open(const struct pager_options *options, struct pager **pager, ebb_error *error);

/* Waits for what is in flight, so that the memory can go. */
void pager_close(struct pager *pager);

/* "uring" or "threads". */
const char *pager_backend(const struct pager *pager);

/* NULL, or a sentence on why the automatic choice was not io_uring. */
const char *pager_notice(const struct pager *pager);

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
    struct ebb_action_time *time; /* if not NULL, set by the clock to its turn in the queue */
};

/* Returns a ticket, never 0. Allocates nothing, and waits only if hundreds are already queued. */
uint64_t pager_start(struct pager *pager, const struct transfer *transfer);

/* Waits for that transfer, and so for all before it. */
ebb_status pager_await(struct pager *pager, uint64_t ticket, ebb_error *error);

/* How long the queue has been busy in all. */
double pager_busy_seconds(struct pager *pager);

/* Waits for all. Even when it fails, nothing touches the caller's memory afterwards. */
ebb_status pager_drain(struct pager *pager, ebb_error *error);

#endif
