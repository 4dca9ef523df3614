/* GGUF files as models and as adapters. tests/fixtures/gguf_models.py makes the fixtures. */
#include "model/formats/gguf/container.h"
#include "tests/tools/runs.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FILES "fixtures/gguf_files/"
#define TWIN_FOLDER "fixtures/folders/llama"
#define DATA " --data " FILES "input_ids.npy --threads 1 --search off "
#define TRAIN DATA "--steps 3 --lr 0.02 "
#define VOCABULARY 12

struct logits {
    float values[VOCABULARY];
};

/* Of the sample's last token. `model` may be followed by flags. */
static struct logits predicted(const char *model)
{
    ebbtrain_ok("predict %s" DATA "--out y.npy", model);
    struct floats all = read_npy("y.npy");
    struct logits last;
    memcpy(last.values, all.values + all.count - VOCABULARY, sizeof last.values);
    free(all.values);
    return last;
}

static struct logits expected(const char *name)
{
    json_t *all = json_load_file(fixture_path("gguf_files/expected.json"), 0, NULL);
    REQUIRE(json_array_size(json_object_get(all, name)) == VOCABULARY);
    struct logits wanted;
    for (size_t i = 0; i < VOCABULARY; i++)
        wanted.values[i] = (float)json_number_value(json_array_get(json_object_get(all, name), i));
    json_decref(all);
    return wanted;
}

static double distance(struct logits got, struct logits wanted)
{
    return relative_difference(got.values, wanted.values, VOCABULARY);
}

static void check_gives(const char *model, struct logits wanted)
{
    double difference = distance(predicted(model), wanted);
    CHECK(difference < 1e-4, "%s is off by %g", model, difference);
}

/* ---- Reading ---- */

static void each_family_gives_the_logits_of_transformers(void)
{
    static const char *const names[] = {"llama", "qwen2", "qwen3", "gemma3", "twin"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char path[64];
        snprintf(path, sizeof path, FILES "%s.gguf", names[i]);
        check_gives(path, expected(names[i]));
    }
}

/* Writes bad.gguf: the fixture, with `bytes` of `value` so far after the end of `mark`. */
static void damage(const char *mark, size_t distance_bytes, uint64_t value, size_t bytes)
{
    size_t length;
    char *contents = read_file(FILES "llama.gguf", &length);
    char *place = memmem(contents, length, mark, strlen(mark));
    REQUIRE(place != NULL);
    memcpy(place + strlen(mark) + distance_bytes, &value, bytes);
    write_file("bad.gguf", contents, length);
    free(contents);
}

static void check_not_opened(const char *words)
{
    ebb_model *model;
    CHECK_FAILS(ebb_model_open("bad.gguf", &model, &test_error), EBB_INVALID, words);
}

