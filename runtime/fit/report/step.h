/* A planned step as the reports see it, whether a model's or a problem file's: event by event. */
#ifndef RUNTIME_FIT_REPORT_STEP_H
#define RUNTIME_FIT_REPORT_STEP_H

#include <ebbtrain/ebbtrain.h>

/* What sort of task or tensor an action concerns, and which. Either may be any bytes, or NULL. */
typedef void action_namer(const void *context, const struct ebb_action *action, const char **kind,
                          const char **subject);

struct step {
    const char *title;
    struct ebb_forecast cost; /* of one batch */
    struct ebb_timeline timeline;
    action_namer *name;
    const void *names;         /* its context */
    const struct total *total; /* of the whole run, or NULL */
};

/* The first three are the CPU's, and the next two the storage's. */
enum activity { COMPUTING, REPLAYING, STALLED, READING, WRITING, NO_ACTIVITY };

extern const char *const activity_names[NO_ACTIVITY];

/* A cursor over a timeline, which is made by events_of() and moved by event_next(). */
struct event {
    const struct ebb_action *action;
    enum activity activity;
    double start_seconds, end_seconds;
    uint64_t bytes;        /* of a transfer */
    double issued_seconds; /* on the CPU's clock; a transfer may start later */
    uint64_t memory_bytes; /* in use from then until the next event is issued */

    const struct step *step;
    const struct ebb_action_time *times;
    size_t next_action;
    uint32_t next_task; /* the first that has not run */
    double cpu_seconds;
};

/* `times` are the step's planned or measured ones. */
struct event events_of(const struct step *step, const struct ebb_action_time *times);
bool event_next(struct event *event);

static inline double event_seconds(const struct event *event)
{
    return event->end_seconds - event->start_seconds;
}

/* Valid UTF-8 without control characters. A longer name is cut. */
struct label {
    char text[256];
};

struct label label_of(const char *text);

struct event_names {
    struct label kind, subject;
};

struct event_names event_names(const struct event *event);

#endif
