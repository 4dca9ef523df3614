/* Telling what an export's tensors are: in small graphs, and in what PyTorch really wrote. */
#include "base/sizes.h"
#include "tests/io/model_copy.h"
#include "tests/io/onnx_text.h"

#include <string.h>

#define ENDS INPUT("x") OUTPUT("y")
#define HIDDEN NODE("Relu", "1'x' 2'h'") ENDS
#define SCOPE(module) " 9{1'pkg.torch.onnx.name_scopes' 2'[``, `" module "`, `call`]'}"
#define DECLARED(name) "p: PARAMETER target=`" name "`\n"

#define OLD NODE("Relu", "1'x' 2'h' 3'/Relu'") ENDS /* the older exporter names nodes so */
#define PAIR(name) FLOATS(name, "2", "1 2")

/* A scripted recurrent layer's weights have numbers for names, and their gates are reordered. */
#define GATES(name) NODE("Slice", "1'" name "' 2's'") NODE("Concat", "1's' 1's' 2'w'")
#define IN_NODE(name) NODE("Constant", "2'" name "' 5{1'value' 20:4 5{1<2 2> 2:1 9[1 2 3 4]}}")

// clang-format off
static const struct {
    const char *name;
    enum tensor_role role;
    const char *graph;
} judgements[] = {
    {"val_1", ROLE_PARAMETER, HIDDEN NODE("MatMul", "1'h' 1'val_1' 2'y'") FLOATS("val_1", "2 2", "1 2 3 4")},
    {"val_1", ROLE_PARAMETER, HIDDEN NODE("Add", "1'h' 1'val_1' 2'y'") FLOATS("val_1", "2", "1 2")},
    {"val_1", ROLE_CONSTANT, HIDDEN NODE("Mul", "1'h' 1'val_1' 2'y'") FLOATS("val_1", "", "3")},
    {"val_1", ROLE_CONSTANT, ENDS NODE("Add", "1'x' 1'val_1' 2'y'") FLOATS("val_1", "2", "1 2")},
    {"val_1", ROLE_CONSTANT, HIDDEN NODE("LayerNormalization", "1'h' 1'val_1' 2'y'") FLOATS("val_1", "2", "1 1")},
    {"where", ROLE_CONSTANT, HIDDEN NODE("Add", "1'h' 1'where' 2's'") NODE("Softmax", "1's' 2'y'")
                             FLOATS("where", "2 2", "0 -1e30 0 0")},
    {"b", ROLE_PARAMETER, HIDDEN NODE("Add", "1'h' 1'b' 2's'") NODE("Softmax", "1's' 2'y'") FLOATS("b", "2", "1 2")},
    {"unsqueeze_16", ROLE_CONSTANT, HIDDEN NODE("Mul", "1'h' 1'unsqueeze_16' 2'y'")
                                    FLOATS("unsqueeze_16", "2 2", "1 2 3 4")},
    {"rate", ROLE_CONSTANT, HIDDEN NODE("Mul", "1'h' 1'rate' 2'a'") NODE("Cos", "1'a' 2'y'") FLOATS("rate", "2", "1 2")},
    {"scales", ROLE_CONSTANT, HIDDEN NODE("Resize", "1'h' 1'' 1'scales' 2'y'") FLOATS("scales", "2", "1 2")},
    {"pos_embed", ROLE_PARAMETER, HIDDEN NODE("Add", "1'h' 1'pos_embed' 2'y'") FLOATS("pos_embed", "2 2", "1 2 3 4")},
    {"encoder.pe", ROLE_CONSTANT, HIDDEN NODE("Add", "1'h' 1'encoder.pe' 2'y'") FLOATS("encoder.pe", "2 2", "1 2 3 4")},
    {"token", ROLE_PARAMETER, HIDDEN NODE("Expand", "1'token' 2't'") NODE("Concat", "1't' 1'h' 2'y'")
                              FLOATS("token", "1 2", "1 2")},
    {"v", ROLE_STATISTIC, HIDDEN NODE("BatchNormalization", "1'h' 1's' 1's' 1'm' 1'v' 2'y'")
                          FLOATS("s", "2", "1 2") FLOATS("m", "2", "1 2") FLOATS("v", "2", "1 2")},
    {"spare", ROLE_CONSTANT, ENDS NODE("Relu", "1'x' 2'y'") FLOATS("spare", "2", "1 2")},
    {"blur", ROLE_CONSTANT, HIDDEN NODE("Conv", "1'h' 1'blur' 2'y'") FLOATS("blur", "1 1 2", "1 2")
                            SIGNATURE("b: BUFFER target=`blur` persistent=True")},
    {"scale", ROLE_PARAMETER, HIDDEN NODE("Mul", "1'h' 1'scale' 2'y'") FLOATS("scale", "", "3")
                              SIGNATURE(DECLARED("scale"))},
    {"val_1", ROLE_CONSTANT, HIDDEN NODE("MatMul", "1'h' 1'val_1' 2'y'") FLOATS("val_1", "2 2", "1 0 0 1")
                             FOLDED("val_1", "`eye`") SIGNATURE(DECLARED("other"))},
    {"w", ROLE_PARAMETER, OLD NODE("Div", "1'w' 1'h' 2'y'") FLOATS("w", "2 2", "1 2 3 4")},
    {"p", ROLE_PARAMETER, OLD NODE("Pow", "1'h' 1'p' 2'y'") FLOATS("p", "1", "3")},
    {"t", ROLE_PARAMETER, OLD NODE("Exp", "1't' 2'e'") NODE("Mul", "1'h' 1'e' 2'y'") FLOATS("t", "", "3")},
    {"onnx::Pow_1", ROLE_CONSTANT, OLD NODE("Pow", "1'h' 1'onnx::Pow_1' 2'y'") FLOATS("onnx::Pow_1", "1", "3")},
    {"n.bias", ROLE_CONSTANT, OLD NODE("Add", "1'h' 1'n.bias' 2'y'") PAIR("n.bias") PAIR("n.running_mean")
                              PAIR("n.running_var")},
    {"a.bias", ROLE_CONSTANT, OLD NODE("Mul", "1'h' 1'a.bias' 2'y'") FLOATS("a.bias", "2 2", "1 0 1 1")},
    {"a.weight_v", ROLE_CONSTANT, OLD NODE("MatMul", "1'h' 1'a.weight_v' 2'y'") PAIR("a.weight_u") PAIR("a.weight_v")},
    {"a.weight_v", ROLE_PARAMETER, OLD NODE("MatMul", "1'h' 1'a.weight_v' 2'y'") PAIR("a.weight_g") PAIR("a.weight_v")},
    {"14", ROLE_PARAMETER, OLD IN_NODE("14") GATES("14") NODE("GRU", "1'h' 1'w' 1'r' 2'y'") PAIR("r")},
    {"14", ROLE_PARAMETER, OLD GATES("14") NODE("LSTM", "1'h' 1'r' 1'r' 1'w' 2'y'") PAIR("r") PAIR("14")},
    {"14", ROLE_CONSTANT, OLD IN_NODE("14") GATES("14") NODE("GRU", "1'h' 1'r' 1'r' 1'' 1'' 1'w' 2'y'") PAIR("r")},
};

