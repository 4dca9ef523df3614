/*
 * A bar takes the steps to come to be like those so far. Two kinds of first steps are not: those
 * that run the frozen front on each sample, and those in which the head trains alone.
 */
#include "runtime/fit/run.h"

#include <math.h>

static const struct prices *prices_now(const struct run *run)
{
    return run->progress.is_head_phase && run->prices.head ? run->prices.head : &run->prices;
}

uint64_t run_front_filled_step(const struct run *run)
{
    const struct prices *prices = prices_now(run);
    bool fills = prices->front.output_bytes && prices->front.is_kept &&
                 (run->progress.is_head_phase || !run->prices.head);
    return run->first_step + (fills ? prices_epoch_steps(prices) : 0);
}

double run_seconds_left(const struct run *run)
{
    uint64_t done = run->progress.steps_done, filled = run_front_filled_step(run);
    uint64_t phase_end =
        run->progress.is_head_phase ? MIN(setup_head_steps(run->setup), run->steps) : run->steps;
    uint64_t alike_end = MAX(done, done <= filled ? MIN(filled, phase_end) : phase_end);
    if (alike_end >= run->steps)
        return NAN;
    return (double)(alike_end - done) * run->last_step.seconds +
           (double)(phase_end - MIN(alike_end, phase_end)) * prices_now(run)->step.step_seconds +
           (double)(run->steps - phase_end) * run->prices.step.step_seconds;
}
