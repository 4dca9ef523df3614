#include "tools/daemon/jobs/runner.h"

#include "tools/daemon/jobs/log.h"
#include "tools/daemon/jobs/run.h"
#include "tools/daemon/standing/standing.h"
#include "tools/service/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define MOST_CRASHES 3
#define ROOM_LOOK_SECONDS 5

/* ---- A full disk ---- */

static bool lacks_room(const char *folder, uint64_t keep_free_bytes)
{
    struct statvfs volume;
    return folder && statvfs(folder, &volume) == 0 &&
           ((uint64_t)volume.f_bavail * volume.f_frsize < keep_free_bytes ||
            (volume.f_files && !volume.f_favail));
}

/* The folder on a full disk that jobs write to, or NULL. */
static const char *full_folder(const struct daemon *daemon)
{
    const struct config *config = &daemon->config;
    if (lacks_room(daemon->state_dir, config->keep_free_bytes))
        return daemon->state_dir;
    return lacks_room(config->page_dir, config->keep_free_bytes) ? config->page_dir : NULL;
}

/*
 * True if a full disk may have caused the failure. The job then stays queued. If the cause was
 * another, the job fails again once there is room, and that failure counts.
 */
static bool holds_for_room(struct daemon *daemon, const struct job *job, int exit_status,
                           const char *message)
{
    const char *folder = full_folder(daemon);
    if (!folder || (exit_status != EBB_FAILED && !strstr(message, strerrordesc_np(ENOSPC))))
        return false;
    job_report(job, "the disk of %s is full; no job starts until it has %s free", folder,
               format_bytes(daemon->config.keep_free_bytes).text);
    daemon->awaits_room = daemon->changed = true;
    return true;
}

static int on_room_timer(sd_event_source *source, uint64_t now, void *context)
{
    (void)source, (void)now;
    struct daemon *daemon = context;
    if (full_folder(daemon))
        loop_set_timer(&daemon->loop, &daemon->room_timer, ROOM_LOOK_SECONDS, on_room_timer,
                       daemon);
    else
        daemon->changed = true;
    return 0;
}

/* No event says that a disk has room again, so a timer polls for it while a job is queued. */
static void look_for_room(struct daemon *daemon)
{
    if (!daemon->awaits_room)
        return;
    bool is_wanted = false;
    FOR_EACH (job, &daemon->queue.jobs)
        is_wanted |= (*job)->state == JOB_QUEUED && !job_is_active(*job);
    daemon->awaits_room = is_wanted && full_folder(daemon);
    if (daemon->awaits_room) {
        loop_set_timer(&daemon->loop, &daemon->room_timer, ROOM_LOOK_SECONDS, on_room_timer,
                       daemon);
        return;
    }
    loop_drop(&daemon->room_timer);
    if (is_wanted)
        print_line(stderr, "the disk has room again");
}

/* ---- Ends ---- */

/* Saves the job's record. False if that failed; the stage is then repeated after a restart. */
static bool record(struct daemon *daemon, struct job *job)
{
    ebb_error error;
    bool saved = job_save(job, &error) == EBB_OK;
    if (!saved)
        job_report(job, "%s", error.message);
    daemon->changed = true;
    return saved;
}

static void set_message(struct job *job, const char *message)
{
    free(job->message);
    job->message = message ? strdup(message) : NULL;
}

static void conclude(struct daemon *daemon, struct job *job)
{
    job->ended_at = (uint64_t)time(NULL);
    job_report(job, "%s%s%s", job_state_names[job->state], job->message ? ": " : "",
               job->message ? job->message : "");
    if (job->is_standing)
        standing_note_end(daemon, job);
    if (record(daemon, job))
        queue_tidy(&daemon->queue, job);
}

void runner_end(struct daemon *daemon, struct job *job, int exit_status, const char *format, ...)
{
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    set_message(job, *message ? message : NULL);
    job->state = exit_status ? JOB_FAILED : JOB_DONE;
    job->exit_status = exit_status;
    conclude(daemon, job);
}

static void end_with_error(struct daemon *daemon, struct job *job, const ebb_error *error)
{
    runner_end(daemon, job, error->status == EBB_INVALID ? EBB_INVALID : EBB_FAILED, "%s",
               error->message);
}

