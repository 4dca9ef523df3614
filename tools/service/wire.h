/* Messages between the daemon and its clients: one JSON object a line.
 * See docs/reference/daemon-protocol.md. */
#ifndef TOOLS_SERVICE_WIRE_H
#define TOOLS_SERVICE_WIRE_H

#include "tools/console.h"

#include <sys/un.h>

#define PROTOCOL_VERSION 1
#define DEFAULT_SOCKET "/run/ebbtrain/ebbtraind.sock"
#define MOST_REQUEST_BYTES (64 * KIB)
#define MOST_REPLY_BYTES MIB

/* An object of these members, each written {"key", value}. NULL if any value is. */
#define JSON_OBJECT(...) JSON_WITH(json_object(), __VA_ARGS__)
#define JSON_WITH(object, ...)                                                                     \
    json_with(object, (const struct json_member[]){__VA_ARGS__},                                   \
              sizeof(const struct json_member[]){__VA_ARGS__} / sizeof(struct json_member))

/* A member that is missing, or of another type, reads as "", 0 or NaN. */
const char *member_text(const json_t *object, const char *key);
uint64_t member_count(const json_t *object, const char *key);
double member_number(const json_t *object, const char *key);

ebb_status wire_address(const char *path, struct sockaddr_un *address, ebb_error *error);

/* A line on its way in. All zeros is an empty one. */
struct partial_line {
    char *bytes;
    size_t length;
};

/*
 * Reads what has come of one message, and nothing past its end, where a file's bytes may follow.
 * `*message` stays NULL if the socket would block first. A broken connection is EBB_FAILED.
 */
ebb_status wire_read_some(int socket, struct partial_line *line, size_t most_bytes,
                          json_t **message, ebb_error *error);

/* For sockets that block. Sending frees the message, and takes NULL for lack of memory. */
ebb_status wire_receive(int socket, size_t most_bytes, json_t **message, ebb_error *error);
ebb_status wire_send(int socket, json_t *message, ebb_error *error);

/* Frees the message, and gives its line, to be freed. NULL if memory ran out. */
char *wire_format(json_t *message);

#endif
