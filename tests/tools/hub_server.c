#include "tests/tools/hub_server.h"

#include "tests/tools/command.h"
#include "tests/tools/files.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct hub hub;

static struct served {
    char name[64], checksum[65];
    char *contents;
    size_t bytes;
    bool is_weights;
} files[16];
static atomic_size_t file_count;
static atomic_int open_clients;

static struct port {
    int socket, number;
} ports[2];

static void send_head(int client, int status, size_t bytes)
{
    dprintf(client, "HTTP/1.1 %d -\r\nConnection: close\r\nContent-Length: %zu\r\n", status, bytes);
}

static void send_listing(int client)
{
    char text[2048] = "[", *end = text + 1;
    for (size_t i = 0; i < file_count; i++)
        end += snprintf(end, 120, "%s{\"path\":\"%.63s\",\"size\":%zu}", i ? "," : "",
                        files[i].name, files[i].bytes);
    send_head(client, 200, strlen(text) + 1);
    dprintf(client, "\r\n%s]", text);
}

static void send_body(int client, const struct served *file, size_t start)
{
    size_t bytes = file->bytes - start, half = bytes / 2;
    bool is_cut = file->is_weights && hub.cuts > 0;
    hub.cuts -= is_cut;
    hub.weight_bytes += !file->is_weights ? 0 : is_cut ? half : bytes;
    send(client, file->contents + start, half, 0);
    while (file->is_weights && hub.stalls)
        usleep(2000);
    if (is_cut)
        return;
    send(client, file->contents + start + half, bytes - half - 1, 0);
    char last = (char)(file->contents[file->bytes - 1] ^ (file->is_weights && hub.corrupts));
    send(client, &last, 1, 0);
}

static void send_file(int client, const struct served *file, const char *request, bool is_second)
{
    const char *range = hub.ignores_ranges ? NULL : strstr(request, "Range: bytes=");
    const char *etag = file->is_weights && hub.etag ? hub.etag : file->checksum;
    size_t start = range ? strtoul(range + strlen("Range: bytes="), NULL, 10) : 0;
    if (file->is_weights && hub.redirects && !is_second) {
        send_head(client, 302, 0);
        dprintf(client,
                "Location: http://127.0.0.1:%d/org/tiny/resolve/main/%s\r\nX-Repo-Commit: %s\r\n"
                "X-Linked-ETag: \"%s\"\r\nX-Linked-Size: %zu\r\n\r\n",
                ports[1].number, file->name, hub.commit, etag,
                hub.claimed_bytes ? hub.claimed_bytes : file->bytes);
        return;
    }
    hub.ranges += range != NULL;
    send_head(client, range ? 206 : 200, file->bytes - start);
    if (range)
        dprintf(client, "Content-Range: bytes %zu-%zu/%zu\r\n", start, file->bytes - 1,
                file->bytes);
    dprintf(client, "ETag: W/\"%s\"\r\nX-Repo-Commit: %s\r\n\r\n", etag, hub.commit);
    if (request[0] == 'G')
        send_body(client, file, start);
}

static void answer(int client, const char *request, bool is_second)
{
    char name[64] = "";
    hub.requests++;
    hub.elsewhere += is_second;
    hub.tokens[is_second] += strstr(request, "Authorization: Bearer secret\r") != NULL;
    if (hub.refusals > 0) {
        hub.refusals--;
        send_head(client, hub.status, 0);
        dprintf(client, "Retry-After: 0\r\nX-Error-Code: %s\r\n\r\n", hub.error_code);
        return;
    }
    if (strstr(request, " /api/models/org/tiny/tree/")) {
        send_listing(client);
        return;
    }
    bool is_ours = sscanf(request, "%*s /org/tiny/resolve/%*[^/]/%63s", name) == 1;
    for (size_t i = file_count; i-- > 0;) {
        if (strcmp(files[i].name, name) == 0) {
            send_file(client, &files[i], request, is_second);
            return;
        }
    }
    send_head(client, 404, 0);
    dprintf(client, "X-Error-Code: %s\r\nX-Repo-Commit: %s\r\n\r\n",
            is_ours ? "EntryNotFound" : "RepoNotFound", is_ours ? hub.commit : "");
}

static void *serve_client(void *context)
{
    struct port client = *(struct port *)context;
    free(context);
    char request[4096] = "";
    for (size_t length = 0; !strstr(request, "\r\n\r\n");) {
        ssize_t got = read(client.socket, request + length, sizeof request - 1 - length);
        if (got <= 0)
            break;
        length += (size_t)got;
    }
    answer(client.socket, request, client.number == ports[1].number);
    close(client.socket);
    open_clients--;
    return NULL;
}

static void *serve(void *context)
{
    const struct port *port = context;
    for (int socket; (socket = accept4(port->socket, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        pthread_t thread;
        struct port *client = malloc(sizeof *client);
        if (!client)
            abort();
        *client = (struct port){socket, port->number};
        open_clients++;
        if (pthread_create(&thread, NULL, serve_client, client) || pthread_detach(thread))
            abort();
    }
    return NULL;
}

static void listen_on(struct port *port)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    pthread_t thread;
    port->socket = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    REQUIRE(!bind(port->socket, (struct sockaddr *)&address, sizeof address) &&
            !listen(port->socket, 8) &&
            !getsockname(port->socket, (struct sockaddr *)&address, &(socklen_t){sizeof address}));
    port->number = ntohs(address.sin_port);
    REQUIRE(!pthread_create(&thread, NULL, serve, port) && !pthread_detach(thread));
}

void hub_reset(void)
{
    static const char *const unset[] = {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE",
                                        "HF_TOKEN", "HF_TOKEN_PATH"};
    char endpoint[64];
    enter_test_folder();
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(ports); i++)
        if (!ports[i].number)
            listen_on(&ports[i]);
    for (size_t i = 0; i < COUNT_OF(unset); i++)
        unsetenv(unset[i]);
    snprintf(endpoint, sizeof endpoint, "http://127.0.0.1:%d/", ports[0].number);
    setenv("HF_ENDPOINT", endpoint, 1);
    setenv("HF_HOME", "home", 1);
    setenv("no_proxy", "*", 1);
    launch_finish(launch_start(&(struct launch){"rm", .is_system = true}, "-rf home"));
    /* A thread may still be sending a file to a client that has left. */
    for (hub.stalls = false; open_clients > 0;)
        usleep(1000);
    while (file_count > 0)
        free(files[--file_count].contents);
    hub = (struct hub){.commit = FIRST_COMMIT, .error_code = ""};
}

/* The checksums come from coreutils, and so owe nothing to the code under test. */
const char *hub_publish(const char *name, const char *path)
{
    REQUIRE(file_count < COUNT_OF(files));
    struct served *file = &files[file_count];
    snprintf(file->name, sizeof file->name, "%s", name);
    file->contents = read_file(path, &file->bytes);
    file->is_weights = !strstr(name, ".json");
    FILE *summed = fopen("summed", "wb");
    REQUIRE(summed);
    if (!file->is_weights)
        fprintf(summed, "blob %zu%c", file->bytes, '\0');
    fwrite(file->contents, 1, file->bytes, summed);
    fclose(summed);
    const struct launch sum = {file->is_weights ? "sha256sum" : "sha1sum", .is_system = true};
    REQUIRE(sscanf(launch_finish(launch_start(&sum, "summed"))->out, "%64s", file->checksum) == 1);
    file_count++;
    return file->checksum;
}