static void a_damaged_header_is_named(void)
{
    /* After a key come 4 bytes of type. After a matrix's name come its rank, axes, type and offset.
     */
    static const struct {
        const char *mark;
        size_t distance;
        uint64_t value;
        size_t bytes;
        const char *words;
    } cases[] = {
        {"GGU", 0, 'X', 1, "not a GGUF file"},
        {"GGUF", 0, 1, 4, "version 1"},
        {"GGUF", 0, 3 << 24, 4, "big-endian"},
        {"GGUF", 4, UINT64_MAX, 8, "the limits are"},
        {"GGUF", 12, 1 << 30, 8, "the limits are"},
        {"GGUF", 20, UINT64_MAX - 3, 8, "cut short"},
        {"general.architecture", 0, 13, 4, "values of the type 13"},
        {"general.architecture", 12, 'x', 1, "'xlama' is not supported in GGUF. These are: llama"},
        {"llama.block_count", 4, 2, 4, "model.layers.1."},
        {"llama.block_count", 4, 0, 4, "'llama.block_count' is not a size"},
        {"llama.attention.head_count", 4, 0, 4, "head_count' is not a size"},
        {"llama.feed_forward_length", 4, 64, 4, "has the shape [32, 32]"},
        {"llama.attention.value_length", 4, 4, 4, "'llama.attention.value_length' differs"},
        {"llama.rope.scaling.type", 12, 'x', 1, "'llama.rope.scaling.type' is neither"},
        {"llama.vocab", 0, 'X', 1, "'llama.vocabXsize' is not implemented"},
        {"llama.context", 0, 'X', 1, "'llama.context_length' is missing"},
        {"blk.0.ffn_u", 0, 'q', 1, "'blk.0.ffn_uq.weight' is no part"},
        {"ffn_up.weight", 0, 9, 4, "9 axes"},
        {"ffn_up.weight", 4, UINT64_MAX, 8, "impossible shape"},
        {"ffn_up.weight", 4, 16, 8, "whole blocks of 32"},
        {"ffn_up.weight", 20, 11, 4, "Q3_K, which is not supported. These work: F32, F16, Q4_0"},
        {"ffn_up.weight", 20, 999, 4, "999, which is unknown"},
        {"ffn_up.weight", 24, UINT64_MAX, 8, "does not start where"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        damage(cases[i].mark, cases[i].distance, cases[i].value, cases[i].bytes);
        check_not_opened(cases[i].words);
    }
    copy_replacing(FILES "llama.gguf", "bad.gguf", "attn_k.bias", "attn_q.bias");
    check_not_opened("'blk.0.attn_q.bias' twice");
}

static void a_file_that_is_cut_anywhere_is_refused(void)
{
    size_t length;
    char *contents = read_file(FILES "llama.gguf", &length);
    write_file("bad.gguf", contents, length - 40);
    free(contents);
    check_not_opened("is truncated");
    for (off_t end = 1500; end >= 0; end -= 7) {
        REQUIRE(truncate("bad.gguf", end) == 0);
        check_not_opened("bad.gguf is ");
    }
}

static void put(FILE *file, uint64_t value, size_t bytes)
{
    REQUIRE(fwrite(&value, bytes, 1, file) == 1);
}

static void put_text(FILE *file, const char *text)
{
    put(file, strlen(text), 8);
    fputs(text, file);
}

/* A file of no tensors and `entries` keys, up to the first key's value. */
static FILE *start_file(uint64_t entries, const char *key, enum gguf_type type)
{
    enter_test_folder();
    FILE *file = fopen("bad.gguf", "wb");
    REQUIRE(file != NULL);
    fputs(GGUF_MAGIC, file);
    put(file, GGUF_VERSION, 4);
    put(file, 0, 8);
    put(file, entries, 8);
    put_text(file, key);
    put(file, type, 4);
    return file;
}

/* One number, or as many truth values as `flags` has letters. With neither, the key is left out. */
struct change {
    const char *key;
    float number;
    const char *flags;
};

static void put_change(FILE *file, const struct change *change)
{
    put_text(file, change->key);
    put(file, change->flags ? GGUF_ARRAY : GGUF_F32, 4);
    if (!change->flags) {
        REQUIRE(fwrite(&change->number, sizeof change->number, 1, file) == 1);
        return;
    }
    put(file, GGUF_BOOL, 4);
    put(file, strlen(change->flags), 8);
    for (const char *flag = change->flags; *flag; flag++)
        put(file, *flag == 'y', 1);
}

static void put_tensor(FILE *file, const struct gguf_tensor *tensor, uint64_t offset)
{
    put_text(file, tensor->name);
    put(file, (uint64_t)tensor->shape.rank, 4);
    for (int axis = tensor->shape.rank; axis-- > 0;)
        put(file, (uint64_t)tensor->shape.dims[axis], 8);
    put(file, tensor->type, 4);
    put(file, offset, 8);
}

/* Writes Gemma's fixture without its rotary keys, with the changes and a tensor of vision first. */
static void write_gemma(const char *path, const struct change *changes)
{
    struct gguf gguf;
    size_t length;
    char *bytes = read_file(FILES "gemma3.gguf", &length);
    REQUIRE_OK(gguf_open(FILES "gemma3.gguf", &gguf, &test_error));
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(bytes, gguf.entries.items[0].start, 1, file) == 1);
    uint64_t entries = 0;
    FOR_EACH (entry, &gguf.entries) {
        bool is_kept = !strstr(entry->key, ".rope.");
        for (const struct change *change = changes; change->key; change++)
            is_kept &= strcmp(change->key, entry->key) != 0;
        entries += is_kept && fwrite(bytes + entry->start, entry->end - entry->start, 1, file);
    }
    for (; changes->key; changes++) {
        if (changes->number || changes->flags) {
            put_change(file, changes);
            entries++;
        }
    }
    put_tensor(file, &(struct gguf_tensor){"v.post_layernorm.bias", .shape = SHAPE(1)}, 0);
    FOR_EACH (tensor, &gguf.tensors)
        put_tensor(file, tensor, tensor->offset - gguf.data_offset + gguf.alignment);
    fseek(file, (long)(round_up((uint64_t)ftell(file), gguf.alignment) + gguf.alignment), SEEK_SET);
    REQUIRE(fwrite(bytes + gguf.data_offset, length - gguf.data_offset, 1, file) == 1);
    fseek(file, 8, SEEK_SET);
    put(file, gguf.tensors.count + 1, 8);
    put(file, entries, 8);
    fclose(file);
    gguf_close(&gguf);
    free(bytes);
}

