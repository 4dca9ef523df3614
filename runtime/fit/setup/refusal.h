/*
 * When the budget is too small before there is a trainer, names one that is enough for the whole
 * command.
 */
#ifndef RUNTIME_FIT_SETUP_REFUSAL_H
#define RUNTIME_FIT_SETUP_REFUSAL_H

#include "runtime/fit/setup/setup.h"

/*
 * Returns `status`, which came from opening the model or the data. If that refused the budget,
 * replaces the message's advice with a budget for the whole command. `model` is the setup's, or
 * NULL until that is open and changed as the flags say.
 */
ebb_status refusal_cover_job(const struct setup *setup, ebb_model *model,
                             const struct ebb_data_options *options, ebb_status status,
                             ebb_error *error);

#endif
