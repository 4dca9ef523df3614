/* Which of an export's equal tensors are one weight, and which are two that start alike. */
#include "tests/io/model_copy.h"
#include "tests/io/onnx_text.h"

// clang-format off
#define ENDS INPUT("x") OUTPUT("y")
#define MATRIX(name) FLOATS(name, "2 2", "1 2 3 4")
#define PAIR(name, values) FLOATS(name, "2", values)
#define ALIAS(from, to) NODE("Identity", "1'" from "' 2'" to "'")

#define HEAD(values) ENDS \
    NODE("Gather", "1'embed.weight' 1'x' 2'h'") NODE("MatMul", "1'h' 1'val_9' 2'y'") \
    FLOATS("embed.weight", "3 2", "1 2 3 4 5 6") FLOATS("val_9", "2 3", values)
#define TWO_PARAMETERS \
    SIGNATURE(PARAMETER_LINE("embed_weight", "embed.weight") PARAMETER_LINE("head_weight", "head.weight"))

/* As the older exporter writes a linear layer, with its weight folded and not. */
#define FOLDED_LINEAR(module, from, weight, bias, to) \
    NODE("MatMul", "1'" from "' 1'" weight "' 2'" to "p' 3'/" module "/MatMul'") \
    NODE("Add", "1'" bias "' 1'" to "p' 2'" to "' 3'/" module "/Add'")
#define LINEAR(module, from, bias, to) \
    NODE("Gemm", "1'" from "' 1'" module ".weight' 1'" bias "' 2'" to "' 3'/" module "/Gemm'")
#define MERGED(a, b, bias_a, bias_b) ENDS ALIAS(a ".weight", b ".weight") MATRIX(a ".weight") \
    LINEAR(a, "x", bias_a, "h") LINEAR(b, "h", bias_b, "y")
#define FOLDED_TWICE(second, bias) ENDS ALIAS("onnx::MatMul_1", "onnx::MatMul_2") \
    MATRIX("onnx::MatMul_1") PAIR("a.bias", "5 6") \
    FOLDED_LINEAR("a", "x", "onnx::MatMul_1", "a.bias", "h") \
    FOLDED_LINEAR(second, "h", "onnx::MatMul_2", bias, "y")

/* And the newer one. */
#define CALLED_TWICE(second, weight) ENDS MATRIX("val_1") FOLDED("val_1", "`a.weight`") \
    NODE("MatMul", "1'x' 1'val_1' 2'h'" CALL("linear.default", "%x, %p_a_weight")) \
    NODE("MatMul", "1'h' 1'" weight "' 2'y'" CALL("linear.default", "%h, %p_" second "_weight")) \
    SIGNATURE(PARAMETER_LINE("a_weight", "a.weight") PARAMETER_LINE("b_weight", "b.weight"))

