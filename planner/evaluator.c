/* Evaluates candidate schedules by laying them out and timing them. */
#include "planner/evaluator.h"

#include <math.h>
#include <string.h>

/*
 * A layout that does not fit pages more and is placed again. It loses its padding after the first
 * number of rounds, and pages everything after the second.
 */
#define PADDED_ROUNDS 7
#define CUT_ROUNDS 8
#define TIGHTENINGS 5

/*
 * Screening assumes that a candidate's exposure will be this fraction of the incumbent's, and skips
 * the candidate if it would be worse even so.
 */
#define HOPED_EXPOSURE 0.55

/*
 * A layout that does not fit is placed again in shuffled orders, until this many live ranges have
 * been placed in all.
 */
#define SHUFFLED_RANGES 512
#define MAX_SHUFFLES 24

struct evaluator evaluator_begin(const ebb_problem *problem, const struct ebb_plan_options *options,
                                 ebb_error *error)
{
    uint64_t unlimited = (uint64_t)1 << 62;
    struct goal goal = {options->write_limit_bytes ? options->write_limit_bytes : UINT64_MAX,
                        options->deadline_seconds ? options->deadline_seconds : INFINITY,
                        options->objective};
    return (struct evaluator){
        .problem = problem,
        .options = options,
        .error = error,
        .budget_bytes = options->budget_bytes ? MIN(options->budget_bytes, unlimited) : unlimited,
        .paging = may_page(problem, options),
        .goal = goal,
        .search_goal = goal,
    };
}

void evaluator_end(struct evaluator *evaluator)
{
    candidate_free(&evaluator->candidate);
    candidate_free(&evaluator->best.candidate);
}

static double objective_of(const struct evaluator *evaluator, const struct goal *goal,
                           const struct timeline *timeline)
{
    if (goal->objective == EBB_OBJECTIVE_TIME)
        return wear_priced_seconds(evaluator->options, timeline->seconds,
                                   timeline->paged_out_bytes);
    double joules =
        timeline_joules(timeline, evaluator->problem) + goal->haste_watts * timeline->seconds;
    return wear_priced_joules(evaluator->options, &evaluator->problem->power, joules,
                              timeline->seconds, timeline->paged_out_bytes);
}

/* Below 0 if `timeline` is better than `best`. A tie goes to the one with less storage time. */
static double compare(const struct evaluator *evaluator, const struct goal *goal,
                      const struct timeline *timeline, const struct timeline *best)
{
    if (!evaluator->has_best)
        return -1;
    const double differences[] = {
        (double)MAX(timeline->paged_out_bytes, goal->write_limit_bytes) -
            (double)MAX(best->paged_out_bytes, goal->write_limit_bytes),
        MAX(timeline->seconds - goal->deadline_seconds, 0) -
            MAX(best->seconds - goal->deadline_seconds, 0),
        objective_of(evaluator, goal, timeline) - objective_of(evaluator, goal, best),
    };
    for (size_t i = 0; i < COUNT_OF(differences); i++)
        if (differences[i] != 0)
            return differences[i];
    return timeline->storage_seconds - best->storage_seconds;
}

static bool beats_best(const struct evaluator *evaluator, const struct timeline *timeline)
{
    return compare(evaluator, &evaluator->goal, timeline, &evaluator->best.timeline) < 0;
}

static double compare_with_incumbent(const struct evaluator *evaluator,
                                     const struct timeline *timeline)
{
    return compare(evaluator, &evaluator->search_goal, timeline, &evaluator->incumbent.timeline);
}

void evaluator_merge(struct evaluator *evaluator, struct evaluator *other)
{
    if (!other->has_best || !beats_best(evaluator, &other->best.timeline))
        return;
    struct timed_candidate displaced = evaluator->best;
    evaluator->best = other->best;
    evaluator->incumbent = other->incumbent;
    evaluator->has_best = true;
    other->best = displaced;
}

bool evaluator_is_near_bound(const struct evaluator *evaluator)
{
    const struct goal *goal = &evaluator->search_goal;
    const struct timeline *best = &evaluator->incumbent.timeline;
    double bound = goal->objective == EBB_OBJECTIVE_ENERGY
                       ? evaluator->bounds.joules + goal->haste_watts * evaluator->bounds.seconds
                       : evaluator->bounds.seconds;
    return evaluator->has_best && best->paged_out_bytes <= goal->write_limit_bytes &&
           objective_of(evaluator, goal, best) <= bound * 1.0005;
}

/*
 * Tries placement orders until one is good enough, and leaves the layout placed in the best. A
 * layout without transfers gains nothing from spare memory, so it goes on through the standard
 * orders until its peak is close to its live bytes.
 */
