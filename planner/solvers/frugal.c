/* The schedule behind the least budget when nothing may page: a bisection over unit-cost sweeps. */
#include "planner/solvers/solvers.h"

static ebb_status draft_within(struct contest *contest, uint64_t capacity_bytes, double weight)
{
    struct sweep_policy policy = {
        .capacity_bytes = capacity_bytes,
        .target_bytes = capacity_bytes,
        .remat = true,
        .unit_costs = true,
        .neighbour_weight = weight,
    };
    return capacity_bytes == UINT64_MAX ? contest_draft_plain(contest)
                                        : sweep(contest->problem, &policy, &contest->draft);
}

struct frugal {
    uint64_t peak_bytes;
    uint64_t capacity_bytes;
    double weight;
};

static ebb_status bisect(struct contest *contest, double weight, struct frugal *best)
{
    uint64_t low = largest_task_bytes(contest->problem), high = best->peak_bytes;
    while (low < high && high - low > high / 128) {
        uint64_t middle = low + (high - low) / 2, live_bytes, peak_bytes = UINT64_MAX;
        ebb_status status = draft_within(contest, middle, weight);
        if (status == EBB_NO_MEMORY)
            return status;
        if (status == EBB_OK)
            TRY(contest_draft_bytes(contest, &live_bytes, &peak_bytes));
        if (peak_bytes < best->peak_bytes)
            *best = (struct frugal){peak_bytes, middle, weight};
        if (peak_bytes == UINT64_MAX)
            low = middle + 1;
        else
            high = middle;
    }
    return EBB_OK;
}

ebb_status draft_frugally(struct contest *contest, uint64_t *peak_bytes)
{
    static const double weights[] = {1, 4};
    struct frugal best = {.capacity_bytes = UINT64_MAX};
    uint64_t live_bytes;
    TRY(contest_draft_plain(contest));
    TRY(contest_draft_bytes(contest, &live_bytes, &best.peak_bytes));
    for (size_t i = 0; i < COUNT_OF(weights) && !contest->options->no_remat; i++)
        TRY(bisect(contest, weights[i], &best));
    *peak_bytes = best.peak_bytes;
    return draft_within(contest, best.capacity_bytes, best.weight);
}
