#include "model/formats/hub/download/client.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/libraries.h"
#include "base/sizes.h"

#include <ctype.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdatomic.h>
#include <string.h>

#define DEFAULT_ENDPOINT "https://huggingface.co"

/* Covers the process with libcurl, TLS and the system's certificates, and pages of 16 KiB. */
#define DOWNLOAD_BUDGET_BYTES (28 * MIB)

#define MOST_FAILURES 6
#define FIRST_WAIT_SECONDS 0.25
#define LONGEST_WAIT_SECONDS 300
#define MOST_LISTING_BYTES MIB

/* ---- The session ---- */

static bool is_offline(void)
{
    const char *value = hub_variable("HF_HUB_OFFLINE");
    return value && (!strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") ||
                     !strcasecmp(value, "true"));
}

static ebb_status read_token(struct client *client, ebb_error *error)
{
    char text[sizeof client->token] = "";
    const char *given = hub_variable("HF_TOKEN"), *path = hub_variable("HF_TOKEN_PATH");
    struct file file;
    if (!given && !file_open(path ? path : hub_home_path("token").text, &file, NULL)) {
        ebb_status status = file_read(&file, 0, text, MIN(file.bytes, sizeof text - 1), error);
        file_close(&file);
        TRY(status);
    }
    const char *token = given ? given : text, *blanks = " \t\r\n";
    token += strspn(token, blanks);
    size_t length = strcspn(token, blanks);
    if (length >= sizeof text - 1 || token[length + strspn(token + length, blanks)])
        return fail(error, EBB_INVALID, "%s holds more than a token",
                    given ? "HF_TOKEN" : "the hub's token file");
    memcpy(client->token, token, length);
    return EBB_OK;
}

ebb_status client_open(struct client *client, ebb_error *error)
{
    if (is_offline())
        return fail(error, EBB_INVALID, "HF_HUB_OFFLINE is set, so it cannot be downloaded to %s",
                    client->repository->root);
    uint64_t budget_bytes = client->request->budget_bytes;
    if (budget_bytes && budget_bytes < DOWNLOAD_BUDGET_BYTES)
        return fail(error, EBB_NO_PLAN,
                    "downloading it needs up to %" PRIu64 " MiB. Run `ebbtrain pull` for it first, "
                    "or try --budget %" PRIu64 "M",
                    DOWNLOAD_BUDGET_BYTES / MIB, DOWNLOAD_BUDGET_BYTES / MIB);
    const char *endpoint = hub_variable("HF_ENDPOINT");
    snprintf(client->endpoint, sizeof client->endpoint, "%s",
             endpoint ? endpoint : DEFAULT_ENDPOINT);
    for (size_t end = strlen(client->endpoint); end && client->endpoint[end - 1] == '/';)
        client->endpoint[--end] = '\0';
    TRY(read_token(client, error));

    /* It remains loaded, since a thread of libcurl's may still be looking up a host. */
    static atomic_size_t earlier_libraries;
    atomic_compare_exchange_strong(&earlier_libraries, &(size_t){0}, count_libraries());
    client->earlier_libraries = earlier_libraries;
    void *module = dlopen(HTTP_MODULE, RTLD_NOW | RTLD_LOCAL);
    client->http = module ? dlsym(module, HTTP_SYMBOL) : NULL;
    if (!client->http)
        return fail(error, EBB_INVALID,
                    "downloading needs libcurl: install libcurl4-openssl-dev and libssl-dev, and "
                    "build again (%s)",
                    dlerror());
    release_library_pages(client->earlier_libraries);
    client->session = client->http->open();
    return client->session ? EBB_OK : fail_memory(error);
}

void client_close(struct client *client)
{
    if (!client->session)
        return;
    client->http->close(client->session);
    client->session = NULL;
    malloc_trim(0);
    release_library_pages(client->earlier_libraries);
}

void client_note(const struct client *client, const char *format, ...)
{
    ebb_error line;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&line, EBB_OK, format, arguments);
    va_end(arguments);
    if (client->request->note)
        client->request->note(client->request->context, line.message);
}

bool client_goes_on(const struct client *client)
{
    const struct hub_request *request = client->request;
    return !request->is_cancelled || !request->is_cancelled(request->context);
}

ebb_status client_sleep(const struct client *client, double seconds, ebb_error *error)
{
    for (double end = clock_seconds() + seconds; client_goes_on(client);) {
        if (clock_seconds() >= end)
            return EBB_OK;
        struct timespec pause = clock_timespec(0.05);
        nanosleep(&pause, NULL);
    }
    return fail(error, EBB_CANCELLED, "interrupted. The next try goes on from what has arrived");
}

/* ---- Failures ---- */

static ebb_status explain(const struct client *client, const struct http_reply *reply,
                          ebb_error *error)
{
    const char *id = client->repository->id;
    if (strcmp(reply->error_code, "GatedRepo") == 0)
        return fail(error, EBB_INVALID, "it is gated. Accept its terms at %s/%s, and %s",
                    client->endpoint, id,
                    *client->token ? "check that your token is that account's and may read it"
                                   : "set HF_TOKEN to a token of that account");
    if (reply->status == 401 || reply->status == 403 || reply->status == 404)
        return fail(error, EBB_INVALID,
                    "%s has no such model, or it is private (HTTP %ld). Check the spelling, and %s",
                    client->endpoint, reply->status,
                    *client->token ? "that your token is valid and may read it"
                                   : "for a private one set HF_TOKEN");
    if (reply->status == 429)
        return fail(error, EBB_FAILED, "%s has had too many requests (HTTP 429). Try again later%s",
                    client->endpoint, *client->token ? "" : ", or set HF_TOKEN");
    return fail(error, EBB_FAILED, "%s answers HTTP %ld", client->endpoint, reply->status);
}

