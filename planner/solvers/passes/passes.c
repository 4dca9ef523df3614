/*
 * The solver for plans that write nothing. In each round it fits a timetable to the room between
 * passes, and walks it. The walk tells how much each pass needs beside what it holds, and the next
 * round sets that much aside.
 *
 * A pass that gets less than it needs replays more inside itself, which may still cost less than
 * holding less between passes. So the rounds run under several limits on what is set aside.
 *
 * A layout takes as long as several rounds, so only the fastest walk that fits gets one. If that
 * overflows or stalls, the rounds go on with more slack.
 */
#include "planner/solvers/passes/passes.h"

#include "planner/solvers/passes/fitting.h"
#include "planner/solvers/passes/walk.h"
#include "planner/solvers/solvers.h"

#include <math.h>
#include <string.h>

#define MOST_PASSES 1024
#define PASSES_IN_ROOM 16 /* a stretch that touches less than this part of the room is no pass */

#define ROUNDS 8 /* under one limit */
#define LAYOUTS 8
#define SWEEPS 120

/* The limits, in eighths of the capacity. */
#define LEAST_RESERVE_EIGHTHS 2
#define MOST_RESERVE_EIGHTHS 5

/* A fitting's steps, which bound the time of a large problem. Later rounds only adjust. */
#define FIRST_STEPS 40000000
#define LATER_STEPS 12000000

/* A limit is left after so many rounds in a row that come no nearer to a plan, or a faster one. */
#define PATIENCE 2
#define LEAST_GAIN 0.995

/* With more slack, a timetable is fitted anew only if its walk has become this much slower. */
#define NOTABLE_LOSS 1.03

/* A layout that waits for reads for more than this part of its time may gain from slack. */
#define NOTABLE_STALL 0.02

/* What is set aside in a pass, for the slices that go through it. */
struct reserve {
    uint64_t wanted_bytes; /* so that it replays nothing inside itself */
    uint64_t least_bytes;  /* with less, it did not fit */
};

/* Where the rounds stand. */
struct attempt {
    struct reserve *reserves;
    unsigned eighths; /* the limit on what is only wanted */
    double seconds;   /* of the walk; infinite unless it fits */
};

struct rounds {
    struct evaluator *evaluator;
    struct outline outline;
    struct fitting fitting;
    struct pass_usage *usages;
    struct walk_result result; /* of the last walk, which made the evaluator's candidate */
    struct attempt now, best;
    uint64_t *best_timetable;
    uint64_t room_bytes;     /* the budget, less the state that stays */
    uint64_t capacity_bytes; /* the room, less the slack for the layout */
    uint64_t heap_bytes;     /* that a candidate and its layout may take */
    bool has_fitted;
    bool takes_any; /* stops at the first plan */
};

static void adjust_reserve(struct reserve *reserve, const struct pass_usage *usage,
                           uint64_t capacity_bytes)
{
    uint64_t held_bytes = MIN(MAX(usage[0].entry_bytes, usage[1].entry_bytes), usage->peak_bytes);
    uint64_t bytes = usage->peak_bytes - held_bytes;
    reserve->wanted_bytes = usage->extra_seconds > 0
                                ? MAX(reserve->wanted_bytes, bytes + bytes / 8)
                                : MAX(bytes, (bytes + reserve->wanted_bytes) / 2);
    /* A pass that fails while it holds little goes too deep, and holding less would not help. */
    if (usage->peak_bytes > capacity_bytes && held_bytes > capacity_bytes / 4) {
        held_bytes -= MIN(usage->peak_bytes - capacity_bytes, held_bytes / 4);
        reserve->least_bytes =
            MAX(reserve->least_bytes, capacity_bytes - MIN(held_bytes, capacity_bytes));
    }
}

static uint64_t reserve_limit(const struct rounds *rounds)
{
    return rounds->capacity_bytes / 8 * rounds->now.eighths;
}

static uint64_t room_to_hold(const struct rounds *rounds, uint32_t pass)
{
    const struct reserve *reserve = &rounds->now.reserves[pass];
    uint64_t bytes = MAX(MIN(reserve->wanted_bytes, reserve_limit(rounds)), reserve->least_bytes);
    return rounds->capacity_bytes - MIN(bytes, rounds->capacity_bytes);
}

/* A walk may use half of the slack. */
static bool walk_fits(const struct rounds *rounds)
{
    const struct candidate *candidate = &rounds->evaluator->candidate;
    const struct walk_result *result = &rounds->result;
    struct candidate_size size = {rounds->outline.problem->tensors.count, candidate->runs.count,
                                  candidate->loads.count, result->ranges, !rounds->outline.paging};
    return result->peak_bytes <= (rounds->capacity_bytes + rounds->room_bytes) / 2 &&
           !result->is_too_long && candidate_working_bytes(size) <= rounds->heap_bytes;
}