#define CHANGES(...) ((const struct change[]){__VA_ARGS__, {0}})
#define EPSILON_KEY "gemma3.attention.layer_norm_rms_epsilon"
#define PATTERN_KEY "gemma3.attention.sliding_window_pattern"

static void ollamas_gemma_is_that_of_llama_cpp(void)
{
    write_gemma("plain.gguf", CHANGES({"gemma3.rope.freq_base", 50},
                                      {"gemma3.rope.freq_base_swa", 7}, {PATTERN_KEY, 2}));
    write_gemma("1b.gguf",
                CHANGES({"gemma3.rope.global.freq_base", 50}, {"gemma3.rope.local.freq_base", 7},
                        {"gemma3.final_logit_softcapping", 30}, {PATTERN_KEY, .flags = "yn"}));
    CU_ASSERT(distance(predicted("1b.gguf"), predicted("plain.gguf")) == 0);

    write_gemma("plain.gguf", CHANGES({"gemma3.rope.freq_base", 1e6f},
                                      {"gemma3.rope.scaling.factor", 8}, {EPSILON_KEY, 1e-6f}));
    write_gemma("4b.gguf", CHANGES({"gemma3.vision.block_count", 27},
                                   {"gemma3.mm.tokens_per_image", 256}, {EPSILON_KEY}));
    CU_ASSERT(distance(predicted("4b.gguf"), predicted("plain.gguf")) == 0);
    ebbtrain_ok("train 4b.gguf" DATA "--steps 1 --lora 2 --out tuned.gguf");
    struct gguf tuned;
    REQUIRE_OK(gguf_open("tuned.gguf", &tuned, &test_error));
    CU_ASSERT(gguf_find_tensor(&tuned, "v.post_layernorm.bias") != NULL);
    gguf_close(&tuned);

    write_gemma("bad.gguf", CHANGES({PATTERN_KEY, .flags = "yny"}));
    check_not_opened("one value for each layer");
}

static void a_part_of_a_split_model_and_a_huge_header_are_refused(void)
{
    FILE *file = start_file(1, "split.count", GGUF_U16);
    put(file, 3, 2);
    fclose(file);
    check_not_opened("one of 3 parts");

    file = start_file(1, "tokenizer.ggml.tokens", GGUF_ARRAY);
    put(file, GGUF_STRING, 4);
    put(file, 100000000, 8);
    fclose(file);
    REQUIRE(truncate("bad.gguf", GIB) == 0);
    const struct outcome *outcome = ebbtrain("train bad.gguf --data synthetic --budget 24M");
    CHECK_REFUSED(outcome, 2, "more than 128 MiB");
    check_peak_rss(outcome, 24 * MIB);
    CHECK_REFUSED(ebbtrain("inspect " FILES "adapter.gguf"), 2, "give this as --adapter");
}

