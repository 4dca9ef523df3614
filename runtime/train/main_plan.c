/*
 * Planning the main program, which is the step of a full batch. It decides the configuration and
 * where the state lives, and it alone has the caller's solver, deadline or saved plan.
 */
#include "base/ceiling.h"
#include "base/sizes.h"
#include "runtime/compile/plan_cache.h"

#include "base/folders.h"
#include "runtime/compile/sizing.h"
#include "runtime/dynamic/dynamic.h"
#include "runtime/profile/measure.h"
#include "runtime/train/trainer.h"

#include <inttypes.h>
#include <math.h>

ebb_status trainer_refuse_budget(const struct ebb_trainer *trainer, const struct sizing *sizing,
                                 ebb_error *error)
{
    const struct ebb_options *options = &trainer->board.options;
    char circumstances[128];
    snprintf(circumstances, sizeof circumstances, " at batch %" PRId64 "%s%s%s",
             trainer->main_request.batch, options->tile_bytes ? " with this --tile" : "",
             options->no_paging ? " with --no-paging" : "",
             options->no_paging && options->no_remat ? " and --no-remat" : "");
    return (sizing->is_cut_short ? board_refuse_by_estimate : board_refuse_budget)(
        &trainer->board, sizing->least_room_bytes, trainer->model->source, circumstances, error);
}

static struct planning start_planning(struct ebb_trainer *trainer, struct program *program,
                                      uint64_t room_bytes)
{
    const struct ebb_options *options = &trainer->board.options;
    struct planning planning =
        planning_start(&trainer->board, &trainer->profile, &trainer->state, room_bytes);
    planning.options.solver = options->solver;
    planning.options.deadline_seconds = options->step_deadline_seconds / options->accumulate;
    program->records_timeline = options->records_timeline;
    trainer->has_timed_main = false;
    trainer->drift = (struct drift){0};
    return planning;
}

/* Once the weights are loaded, their homes are settled. */
static ebb_status lay_out_state(struct ebb_trainer *trainer, const struct program *program,
                                bool pages, struct planning *planning, ebb_error *error)
{
    if (!trainer->state.home.memory)
        TRY(sizing_lay_out_state(program, pages, &trainer->state, error));
    planning->room_bytes = trainer_room_bytes(trainer);
    return EBB_OK;
}

/* Where the state may page, its home is the file, and the planner chooses what is resident when. */
static ebb_status prepare_paging(struct ebb_trainer *trainer, struct planning *planning,
                                 const struct program *program, bool state_pages, ebb_error *error)
{
    TRY(lay_out_state(trainer, program, state_pages, planning, error));
    TRY(planning_price_storage(planning, program, error));
    trainer->allowance = allowance_of_run(planning, (uint64_t)program->request.batch);
    return EBB_OK;
}

/* ---- Solving ---- */

/* If the whole step fits beside the state, that stays in RAM and there is no page file. */
static ebb_status try_plainly(struct ebb_trainer *trainer, struct planning *planning,
                              struct program *program, ebb_error *error)
{
    TRY(planning_price_tasks(planning, program, error));
    TRY(lay_out_state(trainer, program, false, planning, error));
    if (sizing_leaves_room(planning, program))
        planning_fits_plainly(planning, program);
    return EBB_OK;
}

static ebb_status solve(struct ebb_trainer *trainer, struct planning *planning,
                        struct program *program, ebb_error *error)
{
    TRY(prepare_paging(trainer, planning, program, !planning->options.no_paging, error));
    ebb_status status = allowance_plan(&trainer->allowance, planning, program, error);
    if (status != EBB_NO_PLAN || planning->options.deadline_seconds == 0)
        return status;
    /* The deadline is out of reach, and the fastest plan tells the nearest that is not. */
    planning->options.deadline_seconds = 0;
    planning->options.objective = EBB_OBJECTIVE_TIME;
    return allowance_plan(&trainer->allowance, planning, program, error);
}

static ebb_status search_and_solve(struct ebb_trainer *trainer, struct planning *planning,
                                   struct program *program, ebb_error *error)
{
    struct sizing sizing;
    TRY(sizing_choose(program, &trainer->board, planning->room_bytes, &sizing, error));
    if (sizing.tile_bytes == 0)
        return trainer_refuse_budget(trainer, &sizing, error);
    TRY(try_plainly(trainer, planning, program, error));
    if (program->plan)
        return EBB_OK;
    trainer->story.allowed_seconds = search_allowed_seconds(planning, program);
    if (trainer->story.allowed_seconds > 0) {
        TRY(prepare_paging(trainer, planning, program, !planning->options.no_paging, error));
        TRY(search_configuration(planning, &trainer->allowance, &trainer->state, program,
                                 &trainer->story, error));
        TRY(try_plainly(trainer, planning, program, error));
    }
    return program->plan ? EBB_OK : solve(trainer, planning, program, error);
}

