/* Blocked attention against the plain products, Softmax and Dropout that it replaces. */
#include "base/sizes.h"
#include "model/formats/onnx/onnx.h"
#include "model/step/step.h"
#include "ops/basic/basic.h"
#include "ops/nn/attention.h"
#include "ops/nn/nn.h"
#include "tests/ops/rule_check.h"
#include "tests/support/evaluate.h"
#include "tests/support/test.h"

#include <float.h>
#include <math.h>

enum {
    CAUSAL = 1,       /* an added mask */
    WINDOW = 2,       /* a condition, which hides the first keys too */
    BLIND_ROW = 4,    /* one query sees no key */
    RANDOM_MASKS = 8, /* inputs 3 and 4 */
    DROPPED = 16,
    BY_POSITION = 32, /* operands and result are [samples, positions, heads, width] */
    WIDTH_FIRST = 64, /* operands and result are [samples, heads, width, positions] */
    SHARED_WEIGHTS = 128,
    GROUPED = 256, /* the keys and values have fewer heads, and are repeated as exports do it */
    TILED = 512,   /* they are repeated as a whole, so that a group's heads are not neighbours */
};

static const int swap_heads[MAX_RANK] = {0, 2, 1, 3}, swap_width[MAX_RANK] = {0, 1, 3, 2};

static struct value *reordered(struct graph *graph, struct value *x, int variant)
{
    if (!(variant & (BY_POSITION | WIDTH_FIRST)))
        return x;
    return make_transpose(graph, x, variant & BY_POSITION ? swap_heads : swap_width);
}

static struct value *banded(struct graph *graph, struct value *scores, int variant)
{
    int64_t queries = scores->shape.dims[scores->shape.rank - 2];
    int64_t keys = scores->shape.dims[scores->shape.rank - 1];
    float *added = region_alloc(&graph->region, (size_t)(queries * keys), sizeof *added);
    uint8_t *shown = region_alloc(&graph->region, (size_t)(queries * keys), 1);
    REQUIRE(added && shown);
    for (int64_t i = 0; i < queries * keys; i++) {
        int64_t query = i / keys, key = i % keys;
        added[i] = key > query || (variant & BLIND_ROW && query == 3) ? -FLT_MAX : 0;
        shown[i] = key > query - 21;
    }
    if (variant & WINDOW)
        scores = make_where(graph, graph_constant(graph, DTYPE_BOOL, &SHAPE(queries, keys), shown),
                            scores, graph_scalar(graph, -INFINITY));
    if (variant & CAUSAL)
        scores =
            make_add(graph, scores, graph_constant(graph, DTYPE_F32, &SHAPE(queries, keys), added));
    return scores;
}

static struct value *repeated(struct graph *graph, struct value *x, int64_t heads, int variant)
{
    if (!(variant & (GROUPED | TILED)))
        return reordered(graph, x, variant);
    const int64_t *dims = x->shape.dims;
    struct shape once = SHAPE(dims[0], dims[1], 1, dims[2], dims[3]);
    if (variant & TILED)
        once = SHAPE(dims[0], 1, dims[1], dims[2], dims[3]);
    x = make_reshape(graph, x, &once);
    if (variant & BY_POSITION)
        x = make_transpose(graph, x, (int[MAX_RANK]){0, 3, 2, 1, 4});
    struct shape many = x->shape;
    many.dims[variant & TILED ? 1 : 2] = heads / (many.dims[1] * many.dims[2]);
    return make_reshape(graph, make_broadcast(graph, x, &many),
                        &SHAPE(many.dims[0], heads, many.dims[3], many.dims[4]));
}

static struct value *spell(struct graph *graph, struct value *const *inputs, int variant)
{
    struct value *queries = make_scale(graph, reordered(graph, inputs[0], variant), 0.8F);
    int64_t heads = queries->shape.dims[1];
    struct value *keys =
        variant & (GROUPED | TILED) ? inputs[1] : make_scale(graph, inputs[1], 1.5F);
    keys = repeated(graph, keys, heads, variant);
    struct value *x = make_matmul(graph, queries, false, keys, true, NULL);
    x = banded(graph, make_scale(graph, x, 0.9F), variant);
    if (variant & RANDOM_MASKS)
        x = make_add(graph, make_where(graph, inputs[4], graph_scalar(graph, -2), x), inputs[3]);
    struct value *weights = make_softmax(graph, x);
    x = make_dropout(graph, weights, variant & DROPPED ? 0.3F : 0, 5);
    x = make_matmul(graph, x, false, repeated(graph, inputs[2], heads, variant), false, NULL);
    if (variant & SHARED_WEIGHTS)
        return make_matmul(graph, weights, true, x, false, NULL);
    return reordered(graph, x, variant);
}

