/* A job's part in the cache of a frozen front: which samples repeat, and where the file lies. */
#ifndef RUNTIME_FIT_SETUP_FRONT_H
#define RUNTIME_FIT_SETUP_FRONT_H

#include "runtime/fit/setup/setup.h"

/* Sets the options for a trainer of the model as it is now. The head's phase does not augment. */
void setup_offer_front(struct setup *setup, bool is_head_phase, struct ebb_options *options);

/* How often the job's trainers have run a front, each time on one sample. */
uint64_t setup_front_runs(const struct setup *setup);

#endif