static void a_large_vocabulary_is_walked_and_not_held(void)
{
    enum { TOKENS = 30000, TEMPLATE_BYTES = 5000 };
    char token[32];
    FILE *file = start_file(3, "tokens", GGUF_ARRAY);
    put(file, GGUF_STRING, 4);
    put(file, TOKENS, 8);
    for (int i = 0; i < TOKENS; i++) {
        snprintf(token, sizeof token, "token %d", i);
        put_text(file, token);
    }
    put_text(file, "kinds");
    put(file, GGUF_ARRAY, 4);
    put(file, GGUF_I16, 4);
    put(file, 1, 8);
    put(file, (uint64_t)-7, 2);
    put_text(file, "template");
    put(file, GGUF_STRING, 4);
    put(file, TEMPLATE_BYTES, 8);
    fprintf(file, "%*s", TEMPLATE_BYTES, "end");
    fclose(file);

    struct gguf gguf;
    struct gguf_array array;
    REQUIRE_OK(gguf_open("bad.gguf", &gguf, &test_error));
    CU_ASSERT(gguf.region.total_bytes <= 64 * KIB);
    REQUIRE_OK(gguf_array_open(&gguf, "tokens", true, &array, &test_error));
    const char *text;
    size_t length;
    int matches = 0;
    for (int i = 0; i < (int)array.count && !gguf_array_next_text(&array, &text, &length, NULL);
         i++)
        matches += (size_t)snprintf(token, sizeof token, "token %d", i) == length &&
                   memcmp(token, text, length) == 0;
    CU_ASSERT(matches == TOKENS);
    gguf_array_close(&array);

    double number;
    CHECK_FAILS(gguf_array_open(&gguf, "kinds", true, &array, &test_error), EBB_INVALID, "strings");
    REQUIRE_OK(gguf_array_open(&gguf, "kinds", false, &array, &test_error));
    REQUIRE_OK(gguf_array_next_number(&array, &number, &test_error));
    CU_ASSERT(number == -7);
    gguf_array_close(&array);

    char *loaded;
    CHECK_FAILS(gguf_load_text(&gguf, "template", 100, &loaded, &length, &test_error), EBB_INVALID,
                "the limit is 100 B");
    REQUIRE_OK(gguf_load_text(&gguf, "template", MIB, &loaded, &length, &test_error));
    CU_ASSERT(length == TEMPLATE_BYTES && strcmp(loaded + length - 3, "end") == 0);
    free(loaded);
    gguf_close(&gguf);
}

/* ---- Adapters that others made ---- */

static void either_adapter_fits_either_base(void)
{
    struct logits wanted = expected("adapted");
    CU_ASSERT(distance(expected("twin"), wanted) > 0.01);
    check_gives(TWIN_FOLDER " --adapter " FILES "peft", wanted);
    check_gives(TWIN_FOLDER " --adapter " FILES "adapter.gguf", wanted);
    check_gives(FILES "twin.gguf --adapter " FILES "peft/adapter_model.safetensors", wanted);
    check_gives(FILES "twin.gguf --adapter " FILES "adapter.gguf", wanted);
}

static void check_not_adapted(const char *base, const char *adapter, const char *words)
{
    ebb_model *model;
    enter_test_folder();
    REQUIRE_OK(ebb_model_open(base, &model, &test_error));
    CHECK_FAILS(ebb_model_load_adapter(model, adapter, &test_error), EBB_INVALID, words);
    ebb_model_close(model);
}

static void an_adapter_that_would_compute_otherwise_is_refused(void)
{
    static const char *const changes[][3] = {
        {"\"use_dora\": false", "\"use_dora\": true ", "'use_dora' is not supported"},
        {"\"rank_pattern\": {}", "\"rank_pattern\":[4]", "'rank_pattern' is not supported"},
        {"\"init_lora_weights\": false", "\"init_lora_weights\":\"loft\"", "'init_lora_weights'"},
        {"\"LORA\"", "\"LOHA\"", "'LOHA', and only LORA"},
        {"\"r\": 3", "\"r\": 4", "mixes ranks"},
    };
    copy_fixture("gguf_files/peft odd");
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        copy_replacing(FILES "peft/adapter_config.json", "odd/adapter_config.json", changes[i][0],
                       changes[i][1]);
        check_not_adapted(TWIN_FOLDER, "odd", changes[i][2]);
    }
    check_not_adapted(FILES "qwen2.gguf", FILES "adapter.gguf", "for the architecture 'llama'");
    check_not_adapted(FILES "llama.gguf", FILES "peft", "for another model");
    check_not_adapted(FILES "twin.gguf", FILES "twin.gguf", "not a LoRA adapter");
    copy_replacing(FILES "adapter.gguf", "half.gguf", "0.attn_q.weight.lora_a",
                   "0.attn_v.weight.lora_a");
    check_not_adapted(FILES "twin.gguf", "half.gguf", "model.layers.0.self_attn.");
}

/* ---- The way back ---- */