static const char behind_identity[] = HIDDEN
    NODE("Identity", "1'a.bias' 2'b.bias'")
    NODE("Add", "1'h' 1'a.bias' 2'i'") NODE("Add", "1'i' 1'b.bias' 2'y'")
    FLOATS("a.bias", "2", "1 2");

/* The last norm has no parameters, and the first runs twice. */
static const char merged_ones[] = HIDDEN
    NODE("LayerNormalization", "1'h' 1'a.weight' 2'i'" SCOPE("b"))
    NODE("LayerNormalization", "1'i' 1'a.weight' 2'j'" SCOPE("a"))
    NODE("LayerNormalization", "1'j' 1'a.weight' 2'k'" SCOPE("b"))
    NODE("LayerNormalization", "1'k' 1'a.weight' 2'y'" SCOPE("plain"))
    FLOATS("a.weight", "2", "1 1") SIGNATURE(DECLARED("a.weight") DECLARED("b.weight"));

#define GROUP_NORM(module, from, to) \
    NODE("Reshape", "1'" from "' 2'" to "r'" SCOPE(module)) \
    NODE("InstanceNormalization", "1'" to "r' 1'val_1' 2'" to "n'" SCOPE(module)) \
    NODE("Mul", "1'" to "n' 1'val_2' 2'" to "'" SCOPE(module))

static const char group_norms[] = HIDDEN GROUP_NORM("a", "h", "i") GROUP_NORM("b", "i", "y")
    FLOATS("val_1", "1", "1") FLOATS("val_2", "2 1", "1 1") FOLDED("val_2", "`a.weight`, `val_3`")
    SIGNATURE(DECLARED("a.weight") DECLARED("b.weight"));