void runner_advance(struct daemon *daemon, struct job *job, enum job_stage stage)
{
    job->stage = stage;
    job->crashes = 0;
    record(daemon, job);
}

static const char *why_steps_are_left(const json_t *done)
{
    const char *ending = member_text(done, "ending");
    if (strcmp(ending, "max-time") == 0)
        return "stopped for --max-time; to go on, submit its result";
    return strcmp(ending, "early-stop") == 0 ? "stopped early, for --patience" : "";
}

static void take_success(struct daemon *daemon, struct job *job, const json_t *done)
{
    ebb_error error;
    ebb_status status = job->stage == STAGE_TRAIN ? job_keep_results(job, &error) : EBB_OK;
    if (status == EBB_OK && job->is_standing)
        status = standing_next_stage(daemon, job, done, &error);
    else if (status == EBB_OK)
        runner_end(daemon, job, 0, "%s", why_steps_are_left(done));
    if (status != EBB_OK && !holds_for_room(daemon, job, (int)status, error.message))
        end_with_error(daemon, job, &error);
}

static void take_crash(struct daemon *daemon, struct job *job, const char *cause)
{
    if (++job->crashes >= MOST_CRASHES) {
        runner_end(daemon, job, EBB_FAILED, "%s; that is %d times without getting further", cause,
                   MOST_CRASHES);
        return;
    }
    job_report(job, "%s; it stays %s", cause, job_state_names[job->state]);
    daemon->restarts++;
    record(daemon, job);
}

static void take_end(const struct run *run, int exit_status, int signal)
{
    struct daemon *daemon = run->daemon;
    struct job *job = run->job;
    bool was_interrupted = json_is_true(json_object_get(run->done, "interrupted"));
    if (job->state == JOB_CANCELLED) {
        conclude(daemon, job);
    } else if (!signal && !exit_status && !was_interrupted) {
        take_success(daemon, job, run->done);
    } else if (run->was_asked_to_stop) {
        job_report(job, "stopped; it will go on from step %" PRIu64, job->progress.checkpoint_step);
        record(daemon, job);
    } else if (signal || was_interrupted) {
        char cause[80];
        snprintf(cause, sizeof cause, "its process %s (%s)", run->is_stuck ? "was stuck" : "died",
                 strsignal(signal ? signal : SIGTERM));
        take_crash(daemon, job, cause);
    } else if (job->stage == STAGE_HOOK) {
        runner_end(daemon, job, EBB_FAILED, "the model was deployed, but the hook exited with %d",
                   exit_status);
    } else if (holds_for_room(daemon, job, exit_status, run->failure)) {
        return;
    } else if (job->stage == STAGE_TRAIN && *run->failure) {
        runner_end(daemon, job, exit_status, "%s", run->failure);
    } else {
        runner_end(daemon, job, exit_status, "%s: %s", job_stage_names[job->stage],
                   *run->failure ? run->failure : "see its log");
    }
}

static void on_child_end(struct child *child, int exit_status, int signal)
{
    struct run *run = (struct run *)child;
    loop_drop(&run->stuck_timer);
    run->job->run = NULL;
    run->daemon->running--;
    run->daemon->has_unkillable &= !run->is_stuck;
    if (run->requested_bytes)
        run->job->budget_bytes = run->requested_bytes;
    take_end(run, exit_status, signal);
    json_decref(run->done);
    free(run);
}

/* ---- Starts ---- */

uint64_t runner_budget_of(const struct daemon *daemon, const struct job *job)
{
    const struct config *config = &daemon->config;
    return job->budget_bytes ? MIN(job->budget_bytes, config->budget_bytes)
                             : config->budget_bytes / config->parallel_jobs;
}

static uint64_t held_bytes(const struct run *run)
{
    return run ? MAX(run->granted_bytes, run->requested_bytes) : 0;
}

uint64_t runner_granted_bytes(const struct daemon *daemon)
{
    uint64_t bytes = 0;
    FOR_EACH (job, &daemon->queue.jobs)
        bytes += held_bytes((*job)->run);
    return bytes;
}

