/* What a child prints: events into the job's progress, and all else into its log. */
#include "base/clock.h"
#include "tools/daemon/jobs/log.h"
#include "tools/daemon/jobs/run.h"
#include "tools/service/wire.h"

#include <math.h>
#include <signal.h>
#include <string.h>

#define STEP_TIME_WINDOW 20
#define STUCK_AFTER_STEPS 20
#define SECONDS_TO_DIE 60

static void save(const struct job *job)
{
    ebb_error error;
    if (job_save(job, &error) != EBB_OK)
        job_report(job, "%s", error.message);
}

static void take_start(struct run *run, const json_t *event)
{
    struct job_progress *progress = &run->job->progress;
    progress->steps = member_count(event, "steps");
    progress->steps_done = progress->checkpoint_step = member_count(event, "steps_done");
    progress->step_seconds = member_number(event, "predicted_step_seconds");
    progress->energy_is_measured = strcmp(member_text(event, "energy"), "measured") == 0;
    run->step_joules = member_number(event, "predicted_joules");
}

static void take_writes(struct run *run, const json_t *event)
{
    run->job->progress.written_bytes =
        run->earlier_written_bytes + member_count(event, "written_bytes");
}

static void take_step(struct run *run, const json_t *event)
{
    struct job_progress *progress = &run->job->progress;
    progress->steps_done = member_count(event, "step");
    progress->loss = member_number(event, "loss");
    take_writes(run, event);
    progress->joules = (isnan(progress->joules) ? 0 : progress->joules) + run->step_joules;
    run->rss_bytes = member_count(event, "rss_bytes");

    double seconds = member_number(event, "seconds"), before = progress->step_seconds;
    run->timed_steps = MIN(run->timed_steps + 1, STEP_TIME_WINDOW);
    progress->step_seconds =
        isnan(before) ? seconds : before + (seconds - before) / run->timed_steps;
}

static void take_checkpoint(struct run *run, const json_t *event)
{
    struct job *job = run->job;
    if (member_count(event, "step") > job->progress.checkpoint_step)
        job->crashes = 0;
    job->progress.checkpoint_step = member_count(event, "step");
    save(job);
}

static void take_budget(struct run *run, const json_t *event)
{
    run->budget_bytes = member_count(event, "budget_bytes");
    run->timed_steps = 0;
    if (!run->requested_bytes || strcmp(member_text(event, "reason"), "control") != 0)
        return;
    if (json_object_get(event, "refused")) {
        error_set(&run->refusal, EBB_NO_PLAN, "%s", member_text(event, "refused"));
    } else {
        run->job->budget_bytes = run->granted_bytes = run->requested_bytes;
        save(run->job);
    }
    run->requested_bytes = 0;
}

static void take_pause(struct run *run, const json_t *event)
{
    snprintf(run->hold, sizeof run->hold, "%s", member_text(event, "reason"));
    print_line(stderr, "job %llu (%s): %s%s", (unsigned long long)run->job->id, run->job->name,
               *run->hold ? "waits: " : "goes on", run->hold);
}

static void take_done(struct run *run, const json_t *event)
{
    json_decref(run->done);
    run->done = json_deep_copy(event);
    if (run->job->stage == STAGE_TRAIN) /* the last checkpoint comes after the last step */
        take_writes(run, event);
}

static bool take_event(struct run *run, const json_t *event)
{
    static const struct {
        const char *name;
        void (*take)(struct run *run, const json_t *event);
    } kinds[] = {{"step", take_step},     {"start", take_start},  {"checkpoint", take_checkpoint},
                 {"budget", take_budget}, {"paused", take_pause}, {"resumed", take_pause},
                 {"done", take_done}};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strcmp(member_text(event, "event"), kinds[i].name) == 0) {
            kinds[i].take(run, event);
            /*
             * No client waits for a step, so it does not count as a change. A small model makes
             * thousands a second.
             */
            run->daemon->changed |= kinds[i].take != take_step;
            run->daemon->metrics_are_stale = true;
        }
    }
    return json_is_object(event);
}

void run_take_line(struct child *child, const char *line, bool is_output)
{
    static const char failure_start[] = "ebbtrain: ";
    struct run *run = (struct run *)child;
    run->heard_seconds = clock_seconds();
    bool is_hook = run->job->stage == STAGE_HOOK;
    json_t *event = is_output && !is_hook ? json_loads(line, 0, NULL) : NULL;
    bool was_event = take_event(run, event);
    json_decref(event);
    if (was_event)
        return;
    if (strncmp(line, failure_start, strlen(failure_start)) == 0)
        snprintf(run->failure, sizeof run->failure, "%s", line + strlen(failure_start));
    job_log(run->job, line);
    run->daemon->changed = true;
}

/* ---- Stuck children ---- */

static int on_silence(sd_event_source *source, uint64_t now, void *context);

static void look_again(struct run *run, double seconds)
{
    loop_set_timer(&run->daemon->loop, &run->stuck_timer, seconds, on_silence, run);
}

/* A silent child is not stuck if it is waiting for the board to cool, or for a busy core. */
static int on_silence(sd_event_source *source, uint64_t now, void *context)
{
    (void)source, (void)now;
    struct run *run = context;
    if (run->is_stuck) {
        job_report(run->job, "it cannot be killed; the storage may have failed");
        run->daemon->has_unkillable = true;
        return 0;
    }
    double period = run->daemon->config.stuck_seconds;
    double limit = fmax(period, STUCK_AFTER_STEPS * run->job->progress.step_seconds);
    double starved = child_starved_seconds(&run->child);
    if ((*run->hold && !run->was_asked_to_stop) || starved - run->starved_seconds > period / 4)
        run->heard_seconds = clock_seconds();
    run->starved_seconds = starved;

    double silent = clock_seconds() - run->heard_seconds;
    if (silent < limit) {
        look_again(run, period / 2);
        return 0;
    }
    job_report(run->job, "stuck: silent for %s", format_seconds(silent).text);
    run->is_stuck = true;
    child_signal(&run->child, SIGKILL);
    look_again(run, SECONDS_TO_DIE);
    return 0;
}

void run_watch(struct run *run)
{
    run->heard_seconds = clock_seconds();
    look_again(run, run->daemon->config.stuck_seconds / 2);
}
