/* Files that appear whole or not at all. */
#ifndef BASE_OUTPUT_H
#define BASE_OUTPUT_H

#include "base/files.h"

#include <limits.h>
#include <stdio.h>
#include <sys/types.h>

/*
 * A result being written, through file_write(&output.file, ...) or `stream`. All zeros is a closed
 * one. It has no name until committed. A filesystem without unnamed files, such as exFAT, shows it
 * as ".NAME.partial", which the next attempt removes if this one is killed. Several processes may
 * write one destination at once: the last to commit wins.
 *
 * It takes the permissions of the file that it replaces, and the owner and group where that is
 * allowed. A symbolic link is replaced by a file with the permissions of its target, which stays.
 */
struct output {
    struct file file; /* its name is the destination */
    int folder;
    char *leaf;
    char partial_leaf[NAME_MAX + 1];
    bool is_partial_linked;
    mode_t first_mode; /* that it is created with */
    FILE *stream;
    ebb_error stream_failure;
};

/*
 * While this is on, the calling thread's new files are readable by their owner alone. The umask
 * would do the same, but for every thread of the process.
 */
void output_keep_private(bool is_private);

/* Reserves `bytes`, which may be 0; writing past them grows the file. Cleans up if it fails. */
ebb_status output_open(const char *path, uint64_t bytes, struct output *output, ebb_error *error);

/* The same for a file that only its owner may read, whatever it replaces. */
ebb_status output_open_private(const char *path, uint64_t bytes, struct output *output,
                               ebb_error *error);

/* The same for one that belongs to `leader`. If it is new, it takes that file's permissions. */
ebb_status output_open_beside(const char *path, const char *leader, uint64_t bytes,
                              struct output *output, ebb_error *error);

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
