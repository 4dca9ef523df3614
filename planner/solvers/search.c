/*
 * The search behind the default solver. It tunes the sweep's few prices one at a time, and then
 * nudges the prices of single tensors, or of stretches of them, keeping each change that does no
 * harm. More effort only continues the same sequence of trials, so it never gives a worse plan.
 */
#include "base/random.h"
#include "planner/solvers/solvers.h"

#include <math.h>
#include <string.h>

enum knob {
    PRICE,
    HEADROOM,
    DISTANCE_ROOTS,
    NEIGHBOUR_WEIGHT,
    REREADS,
    WRITE_PREMIUM,
    SIZE_ALONE,
    WIDE_PADDING,
    KNOB_COUNT
};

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
    [NEIGHBOUR_WEIGHT] = {false, true, 6, {0.1, 0.3, 1, 0.03, 0, 4}},
    [REREADS] = {true, true, 2, {1, 0}},
    [WRITE_PREMIUM] = {true, false, 7, {1, 0.4, 3, 10, 40, 300, 1e6}},
    [SIZE_ALONE] = {true, false, 2, {0, 1}},
    [WIDE_PADDING] = {true, false, 2, {0, 1}},
};

/* The higher premiums serve only to meet a write limit. */
#define UNLIMITED_PREMIUMS 3

struct search {
    struct contest *contest;
    uint64_t pass_limit, extra_passes;
    double price_scale;
    unsigned choices[KNOB_COUNT];
    struct bias *biases, *kept_biases;
    uint64_t draws;
};

static double setting(const struct search *search, enum knob knob)
{
    return knobs[knob].settings[search->choices[knob]];
}

static unsigned setting_count(const struct search *search, enum knob knob)
{
    bool unlimited = search->contest->aim.write_limit_bytes == UINT64_MAX;
    return knob == WRITE_PREMIUM && unlimited ? UNLIMITED_PREMIUMS : knobs[knob].count;
}

static bool applies(const struct search *search, enum knob knob)
{
    return (search->contest->paging || !knobs[knob].needs_paging) &&
           (!search->contest->options->no_remat || !knobs[knob].needs_remat);
}

static struct sweep_policy policy_of(const struct search *search)
{
    struct sweep_policy policy = contest_policy(search->contest);
    if (policy.paging)
        policy.target_bytes -= (uint64_t)((double)policy.target_bytes * setting(search, HEADROOM));
    policy.read_price = setting(search, PRICE) * search->price_scale;
    policy.write_price = policy.read_price * setting(search, WRITE_PREMIUM);
    policy.neighbour_weight = setting(search, NEIGHBOUR_WEIGHT);
    policy.distance_roots = (unsigned)setting(search, DISTANCE_ROOTS);
    policy.rereads = setting(search, REREADS) != 0;
    policy.biases = search->biases;
    return policy;
}

/* What a pass costs, in tasks of ordinary width. */
static uint64_t pass_cost(const ebb_problem *problem)
{
    return MAX(problem->tasks.count, (problem->reads.count + problem->writes.count) / 8);
}

/* A plan far from the bound has most to gain, so it gets more passes where they are cheap. */
static bool is_over(const struct search *search)
{
    const struct contest *contest = search->contest;
    uint64_t pass_limit = search->pass_limit;
    if (contest->has_winner && contest->leader.timeline.seconds > 1.15 * contest->bounds.seconds)
        pass_limit += search->extra_passes;
    return contest->passes >= pass_limit || contest_is_decided(contest);
}

static ebb_status try_policy(struct search *search, bool remat, struct result *result)
{
    struct sweep_policy policy = policy_of(search);
    policy.remat &= remat;
    struct terms terms = {
        .paging = policy.paging,
        .prefetch = true,
        .keep_bytes = policy.target_bytes,
        .manner = {setting(search, WIDE_PADDING) != 0, setting(search, SIZE_ALONE) != 0},
    };
    return contest_sweep(search->contest, &policy, terms, result);
}

