/* Each rule rewrites its pattern and no near miss, and leaves all results and gradients alike. */
#include "base/sizes.h"
#include "ops/basic/basic.h"
#include "ops/nn/nn.h"
#include "ops/norm/norm.h"
#include "ops/rules.h"
#include "tests/ops/rule_check.h"
#include "tests/support/evaluate.h"
#include "tests/support/test.h"

#include <math.h>

/* ---- Epilogues ---- */

static const struct window three_by_three = {{3, 1, 1, 1, 1}, {3, 1, 1, 1, 1}};

enum head { CONV, WINOGRAD_CONV, DEPTHWISE_CONV, MATMUL, NORM, FROZEN_NORM, HEAD_COUNT };
enum { HEAD_BITS = 7, WITH_RESIDUAL = 8, WITH_CLAMP = 16, HEAD_IS_SHARED = 32 };

static struct value *spell_head(struct graph *graph, struct value *const *inputs, int head)
{
    struct value *x = inputs[0], *weight = inputs[1];
    struct value *ones = graph_constant(graph, DTYPE_F32, &SHAPE(5), (float[]){1, 1, 1, 1, 1});
    struct batch_norm norm = {weight, inputs[2], ones, ones, 1e-5F};
    if (head == NORM)
        return make_training_batch_norm(graph, x, &norm);
    if (head == FROZEN_NORM)
        return make_frozen_batch_norm(graph, x, &norm);
    struct value *y = head == MATMUL ? make_matmul(graph, x, false, weight, false, NULL)
                                     : make_conv(graph, x, weight, NULL, &three_by_three,
                                                 head == DEPTHWISE_CONV ? x->shape.dims[3] : 1);
    return make_add(graph, inputs[2], y);
}

static struct value *spell_epilogue(struct graph *graph, struct value *const *inputs, int variant)
{
    struct value *head = spell_head(graph, inputs, variant & HEAD_BITS), *y = head;
    if (variant & WITH_RESIDUAL)
        y = make_add(graph, y, inputs[3]);
    if (variant & WITH_CLAMP)
        y = make_clamp(graph, y, 0, 1.5F);
    return variant & HEAD_IS_SHARED ? make_multiply(graph, y, head) : y;
}

/* Narrow ranges keep the steps of finite differences from crossing many of the clamp's kinks. */
static void check_epilogue(const char *rule, int variant)
{
    const struct shape weights[HEAD_COUNT] = {
        SHAPE(5, 3, 3, 5), SHAPE(24, 3, 3, 24), SHAPE(5, 3, 3, 1), SHAPE(5, 5), SHAPE(5), SHAPE(5)};
    int head = variant & HEAD_BITS;
    struct shape images = head == WINOGRAD_CONV ? SHAPE(1, 11, 15, 24) : SHAPE(2, 3, 4, 5);
    size_t nodes = head == NORM ? 4 : head == FROZEN_NORM ? 2 : 1;
    check_rule((struct rule_case){rule,
                                  spell_epilogue,
                                  {{images},
                                   {weights[head], .low = -0.3F, .high = 0.3F},
                                   {SHAPE(images.dims[3]), .low = -0.05F, .high = 0.05F},
                                   {images}},
                                  variant,
                                  variant & HEAD_IS_SHARED ? 0 : nodes});
}

static void epilogues_are_fused(void)
{
    for (int head = 0; head < HEAD_COUNT; head++) {
        if (head < NORM)
            check_epilogue("fuse-bias", head);
        check_epilogue("fuse-residual", head | WITH_RESIDUAL);
        check_epilogue("fuse-clamp", head | WITH_CLAMP);
        check_epilogue("fuse-clamp", head | WITH_RESIDUAL | WITH_CLAMP);
    }
}

static void a_second_reader_prevents_fusion(void)
{
    check_epilogue("fuse-residual", CONV | WITH_RESIDUAL | HEAD_IS_SHARED);
    check_epilogue("fuse-clamp", NORM | WITH_CLAMP | HEAD_IS_SHARED);
}

static struct value *spell_norm_activation(struct graph *graph, struct value *const *inputs,
                                           int variant)
{
    struct value *y = spell_epilogue(graph, inputs, variant & ~HEAD_IS_SHARED);
    struct value *activated = make_activation(graph, FN_SWISH, y, 1, 0);
    return variant & HEAD_IS_SHARED ? make_add(graph, activated, y) : activated;
}

