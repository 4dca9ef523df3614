#include "tools/daemon/jobs/child.h"

#include "tools/service/disk.h"
#include "tools/service/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOCK_DESCRIPTOR 4
/* More than a pipe holds, but finite: a program that a hook left running may go on writing. */
#define MOST_READS_AT_THE_END 64

/* ---- Output ---- */

static void deliver(struct child_stream *stream, size_t length)
{
    stream->line[length] = '\0';
    stream->child->on_line(stream->child, stream->line, stream == &stream->child->output);
    size_t used = MIN(length + 1, stream->length);
    stream->length -= used;
    memmove(stream->line, stream->line + used, stream->length);
}

static void end_stream(struct child_stream *stream)
{
    if (stream->length)
        deliver(stream, stream->length);
    loop_drop(&stream->source);
}

/* False if there is no more for now. */
static bool read_stream(struct child_stream *stream)
{
    ssize_t got = read(sd_event_source_get_io_fd(stream->source), stream->line + stream->length,
                       sizeof stream->line - 1 - stream->length);
    if (got == 0 || (got < 0 && errno != EAGAIN))
        end_stream(stream);
    if (got <= 0)
        return false;
    stream->length += (size_t)got;
    for (const char *end; (end = memchr(stream->line, '\n', stream->length));)
        deliver(stream, (size_t)(end - stream->line));
    if (stream->length == sizeof stream->line - 1)
        deliver(stream, stream->length);
    return true;
}

static int on_readable(sd_event_source *source, int pipe, uint32_t events, void *context)
{
    (void)source, (void)pipe, (void)events;
    read_stream(context);
    return 0;
}

static void drain(struct child_stream *stream)
{
    for (int i = 0; i < MOST_READS_AT_THE_END && stream->source && read_stream(stream); i++)
        continue;
    end_stream(stream);
}

static void release(struct child *child)
{
    drain(&child->output);
    drain(&child->errors);
    loop_drop(&child->end);
    if (child->control >= 0)
        close(child->control);
}

static int on_ended(sd_event_source *source, const siginfo_t *end, void *context)
{
    (void)source;
    struct child *child = context;
    bool exited = end->si_code == CLD_EXITED;
    int number = end->si_status;
    release(child);
    child->on_end(child, exited ? number : 0, exited ? 0 : number);
    return 0;
}

/* ---- Starting ---- */

static ebb_status open_stream(struct child *child, struct child_stream *stream, struct loop *loop,
                              int *childs_end, ebb_error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot make a pipe");
    *childs_end = ends[1];
    stream->child = child;
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    int result =
        sd_event_add_io(loop->events, &stream->source, ends[0], EPOLLIN, on_readable, stream);
    if (result < 0)
        close(ends[0]);
    else
        sd_event_source_set_io_fd_own(stream->source, true);
    return loop_check(result, error);
}

/* `descriptors[i]` is what the child is to have as descriptor i. */
static ebb_status open_pipes(struct child *child, struct loop *loop, int descriptors[],
                             ebb_error *error)
{
    int control[2];
    descriptors[STDIN_FILENO] = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (descriptors[STDIN_FILENO] < 0 || pipe2(control, O_CLOEXEC) != 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot make a pipe");
    descriptors[CHILD_CONTROL_DESCRIPTOR] = control[0];
    child->control = control[1];
    fcntl(child->control, F_SETFL, O_NONBLOCK);
    TRY(open_stream(child, &child->output, loop, &descriptors[STDOUT_FILENO], error));
    return open_stream(child, &child->errors, loop, &descriptors[STDERR_FILENO], error);
}

/* The strings of `array` and then of `rest`, which may be NULL. Free the list alone. */
static char **list_strings(const json_t *array, char *const rest[])
{
    size_t count = json_array_size(array), rest_count = 0;
    while (rest && rest[rest_count])
        rest_count++;
    char **list = calloc(count + rest_count + 1, sizeof *list);
    for (size_t i = 0; list && i < count + rest_count; i++)
        list[i] = i < count ? (char *)json_string_value(json_array_get(array, i)) : rest[i - count];
    return list;
}

/*
 * Other threads may hold locks, so this calls nothing that takes one. The daemon's own files have
 * the numbers up to LOCK_DESCRIPTOR, so none of `descriptors` is overwritten before its turn.
 */
static _Noreturn void become(char **words, char **variables, const char *folder,
                             const int descriptors[], pid_t daemon_pid)
{
    setpgid(0, 0);
    setpriority(PRIO_PROCESS, 0, 19);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int i = 0; i <= LOCK_DESCRIPTOR; i++)
        if (descriptors[i] >= 0)
            dup2(descriptors[i], i);
    if (getppid() == daemon_pid && chdir(folder) == 0)
        execve(words[0], words, variables);
    const char *parts[] = {"cannot run ", words[0], ": ", strerrordesc_np(errno), "\n"};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i] && write(STDERR_FILENO, parts[i], strlen(parts[i])) < 0)
            break;
    _exit(127);
}

static ebb_status spawn(struct child *child, struct loop *loop, const struct child_setup *setup,
                        const int descriptors[], ebb_error *error)
{
    char **words = list_strings(setup->words, NULL);
    char **variables = list_strings(setup->variables, environ);
    pid_t daemon_pid = getpid();
    child->pid = words && words[0] && variables ? fork() : -1;
    if (child->pid == 0)
        become(words, variables, setup->folder, descriptors, daemon_pid);
    int number = errno;
    free(words);
    free(variables);
    if (child->pid < 0)
        return fail_errno(error, EBB_FAILED, number, "cannot start a process");
    setpgid(child->pid, child->pid); /* the child does this too, since either may run first */
    int result =
        sd_event_add_child(loop->events, &child->end, child->pid, WEXITED, on_ended, child);
    if (result < 0) {
        child_signal(child, SIGKILL);
        waitpid(child->pid, NULL, 0);
    }
    return loop_check(result, error);
}

ebb_status child_start(struct child *child, struct loop *loop, const struct child_setup *setup,
                       ebb_error *error)
{
    int descriptors[LOCK_DESCRIPTOR + 1] = {-1, -1, -1, -1, setup->lock};
    child->control = -1;
    ebb_status status = open_pipes(child, loop, descriptors, error);
    if (status == EBB_OK)
        status = spawn(child, loop, setup, descriptors, error);
    for (int i = 0; i < LOCK_DESCRIPTOR; i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
    if (status != EBB_OK)
        release(child);
    return status;
}

/* ---- While it runs ---- */

ebb_status child_tell(struct child *child, json_t *message, ebb_error *error)
{
    char *line = wire_format(message);
    if (!line)
        return fail_memory(error);
    int number = write(child->control, line, strlen(line)) < 0 ? errno : 0;
    free(line);
    return number ? fail_errno(error, EBB_FAILED, number, "the job does not listen") : EBB_OK;
}

void child_signal(const struct child *child, int signal)
{
    kill(-child->pid, signal);
}

double child_starved_seconds(const struct child *child)
{
    FILE *file = fopen(path_format("/proc/%ld/schedstat", (long)child->pid).text, "re");
    if (!file)
        return 0;
    char line[128];
    const char *second = fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    fclose(file);
    return second ? strtod(second, NULL) * 1e-9 : 0;
}
