/* Hugging Face and timm folders as the command's model. tests/fixtures/folders.py made the models.
 */
#include "model/preprocessing.h"
#include "tests/support/photo_files.h"
#include "tests/tools/runs.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TOLERANCE 1e-4
#define QUICK " --threads 1 --search off "
#define TINY_DECODER "layers=1,width=8,heads=2,kv_heads=1,inner=8,vocabulary=600"

/* ---- Making folders ---- */

static void put_text(const char *path, const char *text)
{
    write_file(path, text, strlen(text));
}

/* Makes the folder "m" a fresh copy of a fixture. */
static void copy_model(const char *name)
{
    char words[64];
    enter_test_folder();
    launch_finish(launch_start(&(struct launch){"rm", .is_system = true}, "-rf m run"));
    snprintf(words, sizeof words, "folders/%s m", name);
    copy_fixture(words);
}

/* Sets these members of a JSON file's object. */
static void edit_json(const char *path, const char *members)
{
    json_t *object = json_load_file(path, 0, NULL), *changes = json_loads(members, 0, NULL);
    REQUIRE(json_object_update(object, changes) == 0 && json_dump_file(object, path, 0) == 0);
    json_decref(object);
    json_decref(changes);
}

static void put_safetensors(const char *path, const char *header, size_t data_bytes)
{
    uint64_t length = strlen(header);
    char *bytes = calloc(sizeof length + length + data_bytes + 1, 1);
    REQUIRE(bytes);
    memcpy(bytes, &length, sizeof length);
    memcpy(bytes + sizeof length, header, length + 1);
    write_file(path, bytes, sizeof length + length + data_bytes);
    free(bytes);
}

/* A folder with a zoo model's first weights. */
static void save_zoo(const char *source, const char *folder, const char *config)
{
    char path[64];
    ebb_model *model;
    enter_test_folder();
    REQUIRE(mkdir(folder, 0777) == 0);
    REQUIRE_OK(ebb_model_open(source, &model, &test_error));
    snprintf(path, sizeof path, "%s/model.safetensors", folder);
    save_model(model, path);
    ebb_model_close(model);
    snprintf(path, sizeof path, "%s/config.json", folder);
    put_text(path, config);
}

static ebb_status try_open(const char *folder)
{
    ebb_model *model;
    ebb_status status = ebb_model_open(folder, &model, &test_error);
    ebb_model_close(model);
    return status;
}

/* ---- Against transformers ---- */

static bool agrees(double got, const json_t *list, size_t index)
{
    double wanted = json_number_value(json_array_get(list, index));
    return fabs(got - wanted) <= TOLERANCE * fmax(1, fabs(wanted));
}

static void check_family(const char *name, const char *flags)
{
    copy_model(name);
    json_t *expected = json_load_file("m/expected.json", 0, NULL);
    const json_t *losses = json_object_get(expected, "losses");
    const json_t *logits = json_object_get(expected, "logits");
    const struct outcome *run =
        ebbtrain_ok("train m --data m/data.npz --json --out m.onnx %s" QUICK "%s",
                    text_of(expected, "flags"), flags);
    REQUIRE(json_array_size(losses) == 5 && json_array_size(logits) > 0);
    for (size_t step = 0; step < json_array_size(losses); step++)
        CHECK(agrees(number_of(json_array_get(run->lines, step), "loss"), losses, step),
              "%s: the loss of step %zu", name, step + 1);

    ebbtrain_ok("predict m.onnx --data m/data.npz --batch 3 --out y.npy" QUICK);
    struct floats got = read_npy("y.npy");
    bool all_agree = got.count >= json_array_size(logits);
    for (size_t i = 0; all_agree && i < json_array_size(logits); i++)
        all_agree = agrees(got.values[i], logits, i);
    CHECK(all_agree, "%s: the logits after training", name);
    free(got.values);
    json_decref(expected);
}