/* The fixtures' adapters have shown that reading is right, so it can check the writing. */
static void adapters_cross_between_the_layouts(void)
{
    ebbtrain_ok("train " FILES "twin.gguf" TRAIN "--lora 2 --lora-alpha 5 --tile 256 "
                "--adapter-out of-gguf --out merged.gguf");
    struct logits wanted = predicted("merged.gguf");
    CU_ASSERT(distance(expected("twin"), wanted) > 0.01);
    check_gives(TWIN_FOLDER " --adapter of-gguf", wanted);

    ebbtrain_ok("train " TWIN_FOLDER TRAIN "--lora 2 --lora-alpha 5 --adapter-out of-folder.gguf "
                "--out merged/");
    wanted = predicted("merged");
    check_gives(FILES "twin.gguf --adapter of-folder.gguf", wanted);
    CHECK(file_holds("merged/config.json", "dtype\": \"float32\""), "it would load in 16 bits");
}

/* Tiles this small cut a head in two. */
static void saved_weights_have_pytorchs_rows(void)
{
    const char *name = "model.layers.1.self_attn.k_proj.weight";
    const char *flags = TRAIN "--optimizer sgd --train *_proj* --tile 256";
    ebbtrain_ok("train " FILES "twin.gguf %s --out of-gguf.safetensors", flags);
    ebbtrain_ok("train " TWIN_FOLDER " %s --out of-folder.safetensors", flags);
    struct floats got = read_safetensor("of-gguf.safetensors", name);
    struct floats wanted = read_safetensor("of-folder.safetensors", name);
    CU_ASSERT(got.count == wanted.count &&
              relative_difference(got.values, wanted.values, got.count) < 1e-5);
    free(got.values);
    free(wanted.values);
}

static const struct gguf_tensor *tensor_of(const struct gguf *gguf, const char *name)
{
    const struct gguf_tensor *tensor = gguf_find_tensor(gguf, name);
    REQUIRE(tensor != NULL);
    return tensor;
}

static void a_merged_model_keeps_what_did_not_change(void)
{
    const struct outcome *outcome = ebbtrain_ok("train " FILES "gemma3.gguf" TRAIN
                                                "--lora 2 --lora-targets q_proj,up_proj,down_proj "
                                                "--run-dir kept --out whole.gguf");
    CHECK(strstr(outcome->err, "whole.gguf will take"), "%s", outcome->err);
    CU_ASSERT(!exists("kept/model.onnx"));
    struct logits wanted = predicted(FILES "gemma3.gguf --adapter kept/adapter.gguf");
    CU_ASSERT(distance(expected("gemma3"), wanted) > 0.01);
    check_gives("whole.gguf", wanted);

    struct gguf before, after;
    REQUIRE_OK(gguf_open(FILES "gemma3.gguf", &before, &test_error));
    REQUIRE_OK(gguf_open("whole.gguf", &after, &test_error));
    FOR_EACH (entry, &before.entries)
        CHECK(gguf_find(&after, entry->key) != NULL, "%s is lost", entry->key);
    CU_ASSERT(tensor_of(&after, "blk.1.attn_q.weight")->type == 0);
    CU_ASSERT(tensor_of(&after, "blk.1.attn_k.weight")->type ==
              tensor_of(&before, "blk.1.attn_k.weight")->type);
    gguf_close(&before);
    gguf_close(&after);

    ebbtrain_ok("export kept --out again.gguf --threads 1");
    CU_ASSERT(same_contents("again.gguf", "whole.gguf"));
    ebbtrain_ok("export kept --out whole.onnx --threads 1");
    check_gives("whole.onnx", wanted);
}

static void an_adapter_trains_further(void)
{
    ebbtrain_ok("train " FILES "twin.gguf --adapter " FILES "peft" TRAIN "--run-dir further");
    struct logits wanted = predicted(TWIN_FOLDER " --adapter further/adapter.gguf");
    double moved = distance(wanted, expected("adapted"));
    CHECK(moved > 0.01, "it has moved by %g", moved);
    ebbtrain_ok("export further --out further.onnx --threads 1");
    check_gives("further.onnx", wanted);

    ebbtrain_ok("train " FILES "twin.gguf --adapter " FILES "peft" DATA
                "--steps 1 --lr 0 --adapter-out same.gguf");
    check_gives(FILES "twin.gguf --adapter same.gguf", expected("adapted"));
}

static void inspect_with_data_shows_what_train_would_choose(void)
{
    const json_t *shown =
        ebbtrain_ok("inspect " FILES "gemma3.gguf --data " FILES "input_ids.npy --json")->last;
    CHECK(number_of(shown, "least_budget_bytes") > 0, "there is no least budget");
    const char *first = text_of(json_array_get(json_object_get(shown, "recipe"), 0), "flag");
    CHECK(!strcmp(first, "--lora"), "the first choice is %s", first);
}