#define FOLDED_CONVS(bias) HIDDEN \
    NODE("Conv", "1'h' 1'onnx::Conv_1' 1'onnx::Conv_2' 2'i' 3'/net/net.0/net.0.1/conv/Conv'") \
    NODE("Conv", "1'i' 1'onnx::Conv_3' 1'onnx::Conv_2' 2'y'") \
    FLOATS("onnx::Conv_1", "2 1 1", "1 2") FLOATS("onnx::Conv_3", "2 1 1", "3 4") \
    FLOATS("onnx::Conv_2", "2", bias)

/* `gain` is listed before the first certain buffer of its module, and `prior` after it. */
static const char listed_in_order[] = OLD
    NODE("Sub", "1'x' 1'center' 2'i'") NODE("Mul", "1'i' 1'gain' 2'j'") NODE("Add", "1'j' 1'prior' 2'k'")
    NODE("Add", "1'k' 1'child.shift' 2'y'") PAIR("gain") PAIR("center") PAIR("prior") PAIR("child.shift");

// clang-format on

static void judges_each_kind_of_tensor(void)
{
    for (size_t i = 0; i < COUNT_OF(judgements); i++) {
        struct model model = import_graph(judgements[i].graph);
        const struct model_tensor *tensor = tensor_named(&model, judgements[i].name);
        CHECK(tensor->role == judgements[i].role, "case %zu: %s", i, tensor->reason);
        CHECK((tensor->payload.kind == PAYLOAD_MEMORY) == (tensor->role == ROLE_CONSTANT),
              "case %zu is in the wrong place", i);
        model_free(&model);
    }
}

static void buffers_follow_parameters_and_guesses_are_named(void)
{
    struct model model = import_graph(listed_in_order);
    CU_ASSERT(has_note(&model, "by default: 'gain', 'center', 'prior' and 1 more"));
    CU_ASSERT(has_note(&model, "train='*' train='gain'"));
    CU_ASSERT(tensor_named(&model, "gain")->is_held_back);
    CU_ASSERT(tensor_named(&model, "prior")->role == ROLE_CONSTANT);
    model_free(&model);
}

static void a_recurrent_layers_bias_is_no_guess(void)
{
    struct model model = import_graph(OLD GATES("l.bias_ih_l0") NODE(
        "GRU", "1'h' 1'r' 1'r' 1'w' 2'y'") PAIR("r") PAIR("l.bias_ih_l0"));
    CU_ASSERT(tensor_named(&model, "l.bias_ih_l0")->role == ROLE_PARAMETER);
    CU_ASSERT(model.notes.count == 0);
    model_free(&model);
}

static void splits_a_duplicate_behind_identity(void)
{
    struct model model = import_graph(behind_identity);
    CU_ASSERT(model.nodes.count == 3 && tensor_named(&model, "b.bias")->role == ROLE_PARAMETER);
    CU_ASSERT(element_of(&model, "b.bias", 1) == 2);
    model_free(&model);
}

static void splits_merged_ones_by_module(void)
{
    struct model model = import_graph(merged_ones);
    struct model_node **norms = model.nodes.items + 1;
    CU_ASSERT(norms[0]->inputs[1] == tensor_named(&model, "b.weight"));
    CU_ASSERT(norms[1]->inputs[1] == tensor_named(&model, "a.weight"));
    CU_ASSERT(norms[2]->inputs[1] == norms[0]->inputs[1]);
    CU_ASSERT(norms[0]->inputs[1]->role == ROLE_PARAMETER);
    CU_ASSERT(norms[3]->inputs[1]->role == ROLE_CONSTANT);
    model_free(&model);
}

static void a_group_norms_weight_is_the_one_after_it(void)
{
    struct model model = import_graph(group_norms);
    const struct model_tensor *weight = tensor_named(&model, "b.weight");
    CU_ASSERT(model.nodes.items[6]->inputs[1] == weight && weight->flattened);
    CU_ASSERT(model.nodes.items[5]->inputs[1]->role == ROLE_CONSTANT);
    model_free(&model);
}

static void splits_shared_zeros_and_keeps_a_real_tie(void)
{
    struct model model = import_graph(FOLDED_CONVS("0 0"));
    const struct model_tensor *second = model.nodes.items[2]->inputs[2];
    CU_ASSERT(second != model.nodes.items[1]->inputs[2] && second->role == ROLE_PARAMETER);
    CU_ASSERT(has_note(&model, "folded BatchNorm") && second->is_derived && !model.flaws);
    CU_ASSERT_STRING_EQUAL(model_torch_name(tensor_named(&model, "onnx::Conv_1")),
                           "net.0.1.conv.weight");
    model_free(&model);

    model = import_graph(FOLDED_CONVS("0 1"));
    CU_ASSERT(model.nodes.items[1]->inputs[2] == model.nodes.items[2]->inputs[2]);
    model_free(&model);
}

