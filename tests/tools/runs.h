/* Looking into a run's folder. */
#ifndef TESTS_TOOLS_RUNS_H
#define TESTS_TOOLS_RUNS_H

#include "tests/tools/command.h"
#include "tests/tools/files.h"

/* The lines of a metrics.jsonl without their times, as a list to be freed. All must be JSON. */
json_t *read_metrics(const char *path);
bool same_metrics(const char *path, const char *other_path);

/* As `cp -r fixtures/FROM TO`. */
void copy_fixture(const char *from_and_to);

bool file_holds(const char *path, const char *words);

/* Starts the command, and returns once a line of its output holds `words`, or it has ended. */
pid_t launch_until(const char *arguments, const char *words, int *out_descriptor);

/* Reads the rest of that output, and then does as launch_finish() does. */
const struct outcome *launch_drain(pid_t child, int out_descriptor);

/* A folder of `samples` random samples for fixtures/regressor, with random labels. */
void write_noise(const char *folder, size_t samples, int64_t classes, uint64_t seed);

#endif
