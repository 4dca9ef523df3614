/* Lowers Dropout, Softmax and the norms. */
#include "ops/norm/norm.h"
#include "base/sizes.h"
#include "model/layers.h"
#include "model/lower/attention.h"
#include "ops/basic/basic.h"
#include "ops/nn/nn.h"
#include "ops/training/dropout.h"

#include <inttypes.h>
#include <math.h>

#define DEFAULT_EPSILON 1e-5f
#define MAX_LRN_SIZE 64

/* ---- Dropout ---- */

static bool dropout_is_on(struct lowering *lowering)
{
    if (!lowering->training)
        return false;
    struct value *mode = input_plain(lowering, 2);
    if (!mode)
        return lowering->model->opset < 12;
    mode = make_cast(lowering->graph, mode, DTYPE_I64);
    if (mode->kind != VALUE_CONSTANT || shape_elements(&mode->shape) != 1) {
        graph_fail(lowering->graph, EBB_INVALID, "training_mode must be one constant");
        return false;
    }
    return *(const int64_t *)mode->data != 0;
}

static void lower_dropout(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct lowered y = input_as_held(lowering, 0), mask = y;
    float ratio = 0;
    if (dropout_is_on(lowering)) {
        size_t count = 0;
        const float *given = input_constant_floats(lowering, 1, &count);
        ratio = given && count > 0 ? given[0] : attribute_float(lowering, "ratio", 0.5f);
    }
    /* A name is the same in every graph that is made of the model; a node's number is not. */
    const struct model_tensor *output = lowering->node->outputs[0];
    uint64_t stream =
        fingerprint_text(output ? output->name : lowering->node->name, lowering->trips);
    y.value = make_dropout(graph, y.value, ratio, stream);
    output_as_held(lowering, 0, &y);
    if (output_is_needed(lowering, 1)) {
        struct value *ones = make_broadcast(graph, graph_scalar(graph, 1), &mask.value->shape);
        mask.value = make_cast(graph, make_dropout(graph, ones, ratio, stream), DTYPE_BOOL);
        output_as_held(lowering, 1, &mask);
    }
}

/* ---- Over rows ---- */

/* Input 0 with the axes that an operator works over merged into the last. */
struct rows {
    struct value *value;
    struct lowered unmerged;
};

/* ONNX's axes [first, end) go last. The others stay in the order in which they are held. */
static struct rows rows_of_input(struct lowering *lowering, int first, int end)
{
    struct lowered x = input_as_held(lowering, 0);
    struct rows rows = {0};
    int kept = 0;
    for (int axis = 0; axis < x.value->shape.rank; axis++)
        if (x.order[axis] < first || x.order[axis] >= end)
            rows.unmerged.order[kept++] = x.order[axis];
    for (int axis = first; axis < MIN(end, x.value->shape.rank); axis++)
        rows.unmerged.order[kept + axis - first] = axis;
    rows.unmerged.value = lowered_in_order(lowering->graph, &x, rows.unmerged.order);
    struct shape merged = rows.unmerged.value->shape;
    merged.dims[kept] = shape_product(&merged, kept, merged.rank);
    merged.rank = kept + 1;
    rows.value = make_reshape(lowering->graph, rows.unmerged.value, &merged);
    return rows;
}

static struct lowered rows_restored(struct graph *graph, const struct rows *rows, struct value *y)
{
    struct lowered result = rows->unmerged;
    result.value = make_reshape(graph, y, &rows->unmerged.value->shape);
    return result;
}

/* Before opset 13 it covers all axes from `axis` on. The variant is 1 for the logarithm. */
static void lower_softmax(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    bool to_the_end = lowering->model->opset < 13;
    int rank = input_shape(lowering, 0).rank;
    int axis = resolve_axis(lowering, attribute_int(lowering, "axis", to_the_end ? 1 : -1), rank);
    if (graph_failed(graph))
        return;
    struct rows x = rows_of_input(lowering, axis, to_the_end ? rank : axis + 1);
    struct value *y =
        lowering->op->variant ? make_log_softmax(graph, x.value) : make_softmax(graph, x.value);
    struct lowered result = rows_restored(graph, &x, y);
    output_as_held(lowering, 0, &result);
}

