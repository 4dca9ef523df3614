/* Dividing the budget for a dynamic model, and forecasting its worst step. */
#include "runtime/dynamic/dynamic.h"
#include "runtime/engine/compile/sizing.h"

#include <malloc.h>
#include <math.h>

#define LEAST_TAPE_BYTES (4 * TAPE_BLOCK_BYTES)
#define LEAST_PATH_BYTES (512 * KIB)       /* of records, beside the surveyed segments' */
#define UNFORESEEN_RECORD_BYTES (32 * MIB) /* where there is room, for segments of other shapes */

/* ---- What the segments need ---- */

struct needs {
    struct engine *engine;
    struct selection selection; /* while sizing: one of each set of like programs */
    uint64_t least_bytes;       /* with the state, for the largest program */
    uint64_t plain_bytes;       /* for it to neither page nor recompute */
    uint64_t program_bytes;     /* for all to stay cached */
    uint64_t tape_bytes;        /* along the worst path */
    uint64_t path_bytes;        /* for the record of that path */
    uint64_t record_bytes;      /* at least */
};

static ebb_status find_path_needs(struct needs *needs, ebb_error *error)
{
    const struct dynamic *dynamic = dynamic_of(needs->engine);
    size_t count = dynamic->segments.count;
    double *sent = calloc(2 * count + 1, sizeof *sent);
    if (!sent)
        return fail_memory(error);
    double *recorded = sent + count;
    for (size_t i = 0; i < count; i++) {
        const struct boundary *exit = &dynamic->segments.items[i]->exit;
        recorded[i] = (double)(sizeof(struct visit) +
                               exit->count * (sizeof(uint32_t) + sizeof(struct tape_value)));
        for (size_t b = 0; b < exit->count; b++)
            if (exit->bindings[b].origin == BINDING_SENT)
                sent[i] += (double)(round_up(binding_bytes(&exit->bindings[b]), 8)
                                    << exit->bindings[b].needs_gradient);
    }
    double tape_bytes = dynamic_worst_case(needs->engine, sent);
    double path_bytes = dynamic_worst_case(needs->engine, recorded);
    free(sent);
    if (tape_bytes < 0 || path_bytes < 0)
        return fail_memory(error);
    needs->tape_bytes = round_up((uint64_t)tape_bytes, TAPE_BLOCK_BYTES) + LEAST_TAPE_BYTES;
    needs->path_bytes = (uint64_t)path_bytes;
    return EBB_OK;
}

static ebb_status survey_needs(struct engine *engine, struct needs *needs, ebb_error *error)
{
    TRY(dynamic_survey(engine, error));
    *needs = (struct needs){engine, .record_bytes = 2 * dynamic_record_bytes(dynamic_of(engine)) +
                                                    LEAST_PATH_BYTES};
    return find_path_needs(needs, error);
}

static uint64_t least_tape_bytes(const struct needs *needs)
{
    return needs->engine->board.options->no_paging ? needs->tape_bytes : LEAST_TAPE_BYTES;
}

static uint64_t least_held_bytes(const struct needs *needs)
{
    return dynamic_table_bytes(needs->engine) + needs->record_bytes + least_tape_bytes(needs);
}

static enum placement least_placement(const struct engine *engine)
{
    return engine->board.options->no_paging ? PLACE_IN_RAM : PLACE_PAGED;
}

static ebb_status lay_out(const struct engine *engine, uint64_t tile_bytes,
                          enum placement placement, struct state *state, ebb_error *error)
{
    const struct step_request *request = &engine->main_request;
    state_free(state);
    return state_lay_out(state, engine->model, NULL,
                         request->kind == STEP_TRAIN ? &request->optimizer : NULL, tile_bytes,
                         placement, error);
}

/* A key for programs that need the same room at every tile size, as the experts of one layer do. */
static uint64_t likeness(const struct program *program)
{
    const struct tasks *tasks = &program->tasks;
    return fingerprint(tasks->operands.items, tasks->operands.count * sizeof(struct operand),
                       tasks_fingerprint(tasks) ^ graph_bytes(&program->graph));
}