static ebb_status place_best(struct evaluator *evaluator, struct layout *layout,
                             uint64_t budget_bytes, unsigned *best)
{
    uint64_t live_bytes, least_bytes = UINT64_MAX;
    TRY(layout_live_bytes(layout, &live_bytes));
    bool transfers = layout_has_transfers(layout);
    size_t shuffles = MIN(SHUFFLED_RANGES / (layout->live_ranges.count + 1), MAX_SHUFFLES);
    size_t standard = transfers ? 1 : STANDARD_ORDERS;
    *best = 0;
    /* The orders by size scatter what is held among the slices, and nearly always lose. */
    bool skips_sizes = layout->options.is_sliced && !transfers && shuffles == 0;
    for (unsigned order = skips_sizes ? LONGEST_FIRST : 0; order < standard + shuffles; order++) {
        evaluator->passes++;
        TRY(layout_place(layout, budget_bytes, order));
        if (layout->peak_bytes < least_bytes) {
            least_bytes = layout->peak_bytes;
            *best = order;
        }
        if (least_bytes <= budget_bytes &&
            (order + 1 >= standard || least_bytes <= live_bytes + live_bytes / 256))
            break;
    }
    for (unsigned order = BY_FOURTH_ROOT;
         layout->options.is_sliced && least_bytes > budget_bytes && order < SLICED_ORDERS_END;
         order++) {
        TRY(layout_place(layout, budget_bytes, order));
        *best = layout->peak_bytes < least_bytes ? order : *best;
        least_bytes = MIN(least_bytes, layout->peak_bytes);
    }
    if (least_bytes > budget_bytes && layout->options.packing_rounds) {
        TRY(layout_pack(layout, budget_bytes));
        if (layout->peak_bytes <= least_bytes) {
            *best = PACKED_ORDER;
            return EBB_OK;
        }
    }
    return least_bytes == layout->peak_bytes ? EBB_OK : layout_place(layout, budget_bytes, *best);
}

static ebb_status keep_as_best(struct evaluator *evaluator, const struct timed_candidate *timed)
{
    const struct candidate *from = &evaluator->candidate;
    struct candidate to = evaluator->best.candidate;
    bool allocated = vector_reserve(&to.runs, from->runs.count + 1) &&
                     vector_reserve(&to.loads, from->loads.count + 1);
    evaluator->best = *timed;
    evaluator->best.candidate = to;
    if (!allocated)
        return EBB_NO_MEMORY;
    struct candidate *kept = &evaluator->best.candidate;
    kept->range_limit = from->range_limit;
    kept->runs.count = from->runs.count;
    kept->loads.count = from->loads.count;
    if (from->runs.count)
        memcpy(kept->runs.items, from->runs.items, from->runs.count * sizeof *from->runs.items);
    if (from->loads.count)
        memcpy(kept->loads.items, from->loads.items, from->loads.count * sizeof *from->loads.items);
    evaluator->has_best = true;
    return EBB_OK;
}

/*
 * The time that is lost if transfers fail to overlap with computing: the lesser of CPU and storage
 * time, scaled down when the other is much longer.
 */
static double contended_seconds(const struct timeline *least)
{
    double seconds = MIN(least->cpu_seconds, least->storage_seconds);
    return seconds > 0 ? seconds * seconds / least->seconds : 0;
}

static bool is_unpromising(const struct evaluator *evaluator, const struct timeline *least)
{
    struct timeline hoped = *least;
    hoped.seconds += HOPED_EXPOSURE * evaluator->incumbent.exposure * contended_seconds(least);
    return compare_with_incumbent(evaluator, &hoped) > 0;
}

static struct incumbent incumbent_of(const struct timeline *timeline, const struct timeline *ideal)
{
    double lost_seconds = timeline->seconds - ideal->seconds;
    double contended = contended_seconds(ideal);
    return (struct incumbent){*timeline, contended > 0 ? MIN(lost_seconds / contended, 1) : 0};
}

static ebb_status evaluate_layout(struct evaluator *evaluator, struct layout *layout,
                                  struct candidate_options options, struct evaluation *evaluation)
{
    struct timed_candidate timed = {.options = options, .padded = options.prefetch};
    const struct timeline ideal = layout->least;
    if (evaluator->screens && is_unpromising(evaluator, &ideal))
        return EBB_OK;
    for (unsigned round = 0;; round++) {
        double margin = compare_with_incumbent(evaluator, &layout->least);
        if (margin >= 0) {
            evaluation->tied = margin == 0 && round == 0;
            return EBB_OK;
        }
        if (timed.padded)
            TRY(layout_pad(layout, evaluator->budget_bytes));
        TRY(place_best(evaluator, layout, evaluator->budget_bytes, &timed.order));
        if (layout->peak_bytes <= evaluator->budget_bytes)
            break;
        if (!options.paging || options.no_cuts || round > CUT_ROUNDS) {
            evaluation->excess_bytes = layout->peak_bytes - evaluator->budget_bytes;
            return EBB_OK;
        }
        timed.padded &= round < PADDED_ROUNDS;
        TRY(round < CUT_ROUNDS ? layout_cut_overflow(layout, evaluator->budget_bytes, round + 1)
                               : layout_cut_all(layout));
    }
    TRY(layout_emit(layout, options.prefetch, NULL, &timed.timeline));
    double margin = compare_with_incumbent(evaluator, &timed.timeline);
    *evaluation = (struct evaluation){.improved = margin < 0, .tied = margin == 0};
    if (evaluation->improved)
        evaluator->incumbent = incumbent_of(&timed.timeline, &ideal);
    return beats_best(evaluator, &timed.timeline) ? keep_as_best(evaluator, &timed) : EBB_OK;
}