static void quantized_weights_train_only_when_asked(void)
{
    CHECK_REFUSED(ebbtrain("train " FILES "gemma3.gguf" TRAIN), 2, "with --lora 8");
    ebbtrain_ok("train " FILES "gemma3.gguf" TRAIN
                "--lora 2 --lora-targets v_proj --train *k_proj* "
                "--train *norm* --run-dir copies --out copies.gguf");
    struct logits wanted = predicted("copies.gguf");
    check_gives(FILES "gemma3.gguf --adapter copies/adapter", wanted);

    /* PyTorch's norms are near 0, where the file's are near 1. */
    struct floats norm = read_safetensor("copies/adapter/adapter_model.safetensors",
                                         "base_model.model.model.norm.weight");
    double sum = 0;
    for (size_t i = 0; i < norm.count; i++)
        sum += norm.values[i];
    CU_ASSERT(fabs(sum) < 0.3 * (double)norm.count);
    free(norm.values);
}

static void a_quantized_head_is_replaced_by_floats(void)
{
    static const char *const files[] = {FILES "llama.gguf", FILES "gemma3.gguf"};
    enter_test_folder();
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        ebb_model *model;
        REQUIRE_OK(ebb_model_open(files[i], &model, &test_error));
        REQUIRE_OK(ebb_model_new_head(model, VOCABULARY, &test_error));
        REQUIRE_OK(ebb_model_set_input_shape(model, "input_ids", 1, (int64_t[]){7}, &test_error));
        save_model(model, "headed.onnx");
        ebb_model_close(model);
        double moved = distance(predicted("headed.onnx"), predicted(files[i]));
        CHECK(moved > 0.01 && isfinite(moved), "%s has moved by %g", files[i], moved);
    }
}

static void what_would_be_lost_is_refused_before_training(void)
{
    copy_fixture("gguf_files/llama.gguf own.gguf");
    copy_fixture("gguf_files/adapter.gguf own-adapter.gguf");
    static const char *const cases[][2] = {
        {"own.gguf --lora 2 --train *norm* --adapter-out a.gguf", "input_layernorm.weight"},
        {"own.gguf --lora 2 --adapter-out own.gguf", "another use"},
        {"own.gguf --lora 2 --out a.gguf --adapter-out a.gguf", "another use"},
        {"own.gguf --lora 2 --out own.gguf", "it holds the weights"},
        {"own.gguf --lora 2 --out a/", "End the name in .gguf"},
        {"own.gguf --adapter-out a.gguf", "needs --lora"},
        {"own.gguf --adapter " FILES, "name the adapter in it"},
        {"own.gguf --lora 2 --adapter own-adapter.gguf", "leave out --lora"},
        {FILES "twin.gguf --adapter own-adapter.gguf --adapter-out own-adapter.gguf",
         "another use"},
        {"fixtures/folders/gpt2 --lora 2 --adapter-out a.gguf", "give --adapter-out a folder"},
        {TWIN_FOLDER " --lora 2 --out a.gguf", "--adapter-out FILE.gguf"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_REFUSED(ebbtrain("train %s" TRAIN, cases[i][0]), 2, cases[i][1]);
    CU_ASSERT(same_contents("own.gguf", FILES "llama.gguf") && !exists("a.gguf") && !exists("a"));
}

TEST_MAIN(TEST(each_family_gives_the_logits_of_transformers), TEST(a_damaged_header_is_named),
          TEST(a_file_that_is_cut_anywhere_is_refused), TEST(ollamas_gemma_is_that_of_llama_cpp),
          TEST(a_part_of_a_split_model_and_a_huge_header_are_refused),
          TEST(a_large_vocabulary_is_walked_and_not_held), TEST(either_adapter_fits_either_base),
          TEST(an_adapter_that_would_compute_otherwise_is_refused),
          TEST(adapters_cross_between_the_layouts), TEST(a_merged_model_keeps_what_did_not_change),
          TEST(saved_weights_have_pytorchs_rows), TEST(an_adapter_trains_further),
          TEST(quantized_weights_train_only_when_asked),
          TEST(inspect_with_data_shows_what_train_would_choose),
          TEST(a_quantized_head_is_replaced_by_floats),
          TEST(what_would_be_lost_is_refused_before_training))
