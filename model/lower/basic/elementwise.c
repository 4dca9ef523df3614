/* ONNX's elementwise operators. Each works in the order that its largest input is held in. */
#include "model/lower/batch.h"
#include "model/lower/choice.h"
#include "ops/basic/basic.h"

#include <inttypes.h>
#include <math.h>

/* How far back the type of an integer is looked for, so that a search from each node is linear. */
#define MAX_TYPE_HOPS 256

/* ---- Narrow integers, which are computed as I64 ---- */

/* The type that the file gives an integer: that of the input, constant or cast it comes from. */
static enum dtype integer_type_of(const struct model_tensor *tensor)
{
    for (int hops = 0; tensor && hops < MAX_TYPE_HOPS; hops++) {
        const struct model_node *node = tensor->producer;
        if (!node)
            return tensor->dtype;
        if (model_node_is(node, "Cast"))
            return (enum dtype)model_node_integer(node, "to", DTYPE_I64);
        if (tensor != node->outputs[0] ||
            model_node_is_among(node, "ArgMax ArgMin ConstantOfShape If Loop NonZero Shape Size"))
            break;
        tensor = model_node_input(
            node, model_node_is(node, "OneHot") ? 2 : model_node_is_among(node, "CastLike Where"));
    }
    return DTYPE_I64;
}

/* The node's result, wrapped around as an unsigned type, or one of 8 or 16 bits, does. */
static struct value *wrapped(struct lowering *lowering, struct value *result)
{
    if (result->dtype != DTYPE_I64)
        return result;
    enum dtype dtype = integer_type_of(lowering->node->outputs[0]);
    bool wraps = dtype == DTYPE_U8 || dtype == DTYPE_I8 || dtype == DTYPE_U16 ||
                 dtype == DTYPE_I16 || dtype == DTYPE_U32;
    return wraps ? make_cast(lowering->graph, make_cast(lowering->graph, result, dtype), DTYPE_I64)
                 : result;
}

/* ---- Operands ---- */

/* The node's inputs, lined up in one layout. */
struct operands {
    struct layout layout;
    struct value **values;
};

/* False after failing the graph. */
static bool line_up(struct lowering *lowering, size_t count, struct operands *operands)
{
    struct lowered *held = lowering_scratch(lowering, count, sizeof *held);
    operands->values = lowering_scratch(lowering, count, sizeof *operands->values);
    if (!held || !operands->values)
        return false;
    for (size_t i = 0; i < count; i++) {
        held[i] = batch_carry_to_input(lowering, i, true);
        if (!held[i].value)
            held[i].value = graph_fail(lowering->graph, EBB_INVALID, "input %zu is missing", i + 1);
    }
    operands->layout = common_layout(held, count);
    for (size_t i = 0; i < count; i++)
        operands->values[i] = value_in_layout(lowering, &held[i], &operands->layout);
    return !graph_failed(lowering->graph);
}

/* ---- Of one operand ---- */

static void apply(struct lowering *lowering, enum function function, float alpha, float beta)
{
    struct lowered x = input_as_held(lowering, 0);
    x.value = wrapped(lowering, make_activation(lowering->graph, function, x.value, alpha, beta));
    output_as_held(lowering, 0, &x);
}

static void lower_unary(struct lowering *lowering)
{
    apply(lowering, lowering->op->variant, 0, 0);
}

static void lower_identity(struct lowering *lowering)
{
    struct lowered x = input_as_held(lowering, 0);
    output_as_held(lowering, 0, &x);
}

static void lower_leaky_relu(struct lowering *lowering)
{
    apply(lowering, FN_LEAKY_RELU, attribute_float(lowering, "alpha", 0.01f), 0);
}

static void lower_hard_sigmoid(struct lowering *lowering)
{
    apply(lowering, FN_HARD_SIGMOID, attribute_float(lowering, "alpha", 0.2f),
          attribute_float(lowering, "beta", 0.5f));
}

static void lower_selu(struct lowering *lowering)
{
    apply(lowering, FN_SELU, attribute_float(lowering, "alpha", 1.67326319f),
          attribute_float(lowering, "gamma", 1.05070102f));
}

