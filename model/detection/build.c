/*
 * A detector on a classifier's backbone. The pyramid passes what the coarser maps know down to the
 * finer ones, and each level has a small head. Only operators that every runtime knows are used, in
 * the spelling of the backbone's opset.
 */
#include "model/detection/detector.h"

#include "base/sizes.h"
#include "model/architectures/net.h"
#include "model/classes.h"
#include "model/detection/backbone.h"
#include "model/detection/edit.h"
#include "model/lower/lower.h"
#include "model/pixels.h"
#include "model/preprocessing.h"
#include "options/photos.h"

#include <ebbtrain/model.h>
#include <jansson.h>
#include <math.h>

#define LEVELS 3
#define FIRST_STAGE 3 /* the levels have strides of 8, 16 and 32 */
#define WIDTH 64
#define BINS 16
#define DEFAULT_SIDE 320
#define MAX_CLASSES 4096

/* BatchNorm undoes the size of these weights, so small ones learn fast at a backbone's rate. */
#define HIDDEN_DEVIATION 0.03f
#define LAST_DEVIATION 0.01f

/* Each side starts at about two strides, so that small objects overlap some prediction at once. */
#define BIN_FALLOFF 0.4f

struct size {
    int width, height;
};

static ebb_status parse_size(const char *text, struct size *size, ebb_error *error)
{
    *size = (struct size){DEFAULT_SIDE, DEFAULT_SIDE};
    if (text)
        TRY(parse_image_size(text, &size->width, &size->height, error));
    if (size->width % DETECTOR_GRAIN == 0 && size->height % DETECTOR_GRAIN == 0)
        return EBB_OK;
    return fail(error, EBB_INVALID, "--image-size %s: a detector's sides are multiples of %d", text,
                DETECTOR_GRAIN);
}

static int stride_of(int level)
{
    return 1 << (FIRST_STAGE + level);
}

/* A tensor that had the name is dead, or has been given another. */
static void rename_tensor(struct net *net, struct model_tensor *tensor, const char *name)
{
    if (!net_is_good(net))
        return;
    tensor->name = name;
    if (!table_put(&net->model->by_name, fingerprint_text(name, 0), tensor->index))
        net->status = fail_memory(net->error);
}

/* ---- The input: RGB in 0..1, which nodes turn into what the backbone was trained on ---- */

static bool read_three(const json_t *list, double *numbers)
{
    return !json_unpack((json_t *)list, "[FFF!]", &numbers[0], &numbers[1], &numbers[2]);
}

/* What the backbone expects of values from 0 to 1. */
struct normalization {
    double mean[3], deviation[3];
    bool is_bgr;
};

static ebb_status find_normalization(const struct model *model, bool is_channels_last,
                                     const char *given, struct normalization *found,
                                     ebb_error *error)
{
    const char *text = given ? NULL : model_metadata(model, PREPROCESSING_KEY);
    json_t *object = text ? json_loads(text, 0, NULL) : NULL;
    bool is_known = read_three(json_object_get(object, "mean"), found->mean) &&
                    read_three(json_object_get(object, "std"), found->deviation) &&
                    normalization_is_in_range(3, found->mean, found->deviation);
    found->is_bgr = json_object_get(object, CHANNEL_ORDER_KEY);
    json_decref(object);
    if (is_known)
        return EBB_OK;
    return parse_normalization(given ? given
                                     : model_pixel_habit(model, 3, is_channels_last).normalize,
                               3, found->mean, found->deviation, &found->is_bgr, error);
}

