/* The public model interface: the zoo, building in code, and choosing what to train. */
#include "model/handle.h"
#include "model/lower/lower.h"
#include "ops/rules.h"
#include "tests/io/model_copy.h"

#include <math.h>
#include <string.h>

#define TINY ",layers=2,width=16,heads=4,vocabulary=30,length=6"

static ebb_model *open_model(const char *source)
{
    ebb_model *model;
    REQUIRE_OK(ebb_model_open(source, &model, &test_error));
    return model;
}

static int64_t count_elements(const ebb_model *model, enum ebb_role role)
{
    int64_t total = 0;
    struct ebb_tensor_info info = {sizeof info};
    for (size_t i = 0; ebb_model_weight(model, i, &info); i++) {
        int64_t elements = info.role == role;
        for (int axis = 0; axis < info.rank; axis++)
            elements *= info.dims[axis];
        total += elements;
    }
    return total;
}

/* Checks that the model lowers, and to the output that it declares. */
static struct shape output_shape(const ebb_model *model)
{
    struct graph graph = {0};
    struct lowered output;
    struct lower_request request = {&model->model, .batch = 2, .training = true};
    REQUIRE_OK(lower_model(&request, &graph, &output, 1, &test_error));
    struct shape shape = lowered_in_order(&graph, &output, NULL)->shape;
    const struct shape *declared = &model->model.outputs.items[0]->shape;
    CU_ASSERT(declared->rank == shape.rank);
    for (int axis = 1; axis < shape.rank; axis++)
        CU_ASSERT(declared->dims[axis] == OPEN_DIM || declared->dims[axis] == shape.dims[axis]);
    graph_free(&graph);
    return shape;
}

/* The counts are torchvision's, timm's and Hugging Face's. */
static void the_zoo_has_the_published_sizes(void)
{
    static const struct {
        const char *source;
        int64_t parameters, outputs;
    } cases[] = {
        {"zoo:resnet18", 11689512, 1000},
        {"zoo:resnet50", 25557032, 1000},
        {"zoo:vgg16", 138357544, 1000},
        {"zoo:mobilenet-v2", 3504872, 1000},
        {"zoo:bert-base", 109483778, 2},
        {"zoo:gpt2", 124439808, 256 * 50257},
        {"zoo:llama-1b", 1235814400, 256 * 128256},
        {"zoo:resnet152", 60192808, 1000},
        {"zoo:mobilenetv3-small", 2542856, 1000},
        {"zoo:mobilenetv3-large", 5483032, 1000},
        {"zoo:efficientnet-b0", 5288548, 1000},
        {"zoo:vit-base", 86567656, 1000},
        {"zoo:distilbert", 66955010, 2},
        {"zoo:roberta-base", 124647170, 2},
        {"zoo:smollm2-135m", 134515008, 256 * 49152},
        {"zoo:llama-3b", 3212749824, 256 * 128256},
        {"zoo:llama-8b", 8030261248, 256 * 128256},
        {"zoo:qwen2.5-0.5b", 494032768, 256 * 151936},
        {"zoo:qwen3-0.6b", 596049920, 256 * 151936},
        {"zoo:gemma3-1b", 999885952, 256 * 262144},
        {"zoo:resnet18,classes=10,channels=1", 11175370, 10},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ebb_model *model = open_model(cases[i].source);
        struct shape shape = output_shape(model);
        CHECK(count_elements(model, EBB_ROLE_TRAINED) == cases[i].parameters &&
                  shape_elements(&shape) == 2 * cases[i].outputs,
              "%s", cases[i].source);
        ebb_model_close(model);
    }
}

static int count_nodes(const struct graph *graph, const char *op_name)
{
    int count = 0;
    FOR_EACH (node, &graph->nodes)
        count += strcmp((*node)->op->name, op_name) == 0;
    return count;
}

