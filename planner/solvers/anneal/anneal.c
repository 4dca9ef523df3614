/*
 * The stage that anneals. Cooling knows nothing of addresses, so it keeps a margin below the budget
 * for what placement loses. The margin grows when a sequence cannot be placed, and shrinks when one
 * is placed or is too slow to be worth placing.
 *
 * Each doubling of the effort adds a longer round. No round depends on the effort, so
 * more of it never gives a worse plan.
 */
#include "planner/solvers/anneal/cooling.h"
#include "planner/solvers/solvers.h"

#include <string.h>

/* Moves for each task: in the first round, and in the second. */
#define FIRST_MOVES 100
#define SECOND_MOVES 400

/*
 * A larger problem gets only as many moves as one of this size, and skips the rounds that leave it
 * fewer for each task than the first has.
 */
#define PAID_TASKS 1500

/*
 * The first round, which every solve pays for, is skipped this near the lower bound. So it is where
 * tasks are grouped, since the passes suit those better.
 */
#define NEAR_RATIO 1.02

/*
 * After its first cooling, a round makes as many moves again in cooler retries. Each round has this
 * many more of them than the one before.
 */
#define RETRIES 3
#define RETRY_HEAT 0.5

/* A round of packing takes time that grows with the square of the runs. */
#define PACKING_WORK 4e7
#define PACKING_ROUNDS 64

/* Crowding is priced from 3 to 5 margins below the limit, in turn, as no depth suits every graph.
 */
#define CROWDED_MARGINS 3
#define CROWDED_DEPTHS 3

#define MARGIN_DIVISOR                                                                             \
    8 /* of the budget, for the largest margin; and of the margin, for a step down */

struct stage {
    struct evaluator *evaluator;
    uint64_t margin_bytes, coolings;
    unsigned round;
};

static uint64_t moves_of(const ebb_problem *problem, unsigned round)
{
    uint64_t tasks = MIN(problem->tasks.count, PAID_TASKS);
    return round == 0 ? FIRST_MOVES * tasks
                      : SECOND_MOVES * tasks * MAX(round, ((uint64_t)1 << round) / 4);
}

static unsigned packing_rounds(const struct stage *stage)
{
    double runs = (double)stage->evaluator->candidate.runs.count;
    double rounds = MIN(PACKING_WORK / (runs * runs), MIN(runs / 4, PACKING_ROUNDS));
    return (unsigned)(rounds * (1 + 2 * stage->round));
}

static void adjust_margin(struct stage *stage, uint64_t excess_bytes)
{
    const struct evaluator *evaluator = stage->evaluator;
    uint64_t *margin = &stage->margin_bytes;
    if (excess_bytes == 0)
        *margin -= MIN(*margin, *margin / MARGIN_DIVISOR + 1);
    else
        *margin += evaluator->has_best ? (excess_bytes + 1) / 2 : excess_bytes;
    *margin = MIN(*margin, evaluator->budget_bytes / MARGIN_DIVISOR);
}

/*
 * Cools the evaluator's candidate, and tries it. EBB_NO_PLAN ends the round: there is too little
 * heap, or the first round, which must be cheap, came nowhere near the budget.
 */
static ebb_status try_cooling(struct stage *stage, uint64_t moves, double heat)
{
    struct evaluator *evaluator = stage->evaluator;
    const ebb_problem *problem = evaluator->problem;
    uint64_t limit_bytes = evaluator->budget_bytes - stage->margin_bytes, live_bytes;
    uint64_t depth = CROWDED_MARGINS + stage->coolings % CROWDED_DEPTHS;
    /* The problem and three candidates take less than the other half. */
    uint64_t heap_bytes =
        ebb_plan_working_bytes(problem->tasks.count, problem->tensors.count, problem->reads.count) /
        2;
    struct cooling cooling = {
        .limit_bytes = limit_bytes,
        .crowded_bytes = limit_bytes - depth * stage->margin_bytes,
        .heap_bytes = heap_bytes,
        .moves = moves,
        .heat = heat,
        .seed = stage->coolings++,
    };
    TRY(cool(problem, &cooling, &evaluator->candidate));
    TRY(evaluator_measure_bytes(evaluator, &live_bytes, NULL));
    struct evaluation evaluation = {0};
    struct candidate_options options = {.layout.packing_rounds = packing_rounds(stage)};
    if (live_bytes <= evaluator->budget_bytes)
        TRY(evaluator_try(evaluator, options, &evaluation));
    adjust_margin(stage, evaluation.excess_bytes);
    return live_bytes <= evaluator->budget_bytes || stage->round > 0 ? EBB_OK : EBB_NO_PLAN;
}

/* Every other round starts afresh, since no heat undoes a long chain of replays. */
static bool starts_from_best(const struct stage *stage)
{
    const struct evaluator *evaluator = stage->evaluator;
    return evaluator->has_best && stage->round % 2 == 0 &&
           evaluator->best.candidate.runs.count <= 2 * evaluator->problem->tasks.count;
}

static ebb_status copy_best(struct evaluator *evaluator)
{
    const struct candidate *best = &evaluator->best.candidate;
    struct candidate *start = &evaluator->candidate;
    if (!vector_reserve(&start->runs, best->runs.count))
        return EBB_NO_MEMORY;
    start->runs.count = best->runs.count;
    memcpy(start->runs.items, best->runs.items, best->runs.count * sizeof *best->runs.items);
    return EBB_OK;
}

static bool may_gain(const struct evaluator *evaluator, unsigned round)
{
    const ebb_problem *problem = evaluator->problem;
    const struct timeline *best = &evaluator->best.timeline;
    if (problem->tasks.count == 0 || moves_of(problem, round) < FIRST_MOVES * problem->tasks.count)
        return false;
    if (round == 0 && problem->has_groups)
        return false;
    if (!evaluator->has_best)
        return !evaluator->paging;
    return best->paged_in_bytes == 0 && !evaluator_is_near_bound(evaluator) &&
           (round > 0 || best->seconds > NEAR_RATIO * evaluator->bounds.seconds);
}

static ebb_status run_round(struct stage *stage)
{
    struct evaluator *evaluator = stage->evaluator;
    uint64_t moves = moves_of(evaluator->problem, stage->round);
    bool resumes = starts_from_best(stage);
    TRY(resumes ? copy_best(evaluator) : evaluator_keep_all(evaluator));
    TRY(try_cooling(stage, moves, resumes && stage->round == 0 ? RETRY_HEAT : 1));
    unsigned retries = RETRIES * (stage->round + 1);
    for (unsigned i = 0; i < retries && may_gain(evaluator, stage->round); i++)
        TRY(try_cooling(stage, moves / retries, RETRY_HEAT));
    return EBB_OK;
}

ebb_status improve_by_annealing(struct evaluator *evaluator)
{
    struct stage stage = {evaluator};
    for (unsigned effort = MAX(evaluator->options->effort, 1); effort; effort /= 2, stage.round++) {
        ebb_status status = may_gain(evaluator, stage.round) ? run_round(&stage) : EBB_OK;
        if (status != EBB_OK && status != EBB_NO_PLAN)
            return status;
    }
    return EBB_OK;
}
