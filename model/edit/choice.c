/* Choosing which of a model's weights train. */
#include "model/handle.h"

#include "model/layers.h"
#include "model/roles/uses.h"

#include <fnmatch.h>
#include <string.h>

bool model_tensor_matches(const struct model_tensor *tensor, const char *glob)
{
    return strcmp(glob, tensor->name) == 0 || fnmatch(glob, tensor->name, 0) == 0 ||
           fnmatch(glob, model_torch_name(tensor), 0) == 0;
}

/* What a glob may mean. It means the first of these that it matches. */
enum meaning { MEANS_PARAMETER, MEANS_TIED_NAME, MEANS_CONSTANT, MEANS_STATISTIC, MEANS_NOTHING };

static bool name_matches(const char *name, const char *glob)
{
    return name && fnmatch(glob, name, 0) == 0;
}

static enum meaning meaning_for(const struct model_tensor *tensor, const char *glob)
{
    bool is_parameter = tensor->role == ROLE_PARAMETER && !tensor->is_held_back;
    if (!dtype_is_float(tensor->dtype) || !model_tensor_matches(tensor, glob))
        return is_parameter && name_matches(tensor->tied_name, glob) ? MEANS_TIED_NAME
                                                                     : MEANS_NOTHING;
    return is_parameter                     ? MEANS_PARAMETER
           : tensor->role == ROLE_STATISTIC ? MEANS_STATISTIC
                                            : MEANS_CONSTANT;
}

/* A parameter that the exporter lost still answers to its name. */
static enum meaning meaning_of(const struct model *model, const char *glob)
{
    enum meaning first = MEANS_NOTHING;
    FOR_EACH (tensor, &model->stored) {
        enum meaning meaning = meaning_for(*tensor, glob);
        first = meaning < first ? meaning : first;
    }
    for (const struct model_flaw *flaw = model->flaws; flaw; flaw = flaw->next)
        if (name_matches(flaw->parameter, glob))
            return MEANS_PARAMETER;
    return first;
}

/* The file's name for a copy that import has tied again stands for the weight itself. */
static const char *through_copy(const struct model *model, const char *glob)
{
    const struct model_tensor *copy = model_find(model, glob);
    const struct model_tensor *weight = copy ? model_node_input(copy->producer, 0) : NULL;
    return weight && model_node_is_among(copy->producer, "Transpose Expand") &&
                   weight->role == ROLE_PARAMETER
               ? weight->name
               : glob;
}

static void freeze_flaws(struct model *model, const char *glob, bool frozen)
{
    for (struct model_flaw *flaw = model->flaws; flaw; flaw = flaw->next)
        if (name_matches(flaw->parameter, glob))
            flaw->frozen = frozen;
}

static ebb_status fail_no_match(const struct model *model, const char *glob, ebb_error *error)
{
    const struct model_tensor *first = NULL, *last = NULL;
    FOR_EACH (tensor, &model->stored) {
        last = (*tensor)->role == ROLE_PARAMETER ? *tensor : last;
        first = first ? first : last;
    }
    error_set(error, EBB_INVALID, "'%s' matches no weight of %s%s", glob, model->source,
              meaning_of(model, glob) == MEANS_STATISTIC ? " but running statistics" : "");
    if (first && last)
        error_append(error, ". A glob matches whole names, such as '%s' and '%s'",
                     model_torch_name(first), model_torch_name(last));
    return EBB_INVALID;
}

void model_freeze_unchosen(struct model *model)
{
    FOR_EACH (tensor, &model->stored)
        if (!model->trained_by_name && !(*tensor)->is_adapter && !(*tensor)->is_new_head)
            (*tensor)->frozen = (*tensor)->role == ROLE_PARAMETER;
    if (!model->trained_by_name)
        freeze_flaws(model, "*", true);
    model->trained_by_name = true;
}

/* A glob that matches parameters means those: "*" must not train every mask and scalar. */
ebb_status ebb_model_train(ebb_model *handle, const char *glob, ebb_error *error)
{
    if (!handle || !glob)
        return fail_null(error);
    struct model *model = &handle->model;
    glob = through_copy(model, glob);
    enum meaning meaning = meaning_of(model, glob);
    if (meaning > MEANS_CONSTANT)
        return fail_no_match(model, glob, error);
    model_freeze_unchosen(model);
    freeze_flaws(model, glob, false);
    FOR_EACH (item, &model->stored) {
        struct model_tensor *tensor = *item;
        if (meaning_for(tensor, glob) != meaning)
            continue;
        if (meaning == MEANS_CONSTANT)
            tensor->reason = "a constant that was chosen by name";
        if (dtype_is_quantized(tensor->dtype) && !tensor->lora_a)
            tensor->reason = "a float32 copy of a quantized weight";
        tensor->is_held_back = false;
        tensor->role = ROLE_PARAMETER;
        tensor->frozen = tensor->lora_a != NULL;
    }
    return EBB_OK;
}

ebb_status ebb_model_freeze(ebb_model *handle, const char *glob, ebb_error *error)
{
    if (!handle || !glob)
        return fail_null(error);
    struct model *model = &handle->model;
    glob = through_copy(model, glob);
    enum meaning meaning = meaning_of(model, glob);
    if (meaning > MEANS_CONSTANT)
        return fail_no_match(model, glob, error);
    freeze_flaws(model, glob, true);
    FOR_EACH (tensor, &model->stored)
        if ((*tensor)->role == ROLE_PARAMETER && meaning_for(*tensor, glob) == meaning)
            (*tensor)->frozen = true;
    return EBB_OK;
}

/* Whether the node multiplies a normalised activation. */
static bool is_norm_scaling(const struct model_node *node)
{
    return model_node_is(node, "Mul") &&
           (is_normalised(model_node_input(node, 0)) || is_normalised(model_node_input(node, 1)));
}

/* Many exports spell a norm out, and end it with a Mul and perhaps an Add. */
static bool belongs_to_norm(const struct use *uses, const struct model_tensor *tensor)
{
    const struct use *use = &uses[tensor->index];
    if ((use->kinds & USE_NORM) || is_norm_scaling(use->first))
        return true;
    if (!model_node_is(use->first, "Add") || !use->first->output_count || !use->first->outputs[0])
        return false;
    const struct model_tensor *other = model_node_input(use->first, !use->first_slot);
    bool is_offset_scale = other && model_tensor_is_stored(other); /* as in x * (1 + weight) */
    return is_offset_scale ? is_norm_scaling(uses[use->first->outputs[0]->index].first)
                           : other && is_norm_scaling(other->producer);
}

ebb_status ebb_model_freeze_norm(ebb_model *handle, ebb_error *error)
{
    if (!handle)
        return fail_null(error);
    struct model *model = &handle->model;
    struct use *uses = uses_find(model);
    if (!uses)
        return fail_memory(error);
    FOR_EACH (tensor, &model->stored) {
        if ((*tensor)->role != ROLE_PARAMETER ||
            !(belongs_to_norm(uses, *tensor) || is_named_as_batch_norms(model, *tensor)))
            continue;
        (*tensor)->frozen = true;
        freeze_flaws(model, model_torch_name(*tensor), true);
    }
    free(uses);
    model->norms_frozen = true;
    return EBB_OK;
}
