/*
 * Best-first, as in Unity, along moves that relieve the bottleneck, as in Aceso. A candidate that
 * is a little worse than the best is kept, so a chain of moves may pass through it. The search can
 * stop after any trial.
 *
 * A move on pieces is tried on all of them at once, which prices it for each in a single trial, and
 * then again on only those that gained.
 *
 * The first phase judges by the tasks' time alone: it is "rewrite first, plan afterwards". The
 * second plans every candidate, and starts from both the default and what the first found, so its
 * answer is never predicted to be worse than either.
 *
 * A plan without writes that replays deeply is slow to make, so few trials fit. Its search has no
 * first phase, starts from the plan at hand, and tries first the moves that make replays cheaper.
 */
#include "runtime/engine/compile/search.h"

#include "base/clock.h"
#include "base/sizes.h"
#include "base/table.h"
#include "runtime/engine/compile/moves.h"
#include "runtime/engine/compile/sizing.h"

#include <math.h>

#define LONGEST_SECONDS 14.0
#define SHORTEST_SECONDS 0.5
#define FRACTION_OF_RUN 0.25
#define ENDLESS_BATCHES 100 /* assumed for a run of unknown length */
#define FIRST_PHASE_FRACTION 0.35

#define DEEP_REPLAYS 0.25 /* of the first runs' time */

#define MAX_CANDIDATES 16
/* A candidate is kept if it costs at most this many times the best. */
#define KEPT_WITHIN 1.05
#define LEAST_GAIN                                                                                 \
    0.99 /* a candidate must cost less than this fraction of the best to replace it */
#define PIECE_GAIN 0.95 /* the same for a piece, whose measurement is noisier */

struct hop {
    size_t move, pieces;
    enum resource relieved;
};

struct candidate {
    struct configuration configuration;
    double cost;   /* seconds or joules, and the price of its writes; infinite if it does not fit */
    double figure; /* without that price, for the story */
    enum resource bottleneck;
    struct piece_costs pieces;
    uint64_t tried_moves;
    size_t hop_count;
    struct hop hops[MAX_HOPS];
};

struct search {
    struct planning *planning;
    const struct allowance *allowance;
    struct state *state;
    struct program *program;
    bool plans; /* the second phase */
    bool replays_deeply;
    double end_seconds, longest_trial_seconds;
    size_t trials, move_count, count;
    struct move moves[MAX_MOVES];
    struct table seen; /* the tasks of every candidate in this phase */
    struct candidate best, trial, refined, kept[MAX_CANDIDATES];
};

_Static_assert(sizeof(struct search) <= SEARCH_WORKING_BYTES, "it is charged to the budget");

double search_allowed_seconds(const struct planning *planning, const struct program *program)
{
    const struct ebb_options *options = planning->board->options;
    if (options->search == EBB_SEARCH_OFF || options->search_seconds > 0)
        return options->search == EBB_SEARCH_OFF ? 0 : options->search_seconds;
    uint64_t batches = board_planned_batches(planning->board, (uint64_t)program->request.batch);
    double run_seconds =
        (double)(batches ? batches : ENDLESS_BATCHES) * usage_of(planning, program, 0).first_runs;
    return FRACTION_OF_RUN * run_seconds < SHORTEST_SECONDS
               ? 0
               : fmin(FRACTION_OF_RUN * run_seconds, LONGEST_SECONDS);
}

/* ---- Pricing a candidate ---- */

static bool judges_energy(const struct search *search)
{
    return search->plans && search->planning->options.objective == EBB_OBJECTIVE_ENERGY;
}

/* By the program as it is: priced, and in the second phase planned. */
static ebb_status appraise(const struct search *search, struct candidate *candidate,
                           ebb_error *error)
{
    const struct planning *planning = search->planning;
    const struct program *program = search->program;
    double seconds =
        search->plans ? allowance_step_seconds(search->allowance, &program->summary) : 0;
    struct usage usage = usage_of(planning, program, seconds);
    candidate->figure = judges_energy(search) ? program->summary.joules
                        : search->plans       ? seconds
                                              : usage.first_runs;
    candidate->cost = search->plans ? allowance_cost(search->allowance, planning, &program->summary)
                                    : usage.first_runs;
    candidate->bottleneck = bottleneck_of(&usage);
    return piece_costs_of(planning, program, &candidate->pieces, error);
}

