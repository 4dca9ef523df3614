#include "planner/wear.h"

#include "base/sizes.h"

#include <math.h>

/*
 * Halving a step's writes is worth this fraction of its cost, down to about FREE_BYTES. That needs
 * no knowledge of the storage, and settles between plans that are a few percent apart.
 */
#define HALVING_WORTH 0.01
#define FREE_BYTES MIB

/*
 * Even where a run need not wait, its writes use up an allowance. They cost this fraction of the
 * time in which it comes back, so a whole day's allowance is spent only to gain a quarter of an
 * hour.
 */
#define ALLOWANCE_WORTH 0.01

static double earning_seconds(const struct ebb_plan_options *options, uint64_t written_bytes)
{
    double rate = options->sustained_write_bytes_per_second;
    return options->spares_storage && rate > 0 ? (double)written_bytes / rate : 0;
}

static double surcharge(const struct ebb_plan_options *options, uint64_t written_bytes)
{
    return options->spares_storage
               ? 1 + HALVING_WORTH * log2(1 + (double)written_bytes / (double)FREE_BYTES)
               : 1;
}

double wear_paced_seconds(const struct ebb_plan_options *options, double seconds,
                          uint64_t written_bytes)
{
    return written_bytes <= options->unpaced_write_bytes
               ? seconds
               : fmax(seconds, earning_seconds(options, written_bytes));
}

double wear_priced_seconds(const struct ebb_plan_options *options, double seconds,
                           uint64_t written_bytes)
{
    return wear_paced_seconds(options, seconds, written_bytes) * surcharge(options, written_bytes) +
           ALLOWANCE_WORTH * earning_seconds(options, written_bytes);
}

double wear_priced_joules(const struct ebb_plan_options *options,
                          const struct ebb_problem_power *power, double joules, double seconds,
                          uint64_t written_bytes)
{
    double waited_seconds = wear_paced_seconds(options, seconds, written_bytes) - seconds;
    return (joules + power->idle_watts * waited_seconds) * surcharge(options, written_bytes) +
           (power->idle_watts + power->compute_watts) * ALLOWANCE_WORTH *
               earning_seconds(options, written_bytes);
}