/* One pass over the programs, at one tile size. */
struct cover {
    struct needs *needs;
    uint64_t tile_bytes, heap_limit_bytes;
    struct state state;
    size_t tasks;
    struct table likenesses;
};

static ebb_status cover_program(void *context, struct program *program, size_t segment,
                                ebb_error *error)
{
    (void)segment;
    struct cover *cover = context;
    struct needs *needs = cover->needs;
    struct board *board = &needs->engine->board;
    program->keeps_freed_heap = true;
    TRY(program_configure(program, board, &(struct configuration){cover->tile_bytes},
                          cover->heap_limit_bytes, error));
    uint64_t key = likeness(program), bytes;
    if (table_get(&cover->likenesses, key, NULL))
        return table_put(&needs->selection.passed_over, needs->selection.current, 0)
                   ? EBB_OK
                   : fail_memory(error);
    if (!table_put(&cover->likenesses, key, 0))
        return fail_memory(error);
    TRY(sizing_room_beside(program, board, &cover->state, cover->heap_limit_bytes, &bytes, error));
    needs->least_bytes = MAX(needs->least_bytes, bytes);
    cover->tasks += program->tasks.list.count;
    return EBB_OK;
}

static ebb_status room_at_tile_size(void *context, uint64_t tile_bytes, uint64_t heap_limit_bytes,
                                    struct need *need, ebb_error *error)
{
    struct needs *needs = context;
    struct engine *engine = needs->engine;
    struct cover cover = {needs, tile_bytes, heap_limit_bytes};
    needs->least_bytes = 0;
    ebb_status status = lay_out(engine, tile_bytes, least_placement(engine), &cover.state, error);
    if (status == EBB_OK)
        status = dynamic_visit_programs(engine, &needs->selection, cover_program, &cover, error);
    state_free(&cover.state);
    table_free(&cover.likenesses);
    malloc_trim(0);
    *need = (struct need){needs->least_bytes + least_held_bytes(needs), cover.tasks};
    return status;
}

static ebb_status size(struct engine *engine, uint64_t room_bytes, struct needs *needs,
                       struct sizing *sizing, ebb_error *error)
{
    TRY(survey_needs(engine, needs, error));
    ebb_status status =
        sizing_search(room_at_tile_size, needs, &engine->board, room_bytes, sizing, error);
    table_free(&needs->selection.passed_over);
    return status;
}

ebb_status dynamic_least_room(struct engine *engine, uint64_t *bytes, ebb_error *error)
{
    struct needs needs;
    struct sizing sizing;
    TRY(size(engine, 0, &needs, &sizing, error));
    *bytes = sizing.least_room_bytes;
    return EBB_OK;
}

static ebb_status measure_plainly(void *context, struct program *program, size_t segment,
                                  ebb_error *error)
{
    (void)segment;
    struct needs *needs = context;
    struct engine *engine = needs->engine;
    TRY(program_configure(program, &engine->board, &engine->configuration, UINT64_MAX, error));
    uint64_t room_bytes = board_room_bytes(&engine->board),
             expected_bytes = program_kept_bytes(program);
    struct planning planning = planning_start(&engine->board, NULL, &engine->state, room_bytes);
    bool fits = planning_fits_plainly(&planning, program);
    needs->plain_bytes =
        MAX(needs->plain_bytes, fits ? expected_bytes + program->summary.peak_bytes : room_bytes);
    needs->program_bytes += program_kept_bytes(program);
    return EBB_OK;
}

/* ---- Dividing the room ---- */

static ebb_status lay_out_state(struct engine *engine, enum placement placement, ebb_error *error)
{
    return lay_out(engine, engine->configuration.tile_bytes, placement, &engine->state, error);
}

/* Raises `part_bytes` towards `wanted_bytes`, by at most 1 / `divisor` of the spare bytes. */
static void grant(uint64_t *part_bytes, uint64_t wanted_bytes, uint64_t *spare_bytes, int divisor)
{
    uint64_t bytes =
        MIN(wanted_bytes - MIN(*part_bytes, wanted_bytes), *spare_bytes / (uint64_t)divisor);
    bytes -= bytes % TAPE_BLOCK_BYTES;
    *part_bytes += bytes;
    *spare_bytes -= bytes;
}

