/* Standing jobs: each watches a folder, and queues a job that trains, compares and deploys. */
#ifndef TOOLS_DAEMON_STANDING_STANDING_H
#define TOOLS_DAEMON_STANDING_STANDING_H

#include "tools/daemon/daemon.h"

/*
 * A standing job is in one of three states: it has queued a job that has not ended, its folder is
 * being scanned, or it is watching for files.
 */
struct standing {
    const struct standing_config *config;
    struct daemon *daemon;
    bool is_scanning;
    sd_event_source *watch, *settle_timer;
    unsigned postponements; /* scans in a row that found files still arriving */
    double retry_seconds;   /* the latest wait after a job could not be queued, or 0 */
    uint64_t new_files;
    uint64_t promoted, refused, failed; /* since the daemon started */
};

/* ---- watch.c ---- */

ebb_status standing_start(struct daemon *daemon, ebb_error *error);

/* Takes up watching again for those whose job has ended. */
void standing_catch_up(struct daemon *daemon);

/* The job that it has queued and that has not ended, or NULL. */
struct job *standing_job(const struct standing *standing);

/*
 * Finds the settings of the standing job that queued `job`. Fails if they are no longer configured.
 */
ebb_status standing_config_of(const struct daemon *daemon, const struct job *job,
                              const struct standing_config **config, ebb_error *error);

/* The job has ended, in whatever way, and its files no longer count as new. */
void standing_note_end(struct daemon *daemon, const struct job *job);

/* ---- scan.c ---- */

struct scan {
    struct task task;
    struct standing *standing;
    const struct standing_config *config;
    struct copy_rules rules;
    int inotify;       /* gets a watch on every folder */
    bool may_postpone; /* for files that are still arriving; else they are left out */
    struct draft draft;

    uint64_t new_files, new_bytes;
    bool has_unsettled;
    bool is_due; /* enough was new; unless the task has failed, the draft is a whole job */
};

/* The work of a scan's task. */
ebb_status scan_folder(struct task *task, ebb_error *error);

/* The list of the files that the standing job has trained on, and the list's name in a job. */
struct path standing_seen_path(const char *name);
#define SEEN_NAME "seen"

/* The name of the copy of its validation set, in STANDING_VALIDATION. */
struct path standing_validation(const struct standing_config *config);

/* ---- apart.c ---- */

/* Refuses validation data that shares a file with the training data, by whatever name or link. */
ebb_status standing_check_apart(const struct standing_config *config, ebb_error *error);

/* ---- replace.c ---- */

/* Copies a file or a folder, and puts it in the place of `to` in one step. */
ebb_status standing_replace(const char *from, const char *to, ebb_error *error);

/* ---- stages.c ---- */

/* After a stage's child has succeeded, with `done` as its last event. */
ebb_status standing_next_stage(struct daemon *daemon, struct job *job, const json_t *done,
                               ebb_error *error);

/* Starts the task of STAGE_DEPLOY. */
ebb_status standing_deploy(struct daemon *daemon, struct job *job, ebb_error *error);

/* What starts STAGE_HOOK. The caller frees both, whatever happens. */
ebb_status standing_hook(const struct daemon *daemon, const struct job *job, json_t **words,
                         json_t **variables, ebb_error *error);

#endif
