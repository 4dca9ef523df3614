/*
 * The default solver. It tunes the sweep's few prices one at a time, and then nudges the prices of
 * single tensors, or of stretches of them, keeping each change that does no harm. More effort only
 * continues the same sequence of trials, so it never gives a worse plan.
 */
#include "base/random.h"
#include "planner/solvers/solvers.h"

#include <string.h>

enum knob { PRICE, HEADROOM, DISTANCE_ROOTS, NEIGHBOUR_WEIGHT, WRITE_PREMIUM, KNOB_COUNT };

#define MAX_SETTINGS 7

/* The first setting of each is the one to start from. */
static const struct {
    bool needs_paging, needs_remat;
    unsigned count;
    double settings[MAX_SETTINGS];
} knobs[KNOB_COUNT] = {
    [PRICE] = {true, true, 7, {0.3, 1, 0.1, 0.01, 3, 0.55, 0.17}},
    [HEADROOM] = {true, false, 6, {0.06, 0.15, 0.02, 0.3, 0, 0.5}},
    [DISTANCE_ROOTS] = {false, false, 3, {1, 0, 3}},
    [NEIGHBOUR_WEIGHT] = {false, true, 4, {0.1, 1, 0, 4}},
    [WRITE_PREMIUM] = {true, false, 3, {1, 0.4, 3}},
};

struct search {
    struct contest *contest;
    unsigned pass_limit;
    unsigned choices[KNOB_COUNT];
    struct bias *biases, *kept_biases;
    uint64_t draws;
};

static double setting(const struct search *search, enum knob knob)
{
    return knobs[knob].settings[search->choices[knob]];
}

static bool applies(const struct search *search, enum knob knob)
{
    return (search->contest->paging || !knobs[knob].needs_paging) &&
           (!search->contest->options->no_remat || !knobs[knob].needs_remat);
}

static struct sweep_policy policy_of(const struct search *search)
{
    const struct contest *contest = search->contest;
    double headroom = contest->paging ? setting(search, HEADROOM) : 0;
    return (struct sweep_policy){
        .capacity_bytes = contest->budget_bytes,
        .target_bytes =
            contest->budget_bytes - (uint64_t)((double)contest->budget_bytes * headroom),
        .paging = contest->paging,
        .remat = !contest->options->no_remat,
        .read_price = setting(search, PRICE),
        .write_price = setting(search, PRICE) * setting(search, WRITE_PREMIUM),
        .neighbour_weight = setting(search, NEIGHBOUR_WEIGHT),
        .distance_roots = (unsigned)setting(search, DISTANCE_ROOTS),
        .biases = search->biases,
    };
}

static bool is_over(const struct search *search)
{
    const struct contest *contest = search->contest;
    return contest->passes >= search->pass_limit ||
           (contest->has_winner &&
            contest->winner.timeline.seconds <= contest->bound_seconds * 1.0005);
}

static ebb_status try_policy(struct search *search, struct result *result)
{
    struct sweep_policy policy = policy_of(search);
    return contest_sweep(search->contest, &policy, result);
}

static ebb_status tune(struct search *search, enum knob knob, bool *improved)
{
    unsigned start = search->choices[knob], best = start;
    for (unsigned choice = 0; choice < knobs[knob].count && !is_over(search); choice++) {
        if (choice == start)
            continue;
        struct result result;
        search->choices[knob] = choice;
        TRY(try_policy(search, &result));
        best = result.won ? choice : best;
    }
    search->choices[knob] = best;
    *improved |= best != start;
    return EBB_OK;
}

static uint64_t draw(struct search *search, uint64_t count)
{
    return random_bits(0, search->draws++) % count;
}

static int8_t nudged(int8_t bias, int step)
{
    return (int8_t)MAX(MIN(bias + step, 40), -40);
}

static void perturb(struct search *search)
{
    size_t count = search->contest->problem->tensors.count;
    size_t length = MAX(count >> (1 + draw(search, 6)), 1), first = draw(search, count);
    int step = (1 << draw(search, length > 2 ? 3 : 5)) * (draw(search, 2) ? 1 : -1);
    uint64_t kind = draw(search, 8);
    for (struct bias *bias = &search->biases[first];
         bias < &search->biases[MIN(first + length, count)]; bias++) {
        if (kind == 0)
            bias->hold = !bias->hold;
        else if (kind > 3 && search->contest->paging)
            bias->paging = nudged(bias->paging, step);
        else
            bias->keep = nudged(bias->keep, step);
    }
}

static ebb_status try_perturbation(struct search *search)
{
    size_t bytes = search->contest->problem->tensors.count * sizeof *search->biases;
    memcpy(search->kept_biases, search->biases, bytes);
    enum knob knob = (enum knob)draw(search, KNOB_COUNT);
    unsigned choice = search->choices[knob];
    if (draw(search, 4) == 0)
        search->choices[knob] = (unsigned)draw(search, knobs[knob].count);
    do
        perturb(search);
    while (draw(search, 2));
    struct result result;
    TRY(try_policy(search, &result));
    if (!result.won && !result.tied && search->contest->has_winner) {
        memcpy(search->biases, search->kept_biases, bytes);
        search->choices[knob] = choice;
    }
    return EBB_OK;
}

/* Paging alone always fits if the largest task does, and the frugal draft fits the least budget. */
static ebb_status enter_sure_draft(struct search *search)
{
    struct contest *contest = search->contest;
    struct result result;
    if (contest->paging) {
        struct sweep_policy policy = policy_of(search);
        policy.remat = false;
        return contest_sweep(contest, &policy, &result);
    }
    uint64_t peak_bytes;
    unsigned passes = contest->passes;
    TRY(draft_frugally(contest, &peak_bytes));
    contest->passes = passes;
    return contest_enter(contest, 0, true, &result);
}

static ebb_status run_search(struct search *search)
{
    struct result result;
    TRY(try_policy(search, &result));
    if (!search->contest->has_winner)
        TRY(enter_sure_draft(search));
    for (bool improved = true; improved;) {
        improved = false;
        for (enum knob knob = 0; knob < KNOB_COUNT; knob++)
            if (applies(search, knob))
                TRY(tune(search, knob, &improved));
    }
    while (!is_over(search))
        TRY(try_perturbation(search));
    return EBB_OK;
}

ebb_status solve_by_search(struct contest *contest)
{
    const ebb_problem *problem = contest->problem;
    if (!contest->paging && contest->options->no_remat)
        return EBB_OK;
    unsigned passes = 48 + 16000 / (8 + (unsigned)problem->tasks.count);
    struct search search = {
        .contest = contest,
        .pass_limit = contest->passes + passes * MIN(MAX(contest->options->effort, 1), 100000),
        .biases = NEW_ARRAY(struct bias, problem->tensors.count),
        .kept_biases = NEW_ARRAY(struct bias, problem->tensors.count),
    };
    ebb_status status = search.biases && search.kept_biases ? run_search(&search) : EBB_NO_MEMORY;
    free(search.biases);
    free(search.kept_biases);
    return status;
}
