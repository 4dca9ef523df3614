/*
 * Planning the main program, which is the step of a full batch. It decides the tile size and where
 * the state lives, and it alone has the caller's solver, deadline or saved plan.
 */
#include "base/sizes.h"
#include "runtime/compile/plan_file.h"
#include "runtime/compile/sizing.h"
#include "runtime/train/trainer.h"

#include <inttypes.h>
#include <math.h>

static ebb_status refuse_budget(const struct ebb_trainer *trainer, uint64_t room_bytes,
                                ebb_error *error)
{
    const struct ebb_options *options = &trainer->board.options;
    char circumstances[128];
    snprintf(circumstances, sizeof circumstances, " at batch %" PRId64 "%s%s%s",
             trainer->main_request.batch, options->tile_bytes ? " with this --tile" : "",
             options->no_paging ? " with --no-paging" : "",
             options->no_paging && options->no_remat ? " and --no-remat" : "");
    return board_refuse_budget(&trainer->board, room_bytes, trainer->model->source, circumstances,
                               error);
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
    return planning;
}

/* Once the weights are loaded, their homes are settled. */
static ebb_status lay_out_state(struct ebb_trainer *trainer, const struct program *program,
                                bool pages, struct planning *planning, ebb_error *error)
{
    if (!trainer->state.home.memory) {
        state_free(&trainer->state);
        TRY(sizing_lay_out_state(program, pages, &trainer->state, error));
    }
    planning->room_bytes = trainer_room_bytes(trainer);
    return EBB_OK;
}

static ebb_status price_storage(struct ebb_trainer *trainer, struct planning *planning,
                                const struct program *program, ebb_error *error)
{
    TRY(planning_price_storage(planning, program, error));
    trainer->allowance = allowance_of_run(planning, (uint64_t)program->request.batch);
    return EBB_OK;
}

/*
 * The state stays in RAM if the whole step fits beside it, and then there is no page file.
 * Otherwise its home is the file, and the planner chooses what is resident when.
 */
static ebb_status solve(struct ebb_trainer *trainer, struct planning *planning,
                        struct program *program, ebb_error *error)
{
    TRY(lay_out_state(trainer, program, false, planning, error));
    if (planning->room_bytes >= trainer->main_planning_bytes &&
        planning_fits_plainly(planning, program))
        return EBB_OK;
    TRY(lay_out_state(trainer, program, !planning->options.no_paging, planning, error));
    TRY(price_storage(trainer, planning, program, error));
    return allowance_plan(&trainer->allowance, planning, program, error);
}

static ebb_status load(struct ebb_trainer *trainer, struct planning *planning,
                       struct program *program, struct plan_file *file, ebb_error *error)
{
    TRY(plan_file_open(file, trainer->board.options.plan_path, error));
    TRY(plan_file_check(file, program, error));
    planning->options.no_paging = !file->pages;
    TRY(lay_out_state(trainer, program, file->state_pages, planning, error));
    TRY(price_storage(trainer, planning, program, error));
    ebb_status status = planning_plan(planning, program, file->stream, error);
    if (status != EBB_OK) {
        error_prefix(error, "%s", file->path);
        return status;
    }
    uint64_t needed_bytes = program_kept_bytes(program) + program->summary.peak_bytes;
    if (needed_bytes <= planning->room_bytes)
        return EBB_OK;
    return board_refuse_budget(&trainer->board, state_ram_bytes(&trainer->state) + needed_bytes,
                               file->path, "", error);
}

static ebb_status check_deadline(const struct ebb_trainer *trainer, const struct program *program,
                                 ebb_error *error)
{
    const struct ebb_options *options = &trainer->board.options;
    double seconds =
        options->accumulate * allowance_step_seconds(&trainer->allowance, &program->summary);
    if (options->step_deadline_seconds == 0 ||
        seconds <= options->step_deadline_seconds * (1 + 1e-9))
        return EBB_OK;
    double unit = pow(10, floor(log10(seconds)) - 2), nearest = ceil(seconds / unit) * unit;
    bool is_paced = seconds > options->accumulate * program->summary.seconds;
    return fail(error, EBB_NO_PLAN,
                "the fastest step within this budget%s takes %g s, and the deadline is %g s. Try "
                "--step-deadline %g",
                is_paced ? " and write allowance" : "", nearest, options->step_deadline_seconds,
                nearest);
}

static ebb_status plan(struct ebb_trainer *trainer, struct planning *planning,
                       struct program *program, ebb_error *error)
{
    TRY(planning_price_tasks(planning, program, error));
    ebb_status status;
    if (trainer->board.options.plan_path) {
        struct plan_file file = {0};
        status = load(trainer, planning, program, &file, error);
        plan_file_close(&file);
    } else {
        status = solve(trainer, planning, program, error);
        /* If the deadline is out of reach, the fastest plan tells the nearest that is not. */
        if (status == EBB_NO_PLAN && planning->options.deadline_seconds > 0) {
            planning->options.deadline_seconds = 0;
            planning->options.objective = EBB_OBJECTIVE_TIME;
            status = solve(trainer, planning, program, error);
        }
    }
    return status == EBB_OK ? check_deadline(trainer, program, error) : status;
}

ebb_status trainer_plan_main(struct ebb_trainer *trainer, ebb_error *error)
{
    struct program *program = trainer->programs[0];
    struct planning planning = start_planning(trainer, program, board_room_bytes(&trainer->board));
    struct sizing sizing;
    TRY(sizing_choose(program, &trainer->board, planning.room_bytes, &sizing, error));
    if (sizing.tile_bytes == 0)
        return refuse_budget(trainer, sizing.least_room_bytes, error);
    trainer->tile_bytes = sizing.tile_bytes;
    trainer->main_planning_bytes = program_planning_bytes(program);

    TRY(profile_load(&trainer->profile, &trainer->board, error));
    ebb_status status = plan(trainer, &planning, program, error);
    if (status == EBB_OK)
        status = trainer_make_forecast(trainer, &planning, error);
    planning_end(&planning);
    if (status == EBB_OK)
        trainer->ledger =
            allowance_open_ledger(&trainer->allowance, &trainer->board, &program->summary);
    return status;
}

ebb_status trainer_replan_main(struct ebb_trainer *trainer, struct program *program,
                               ebb_error *error)
{
    struct planning planning = start_planning(trainer, program, trainer_room_bytes(trainer));
    ebb_status status = plan(trainer, &planning, program, error);
    planning_end(&planning);
    return status;
}

ebb_status ebb_trainer_save_plan(ebb_trainer *trainer, const char *path, ebb_error *error)
{
    TRY(trainer_deactivate(trainer, error));
    TRY(trainer_compile(trainer, &trainer->main_request, error));
    return plan_file_write(path, trainer->programs[0], &trainer->state, error);
}
