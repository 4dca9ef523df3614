/*
 * A *bottleneck* is a tensor through which everything that comes from the input passes, such as the
 * result of a residual block. A stage's map is the last bottleneck of its stride.
 */
#include "model/detection/backbone.h"

#include "base/sizes.h"
#include "model/detection/detector.h"
#include "model/layers.h"
#include "model/lower/flow/listing.h"
#include "model/lower/lower.h"
#include "model/targets.h"

#define PROBE_SIDE 256 /* where the model leaves its size open */
#define MOST_CLASSIFIER_LAYERS 4
#define POOLS "GlobalAveragePool GlobalMaxPool AveragePool ReduceMean"

static bool takes_channels_last(const struct model_tensor *input)
{
    return input->shape.dims[1] != 3 && input->shape.dims[3] == 3;
}

ebb_status shapes_at_size(const struct model *model, int width, int height,
                          struct model_tensor *const *tensors, size_t count, struct shape *shapes,
                          ebb_error *error)
{
    struct lowered *lowered = calloc(count + 1, sizeof *lowered);
    if (!lowered)
        return fail_memory(error);
    struct model_tensor *input = model->inputs.items[0];
    const struct shape declared = input->shape;
    int64_t *sides = &input->shape.dims[takes_channels_last(input) ? 1 : 2];
    sides[0] = height ? height : sides[0] == OPEN_DIM ? PROBE_SIDE : sides[0];
    sides[1] = width ? width : sides[1] == OPEN_DIM ? PROBE_SIDE : sides[1];
    struct lower_request request = {model, MAX(declared.dims[0], 1), .outputs = tensors};
    struct graph graph = {0};
    ebb_status status = lower_model(&request, &graph, lowered, count, error);
    input->shape = declared;
    for (size_t i = 0; status == EBB_OK && i < count; i++)
        shapes[i] = lowered_shape(&lowered[i]);
    graph_free(&graph);
    free(lowered);
    return status;
}

bool *sources_of(const struct model *model, const struct model_tensor *end)
{
    bool *is_needed = calloc(model->tensors.count, sizeof *is_needed);
    if (!is_needed || !end)
        return is_needed;
    is_needed[end->index] = true;
    for (size_t n = model->nodes.count; n-- > 0;) {
        const struct model_node *node = model->nodes.items[n];
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i] && node_is_needed(is_needed, node))
                is_needed[node->inputs[i]->index] = true;
    }
    return is_needed;
}

/* ---- Bottlenecks ---- */

typedef VECTOR(struct model_tensor *) tensor_list;

/* By tensor. */
struct life {
    bool holds_photo;
    size_t last_reader;
};

static bool carries_photo(const struct model_node *node, const struct life *lives)
{
    for (size_t i = 0; i < node->input_count && !model_node_is_among(node, "Shape Size"); i++)
        if (node->inputs[i] && lives[node->inputs[i]->index].holds_photo)
            return true;
    return false;
}

static void trace_lives(const struct model *model, const bool *is_needed, struct life *lives)
{
    lives[model->inputs.items[0]->index].holds_photo = true;
    for (size_t n = 0; n < model->nodes.count; n++) {
        const struct model_node *node = model->nodes.items[n];
        if (!node_is_needed(is_needed, node) || !carries_photo(node, lives))
            continue;
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i])
                lives[node->inputs[i]->index].last_reader = n;
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i])
                lives[node->outputs[i]->index].holds_photo = is_needed[node->outputs[i]->index];
    }
}

/* The list starts with the input. */
static ebb_status list_bottlenecks(const struct model *model, tensor_list *list, ebb_error *error)
{
    bool *is_needed = sources_of(model, model_main_output(model));
    struct life *lives = calloc(model->tensors.count, sizeof *lives);
    bool has_memory = is_needed && lives && vector_push(list, model->inputs.items[0]);
    if (has_memory)
        trace_lives(model, is_needed, lives);
    size_t reach = has_memory ? lives[list->items[0]->index].last_reader : 0;
    for (size_t n = 0; has_memory && n < model->nodes.count; n++) {
        const struct model_node *node = model->nodes.items[n];
        for (size_t i = node->output_count; i-- > 0;) {
            struct model_tensor *output = node->outputs[i];
            if (!output || !lives[output->index].holds_photo)
                continue;
            if (i == 0 && reach <= n)
                has_memory = vector_push(list, output);
            reach = MAX(reach, lives[output->index].last_reader);
        }
    }
    free(lives);
    free(is_needed);
    return has_memory ? EBB_OK : fail_memory(error);
}

/* ---- Stages ---- */

/* -1 unless the shape is that of a map. */
static int stage_of(const struct shape *shape, const int64_t *sides)
{
    for (int stage = 0; shape->rank == 4 && stage < BACKBONE_STAGES; stage++)
        if (shape->dims[2] == ceil_div(sides[0], 1 << stage) &&
            shape->dims[3] == ceil_div(sides[1], 1 << stage))
            return stage;
    return -1;
}

