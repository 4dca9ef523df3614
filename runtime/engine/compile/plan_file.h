/*
 * A model's saved plan: one line of JSON that says which step it is for and how that is configured,
 * then the planner's own form. docs/reference/file-formats.md has the format.
 */
#ifndef RUNTIME_ENGINE_COMPILE_PLAN_FILE_H
#define RUNTIME_ENGINE_COMPILE_PLAN_FILE_H

#include "runtime/engine/compile/search.h"

/* All zeros is a closed one. */
struct plan_file {
    const char *path;
    FILE *stream;
    long plan_offset; /* of the planner's part */
    uint64_t batch, threads, alignment, tasks_fingerprint;
    uint64_t job_key; /* of the planner's inputs, for a plan in the cache */
    bool pages, state_pages;
    struct configuration configuration;
    struct search_story story;
};

/* Close it whatever happens. */
ebb_status plan_file_open(struct plan_file *file, const char *path, ebb_error *error);
void plan_file_close(struct plan_file *file);

/* Configures the program as the plan has it. Refuses one made for other tasks, saying what differs.
 */
ebb_status plan_file_configure(const struct plan_file *file, struct program *program,
                               const struct board *board, ebb_error *error);

ebb_status plan_file_write(const char *path, const struct program *program,
                           const struct state *state, const struct search_story *story,
                           uint64_t job_key, ebb_error *error);

#endif
