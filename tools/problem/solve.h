/* `ebbtrain plan PROBLEM.json`: the planner alone, on any cost graph. */
#ifndef TOOLS_PROBLEM_SOLVE_H
#define TOOLS_PROBLEM_SOLVE_H

#include "options/options.h"

/* Writes the reports, and prints the answer: the whole plan as JSON, or else a summary. */
ebb_status solve_problem_file(const struct arguments *arguments, ebb_error *error);

#endif
