#include "model/edit/depth.h"

#include "model/detection/detector.h"
#include "model/layers.h"

struct head_weights model_head_weights(const struct model *model)
{
    struct head head;
    if (!find_head(model, &head))
        return (struct head_weights){0};
    struct model_tensor *weight = head.layer.weight;
    return (struct head_weights){weight, head.bias ? stored_behind_moves(*head.bias) : NULL,
                                 head.is_reshaped ? 0 : weight->shape.dims[head.layer.out_axis]};
}

/* A detector's head is whatever is new in it. */
static bool is_detectors_head(const struct model *model, const struct model_tensor *tensor)
{
    return tensor->is_new_head && model_is_detector(model);
}

/* A node that only moves a weight may stand anywhere before the layer that uses it. */
static bool only_moves_weight(const struct model_node *node)
{
    return node->output_count > 0 && node->outputs[0] && stored_behind_moves(node->outputs[0]);
}

ebb_status model_train_last(struct model *model, uint64_t elements, ebb_error *error)
{
    bool *is_kept = calloc(model->tensors.count + 1, sizeof *is_kept);
    if (!is_kept)
        return fail_memory(error);
    uint64_t sum = 0;
    for (size_t n = model->nodes.count; n-- > 0 && sum <= elements;) {
        const struct model_node *node = model->nodes.items[n];
        for (size_t i = 0; i < node->input_count && !only_moves_weight(node); i++) {
            struct model_tensor *weight =
                node->inputs[i] ? stored_behind_moves(node->inputs[i]) : NULL;
            if (!weight || !model_tensor_is_trained(weight) || is_kept[weight->index])
                continue;
            sum += is_detectors_head(model, weight) ? 0 : (uint64_t)shape_elements(&weight->shape);
            is_kept[weight->index] = sum <= elements;
        }
    }
    struct head_weights head = model_head_weights(model);
    FOR_EACH (item, &model->stored) {
        struct model_tensor *tensor = *item;
        if (model_tensor_is_trained(tensor) && !tensor->is_adapter && tensor != head.weight &&
            tensor != head.bias && !is_detectors_head(model, tensor))
            tensor->frozen = !is_kept[tensor->index];
    }
    free(is_kept);
    return EBB_OK;
}

struct held_body {
    bool had_frozen_norms;
    size_t count;
    struct model_tensor *tensors[];
};

ebb_status model_hold_body(struct model *model, struct held_body **result, ebb_error *error)
{
    struct head_weights head = model_head_weights(model);
    bool has_head = head.weight && model_tensor_is_trained(head.weight);
    FOR_EACH (tensor, &model->stored)
        has_head |= model_tensor_is_trained(*tensor) && is_detectors_head(model, *tensor);
    if (!has_head)
        return fail(error, EBB_INVALID,
                    "--head-epochs needs a last layer that trains, and %s has none", model->source);
    struct held_body *held = *result =
        calloc(1, sizeof *held + model->stored.count * sizeof *held->tensors);
    if (!held)
        return fail_memory(error);
    FOR_EACH (item, &model->stored) {
        struct model_tensor *tensor = *item;
        if (!model_tensor_is_trained(tensor) || tensor == head.weight || tensor == head.bias ||
            is_detectors_head(model, tensor))
            continue;
        tensor->frozen = true;
        held->tensors[held->count++] = tensor;
    }
    held->had_frozen_norms = model->norms_frozen;
    model->norms_frozen = true;
    return EBB_OK;
}

void model_release_body(struct model *model, struct held_body **held)
{
    if (!*held)
        return;
    for (size_t i = 0; i < (*held)->count; i++)
        (*held)->tensors[i]->frozen = false;
    model->norms_frozen = (*held)->had_frozen_norms;
    free(*held);
    *held = NULL;
}