/* Whether a scale or a bias, which may be NULL, is the same for every row of `x`. */
static bool is_per_row(const struct value *parameter, const struct shape *x, int axis)
{
    int leading = parameter ? parameter->shape.rank - (x->rank - axis) : 0;
    return leading <= 0 || shape_product(&parameter->shape, 0, leading) == 1;
}

/* Such a parameter as one whole row. */
static struct value *as_row(struct graph *graph, struct value *parameter, struct shape x, int axis)
{
    if (!parameter)
        return NULL;
    struct shape row = SHAPE(shape_product(&x, axis, x.rank));
    if (!shape_equal(&parameter->shape, &row) || axis < x.rank - 1) {
        for (int leading = 0; leading < axis; leading++)
            x.dims[leading] = 1;
        parameter = make_broadcast(graph, parameter, &x);
    }
    return make_reshape(graph, parameter, &row);
}

/* LayerNormalization's optional outputs. */
static void output_statistics(struct lowering *lowering, int axis, float epsilon)
{
    struct graph *graph = lowering->graph;
    struct value *x = input_plain(lowering, 0);
    unsigned axes = (1u << x->shape.rank) - (1u << axis);
    struct value *mean = make_mean(graph, x, axes);
    struct value *squares = make_unary(graph, FN_SQUARE, make_subtract(graph, x, mean));
    struct value *variance = make_mean(graph, squares, axes);
    variance = make_add(graph, variance, graph_scalar(graph, epsilon));
    output_plain(lowering, 1, mean);
    output_plain(lowering, 2,
                 make_unary(graph, FN_RECIPROCAL, make_unary(graph, FN_SQRT, variance)));
}

/* The variant is 1 for LayerNormalization, and 0 for RMSNormalization. */
static void lower_layer_norm(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct shape shape = input_shape(lowering, 0);
    int axis = resolve_axis(lowering, attribute_int(lowering, "axis", -1), shape.rank);
    float epsilon = attribute_float(lowering, "epsilon", DEFAULT_EPSILON);
    if (graph_failed(graph))
        return;
    struct rows x = rows_of_input(lowering, axis, shape.rank);
    struct value *scale = input_plain(lowering, 1), *bias = input_plain(lowering, 2);
    bool fused = is_per_row(scale, &shape, axis) && is_per_row(bias, &shape, axis);
    struct value *scale_row = fused ? as_row(graph, scale, shape, axis) : NULL;
    struct value *bias_row = fused ? as_row(graph, bias, shape, axis) : NULL;
    struct lowered result = rows_restored(
        graph, &x,
        make_layer_norm(graph, x.value, scale_row, bias_row, epsilon, lowering->op->variant));
    if (fused) {
        output_as_held(lowering, 0, &result);
    } else {
        struct value *y = make_multiply(graph, lowered_in_order(graph, &result, NULL), scale);
        output_plain(lowering, 0, bias ? make_add(graph, y, bias) : y);
    }
    if (output_is_named(lowering, 1) || output_is_named(lowering, 2))
        output_statistics(lowering, axis, epsilon);
}

/* A row of zeros stays zero. */
static void lower_lp_norm(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    int axis =
        resolve_axis(lowering, attribute_int(lowering, "axis", -1), input_shape(lowering, 0).rank);
    int64_t p = attribute_int(lowering, "p", 2);
    if (p != 1 && p != 2)
        graph_fail(graph, EBB_INVALID, "p is %" PRId64 ", and must be 1 or 2", p);
    if (graph_failed(graph))
        return;
    struct rows x = rows_of_input(lowering, axis, axis + 1);
    struct value *powers = make_unary(graph, p == 1 ? FN_ABS : FN_SQUARE, x.value);
    struct value *sum = make_sum(graph, powers, (1u << x.value->shape.rank) >> 1);
    struct value *is_zero = make_binary(graph, FN_EQUAL, sum, graph_scalar(graph, 0));
    sum = make_where(graph, is_zero, graph_scalar(graph, 1), sum);
    struct value *norm = p == 1 ? sum : make_unary(graph, FN_SQRT, sum);
    struct lowered result = rows_restored(graph, &x, make_divide(graph, x.value, norm));
    output_as_held(lowering, 0, &result);
}

/* ---- Over channels ---- */

