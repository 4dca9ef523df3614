#include "model/targets.h"

#include "model/handle.h"
#include "model/lower/flow/listing.h"

bool output_is_loss(const struct model *model, const struct model_tensor *output)
{
    const struct shape *shape = &output->shape;
    bool is_scalar = shape->rank == 0 ||
                     (shape->rank == 1 && shape->dims[0] == 1 && model_exported_batch(model) != 1);
    return !model->is_of_version_1 && !strcmp(output->name, "loss") &&
           dtype_is_float(output->dtype) && is_scalar;
}

struct model_tensor *model_main_output(const struct model *model)
{
    FOR_EACH (output, &model->outputs)
        if (!output_is_loss(model, *output))
            return *output;
    return model->outputs.count ? model->outputs.items[0] : NULL;
}

ebb_status model_find_output(const struct model *model, const char *name,
                             struct model_tensor **output, ebb_error *error)
{
    FOR_EACH (candidate, &model->outputs) {
        *output = *candidate;
        if (!strcmp((*output)->name, name))
            return EBB_OK;
    }
    error_set(error, EBB_INVALID, "%s has no output '%s'. It has", model->source, name);
    FOR_EACH (other, &model->outputs)
        error_append(error, " '%s'", (*other)->name);
    return EBB_INVALID;
}

struct targets model_targets(const struct model *model, enum ebb_loss loss)
{
    struct targets targets = model->targets;
    if (targets.count == 0 && model->outputs.count > 0) {
        targets.outputs[targets.count++] = model->outputs.items[0];
        FOR_EACH (output, &model->outputs)
            if (output_is_loss(model, *output))
                targets.outputs[0] = *output;
    }
    for (size_t i = 0; i < targets.count; i++)
        if (targets.losses[i] == EBB_LOSS_AUTO)
            targets.losses[i] = loss;
    return targets;
}

bool model_trains_main_output_alone(const struct model *model)
{
    struct targets targets = model_targets(model, EBB_LOSS_AUTO);
    return targets.count == 0 ||
           (targets.count == 1 && targets.outputs[0] == model_main_output(model) &&
            !output_is_loss(model, targets.outputs[0]));
}

ebb_status model_set_target(struct model *model, struct model_tensor *output, enum ebb_loss loss,
                            ebb_error *error)
{
    struct targets *targets = &model->targets;
    size_t index = 0;
    while (index < targets->count && targets->outputs[index] != output)
        index++;
    if (index == EBB_MAX_TARGETS)
        return fail(error, EBB_INVALID, "%s: at most %d outputs can have a target", model->source,
                    EBB_MAX_TARGETS);
    targets->outputs[index] = output;
    targets->losses[index] = loss;
    targets->count += index == targets->count;
    return EBB_OK;
}

ebb_status ebb_model_add_target(ebb_model *model, const char *output, enum ebb_loss loss,
                                ebb_error *error)
{
    if (!model || !output)
        return fail_null(error);
    if ((unsigned)loss > EBB_LOSS_DETECTION)
        return fail(error, EBB_INVALID, "%d is not an ebb_loss", (int)loss);
    struct model_tensor *tensor = NULL;
    TRY(model_find_output(&model->model, output, &tensor, error));
    if (output_is_loss(&model->model, tensor))
        return fail(error, EBB_INVALID, "%s: the output %s is a loss already, and takes no target",
                    model->model.source, output);
    TRY(model_set_target(&model->model, tensor, loss, error));
    return model_mark_untargeted(&model->model, error);
}

ebb_status ebb_model_take_soft_labels(ebb_model *model, const char *output, ebb_error *error)
{
    if (!model || !output)
        return fail_null(error);
    struct model_tensor *tensor = NULL;
    TRY(model_find_output(&model->model, output, &tensor, error));
    tensor->has_soft_labels = true;
    return EBB_OK;
}

/* Two sets of marks by tensor, to be freed: what the targets' outputs need, then what these do. */
static bool *mark_both(const struct model *model, struct model_tensor *const *outputs, size_t count)
{
    struct targets targets = model_targets(model, EBB_LOSS_AUTO);
    bool *marks = calloc(2 * model->tensors.count + 1, sizeof *marks);
    if (marks) {
        mark_needed(model, targets.outputs, targets.count, marks);
        mark_needed(model, outputs, count, marks + model->tensors.count);
    }
    return marks;
}