static void activations_join_norms(void)
{
    static const struct {
        int variant;
        size_t nodes;
    } cases[] = {{NORM, 4},
                 {FROZEN_NORM, 2},
                 {NORM | WITH_RESIDUAL},
                 {NORM | WITH_CLAMP},
                 {NORM | HEAD_IS_SHARED}};
    struct shape images = SHAPE(2, 3, 4, 5);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_rule((struct rule_case){
            "fuse-norm-activation",
            spell_norm_activation,
            {{images}, {SHAPE(5), .low = 0.1F, .high = 0.3F}, {SHAPE(5)}, {images}},
            cases[i].variant,
            cases[i].nodes});
}

/* ---- Work that moves into convolutions once the step is differentiated ---- */

static const struct reader {
    struct window window;
    int64_t filters, groups;
} readers[] = {
    {{{1, 1, 1}, {1, 1, 1}}, 35, 1},
    {{{3, 1, 1, 1, 1}, {3, 1, 1, 1, 1}}, 35, 1}, /* Winograd's, with large tiles */
    {{{3, 2, 1, 1, 1}, {3, 2, 1, 1, 0}}, 7, 1},
    {{{1, 2, 1}, {1, 2, 1}}, 7, 1},
    {{{3, 1, 1, 1, 1}, {3, 1, 1, 1, 1}}, 35, 35},
    {{{5, 2, 1, 2, 2}, {5, 2, 1, 2, 2}}, 35, 35},
    {{{1, 1, 1}, {3, 1, 2, 2, 2}}, 10, 5},
};

enum { POINTWISE, SQUARE, STRIDED, SHORTCUT, DEPTHWISE, WIDE_DEPTHWISE, GROUPED, READER_BITS };
enum { SMOOTH = 8, NO_NORM = 16, SKIPS_NORM = 32, SKIPS_READER = 64 };

/* A convolution, a norm, an activation, the reader, and a norm. */
static struct value *spell_block(struct graph *graph, struct value *const *inputs, int variant)
{
    const struct reader *reader = &readers[variant & READER_BITS];
    struct batch_norm first = {inputs[2], inputs[3], .epsilon = 1e-5F};
    struct batch_norm second = {inputs[5], inputs[5], .epsilon = 1e-5F};
    struct value *x = make_conv(graph, inputs[0], inputs[1], NULL, &readers[0].window, 1);
    if (!(variant & NO_NORM))
        x = make_training_batch_norm(graph, x, &first);
    if (variant & SKIPS_NORM)
        x = make_add(graph, x, inputs[6]);
    x = variant & SMOOTH ? make_activation(graph, FN_SWISH, x, 1, 0) : make_clamp(graph, x, 0, 1);
    struct value *y = make_conv(graph, x, inputs[4], NULL, &reader->window, reader->groups);
    y = make_training_batch_norm(graph, y, &second);
    return variant & SKIPS_READER ? make_add(graph, y, x) : y;
}

static void check_block(const char *rule, int variant, size_t nodes)
{
    const struct reader *reader = &readers[variant & READER_BITS];
    struct shape weight = SHAPE(reader->filters, reader->window.rows.size,
                                reader->window.columns.size, 35 / reader->groups);
    compare_late_rule(&(struct rule_case){rule,
                                          spell_block,
                                          {{SHAPE(2, 11, 27, 3)},
                                           {SHAPE(35, 1, 1, 3)},
                                           {SHAPE(35)},
                                           {SHAPE(35)},
                                           {weight},
                                           {SHAPE(reader->filters)},
                                           {SHAPE(2, 11, 27, 35)}},
                                          variant,
                                          nodes});
}

static void convolutions_take_over_passes(void)
{
    for (int reader = 0; reader < GROUPED; reader++)
        check_block("fuse-prologue", reader, 1);
    check_block("fuse-prologue", GROUPED, 0);
    check_block("fuse-prologue", DEPTHWISE | SMOOTH, 1);
    check_block("fuse-prologue", POINTWISE | SMOOTH | NO_NORM, 1);
    check_block("fuse-prologue", STRIDED | SMOOTH, 0);
    check_block("fuse-prologue", DEPTHWISE | SKIPS_READER, 0);
    check_block("fuse-norm-sums", POINTWISE | SMOOTH, 3);
    /* The addition and the gate go, and that lets the sums follow. */
    check_block("fuse-conv-gradient", SQUARE | SKIPS_NORM | SKIPS_READER, 3);
    check_block("fuse-conv-gradient", POINTWISE | SMOOTH | SKIPS_READER, 3);
    check_block("fuse-conv-gradient", SHORTCUT | NO_NORM, 1);
}

