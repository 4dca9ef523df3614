/*
 * Finds the schedule that needs the least memory without paging, by bisecting the capacity of
 * sweeps in which every task costs 1.
 */
#include "planner/solvers/solvers.h"

static ebb_status sweep_within(struct evaluator *evaluator, uint64_t capacity_bytes, double weight)
{
    struct sweep_policy policy = {
        .capacity_bytes = capacity_bytes,
        .target_bytes = capacity_bytes,
        .remat = true,
        .unit_costs = true,
        .neighbour_weight = weight,
    };
    return capacity_bytes == UINT64_MAX ? evaluator_keep_all(evaluator)
                                        : sweep(evaluator->problem, &policy, &evaluator->candidate);
}

struct frugal {
    uint64_t peak_bytes;
    uint64_t capacity_bytes;
    double weight;
};

/* A bisection stops within 1/128 of its upper end, and so long before this many trials. */
#define MAX_TRIALS 64

struct trial {
    uint64_t capacity_bytes, live_bytes;
};

/* Lists the capacities at which a sweep succeeded, from the largest down. */
static ebb_status bisect(struct evaluator *evaluator, double weight, uint64_t high,
                         struct trial *trials, size_t *count)
{
    uint64_t low = largest_task_bytes(evaluator->problem);
    for (*count = 0; low < high && high - low > high / 128;) {
        uint64_t middle = low + (high - low) / 2, live_bytes = UINT64_MAX;
        ebb_status status = sweep_within(evaluator, middle, weight);
        if (status == EBB_NO_MEMORY)
            return status;
        if (status == EBB_OK)
            TRY(evaluator_measure_bytes(evaluator, &live_bytes, NULL));
        if (live_bytes == UINT64_MAX) {
            low = middle + 1;
        } else {
            trials[(*count)++] = (struct trial){middle, live_bytes};
            high = middle;
        }
    }
    return EBB_OK;
}

/* Placing costs far more than sweeping, so only candidates that could be the best are placed. */
static ebb_status improve(struct evaluator *evaluator, double weight, struct frugal *best)
{
    struct trial trials[MAX_TRIALS];
    size_t count;
    TRY(bisect(evaluator, weight, best->peak_bytes, trials, &count));
    while (count-- > 0) {
        uint64_t capacity_bytes = trials[count].capacity_bytes, live_bytes, peak_bytes;
        if (trials[count].live_bytes >= best->peak_bytes)
            continue;
        TRY(sweep_within(evaluator, capacity_bytes, weight));
        TRY(evaluator_measure_bytes(evaluator, &live_bytes, &peak_bytes));
        if (peak_bytes < best->peak_bytes)
            *best = (struct frugal){peak_bytes, capacity_bytes, weight};
    }
    return EBB_OK;
}

ebb_status find_frugal_candidate(struct evaluator *evaluator, uint64_t *peak_bytes)
{
    static const double weights[] = {1, 4};
    struct frugal best = {.capacity_bytes = UINT64_MAX};
    uint64_t live_bytes;
    TRY(evaluator_keep_all(evaluator));
    TRY(evaluator_measure_bytes(evaluator, &live_bytes, &best.peak_bytes));
    for (size_t i = 0; i < COUNT_OF(weights) && !evaluator->options->no_remat; i++)
        TRY(improve(evaluator, weights[i], &best));
    *peak_bytes = best.peak_bytes;
    return sweep_within(evaluator, best.capacity_bytes, best.weight);
}
