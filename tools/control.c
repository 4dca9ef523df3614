#include "tools/control.h"

#include "tools/console.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* The most reads between two steps, so that a sender that never stops cannot stall the training. */
#define MOST_READS 64

static void *watch(void *argument)
{
    const struct control *control = argument;
    struct pollfd watched[] = {{control->stop_event, POLLIN}, {control->descriptor, POLLRDHUP}};
    while (poll(watched, COUNT_OF(watched), -1) < 0)
        if (errno != EINTR)
            return NULL;
    if (!watched[0].revents)
        kill(getpid(), SIGTERM);
    return NULL;
}

ebb_status control_open(struct control *control, int descriptor, ebb_error *error)
{
    int mode = fcntl(descriptor, F_GETFL);
    if (mode < 0 || (mode & O_ACCMODE) == O_WRONLY)
        return fail(error, EBB_INVALID, "--control %d: that descriptor is not open for reading",
                    descriptor);
    *control = (struct control){.descriptor = descriptor, .stop_event = eventfd(0, EFD_CLOEXEC)};
    int number =
        control->stop_event < 0 ? errno : thread_start(&control->watcher, NULL, watch, control);
    control->is_open = number == 0;
    if (number && control->stop_event >= 0)
        close(control->stop_event);
    return number ? fail_errno(error, EBB_FAILED, number, "cannot watch --control") : EBB_OK;
}

void control_close(struct control *control)
{
    if (!control->is_open)
        return;
    eventfd_write(control->stop_event, 1);
    pthread_join(control->watcher, NULL);
    close(control->stop_event);
    control->is_open = false;
}

/*
 * A bad line is skipped with a note, and does not end the run. Unknown keys are ignored, so that
 * later versions can add some.
 */
static void take_line(struct control *control, uint64_t *budget_bytes)
{
    size_t bytes = control->line_bytes;
    control->line_bytes = 0;
    if (bytes == 0 || (bytes == 1 && control->line[0] == '\r'))
        return;
    json_t *line = bytes <= sizeof control->line ? json_loadb(control->line, bytes, 0, NULL) : NULL;
    double asked = json_number_value(json_object_get(line, "budget_bytes"));
    json_decref(line);
    if (asked >= 1 && asked <= 0x1p60)
        *budget_bytes = (uint64_t)asked;
    else
        print_line(stderr,
                   "note: --control: skipped a line that is not {\"budget_bytes\":N} with N above "
                   "zero, in at most %d bytes",
                   CONTROL_LINE_BYTES);
}

uint64_t control_read(struct control *control)
{
    uint64_t budget_bytes = 0;
    for (int reads = 0; reads < MOST_READS && control->is_open && !control->has_ended; reads++) {
        if (poll(&(struct pollfd){control->descriptor, POLLIN}, 1, 0) <= 0)
            break;
        char text[1024];
        ssize_t bytes = read(control->descriptor, text, sizeof text);
        for (ssize_t i = 0; i < bytes; i++) {
            if (text[i] == '\n')
                take_line(control, &budget_bytes);
            else if (control->line_bytes++ < sizeof control->line)
                control->line[control->line_bytes - 1] = text[i];
        }
        control->has_ended = bytes == 0 || (bytes < 0 && errno != EINTR && errno != EAGAIN);
        /*
         * The watching thread cannot detect the end of a plain file, so the signal is raised here.
         */
        if (control->has_ended)
            raise(SIGTERM);
    }
    return budget_bytes;
}
