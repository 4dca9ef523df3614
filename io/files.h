/* Exact reads and writes, scratch files, and results that appear whole or not at all. */
#ifndef IO_FILES_H
#define IO_FILES_H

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
};

/* A regular file, to read. The kernel reads no further ahead than it is asked to. */
ebb_status file_open(const char *path, struct file *file, ebb_error *error);

/* An empty file with no name. Refuses a folder whose files would stay in RAM. */
ebb_status file_open_scratch(const char *folder, struct file *file, ebb_error *error);

/* A second handle on an open file, to be closed by itself. */
ebb_status file_share(const struct file *file, struct file *copy, ebb_error *error);

void file_close(struct file *file);

/* Reads all of it; a file that ends first is EBB_INVALID. Safe from several threads at once. */
ebb_status file_read(const struct file *file, uint64_t offset, void *buffer, size_t bytes,
                     ebb_error *error);

/* Writes all of it, and keeps no more than a few MiB of the file in the page cache. */
ebb_status file_write(struct file *file, uint64_t offset, const void *buffer, size_t bytes,
                      ebb_error *error);

/* Sends what was written to the device, and drops the whole file from the page cache. */
ebb_status file_flush(struct file *file, ebb_error *error);

/* Grows the file to at least `bytes`, allocated where the filesystem can do that. */
ebb_status file_reserve(struct file *file, uint64_t bytes, ebb_error *error);

/* Starts reading a range into the page cache. */
void file_prefetch(const struct file *file, uint64_t offset, uint64_t bytes);

/* Drops the pages that a range touches from the page cache. */
void file_drop_cache(const struct file *file, uint64_t offset, uint64_t bytes);

/* The digest of all its bytes. At most its last 4 MiB stay in the page cache, for the next reader.
 */
ebb_status file_fingerprint(const struct file *file, uint64_t *value, ebb_error *error);

/*
 * A result being written, through file_write(&output.file, ...). All zeros is a closed one. It has
 * no name until committed. A filesystem without unnamed files, such as exFAT, shows it as
 * ".NAME.partial", which the next attempt takes over if this one is killed.
 */
struct output {
    struct file file; /* its name is the destination */
    int folder;
    char *leaf, *partial_leaf;
    bool is_partial_linked;
};

/* Reserves `bytes`, which may be 0; writing past them grows the file. Cleans up if it fails. */
ebb_status output_open(const char *path, uint64_t bytes, struct output *output, ebb_error *error);

/* Syncs the file and puts it in place of any other of that name. */
ebb_status output_commit(struct output *output, ebb_error *error);

/* Leaves nothing behind, unless committed. */
void output_close(struct output *output);

/* Open, write, commit and close, for contents that are in memory. */
ebb_status output_whole(const char *path, const void *contents, size_t bytes, ebb_error *error);

/* ebbtrain's cache folder is the result followed by `*below`. NULL if the user has none. */
const char *user_cache_folder(const char **below);

/* Makes each folder before a slash of `path`, for this user alone. Using the path shows a failure.
 */
void make_private_folders(const char *path);

#endif
