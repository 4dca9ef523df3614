/*
 * Planning the main program, which is the step of a full batch. It decides the configuration and
 * where the state lives, and it alone has the caller's solver, deadline or saved plan.
 */
#include "base/ceiling.h"
#include "base/sizes.h"
#include "runtime/engine/compile/plan_cache.h"

#include "base/folders.h"
#include "runtime/engine/compile/sizing.h"
#include "runtime/engine/profile/measure.h"
#include "runtime/static/static.h"

static struct planning start_planning(struct engine *engine, struct program *program,
                                      uint64_t room_bytes)
{
    const struct ebb_options *options = engine->board.options;
    struct planning planning =
        planning_start(&engine->board, &engine->profile, &engine->state, room_bytes);
    planning.options.solver = options->solver;
    planning.options.deadline_seconds = options->step_deadline_seconds / options->accumulate;
    program->records_timeline = options->records_timeline;
    program->is_timed = false;
    engine->drift = (struct drift){0};
    return planning;
}

/* ---- Solving ---- */

/* If the whole step fits beside the state, that stays in RAM and there is no page file. */
static ebb_status try_plainly(struct engine *engine, struct planning *planning,
                              struct program *program, ebb_error *error)
{
    TRY(static_lay_out_state(engine, planning, program, false, error));
    /* Measuring takes far longer than planning twice, and a step that does not fit gets other
     * tiles. */
    struct planning unpriced = *planning;
    unpriced.seconds = NULL;
    if (!sizing_leaves_room(planning, program) || !planning_fits_plainly(&unpriced, program))
        return EBB_OK;
    TRY(program_set_plan(program, NULL, &engine->state, error));
    TRY(static_price_tasks(engine, planning, program, error));
    planning_fits_plainly(planning, program);
    return EBB_OK;
}

/* A deadline may be out of reach, and the fastest plan then tells the nearest that is not. */
static ebb_status solve_as_placed(struct engine *engine, struct planning *planning,
                                  struct program *program, ebb_error *error)
{
    TRY(static_price_placed(engine, planning, program, error));
    ebb_status status = allowance_plan(&engine->allowance, planning, program, error);
    if (status != EBB_NO_PLAN || planning->options.deadline_seconds == 0)
        return status;
    struct planning fastest = *planning;
    fastest.options.deadline_seconds = 0;
    fastest.options.objective = EBB_OBJECTIVE_TIME;
    return allowance_plan(&engine->allowance, &fastest, program, error);
}

static ebb_status solve(struct engine *engine, struct planning *planning, struct program *program,
                        ebb_error *error)
{
    ebb_status status = solve_as_placed(engine, planning, program, error);
    if (status != EBB_NO_PLAN || !program->configuration.avoids_writes)
        return status;
    program->configuration.avoids_writes = false;
    return solve_as_placed(engine, planning, program, error);
}

static ebb_status search_and_solve(struct engine *engine, struct planning *planning,
                                   struct program *program, ebb_error *error)
{
    struct sizing sizing;
    TRY(sizing_choose(program, &engine->board, planning->room_bytes, &sizing, error));
    if (sizing.tile_bytes == 0)
        return engine_refuse_budget(engine, &sizing, error);
    TRY(try_plainly(engine, planning, program, error));
    if (program->plan)
        return EBB_OK;
    TRY(static_choose_placement(engine, planning, program, error));
    bool is_in_vain = engine->board.options->waiting_plans == EBB_WAITING_UNSEARCHED &&
                      !program->configuration.avoids_writes && static_waits_long(engine);
    engine->story.allowed_seconds = is_in_vain ? 0 : search_allowed_seconds(planning, program);
    if (engine->story.allowed_seconds > 0) {
        TRY(static_price_placed(engine, planning, program, error));
        TRY(search_configuration(planning, &engine->allowance, &engine->state, program,
                                 &engine->story, error));
        TRY(try_plainly(engine, planning, program, error));
    }
    return program->plan ? EBB_OK : solve(engine, planning, program, error);
}

static ebb_status solve_again(struct engine *engine, struct planning *planning,
                              struct program *program, ebb_error *error)
{
    TRY(program_configure(program, &engine->board, &engine->configuration, UINT64_MAX, error));
    TRY(try_plainly(engine, planning, program, error));
    return program->plan ? EBB_OK : solve(engine, planning, program, error);
}

/* ---- Saved plans ---- */

static ebb_status check_saved_room(const struct engine *engine, const struct plan_file *file,
                                   uint64_t bytes, ebb_error *error)
{
    if (bytes <= engine_room_bytes(engine))
        return EBB_OK;
    return board_refuse_budget(&engine->board, state_ram_bytes(&engine->state) + bytes, file->path,
                               "", error);
}

