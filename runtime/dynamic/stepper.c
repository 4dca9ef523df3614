/* What a dynamic model does for each call of `struct stepper`. */
#include "base/sizes.h"
#include "runtime/dynamic/dynamic.h"

/* Every segment is planned for the same room, so that the cached ones stay. */
static ebb_status compile_part(struct engine *engine, struct program *program, ebb_error *error)
{
    struct planning planning = planning_start(&engine->board, &engine->profile, &engine->state,
                                              dynamic_of(engine)->work_bytes);
    uint64_t least_bytes;
    TRY(program_configure(program, &engine->board, &engine->configuration, UINT64_MAX, error));
    engine_make_room(engine, program_planning_bytes(program));
    if (program_planning_bytes(program) <= planning.room_bytes &&
        planning_fits_plainly(&planning, program))
        return EBB_OK;
    TRY(planning_least_room(&planning, program, &least_bytes, error));
    /* A segment with unforeseen shapes may take the cached programs' room too. */
    if (least_bytes > engine_room_bytes(engine))
        return board_refuse_budget(
            &engine->board,
            board_room_bytes(&engine->board) - engine_room_bytes(engine) + least_bytes,
            engine->model->source, " for the path that this batch takes", error);
    planning.room_bytes = MAX(planning.room_bytes, least_bytes);
    engine_make_room(engine, planning.room_bytes);
    ebb_status status = engine_plan_in_room(engine, &planning, program, false, error);
    planning_end(&planning);
    return status;
}

static ebb_status save_plan(struct engine *engine, const char *path, ebb_error *error)
{
    (void)path;
    return fail(error, EBB_INVALID, "%s decides by its data, so it has no one plan to save",
                engine->model->source);
}

static size_t list_learned(const struct engine *engine, struct learned *list)
{
    struct dynamic *dynamic = dynamic_of(engine);
    struct pilot *pilot = &dynamic->pilot;
    const struct state *network = &pilot->network.state;
    list[0] = (struct learned){"pilot_network.1", network->home.memory, network->home_bytes};
    list[1] = (struct learned){"pilot_memory.1", &pilot->memory, sizeof pilot->memory};
    list[2] = (struct learned){"frequencies.1", pilot->frequencies,
                               dynamic->blocks.list.count * sizeof(float)};
    return 3;
}

const struct stepper dynamic_stepper = {
    .plan = dynamic_plan,
    .least_room = dynamic_least_room,
    .save_plan = save_plan,
    .cached_programs = CACHED_PROGRAMS,
    .compile = compile_part,
    .leave_program = engine_leave_program,
    .takes_short_sequences = false, /* padding could sway a decision */
    .prepare = dynamic_begin,
    .run = dynamic_run,
    .open_weights = engine_open_stored,
    .held_bytes = dynamic_held_bytes,
    .list_learned = list_learned,
    .close = dynamic_close,
};