static void a_kept_value_stays(void)
{
    struct graph graph = {0};
    struct value *x = graph_state(&graph, (struct state_key){0}, DTYPE_F32, &SHAPE(3, 3), true);
    struct value *product = make_matmul(&graph, x, false, x, false, NULL);
    struct value *y = make_clamp(&graph, product, 0, 1);
    struct value *closing = make_softmax(&graph, make_scale(&graph, y, 2));
    rules_apply(&graph, INPUTS(product, closing));
    float low, high;
    CHECK(graph.nodes.count == 4 && is_clamp(y->producer, &low, &high), "the clamp was fused");
    CHECK(is_softmax(closing->producer), "the loss would not see the closing Softmax");
    graph_free(&graph);
}

/* ---- Norms and activations ---- */

static struct value *plus(struct graph *graph, struct value *x, float number)
{
    return make_add(graph, x, graph_scalar(graph, number));
}

enum { RMS, RMS_BY_DIVISION, CENTRED, CENTRED_TWICE, OTHER_AXIS, OTHER_TENSOR, NORM_VARIANTS };

static struct value *spell_norm(struct graph *graph, struct value *const *inputs, int variant)
{
    struct value *x = inputs[0], *measured = variant == OTHER_TENSOR ? inputs[3] : x;
    unsigned axes = variant == OTHER_AXIS ? 2 : 4;
    if (variant == CENTRED || variant == CENTRED_TWICE) {
        struct value *mean = make_mean(graph, x, axes);
        measured = make_subtract(graph, x, mean);
        x = variant == CENTRED ? measured : make_subtract(graph, x, mean);
    }
    struct value *squares = variant == RMS ? make_unary(graph, FN_SQUARE, measured)
                                           : make_multiply(graph, measured, measured);
    struct value *root =
        make_unary(graph, FN_SQRT, plus(graph, make_mean(graph, squares, axes), 0.1F));
    if (variant == RMS)
        x = make_multiply(graph, x, make_unary(graph, FN_RECIPROCAL, root));
    else if (variant == RMS_BY_DIVISION)
        x = make_multiply(graph, make_divide(graph, graph_scalar(graph, 1), root), x);
    else
        x = make_divide(graph, x, root);
    x = make_multiply(graph, inputs[1], x);
    return variant == RMS ? x : make_add(graph, x, inputs[2]);
}

static void norms_are_fused(void)
{
    for (int variant = 0; variant < NORM_VARIANTS; variant++)
        check_rule(
            (struct rule_case){"fuse-norm",
                               spell_norm,
                               {{SHAPE(2, 5, 19)}, {SHAPE(19)}, {SHAPE(19)}, {SHAPE(2, 5, 19)}},
                               variant,
                               variant < OTHER_AXIS});
}

enum { HALF_LAST, HALF_FIRST, CUBED, FACTORED, OTHER_CUBIC, OTHER_HALF, GELU_VARIANTS };

static struct value *spell_gelu(struct graph *graph, struct value *const *inputs, int variant)
{
    struct value *x = inputs[0], *inner;
    float cubic = variant == OTHER_CUBIC ? 0.045F : 0.044715F, root = 0.7978845608F;
    if (variant <= HALF_FIRST) {
        inner = make_divide(graph, x, graph_scalar(graph, (float)M_SQRT2));
    } else if (variant == FACTORED) {
        inner = plus(graph, make_multiply(graph, make_scale(graph, x, cubic), x), 1);
        inner = make_multiply(graph, make_scale(graph, x, root), inner);
    } else {
        inner = make_scale(graph, make_unary(graph, FN_CUBE, x), cubic);
        inner = make_scale(graph, make_add(graph, x, inner), root);
    }
    struct value *gate =
        plus(graph, make_unary(graph, variant <= HALF_FIRST ? FN_ERF : FN_TANH, inner), 1);
    if (variant == HALF_LAST)
        return make_scale(graph, make_multiply(graph, x, gate), 0.5F);
    if (variant == FACTORED)
        return make_multiply(graph, make_scale(graph, gate, 0.5F), x);
    return make_multiply(graph, make_scale(graph, x, variant == OTHER_HALF ? 0.6F : 0.5F), gate);
}