static struct case_input heads_of(int64_t positions, int64_t width, int variant)
{
    if (variant & BY_POSITION)
        return (struct case_input){SHAPE(2, positions, 3, width)};
    return (struct case_input){variant & WIDTH_FIRST ? SHAPE(2, 3, width, positions)
                                                     : SHAPE(2, 3, positions, width)};
}

static struct rule_case case_of(int64_t queries, int64_t keys, int variant)
{
    return (struct rule_case){
        "fuse-attention",
        spell,
        {heads_of(queries, 5, variant), heads_of(keys, 5, variant), heads_of(keys, 3, variant)},
        variant,
        1};
}

static void every_layout_is_one_node(void)
{
    check_rule(case_of(7, 19, 0));
    check_rule(case_of(19, 7, BY_POSITION | DROPPED));
    check_rule(case_of(18, 2, WIDTH_FIRST | DROPPED));
    check_rule(case_of(1, 1, 0));
}

static void hidden_keys_change_nothing(void)
{
    check_rule(case_of(71, 75, CAUSAL | DROPPED | BY_POSITION));
    check_rule(case_of(67, 67, CAUSAL | WINDOW | DROPPED | WIDTH_FIRST));
    check_rule(case_of(21, 37, WINDOW));
}

/* Beside the lowest float, finite differences see no slope, so this compares the two graphs. */
static void a_query_that_sees_nothing_weighs_all_keys(void)
{
    struct rule_case test = case_of(21, 37, CAUSAL | BLIND_ROW);
    compare_rule(&test);
}

static void masks_broadcast(void)
{
    const struct shape masks[] = {SHAPE(2, 1, 1, 9), SHAPE(1, 3, 17, 9), SHAPE(2, 3, 17, 9)};
    for (size_t i = 0; i < COUNT_OF(masks); i++) {
        struct rule_case test = case_of(17, 9, RANDOM_MASKS);
        test.inputs[3] = (struct case_input){masks[i], .fixed = true};
        test.inputs[4] = (struct case_input){masks[(i + 1) % COUNT_OF(masks)], DTYPE_BOOL, 0, 2};
        test.inputs[i].fixed = true;
        check_rule(test);
    }
}

static void heads_may_be_folded_into_the_batch(void)
{
    struct case_input x = {SHAPE(5, 9, 3)};
    check_rule((struct rule_case){"fuse-attention", spell, {x, x, x}, CAUSAL | DROPPED, 5});
}

static void grouped_heads_share_their_keys(void)
{
    const struct {
        int64_t samples, key_heads, group;
        int variant;
    } cases[] = {{2, 2, 3, GROUPED | CAUSAL | DROPPED},
                 {1, 3, 2, GROUPED | BY_POSITION | WINDOW},
                 {1, 1, 5, GROUPED | RANDOM_MASKS},
                 {1, 2, 2, TILED}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int variant = cases[i].variant;
        struct rule_case test = case_of(35, 37, variant);
        int64_t heads = cases[i].key_heads * cases[i].group;
        for (int operand = 0; operand < 3; operand++) {
            test.inputs[operand].shape.dims[0] = cases[i].samples;
            test.inputs[operand].shape.dims[variant & BY_POSITION ? 2 : 1] =
                operand ? cases[i].key_heads : heads;
        }
        if (variant & RANDOM_MASKS) {
            test.inputs[3] = (struct case_input){SHAPE(1, heads, 35, 37), .fixed = true};
            test.inputs[4] = (struct case_input){SHAPE(1, 1, 1, 37), DTYPE_BOOL, 0, 2};
        }
        test.nodes = variant & TILED ? 7 : 1;
        check_rule(test);
    }
}

/* Large enough for several rounds, in which the threads share the gradient. */
static void one_head_is_shared_out(void)
{
    struct case_input queries = {SHAPE(131, 29), .low = -0.5F, .high = 0.5F},
                      keys = {SHAPE(259, 29)};
    check_rule((struct rule_case){"fuse-attention", spell, {queries, keys, keys}, DROPPED, 5});
}

static void near_misses_stay(void)
{
    struct rule_case shared = case_of(5, 9, SHARED_WEIGHTS), one_head = case_of(5, 9, 0);
    struct rule_case trained_mask = case_of(5, 9, RANDOM_MASKS);
    one_head.inputs[1].shape.dims[1] = 1;
    trained_mask.inputs[3] = (struct case_input){SHAPE(3, 5, 9)};
    trained_mask.inputs[4] = (struct case_input){SHAPE(9), DTYPE_BOOL, 0, 2};
    shared.nodes = one_head.nodes = trained_mask.nodes = 0;
    check_rule(shared);
    check_rule(one_head);
    check_rule(trained_mask);
}

