/* The operations of the protocol, and who may ask for each. */
#include "tools/daemon/jobs/log.h"
#include "tools/daemon/jobs/run.h"
#include "tools/daemon/jobs/runner.h"
#include "tools/daemon/server/describe.h"
#include "tools/daemon/server/server.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define JOBS_IN_A_PAGE 100

enum subject { NO_JOB, JOB_IF_GIVEN, ANY_JOB, OWN_JOB };

struct operation {
    const char *name;
    enum subject subject;
    /* Each of these may be NULL. An operation with no answer hands the client to a task. */
    ebb_status (*act)(struct client *client, struct job *job, ebb_error *error);
    bool (*must_wait)(const struct client *client, const struct job *job);
    ebb_status (*answer)(struct client *client, struct job *job, json_t **reply, ebb_error *error);
};

/* Whether the user may read the job's log and results, and control it. */
static bool may_control(uid_t user, const struct job *job)
{
    return user == job->owner || user == 0 || user == geteuid();
}

/* ---- Acts ---- */

static ebb_status act_pause(struct client *client, struct job *job, ebb_error *error)
{
    return runner_pause(client->daemon, job, error);
}

static ebb_status act_resume(struct client *client, struct job *job, ebb_error *error)
{
    return runner_resume(client->daemon, job, error);
}

static ebb_status act_cancel(struct client *client, struct job *job, ebb_error *error)
{
    return runner_cancel(client->daemon, job, error);
}

static ebb_status act_set(struct client *client, struct job *job, ebb_error *error)
{
    uint64_t bytes = member_count(client->request, "budget_bytes");
    if (!bytes)
        return fail(error, EBB_INVALID, "set needs \"budget_bytes\", a whole number above zero");
    return runner_set_budget(client->daemon, job, bytes, error);
}

/* ---- Waits ---- */

static bool has_not_ended(const struct client *client, const struct job *job)
{
    (void)client;
    return !job_has_ended(job) || job_is_active(job);
}

static bool is_stopping(const struct client *client, const struct job *job)
{
    (void)client;
    return job->run && job->state != JOB_QUEUED;
}

static bool is_replanning(const struct client *client, const struct job *job)
{
    (void)client;
    return job->run && job->run->requested_bytes;
}

static bool has_no_new_lines(const struct client *client, const struct job *job)
{
    return json_is_true(json_object_get(client->request, "follow")) && has_not_ended(client, job) &&
           member_count(client->request, "offset") >= job_log_bytes(job);
}

/* ---- Answers ---- */

static ebb_status answer_status(struct client *client, struct job *job, json_t **reply,
                                ebb_error *error)
{
    (void)error;
    const struct daemon *daemon = client->daemon;
    *reply = job ? JSON_OBJECT({"job", describe_job(daemon, job, may_control(client->user, job))})
                 : JSON_OBJECT({"daemon", describe_daemon(daemon)});
    return EBB_OK;
}

static ebb_status answer_set(struct client *client, struct job *job, json_t **reply,
                             ebb_error *error)
{
    if (job->run && job->run->refusal.status != EBB_OK)
        return fail(error, EBB_NO_PLAN, "the budget stays as it was: %s",
                    job->run->refusal.message);
    return answer_status(client, job, reply, error);
}

/*
 * Answers one page at a time, so that a long queue neither delays other clients nor takes much RAM.
 */
static ebb_status answer_list(struct client *client, struct job *none, json_t **reply,
                              ebb_error *error)
{
    (void)none, (void)error;
    const struct queue *queue = &client->daemon->queue;
    size_t first = queue_position(queue, member_count(client->request, "after") + 1);
    size_t end = MIN(queue->jobs.count, first + JOBS_IN_A_PAGE);
    json_t *jobs = json_array();
    for (size_t i = first; i < end; i++) {
        const struct job *job = queue->jobs.items[i];
        jobs =
            json_appended(jobs, describe_job(client->daemon, job, may_control(client->user, job)));
    }
    *reply = JSON_OBJECT({"jobs", jobs}, {"more", json_boolean(end < queue->jobs.count)});
    return EBB_OK;
}

static ebb_status answer_logs(struct client *client, struct job *job, json_t **reply,
                              ebb_error *error)
{
    (void)error;
    uint64_t offset = member_count(client->request, "offset");
    json_t *text = job_log_read(job, &offset);
    *reply = JSON_OBJECT({"text", text}, {"offset", json_count(offset)},
                         {"more", json_boolean(offset < job_log_bytes(job))},
                         {"ended", json_boolean(!has_not_ended(client, job))});
    return EBB_OK;
}

