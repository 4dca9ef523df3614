/*
 * Dynamic Tensor Rematerialization (Kirisame et al., 2021): drops the tensor whose replay, with
 * those of its dropped neighbours, costs least for its size and staleness. It never pages.
 */
#include "planner/solvers/solvers.h"

static struct eviction by_staleness(const struct evictable *evictable, const void *context)
{
    (void)context;
    double staleness = evictable->runs - evictable->used_at + 1;
    return (struct eviction){evictable->replay_seconds / ((double)evictable->bytes * staleness),
                             true};
}

ebb_status solve_by_dtr(struct evaluator *evaluator)
{
    struct sweep_policy policy = evaluator_policy(evaluator);
    if (!policy.remat)
        return EBB_OK;
    policy.paging = false;
    policy.neighbour_weight = 1;
    policy.ranker = by_staleness;
    policy.ranks_fall = true;
    struct evaluation evaluation;
    return evaluator_try_policy(evaluator, &policy, (struct candidate_options){0}, &evaluation);
}
