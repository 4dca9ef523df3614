/* Judges drafts by laying them out and timing them. */
#include "planner/contest.h"

#include <math.h>
#include <string.h>

/* Rounds of paging around what could not be placed, before padding goes and everything is paged. */
#define PADDED_ROUNDS 7
#define CUT_ROUNDS 8
#define TIGHTENINGS 5

/* Screening lets a draft through if it would lead with this share of the leader's exposure. */
#define HOPED_EXPOSURE 0.55

/* A layout that does not fit is tried in shuffled orders, up to this many stays placed in all. */
#define SHUFFLED_STAYS 512
#define MAX_SHUFFLES 24

struct contest contest_begin(const ebb_problem *problem, const struct ebb_plan_options *options,
                             ebb_error *error)
{
    uint64_t unlimited = (uint64_t)1 << 62;
    struct goal goal = {options->write_limit_bytes ? options->write_limit_bytes : UINT64_MAX,
                        options->deadline_seconds ? options->deadline_seconds : INFINITY,
                        options->objective};
    return (struct contest){
        .problem = problem,
        .options = options,
        .error = error,
        .budget_bytes = options->budget_bytes ? MIN(options->budget_bytes, unlimited) : unlimited,
        .paging = may_page(problem, options),
        .goal = goal,
        .aim = goal,
    };
}

void contest_end(struct contest *contest)
{
    draft_free(&contest->draft);
    draft_free(&contest->winner.draft);
}

static double objective_of(const struct contest *contest, const struct goal *goal,
                           const struct timeline *timeline)
{
    return goal->objective == EBB_OBJECTIVE_ENERGY
               ? timeline_joules(timeline, contest->problem) + goal->haste_watts * timeline->seconds
               : timeline->seconds;
}

/* Below 0 if `timeline` beats `best`. Between equals, the one with less traffic does. */
static double compare(const struct contest *contest, const struct goal *goal,
                      const struct timeline *timeline, const struct timeline *best)
{
    if (!contest->has_winner)
        return -1;
    const double differences[] = {
        (double)MAX(timeline->paged_out_bytes, goal->write_limit_bytes) -
            (double)MAX(best->paged_out_bytes, goal->write_limit_bytes),
        MAX(timeline->seconds - goal->deadline_seconds, 0) -
            MAX(best->seconds - goal->deadline_seconds, 0),
        objective_of(contest, goal, timeline) - objective_of(contest, goal, best),
    };
    for (size_t i = 0; i < COUNT_OF(differences); i++)
        if (differences[i] != 0)
            return differences[i];
    return timeline->storage_seconds - best->storage_seconds;
}

static bool beats_winner(const struct contest *contest, const struct timeline *timeline)
{
    return compare(contest, &contest->goal, timeline, &contest->winner.timeline) < 0;
}

static double compare_with_leader(const struct contest *contest, const struct timeline *timeline)
{
    return compare(contest, &contest->aim, timeline, &contest->leader.timeline);
}

void contest_merge(struct contest *contest, struct contest *other)
{
    if (!other->has_winner || !beats_winner(contest, &other->winner.timeline))
        return;
    struct entry loser = contest->winner;
    contest->winner = other->winner;
    contest->leader = other->leader;
    contest->has_winner = true;
    other->winner = loser;
}

bool contest_is_decided(const struct contest *contest)
{
    const struct goal *aim = &contest->aim;
    const struct timeline *best = &contest->leader.timeline;
    double bound = aim->objective == EBB_OBJECTIVE_ENERGY
                       ? contest->bounds.joules + aim->haste_watts * contest->bounds.seconds
                       : contest->bounds.seconds;
    return contest->has_winner && best->paged_out_bytes <= aim->write_limit_bytes &&
           objective_of(contest, aim, best) <= bound * 1.0005;
}

/*
 * Tries orders until one is good enough, and leaves the layout placed in the best. Without
 * transfers spare memory is of no use, so the standard orders go on until next to none is wasted.
 */