/* The last node that this adds makes the tensor that was the input, and all go first. */
static void add_input(struct net *net, bool is_channels_last, const struct normalization *expected)
{
    struct model *model = net->model;
    struct model_tensor *old = model->inputs.items[0];
    size_t old_count = model->nodes.count;
    float factors[3], offsets[3];
    for (int i = 0; i < 3; i++) {
        factors[i] = (float)(1 / expected->deviation[i]);
        offsets[i] = (float)(-expected->mean[i] / expected->deviation[i]);
    }
    model->inputs.count = 0;
    const char *x = net_input(net, "detector.images", DTYPE_F32, SHAPE(OPEN_DIM, 3, 1, 1),
                              &(struct open_dims){.names = {"batch"}});
    if (expected->is_bgr)
        x = NODE(net, "Gather", "axis=1", x, net_ints(net, SHAPE(2, 1, 0)));
    x = NODE(net, "Mul", NULL, x, net_constant(net, DTYPE_F32, SHAPE(1, 3, 1, 1), factors));
    x = NODE(net, "Add", NULL, x, net_constant(net, DTYPE_F32, SHAPE(1, 3, 1, 1), offsets));
    if (is_channels_last)
        NODE(net, "Transpose", "perm=[0,2,3,1]", x);
    if (!net_is_good(net))
        return;
    struct model_node **nodes = model->nodes.items, *added[4];
    size_t count = model->nodes.count - old_count;
    memcpy(added, nodes + old_count, count * sizeof *nodes);
    memmove(nodes + count, nodes, old_count * sizeof *nodes);
    memcpy(nodes, added, count * sizeof *nodes);
    *old = (struct model_tensor){.index = old->index, .producer = added[count - 1]};
    old->producer->outputs[0] = old;
    rename_tensor(net, old, "detector.normalized");
    rename_tensor(net, model->inputs.items[0], "images");
}

/* ---- The layers ---- */

static struct flow convolve(struct net *net, const char *module, struct flow x, int64_t width,
                            int kernel, int stride, struct payload start, struct payload bias)
{
    const char *weight =
        net_weight(net, module, "weight", SHAPE(width, x.width, kernel, kernel), start);
    const char *shift = net_weight(net, module, "bias", SHAPE(width), bias);
    int pad = kernel / 2;
    const char *attributes =
        net_text(net, "kernel_shape=[%d,%d] strides=[%d,%d] pads=[%d,%d,%d,%d]", kernel, kernel,
                 stride, stride, pad, pad, pad, pad);
    return (struct flow){NODE(net, "Conv", attributes, x.name, weight, shift), width};
}

static struct flow normalized_layer(struct net *net, const char *module, struct flow x, int kernel,
                                    int stride)
{
    x = convolve(net, net_text(net, "%s.conv", module), x, WIDTH, kernel, stride,
                 NORMAL(HIDDEN_DEVIATION), ABSENT);
    x = net_batch_norm(net, net_text(net, "%s.norm", module), x);
    struct model *model = net->model;
    if (net_is_good(net) && model->opset < 14) /* there, its outputs put it in training mode */
        model->nodes.items[model->nodes.count - 1]->attribute_count--;
    return x;
}

static struct flow hidden_layer(struct net *net, const char *module, struct flow x, int stride)
{
    return net_apply(net, "Relu", NULL, normalized_layer(net, module, x, 3, stride));
}

static struct flow double_size(struct net *net, struct flow x)
{
    int opset = net->model->opset;
    if (opset < 9)
        return net_apply(net, "Upsample", "mode=nearest scales=[1.0,1.0,2.0,2.0]", x);
    const char *scales = net_constant(net, DTYPE_F32, SHAPE(4), (float[]){1, 1, 2, 2});
    if (opset < 11)
        return (struct flow){
            NODE(net, opset == 9 ? "Upsample" : "Resize", "mode=nearest", x.name, scales), x.width};
    const char *region = opset < 13 ? net_constant(net, DTYPE_F32, SHAPE(0), (float[]){0}) : "";
    const char *how = "mode=nearest coordinate_transformation_mode=asymmetric nearest_mode=floor";
    return (struct flow){NODE(net, "Resize", how, x.name, region, scales), x.width};
}

