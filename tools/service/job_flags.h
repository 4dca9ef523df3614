/*
 * `train`'s arguments as a job carries them. What each flag is to the daemon follows from its row
 * in the table of flags, so a new one is allowed, and confined, with no change here.
 */
#ifndef TOOLS_SERVICE_JOB_FLAGS_H
#define TOOLS_SERVICE_JOB_FLAGS_H

#include "options/table.h"

#include <jansson.h>

enum flag_role {
    FLAG_PLAIN,
    FLAG_INPUT,    /* names a file or a folder that is read */
    FLAG_RESULT,   /* names one that is written */
    FLAG_RESERVED, /* the daemon's alone to give or leave out */
};

enum flag_role flag_role(const struct flag *flag);

/* The flag as one word, "--name=value", which no value can turn into two. NULL if not UTF-8. */
json_t *flag_word(const struct flag *flag, const char *value);

/* Refuses what `train` would refuse before it opens a file. */
ebb_status job_flags_check(const struct arguments *arguments, ebb_error *error);

/*
 * Parses and checks an array of words, which must outlive `arguments`, and refuses reserved flags.
 * Free `arguments` after a failure too.
 */
ebb_status job_flags_parse(const json_t *words, struct arguments *arguments, ebb_error *error);

/* Refuses any path that could lead out of the folders of the job's inputs and results. */
ebb_status job_flags_confine(const struct arguments *arguments, ebb_error *error);

/* Refuses the data.yaml of a YOLO folder, whose paths could lead out of the job's own files. */
ebb_status job_flags_check_data(const char *name, ebb_error *error);

#endif
