/* Gathers what the nodes do to each running statistic into its one update of the step. */
#include "ops/onnx/driver/driver.h"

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