static ebb_status load(struct engine *engine, struct planning *planning, struct program *program,
                       const struct plan_file *file, ebb_error *error)
{
    const struct ebb_options *options = engine->board.options;
    ceiling_lift(); /* only loading a plan tells what it needs */
    TRY(plan_file_configure(file, program, &engine->board, error));
    planning->options.no_paging = !file->pages;
    TRY(static_lay_out_state(engine, planning, program, file->state_pages, error));
    /* Measuring needs less than the plan does, and must not come first if even that is too much. */
    uint64_t planning_bytes =
        MAX(program_planning_bytes(program),
            program_kept_bytes(program) + measure_tasks_least_room(&program->tasks));
    bool may_measure = planning_bytes <= planning->room_bytes;
    if (may_measure) {
        planning->options.write_limit_bytes = file->configuration.avoids_writes;
        TRY(static_price_tasks(engine, planning, program, error));
        TRY(planning_price_storage(planning, program, error));
        engine->allowance = allowance_of_run(planning, (uint64_t)program->request.batch);
    }
    fseek(file->stream, file->plan_offset, SEEK_SET);
    ebb_status status = planning_plan(planning, program, file->stream, error);
    if (status != EBB_OK) {
        error_prefix(error, "%s", file->path);
        return status;
    }
    bool pages_unasked =
        options->no_paging && (program->page_file_bytes || engine->state.extent_bytes);
    if (pages_unasked || (options->no_remat && program->summary.recomputed_tasks))
        return fail(error, EBB_INVALID, "the plan %s %s, which %s forbids", file->path,
                    pages_unasked ? "pages" : "recomputes",
                    SPELLED(pages_unasked ? "--no-paging" : "--no-remat"));
    engine->story = file->story;
    return check_saved_room(
        engine, file,
        MAX(program_kept_bytes(program) + program->summary.peak_bytes, planning_bytes), error);
}

static bool load_cached(struct engine *engine, struct planning *planning, struct program *program,
                        struct plan_cache_entry entry)
{
    struct plan_file file;
    bool loaded = plan_file_open(&file, entry.path, NULL) == EBB_OK &&
                  file.job_key == entry.job_key &&
                  load(engine, planning, program, &file, NULL) == EBB_OK;
    plan_file_close(&file);
    return loaded;
}

/*
 * Caches only plans that took a search. A cached plan is not used if its search had less than half
 * the time that this run would allow.
 */
static ebb_status plan_through_cache(struct engine *engine, struct planning *planning,
                                     struct program *program, ebb_error *error)
{
    struct plan_cache_entry entry = plan_cache_entry(planning, program);
    bool is_cached = entry.path && !engine->board.options->remeasure &&
                     load_cached(engine, planning, program, entry) &&
                     engine->story.allowed_seconds >= search_allowed_seconds(planning, program) / 2;
    if (is_cached && planning->options.deadline_seconds == 0)
        return EBB_OK;

    planning_end(planning);
    *planning = start_planning(engine, program, board_room_bytes(&engine->board));
    /* Every deadline uses the cached configuration, so one that a refusal names can be met. */
    if (is_cached) {
        engine->configuration = program->configuration;
        return solve_again(engine, planning, program, error);
    }
    engine->story = (struct search_story){0};
    engine->allowance = (struct allowance){0};
    TRY(search_and_solve(engine, planning, program, error));
    if (entry.path && engine->story.allowed_seconds > 0) {
        make_private_parents(entry.path);
        plan_file_write(entry.path, program, &engine->state, &engine->story, entry.job_key, NULL);
    }
    return EBB_OK;
}

/* ---- The whole ---- */

static ebb_status finish(struct engine *engine, struct planning *planning,
                         const struct program *program, ebb_status status, ebb_error *error)
{
    if (status == EBB_OK) {
        engine->configuration = program->configuration;
        engine->compiling_bytes = program_planning_bytes(program);
        status = static_make_forecast(engine, program, planning, error);
    }
    planning_end(planning);
    return status;
}

ebb_status static_compile_training(struct engine *engine, ebb_error *error)
{
    struct step_request accumulating = engine->main_request;
    accumulating.only_accumulates =
        accumulating.kind == STEP_TRAIN && accumulating.optimizer.accumulate > 1;
    if (engine->main_request.front) {
        const struct step_request front = step_of_front(&engine->main_request);
        TRY(engine_compile(engine, &front, error));
    }
    TRY(engine_compile(engine, &accumulating, error));
    return engine_compile(engine, &engine->main_request, error);
}

ebb_status static_plan(struct engine *engine, ebb_error *error)
{
    const char *plan_path = engine->board.options->plan_path;
    TRY(program_create(&engine->main_request, &engine->programs[0], error));
    struct program *program = engine->programs[0];
    struct planning planning = start_planning(engine, program, board_room_bytes(&engine->board));
    ebb_status status = plan_path ? load(engine, &planning, program, &engine->named_plan, error)
                                  : plan_through_cache(engine, &planning, program, error);
    TRY(finish(engine, &planning, program, status, error));
    const struct ebb_plan_summary summary = program->summary;
    TRY(static_compile_training(engine, error));
    return engine_adopt_plan(engine, &summary, error);
}

ebb_status static_least_room(struct engine *engine, uint64_t *bytes, ebb_error *error)
{
    struct sizing sizing = {0};
    ebb_status status = program_create(&engine->main_request, &engine->programs[0], error);
    if (status == EBB_OK)
        status = sizing_choose(engine->programs[0], &engine->board, 0, &sizing, error);
    *bytes = sizing.least_room_bytes;
    if (!ceiling_stopped(status))
        engine_drop_programs(engine);
    return status;
}

ebb_status static_replan_main(struct engine *engine, struct program *program, ebb_error *error)
{
    const char *plan_path = engine->board.options->plan_path;
    struct planning planning = start_planning(engine, program, engine_room_bytes(engine));
    ebb_status status = plan_path ? load(engine, &planning, program, &engine->named_plan, error)
                                  : solve_again(engine, &planning, program, error);
    return finish(engine, &planning, program, status, error);
}

ebb_status static_save_plan(struct engine *engine, const char *path, ebb_error *error)
{
    TRY(engine_deactivate(engine, error));
    TRY(engine_compile(engine, &engine->main_request, error));
    return plan_file_write(path, engine->programs[0], &engine->state, &engine->story, 0, error);
}
