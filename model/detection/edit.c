/* Gives a detector fresh last layers for other classes, and leaves the rest of its graph alone. */
#include "model/detection/edit.h"

#include "model/detection/backbone.h"
#include "model/edit/head_shapes.h"
#include "model/layers.h"
#include "model/lower/flow/listing.h"
#include "model/roles/uses.h"

#include <math.h>

ebb_status model_keep_only(struct model *model, const struct model_tensor *end, ebb_error *error)
{
    bool *is_needed = sources_of(model, end);
    if (!is_needed)
        return fail_memory(error);
    size_t kept = 0;
    FOR_EACH (node, &model->nodes)
        if (node_is_needed(is_needed, *node))
            model->nodes.items[kept++] = *node;
    model->nodes.count = kept;
    for (size_t i = model->stored.count; i-- > 0;)
        if (!is_needed[model->stored.items[i]->index])
            model_unstore(model, model->stored.items[i]);
    free(is_needed);
    return EBB_OK;
}

struct model_tensor *model_add_unique_constant(struct model *model, const char *stem,
                                               enum dtype dtype, struct shape shape,
                                               const void *values)
{
    struct model_tensor *constant = model_add_unique(model, stem);
    const void *bytes =
        region_copy(&model->region, values, (size_t)shape_elements(&shape) * dtype_bytes(dtype));
    if (!constant || !bytes ||
        !model_store(model, constant, ROLE_CONSTANT, dtype, &shape,
                     (struct payload){PAYLOAD_MEMORY, bytes}))
        return NULL;
    constant->reason = "added as a constant";
    constant->from_node = true;
    return constant;
}

struct payload class_bias_start(int64_t classes, double stride)
{
    double points = 640 / stride * (640 / stride);
    return (struct payload){PAYLOAD_UNIFORM, .mean = (float)log(5 / (double)classes / points)};
}

/* ---- The layers ---- */

/* A tensor that the exporter has merged with an equal one stays for its other readers. */
static bool renew(struct model *model, const struct use *uses, struct model_tensor **input,
                  int64_t classes, struct payload start)
{
    struct model_tensor *old = stored_behind_moves(*input), *fresh = old;
    struct shape shape = old->shape;
    shape.dims[0] = classes;
    if (old != *input || uses[old->index].reader_count > 1) {
        fresh = model_add_unique(model, old == *input ? old->name : (*input)->name);
        if (!fresh || !model_store(model, fresh, ROLE_PARAMETER, old->dtype, &shape, start))
            return false;
    }
    fresh->role = ROLE_PARAMETER;
    fresh->shape = shape;
    fresh->payload = start;
    fresh->declaration = NULL;
    fresh->frozen = false;
    fresh->is_new_head = true;
    fresh->reason = "the new head";
    *input = fresh;
    return true;
}

static ebb_status renew_layers(struct model *model, const struct detector *detector,
                               const struct use *uses, int64_t classes, ebb_error *error)
{
    struct model_tensor *tensors[1 + MAX_DETECTION_LEVELS] = {model->inputs.items[0]};
    struct shape shapes[1 + MAX_DETECTION_LEVELS];
    for (int level = 0; level < detector->level_count; level++)
        tensors[1 + level] = detector->logits[level]->outputs[0];
    TRY(shapes_at_size(model, 0, 0, tensors, 1 + (size_t)detector->level_count, shapes, error));
    for (int level = 0; level < detector->level_count; level++) {
        struct model_node *node = detector->logits[level];
        const struct model_tensor *weight = stored_behind_moves(node->inputs[1]);
        if (!weight || !stored_behind_moves(model_node_input(node, 2)))
            return fail(error, EBB_INVALID, "%s: the layer '%s' has no bias for new classes",
                        model->source, node->name);
        double stride = (double)shapes[0].dims[2] / (double)shapes[1 + level].dims[2];
        float bound = 1 / sqrtf((float)shape_product(&weight->shape, 1, 4));
        if (!renew(model, uses, &node->inputs[1], classes,
                   (struct payload){PAYLOAD_UNIFORM, .spread = bound}) ||
            !renew(model, uses, &node->inputs[2], classes, class_bias_start(classes, stride)))
            return fail_memory(error);
    }
    return EBB_OK;
}

/* ---- The nodes between those layers and the sigmoid ---- */

struct widths {
    int64_t bins, classes;
    bool are_joined; /* the nodes that are still to be visited carry both */
};

/* Early opsets have such a list as an attribute. */
static bool set_integers(struct model *model, struct model_node *node, size_t input,
                         const char *attribute, struct shape values)
{
    struct model_tensor *constant =
        model_add_unique_constant(model, "head.shape", DTYPE_I64, SHAPE(values.rank), values.dims);
    if (!constant)
        return false;
    if (model_node_input(node, input))
        node->inputs[input] = constant;
    for (size_t i = 0; i < node->attribute_count; i++) {
        if (strcmp(node->attributes[i].name, attribute) != 0)
            continue;
        node->attributes[i].ints = constant->payload.bytes;
        node->attributes[i].count = (size_t)values.rank;
    }
    return true;
}

/* The recursion is as deep as model_find_detector() allows. */
static bool write_widths(struct model *model, struct model_node *node, struct widths widths)
{
    bool is_done = true;
    if (model_node_is(node, "Conv"))
        return true;
    if (model_node_is(node, "Split"))
        is_done = set_integers(model, node, 1, "split", SHAPE(widths.bins, widths.classes));
    if (model_node_is(node, "Slice"))
        is_done = set_integers(model, node, 2, "ends", SHAPE(widths.bins + widths.classes));
    widths.are_joined |= model_node_is_among(node, "Split Slice");
    if (model_node_is(node, "Reshape")) {
        node->attribute_count = 0; /* allowzero, which would keep 0 from meaning the batch */
        is_done = set_integers(model, node, 1, "shape",
                               SHAPE(0, widths.are_joined * widths.bins + widths.classes, -1));
    }
    for (size_t i = 0; i < (model_node_is(node, "Concat") ? node->input_count : 1); i++)
        is_done = is_done && write_widths(model, node->inputs[i]->producer, widths);
    return is_done;
}

/* The file's declared shapes would contradict the new ones. */
static void forget_shapes(struct model_node *node)
{
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            node->outputs[i]->declaration = NULL;
    size_t sources = model_node_is(node, "Concat") ? node->input_count : 1;
    for (size_t i = 0; i < sources && !model_node_is(node, "Conv"); i++)
        forget_shapes(node->inputs[i]->producer);
}

ebb_status detector_change_classes(struct model *model, const struct detector *detector,
                                   int64_t classes, ebb_error *error)
{
    struct use *uses = uses_find(model);
    ebb_status status =
        uses ? renew_layers(model, detector, uses, classes, error) : fail_memory(error);
    free(uses);
    TRY(status);
    struct layer bins;
    layer_is_convolution(detector->bins[0], &bins);
    struct widths widths = {bins.weight->shape.dims[0], classes};
    if (!write_widths(model, detector->sigmoid, widths))
        return fail_memory(error);

    forget_shapes(detector->sigmoid);
    struct model_tensor *output = model->outputs.items[0], *tensor = output;
    for (; tensor->producer != detector->sigmoid;
         tensor = tensor->producer->inputs[tensor->producer->input_count - 1])
        tensor->declaration = NULL;
    if (output->shape.rank == 3 && output->shape.dims[1] != OPEN_DIM)
        output->shape.dims[1] = 4 + classes;
    return model_keep_only(model, output, error);
}