/* A backbone that lacks a stage gets a strided layer in its place. */
static void find_maps(struct net *net, const struct backbone *backbone, struct flow maps[LEVELS])
{
    struct flow x = {net->model->inputs.items[0]->name, 3};
    int start = FIRST_STAGE;
    while (start > 0 && !backbone->stages[start].tensor)
        start--;
    for (int stage = start; stage < FIRST_STAGE + LEVELS; stage++) {
        const struct feature_map *map = &backbone->stages[stage];
        if (map->tensor)
            x = (struct flow){map->tensor->name, map->width};
        else if (stage > 0)
            x = hidden_layer(net, net_text(net, "stage%d", stage), x, 2);
        if (stage >= FIRST_STAGE)
            maps[stage - FIRST_STAGE] = x;
    }
}

static struct payload bins_bias_start(struct net *net)
{
    float *biases = region_alloc(&net->model->region, (size_t)4 * BINS, sizeof *biases);
    for (int i = 0; biases && i < 4 * BINS; i++)
        biases[i] = -BIN_FALLOFF * (float)(i % BINS);
    if (!biases && net_is_good(net))
        net->status = fail_memory(net->error);
    return (struct payload){PAYLOAD_MEMORY, biases};
}

/* Sets each level's bins and logits. */
static void add_layers(struct net *net, const struct backbone *backbone, int64_t classes,
                       struct flow *bins, struct flow *logits)
{
    struct flow maps[LEVELS], above = {0};
    find_maps(net, backbone, maps);
    for (int level = LEVELS - 1; level >= 0; level--) {
        net->scope = net_text(net, "detector.stride%d.", stride_of(level));
        struct flow x = normalized_layer(net, "lateral", maps[level], 1, 1);
        if (above.name)
            x = net_add(net, x, double_size(net, above));
        above = hidden_layer(net, "merge", x, 1);
        x = hidden_layer(net, "head", above, 1);
        bins[level] = convolve(net, "bins", x, (int64_t)4 * BINS, 1, 1, NORMAL(LAST_DEVIATION),
                               bins_bias_start(net));
        logits[level] = convolve(net, "classes", x, classes, 1, 1, NORMAL(LAST_DEVIATION),
                                 class_bias_start(classes, stride_of(level)));
    }
    net->scope = "detector.";
}

/* ---- Decoding ---- */

/* [batch, width, points] */
static const char *join_levels(struct net *net, const struct flow *levels)
{
    const char *rows[LEVELS + 1] = {0}, *shape = net_ints(net, SHAPE(0, levels[0].width, -1));
    for (int level = 0; level < LEVELS; level++)
        rows[level] = NODE(net, "Reshape", NULL, levels[level].name, shape);
    return net_node(net, "Concat", "axis=2", rows);
}

/* From the chances of the four sides' bins to the offset of a box's centre, and its size. */
static const char *add_box_matrix(struct net *net)
{
    float matrix[4][BINS][4] = {0};
    for (int side = 0; side < 4; side++) {
        for (int bin = 0; bin < BINS; bin++) {
            matrix[side][bin][side % 2] = (side < 2 ? -0.5f : 0.5f) * (float)bin;
            matrix[side][bin][2 + side % 2] = (float)bin;
        }
    }
    return net_constant(net, DTYPE_F32, SHAPE((int64_t)4 * BINS, 4), matrix);
}

/* Only the constants of the last Mul and Add depend on the size, and set_size() gives them. */
static void add_decoding(struct net *net, const struct flow *bins, const struct flow *logits)
{
    const char *x = NODE(net, "Transpose", "perm=[0,2,1]", join_levels(net, bins));
    x = NODE(net, "Reshape", NULL, x, net_ints(net, SHAPE(0, -1, 4, BINS)));
    x = NODE(net, "Softmax", "axis=3", x);
    x = NODE(net, "Reshape", NULL, x, net_ints(net, SHAPE(0, -1, (int64_t)4 * BINS)));
    x = NODE(net, "MatMul", NULL, x, add_box_matrix(net));
    x = NODE(net, "Transpose", "perm=[0,2,1]", x);
    x = NODE(net, "Mul", NULL, x, net_float(net, 1));
    x = NODE(net, "Add", NULL, x, net_float(net, 0));
    const char *scores = NODE(net, "Sigmoid", NULL, join_levels(net, logits));
    x = NODE(net, "Concat", "axis=1", x, scores);
    struct model *model = net->model;
    model->outputs.count = 0;
    net_output(net, (struct flow){x}, SHAPE(OPEN_DIM, 4 + logits[0].width, 1),
               &(struct open_dims){.names = {"batch"}});
    if (net_is_good(net))
        rename_tensor(net, model->outputs.items[0], "output0");
}

