/* A tensor trains where its file shows that the framework trains it, and not otherwise. */
#include "tests/io/model_copy.h"
#include "tests/io/onnx_text.h"

// clang-format off
#define HIDDEN INPUT("x") OUTPUT("y") NODE("Relu", "1'x' 2'h' 3'/Relu'")
#define PAIR(name) FLOATS(name, "2", "1 2")
#define MATRIX(name) FLOATS(name, "2 2", "1 2 3 4")
#define APPLIED(op_type, name, site) HIDDEN NODE(op_type, "1'h' 1'" name "' 2'y' 3'" site "'")

#define KERNEL "net/dense/MatMul/ReadVariableOp:0"
#define DENSE(to) NODE("MatMul", "1'h' 1'" KERNEL "' 2'" to "' 3'net/dense/MatMul'")
#define KERAS MATRIX(KERNEL) PRODUCER("tf2onnx")
#define LISTED(lines) SIGNATURE(lines) PRODUCER("pytorch")

static const struct {
    const char *name;
    bool is_trained;
    const char *graph;
} cases[] = {
#define CASE(is_trained, op_type, name, site, values, ...) {name, is_trained, APPLIED(op_type, name, site) values(name) __VA_ARGS__}
    CASE(false, "Mul", "ConstantFolding/net/normalization/truediv_recip:0", "net/normalization/truediv", PAIR, KERAS),
    CASE(false, "Mul", "net/normalization/Reshape/ReadVariableOp:0", "net/normalization/mul", PAIR, KERAS),
    CASE(false, "Mul", "ConstantFolding/net/prepare/truediv_recip:0", "net/prepare/truediv", PAIR, KERAS),
    CASE(false, "Add", "net/rescaling_1/Cast_1/x:0", "net/rescaling_1/add", PAIR, KERAS),
    CASE(false, "Mul", "net/bn/batchnorm/mul:0", "net/bn/batchnorm/mul_1", PAIR, KERAS),
    CASE(false, "Add", "net/positions/Const:0", "net/positions/add", MATRIX, KERAS),
    CASE(false, "MatMul", "net/mel/matmul/b:0", "net/mel/matmul", MATRIX, KERAS),
    CASE(true, "MatMul", "net/attention/query/Reshape:0", "net/attention/query/MatMul", MATRIX, KERAS),
    CASE(true, "Mul", "net/layer_scale/mul/ReadVariableOp:0", "net/layer_scale/mul", PAIR, KERAS),
    CASE(true, "Mul", "net/gate/mul/ReadVariableOp:0", "net/gate/mul", MATRIX, KERAS),
    CASE(true, "Mul", "net/p_re_lu/Neg:0", "net/p_re_lu/mul", PAIR, KERAS),
    CASE(true, "Mul", "net/groups/Reshape_1:0", "net/groups/mul", MATRIX, NODE("Sqrt", "1'h' 2's' 3'net/groups/Rsqrt'") KERAS),
    {"net/dense/BiasAdd/ReadVariableOp:0", true, HIDDEN DENSE("p") FLOATS("net/dense/BiasAdd/ReadVariableOp:0", "1", "3")
        NODE("Add", "1'p' 1'net/dense/BiasAdd/ReadVariableOp:0' 2'y'") KERAS},
    {"const_fold_opt__9", false, HIDDEN DENSE("p") FLOATS("const_fold_opt__9", "1 1", "3")
        NODE("Add", "1'p' 1'const_fold_opt__9' 2'y' 3'net/activation/add'") KERAS},
    {"const_fold_opt__9", true, HIDDEN DENSE("p") FLOATS("const_fold_opt__9", "1 1", "3")
        NODE("Add", "1'p' 1'const_fold_opt__9' 2'y' 3'net/dense/BiasAdd'") KERAS},
    {"net/ln/ones/Const:0", false, HIDDEN NODE("Expand", "1'net/ln/ones/Const:0' 1'x' 2's'") FLOATS("net/ln/ones/Const:0", "", "1")
        NODE("BatchNormalization", "1'h' 1's' 1's' 1'h' 1'h' 2'y'") KERAS},

    CASE(false, "Add", "offset", "/Add", PAIR, ""),
    CASE(false, "MatMul", "projection", "/MatMul", MATRIX, ""),
    CASE(false, "Mul", "class_weight", "/Mul", PAIR, ""),
    CASE(false, "Mul", "onnx::Mul_7", "/norm/Mul", PAIR, ""),
    CASE(true, "Add", "pos_embed", "/Add", MATRIX, ""),
    CASE(true, "Concat", "cls_token", "/Concat", PAIR, ""),
    CASE(true, "Mul", "block.gamma_1", "/block/Mul", PAIR, ""),
    CASE(true, "Mul", "block.layer_scale", "/block/Mul", PAIR, ""),
    {"pos_embed", false, APPLIED("Add", "pos_embed", "/Add") FLOATS("pos_embed", "2 2", "0 1 0.84 0.54")},
    {"onnx::Mul_7", true, HIDDEN NODE("MatMul", "1'h' 1'fc.weight' 2'p'") NODE("Mul", "1'p' 1'onnx::Mul_7' 2'q'")
        NODE("Add", "1'q' 1'h' 2'y'") MATRIX("fc.weight") FLOATS("onnx::Mul_7", "1 2", "1 2")},

    CASE(false, "Add", "val_3", "node_add", PAIR, LISTED(PARAMETER_LINE("other", "other"))),
    CASE(true, "Add", "offset", "node_add", PAIR, LISTED(PARAMETER_LINE("offset", "offset"))),
};

