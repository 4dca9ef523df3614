/* Choosing which of a model's weights train. */
#include "runtime/model.h"

#include "io/model/layers.h"
#include "io/model/roles/uses.h"

#include <fnmatch.h>
#include <string.h>

bool model_tensor_matches(const struct model_tensor *tensor, const char *glob)
{
    return strcmp(glob, tensor->name) == 0 || fnmatch(glob, tensor->name, 0) == 0 ||
           fnmatch(glob, model_torch_name(tensor), 0) == 0;
}

static size_t count_matches(const struct model *model, const char *glob, enum tensor_role role)
{
    size_t count = 0;
    FOR_EACH (tensor, &model->stored)
        count += (*tensor)->role == role && dtype_is_float((*tensor)->dtype) &&
                 model_tensor_matches(*tensor, glob);
    return count;
}

static ebb_status fail_no_match(const struct model *model, const char *glob, ebb_error *error)
{
    const struct model_tensor *first = NULL, *last = NULL;
    FOR_EACH (tensor, &model->stored) {
        last = (*tensor)->role == ROLE_PARAMETER ? *tensor : last;
        first = first ? first : last;
    }
    error_set(error, EBB_INVALID, "'%s' matches no weight of %s%s", glob, model->source,
              count_matches(model, glob, ROLE_STATISTIC) ? " but running statistics" : "");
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
    model->trained_by_name = true;
}

/* A glob that matches parameters means those: "*" must not train every mask and scalar. */
ebb_status ebb_model_train(ebb_model *handle, const char *glob, ebb_error *error)
{
    if (!handle || !glob)
        return fail_null(error);
    struct model *model = &handle->model;
    enum tensor_role role =
        count_matches(model, glob, ROLE_PARAMETER) ? ROLE_PARAMETER : ROLE_CONSTANT;
    if (!count_matches(model, glob, role))
        return fail_no_match(model, glob, error);
    model_freeze_unchosen(model);
    FOR_EACH (item, &model->stored) {
        struct model_tensor *tensor = *item;
        if (tensor->role != role || !dtype_is_float(tensor->dtype) ||
            !model_tensor_matches(tensor, glob))
            continue;
        if (role == ROLE_CONSTANT)
            tensor->reason = "a constant that was chosen by name";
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
    if (!count_matches(model, glob, ROLE_PARAMETER) && !count_matches(model, glob, ROLE_CONSTANT))
        return fail_no_match(model, glob, error);
    FOR_EACH (tensor, &model->stored)
        if ((*tensor)->role == ROLE_PARAMETER && model_tensor_matches(*tensor, glob))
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
    FOR_EACH (tensor, &model->stored)
        if ((*tensor)->role == ROLE_PARAMETER &&
            (belongs_to_norm(uses, *tensor) || is_named_as_batch_norms(model, *tensor)))
            (*tensor)->frozen = true;
    free(uses);
    model->norms_frozen = true;
    return EBB_OK;
}
