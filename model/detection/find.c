/* Recognises a detector, by walking back from its output to the convolutions that it decodes. */
#include "model/detection/detector.h"

#include "model/layers.h"
#include "model/lower/flow/listing.h"

#include <strings.h>

#define MAX_VISITS 256

/* Of these only input 0 holds elements. The others are shapes and the like. */
#define MOVES "Identity Cast Reshape Transpose Split Slice"

/* The convolutions whose results a tensor is made of, in order. */
struct sources {
    struct model_node *nodes[2 * MAX_DETECTION_LEVELS];
    int count, visits;
};

static struct model_node *producer_of(const struct model_node *node, size_t input)
{
    const struct model_tensor *tensor = model_node_input(node, input);
    return tensor ? tensor->producer : NULL;
}

static bool list_sources(struct model_node *node, struct sources *sources)
{
    if (!node || ++sources->visits > MAX_VISITS)
        return false;
    if (model_node_is(node, "Conv") && sources->count < 2 * MAX_DETECTION_LEVELS) {
        sources->nodes[sources->count++] = node;
        return true;
    }
    if (!model_node_is(node, "Concat"))
        return model_node_is_among(node, MOVES) && list_sources(producer_of(node, 0), sources);
    for (size_t i = 0; i < node->input_count; i++)
        if (!list_sources(producer_of(node, i), sources))
            return false;
    return true;
}

/* Goes back through the arithmetic that makes boxes of distances, and the mean over the bins. */
static struct model_node *find_softmax(struct model_node *node, int *visits)
{
    if (!node || ++*visits > MAX_VISITS)
        return NULL;
    if (model_node_is(node, "Softmax"))
        return node;
    if (model_node_is_among(node, "Conv MatMul " MOVES))
        return find_softmax(producer_of(node, 0), visits);
    struct model_node *found = NULL;
    if (model_node_is_among(node, "Add Sub Mul Div Concat"))
        for (size_t i = 0; i < node->input_count && !found; i++)
            found = find_softmax(producer_of(node, i), visits);
    return found;
}

/* 0 unless the node is a plain convolution with a stored weight. */
static int64_t output_width(struct model_node *node)
{
    struct layer layer;
    return layer_is_convolution(node, &layer) && layer.weight->shape.rank == 4 &&
                   model_node_integer(node, "group", 1) == 1
               ? layer.weight->shape.dims[0]
               : 0;
}

static struct model_node *behind_casts(struct model_node *node)
{
    while (model_node_is_among(node, "Identity Cast"))
        node = producer_of(node, 0);
    return node;
}

/* Older exports join each level's bins and logits, and split them again after the levels. */
static bool pair_sources(const struct sources *bins, const struct sources *logits,
                         struct detector *detector)
{
    bool are_joined = bins->count > 0 && bins->nodes[0] == logits->nodes[0];
    int step = are_joined ? 2 : 1;
    detector->level_count = bins->count / step;
    if (bins->count != logits->count || bins->count % step != 0 || bins->count == 0 ||
        detector->level_count > MAX_DETECTION_LEVELS)
        return false;
    detector->classes = output_width(logits->nodes[are_joined]);
    int64_t width = output_width(bins->nodes[0]);
    for (int level = 0, i = 0; level < detector->level_count; level++, i += step) {
        detector->bins[level] = bins->nodes[i];
        detector->logits[level] = logits->nodes[i + are_joined];
        if (output_width(detector->bins[level]) != width ||
            output_width(detector->logits[level]) != detector->classes)
            return false;
    }
    return detector->classes > 0 && width > 4 && width % 4 == 0 && width / 4 <= MAX_DETECTION_BINS;
}

bool model_find_detector(const struct model *model, struct detector *detector)
{
    *detector = (struct detector){0};
    if (model->outputs.count != 1 || model->inputs.count != 1 || model->bodies.count > 0 ||
        model->inputs.items[0]->shape.rank != 4)
        return false;
    struct model_node *last = behind_casts(model->outputs.items[0]->producer);
    int64_t axis = model_node_is(last, "Concat") ? model_node_integer(last, "axis", 0) : 0;
    if ((axis != 1 && axis != -2) || last->input_count != 2)
        return false;
    detector->sigmoid = behind_casts(producer_of(last, 1));
    struct sources bins = {0}, logits = {0};
    return model_node_is(detector->sigmoid, "Sigmoid") &&
           list_sources(producer_of(detector->sigmoid, 0), &logits) &&
           list_sources(producer_of(find_softmax(producer_of(last, 0), &(int){0}), 0), &bins) &&
           pair_sources(&bins, &logits, detector);
}

bool model_is_detector(const struct model *model)
{
    return model_find_detector(model, &(struct detector){0});
}

ebb_status model_mark_before_decoding(const struct model *model, bool **marks, ebb_error *error)
{
    struct detector detector;
    *marks = NULL;
    if (!model_find_detector(model, &detector))
        return EBB_OK;
    if (!(*marks = calloc(model->tensors.count, sizeof **marks)))
        return fail_memory(error);
    struct model_tensor *ends[2 * MAX_DETECTION_LEVELS];
    size_t count = 0;
    for (int level = 0; level < detector.level_count; level++) {
        ends[count++] = detector.bins[level]->outputs[0];
        ends[count++] = detector.logits[level]->outputs[0];
    }
    mark_needed(model, ends, count, *marks);
    return EBB_OK;
}

/* ---- Exports of other kinds ---- */

static bool has_node(const struct model *model, const char *op_types)
{
    FOR_EACH (node, &model->nodes)
        if (model_node_is_among(*node, op_types))
            return true;
    return false;
}

static bool metadata_is(const struct model *model, const char *key, const char *value)
{
    const char *text = model_metadata(model, key);
    return text && strcasecmp(text, value) == 0;
}

static const char *other_kind(const struct model *model)
{
    if (metadata_is(model, "task", "segment"))
        return "is a segmentation export";
    if (metadata_is(model, "task", "pose"))
        return "is a pose export";
    if (metadata_is(model, "task", "obb"))
        return "is an export for oriented boxes (OBB)";
    if (has_node(model, "NonMaxSuppression"))
        return "was exported with NMS included";
    if (metadata_is(model, "end2end", "true"))
        return "is an end-to-end export that needs no NMS, as those of YOLO26 and YOLOv10 are";
    if (metadata_is(model, "task", "detect"))
        return "has no bins for the sides of its boxes, as in YOLO26, or an unknown head";
    return NULL;
}

ebb_status model_refuse_other_detector(const struct model *model, ebb_error *error)
{
    const char *kind = model_is_detector(model) ? NULL : other_kind(model);
    if (!kind)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s %s. Boxes take a plain detection export of YOLOv8 or YOLO11, with nms=False, "
                "or a classifier to build a detector on",
                model->source, kind);
}