static ebb_status solve_again(struct ebb_trainer *trainer, struct planning *planning,
                              struct program *program, ebb_error *error)
{
    TRY(program_configure(program, &trainer->board, &trainer->configuration, UINT64_MAX, error));
    TRY(try_plainly(trainer, planning, program, error));
    return program->plan ? EBB_OK : solve(trainer, planning, program, error);
}

/* ---- Saved plans ---- */

static ebb_status check_saved_room(const struct ebb_trainer *trainer, const struct plan_file *file,
                                   uint64_t bytes, ebb_error *error)
{
    if (bytes <= trainer_room_bytes(trainer))
        return EBB_OK;
    return board_refuse_budget(&trainer->board, state_ram_bytes(&trainer->state) + bytes,
                               file->path, "", error);
}

static ebb_status load(struct ebb_trainer *trainer, struct planning *planning,
                       struct program *program, const struct plan_file *file, ebb_error *error)
{
    const struct ebb_options *options = &trainer->board.options;
    ceiling_lift(); /* only loading a plan tells what it needs */
    TRY(plan_file_configure(file, program, &trainer->board, error));
    planning->options.no_paging = !file->pages;
    TRY(lay_out_state(trainer, program, file->state_pages, planning, error));
    /* Measuring needs less than the plan does, and must not come first if even that is too much. */
    uint64_t planning_bytes =
        MAX(program_planning_bytes(program),
            program_kept_bytes(program) + measure_tasks_least_room(&program->tasks));
    bool may_measure = planning_bytes <= planning->room_bytes;
    if (may_measure) {
        TRY(planning_price_tasks(planning, program, error));
        TRY(prepare_paging(trainer, planning, program, file->state_pages, error));
    }
    fseek(file->stream, file->plan_offset, SEEK_SET);
    ebb_status status = planning_plan(planning, program, file->stream, error);
    if (status != EBB_OK) {
        error_prefix(error, "%s", file->path);
        return status;
    }
    bool pages_unasked = options->no_paging && program->page_file_bytes;
    if (pages_unasked || (options->no_remat && program->summary.recomputed_tasks))
        return fail(error, EBB_INVALID, "the plan %s %s, which %s forbids", file->path,
                    pages_unasked ? "pages" : "recomputes",
                    pages_unasked ? "--no-paging" : "--no-remat");
    trainer->story = file->story;
    return check_saved_room(
        trainer, file,
        MAX(program_kept_bytes(program) + program->summary.peak_bytes, planning_bytes), error);
}

static bool load_cached(struct ebb_trainer *trainer, struct planning *planning,
                        struct program *program, struct plan_cache_entry entry)
{
    struct plan_file file;
    bool loaded = plan_file_open(&file, entry.path, NULL) == EBB_OK &&
                  file.job_key == entry.job_key &&
                  load(trainer, planning, program, &file, NULL) == EBB_OK;
    plan_file_close(&file);
    return loaded;
}

/* Only a plan that took a search is worth keeping, and one from a much shorter search is not used.
 */
static ebb_status plan_through_cache(struct ebb_trainer *trainer, struct planning *planning,
                                     struct program *program, ebb_error *error)
{
    struct plan_cache_entry entry = plan_cache_entry(planning, program);
    bool is_cached =
        entry.path && !trainer->board.options.remeasure &&
        load_cached(trainer, planning, program, entry) &&
        trainer->story.allowed_seconds >= search_allowed_seconds(planning, program) / 2;
    if (is_cached && planning->options.deadline_seconds == 0)
        return EBB_OK;

    planning_end(planning);
    *planning = start_planning(trainer, program, board_room_bytes(&trainer->board));
    /* All deadlines share a configuration, so the one that a refusal names can be met. */
    if (is_cached) {
        trainer->configuration = program->configuration;
        return solve_again(trainer, planning, program, error);
    }
    trainer->story = (struct search_story){0};
    trainer->allowance = (struct allowance){0};
    TRY(search_and_solve(trainer, planning, program, error));
    if (entry.path && trainer->story.allowed_seconds > 0) {
        make_private_parents(entry.path);
        plan_file_write(entry.path, program, &trainer->state, &trainer->story, entry.job_key, NULL);
    }
    return EBB_OK;
}

