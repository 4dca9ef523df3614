/*
 * Choosing the homes of the state, for a step that does not fit as it is.
 *
 * The first choice keeps what trains in RAM, reads the rest again from the model, and recomputes
 * activations, so that nothing is ever written. Its tiles suit the room that the state leaves. A
 * plan that writes is made only if there is none such, or if the allowance lets it be faster. With
 * the trained state in the page file, the solver does not look for one without writes again.
 */
#include "base/sizes.h"
#include "runtime/engine/profile/measure.h"
#include "runtime/static/static.h"

#include <math.h>

/* A plan that writes less than this share of the room in a step is hardly another plan. */
#define WRITTEN_SHARE 8

/* Adapters stay in RAM under a plan that writes too, if they leave this share of the room. */
#define SHARE_BESIDE_ADAPTERS 8

/* Without writes most of the room holds checkpoints, and the slices in flight get this share. */
#define SHARE_OF_SLICES 3

#define LONG_WAIT_SECONDS 3600

/* Writing must gain this much to be worth a page file. */
#define LEAST_GAIN 1.03

ebb_status static_lay_out_state(struct engine *engine, struct planning *planning,
                                const struct program *main, bool pages, ebb_error *error)
{
    if (!engine->state.home.memory)
        TRY(sizing_lay_out_state(main, pages, &engine->state, error));
    planning->room_bytes = engine_room_bytes(engine);
    return EBB_OK;
}

/* Until the weights are loaded, measuring has their room too. */
ebb_status static_price_tasks(struct engine *engine, struct planning *planning,
                              const struct program *main, ebb_error *error)
{
    uint64_t room_bytes = planning->room_bytes;
    if (!engine->state.home.memory)
        planning->room_bytes = board_room_bytes(&engine->board);
    ebb_status status = planning_price_tasks(planning, main, error);
    planning->room_bytes = room_bytes;
    return status;
}

ebb_status static_price_placed(struct engine *engine, struct planning *planning,
                               const struct program *main, ebb_error *error)
{
    TRY(static_lay_out_state(engine, planning, main, !engine->board.options->no_paging, error));
    TRY(static_price_tasks(engine, planning, main, error));
    planning_avoid_writes(planning, main->configuration.avoids_writes);
    planning->options.has_tried_without_writes =
        main->configuration.placement == PLACE_PAGED && !engine->state.home.memory;
    TRY(planning_price_storage(planning, main, error));
    engine->allowance = allowance_of_run(planning, (uint64_t)main->request.batch);
    return EBB_OK;
}

struct choice {
    struct engine *engine;
    struct planning *planning;
    struct program *main;
    uint64_t sized_tile_bytes; /* that fit with the state in the page file */
    uint64_t spare_bytes;      /* beside the trained state in RAM */
};

/* Fails with EBB_NO_PLAN if no plan could fit. */
static ebb_status configure(const struct choice *choice, const struct configuration *configuration,
                            ebb_error *error)
{
    struct board *board = &choice->engine->board;
    uint64_t room_bytes = board_room_bytes(board), needed_bytes;
    TRY(sizing_room_needed(choice->main, board, configuration, room_bytes, &needed_bytes, error));
    if (needed_bytes > room_bytes)
        return fail(error, EBB_NO_PLAN, "tiles of %s do not fit beside the state",
                    format_bytes(configuration->tile_bytes).text);
    return EBB_OK;
}

static ebb_status price(const struct choice *choice, ebb_error *error)
{
    return static_price_placed(choice->engine, choice->planning, choice->main, error);
}

static ebb_status adopt(const struct choice *choice, const struct configuration *configuration,
                        ebb_error *error)
{
    TRY(configure(choice, configuration, error));
    return price(choice, error);
}

/* Placements are compared by their fastest plans if there is a deadline, which may rule out both.
 */
static ebb_status plan(const struct choice *choice, double *cost, ebb_error *error)
{
    struct planning planning = *choice->planning;
    if (planning.options.deadline_seconds > 0)
        planning.options.objective = EBB_OBJECTIVE_TIME;
    planning.options.deadline_seconds = 0;
    const struct allowance *allowance = &choice->engine->allowance;
    TRY(allowance_plan(allowance, &planning, choice->main, error));
    *cost = allowance_cost(allowance, &planning, &choice->main->summary);
    return EBB_OK;
}

