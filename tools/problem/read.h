/* A problem file: the planner's cost graph as JSON. See docs/reference/cost-graphs.md. */
#ifndef TOOLS_PROBLEM_READ_H
#define TOOLS_PROBLEM_READ_H

#include "base/region.h"
#include "base/vector.h"

#include <ebbtrain/planner.h>

#define PROBLEM_FORMAT_VERSION 1

/* One for each tensor or task: its "name", or else its number. */
typedef VECTOR(const char *) name_list;

struct problem_file {
    ebb_problem *problem;
    name_list tensor_names, task_names;
    struct region strings;
};

/* Free it after a failure too. */
ebb_status problem_file_read(const char *path, struct problem_file *file, ebb_error *error);
void problem_file_free(struct problem_file *file);

#endif