/* ---- The whole ---- */

static ebb_status check_deadline(const struct ebb_trainer *trainer, ebb_error *error)
{
    const struct ebb_options *options = &trainer->board.options;
    double seconds = trainer->forecast.step_seconds;
    if (options->step_deadline_seconds == 0 ||
        seconds <= options->step_deadline_seconds * (1 + 1e-9))
        return EBB_OK;
    double unit = pow(10, floor(log10(seconds)) - 2), nearest = ceil(seconds / unit) * unit;

    return fail(error, EBB_NO_PLAN,
                "the fastest step within this budget%s takes %g s, and the deadline is %g s. Try "
                "--step-deadline %g",
                trainer->forecast.paced_seconds > 0 ? " and write allowance" : "", nearest,
                options->step_deadline_seconds, nearest);
}

static ebb_status finish(struct ebb_trainer *trainer, struct planning *planning,
                         const struct program *program, ebb_status status, ebb_error *error)
{
    if (status == EBB_OK) {
        trainer->configuration = program->configuration;
        trainer->main_planning_bytes = program_planning_bytes(program);
        status = trainer_make_forecast(trainer, program, planning, error);
    }
    planning_end(planning);
    return status;
}

ebb_status trainer_compile_training(struct ebb_trainer *trainer, ebb_error *error)
{
    struct step_request accumulating = trainer->main_request;
    accumulating.only_accumulates =
        accumulating.kind == STEP_TRAIN && accumulating.optimizer.accumulate > 1;
    TRY(trainer_compile(trainer, &accumulating, error));
    return trainer_compile(trainer, &trainer->main_request, error);
}

static ebb_status plan_static(struct ebb_trainer *trainer, struct ebb_plan_summary *summary,
                              ebb_error *error)
{
    const char *plan_path = trainer->board.options.plan_path;
    TRY(program_create(&trainer->main_request, &trainer->programs[0], error));
    struct program *program = trainer->programs[0];
    struct planning planning = start_planning(trainer, program, board_room_bytes(&trainer->board));
    ebb_status status = plan_path ? load(trainer, &planning, program, &trainer->named_plan, error)
                                  : plan_through_cache(trainer, &planning, program, error);
    TRY(finish(trainer, &planning, program, status, error));
    *summary = program->summary;
    return trainer_compile_training(trainer, error);
}

ebb_status trainer_plan_main(struct ebb_trainer *trainer, ebb_error *error)
{
    /* A dynamic model's steps are paced by what they write, and not by what the worst one would. */
    struct ebb_plan_summary summary = {0};
    TRY(trainer->dynamic ? dynamic_plan(trainer, error) : plan_static(trainer, &summary, error));
    /* A run that has begun goes on, even if its board has become too slow for the deadline. */
    if (trainer->batches_done == 0)
        TRY(check_deadline(trainer, error));
    return ledger_follow_plan(&trainer->ledger, &trainer->allowance, &trainer->board, &summary,
                              error);
}

ebb_status trainer_least_room(struct ebb_trainer *trainer, uint64_t *bytes, ebb_error *error)
{
    if (trainer->dynamic)
        return dynamic_least_room(trainer, bytes, error);
    struct sizing sizing = {0};
    ebb_status status = program_create(&trainer->main_request, &trainer->programs[0], error);
    if (status == EBB_OK)
        status = sizing_choose(trainer->programs[0], &trainer->board, 0, &sizing, error);
    *bytes = sizing.least_room_bytes;
    if (!ceiling_stopped(status))
        trainer_drop_programs(trainer);
    return status;
}

ebb_status trainer_replan_main(struct ebb_trainer *trainer, struct program *program,
                               ebb_error *error)
{
    const char *plan_path = trainer->board.options.plan_path;
    struct planning planning = start_planning(trainer, program, trainer_room_bytes(trainer));
    ebb_status status = plan_path ? load(trainer, &planning, program, &trainer->named_plan, error)
                                  : solve_again(trainer, &planning, program, error);
    return finish(trainer, &planning, program, status, error);
}

ebb_status ebb_trainer_save_plan(ebb_trainer *trainer, const char *path, ebb_error *error)
{
    if (trainer->dynamic)
        return fail(error, EBB_INVALID, "%s decides by its data, so it has no one plan to save",
                    trainer->model->source);
    TRY(trainer_deactivate(trainer, error));
    TRY(trainer_compile(trainer, &trainer->main_request, error));
    return plan_file_write(path, trainer->programs[0], &trainer->state, &trainer->story, 0, error);
}