static ebb_status place_best(struct contest *contest, struct layout *layout, uint64_t budget_bytes,
                             unsigned *best)
{
    uint64_t live_bytes, least_bytes = UINT64_MAX;
    TRY(layout_live_bytes(layout, &live_bytes));
    bool transfers = layout_has_transfers(layout);
    size_t shuffles = MIN(SHUFFLED_STAYS / (layout->stays.count + 1), MAX_SHUFFLES);
    size_t standard = transfers ? 1 : STANDARD_ORDERS;
    *best = 0;
    for (unsigned order = 0; order < standard + shuffles; order++) {
        contest->passes++;
        TRY(layout_place(layout, budget_bytes, order));
        if (layout->peak_bytes < least_bytes) {
            least_bytes = layout->peak_bytes;
            *best = order;
        }
        if (least_bytes <= budget_bytes &&
            (order + 1 >= standard || least_bytes <= live_bytes + live_bytes / 256))
            break;
    }
    return least_bytes == layout->peak_bytes ? EBB_OK : layout_place(layout, budget_bytes, *best);
}

static ebb_status crown(struct contest *contest, const struct entry *entry)
{
    const struct draft *from = &contest->draft;
    struct draft to = contest->winner.draft;
    bool allocated = vector_reserve(&to.runs, from->runs.count + 1) &&
                     vector_reserve(&to.loads, from->loads.count + 1);
    contest->winner = *entry;
    contest->winner.draft = to;
    if (!allocated)
        return EBB_NO_MEMORY;
    struct draft *kept = &contest->winner.draft;
    kept->runs.count = from->runs.count;
    kept->loads.count = from->loads.count;
    if (from->runs.count)
        memcpy(kept->runs.items, from->runs.items, from->runs.count * sizeof *from->runs.items);
    if (from->loads.count)
        memcpy(kept->loads.items, from->loads.items, from->loads.count * sizeof *from->loads.items);
    contest->has_winner = true;
    return EBB_OK;
}

/* What may fail to overlap: the lesser of CPU and storage time, discounted as the other outgrows
 * it. */
static double contended_seconds(const struct timeline *least)
{
    double seconds = MIN(least->cpu_seconds, least->storage_seconds);
    return seconds > 0 ? seconds * seconds / least->seconds : 0;
}

static bool is_unpromising(const struct contest *contest, const struct timeline *least)
{
    struct timeline hoped = *least;
    hoped.seconds += HOPED_EXPOSURE * contest->leader.exposure * contended_seconds(least);
    return compare_with_leader(contest, &hoped) > 0;
}

static struct leader leader_of(const struct timeline *timeline, const struct timeline *drafted)
{
    double lost_seconds = timeline->seconds - drafted->seconds;
    double contended = contended_seconds(drafted);
    return (struct leader){*timeline, contended > 0 ? MIN(lost_seconds / contended, 1) : 0};
}

static ebb_status judge(struct contest *contest, struct layout *layout, struct terms terms,
                        struct result *result)
{
    struct entry entry = {.terms = terms, .padded = terms.prefetch};
    const struct timeline drafted = layout->least;
    if (contest->screens && is_unpromising(contest, &drafted))
        return EBB_OK;
    for (unsigned round = 0;; round++) {
        double margin = compare_with_leader(contest, &layout->least);
        if (margin >= 0) {
            result->tied = margin == 0 && round == 0;
            return EBB_OK;
        }
        if (entry.padded)
            TRY(layout_pad(layout, contest->budget_bytes));
        TRY(place_best(contest, layout, contest->budget_bytes, &entry.order));
        if (layout->peak_bytes <= contest->budget_bytes)
            break;
        if (!terms.paging || terms.no_cuts || round > CUT_ROUNDS) {
            result->excess_bytes = layout->peak_bytes - contest->budget_bytes;
            return EBB_OK;
        }
        entry.padded &= round < PADDED_ROUNDS;
        TRY(round < CUT_ROUNDS ? layout_cut_overflow(layout, contest->budget_bytes, round + 1)
                               : layout_cut_all(layout));
    }
    TRY(layout_emit(layout, terms.prefetch, NULL, &entry.timeline));
    double margin = compare_with_leader(contest, &entry.timeline);
    *result = (struct result){.won = margin < 0, .tied = margin == 0};
    if (result->won)
        contest->leader = leader_of(&entry.timeline, &drafted);
    return beats_winner(contest, &entry.timeline) ? crown(contest, &entry) : EBB_OK;
}

