/* `ebbtrain job`: the daemon's client. */
#ifndef TOOLS_CLIENT_CLIENT_H
#define TOOLS_CLIENT_CLIENT_H

#include "tools/service/wire.h"

/* `words` are those after "job", and end in NULL. */
ebb_status command_job(char **words, bool help, ebb_error *error);

/* ---- Within this folder ---- */

struct call {
    const char *action;
    const char *socket;
    uint64_t id; /* or 0 */
    const char *name, *out;
    uint64_t budget_bytes;
    bool json, follow;
    char **train_words;
};

/* connection.c. Each frees `request`, to which it adds the version, the action and the id. */
ebb_status call_open(const struct call *call, json_t *request, int *socket, ebb_error *error);
ebb_status call_once(const struct call *call, json_t *request, json_t **reply, ebb_error *error);

/* The same, but it asks again if the daemon restarts before it answers. */
ebb_status call_patiently(const struct call *call, json_t *request, json_t **reply,
                          ebb_error *error);

/* A refusal is a failure, with the daemon's status and message. `reply` may be NULL. */
ebb_status call_read_reply(int socket, json_t **reply, ebb_error *error);

/* submit.c */
ebb_status job_submit(const struct call *call, ebb_error *error);

/* fetch.c */
ebb_status job_fetch(const struct call *call, ebb_error *error);

/* show.c: for people. */
void show_job(const json_t *job);
void show_daemon(const json_t *daemon);
void show_list_title(void);
void show_list_row(const json_t *job);

#endif
