/* An adapter folder holds all that was trained, where PEFT will find and use it. */
#include "tests/tools/runs.h"

#include <stdlib.h>
#include <string.h>

#define ADAPTER "adapter/adapter_model.safetensors"
#define FLAGS                                                                                      \
    " --data synthetic --batch 4 --steps 2 --lr 0.1 --threads 1 --lora 2 --adapter-out adapter "   \
    "--out merged.safetensors"

static bool has_key(const char *key)
{
    char name[256];
    snprintf(name, sizeof name, "base_model.model.%s", key);
    json_t *header = read_safetensors_header(ADAPTER);
    bool has = json_object_get(header, name) != NULL;
    json_decref(header);
    return has;
}

/* The adapter has, under `key`, what the merged model has under `name`. */
static void check_holds(const char *key, const char *name)
{
    char whole_key[256];
    snprintf(whole_key, sizeof whole_key, "base_model.model.%s", key);
    REQUIRE(CHECK(has_key(key), "no %s", key));
    struct floats got = read_safetensor(ADAPTER, whole_key);
    struct floats wanted = read_safetensor("merged.safetensors", name);
    CHECK(got.count == wanted.count &&
              relative_difference(got.values, wanted.values, got.count) == 0,
          "%s differs", key);
    free(got.values);
    free(wanted.values);
}

static void check_setting(const char *key, const char *wanted)
{
    json_t *config = json_load_file("adapter/adapter_config.json", 0, NULL);
    char *text = json_dumps(json_object_get(config, key), JSON_COMPACT | JSON_ENCODE_ANY);
    CHECK(text && strcmp(text, wanted) == 0, "%s is %s", key, text);
    free(text);
    json_decref(config);
}

/* Saves layers.onnx: a square matrix for each name, one after another, and then a head. */
static void save_layers(const char *const *names, size_t count, const char *head)
{
    ebb_model *model;
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    REQUIRE_OK(ebb_model_add_input(model, "x0", EBB_FLOAT, 1, (int64_t[]){4}, &test_error));
    char inputs[256], output[32];
    for (size_t i = 0; i <= count; i++) {
        const char *name = i < count ? names[i] : head;
        REQUIRE_OK(ebb_model_add_weight(model, name, 2, (int64_t[]){4, 4}, 0, 1, &test_error));
        snprintf(inputs, sizeof inputs, "x%zu,%s", i, name);
        snprintf(output, sizeof output, "x%zu", i + 1);
        REQUIRE_OK(ebb_model_add_node(model, "Gemm", inputs, output, "transB=1", &test_error));
    }
    REQUIRE_OK(ebb_model_add_output(model, output, &test_error));
    save_model(model, "layers.onnx");
    ebb_model_close(model);
}

/* modules_to_save would copy the embedding, and leave the head with the old one. */
static void a_tied_head_stays_tied(void)
{
    ebbtrain_ok("train zoo:gpt2,layers=1,width=8,vocabulary=9,length=4 --train *.wte.weight" FLAGS);
    check_setting("modules_to_save", "null");
    check_holds("transformer.wte.weight", "transformer.wte.weight");
}

static void running_statistics_that_moved_are_saved(void)
{
    const char *train = "train fixtures/resnet/model.onnx --lora-targets 6" FLAGS;
    ebbtrain_ok("%s", train);
    check_holds("2.bn1.running_mean", "2.bn1.running_mean");
    check_holds("2.bn1.running_var", "2.bn1.running_var");
    ebbtrain_ok("%s --freeze-norm", train);
    CU_ASSERT(!has_key("2.bn1.running_mean") && has_key("6.lora_B.weight"));
}

