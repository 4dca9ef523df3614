/* `ebbtrain plan PROBLEM.json`: the planner alone, on any cost graph. */
#ifndef TOOLS_PLAN_PROBLEM_H
#define TOOLS_PLAN_PROBLEM_H

#include <ebbtrain/planner.h>

/* Prints the answer on standard output: the whole plan as JSON, or else a summary. */
ebb_status plan_problem_file(const char *path, const struct ebb_plan_options *options, bool json,
                             ebb_error *error);

#endif
