/* Whoever started a job, and hears its events: a program's callback, or the command's printer. */
#ifndef RUNTIME_FIT_SETUP_LISTENER_H
#define RUNTIME_FIT_SETUP_LISTENER_H

#include "runtime/fit/setup/stop.h"
#include "runtime/text/text.h"

#include <ebbtrain/fit.h>

struct listener {
    ebb_fit_callback callback;
    void *context;
    struct stop *stop;
    bool wants_json;
    /* Gives a new budget for the job, or 0. It is called between steps, unless it is NULL. */
    uint64_t (*asked_budget)(void *budget_context);
    void *budget_context;
};

/* One to which nothing applies yet. */
struct ebb_event event_of(enum ebb_event_kind kind);

void tell(struct listener *listener, const struct ebb_event *event);

/* Frees `json`. If the listener wants that, NULL stands for lack of memory. */
ebb_status tell_with_json(struct listener *listener, const struct ebb_event *event, json_t *json,
                          ebb_error *error);

/* Tells one line, which is formatted as an error's message is. */
void tell_line(struct listener *listener, enum ebb_event_kind kind, const char *format, ...)
    PRINTF_LIKE(3);

/* Tells one sample's result, as JSON and as such a line. Frees `json`, as tell_with_json() does. */
ebb_status tell_result(struct listener *listener, json_t *json, ebb_error *error,
                       const char *format, ...) PRINTF_LIKE(4);

/* Ends a job that trains nothing. Frees `json` likewise. */
ebb_status tell_done(struct listener *listener, json_t *json, ebb_error *error);

#define tell_note(listener, ...) tell_line(listener, EBB_EVENT_NOTE, __VA_ARGS__)

/* Tells a note, as the `notify` of options whose context is a listener. */
void tell_notice(void *listener, const char *message);

#endif