ebb_status client_recover(const struct client *client, enum http_outcome outcome,
                          const struct http_reply *reply, int *failures, ebb_error *error)
{
    TRY(client_sleep(client, 0, error));
    bool is_busy = outcome == HTTP_ANSWERED && (reply->status == 429 || reply->status >= 500);
    double seconds = is_busy && reply->retry_seconds >= 0 ? (double)reply->retry_seconds
                                                          : FIRST_WAIT_SECONDS * (1 << *failures);
    if ((!is_busy && outcome != HTTP_BROKEN) || ++*failures == MOST_FAILURES ||
        seconds > LONGEST_WAIT_SECONDS)
        return outcome == HTTP_ANSWERED ? explain(client, reply, error)
                                        : fail(error, EBB_FAILED, "cannot download from %s: %s",
                                               client->endpoint, reply->failure);
    if (seconds >= 2)
        client_note(client, "%s; trying again in %s", is_busy ? "the hub is busy" : reply->failure,
                    format_seconds(seconds).text);
    return client_sleep(client, seconds, error);
}

/* ---- Requests ---- */

static const char *revision_of(const struct client *client)
{
    return *client->repository->commit ? client->repository->commit : "main";
}

struct hub_path client_file_url(const struct client *client, const char *name)
{
    struct hub_path url;
    char *end = url.text + snprintf(url.text, sizeof url.text, "%s/%s/resolve/%s/",
                                    client->endpoint, client->repository->id, revision_of(client));
    for (const unsigned char *c = (const unsigned char *)name; *c; c++)
        end +=
            snprintf(end, 4, (*c < 128 && isalnum(*c)) || strchr("/._-", *c) ? "%c" : "%%%02X", *c);
    return url;
}

struct query {
    const struct client *client;
    char *body; /* of MOST_LISTING_BYTES; NULL asks for the headers alone */
    size_t bytes;
};

static bool query_goes_on(void *query)
{
    return client_goes_on(((struct query *)query)->client);
}

static bool gather(void *context, const struct http_reply *reply, const void *bytes, size_t count)
{
    (void)reply;
    struct query *query = context;
    if (count > MOST_LISTING_BYTES - query->bytes)
        return false;
    memcpy(query->body + query->bytes, bytes, count);
    query->bytes += count;
    return true;
}

/* A mirror may not say what it is that it lacks. */
static bool tells_of_no_file(const struct http_reply *reply)
{
    return reply->status == 404 &&
           (!*reply->error_code || strcmp(reply->error_code, "EntryNotFound") == 0);
}

static ebb_status ask(struct query *query, const char *url, struct http_reply *reply,
                      ebb_error *error)
{
    const struct client *client = query->client;
    const struct http_request request = {url, *client->token ? client->token : NULL,
                                         .receive = query->body ? gather : NULL,
                                         .goes_on = query_goes_on, .context = query};
    for (int failures = 0;;) {
        query->bytes = 0;
        enum http_outcome outcome = client->http->send(client->session, &request, reply);
        if (outcome == HTTP_ANSWERED && (reply->status < 400 || tells_of_no_file(reply)))
            return EBB_OK;
        TRY(client_recover(client, outcome, reply, &failures, error));
    }
}

ebb_status client_describe(struct client *client, const char *name, struct remote_file *file,
                           ebb_error *error)
{
    struct repository *repository = client->repository;
    *file = (struct remote_file){name};
    if (snapshot_is_known_to_lack(repository, name))
        return EBB_OK;
    struct http_reply reply;
    TRY(ask(&(struct query){client}, client_file_url(client, name).text, &reply, error));
    if (!*repository->commit && hub_is_hex(reply.commit, COMMIT_CHARS))
        memcpy(repository->commit, reply.commit, COMMIT_CHARS);
    if (reply.status == 404)
        return EBB_OK;
    const char *checksum = *reply.linked_etag ? reply.linked_etag : reply.etag;
    int64_t bytes = reply.linked_bytes >= 0 ? reply.linked_bytes : reply.bytes;
    const char *lacking = !*repository->commit                                     ? "commit"
                          : !hub_is_hex(checksum, 40) && !hub_is_hex(checksum, 64) ? "checksum"
                          : bytes < 0                                              ? "size"
                                                                                   : NULL;
    if (lacking)
        return fail(error, EBB_FAILED,
                    "%s gives no valid %s for %s. It is not a hub, or something in between answers "
                    "for it, such as a network's login page",
                    client->endpoint, lacking, name);
    *file = (struct remote_file){name, true, .bytes = (uint64_t)bytes};
    memcpy(file->checksum, checksum, strlen(checksum));
    return EBB_OK;
}

ebb_status client_list(struct client *client, json_t **files, ebb_error *error)
{
    struct hub_path url;
    snprintf(url.text, sizeof url.text, "%s/api/models/%s/tree/%s?recursive=true", client->endpoint,
             client->repository->id, revision_of(client));
    struct query query = {client, malloc(MOST_LISTING_BYTES)};
    struct http_reply reply;
    ebb_status status = query.body ? ask(&query, url.text, &reply, error) : fail_memory(error);
    *files = status == EBB_OK ? json_loadb(query.body, query.bytes, 0, NULL) : NULL;
    free(query.body);
    if (status != EBB_OK || json_is_array(*files))
        return status;
    json_decref(*files);
    *files = NULL;
    return fail(error, EBB_INVALID,
                "%s has no weights for it as safetensors, and no list of its files. Check the "
                "spelling; for a GGUF file, name the file too",
                client->endpoint);
}
