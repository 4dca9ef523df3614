/*
 * A model's saved plan: one line of JSON that says which step it is for, then the planner's own
 * form. docs/plans.md has the format.
 */
#ifndef RUNTIME_COMPILE_PLAN_FILE_H
#define RUNTIME_COMPILE_PLAN_FILE_H

#include "runtime/compile/program.h"

/* All zeros is a closed one. */
struct plan_file {
    const char *path;
    FILE *stream; /* at the planner's part */
    uint64_t batch, tile_bytes, threads, alignment, tasks_fingerprint;
    bool pages, state_pages;
};

ebb_status plan_file_open(struct plan_file *file, const char *path, ebb_error *error);
void plan_file_close(struct plan_file *file);

/* Takes the batch and the tile size from the options' plan, where they name none. */
ebb_status plan_file_adopt_settings(struct ebb_options *options, ebb_error *error);

/* Refuses a plan that was made for other tasks, saying what differs. */
ebb_status plan_file_check(const struct plan_file *file, const struct program *program,
                           ebb_error *error);

ebb_status plan_file_write(const char *path, const struct program *program,
                           const struct state *state, ebb_error *error);

#endif
