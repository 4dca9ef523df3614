/*
 * The solver for plans that write nothing. In each round it fits a timetable to the room between
 * passes, and walks it. The walk tells how much each pass needs beside what it holds, and the next
 * round sets that much aside. A walk that fits is laid out, and if the layout overflows or stalls,
 * later rounds leave it more slack.
 */
#include "planner/solvers/passes/passes.h"

#include "planner/solvers/passes/fitting.h"
#include "planner/solvers/passes/walk.h"
#include "planner/solvers/solvers.h"

#include <math.h>

#define MOST_PASSES 1024
#define PASSES_IN_ROOM 16 /* a stretch that touches less than this part of the room is no pass */

#define ROUNDS 12
#define SWEEPS 40

/* A fitting's steps, which bound the time of a large problem. Later rounds only adjust. */
#define FIRST_STEPS 40000000
#define LATER_STEPS 12000000

/* The search ends after so many rounds in a row that bring it no nearer to a plan, or a better one.
 */
#define PATIENCE 3
#define LEAST_GAIN 0.995

/* A layout that waits for reads for more than this part of its time may gain from slack. */
#define NOTABLE_STALL 0.02

struct rounds {
    struct evaluator *evaluator;
    struct outline outline;
    struct fitting fitting;
    struct pass_usage *usages;
    uint64_t *reserves;      /* by pass: for the slices that go through it */
    uint64_t room_bytes;     /* the budget, less the state that stays */
    uint64_t capacity_bytes; /* the room, less the slack for the layout */
    uint64_t heap_bytes;     /* that a candidate and its layout may take */
    uint64_t least_peak_bytes;
    double placed_seconds; /* of the last walk that was laid out in this capacity */
    unsigned idle_rounds;
    bool takes_any; /* stops at the first plan */
};

static uint64_t working_set_bytes(const struct pass_usage *usage)
{
    uint64_t held_bytes = MAX(usage[0].entry_bytes, usage[1].entry_bytes);
    return usage->peak_bytes - MIN(held_bytes, usage->peak_bytes);
}

static uint64_t next_reserve(const struct pass_usage *usage, uint64_t reserve,
                             uint64_t capacity_bytes)
{
    uint64_t bytes = working_set_bytes(usage), half_bytes = capacity_bytes / 2;
    if (usage->peak_bytes > capacity_bytes) {
        reserve += MIN(usage->peak_bytes - capacity_bytes, capacity_bytes / 16);
        return MAX(reserve, MIN(bytes, half_bytes));
    }
    if (usage->extra_seconds > 0)
        return MAX(reserve, MIN(bytes + bytes / 8, half_bytes));
    return MAX(bytes, (bytes + reserve) / 2);
}

static ebb_status walk(struct rounds *rounds, uint64_t capacity_bytes, struct walk_result *result)
{
    const ebb_problem *problem = rounds->evaluator->problem;
    struct candidate *candidate = &rounds->evaluator->candidate;
    struct agenda agenda;
    *result = (struct walk_result){rounds->usages};
    size_t longest = candidate_longest_range_limit(problem->tensors.count, problem->reads.count);
    candidate->range_limit = MIN(rounds->heap_bytes / LEAST_RANGE_BYTES, longest);
    ebb_status status = agenda_make(&rounds->fitting.timetable, candidate->range_limit, &agenda);
    if (status == EBB_OK)
        status = walk_agenda(&agenda, capacity_bytes, candidate, result);
    agenda_free(&agenda);
    return status;
}

static void add_slack(struct rounds *rounds, uint64_t bytes)
{
    rounds->capacity_bytes -= MIN(bytes, rounds->capacity_bytes / 8);
    rounds->placed_seconds = INFINITY;
    rounds->least_peak_bytes = UINT64_MAX;
}

static ebb_status lay_out(struct rounds *rounds, const struct walk_result *result, double seconds)
{
    struct evaluator *evaluator = rounds->evaluator;
    struct candidate *candidate = &evaluator->candidate;
    struct candidate_size size = {evaluator->problem->tensors.count, candidate->runs.count,
                                  candidate->loads.count, result->ranges};
    if (result->is_too_long || candidate_working_bytes(size) > rounds->heap_bytes)
        return EBB_OK;
    candidate->range_limit = result->ranges;
    struct candidate_options options = {
        .paging = evaluator->paging,
        .no_cuts = true,
        .prefetch = true,
        .keep_bytes = evaluator->budget_bytes - (rounds->room_bytes - rounds->capacity_bytes),
        .layout.is_sliced = true,
    };
    struct evaluation evaluation;
    TRY(evaluator_try(evaluator, options, &evaluation));
    const struct timeline *best = &evaluator->incumbent.timeline;
    if (evaluation.improved || evaluation.excess_bytes)
        rounds->idle_rounds = 0;
    if (evaluation.excess_bytes)
        add_slack(rounds, evaluation.excess_bytes + rounds->room_bytes / 128);
    else if (evaluation.improved && best->seconds - best->cpu_seconds > NOTABLE_STALL * seconds)
        add_slack(rounds, rounds->room_bytes / 16);
    else
        rounds->placed_seconds = seconds;
    return EBB_OK;
}