static void transformers_become_fused_operators(void)
{
    static const struct {
        const char *source;
        int norms, gates; /* in two layers */
    } cases[] = {
        {"zoo:llama-8b,layers=2,length=2048", 5, 2},
        {"zoo:qwen2.5-0.5b,layers=2", 5, 2},
        {"zoo:qwen3-0.6b,layers=2", 9, 2},
        {"zoo:gemma3-1b,layers=2,length=2048", 13, 2},
        {"zoo:gpt2,layers=2", 5},
        {"zoo:distilbert,layers=2", 5},
        {"zoo:roberta-base,layers=2", 5},
        {"zoo:vit-base,layers=2", 5},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ebb_model *model = open_model(cases[i].source);
        struct graph graph = {0};
        struct lowered output;
        struct lower_request request = {&model->model, .batch = 2, .training = true};
        REQUIRE_OK(lower_model(&request, &graph, &output, 1, &test_error));
        rules_apply(&graph, &output.value, 1);
        CHECK(count_nodes(&graph, "Attention") == 2 &&
                  count_nodes(&graph, "LayerNorm") == cases[i].norms &&
                  count_nodes(&graph, "Gated") == cases[i].gates,
              "%s", cases[i].source);
        CHECK(graph.region.total_bytes < MIB, "%s holds masks or angles", cases[i].source);
        graph_free(&graph);
        ebb_model_close(model);
    }
}

static void the_zoo_refuses_what_it_lacks(void)
{
    static const char *const cases[][2] = {
        {"zoo:resnet", "zoo:smallcnn, zoo:resnet18"}, {"zoo:resnet18,layers=2", "It has classes="},
        {"zoo:resnet18,classes=0", "from 1 to"},      {"zoo:resnet18,classes", "whole number"},
        {"zoo:gpt2,heads=5", "multiple of heads"},    {"zoo:unet,size=100", "size= must"},
    };
    ebb_model *model;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CHECK_FAILS(ebb_model_open(cases[i][0], &model, &test_error), EBB_INVALID, cases[i][1]);
        CU_ASSERT_PTR_NULL(model);
    }
}

static void fresh_weights_follow_the_seed_and_not_the_pieces(void)
{
    enum { COUNT = 64 * 3 * 7 * 7 };
    static float whole[COUNT];
    ebb_model *handle = open_model("zoo:resnet18");
    const struct model *model = &handle->model;
    const struct model_tensor *weight = model_find(model, "conv1.weight");
    float same, other, squares = 0;
    REQUIRE_OK(payload_read(model, weight, 1, 0, COUNT, DTYPE_F32, whole, &test_error));
    REQUIRE_OK(payload_read(model, weight, 1, 77, 1, DTYPE_F32, &same, &test_error));
    REQUIRE_OK(payload_read(model, weight, 2, 77, 1, DTYPE_F32, &other, &test_error));
    CU_ASSERT(same == whole[77] && other != same);
    for (int i = 0; i < COUNT; i++)
        squares += whole[i] * whole[i];
    CU_ASSERT(fabs(squares / COUNT / (2.0 / (64 * 7 * 7)) - 1) < 0.05);
    ebb_model_close(handle);
}

static void open_dimensions_can_be_fixed(void)
{
    ebb_model *model = open_model("zoo:unet,width=2,layers=2,classes=5");
    REQUIRE_OK(ebb_model_set_input_shape(model, "input", 3, (int64_t[]){3, 8, 12}, &test_error));
    struct shape shape = output_shape(model);
    CU_ASSERT(shape_equal(&shape, &SHAPE(2, 5, 8, 12)));
    CHECK_FAILS(ebb_model_set_input_shape(model, "input", 3, (int64_t[]){1, 8, 8}, &test_error),
                EBB_INVALID, "cannot become [?, 1, 8, 8]");
    CHECK_FAILS(ebb_model_set_input_shape(model, "x", 0, NULL, &test_error), EBB_INVALID,
                "'input'");
    ebb_model_close(model);
}