ebb_status evaluator_try(struct evaluator *evaluator, struct candidate_options options,
                         struct evaluation *evaluation)
{
    *evaluation = (struct evaluation){0};
    options.no_cuts |= evaluator_is_read_only(evaluator);
    struct layout layout = {evaluator->problem, &evaluator->candidate, options.paging,
                            options.layout};
    ebb_status status = layout_find_live_ranges(&layout);
    if (status == EBB_OK && options.keep_bytes)
        status = layout_keep_what_fits(&layout, options.keep_bytes);
    if (status == EBB_OK)
        status = evaluate_layout(evaluator, &layout, options, evaluation);
    vector_free(&layout.live_ranges);
    return status == EBB_NO_PLAN ? EBB_OK : status;
}

struct sweep_policy evaluator_policy(const struct evaluator *evaluator)
{
    return (struct sweep_policy){
        .capacity_bytes = evaluator->budget_bytes,
        .target_bytes = evaluator->budget_bytes,
        .paging = evaluator->paging,
        .read_only = evaluator_is_read_only(evaluator),
        .remat = !evaluator->options->no_remat,
    };
}

ebb_status evaluator_try_policy(struct evaluator *evaluator, const struct sweep_policy *policy,
                                struct candidate_options options, struct evaluation *evaluation)
{
    struct sweep_policy tight = *policy;
    for (unsigned round = 0; round <= TIGHTENINGS; round++) {
        *evaluation = (struct evaluation){0};
        evaluator->passes++;
        ebb_status status = sweep(evaluator->problem, &tight, &evaluator->candidate);
        if (status != EBB_OK)
            return status == EBB_NO_PLAN ? EBB_OK : status;
        TRY(evaluator_try(evaluator, options, evaluation));
        uint64_t step_bytes = MAX(evaluation->excess_bytes, tight.target_bytes >> (9 - round));
        if (!evaluation->excess_bytes || step_bytes >= tight.target_bytes)
            break;
        tight.capacity_bytes = tight.target_bytes -= step_bytes;
    }
    return EBB_OK;
}

ebb_status evaluator_keep_all(struct evaluator *evaluator)
{
    const ebb_problem *problem = evaluator->problem;
    struct candidate *candidate = &evaluator->candidate;
    if (!vector_reserve(&candidate->runs, problem->tasks.count + 1) ||
        !vector_reserve(&candidate->loads, problem->reads.count + 1))
        return EBB_NO_MEMORY;
    candidate->runs.count = problem->tasks.count;
    candidate->loads.count = problem->reads.count;
    for (uint32_t task = 0; task < problem->tasks.count; task++)
        candidate->runs.items[task] = task;
    memset(candidate->loads.items, 0, candidate->loads.count * sizeof *candidate->loads.items);
    return EBB_OK;
}

ebb_status evaluator_measure_bytes(struct evaluator *evaluator, uint64_t *live_bytes,
                                   uint64_t *peak_bytes)
{
    struct layout layout = {evaluator->problem, &evaluator->candidate, evaluator->paging};
    unsigned order;
    *live_bytes = UINT64_MAX;
    ebb_status status = layout_find_live_ranges(&layout);
    if (status == EBB_OK)
        status = layout_live_bytes(&layout, live_bytes);
    if (status == EBB_OK && peak_bytes)
        status = place_best(evaluator, &layout, UINT64_MAX, &order);
    if (peak_bytes)
        *peak_bytes = status == EBB_OK ? layout.peak_bytes : UINT64_MAX;
    vector_free(&layout.live_ranges);
    return status == EBB_NO_PLAN ? EBB_OK : status;
}

ebb_status evaluator_emit(struct evaluator *evaluator, ebb_plan *plan)
{
    struct timed_candidate *best = &evaluator->best;
    candidate_free(&evaluator->candidate);
    struct layout layout = {evaluator->problem, &best->candidate, best->options.paging,
                            best->options.layout};
    ebb_status status = layout_find_live_ranges(&layout);
    if (status == EBB_OK && best->padded)
        status = layout_pad(&layout, evaluator->budget_bytes);
    if (status == EBB_OK)
        status = layout_place(&layout, evaluator->budget_bytes, best->order);
    if (status == EBB_OK)
        status = layout_emit(&layout, best->options.prefetch, plan, &best->timeline);
    vector_free(&layout.live_ranges);
    return status;
}