/*
 * The state stays in RAM if that leaves a third of the spare room, and failing that its trained
 * part. The cache of tiles has what the others do not need. What remains after all of them is for
 * cached programs.
 */
static ebb_status divide(struct needs *needs, ebb_error *error)
{
    struct engine *engine = needs->engine;
    struct dynamic *dynamic = dynamic_of(engine);
    const struct state *state = &engine->state;
    TRY(lay_out_state(engine, least_placement(engine), error));
    uint64_t spare_bytes =
        board_room_bytes(&engine->board) - needs->least_bytes - least_held_bytes(needs);
    dynamic->work_bytes = needs->least_bytes - state_ram_bytes(state);
    if (state_away_bytes(state) <= spare_bytes / 3 * 2) {
        spare_bytes -= state_away_bytes(state);
        TRY(lay_out_state(engine, PLACE_IN_RAM, error));
    } else if (state->file_bytes <= spare_bytes / 3 * 2) {
        spare_bytes -= state->file_bytes;
        TRY(lay_out_state(engine, PLACE_TRAINED_IN_RAM, error));
    }
    uint64_t away_bytes = state_away_bytes(state);
    TRY(dynamic_visit_programs(engine, NULL, measure_plainly, needs, error));
    uint64_t program_bytes = 0, table_bytes = state->tiles.count * sizeof(struct cached_tile);
    dynamic->record_bytes = needs->record_bytes;
    dynamic->tape_bytes = least_tape_bytes(needs);
    dynamic->cache_bytes = 0;
    grant(&dynamic->work_bytes, needs->plain_bytes + needs->plain_bytes / 8, &spare_bytes, 2);
    grant(&program_bytes, needs->program_bytes + needs->program_bytes / 8, &spare_bytes, 2);
    grant(&dynamic->tape_bytes, MIN(needs->tape_bytes, spare_bytes), &spare_bytes, 4);
    grant(&dynamic->record_bytes, UNFORESEEN_RECORD_BYTES + 4 * needs->path_bytes, &spare_bytes,
          away_bytes ? 32 : 4);
    if (away_bytes && spare_bytes > table_bytes + 2 * TAPE_BLOCK_BYTES)
        grant(&dynamic->cache_bytes, 2 * away_bytes + table_bytes + 2 * TAPE_BLOCK_BYTES,
              &spare_bytes, 1);
    return EBB_OK;
}

/* ---- The forecast ---- */

/* SPILLED is the part of WRITTEN that is no state, and so never stays in the cache of tiles. */
enum figure { TASKS, REPLAYS, READ, WRITTEN, SPILLED, SECONDS, COMPUTING, STALLED, FIGURE_COUNT };

struct pricing {
    struct engine *engine;
    size_t count;    /* the segments, and one more for the updates */
    double *figures; /* [figure][count] */
    uint64_t arena_bytes, page_file_bytes;
    struct ebb_problem_storage storage;
};

/* At worst no tile is in the cache, and nothing hides the transfers on entry and on exit. */
static void add_figures(struct pricing *pricing, const struct planning *planning,
                        const struct program *program, size_t segment)
{
    const struct ebb_plan_summary *plan = &program->summary;
    double read = 0, written = 0, stalled = plan->stall_seconds;
    size_t count;
    const struct ebb_resident *residents = ebb_plan_residents(program->plan, &count);
    for (size_t i = 0; i < count; i++) {
        const struct tile *tile = &program->tasks.tiles.items[residents[i].tensor];
        bool is_paged = state_find_slot(planning->state, tile->state->key)->home != HOME_RAM;
        read += is_paged ? (double)tile->bytes : 0;
        written += is_paged && residents[i].dirty ? (double)tile->bytes : 0;
    }
    stalled += read / pricing->storage.read_bytes_per_second +
               written / pricing->storage.write_bytes_per_second;
    const double figures[FIGURE_COUNT] = {(double)program->tasks.list.count,
                                          (double)plan->recomputed_tasks,
                                          (double)plan->paged_in_bytes + read,
                                          (double)plan->paged_out_bytes + written,
                                          (double)program->slot_bytes,
                                          plan->seconds - plan->stall_seconds + stalled,
                                          usage_of(planning, program, plan->seconds).first_runs,
                                          stalled};
    for (size_t figure = 0; figure < FIGURE_COUNT; figure++)
        pricing->figures[figure * pricing->count + segment] += figures[figure];
    pricing->arena_bytes = MAX(pricing->arena_bytes, plan->peak_bytes);
    pricing->page_file_bytes = MAX(pricing->page_file_bytes, program->page_file_bytes);
}

