/* Every elementwise function: its formula for each type, beside its derivative. */
#include "ops/basic/functions.h"

#include "base/vector_math.h"
#include "ops/simd.h"

/* Defines a kernel. `load` declares the variables of `formula` from element i of the operands. */
#define KERNEL(name, result_type, load, formula)                                                   \
    SIMD_INLINE void name(void *context, size_t item, int worker)                                  \
    {                                                                                              \
        const struct span span = *(const struct span *)context;                                    \
        const float alpha = span.alpha, beta = span.beta;                                          \
        (void)item, (void)worker, (void)alpha, (void)beta;                                         \
        _Pragma("omp simd") for (int64_t i = 0; i < span.count; i++)                               \
        {                                                                                          \
            load;                                                                                  \
            ((result_type *)span.result)[i] = (result_type)(formula);                              \
        }                                                                                          \
    }                                                                                              \
    SIMD_VARIANTS(name)

#define LOAD(type, variable, operand)                                                              \
    const type variable = ((const type *)span.operands[operand])[i]

#define UNARY(name, type, formula) KERNEL(name, type, LOAD(type, x, 0), formula)
#define BINARY(name, type, formula) KERNEL(name, type, LOAD(type, a, 0); LOAD(type, b, 1), formula)
#define COMPARISON(name, type, formula)                                                            \
    KERNEL(name, uint8_t, LOAD(type, a, 0); LOAD(type, b, 1), formula)
#define CHOICE(name, type)                                                                         \
    KERNEL(name, type, LOAD(uint8_t, condition, 0); LOAD(type, a, 1);                              \
           LOAD(type, b, 2), condition ? a : b)

