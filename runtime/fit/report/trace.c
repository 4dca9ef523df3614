/* Each timeline is a process of the trace, and each activity one of its threads. */
#include "runtime/fit/report/trace.h"

#include <inttypes.h>
#include <math.h>

#define FORMAT_VERSION 1

enum process { PLANNED = 1, MEASURED };

static void print_string(FILE *stream, const struct label *label)
{
    fputc('"', stream);
    for (const char *c = label->text; *c; c++) {
        if (*c == '"' || *c == '\\')
            fputc('\\', stream);
        fputc(*c, stream);
    }
    fputc('"', stream);
}

/* Rounded as it is printed, so that a slice ends no later than the next begins. */
static double microseconds(double seconds)
{
    return round(fmin(seconds, 1e12) * 1e9) / 1e3;
}

static int thread_of(enum process process, enum activity activity)
{
    return 10 * (int)process + (int)activity;
}

static void print_lanes(FILE *stream, enum process process)
{
    fprintf(stream,
            "{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"args\":{\"name\":\"%s\"}}",
            process, process == PLANNED ? "planned" : "measured");
    for (enum activity activity = COMPUTING; activity < NO_ACTIVITY; activity++)
        fprintf(stream,
                ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%d,\"tid\":%d,"
                "\"args\":{\"name\":\"%s: %s\"}}",
                process, thread_of(process, activity), activity < READING ? "CPU" : "storage",
                activity_names[activity]);
}

static void print_slice(FILE *stream, enum process process, const struct event *event)
{
    struct event_names names = event_names(event);
    double start = microseconds(event->start_seconds);
    fprintf(stream,
            ",\n{\"ph\":\"X\",\"pid\":%d,\"tid\":%d,\"ts\":%.3f,\"dur\":%.3f,\"cat\":\"%s\","
            "\"name\":",
            process, thread_of(process, event->activity), start,
            microseconds(event->end_seconds) - start, activity_names[event->activity]);
    print_string(stream, &names.kind);
    fputs(",\"args\":{\"of\":", stream);
    print_string(stream, &names.subject);
    fprintf(stream, ",\"%s\":%" PRIu32, event->activity < STALLED ? "task" : "tensor",
            event->action->subject);
    if (event->activity >= READING)
        fprintf(stream, ",\"bytes\":%" PRIu64, event->bytes);
    fputs("}}", stream);
}

static void print_counter(FILE *stream, enum process process, const char *name, double seconds,
                          uint64_t bytes)
{
    fprintf(stream,
            ",\n{\"ph\":\"C\",\"pid\":%d,\"ts\":%.3f,\"name\":\"%s\",\"args\":{\"bytes\":%" PRIu64
            "}}",
            process, microseconds(seconds), name, bytes);
}

static void print_timeline(FILE *stream, const struct step *step, enum process process,
                           const struct ebb_action_time *times)
{
    print_lanes(stream, process);
    if (step->cost.budget_bytes)
        print_counter(stream, process, "budget", 0, step->cost.budget_bytes);
    uint64_t shown_bytes = UINT64_MAX;
    for (struct event event = events_of(step, times); event_next(&event);) {
        if (event.activity != NO_ACTIVITY)
            print_slice(stream, process, &event);
        if (event.memory_bytes != shown_bytes)
            print_counter(stream, process, "memory", event.issued_seconds, event.memory_bytes);
        shown_bytes = event.memory_bytes;
    }
}

void trace_print(FILE *stream, const struct step *step)
{
    struct label title = label_of(step->title);
    fprintf(stream, "{\"otherData\":{\"version\":%d,\"model\":", FORMAT_VERSION);
    print_string(stream, &title);
    fputs("},\"traceEvents\":[\n", stream);
    print_timeline(stream, step, PLANNED, step->timeline.planned);
    if (step->timeline.measured) {
        fputs(",\n", stream);
        print_timeline(stream, step, MEASURED, step->timeline.measured);
    }
    fputs("\n]}\n", stream);
}
