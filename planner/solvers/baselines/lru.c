/* Demand paging: the least recently used tensor goes, and no transfer starts until a run waits. */
#include "planner/solvers/solvers.h"

static struct eviction by_recency(const struct candidate *candidate, const void *context)
{
    (void)context;
    return (struct eviction){.rank = candidate->used_at};
}

ebb_status solve_by_lru(struct contest *contest)
{
    if (!contest->paging)
        return EBB_OK;
    struct sweep_policy policy = contest_policy(contest);
    policy.remat = false;
    policy.judge = by_recency;
    struct result result;
    return contest_sweep(contest, &policy, (struct terms){.paging = true}, &result);
}
