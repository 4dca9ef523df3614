/* ONNX's reductions, and its other operators that run along an axis. */
#include "base/sizes.h"
#include "model/lower/basic/shapes.h"
#include "ops/basic/basic.h"

#include <float.h>

/* Beside those of enum reduction. */
enum { REDUCE_L1 = REDUCE_COUNT, REDUCE_L2, REDUCE_SQUARES, REDUCE_LOG_SUM, REDUCE_LOG_SUM_EXP };

/* The slope of the root is infinite at 0. A norm's gradient there is 0, as in PyTorch. */
static struct value *norm_from_squares(struct graph *graph, struct value *sum)
{
    struct value *zero = graph_scalar(graph, 0), *is_zero = make_binary(graph, FN_EQUAL, sum, zero);
    return make_unary(graph, FN_SQRT, make_where(graph, is_zero, zero, sum));
}

static struct value *log_sum_exp(struct graph *graph, struct value *x, unsigned axes)
{
    struct value *top = make_reduce(graph, REDUCE_MAX, x, axes);
    top = make_clamp(graph, top, -FLT_MAX, FLT_MAX);
    struct value *terms = make_unary(graph, FN_EXP, make_subtract(graph, x, top));
    return make_add(graph, top, make_unary(graph, FN_LOG, make_sum(graph, terms, axes)));
}

static struct value *integer_mean(struct graph *graph, struct value *x, unsigned axes)
{
    struct value *sum = make_sum(graph, x, axes);
    int64_t count = shape_elements(&x->shape) / MAX(shape_elements(&sum->shape), 1);
    return make_divide(graph, sum, make_integer(graph, DTYPE_I64, count));
}

static struct value *reduce(struct graph *graph, int kind, struct value *x, unsigned axes)
{
    if (x->dtype == DTYPE_BOOL && kind == REDUCE_MAX) /* of nothing, that is false */
        return reduce(graph, REDUCE_SUM, x, axes);
    if (x->dtype == DTYPE_BOOL)
        x = make_cast(graph, x, DTYPE_I64);
    if (kind == REDUCE_L2 || kind == REDUCE_LOG_SUM || kind == REDUCE_LOG_SUM_EXP)
        x = make_cast(graph, x, DTYPE_F32);
    switch (kind) {
    case REDUCE_L1:
        return make_sum(graph, make_unary(graph, FN_ABS, x), axes);
    case REDUCE_L2:
        return norm_from_squares(graph, reduce(graph, REDUCE_SQUARES, x, axes));
    case REDUCE_SQUARES:
        return make_sum(graph, make_unary(graph, FN_SQUARE, x), axes);
    case REDUCE_LOG_SUM:
        return make_unary(graph, FN_LOG, make_sum(graph, x, axes));
    case REDUCE_LOG_SUM_EXP:
        return log_sum_exp(graph, x, axes);
    case REDUCE_MEAN:
        return x->dtype == DTYPE_I64 ? integer_mean(graph, x, axes) : make_mean(graph, x, axes);
    default:
        return make_reduce(graph, kind, x, axes);
    }
}

/* Gives the result, without the reduced axes unless the node keeps them. */
static void output_reduced(struct lowering *lowering, struct lowered result, unsigned axes)
{
    if (!attribute_int(lowering, "keepdims", 1)) {
        struct shape kept = lowered_shape(&result), shape = shape_without_axes(&kept, axes);
        result = lowered_reshape(lowering, &result, &shape);
    }
    output_as_held(lowering, 0, &result);
}

static void lower_reduce(struct lowering *lowering)
{
    struct lowered x = input_as_held(lowering, 0);
    int rank = x.value->shape.rank;
    size_t count;
    const int64_t *list = input_or_attribute_ints(lowering, 1, "axes", &count);
    unsigned axes = resolve_axes(lowering, list, count, rank), held_axes = 0;
    if (count == 0 && !attribute_int(lowering, "noop_with_empty_axes", 0))
        axes = (1u << rank) - 1;
    for (int position = 0; position < rank; position++)
        held_axes |= (axes >> x.order[position] & 1) << position;

    struct value *y = reduce(lowering->graph, lowering->op->variant, x.value, held_axes);
    x.value = make_cast(lowering->graph, y, x.value->dtype);
    output_reduced(lowering, x, axes);
}