ebb_status contest_enter(struct contest *contest, struct terms terms, struct result *result)
{
    *result = (struct result){0};
    struct layout layout = {contest->problem, &contest->draft, terms.paging, terms.manner};
    ebb_status status = layout_find_stays(&layout);
    if (status == EBB_OK && terms.keep_bytes)
        status = layout_keep_what_fits(&layout, terms.keep_bytes);
    if (status == EBB_OK)
        status = judge(contest, &layout, terms, result);
    vector_free(&layout.stays);
    return status == EBB_NO_PLAN ? EBB_OK : status;
}

struct sweep_policy contest_policy(const struct contest *contest)
{
    return (struct sweep_policy){
        .capacity_bytes = contest->budget_bytes,
        .target_bytes = contest->budget_bytes,
        .paging = contest->paging,
        .remat = !contest->options->no_remat,
    };
}

ebb_status contest_sweep(struct contest *contest, const struct sweep_policy *policy,
                         struct terms terms, struct result *result)
{
    struct sweep_policy tight = *policy;
    for (unsigned round = 0; round <= TIGHTENINGS; round++) {
        *result = (struct result){0};
        contest->passes++;
        ebb_status status = sweep(contest->problem, &tight, &contest->draft);
        if (status != EBB_OK)
            return status == EBB_NO_PLAN ? EBB_OK : status;
        TRY(contest_enter(contest, terms, result));
        uint64_t step_bytes = MAX(result->excess_bytes, tight.target_bytes >> (9 - round));
        if (!result->excess_bytes || step_bytes >= tight.target_bytes)
            break;
        tight.capacity_bytes = tight.target_bytes -= step_bytes;
    }
    return EBB_OK;
}

ebb_status contest_draft_plain(struct contest *contest)
{
    const ebb_problem *problem = contest->problem;
    struct draft *draft = &contest->draft;
    if (!vector_reserve(&draft->runs, problem->tasks.count + 1) ||
        !vector_reserve(&draft->loads, problem->reads.count + 1))
        return EBB_NO_MEMORY;
    draft->runs.count = problem->tasks.count;
    draft->loads.count = problem->reads.count;
    for (uint32_t task = 0; task < problem->tasks.count; task++)
        draft->runs.items[task] = task;
    memset(draft->loads.items, 0, draft->loads.count * sizeof *draft->loads.items);
    return EBB_OK;
}

ebb_status contest_draft_bytes(struct contest *contest, uint64_t *live_bytes, uint64_t *peak_bytes)
{
    struct layout layout = {contest->problem, &contest->draft, contest->paging};
    unsigned order;
    *live_bytes = UINT64_MAX;
    ebb_status status = layout_find_stays(&layout);
    if (status == EBB_OK)
        status = layout_live_bytes(&layout, live_bytes);
    if (status == EBB_OK && peak_bytes)
        status = place_best(contest, &layout, UINT64_MAX, &order);
    if (peak_bytes)
        *peak_bytes = status == EBB_OK ? layout.peak_bytes : UINT64_MAX;
    vector_free(&layout.stays);
    return status == EBB_NO_PLAN ? EBB_OK : status;
}

ebb_status contest_emit(struct contest *contest, ebb_plan *plan)
{
    struct entry *winner = &contest->winner;
    draft_free(&contest->draft);
    struct layout layout = {contest->problem, &winner->draft, winner->terms.paging,
                            winner->terms.manner};
    ebb_status status = layout_find_stays(&layout);
    if (status == EBB_OK && winner->padded)
        status = layout_pad(&layout, contest->budget_bytes);
    if (status == EBB_OK)
        status = layout_place(&layout, contest->budget_bytes, winner->order);
    if (status == EBB_OK)
        status = layout_emit(&layout, winner->terms.prefetch, plan, &winner->timeline);
    vector_free(&layout.stays);
    return status;
}
