/*
 * Checkpointing (Chen et al., 2016). The forward pass, taken to end at the fullest task, is cut
 * into segments: of equal numbers of tasks, or greedily by the bytes that they save for later. A
 * tensor that another segment reads is a checkpoint, and the rest are dropped until the backward
 * pass.
 */
#include "planner/solvers/solvers.h"

#include <math.h>

/* Between 1/4 and 4 times the segment size that would be best for a uniform chain. */
#define GREEDY_TRIALS 5

struct segments {
    struct evaluator *evaluator;
    uint32_t turn;     /* the fullest task */
    uint32_t *of_task; /* for those before the turn */
    bool *dropped;     /* by tensor */
};

static uint32_t last_use(const ebb_problem *problem, const struct problem_tensor *tensor)
{
    return tensor->last_read == NONE ? tensor->writer : reader_of(problem, tensor->last_read);
}

static uint32_t fullest_task(const ebb_problem *problem, int64_t *steps)
{
    FOR_EACH (tensor, &problem->tensors) {
        if (tensor->home == NONE && tensor->writer != NONE) {
            steps[tensor->writer + (tensor->replaces != NONE)] += (int64_t)tensor->bytes;
            steps[last_use(problem, tensor) + 1] -= (int64_t)tensor->bytes;
        }
    }
    uint32_t fullest = 0;
    for (uint32_t task = 1; task < problem->tasks.count; task++) {
        steps[task] += steps[task - 1];
        fullest = steps[task] > steps[fullest] ? task : fullest;
    }
    return fullest;
}

static double saved_bytes(const struct segments *segments, uint32_t task)
{
    const ebb_problem *problem = segments->evaluator->problem;
    double bytes = 0;
    for (uint32_t i = 0; i < problem->tasks.items[task].write_count; i++) {
        const struct problem_tensor *output = &problem->tensors.items[task_write(problem, task, i)];
        bytes += last_use(problem, output) > segments->turn ? (double)output->bytes : 0;
    }
    return bytes;
}

/* Ends a segment once it has `size` tasks, or saves `size` bytes. */
static void cut_segments(struct segments *segments, double size, bool by_bytes)
{
    const ebb_problem *problem = segments->evaluator->problem;
    uint32_t segment = 0;
    double filled = 0;
    for (uint32_t task = 0; task < segments->turn; task++) {
        if (filled >= size) {
            segment++;
            filled = 0;
        }
        filled += by_bytes ? saved_bytes(segments, task) : 1;
        segments->of_task[task] = segment;
    }
    for (uint32_t id = 0; id < problem->tensors.count; id++) {
        uint32_t writer = problem->tensors.items[id].writer;
        segments->dropped[id] = writer < segments->turn && segments->of_task[writer] < segment;
    }
    FOR_EACH (read, &problem->reads)
        if (read->task < segments->turn && segments->dropped[read->tensor])
            segments->dropped[read->tensor] =
                segments->of_task[read->task] ==
                segments->of_task[problem->tensors.items[read->tensor].writer];
}

static ebb_status try_segments(struct segments *segments, double size, bool by_bytes)
{
    struct evaluator *evaluator = segments->evaluator;
    cut_segments(segments, size, by_bytes);
    struct sweep_policy policy = evaluator_policy(evaluator);
    policy.paging = false;
    policy.dropped = segments->dropped;
    policy.turn = segments->turn;
    struct evaluation evaluation;
    return evaluator_try_policy(evaluator, &policy, (struct candidate_options){0}, &evaluation);
}

static ebb_status try_greedily(struct segments *segments)
{
    double total_bytes = 0, savers = 0;
    for (uint32_t task = 0; task < segments->turn; task++) {
        total_bytes += saved_bytes(segments, task);
        savers += saved_bytes(segments, task) > 0;
    }
    for (int trial = 0; trial < GREEDY_TRIALS && savers > 0; trial++)
        TRY(try_segments(segments, ldexp(total_bytes / sqrt(savers), trial - GREEDY_TRIALS / 2),
                         true));
    return EBB_OK;
}

static ebb_status checkpoint(struct evaluator *evaluator, bool greedily)
{
    const ebb_problem *problem = evaluator->problem;
    if (evaluator->options->no_remat)
        return EBB_OK;
    int64_t *steps = NEW_ARRAY(int64_t, problem->tasks.count);
    struct segments segments = {
        .evaluator = evaluator,
        .turn = steps ? fullest_task(problem, steps) : 0,
        .of_task = NEW_ARRAY(uint32_t, problem->tasks.count),
        .dropped = NEW_ARRAY(bool, problem->tensors.count),
    };
    ebb_status status = steps && segments.of_task && segments.dropped ? EBB_OK : EBB_NO_MEMORY;
    free(steps);
    if (status == EBB_OK)
        status = greedily ? try_greedily(&segments)
                          : try_segments(&segments, sqrt(segments.turn), false);
    free(segments.of_task);
    free(segments.dropped);
    return status;
}

ebb_status solve_by_chen_sqrt(struct evaluator *evaluator)
{
    return checkpoint(evaluator, false);
}

ebb_status solve_by_chen_greedy(struct evaluator *evaluator)
{
    return checkpoint(evaluator, true);
}
