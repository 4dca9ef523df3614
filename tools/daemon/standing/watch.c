/*
 * Waiting for new files. inotify says only that something happened; a scan, some time later, finds
 * out what. Each scan sets its watches afresh, so no event, lost or not, needs to be understood.
 */
#include "tools/daemon/jobs/log.h"
#include "tools/daemon/standing/mirror.h"
#include "tools/daemon/standing/standing.h"
#include "tools/service/job_flags.h"
#include "tools/service/wire.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#define MOST_POSTPONEMENTS 10
#define KEPT_JOBS 5
#define LONGEST_RETRY_SECONDS 86400

static bool belongs_to(const struct job *job, const struct standing *standing)
{
    return job->is_standing && strcmp(job->name, standing->config->name) == 0;
}

static struct standing *find(const struct daemon *daemon, const struct job *job)
{
    FOR_EACH (standing, &daemon->standing)
        if (belongs_to(job, *standing))
            return *standing;
    return NULL;
}

ebb_status standing_config_of(const struct daemon *daemon, const struct job *job,
                              const struct standing_config **config, ebb_error *error)
{
    const struct standing *standing = find(daemon, job);
    if (!standing)
        return fail(error, EBB_FAILED, "the configuration no longer has this standing job");
    *config = standing->config;
    return EBB_OK;
}

struct job *standing_job(const struct standing *standing)
{
    FOR_EACH (job, &standing->daemon->queue.jobs)
        if ((!job_has_ended(*job) || job_is_active(*job)) && belongs_to(*job, standing))
            return *job;
    return NULL;
}

void standing_note_end(struct daemon *daemon, const struct job *job)
{
    ebb_error error;
    if (rename(job_path(job, SEEN_NAME).text, standing_seen_path(job->name).text) == 0 &&
        sync_folder(".", &error) != EBB_OK)
        job_report(job, "%s", error.message);
    struct standing *standing = find(daemon, job);
    if (standing) {
        standing->promoted += job->stage == STAGE_HOOK;
        standing->refused += job->stage < STAGE_DEPLOY && job->state == JOB_DONE;
        standing->failed += job->state == JOB_FAILED;
    }
}

/* Removes all but a standing job's latest jobs, since no user does that. */
static void remove_old_jobs(struct standing *standing)
{
    struct queue *queue = &standing->daemon->queue;
    for (size_t i = queue->jobs.count, kept = 0; i-- > 0;) {
        struct job *job = queue->jobs.items[i];
        ebb_error error;
        if (belongs_to(job, standing) && ++kept > KEPT_JOBS &&
            queue_remove(queue, job, &error) != EBB_OK)
            print_line(stderr, "%s", error.message);
    }
}

/* ---- Scans ---- */

static void start_scan(struct standing *standing);

static int on_settled(sd_event_source *source, uint64_t now, void *context)
{
    (void)source, (void)now;
    start_scan(context);
    return 0;
}

static void scan_later(struct standing *standing)
{
    loop_drop(&standing->watch);
    loop_set_timer(&standing->daemon->loop, &standing->settle_timer,
                   standing->config->settle_seconds, on_settled, standing);
}

static int on_change(sd_event_source *source, int inotify, uint32_t events, void *context)
{
    (void)source, (void)inotify, (void)events;
    scan_later(context);
    return 0;
}

static void complain(const struct standing *standing, const ebb_error *error)
{
    print_line(stderr, "standing job %s: %s", standing->config->name, error->message);
}

static ebb_status queue_draft(struct scan *scan, ebb_error *error)
{
    struct queue *queue = &scan->standing->daemon->queue;
    uint64_t id;
    TRY(draft_commit(queue, &scan->draft, &id, error));
    job_report(queue_find(queue, id), "queued, for %llu new file%s",
               (unsigned long long)scan->new_files, plural(scan->new_files));
    return EBB_OK;
}

