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

/* A bisection stops within 1/128 of its upper end, and so long before this many trials. */
#define MAX_TRIALS 64

struct trial {
    uint64_t capacity_bytes, live_bytes;
};

/* Lists the capacities at which a sweep succeeded, from the largest down. */
static ebb_status bisect(struct contest *contest, double weight, uint64_t high,
                         struct trial *trials, size_t *count)
{
    uint64_t low = largest_task_bytes(contest->problem);
    for (*count = 0; low < high && high - low > high / 128;) {
        uint64_t middle = low + (high - low) / 2, live_bytes = UINT64_MAX;
        ebb_status status = draft_within(contest, middle, weight);
        if (status == EBB_NO_MEMORY)
            return status;
        if (status == EBB_OK)
            TRY(contest_draft_bytes(contest, &live_bytes, NULL));
        if (live_bytes == UINT64_MAX) {
            low = middle + 1;
        } else {
            trials[(*count)++] = (struct trial){middle, live_bytes};
            high = middle;
        }
    }
    return EBB_OK;
}

/* Placing costs far more than sweeping, so only drafts that could be the best are placed. */
static ebb_status improve(struct contest *contest, double weight, struct frugal *best)
{
    struct trial trials[MAX_TRIALS];
    size_t count;
    TRY(bisect(contest, weight, best->peak_bytes, trials, &count));
    while (count-- > 0) {
        uint64_t capacity_bytes = trials[count].capacity_bytes, live_bytes, peak_bytes;
        if (trials[count].live_bytes >= best->peak_bytes)
            continue;
        TRY(draft_within(contest, capacity_bytes, weight));
        TRY(contest_draft_bytes(contest, &live_bytes, &peak_bytes));
        if (peak_bytes < best->peak_bytes)
            *best = (struct frugal){peak_bytes, capacity_bytes, weight};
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
        TRY(improve(contest, weights[i], &best));
    *peak_bytes = best.peak_bytes;
    return draft_within(contest, best.capacity_bytes, best.weight);
}