/* The least, or the greatest, of the indices that hold the extreme. Both steps can be sliced. */
static void lower_arg_extreme(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct lowered x = input_as_held(lowering, 0);
    struct layout layout = common_layout(&x, 1);
    int axis = resolve_axis(lowering, attribute_int(lowering, "axis", 0), layout.rank);
    int position = layout_position(&layout, axis);
    bool takes_last = attribute_int(lowering, "select_last_index", 0);
    int64_t length = x.value->shape.dims[position];
    if (length == 0)
        graph_fail(graph, EBB_INVALID, "axis %d is empty", axis);

    struct value *v = x.value->dtype == DTYPE_BOOL ? make_cast(graph, x.value, DTYPE_I64) : x.value;
    struct value *extreme = make_reduce(graph, lowering->op->variant, v, 1u << position);
    struct value *found = make_binary(graph, FN_EQUAL, v, extreme);
    if (v->dtype == DTYPE_F32)
        found = make_binary(graph, FN_OR, found, make_unary(graph, FN_IS_NAN, v));
    struct value *indices = make_indices(graph, layout.rank, position, length);
    struct value *other = make_integer(graph, DTYPE_I64, takes_last ? -1 : length);
    x.value = make_reduce(graph, takes_last ? REDUCE_MAX : REDUCE_MIN,
                          make_where(graph, found, indices, other), 1u << position);
    output_reduced(lowering, x, 1u << axis);
}

static void lower_cumsum(struct lowering *lowering)
{
    struct lowered x = input_as_held(lowering, 0);
    struct layout layout = common_layout(&x, 1);
    size_t count;
    const int64_t *axis = input_constant_ints(lowering, 1, &count);
    if (count != 1) {
        graph_fail(lowering->graph, EBB_INVALID, "it takes one axis, and has %zu", count);
        return;
    }
    int position = layout_position(&layout, resolve_axis(lowering, *axis, layout.rank));
    x.value =
        make_running_sum(lowering->graph, x.value, position, attribute_int(lowering, "reverse", 0),
                         attribute_int(lowering, "exclusive", 0));
    output_as_held(lowering, 0, &x);
}

const struct onnx_op onnx_reduction_ops[] = {
    {"ArgMax", lower_arg_extreme, 1, REDUCE_MAX,
     .attributes = "axis keepdims select_last_index>=12"},
    {"ArgMin", lower_arg_extreme, 1, REDUCE_MIN,
     .attributes = "axis keepdims select_last_index>=12"},
    {"CumSum", lower_cumsum, 2, .attributes = "exclusive reverse"},
    {"ReduceL1", lower_reduce, 1, REDUCE_L1, .optional_inputs = 1,
     .attributes = "axes<18 keepdims noop_with_empty_axes>=18"},
    {"ReduceL2", lower_reduce, 1, REDUCE_L2, .optional_inputs = 1,
     .attributes = "axes<18 keepdims noop_with_empty_axes>=18"},
    {"ReduceLogSum", lower_reduce, 1, REDUCE_LOG_SUM, .optional_inputs = 1,
     .attributes = "axes<18 keepdims noop_with_empty_axes>=18"},
    {"ReduceLogSumExp", lower_reduce, 1, REDUCE_LOG_SUM_EXP, .optional_inputs = 1,
     .attributes = "axes<18 keepdims noop_with_empty_axes>=18"},
    {"ReduceMax", lower_reduce, 1, REDUCE_MAX, .optional_inputs = 1,
     .attributes = "axes<18 keepdims noop_with_empty_axes>=18"},
    {"ReduceMean", lower_reduce, 1, REDUCE_MEAN, .optional_inputs = 1,
     .attributes = "axes<18 keepdims noop_with_empty_axes>=18"},
    {"ReduceMin", lower_reduce, 1, REDUCE_MIN, .optional_inputs = 1,
     .attributes = "axes<18 keepdims noop_with_empty_axes>=18"},
    {"ReduceProd", lower_reduce, 1, REDUCE_PRODUCT, .optional_inputs = 1,
     .attributes = "axes<18 keepdims noop_with_empty_axes>=18"},
    {"ReduceSum", lower_reduce, 1, REDUCE_SUM, .optional_inputs = 1,
     .attributes = "axes<13 keepdims noop_with_empty_axes>=13"},
    {"ReduceSumSquare", lower_reduce, 1, REDUCE_SQUARES, .optional_inputs = 1,
     .attributes = "axes<18 keepdims noop_with_empty_axes>=18"},
    {0},
};