static ebb_status tune(struct search *search, enum knob knob, bool *improved)
{
    unsigned start = search->choices[knob], best = start;
    for (unsigned choice = 0; choice < setting_count(search, knob) && !is_over(search); choice++) {
        if (choice == start)
            continue;
        struct result result;
        search->choices[knob] = choice;
        TRY(try_policy(search, true, &result));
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
        search->choices[knob] = (unsigned)draw(search, setting_count(search, knob));
    do
        perturb(search);
    while (draw(search, 2));
    struct result result;
    TRY(try_policy(search, true, &result));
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
    if (contest->paging)
        return try_policy(search, false, &result);
    uint64_t peak_bytes, passes = contest->passes;
    TRY(draft_frugally(contest, &peak_bytes));
    contest->passes = passes;
    return contest_enter(contest, (struct terms){0}, &result);
}

static void renew_effort(struct search *search, double share)
{
    const struct contest *contest = search->contest;
    uint64_t tasks = pass_cost(contest->problem), passes = 56 + 16000 / (8 + tasks);
    search->pass_limit =
        contest->passes + (uint64_t)(share * (double)passes) * MAX(contest->options->effort, 1);
    search->extra_passes = (uint64_t)(share * (double)MIN(tasks / 8, 300000 / (tasks + 1)));
}

/* Tunes the knobs in turn until none has moved since its own last turn, then perturbs. */
static ebb_status improve(struct search *search)
{
    for (unsigned turn = 0, settled = 0; settled < KNOB_COUNT; turn++) {
        enum knob knob = (enum knob)(turn % KNOB_COUNT);
        bool improved = false;
        if (applies(search, knob))
            TRY(tune(search, knob, &improved));
        settled = improved ? 1 : settled + 1;
    }
    while (!is_over(search))
        TRY(try_perturbation(search));
    return EBB_OK;
}

/* Prices storage by its power too, if that does better than the prices that served for time. */
static ebb_status price_for_energy(struct search *search)
{
    const struct ebb_problem_power *power = &search->contest->problem->power;
    struct search before = *search;
    double base_watts = power->idle_watts + search->contest->aim.haste_watts;
    search->price_scale = (base_watts + power->storage_watts) / (base_watts + power->compute_watts);
    struct result result;
    TRY(try_policy(search, true, &result));
    TRY(tune(search, PRICE, &result.won));
    if (!result.won)
        *search = before;
    return EBB_OK;
}

/*
 * Walks from the fastest plan to the thriftiest, caring less for time at each leg. The deadline
 * only picks among the plans met on the way, so a looser one never costs more energy.
 */
static ebb_status save_energy(struct search *search)
{
    static const struct {
        double haste; /* in multiples of the power under load */
        double share; /* of a stage's passes */
    } legs[] = {{2, 0.3}, {0.4, 0.3}, {0, 0.7}};
    struct contest *contest = search->contest;
    const struct ebb_problem_power *power = &contest->problem->power;
    contest->aim.objective = EBB_OBJECTIVE_ENERGY;
    for (size_t i = 0; i < COUNT_OF(legs); i++) {
        contest->aim.haste_watts = legs[i].haste * (power->idle_watts + power->compute_watts);
        renew_effort(search, legs[i].share);
        TRY(price_for_energy(search));
        TRY(improve(search));
    }
    return EBB_OK;
}

/*
 * Finds the fastest plan, then one within the write limit, then the one of least energy. No stage
 * depends on a limit until it meets it, so the nearest value that a refusal names will be met.
 */
static ebb_status run_stages(struct search *search)
{
    struct contest *contest = search->contest;
    const struct goal *goal = &contest->goal;
    contest->aim = (struct goal){UINT64_MAX, INFINITY, EBB_OBJECTIVE_TIME};
    contest->screens = true;
    struct result result;
    renew_effort(search, 1);
    TRY(try_policy(search, true, &result));
    if (!contest->has_winner)
        TRY(enter_sure_draft(search));
    TRY(improve(search));
    contest->aim.write_limit_bytes = goal->write_limit_bytes;
    if (contest->leader.timeline.paged_out_bytes > goal->write_limit_bytes) {
        renew_effort(search, 1);
        TRY(tune(search, WRITE_PREMIUM, &result.won));
        TRY(improve(search));
    }
    return goal->objective == EBB_OBJECTIVE_ENERGY && contest->paging ? save_energy(search)
                                                                      : EBB_OK;
}

ebb_status solve_by_search(struct contest *contest)
{
    if (!contest->paging && contest->options->no_remat)
        return EBB_OK;
    struct search search = {
        .contest = contest,
        .price_scale = 1,
        .biases = NEW_ARRAY(struct bias, contest->problem->tensors.count),
        .kept_biases = NEW_ARRAY(struct bias, contest->problem->tensors.count),
    };
    ebb_status status = search.biases && search.kept_biases ? run_stages(&search) : EBB_NO_MEMORY;
    free(search.biases);
    free(search.kept_biases);
    return status;
}
