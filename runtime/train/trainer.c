/* Creating a trainer: the main program, where the state lives, and the forecast. */
#include "runtime/train/trainer.h"

#include "base/sizes.h"
#include "runtime/compile/sizing.h"
#include "runtime/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define DEFAULT_BATCH 32

ebb_status trainer_check(const struct ebb_trainer *trainer, ebb_error *error)
{
    if (trainer->failure.status == EBB_OK)
        return EBB_OK;
    return fail(error, EBB_FAILED, "this trainer has failed, and its weights are not whole: %s",
                trainer->failure.message);
}

ebb_status trainer_break(struct ebb_trainer *trainer, const ebb_error *cause, ebb_error *error)
{
    trainer->failure = *cause;
    return fail(error, cause->status, "%s", cause->message);
}

static struct step_request main_request(const struct model *model,
                                        const struct ebb_options *options)
{
    int64_t batch = (int64_t)options->batch;
    if (batch == 0 && model->inputs.count > 0 && model->inputs.items[0]->shape.rank > 0)
        batch = model->inputs.items[0]->shape.dims[0];
    return (struct step_request){
        .model = model,
        .kind = options->inference_only ? STEP_PREDICT : STEP_TRAIN,
        .batch = batch > 0 ? batch : DEFAULT_BATCH,
        .loss = options->loss,
        .optimizer = {options->optimizer, options->momentum, options->weight_decay,
                      options->clip_norm, options->accumulate},
    };
}

/* Everything up to the main program's graph. The caller destroys the trainer whatever happens. */
static ebb_status start(const ebb_model *model, const struct ebb_options *options,
                        ebb_trainer **result, ebb_error *error)
{
    struct ebb_trainer *trainer = *result = calloc(1, sizeof *trainer);
    if (!trainer)
        return fail_memory(error);
    trainer->model = &model->model;
    TRY(board_open(&trainer->board, options, model_bytes(trainer->model), error));
    trainer->main_request = main_request(trainer->model, &trainer->board.options);
    return program_create(&trainer->main_request, &trainer->programs[0], error);
}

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

static ebb_status lay_out_state(struct ebb_trainer *trainer, bool pages, struct planning *planning,
                                ebb_error *error)
{
    state_free(&trainer->state);
    TRY(sizing_lay_out_state(trainer->programs[0], pages, &trainer->state, error));
    planning->room_bytes = trainer_room_bytes(trainer);
    return EBB_OK;
}

/*
 * The state stays in RAM if the whole step fits beside it, and then there is no page file.
 * Otherwise its home is the file, and the planner chooses what is resident when.
 */
static ebb_status plan_main(struct ebb_trainer *trainer, struct planning *planning,
                            ebb_error *error)
{
    struct program *program = trainer->programs[0];
    TRY(lay_out_state(trainer, false, planning, error));
    if (planning->room_bytes >= 2 * trainer->main_planning_bytes &&
        program_plan_plain(program, planning, NULL) == EBB_OK)
        return EBB_OK;
    TRY(lay_out_state(trainer, !trainer->board.options.no_paging, planning, error));
    return program_plan(program, planning, error);
}