/* Elu, Celu and Swish. */
static void lower_with_alpha(struct lowering *lowering)
{
    apply(lowering, lowering->op->variant, attribute_float(lowering, "alpha", 1), 1);
}

/* ONNX has no such operator, but tf2onnx writes one for Keras's gelu. */
static void lower_erfc(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct lowered x = input_as_held(lowering, 0);
    x.value = make_subtract(graph, graph_scalar(graph, 1), make_unary(graph, FN_ERF, x.value));
    output_as_held(lowering, 0, &x);
}

static void lower_gelu(struct lowering *lowering)
{
    bool approximate = ATTRIBUTE_CHOICE(lowering, "approximate", "none", "tanh");
    apply(lowering, approximate ? FN_GELU_TANH : FN_GELU, 0, 0);
}

static bool is_known_float(const struct value *value)
{
    return value->kind == VALUE_CONSTANT && value->dtype == DTYPE_F32 &&
           shape_elements(&value->shape) == 1;
}

/* Bounds are scalars, or NULL for none. */
static struct value *clip(struct graph *graph, struct value *x, struct value *low,
                          struct value *high)
{
    if (x->dtype == DTYPE_F32 && (!low || is_known_float(low)) && (!high || is_known_float(high)))
        return make_clamp(graph, x, low ? *(const float *)low->data : -INFINITY,
                          high ? *(const float *)high->data : INFINITY);
    if (low)
        x = make_binary(graph, FN_MAX, x, make_reshape(graph, low, &(struct shape){0}));
    return high ? make_binary(graph, FN_MIN, x, make_reshape(graph, high, &(struct shape){0})) : x;
}

static void lower_relu(struct lowering *lowering)
{
    struct lowered x = input_as_held(lowering, 0);
    struct value *zero = make_integer(lowering->graph, x.value->dtype, 0);
    x.value = clip(lowering->graph, x.value, zero, NULL);
    output_as_held(lowering, 0, &x);
}

static struct value *clip_bound(struct lowering *lowering, size_t index, const char *name)
{
    if (model_attribute(lowering->node, name))
        return graph_scalar(lowering->graph, attribute_float(lowering, name, 0));
    return input_plain(lowering, index);
}

static void lower_clip(struct lowering *lowering)
{
    struct lowered x = input_as_held(lowering, 0);
    struct value *low = clip_bound(lowering, 1, "min"), *high = clip_bound(lowering, 2, "max");
    x.value = clip(lowering->graph, x.value, low, high);
    output_as_held(lowering, 0, &x);
}

static void lower_is_inf(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct lowered x = input_as_held(lowering, 0);
    bool positive = attribute_int(lowering, "detect_positive", 1);
    bool negative = attribute_int(lowering, "detect_negative", 1);
    if (positive && negative)
        x.value = make_unary(graph, FN_ABS, x.value);
    float sought = positive ? INFINITY : negative ? -INFINITY : NAN; /* which nothing equals */
    x.value = make_binary(graph, FN_EQUAL, x.value, graph_scalar(graph, sought));
    output_as_held(lowering, 0, &x);
}

/* Every float is computed as F32, so only integers are narrowed on the way. */
static void cast_to(struct lowering *lowering, enum dtype dtype)
{
    struct lowered x = input_as_held(lowering, 0);
    if (!dtype_is_float(dtype) && dtype_bytes(dtype) < sizeof(int64_t))
        x.value = make_cast(lowering->graph, x.value, dtype);
    x.value = make_cast(lowering->graph, x.value, dtype_computed(dtype));
    output_as_held(lowering, 0, &x);
}

static void lower_cast(struct lowering *lowering)
{
    int64_t to = attribute_int(lowering, "to", DTYPE_NONE);
    if (to < 0 || to > DTYPE_BF16 || dtype_bytes((enum dtype)to) == 0)
        graph_fail(lowering->graph, EBB_INVALID, "ONNX's type %" PRId64 " is not supported", to);
    else
        cast_to(lowering, (enum dtype)to);
}

static void lower_cast_like(struct lowering *lowering)
{
    struct lowered x = input_as_held(lowering, 0);
    enum dtype dtype = input_as_held(lowering, 1).value->dtype;
    x.value = wrapped(lowering, make_cast(lowering->graph, x.value, dtype));
    output_as_held(lowering, 0, &x);
}