/* Two fresh biases, the second of a layer that is called twice, and the 0 of a Maximum. */
#define ZERO "net/dense/BiasAdd/ReadVariableOp:0"
#define FRESH_DENSE(layer, from, kernel, to) \
    NODE("MatMul", "1'" from "' 1'" kernel "' 2'" to "p' 3'net/" layer "/MatMul'") \
    NODE("Add", "1'" to "p' 1'" ZERO "' 2'" to "' 3'net/" layer "/BiasAdd'")
static const char merged_zeros[] = HIDDEN
    FRESH_DENSE("dense", "h", KERNEL, "a") FRESH_DENSE("second", "a", "k", "b") FRESH_DENSE("second_1", "b", "k", "c")
    NODE("Max", "1'c' 1'" ZERO "' 2'y' 3'net/floor/Maximum'") FLOATS(ZERO, "1", "0") FLOATS("k", "2 2", "5 6 7 8") KERAS;

static const char merged_ones[] = HIDDEN FLOATS("gain", "2", "1 1")
    NODE("Mul", "1'h' 1'gain' 2'a'" CALL("mul.Tensor", "%h, %p_gain"))
    NODE("Mul", "1'a' 1'gain' 2'b'" CALL("mul.Tensor", "%a, %p_boost"))
    NODE("Mul", "1'b' 1'gain' 2'c'" CALL("mul.Tensor", "%b, %b_keep"))
    NODE("Mul", "1'c' 1'gain' 2'y'" CALL("mul.Tensor", "%c, %ones"))
    LISTED(PARAMETER_LINE("gain", "gain") PARAMETER_LINE("boost", "boost") BUFFER_LINE("keep", "keep"));

static const char folded_norm[] = HIDDEN FLOATS("fc.weight", "2 2", "1 2 3 4")
    NODE("Gemm", "1'h' 1'fc.weight' 2'y'" CALL("_native_batch_norm_legit_no_training.default", "%h, %p_bn_weight, %b_mean"))
    LISTED(PARAMETER_LINE("fc_weight", "fc.weight") PARAMETER_LINE("bn_weight", "bn.weight") BUFFER_LINE("mean", "bn.running_mean"));

