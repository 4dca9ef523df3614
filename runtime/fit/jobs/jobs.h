/*
 * The jobs that train nothing, for ebb_run() and the commands of their names. Like fit_run(), each
 * takes a setup that has been started and has nothing open, and tells its results to the listener.
 */
#ifndef RUNTIME_FIT_JOBS_JOBS_H
#define RUNTIME_FIT_JOBS_JOBS_H

#include "runtime/fit/setup/setup.h"

ebb_status eval_run(struct setup *setup, ebb_error *error);
ebb_status predict_run(struct setup *setup, ebb_error *error);
ebb_status generate_run(struct setup *setup, ebb_error *error);

#endif
