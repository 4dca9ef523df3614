/* Judges drafts by laying them out and timing them. */
#include "planner/contest.h"

#include <string.h>

/* Rounds of paging around what could not be placed, before everything is paged. */
#define CUT_ROUNDS 8
#define TIGHTENINGS 5

struct contest contest_begin(const ebb_problem *problem, const struct ebb_plan_options *options)
{
    uint64_t unlimited = (uint64_t)1 << 62;
    return (struct contest){
        .problem = problem,
        .options = options,
        .budget_bytes = options->budget_bytes ? MIN(options->budget_bytes, unlimited) : unlimited,
        .paging = may_page(problem, options),
    };
}

void contest_end(struct contest *contest)
{
    draft_free(&contest->draft);
    draft_free(&contest->winner.draft);
}

/* Lower is better. Between equally fast steps, the one with less traffic wins. */
static double score(const struct timeline *timeline)
{
    return timeline->seconds + 1e-9 * timeline->storage_seconds;
}

static bool can_win(const struct contest *contest, const struct timeline *timeline)
{
    return !contest->has_winner || score(timeline) < score(&contest->winner.timeline);
}

/* Tries orders until one wastes next to nothing, and leaves the layout placed in the best. */
static ebb_status place_tightly(struct contest *contest, struct layout *layout,
                                uint64_t *live_bytes, enum place_order *best)
{
    TRY(layout_live_bytes(layout, live_bytes));
    uint64_t least_bytes = UINT64_MAX;
    *best = LARGEST_FIRST;
    for (enum place_order order = 0; order < PLACE_ORDER_COUNT; order++) {
        contest->passes++;
        TRY(layout_place(layout, UINT64_MAX, order));
        if (layout->peak_bytes < least_bytes) {
            least_bytes = layout->peak_bytes;
            *best = order;
        }
        if (least_bytes <= *live_bytes + *live_bytes / 256)
            break;
    }
    return least_bytes == layout->peak_bytes ? EBB_OK : layout_place(layout, UINT64_MAX, *best);
}

static ebb_status place(struct contest *contest, struct layout *layout, struct entry *entry)
{
    uint64_t live_bytes;
    if (!layout_has_transfers(layout))
        return place_tightly(contest, layout, &live_bytes, &entry->order);
    contest->passes++;
    entry->order = LARGEST_FIRST;
    if (entry->padded)
        TRY(layout_pad(layout, contest->budget_bytes));
    return layout_place(layout, contest->budget_bytes, entry->order);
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

static ebb_status judge(struct contest *contest, struct layout *layout, bool prefetch,
                        struct result *result)
{
    struct entry entry = {.padded = prefetch, .prefetch = prefetch};
    for (unsigned round = 0;; round++) {
        if (!can_win(contest, &layout->least)) {
            result->tied = score(&layout->least) == score(&contest->winner.timeline) &&
                           !layout_has_transfers(layout);
            return EBB_OK;
        }
        TRY(place(contest, layout, &entry));
        if (layout->peak_bytes <= contest->budget_bytes)
            break;
        if (!contest->paging || round > CUT_ROUNDS) {
            result->excess_bytes = layout->peak_bytes - contest->budget_bytes;
            return EBB_OK;
        }
        if (round == CUT_ROUNDS) {
            entry.padded = false;
            TRY(layout_cut_all(layout));
        } else {
            TRY(layout_cut_overflow(layout, contest->budget_bytes));
        }
    }
    TRY(layout_emit(layout, prefetch, NULL, &entry.timeline));
    result->won = can_win(contest, &entry.timeline);
    result->tied = !result->won && score(&entry.timeline) == score(&contest->winner.timeline);
    return result->won ? crown(contest, &entry) : EBB_OK;
}

static struct layout layout_of(const struct contest *contest, struct draft *draft)
{
    return (struct layout){.problem = contest->problem, .draft = draft, .paging = contest->paging};
}

ebb_status contest_enter(struct contest *contest, uint64_t keep_bytes, bool prefetch,
                         struct result *result)
{
    *result = (struct result){0};
    struct layout layout = layout_of(contest, &contest->draft);
    ebb_status status = layout_find_stays(&layout);
    if (status == EBB_OK && keep_bytes)
        status = layout_keep_what_fits(&layout, keep_bytes);
    if (status == EBB_OK)
        status = judge(contest, &layout, prefetch, result);
    vector_free(&layout.stays);
    return status == EBB_NO_PLAN ? EBB_OK : status;
}

ebb_status contest_sweep(struct contest *contest, const struct sweep_policy *policy,
                         struct result *result)
{
    struct sweep_policy tight = *policy;
    for (unsigned round = 0; round <= TIGHTENINGS; round++) {
        *result = (struct result){0};
        contest->passes++;
        ebb_status status = sweep(contest->problem, &tight, &contest->draft);
        if (status != EBB_OK)
            return status == EBB_NO_PLAN ? EBB_OK : status;
        TRY(contest_enter(contest, tight.target_bytes, true, result));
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
    struct layout layout = layout_of(contest, &contest->draft);
    enum place_order order;
    *live_bytes = UINT64_MAX;
    ebb_status status = layout_find_stays(&layout);
    if (status == EBB_OK)
        status = peak_bytes ? place_tightly(contest, &layout, live_bytes, &order)
                            : layout_live_bytes(&layout, live_bytes);
    if (peak_bytes)
        *peak_bytes = status == EBB_OK ? layout.peak_bytes : UINT64_MAX;
    vector_free(&layout.stays);
    return status == EBB_NO_PLAN ? EBB_OK : status;
}

ebb_status contest_emit(struct contest *contest, ebb_plan *plan)
{
    struct entry *winner = &contest->winner;
    draft_free(&contest->draft);
    struct layout layout = layout_of(contest, &winner->draft);
    ebb_status status = layout_find_stays(&layout);
    if (status == EBB_OK && winner->padded)
        status = layout_pad(&layout, contest->budget_bytes);
    if (status == EBB_OK)
        status = layout_place(&layout, contest->budget_bytes, winner->order);
    if (status == EBB_OK)
        status = layout_emit(&layout, winner->prefetch, plan, &winner->timeline);
    vector_free(&layout.stays);
    return status;
}
