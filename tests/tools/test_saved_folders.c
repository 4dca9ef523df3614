/* A model that came from a folder is saved as one, and its adapter is read back. */
#include "tests/support/photo_files.h"
#include "tests/tools/runs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define QUICK " --threads 1 --search off --batch 4 "
#define TRAIN QUICK "--steps 2 --lr 0.02 "
#define BERT_DATA " --data fixtures/folders/bert/data.npz"
#define LLAMA "fixtures/folders/llama --data fixtures/folders/llama/data.npz"
#define VIT_DATA " --data fixtures/folders/vit/data.npz"

/* Each is a model, with any flags. */
static void check_alike(const char *model, const char *other, const char *data)
{
    ebbtrain_ok("predict %s %s" QUICK "--out a.npy", model, data);
    ebbtrain_ok("predict %s %s" QUICK "--out b.npy", other, data);
    struct floats a = read_npy("a.npy"), b = read_npy("b.npy");
    CHECK(a.count == b.count && relative_difference(a.values, b.values, a.count) < 1e-5,
          "%s and %s differ", model, other);
    free(a.values);
    free(b.values);
}

#define GPT2 "fixtures/folders/gpt2"
#define GPT2_DATA " --data " GPT2 "/data.npz"

static void a_language_models_run_keeps_its_form(void)
{
    ebbtrain_ok("train " GPT2 GPT2_DATA TRAIN "--lora 2 --run-dir adapted --out merged/");
    CU_ASSERT(!exists("adapted/model.onnx"));
    check_alike("merged", GPT2 " --adapter adapted/adapter", GPT2_DATA);

    ebbtrain_ok("train " GPT2 GPT2_DATA TRAIN "--train transformer.h.* --run-dir all");
    ebbtrain_ok("train " GPT2 GPT2_DATA TRAIN
                "--train transformer.h.* --run-dir all --steps 3 --out whole.onnx");
    struct stat about;
    CU_ASSERT(stat("all/model/model.safetensors", &about) == 0 && !(about.st_mode & 077));
    check_alike("all/model", "whole.onnx", GPT2_DATA);

    /* The model that a run starts from is never its result. */
    REQUIRE(mkdir("here", 0777) == 0);
    copy_fixture("folders/gpt2 here/model");
    CHECK_REFUSED(
        ebbtrain("train here/model" GPT2_DATA TRAIN "--train transformer.h.* --run-dir here"), 2,
        "here/model");
}

static void a_new_head_and_the_tokenizer_go_along(void)
{
    copy_fixture("folders/bert encoder");
    copy_replacing("encoder/config.json", "encoder/config.json", "BertForSequenceClassification\"",
                   "BertForMaskedLM\"              ");
    write_file("encoder/vocab.txt", "a\nb\n", 4);
    ebbtrain_ok("train encoder" BERT_DATA TRAIN
                "--new-head --lora 2 --out tuned/ --adapter-out lora");
    CU_ASSERT(file_holds("tuned/config.json", "BertForSequenceClassification"));
    CU_ASSERT(file_holds("tuned/config.json", "LABEL_2") &&
              !file_holds("tuned/config.json", "fair"));
    CU_ASSERT(same_contents("tuned/vocab.txt", "encoder/vocab.txt"));
    CU_ASSERT(count_matches("tuned/[a-z]*") == 3 && count_matches(".tuned*") == 0);
    check_alike("tuned", "encoder --adapter lora", BERT_DATA);
}