static void each_family_trains_as_in_transformers(void)
{
    static const char *const names[] = {
        "llama",      "llama_classifier",  "qwen2",   "qwen3", "gemma3", "gpt2", "bert",
        "distilbert", "distilbert_tagger", "roberta", "vit"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        check_family(names[i], "");
    check_family("gemma3", "--tile 400");
}

/* ---- What comes with a folder ---- */

static void follows_the_links_of_a_cache(void)
{
    copy_model("qwen2");
    REQUIRE(mkdir("snapshot", 0777) == 0);
    json_t *index = json_load_file("m/model.safetensors.index.json", 0, NULL), *shard;
    json_t *names = json_object_get(index, "weight_map");
    json_object_set_new(names, "index", json_string("model.safetensors.index.json"));
    json_object_set_new(names, "config", json_string("config.json"));
    const char *key;
    json_object_foreach (names, key, shard) {
        char blob[128], link[128];
        snprintf(blob, sizeof blob, "../m/%s", json_string_value(shard));
        snprintf(link, sizeof link, "snapshot/%s", json_string_value(shard));
        REQUIRE(exists(link) || symlink(blob, link) == 0);
    }
    json_decref(index);
    double loss = number_of(ebbtrain_ok("eval m --data m/data.npz --json" QUICK)->last, "loss");
    CU_ASSERT(number_of(ebbtrain_ok("eval snapshot/ --data m/data.npz --json" QUICK)->last,
                        "loss") == loss);
}

static void text_uses_the_folders_tokenizer(void)
{
    save_zoo("zoo:smollm2-135m," TINY_DECODER, "lm",
             "\xef\xbb\xbf{\"model_type\": \"llama\", \"num_hidden_layers\": 1, \"hidden_size\": 8,"
             "\"num_attention_heads\": 2, \"num_key_value_heads\": 1, \"intermediate_size\": 8,"
             "\"vocab_size\": 600, \"tie_word_embeddings\": true}");
    REQUIRE(mkdir("notes", 0777) == 0);
    put_text("notes/a.txt",
             "The pump runs at night, and the valve stays shut until the morning.\n");
    put_text("lines.jsonl",
             "{\"body\": \"The fan starts when the room is warmer than outside.\"}\n");
    CHECK_REFUSED(ebbtrain("eval lm --data notes/a.txt --seq-len 4"), 2, "has no tokenizer.json");
    copy_fixture("text/tokenizer.json lm");
    const char *eval = "--seq-len 4 --json" QUICK;
    double loss = number_of(
        ebbtrain_ok("eval lm --data notes --tokenizer fixtures/text %s", eval)->last, "loss");
    CU_ASSERT(number_of(ebbtrain_ok("eval lm --data notes %s", eval)->last, "loss") == loss);
    REQUIRE(link("notes/a.txt", "NOTES") == 0);
    CU_ASSERT(number_of(ebbtrain_ok("eval lm --data NOTES %s", eval)->last, "loss") == loss);
    ebbtrain_ok("train lm --data lines.jsonl --text-key body --seq-len 4 --lora 2 --steps 1 "
                "--adapter-out a" QUICK);
    CU_ASSERT(file_holds("a/adapter_config.json", "q_proj"));
}

static double loss_of_tokens(const int64_t *ids, const int64_t *mask, size_t count)
{
    char shape[16];
    snprintf(shape, sizeof shape, "1, %zu", count);
    write_npy("tokens/input_ids.npy", "<i8", shape, ids, count * sizeof *ids);
    write_npy("tokens/attention_mask.npy", "<i8", shape, mask, count * sizeof *mask);
    return number_of(ebbtrain_ok("eval m --data tokens --json" QUICK)->last, "loss");
}

static void a_decoder_leaves_out_the_padding_that_a_mask_shows(void)
{
    static const int64_t ids[] = {0, 0, 5, 3, 7, 0, 0}, mask[] = {0, 0, 1, 1, 1, 0, 0};
    copy_model("gpt2");
    REQUIRE(mkdir("tokens", 0777) == 0);
    double unpadded = loss_of_tokens(ids + 2, mask + 2, 3);
    CU_ASSERT(fabs(loss_of_tokens(ids + 2, mask + 2, 5) - unpadded) < 1e-5);
    CU_ASSERT(fabs(loss_of_tokens(ids, mask, 5) - unpadded) < 1e-5);
}

static void check_metadata(const char *source, const char *key, const char *words)
{
    ebb_model *model;
    REQUIRE_OK(ebb_model_open(source, &model, &test_error));
    const char *value = ebb_model_metadata(model, key);
    CHECK(words ? value && strstr(value, words) : !value, "%s has %s", source,
          value ? value : "none");
    ebb_model_close(model);
}

static void takes_classes_and_preprocessing(void)
{
    check_metadata(fixture_path("folders/bert"), EBB_CLASSES_KEY, "[\"bad\", \"fair\", \"good\"]");
    check_metadata(fixture_path("folders/roberta"), EBB_CLASSES_KEY, NULL);
    copy_model("vit");
    put_text("m/preprocessor_config.json",
             "{\"do_rescale\": false, \"image_mean\": 51, \"image_std\": [255, 51, 102]}");
    check_metadata("m", PREPROCESSING_KEY,
                   "\"width\": 6, \"height\": 4, \"channels\": 3, \"fit\": \"stretch\", "
                   "\"mean\": [0.2, 0.2, 0.2], \"std\": [1.0, 0.2, 0.4]");
    put_text("m/preprocessor_config.json", "{\"image_std\": 0}");
    CHECK_FAILS(try_open("m"), EBB_INVALID, "preprocessor_config.json: its mean and std");
}

static void a_timm_folder_learns_photos(void)
{
    save_zoo("zoo:mobilenetv3-small,classes=2", "timm",
             "{\"architecture\": \"mobilenetv3_small_100\", \"num_classes\": 2, \"label_names\": "
             "[\"cat\", \"dog\"],"
             "\"pretrained_cfg\": {\"input_size\": [3, 32, 32], \"mean\": [0, 0.25, 0.5]}}");
    check_metadata("timm", EBB_CLASSES_KEY, "[\"cat\", \"dog\"]");
    write_shade("shades/dark/a.png", 10);
    write_shade("shades/grey/a.png", 120);
    write_shade("shades/light/a.png", 240);
    const struct outcome *run =
        ebbtrain_ok("train timm --data shades --new-head --train classifier.* --freeze-norm "
                    "--steps 1 --batch 3 --out shades.onnx" QUICK);
    CU_ASSERT(!strstr(run->err, "--normalize"));
    check_metadata("shades.onnx", EBB_CLASSES_KEY, "[\"dark\", \"grey\", \"light\"]");
    check_metadata(
        "shades.onnx", PREPROCESSING_KEY,
        "\"height\": 32, \"channels\": 3, \"fit\": \"crop\", \"mean\": [0.0, 0.25, 0.5]");
    edit_json("timm/config.json", "{\"model_args\": {\"output_stride\": 16}}");
    CHECK_FAILS(try_open("timm"), EBB_INVALID, "model_args.output_stride = 16, which is not");
}

/* ---- Heads, ties and runs ---- */

static void an_encoder_without_a_head_gets_one(void)
{
    copy_model("distilbert");
    edit_json("m/config.json", "{\"architectures\": [\"DistilBertForMaskedLM\"]}");
    CHECK_REFUSED(ebbtrain("eval m --data m/data.npz"), 2, "without a classifier");
    ebbtrain_ok("train m --data m/data.npz --lora 2 --steps 2 --run-dir run "
                "--adapter-out peft" QUICK);
    json_t *saved = read_safetensors_header("peft/adapter_model.safetensors");
    CU_ASSERT(json_object_get(saved, "base_model.model.pre_classifier.weight") != NULL);
    CU_ASSERT(json_object_get(saved, "base_model.model.classifier.weight") != NULL);
    json_decref(saved);
    ebbtrain_ok("export run --out exported.onnx");
    struct floats bias = read_onnx_tensor("exported.onnx", "classifier.bias");
    CU_ASSERT(bias.count == 3);
    free(bias.values);
}

static void a_head_that_differs_from_its_table_is_not_tied(void)
{
    copy_model("qwen3");
    double loss = number_of(ebbtrain_ok("eval m --data m/data.npz --json" QUICK)->last, "loss");
    edit_json("m/config.json", "{\"tie_word_embeddings\": true}");
    CU_ASSERT(number_of(ebbtrain_ok("eval m --data m/data.npz --json" QUICK)->last, "loss") ==
              loss);
}

static void dropout_follows_the_configuration(void)
{
    const char *train = "train m --data m/data.npz --steps 1 --batch 4 --json --out m.onnx" QUICK;
    copy_model("gpt2");
    double loss = number_of(json_array_get(ebbtrain_ok("%s", train)->lines, 0), "loss");
    edit_json("m/config.json", "{\"resid_pdrop\": 0.5}");
    CU_ASSERT(fabs(number_of(json_array_get(ebbtrain_ok("%s", train)->lines, 0), "loss") - loss) >
              1e-3);
    CU_ASSERT(fabs(number_of(ebbtrain_ok("eval m --data m/data.npz --json" QUICK)->last, "loss") -
                   loss) < 1e-5);
}

static void a_run_belongs_to_its_folder_and_spares_it(void)
{
    copy_model("gpt2");
    const char *train = "train m/ --data m/data.npz --steps 1 --train transformer.h.1.*" QUICK;
    CHECK_REFUSED(ebbtrain("%s --out m/model.safetensors", train), 2, "holds the weights");
    CHECK_REFUSED(ebbtrain("%s --out m.onnx --trace m/config.json", train), 2, "another use");
    ebbtrain_ok("%s", train);
    CU_ASSERT(count_matches("ebbtrain-runs/m-*/last.ckpt") == 1);
    ebbtrain_ok("%s --run-dir run", train);
    edit_json("m/config.json", "{\"layer_norm_epsilon\": 0.1}");
    CHECK_REFUSED(ebbtrain("export run --out m.onnx"), 2, "model");
    int64_t ids[11] = {0};
    write_npy("long.npy", "<i8", "1, 11", ids, sizeof ids);
    CHECK_REFUSED(ebbtrain("eval m --data long.npy"), 2, "positions for 10 tokens");
}

/* ---- Refusals ---- */

static void refuses_what_it_would_compute_wrongly(void)
{
    static const char *const cases[][3] = {
        {"llama", "{\"rope_scaling\": {\"type\": \"yarn\"}}",
         "rope_scaling.type = \"yarn\", which is not"},
        {"llama", "{\"rope_scaling\": {\"rope_type\": \"llama3\"}}", "lacks rope_scaling.factor"},
        {"llama", "{\"partial_rotary_factor\": 0.5}", "partial_rotary_factor"},
        {"llama", "{\"hidden_act\": \"mish\"}", "'mish'"},
        {"llama", "{\"quantization_config\": {\"bits\": 4}}", "quantization_config"},
        {"llama", "{\"model_type\": \"mamba\"}",
         "'mamba', which is not implemented. These are llama"},
        {"llama", "{\"architectures\": [\"LlamaForQuestionAnswering\"]}", "architectures"},
        {"llama", "{\"intermediate_size\": 13}", "gate_proj.weight' has the shape [12, 8]"},
        {"llama", "{\"num_hidden_layers\": 3}", "lack 'model.layers.2.input_layernorm.weight'"},
        {"llama", "{\"num_hidden_layers\": 1}", "9 tensors, such as 'model.layers.1."},
        {"llama", "{\"num_hidden_layers\": 1e9}", "from 1 to 1024"},
        {"llama", "{\"num_key_value_heads\": 3}", "no multiple"},
        {"llama", "{\"tie_word_embeddings\": false}", "lack 'lm_head.weight'"},
        {"gemma3", "{\"use_bidirectional_attention\": true}", "use_bidirectional_attention"},
        {"gemma3", "{\"layer_types\": [\"linear_attention\"]}", "'linear_attention'"},
        {"bert", "{\"position_embedding_type\": \"relative_key\"}", "position_embedding_type"},
        {"bert", "{\"problem_type\": \"multi_label_classification\"}", "problem_type"},
        {"bert", "{\"is_decoder\": true}", "is_decoder"},
        {"bert", "{\"hidden_dropout_prob\": \"0.1\"}", "hidden_dropout_prob"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        copy_model(cases[i][0]);
        edit_json("m/config.json", cases[i][1]);
        CHECK_FAILS(try_open("m"), EBB_INVALID, cases[i][2]);
    }
}

#define ENTRY(name, type, shape, range)                                                            \
    "\"" name "\": {\"dtype\": \"" type "\", \"shape\": [" shape "], \"data_offsets\": [" range "]}"
#define GOOD_ENTRY ENTRY("a", "F32", "2", "0, 8")

static void refuses_damaged_weights(void)
{
    static const struct {
        const char *header;
        size_t data_bytes;
        const char *words;
    } cases[] = {
        {"{" GOOD_ENTRY "}", 7, "truncated"},
        {"{" GOOD_ENTRY "}", 9, "its tensors end at"},
        {"{" GOOD_ENTRY, 8, "JSON is damaged"},
        {"[]", 0, "where an object belongs"},
        {"{" GOOD_ENTRY "," GOOD_ENTRY "}", 8, "duplicate"},
        {"{" GOOD_ENTRY "," ENTRY("b", "F32", "2", "4, 12") "}", 12, "overlaps"},
        {"{" ENTRY("a", "F32", "2", "4, 12") "}", 12, "follows a gap"},
        {"{" ENTRY("a", "F32", "3", "0, 8") "}", 8, "needs 12"},
        {"{" ENTRY("a", "F32", "2", "8, 0") "}", 8, "data_offsets"},
        {"{" ENTRY("a", "F32", "4294967296, 4294967296", "0, 0") "}", 0, "2^40"},
        {"{" ENTRY("a", "F8_E4M3", "8", "0, 8") "}", 8, "'F8_E4M3'"},
        {"{" ENTRY("model.embed_tokens.weight", "I8", "12, 8", "0, 96") "}", 96,
         "where floats belong"},
        {"{}", 0, "lack 'model.embed_tokens.weight'"},
    };
    copy_model("llama");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put_safetensors("m/model.safetensors", cases[i].header, cases[i].data_bytes);
        CHECK_FAILS(try_open("m"), EBB_INVALID, cases[i].words);
    }
    put_text("m/model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
    CHECK_FAILS(try_open("m"), EBB_INVALID, "git lfs pull");
    REQUIRE(rename("m/model.safetensors", "m/pytorch_model.bin") == 0);
    CHECK_FAILS(try_open("m"), EBB_INVALID, "save_pretrained()");
    REQUIRE(unlink("m/config.json") == 0);
    CHECK_FAILS(try_open("m"), EBB_INVALID, "without config.json");
}

static void refuses_a_wrong_index(void)
{
    static const char *const cases[][2] = {
        {"{\"weight_map\": {\"a\": \"../m/config.json\"}}", "leaves the folder"},
        {"{\"weight_map\": {\"a\": \"/a.safetensors\"}}", "leaves the folder"},
        {"{\"weight_map\": {\"a\": \"absent.safetensors\"}}", "'absent.safetensors', which"},
        {"{\"weight_map\": {\"b\": \"a.safetensors\"}}", "which lacks it"},
        {"{\"weight_map\": {\"a\": 1}}", "names no file"},
        {"{}", "no weight_map"},
    };
    copy_model("qwen2");
    put_safetensors("m/a.safetensors", "{" GOOD_ENTRY "}", 8);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put_text("m/model.safetensors.index.json", cases[i][0]);
        CHECK_FAILS(try_open("m"), EBB_INVALID, cases[i][1]);
    }
}

static void check_refused_within_budget(const char *words)
{
    const struct outcome *run = ebbtrain("eval m --data m/data.npz --budget 24M");
    CHECK_REFUSED(run, 2, words);
    check_peak_rss(run, 24 * MIB);
}

static void an_oversized_header_takes_no_memory(void)
{
    copy_model("llama");
    uint64_t length = GIB;
    write_file("m/model.safetensors", &length, sizeof length);
    check_refused_within_budget("truncated");
    REQUIRE(truncate("m/model.safetensors", (off_t)(length + sizeof length)) == 0);
    check_refused_within_budget("the limit is 8");

    enum { BYTES = 3 << 20 };
    char *objects = calloc(BYTES + 1, 1);
    REQUIRE(objects);
    for (size_t i = 0; i < BYTES; i++)
        objects[i] = "[{},{}"[i < 3 ? i : 3 + i % 3];
    put_safetensors("m/model.safetensors", objects, 0);
    free(objects);
    check_refused_within_budget("more values");
}

TEST_MAIN(TEST(each_family_trains_as_in_transformers), TEST(follows_the_links_of_a_cache),
          TEST(text_uses_the_folders_tokenizer),
          TEST(a_decoder_leaves_out_the_padding_that_a_mask_shows),
          TEST(takes_classes_and_preprocessing), TEST(a_timm_folder_learns_photos),
          TEST(an_encoder_without_a_head_gets_one),
          TEST(a_head_that_differs_from_its_table_is_not_tied),
          TEST(dropout_follows_the_configuration), TEST(a_run_belongs_to_its_folder_and_spares_it),
          TEST(refuses_what_it_would_compute_wrongly), TEST(refuses_damaged_weights),
          TEST(refuses_a_wrong_index), TEST(an_oversized_header_takes_no_memory))