static void builds_a_model_and_survives_mistakes(void)
{
    ebb_model *model;
    ebb_error *error = &test_error;
    REQUIRE_OK(ebb_model_create(&model, error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 1, (int64_t[]){4}, error));
    REQUIRE_OK(ebb_model_add_weight(model, "w", 2, (int64_t[]){6, 4}, 0, 1, error));
    CHECK_FAILS(ebb_model_add_weight(model, "w", 0, NULL, 0, 1, error), EBB_INVALID, "already");
    CHECK_FAILS(ebb_model_add_weight(model, "v", 1, (int64_t[]){-1}, 0, 1, error), EBB_INVALID,
                "shape");
    CHECK_FAILS(ebb_model_add_weight(model, "v", 9, NULL, 0, 1, error), EBB_INVALID, "dimensions");
    CHECK_FAILS(ebb_model_add_node(model, "Gemm", "x,v", "h", NULL, error), EBB_INVALID, "'v'");
    CHECK_FAILS(ebb_model_add_node(model, "Gemm", "x,w", "h,x", NULL, error), EBB_INVALID, "'x'");
    CHECK_FAILS(ebb_model_add_node(model, NULL, "x", "h", NULL, error), EBB_INVALID, "NULL");
    static const char *const malformed[] = {"transB", "=1", "a=", "a=[1,2", "a=[1,,2]", "a=1x"};
    for (size_t i = 0; i < COUNT_OF(malformed); i++)
        CHECK_FAILS(ebb_model_add_node(model, "Gemm", "x,w", "h", malformed[i], error), EBB_INVALID,
                    "attribute");
    CHECK_FAILS(ebb_model_add_node(model, "Gemm", "x,w", "h", "transB=1 alpah=2.", error),
                EBB_INVALID, "no attribute 'alpah'. It has these: alpha beta");
    CHECK_FAILS(ebb_model_add_node(model, "Relu", "x", "h", "alpha=2.", error), EBB_INVALID,
                "It has none");
    REQUIRE_OK(ebb_model_add_node(model, "Gemm", "x, w", "h", "transB=1 alpha=5e-1", error));
    CU_ASSERT(model_attribute(model->model.nodes.items[0], "alpha")->floats[0] == 0.5f);
    REQUIRE_OK(ebb_model_add_constant(model, "to", EBB_INTEGER, 1, (int64_t[]){3},
                                      (int64_t[]){-1, 1, 6}, error));
    REQUIRE_OK(ebb_model_add_node(model, "Reshape", "h,to", "y", NULL, error));
    CHECK_FAILS(ebb_model_add_output(model, "z", error), EBB_INVALID, "'z'");
    REQUIRE_OK(ebb_model_add_output(model, "y", error));
    REQUIRE_OK(ebb_model_add_node(model, "Unheard", "y", "z", "mode=odd list=[1, 2]", error));

    struct ebb_tensor_info output = {sizeof output};
    struct ebb_node_info node = {sizeof node};
    REQUIRE(ebb_model_output(model, 0, &output) && !ebb_model_output(model, 1, &output));
    CU_ASSERT(output.rank == 3 && output.dims[0] == -1 && output.dims[2] == 6);
    CU_ASSERT(ebb_model_node(model, 0, &node) && node.supported);
    CU_ASSERT(ebb_model_node(model, 2, &node) && node.supported); /* y does not need it */

    REQUIRE_OK(ebb_model_new_head(model, 5, error));
    struct shape shape = output_shape(model);
    CU_ASSERT(shape_equal(&shape, &SHAPE(2, 1, 5)));
    ebb_model_close(model);
}

static void only_nodes_that_would_be_refused_are_unsupported(void)
{
    static const char *const nodes[][3] = {
        {"Unheard", "x", "refused"},    {"ReduceMean", "refused", "mean"},
        {"SequenceEmpty", "", "empty"}, {"Loop", "x,x,x,empty", "steps"},
        {"Add", "steps,x", "at"},       {"Reshape", "mean,x", "flat"},
        {"Gather", "flat,at", "y"},     {"Unheard", "y", "second"},
    };
    ebb_model *model;
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 1, (int64_t[]){4}, &test_error));
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        REQUIRE_OK(
            ebb_model_add_node(model, nodes[i][0], nodes[i][1], nodes[i][2], NULL, &test_error));
    REQUIRE_OK(ebb_model_add_output(model, "y", &test_error));
    REQUIRE_OK(ebb_model_add_output(model, "second", &test_error));
    struct ebb_node_info node = {sizeof node};
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        CHECK(ebb_model_node(model, i, &node) && node.supported == (i > 0), "%s", nodes[i][2]);
    ebb_model_close(model);
}

static void globs_choose_what_trains(void)
{
    ebb_model *model = open_model("zoo:smallcnn");
    CHECK_FAILS(ebb_model_train(model, "conv9*", &test_error), EBB_INVALID, "'conv1.weight'");
    CHECK_FAILS(ebb_model_freeze(model, "fc", &test_error), EBB_INVALID, "matches no weight");
    CHECK_FAILS(ebb_model_train(model, "*_mean", &test_error), EBB_INVALID, "running statistics");
    CU_ASSERT(count_elements(model, EBB_ROLE_FROZEN) == 0);
    REQUIRE_OK(ebb_model_train(model, "bn1.*", &test_error));
    REQUIRE_OK(ebb_model_train(model, "fc.*", &test_error));
    REQUIRE_OK(ebb_model_freeze(model, "*.weight", &test_error));
    CU_ASSERT(count_elements(model, EBB_ROLE_TRAINED) == 16 + 10);
    REQUIRE_OK(ebb_model_freeze_norm(model, &test_error));
    CU_ASSERT(count_elements(model, EBB_ROLE_TRAINED) == 10 && model->model.norms_frozen);
    ebb_model_close(model);
}

