/* Creating and destroying a trainer. Nothing else here knows which stepper it gets. */
#include "runtime/train/trainer.h"
#include "base/ceiling.h"
#include "runtime/cluster/cluster.h"
#include "runtime/cluster/survey.h"
#include "runtime/engine/compile/estimate.h"

#include "base/sizes.h"

#include "model/handle.h"
#include "runtime/dynamic/dynamic.h"
#include "runtime/engine/profile/measure_threads.h"

#include <malloc.h>

/* With `keeps_budget` it sets the ceiling, which the caller ends. */
static ebb_status start(const ebb_model *model, const struct ebb_options *options,
                        bool keeps_budget, ebb_trainer **result, ebb_error *error)
{
    struct ebb_trainer *trainer = *result = calloc(1, sizeof *trainer);
    if (!trainer)
        return fail_memory(error);
    struct engine *engine = &trainer->engine;
    engine->stepper = &static_stepper;
    TRY(engine_open(engine, &model->model, options, error));
    const struct ebb_options *settled = engine->board.options;
    trainer->targets = model_targets(engine->model, settled->loss);
    /* The boards of a cluster size their parts together, and none may stop alone. */
    if (keeps_budget && settled->budget_includes_host && !settled->cluster && !settled->plan_path)
        ceiling_set(settled->budget_bytes);
    TRY(dynamic_open(engine, error));
    TRY(front_open(trainer, error));
    return settled->inference_only
               ? EBB_OK
               : lower_check_batch_norms(trainer->engine.model, trainer->engine.main_request.batch,
                                         error);
}

ebb_status trainer_start(const ebb_model *model, const struct ebb_options *options,
                         ebb_trainer **result, ebb_error *error)
{
    return start(model, options, false, result, error);
}

/* From as much as the ceiling let it build. */
static uint64_t estimate_room(const struct ebb_trainer *trainer)
{
    const struct program *program = trainer->engine.programs[0];
    if (program && program->graph.nodes.count > 0)
        return estimate_room_by_graph(program, trainer->engine.board.options);
    struct census census = census_of_model(trainer->engine.model);
    return estimate_room_by_census(&census, &trainer->engine.main_request,
                                   trainer->engine.board.options);
}

static ebb_status tell_of_neglected_outputs(struct engine *engine, ebb_error *error)
{
    const struct model *model = engine->model;
    const struct ebb_options *options = engine->board.options;
    if (options->inference_only || model->outputs.count < 2 ||
        (options->cluster && ebb_cluster_rank(options->cluster) != 0))
        return EBB_OK;
    FOR_EACH (output, &model->outputs) {
        bool is_neglected;
        TRY(model_check_neglect(model, *output, &is_neglected, error));
        if (is_neglected)
            board_notify(&engine->board,
                         "the output '%s' has no target, so its own weights are not trained, and "
                         "it may get worse as the layers under it change. To train it, give the "
                         "data an array or a label column named '%s'",
                         (*output)->name, (*output)->name);
    }
    return EBB_OK;
}

/*
 * A saved profile also prices clusters, whose step keeps apart the products that one board joins.
 * If this fails, the plan that follows tells why, or the cluster's plan does.
 */
static void measure_for_clusters(struct engine *engine)
{
    const struct ebb_options *options = engine->board.options;
    if (!options->remeasure || options->cluster || options->inference_only ||
        engine->stepper != &static_stepper)
        return;
    struct step_request request = engine->main_request;
    request.is_for_cluster = true;
    struct survey survey;
    ebb_error ignored;
    (void)survey_make(&survey, &request, &engine->board, &engine->profile, NULL, &ignored);
    survey_free(&survey);
}

static ebb_status plan(struct engine *engine, ebb_error *error)
{
    TRY(tell_of_neglected_outputs(engine, error));
    TRY(profile_open(&engine->profile, &engine->board, false, error));
    measure_for_clusters(engine);
    return engine->board.options->cluster ? team_join(engine, error)
                                          : engine->stepper->plan(engine, error);
}

ebb_status ebb_trainer_create(const ebb_model *model, const struct ebb_options *options,
                              ebb_trainer **result, ebb_error *error)
{
    ebb_status status = start(model, options, true, result, error);
    if (status == EBB_OK)
        status = plan(&(*result)->engine, error);
    if (*result && ceiling_stopped(status)) {
        struct sizing sizing = {.least_room_bytes = estimate_room(*result), .is_cut_short = true};
        status = engine_refuse_budget(&(*result)->engine, &sizing, error);
    }
    ceiling_lift();
    if (status != EBB_OK) {
        ebb_trainer_destroy(*result);
        *result = NULL;
        return status;
    }
    front_take_ram(*result);
    return EBB_OK;
}

static ebb_status find_budget(const ebb_model *model, const struct ebb_options *options,
                              bool keeps_budget, uint64_t *bytes, ebb_error *error)
{
    ebb_trainer *trainer;
    uint64_t room_bytes = 0;
    ebb_error cause;
    ebb_status status = start(model, options, keeps_budget, &trainer, &cause);
    if (status == EBB_OK)
        status = trainer->engine.stepper->least_room(&trainer->engine, &room_bytes, &cause);
    if (trainer && ceiling_stopped(status)) {
        room_bytes = estimate_room(trainer);
        status = EBB_OK;
    }
    ceiling_lift();
    if (status == EBB_OK)
        *bytes = board_least_budget(&trainer->engine.board, room_bytes);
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
    front_close(trainer);
    engine_close(&trainer->engine);
    table_free(&trainer->checkpoints.set_weights);
    vector_free(&trainer->class_sums);
    packing_free(&trainer->packing);
    table_free(&trainer->needs_by_cut);
    free(trainer);
    malloc_trim(0); /* or the next trainer would be charged for it, as its host's */
}