/* Opset 18 gives a scale or a bias for each group, and opset 21 one for each channel. */
static struct value *for_each_channel(struct graph *graph, struct value *parameter, int64_t groups,
                                      int64_t channels)
{
    if (groups < 1 || groups >= channels || channels % groups != 0 ||
        !shape_equal(&parameter->shape, &SHAPE(groups)))
        return parameter;
    parameter = make_reshape(graph, parameter, &SHAPE(groups, 1));
    parameter = make_broadcast(graph, parameter, &SHAPE(groups, channels / groups));
    return make_reshape(graph, parameter, &SHAPE(channels));
}

/* The variant is 1 for GroupNormalization, and 0 for InstanceNormalization. */
static void lower_group_norm(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct value *x = input_channels_last(lowering, 0);
    int64_t channels = input_shape(lowering, 0).dims[1];
    int64_t groups = lowering->op->variant ? attribute_int(lowering, "num_groups", 0) : channels;
    float epsilon = attribute_float(lowering, "epsilon", DEFAULT_EPSILON);
    struct value *scale = for_each_channel(graph, input_plain(lowering, 1), groups, channels);
    struct value *bias = for_each_channel(graph, input_plain(lowering, 2), groups, channels);
    output_channels_last(lowering, 0, make_group_norm(graph, x, scale, bias, groups, epsilon));
}

static void lower_local_response_norm(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct value *x = input_channels_last(lowering, 0);
    int64_t size = attribute_int(lowering, "size", 0);
    if (size < 1 || size > MAX_LRN_SIZE || x->shape.rank < 2) {
        graph_fail(graph, EBB_INVALID, "needs channels, and a size from 1 to %d", MAX_LRN_SIZE);
        return;
    }
    int last = x->shape.rank - 1;
    struct lattice inside = {0};
    for (int axis = 0; axis <= last; axis++)
        inside.step[axis] = 1;
    inside.first[last] = (size - 1) / 2;
    struct shape padded = x->shape;
    padded.dims[last] += size - 1;
    struct value *squares = make_unary(graph, FN_SQUARE, x);
    squares = make_scale(graph, squares, attribute_float(lowering, "alpha", 1e-4f) / (float)size);
    squares = make_embed(graph, squares, &inside, &padded, graph_scalar(graph, 0));
    struct value *sum = graph_scalar(graph, attribute_float(lowering, "bias", 1));
    for (int64_t i = 0; i < size; i++)
        sum = make_add(graph, sum, make_slice(graph, squares, last, i, i + x->shape.dims[last]));
    struct value *beta = graph_scalar(graph, attribute_float(lowering, "beta", 0.75f));
    output_channels_last(lowering, 0,
                         make_divide(graph, x, make_binary(graph, FN_POWER, sum, beta)));
}

/* ---- Over the batch ---- */

/* The batch's mean (0) or variance (1), in operators that pass on a gradient of their own. */
static struct value *spelled_out_statistic(struct graph *graph, struct value *x, size_t i)
{
    int last = x->shape.rank - 1;
    struct value *statistic = make_mean(graph, x, (1u << last) - 1);
    if (i == 1)
        statistic =
            make_mean(graph, make_unary(graph, FN_SQUARE, make_subtract(graph, x, statistic)),
                      (1u << last) - 1);
    return make_reshape(graph, statistic, &SHAPE(x->shape.dims[last]));
}

/* Input 3 + i is a running statistic, and output 1 + i its next value. */
static void pass_on_statistic(struct lowering *lowering, size_t i, struct value *x,
                              struct value *of_batch, float correction)
{
    struct graph *graph = lowering->graph;
    struct value *old = input_plain(lowering, 3 + i);
    if (old->dtype != DTYPE_F32 || !shape_equal(&old->shape, &of_batch->shape))
        graph_fail(graph, EBB_INVALID, "a running statistic is %s %s, and must be floats of %s",
                   dtype_name(old->dtype), format_shape(&old->shape).text,
                   format_shape(&of_batch->shape).text);
    float momentum = attribute_float(lowering, "momentum", 0.9F);
    struct blend blend = {of_batch, momentum, 1 - momentum};
    if (output_is_needed(lowering, 1 + i) && !graph_failed(graph)) {
        struct blend visible = blend;
        visible.value = spelled_out_statistic(graph, x, i);
        output_plain(lowering, 1 + i, make_blended(graph, old, visible));
    }
    blend.share *= correction;
    blend_into_statistic(lowering, 3 + i, 1 + i, &blend);
}

