/* Replacing a model's last layer by a fresh one with another number of classes. */
#include "model/handle.h"

#include "model/classes.h"
#include "model/detection/detector.h"
#include "model/edit/head_shapes.h"
#include "model/lower/lower.h"
#include "model/roles/uses.h"

#include <math.h>

#define MAX_CLASSES (INT64_C(1) << 24)

struct surgery {
    struct model *model;
    struct head head;
    struct shape taken; /* the weight as the layer takes it */
    int64_t old_classes, classes;
    struct payload start;
    struct use *uses; /* of the model as it was */
};

/* The stored tensor behind an input of the head. */
struct source {
    struct model_tensor *tensor;
    bool is_shared;   /* something else reads it on the way, or it is codes: it cannot be renewed */
    bool is_codes;    /* of a DequantizeLinear */
    enum dtype dtype; /* as the input has it */
};

static struct source source_of(const struct surgery *surgery, struct model_tensor *tensor)
{
    struct source source = {0};
    for (;; tensor = tensor->producer->inputs[0]) {
        source.is_shared |= surgery->uses[tensor->index].reader_count > 1;
        if (!tensor->producer)
            break;
        int64_t to = model_node_integer(tensor->producer, "to", 0);
        if (source.dtype == DTYPE_NONE && to > 0 && to <= DTYPE_BF16 && dtype_bytes((enum dtype)to))
            source.dtype = (enum dtype)to;
        if (!model_node_is(tensor->producer, "DequantizeLinear"))
            continue;
        const struct model_tensor *scale = model_node_input(tensor->producer, 1);
        source.is_shared = source.is_codes = true;
        if (source.dtype == DTYPE_NONE)
            source.dtype = scale && dtype_is_float(scale->dtype) ? scale->dtype : DTYPE_F32;
    }
    source.tensor = tensor;
    if (source.dtype == DTYPE_NONE || !dtype_is_float(source.dtype))
        source.dtype = dtype_is_quantized(tensor->dtype) ? DTYPE_F32 : tensor->dtype;
    return source;
}

/* Lowers just the nodes between a stored tensor and `tensor`, to learn its shape. */
static ebb_status shape_as_taken(const struct model *model, struct model_tensor *tensor,
                                 struct shape *shape, ebb_error *error)
{
    struct lower_request request = {model, .outputs = &tensor};
    struct graph graph = {0};
    struct lowered lowered;
    ebb_status status = lower_model(&request, &graph, &lowered, 1, error);
    if (status == EBB_OK)
        *shape = lowered_shape(&lowered);
    graph_free(&graph);
    return status;
}

static void make_fresh(const struct surgery *surgery, struct model_tensor *tensor,
                       const struct shape *shape)
{
    tensor->role = ROLE_PARAMETER;
    tensor->dtype = dtype_is_quantized(tensor->dtype) ? DTYPE_F32 : tensor->dtype;
    tensor->shape = *shape;
    tensor->payload = surgery->start;
    tensor->declaration = NULL;
    tensor->frozen = false;
    tensor->is_new_head = true;
    tensor->reason = "the new head";
}

/* Returns the node's first input. */
static struct model_tensor *remove_producer(struct model *model, struct model_tensor *tensor)
{
    struct model_node *node = tensor->producer;
    size_t kept = 0;
    FOR_EACH (other, &model->nodes)
        if (*other != node)
            model->nodes.items[kept++] = *other;
    model->nodes.count = kept;
    *tensor = (struct model_tensor){.index = tensor->index, .name = tensor->name};
    return node->inputs[0];
}

static bool is_read(const struct model *model, const struct model_tensor *tensor)
{
    FOR_EACH (node, &model->nodes)
        for (size_t i = 0; i < (*node)->input_count; i++)
            if ((*node)->inputs[i] == tensor)
                return true;
    FOR_EACH (output, &model->outputs)
        if (*output == tensor)
            return true;
    return false;
}

/* A tensor that is shared, as a tied embedding is, stays for its other readers. */
static bool give_own_tensor(const struct surgery *surgery, struct model_tensor **input,
                            const char *leaf, const struct source *source,
                            const struct shape *shape)
{
    struct model *model = surgery->model;
    const struct model_node *layer = surgery->head.layer.node;
    const char *stem = region_format(&model->region, "head.%s", leaf);
    struct model_tensor *tensor = stem ? model_add_unique(model, stem) : NULL;
    if (!tensor ||
        !model_store(model, tensor, ROLE_PARAMETER, source->dtype, shape, surgery->start))
        return false;
    make_fresh(surgery, tensor, shape);
    struct model_tensor *old = *input;
    *input = tensor;
    while (source->is_codes && old->producer && !is_read(model, old))
        old = remove_producer(model, old); /* or else the saved model would keep the codes */
    const char *torch_name =
        layer->module ? region_format(&model->region, "%s.%s", layer->module, leaf) : NULL;
    if (torch_name && !model_find(model, torch_name)) {
        tensor->recovered_name = torch_name;
        tensor->transposed =
            input == &layer->inputs[1] && surgery->head.class_axis == 1 && shape->rank == 2;
    }
    tensor->is_derived = !tensor->recovered_name;
    return torch_name || !layer->module;
}

/* Takes the nodes between a stored tensor and its one reader out of the model. */
static void read_directly(struct model *model, struct model_tensor **input)
{
    while ((*input)->producer)
        *input = remove_producer(model, *input);
}

