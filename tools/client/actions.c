/* The actions of `ebbtrain job`, and its command line. */
#include "options/table.h"
#include "tools/client/client.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* ---- Actions ---- */

/* Frees the reply. */
static ebb_status print_member(const struct call *call, json_t *reply, const char *key,
                               void (*show)(const json_t *value), ebb_error *error)
{
    json_t *value = json_object_get(reply, key);
    ebb_status status = call->json ? print_json(json_incref(value), error) : EBB_OK;
    if (!call->json && show)
        show(value);
    json_decref(reply);
    return status;
}

static void print_lines(const char *text)
{
    for (size_t length; *text; text += length + (text[length] == '\n')) {
        length = strcspn(text, "\n");
        print_line(stdout, "%.*s", (int)length, text);
    }
}

static ebb_status job_status(const struct call *call, ebb_error *error)
{
    json_t *reply;
    TRY(call_once(call, json_object(), &reply, error));
    return call->id ? print_member(call, reply, "job", show_job, error)
                    : print_member(call, reply, "daemon", show_daemon, error);
}

static ebb_status job_list(const struct call *call, ebb_error *error)
{
    ebb_status status = EBB_OK;
    uint64_t after = 0;
    for (bool more = true; more && status == EBB_OK;) {
        json_t *reply, *job;
        TRY(call_once(call, JSON_OBJECT({"after", json_count(after)}), &reply, error));
        if (!after && !call->json)
            show_list_title();
        size_t index;
        json_array_foreach (json_object_get(reply, "jobs"), index, job) {
            after = member_count(job, "id");
            if (!call->json)
                show_list_row(job);
            else if (status == EBB_OK)
                status = print_json(json_incref(job), error);
        }
        more = json_is_true(json_object_get(reply, "more"));
        json_decref(reply);
    }
    return status;
}

static ebb_status job_logs(const struct call *call, ebb_error *error)
{
    uint64_t offset = 0;
    for (bool more = true; more && !ferror(stdout);) {
        json_t *reply;
        TRY(call_patiently(
            call,
            JSON_OBJECT({"offset", json_count(offset)}, {"follow", json_boolean(call->follow)}),
            &reply, error));
        print_lines(member_text(reply, "text"));
        offset = member_count(reply, "offset");
        more = json_is_true(json_object_get(reply, "more")) ||
               (call->follow && !json_is_true(json_object_get(reply, "ended")));
        json_decref(reply);
    }
    return EBB_OK;
}

static ebb_status job_wait(const struct call *call, ebb_error *error)
{
    json_t *reply;
    TRY(call_patiently(call, json_object(), &reply, error));
    const json_t *job = json_object_get(reply, "job");
    uint64_t exit_status = member_count(job, "exit_status");
    ebb_status status = exit_status <= EBB_NO_PLAN ? (ebb_status)exit_status : EBB_FAILED;
    const char *message = member_text(job, "message");
    if (status != EBB_OK)
        error_set(error, status, "job %" PRIu64 " %s%s%s", call->id,
                  strcmp(member_text(job, "state"), "failed") == 0 ? "failed" : "was cancelled",
                  *message ? ": " : "", message);
    TRY(print_member(call, reply, "job", NULL, error));
    return status;
}

/* Runs the actions that only change a job. */
static ebb_status job_change(const struct call *call, ebb_error *error)
{
    json_t *request = json_object(), *reply;
    if (call->budget_bytes)
        request = JSON_WITH(request, {"budget_bytes", json_count(call->budget_bytes)});
    TRY(call_once(call, request, &reply, error));
    return print_member(call, reply, "job", NULL, error);
}

static ebb_status job_metrics(const struct call *call, ebb_error *error)
{
    json_t *reply;
    TRY(call_once(call, json_object(), &reply, error));
    print_lines(member_text(reply, "text"));
    json_decref(reply);
    return EBB_OK;
}

/* An action takes the flags, and needs the operands, that its `usage` shows. */
static const struct action {
    const char *name, *usage, *summary;
    ebb_status (*run)(const struct call *call, ebb_error *error);
} actions[] = {
    {"submit", "[--name TEXT] [--json] -- MODEL FLAGS", "queue `train MODEL FLAGS`; print its id",
     job_submit},
    {"list", "[--json]", "a line for each job", job_list},
    {"status", "[ID] [--json]", "of a job, or of the daemon", job_status},
    {"logs", "ID [--follow]", "what the job has printed", job_logs},
    {"wait", "ID [--json]", "until it ends; exit with its status", job_wait},
    {"fetch", "ID [--out DIR]", "its results (default: ./ebbtrain-runs/job-ID)", job_fetch},
    {"pause", "ID [--json]", "save a checkpoint, and give its RAM back", job_change},
    {"resume", "ID [--json]", "queue a paused or failed job again", job_change},
    {"set", "ID --budget SIZE [--json]", "change its budget, even while it runs", job_change},
    {"cancel", "ID [--json]", "stop it for good", job_change},
    {"remove", "ID", "forget an ended job, and free its disk", job_change},
    {"metrics", "", "in Prometheus' text format", job_metrics},
};

