/*
 * Planning the two programs of a sequence. Nothing is measured, since an answer may take less time
 * than measuring would. Nor is there much to price: every weight is read once in a step, so the
 * best plan keeps as many in RAM as fit, and fetches the others early.
 */
#include "runtime/generate/sequence.h"

#include "base/sizes.h"
#include "model/decoding/decoding.h"

#include <inttypes.h>

/* Stand-in prices, by which reading is the bottleneck, as on every board. */
#define FLOPS_PER_SECOND 2e10
#define TASK_SECONDS 2e-6
#define READ_BYTES_PER_SECOND 1e8
#define READ_LATENCY_SECONDS 2e-4

/* The weights' tiles that a task reads, and one that is on its way. */
#define TILES_IN_FLIGHT 2

struct step_request sequence_request(const struct engine *engine, bool is_chunk)
{
    struct step_request request = {engine->model, STEP_PREDICT, .batch = 1,
                                   .precision = engine->board.options->precision};
    if (!is_chunk)
        request.cut = (struct sequence_cut){CHUNK_TOKENS, 1};
    return request;
}

ebb_status sequence_refuse_budget(const struct sequence_runner *runner, uint64_t room_bytes,
                                  bool is_estimate, ebb_error *error)
{
    uint64_t cache_bytes = (uint64_t)runner->capacity * decoding_token_bytes(runner->source);
    char circumstances[128];
    snprintf(circumstances, sizeof circumstances,
             " with %s of cache for %" PRId64 " tokens, the prompt's and --max-tokens",
             format_bytes(cache_bytes).text, runner->capacity);
    const struct board *board = &runner->engine.board;
    uint64_t mib = MAX(board_least_budget(board, room_bytes), board->opening_bytes) / MIB;
    return fail(error, EBB_NO_PLAN,
                "%s needs %s %" PRIu64 " MiB%s, and the budget is %s. Try --budget %" PRIu64 "M",
                runner->source->source, is_estimate ? "up to" : "at least", mib,
                SPELLED(circumstances), format_bytes(board->budget_bytes).text, mib);
}

/* ---- Sizing ---- */

/* The most that the temporary tiles take at once, if each is computed once and never paged. */
static ebb_status find_live_bytes(const struct tasks *tasks, uint64_t *peak_bytes, ebb_error *error)
{
    bool *is_live = calloc(tasks->tiles.count + 1, sizeof *is_live);
    if (!is_live)
        return fail_memory(error);
    uint64_t live_bytes = *peak_bytes = 0;
    for (size_t number = tasks->list.count; number-- > 0;) {
        struct task_tiles tiles;
        task_tiles(tasks, &tasks->list.items[number], &tiles);
        uint64_t born_bytes = 0;
        for (size_t i = 0; i < tiles.write_count + tiles.read_count; i++) {
            bool is_write = i < tiles.write_count;
            uint32_t index = is_write ? tiles.writes[i] : tiles.reads[i - tiles.write_count];
            const struct tile *tile = &tasks->tiles.items[index];
            uint64_t bytes = tile->state ? 0 : round_up(tile->bytes, pager_alignment());
            live_bytes += is_live[index] ? 0 : bytes;
            born_bytes += is_write ? bytes : 0;
            is_live[index] = true;
        }
        *peak_bytes = MAX(*peak_bytes, live_bytes);
        live_bytes -= born_bytes;
    }
    free(is_live);
    return EBB_OK;
}

/* For the chunk's program, which needs more of everything than the token's. Lays the state out. */
static ebb_status find_room(struct engine *engine, const struct program *chunk, bool pages,
                            uint64_t *room_bytes, ebb_error *error)
{
    const struct sequence_runner *runner = engine->stepper_data;
    const struct state *state = &engine->state;
    uint64_t live_bytes;
    TRY(sizing_lay_out_state(chunk, pages, &engine->state, error));
    TRY(find_live_bytes(&chunk->tasks, &live_bytes, error));
    /* Half as much again leaves room for the gaps between tiles. */
    uint64_t arena_bytes =
        live_bytes + live_bytes / 2 +
        (state_away_bytes(state) ? TILES_IN_FLIGHT * state->largest_tile_bytes : 0);
    uint64_t kept_bytes = program_kept_bytes(chunk);
    *room_bytes = runner->caller_bytes + state_ram_bytes(state) + kept_bytes +
                  MAX(program_planning_bytes(chunk), kept_bytes + arena_bytes);
    return EBB_OK;
}

