#include "model/layers.h"

#include "model/detection/detector.h"
#include "model/formats/formats.h"

#include <stdio.h>

/* The most nodes to look back through, so that a search from every node stays linear. */
#define MAX_STEPS 16

/* The stored tensor that this one is a form of, or NULL. Each transposition flips `out_axis`. */
static struct model_tensor *stored_behind(struct model_tensor *tensor, int *out_axis)
{
    for (int step = 0; tensor && tensor->producer && step < MAX_STEPS; step++) {
        const struct model_node *node = tensor->producer;
        if (model_node_is(node, "Transpose"))
            *out_axis ^= model_node_integer(node, "perm", 1) == 1;
        else if (!model_node_is_among(node, "Cast CastLike Identity"))
            return NULL;
        tensor = model_node_input(node, 0);
    }
    return tensor && model_tensor_is_stored(tensor) && dtype_is_float(tensor->dtype) ? tensor
                                                                                     : NULL;
}

bool layer_is_linear(struct model_node *node, struct layer *layer)
{
    if (!model_node_is_among(node, "Gemm MatMul"))
        return false;
    *layer = (struct layer){node, .out_axis = !model_node_integer(node, "transB", 0)};
    layer->weight = stored_behind(model_node_input(node, 1), &layer->out_axis);
    return layer->weight && layer->weight->shape.rank == 2 &&
           shape_elements(&layer->weight->shape) > 0;
}

const struct model_node *first_quantized_layer(const struct model *model)
{
    FOR_EACH (node, &model->nodes) {
        const struct model_tensor *weight = model_node_input(*node, 1);
        if (!weight || !model_node_is_among(*node, "Gemm MatMul"))
            continue;
        for (int step = 0; weight && step < MAX_STEPS; step++)
            if (model_node_is_among(weight->producer, "Transpose Reshape Cast CastLike Identity"))
                weight = model_node_input(weight->producer, 0);
        if (weight && model_node_is(weight->producer, "DequantizeLinear"))
            return *node;
    }
    return NULL;
}

bool layer_is_convolution(struct model_node *node, struct layer *layer)
{
    if (!model_node_is_among(node, "Conv ConvTranspose"))
        return false;
    int flipped = 0;
    *layer = (struct layer){node, stored_behind(model_node_input(node, 1), &flipped),
                            model_node_is(node, "ConvTranspose")};
    return layer->weight && !flipped && layer->weight->shape.rank > 2 &&
           shape_elements(&layer->weight->shape) > 0;
}

static const struct model_node *producer_of_input(const struct model_node *node, size_t index)
{
    const struct model_tensor *input = model_node_input(node, index);
    return input ? input->producer : NULL;
}

bool is_normalised(const struct model_tensor *tensor)
{
    const struct model_node *node = tensor ? tensor->producer : NULL;
    for (int step = 0; step < MAX_STEPS && model_node_is_among(node, "Cast Reshape"); step++)
        node = producer_of_input(node, 0);
    if (model_node_is(node, "Div"))
        return model_node_is(producer_of_input(node, 1), "Sqrt");
    if (!model_node_is(node, "Mul"))
        return model_node_is(node, "InstanceNormalization");
    const struct model_node *inverse = producer_of_input(node, 1);
    return model_node_is_among(inverse, "Reciprocal Div") &&
           model_node_is(producer_of_input(inverse, model_node_is(inverse, "Div")), "Sqrt");
}

size_t module_name_length(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? (size_t)(dot + 1 - name) : 0;
}

bool has_sibling(const struct model *model, const char *name, const char *leaf)
{
    char sibling[MAX_NAME_BYTES + 1];
    snprintf(sibling, sizeof sibling, "%.*s%s", (int)module_name_length(name), name, leaf);
    return model_find(model, sibling) != NULL;
}

bool is_named_as_batch_norms(const struct model *model, const struct model_tensor *tensor)
{
    const char *leaf = tensor->name + module_name_length(tensor->name);
    return (strcmp(leaf, "weight") == 0 || strcmp(leaf, "bias") == 0) && tensor->shape.rank == 1 &&
           has_sibling(model, tensor->name, "running_mean") &&
           has_sibling(model, tensor->name, "running_var");
}

bool is_repeated_number(const struct model *model, const struct model_tensor *tensor, float *number)
{
    for (int step = 0; tensor && tensor->producer && step < MAX_STEPS; step++) {
        const struct attribute *fill = model_attribute(tensor->producer, "value");
        if (fill && model_node_is(tensor->producer, "ConstantOfShape"))
            tensor = fill->tensor;
        else if (model_node_is_among(tensor->producer, "Cast CastLike Identity Expand"))
            tensor = model_node_input(tensor->producer, 0);
        else
            return false;
    }
    return tensor && model_tensor_is_stored(tensor) && shape_elements(&tensor->shape) == 1 &&
           payload_read(model, tensor, 0, 0, 1, DTYPE_F32, number, NULL) == EBB_OK;
}

bool is_in_training_mode(const struct model *model, const struct model_node *node)
{
    if (model_node_is(node, "BatchNormalization"))
        return model->opset >= 14 ? model_node_integer(node, "training_mode", 0) != 0
                                  : node->output_count > 1;
    float mode;
    return model_node_is(node, "Dropout") &&
           is_repeated_number(model, model_node_input(node, 2), &mode) && mode != 0;
}

bool norm_follows_batch(const struct model *model, const struct model_node *node)
{
    const struct model_tensor *scale = stored_behind_moves(model_node_input(node, 1));
    if (scale && scale->is_new_head && model_is_detector(model))
        return true;
    return !model->norms_frozen && !(scale && scale->frozen && model_is_detector(model));
}
