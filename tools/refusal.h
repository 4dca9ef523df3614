/* Refusing a budget before there is a trainer, with one that is enough for the whole job. */
#ifndef TOOLS_REFUSAL_H
#define TOOLS_REFUSAL_H

#include "tools/setup.h"

/*
 * Passes on the status of opening the model or the data. If that is a refusal, its advice gives way
 * to such a budget. `model` is the job's, or NULL until that is open and changed as the flags say.
 */
ebb_status refusal_cover_job(const struct setup *setup, ebb_model *model,
                             const struct ebb_data_options *options, ebb_status status,
                             ebb_error *error);

#endif
