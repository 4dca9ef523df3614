/* A child process: its lines of output, a pipe to it, and its end. */
#ifndef TOOLS_DAEMON_JOBS_CHILD_H
#define TOOLS_DAEMON_JOBS_CHILD_H

#include "tools/daemon/loop.h"

#include <jansson.h>
#include <sys/types.h>

#define CHILD_CONTROL_DESCRIPTOR 3

struct child_stream {
    struct child *child;
    sd_event_source *source; /* owns the pipe; NULL once that has ended */
    char line[4096];         /* a longer one comes in pieces */
    size_t length;
};

/* The caller sets the first two members, and zeroes the rest. */
struct child {
    void (*on_line)(struct child *child, const char *line, bool is_output);
    /* After the last line. `signal` is 0 if it exited. May free the child. */
    void (*on_end)(struct child *child, int exit_status, int signal);

    pid_t pid;
    int control;
    sd_event_source *end;
    struct child_stream output, errors;
};

struct child_setup {
    const json_t *words;     /* the program's path and its arguments */
    const json_t *variables; /* "NAME=value", added to the environment; may be NULL */
    const char *folder;
    int lock; /* a descriptor that it keeps open, or -1 */
};

/* It leads a process group, runs at the lowest priority, and gets SIGTERM if the daemon dies. */
ebb_status child_start(struct child *child, struct loop *loop, const struct child_setup *setup,
                       ebb_error *error);

/* Sends a line to its CHILD_CONTROL_DESCRIPTOR, and frees `message`. */
ebb_status child_tell(struct child *child, json_t *message, ebb_error *error);

/* Signals its whole group. */
void child_signal(const struct child *child, int signal);

/* How long its main thread has waited for a core while it could have run. 0 if that is unknown. */
double child_starved_seconds(const struct child *child);

#endif