static void layers_that_pytorch_does_not_call_are_merged(void)
{
    static const char *const names[] = {"a.self_attn.in_proj_weight", "a.self_attn.out_proj.weight",
                                        "a.linear1.weight", "b.out_proj.weight"};
    save_layers(names, COUNT_OF(names), "head.weight");
    ebbtrain_ok("train layers.onnx" FLAGS);
    check_setting("target_modules", "[\"b.out_proj\"]");
    for (size_t i = 0; i < 3; i++)
        check_holds(names[i], names[i]);

    ebbtrain_ok("train layers.onnx --lora-targets self_attn.out_proj" FLAGS);
    check_setting("target_modules", "[\"a.self_attn.out_proj\"]");
    check_holds("a.self_attn.out_proj.base_layer.weight", names[1]);
    struct floats b =
        read_safetensor(ADAPTER, "base_model.model.a.self_attn.out_proj.lora_B.weight");
    CU_ASSERT(b.count == 8 && relative_difference(b.values, (float[8]){0}, 8) == 0);
    free(b.values);
}

static void names_that_end_alike_stay_apart(void)
{
    static const char *const names[] = {"fc.weight", "block.fc.weight", "overhead.a.weight"};
    save_layers(names, COUNT_OF(names), "head.weight");
    ebbtrain_ok("train layers.onnx --lora-targets fc,a --train head.weight" FLAGS);
    check_setting("target_modules", "\"fc|block\\\\.fc|overhead\\\\.a\"");
    check_setting("modules_to_save", "null");
    check_holds("head.weight", "head.weight");
}

static void a_trained_bias_follows_its_layer_into_the_target(void)
{
    ebbtrain_ok("train zoo:gpt2,layers=1,width=8,vocabulary=9,length=4 --train *.bias" FLAGS);
    check_holds("transformer.h.0.mlp.c_fc.base_layer.bias", "transformer.h.0.mlp.c_fc.bias");
    check_holds("transformer.ln_f.weight", "transformer.ln_f.weight");
    CU_ASSERT(has_key("transformer.h.0.mlp.c_fc.lora_A.weight"));
}

static void a_weight_without_a_name_is_refused_before_training(void)
{
    static const char *const names[] = {"fc.weight", "onnx::MatMul_7"};
    save_layers(names, COUNT_OF(names), "head.weight");
    const struct outcome *run =
        ebbtrain("train layers.onnx --json --data synthetic --lora 2 --adapter-out unnamed");
    CHECK_REFUSED(run, 2, "PEFT could not load 'onnx::MatMul_7'");
    CU_ASSERT(json_array_size(run->lines) == 0);
}

/* PEFT may be given the module that holds everything, or the one around it. */
static void an_adapter_fits_with_and_without_a_wrapper(void)
{
    static const char *const names[] = {"net.fc.weight", "net.block.fc.weight"};
    save_layers(names, COUNT_OF(names), "net.head.weight");
    ebbtrain_ok("train layers.onnx --train net.head.weight" FLAGS);
    check_setting("target_modules", "\"net\\\\.fc|net\\\\.block\\\\.fc|fc|block\\\\.fc\"");
    check_holds("head.weight", "net.head.weight");
    check_holds("net.head.weight", "net.head.weight");
    struct floats inner = read_safetensor(ADAPTER, "base_model.model.fc.lora_B.weight");
    struct floats outer = read_safetensor(ADAPTER, "base_model.model.net.fc.lora_B.weight");
    CU_ASSERT(inner.count == 8 && outer.count == 8 && inner.values[0] != 0 &&
              relative_difference(inner.values, outer.values, 8) == 0);
    free(inner.values);
    free(outer.values);

    save_layers((const char *[]){"net.fc.weight", "net.net.fc.weight"}, 2, "net.head.weight");
    CHECK_REFUSED(ebbtrain("train layers.onnx" FLAGS), 2, "could mistake 'net.net.fc.weight'");
}

TEST_MAIN(TEST(a_tied_head_stays_tied), TEST(running_statistics_that_moved_are_saved),
          TEST(layers_that_pytorch_does_not_call_are_merged), TEST(names_that_end_alike_stay_apart),
          TEST(a_trained_bias_follows_its_layer_into_the_target),
          TEST(a_weight_without_a_name_is_refused_before_training),
          TEST(an_adapter_fits_with_and_without_a_wrapper))
