/* `--control FD`: lines of JSON from whoever started this process. */
#ifndef TOOLS_CONTROL_H
#define TOOLS_CONTROL_H

#include "base/pool.h"

#include <stdbool.h>
#include <stdint.h>

#define CONTROL_LINE_BYTES 1024

/* All zeros is none. It must not move once open. */
struct control {
    bool is_open, has_ended;
    int descriptor, stop_event;
    pthread_t watcher;
    size_t line_bytes; /* so far; past the limit, the rest is counted and dropped */
    char line[CONTROL_LINE_BYTES];
};

/*
 * From now on, this process gets SIGTERM when the other end closes, even in the middle of a step.
 */
ebb_status control_open(struct control *control, int descriptor, ebb_error *error);
void control_close(struct control *control);

/* The budget that the latest line asks for, or 0 if none has come. Does not wait. */
uint64_t control_read(struct control *control);

#endif