static ebb_status room_at_tile_size(void *context, uint64_t tile_bytes, uint64_t heap_limit_bytes,
                                    struct need *need, ebb_error *error)
{
    struct engine *engine = context;
    struct program *chunk = engine->programs[0];
    const struct configuration configuration = {tile_bytes, .placement = PLACE_TRAINED_IN_RAM};
    TRY(program_configure(chunk, &engine->board, &configuration, heap_limit_bytes, error));
    need->tasks = chunk->tasks.list.count;
    return find_room(engine, chunk, !engine->board.options->no_paging, &need->room_bytes, error);
}

/* Chooses the tile size and the homes. All weights stay in RAM if they can. */
static ebb_status configure(struct engine *engine, ebb_error *error)
{
    struct sequence_runner *runner = engine->stepper_data;
    uint64_t room_bytes = board_room_bytes(&engine->board), plain_bytes;
    struct sizing sizing;
    TRY(program_create(&engine->main_request, &engine->programs[0], error));
    TRY(sizing_search(room_at_tile_size, engine, &engine->board, room_bytes, &sizing, error));
    if (sizing.tile_bytes == 0)
        return sequence_refuse_budget(runner, sizing.least_room_bytes, sizing.is_cut_short, error);
    struct program *chunk = engine->programs[0];
    engine->configuration =
        (struct configuration){sizing.tile_bytes, .placement = PLACE_TRAINED_IN_RAM};
    TRY(program_configure(chunk, &engine->board, &engine->configuration, UINT64_MAX, error));
    runner->program_bytes = program_kept_bytes(chunk);
    engine->compiling_bytes = program_planning_bytes(chunk);
    TRY(find_room(engine, chunk, false, &plain_bytes, error));
    return plain_bytes <= room_bytes ? EBB_OK
                                     : sizing_lay_out_state(chunk, true, &engine->state, error);
}

/* ---- The stepper ---- */

static ebb_status plan_rereading(struct planning *planning, struct program *program,
                                 ebb_error *error)
{
    const struct tasks *tasks = &program->tasks;
    if (!(planning->seconds = calloc(tasks->list.count + 1, sizeof *planning->seconds)))
        return fail_memory(error);
    for (size_t i = 0; i < tasks->list.count; i++)
        planning->seconds[i] =
            TASK_SECONDS + task_flops(tasks, &tasks->list.items[i]) / FLOPS_PER_SECOND;
    planning->storage =
        (struct ebb_problem_storage){sizeof planning->storage, READ_BYTES_PER_SECOND,
                                     READ_BYTES_PER_SECOND, READ_LATENCY_SECONDS};
    planning->power.compute_watts = 1; /* a plan for time needs some, and no particular one */
    planning->options.objective = EBB_OBJECTIVE_TIME;
    planning->options.no_remat = true;
    planning_avoid_writes(planning, true);
    return planning_plan(planning, program, NULL, error);
}

static ebb_status compile(struct engine *engine, struct program *program, ebb_error *error)
{
    const struct sequence_runner *runner = engine->stepper_data;
    uint64_t room_bytes = engine_room_bytes(engine);
    TRY(program_configure(program, &engine->board, &engine->configuration, UINT64_MAX, error));
    struct planning planning = planning_start(&engine->board, NULL, &engine->state,
                                              room_bytes - MIN(runner->program_bytes, room_bytes));
    bool is_plain = !state_away_bytes(&engine->state) && planning_fits_plainly(&planning, program);
    ebb_status status = is_plain ? EBB_OK : plan_rereading(&planning, program, error);
    planning_end(&planning);
    return status;
}

/* Both programs are planned before the weights are loaded, so that a refusal comes at once. */
static ebb_status plan(struct engine *engine, ebb_error *error)
{
    TRY(configure(engine, error));
    engine_drop_programs(engine);
    struct step_request token = sequence_request(engine, false);
    TRY(engine_compile(engine, &token, error));
    return engine_compile(engine, &engine->main_request, error);
}

static ebb_status run(struct engine *engine, const struct step_context *step, bool pauses,
                      ebb_error *error)
{
    engine->execution.step = *step;
    return executor_run(&engine->execution, pauses, error);
}

static uint64_t held_bytes(const struct engine *engine)
{
    return ((const struct sequence_runner *)engine->stepper_data)->caller_bytes;
}

const struct stepper sequence_stepper = {
    .plan = plan,
    .cached_programs = 2,
    .compile = compile,
    .leave_program = engine_deactivate,
    .prepare = engine_activate,
    .run = run,
    .open_weights = engine_open_stored,
    .held_bytes = held_bytes,
};