static ebb_status price_with(struct pricing *pricing, struct planning *planning,
                             struct program *program, size_t segment, ebb_error *error)
{
    struct engine *engine = pricing->engine;
    TRY(program_configure(program, &engine->board, &engine->configuration, UINT64_MAX, error));
    TRY(planning_price_tasks(planning, program, error));
    bool fits = planning_fits_plainly(planning, program);
    if (!fits || state_away_bytes(&engine->state)) {
        planning_avoid_writes(planning, fits && !engine->state.file_bytes);
        TRY(planning_price_storage(planning, program, error));
        engine->allowance = allowance_of_run(planning, (uint64_t)program->request.batch);
        pricing->storage = planning->storage;
    }
    if (!fits)
        TRY(planning_plan(planning, program, NULL, error));
    engine->power = planning->power;
    add_figures(pricing, planning, program, segment);
    return engine_add_operator_costs(engine, &program->tasks, planning->seconds, error);
}

static ebb_status price_program(void *context, struct program *program, size_t segment,
                                ebb_error *error)
{
    struct engine *engine = ((struct pricing *)context)->engine;
    struct planning planning = planning_start(&engine->board, &engine->profile, &engine->state,
                                              dynamic_of(engine)->work_bytes);
    ebb_status status = price_with(context, &planning, program, segment, error);
    planning_end(&planning);
    return status;
}

/*
 * By the cheapest path. Where each expert has a decision of its own, that path runs none of them,
 * so a step is also taken to run one average segment of those that write, unless the cache holds
 * it.
 */
static uint64_t least_paged_out_bytes(const struct pricing *pricing)
{
    const struct engine *engine = pricing->engine;
    const double *written = pricing->figures + WRITTEN * pricing->count;
    double bytes = dynamic_best_case(engine, pricing->figures + SPILLED * pricing->count);
    double cached = (double)dynamic_of(engine)->cache_bytes, sum = 0, writers = 0;
    for (size_t segment = 0; segment + 1 < pricing->count; segment++) {
        sum += written[segment];
        writers += written[segment] > 0;
    }
    if (cached < (double)engine->state.file_bytes && writers > 0) {
        double missed_share = 1 - cached / (double)engine->state.file_bytes;
        bytes = fmax(
            bytes, fmax(dynamic_best_case(engine, written) - cached, missed_share * sum / writers));
    }
    return (uint64_t)bytes * engine->board.options->accumulate;
}

