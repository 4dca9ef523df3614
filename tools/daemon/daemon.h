/*
 * The daemon's state. Its current folder is the state folder, whose layout is in jobs/queue.h.
 *
 * A handler changes this state and sets `changed`. After each event the main loop then starts what
 * may run, and answers the clients whose wait is over, so no handler calls back into another.
 */
#ifndef TOOLS_DAEMON_DAEMON_H
#define TOOLS_DAEMON_DAEMON_H

#include "tools/daemon/config.h"
#include "tools/daemon/jobs/queue.h"
#include "tools/daemon/loop.h"

#define LEDGER_NAME "writes"

struct daemon {
    struct config config;
    struct loop loop;
    struct queue queue;
    const char *command;     /* the path of ebbtrain */
    const char *state_dir;   /* absolute */
    const char *sensor_root; /* or NULL */
    bool changed;
    bool stopping;

    /* jobs/runner.c */
    int children_lock;   /* open in each child, and so held until the last one has gone */
    bool may_run;        /* no child of an earlier daemon is left */
    unsigned running;    /* jobs with a child or a task */
    bool has_unkillable; /* a stuck child has outlived SIGKILL */
    uint64_t restarts;
    bool awaits_room;            /* a job has met a full disk, and none starts */
    sd_event_source *room_timer; /* only while that keeps a job waiting */

    /* server/ */
    sd_event_source *listener;
    VECTOR(struct client *) clients; /* oldest first */
    uint64_t refused_requests;

    VECTOR(struct standing *) standing;

    sd_event_source *metrics_timer;
    bool metrics_are_stale;

    sd_event_source *watchdog_timer;
    uint64_t watchdog_microseconds; /* 0 if nobody watches */
    bool watchdog_just_rested; /* the latest event was the timer that switched the watchdog off */
};

/* metrics.c: Prometheus' text format, to be freed. NULL if memory ran out. */
char *metrics_text(const struct daemon *daemon);

/* Brings the configured file up to date, if it is stale and was not just written. */
void metrics_publish(struct daemon *daemon);

/* watchdog.c: call the second after each event. */
void watchdog_start(struct daemon *daemon);
void watchdog_arm(struct daemon *daemon);

static inline bool daemon_is_idle(const struct daemon *daemon)
{
    return !daemon->running && !daemon->clients.count && LIST_EMPTY(&daemon->loop.tasks);
}

#endif