static void only_a_glob_that_finds_no_parameter_trains_a_constant(void)
{
    ebb_model *model = open_model(fixture_path("llama/model.onnx"));
    int64_t constants = count_elements(model, EBB_ROLE_CONSTANT);
    REQUIRE_OK(ebb_model_train(model, "*.q_proj.weight", &test_error)); /* a recovered name */
    REQUIRE_OK(ebb_model_train(model, "*", &test_error));
    CU_ASSERT(count_elements(model, EBB_ROLE_CONSTANT) == constants);
    REQUIRE_OK(ebb_model_train(model, "unsqueeze*", &test_error));
    CU_ASSERT(count_elements(model, EBB_ROLE_CONSTANT) < constants);
    ebb_model_close(model);
}

static void freezes_norms_that_are_spelled_out(void)
{
    ebb_model *model = open_model("zoo:llama-1b" TINY);
    REQUIRE_OK(ebb_model_freeze_norm(model, &test_error));
    CU_ASSERT(count_elements(model, EBB_ROLE_FROZEN) == 5 * 16);
    ebb_model_close(model);
}

static void replaces_each_kind_of_head(void)
{
    const struct {
        const char *source;
        int class_axis;
    } cases[] = {{"zoo:smallcnn", 1},
                 {"zoo:unet,width=2,layers=1,size=4", 1},
                 {"zoo:gpt2" TINY, 2},
                 {fixture_path("bert/model.onnx"), 2},
                 {fixture_path("llama/model.onnx"), 2}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ebb_model *model = open_model(cases[i].source);
        FOR_EACH (input, &model->model.inputs)
            if ((*input)->shape.dims[1] == OPEN_DIM)
                (*input)->shape.dims[1] = 4;
        CHECK_FAILS(ebb_model_new_head(model, 0, &test_error), EBB_INVALID, "classes");
        REQUIRE_OK(ebb_model_new_head(model, 13, &test_error));
        CHECK(output_shape(model).dims[cases[i].class_axis] == 13, "%s", cases[i].source);
        FOR_EACH (tensor, &model->model.stored) /* a tied embedding must stay as it is */
            CU_ASSERT(!(*tensor)->is_new_head || !strstr((*tensor)->name, "wte"));
        ebb_model_close(model);
    }
}

static void lora_trains_adapters_on_its_targets(void)
{
    ebb_model *model = open_model("zoo:llama-1b" TINY);
    CHECK_FAILS(ebb_model_add_lora(model, 0, 1, NULL, &test_error), EBB_INVALID, "rank");
    CHECK_FAILS(ebb_model_add_lora(model, 2, NAN, NULL, &test_error), EBB_INVALID, "alpha");
    CHECK_FAILS(ebb_model_add_lora(model, 2, 1, "q_proj,proj", &test_error), EBB_INVALID,
                "'proj' matches no linear layer");
    CU_ASSERT(count_elements(model, EBB_ROLE_FROZEN) == 0);
    REQUIRE_OK(ebb_model_add_lora(model, 2, 6, "q_proj,*.1.*.v_proj.weight", &test_error));
    CU_ASSERT(count_elements(model, EBB_ROLE_TRAINED) == 2 * 2 * (16 + 16) + 2 * (16 + 4));
    const struct model_tensor *weight =
        model_find(&model->model, "model.layers.1.self_attn.v_proj.weight");
    CU_ASSERT(shape_equal(&weight->lora_b->shape, &SHAPE(4, 2)) && weight->out_axis == 0);
    CU_ASSERT(weight->lora_b->payload.spread == 0 && weight->lora_a->payload.spread == 0.25f);
    CU_ASSERT(model->model.lora_scale == 3 && !model->model.wrapper);
    CHECK_FAILS(ebb_model_add_lora(model, 2, 1, NULL, &test_error), EBB_INVALID, "already");
    ebb_model_close(model);

    model = open_model("zoo:smallcnn");
    CHECK_FAILS(ebb_model_add_lora(model, 2, 1, NULL, &test_error), EBB_INVALID, "no linear layer");
    ebb_model_close(model);
}