/* A product with a weight of 0 would still spread the NaN. */
static void hidden_keys_are_not_read(void)
{
    enum { KEYS = 50, FIRST_SHOWN = 17, LAST_SHOWN = 30 };
    float ones[KEYS], values[KEYS], added[KEYS], result[KEYS];
    for (int key = 0; key < KEYS; key++) {
        ones[key] = 1;
        values[key] = key < 16 || key >= 32 ? NAN : 3;
        added[key] = key < FIRST_SHOWN || key > LAST_SHOWN ? -FLT_MAX : 0;
    }
    struct graph graph = {0};
    struct shape shape = SHAPE(1, 1, KEYS, 1);
    struct heads plain = {graph_constant(&graph, DTYPE_F32, &shape, ones), HEADS_FIRST};
    struct attention attention = {
        plain,
        plain,
        {graph_constant(&graph, DTYPE_F32, &shape, values), HEADS_FIRST},
        {.scale = 1, .added = graph_constant(&graph, DTYPE_F32, &SHAPE(1, 1, 1, KEYS), added)}};
    struct evaluation evaluation = {
        .results = &(struct binding){make_attention(&graph, &attention, HEADS_FIRST), result},
        .result_count = 1};
    REQUIRE_OK(evaluate_graph(&graph, &evaluation, &test_error));
    for (int query = 0; query < KEYS; query++)
        CHECK(fabsf(result[query] - 3) < 1e-5F, "query %d gives %g", query, result[query]);
    graph_free(&graph);
}

enum { NEIGHBOURS, HALVES, ROTATE_HALF, WITHOUT_SIGN };

static struct value *spell_rotation(struct graph *graph, struct value *const *inputs, int variant)
{
    struct value *x = inputs[0], *swapped;
    const int64_t *dims = x->shape.dims, half = dims[3] / 2;
    if (variant <= HALVES) {
        struct shape pairs = SHAPE(dims[0], dims[1], dims[2], 2, 2);
        pairs.dims[variant == HALVES ? 4 : 3] = half;
        swapped = make_flip(graph, make_reshape(graph, x, &pairs), variant == HALVES ? 3 : 4);
        swapped = make_reshape(graph, swapped, &x->shape);
    } else {
        struct value *parts[2] = {make_slice(graph, x, 3, half, dims[3])};
        parts[0] = variant == ROTATE_HALF ? make_unary(graph, FN_NEGATE, parts[0]) : parts[0];
        parts[1] = make_slice(graph, x, 3, 0, half);
        swapped = make_concat(graph, parts, 2, 3);
    }
    swapped = make_multiply(graph, inputs[2], swapped);
    return make_add(graph, make_multiply(graph, x, inputs[1]), swapped);
}

static void rotations_take_one_pass(void)
{
    const struct shape tables[] = {SHAPE(7, 1, 38), SHAPE(2, 1, 3, 38), SHAPE(1, 7, 3, 38),
                                   SHAPE(38)};
    for (int variant = NEIGHBOURS; variant <= WITHOUT_SIGN; variant++) {
        struct case_input table = {tables[variant], .fixed = true};
        check_rule((struct rule_case){"fuse-rotary",
                                      spell_rotation,
                                      {{SHAPE(2, 7, 3, 38)}, table, table},
                                      variant,
                                      variant != WITHOUT_SIGN});
    }
    struct case_input trained = {tables[0]};
    check_rule((struct rule_case){
        "fuse-rotary", spell_rotation, {{SHAPE(2, 7, 3, 38)}, trained, trained}, HALVES, 0});
}

static void exported_transformers_are_fused(void)
{
    const char *const paths[] = {"bert/model.onnx", "gpt2/model.onnx", "llama/model.onnx",
                                 "vit/model.onnx"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct model model = {0};
        struct graph graph = {0};
        REQUIRE_OK(onnx_import(fixture_path(paths[i]), &model, &test_error));
        struct step_request request = {.model = &model, .kind = STEP_PREDICT, .batch = 3};
        REQUIRE_OK(step_build(&request, &graph, &test_error));
        int fused = 0;
        struct head_layout layout;
        FOR_EACH (node, &graph.nodes)
            fused += is_attention(*node, &layout);
        CHECK(fused == 1, "%s has %d fused attentions", paths[i], fused);
        graph_free(&graph);
        model_free(&model);
    }
}

TEST_MAIN(TEST(exported_transformers_are_fused), TEST(every_layout_is_one_node),
          TEST(hidden_keys_change_nothing), TEST(a_query_that_sees_nothing_weighs_all_keys),
          TEST(masks_broadcast), TEST(heads_may_be_folded_into_the_batch),
          TEST(one_head_is_shared_out), TEST(grouped_heads_share_their_keys),
          TEST(rotations_take_one_pass), TEST(near_misses_stay), TEST(hidden_keys_are_not_read))
