/* Exact reads and writes that leave little in the page cache, and scratch files. */
#ifndef BASE_FILES_H
#define BASE_FILES_H

#include "base/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* All zeros is a closed file. */
struct file {
    char *name; /* for messages; owned */
    int descriptor;
    uint64_t bytes;       /* when opened, or as far as reserved or written */
    uint64_t dirty_bytes; /* written since the last flush */
    bool is_scratch;      /* it has no name, and never will */
};

/* A regular file, to read. The kernel reads no further ahead than it is asked to. */
ebb_status file_open(const char *path, struct file *file, ebb_error *error);

/* An empty file with no name. */
ebb_status file_open_unnamed(const char *folder, struct file *file, ebb_error *error);

/* A second handle on an open file, to be closed by itself. */
ebb_status file_share(const struct file *file, struct file *copy, ebb_error *error);

/* Takes over the descriptor and the name, which is NULL if there was no memory for it. */
ebb_status file_adopt(struct file *file, int descriptor, char *name, ebb_error *error);

void file_close(struct file *file);

/* Reads all of it; a file that ends first is EBB_INVALID. Safe from several threads at once. */
ebb_status file_read(const struct file *file, uint64_t offset, void *buffer, size_t bytes,
                     ebb_error *error);

/*
 * Writes all of it, and keeps no more than a few MiB of the file in the page cache. Every write to
 * storage but the pager's comes through here, and so counts in base/tally.h.
 */
ebb_status file_write(struct file *file, uint64_t offset, const void *buffer, size_t bytes,
                      ebb_error *error);

/* Sends what was written to the device, and drops the whole file from the page cache. */
ebb_status file_flush(struct file *file, ebb_error *error);

/* Makes what was written last through a power cut. The filesystem's journal wears for each. */
ebb_status file_sync(struct file *file, ebb_error *error);

/* Grows the file to at least `bytes`, allocated where the filesystem can do that. */
ebb_status file_reserve(struct file *file, uint64_t bytes, ebb_error *error);

/* Starts reading a range into the page cache. */
void file_prefetch(const struct file *file, uint64_t offset, uint64_t bytes);

/* Drops the pages that a range touches from the page cache. */
void file_drop_cache(const struct file *file, uint64_t offset, uint64_t bytes);

/* The digest of all its bytes. At most its last 4 MiB stay in the page cache, for the next reader.
 */
ebb_status file_fingerprint(const struct file *file, uint64_t *value, ebb_error *error);
ebb_status file_fingerprint_extent(const struct file *file, uint64_t offset, uint64_t length,
                                   uint64_t *value, ebb_error *error);

#endif
