/* How the learning rate changes over a run. */
#ifndef RUNTIME_FIT_LR_SCHEDULE_H
#define RUNTIME_FIT_LR_SCHEDULE_H

#include "options/options.h"

/*
 * What multiplies the rate in `step` of `steps`, counted from 0. `warmup` is a number of steps, or
 * below 1 a share of them. The shape spans the steps that follow it.
 */
double lr_factor(enum lr_shape shape, double warmup, uint64_t step, uint64_t steps);

#endif