/* EBB_NO_PLAN if it does not fit, or if it makes the same tasks as an earlier one. */
static ebb_status price(struct search *search, struct candidate *candidate, ebb_error *error)
{
    struct planning *planning = search->planning;
    struct program *program = search->program;
    uint64_t room_bytes = board_room_bytes(planning->board), needed_bytes;
    TRY(sizing_room_needed(program, planning->board, &candidate->configuration, room_bytes,
                           &needed_bytes, error));
    uint64_t tasks = tasks_fingerprint(&program->tasks);
    if (needed_bytes > room_bytes || table_get(&search->seen, tasks, NULL))
        return EBB_NO_PLAN;
    if (!table_put(&search->seen, tasks, 0))
        return fail_memory(error);

    TRY(sizing_lay_out_state(program, !planning->options.no_paging, search->state, error));
    planning->room_bytes = room_bytes - state_ram_bytes(search->state);
    TRY(planning_price_tasks(planning, program, error));
    if (search->plans)
        TRY(allowance_plan(search->allowance, planning, program, error));
    return appraise(search, candidate, error);
}

static void keep(struct search *search, const struct candidate *candidate)
{
    if (candidate->cost < LEAST_GAIN * search->best.cost)
        search->best = *candidate;
    struct candidate *place = &search->kept[search->count];
    if (search->count == MAX_CANDIDATES) {
        place = search->kept;
        for (size_t i = 1; i < MAX_CANDIDATES; i++)
            if (search->kept[i].cost > place->cost)
                place = &search->kept[i];
    }
    search->count += search->count < MAX_CANDIDATES;
    *place = *candidate;
}

static ebb_status try(struct search *search, struct candidate *candidate, ebb_error *error)
{
    double start = clock_seconds();
    ebb_error problem;
    candidate->tried_moves = 0;
    ebb_status status = price(search, candidate, &problem);
    search->longest_trial_seconds = fmax(search->longest_trial_seconds, clock_seconds() - start);
    if (status == EBB_OK) {
        search->trials++;
        keep(search, candidate);
        return EBB_OK;
    }
    candidate->cost = candidate->figure = INFINITY;
    /* Another board's profile prices only the tasks that were measured there. */
    bool is_unpriced = status == EBB_INVALID && search->planning->profile->is_foreign;
    return status == EBB_NO_PLAN || is_unpriced ? EBB_OK
                                                : fail(error, status, "%s", problem.message);
}

/* ---- Moving ---- */

/* Moves every piece, or with `all` those that gained in that trial. False if nothing changes. */
static bool make_move(const struct search *search, const struct candidate *from, size_t number,
                      const struct candidate *all, struct candidate *to)
{
    const struct move *move = &search->moves[number];
    *to = *from;
    struct hop *hop = &to->hops[to->hop_count++];
    bool burdens = move->effects[from->bottleneck] > 0;
    *hop = (struct hop){number, 0, burdens ? RESOURCE_CPU : from->bottleneck};
    if (move->apply)
        return move->apply(move, &to->configuration);
    for (size_t i = 0; i < from->pieces.count; i++) {
        const struct piece_cost *before = &from->pieces.items[i];
        const struct piece_cost *after = all ? piece_costs_find(&all->pieces, before->piece) : NULL;
        if (all && !(after && after->seconds < PIECE_GAIN * before->seconds))
            continue;
        struct piece_choice choice = choices_get(&to->configuration.choices, before->piece);
        hop->pieces +=
            move->apply_to_piece(move, &choice) && choices_set(&to->configuration.choices, choice);
    }
    return hop->pieces > 0;
}