static ebb_status fill_forecast(const struct pricing *pricing, const struct needs *needs,
                                ebb_error *error)
{
    struct engine *engine = pricing->engine;
    const struct dynamic *dynamic = dynamic_of(engine);
    const struct power_profile *power = &engine->power;
    double sums[FIGURE_COUNT];
    for (size_t figure = 0; figure < FIGURE_COUNT; figure++) {
        const double *figures = pricing->figures + figure * pricing->count;
        if ((sums[figure] = dynamic_worst_case(engine, figures)) < 0)
            return fail_memory(error);
        sums[figure] = fmin(
            sums[figure] * engine->board.options->accumulate + figures[pricing->count - 1], 0x1p60);
    }
    engine->usage =
        (struct usage){sums[COMPUTING], fmax(sums[SECONDS] - sums[COMPUTING] - sums[STALLED], 0),
                       sums[STALLED], sums[READ] / pricing->storage.read_bytes_per_second,
                       sums[WRITTEN] / pricing->storage.write_bytes_per_second};
    dynamic_of(engine)->read_bytes_per_second = pricing->storage.read_bytes_per_second;
    TRY(engine_start_forecast(engine, error));
    struct ebb_forecast *forecast = &engine->forecast;
    uint64_t wanted_bytes = engine->board.fixed_bytes + state_ram_bytes(&engine->state) +
                            dynamic_held_bytes(engine) + dynamic->work_bytes + needs->program_bytes;
    forecast->is_worst_case = true;
    forecast->ram_bytes = MIN(wanted_bytes, forecast->budget_bytes);
    forecast->arena_bytes = engine->state.home_bytes + pricing->arena_bytes;
    forecast->page_file_bytes = pricing->page_file_bytes;
    forecast->io_backend = engine_io_backend(engine);
    forecast->tasks = (uint64_t)sums[TASKS];
    forecast->recomputed_tasks = (uint64_t)sums[REPLAYS];
    forecast->paged_in_bytes = (uint64_t)sums[READ];
    forecast->paged_out_bytes = (uint64_t)sums[WRITTEN];
    engine->least_paged_out_bytes = least_paged_out_bytes(pricing);
    forecast->step_seconds = sums[SECONDS];
    forecast->stall_seconds = sums[STALLED];
    forecast->lower_bound_seconds = forecast->compute_seconds = sums[COMPUTING];
    forecast->joules = power->idle_watts * sums[SECONDS] + power->storage_watts * sums[STALLED] +
                       power->compute_watts * (sums[SECONDS] - sums[STALLED]);
    return EBB_OK;
}

static void tell_story(struct engine *engine)
{
    const struct dynamic *dynamic = dynamic_of(engine);
    struct search_story *story = &engine->story;
    *story = (struct search_story){.count = 2};
    snprintf(story->lines[0], sizeof story->lines[0],
             "The path depends on the data, so these figures are the worst case: the costlier side "
             "of every decision, each loop at its bound, and no weight fetched ahead.");
    snprintf(story->lines[1], sizeof story->lines[1],
             "Each of its %zu segments fits %s. The tape between them has %s, and the cache of "
             "weights %s.",
             dynamic->segments.count, format_bytes(dynamic->work_bytes).text,
             format_bytes(dynamic->tape_bytes).text, format_bytes(dynamic->cache_bytes).text);
}

static ebb_status forecast(const struct needs *needs, ebb_error *error)
{
    struct engine *engine = needs->engine;
    size_t count = dynamic_of(engine)->segments.count + 1;
    struct pricing pricing = {engine, count, calloc(FIGURE_COUNT * count, sizeof(double)),
                              .storage = planning_start(&engine->board, NULL, NULL, 0).storage};
    engine->operator_costs.count = 0;
    engine->allowance = (struct allowance){0};
    ebb_status status = pricing.figures
                            ? dynamic_visit_programs(engine, NULL, price_program, &pricing, error)
                            : fail_memory(error);
    if (status == EBB_OK)
        status = fill_forecast(&pricing, needs, error);
    free(pricing.figures);
    tell_story(engine);
    return status;
}

ebb_status dynamic_plan(struct engine *engine, ebb_error *error)
{
    struct needs needs;
    struct sizing sizing;
    uint64_t room_bytes = board_room_bytes(&engine->board);
    tape_close(&dynamic_of(engine)->tape);
    TRY(size(engine, room_bytes, &needs, &sizing, error));
    if (sizing.tile_bytes == 0)
        return engine_refuse_budget(engine, &sizing, error);
    needs.least_bytes = sizing.room_bytes - least_held_bytes(&needs);
    engine->configuration = (struct configuration){sizing.tile_bytes};
    TRY(divide(&needs, error));
    engine->compiling_bytes = dynamic_of(engine)->work_bytes;
    TRY(forecast(&needs, error));
    /* Its steps are paced by what they write, and not by what the worst one would. */
    return engine_adopt_plan(engine, &(struct ebb_plan_summary){0}, error);
}
