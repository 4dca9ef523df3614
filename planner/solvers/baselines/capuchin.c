/*
 * After Capuchin (Peng et al., 2020): first pages the tensors whose gaps leave most time to spare
 * around their transfers. When none has any, it takes the cheaper of the stall and a replay, for
 * the tensor that saves most bytes a second.
 */
#include "planner/solvers/solvers.h"

struct clock {
    const double *starts; /* of each task, and of the next step */
    uint32_t task_count;
};

static double start_of(const struct clock *clock, uint32_t task)
{
    uint32_t in_step = MIN(task, clock->task_count);
    return clock->starts[in_step] + clock->starts[task - in_step];
}

static struct eviction by_spare_time(const struct evictable *evictable, const void *context)
{
    double gap_seconds =
        start_of(context, evictable->need) - start_of(context, evictable->user + 1);
    double stall_seconds = evictable->transfer_seconds - gap_seconds;
    if (stall_seconds <= 0)
        return (struct eviction){.rank = stall_seconds};
    return (struct eviction){MIN(stall_seconds, evictable->replay_seconds) /
                                 (double)evictable->bytes,
                             evictable->replay_seconds < stall_seconds};
}

ebb_status solve_by_capuchin(struct evaluator *evaluator)
{
    const ebb_problem *problem = evaluator->problem;
    double *starts = NEW_ARRAY(double, problem->tasks.count);
    if (!starts)
        return EBB_NO_MEMORY;
    for (size_t task = 0; task < problem->tasks.count; task++)
        starts[task + 1] = starts[task] + problem->tasks.items[task].seconds;
    struct clock clock = {starts, (uint32_t)problem->tasks.count};
    struct sweep_policy policy = evaluator_policy(evaluator);
    policy.neighbour_weight = 1;
    policy.ranker = by_spare_time;
    policy.context = &clock;
    struct evaluation evaluation;
    ebb_status status = evaluator_try_policy(
        evaluator, &policy,
        (struct candidate_options){.paging = evaluator->paging, .prefetch = true}, &evaluation);
    free(starts);
    return status;
}