static uint64_t tile_beside_state(const struct choice *choice, uint64_t room_bytes)
{
    return choice->engine->board.options->tile_bytes
               ? choice->sized_tile_bytes
               : MIN(sizing_preferred_tile_bytes(room_bytes), choice->sized_tile_bytes);
}

/* Another board's profile prices only the tasks that were measured there. */
static bool is_out_of_reach(const struct choice *choice, ebb_status status)
{
    return status == EBB_NO_PLAN ||
           (status == EBB_INVALID && choice->planning->profile->is_foreign);
}

static uint64_t least_written_bytes(const struct choice *choice)
{
    return board_room_bytes(&choice->engine->board) / WRITTEN_SHARE;
}

/* How long a step that writes in earnest would wait for its allowance. */
static double least_wait_seconds(const struct choice *choice)
{
    struct ebb_plan_summary writing = {.paged_out_bytes = least_written_bytes(choice)};
    return allowance_step_seconds(&choice->engine->allowance, &writing);
}

bool static_waits_long(const struct engine *engine)
{
    const struct ebb_plan_summary writing = {.paged_out_bytes =
                                                 board_room_bytes(&engine->board) / WRITTEN_SHARE};
    double seconds = allowance_step_seconds(&engine->allowance, &writing);
    return (double)engine->allowance.batches * seconds > LONG_WAIT_SECONDS;
}

/*
 * Leaves `cost` infinite if there is no such plan. Smaller tiles need less of the arena, and larger
 * ones less of the heap. Each size must be measured, so others are tried only where writes wait.
 */
static ebb_status plan_without_writes(const struct choice *choice, double *cost, ebb_error *error)
{
    uint64_t first_bytes = tile_beside_state(choice, choice->spare_bytes / SHARE_OF_SLICES);
    const uint64_t sizes[] = {first_bytes, first_bytes / 2, first_bytes * 2, first_bytes / 4};
    size_t count = choice->engine->board.options->tile_bytes ? 1 : COUNT_OF(sizes);
    for (size_t i = 0; i < count && choice->spare_bytes > 0; i++) {
        if (sizes[i] < sizing_preferred_tile_bytes(0) && i > 0)
            continue;
        const struct configuration configuration = {sizes[i], .placement = PLACE_TRAINED_IN_RAM,
                                                    .avoids_writes = true};
        ebb_error problem;
        ebb_status status = adopt(choice, &configuration, &problem);
        bool is_last = status == EBB_OK && least_wait_seconds(choice) == 0;
        if (status == EBB_OK)
            status = plan(choice, cost, &problem);
        if (status != EBB_OK && !is_out_of_reach(choice, status))
            return fail(error, status, "%s", problem.message);
        if (status == EBB_OK || is_last)
            break;
    }
    return EBB_OK;
}

static ebb_status configure_writing(const struct choice *choice, ebb_error *error)
{
    struct engine *engine = choice->engine;
    if (engine->model->lora_scale != 0 &&
        choice->spare_bytes >= board_room_bytes(&engine->board) / SHARE_BESIDE_ADAPTERS) {
        const struct configuration configuration = {tile_beside_state(choice, choice->spare_bytes),
                                                    .placement = PLACE_TRAINED_IN_RAM};
        ebb_status status = configure(choice, &configuration, error);
        if (status != EBB_NO_PLAN)
            return status;
    }
    return program_configure(choice->main, &engine->board,
                             &(struct configuration){choice->sized_tile_bytes}, UINT64_MAX, error);
}

/* For a step that has no plan without writes. */
static ebb_status prepare_to_write(const struct choice *choice, ebb_error *error)
{
    struct engine *engine = choice->engine;
    struct planning *planning = choice->planning;
    TRY(configure_writing(choice, error));
    if (engine->board.options->waiting_plans == EBB_WAITING_REFUSED) {
        TRY(static_lay_out_state(engine, planning, choice->main, true, error));
        planning->default_allowance_bytes = measure_allowance(planning->profile, planning->board);
        engine->allowance = allowance_of_run(planning, (uint64_t)choice->main->request.batch);
        if (static_waits_long(engine))
            return fail(error, EBB_NO_PLAN,
                        "%s has no plan without writes in this budget, and the run would wait for "
                        "its write allowance for over an hour",
                        engine->model->source);
    }
    return price(choice, error);
}