static bool widens_pointwise(struct model_node *node)
{
    struct layer layer;
    if (!model_node_is(node, "Conv") || !layer_is_convolution(node, &layer))
        return false;
    const struct shape *shape = &layer.weight->shape;
    return shape->rank == 4 && shape->dims[2] * shape->dims[3] == 1 &&
           model_node_integer(node, "group", 1) == 1 && shape->dims[0] > 2 * shape->dims[1];
}

/*
 * An inverted block widens its input before it strides, and so does the layer before a classifier.
 * The narrow map says as much at a fraction of the cost, so such a layer ends no stage.
 */
static void choose_maps(const tensor_list *list, const struct shape *shapes,
                        struct backbone *backbone)
{
    const int64_t *sides = &shapes[0].dims[backbone->is_channels_last ? 1 : 2];
    bool is_widened = false;
    for (size_t i = 1; i < list->count; i++) {
        struct model_tensor *tensor = list->items[i];
        int stage = stage_of(&shapes[i], sides);
        /* With a small input, what is pooled for the classifier would look like one more stage. */
        if (stage > 0 && shapes[i].dims[2] * shapes[i].dims[3] == 1 &&
            model_node_is_among(tensor->producer, POOLS))
            return;
        if (stage < backbone->deepest)
            continue;
        struct feature_map *map = &backbone->stages[stage];
        if (!map->tensor || model_node_is_among(tensor->producer, "Conv Add Concat"))
            is_widened = map->tensor && widens_pointwise(tensor->producer);
        if (!is_widened)
            *map = (struct feature_map){tensor, shapes[i].dims[1]};
        backbone->deepest = stage;
    }
}

static ebb_status check_input(const struct model *model, ebb_error *error)
{
    const struct model_tensor *input = model->inputs.count == 1 ? model->inputs.items[0] : NULL;
    if (!input || !model->outputs.count || !dtype_is_float(input->dtype) ||
        input->shape.rank != 4 || (input->shape.dims[1] != 3 && !takes_channels_last(input)))
        return fail(error, EBB_INVALID,
                    "%s cannot carry a detector, which needs a model whose one input is colour "
                    "photos, as floats",
                    model->source);
    if (model->bodies.count > 0)
        return fail(error, EBB_INVALID,
                    "%s cannot carry a detector, since its path depends on the data",
                    model->source);
    return EBB_OK;
}

static ebb_status fail_no_maps(const struct model *model, ebb_error *error)
{
    return fail(error, EBB_INVALID,
                "%s cannot carry a detector, which needs maps of features that shrink from stage "
                "to stage. A vision transformer has none, and a detector of another kind is not "
                "taken apart. Use a convolutional classifier, such as "
                "hf:timm/mobilenetv2_100.ra_in1k, or an export of YOLOv8 or YOLO11",
                model->source);
}

ebb_status backbone_find(const struct model *model, struct backbone *backbone, ebb_error *error)
{
    TRY(check_input(model, error));
    *backbone = (struct backbone){.is_channels_last = takes_channels_last(model->inputs.items[0])};
    tensor_list list = {0};
    ebb_status status = list_bottlenecks(model, &list, error);
    struct shape *shapes = calloc(list.count + 1, sizeof *shapes);
    if (status == EBB_OK)
        status = shapes ? shapes_at_size(model, 0, 0, list.items, list.count, shapes, error)
                        : fail_memory(error);
    if (status == EBB_OK && shapes)
        choose_maps(&list, shapes, backbone);
    free(shapes);
    vector_free(&list);
    TRY(status);
    return backbone->stages[backbone->deepest].tensor ? EBB_OK : fail_no_maps(model, error);
}

ebb_status backbone_check_whole(const struct model *model, const struct backbone *backbone,
                                ebb_error *error)
{
    bool *is_used = sources_of(model, model_main_output(model));
    bool *is_kept = sources_of(model, backbone->stages[backbone->deepest].tensor);
    bool has_memory = is_used && is_kept;
    size_t lost_layers = 0;
    FOR_EACH (node, &model->nodes)
        lost_layers += has_memory && model_node_is_among(*node, "Conv Gemm MatMul Attention") &&
                       node_is_needed(is_used, *node) && !node_is_needed(is_kept, *node);
    free(is_kept);
    free(is_used);
    if (!has_memory)
        return fail_memory(error);
    return lost_layers > MOST_CLASSIFIER_LAYERS ? fail_no_maps(model, error) : EBB_OK;
}

ebb_status backbone_weights_after(const struct model *model, int stage, uint64_t *elements,
                                  ebb_error *error)
{
    struct backbone backbone;
    TRY(backbone_find(model, &backbone, error));
    bool *is_early = sources_of(model, backbone.stages[stage].tensor);
    bool *is_kept =
        sources_of(model, model_is_detector(model) ? model_main_output(model)
                                                   : backbone.stages[backbone.deepest].tensor);
    bool has_memory = is_early && is_kept;
    *elements = 0;
    FOR_EACH (tensor, &model->stored)
        if (has_memory && model_tensor_is_trained(*tensor) && is_kept[(*tensor)->index] &&
            !is_early[(*tensor)->index])
            *elements += (uint64_t)shape_elements(&(*tensor)->shape);
    free(is_kept);
    free(is_early);
    return has_memory ? EBB_OK : fail_memory(error);
}
