/* The socket. A connection carries one request; see docs/reference/daemon-protocol.md. */
#ifndef TOOLS_DAEMON_SERVER_SERVER_H
#define TOOLS_DAEMON_SERVER_SERVER_H

#include "tools/daemon/daemon.h"
#include "tools/service/wire.h"

/* Takes the service manager's socket if there is one, and else makes one at `path`. */
ebb_status server_listen(struct daemon *daemon, const char *path, ebb_error *error);

void server_answer_waiters(struct daemon *daemon);

/* ---- Within this folder ---- */

enum client_phase { CLIENT_SENDING, CLIENT_WAITING, CLIENT_TRANSFERRING, CLIENT_ANSWERED };

struct client {
    struct daemon *daemon;
    int socket;
    uid_t user;
    enum client_phase phase;
    sd_event_source *source, *deadline;
    struct partial_line line;
    json_t *request;
    const struct operation *operation;
    char *reply;
    size_t reply_bytes, sent_bytes;
};

/* Each frees `reply`, and may free the client. NULL stands for lack of memory. */
void client_answer(struct client *client, json_t *reply);
void client_refuse(struct client *client, const ebb_error *error);

/* request_retry() is called after each change, until it answers. */
void client_keep_waiting(struct client *client);

/* Lends the socket to a task, which may block on it for a while, until the answer or the close. */
void client_lend(struct client *client);
void client_close(struct client *client);

/* requests.c: each answers, refuses, lends, or leaves the client waiting. */
void request_start(struct client *client);
void request_retry(struct client *client);

/* transfers.c: after success, a task owns the client. */
ebb_status transfer_submit(struct client *client, struct job *none, ebb_error *error);
ebb_status transfer_fetch(struct client *client, struct job *job, ebb_error *error);

#endif
