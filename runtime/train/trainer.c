/* Creating and destroying a trainer. */
#include "runtime/train/trainer.h"
#include "base/ceiling.h"
#include "runtime/cluster/team.h"
#include "runtime/compile/estimate.h"

#include "base/sizes.h"

#include "runtime/dynamic/dynamic.h"
#include "runtime/model.h"
#include "runtime/profile/measure_threads.h"

#include <malloc.h>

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

struct step_request trainer_main_request(const struct model *model,
                                         const struct ebb_options *options)
{
    int64_t batch =
        options->batch || !model ? (int64_t)options->batch : model_exported_batch(model);
    return (struct step_request){
        .model = model,
        .kind = options->inference_only ? STEP_PREDICT : STEP_TRAIN,
        .batch = batch > 0 ? batch : EBB_DEFAULT_BATCH,
        .loss = options->loss,
        .optimizer = {options->optimizer, options->momentum, options->weight_decay,
                      options->clip_norm, options->accumulate},
        .max_trips = options->max_trips,
    };
}

/* With `keeps_budget` it sets the ceiling, which the caller ends. */
static ebb_status start(const ebb_model *model, const struct ebb_options *options,
                        bool keeps_budget, ebb_trainer **result, ebb_error *error)
{
    struct ebb_trainer *trainer = *result = calloc(1, sizeof *trainer);
    if (!trainer)
        return fail_memory(error);
    trainer->model = &model->model;
    TRY(board_open(&trainer->board, options, model_bytes(trainer->model), error));
    struct ebb_options *settled = &trainer->board.options;
    if (settled->plan_path)
        TRY(plan_file_open(&trainer->named_plan, settled->plan_path, error));
    if (settled->batch == 0)
        settled->batch = trainer->named_plan.batch;
    trainer->main_request = trainer_main_request(trainer->model, settled);
    if (!settled->inference_only)
        TRY(model_check_flaws(trainer->model, error));
    /* The boards of a cluster size their parts together, and none may stop alone. */
    if (keeps_budget && settled->budget_includes_host && !settled->cluster && !settled->plan_path)
        ceiling_set(settled->budget_bytes);
    TRY(dynamic_open(trainer, error));
    return settled->inference_only
               ? EBB_OK
               : lower_check_batch_norms(trainer->model, trainer->main_request.batch, error);
}

ebb_status trainer_start(const ebb_model *model, const struct ebb_options *options,
                         ebb_trainer **result, ebb_error *error)
{
    return start(model, options, false, result, error);
}

/* From as much as the ceiling let it build. */
static uint64_t estimate_room(const struct ebb_trainer *trainer)
{
    const struct program *program = trainer->programs[0];
    if (program && program->graph.nodes.count > 0)
        return estimate_room_by_graph(program, &trainer->board.options);
    struct census census = census_of_model(trainer->model);
    return estimate_room_by_census(&census, &trainer->main_request, &trainer->board.options);
}

ebb_status ebb_trainer_create(const ebb_model *model, const struct ebb_options *options,
                              ebb_trainer **result, ebb_error *error)
{
    ebb_status status = start(model, options, true, result, error);
    if (status == EBB_OK)
        status = profile_open(&(*result)->profile, &(*result)->board, false, error);
    if (status == EBB_OK)
        status = team_plan(*result, error);
    if (*result && ceiling_stopped(status)) {
        struct sizing sizing = {.least_room_bytes = estimate_room(*result), .is_cut_short = true};
        status = trainer_refuse_budget(*result, &sizing, error);
    }
    ceiling_lift();
    if (status != EBB_OK) {
        ebb_trainer_destroy(*result);
        *result = NULL;
    }
    return status;
}

static ebb_status find_budget(const ebb_model *model, const struct ebb_options *options,
                              bool keeps_budget, uint64_t *bytes, ebb_error *error)
{
    ebb_trainer *trainer;
    uint64_t room_bytes = 0;
    ebb_error cause;
    ebb_status status = start(model, options, keeps_budget, &trainer, &cause);
    if (status == EBB_OK)
        status = trainer_least_room(trainer, &room_bytes, &cause);
    if (trainer && ceiling_stopped(status)) {
        room_bytes = estimate_room(trainer);
        status = EBB_OK;
    }
    ceiling_lift();
    if (status == EBB_OK)
        *bytes = board_least_budget(&trainer->board, room_bytes);
    ebb_trainer_destroy(trainer);
    return status == EBB_OK ? EBB_OK : fail(error, status, "%s", cause.message);
}

ebb_status ebb_least_budget(const ebb_model *model, const struct ebb_options *options,
                            uint64_t *bytes, ebb_error *error)
{
    return find_budget(model, options, false, bytes, error);
}

ebb_status trainer_sufficient_budget(const ebb_model *model, const struct ebb_options *options,
                                     uint64_t *bytes, ebb_error *error)
{
    return find_budget(model, options, true, bytes, error);
}

void ebb_trainer_destroy(ebb_trainer *trainer)
{
    if (!trainer)
        return;
    ledger_close(&trainer->ledger, &trainer->board);
    board_close(&trainer->board); /* first, so that no transfer outlives the memory */

    trainer_drop_programs(trainer);
    dynamic_close(trainer->dynamic);
    state_free(&trainer->state);
    team_free(trainer);
    profile_free(&trainer->profile);
    vector_free(&trainer->operator_costs);
    table_free(&trainer->checkpoints.set_weights);
    plan_file_close(&trainer->named_plan);
    free(trainer);
    malloc_trim(0); /* or the next trainer would be charged for it, as its host's */
}