static void only_its_own_files_are_replaced(void)
{
    copy_fixture("folders/bert source");
    write_file("source/vocab.txt", "a\n", 2);
    REQUIRE(mkdir("out", 0777) == 0);
    write_file("out/notes.txt", "mine", 4);
    ebbtrain_ok("train source" BERT_DATA TRAIN "--out out");
    CU_ASSERT(file_holds("out/config.json", "fair") && exists("out/vocab.txt"));

    ebbtrain_ok("train " LLAMA TRAIN "--lora 2 --run-dir run --out out/");
    CU_ASSERT(file_holds("out/notes.txt", "mine") && !exists("out/vocab.txt"));
    check_alike("out", "fixtures/folders/llama --adapter run/adapter",
                "--data fixtures/folders/llama/data.npz");

    write_file("out/vocab.txt", "mine", 4);
    CHECK_REFUSED(ebbtrain("train source" BERT_DATA TRAIN "--out out/"), 2,
                  "out/vocab.txt would be");
    CHECK_REFUSED(ebbtrain("train source" BERT_DATA TRAIN "--out source/"), 2, "did not make it");
    CHECK_REFUSED(ebbtrain("export run --out run/adapter/"), 2, "holds an adapter");
    CHECK_REFUSED(ebbtrain("train " LLAMA TRAIN "--lora 2 --out both/ --adapter-out ./both"), 2,
                  "give the adapter its own");
    CU_ASSERT(file_holds("out/vocab.txt", "mine"));
    CU_ASSERT(same_contents("source/model.safetensors", "fixtures/folders/bert/model.safetensors"));
}

static void a_folder_that_cannot_be_written_leaves_nothing(void)
{
    const struct launch small_disk = {.most_file_bytes = 4096};
    const struct outcome *outcome =
        launch_finish(launch_start(&small_disk, "train " LLAMA TRAIN "--out full/"));
    CHECK_REFUSED(outcome, 1, "no space");
    CU_ASSERT(!exists("full") && count_matches(".full*") == 0);
}

static void an_adapter_of_vit_has_the_names_of_both_versions(void)
{
    ebbtrain_ok("train fixtures/folders/vit" VIT_DATA TRAIN
                "--lora 2 --adapter-out vit --out whole/");
    CU_ASSERT(file_holds("vit/adapter_config.json", "\"vit.layers.1.mlp.fc2\""));
    CU_ASSERT(file_holds("vit/adapter_config.json", "\"vit.encoder.layer.1.output.dense\""));
    check_alike("whole", "fixtures/folders/vit --adapter vit", VIT_DATA);
}

static void check_holds(const char *path, const char *words)
{
    CHECK(file_holds(path, words), "%s lacks %s", path, words);
}

static void a_models_own_crop_and_filter_are_used_and_saved(void)
{
    static const char timm[] =
        "{\"architecture\": \"mobilenetv3_small_100\", \"num_classes\": 2, \"pretrained_cfg\": "
        "{\"input_size\": [3, 32, 32], \"crop_pct\": 0.75, \"interpolation\": \"bicubic\"}}";
    static const char processor[] =
        "{\"size\": {\"height\": 8, \"width\": 12}, \"do_center_crop\": true, \"resample\": 3}";
    write_shade("shades/dark/a.png", 10);
    write_shade("shades/grey/a.png", 120);
    write_shade("shades/light/a.png", 240);
    copy_fixture("folders/vit cropping");
    write_file("cropping/preprocessor_config.json", processor, strlen(processor));
    ebbtrain_ok("train cropping --data shades" TRAIN "--batch 3 --new-head --out of-vit/");
    check_holds("of-vit/preprocessor_config.json", "\"height\": 8,\n    \"width\": 12");
    check_holds("of-vit/preprocessor_config.json", "\"height\": 4,\n    \"width\": 6");
    check_holds("of-vit/preprocessor_config.json", "\"resample\": 3");

    ebb_model *model;
    REQUIRE(mkdir("timm", 0777) == 0);
    REQUIRE_OK(ebb_model_open("zoo:mobilenetv3-small,classes=2", &model, &test_error));
    save_model(model, "timm/model.safetensors");
    ebb_model_close(model);
    write_file("timm/config.json", timm, strlen(timm));
    ebbtrain_ok("train timm --data shades" QUICK "--batch 3 --steps 1 --lr 0.1 --new-head "
                "--train classifier.* --freeze-norm --out of-timm/");
    check_holds("of-timm/config.json", "\"crop_pct\": 0.75");
    check_holds("of-timm/config.json", "\"interpolation\": \"bicubic\"");
}

