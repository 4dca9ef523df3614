/* Opening and closing an engine, and its sticky failure. */
#include "runtime/engine/engine.h"

#include "model/handle.h"

#include <inttypes.h>
#include <math.h>

ebb_status engine_check(const struct engine *engine, ebb_error *error)
{
    if (engine->failure.status == EBB_OK)
        return EBB_OK;
    return fail(error, EBB_FAILED, "this trainer has failed, and its weights are not whole: %s",
                engine->failure.message);
}

ebb_status engine_break(struct engine *engine, const ebb_error *cause, ebb_error *error)
{
    engine->failure = *cause;
    return fail(error, cause->status, "%s", cause->message);
}

struct step_request engine_main_request(const struct model *model,
                                        const struct ebb_options *options)
{
    int64_t batch =
        options->batch || !model ? (int64_t)options->batch : model_exported_batch(model);
    const struct model_tensor *output = model ? model_main_output(model) : NULL;
    enum step_kind inference =
        output && output_is_loss(model, output) ? STEP_EVALUATE : STEP_PREDICT;
    return (struct step_request){
        .model = model,
        .kind = options->inference_only ? inference : STEP_TRAIN,
        .batch = batch > 0 ? batch : EBB_DEFAULT_BATCH,
        .loss = options->loss,
        .optimizer = {options->optimizer, options->momentum, options->weight_decay,
                      options->clip_norm, options->accumulate},
        .max_trips = options->max_trips,
        .class_weights = options->class_weights,
        .class_weight_count = options->class_weight_count,
        .scores_classes = options->scores_classes && !options->cluster,
        .precision = options->precision,
        .is_for_cluster = options->cluster != NULL,
    };
}

ebb_status engine_open(struct engine *engine, const struct model *model,
                       const struct ebb_options *given, ebb_error *error)
{
    engine->model = model;
    TRY(board_open(&engine->board, given, model_bytes(model), error));
    const struct ebb_options *options = engine->board.options;
    engine->main_request = engine_main_request(model, options);
    /* A model's own loss is named in no option, so its labels tell that it will be evaluated. */
    if (options->inference_only && model->has_met_labels &&
        output_is_loss(model, model_targets(model, EBB_LOSS_AUTO).outputs[0]))
        engine->board.evaluates = true;
    if (options->plan_path)
        TRY(plan_file_open(&engine->named_plan, options->plan_path, error));
    if (options->batch == 0 && engine->named_plan.batch)
        engine->main_request.batch = (int64_t)engine->named_plan.batch;
    engine->progress =
        (struct progress){.seed = options->seed, .learning_rate = options->learning_rate};
    TRY(model_check_has_head(model, error));
    return options->inference_only ? EBB_OK : model_check_flaws(model, error);
}

void engine_close(struct engine *engine)
{
    ledger_close(&engine->ledger, &engine->board);
    board_close(&engine->board); /* first, so that no transfer outlives the memory */

    engine_drop_programs(engine);
    state_free(&engine->state);
    if (engine->stepper->close)
        engine->stepper->close(engine);
    profile_free(&engine->profile);
    vector_free(&engine->operator_costs);
    plan_file_close(&engine->named_plan);
}

/* ---- Limits ---- */

ebb_status engine_refuse_budget(const struct engine *engine, const struct sizing *sizing,
                                ebb_error *error)
{
    const struct ebb_options *options = engine->board.options;
    char circumstances[128];
    snprintf(circumstances, sizeof circumstances, " at batch %" PRId64 "%s%s%s",
             engine->main_request.batch, options->tile_bytes ? " with this --tile" : "",
             options->no_paging ? " with --no-paging" : "",
             options->no_paging && options->no_remat ? " and --no-remat" : "");
    return (sizing->is_cut_short ? board_refuse_by_estimate : board_refuse_budget)(
        &engine->board, sizing->least_room_bytes, engine->model->source, SPELLED(circumstances),
        error);
}

static ebb_status check_deadline(const struct engine *engine, ebb_error *error)
{
    const struct ebb_options *options = engine->board.options;
    double seconds = engine->forecast.step_seconds;
    if (options->step_deadline_seconds == 0 ||
        seconds <= options->step_deadline_seconds * (1 + 1e-9))
        return EBB_OK;
    double unit = pow(10, floor(log10(seconds)) - 2), nearest = ceil(seconds / unit) * unit;

    return fail(error, EBB_NO_PLAN,
                "the fastest step within this budget%s takes %g s, and the deadline is %g s. Try "
                "--step-deadline %g",
                engine->forecast.paced_seconds > 0 ? " and write allowance" : "", nearest,
                options->step_deadline_seconds, nearest);
}

ebb_status engine_adopt_plan(struct engine *engine, const struct ebb_plan_summary *paced,
                             ebb_error *error)
{
    /* A run that has begun goes on, even if its board has become too slow for the deadline. */
    if (engine->progress.batches_done == 0)
        TRY(check_deadline(engine, error));
    return ledger_follow_plan(&engine->ledger, &engine->allowance, &engine->board, paced, error);
}