/* ---- Of several operands ---- */

/* Combines the inputs from left to right. */
static void combine(struct lowering *lowering, enum function function, size_t count, float scale)
{
    struct operands in;
    if (!line_up(lowering, count, &in))
        return;
    struct value *y = in.values[0];
    for (size_t i = 1; i < count; i++)
        y = make_binary(lowering->graph, function, y, in.values[i]);
    y = wrapped(lowering, make_scale(lowering->graph, y, scale));
    output_in_layout(lowering, 0, &in.layout, y);
}

static void lower_binary(struct lowering *lowering)
{
    combine(lowering, lowering->op->variant, 2, 1);
}

static void lower_add_or_subtract(struct lowering *lowering)
{
    struct operands in;
    if (!line_up(lowering, 2, &in))
        return;
    struct value *y = wrapped(
        lowering, make_binary(lowering->graph, lowering->op->variant, in.values[0], in.values[1]));
    output_in_layout(lowering, 0, &in.layout, pass_straight_through(lowering, &in.layout, y));
}

static void lower_variadic(struct lowering *lowering)
{
    combine(lowering, lowering->op->variant, lowering->node->input_count, 1);
}

static void lower_mean(struct lowering *lowering)
{
    size_t count = lowering->node->input_count;
    combine(lowering, FN_ADD, count, 1 / (float)count);
}

static void lower_mod(struct lowering *lowering)
{
    combine(lowering, attribute_int(lowering, "fmod", 0) ? FN_REMAINDER : FN_MODULO, 2, 1);
}

static void lower_swapped(struct lowering *lowering)
{
    struct operands in;
    if (line_up(lowering, 2, &in))
        output_in_layout(
            lowering, 0, &in.layout,
            make_binary(lowering->graph, lowering->op->variant, in.values[1], in.values[0]));
}

/* The usual exponents have kernels that vectorise, which powf does not. */
static struct value *float_power(struct graph *graph, struct value *base, struct value *exponent)
{
    bool is_fixed = is_known_float(exponent) && exponent->shape.rank <= base->shape.rank;
    float power = is_fixed ? *(const float *)exponent->data : NAN;
    if (power == 1)
        return base;
    if (power == 2 || power == 3)
        return make_unary(graph, power == 2 ? FN_SQUARE : FN_CUBE, base);
    if (power == 0.5f)
        return make_unary(graph, FN_SQRT, base);
    if (power == -1 || power == -0.5f)
        return make_unary(graph, FN_RECIPROCAL,
                          power == -1 ? base : make_unary(graph, FN_SQRT, base));
    return make_binary(graph, FN_POWER, base, exponent);
}

static void lower_pow(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct operands in;
    if (!line_up(lowering, 2, &in))
        return;
    struct value *base = in.values[0], *exponent = in.values[1], *y;
    if (base->dtype == DTYPE_I64 && exponent->dtype == DTYPE_I64) {
        y = make_binary(graph, FN_POWER, base, exponent);
    } else {
        exponent = make_cast(graph, exponent, DTYPE_F32);
        y = float_power(graph, make_cast(graph, base, DTYPE_F32), exponent);
    }
    output_in_layout(lowering, 0, &in.layout, make_cast(graph, y, base->dtype));
}

static void lower_prelu(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct operands in;
    if (!line_up(lowering, 2, &in))
        return;
    struct value *x = in.values[0], *sloped = make_multiply(graph, x, in.values[1]);
    struct value *positive = make_binary(graph, FN_LESS, make_integer(graph, x->dtype, 0), x);
    output_in_layout(lowering, 0, &in.layout, make_where(graph, positive, x, sloped));
}

static void lower_where(struct lowering *lowering)
{
    struct operands in;
    if (line_up(lowering, 3, &in))
        output_in_layout(lowering, 0, &in.layout,
                         make_where(lowering->graph, in.values[0], in.values[1], in.values[2]));
}