/* The head is a copy of the embedding, but for as many bytes at its end. */
static void save_with_copied_head(size_t different_bytes)
{
    size_t length;
    char *bytes = read_file("fixtures/folders/qwen3/model.safetensors", &length);
    json_t *header = read_safetensors_header("fixtures/folders/qwen3/model.safetensors");
    json_int_t table, head, end;
    REQUIRE(!json_unpack(header, "{s:{s:[I]},s:{s:[II]}}", "model.embed_tokens.weight",
                         "data_offsets", &table, "lm_head.weight", "data_offsets", &head, &end));
    json_decref(header);
    uint64_t header_bytes;
    memcpy(&header_bytes, bytes, sizeof header_bytes);
    char *data = bytes + sizeof header_bytes + header_bytes;
    memcpy(data + head, data + table, (size_t)(end - head) - different_bytes);
    write_file("twice/model.safetensors", bytes, length);
    free(bytes);
    ebbtrain_ok("train twice --data twice/data.npz" TRAIN
                "--lora 2 --adapter-out apart --out once/");
}

static void a_head_is_tied_only_if_it_is_a_copy(void)
{
    copy_fixture("folders/qwen3 twice");
    copy_replacing("twice/config.json", "twice/config.json", "embeddings\": false",
                   "embeddings\": true ");
    save_with_copied_head(0);
    check_holds("once/config.json", "\"tie_word_embeddings\": true");
    save_with_copied_head(2);
    check_holds("once/config.json", "\"tie_word_embeddings\": false");
    check_alike("once", "twice --adapter apart", "--data twice/data.npz");
}

/* The file has its matrices transposed. */
static void an_adapter_of_an_onnx_model_is_read_back(void)
{
    ebbtrain_ok("train fixtures/bert/model.onnx --data fixtures/bert/data.npz" TRAIN
                "--new-head --lora 2 --train *layer.0.output.dense* --lora-targets query "
                "--adapter-out of-onnx --out merged.onnx");
    check_alike("merged.onnx", "fixtures/bert/model.onnx --adapter of-onnx",
                "--data fixtures/bert/data.npz");
}

/* A tile of either model's widest matrix is merged in several bands, by rows and by columns. */
static void a_large_weight_is_merged_as_it_is_applied(void)
{
    static const char *const models[] = {
        "zoo:gpt2,layers=1,width=192,vocabulary=8,length=4",
        "zoo:llama-1b,layers=1,width=128,heads=4,inner=1024,vocabulary=8,length=4"};
    write_npy("ids.npy", "<i8", "1, 4", (int64_t[]){1, 7, 2, 5}, 4 * sizeof(int64_t));
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        char adapted[128];
        snprintf(adapted, sizeof adapted, "%s --adapter large", models[i]);
        ebbtrain_ok("train %s --data ids.npy" QUICK
                    "--lr 0.1 --lora 2 --tile 1M --adapter-out large --out large.onnx",
                    models[i]);
        check_alike("large.onnx", adapted, "--data ids.npy");
    }
}

TEST_MAIN(TEST(a_large_weight_is_merged_as_it_is_applied),
          TEST(a_language_models_run_keeps_its_form), TEST(a_new_head_and_the_tokenizer_go_along),
          TEST(only_its_own_files_are_replaced),
          TEST(a_folder_that_cannot_be_written_leaves_nothing),
          TEST(an_adapter_of_vit_has_the_names_of_both_versions),
          TEST(a_models_own_crop_and_filter_are_used_and_saved),
          TEST(a_head_is_tied_only_if_it_is_a_copy), TEST(an_adapter_of_an_onnx_model_is_read_back))
