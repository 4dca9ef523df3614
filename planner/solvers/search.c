/*
 * The search behind the default solver. It tunes the sweep's few prices one at a time, and then
 * nudges the prices of single tensors, or of stretches of them, keeping each change that does no
 * harm. More effort only continues the same sequence of trials, so it never gives a worse plan.
 */
#include "base/random.h"
#include "planner/solvers/passes/ladder.h"
#include "planner/solvers/passes/passes.h"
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

/* The higher premiums serve only to meet a write limit, or to spare the storage. */
#define UNLIMITED_PREMIUMS 3

#define GROUPED_EFFORT 0.25

struct search {
    struct evaluator *evaluator;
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
    bool unlimited = search->evaluator->search_goal.write_limit_bytes == UINT64_MAX &&
                     !search->evaluator->options->spares_storage;
    return knob == WRITE_PREMIUM && unlimited ? UNLIMITED_PREMIUMS : knobs[knob].count;
}

static bool applies(const struct search *search, enum knob knob)
{
    if (knob == WRITE_PREMIUM && evaluator_is_read_only(search->evaluator))
        return false;
    return (search->evaluator->paging || !knobs[knob].needs_paging) &&
           (!search->evaluator->options->no_remat || !knobs[knob].needs_remat);
}

static struct sweep_policy policy_of(const struct search *search)
{
    struct sweep_policy policy = evaluator_policy(search->evaluator);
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

/* The cost of one sweep or placement, in tasks with an ordinary number of operands. */
static uint64_t pass_cost(const ebb_problem *problem)
{
    return MAX(problem->tasks.count, (problem->reads.count + problem->writes.count) / 8);
}

/* A plan far from the bound has most to gain, so it gets more passes where they are cheap. */
static bool is_over(const struct search *search)
{
    const struct evaluator *evaluator = search->evaluator;
    uint64_t pass_limit = search->pass_limit;
    if (evaluator->has_best &&
        evaluator->incumbent.timeline.seconds > 1.15 * evaluator->bounds.seconds)
        pass_limit += search->extra_passes;
    return evaluator->passes >= pass_limit || evaluator_is_near_bound(evaluator);
}

static ebb_status try_policy(struct search *search, bool remat, struct evaluation *evaluation)
{
    struct sweep_policy policy = policy_of(search);
    policy.remat &= remat;
    struct candidate_options options = {
        .paging = policy.paging,
        .prefetch = true,
        .keep_bytes = policy.target_bytes,
        .layout = {setting(search, WIDE_PADDING) != 0, setting(search, SIZE_ALONE) != 0},
    };
    return evaluator_try_policy(search->evaluator, &policy, options, evaluation);
}

static ebb_status tune(struct search *search, enum knob knob, bool *improved)
{
    unsigned start = search->choices[knob], best = start;
    for (unsigned choice = 0; choice < setting_count(search, knob) && !is_over(search); choice++) {
        if (choice == start)
            continue;
        struct evaluation evaluation;
        search->choices[knob] = choice;
        TRY(try_policy(search, true, &evaluation));
        best = evaluation.improved ? choice : best;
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
    size_t count = search->evaluator->problem->tensors.count;
    size_t length = MAX(count >> (1 + draw(search, 6)), 1), first = draw(search, count);
    int step = (1 << draw(search, length > 2 ? 3 : 5)) * (draw(search, 2) ? 1 : -1);
    uint64_t kind = draw(search, 8);
    for (struct bias *bias = &search->biases[first];
         bias < &search->biases[MIN(first + length, count)]; bias++) {
        if (kind == 0)
            bias->hold = !bias->hold;
        else if (kind > 3 && search->evaluator->paging)
            bias->paging = nudged(bias->paging, step);
        else
            bias->keep = nudged(bias->keep, step);
    }
}

static ebb_status try_perturbation(struct search *search)
{
    size_t bytes = search->evaluator->problem->tensors.count * sizeof *search->biases;
    memcpy(search->kept_biases, search->biases, bytes);
    enum knob knob = (enum knob)draw(search, KNOB_COUNT);
    unsigned choice = search->choices[knob];
    if (draw(search, 4) == 0)
        search->choices[knob] = (unsigned)draw(search, setting_count(search, knob));
    do
        perturb(search);
    while (draw(search, 2));
    struct evaluation evaluation;
    TRY(try_policy(search, true, &evaluation));
    if (!evaluation.improved && !evaluation.tied && search->evaluator->has_best) {
        memcpy(search->biases, search->kept_biases, bytes);
        search->choices[knob] = choice;
    }
    return EBB_OK;
}

/*
 * Evaluates a candidate that is certain to fit. Paging alone fits if the largest task does. Without
 * paging, the frugal candidate fits the least budget.
 */
static ebb_status try_fallback(struct search *search)
{
    struct evaluator *evaluator = search->evaluator;
    struct evaluation evaluation;
    if (evaluator->paging)
        return try_policy(search, false, &evaluation);
    uint64_t peak_bytes, passes = evaluator->passes;
    TRY(find_frugal_candidate(evaluator, &peak_bytes));
    TRY(descend_ladder(evaluator, LADDER_WITHIN_BUDGET, &peak_bytes));
    evaluator->passes = passes;
    ebb_status status = evaluator_try(
        evaluator, (struct candidate_options){.layout.is_sliced = evaluator->problem->has_groups},
        &evaluation);
    candidate_free(&evaluator->candidate);
    return status;
}

static void renew_effort(struct search *search, double fraction)
{
    const struct evaluator *evaluator = search->evaluator;
    uint64_t tasks = pass_cost(evaluator->problem), passes = 56 + 16000 / (8 + tasks);
    search->pass_limit = evaluator->passes +
                         (uint64_t)(fraction * (double)passes) * MAX(evaluator->options->effort, 1);
    search->extra_passes = (uint64_t)(fraction * (double)MIN(tasks / 8, 300000 / (tasks + 1)));
}

/* Tunes the knobs in turn until a full round changes none, and then tries random perturbations. */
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
    const struct ebb_problem_power *power = &search->evaluator->problem->power;
    struct search before = *search;
    double base_watts = power->idle_watts + search->evaluator->search_goal.haste_watts;
    search->price_scale = (base_watts + power->storage_watts) / (base_watts + power->compute_watts);
    struct evaluation evaluation;
    TRY(try_policy(search, true, &evaluation));
    TRY(tune(search, PRICE, &evaluation.improved));
    if (!evaluation.improved)
        *search = before;
    return EBB_OK;
}

/*
 * Moves from the fastest plan to the one of least energy in three legs, each of which gives time
 * less weight. The deadline only picks among the plans found on the way, so a looser deadline never
 * costs more energy.
 */
static ebb_status save_energy(struct search *search)
{
    static const struct {
        double haste;    /* in multiples of the power under load */
        double fraction; /* of the passes that one goal gets */
    } legs[] = {{2, 0.3}, {0.4, 0.3}, {0, 0.7}};
    struct evaluator *evaluator = search->evaluator;
    const struct ebb_problem_power *power = &evaluator->problem->power;
    evaluator->search_goal.objective = EBB_OBJECTIVE_ENERGY;
    for (size_t i = 0; i < COUNT_OF(legs); i++) {
        evaluator->search_goal.haste_watts =
            legs[i].haste * (power->idle_watts + power->compute_watts);
        renew_effort(search, legs[i].fraction);
        TRY(price_for_energy(search));
        TRY(improve(search));
    }
    return EBB_OK;
}

/*
 * Without writes the passes come first. Where tasks are grouped, sweeps seldom beat them and are
 * slow to fail, so the sweeps get less effort, and none if the first of them finds no way.
 */
static ebb_status search_without_writes(struct search *search)
{
    struct evaluator *evaluator = search->evaluator;
    bool is_grouped = evaluator->problem->has_groups;
    TRY(solve_by_passes(evaluator));
    evaluator->screens = true;
    renew_effort(search, is_grouped ? GROUPED_EFFORT : 1);
    struct sweep_policy policy = policy_of(search);
    ebb_status status = sweep(evaluator->problem, &policy, &evaluator->candidate);
    if (status == EBB_NO_MEMORY)
        return status;
    struct evaluation evaluation;
    if (status == EBB_OK)
        TRY(try_policy(search, true, &evaluation));
    /* The fallback keeps the promise of a least budget, which one who could write was not given. */
    if (!evaluator->has_best && !evaluator->paging && evaluator->goal.write_limit_bytes != 1)
        TRY(try_fallback(search));
    return status == EBB_OK || !is_grouped || evaluator->options->effort > 1 ? improve(search)
                                                                             : EBB_OK;
}

/*
 * Finds the fastest plan, then one within the write limit, then the one of least energy. The trials
 * do not depend on a limit until one of them meets it. So if a refusal names the nearest value that
 * was found, a new search with that limit will meet it.
 */
static ebb_status pursue_goals(struct search *search)
{
    struct evaluator *evaluator = search->evaluator;
    const struct goal *goal = &evaluator->goal;
    evaluator->search_goal = (struct goal){UINT64_MAX, INFINITY, EBB_OBJECTIVE_TIME};
    if (!evaluator->paging || evaluator_is_read_only(evaluator))
        return search_without_writes(search);
    evaluator->screens = true;
    struct evaluation evaluation;
    renew_effort(search, 1);
    TRY(try_policy(search, true, &evaluation));
    if (!evaluator->has_best)
        TRY(try_fallback(search));
    if (evaluator->options->spares_storage)
        TRY(tune(search, WRITE_PREMIUM, &evaluation.improved));
    TRY(improve(search));
    evaluator->search_goal.write_limit_bytes = goal->write_limit_bytes;
    if (evaluator->incumbent.timeline.paged_out_bytes > goal->write_limit_bytes) {
        renew_effort(search, 1);
        TRY(tune(search, WRITE_PREMIUM, &evaluation.improved));
        TRY(improve(search));
        if (!evaluator->options->spares_storage)
            TRY(solve_by_passes(evaluator));
    }
    return goal->objective == EBB_OBJECTIVE_ENERGY ? save_energy(search) : EBB_OK;
}

ebb_status solve_by_search(struct evaluator *evaluator)
{
    if (!evaluator->paging && evaluator->options->no_remat)
        return EBB_OK;
    struct search search = {
        .evaluator = evaluator,
        .price_scale = 1,
        .biases = NEW_ARRAY(struct bias, evaluator->problem->tensors.count),
        .kept_biases = NEW_ARRAY(struct bias, evaluator->problem->tensors.count),
    };
    ebb_status status = search.biases && search.kept_biases ? pursue_goals(&search) : EBB_NO_MEMORY;
    free(search.biases);
    free(search.kept_biases);
    return status;
}