/* A hook may leave a program running, which must not keep the lock. */
static ebb_status start_child(struct run *run, ebb_error *error)
{
    struct daemon *daemon = run->daemon;
    bool is_hook = run->job->stage == STAGE_HOOK;
    json_t *words = NULL, *variables = NULL;
    ebb_status status = is_hook ? standing_hook(daemon, run->job, &words, &variables, error)
                                : run_command_line(run, &words, error);
    struct path inputs = job_path(run->job, "in");
    struct child_setup setup = {words, variables, is_hook ? "/" : inputs.text,
                                is_hook ? -1 : daemon->children_lock};
    if (status == EBB_OK)
        status = child_start(&run->child, &daemon->loop, &setup, error);
    json_decref(words);
    json_decref(variables);
    return status;
}

static ebb_status start_run(struct daemon *daemon, struct job *job, ebb_error *error)
{
    struct run *run = calloc(1, sizeof *run);
    if (!run)
        return fail_memory(error);
    run->child.on_line = run_take_line;
    run->child.on_end = on_child_end;
    run->daemon = daemon;
    run->job = job;
    run->granted_bytes = run->budget_bytes = runner_budget_of(daemon, job);
    run->earlier_written_bytes = job->progress.written_bytes;
    ebb_status status = start_child(run, error);
    if (status != EBB_OK) {
        free(run);
        return status;
    }
    job->run = run;
    daemon->running++;
    run_watch(run);
    job_report(job, "%s: started, with a budget of %s", job_stage_names[job->stage],
               format_bytes(run->granted_bytes).text);
    return EBB_OK;
}

void runner_schedule(struct daemon *daemon)
{
    const struct config *config = &daemon->config;
    look_for_room(daemon);
    if (daemon->awaits_room)
        return;
    FOR_EACH (item, &daemon->queue.jobs) {
        struct job *job = *item;
        if (!daemon->may_run || daemon->stopping || daemon->running >= config->parallel_jobs)
            return;
        if (job->state != JOB_QUEUED || job_is_active(job))
            continue;
        if (runner_granted_bytes(daemon) + runner_budget_of(daemon, job) > config->budget_bytes)
            return;
        ebb_error error;
        ebb_status status = job->stage == STAGE_DEPLOY ? standing_deploy(daemon, job, &error)
                                                       : start_run(daemon, job, &error);
        if (status != EBB_OK)
            end_with_error(daemon, job, &error);
    }
}

/* ---- The children of an earlier daemon ---- */

struct takeover {
    struct task task;
    struct daemon *daemon;
    int lock;
};

static ebb_status await_lock(struct task *task, ebb_error *error)
{
    while (flock(((struct takeover *)task)->lock, LOCK_EX) != 0)
        if (errno != EINTR)
            return fail_errno(error, EBB_FAILED, errno, "cannot lock children.lock");
    return EBB_OK;
}

static void take_over(struct daemon *daemon)
{
    daemon->may_run = daemon->changed = true;
    FOR_EACH (job, &daemon->queue.jobs)
        queue_tidy(&daemon->queue, *job);
}

static void finish_takeover(struct task *task)
{
    struct daemon *daemon = ((struct takeover *)task)->daemon;
    if (task->status == EBB_OK) {
        take_over(daemon);
    } else {
        print_line(stderr, "%s", task->error.message);
        sd_event_exit(daemon->loop.events, -ENOLCK);
    }
    free(task);
}

/*
 * Waits for the children of an earlier daemon to end. They still hold their RAM, and are saving the
 * checkpoints that their jobs will resume from.
 */
ebb_status runner_start(struct daemon *daemon, ebb_error *error)
{
    daemon->children_lock = open("children.lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (daemon->children_lock < 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot open children.lock");
    if (flock(daemon->children_lock, LOCK_EX | LOCK_NB) == 0) {
        take_over(daemon);
        return EBB_OK;
    }
    struct takeover *takeover = malloc(sizeof *takeover);
    if (!takeover)
        return fail_memory(error);
    *takeover = (struct takeover){{await_lock, finish_takeover}, daemon, daemon->children_lock};
    print_line(stderr, "no job starts until the processes of the last daemon have ended");
    loop_start_task(&daemon->loop, &takeover->task);
    return EBB_OK;
}

/* ---- Pausing, resuming, cancelling and changing a budget ---- */

static void ask_to_stop(struct run *run)
{
    if (run && !run->was_asked_to_stop) {
        run->was_asked_to_stop = true;
        child_signal(&run->child, SIGTERM);
    }
}