static ebb_status play_round(struct rounds *rounds, bool is_first)
{
    uint32_t passes = rounds->outline.pass_count;
    uint64_t capacity_bytes = rounds->capacity_bytes;
    for (uint32_t pass = 1; pass < passes; pass++) {
        uint64_t reserve = MAX(rounds->reserves[pass - 1], rounds->reserves[pass]);
        rounds->fitting.room_bytes[pass] = (int64_t)(capacity_bytes - MIN(reserve, capacity_bytes));
    }
    /* Without groups a pass holds few slices, and other solvers do the fine work. */
    unsigned sweeps = is_first || rounds->outline.problem->has_groups ? SWEEPS : SWEEPS / 4;
    if (!fitting_improve(&rounds->fitting, sweeps, is_first ? FIRST_STEPS : LATER_STEPS))
        return EBB_NO_MEMORY;
    rounds->idle_rounds++;
    struct walk_result result;
    TRY(walk(rounds, capacity_bytes, &result));
    for (uint32_t pass = 0; pass < passes; pass++)
        rounds->reserves[pass] =
            next_reserve(&rounds->usages[pass], rounds->reserves[pass], capacity_bytes);
    if (result.peak_bytes > capacity_bytes && result.peak_bytes < rounds->least_peak_bytes &&
        !rounds->evaluator->has_best)
        rounds->idle_rounds = 0;
    rounds->least_peak_bytes = MIN(rounds->least_peak_bytes, result.peak_bytes);
    double seconds = MAX(result.cpu_seconds, result.storage_seconds);
    return result.peak_bytes <= (capacity_bytes + rounds->room_bytes) / 2 &&
                   seconds < LEAST_GAIN * rounds->placed_seconds
               ? lay_out(rounds, &result, seconds)
               : EBB_OK;
}

static ebb_status play_rounds(struct rounds *rounds)
{
    struct walk_result plain;
    TRY(walk(rounds, UINT64_MAX, &plain));
    for (uint32_t pass = 0; pass < rounds->outline.pass_count; pass++)
        rounds->reserves[pass] =
            MIN(working_set_bytes(&rounds->usages[pass]), rounds->capacity_bytes / 2);
    for (unsigned round = 0; round < ROUNDS && rounds->idle_rounds < PATIENCE; round++) {
        ebb_status status = play_round(rounds, round == 0);
        if (status == EBB_NO_MEMORY)
            return status;
        if (rounds->takes_any && rounds->evaluator->has_best)
            break;
    }
    return EBB_OK;
}

static ebb_status solve_outlined(struct rounds *rounds)
{
    const struct outline *outline = &rounds->outline;
    uint64_t own_bytes = outline_bytes(outline) + fitting_bytes(outline) +
                         outline->pass_count * (sizeof *rounds->usages + sizeof *rounds->reserves);
    if (own_bytes > rounds->heap_bytes / 2)
        return EBB_OK;
    rounds->heap_bytes -= own_bytes;
    rounds->usages = NEW_ARRAY(struct pass_usage, outline->pass_count);
    rounds->reserves = NEW_ARRAY(uint64_t, outline->pass_count);
    bool allocated = rounds->usages && rounds->reserves &&
                     fitting_init(&rounds->fitting, outline, rounds->room_bytes);
    return allocated ? play_rounds(rounds) : EBB_NO_MEMORY;
}

static ebb_status solve(struct evaluator *evaluator, bool takes_any)
{
    const ebb_problem *problem = evaluator->problem;
    uint64_t state_bytes = resident_state_bytes(problem, evaluator->paging);
    if (evaluator->options->no_remat || state_bytes >= evaluator->budget_bytes ||
        problem->tasks.count == 0)
        return EBB_OK;
    uint64_t room_bytes = evaluator->budget_bytes - state_bytes;
    struct rounds rounds = {
        .evaluator = evaluator,
        .takes_any = takes_any,
        .room_bytes = room_bytes,
        .capacity_bytes = room_bytes - room_bytes / 32,
        .heap_bytes = solver_heap_bytes(problem, evaluator->options),
        .least_peak_bytes = UINT64_MAX,
        .placed_seconds = INFINITY,
    };
    struct outline_options options = {evaluator->paging, room_bytes / PASSES_IN_ROOM, MOST_PASSES};
    ebb_status status =
        outline_make(problem, &options, &rounds.outline) ? solve_outlined(&rounds) : EBB_NO_MEMORY;
    free(rounds.usages);
    free(rounds.reserves);
    fitting_free(&rounds.fitting);
    outline_free(&rounds.outline);
    candidate_free(&evaluator->candidate);
    return status == EBB_NO_PLAN ? EBB_OK : status;
}

ebb_status solve_by_passes(struct evaluator *evaluator)
{
    return solve(evaluator, false);
}

ebb_status find_any_by_passes(struct evaluator *evaluator)
{
    return solve(evaluator, true);
}
