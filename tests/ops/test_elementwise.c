/* Every elementwise function against its formula in doubles, and each pattern of broadcasting. */
#include "base/sizes.h"
#include "ops/basic/functions.h"
#include "tests/support/op_check.h"
#include "tests/support/test.h"

#include <math.h>

#define ALPHA 0.3f
#define BETA 0.6f

static double unary_formula(enum function function, double x, bool is_bool)
{
    // clang-format off
    switch (function) {
    case FN_NEGATE:       return -x;
    case FN_ABS:          return fabs(x);
    case FN_SIGN:         return (x > 0) - (x < 0);
    case FN_FLOOR:        return floor(x);
    case FN_CEIL:         return ceil(x);
    case FN_ROUND:        return rint(x);
    case FN_SQUARE:       return pow(x, 2);
    case FN_CUBE:         return pow(x, 3);
    case FN_SQRT:         return sqrt(x);
    case FN_RECIPROCAL:   return 1 / x;
    case FN_EXP:          return exp(x);
    case FN_LOG:          return log(x);
    case FN_SIN:          return sin(x);
    case FN_COS:          return cos(x);
    case FN_ERF:          return erf(x);
    case FN_TANH:         return tanh(x);
    case FN_SIGMOID:      return 1 / (1 + exp(-x));
    case FN_GELU:         return x / 2 * (1 + erf(x / sqrt(2)));
    case FN_GELU_TANH:    return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * pow(x, 3))));
    case FN_SOFTPLUS:     return log1p(exp(x));
    case FN_SOFTSIGN:     return x / (1 + fabs(x));
    case FN_MISH:         return x * tanh(log1p(exp(x)));
    case FN_HARD_SWISH:   return x * fmin(fmax(x + 3, 0), 6) / 6;
    case FN_IS_NAN:       return isnan(x) != 0;
    case FN_NOT:          return is_bool ? 1 - x : -1 - x;
    case FN_CLAMP:        return fmin(fmax(x, ALPHA), BETA);
    case FN_HARD_SIGMOID: return fmin(fmax(ALPHA * x + BETA, 0), 1);
    case FN_LEAKY_RELU:   return fmax(x, ALPHA * x);
    case FN_SELU:         return BETA * (x > 0 ? x : ALPHA * expm1(x));
    case FN_CELU:         return x > 0 ? x : ALPHA * expm1(x / ALPHA);
    case FN_SWISH:        return x / (1 + exp(-ALPHA * x));
    default:              return NAN;
    }
    // clang-format on
}

static double binary_formula(enum function function, double a, double b, bool is_float)
{
    if (!is_float && b == 0 && function >= FN_DIVIDE && function <= FN_MODULO)
        return function == FN_POWER;
    // clang-format off
    switch (function) {
    case FN_ADD:           return a + b;
    case FN_SUBTRACT:      return a - b;
    case FN_MULTIPLY:      return a * b;
    case FN_DIVIDE:        return a / b;
    case FN_POWER:         return !is_float && a == 0 ? 0 : pow(a, b);
    case FN_REMAINDER:     return fmod(a, b);
    case FN_MODULO:        return a - b * floor(a / b);
    case FN_MIN:           return fmin(a, b);
    case FN_MAX:           return fmax(a, b);
    case FN_EQUAL:         return a == b;
    case FN_LESS:          return a < b;
    case FN_LESS_OR_EQUAL: return a <= b;
    case FN_AND:           return (int)a & (int)b;
    case FN_OR:            return (int)a | (int)b;
    case FN_XOR:           return (int)a ^ (int)b;
    default:               return NAN;
    }
    // clang-format on
}

/* The element of `x` that broadcasts to element `index` of `shape`. */
static double broadcast_element(const struct tensor *x, const struct shape *shape, int64_t index)
{
    int64_t offset = 0, stride = 1;
    for (int back = 1; back <= x->shape.rank; back++) {
        int64_t length = x->shape.dims[x->shape.rank - back];
        offset += index % shape->dims[shape->rank - back] % length * stride;
        index /= shape->dims[shape->rank - back];
        stride *= length;
    }
    double element;
    dtype_convert(DTYPE_F64, &element, x->dtype, (char *)x->data + offset * dtype_bytes(x->dtype),
                  1);
    return element;
}

static int operand_count(enum function function)
{
    return function == FN_WHERE ? 3 : function >= FN_ADD ? 2 : 1;
}

static void reference(const struct tensor *inputs, const struct tensor *y, const void *context)
{
    enum function function = *(const enum function *)context;
    for (int64_t i = 0; i < shape_elements(&y->shape); i++) {
        double x[MAX_OPERANDS] = {0}, result;
        for (int k = 0; k < operand_count(function); k++)
            x[k] = broadcast_element(&inputs[k], &y->shape, i);
        if (function == FN_WHERE)
            result = x[0] != 0 ? x[1] : x[2];
        else if (function >= FN_ADD)
            result = binary_formula(function, x[0], x[1], inputs[0].dtype == DTYPE_F32);
        else
            result = unary_formula(function, x[0], inputs[0].dtype == DTYPE_BOOL);
        dtype_convert(y->dtype, (char *)y->data + i * dtype_bytes(y->dtype), DTYPE_F64, &result, 1);
    }
}

