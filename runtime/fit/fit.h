/* The job behind ebb_fit(), for the command, which brings its own arguments and cluster. */
#ifndef RUNTIME_FIT_FIT_H
#define RUNTIME_FIT_FIT_H

#include "runtime/fit/setup/setup.h"

/* The setup has been started, and has nothing open. The caller closes it. */
ebb_status fit_run(struct setup *setup, ebb_error *error);

#endif
