/* The lowering driver: what it makes and leaves out, the order of axes, and its messages. */
#include "base/sizes.h"
#include "model/lower/lowering.h"
#include "tests/ops/model_run.h"
#include "tests/ops/model_text.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <string.h>

struct attempt {
    struct model model;
    struct graph graph;
    struct lowered output;
};

static ebb_status lower(struct attempt *attempt, int64_t batch, bool training)
{
    graph_free(&attempt->graph);
    attempt->graph = (struct graph){0};
    TRY(lower_model(&(struct lower_request){&attempt->model, batch, training}, &attempt->graph,
                    &attempt->output, 1, &test_error));
    graph_prune(&attempt->graph, &attempt->output.value, 1);
    return EBB_OK;
}

static void finish(struct attempt *attempt)
{
    graph_free(&attempt->graph);
    model_free(&attempt->model);
}

static int count_nodes(const struct graph *graph, const char *op_name)
{
    int count = 0;
    FOR_EACH (node, &graph->nodes)
        count += strcmp((*node)->op->name, op_name) == 0;
    return count;
}

static void check_transpositions(const char *text, int wanted)
{
    struct attempt attempt = {model_from_text(text)};
    REQUIRE_OK(lower(&attempt, 2, true));
    int count = count_nodes(&attempt.graph, "Transpose");
    CHECK(count == wanted, "%d transpositions in: %s", count, text);
    finish(&attempt);
}

static void only_the_input_of_a_cnn_is_transposed(void)
{
    check_transpositions("x input [-1,4,6,6]; w weight [4,4,1,1]; s weight [4,1,1];"
                         "a Conv x w; b Conv x w; sum Add a b; r Relu sum; scaled Mul s r;"
                         "mean ReduceMean scaled [2,3]; e Conv mean w; gate Sigmoid e;"
                         "excited Mul gate scaled; both Concat excited a axis=1;"
                         "half Slice both [2] [6] [1]; padded Pad half [0,0,1,1,0,0,1,1];"
                         "y Conv padded w;",
                         1);
}

static void patches_become_tokens_without_moving(void)
{
    check_transpositions("x input [-1,3,4,4]; w weight [8,3,2,2]; m weight [8,5];"
                         "p Conv x w strides=[2,2]; f Reshape p [0,8,-1];"
                         "t Transpose f perm=[0,2,1]; y MatMul t m;",
                         1);
}

static void a_reshape_that_joins_parted_axes_transposes(void)
{
    check_transpositions("x input [-1,3,4]; t Transpose x perm=[0,2,1]; y Flatten t;", 1);
    check_transpositions("x input [-1,3,1]; t Transpose x perm=[0,2,1]; y Flatten t;", 0);
}

static void only_needed_nodes_are_lowered(void)
{
    struct attempt attempt = {model_from_text("x input [-1,3]; unused input [-1,-1];"
                                              "odd Unheard unused; y Relu x;")};
    REQUIRE_OK(lower(&attempt, 5, false));
    CU_ASSERT_EQUAL(attempt.graph.nodes.count, 2);
    CU_ASSERT_TRUE(shape_equal(&attempt.output.value->shape, &SHAPE(5, 3)));
    CU_ASSERT_STRING_EQUAL(attempt.output.value->producer->name, "node 'y' (Relu)");
    finish(&attempt);
}

static void unsupported_operators_are_listed_at_once(void)
{
    struct attempt attempt = {model_from_text("x input [1,3]; a Foo x; b Bar a; y Foo b;")};
    CHECK_FAILS(lower(&attempt, 2, false), EBB_INVALID,
                "Foo (2 nodes, such as 'a'), Bar (1 node, 'b')");
    finish(&attempt);
}

static void an_open_dimension_takes_its_default(void)
{
    struct attempt attempt = {model_from_text("x input [-1,-1]; y Relu x;")};
    CHECK_FAILS(lower(&attempt, 2, false), EBB_INVALID, "input 'x' has the shape [?, ?]");
    attempt.model.inputs.items[0]->open_dims->defaults[1] = 7;
    REQUIRE_OK(lower(&attempt, 2, false));
    CU_ASSERT_TRUE(shape_equal(&attempt.output.value->shape, &SHAPE(2, 7)));
    finish(&attempt);
}