/* Saves the adapter, and closes the model. */
static void check_adapter(ebb_model *model, const char *key, int64_t rows, const char *setting)
{
    REQUIRE_OK(ebb_check_adapter_output(model, test_path("adapter"), &test_error));
    save_copy(&model->model, test_path("adapter"), CONTENTS_ADAPTER, 0);
    size_t offset;
    json_t *header =
        read_safetensors_header(test_path("adapter/adapter_model.safetensors"), &offset);
    json_t *config = json_load_file(test_path("adapter/adapter_config.json"), 0, NULL);
    char *text = json_dumps(config, JSON_COMPACT);
    CHECK(entry_number(header, key, "shape", 0) == rows, "%s", key);
    CHECK(text && strstr(text, setting) && strstr(text, "\"r\":3,\"lora_alpha\":7,"), "%s", text);
    free(text);
    json_decref(config);
    json_decref(header);
    ebb_model_close(model);
}

static void saves_adapters_under_pefts_names(void)
{
    ebb_model *model = open_model("zoo:gpt2" TINY);
    REQUIRE_OK(ebb_model_add_lora(model, 3, 7, NULL, &test_error));
    check_adapter(model, "base_model.model.transformer.h.1.attn.c_attn.lora_B.weight", 48,
                  "\"fan_in_fan_out\":true");

    model = open_model("zoo:bert-base" TINY);
    REQUIRE_OK(ebb_model_new_head(model, 5, &test_error));
    REQUIRE_OK(ebb_model_add_lora(model, 3, 7, "query", &test_error));
    check_adapter(model, "base_model.model.classifier.bias", 5,
                  "\"modules_to_save\":[\"classifier\"]");

    model = open_model("zoo:bert-base" TINY);
    FOR_EACH (tensor, &model->model.stored)
        (*tensor)->recovered_name = region_format(&model->model.region, "held.%s", (*tensor)->name);
    REQUIRE_OK(ebb_model_add_lora(model, 3, 7, NULL, &test_error));
    check_adapter(model, "base_model.model.bert.pooler.dense.lora_A.weight", 3,
                  "\"fan_in_fan_out\":false");
}

static void rename_tensor(ebb_model *model, const char *name, const char *new_name)
{
    struct model_tensor *tensor = model_find(&model->model, name);
    REQUIRE(tensor);
    tensor->recovered_name = new_name;
}

static void an_adapter_has_all_that_peft_loads_whole(void)
{
    ebb_model *model = open_model("zoo:bert-base" TINY);
    rename_tensor(model, "bert.pooler.dense.weight", "pre_classifier.weight");
    REQUIRE_OK(ebb_model_add_lora(model, 3, 7, NULL, &test_error));
    model_find(&model->model, "classifier.bias")->frozen = false;
    check_adapter(model, "base_model.model.pre_classifier.weight", 16,
                  "\"modules_to_save\":[\"pre_classifier\",\"classifier\"]");

    model = open_model("zoo:bert-base" TINY);
    rename_tensor(model, "classifier.bias", "bert.pooler.token");
    REQUIRE_OK(ebb_model_add_lora(model, 3, 7, NULL, &test_error));
    model_find(&model->model, "classifier.bias")->frozen = false;
    check_adapter(model, "base_model.model.bert.pooler.token", 2, "\"modules_to_save\":null");

    model = open_model("zoo:resnet18");
    REQUIRE_OK(ebb_model_add_lora(model, 3, 7, "fc", &test_error));
    model_find(&model->model, "bn1.weight")->frozen = false;
    check_adapter(model, "base_model.model.bn1.weight", 64, "\"modules_to_save\":null");
}

TEST_MAIN(TEST(the_zoo_has_the_published_sizes), TEST(transformers_become_fused_operators),
          TEST(the_zoo_refuses_what_it_lacks),
          TEST(fresh_weights_follow_the_seed_and_not_the_pieces),
          TEST(open_dimensions_can_be_fixed), TEST(builds_a_model_and_survives_mistakes),
          TEST(only_nodes_that_would_be_refused_are_unsupported), TEST(globs_choose_what_trains),
          TEST(only_a_glob_that_finds_no_parameter_trains_a_constant),
          TEST(freezes_norms_that_are_spelled_out), TEST(replaces_each_kind_of_head),
          TEST(lora_trains_adapters_on_its_targets), TEST(saves_adapters_under_pefts_names),
          TEST(an_adapter_has_all_that_peft_loads_whole))
