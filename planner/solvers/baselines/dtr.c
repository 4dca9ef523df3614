/*
 * Dynamic Tensor Rematerialization (Kirisame et al., 2021): drops the tensor whose replay, with
 * those of its dropped neighbours, costs least for its size and staleness. It never pages.
 */
#include "planner/solvers/solvers.h"

static struct eviction by_staleness(const struct candidate *candidate, const void *context)
{
    (void)context;
    double staleness = candidate->runs - candidate->used_at + 1;
    return (struct eviction){candidate->replay_seconds / ((double)candidate->bytes * staleness),
                             true};
}

ebb_status solve_by_dtr(struct contest *contest)
{
    struct sweep_policy policy = contest_policy(contest);
    if (!policy.remat)
        return EBB_OK;
    policy.paging = false;
    policy.neighbour_weight = 1;
    policy.judge = by_staleness;
    policy.ranks_fall = true;
    struct result result;
    return contest_sweep(contest, &policy, (struct terms){0}, &result);
}
