/* The changes that the steps of roles_decide() make to a model's tensors. */
#include "model/roles/survey.h"

#include "model/build.h"

#include <string.h>

bool store_copy(struct model *model, struct model_tensor *copy, const struct model_tensor *original)
{
    copy->producer = NULL;
    return model_store(model, copy, ROLE_CONSTANT, original->dtype, &original->shape,
                       original->payload);
}

bool is_same_payload(const struct model_tensor *a, const struct model_tensor *b)
{
    return a->payload.kind == b->payload.kind && a->payload.bytes == b->payload.bytes &&
           a->payload.file == b->payload.file && a->payload.offset == b->payload.offset;
}

ebb_status use_copy(struct survey *survey, struct model_tensor **input, const char *name,
                    const char *stem)
{
    struct model *model = survey->model;
    struct model_tensor *copy = name ? model_find(model, name) : NULL;
    if (!copy || !is_same_payload(copy, *input)) {
        for (size_t number = model->tensors.count; !name || model_find(model, name); number++)
            if (!(name = region_format(&survey->scratch, "%s_%zu", stem, number)))
                return fail_memory(survey->error);
        copy = model_tensor_named(model, name);
        if (!copy || !store_copy(model, copy, *input))
            return fail_memory(survey->error);
        copy->flattened = (*input)->shape.rank > 1 && hints_origin(survey->hints, *input);
    }
    *input = copy;
    return EBB_OK;
}

ebb_status add_constant(struct survey *survey, enum dtype dtype, const struct shape *shape,
                        const void *values, struct model_tensor **constant)
{
    struct model *model = survey->model;
    const char *name = NULL;
    for (size_t number = model->tensors.count; !name || model_find(model, name); number++)
        if (!(name = region_format(&survey->scratch, "onnx::setting_%zu", number)))
            return fail_memory(survey->error);
    TRY(model_add_constant(model, name, dtype, shape, values, survey->error));
    *constant = model_find(model, name);
    return EBB_OK;
}

ebb_status compute_from(struct survey *survey, struct model_tensor *tensor, const char *op_type,
                        struct model_tensor *first, struct model_tensor *second)
{
    struct model *model = survey->model;
    struct model_tensor *listed[] = {tensor, first, second};
    struct model_tensor **operands = region_copy(&model->region, listed, sizeof listed);
    struct model_node *node = region_alloc(&model->region, 1, sizeof *node);
    if (!operands || !node || !vector_push(&model->nodes, node))
        return fail_memory(survey->error);
    *node =
        (struct model_node){tensor->name, op_type, second ? 2 : 1, 1, 0, operands + 1, operands};
    memmove(model->nodes.items + 1, model->nodes.items, (model->nodes.count - 1) * sizeof node);
    model->nodes.items[0] = node;
    model_unstore(model, tensor);
    tensor->producer = node;
    return EBB_OK;
}