/* The plan without writes, which one with writes must beat. */
struct sparing {
    struct configuration configuration;
    struct ebb_plan_summary summary;
    double task_seconds; /* of running each task once */
};

/* Whether writing in earnest would win if storage took no time, and nothing was recomputed. */
static bool writes_could_pay(const struct choice *choice, const struct ebb_plan_summary *rival,
                             double task_seconds)
{
    const struct ebb_plan_summary best = {.seconds = task_seconds,
                                          .joules = rival->joules * task_seconds / rival->seconds,
                                          .paged_out_bytes = least_written_bytes(choice)};
    const struct allowance *allowance = &choice->engine->allowance;
    return LEAST_GAIN * allowance_cost(allowance, choice->planning, &best) <
           allowance_cost(allowance, choice->planning, rival);
}

/* Leaves `cost` as it is unless the tiles that suit all of the spare room are clearly faster. */
static ebb_status plan_with_larger_tiles(const struct choice *choice, const struct sparing *sparing,
                                         double *cost, ebb_error *error)
{
    struct configuration configuration = sparing->configuration;
    configuration.tile_bytes = tile_beside_state(choice, choice->spare_bytes);
    if (configuration.tile_bytes <= sparing->configuration.tile_bytes)
        return EBB_OK;
    TRY(adopt(choice, &configuration, error));
    double task_seconds = usage_of(choice->planning, choice->main, 0).first_runs;
    return LEAST_GAIN * task_seconds < sparing->task_seconds ? plan(choice, cost, error) : EBB_OK;
}

/* Measuring the storage wears it, so that is done only where writes could pay. */
static ebb_status plan_rival(const struct choice *choice, const struct sparing *sparing,
                             double *cost, ebb_error *error)
{
    TRY(configure_writing(choice, error));
    TRY(static_lay_out_state(choice->engine, choice->planning, choice->main, true, error));
    TRY(static_price_tasks(choice->engine, choice->planning, choice->main, error));
    double task_seconds = usage_of(choice->planning, choice->main, 0).first_runs;
    if (!writes_could_pay(choice, &sparing->summary, task_seconds))
        return plan_with_larger_tiles(choice, sparing, cost, error);
    TRY(price(choice, error));
    return plan(choice, cost, error);
}

static ebb_status choose(const struct choice *choice, ebb_error *error)
{
    struct program *main = choice->main;
    double sparing_cost = INFINITY, rival_cost = INFINITY;
    TRY(plan_without_writes(choice, &sparing_cost, error));
    if (!isfinite(sparing_cost))
        return prepare_to_write(choice, error);
    double seconds = main->summary.seconds;
    const struct sparing sparing = {main->configuration, main->summary,
                                    usage_of(choice->planning, main, seconds).first_runs};
    if (least_wait_seconds(choice) >= seconds ||
        (sparing.configuration.tile_bytes == choice->sized_tile_bytes &&
         seconds <= LEAST_GAIN * sparing.task_seconds))
        return EBB_OK;

    /* EBB_INVALID is a folder that cannot take a page file, which this run can do without. */
    ebb_error problem;
    ebb_status status = plan_rival(choice, &sparing, &rival_cost, &problem);
    if (status != EBB_OK && status != EBB_NO_PLAN && status != EBB_INVALID)
        return fail(error, status, "%s", problem.message);
    return LEAST_GAIN * rival_cost < sparing_cost ? EBB_OK
                                                  : adopt(choice, &sparing.configuration, error);
}

ebb_status static_choose_placement(struct engine *engine, struct planning *planning,
                                   struct program *main, ebb_error *error)
{
    if (engine->board.options->no_paging)
        return static_price_placed(engine, planning, main, error);
    struct choice choice = {engine, planning, main, main->configuration.tile_bytes};
    main->configuration.placement = PLACE_TRAINED_IN_RAM;
    TRY(static_lay_out_state(engine, planning, main, true, error));
    choice.spare_bytes = planning->room_bytes;
    TRY(choose(&choice, error));
    if (planning->options.deadline_seconds > 0)
        TRY(program_set_plan(main, NULL, &engine->state, error));
    return EBB_OK;
}