static void gelu_is_fused(void)
{
    for (int variant = 0; variant < GELU_VARIANTS; variant++)
        check_rule((struct rule_case){"fuse-gelu",
                                      spell_gelu,
                                      {{SHAPE(3, 50), .low = -4, .high = 4}},
                                      variant,
                                      variant < OTHER_CUBIC});
}

enum { SILU, QUICK_GELU, GLU, SWIGLU, GEGLU };

static struct value *spell_gate(struct graph *graph, struct value *const *inputs, int variant)
{
    struct value *x = inputs[0], *other = inputs[1];
    if (variant == GEGLU)
        return make_multiply(graph, other, spell_gelu(graph, inputs, CUBED));
    struct value *argument = variant == QUICK_GELU ? make_scale(graph, x, 1.702F) : x;
    struct value *y =
        make_multiply(graph, variant == GLU ? other : x, make_unary(graph, FN_SIGMOID, argument));
    return variant == SWIGLU ? make_multiply(graph, y, other) : y;
}

static void gates_are_fused(void)
{
    struct case_input x = {SHAPE(3, 700), .low = -4, .high = 4}, row = {SHAPE(700)};
    check_rule((struct rule_case){"fuse-swish", spell_gate, {x, x}, SILU, 1});
    check_rule((struct rule_case){"fuse-swish", spell_gate, {x, x}, QUICK_GELU, 1});
    check_rule((struct rule_case){"fuse-swish", spell_gate, {x, x}, GLU, 0});
    check_rule((struct rule_case){"fuse-gate", spell_gate, {x, x}, SWIGLU, 1});
    check_rule((struct rule_case){"fuse-gate", spell_gate, {x, x}, GEGLU, 1});
    check_rule((struct rule_case){"fuse-gate", spell_gate, {x, row}, SWIGLU, 0});
}

/* ---- Attention ---- */

enum { SCALED = 1, ADDED = 2, KEPT_IF = 4, FILLED_IF = 8, GUARDED = 16 };

static struct value *guarded(struct graph *graph, struct value *y)
{
    return make_where(graph, make_unary(graph, FN_IS_NAN, y), graph_scalar(graph, 0), y);
}

static struct value *spell_attention(struct graph *graph, struct value *const *inputs, int variant)
{
    struct value *x = inputs[0];
    if (variant & SCALED)
        x = make_divide(graph, x, graph_scalar(graph, 0.7F));
    if (variant & KEPT_IF)
        x = make_where(graph, inputs[2], x, graph_scalar(graph, -INFINITY));
    if (variant & FILLED_IF)
        x = make_where(graph, inputs[2], graph_scalar(graph, -2), x);
    if (variant & ADDED)
        x = make_add(graph, inputs[1], x);
    x = make_softmax(graph, x);
    return make_unary(graph, FN_NEGATE, variant & GUARDED ? guarded(graph, x) : x);
}

/* With three keys, some rows are masked whole. */
static void masks_join_the_softmax(void)
{
    const struct shape masks[] = {SHAPE(2, 1, 7, 3), SHAPE(4, 1, 3), SHAPE(3), SHAPE(2, 4, 7, 3)};
    struct case_input scores = {SHAPE(2, 4, 7, 3)}, column = {SHAPE(7, 1), .fixed = true};
    for (int variant = 1; variant < 2 * GUARDED; variant++) {
        struct case_input added = {masks[variant % 3]};
        struct case_input condition = {masks[variant / 3 % 4], DTYPE_BOOL, 0, 2};
        const char *rule = variant & GUARDED ? "fuse-nan-guard" : "fuse-softmax";
        if (!(variant & KEPT_IF) || !(variant & FILLED_IF))
            check_rule(
                (struct rule_case){rule, spell_attention, {scores, added, condition}, variant, 2});
    }
    check_rule((struct rule_case){"fuse-softmax", spell_attention, {scores, column}, ADDED, 0});
}

