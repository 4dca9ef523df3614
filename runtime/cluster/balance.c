/*
 * Keeps a board that has become slow from setting the pace. Rank 0 adds up how long each board
 * works, and between two updates divides the samples among the rows again. Layers and columns stay
 * where they are, since their weights would have to travel. If they are the cause, it only tells
 * the user.
 */
#include "base/clock.h"
#include "base/sizes.h"
#include "runtime/cluster/cluster.h"
#include "runtime/cluster/split/mesh.h"
#include "runtime/cluster/split/reshare.h"
#include "runtime/engine/compile/planning.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* A window lasts at least this many batches, and this many times as long as planning took. */
#define WINDOW_BATCHES 8
#define WINDOW_PLANNINGS 5

/* Each change doubles the window, up to this factor, so that unsteady boards seldom plan. */
#define MOST_PATIENCE 32

#define LEAST_GAIN 0.07 /* of a step */
#define NOTABLE_SLOWDOWN 1.5

/* ---- On every board ---- */

static void take_shares(struct engine *engine, const struct command *command)
{
    struct mapping_layout *layout = &team_of(engine)->partition.layout;
    engine_drop_programs(engine);
    team_of(engine)->staged = NULL; /* it was in the arena */
    for (uint32_t i = 0; i < layout->member_count; i++)
        layout->members[i].data_share = command->shares[i];
    team_of(engine)->is_simulated = false;
}

static struct command command_to_share(const struct mapping_layout *layout)
{
    struct command command = {COMMAND_SHARE};
    for (uint32_t i = 0; i < layout->member_count; i++)
        command.shares[i] = layout->members[i].data_share;
    return command;
}

/* Checks that the new share fits the room, since more samples make more and larger tasks. */
static ebb_status check_room(struct engine *engine, ebb_error *error)
{
    struct program *program;
    uint64_t needed_bytes = 0, room_bytes = engine_room_bytes(engine);
    struct planning planning =
        planning_start(&engine->board, &engine->profile, &engine->state, room_bytes);
    ebb_status status = program_create(&engine->main_request, &program, error);
    if (status == EBB_OK)
        status =
            program_configure(program, &engine->board, &engine->configuration, room_bytes, error);
    if (status == EBB_OK)
        needed_bytes = program_planning_bytes(program);
    if (status == EBB_OK && needed_bytes <= room_bytes)
        status = planning_least_room(&planning, program, &needed_bytes, error);
    program_destroy(program);
    planning_end(&planning);
    return status == EBB_OK && needed_bytes > room_bytes ? EBB_NO_PLAN : status;
}

/*
 * Refuses shares under which this board would begin to wait for its write allowance. That would
 * hold up every board for the rest of the run.
 */
static ebb_status plan_shares(struct engine *engine, ebb_error *error)
{
    bool was_paced = engine->forecast.paced_seconds > 0;
    TRY(check_room(engine, error));
    TRY(static_compile_training(engine, error));
    return engine->forecast.paced_seconds > 0 && !was_paced ? EBB_NO_PLAN : EBB_OK;
}

ebb_status balance_share(struct engine *engine, const struct command *command, bool *is_adopted,
                         ebb_error *error)
{
    struct team *team = team_of(engine);
    const struct command earlier = command_to_share(&team->partition.layout);
    TRY(engine_deactivate(engine, error));
    take_shares(engine, command);
    ebb_status status = plan_shares(engine, error);
    if (status != EBB_OK && status != EBB_NO_PLAN)
        return status;
    double refusals = status == EBB_NO_PLAN;
    TRY(links_add(team->cluster->links, team->followers | rank_bit(0), &refusals, error));
    *is_adopted = refusals == 0;
    if (!*is_adopted) {
        take_shares(engine, &earlier);
        TRY(static_compile_training(engine, error));
    }
    return predict_step(engine, error);
}

/* ---- On rank 0 ---- */