static bool renew_weight(const struct surgery *surgery)
{
    const struct layer *layer = &surgery->head.layer;
    struct model_tensor **input = &layer->node->inputs[1];
    struct source source = source_of(surgery, *input);
    struct shape shape = surgery->taken;
    shape.dims[surgery->head.class_axis] = surgery->classes;
    if (source.is_shared)
        return give_own_tensor(surgery, input, "weight", &source, &shape);
    if (surgery->head.is_reshaped) {
        read_directly(surgery->model, input);
        source.tensor->dtype = source.dtype;
        source.tensor->transposed = source.tensor->flattened = false;
    } else {
        shape = source.tensor->shape;
        shape.dims[layer->out_axis] = surgery->classes;
    }
    for (struct model_tensor *form = *input; form->producer; form = form->producer->inputs[0])
        form->declaration = NULL;
    make_fresh(surgery, source.tensor, &shape);
    return true;
}

/* A bias is long on one axis at the most. With one class, that is where it meets the classes. */
static struct shape bias_shape(const struct surgery *surgery, struct shape shape)
{
    int rank = surgery->taken.rank;
    int axis = rank > 2 && shape.rank >= rank - 1 ? shape.rank - (rank - 1) : shape.rank - 1;
    for (int other = 0; surgery->old_classes > 1 && other < shape.rank; other++)
        if (shape.dims[other] == surgery->old_classes)
            axis = other;
    if (axis >= 0 && shape.dims[axis] == surgery->old_classes)
        shape.dims[axis] = surgery->classes;
    return shape;
}

static ebb_status renew_bias(const struct surgery *surgery, ebb_error *error)
{
    struct model_tensor **input = surgery->head.bias;
    struct source source = source_of(surgery, *input);
    struct shape shape = source.tensor->shape;
    if (source.is_shared)
        TRY(shape_as_taken(surgery->model, *input, &shape, error));
    shape = bias_shape(surgery, shape);
    if (!source.is_shared)
        make_fresh(surgery, source.tensor, &shape);
    else if (!give_own_tensor(surgery, input, "bias", &source, &shape))
        return fail_memory(error);
    return EBB_OK;
}

static ebb_status fail_no_head(const struct model *model, ebb_error *error)
{
    return fail(error, EBB_INVALID,
                "%s has no head to replace: its first output does not come from one linear layer "
                "or convolution. Change the head before exporting",
                model->source);
}

/* Finds the head and its sizes, and changes nothing. */
static ebb_status examine(struct surgery *surgery, ebb_error *error)
{
    struct model *model = surgery->model;
    if (!find_head(model, &surgery->head))
        return fail_no_head(model, error);
    const struct layer *layer = &surgery->head.layer;
    TRY(shape_as_taken(model, layer->node->inputs[1], &surgery->taken, error));
    bool is_linear = model_node_is_among(layer->node, "Gemm MatMul Einsum");
    if (is_linear ? surgery->taken.rank != 2 : surgery->taken.rank < 3)
        return fail_no_head(model, error);
    surgery->old_classes = surgery->taken.dims[surgery->head.class_axis];
    int64_t fan_in = shape_elements(&surgery->taken) / surgery->old_classes;
    int64_t classes = surgery->classes;
    if (classes < 1 || classes > MAX_CLASSES || fan_in > MAX_ELEMENTS / classes)
        return fail(error, EBB_INVALID, "a head takes 1 to %lld classes, not %lld",
                    (long long)MAX_CLASSES, (long long)classes);
    if (layer->weight->lora_a)
        return fail(error, EBB_INVALID, "the head '%s' has an adapter: replace the head first",
                    layer->weight->name);
    surgery->start = (struct payload){PAYLOAD_UNIFORM, .spread = 1 / sqrtf((float)fan_in)};
    return EBB_OK;
}

/* A model that is built around a single score keeps one, which tells two classes apart. */
static ebb_status keep_single_score(struct surgery *surgery, ebb_error *error)
{
    bool needs_one_score;
    TRY(head_update_shapes(surgery->model, &surgery->head, surgery->old_classes,
                           surgery->old_classes, &needs_one_score, error));
    if (needs_one_score && surgery->classes > 2)
        return fail(error, EBB_INVALID,
                    "%s squeezes or reshapes its head's single score, so the head cannot have %lld "
                    "classes. Change the head before exporting",
                    surgery->model->source, (long long)surgery->classes);
    if (needs_one_score)
        surgery->classes = 1;
    return EBB_OK;
}

static ebb_status operate(struct surgery *surgery, ebb_error *error)
{
    bool needs_one_score;
    if (surgery->head.bias)
        TRY(renew_bias(surgery, error));
    if (!renew_weight(surgery))
        return fail_memory(error);
    return head_update_shapes(surgery->model, &surgery->head, surgery->old_classes,
                              surgery->classes, &needs_one_score, error);
}

ebb_status ebb_model_new_head(ebb_model *handle, int64_t classes, ebb_error *error)
{
    if (!handle)
        return fail_null(error);
    struct model *model = &handle->model;
    if (model_is_detector(model))
        return model_add_detector(model, &(struct detector_request){classes}, error);
    struct surgery surgery = {model, .classes = classes};
    TRY(examine(&surgery, error));
    TRY(keep_single_score(&surgery, error));
    surgery.uses = uses_find(model);
    ebb_status status = surgery.uses ? operate(&surgery, error) : fail_memory(error);
    free(surgery.uses);
    TRY(status);
    model->lacks_head = false;
    model_set_metadata(model, EBB_CLASSES_KEY, NULL);
    return model_number_classes(model, classes) ? EBB_OK : fail_memory(error);
}
