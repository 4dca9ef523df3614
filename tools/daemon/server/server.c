/* Connections: accepting them, reading a request and writing an answer, without ever blocking. */
#include "tools/daemon/server/server.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define MOST_CLIENTS 512
#define MOST_CLIENTS_OF_A_USER 256
#define TRANSFER_PATIENCE_SECONDS 60

void client_close(struct client *client)
{
    struct daemon *daemon = client->daemon;
    size_t at = 0;
    while (daemon->clients.items[at] != client)
        at++;
    memmove(daemon->clients.items + at, daemon->clients.items + at + 1,
            (--daemon->clients.count - at) * sizeof *daemon->clients.items);
    loop_drop(&client->source);
    loop_drop(&client->deadline);
    close(client->socket);
    free(client->line.bytes);
    json_decref(client->request);
    free(client->reply);
    free(client);
    sd_event_source_set_enabled(daemon->listener, SD_EVENT_ON);
}

static int on_deadline(sd_event_source *source, uint64_t now, void *context)
{
    (void)source, (void)now;
    struct client *client = context;
    ebb_error error;
    error_set(&error, EBB_INVALID, "no whole request came within %s",
              format_seconds(client->daemon->config.request_seconds).text);
    if (client->phase == CLIENT_SENDING)
        client_refuse(client, &error);
    else
        client_close(client);
    return 0;
}

static int on_socket(sd_event_source *source, int socket, uint32_t events, void *context);

/* A hang-up is reported whatever `events` is. May close the client. */
static void await(struct client *client, uint32_t events)
{
    struct daemon *daemon = client->daemon;
    loop_drop(&client->source);
    loop_drop(&client->deadline);
    if (sd_event_add_io(daemon->loop.events, &client->source, client->socket, events, on_socket,
                        client) < 0) {
        client_close(client);
        return;
    }
    if (events)
        loop_set_timer(&daemon->loop, &client->deadline, daemon->config.request_seconds,
                       on_deadline, client);
}

/* ---- Answers ---- */

/* False if some is left for later. */
static bool send_some(struct client *client)
{
    ssize_t sent = send(client->socket, client->reply + client->sent_bytes,
                        client->reply_bytes - client->sent_bytes, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0)
        return errno != EAGAIN;
    client->sent_bytes += (size_t)sent;
    return client->sent_bytes == client->reply_bytes;
}

void client_answer(struct client *client, json_t *reply)
{
    if (reply && !json_object_get(reply, "ok"))
        reply = JSON_WITH(reply, {"ok", json_true()});
    client->phase = CLIENT_ANSWERED;
    client->reply = wire_format(reply);
    client->reply_bytes = client->reply ? strlen(client->reply) : 0;
    if (!client->reply || send_some(client))
        client_close(client);
    else
        await(client, EPOLLOUT);
}

void client_refuse(struct client *client, const ebb_error *error)
{
    ebb_status status = error->status <= EBB_NO_PLAN ? error->status : EBB_FAILED;
    client->daemon->refused_requests++;
    client->daemon->metrics_are_stale = true;
    client_answer(client, JSON_OBJECT({"ok", json_false()}, {"status", json_integer(status)},
                                      {"error", json_text(error->message)}));
}

void client_keep_waiting(struct client *client)
{
    if (client->phase != CLIENT_WAITING) {
        client->phase = CLIENT_WAITING;
        await(client, 0);
    }
}