/* ---- The size ---- */

/* The Add that ends our decoding of boxes; NULL in a detector that we did not build. */
static struct model_node *last_addition(const struct model *model)
{
    struct model_node *last = model_node_input(model->outputs.items[0]->producer, 0)->producer;
    const struct model_node *node = last;
    static const char *const ending[] = {"Add", "Mul", "Transpose", "MatMul"};
    for (size_t i = 0; i < COUNT_OF(ending); i++) {
        if (!model_node_is(node, ending[i]) || !model_node_input(node, i < 2))
            return NULL;
        node = node->inputs[0] ? node->inputs[0]->producer : NULL;
    }
    return last;
}

static ebb_status check_strides(const struct model *model, struct size size, ebb_error *error)
{
    struct detector detector;
    struct model_tensor *maps[LEVELS];
    struct shape shapes[LEVELS];
    bool fits = model_find_detector(model, &detector) && detector.level_count == LEVELS;
    for (int level = 0; fits && level < LEVELS; level++)
        maps[level] = detector.bins[level]->outputs[0];
    ebb_status status = fits ? shapes_at_size(model, 0, 0, maps, LEVELS, shapes, error) : EBB_OK;
    if (status == EBB_INVALID)
        error_append(error, ". This backbone cannot carry a detector of %d x %d", size.width,
                     size.height);
    TRY(status);
    for (int level = 0; fits && level < LEVELS; level++)
        fits = shapes[level].dims[2] * stride_of(level) == size.height &&
               shapes[level].dims[3] * stride_of(level) == size.width;
    return fits ? EBB_OK
                : fail(error, EBB_INVALID,
                       "%s cannot carry a detector: at %d x %d its maps do not have strides of 8, "
                       "16 and 32",
                       model->source, size.width, size.height);
}

/* Both are [4, points]. They have all four rows, since some runtimes broadcast badly. */
static void fill_grid(struct size size, int64_t points, float *strides, float *centres)
{
    int64_t point = 0;
    for (int level = 0; level < LEVELS; level++) {
        int stride = stride_of(level);
        for (int y = stride / 2; y < size.height; y += stride) {
            for (int x = stride / 2; x < size.width; x += stride, point++) {
                centres[point] = (float)x;
                centres[points + point] = (float)y;
                for (int row = 0; row < 4; row++)
                    strides[row * points + point] = (float)stride;
            }
        }
    }
}

static ebb_status set_size(struct model *model, struct size size, ebb_error *error)
{
    struct model_tensor *input = model->inputs.items[0], *output = model->outputs.items[0];
    input->shape.dims[2] = size.height;
    input->shape.dims[3] = size.width;
    FOR_EACH (tensor, &model->tensors)
        if (!model_tensor_is_stored(*tensor))
            (*tensor)->declaration = NULL;
    TRY(check_strides(model, size, error));
    int64_t points = 0;
    for (int level = 0; level < LEVELS; level++)
        points += (int64_t)(size.width / stride_of(level)) * (size.height / stride_of(level));
    output->shape.dims[2] = points;

    float *strides = calloc(8 * (size_t)points, sizeof *strides);
    if (!strides)
        return fail_memory(error);
    fill_grid(size, points, strides, strides + 4 * points);
    struct model_node *addition = last_addition(model), *product = addition->inputs[0]->producer;
    struct shape shape = SHAPE(1, 4, points);
    product->inputs[1] =
        model_add_unique_constant(model, "detector.strides", DTYPE_F32, shape, strides);
    addition->inputs[1] = model_add_unique_constant(model, "detector.centres", DTYPE_F32, shape,
                                                    strides + 4 * points);
    free(strides);
    const char *text = region_format(&model->region, "[%d, %d]", size.height, size.width);
    if (!product->inputs[1] || !addition->inputs[1] || !text ||
        !model_set_metadata(model, "imgsz", text))
        return fail_memory(error);
    return model_keep_only(model, output, error);
}

