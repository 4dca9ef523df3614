/* What may be a parameter and does not train is named, with a way to train it or leave it out. */
#include "base/sizes.h"
#include "tests/io/onnx_text.h"
#include "tests/support/test.h"

#include <string.h>

// clang-format off
#define HIDDEN INPUT("x") OUTPUT("y") NODE("Relu", "1'x' 2'h' 3'/Relu'")
#define OPERAND(op_type, dims, values) HIDDEN FLOATS("onnx::Op_7", dims, values) \
    NODE(op_type, "1'h' 1'onnx::Op_7' 2'y'")
#define ON_SCORES(values) HIDDEN FLOATS("onnx::Op_7", "1 2 2", values) \
    NODE("Add", "1'h' 1'onnx::Op_7' 2's'") NODE("Softmax", "1's' 2'y'")

static const struct {
    bool is_named;
    const char *graph;
} folded[] = {
    {true, ON_SCORES("0.1 0.2 0.3 0.1")}, /* a table of relative positions */
    {true, ON_SCORES("0 0 0 0")},         /* the same, fresh */
    {false, ON_SCORES("0 -10000 0 0")},
    {true, OPERAND("Div", "2", "1 2")},
    {true, OPERAND("Mul", "", "3")},
};

#define LOST(from, to, parameter) NODE("Mul", "1'" from "' 1'exp_" to "' 2'" to "'") \
    FLOATS("exp_" to, "2", "1 2") FOLDED("exp_" to, "`" parameter "`")
static const char lost[] = HIDDEN LOST("h", "1", "layers.0.gain") LOST("1", "2", "layers.0.heat")
    LOST("2", "3", "layers.11.gain") NODE("Mul", "1'3' 1'layers.11.heat' 2'y'")
    FLOATS("layers.11.heat", "2", "3 4")
    SIGNATURE(PARAMETER_LINE("a", "layers.0.gain") PARAMETER_LINE("b", "layers.0.heat")
              PARAMETER_LINE("c", "layers.11.gain") PARAMETER_LINE("d", "layers.11.heat"))
    PRODUCER("pytorch");

static const char keras_norm[] = HIDDEN
    NODE("Mul", "1'h' 1'net/bn/batchnorm/mul:0' 2'm' 3'net/bn/batchnorm/mul_1'")
    NODE("Add", "1'm' 1'const_fold_opt__9' 2'y' 3'net/bn/batchnorm/add_1'")
    FLOATS("net/bn/batchnorm/mul:0", "2", "1 2") FLOATS("const_fold_opt__9", "2", "3 4")
    PRODUCER("tf2onnx");

#define FACTOR(name, dims, values) HIDDEN NODE("Mul", "1'h' 1'" name "' 2'y'") FLOATS(name, dims, values)
static const struct {
    const char *name;
    bool is_trained;
    const char *graph;
} entries[] = {
    {"conv.gain", true, FACTOR("conv.gain", "2 1", "1 2") FLOATS("conv.weight", "2 2", "1 2 3 4")},
    {"mix.gain", false, FACTOR("mix.gain", "2 1", "1 2")},
    {"attn.temperature", true, FACTOR("attn.temperature", "2 1 1", "1 2")},
    {"attn.temperature", false, FACTOR("attn.temperature", "1 1 1", "2")},
    {"attn.attention_biases", true, FACTOR("attn.attention_biases", "2", "1 2")},
};
// clang-format on

static void all_that_was_folded_is_named_but_masks(void)
{
    for (size_t i = 0; i < COUNT_OF(folded); i++) {
        struct model model = import_graph(folded[i].graph);
        CU_ASSERT(!model_tensor_is_trained(tensor_named(&model, "onnx::Op_7")));
        CHECK(has_note(&model, "'onnx::Op_7'") == folded[i].is_named &&
                  has_note(&model, "do_constant_folding=False") == folded[i].is_named,
              "case %zu", i);
        model_free(&model);
    }
}

static void a_factor_trains_or_is_named(void)
{
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        struct model model = import_graph(entries[i].graph);
        bool is_trained = model_tensor_is_trained(tensor_named(&model, entries[i].name));
        CHECK(is_trained == entries[i].is_trained &&
                  is_trained != has_note(&model, entries[i].name),
              "case %zu", i);
        model_free(&model);
    }
}

static void one_refusal_leaves_out_every_lost_parameter_and_no_other(void)
{
    struct model model = import_graph(lost);
    CHECK_FAILS(model_check_flaws(&model, &test_error), EBB_INVALID,
                "with freeze='layers.*.gain' freeze='layers.0.heat'.");
    CU_ASSERT(has_note(&model, "'layers.0.gain', among others,") && !has_note(&model, "freeze="));
    model_free(&model);
}

static void one_glob_takes_the_folded_norms_of_keras(void)
{
    struct model model = import_graph(keras_norm);
    CU_ASSERT(has_note(&model, "'net/bn/batchnorm/folded_shift'"));
    CU_ASSERT(has_note(&model, "train='*/folded_*'"));
    FOR_EACH (tensor, &model.stored)
        CU_ASSERT(!model_tensor_is_trained(*tensor) &&
                  strstr(model_torch_name(*tensor), "/folded_"));
    model_free(&model);
}

TEST_MAIN(TEST(all_that_was_folded_is_named_but_masks), TEST(a_factor_trains_or_is_named),
          TEST(one_refusal_leaves_out_every_lost_parameter_and_no_other),
          TEST(one_glob_takes_the_folded_norms_of_keras))