ebb_status model_mark_untargeted(struct model *model, ebb_error *error)
{
    if (model->outputs.count < 2)
        return EBB_OK;
    bool *is_targeted = mark_both(model, model->outputs.items, model->outputs.count);
    if (!is_targeted)
        return fail_memory(error);
    const bool *is_needed = is_targeted + model->tensors.count;
    FOR_EACH (item, &model->stored) {
        struct model_tensor *tensor = *item;
        if (!tensor->is_adapter)
            tensor->is_untargeted = is_needed[tensor->index] && !is_targeted[tensor->index];
        if (tensor->lora_a)
            tensor->lora_a->is_untargeted = tensor->lora_b->is_untargeted = tensor->is_untargeted;
    }
    free(is_targeted);
    return EBB_OK;
}

ebb_status model_check_neglect(const struct model *model, struct model_tensor *output,
                               bool *is_neglected, ebb_error *error)
{
    bool *is_targeted = mark_both(model, &output, 1);
    if (!is_targeted)
        return fail_memory(error);
    const bool *is_needed = is_targeted + model->tensors.count;
    bool has_own = false, has_trained = false;
    FOR_EACH (item, &model->stored) {
        const struct model_tensor *tensor = *item;
        if (tensor->role != ROLE_PARAMETER || !is_needed[tensor->index])
            continue;
        has_own |= !is_targeted[tensor->index];
        has_trained |= !tensor->frozen || tensor->lora_a;
    }
    free(is_targeted);
    *is_neglected = has_own && has_trained;
    return EBB_OK;
}

ebb_status model_input_is_for_loss(const struct model *model, const struct model_tensor *input,
                                   bool *is_for_loss, ebb_error *error)
{
    struct targets targets = model_targets(model, EBB_LOSS_AUTO);
    *is_for_loss = false;
    if (targets.count == 0 || !output_is_loss(model, targets.outputs[0]))
        return EBB_OK;
    struct model_tensor *main_output = model_main_output(model);
    bool *marks = mark_both(model, &main_output, 1);
    if (!marks)
        return fail_memory(error);
    *is_for_loss = marks[input->index] && !marks[model->tensors.count + input->index];
    free(marks);
    return EBB_OK;
}

/* The graph's one mean of likelihoods that ignores a label, or NULL. */
static const struct model_node *find_likelihood(const struct model *model)
{
    const struct model_node *found = NULL;
    FOR_EACH (node, &model->nodes) {
        if (!model_node_is_among(*node, "SoftmaxCrossEntropyLoss NegativeLogLikelihoodLoss"))
            continue;
        if (found)
            return NULL;
        found = *node;
    }
    if (!found || found->input_count < 2 || !found->output_count ||
        !model_attribute(found, "ignore_index"))
        return NULL;
    const struct attribute *reduction = model_attribute(found, "reduction");
    return !reduction || (reduction->text && !strcmp(reduction->text, "mean")) ? found : NULL;
}

static bool passes_labels_on(const struct model_node *node)
{
    return model_node_is_among(node, "Identity Cast Reshape Flatten Squeeze Unsqueeze Pad Slice");
}

/* A language model shifts its labels by slicing the first one off, with or without padding. */
struct own_labels model_own_labels(const struct model *model, const struct model_tensor *loss)
{
    struct own_labels labels = {.slot = -1};
    const struct model_node *node = find_likelihood(model);
    if (!node)
        return labels;
    labels.ignored = model_node_integer(node, "ignore_index", 0);
    const struct model_tensor *source = node->inputs[1];
    for (; source && source->producer && passes_labels_on(source->producer);
         source = model_node_input(source->producer, 0))
        labels.skips_first |= model_node_is(source->producer, "Slice");
    for (size_t slot = 0; source && slot < model->inputs.count; slot++)
        if (model->inputs.items[slot] == source && dtype_computed(source->dtype) == DTYPE_I64 &&
            source->shape.rank > labels.skips_first)
            labels.slot = (int)slot;
    labels.is_whole_loss = labels.slot >= 0 && node->outputs[0] == loss;
    return labels;
}
