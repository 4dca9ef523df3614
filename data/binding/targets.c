/* Which array is the target of which output. */
#include "data/binding/data.h"

#include "model/detection/detector.h"
#include "model/targets.h"

#include <stdio.h>

static struct member *find_named(const ebb_data *data, const struct model *model,
                                 const struct model_tensor *output)
{
    size_t index = 0;
    while (model->outputs.items[index] != output)
        index++;
    char name[64];
    snprintf(name, sizeof name, OUTPUT_COLUMN_FORMAT, index);
    struct member *member = catalog_find(&data->catalog, name);
    member = member ? member : catalog_find(&data->catalog, output->name);
    /* What a table or photos offer as "labels" is the first output's, whatever the others' names.
     */
    return member && !member_is_users_array(member) && index > 0 && member->role == ARRAY_LABELS
               ? NULL
               : member;
}

/* The first output prefers `labels` to its own name, unless that array is named for another. */
static struct member *find_labels(const ebb_data *data, const struct model *model,
                                  const struct model_tensor *output)
{
    struct member *labels = catalog_find_labels(&data->catalog, data->main_member);
    if (model->is_of_version_1)
        return labels;
    struct member *named = find_named(data, model, output);
    if (output != model->outputs.items[0])
        return named || model->targets.count != 1 ? named : labels;
    for (size_t i = 1; named && i < model->outputs.count; i++)
        if (find_named(data, model, model->outputs.items[i]) == labels)
            return named;
    return labels ? labels : named;
}

static ebb_status add_target(ebb_data *data, struct model_tensor *output, enum ebb_loss loss,
                             struct member *member, ebb_error *error)
{
    if (data->target_count == EBB_MAX_TARGETS)
        return fail(error, EBB_INVALID, "%s has targets for more than %d outputs",
                    data->catalog.path, EBB_MAX_TARGETS);
    data->targets[data->target_count++] = (struct data_target){output, loss, member};
    if (member)
        member->is_taken = true;
    return EBB_OK;
}

/* Data that is only scored follows the run's, and so adds no target. */
static ebb_status find_targets(ebb_data *data, const struct model *model, ebb_error *error)
{
    const struct ebb_data_options *options = data->request->options;
    bool is_settled = model->has_met_labels && (options->held_out || options->part_from > 0);
    bool rebuilds_input = data->catalog.targets_input || options->targets_input;
    for (size_t i = 0; i < (is_settled ? 1 : model->outputs.count); i++) {
        struct model_tensor *output = model->outputs.items[i];
        bool takes_input = i == 0 && rebuilds_input;
        struct member *member = takes_input ? NULL : find_labels(data, model, output);
        /* Tokens may be their own labels. */
        if (member || takes_input || (i == 0 && data->vocabulary))
            TRY(add_target(data, output, options->loss, member, error));
    }
    return data->target_count
               ? EBB_OK
               : add_target(data, model->outputs.items[0], options->loss, NULL, error);
}

static ebb_status follow_targets(ebb_data *data, const struct model *model, ebb_error *error)
{
    struct targets targets = model_targets(model, data->request->options->loss);
    for (size_t i = 0; i < targets.count; i++) {
        struct model_tensor *output = targets.outputs[i];
        struct member *member = find_labels(data, model, output);
        if (!member && output != model->outputs.items[0] && !data->is_synthetic)
            return fail(
                error, EBB_INVALID,
                "%s has no array or column '%s', which that output of %s is trained against",
                data->catalog.path, output->name, model->source);
        TRY(add_target(data, output, targets.losses[i], member, error));
    }
    return EBB_OK;
}

/* The model's list of classes is read as its first output's, if that has classes. */
static ebb_status check_class_names(const ebb_data *data, ebb_error *error)
{
    const struct data_target *first = data->targets;
    const char *named = data->catalog.class_output;
    if (!named || named == first->output->name || first->loss == EBB_LOSS_MSE ||
        first->loss == EBB_LOSS_L1)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s names the classes of the output '%s', and the model would keep them as those "
                "of '%s'. Number them from 0",
                data->catalog.path, named, first->output->name);
}

static void list_outputs(const struct model *model, ebb_error *error)
{
    error_append(error, ". Each output also takes the array of its own name:");
    FOR_EACH (output, &model->outputs)
        error_append(error, " '%s'", (*output)->name);
}

ebb_status data_bind_targets(ebb_data *data, struct model *model, ebb_error *error)
{
    struct targets targets = model_targets(model, EBB_LOSS_AUTO);
    if (targets.count == 0)
        return fail(error, EBB_INVALID, "%s has no output", model->source);
    if (output_is_loss(model, targets.outputs[0])) {
        if (data->request->options->loss != EBB_LOSS_AUTO)
            return fail(error, EBB_INVALID, "%s computes its own loss, and takes no other",
                        model->source);
        model->has_met_labels = true;
        return model_mark_untargeted(model, error);
    }
    TRY((model->targets.count ? follow_targets : find_targets)(data, model, error));
    for (struct data_target *target = data->targets; target < data->targets + data->target_count;
         target++) {
        ebb_status status = target->output == model->outputs.items[0] && model_is_detector(model)
                                ? data_bind_boxes(data, target, model, error)
                                : data_bind_labels(data, target, model, error);
        if (status == EBB_INVALID && data->target_count > 1)
            error_prefix(error, "the output '%s'", target->output->name);
        if (status == EBB_INVALID && !target->member && !target->labels && model->outputs.count > 1)
            list_outputs(model, error);
        TRY(status);
    }
    TRY(check_class_names(data, error));

    /* One array for the first output leaves the choice of its loss to the trainer's options. */
    bool is_plain = !model->targets.count && data->target_count == 1 &&
                    data->targets->output == model->outputs.items[0];
    for (size_t i = 0; !is_plain && !data->is_synthetic && i < data->target_count; i++)
        TRY(model_set_target(model, data->targets[i].output, data->targets[i].loss, error));
    model->has_met_labels |= !data->is_synthetic;
    return model_mark_untargeted(model, error);
}