static ebb_status answer_metrics(struct client *client, struct job *none, json_t **reply,
                                 ebb_error *error)
{
    (void)none;
    char *text = metrics_text(client->daemon);
    if (!text)
        return fail_memory(error);
    *reply = JSON_OBJECT({"text", json_string(text)});
    free(text);
    return EBB_OK;
}

static ebb_status answer_remove(struct client *client, struct job *job, json_t **reply,
                                ebb_error *error)
{
    struct daemon *daemon = client->daemon;
    if (has_not_ended(client, job))
        return fail(error, EBB_INVALID, "job %" PRIu64 " has not ended; cancel it first", job->id);
    FOR_EACH (other, &daemon->clients)
        if ((*other)->phase == CLIENT_TRANSFERRING && (*other)->operation->subject != NO_JOB &&
            member_count((*other)->request, "id") == job->id)
            return fail(error, EBB_FAILED, "job %" PRIu64 " is being fetched", job->id);
    daemon->changed = true;
    TRY(queue_remove(&daemon->queue, job, error));
    *reply = json_object();
    return EBB_OK;
}

static const struct operation operations[] = {
    {"submit", NO_JOB, transfer_submit},
    {"list", NO_JOB, .answer = answer_list},
    {"status", JOB_IF_GIVEN, .answer = answer_status},
    {"logs", OWN_JOB, NULL, has_no_new_lines, answer_logs},
    {"wait", ANY_JOB, NULL, has_not_ended, answer_status},
    {"fetch", OWN_JOB, transfer_fetch},
    {"pause", OWN_JOB, act_pause, is_stopping, answer_status},
    {"resume", OWN_JOB, act_resume, NULL, answer_status},
    {"set", OWN_JOB, act_set, is_replanning, answer_set},
    {"cancel", OWN_JOB, act_cancel, is_stopping, answer_status},
    {"remove", OWN_JOB, .answer = answer_remove},
    {"metrics", NO_JOB, .answer = answer_metrics},
};

/* ---- Dispatch ---- */

static ebb_status find_operation(struct client *client, ebb_error *error)
{
    if (member_count(client->request, "version") != PROTOCOL_VERSION)
        return fail(error, EBB_INVALID, "this daemon speaks only \"version\": %d of the protocol",
                    PROTOCOL_VERSION);
    const char *name = member_text(client->request, "op");
    error_set(error, EBB_INVALID, "unknown \"op\" '%.40s'; there are", name);
    for (size_t i = 0; i < COUNT_OF(operations); i++) {
        if (strcmp(operations[i].name, name) == 0) {
            client->operation = &operations[i];
            return EBB_OK;
        }
        error_append(error, "%s %s", i ? "," : "", operations[i].name);
    }
    return EBB_INVALID;
}

/* Looks the job up at each retry, since it can be removed while a client waits. */
static ebb_status find_job(const struct client *client, struct job **job, ebb_error *error)
{
    const struct operation *operation = client->operation;
    *job = NULL;
    if (operation->subject == NO_JOB ||
        (operation->subject == JOB_IF_GIVEN && !json_object_get(client->request, "id")))
        return EBB_OK;
    uint64_t id = member_count(client->request, "id");
    if (!id)
        return fail(error, EBB_INVALID, "%s needs \"id\", a job's number", operation->name);
    if (!(*job = queue_find(&client->daemon->queue, id)))
        return fail(error, EBB_INVALID, "there is no job %" PRIu64, id);
    if (operation->subject == OWN_JOB && !may_control(client->user, *job))
        return fail(error, EBB_INVALID,
                    "job %" PRIu64 " is another user's, and %s is for its owner", id,
                    operation->name);
    return EBB_OK;
}

void request_retry(struct client *client)
{
    const struct operation *operation = client->operation;
    ebb_error error;
    struct job *job;
    json_t *reply = NULL;
    ebb_status status = find_job(client, &job, &error);
    if (status == EBB_OK && operation->must_wait && operation->must_wait(client, job)) {
        client_keep_waiting(client);
        return;
    }
    if (status == EBB_OK)
        status = operation->answer(client, job, &reply, &error);
    if (status == EBB_OK)
        client_answer(client, reply);
    else
        client_refuse(client, &error);
}

static ebb_status act(struct client *client, bool *is_lent, ebb_error *error)
{
    TRY(find_operation(client, error));
    struct job *job;
    TRY(find_job(client, &job, error));
    *is_lent = !client->operation->answer;
    return client->operation->act ? client->operation->act(client, job, error) : EBB_OK;
}

void request_start(struct client *client)
{
    ebb_error error;
    bool is_lent = false;
    if (act(client, &is_lent, &error) != EBB_OK)
        client_refuse(client, &error);
    else if (!is_lent)
        request_retry(client);
}
