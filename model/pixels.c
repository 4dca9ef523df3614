#include "model/pixels.h"

#include "base/sizes.h"
#include "model/formats/formats.h"

#include <math.h>

#define MOVING_TYPES                                                                               \
    "Cast Identity Transpose Reshape Flatten Squeeze Unsqueeze Slice Gather Split Concat Pad "     \
    "Resize"

/* Keras's applications that leave scaling to their preprocess_input(), by a layer that each alone
 * has among those below it. */
static const struct {
    const char *layer;
    struct pixel_habit habit;
} applications[] = {
    {"/conv_dw_1", {"half", "the model is Keras's MobileNet"}},
    {"/block_1_expand", {"half", "the model is Keras's MobileNetV2"}},
    {"/conv2_block1_preact", {"half", "the model is Keras's ResNetV2"}},
    {"/conv2_block1_concat", {"imagenet", "the model is Keras's DenseNet"}},
    {"/conv2_block1_out", {"caffe", "the model is Keras's ResNet"}},
    {"/block2_sepconv1", {"half", "the model is Keras's Xception"}},
    {"/block5_conv3", {"caffe", "the model is Keras's VGG"}},
    {"/mixed0", {"half", "the model is Keras's Inception"}},
    {"/block35_1_mixed", {"half", "the model is Keras's Inception"}},
    {"/reduction_concat_stem_1", {"half", "the model is Keras's NASNet"}},
};

/* The model's first layer gets gain * input + offset, on average over the channels. */
struct scaling {
    double gain, offset;
};

/* Of a stored tensor with a number for each channel or one for all. */
static bool read_average(const struct model *model, const struct model_tensor *tensor,
                         double *average)
{
    while (tensor && model_node_is_among(tensor->producer, "Cast Identity Reshape Unsqueeze"))
        tensor = model_node_input(tensor->producer, 0);
    float values[3];
    int64_t count = tensor && model_tensor_is_stored(tensor) ? shape_elements(&tensor->shape) : 0;
    if ((count != 1 && count != 3) ||
        payload_read(model, tensor, 0, 0, (size_t)count, DTYPE_F32, values, NULL) != EBB_OK)
        return false;
    *average = count == 1 ? values[0] : ((double)values[0] + values[1] + values[2]) / 3;
    return true;
}

/* False if the node is anything but a step of scaling `x`. */
static bool apply(const struct model *model, const struct model_node *node,
                  const struct model_tensor *x, struct scaling *scaling)
{
    bool is_first = model_node_input(node, 0) == x;
    double number, variance;
    if (model_node_is_among(node, MOVING_TYPES))
        return is_first || model_node_is(node, "Concat");
    if (model_node_is(node, "BatchNormalization") &&
        read_average(model, model_node_input(node, 3), &number) &&
        read_average(model, model_node_input(node, 4), &variance) &&
        (variance < 0.15 || variance > 400)) { /* or else it has seen standardized photos */
        *scaling = (struct scaling){scaling->gain / sqrt(variance),
                                    (scaling->offset - number) / sqrt(variance)};
        return false; /* its own scale and shift say nothing of the input */
    }
    if (!model_node_is_among(node, is_first ? "Add Sub Mul Div" : "Add Mul") ||
        !read_average(model, model_node_input(node, is_first), &number))
        return false;
    if (model_node_is_among(node, "Add Sub")) {
        scaling->offset += model_node_is(node, "Add") ? number : -number;
        return true;
    }
    double factor = model_node_is(node, "Mul") ? number : 1 / number;
    *scaling = (struct scaling){scaling->gain * factor, scaling->offset * factor};
    return true;
}

/* Follows the first reader of each tensor. The nodes are in order, so one pass does. */
static struct scaling find_scaling(const struct model *model)
{
    struct scaling scaling = {1, 0};
    const struct model_tensor *x = model->inputs.items[0];
    FOR_EACH (entry, &model->nodes) {
        const struct model_node *node = *entry;
        bool reads = false;
        for (size_t i = 0; i < node->input_count; i++)
            reads |= node->inputs[i] == x;
        if (!reads || model_node_is(node, "Shape"))
            continue;
        if (!node->output_count || !node->outputs[0] || !apply(model, node, x, &scaling))
            break;
        x = node->outputs[0];
    }
    return scaling;
}

static bool has_layer(const struct model *model, const char *layer)
{
    FOR_EACH (node, &model->nodes)
        if (strstr((*node)->name, layer))
            return true;
    return false;
}

/* Scaling brings pixels near -1 to 1, so its gain and the input that it takes to 0 tell their
 * range.
 */
struct pixel_habit model_pixel_habit(const struct model *model, int channels, bool is_channels_last)
{
    if (!dtype_is_float(model->inputs.items[0]->dtype))
        return (struct pixel_habit){"bytes", "the model takes uint8"};
    struct scaling scaling = find_scaling(model);
    double centre = -scaling.offset / scaling.gain;
    if ((scaling.gain > 1e-3 && scaling.gain < 0.05) || (centre > 10 && centre < UINT8_MAX))
        return (struct pixel_habit){"bytes", "the model itself scales values from 0 to 255"};
    if (scaling.gain > 0.99 && centre > 0.05 && centre < 1)
        return (struct pixel_habit){"none", "the model itself scales values from 0 to 1"};
    for (size_t i = 0; channels == 3 && i < COUNT_OF(applications); i++)
        if (has_layer(model, applications[i].layer))
            return applications[i].habit;
    return (struct pixel_habit){channels == 3 && !is_channels_last ? "imagenet" : "none"};
}