static void the_guard_still_hides_nan(void)
{
    struct graph graph = {0};
    float scores[] = {1, NAN, INFINITY, 0, 3, 3}, weights[6];
    struct binding x = {graph_state(&graph, (struct state_key){0}, DTYPE_F32, &SHAPE(3, 2), false),
                        scores};
    struct binding y = {guarded(&graph, make_softmax(&graph, x.value)), weights};
    rules_apply(&graph, &y.value, 1);
    struct evaluation evaluation = {
        .state = &x, .state_count = 1, .results = &y, .result_count = 1};
    REQUIRE_OK(evaluate_graph(&graph, &evaluation, &test_error));
    CHECK(graph.nodes.count == 1, "the guard is not fused");
    CHECK(relative_difference(weights, (float[]){0, 0, 0, 0, 0.5F, 0.5F}, 6) < 1e-6, "NaN shows");
    graph_free(&graph);
}

/* ---- Rules that change a weight ---- */

enum { BY_CONV, BY_GROUPED_CONV, BY_MATMUL, BY_TRANSPOSED, JOINED_BY_ROWS };

static struct value *spell_join(struct graph *graph, struct value *const *inputs, int variant)
{
    struct value *x = make_concat(graph, inputs, 3, variant == JOINED_BY_ROWS ? 1 : 3);
    struct value *weight = inputs[3], *bias = inputs[4];
    x = variant <= BY_GROUPED_CONV
            ? make_conv(graph, x, weight, bias, &three_by_three, variant == BY_CONV ? 1 : 2)
            : make_matmul(graph, x, false, weight, variant == BY_TRANSPOSED, bias);
    return make_clamp(graph, x, -20, 20);
}

static void a_concat_becomes_a_sum(void)
{
    struct case_input a = {SHAPE(2, 9, 9, 3)}, b = {SHAPE(2, 9, 9, 4)}, c = {SHAPE(2, 9, 9, 1)};
    const struct shape weights[] = {SHAPE(2, 3, 3, 8), SHAPE(2, 3, 3, 4), SHAPE(8, 2), SHAPE(2, 8)};
    for (int variant = 0; variant < JOINED_BY_ROWS; variant++)
        check_rule((struct rule_case){"split-concat",
                                      spell_join,
                                      {a, b, c, {weights[variant]}, {SHAPE(2)}},
                                      variant,
                                      variant == BY_GROUPED_CONV ? 0 : 6});
    check_rule((struct rule_case){
        "split-concat", spell_join, {a, a, a, {SHAPE(3, 2)}, {SHAPE(2)}}, JOINED_BY_ROWS, 0});
    struct case_input pixel = {SHAPE(1, 1, 1, 2)};
    check_rule((struct rule_case){"split-concat",
                                  spell_join,
                                  {pixel, pixel, pixel, {SHAPE(6, 2)}, {SHAPE(2)}},
                                  BY_MATMUL,
                                  0});
}

enum { WITH_BIAS = 1, IS_TRAINED = 2, OF_BATCH = 4 };

static struct value *spell_conv_norm(struct graph *graph, struct value *const *inputs, int variant)
{
    struct value *y = make_conv(graph, inputs[0], inputs[1], variant & WITH_BIAS ? inputs[2] : NULL,
                                &three_by_three, 1);
    struct batch_norm norm = {inputs[3], inputs[4], inputs[5], inputs[6], 0.01F};
    return variant & OF_BATCH ? make_training_batch_norm(graph, y, &norm)
                              : make_frozen_batch_norm(graph, y, &norm);
}

static void a_frozen_batch_norm_is_folded(void)
{
    for (int variant = 0; variant <= OF_BATCH; variant++) {
        bool fixed = !(variant & IS_TRAINED);
        struct case_input vector = {SHAPE(5), .fixed = fixed};
        struct case_input statistic = {SHAPE(5), .low = 0.5F, .high = 2, .fixed = true};
        struct case_input x = {SHAPE(2, 7, 6, 2)}, weight = {SHAPE(5, 3, 3, 2), .fixed = fixed};
        check_rule((struct rule_case){"fold-batch-norm",
                                      spell_conv_norm,
                                      {x, weight, vector, vector, vector, statistic, statistic},
                                      variant,
                                      variant == OF_BATCH ? 0 : 8 + (variant & WITH_BIAS)});
    }
}

TEST_MAIN(TEST(epilogues_are_fused), TEST(a_second_reader_prevents_fusion),
          TEST(activations_join_norms), TEST(convolutions_take_over_passes),
          TEST(a_kept_value_stays), TEST(norms_are_fused), TEST(gelu_is_fused),
          TEST(gates_are_fused), TEST(masks_join_the_softmax), TEST(the_guard_still_hides_nan),
          TEST(a_concat_becomes_a_sum), TEST(a_frozen_batch_norm_is_folded))