static void a_weight_stays_in_16_bits_while_frozen(void)
{
    struct attempt attempt = {
        model_from_text("x input [-1,3]; w weight [3]; a Add x w; y Mul a w;")};
    struct model_tensor *weight = model_find(&attempt.model, "w");
    struct stored_layout layouts[4];
    REQUIRE(attempt.model.tensors.count == COUNT_OF(layouts));
    weight->dtype = DTYPE_BF16;
    for (int frozen = 0; frozen < 2; frozen++) {
        weight->frozen = frozen;
        lower_stored_layouts(&attempt.model, layouts);
        CU_ASSERT_EQUAL(layouts[weight->index].dtype, frozen ? DTYPE_BF16 : DTYPE_F32);
        for (int training = 0; training < 2; training++) {
            REQUIRE_OK(lower(&attempt, 2, training));
            CU_ASSERT_EQUAL(count_nodes(&attempt.graph, "Cast"), frozen ? 2 : 0);
            CU_ASSERT_EQUAL(attempt.output.value->needs_gradient, training && !frozen);
        }
    }
    finish(&attempt);
}

static void restriding_a_pooled_tensor_is_no_loop(void)
{
    struct attempt attempt = {model_from_text(
        "x input [2,3,4,4]; mean ReduceMean x [2,3]; ones SequenceEmpty; i,rest Loop 4 _ 0 ones;"
        "flat Reshape mean [-1]; at Add i 0; y Gather flat at;")};
    REQUIRE_OK(lower(&attempt, 5, false));
    CU_ASSERT_TRUE(shape_equal(&attempt.output.value->shape, &SHAPE(5, 3, 1, 1)));
    CU_ASSERT_EQUAL(attempt.graph.nodes.count, 2);
    finish(&attempt);
}

static void shape_arithmetic_folds(void)
{
    struct attempt attempt = {
        model_from_text("x input [-1,4,6]; s Shape x; n Gather s 0; t Gather s 1; rows Mul n t;"
                        "list Unsqueeze rows [0]; to Concat list [-1] axis=0; y Reshape x to;")};
    REQUIRE_OK(lower(&attempt, 3, false));
    CU_ASSERT_EQUAL(attempt.graph.nodes.count, 2);
    CU_ASSERT_TRUE(shape_equal(&attempt.output.value->shape, &SHAPE(12, 6)));
    finish(&attempt);
}