/* ---- The command line ---- */

static ebb_status print_help(void)
{
    puts("ebbtrain job ACTION [--socket PATH] ...\n  train in the background, through ebbtraind\n");
    for (size_t i = 0; i < COUNT_OF(actions); i++)
        printf("  %-7s %-38s %s\n", actions[i].name, actions[i].usage, actions[i].summary);
    puts("\nThe socket is $EBBTRAIN_SOCKET, or else " DEFAULT_SOCKET ".");
    return EBB_OK;
}

static ebb_status store_flag(struct call *call, const char *name, const char *value,
                             ebb_error *error)
{
    call->socket = strcmp(name, "--socket") == 0 ? value : call->socket;
    call->name = strcmp(name, "--name") == 0 ? value : call->name;
    call->out = strcmp(name, "--out") == 0 ? value : call->out;
    call->json |= strcmp(name, "--json") == 0;
    call->follow |= strcmp(name, "--follow") == 0;
    if (strcmp(name, "--budget") != 0 || as_size(NULL, value, &call->budget_bytes, error) == EBB_OK)
        return EBB_OK;
    error_prefix(error, "--budget %s", value);
    return EBB_INVALID;
}

/* Takes the flag at **cursor, and moves the cursor onto its value if that is a word of its own. */
static ebb_status parse_flag(char ***cursor, const struct action *action, struct call *call,
                             ebb_error *error)
{
    const char *word = **cursor;
    size_t length = strcspn(word, "=");
    char name[16];
    snprintf(name, sizeof name, "%.*s", (int)MIN(length, sizeof name - 1), word);
    const char *shown =
        strcmp(name, "--socket") == 0 ? "--socket PATH" : strstr(action->usage, name);
    if (length < 3 || name[1] != '-' || !shown || strcspn(shown, " ]") != length)
        return fail(error, EBB_INVALID, "%.*s is not a flag of: ebbtrain job %s %s", (int)length,
                    word, action->name, action->usage);
    bool has_value = shown[length] == ' ';
    const char *value = word[length] ? word + length + 1 : NULL;
    if (has_value && !value && (*cursor)[1] && strncmp((*cursor)[1], "--", 2) != 0)
        value = *++*cursor;
    if (has_value ? !value || !*value : value != NULL)
        return fail(error, EBB_INVALID, "%s %s value", name, has_value ? "needs a" : "takes no");
    return store_flag(call, name, value, error);
}

static ebb_status parse_id(const char *word, const struct action *action, struct call *call,
                           ebb_error *error)
{
    static const struct flag limits = {.least = 1, .most = INT64_MAX};
    if (call->id || !strstr(action->usage, "ID"))
        return fail(error, EBB_INVALID, "unexpected argument %s: ebbtrain job %s %s", word,
                    action->name, action->usage);
    if (as_count(&limits, word, &call->id, error) != EBB_OK)
        return fail(error, EBB_INVALID, "%s is not a job's id; `ebbtrain job list` has them", word);
    return EBB_OK;
}

static ebb_status parse_call(char **words, const struct action *action, struct call *call,
                             ebb_error *error)
{
    const char *socket = getenv("EBBTRAIN_SOCKET");
    *call = (struct call){action->name, socket && *socket ? socket : DEFAULT_SOCKET};
    for (; *words; words++) {
        bool is_end = strcmp(*words, "--") == 0;
        if (action->run == job_submit && (is_end || **words != '-')) {
            call->train_words = words + is_end;
            return EBB_OK;
        }
        TRY(**words == '-' ? parse_flag(&words, action, call, error)
                           : parse_id(*words, action, call, error));
    }
    if (action->run == job_submit || (strncmp(action->usage, "ID", 2) == 0 && !call->id) ||
        (strstr(action->usage, "--budget") && !call->budget_bytes))
        return fail(error, EBB_INVALID, "usage: ebbtrain job %s %s", action->name, action->usage);
    return EBB_OK;
}

ebb_status command_job(char **words, bool help, ebb_error *error)
{
    for (char **word = words; *word && strcmp(*word, "--") != 0; word++)
        help |= strcmp(*word, "--help") == 0 || strcmp(*word, "-h") == 0;
    if (help)
        return print_help();
    error_set(error, EBB_INVALID, "job is followed by one of");
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        if (*words && strcmp(*words, actions[i].name) == 0) {
            struct call call;
            TRY(parse_call(words + 1, &actions[i], &call, error));
            return actions[i].run(&call, error);
        }
        error_append(error, "%s %s", i ? "," : "", actions[i].name);
    }
    return EBB_INVALID;
}
