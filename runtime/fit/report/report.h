/* The files that --trace and --html ask for. */
#ifndef RUNTIME_FIT_REPORT_REPORT_H
#define RUNTIME_FIT_REPORT_REPORT_H

#include "runtime/fit/report/curve.h"
#include "runtime/fit/report/step.h"
#include "runtime/fit/setup/setup.h"

static inline bool report_is_wanted(const struct arguments *arguments)
{
    return arguments->trace || arguments->html;
}

/* Whether they could be written now, and differ from each other and from the other files named. */
ebb_status report_check_paths(const struct arguments *arguments, ebb_error *error);

/* False unless the trainer has its full batch's timeline at hand. */
bool report_step_of_setup(const struct setup *setup, struct step *step);

/*
 * Writes the files. `sweep` gives the page its curve, unless it is NULL; the step is not read once
 * its planner has been called.
 */
ebb_status report_write(const struct arguments *arguments, const struct step *step,
                        const struct sweep *sweep, ebb_error *error);

void report_tell_paths(struct listener *listener, const struct arguments *arguments);

#endif
