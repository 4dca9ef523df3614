/* Replacing a model's last layer by a fresh one with another number of classes. */
#include "runtime/model.h"

#include "io/model/layers.h"
#include "io/model/roles/uses.h"

#include <math.h>

#define MAX_CLASSES (INT64_C(1) << 24)

struct surgery {
    struct model *model;
    struct head head;
    int64_t old_classes, classes;
    struct payload start;
    struct use *uses; /* of the model as it was */
    bool *is_changed; /* likewise by tensor: whether its shape follows the head's */
    size_t old_tensor_count;
};

static struct model_tensor *add_tensor(struct model *model, const char *stem)
{
    const char *name = stem;
    for (size_t number = 1; name && model_find(model, name); number++)
        name = region_format(&model->region, "%s_%zu", stem, number);
    return name ? model_tensor_named(model, name) : NULL;
}

/* Changes the class axis among `rank` sizes: a convolution's axis 1, or else the last that fits. */
static bool set_class_axis(const struct surgery *surgery, int64_t *dims, int rank)
{
    bool is_convolution = surgery->head.layer.weight->shape.rank > 2;
    int axis = is_convolution && rank > 1 && dims[1] == surgery->old_classes ? 1 : rank - 1;
    while (axis >= 0 && dims[axis] != surgery->old_classes)
        axis--;
    if (axis < 0 || (axis == 0 && rank > 1))
        return false;
    dims[axis] = surgery->classes;
    return true;
}

/* The stored tensor behind an input of the head, and whether anything else reads it on the way. */
static struct model_tensor *trace(const struct surgery *surgery, struct model_tensor *tensor,
                                  bool *is_shared, enum dtype *dtype)
{
    *is_shared = false;
    *dtype = DTYPE_NONE;
    for (;; tensor = tensor->producer->inputs[0]) {
        *is_shared |= surgery->uses[tensor->index].reader_count > 1;
        if (!tensor->producer)
            break;
        int64_t to = model_node_integer(tensor->producer, "to", 0);
        if (*dtype == DTYPE_NONE && to > 0 && to <= DTYPE_BF16 && dtype_bytes((enum dtype)to))
            *dtype = (enum dtype)to;
    }
    *dtype = *dtype != DTYPE_NONE && dtype_is_float(*dtype) ? *dtype : tensor->dtype;
    return tensor;
}

/*
 * Makes the tensor behind `*input` fresh, with `shape`. One that is shared, as a tied embedding is,
 * stays for its other readers, and the input gets a tensor of its own with `direct_shape`.
 */
static bool renew(struct surgery *surgery, struct model_tensor **input, const char *stem,
                  const struct shape *shape, const struct shape *direct_shape)
{
    bool is_shared;
    enum dtype dtype;
    struct model_tensor *tensor = trace(surgery, *input, &is_shared, &dtype);
    if (is_shared) {
        tensor = add_tensor(surgery->model, stem);
        if (!tensor || !model_store(surgery->model, tensor, ROLE_PARAMETER, dtype, direct_shape,
                                    surgery->start))
            return false;
        *input = tensor;
    } else {
        surgery->is_changed[tensor->index] = true;
        tensor->role = ROLE_PARAMETER;
        tensor->shape = *shape;
        tensor->payload = surgery->start;
        tensor->declaration = NULL;
    }
    tensor->frozen = false;
    tensor->is_new_head = true;
    tensor->reason = "the new head";
    return true;
}

static bool renew_weights(struct surgery *surgery)
{
    const struct layer *layer = &surgery->head.layer;
    struct shape shape = layer->weight->shape;
    shape.dims[layer->out_axis] = surgery->classes;
    struct shape direct = shape;
    if (shape.rank == 2) {
        int64_t features = shape.dims[!layer->out_axis];
        direct = model_node_integer(layer->node, "transB", 0) ? SHAPE(surgery->classes, features)
                                                              : SHAPE(features, surgery->classes);
    }
    if (!renew(surgery, &layer->node->inputs[1], "head.weight", &shape, &direct))
        return false;
    if (!surgery->head.bias)
        return true;
    bool is_shared;
    enum dtype dtype;
    shape = trace(surgery, *surgery->head.bias, &is_shared, &dtype)->shape;
    if (!set_class_axis(surgery, shape.dims, shape.rank) && shape.rank > 0 &&
        shape.dims[0] == surgery->old_classes)
        shape.dims[0] = surgery->classes;
    return renew(surgery, surgery->head.bias, "head.bias", &shape, &shape);
}

