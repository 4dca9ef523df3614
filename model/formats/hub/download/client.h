/* Talking to the hub about one repository. */
#ifndef MODEL_FORMATS_HUB_DOWNLOAD_CLIENT_H
#define MODEL_FORMATS_HUB_DOWNLOAD_CLIENT_H

#include "model/formats/hub/cache.h"
#include "model/formats/hub/download/http.h"
#include "model/formats/hub/resolve.h"

/* Set the first two members, and leave the rest zeros. */
struct client {
    const struct hub_request *request;
    struct repository *repository;
    const struct http *http;
    struct http_session *session;
    size_t earlier_libraries; /* how many the process had before the module */
    char endpoint[512], token[2048];
};

struct remote_file {
    const char *name;
    bool exists;
    char checksum[CHECKSUM_CHARS]; /* SHA-256, or git's SHA-1. It also names the blob */
    uint64_t bytes;
};

/* ---- client.c ---- */

/* Needs client_close() whatever happens, which gives back the memory that the network took. */
ebb_status client_open(struct client *client, ebb_error *error);
void client_close(struct client *client);

void client_note(const struct client *client, const char *format, ...) PRINTF_LIKE(2);
bool client_goes_on(const struct client *client);

/* Fails as soon as the request is cancelled. */
ebb_status client_sleep(const struct client *client, double seconds, ebb_error *error);

struct hub_path client_file_url(const struct client *client, const char *name);

/*
 * After a request that did not succeed, waits for the next try, or explains why there is none.
 * `failures` counts those in a row.
 */
ebb_status client_recover(const struct client *client, enum http_outcome outcome,
                          const struct http_reply *reply, int *failures, ebb_error *error);

/* The first answer that names a commit gives it to the repository, and later requests keep to it.
 */
ebb_status client_describe(struct client *client, const char *name, struct remote_file *file,
                           ebb_error *error);

/* An array of the repository's files, each with a "path" and a "size". The caller releases it. */
ebb_status client_list(struct client *client, json_t **files, ebb_error *error);

/* ---- transfer.c ---- */

/* Refuses files that do not all fit on the cache's disk. */
ebb_status transfer_check_room(const struct client *client, const struct remote_file *files,
                               size_t count, ebb_error *error);

/* Puts the file in the snapshot, and downloads what the cache lacks of it. */
ebb_status transfer_file(struct client *client, const struct remote_file *file, ebb_error *error);

#endif
