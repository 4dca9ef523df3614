/* What `predict` does for photos whose answer is more than a class. */
#ifndef RUNTIME_FIT_JOBS_PREDICT_H
#define RUNTIME_FIT_JOBS_PREDICT_H

#include "runtime/fit/setup/setup.h"

/* Both take a setup whose data is open, and create its trainer. */
ebb_status predict_boxes(struct setup *setup, ebb_error *error);
ebb_status predict_masks(struct setup *setup, ebb_error *error);

#endif
