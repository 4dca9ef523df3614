#include "tools/printer.h"

#include "tools/console.h"
#include "tools/process.h"

#include <string.h>

static void print_text(FILE *stream, const struct ebb_event *event)
{
    print_line(stream, "%s%s", event->kind == EBB_EVENT_NOTE ? "note: " : "", event->text);
}

static bool print_on_output(void *context, const struct ebb_event *event)
{
    (void)context;
    print_text(stdout, event);
    return true;
}

static bool print_on_error(void *context, const struct ebb_event *event)
{
    (void)context;
    print_text(stderr, event);
    return true;
}

struct listener standard_output = {print_on_output, NULL, &process_stop};
struct listener standard_error = {print_on_error, NULL, &process_stop};

static void show_progress(struct printer *printer, const struct ebb_event *event)
{
    if (strcmp(event->text, "downloading") == 0) {
        progress_bar_download(&printer->scoring, event->first, event->done, event->total);
        return;
    }
    struct progress_bar *bar =
        strcmp(event->text, "step") == 0 ? &printer->steps : &printer->scoring;
    if (event->done == event->first) {
        *bar = progress_bar_start(event->text, event->total, event->budget_bytes);
        bar->done = bar->first = event->first;
        if (bar == &printer->steps)
            bar->waiting_seconds = printer->waiting_seconds;
        return;
    }
    bar->budget_bytes = event->budget_bytes;
    bar->seconds_left = event->seconds;
    progress_bar_advance(bar, event->report);
}

static bool print_event(void *context, const struct ebb_event *event)
{
    struct printer *printer = context;
    switch (event->kind) {
    case EBB_EVENT_PLANNED: /* until now there was nothing to save, and a signal ended the process
                             */
        process_stop_on_signal();
        break;
    case EBB_EVENT_PROGRESS:
        show_progress(printer, event);
        break;
    case EBB_EVENT_WAITING:
        progress_bar_wait(&printer->steps, event->seconds);
        if (event->json)
            print_json_line(event->json);
        break;
    case EBB_EVENT_NOTE:
    case EBB_EVENT_INFO:
        print_text(stderr, event);
        break;
    case EBB_EVENT_SUMMARY:
        print_text(printer->arguments->json ? stderr : stdout, event);
        break;
    case EBB_EVENT_RESULT:
        if (event->json)
            print_json_line(event->json);
        else if (event->text)
            print_text(stdout, event);
        break;
    case EBB_EVENT_TEXT:
        if (event->json)
            print_json_line(event->json);
        else if (!printer->arguments->json)
            print_prose(event->text);
        return !ferror(stdout); /* as when the reader has gone */
    case EBB_EVENT_START:       /* it may wait before its first step */
        printer->steps = progress_bar_start("step", event->steps, event->budget_bytes);
        printer->steps.done = printer->steps.first = event->step;
        printer->waiting_seconds = event->waiting_seconds;
        __attribute__((fallthrough));
    case EBB_EVENT_CHECKPOINT: /* these are for a program that supervises the run */
        if (event->json && printer->arguments->control != NO_CONTROL)
            print_json_line(event->json);
        break;
    default:
        if (event->json)
            print_json_line(event->json);
    }
    return true;
}

void printer_start(struct printer *printer, const struct arguments *arguments)
{
    *printer = (struct printer){{print_event, printer, &process_stop, arguments->json}, arguments};
}
