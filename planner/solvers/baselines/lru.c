/* Demand paging: the least recently used tensor goes, and no transfer starts until a run waits. */
#include "planner/solvers/solvers.h"

static struct eviction by_recency(const struct evictable *evictable, const void *context)
{
    (void)context;
    return (struct eviction){.rank = evictable->used_at};
}

ebb_status solve_by_lru(struct evaluator *evaluator)
{
    if (!evaluator->paging)
        return EBB_OK;
    struct sweep_policy policy = evaluator_policy(evaluator);
    policy.remat = false;
    policy.ranker = by_recency;
    struct evaluation evaluation;
    return evaluator_try_policy(evaluator, &policy, (struct candidate_options){.paging = true},
                                &evaluation);
}