#define FOLDED_INTO(name, dims, values, sources) APPLIED("Add", name, "node_add") FLOATS(name, dims, values) \
    FOLDED(name, sources) LISTED(PARAMETER_LINE("t", "t"))

#define PARALLEL(second_input) HIDDEN NODE("LayerNormalization", "1'h' 1'block.norm1.weight' 2'n'") \
    NODE("Relu", "1'n' 2'r'") NODE("Add", "1'r' 1'" second_input "' 2'y'") PAIR("block.norm1.weight") \
    LISTED(PARAMETER_LINE("a", "block.norm1.weight") PARAMETER_LINE("b", "block.norm2.weight"))

#define LOOKUP(call, values) INPUT("x") OUTPUT("y") NODE("Gather", "1'embed.weight' 1'x' 2'y'" call) \
    FLOATS("embed.weight", "4 2", values)

static const struct {
    int padding_row;
    const char *graph;
} lookups[] = {
    {2, LOOKUP("", "1 2 0 4 0 0 7 0")},
    {0, LOOKUP("", "0 0 3 4 0 0 7 8")},
    {-1, LOOKUP("", "1 2 3 4 0 0 0 0")},
    {-1, LOOKUP("", "0 0 0 0 0 0 0 0")},
    {-1, LOOKUP("", "0 0 3 4 5 6 7 8") PRODUCER("tf2onnx")},
    {-1, LOOKUP(CALL("embedding.default", "%p_embed_weight, %x"), "0 0 3 4 5 6 7 8")},
    {3, LOOKUP(CALL("embedding.default", "%p_embed_weight, %x, 3"), "1 2 3 4 5 6 7 8")},
};
// clang-format on

static const struct model_tensor *operand_of(const struct model *model, const char *result)
{
    return tensor_named(model, result)->producer->inputs[1];
}

static void a_layer_does_not_take_the_names_of_its_folded_norm(void)
{
    struct model model = import_graph(folded_norm);
    const struct model_tensor *weight = operand_of(&model, "y");
    CU_ASSERT_STRING_EQUAL(model_torch_name(weight), "fc.weight");
    CU_ASSERT(weight->role == ROLE_PARAMETER && weight->is_derived);
    model_free(&model);
}

static void save_and_open_again(struct model *model)
{
    save_copy(model, test_path("saved.onnx"), CONTENTS_MODEL, GIB);
    model_free(model);
    *model = import_file(test_path("saved.onnx"));
}

static void only_what_the_file_settles_trains(void)
{
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct model model = import_graph(cases[i].graph);
        const struct model_tensor *tensor = tensor_named(&model, cases[i].name);
        CHECK(model_tensor_is_trained(tensor) == cases[i].is_trained, "%s: %s", tensor->name,
              tensor->reason);
        model_free(&model);
    }
}

static void merged_keras_biases_come_apart(void)
{
    struct model model = import_graph(merged_zeros);
    for (int generation = 0; generation < 2; generation++, save_and_open_again(&model)) {
        const struct model_tensor *first = operand_of(&model, "a"),
                                  *second = operand_of(&model, "b");
        CU_ASSERT(first != second && second == operand_of(&model, "c"));
        CU_ASSERT(model_tensor_is_trained(first) && model_tensor_is_trained(second));
        CU_ASSERT(!model_tensor_is_trained(operand_of(&model, "y")));
    }
    model_free(&model);
}

static void a_keras_lstm_trains_one_bias(void)
{
    struct model model =
        import_graph(HIDDEN NODE("LSTM", "1'h' 1'" KERNEL "' 1'" KERNEL "' 1'B' 2'y'")
                         FLOATS("B", "2 4", "1 2 0 0 3 4 0 0") KERAS);
    for (int generation = 0; generation < 2; generation++, save_and_open_again(&model)) {
        const struct model_node *joining = tensor_named(&model, "B")->producer;
        REQUIRE(model_node_is(joining, "Concat"));
        CU_ASSERT(model_tensor_is_trained(joining->inputs[0]));
        CU_ASSERT(element_of(&model, joining->inputs[0]->name, 2) == 3);
        CU_ASSERT(model_node_is(joining->inputs[1]->producer, "ConstantOfShape"));
    }
    model_free(&model);
}

