/*
 * The daemon's one thread of control, which never waits for a client, a child or a large file.
 * Whatever can take long is a task, on a thread that lasts as long as it does.
 */
#ifndef TOOLS_DAEMON_LOOP_H
#define TOOLS_DAEMON_LOOP_H

#include "base/status.h"

#include <stdbool.h>
#include <sys/queue.h>
#include <systemd/sd-event.h>

struct loop {
    sd_event *events;
    int finished_tasks[2];   /* a pipe of their addresses */
    LIST_HEAD(, task) tasks; /* under way. They may outlive the loop */
};

ebb_status loop_open(struct loop *loop, ebb_error *error);

/* Turns the result of an sd_ function into a status. */
ebb_status loop_check(int result, ebb_error *error);

/* Calls `handler` once, that long from now. `*timer` is NULL, or the same timer as before. */
void loop_set_timer(struct loop *loop, sd_event_source **timer, double seconds,
                    sd_event_time_handler_t handler, void *context);

/* Ends a source, which may be NULL, and sets it to that. */
void loop_drop(sd_event_source **source);

/* The first member of a struct that holds the rest of what the work needs. */
struct task {
    ebb_status (*work)(struct task *task,
                       ebb_error *error); /* touches nothing that the loop does */
    void (*finish)(struct task *task);    /* back in the loop; may free the task */
    ebb_status status;
    ebb_error error;
    struct loop *loop;
    LIST_ENTRY(task) link;
};

/* If no thread can be had, `finish` is called at once with the failure. */
void loop_start_task(struct loop *loop, struct task *task);

#endif
