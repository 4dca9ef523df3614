/* Creating and destroying a trainer. */
#include "runtime/train/trainer.h"
#include "runtime/cluster/team.h"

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

static struct step_request main_request(const struct model *model,
                                        const struct ebb_options *options)
{
    int64_t batch = options->batch ? (int64_t)options->batch : model_exported_batch(model);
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

ebb_status trainer_start(const ebb_model *model, const struct ebb_options *options,
                         ebb_trainer **result, ebb_error *error)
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
    trainer->main_request = main_request(trainer->model, settled);
    return dynamic_open(trainer, error);
}

ebb_status ebb_trainer_create(const ebb_model *model, const struct ebb_options *options,
                              ebb_trainer **result, ebb_error *error)
{
    ebb_status status = trainer_start(model, options, result, error);
    if (status == EBB_OK)
        status = profile_open(&(*result)->profile, &(*result)->board, false, error);
    if (status == EBB_OK)
        status = team_plan(*result, error);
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
    uint64_t room_bytes;
    ebb_status status = trainer_start(model, options, &trainer, error);
    if (status == EBB_OK)
        status = trainer_least_room(trainer, &room_bytes, error);
    if (status == EBB_OK)
        *bytes = board_least_budget(&trainer->board, room_bytes);
    ebb_trainer_destroy(trainer);
    return status;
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