static int compare_costs(const void *left, const void *right)
{
    const struct ebb_operator_cost *a = left, *b = right;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

static ebb_status sum_operator_costs(struct ebb_trainer *trainer, const double *seconds,
                                     ebb_error *error)
{
    const struct tasks *tasks = &trainer->programs[0]->tasks;
    FOR_EACH (task, &tasks->list) {
        struct ebb_operator_cost *cost = NULL, fresh = {.name = task_name(tasks, task)};
        FOR_EACH (known, &trainer->operator_costs)
            if (strcmp(known->name, fresh.name) == 0)
                cost = known;
        if (!cost && !vector_push(&trainer->operator_costs, fresh))
            return fail_memory(error);
        if (!cost)
            cost = &trainer->operator_costs.items[trainer->operator_costs.count - 1];
        cost->tasks++;
        cost->seconds += seconds[task - tasks->list.items];
        cost->flops += task_flops(tasks, task);
    }
    if (trainer->operator_costs.count > 0)
        qsort(trainer->operator_costs.items, trainer->operator_costs.count,
              sizeof *trainer->operator_costs.items, compare_costs);
    return EBB_OK;
}

static ebb_status make_forecast(struct ebb_trainer *trainer, ebb_error *error)
{
    const struct program *program = trainer->programs[0];
    const struct ebb_plan_summary *plan = &program->summary;
    const struct board *board = &trainer->board;
    /* Mean squared error suits any output, so this cannot fail for the sake of the loss. */
    struct step_interface interface;
    TRY(step_describe(trainer->model, EBB_LOSS_MSE, &interface, error));
    uint64_t running_bytes = program_kept_bytes(program) + plan->peak_bytes;
    struct ebb_forecast *forecast = &trainer->forecast;
    *forecast = (struct ebb_forecast){
        .batch = (size_t)trainer->main_request.batch,
        .threads = board->options.threads,
        .budget_bytes = board->options.budget_bytes,
        .ram_bytes = board->fixed_bytes + state_ram_bytes(&trainer->state) +
                     MAX(running_bytes, trainer->main_planning_bytes),
        .arena_bytes = trainer->state.home_bytes + plan->peak_bytes,
        .page_file_bytes = program->page_file_bytes,
        .tile_bytes = trainer->tile_bytes,
        .tasks = program->tasks.list.count,
        .recomputed_tasks = plan->recomputed_tasks,
        .paged_out_bytes = plan->paged_out_bytes,
        .paged_in_bytes = plan->paged_in_bytes,
        .step_seconds = plan->seconds,
        .stall_seconds = plan->stall_seconds,
        .lower_bound_seconds = plan->lower_bound_seconds,
        .io_backend = program->page_file_bytes ? pager_backend(board->pager) : "none",
        .output_elements = (uint64_t)shape_elements(&interface.output),
        .output_rank = interface.output.rank,
    };
    memcpy(forecast->output_dims, interface.output.dims, sizeof forecast->output_dims);
    FOR_EACH (cost, &trainer->operator_costs)
        forecast->compute_seconds += cost->seconds;
    return EBB_OK;
}

static ebb_status compile_main(struct ebb_trainer *trainer, ebb_error *error)
{
    struct program *program = trainer->programs[0];
    struct sizing sizing;
    TRY(sizing_choose(program, &trainer->board, board_room_bytes(&trainer->board), &sizing, error));
    if (sizing.tile_bytes == 0)
        return refuse_budget(trainer, sizing.least_room_bytes, error);
    trainer->tile_bytes = sizing.tile_bytes;
    trainer->main_planning_bytes = program_planning_bytes(program);

    TRY(profile_load(&trainer->profile, &trainer->board, error));
    struct planning planning = {&trainer->board, &trainer->profile, &trainer->state,
                                board_room_bytes(&trainer->board)};
    double *seconds;
    ebb_status status = program_measure(program, &planning, &seconds, error);
    planning.seconds = seconds;
    if (status == EBB_OK)
        status = plan_main(trainer, &planning, error);
    if (status == EBB_OK)
        status = sum_operator_costs(trainer, seconds, error);
    free(seconds);
    return status == EBB_OK ? make_forecast(trainer, error) : status;
}

ebb_status ebb_trainer_create(const ebb_model *model, const struct ebb_options *options,
                              ebb_trainer **result, ebb_error *error)
{
    ebb_status status = start(model, options, result, error);
    if (status == EBB_OK)
        status = compile_main(*result, error);
    if (status != EBB_OK) {
        ebb_trainer_destroy(*result);
        *result = NULL;
    }
    return status;
}

ebb_status ebb_least_budget(const ebb_model *model, const struct ebb_options *options,
                            uint64_t *bytes, ebb_error *error)
{
    ebb_trainer *trainer;
    struct sizing sizing;
    ebb_status status = start(model, options, &trainer, error);
    if (status == EBB_OK)
        status = sizing_choose(trainer->programs[0], &trainer->board, 0, &sizing, error);
    if (status == EBB_OK)
        *bytes = board_least_budget(&trainer->board, sizing.least_room_bytes);
    ebb_trainer_destroy(trainer);
    return status;
}

void ebb_trainer_destroy(ebb_trainer *trainer)
{
    if (!trainer)
        return;
    board_close(&trainer->board); /* first, so that no transfer outlives the memory */
    arena_unmap(&trainer->arena);
    for (size_t i = 0; i < CACHED_PROGRAMS; i++)
        program_destroy(trainer->programs[i]);
    state_free(&trainer->state);
    profile_free(&trainer->profile);
    vector_free(&trainer->operator_costs);
    free(trainer);
}

void ebb_trainer_forecast(const ebb_trainer *trainer, struct ebb_forecast *forecast)
{
    sized_struct_write(forecast, &trainer->forecast, sizeof trainer->forecast);
}

bool ebb_trainer_operator_cost(const ebb_trainer *trainer, size_t index,
                               struct ebb_operator_cost *cost)
{
    if (index >= trainer->operator_costs.count)
        return false;
    sized_struct_write(cost, &trainer->operator_costs.items[index], sizeof *cost);
    return true;
}