static void each_call_gets_its_own_argument(void)
{
    struct model model = import_graph(merged_ones);
    CU_ASSERT(operand_of(&model, "a") == tensor_named(&model, "gain"));
    CU_ASSERT(operand_of(&model, "b") == tensor_named(&model, "boost"));
    CU_ASSERT(model_tensor_is_trained(operand_of(&model, "b")));
    CU_ASSERT(operand_of(&model, "c")->role == ROLE_CONSTANT);
    CU_ASSERT(operand_of(&model, "y")->role == ROLE_CONSTANT);
    model_free(&model);
}

static void folded_rows_become_a_parameter_again(void)
{
    struct model model = import_graph(FOLDED_INTO("expand", "2 1 2", "1 2 1 2", "`t`, `val_1`"));
    const struct model_tensor *token = tensor_named(&model, "t");
    CU_ASSERT(model_tensor_is_trained(token) && !token->is_derived && !model.flaws);
    CU_ASSERT(shape_equal(&token->shape, &SHAPE(1, 1, 2)) && element_of(&model, "t", 1) == 2);
    model_free(&model);

    model = import_graph(FOLDED_INTO("embedding_1", "2 2 2", "1 2 3 4 1 2 3 4", "`add`, `t`"));
    for (int generation = 0; generation < 2; generation++, save_and_open_again(&model)) {
        const struct model_tensor *rows = tensor_named(&model, "t.rows");
        CU_ASSERT(model_tensor_is_trained(rows) && rows->is_derived && !model.flaws);
        CU_ASSERT(shape_equal(&rows->shape, &SHAPE(1, 2, 2)));
    }
    model_free(&model);
}

static void what_cannot_be_undone_is_a_flaw(void)
{
    static const struct {
        const char *parameter, *graph;
    } flawed[] = {
        {"t", FOLDED_INTO("exp", "2", "1 2", "`t`")},
        {"t", FOLDED_INTO("view", "1 2", "1 2", "`add_3`, `t`")},
        {"t", FOLDED_INTO("embedding", "1 3 2", "1 2 3 4 1 2", "`t`")}, /* one row in two places */
        {"block.norm1.weight", PARALLEL("n")},
        {NULL, PARALLEL("h")}, /* the second norm is never called */
    };
    for (size_t i = 0; i < COUNT_OF(flawed); i++) {
        struct model model = import_graph(flawed[i].graph);
        const char *wanted = flawed[i].parameter;
        CHECK(wanted ? model.flaws && strcmp(model.flaws->parameter, wanted) == 0 &&
                           strstr(model.flaws->message, "optimize=False")
                     : !model.flaws,
              "case %zu", i);
        model_free(&model);
    }
}

static void finds_the_padding_row(void)
{
    for (size_t i = 0; i < COUNT_OF(lookups); i++) {
        struct model model = import_graph(lookups[i].graph);
        int row = model.nodes.items[0]->padding_row_plus_one - 1;
        CHECK(row == lookups[i].padding_row, "case %zu has row %d", i, row);
        model_free(&model);
    }
}

TEST_MAIN(TEST(a_layer_does_not_take_the_names_of_its_folded_norm),
          TEST(only_what_the_file_settles_trains), TEST(merged_keras_biases_come_apart),
          TEST(a_keras_lstm_trains_one_bias), TEST(each_call_gets_its_own_argument),
          TEST(folded_rows_become_a_parameter_again), TEST(what_cannot_be_undone_is_a_flaw),
          TEST(finds_the_padding_row))