static ebb_status walk(struct rounds *rounds, uint64_t capacity_bytes)
{
    const ebb_problem *problem = rounds->evaluator->problem;
    struct candidate *candidate = &rounds->evaluator->candidate;
    struct walk_result *result = &rounds->result;
    struct agenda agenda;
    *result = (struct walk_result){rounds->usages};
    size_t longest = candidate_longest_range_limit(problem->tensors.count, problem->reads.count);
    candidate->range_limit =
        MIN(rounds->heap_bytes / candidate_range_bytes(!rounds->outline.paging), longest);
    ebb_status status = agenda_make(&rounds->fitting.timetable, candidate->range_limit, &agenda);
    if (status == EBB_OK)
        status = walk_agenda(&agenda, capacity_bytes, candidate, result);
    agenda_free(&agenda);
    rounds->now.seconds = status == EBB_OK && walk_fits(rounds)
                              ? MAX(result->cpu_seconds, result->storage_seconds)
                              : INFINITY;
    return status;
}

static void copy_attempt(const struct rounds *rounds, struct attempt *to,
                         const struct attempt *from)
{
    memcpy(to->reserves, from->reserves, rounds->outline.pass_count * sizeof *to->reserves);
    *to = (struct attempt){to->reserves, from->eighths, from->seconds};
}

static void keep_as_best(struct rounds *rounds)
{
    copy_attempt(rounds, &rounds->best, &rounds->now);
    timetable_save(&rounds->fitting.timetable, rounds->best_timetable);
}

static ebb_status play_round(struct rounds *rounds)
{
    uint32_t passes = rounds->outline.pass_count;
    for (uint32_t pass = 1; pass < passes; pass++)
        rounds->fitting.room_bytes[pass] =
            (int64_t)MIN(room_to_hold(rounds, pass - 1), room_to_hold(rounds, pass));
    /* Without groups a pass holds few slices, and other solvers do the fine work. */
    bool is_first = !rounds->has_fitted;
    unsigned sweeps = rounds->outline.problem->has_groups ? SWEEPS : SWEEPS / (is_first ? 3 : 12);
    rounds->has_fitted = true;
    if (!fitting_improve(&rounds->fitting, sweeps, is_first ? FIRST_STEPS : LATER_STEPS))
        return EBB_NO_MEMORY;
    TRY(walk(rounds, rounds->capacity_bytes));
    for (uint32_t pass = 0; pass < passes; pass++)
        adjust_reserve(&rounds->now.reserves[pass], &rounds->usages[pass], rounds->capacity_bytes);
    if (rounds->now.seconds < rounds->best.seconds)
        keep_as_best(rounds);
    return EBB_OK;
}

static bool is_done(const struct rounds *rounds)
{
    return rounds->takes_any && isfinite(rounds->best.seconds);
}

static ebb_status play_under_limit(struct rounds *rounds)
{
    uint64_t least_peak_bytes = UINT64_MAX;
    for (unsigned round = 0, idle = 0; round < ROUNDS && idle < PATIENCE && !is_done(rounds);
         round++) {
        double seconds = rounds->best.seconds;
        ebb_status status = play_round(rounds);
        if (status != EBB_OK)
            return status == EBB_NO_PLAN ? EBB_OK : status;
        uint64_t peak_bytes = rounds->result.peak_bytes;
        bool gains = isfinite(rounds->best.seconds) ? rounds->best.seconds < LEAST_GAIN * seconds
                                                    : peak_bytes < least_peak_bytes;
        idle = gains ? 0 : idle + 1;
        least_peak_bytes = MIN(least_peak_bytes, peak_bytes);
    }
    return EBB_OK;
}

static bool limit_binds(const struct rounds *rounds)
{
    for (uint32_t pass = 0; pass < rounds->outline.pass_count; pass++)
        if (rounds->now.reserves[pass].wanted_bytes > reserve_limit(rounds))
            return true;
    return false;
}

/* Whether the replays that the tasks allow leave far too much to hold. */
static bool is_hopeless(const struct rounds *rounds)
{
    return !isfinite(rounds->best.seconds) && fitting_overflow_bytes(&rounds->fitting) > 0 &&
           rounds->result.peak_bytes > 2 * rounds->capacity_bytes;
}