/*
 * The untried move that does most for the bottleneck, or `move_count`. Only a move that cheapens
 * deep replays may burden it. Of those, one that keeps the bits has no new tasks to measure.
 */
static size_t next_move(const struct search *search, const struct candidate *candidate)
{
    bool bits_fixed = search->planning->board->options->tile_bytes != 0;
    size_t best = search->move_count;
    int best_effect = 1;
    for (size_t i = 0; i < search->move_count && candidate->hop_count < MAX_HOPS; i++) {
        const struct move *move = &search->moves[i];
        int effect = move->effects[candidate->bottleneck];
        if (search->replays_deeply && move->cheapens_replays)
            effect = move->keeps_bits ? -3 : -2;
        if (effect < best_effect && !(candidate->tried_moves >> i & 1) &&
            (move->keeps_bits || !bits_fixed)) {
            best = i;
            best_effect = effect;
        }
    }
    return best;
}

static struct candidate *most_promising(struct search *search)
{
    struct candidate *chosen = NULL;
    for (struct candidate *candidate = search->kept; candidate < search->kept + search->count;
         candidate++)
        if (candidate->cost <= KEPT_WITHIN * search->best.cost &&
            next_move(search, candidate) < search->move_count &&
            (!chosen || candidate->cost < LEAST_GAIN * chosen->cost))
            chosen = candidate;
    return chosen;
}

/* Whether there is time for a trial, and in the second phase for planning the winner again. */
static bool has_time(const struct search *search)
{
    return clock_seconds() + (search->plans ? 2 : 1) * search->longest_trial_seconds <
           search->end_seconds;
}

static ebb_status try_move(struct search *search, struct candidate *from, size_t move,
                           ebb_error *error)
{
    from->tried_moves |= UINT64_C(1) << move;
    const struct candidate parent = *from; /* a copy, since a trial may overwrite it */
    if (!make_move(search, &parent, move, NULL, &search->trial))
        return EBB_OK;
    TRY(try(search, &search->trial, error));
    if (search->moves[move].apply_to_piece && isfinite(search->trial.cost) &&
        make_move(search, &parent, move, &search->trial, &search->refined))
        TRY(try(search, &search->refined, error));
    return EBB_OK;
}

static ebb_status explore(struct search *search, ebb_error *error)
{
    for (struct candidate *from; has_time(search) && (from = most_promising(search));)
        TRY(try_move(search, from, next_move(search, from), error));
    return EBB_OK;
}

static void start_phase(struct search *search, bool plans, double end_seconds)
{
    search->plans = plans;
    search->end_seconds = end_seconds;
    search->count = 0;
    search->best.cost = INFINITY;
    table_free(&search->seen);
}

/* ---- The whole ---- */

static struct short_text format_figure(const struct search *search, double figure)
{
    struct short_text joules;
    snprintf(joules.text, sizeof joules.text, figure < 100 ? "%.3g J" : "%.0f J", figure);
    return judges_energy(search) ? joules : format_seconds(figure);
}

static void tell(const struct search *search, double first_cost, double seconds,
                 struct search_story *story)
{
    const struct candidate *best = &search->best;
    for (size_t i = 0; i < best->hop_count; i++) {
        const struct hop *hop = &best->hops[i];
        char where[48] = "";
        if (hop->pieces)
            snprintf(where, sizeof where, " in %zu kind%s of layer", hop->pieces,
                     hop->pieces == 1 ? "" : "s");
        snprintf(story->lines[i], sizeof story->lines[i], "Move %zu, to relieve the %s: %s%s.",
                 i + 1, resource_name(hop->relieved), search->moves[hop->move].phrase, where);
    }
    story->count = best->hop_count + 1;
    char outcome[104] = "none beat the default";
    if (best->hop_count > 0)
        snprintf(outcome, sizeof outcome, "the moves take %s from %s to %s",
                 search->plans ? "a step" : "the tasks", format_figure(search, first_cost).text,
                 format_figure(search, best->figure).text);
    snprintf(story->lines[best->hop_count], sizeof *story->lines,
             "The search priced %zu configurations in %.1f s: %s.", search->trials, seconds,
             outcome);
}