static const struct {
    const char *name;
    bool is_tied;
    const char *graph;
} cases[] = {
    {"a folded head", true, HEAD("1 3 5 2 4 6")},
    {"a head that was the embedding", true, HEAD("1 3 5 2 4 6") FOLDED("val_9", "`embed.weight`") TWO_PARAMETERS},
    {"a head that only starts as it", false, HEAD("1 3 5 2 4 6") FOLDED("val_9", "`head.weight`") TWO_PARAMETERS},
    {"a head that differs in one element", false, HEAD("1 3 5 2 4.5 6")},
    {"a head with the elements in another order", false, HEAD("1 2 3 4 5 6")},
    {"a scripted head", true, ENDS ALIAS("embed.weight", "head.weight") MATRIX("embed.weight")
        NODE("Gather", "1'embed.weight' 1'x' 2'h' 3'/embed/Gather'") NODE("Gemm", "1'h' 1'head.weight' 2'y'")},
    {"a decoder that is the encoder transposed", true, ENDS MATRIX("a.weight") FLOATS("onnx::MatMul_1", "2 2", "1 3 2 4")
        LINEAR("a", "x", "", "h") NODE("MatMul", "1'h' 1'onnx::MatMul_1' 2'y'")},
    {"a decoder with a name of its own", false, ENDS MATRIX("a.weight") FLOATS("b.weight", "2 2", "1 3 2 4")
        LINEAR("a", "x", "", "h") LINEAR("b", "h", "", "y")},
    {"a folded layer that is called twice", true, FOLDED_TWICE("a_1", "a.bias")},
    {"folded layers with biases of their own", true, FOLDED_TWICE("b", "b.bias") PAIR("b.bias", "7 8")},
    {"a folded clone", false, ALIAS("a.bias", "b.bias") FOLDED_TWICE("b", "b.bias")},
    {"scripted layers with biases of their own", true,
        MERGED("a", "b", "a.bias", "b.bias") PAIR("a.bias", "5 6") PAIR("b.bias", "7 8")},
    {"scripted layers with no bias", true, MERGED("up", "down", "", "")},
    {"the blocks of a stack", false, MERGED("block.0", "block.1", "", "")},
    {"a clone", false, ALIAS("a.bias", "b.bias") MERGED("a", "b", "a.bias", "b.bias") PAIR("a.bias", "5 6")},
    {"equal weights that were not merged", false, ENDS MATRIX("up.weight") MATRIX("down.weight")
        LINEAR("up", "x", "", "h") LINEAR("down", "h", "", "y")},
    {"two calls with one parameter", true, CALLED_TWICE("a", "val_1")},
    {"two foldings of one parameter", true, CALLED_TWICE("a", "val_2") MATRIX("val_2") FOLDED("val_2", "`a.weight`")},
    {"two calls with equal parameters", false, CALLED_TWICE("b", "val_1")},
    {"a Keras head", true, ENDS FLOATS("net/embedding/ReadVariableOp:0", "3 2", "1 2 3 4 5 6")
        FLOATS("const_fold_opt__7", "2 3", "1 3 5 2 4 6") NODE("Gather", "1'net/embedding/ReadVariableOp:0' 1'x' 2'h'")
        NODE("MatMul", "1'h' 1'const_fold_opt__7' 2'y'") PRODUCER("tf2onnx")},
};
// clang-format on

static size_t count_trained_matrices(const struct model *model)
{
    size_t count = 0;
    FOR_EACH (tensor, &model->stored)
        count += (*tensor)->shape.rank == 2 && model_tensor_is_trained(*tensor);
    return count;
}

static void ties_are_told_from_equal_weights_and_survive_saving(void)
{
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        size_t wanted = cases[i].is_tied ? 1 : 2;
        struct model model = import_graph(cases[i].graph);
        CHECK(count_trained_matrices(&model) == wanted, "%s", cases[i].name);
        save_copy(&model, test_path("saved.onnx"), CONTENTS_MODEL, GIB);
        model_free(&model);
        model = import_file(test_path("saved.onnx"));
        CHECK(count_trained_matrices(&model) == wanted, "%s, once saved", cases[i].name);
        model_free(&model);
    }
}

static void a_split_matrix_has_its_own_name_and_layout(void)
{
    struct model model = import_graph(CALLED_TWICE("b", "val_1"));
    for (int generation = 0; generation < 2; generation++) {
        const struct model_tensor *second = tensor_named(&model, "y")->producer->inputs[1];
        CU_ASSERT_STRING_EQUAL(model_torch_name(second), "b.weight");
        CU_ASSERT(second->transposed && !second->is_derived);
        save_copy(&model, test_path("saved.onnx"), CONTENTS_MODEL, GIB);
        model_free(&model);
        model = import_file(test_path("saved.onnx"));
    }
    model_free(&model);
}

TEST_MAIN(TEST(ties_are_told_from_equal_weights_and_survive_saving),
          TEST(a_split_matrix_has_its_own_name_and_layout))
