/*
 * One repository in the cache that huggingface_hub keeps. Under models--ORG--NAME, refs/main holds
 * a commit, snapshots/COMMIT/FILE links to blobs/CHECKSUM, and .no_exist/COMMIT/FILE says that the
 * commit has no such file.
 */
#ifndef MODEL_FORMATS_HUB_CACHE_H
#define MODEL_FORMATS_HUB_CACHE_H

#include "base/status.h"

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>

#define COMMIT_CHARS 40
#define MOST_HUB_FILE_CHARS 512

struct hub_path {
    char text[PATH_MAX];
};

struct repository {
    char id[200];     /* ORG/NAME */
    char folder[216]; /* models--ORG--NAME */
    char root[PATH_MAX / 2];
    char commit[COMMIT_CHARS + 1]; /* "" until one is known */
    const char *file;              /* what follows ORG/NAME in the name, or NULL */
};

/* Checks the name, which must outlive the repository, and finds the cache. Makes nothing. */
ebb_status repository_open(const char *name, struct repository *repository, ebb_error *error);

/* A file in HF_HOME. "" if the user has no home. */
struct hub_path hub_home_path(const char *name);

/* The variable's value, or NULL if it is unset or empty. */
const char *hub_variable(const char *name);

/* What comes from a server must pass one of these before it is part of a path. */
bool hub_is_hex(const char *text, size_t length);
bool hub_is_file_name(const char *name);

struct hub_path repository_path(const struct repository *repository, const char *format, ...)
    PRINTF_LIKE(2);

/* These are of the repository's commit. With NULL, the first is the snapshot's folder. */
struct hub_path snapshot_path(const struct repository *repository, const char *name);
bool snapshot_has(const struct repository *repository, const char *name);
bool snapshot_is_known_to_lack(const struct repository *repository, const char *name);
ebb_status snapshot_note_lack(const struct repository *repository, const char *name,
                              ebb_error *error);
ebb_status snapshot_link(const struct repository *repository, const char *name, const char *blob,
                         ebb_error *error);
ebb_status snapshot_read_json(const struct repository *repository, const char *name,
                              json_t **object, ebb_error *error);

/* The first takes the commit of refs/main, if there is one. */
bool repository_read_main(struct repository *repository);
ebb_status repository_write_main(const struct repository *repository, ebb_error *error);

#endif