/*
 * Whether the step has a plan without writes that loses much to replays. The first phase would then
 * spend its time on ever larger tiles, which make such a plan slower or impossible.
 */
static bool replays_deeply(const struct search *search)
{
    const struct program *program = search->program;
    if (!program->plan || !program->configuration.avoids_writes ||
        search->planning->board->options->search != EBB_SEARCH_JOINT)
        return false;
    struct usage usage = usage_of(search->planning, program, program->summary.seconds);
    return usage.replays > DEEP_REPLAYS * usage.first_runs;
}

/* `first_cost` is the figure of the configuration from which the search starts. */
static ebb_status search_from_plan(struct search *search, double end_seconds, double *first_cost,
                                   ebb_error *error)
{
    start_phase(search, true, end_seconds);
    search->trial.configuration = search->program->configuration;
    if (!table_put(&search->seen, tasks_fingerprint(&search->program->tasks), 0))
        return fail_memory(error);
    TRY(appraise(search, &search->trial, error));
    *first_cost = search->trial.figure;
    search->trials++;
    keep(search, &search->trial);
    /* Each is tried from the start, since the tile size cannot change after another move. */
    for (size_t move; has_time(search) &&
                      (move = next_move(search, search->kept)) < search->move_count &&
                      search->moves[move].cheapens_replays;)
        TRY(try_move(search, search->kept, move, error));
    return explore(search, error);
}

static ebb_status search_in_phases(struct search *search, double end_seconds, double *first_cost,
                                   ebb_error *error)
{
    const struct configuration initial = search->program->configuration;
    double start = clock_seconds();
    start_phase(search, false, start + FIRST_PHASE_FRACTION * (end_seconds - start));
    search->best.configuration = search->trial.configuration = initial;
    TRY(try(search, &search->trial, error));
    *first_cost = search->trial.figure;
    TRY(explore(search, error));
    if (search->planning->board->options->search != EBB_SEARCH_JOINT)
        return EBB_OK;

    search->refined = search->best;
    search->trial = (struct candidate){initial};
    start_phase(search, true, end_seconds);
    TRY(try(search, &search->refined, error));
    *first_cost = search->refined.figure;
    TRY(try(search, &search->trial, error));
    if (isfinite(search->trial.cost))
        *first_cost = search->trial.figure;
    if (search->trial.cost < search->best.cost)
        search->best = search->trial;
    return explore(search, error);
}

static ebb_status run_search(struct search *search, struct search_story *story, ebb_error *error)
{
    double start = clock_seconds(), end_seconds = start + story->allowed_seconds, first_cost = 0;
    search->replays_deeply = replays_deeply(search);
    TRY(search->replays_deeply ? search_from_plan(search, end_seconds, &first_cost, error)
                               : search_in_phases(search, end_seconds, &first_cost, error));
    tell(search, first_cost, clock_seconds() - start, story);
    return program_configure(search->program, search->planning->board, &search->best.configuration,
                             UINT64_MAX, error);
}

ebb_status search_configuration(struct planning *planning, const struct allowance *allowance,
                                struct state *state, struct program *program,
                                struct search_story *story, ebb_error *error)
{
    struct search *search = calloc(1, sizeof *search);
    if (!search)
        return fail_memory(error);
    search->planning = planning;
    search->allowance = allowance;
    search->state = state;
    search->program = program;
    search->move_count = moves_list(&program->graph, search->moves);
    /* Candidates are compared under the default solver. With a deadline, the fastest is best. */
    const struct ebb_plan_options options = planning->options;
    planning->options.solver = NULL;
    planning->options.effort = 0;
    if (options.deadline_seconds > 0)
        planning->options.objective = EBB_OBJECTIVE_TIME;
    planning->options.deadline_seconds = 0;
    ebb_status status = run_search(search, story, error);
    planning->options = options;
    table_free(&search->seen);
    free(search);
    return status;
}
