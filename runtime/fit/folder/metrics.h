/*
 * metrics.jsonl, a line for each step. A checkpoint holds its length, and a resumed run cuts it
 * back to that, so no line is lost or doubled.
 */
#ifndef RUNTIME_FIT_FOLDER_METRICS_H
#define RUNTIME_FIT_FOLDER_METRICS_H

#include "base/files.h"
#include "runtime/fit/setup/listener.h"

/* All zeros is a closed one, which takes every call and keeps nothing. */
struct metrics {
    const char *path;
    struct file file;
    uint64_t bytes, synced_bytes;
};

/* Keeps the whole lines among the first `kept_bytes`. */
ebb_status metrics_open(struct metrics *metrics, const char *path, uint64_t kept_bytes,
                        struct listener *listener, ebb_error *error);

/* Frees the line. NULL stands for lack of memory. */
ebb_status metrics_append(struct metrics *metrics, json_t *line, ebb_error *error);

/* Sends it to the device, and out of the page cache. */
ebb_status metrics_sync(struct metrics *metrics, ebb_error *error);

/* Shows each line that is JSON to `visit`, in order. */
ebb_status metrics_visit(const struct metrics *metrics,
                         void (*visit)(void *context, const json_t *line), void *context,
                         ebb_error *error);

void metrics_close(struct metrics *metrics);

#endif
