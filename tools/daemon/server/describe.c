#include "tools/daemon/server/describe.h"

#include "tools/daemon/jobs/run.h"
#include "tools/daemon/jobs/runner.h"
#include "tools/daemon/standing/standing.h"
#include "tools/service/wire.h"

#include <math.h>

/* A job is shown as running for as long as it holds RAM, even after it is paused or cancelled. */
enum { SHOWN_RUNNING = JOB_CANCELLED + 1, SHOWN_COUNT };

static int shown_state(const struct job *job)
{
    return job_is_active(job) ? SHOWN_RUNNING : (int)job->state;
}

static const char *state_name(int shown)
{
    return shown == SHOWN_RUNNING ? "running" : job_state_names[shown];
}

static json_t *count_or_null(uint64_t count)
{
    return count ? json_count(count) : json_null();
}

static json_t *with_progress(json_t *object, const struct job *job)
{
    const struct job_progress *progress = &job->progress;
    double steps_left = (double)(progress->steps - MIN(progress->steps, progress->steps_done));
    const char *energy = progress->energy_is_measured ? "measured" : "modelled";
    return JSON_WITH(object, {"steps", count_or_null(progress->steps)},
                     {"steps_done", json_count(progress->steps_done)},
                     {"checkpoint_step", json_count(progress->checkpoint_step)},
                     {"loss", json_number(progress->loss)},
                     {"step_seconds", json_number(progress->step_seconds)},
                     {"seconds_left",
                      json_number(job_has_ended(job) ? NAN : steps_left * progress->step_seconds)},
                     {"written_bytes", json_count(progress->written_bytes)},
                     {"joules", json_number(progress->joules)},
                     {"energy", json_text(isnan(progress->joules) ? NULL : energy)});
}

static const char *awaited_by(const struct daemon *daemon, const struct job *job)
{
    if (job->run)
        return *job->run->hold ? job->run->hold : NULL;
    return daemon->awaits_room && shown_state(job) == JOB_QUEUED ? "disk-space" : NULL;
}

json_t *describe_job(const struct daemon *daemon, const struct job *job, bool with_message)
{
    const struct run *run = job->run;
    bool is_over = job_has_ended(job) && !run;
    json_t *object = JSON_OBJECT(
        {"id", json_count(job->id)}, {"name", json_text(job->name)},
        {"owner", json_count(job->owner)}, {"standing", json_boolean(job->is_standing)},
        {"state", json_string(state_name(shown_state(job)))},
        {"stage", json_string(job_stage_names[job->stage])},
        {"waiting_for", json_text(awaited_by(daemon, job))},
        {"pid", count_or_null(run ? (uint64_t)run->child.pid : 0)},
        {"rss_bytes", json_count(run ? run->rss_bytes : 0)},
        {"budget_bytes", json_count(run ? run->budget_bytes : runner_budget_of(daemon, job))},
        {"submitted_at", json_count(job->submitted_at)}, {"ended_at", count_or_null(job->ended_at)},
        {"exit_status", is_over ? json_integer(job->exit_status) : json_null()},
        {"message", json_text(with_message ? job->message : NULL)});
    if (job->is_standing)
        object = JSON_WITH(object, {"new_score", json_number(job->new_score)},
                           {"deployed_score", json_number(job->deployed_score)},
                           {"promoted", json_boolean(job->stage == STAGE_HOOK)});
    return with_progress(object, job);
}

static json_t *describe_standing(const struct standing *standing)
{
    const struct job *job = standing_job(standing);
    return JSON_OBJECT(
        {"name", json_text(standing->config->name)}, {"job", count_or_null(job ? job->id : 0)},
        {"new_files", json_count(standing->new_files)},
        {"promoted", json_count(standing->promoted)}, {"refused", json_count(standing->refused)},
        {"failed", json_count(standing->failed)});
}

json_t *describe_daemon(const struct daemon *daemon)
{
    uint64_t in_state[SHOWN_COUNT] = {0};
    json_t *running = json_array(), *standing = json_array(), *counts = json_object();
    FOR_EACH (job, &daemon->queue.jobs) {
        in_state[shown_state(*job)]++;
        if (job_is_active(*job))
            running = json_appended(running, describe_job(daemon, *job, false));
    }
    for (int state = 0; state < SHOWN_COUNT; state++)
        counts = JSON_WITH(counts, {state_name(state), json_count(in_state[state])});
    FOR_EACH (item, &daemon->standing)
        standing = json_appended(standing, describe_standing(*item));
    return JSON_OBJECT({"release", json_string(EBB_VERSION)},
                       {"budget_bytes", json_count(daemon->config.budget_bytes)},
                       {"granted_bytes", json_count(runner_granted_bytes(daemon))},
                       {"restarts", json_count(daemon->restarts)},
                       {"refused_requests", json_count(daemon->refused_requests)},
                       {"counts", counts}, {"running", running}, {"standing", standing});
}
