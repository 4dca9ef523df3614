/* A file that appears whole or not at all, and keeps little of itself in the page cache. */
#ifndef TOOLS_WHOLE_FILE_H
#define TOOLS_WHOLE_FILE_H

#include "base/status.h"

#include <stdint.h>
#include <stdio.h>

/* All zeros is a closed file. An open one must not move. */
struct whole_file {
    const char *path;
    char *temporary_path; /* not NULL while a file of that name is open */
    int descriptor;
    uint64_t cached_bytes; /* written since the last sync */
    FILE *stream;
    uint64_t streamed_bytes;
    ebb_error stream_failure;
};

/* Creates it under a temporary name, and allocates `bytes`, which may be 0. Close it in any case.
 */
ebb_status whole_file_open(struct whole_file *file, const char *path, uint64_t bytes,
                           ebb_error *error);

/* The same, for text that is printed to `file->stream`. A failure to write shows in the commit. */
ebb_status whole_file_open_stream(struct whole_file *file, const char *path, ebb_error *error);

ebb_status whole_file_write(struct whole_file *file, uint64_t offset, const void *bytes,
                            size_t length, ebb_error *error);

/* Syncs the file and gives it its name. */
ebb_status whole_file_commit(struct whole_file *file, ebb_error *error);

/* Leaves nothing behind, unless committed. */
void whole_file_close(struct whole_file *file);

/* Whether `path` could be opened now. */
ebb_status whole_file_check(const char *path, ebb_error *error);

#endif