static void tell_shares(const struct engine *engine)
{
    const struct team *team = team_of(engine);
    char counts[MAX_RANKS * 12] = "";
    size_t length = 0;
    for (int rank = 0; rank < team->cluster->count && length < sizeof counts; rank++) {
        struct seat seat;
        int64_t samples =
            mesh_seat_of(&team->partition.layout, rank, &seat)
                ? mesh_sample_count(&team->partition.layout, seat, engine->main_request.batch)
                : 0;
        length += (size_t)snprintf(counts + length, sizeof counts - length, "%s%" PRId64,
                                   rank ? ", " : "", samples);
    }
    board_notify(
        &engine->board,
        "the boards' speeds have changed: they now take %s samples, for a predicted %s a batch",
        counts, format_seconds(team->batch_seconds).text);
}

static bool can_give_up_samples(const struct engine *engine, uint32_t rank)
{
    const struct mapping_layout *layout = &team_of(engine)->partition.layout;
    struct seat seat;
    return team_of(engine)->cluster->follows_speeds && mesh_seat_of(layout, (int)rank, &seat) &&
           layout->stages[seat.stage].rows > 1 &&
           mesh_sample_count(layout, seat, engine->main_request.batch) > layout->micro_batches;
}

/* Each board's time is compared with its own simulated time, since stages need not be equal. */
static void tell_slowdown(const struct engine *engine, const double *busy_seconds)
{
    struct team *team = team_of(engine);
    const struct mapping_layout *layout = &team->partition.layout;
    uint32_t busiest = layout->members[0].board;
    double least = INFINITY, paces[MAX_RANKS] = {0};
    for (uint32_t i = 0; i < layout->member_count; i++) {
        uint32_t rank = layout->members[i].board;
        paces[rank] = busy_seconds[rank] / fmax(team->simulated_seconds[rank], 1e-12);
        least = fmin(least, paces[rank]);
        busiest = busy_seconds[rank] > busy_seconds[busiest] ? rank : busiest;
    }
    if (team->balance.has_told || paces[busiest] < NOTABLE_SLOWDOWN * least ||
        can_give_up_samples(engine, busiest))
        return;
    team->balance.has_told = true;
    board_notify(&engine->board,
                 "board %" PRIu32 " (%s) has become %.1f times slower against the others, and sets "
                 "the pace. Stop the run and start it again%s to have the layout chosen anew",
                 busiest, team->cluster->hosts[busiest], paces[busiest] / least,
                 team->cluster->is_forced ? SPELLED(" without --layout") : "");
}

static bool is_worth_planning(const struct engine *engine, const struct window *window,
                              double gained_seconds)
{
    uint64_t batches = board_planned_batches(&engine->board, (uint64_t)engine->main_request.batch);
    double left = batches ? (double)batches - (double)engine->progress.batches_done : INFINITY;
    return gained_seconds > LEAST_GAIN * window->seconds &&
           gained_seconds / (double)window->batches * left >
               2 * team_of(engine)->balance.planning_seconds;
}

ebb_status balance_keep(struct engine *engine, ebb_error *error)
{
    struct team *team = team_of(engine);
    struct balance *balance = &team->balance;
    const struct window window = balance->window;
    if (window.batches < WINDOW_BATCHES ||
        window.seconds < WINDOW_PLANNINGS * balance->planning_seconds * balance->patience ||
        engine->progress.batches_done % engine->board.options->accumulate != 0)
        return EBB_OK;
    balance->window = (struct window){0};
    tell_slowdown(engine, window.busy_seconds);
    struct mapping_layout layout = team->partition.layout;
    double gained_seconds =
        reshare_samples(&layout, engine->main_request.batch, window.busy_seconds);
    if (!team->cluster->follows_speeds || !is_worth_planning(engine, &window, gained_seconds))
        return EBB_OK;

    const struct command command = command_to_share(&layout);
    double start_seconds = clock_seconds();
    bool is_adopted;
    TRY(links_send(team->cluster->links, team->followers, &command, sizeof command, error));
    TRY(balance_share(engine, &command, &is_adopted, error));
    balance->planning_seconds = clock_seconds() - start_seconds;
    balance->patience = is_adopted ? MIN(2 * balance->patience, MOST_PATIENCE) : MOST_PATIENCE;
    if (is_adopted)
        tell_shares(engine);
    else
        board_notify(&engine->board, "a board sets the pace, and the budgets of the faster ones "
                                     "have no room for more samples");
    return EBB_OK;
}