static void a_malformed_node_is_named_with_its_fault(void)
{
    static const char *const cases[][2] = {
        {"y Add x", "node 'y' (Add): input 2 is missing"},
        {"y Sum x _ x", "input 2 is missing"},
        {"y Add x [1.,2.]", "do not broadcast"},
        {"y Add x x axis=1", "Add has no attribute 'axis'"},
        {"y Reshape x [5,-1]", "cannot reshape [2, 3, 4] to [5, ?]"},
        {"y Reshape x [-1,-1]", "cannot reshape"},
        {"y Reshape x [5,5]", "cannot reshape"},
        {"y Reshape x [4e18,4e18,-1]", "cannot reshape"},
        {"y Reshape x [1,1,1,1,1,1,1,1,24]", "the limit is 8"},
        {"s Cast x to=7; y Reshape x s", "known before running"},
        {"y Flatten x axis=4", "axis 4 is out of range"},
        {"y Flatten x axis=1.5", "'axis' must be an integer"},
        {"y Squeeze x [1]", "does not have length 1"},
        {"y Unsqueeze x [0,-5]", "named twice"},
        {"y Unsqueeze x [0,1,2,3,4,5]", "the limit is 8"},
        {"y Transpose x perm=[0,1]", "'perm' has 2 axes"},
        {"y Transpose x perm=[0,1,1]", "named twice"},
        {"y Expand x [5]", "cannot expand"},
        {"y Expand x [1e12,1,1,1]", "too large"},
        {"y Tile x [1,2]", "2 repeats for 3 axes"},
        {"y Tile x [1,4e18,1]", "too large"},
        {"y Slice x [0] [1,2]", "differ in number"},
        {"y Slice x [0,0] [1,2] [1]", "do not match"},
        {"y Slice x [0] [1] [0] [0]", "step is 0"},
        {"y Pad x [1,1]", "two for each axis"},
        {"y Pad x [0,0,9e18,0,0,9e18]", "out of range"},
        {"y Pad x [0,0,-3,0,0,-3]", "does not fit"},
        {"y Pad x [0,0,4,0,0,0] mode=reflect", "too short"},
        {"y Pad x [0,0,0,0,0,0] mode=blur", "blur"},
        {"a,b Split x [1,1] axis=1; y Relu a", "do not add up"},
        {"a,b Split x [4] axis=2; y Relu a", "1 lengths for 2 outputs"},
        {"t Transpose x; y Concat x t axis=0", "cannot join"},
        {"y Concat x [1.] axis=0", "number of axes"},
        {"s SplitToSequence x; y SequenceAt s 2", "one of 2 parts"},
        {"s SplitToSequence x; y Relu s", "is a sequence"},
        {"s SplitToSequence x 0; y SequenceAt s 0", "length 0"},
        {"y SequenceAt x 0", "must be a sequence"},
        {"y ReduceSum x [3]", "axis 3 is out of range"},
        {"y CumSum x [0,1]", "one axis"},
        {"y DepthToSpace x blocksize=2", "do not fit"},
        {"y Range 0 5 0", "step is 0"},
        {"y ConstantOfShape [-3]", "negative"},
        {"y Trilu [1.]", "not a matrix"},
        {"y Einsum x equation=ij", "names 2 axes of an input that has 3"},
        {"y Einsum x equation=i?k", "malformed at '?k'"},
        {"y Einsum x x equation=ijk", "a term for each input"},
        {"y Einsum x equation=ijk->iz", "does not follow"},
        {"y Einsum x equation=iik", "do not broadcast"},
        {"y Einsum x x x equation=abc,def,ghi", "over 8 axes"},
        {"y Cast x to=8", "type 8 is not supported"},
        {"y Gelu x approximate=roughly", "roughly"},
        {"a,b Relu x; y Relu b", "'b' is an output that is not supported"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[200];
        snprintf(text, sizeof text, "x input [2,3,4]; %s;", cases[i][0]);
        struct attempt attempt = {model_from_text(text)};
        CHECK_FAILS(lower(&attempt, 2, true), EBB_INVALID, cases[i][1]);
        finish(&attempt);
    }
}

/* What the package of ONNX's node tests is too old to have. Expected values are worked by hand. */
static void operators_and_forms_of_opset_18_and_later(void)
{
    static const struct {
        const char *text;
        size_t count;
        float wanted[12];
    } cases[] = {
        {"y Gelu [-1.,2.];", 2, {-0.15865526f, 1.9544997f}},
        {"y Gelu [-1.,2.] approximate=tanh;", 2, {-0.15880801f, 1.9545977f}},
        {"y Mish [-1.,2.];", 2, {-0.30340146f, 1.9439590f}},
        {"y Swish [-1.,2.] alpha=2.0;", 2, {-0.11920292f, 1.9640276f}},
        {"a BitwiseAnd [12,5] 10; o BitwiseOr a 1; x BitwiseXor o 3; y BitwiseNot x;",
         2,
         {-11, -3}},
        {"y Cast [-1,300] to=2;", 2, {255, 44}},
        {"y Pad [1.,2.,3.] [2,1] mode=wrap;", 6, {2, 3, 1, 2, 3, 1}},
        {"m Reshape [1,2,3,4] [2,2]; y Pad m [-1,2] 9 [-1];", 6, {2, 9, 9, 4, 9, 9}},
        {"a,b,c Split [1,2,3,4,5] num_outputs=3; y Concat c a axis=0;", 3, {5, 1, 2}},
        {"m Reshape [1.,5.,3.,2.] [2,2]; y ReduceMax m [0] keepdims=0;", 2, {3, 5}},
        {"y ReduceL1 [1.,-5.] noop_with_empty_axes=1;", 2, {1, 5}},
        {"y ReduceMean [1,2,6];", 1, {3}},
        {"b Less [1,2] 2; y ReduceMin b;", 1, {0}},
        {"b Less [] 2; y ReduceMax b;", 1, {0}},
        {"y ReduceLogSumExp [500.,500.];", 1, {500.69315f}},
        {"y Pow [4.,16.] -0.5;", 2, {0.5f, 0.25f}},
        {"y Slice [1,2,3,4,5] [-1] [-1e19] [0] [-2];", 3, {5, 3, 1}},
        {"y Slice [1,2,3,4,5] [1] [1e19] [0] [1e19];", 1, {2}},
        {"y Slice [] [0] [-9] [0] [-1];", 0},
        {"m Reshape [1,2,3,4] [2,2]; y Concat [] m axis=-2;", 4, {1, 2, 3, 4}},
        {"s SplitToSequence [1,2,3,4,5] 2; y SequenceAt s -1;", 1, {5}},
        {"s SplitToSequence [1,2,3] [1,0,2]; y SequenceLength s;", 1, {3}},
        {"m Reshape [1,2,3,4] [2,2]; s SplitToSequence m axis=1 keepdims=0;"
         "y ConcatFromSequence s axis=0;",
         4,
         {1, 3, 2, 4}},
        {"s SequenceConstruct [1,2] [3,4]; y ConcatFromSequence s axis=-1 new_axis=1;",
         4,
         {1, 3, 2, 4}},
        {"m Reshape [1.,2.,3.,4.] [2,2]; y Einsum m m [1.,2.] equation=ij,jk,k->ki;",
         4,
         {7, 15, 20, 44}},
        {"m Reshape [1.,2.,3.,4.] [2,2]; y Einsum m [1.,2.] equation=ii,j;", 2, {5, 10}},
        {"r Range 0 9000 1; f Cast r to=1; y ReduceMean f;", 1, {4499.5f}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct model model = model_from_text(cases[i].text);
        struct model_run run = {0};
        REQUIRE_OK(model_run(&model, &run, &test_error));
        float got[COUNT_OF(cases->wanted)] = {0};
        bool fits = (size_t)shape_elements(&run.outputs->shape) == cases[i].count;
        if (fits)
            dtype_convert(DTYPE_F32, got, run.outputs->dtype, run.outputs->data, cases[i].count);
        CHECK(fits && relative_difference(got, cases[i].wanted, cases[i].count) < 1e-6,
              "wrong result of: %s", cases[i].text);
        graph_free(&run.graph);
        model_free(&model);
    }
}

/* The manual names each operator in backquotes, in the first cell of a row of its table. */
static void the_manual_lists_the_registry(void)
{
    FILE *manual = fopen(fixture_path("../../docs/reference/operators.md"), "r");
    REQUIRE(manual);
    struct table listed = {0};
    char line[1024];
    while (fgets(line, sizeof line, manual)) {
        char *rest = line + 1, *cell = strncmp(line, "| `", 3) == 0 ? strsep(&rest, "|") : NULL;
        while (strsep(&cell, "`") && cell) {
            const char *name = strsep(&cell, "`");
            CHECK(lower_supports(name), "the manual lists %s, which is not supported", name);
            REQUIRE(table_put(&listed, fingerprint_text(name, 0), 0));
        }
    }
    size_t count = 0;
    for (size_t i = 0; onnx_op_families[i]; i++)
        for (const struct onnx_op *op = onnx_op_families[i]; op->op_type; op++, count++)
            CHECK(table_get(&listed, fingerprint_text(op->op_type, 0), NULL),
                  "docs/reference/operators.md does not list %s", op->op_type);
    CHECK(count == listed.count, "an operator is registered twice");
    table_free(&listed);
    fclose(manual);
}

TEST_MAIN(TEST(only_the_input_of_a_cnn_is_transposed), TEST(patches_become_tokens_without_moving),
          TEST(a_reshape_that_joins_parted_axes_transposes), TEST(only_needed_nodes_are_lowered),
          TEST(unsupported_operators_are_listed_at_once), TEST(an_open_dimension_takes_its_default),
          TEST(a_weight_stays_in_16_bits_while_frozen), TEST(restriding_a_pooled_tensor_is_no_loop),
          TEST(shape_arithmetic_folds), TEST(a_malformed_node_is_named_with_its_fault),
          TEST(operators_and_forms_of_opset_18_and_later), TEST(the_manual_lists_the_registry))