const struct onnx_op onnx_elementwise_ops[] = {
    {"Abs", lower_unary, 1, FN_ABS},
    {"Add", lower_add_or_subtract, 2, FN_ADD},
    {"And", lower_binary, 2, FN_AND},
    {"BitwiseAnd", lower_binary, 2, FN_AND},
    {"BitwiseNot", lower_unary, 1, FN_NOT},
    {"BitwiseOr", lower_binary, 2, FN_OR},
    {"BitwiseXor", lower_binary, 2, FN_XOR},
    {"Cast", lower_cast, 1, .attributes = "round_mode>=24 saturate>=19 to"},
    {"CastLike", lower_cast_like, 2, .attributes = "round_mode>=24 saturate>=19"},
    {"Ceil", lower_unary, 1, FN_CEIL},
    {"Celu", lower_with_alpha, 1, FN_CELU, .attributes = "alpha"},
    {"Clip", lower_clip, 1, .optional_inputs = 2, .attributes = "max<11 min<11"},
    {"Cos", lower_unary, 1, FN_COS},
    {"Div", lower_binary, 2, FN_DIVIDE},
    {"Elu", lower_with_alpha, 1, FN_SELU, .attributes = "alpha"},
    {"Equal", lower_binary, 2, FN_EQUAL},
    {"Erf", lower_unary, 1, FN_ERF},
    {"Erfc", lower_erfc, 1},
    {"Exp", lower_unary, 1, FN_EXP},
    {"Floor", lower_unary, 1, FN_FLOOR},
    {"Gelu", lower_gelu, 1, .attributes = "approximate"},
    {"Greater", lower_swapped, 2, FN_LESS},
    {"GreaterOrEqual", lower_swapped, 2, FN_LESS_OR_EQUAL},
    {"HardSigmoid", lower_hard_sigmoid, 1, .attributes = "alpha beta"},
    {"HardSwish", lower_unary, 1, FN_HARD_SWISH},
    {"Identity", lower_identity, 1},
    {"IsInf", lower_is_inf, 1, .attributes = "detect_negative detect_positive"},
    {"IsNaN", lower_unary, 1, FN_IS_NAN},
    {"LeakyRelu", lower_leaky_relu, 1, .attributes = "alpha"},
    {"Less", lower_binary, 2, FN_LESS},
    {"LessOrEqual", lower_binary, 2, FN_LESS_OR_EQUAL},
    {"Log", lower_unary, 1, FN_LOG},
    {"Max", lower_variadic, 1, FN_MAX, .optional_inputs = ANY_NUMBER},
    {"Mean", lower_mean, 1, .optional_inputs = ANY_NUMBER},
    {"Min", lower_variadic, 1, FN_MIN, .optional_inputs = ANY_NUMBER},
    {"Mish", lower_unary, 1, FN_MISH},
    {"Mod", lower_mod, 2, .attributes = "fmod"},
    {"Mul", lower_binary, 2, FN_MULTIPLY},
    {"Neg", lower_unary, 1, FN_NEGATE},
    {"Not", lower_unary, 1, FN_NOT},
    {"Or", lower_binary, 2, FN_OR},
    {"Pow", lower_pow, 2},
    {"PRelu", lower_prelu, 2, .first_opset = 7},
    {"Reciprocal", lower_unary, 1, FN_RECIPROCAL},
    {"Relu", lower_relu, 1},
    {"Round", lower_unary, 1, FN_ROUND},
    {"Selu", lower_selu, 1, .attributes = "alpha gamma"},
    {"Sigmoid", lower_unary, 1, FN_SIGMOID},
    {"Sign", lower_unary, 1, FN_SIGN},
    {"Sin", lower_unary, 1, FN_SIN},
    {"Softplus", lower_unary, 1, FN_SOFTPLUS},
    {"Softsign", lower_unary, 1, FN_SOFTSIGN},
    {"Sqrt", lower_unary, 1, FN_SQRT},
    {"Sub", lower_add_or_subtract, 2, FN_SUBTRACT},
    {"Sum", lower_variadic, 1, FN_ADD, .optional_inputs = ANY_NUMBER},
    {"Swish", lower_with_alpha, 1, FN_SWISH, .attributes = "alpha"},
    {"Tanh", lower_unary, 1, FN_TANH},
    {"Where", lower_where, 3},
    {"Xor", lower_binary, 2, FN_XOR},
    {0},
};