void runner_stop_all(struct daemon *daemon)
{
    daemon->stopping = true;
    FOR_EACH (job, &daemon->queue.jobs)
        ask_to_stop((*job)->run);
}

static ebb_status refuse_in_state(const struct job *job, ebb_error *error)
{
    return fail(error, EBB_INVALID, "job %" PRIu64 " has ended, as %s", job->id,
                job_state_names[job->state]);
}

/* `changed` is a copy of the job, which takes its place if it can be saved. */
static ebb_status commit(struct daemon *daemon, struct job *job, struct job changed,
                         ebb_error *error)
{
    TRY(job_save(&changed, error));
    *job = changed;
    daemon->changed = true;
    return EBB_OK;
}

static ebb_status interrupt(struct daemon *daemon, struct job *job, enum job_state state,
                            ebb_error *error)
{
    if (job_has_ended(job))
        return refuse_in_state(job, error);
    if (job->stage >= STAGE_DEPLOY)
        return fail(error, EBB_INVALID, "job %" PRIu64 " is already deploying its model", job->id);
    struct job changed = *job;
    changed.state = state;
    changed.exit_status = state == JOB_CANCELLED ? EBB_FAILED : 0;
    return commit(daemon, job, changed, error);
}

ebb_status runner_pause(struct daemon *daemon, struct job *job, ebb_error *error)
{
    if (job->state == JOB_PAUSED)
        return EBB_OK;
    TRY(interrupt(daemon, job, JOB_PAUSED, error));
    job_report(job, "paused");
    ask_to_stop(job->run);
    return EBB_OK;
}

ebb_status runner_cancel(struct daemon *daemon, struct job *job, ebb_error *error)
{
    if (job->state == JOB_CANCELLED)
        return EBB_OK;
    TRY(interrupt(daemon, job, JOB_CANCELLED, error));
    if (job->run)
        child_signal(&job->run->child, SIGKILL);
    else
        conclude(daemon, job);
    return EBB_OK;
}

ebb_status runner_resume(struct daemon *daemon, struct job *job, ebb_error *error)
{
    if (job->state == JOB_QUEUED)
        return EBB_OK;
    if (!job_can_go_on(job))
        return refuse_in_state(job, error);
    struct job changed = *job;
    changed.state = JOB_QUEUED;
    changed.exit_status = 0;
    changed.crashes = 0;
    changed.ended_at = 0;
    changed.message = NULL;
    char *message = job->message;
    TRY(commit(daemon, job, changed, error));
    free(message);
    job_report(job, "resumed");
    return EBB_OK;
}

ebb_status runner_check_budget(const struct daemon *daemon, uint64_t bytes, ebb_error *error)
{
    if (bytes > daemon->config.budget_bytes)
        return fail(error, EBB_NO_PLAN, "--budget is %s, and the daemon's, for all jobs, is %s",
                    format_bytes(bytes).text, format_bytes(daemon->config.budget_bytes).text);
    return EBB_OK;
}

static ebb_status request_budget(struct daemon *daemon, struct run *run, uint64_t bytes,
                                 ebb_error *error)
{
    if (run->requested_bytes)
        return fail(error, EBB_FAILED, "the job has yet to take the budget of %s; try again then",
                    format_bytes(run->requested_bytes).text);
    uint64_t room = daemon->config.budget_bytes - runner_granted_bytes(daemon) + held_bytes(run);
    if (bytes > room)
        return fail(error, EBB_NO_PLAN, "--budget is %s, and the other running jobs leave %s",
                    format_bytes(bytes).text, format_bytes(room).text);
    TRY(child_tell(&run->child, JSON_OBJECT({"budget_bytes", json_count(bytes)}), error));
    run->requested_bytes = bytes;
    run->refusal.status = EBB_OK;
    return EBB_OK;
}

ebb_status runner_set_budget(struct daemon *daemon, struct job *job, uint64_t bytes,
                             ebb_error *error)
{
    if (!job_can_go_on(job))
        return refuse_in_state(job, error);
    TRY(runner_check_budget(daemon, bytes, error));
    if (job->run && job->stage == STAGE_TRAIN)
        return request_budget(daemon, job->run, bytes, error);
    struct job changed = *job;
    changed.budget_bytes = bytes;
    return commit(daemon, job, changed, error);
}