static void restores_a_dropped_zero_bias(void)
{
    struct model model = import_graph(ENDS NODE("Gemm", "1'x' 1'fc.weight' 2'y'") FLOATS(
        "fc.weight", "1 2", "1 2") SIGNATURE(DECLARED("fc.weight") DECLARED("fc.bias")));
    const struct model_tensor *bias = tensor_named(&model, "fc.bias");
    CU_ASSERT(bias->role == ROLE_PARAMETER && model.nodes.items[0]->inputs[2] == bias);
    CU_ASSERT(shape_equal(&bias->shape, &SHAPE(2)) && element_of(&model, "fc.bias", 1) == 0);
    model_free(&model);
}

#define TWO_LAYERS_WITH(bias)                                                                      \
    ENDS NODE("Gemm", "1'x' 1'a' 1'" bias "' 2'p'") NODE("Gemm", "1'x' 1'b' 1'" bias "' 2'q'")     \
        NODE("Add", "1'p' 1'q' 2'y'") FLOATS("a", "2 2", "1 2 3 4") FLOATS("b", "2 2", "5 6 7 8")  \
            FLOATS(bias, "2", "1 2")

static void notices_a_bias_lost_in_folding(void)
{
    struct model model = import_graph(TWO_LAYERS_WITH("x_bias"));
    CU_ASSERT(has_note(&model, "gave 'p' and 'q' the one bias 'x_bias'"));
    CU_ASSERT(model_check_flaws(&model, &test_error) == EBB_INVALID);
    model_free(&model);

    model = import_graph(TWO_LAYERS_WITH("tied_bias"));
    CU_ASSERT(model.notes.count == 0);
    model_free(&model);
}

/* Each fixture lists PyTorch's weights, under the export's names, and its predictions. */
static void real_exports_train_pytorchs_weights_and_nothing_else(void)
{
    static const char *const fixtures[] = {"resnet", "mobilenet", "vgg", "unet", "bert", "gpt2"};
    for (size_t i = 0; i < COUNT_OF(fixtures); i++) {
        char path[64];
        size_t offset, matched = 0;
        snprintf(path, sizeof path, "%s/expected.safetensors", fixtures[i]);
        json_t *expected = read_safetensors_header(fixture_path(path), &offset);
        snprintf(path, sizeof path, "%s/model.onnx", fixtures[i]);
        struct model model = import_file(fixture_path(path));
        FOR_EACH (tensor, &model.stored)
            if ((*tensor)->role != ROLE_CONSTANT)
                matched += CHECK(json_object_get(expected, (*tensor)->name), "%s trains %s", path,
                                 (*tensor)->name);
        CHECK(matched + 1 == json_object_size(expected), "%s has %zu weights", path, matched);
        json_decref(expected);
        model_free(&model);
    }
}

static void both_exporters_transposed_weights_get_their_names_back(void)
{
    static const char *const cases[][2] = {
        {"bert/model.onnx", "bert.encoder.layer.0.intermediate.dense.weight"},
        {"vit/model.onnx", "encoder.layers.encoder_layer_0.self_attention.in_proj_weight"},
        {"llama/model.onnx", "model.layers.0.mlp.up_proj.weight"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct model model = import_file(fixture_path(cases[i][0]));
        size_t found = 0;
        FOR_EACH (tensor, &model.stored)
            found += strcmp(model_torch_name(*tensor), cases[i][1]) == 0 && (*tensor)->transposed &&
                     (*tensor)->role == ROLE_PARAMETER;
        CHECK(found == 1, "%s", cases[i][1]);
        model_free(&model);
    }
}

TEST_MAIN(TEST(buffers_follow_parameters_and_guesses_are_named), TEST(judges_each_kind_of_tensor),
          TEST(splits_a_duplicate_behind_identity), TEST(splits_merged_ones_by_module),
          TEST(splits_shared_zeros_and_keeps_a_real_tie), TEST(restores_a_dropped_zero_bias),
          TEST(notices_a_bias_lost_in_folding), TEST(a_recurrent_layers_bias_is_no_guess),
          TEST(a_group_norms_weight_is_the_one_after_it),
          TEST(real_exports_train_pytorchs_weights_and_nothing_else),
          TEST(both_exporters_transposed_weights_get_their_names_back))
