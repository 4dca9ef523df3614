#include "tools/daemon/loop.h"

#include "base/sizes.h"
#include "tools/console.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define TASK_STACK_BYTES (512 * KIB)
#define TIMER_ACCURACY_MICROSECONDS 10000

ebb_status loop_check(int result, ebb_error *error)
{
    return result < 0 ? fail_errno(error, EBB_FAILED, -result, "the event loop failed") : EBB_OK;
}

static int on_finished_task(sd_event_source *source, int pipe, uint32_t events, void *context)
{
    (void)source, (void)events, (void)context;
    struct task *task;
    if (read(pipe, &task, sizeof task) == sizeof task) {
        LIST_REMOVE(task, link);
        task->finish(task);
    }
    return 0;
}

ebb_status loop_open(struct loop *loop, ebb_error *error)
{
    TRY(loop_check(sd_event_new(&loop->events), error));
    TRY(loop_check(pipe2(loop->finished_tasks, O_CLOEXEC) ? -errno : 0, error));
    return loop_check(sd_event_add_io(loop->events, NULL, loop->finished_tasks[0], EPOLLIN,
                                      on_finished_task, NULL),
                      error);
}

void loop_drop(sd_event_source **source)
{
    *source = sd_event_source_disable_unref(*source);
}

void loop_set_timer(struct loop *loop, sd_event_source **timer, double seconds,
                    sd_event_time_handler_t handler, void *context)
{
    loop_drop(timer);
    int result =
        sd_event_add_time_relative(loop->events, timer, CLOCK_MONOTONIC, (uint64_t)(seconds * 1e6),
                                   TIMER_ACCURACY_MICROSECONDS, handler, context);
    /* The daemon cannot work without its timers, so it ends. A restart loses nothing. */
    if (result < 0)
        sd_event_exit(loop->events, result);
}

static void *run_task(void *context)
{
    struct task *task = context;
    task->status = task->work(task, &task->error);
    while (write(task->loop->finished_tasks[1], &task, sizeof task) < 0 && errno == EINTR)
        continue;
    return NULL;
}

void loop_start_task(struct loop *loop, struct task *task)
{
    task->loop = loop;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, TASK_STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t thread;
    int number = pthread_create(&thread, &attributes, run_task, task);
    pthread_attr_destroy(&attributes);
    if (!number) {
        LIST_INSERT_HEAD(&loop->tasks, task, link);
        return;
    }
    task->status = fail_errno(&task->error, EBB_FAILED, number, "cannot start a thread");
    task->finish(task);
}