/* The statistics are those of the first `length` indices of axis 0. */
static void lower_training_batch_norm(struct lowering *lowering, struct value *x, int64_t length,
                                      struct batch_norm norm)
{
    struct graph *graph = lowering->graph;
    struct value *real = make_slice(graph, x, 0, 0, length);
    struct value *parts[2] = {make_training_batch_norm(graph, real, &norm)};
    if (length < x->shape.dims[0])
        parts[1] =
            make_frozen_batch_norm(graph, make_slice(graph, x, 0, length, x->shape.dims[0]), &norm);
    output_channels_last(lowering, 0, make_concat(graph, parts, parts[1] ? 2 : 1, 0));

    /* The stored variance is the unbiased one, as in PyTorch. ONNX's output is the biased one. */
    double rows = (double)shape_product(&real->shape, 0, real->shape.rank - 1);
    pass_on_statistic(lowering, 0, real, norm.mean, 1);
    pass_on_statistic(lowering, 1, real, norm.variance, (float)(rows / (rows - 1)));
}

static void lower_batch_norm(struct lowering *lowering)
{
    struct value *x = input_channels_last(lowering, 0);
    struct batch_norm norm = {.epsilon = attribute_float(lowering, "epsilon", 1e-5F)};
    norm.scale = input_plain(lowering, 1);
    norm.bias = input_plain(lowering, 2);
    norm.mean = input_plain(lowering, 3);
    norm.variance = input_plain(lowering, 4);
    bool exported_training = lowering->model->opset >= 14
                                 ? attribute_int(lowering, "training_mode", 0) != 0
                                 : lowering->node->output_count > 1;
    /* MXNet writes spatial=0 beside the usual parameters, one for each channel. */
    if (!attribute_int(lowering, "spatial", 1) && norm.scale->shape.rank > 1)
        graph_fail(lowering->graph, EBB_INVALID, "spatial=0 is not supported");
    bool uses_batch = exported_training && lowering->training &&
                      norm_follows_batch(lowering->model, lowering->node) && x->shape.rank > 1;
    int64_t length = uses_batch ? real_length(lowering, x) : 0;
    int64_t rows = length * shape_product(&x->shape, 1, x->shape.rank - 1);
    if (rows > 1) {
        lower_training_batch_norm(lowering, x, length, norm);
        return;
    }
    /* One value would come out as the bias whatever it was, and has no variance to remember. */
    if (rows == 1)
        note_lone_value(lowering);
    output_channels_last(lowering, 0, make_frozen_batch_norm(lowering->graph, x, &norm));
    output_plain(lowering, 1, norm.mean);
    output_plain(lowering, 2, norm.variance);
}

const struct onnx_op onnx_norm_ops[] = {
    {"BatchNormalization", lower_batch_norm, 5, .optional_outputs = 4,
     .attributes = "epsilon momentum spatial<9 training_mode>=14"},
    {"Dropout", lower_dropout, 1, .optional_inputs = 2, .optional_outputs = 1,
     .attributes = "ratio<12 seed>=12"},
    {"Softmax", lower_softmax, 1, 0, .attributes = "axis"},
    {"LogSoftmax", lower_softmax, 1, 1, .attributes = "axis"},
    {"RMSNormalization", lower_layer_norm, 2, 0, .attributes = "axis epsilon stash_type"},
    {"LayerNormalization", lower_layer_norm, 2, 1, .optional_inputs = 1, .optional_outputs = 2,
     .attributes = "axis epsilon stash_type"},
    {"LpNormalization", lower_lp_norm, 1, .attributes = "axis p"},
    {"InstanceNormalization", lower_group_norm, 3, 0, .attributes = "epsilon"},
    {"GroupNormalization", lower_group_norm, 3, 1,
     .attributes = "epsilon num_groups stash_type>=21"},
    {"LRN", lower_local_response_norm, 1, .attributes = "alpha beta bias size"},
    {"Attention", lower_attention, 3, .optional_inputs = 4, .optional_outputs = 3,
     .attributes = "is_causal kv_num_heads left_window_size>=25 q_num_heads qk_matmul_output_mode "
                   "right_window_size>=25 scale softcap softmax_precision"},
    {"RotaryEmbedding", lower_rotary_embedding, 3, .optional_inputs = 1,
     .attributes = "interleaved num_heads rotary_embedding_dim"},
    {0},
};
