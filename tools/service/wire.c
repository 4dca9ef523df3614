#include "tools/service/wire.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

const char *member_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

uint64_t member_count(const json_t *object, const char *key)
{
    json_int_t count = json_integer_value(json_object_get(object, key));
    return count > 0 ? (uint64_t)count : 0;
}

double member_number(const json_t *object, const char *key)
{
    const json_t *member = json_object_get(object, key);
    return json_is_number(member) ? json_number_value(member) : NAN;
}

ebb_status wire_address(const char *path, struct sockaddr_un *address, ebb_error *error)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t length = strlen(path);
    if (!length || length >= sizeof address->sun_path)
        return fail(error, EBB_INVALID, "a socket's path has 1 to %zu bytes, and '%s' has %zu",
                    sizeof address->sun_path - 1, path, length);
    memcpy(address->sun_path, path, length);
    return EBB_OK;
}

static ebb_status parse_line(const struct partial_line *line, json_t **message, ebb_error *error)
{
    json_error_t problem;
    json_t *value = json_loadb(line->bytes, line->length, JSON_REJECT_DUPLICATES, &problem);
    if (!value)
        return fail(error, EBB_INVALID, "the message is not JSON: %s", problem.text);
    if (!json_is_object(value)) {
        json_decref(value);
        return fail(error, EBB_INVALID, "the message is not a JSON object");
    }
    *message = value;
    return EBB_OK;
}

ebb_status wire_read_some(int socket, struct partial_line *line, size_t most_bytes,
                          json_t **message, ebb_error *error)
{
    *message = NULL;
    for (;;) {
        char piece[4096];
        ssize_t got = recv(socket, piece, sizeof piece, MSG_PEEK);
        if (got < 0 && errno == EAGAIN)
            return EBB_OK;
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return fail(error, EBB_FAILED, "the connection closed before a whole message came");
        const char *end = memchr(piece, '\n', (size_t)got);
        size_t length = end ? (size_t)(end + 1 - piece) : (size_t)got;
        if (line->length + length > most_bytes)
            return fail(error, EBB_INVALID, "the message is longer than %s",
                        format_bytes(most_bytes).text);
        char *grown = realloc(line->bytes, line->length + length);
        if (!grown)
            return fail_memory(error);
        line->bytes = grown;
        if (recv(socket, grown + line->length, length, 0) != (ssize_t)length)
            return fail_errno(error, EBB_FAILED, errno, "the connection broke");
        line->length += length;
        if (end)
            return parse_line(line, message, error);
    }
}

ebb_status wire_receive(int socket, size_t most_bytes, json_t **message, ebb_error *error)
{
    struct partial_line line = {0};
    ebb_status status = wire_read_some(socket, &line, most_bytes, message, error);
    free(line.bytes);
    if (status == EBB_OK && !*message)
        return fail(error, EBB_FAILED, "no whole message came in time");
    return status;
}

static ebb_status send_bytes(int socket, const void *bytes, size_t length, ebb_error *error)
{
    for (const char *next = bytes; length > 0;) {
        ssize_t sent = send(socket, next, length, MSG_NOSIGNAL);
        if (sent < 0 && errno == EINTR)
            continue;
        if (sent < 0)
            return fail_errno(error, EBB_FAILED, errno, "the connection broke");
        next += sent;
        length -= (size_t)sent;
    }
    return EBB_OK;
}

char *wire_format(json_t *message)
{
    char *text = json_dumps(message, JSON_COMPACT | JSON_REAL_PRECISION(9)), *line = NULL;
    json_decref(message);
    if (text && asprintf(&line, "%s\n", text) < 0)
        line = NULL;
    free(text);
    return line;
}

ebb_status wire_send(int socket, json_t *message, ebb_error *error)
{
    char *line = wire_format(message);
    if (!line)
        return fail_memory(error);
    ebb_status status = send_bytes(socket, line, strlen(line), error);
    free(line);
    return status;
}