/* Goes on from the present limit. A higher one cannot win once the timetable alone is slower. */
static ebb_status find_fastest_walk(struct rounds *rounds)
{
    double first_seconds = 0;
    FOR_EACH (task, &rounds->outline.problem->tasks)
        first_seconds += task->seconds;
    for (;; rounds->now.eighths++) {
        TRY(play_under_limit(rounds));
        double least_seconds = first_seconds + rounds->fitting.timetable.replay_seconds;
        if (rounds->now.eighths == MOST_RESERVE_EIGHTHS || is_done(rounds) || is_hopeless(rounds) ||
            !limit_binds(rounds) || least_seconds > LEAST_GAIN * rounds->best.seconds)
            return EBB_OK;
    }
}

static ebb_status walk_best(struct rounds *rounds)
{
    copy_attempt(rounds, &rounds->now, &rounds->best);
    timetable_restore(&rounds->fitting.timetable, rounds->best_timetable);
    ebb_status status = walk(rounds, rounds->capacity_bytes);
    return status == EBB_NO_PLAN ? EBB_OK : status;
}

/* Sets `slack_bytes` to how much more the layout should have, or to 0. */
static ebb_status lay_out(struct rounds *rounds, uint64_t *slack_bytes)
{
    struct evaluator *evaluator = rounds->evaluator;
    evaluator->candidate.range_limit = rounds->result.ranges;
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
    bool stalls = evaluation.improved && !rounds->takes_any &&
                  best->seconds - best->cpu_seconds > NOTABLE_STALL * best->seconds;
    *slack_bytes = evaluation.excess_bytes ? evaluation.excess_bytes + rounds->room_bytes / 128
                   : stalls                ? rounds->room_bytes / 16
                                           : 0;
    return EBB_OK;
}

static ebb_status play_rounds(struct rounds *rounds)
{
    TRY(walk(rounds, UINT64_MAX));
    for (uint32_t pass = 0; pass < rounds->outline.pass_count; pass++)
        adjust_reserve(&rounds->now.reserves[pass], &rounds->usages[pass], UINT64_MAX);
    TRY(find_fastest_walk(rounds));
    for (unsigned layout = 0; layout < LAYOUTS && isfinite(rounds->best.seconds); layout++) {
        uint64_t slack_bytes;
        TRY(walk_best(rounds));
        TRY(lay_out(rounds, &slack_bytes));
        if (slack_bytes == 0)
            break;
        rounds->capacity_bytes -= MIN(slack_bytes, rounds->capacity_bytes / 8);
        TRY(walk_best(rounds));
        bool is_slower = rounds->now.seconds > NOTABLE_LOSS * rounds->best.seconds;
        keep_as_best(rounds);
        if (is_slower)
            TRY(find_fastest_walk(rounds));
    }
    return EBB_OK;
}

static ebb_status solve_outlined(struct rounds *rounds)
{
    const struct outline *outline = &rounds->outline;
    uint32_t passes = outline->pass_count;
    uint64_t own_bytes = outline_bytes(outline) + fitting_bytes(outline) +
                         passes * (sizeof *rounds->usages + 2 * sizeof(struct reserve)) +
                         timetable_saved_words(outline) * sizeof(uint64_t);
    if (own_bytes > rounds->heap_bytes / 2)
        return EBB_OK;
    rounds->heap_bytes -= own_bytes;
    bool allocated =
        (rounds->usages = NEW_ARRAY(struct pass_usage, passes)) &&
        (rounds->now.reserves = NEW_ARRAY(struct reserve, passes)) &&
        (rounds->best.reserves = NEW_ARRAY(struct reserve, passes)) &&
        (rounds->best_timetable = NEW_ARRAY(uint64_t, timetable_saved_words(outline))) &&
        fitting_init(&rounds->fitting, outline, rounds->room_bytes);
    return allocated ? play_rounds(rounds) : EBB_NO_MEMORY;
}

/* What placement loses grows with the size of the tiles. */
static uint64_t first_slack(const ebb_problem *problem, uint64_t room_bytes)
{
    uint64_t bytes = problem->has_groups ? largest_task_bytes(problem) / 3 : 0;
    return MIN(MAX(bytes, room_bytes / 32), room_bytes / 12);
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
        .capacity_bytes = room_bytes - first_slack(problem, room_bytes),
        .heap_bytes = solver_heap_bytes(problem, evaluator->options),
        .now.eighths = LEAST_RESERVE_EIGHTHS,
        .best.seconds = INFINITY,
    };
    struct outline_options options = {evaluator->paging, room_bytes / PASSES_IN_ROOM, MOST_PASSES};
    ebb_status status =
        outline_make(problem, &options, &rounds.outline) ? solve_outlined(&rounds) : EBB_NO_MEMORY;
    free(rounds.usages);
    free(rounds.now.reserves);
    free(rounds.best.reserves);
    free(rounds.best_timetable);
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
