/* The administrator's settings. See docs/reference/daemon-configuration.md. */
#ifndef TOOLS_DAEMON_CONFIG_H
#define TOOLS_DAEMON_CONFIG_H

#include "base/status.h"
#include "base/vector.h"

#include <jansson.h>
#include <stdint.h>

#define DEFAULT_CONFIG "/etc/ebbtrain/ebbtraind.json"

/* Below a standing job's folder of inputs: its copies of the watched folder and the validation set.
 */
#define STANDING_DATA "data"
#define STANDING_VALIDATION "validation"

struct standing_config {
    const char *name;
    const char *watch, *deploy, *validation;
    const char *data;   /* below `watch`; "" is all of it */
    const char *result; /* what replaces `deploy`, in a job's out/. A folder's ends in a slash */
    bool deploys_adapter;
    const char *metric; /* "auto", "loss", "accuracy", "map" or "map50" */
    double min_improvement;
    uint64_t new_files, new_bytes;
    double settle_seconds;
    json_t *words; /* all of `train`'s */
    json_t *hook;  /* a program and its arguments, or NULL */
};

/* It lasts as long as the process, and no thread changes it. */
struct config {
    json_t *source; /* owns the strings */
    uint64_t budget_bytes;
    uint64_t parallel_jobs;
    uint64_t max_writes_bytes; /* 0 leaves it to each job */
    uint64_t keep_free_bytes;
    double stuck_seconds, request_seconds;
    const char *page_dir, *metrics_file; /* or NULL */
    VECTOR(struct standing_config) standing;
};

/* With a NULL path it reads DEFAULT_CONFIG, if there is one. */
ebb_status config_load(const char *path, struct config *config, ebb_error *error);

#endif