/* y as a formula in x; then dx as one in dy and `saved`, which is x or y. */
#define DIFFERENTIABLE(name, formula, saved, backward_formula)                                     \
    UNARY(name##_f32, float, formula);                                                             \
    KERNEL(name##_backward, float, LOAD(float, dy, 0); LOAD(float, saved, 1), backward_formula);   \
    enum { name##_saves_result = SAVES_RESULT_##saved }
#define SAVES_RESULT_x false
#define SAVES_RESULT_y true

/* ---- Of one operand ---- */

SIMD_INLINE float clamp(float x, float low, float high)
{
    float raised = x < low ? low : x;
    return raised > high ? high : raised;
}

SIMD_INLINE float sign(float x)
{
    return x > 0 ? 1 : x < 0 ? -1 : x;
}

SIMD_INLINE float normal_cdf(float x)
{
    return 0.5f + 0.5f * vector_erf(x * (float)M_SQRT1_2);
}

SIMD_INLINE float normal_density(float x)
{
    return (float)(M_2_SQRTPI * M_SQRT1_2 / 2) * vector_exp(-0.5f * x * x);
}

/* The slope of x sigmoid(u), given u and its own slope. */
SIMD_INLINE float gated_slope(float x, float u, float u_slope)
{
    float gate = vector_sigmoid(u);
    return gate + x * gate * (1 - gate) * u_slope;
}

/* GELU's approximation (1 + tanh(v)) / 2 is sigmoid(2 v). This is 2 v over x, for `cubic` 1. */
SIMD_INLINE float gelu_factor(float x, float cubic)
{
    return (float)(2 * M_2_SQRTPI * M_SQRT1_2) * (1 + cubic * 0.044715f * x * x);
}

SIMD_INLINE float mish_slope(float x)
{
    float gate = vector_tanh(vector_softplus(x));
    return gate + x * (1 - gate * gate) * vector_sigmoid(x);
}

// clang-format off
DIFFERENTIABLE(negate,       -x,                      x, ((void)x, -dy));
DIFFERENTIABLE(abs,          fabsf(x),                x, dy * sign(x));
DIFFERENTIABLE(square,       (x * x),                 x, dy * 2 * x);
DIFFERENTIABLE(cube,         (x * x * x),             x, dy * 3 * x * x);
DIFFERENTIABLE(sqrt,         sqrtf(x),                y, dy / (2 * y));
DIFFERENTIABLE(reciprocal,   1 / x,                   y, -dy * y * y);
DIFFERENTIABLE(exp,          vector_exp(x),           y, dy * y);
DIFFERENTIABLE(log,          vector_log(x),           x, dy / x);
DIFFERENTIABLE(sin,          sinf(x),                 x, dy * cosf(x));
DIFFERENTIABLE(cos,          cosf(x),                 x, -dy * sinf(x));
DIFFERENTIABLE(erf,          vector_erf(x),           x, dy * (float)M_2_SQRTPI * vector_exp(-x * x));
DIFFERENTIABLE(tanh,         vector_tanh(x),          y, dy * (1 - y * y));
DIFFERENTIABLE(sigmoid,      vector_sigmoid(x),       y, dy * y * (1 - y));
DIFFERENTIABLE(softplus,     vector_softplus(x),      x, dy * vector_sigmoid(x));
DIFFERENTIABLE(softsign,     x / (1 + fabsf(x)),      x, dy / ((1 + fabsf(x)) * (1 + fabsf(x))));
DIFFERENTIABLE(clamp,        clamp(x, alpha, beta),   y, (y > alpha) & (y < beta) ? dy : 0);
DIFFERENTIABLE(leaky_relu,   x > 0 ? x : alpha * x,   x, x > 0 ? dy : alpha * dy);
DIFFERENTIABLE(gelu,         x * normal_cdf(x),       x, dy * (normal_cdf(x) + x * normal_density(x)));
DIFFERENTIABLE(gelu_tanh,    x * vector_sigmoid(x * gelu_factor(x, 1)),
               x, dy * gated_slope(x, x * gelu_factor(x, 1), gelu_factor(x, 3)));
DIFFERENTIABLE(swish,        x * vector_sigmoid(alpha * x),
               x, dy * gated_slope(x, alpha * x, alpha));
DIFFERENTIABLE(mish,         x * vector_tanh(vector_softplus(x)),
               x, dy * mish_slope(x));
DIFFERENTIABLE(hard_sigmoid, clamp(alpha * x + beta, 0, 1),
               y, (y > 0) & (y < 1) ? dy * alpha : 0);
DIFFERENTIABLE(hard_swish,   x * clamp(x * (1.0f / 6) + 0.5f, 0, 1),
               x, x <= -3 ? 0 : x >= 3 ? dy : dy * (x * (1.0f / 3) + 0.5f));
DIFFERENTIABLE(selu,         beta * (x > 0 ? x : alpha * vector_expm1(x)),
               x, dy * beta * (x > 0 ? 1 : alpha * vector_exp(x)));
DIFFERENTIABLE(celu,         x > 0 ? x : alpha * vector_expm1(x / alpha),
               x, dy * (x > 0 ? 1 : vector_exp(x / alpha)));
// clang-format on

UNARY(sign_f32, float, sign(x));
UNARY(floor_f32, float, floorf(x));
UNARY(ceil_f32, float, ceilf(x));
UNARY(round_f32, float, rintf(x));
KERNEL(is_nan_f32, uint8_t, LOAD(float, x, 0), isnan(x) != 0);

/* Integer arithmetic is unsigned wherever it can overflow, so that it wraps. */
UNARY(negate_i64, uint64_t, -x);
UNARY(abs_i64, int64_t, x < 0 ? -(uint64_t)x : (uint64_t)x);
UNARY(sign_i64, int64_t, (x > 0) - (x < 0));
UNARY(square_i64, uint64_t, (x * x));
UNARY(not_i64, uint64_t, ~x);
UNARY(not_bool, uint8_t, !x);

/* ---- Of several operands ---- */

SIMD_INLINE int64_t integer_quotient(int64_t a, int64_t b)
{
    return b == 0 ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}

SIMD_INLINE int64_t integer_remainder(int64_t a, int64_t b)
{
    return b == 0 || b == -1 ? 0 : a % b;
}

SIMD_INLINE int64_t integer_modulo(int64_t a, int64_t b)
{
    int64_t rest = integer_remainder(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

SIMD_INLINE float float_modulo(float a, float b)
{
    float rest = fmodf(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static int64_t integer_power(int64_t base, int64_t exponent)
{
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t result = 1, factor = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, factor *= factor)
        result *= bits & 1 ? factor : 1;
    return (int64_t)result;
}

BINARY(add_f32, float, a + b);
BINARY(add_i64, uint64_t, a + b);

static struct value *add_gradient(struct graph *graph, const struct node *node, struct value *dy,
                                  int operand)
{
    (void)graph, (void)node, (void)operand;
    return dy;
}

BINARY(subtract_f32, float, a - b);
BINARY(subtract_i64, uint64_t, a - b);

static struct value *subtract_gradient(struct graph *graph, const struct node *node,
                                       struct value *dy, int operand)
{
    if (operand == 0)
        return dy;
    return make_scale(graph, make_sum_to_shape(graph, dy, &node->inputs[1]->shape), -1);
}

BINARY(multiply_f32, float, (a * b));
BINARY(multiply_i64, uint64_t, (a * b));

static struct value *multiply_gradient(struct graph *graph, const struct node *node,
                                       struct value *dy, int operand)
{
    return make_multiply(graph, dy, node->inputs[1 - operand]);
}

BINARY(divide_f32, float, a / b);
BINARY(divide_i64, int64_t, integer_quotient(a, b));

static struct value *divide_gradient(struct graph *graph, const struct node *node, struct value *dy,
                                     int operand)
{
    struct value *b = node->inputs[1];
    if (operand == 0)
        return make_divide(graph, dy, b);
    struct value *sum =
        make_sum_to_shape(graph, make_multiply(graph, dy, node->outputs[0]), &b->shape);
    return make_scale(graph, make_divide(graph, sum, b), -1);
}

BINARY(power_f32, float, powf(a, b));
BINARY(power_i64, int64_t, integer_power(a, b));

/* Each slope is 0 where the other operand is, though its formula gives NaN there. */
static struct value *power_gradient(struct graph *graph, const struct node *node, struct value *dy,
                                    int operand)
{
    struct value *a = node->inputs[0], *b = node->inputs[1], *zero = graph_scalar(graph, 0), *slope;
    if (operand == 0) {
        struct value *lower = make_subtract(graph, b, graph_scalar(graph, 1));
        slope = make_multiply(graph, b, make_binary(graph, FN_POWER, a, lower));
    } else {
        slope = make_multiply(graph, node->outputs[0], make_unary(graph, FN_LOG, a));
    }
    struct value *is_flat = make_binary(graph, FN_EQUAL, node->inputs[1 - operand], zero);
    return make_multiply(graph, dy, make_where(graph, is_flat, zero, slope));
}

BINARY(remainder_f32, float, fmodf(a, b));
BINARY(remainder_i64, int64_t, integer_remainder(a, b));
BINARY(modulo_f32, float, float_modulo(a, b));
BINARY(modulo_i64, int64_t, integer_modulo(a, b));

/* y is a - q b, for a whole number q. */
static struct value *remainder_gradient(struct graph *graph, const struct node *node,
                                        struct value *dy, int operand)
{
    if (operand == 0)
        return dy;
    struct value *taken = make_subtract(graph, node->outputs[0], node->inputs[0]);
    return make_multiply(graph, dy, make_divide(graph, taken, node->inputs[1]));
}

BINARY(min_f32, float, (a < b) | isnan(a) ? a : b);
BINARY(min_i64, int64_t, a < b ? a : b);
BINARY(max_f32, float, (a > b) | isnan(a) ? a : b);
BINARY(max_i64, int64_t, a > b ? a : b);

/* Equal operands share the gradient. */
static struct value *extreme_gradient(struct graph *graph, const struct node *node,
                                      struct value *dy, int operand)
{
    struct value *chosen = make_binary(graph, FN_EQUAL, node->inputs[operand], node->outputs[0]);
    struct value *tied = make_binary(graph, FN_EQUAL, node->inputs[0], node->inputs[1]);
    struct value *share = make_where(graph, tied, make_scale(graph, dy, 0.5f), dy);
    return make_where(graph, chosen, share, graph_scalar(graph, 0));
}

COMPARISON(equal_f32, float, a == b);
COMPARISON(equal_i64, int64_t, a == b);
COMPARISON(equal_bool, uint8_t, !a == !b);
COMPARISON(less_f32, float, a < b);
COMPARISON(less_i64, int64_t, a < b);
COMPARISON(less_or_equal_f32, float, a <= b);
COMPARISON(less_or_equal_i64, int64_t, a <= b);

BINARY(and_i64, uint64_t, (a & b));
BINARY(and_bool, uint8_t, (a != 0) & (b != 0));
BINARY(or_i64, uint64_t, a | b);
BINARY(or_bool, uint8_t, (a | b) != 0);
BINARY(xor_i64, uint64_t, a ^ b);
BINARY(xor_bool, uint8_t, !a != !b);

CHOICE(where_f32, float);
CHOICE(where_i64, int64_t);
CHOICE(where_bool, uint8_t);

static struct value *where_gradient(struct graph *graph, const struct node *node, struct value *dy,
                                    int operand)
{
    struct value *zero = graph_scalar(graph, 0);
    return make_where(graph, node->inputs[0], operand == 1 ? dy : zero, operand == 1 ? zero : dy);
}

/* ---- The table ---- */

#define FLOATS(name) .on_floats = name##_f32_variants
#define INTEGERS(name) .on_integers = name##_i64_variants
#define BOOLS(name) .on_bools = name##_bool_variants
#define NUMBERS(name) FLOATS(name), INTEGERS(name)
#define WITH_BACKWARD(name)                                                                        \
    FLOATS(name), .backward = name##_backward_variants, .saves_result = name##_saves_result

const struct function_row function_rows[FN_COUNT] = {
    [FN_NEGATE] = {"Negate", WITH_BACKWARD(negate), INTEGERS(negate)},
    [FN_ABS] = {"Abs", WITH_BACKWARD(abs), INTEGERS(abs)},
    [FN_SIGN] = {"Sign", NUMBERS(sign), .is_in_steps = true},
    [FN_FLOOR] = {"Floor", FLOATS(floor), .is_in_steps = true},
    [FN_CEIL] = {"Ceil", FLOATS(ceil), .is_in_steps = true},
    [FN_ROUND] = {"Round", FLOATS(round), .is_in_steps = true},
    [FN_SQUARE] = {"Square", WITH_BACKWARD(square), INTEGERS(square)},
    [FN_CUBE] = {"Cube", WITH_BACKWARD(cube)},
    [FN_SQRT] = {"Sqrt", WITH_BACKWARD(sqrt)},
    [FN_RECIPROCAL] = {"Reciprocal", WITH_BACKWARD(reciprocal)},
    [FN_EXP] = {"Exp", WITH_BACKWARD(exp)},
    [FN_LOG] = {"Log", WITH_BACKWARD(log)},
    [FN_SIN] = {"Sin", WITH_BACKWARD(sin)},
    [FN_COS] = {"Cos", WITH_BACKWARD(cos)},
    [FN_ERF] = {"Erf", WITH_BACKWARD(erf)},
    [FN_TANH] = {"Tanh", WITH_BACKWARD(tanh)},
    [FN_SIGMOID] = {"Sigmoid", WITH_BACKWARD(sigmoid)},
    [FN_GELU] = {"Gelu", WITH_BACKWARD(gelu)},
    [FN_GELU_TANH] = {"GeluTanh", WITH_BACKWARD(gelu_tanh)},
    [FN_SOFTPLUS] = {"Softplus", WITH_BACKWARD(softplus)},
    [FN_SOFTSIGN] = {"Softsign", WITH_BACKWARD(softsign)},
    [FN_MISH] = {"Mish", WITH_BACKWARD(mish)},
    [FN_HARD_SWISH] = {"HardSwish", WITH_BACKWARD(hard_swish)},
    [FN_IS_NAN] = {"IsNaN", FLOATS(is_nan), .gives_bool = true},
    [FN_NOT] = {"Not", INTEGERS(not ), BOOLS(not )},
    [FN_CLAMP] = {"Clamp", WITH_BACKWARD(clamp)},
    [FN_HARD_SIGMOID] = {"HardSigmoid", WITH_BACKWARD(hard_sigmoid)},
    [FN_LEAKY_RELU] = {"LeakyRelu", WITH_BACKWARD(leaky_relu)},
    [FN_SELU] = {"Selu", WITH_BACKWARD(selu)},
    [FN_CELU] = {"Celu", WITH_BACKWARD(celu)},
    [FN_SWISH] = {"Swish", WITH_BACKWARD(swish)},
    [FN_ADD] = {"Add", NUMBERS(add), .gradient = add_gradient},
    [FN_SUBTRACT] = {"Subtract", NUMBERS(subtract), .gradient = subtract_gradient},
    [FN_MULTIPLY] = {"Multiply", NUMBERS(multiply), BOOLS(and), .gradient = multiply_gradient},
    [FN_DIVIDE] = {"Divide", NUMBERS(divide), .gradient = divide_gradient},
    [FN_POWER] = {"Power", NUMBERS(power), .gradient = power_gradient},
    [FN_REMAINDER] = {"Remainder", NUMBERS(remainder), .gradient = remainder_gradient},
    [FN_MODULO] = {"Modulo", NUMBERS(modulo), .gradient = remainder_gradient},
    [FN_MIN] = {"Min", NUMBERS(min), .gradient = extreme_gradient},
    [FN_MAX] = {"Max", NUMBERS(max), .gradient = extreme_gradient},
    [FN_EQUAL] = {"Equal", NUMBERS(equal), BOOLS(equal), .gives_bool = true},
    [FN_LESS] = {"Less", NUMBERS(less), .gives_bool = true},
    [FN_LESS_OR_EQUAL] = {"LessOrEqual", NUMBERS(less_or_equal), .gives_bool = true},
    [FN_AND] = {"And", INTEGERS(and), BOOLS(and)},
    [FN_OR] = {"Or", INTEGERS(or), BOOLS(or)},
    [FN_XOR] = {"Xor", INTEGERS(xor), BOOLS(xor)},
    [FN_WHERE] = {"Where", NUMBERS(where), BOOLS(where), .gradient = where_gradient},
};
