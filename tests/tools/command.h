/*
 * Runs the real command as a user does. It runs in the test's own folder, where `fixtures` leads to
 * tests/fixtures, so the paths on a command line are relative and hold no spaces.
 */
#ifndef TESTS_TOOLS_COMMAND_H
#define TESTS_TOOLS_COMMAND_H

#include "base/sizes.h"
#include "base/status.h"
#include "tests/support/test.h"

#include <jansson.h>
#include <sys/types.h>

/* What a program left behind. It lasts until the next one starts. */
struct outcome {
    char line[1024]; /* its arguments */
    int status;      /* 128 and the number, if a signal killed it */
    char *out, *err;
    json_t *lines; /* those of standard output that are JSON */
    json_t *last;  /* of them; NULL if there is none */
    uint64_t peak_rss_bytes;
};

/* The arguments are split at spaces. The second also ends the test unless the status is 0. */
const struct outcome *ebbtrain(const char *format, ...) PRINTF_LIKE(1);
const struct outcome *ebbtrain_ok(const char *format, ...) PRINTF_LIKE(1);

/* For a program that is disturbed while it runs. All zeros is ebbtrain, with nothing unusual. */
struct launch {
    const char *program;      /* in the build folder */
    uint64_t most_file_bytes; /* a longer file cannot be written, as on a full disk */
    int out_descriptor;       /* in place of the file that takes standard output */
    int err_descriptor;
    bool is_system; /* `program` is the system's, found by PATH */
};
pid_t launch_start(const struct launch *launch, const char *arguments);
const struct outcome *launch_finish(pid_t child);

/* It exited with `status`, after one message that holds `words`. */
#define CHECK_REFUSED(outcome, status, words)                                                      \
    check_refused(outcome, status, words, __FILE__, __LINE__)
void check_refused(const struct outcome *outcome, int status, const char *words, const char *file,
                   int line);

/* Sanitizers take memory that the budget knows nothing of, so with them this checks nothing. */
void check_peak_rss(const struct outcome *outcome, uint64_t budget_bytes);

/* The same, and that it paged. With sanitizers the least budget that is named may be a roomy one.
 */
void check_paged_within(const struct outcome *outcome, uint64_t budget_bytes);

/* Asks for a budget of 1 MiB with these arguments, and returns the one that the refusal names. */
uint64_t named_least_budget(const char *arguments);

/* A member that must be there. */
double number_of(const json_t *object, const char *key);
const char *text_of(const json_t *object, const char *key);

#endif