/* A Reshape or Resize after the head may have the old number of classes in a constant. */
static bool update_target_shape(struct surgery *surgery, struct model_node *node)
{
    size_t slot = strcmp(node->op_type, "Resize") == 0 ? 3 : 1;
    const struct model_tensor *old = slot < node->input_count ? node->inputs[slot] : NULL;
    if (!model_node_is_among(node, "Reshape Resize") || !old || old->dtype != DTYPE_I64 ||
        old->payload.kind != PAYLOAD_MEMORY || shape_elements(&old->shape) > MAX_RANK)
        return true;
    struct model *model = surgery->model;
    int rank = (int)shape_elements(&old->shape);
    int64_t *dims = region_copy(&model->region, old->payload.bytes, (size_t)rank * sizeof *dims);
    if (dims && !set_class_axis(surgery, dims, rank))
        return true;
    struct model_tensor *updated = dims ? add_tensor(model, "head.shape") : NULL;
    if (!updated || !model_store(model, updated, ROLE_CONSTANT, DTYPE_I64, &old->shape,
                                 (struct payload){PAYLOAD_MEMORY, dims}))
        return false;
    updated->reason = old->reason;
    node->inputs[slot] = updated;
    return true;
}

static bool reads_changed(const struct surgery *surgery, const struct model_node *node)
{
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] && (node->inputs[i]->index >= surgery->old_tensor_count ||
                                surgery->is_changed[node->inputs[i]->index]))
            return true;
    return false;
}

static bool update_downstream(struct surgery *surgery)
{
    FOR_EACH (node, &surgery->model->nodes) {
        if (!reads_changed(surgery, *node))
            continue;
        if (!update_target_shape(surgery, *node))
            return false;
        for (size_t i = 0; i < (*node)->output_count; i++) {
            struct model_tensor *output = (*node)->outputs[i];
            if (!output)
                continue;
            surgery->is_changed[output->index] = true;
            output->declaration = NULL;
            set_class_axis(surgery, output->shape.dims, output->shape.rank);
        }
    }
    return true;
}

ebb_status ebb_model_new_head(ebb_model *handle, int64_t classes, ebb_error *error)
{
    if (!handle)
        return fail_null(error);
    struct model *model = &handle->model;
    struct surgery surgery = {model, .classes = classes, .old_tensor_count = model->tensors.count};
    if (!find_head(model, &surgery.head))
        return fail(error, EBB_INVALID,
                    "%s has no head to replace: its first output does not come from a linear layer "
                    "or a convolution. Change the head before exporting",
                    model->source);
    const struct layer *layer = &surgery.head.layer;
    surgery.old_classes = layer->weight->shape.dims[layer->out_axis];
    int64_t fan_in = shape_elements(&layer->weight->shape) / surgery.old_classes;
    if (classes < 1 || classes > MAX_CLASSES || fan_in > MAX_ELEMENTS / classes)
        return fail(error, EBB_INVALID, "a head takes 1 to %lld classes, not %lld",
                    (long long)MAX_CLASSES, (long long)classes);
    if (layer->weight->lora_a)
        return fail(error, EBB_INVALID, "the head '%s' has an adapter: replace the head first",
                    layer->weight->name);
    surgery.start = (struct payload){PAYLOAD_UNIFORM, .spread = 1 / sqrtf((float)fan_in)};
    surgery.uses = uses_find(model);
    surgery.is_changed = calloc(model->tensors.count, sizeof *surgery.is_changed);
    bool done = surgery.uses && surgery.is_changed && renew_weights(&surgery) &&
                update_downstream(&surgery);
    model_set_metadata(model, EBB_CLASSES_KEY, NULL);
    free(surgery.uses);
    free(surgery.is_changed);
    return done ? EBB_OK : fail_memory(error);
}
