/* BatchNorm over a whole model: the updates of running statistics, and very small batches. */
#include "model/lower/driver/driver.h"
#include "model/targets.h"

#include <inttypes.h>

void blend_into_statistic(struct lowering *lowering, size_t input, size_t output,
                          const struct blend *blend)
{
    struct slot *slots = lowering->tables->slots;
    struct value *statistic = input_plain(lowering, input);
    bool is_state = statistic->kind == VALUE_STATE;
    struct slot *slot =
        &slots[is_state ? statistic->key.tensor : lowering->node->inputs[input]->index];
    if (slot->update) {
        slot->update->blend = make_combined_blend(lowering->graph, slot->update->blend, *blend);
    } else if (is_state) {
        slot->update = lowering_scratch(lowering, 1, sizeof *slot->update);
        if (slot->update)
            *slot->update =
                (struct statistic_update){statistic, *blend, lowering->graph->current_name};
    }
    if (output_is_named(lowering, output))
        slots[lowering->node->outputs[output]->index].update = slot->update;
}

void add_statistic_updates(struct lowering *lowering)
{
    FOR_EACH (tensor, &lowering->model->stored) {
        const struct statistic_update *update = lowering->tables->slots[(*tensor)->index].update;
        if (update) {
            lowering->graph->current_name = update->name;
            make_statistic_update(lowering->graph, update->state, update->blend);
        }
    }
}

/* ---- Batches that are too small ---- */

void note_lone_value(struct lowering *lowering)
{
    const struct model_node **found = lowering->tables->request->lone_norm;
    if (found && !*found)
        *found = lowering->node;
}

int64_t real_length(const struct lowering *lowering, const struct value *x)
{
    const struct lower_request *request = lowering->tables->request;
    if (request->real_samples == 0)
        return x->shape.dims[0];
    return x->shape.dims[0] == request->batch ? request->real_samples : 0;
}

/* What else is wrong with the model is left for the step to report. */
static ebb_status find_lone_norm(const struct model *model, int64_t batch, enum guess guess,
                                 const struct model_node **found, ebb_error *error)
{
    struct lower_request request = {
        model, batch, .training = true, .max_trips = MAX_TRIPS, .guess = guess, .lone_norm = found};
    struct graph graph = {0};
    struct targets targets = model_targets(model, EBB_LOSS_AUTO);
    struct lowered outputs[EBB_MAX_TARGETS];
    request.outputs = targets.outputs;
    ebb_status status = lower_model(&request, &graph, outputs, targets.count, NULL);
    graph_free(&graph);
    return status == EBB_NO_MEMORY ? fail_memory(error) : EBB_OK;
}

ebb_status lower_check_batch_norms(const struct model *model, int64_t batch, ebb_error *error)
{
    bool has_norm = false;
    FOR_EACH (node, &model->nodes)
        has_norm |= model_node_is(*node, "BatchNormalization");
    if (!has_norm || model->norms_frozen)
        return EBB_OK;
    const struct model_node *norm = NULL;
    TRY(find_lone_norm(model, batch, GUESS_MOST, &norm, error));
    if (!norm && model->bodies.count > 0)
        TRY(find_lone_norm(model, batch, GUESS_LEAST, &norm, error));
    if (!norm)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s: at batch %" PRId64 ", the BatchNorm '%.200s' would see one value a channel, "
                "which has no variance. Use a larger --batch (--accumulate does not help), or "
                "--freeze-norm to use its running statistics",
                model->source, batch, norm->name);
}
