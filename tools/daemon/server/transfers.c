/* `submit` and `fetch`, whose files move on a task of their own. */
#include "tools/daemon/jobs/log.h"
#include "tools/daemon/jobs/runner.h"
#include "tools/daemon/server/server.h"
#include "tools/service/job_flags.h"
#include "tools/service/transfer.h"

#include <inttypes.h>
#include <string.h>

static ebb_status send_go_ahead(int socket, ebb_error *error)
{
    return wire_send(socket, JSON_OBJECT({"ok", json_true()}), error);
}

/* ---- submit ---- */

struct upload {
    struct task task;
    struct client *client;
    struct copy_rules rules;
    struct draft draft;
};

static ebb_status receive_job(struct task *task, ebb_error *error)
{
    const struct upload *upload = (struct upload *)task;
    const struct client *client = upload->client;
    TRY(draft_open(&upload->draft, json_object_get(client->request, "args"), error));
    TRY(send_go_ahead(client->socket, error));
    TRY(transfer_receive(client->socket, path_join(upload->draft.folder, "in").text, upload->rules,
                         error));
    return draft_seal(&upload->draft, error);
}

static void finish_upload(struct task *task)
{
    struct upload *upload = (struct upload *)task;
    struct daemon *daemon = upload->client->daemon;
    uint64_t id = 0;
    if (task->status == EBB_OK)
        task->status = draft_commit(&daemon->queue, &upload->draft, &id, &task->error);
    if (task->status == EBB_OK) {
        job_report(queue_find(&daemon->queue, id), "submitted by user %lu",
                   (unsigned long)upload->client->user);
        daemon->changed = true;
        client_answer(upload->client, JSON_OBJECT({"id", json_count(id)}));
    } else {
        client_refuse(upload->client, &task->error);
    }
    draft_close(&daemon->queue, &upload->draft);
    free(upload);
}

static ebb_status draft_job(const struct client *client, const struct arguments *arguments,
                            struct draft *draft, ebb_error *error)
{
    TRY(job_flags_confine(arguments, error));
    TRY(runner_check_budget(client->daemon, arguments->budget_bytes, error));
    const json_t *given = json_object_get(client->request, "name");
    if (json_is_null(given))
        given = NULL;
    if (given && (!json_string_length(given) || json_string_length(given) > MOST_JOB_NAME_BYTES))
        return fail(error, EBB_INVALID, "a job's name is text of 1 to %d bytes",
                    MOST_JOB_NAME_BYTES);
    const char *name = given ? json_string_value(given) : basename(arguments->model);
    TRY(draft_create(&client->daemon->queue, draft,
                     strlen(name) <= MOST_JOB_NAME_BYTES ? name : "job", client->user, error));
    draft->job->budget_bytes = arguments->budget_bytes;
    return EBB_OK;
}

ebb_status transfer_submit(struct client *client, struct job *none, ebb_error *error)
{
    (void)none;
    struct daemon *daemon = client->daemon;
    struct upload *upload = malloc(sizeof *upload);
    if (!upload)
        return fail_memory(error);
    *upload =
        (struct upload){{receive_job, finish_upload}, client, {daemon->config.keep_free_bytes}};
    struct arguments arguments;
    ebb_status status =
        job_flags_parse(json_object_get(client->request, "args"), &arguments, error);
    if (status == EBB_OK)
        status = draft_job(client, &arguments, &upload->draft, error);
    flags_free(&arguments);
    if (status != EBB_OK) {
        draft_close(&daemon->queue, &upload->draft);
        free(upload);
        return status;
    }
    client_lend(client);
    loop_start_task(&daemon->loop, &upload->task);
    return EBB_OK;
}

/* ---- fetch ---- */

struct download {
    struct task task;
    struct client *client;
    struct path folder;
};

static ebb_status send_results(struct task *task, ebb_error *error)
{
    const struct download *download = (struct download *)task;
    int socket = download->client->socket;
    TRY(send_go_ahead(socket, error));
    TRY(transfer_send(socket, download->folder.text, "", 0, error));
    return transfer_send_end(socket, error);
}

/* After a failure nothing more is sent, since the client would take it for the rest of a file. */
static void finish_download(struct task *task)
{
    if (task->status != EBB_OK)
        print_line(stderr, "fetch: %s", task->error.message);
    client_close(((struct download *)task)->client);
    free(task);
}

ebb_status transfer_fetch(struct client *client, struct job *job, ebb_error *error)
{
    bool is_trained =
        job->state == JOB_DONE || (job->state == JOB_FAILED && job->stage > STAGE_TRAIN);
    if (!is_trained)
        return fail(error, EBB_INVALID, "job %" PRIu64 " has no result: it is %s", job->id,
                    job_is_active(job) ? "running" : job_state_names[job->state]);
    struct download *download = malloc(sizeof *download);
    if (!download)
        return fail_memory(error);
    *download = (struct download){{send_results, finish_download}, client, job_path(job, "out")};
    client_lend(client);
    loop_start_task(&client->daemon->loop, &download->task);
    return EBB_OK;
}