void client_lend(struct client *client)
{
    client->phase = CLIENT_TRANSFERRING;
    loop_drop(&client->source);
    loop_drop(&client->deadline);
    struct timeval patience = {.tv_sec = TRANSFER_PATIENCE_SECONDS};
    setsockopt(client->socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(client->socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    fcntl(client->socket, F_SETFL, 0);
}

/* Goes from the newest client to the oldest, since answering one removes it from the list. */
void server_answer_waiters(struct daemon *daemon)
{
    for (size_t i = daemon->clients.count; i-- > 0;)
        if (daemon->clients.items[i]->phase == CLIENT_WAITING)
            request_retry(daemon->clients.items[i]);
}

/* ---- Requests ---- */

/* Most requests are whole when the connection is accepted, and never need a place in the loop. */
static void read_request(struct client *client)
{
    ebb_error error;
    if (wire_read_some(client->socket, &client->line, MOST_REQUEST_BYTES, &client->request,
                       &error) != EBB_OK) {
        client_refuse(client, &error);
    } else if (client->request) {
        free(client->line.bytes);
        client->line = (struct partial_line){0};
        request_start(client);
    } else if (!client->source) {
        await(client, EPOLLIN);
    }
}

static int on_socket(sd_event_source *source, int socket, uint32_t events, void *context)
{
    (void)source, (void)socket, (void)events;
    struct client *client = context;
    if (client->phase == CLIENT_SENDING)
        read_request(client);
    else if (client->phase == CLIENT_WAITING || send_some(client))
        client_close(client);
    return 0;
}

/*
 * At a limit on connections, closes the oldest one that is still sending its request. False if that
 * is the new one.
 */
static bool admit(struct client *newest)
{
    const struct daemon *daemon = newest->daemon;
    size_t of_user = 0;
    FOR_EACH (client, &daemon->clients)
        of_user += (*client)->user == newest->user;
    bool user_is_over = of_user > MOST_CLIENTS_OF_A_USER;
    if (!user_is_over && daemon->clients.count <= MOST_CLIENTS)
        return true;
    struct client **oldest = daemon->clients.items;
    while ((*oldest)->phase != CLIENT_SENDING || (user_is_over && (*oldest)->user != newest->user))
        oldest++;
    bool is_admitted = *oldest != newest;
    ebb_error error;
    error_set(&error, EBB_FAILED, "the daemon takes %d connections at once, and %d of one user",
              MOST_CLIENTS, MOST_CLIENTS_OF_A_USER);
    client_refuse(*oldest, &error);
    return is_admitted;
}

static int on_connection(sd_event_source *source, int listener, uint32_t events, void *context)
{
    (void)events;
    struct daemon *daemon = context;
    int socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket < 0) {
        /*
         * Without a free descriptor the listener would spin, so it is switched off until a client
         * closes.
         */
        if (errno == EMFILE && daemon->clients.count)
            sd_event_source_set_enabled(source, SD_EVENT_OFF);
        return 0;
    }
    struct ucred peer;
    struct client *client = malloc(sizeof *client);
    if (!client || getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) ||
        !vector_push(&daemon->clients, client)) {
        free(client);
        close(socket);
        return 0;
    }
    *client = (struct client){.daemon = daemon, .socket = socket, .user = peer.uid};
    if (admit(client))
        read_request(client);
    return 0;
}

/* ---- The socket ---- */

/* Only a socket that nobody listens on is replaced. */
static ebb_status clear_path(const struct sockaddr_un *address, ebb_error *error)
{
    const char *path = address->sun_path;
    struct stat about;
    if (lstat(path, &about) != 0)
        return EBB_OK;
    if (!S_ISSOCK(about.st_mode))
        return fail(error, EBB_INVALID, "%s exists, and is not a socket", path);
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool is_stale =
        connect(probe, (const struct sockaddr *)address, sizeof *address) && errno == ECONNREFUSED;
    close(probe);
    if (!is_stale)
        return fail(error, EBB_INVALID, "another program is listening on %s", path);
    unlink(path);
    return EBB_OK;
}

static ebb_status make_socket(const char *path, int *listener, ebb_error *error)
{
    struct sockaddr_un address;
    TRY(wire_address(path, &address, error));
    TRY(clear_path(&address, error));
    *listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    mode_t mask = umask(0117); /* for the daemon's user and its group */
    int number = bind(*listener, (struct sockaddr *)&address, sizeof address) ? errno : 0;
    umask(mask);
    if (number || listen(*listener, SOMAXCONN) != 0)
        return fail_errno(error, EBB_INVALID, number ? number : errno, "cannot listen on %s", path);
    return EBB_OK;
}

ebb_status server_listen(struct daemon *daemon, const char *path, ebb_error *error)
{
    int listener = SD_LISTEN_FDS_START, given = sd_listen_fds(1);
    if (given <= 0)
        TRY(make_socket(path, &listener, error));
    else if (given > 1 || sd_is_socket_unix(listener, SOCK_STREAM, 1, NULL, 0) <= 0)
        return fail(error, EBB_INVALID, "the service manager must pass one Unix stream socket");
    fcntl(listener, F_SETFL, O_NONBLOCK);
    return loop_check(sd_event_add_io(daemon->loop.events, &daemon->listener, listener, EPOLLIN,
                                      on_connection, daemon),
                      error);
}