static void watch_or_wait(struct scan *scan)
{
    struct standing *standing = scan->standing;
    bool is_watching =
        !scan->has_unsettled && sd_event_add_io(standing->daemon->loop.events, &standing->watch,
                                                scan->inotify, EPOLLIN, on_change, standing) >= 0;
    if (is_watching) {
        sd_event_source_set_io_fd_own(standing->watch, true);
        scan->inotify = -1;
    } else {
        scan_later(standing);
    }
}

/*
 * No event in the watched folder tells that a full disk has room again. Each try may copy much, so
 * the waits double.
 */
static void retry_later(struct standing *standing)
{
    double seconds = fmax(2 * standing->retry_seconds, standing->config->settle_seconds);
    standing->retry_seconds = fmin(seconds, LONGEST_RETRY_SECONDS);
    standing->failed++;
    if (!standing->settle_timer)
        loop_set_timer(&standing->daemon->loop, &standing->settle_timer, standing->retry_seconds,
                       on_settled, standing);
}

static void finish_scan(struct task *task)
{
    struct scan *scan = (struct scan *)task;
    struct standing *standing = scan->standing;
    if (task->status == EBB_OK && scan->is_due)
        task->status = queue_draft(scan, &task->error);
    if (task->status != EBB_OK)
        complain(standing, &task->error);
    bool is_queued = task->status == EBB_OK && scan->is_due;
    if (!is_queued)
        watch_or_wait(scan);
    if (is_queued)
        standing->retry_seconds = 0;
    else if (scan->is_due)
        retry_later(standing);
    standing->postponements = scan->has_unsettled && !is_queued ? standing->postponements + 1 : 0;
    standing->new_files = is_queued ? 0 : scan->new_files;
    standing->is_scanning = false;
    standing->daemon->changed = true;
    if (scan->inotify >= 0)
        close(scan->inotify);
    draft_close(&standing->daemon->queue, &scan->draft);
    free(scan);
}

static ebb_status prepare_scan(struct scan *scan, ebb_error *error)
{
    if ((scan->inotify = inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) < 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot watch %s", scan->config->watch);
    TRY(draft_create(&scan->standing->daemon->queue, &scan->draft, scan->config->name, geteuid(),
                     error));
    struct arguments arguments;
    ebb_status status = job_flags_parse(scan->config->words, &arguments, error);
    scan->draft.job->is_standing = true;
    scan->draft.job->budget_bytes = arguments.budget_bytes;
    flags_free(&arguments);
    return status;
}

static void start_scan(struct standing *standing)
{
    loop_drop(&standing->settle_timer);
    loop_drop(&standing->watch);
    struct scan *scan = malloc(sizeof *scan);
    if (!scan) {
        scan_later(standing);
        return;
    }
    *scan = (struct scan){
        .task = {scan_folder, finish_scan},
        .standing = standing,
        .config = standing->config,
        .rules = {standing->daemon->config.keep_free_bytes},
        .may_postpone = standing->postponements < MOST_POSTPONEMENTS,
    };
    standing->is_scanning = true;
    scan->task.status = prepare_scan(scan, &scan->task.error);
    if (scan->task.status == EBB_OK) {
        loop_start_task(&standing->daemon->loop, &scan->task);
    } else {
        scan->has_unsettled = true; /* nothing is watched, so it must be tried again */
        finish_scan(&scan->task);
    }
}

void standing_catch_up(struct daemon *daemon)
{
    FOR_EACH (item, &daemon->standing) {
        struct standing *standing = *item;
        if (daemon->stopping || standing->is_scanning || standing->watch ||
            standing->settle_timer || standing_job(standing))
            continue;
        remove_old_jobs(standing);
        start_scan(standing);
    }
}

ebb_status standing_start(struct daemon *daemon, ebb_error *error)
{
    mirror_remove_orphans(daemon);
    FOR_EACH (config, &daemon->config.standing) {
        struct standing *standing = malloc(sizeof *standing);
        if (!standing || !vector_push(&daemon->standing, standing)) {
            free(standing);
            return fail_memory(error);
        }
        *standing = (struct standing){.config = config, .daemon = daemon};
    }
    return EBB_OK;
}
