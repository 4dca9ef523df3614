#include "runtime/fit/setup/listener.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

struct ebb_event event_of(enum ebb_event_kind kind)
{
    return (struct ebb_event){.size = sizeof(struct ebb_event),
                              .kind = kind,
                              .loss = NAN,
                              .learning_rate = NAN,
                              .seconds = NAN,
                              .validation_loss = NAN,
                              .validation_accuracy = NAN,
                              .test_loss = NAN,
                              .test_accuracy = NAN,
                              .validation_map50 = NAN,
                              .validation_map = NAN,
                              .test_map50 = NAN,
                              .test_map = NAN};
}

/* A callback may go on returning false, and that must not cancel the saving too. */
void tell(struct listener *listener, const struct ebb_event *event)
{
    if (!listener->callback(listener->context, event) && !listener->stop->is_requested)
        stop_request(listener->stop);
}

ebb_status tell_with_json(struct listener *listener, const struct ebb_event *event, json_t *json,
                          ebb_error *error)
{
    if (!listener->wants_json) {
        json_decref(json);
        tell(listener, event);
        return EBB_OK;
    }
    char *line = json_line(json);
    if (!line)
        return fail_memory(error);
    struct ebb_event whole = *event;
    whole.json = line;
    tell(listener, &whole);
    free(line);
    return EBB_OK;
}

void tell_line(struct listener *listener, enum ebb_event_kind kind, const char *format, ...)
{
    ebb_error line;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&line, EBB_OK, format, arguments);
    va_end(arguments);
    make_printable(line.message);
    struct ebb_event event = event_of(kind);
    event.text = line.message;
    tell(listener, &event);
}

ebb_status tell_result(struct listener *listener, json_t *json, ebb_error *error,
                       const char *format, ...)
{
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    make_printable(line);
    struct ebb_event event = event_of(EBB_EVENT_RESULT);
    event.text = line;
    return tell_with_json(listener, &event, json, error);
}

ebb_status tell_done(struct listener *listener, json_t *json, ebb_error *error)
{
    struct ebb_event event = event_of(EBB_EVENT_DONE);
    event.text = listener->stop->is_requested ? "interrupted" : "finished";
    return tell_with_json(listener, &event, json, error);
}

void tell_notice(void *listener, const char *message)
{
    tell_note(listener, "%s", message);
}
