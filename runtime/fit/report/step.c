#include "runtime/fit/report/step.h"

#include "base/utf8.h"
#include "runtime/text/text.h"

#include <string.h>

const char *const activity_names[NO_ACTIVITY] = {"compute", "replay", "stall", "read", "write"};

struct event events_of(const struct step *step, const struct ebb_action_time *times)
{
    return (struct event){.step = step, .times = times};
}

/* Tasks first run in the order of their numbers, so any other run is a replay. */
static enum activity classify(struct event *event)
{
    switch ((enum ebb_action_kind)event->action->kind) {
    case EBB_ACTION_RUN:
        if (event->action->subject < event->next_task)
            return REPLAYING;
        event->next_task = event->action->subject + 1;
        return COMPUTING;
    case EBB_ACTION_PAGE_IN:
        return READING;
    case EBB_ACTION_PAGE_OUT:
        return WRITING;
    case EBB_ACTION_AWAIT:
        return event_seconds(event) > 0 ? STALLED : NO_ACTIVITY;
    default:
        return NO_ACTIVITY;
    }
}

bool event_next(struct event *event)
{
    size_t count;
    const struct ebb_action *actions = ebb_plan_actions(event->step->timeline.plan, &count);
    if (event->next_action == count)
        return false;
    const struct ebb_action_time *time = &event->times[event->next_action];
    event->action = &actions[event->next_action++];
    event->start_seconds = time->start_seconds;
    event->end_seconds = time->end_seconds;
    event->bytes = time->transfer_bytes;
    event->memory_bytes = event->step->timeline.outside_bytes + time->live_bytes;
    event->activity = classify(event);
    bool is_transfer = event->activity == READING || event->activity == WRITING;
    event->issued_seconds = is_transfer ? event->cpu_seconds : time->start_seconds;
    if (!is_transfer)
        event->cpu_seconds = time->end_seconds;
    return true;
}

struct label label_of(const char *text)
{
    struct label label;
    text = text ? text : "";
    size_t length = utf8_whole_length(text, strnlen(text, sizeof label.text - 1));
    memcpy(label.text, text, length);
    label.text[length] = '\0';
    make_printable(label.text);
    return label;
}

struct event_names event_names(const struct event *event)
{
    const char *kind, *subject;
    event->step->name(event->step->names, event->action, &kind, &subject);
    return (struct event_names){label_of(kind), label_of(subject)};
}