ebb_status model_resize_detector(struct model *model, const char *image_size, ebb_error *error)
{
    if (!image_size || !model_is_detector(model) || !last_addition(model))
        return EBB_OK;
    struct size size;
    TRY(parse_size(image_size, &size, error));
    const int64_t *dims = model->inputs.items[0]->shape.dims;
    return dims[2] == size.height && dims[3] == size.width ? EBB_OK : set_size(model, size, error);
}

/* ---- The whole ---- */

static ebb_status add_nodes(struct model *model, const struct backbone *backbone,
                            const struct detector_request *request, ebb_error *error)
{
    struct normalization expected;
    TRY(find_normalization(model, backbone->is_channels_last, request->normalize, &expected,
                           error));
    struct net net = {.model = model, .scope = "detector.", .error = error};
    struct flow bins[LEVELS], logits[LEVELS];
    size_t old_count = model->stored.count;
    add_input(&net, backbone->is_channels_last, &expected);
    if (net_is_good(&net)) {
        add_layers(&net, backbone, request->classes, bins, logits);
        add_decoding(&net, bins, logits);
    }
    region_free(&net.scratch);
    for (size_t i = old_count; i < model->stored.count; i++) {
        struct model_tensor *tensor = model->stored.items[i];
        tensor->is_new_head = tensor->role == ROLE_PARAMETER;
        tensor->reason = tensor->is_new_head ? "the new head" : tensor->reason;
    }
    return net.status;
}

static ebb_status build(struct model *model, const struct detector_request *request,
                        ebb_error *error)
{
    struct size size;
    struct backbone backbone;
    TRY(parse_size(request->image_size, &size, error));
    TRY(backbone_find(model, &backbone, error));
    TRY(backbone_check_whole(model, &backbone, error));
    TRY(model_keep_only(model, backbone.stages[backbone.deepest].tensor, error));
    TRY(add_nodes(model, &backbone, request, error));
    TRY(set_size(model, size, error));
    model->targets = (struct targets){0};
    model->lacks_head = false;
    bool has_memory = model_set_metadata(model, PREPROCESSING_KEY, NULL) &&
                      model_set_metadata(model, "task", "detect") &&
                      model_set_metadata(model, "stride", "32") &&
                      model_set_metadata(model, "names", "{0: '0'}");
    return has_memory ? lower_mark_refused(model, error) : fail_memory(error);
}

ebb_status model_add_detector(struct model *model, const struct detector_request *request,
                              ebb_error *error)
{
    if (request->classes < 1 || request->classes > MAX_CLASSES)
        return fail(error, EBB_INVALID, "a detector takes 1 to %d classes, not %lld", MAX_CLASSES,
                    (long long)request->classes);
    FOR_EACH (tensor, &model->stored)
        if ((*tensor)->is_adapter)
            return fail(error, EBB_INVALID, "%s has an adapter: give it a detector's head first",
                        model->source);
    TRY(model_refuse_other_detector(model, error));
    struct detector detector;
    TRY(model_find_detector(model, &detector)
            ? detector_change_classes(model, &detector, request->classes, error)
            : build(model, request, error));
    model_set_metadata(model, EBB_CLASSES_KEY, NULL);
    return model_number_classes(model, request->classes) ? EBB_OK : fail_memory(error);
}