static struct value *build(struct graph *graph, struct value *const *inputs, const void *context)
{
    enum function function = *(const enum function *)context;
    if (function == FN_WHERE)
        return make_where(graph, inputs[0], inputs[1], inputs[2]);
    if (function >= FN_ADD)
        return make_binary(graph, function, inputs[0], inputs[1]);
    return make_activation(graph, function, inputs[0], ALPHA, BETA);
}

static void check_function(enum function function, struct case_input a, struct case_input b)
{
    struct op_case op_case = {
        function_rows[function].name, operand_count(function), {a, b}, build, reference, &function};
    if (function == FN_WHERE) {
        op_case.inputs[0] = (struct case_input){a.shape, DTYPE_BOOL, 0, 2};
        op_case.inputs[2] = a;
    }
    check_op(&op_case);
}

static void every_function_of_floats(void)
{
    for (enum function f = 0; f < FN_COUNT; f++) {
        bool needs_positive = f == FN_SQRT || f == FN_RECIPROCAL || f == FN_LOG || f == FN_POWER;
        struct case_input a = {SHAPE(5, 37), .low = needs_positive ? 0.5f : -4, .high = 4};
        if (function_rows[f].on_floats)
            check_function(f, a, (struct case_input){SHAPE(37), .low = 0.5f, .high = 2});
    }
}

static void every_function_of_integers_and_bools(void)
{
    struct case_input integers = {SHAPE(7, 33), DTYPE_I64, -4, 5};
    struct case_input bools = {SHAPE(7, 33), DTYPE_BOOL, 0, 2};
    for (enum function f = 0; f < FN_COUNT; f++) {
        CHECK(function_rows[f].name != NULL, "function %d has no row", f);
        if (function_rows[f].on_integers)
            check_function(f, integers, integers);
        if (function_rows[f].on_bools)
            check_function(f, bools, bools);
    }
}

static void every_pattern_of_broadcasting(void)
{
    const struct shape pairs[][2] = {
        {{0}, {0}},
        {SHAPE(3, 1500), {0}},
        {SHAPE(3, 1500), SHAPE(1500)},
        {SHAPE(700, 3), SHAPE(3)},
        {SHAPE(3, 1500), SHAPE(3, 1)},
        {SHAPE(9, 1), SHAPE(1, 11)},
        {SHAPE(2, 5, 3, 7), SHAPE(2, 1, 1, 7)},
        {SHAPE(2, 1, 3, 1, 2), SHAPE(4, 1, 5, 1)},
        {SHAPE(2, 0, 3), SHAPE(1, 3)},
        {SHAPE(70, 1000), SHAPE(70, 1)},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        struct case_input a = {pairs[i][0]}, b = {pairs[i][1]};
        check_function(FN_MULTIPLY, a, b);
        check_function(FN_SUBTRACT, b, a);
    }
}

static struct value *build_through_halves(struct graph *graph, struct value *const *inputs,
                                          const void *context)
{
    (void)context;
    return make_cast(graph, make_cast(graph, inputs[0], DTYPE_F32), DTYPE_I64);
}

static void truncate_halves(const struct tensor *inputs, const struct tensor *y,
                            const void *context)
{
    (void)context;
    for (int64_t i = 0; i < shape_elements(&y->shape); i++)
        ((int64_t *)y->data)[i] = (int64_t)broadcast_element(&inputs[0], &y->shape, i);
}

static void casts(void)
{
    check_op(&(struct op_case){
        "Cast", 1, {{SHAPE(3, 12000), DTYPE_F16, -90, 90}}, build_through_halves, truncate_halves});
}

static void operands_that_do_not_fit_are_refused(void)
{
    const float zeros[6] = {0};
    struct graph graph = {0};
    make_add(&graph, graph_constant(&graph, DTYPE_F32, &SHAPE(2, 3), zeros),
             graph_constant(&graph, DTYPE_F32, &SHAPE(2), zeros));
    CHECK_FAILS(graph_status(&graph, &test_error), EBB_INVALID, "[2, 3] and [2] do not broadcast");
    graph_free(&graph);

    graph = (struct graph){0};
    make_add(&graph, graph_scalar(&graph, 1), make_integer(&graph, DTYPE_I64, 1));
    CHECK_FAILS(graph_status(&graph, &test_error), EBB_INVALID, "operand 1 of Add");
    graph_free(&graph);

    graph = (struct graph){0};
    make_unary(&graph, FN_EXP, make_integer(&graph, DTYPE_I64, 1));
    CHECK_FAILS(graph_status(&graph, &test_error), EBB_INVALID, "Exp is not defined on");
    graph_free(&graph);
}

static void integer_overflow_wraps(void)
{
    struct graph graph = {0};
    struct value *least = make_integer(&graph, DTYPE_I64, INT64_MIN);
    struct value *minus_one = make_integer(&graph, DTYPE_I64, -1);
    CU_ASSERT_EQUAL(*(const int64_t *)make_divide(&graph, least, minus_one)->data, INT64_MIN);
    CU_ASSERT_EQUAL(*(const int64_t *)make_add(&graph, least, minus_one)->data, INT64_MAX);
    CU_ASSERT_EQUAL(*(const int64_t *)make_binary(&graph, FN_MODULO, least, minus_one)->data, 0);
    graph_free(&graph);
}

TEST_MAIN(TEST(every_function_of_floats), TEST(every_function_of_integers_and_bools),
          TEST(every_pattern_of_broadcasting), TEST(casts),
          TEST(operands_that_do_not_fit_are_refused), TEST(integer_overflow_wraps))
