#include "runtime/fit/lr_schedule.h"

#include <math.h>

double lr_factor(enum lr_shape shape, double warmup, uint64_t step, uint64_t steps)
{
    double rising_steps = round(warmup < 1 ? warmup * (double)steps : warmup);
    if ((double)step < rising_steps)
        return (double)(step + 1) / rising_steps;

    double done = ((double)step - rising_steps) / ((double)steps - rising_steps);
    switch (shape) {
    case LR_COSINE:
        return (1 + cos(M_PI * done)) / 2;
    case LR_LINEAR:
        return 1 - done;
    case LR_STEP:
        return done < 0.5 ? 1 : done < 0.75 ? 0.1 : 0.01;
    default:
        return 1;
    }
}
