/* One request to the daemon, and its answer. */
#include "base/clock.h"
#include "tools/client/client.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define RESTART_PATIENCE_SECONDS 60
#define RETRY_MILLISECONDS 200

static ebb_status connect_to(const char *path, int *connected, ebb_error *error)
{
    struct sockaddr_un address;
    TRY(wire_address(path, &address, error));
    int attempt = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (attempt >= 0 && connect(attempt, (struct sockaddr *)&address, sizeof address) == 0) {
        *connected = attempt;
        return EBB_OK;
    }
    int number = errno;
    if (attempt >= 0)
        close(attempt);
    error_set_errno(error, EBB_FAILED, number, "cannot reach ebbtraind at %s", path);
    error_append(error, number == EACCES ? ". It is for the members of the socket's group, ebbtrain"
                                         : ". Start it, or name its socket with --socket");
    return EBB_FAILED;
}

ebb_status call_open(const struct call *call, json_t *request, int *socket, ebb_error *error)
{
    request = JSON_WITH(request, {"version", json_integer(PROTOCOL_VERSION)},
                        {"op", json_string(call->action)});
    if (call->id)
        request = JSON_WITH(request, {"id", json_count(call->id)});
    ebb_status status = request ? connect_to(call->socket, socket, error) : fail_memory(error);
    if (status != EBB_OK) {
        json_decref(request);
        return status;
    }
    /* If the daemon stops listening halfway, its answer says why. */
    wire_send(*socket, request, NULL);
    return EBB_OK;
}

static ebb_status take_reply(json_t *message, json_t **reply, ebb_error *error)
{
    ebb_status status = EBB_OK;
    if (!json_is_true(json_object_get(message, "ok"))) {
        status = (ebb_status)MAX(EBB_FAILED, MIN(member_count(message, "status"), EBB_NO_PLAN));
        error_set(error, status, "%s", member_text(message, "error"));
    }
    if (status == EBB_OK && reply)
        *reply = message;
    else
        json_decref(message);
    return status;
}

static ebb_status receive(int socket, json_t **message, ebb_error *error)
{
    if (wire_receive(socket, MOST_REPLY_BYTES, message, error) == EBB_OK)
        return EBB_OK;
    error_prefix(error, "ebbtraind did not answer");
    return EBB_FAILED;
}

ebb_status call_read_reply(int socket, json_t **reply, ebb_error *error)
{
    json_t *message;
    TRY(receive(socket, &message, error));
    return take_reply(message, reply, error);
}

ebb_status call_once(const struct call *call, json_t *request, json_t **reply, ebb_error *error)
{
    int socket;
    TRY(call_open(call, request, &socket, error));
    ebb_status status = call_read_reply(socket, reply, error);
    close(socket);
    return status;
}

ebb_status call_patiently(const struct call *call, json_t *request, json_t **reply,
                          ebb_error *error)
{
    json_t *message = NULL;
    ebb_status status;
    for (double until_seconds = 0;; poll(NULL, 0, RETRY_MILLISECONDS)) {
        int socket;
        status = call_open(call, json_incref(request), &socket, error);
        if (status == EBB_OK) {
            status = receive(socket, &message, error);
            close(socket);
            until_seconds = clock_seconds() + RESTART_PATIENCE_SECONDS;
        }
        if (status == EBB_OK || clock_seconds() >= until_seconds)
            break;
    }
    json_decref(request);
    return status == EBB_OK ? take_reply(message, reply, error) : status;
}
