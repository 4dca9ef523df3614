/* Files that appear whole or not at all. */
#ifndef BASE_OUTPUT_H
#define BASE_OUTPUT_H

#include "base/files.h"

#include <limits.h>
#include <stdio.h>

/*
 * A result being written, through file_write(&output.file, ...) or `stream`. All zeros is a closed
 * one. It has no name until committed. A filesystem without unnamed files, such as exFAT, shows it
 * as ".NAME.partial", which the next attempt removes if this one is killed. Several processes may
 * write one destination at once: the last to commit wins.
 */
struct output {
    struct file file; /* its name is the destination */
    int folder;
    char *leaf;
    char partial_leaf[NAME_MAX + 1];
    bool is_partial_linked;
    FILE *stream;
    ebb_error stream_failure;
};

/* Reserves `bytes`, which may be 0; writing past them grows the file. Cleans up if it fails. */
ebb_status output_open(const char *path, uint64_t bytes, struct output *output, ebb_error *error);

/* For text that is printed to `stream`; `output` must not move. The commit reports a failed write.
 */
ebb_status output_open_stream(const char *path, struct output *output, ebb_error *error);

/* Syncs the file and puts it in place of any other of that name. */
ebb_status output_commit(struct output *output, ebb_error *error);

/* The same, but until someone syncs the folder, a power cut may bring back what was there. */
ebb_status output_commit_lazily(struct output *output, ebb_error *error);

/* Leaves nothing behind, unless committed. */
void output_close(struct output *output);

/* Open, write, commit and close, for contents that are in memory. */
ebb_status output_whole(const char *path, const void *contents, size_t bytes, ebb_error *error);

/* Whether `path` could be opened now. */
ebb_status output_check(const char *path, ebb_error *error);

#endif
