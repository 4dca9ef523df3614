/* Generating, in C and by the command. tests/fixtures/greedy.py recorded transformers' answers. */
#include "runtime/fit/setup/prompts.h"
#include "runtime/generate/generator.h"
#include "tests/tools/runs.h"

#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#define MOST_IDS 128
#define TOLERANCE 1e-4

/* 9 MiB of weights. Its heads are so wide that a small tile holds only some of a head's cache. */
#define WIDE_MODEL                                                                                 \
    "zoo:gemma3-1b,layers=2,width=256,heads=4,kv_heads=2,head_width=64,inner=1024,vocabulary=600"

struct opened {
    ebb_model *model;
    ebb_generator *generator;
};

static struct ebb_options one_thread(void)
{
    struct ebb_options options = ebb_default_options();
    options.threads = 1;
    options.budget_bytes = 64 * MIB;
    return options;
}

static struct opened open_generator(const char *source, const char *adapter,
                                    struct ebb_options options)
{
    struct opened opened;
    enter_test_folder();
    REQUIRE_OK(ebb_model_open(source, &opened.model, &test_error));
    if (adapter)
        REQUIRE_OK(ebb_model_load_adapter(opened.model, adapter, &test_error));
    REQUIRE_OK(ebb_generator_create(opened.model, &options, NULL, &opened.generator, &test_error));
    return opened;
}

static void close_generator(struct opened opened)
{
    ebb_generator_destroy(opened.generator);
    ebb_model_close(opened.model);
}

static struct ebb_answer continue_ids(struct opened opened, const uint32_t *ids, size_t count,
                                      uint64_t max_tokens)
{
    struct ebb_answer answer = {sizeof answer};
    struct ebb_prompt prompt = {sizeof prompt, .ids = ids, .id_count = count,
                                .max_tokens = max_tokens};
    REQUIRE_OK(ebb_generate(opened.generator, &prompt, &answer, &test_error));
    return answer;
}

static size_t read_ids(const json_t *list, uint32_t *ids)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        ids[i] = (uint32_t)json_integer_value(json_array_get(list, i));
    return json_array_size(list);
}

static void fill_ids(uint32_t *ids, size_t count, uint32_t vocabulary)
{
    for (size_t i = 0; i < count; i++)
        ids[i] = (uint32_t)((i * i * 7 + i + 3) % vocabulary);
}

/* ---- What it computes ---- */

static void greedy_answers_are_those_of_transformers(void)
{
    json_t *cases = json_load_file(fixture_path("greedy.json"), 0, NULL), *recorded;
    REQUIRE(json_object_size(cases) == 5);
    const char *name;
    json_object_foreach (cases, name, recorded) {
        char path[64];
        uint32_t prompt[MOST_IDS], wanted[MOST_IDS];
        float logits[MOST_IDS];
        snprintf(path, sizeof path, "fixtures/folders/%s", name);
        struct opened opened = open_generator(path, NULL, one_thread());
        size_t prompt_count = read_ids(json_object_get(recorded, "prompt"), prompt);
        size_t count = read_ids(json_object_get(recorded, "answer"), wanted);
        struct ebb_answer answer = continue_ids(opened, prompt, prompt_count, count);
        CHECK(answer.id_count == count && answer.end == EBB_ANSWER_MAX_TOKENS &&
                  memcmp(answer.ids, wanted, count * sizeof *wanted) == 0,
              "%s: another answer", name);
        size_t vocabulary = opened.generator->vocabulary;
        for (size_t i = 0; i < vocabulary; i++)
            logits[i] =
                (float)json_number_value(json_array_get(json_object_get(recorded, "logits"), i));
        double difference = relative_difference(opened.generator->logits, logits, vocabulary);
        CHECK(difference < TOLERANCE, "%s: the last logits differ by %g", name, difference);
        close_generator(opened);
    }
    json_decref(cases);
}

/* The model as it trains, without a cache, on the prompt and all of the answer but its last. */
static void check_against_whole_pass(const char *source, const char *adapter,
                                     struct ebb_options options, size_t prompt_count)
{
    enum { ANSWER = 4 };
    uint32_t prompt[MOST_IDS];
    int64_t ids[MOST_IDS + ANSWER];
    struct opened opened = open_generator(source, adapter, options);
    size_t vocabulary = opened.generator->vocabulary, length = prompt_count + ANSWER - 1;
    fill_ids(prompt, prompt_count, (uint32_t)vocabulary);
    struct ebb_answer answer = continue_ids(opened, prompt, prompt_count, ANSWER);
    REQUIRE(answer.id_count == ANSWER);
    for (size_t i = 0; i < length; i++)
        ids[i] = i < prompt_count ? prompt[i] : answer.ids[i - prompt_count];

    ebb_trainer *trainer;
    options = one_thread();
    options.inference_only = true;
    options.batch = 1;
    float *logits = calloc(length * vocabulary, sizeof *logits);
    REQUIRE(logits);
    ((struct model *)opened.generator->model)->inputs.items[0]->shape.dims[1] = (int64_t)length;
    REQUIRE_OK(ebb_trainer_create(opened.model, &options, &trainer, &test_error));
    const struct ebb_batch batch = {sizeof batch, 1, (const void *[]){ids}};
    REQUIRE_OK(ebb_predict(trainer, &batch, logits, &test_error));
    double difference = relative_difference(opened.generator->logits,
                                            logits + (length - 1) * vocabulary, vocabulary);
    CHECK(difference < TOLERANCE, "%s: the logits differ by %g", source, difference);
    free(logits);
    ebb_trainer_destroy(trainer);
    close_generator(opened);
}

static void a_cache_changes_no_logit(void)
{
    check_against_whole_pass("fixtures/gguf_files/twin.gguf", "fixtures/gguf_files/adapter.gguf",
                             one_thread(), 9);
    check_against_whole_pass("fixtures/gguf_files/gemma3.gguf", NULL, one_thread(), 9);
    struct ebb_options options = one_thread();
    options.threads = 2;
    options.tile_bytes = 16 * KIB;
    check_against_whole_pass("zoo:qwen3-0.6b,layers=1,width=32,heads=4,kv_heads=2,head_width=128,"
                             "inner=32,vocabulary=50",
                             NULL, options, 75);
}

static void an_answer_depends_on_no_earlier_prompt(void)
{
    uint32_t ids[MOST_IDS];
    float alone[12];
    fill_ids(ids, MOST_IDS, 12);
    struct opened opened = open_generator("fixtures/folders/llama", NULL, one_thread());
    continue_ids(opened, ids, 70, 3);
    memcpy(alone, opened.generator->logits, sizeof alone);
    /* A shorter one that starts alike, another one, and one that outgrows the cache. */
    const size_t earlier[][3] = {{0, 40, 40}, {1, 90, 3}, {0, 64, 1}, {0, 100, 40}};
    for (size_t i = 0; i < COUNT_OF(earlier); i++) {
        continue_ids(opened, ids + earlier[i][0], earlier[i][1], earlier[i][2]);
        continue_ids(opened, ids, 70, 3);
        CHECK(relative_difference(opened.generator->logits, alone, 12) == 0, "after prompt %zu", i);
    }
    close_generator(opened);
}

/* ---- The budget ---- */

static void weights_that_do_not_fit_are_read_again(void)
{
    const char *flags = "generate " WIDE_MODEL " --tokenizer fixtures/text/tokenizer.json --raw "
                        "--prompt pump --max-tokens 3 --threads 1 --tile 64K --json";
    const struct outcome *outcome = ebbtrain_ok("%s --budget 256M", flags);
    json_t *ids = json_incref(json_object_get(outcome->last, "ids"));
    CHECK(json_array_size(ids) == 3 && number_of(outcome->last, "read_bytes") == 0, "%s",
          outcome->out);
    uint64_t least = named_least_budget(flags);
    outcome = ebbtrain_ok("%s --budget %llu", flags, (unsigned long long)least);
    check_peak_rss(outcome, least);
    CHECK(json_equal(ids, json_object_get(outcome->last, "ids")) &&
              number_of(outcome->last, "read_bytes") > 0,
          "%s", outcome->out);
    json_decref(ids);
}

/* ---- Ends and refusals ---- */

static bool stop_at_third(void *calls, const char *text, size_t length)
{
    (void)text, (void)length;
    return ++*(int *)calls < 3;
}

static void an_answer_ends_for_its_caller_or_its_model(void)
{
    uint32_t ids[MOST_IDS];
    fill_ids(ids, MOST_IDS, 12);
    struct opened opened = open_generator("fixtures/folders/gpt2", NULL, one_thread());
    struct ebb_answer answer = continue_ids(opened, ids, 6, 0);
    CHECK(answer.end == EBB_ANSWER_CONTEXT_FULL && answer.id_count == 5, "%zu", answer.id_count);
    int calls = 0;
    struct ebb_prompt prompt = {sizeof prompt, .ids = ids, .id_count = 2, .listen = stop_at_third,
                                .context = &calls};
    REQUIRE_OK(ebb_generate(opened.generator, &prompt, &answer, &test_error));
    CHECK(answer.end == EBB_ANSWER_STOPPED && answer.id_count == 2 && calls == 3, "%d calls",
          calls);

    prompt.id_count = 11;
    CHECK_FAILS(ebb_generate(opened.generator, &prompt, NULL, &test_error), EBB_INVALID,
                "longer than the 10");
    ids[0] = 12;
    CHECK_FAILS(ebb_generate(opened.generator, &prompt, NULL, &test_error), EBB_INVALID,
                "knows only 12");
    prompt.text = "and ids";
    CHECK_FAILS(ebb_generate(opened.generator, &prompt, NULL, &test_error), EBB_INVALID, "either");
    close_generator(opened);
}

static void what_cannot_generate_is_refused(void)
{
    CHECK_REFUSED(ebbtrain("generate fixtures/llama/model.onnx --prompt a"), 2, "is an ONNX file");
    CHECK_REFUSED(ebbtrain("generate fixtures/folders/bert --prompt a"), 2, "cannot generate");
    CHECK_REFUSED(ebbtrain("generate fixtures/folders/llama_classifier --prompt a"), 2,
                  "cannot generate");
    CHECK_REFUSED(ebbtrain("generate fixtures/folders/llama --prompt a"), 2, "no usable tokenizer");
    CHECK_REFUSED(ebbtrain("generate fixtures/folders/llama"), 2, "--prompt TEXT or --data");
}

/* ---- Chats ---- */

#define CHAT_MODEL "layers=1,width=32,heads=2,kv_heads=1,inner=32,vocabulary=600"

static void put_text(const char *path, const char *text)
{
    write_file(path, text, strlen(text));
}

/* The folder "lm", with fresh weights. */
static void make_chat_model(void)
{
    ebb_model *model;
    enter_test_folder();
    if (exists("lm"))
        return;
    REQUIRE(mkdir("lm", 0777) == 0);
    REQUIRE_OK(ebb_model_open("zoo:smollm2-135m," CHAT_MODEL, &model, &test_error));
    save_model(model, "lm/model.safetensors");
    ebb_model_close(model);
    copy_fixture("text/tokenizer.json lm");
    put_text("lm/config.json",
             "{\"model_type\": \"llama\", \"num_hidden_layers\": 1, \"hidden_size\": 32, "
             "\"num_attention_heads\": 2, \"num_key_value_heads\": 1, \"intermediate_size\": 32, "
             "\"vocab_size\": 600, \"tie_word_embeddings\": true}");
    put_text("lm/tokenizer_config.json",
             "{\"eos_token\": \"<|endoftext|>\", \"chat_template\": \"{% for m in messages %}"
             "{{ m.role[0] }}:{{ m.content }}<|endoftext|>{% endfor %}"
             "{% if add_generation_prompt %}a:{% endif %}\"}");
    put_text("chats.jsonl", "{\"prompt\": \"pump\", \"completion\": \"<b>水泵\"}\n"
                            "{\"prompt\": \"seal\", \"completion\": \"x\\u001b[2J\"}\n");
}

static void a_model_answers_as_it_was_taught(void)
{
    make_chat_model();
    ebbtrain_ok("train lm --data chats.jsonl --train * --batch 2 --lr 1e-2 --steps 120 --threads 1 "
                "--search off --run-dir run --out taught/");
    CHECK(file_holds("run/report.html", "After</th><td dir=\"auto\">&#60;b&#62;水泵</td>") &&
              file_holds("run/report.html", "Before</th>") &&
              !file_holds("run/report.html", "\033"),
          "the page lacks its answers");

    const struct outcome *outcome = ebbtrain_ok("generate taught --prompt seal --threads 1");
    CHECK(strcmp(outcome->out, "x?[2J\n") == 0, "%s", outcome->out);
    outcome = ebbtrain_ok("generate taught --prompt pump --threads 1 --json");
    CHECK(strcmp(text_of(outcome->last, "text"), "<b>水泵") == 0 &&
              strcmp(text_of(outcome->last, "ending"), "complete") == 0,
          "%s", outcome->out);

    put_text("asked.jsonl",
             "{\"prompt\": \"pump\", \"completion\": \"<b>水泵\"}\n"
             "{\"prompt\": \"seal\", \"completion\": \"x\"}\n{\"prompt\": \"pump\"}\n");
    outcome = ebbtrain_ok("generate taught --data asked.jsonl --threads 1 --json");
    CHECK(number_of(outcome->last, "prompts") == 3 && number_of(outcome->last, "scored") == 2 &&
              number_of(outcome->last, "accuracy") == 0.5,
          "%s", outcome->out);
    put_text("asked.txt", "\xef\xbb\xbfpump\r\n\r\npump");
    outcome = ebbtrain_ok("generate taught --data asked.txt --threads 1");
    CHECK(strcmp(outcome->out, "> pump\n<b>水泵\n\n> pump\n<b>水泵\n") == 0, "%s", outcome->out);
    put_text("asked.jsonl", "{\"prompt\": \"pump\"}\n{\"messages\": [{\"role\": \"oracle\"}]}\n");
    CHECK_REFUSED(ebbtrain("generate taught --data asked.jsonl"), 2, "line 2");

    const char *sampled =
        "generate lm --prompt a --temperature 1 --max-tokens 8 --threads 1 --json";
    json_t *ids = json_incref(json_object_get(ebbtrain_ok("%s --seed 1", sampled)->last, "ids"));
    CHECK(json_equal(ids, json_object_get(ebbtrain_ok("%s --seed 1", sampled)->last, "ids")) &&
              !json_equal(ids, json_object_get(ebbtrain_ok("%s --seed 2", sampled)->last, "ids")),
          "the seed does not decide the answer");
    json_decref(ids);
}

static void thoughts_and_tool_calls_are_not_scored(void)
{
    CU_ASSERT(answer_is_exact("<think>\n\n</think>\n\non", "on"));
    CU_ASSERT(answer_is_exact("<think>a</think>on", "<think>b</think> on\n"));
    CU_ASSERT(!answer_is_exact("<think>on</think>off", "on"));
#define CALL "{\"role\": \"assistant\", \"tool_calls\": [{\"name\": \"dim\"}]}"
    make_chat_model();
    const char *command = "generate lm --data calls.jsonl --max-tokens 1 --threads 1 --json";
    put_text("calls.jsonl", "{\"prompt\": \"a\", \"completion\": [" CALL "]}");
    CU_ASSERT(number_of(ebbtrain_ok("%s", command)->last, "scored") == 0);
    put_text("calls.jsonl", "{\"prompt\": [" CALL "], \"completion\": \"b\"}");
    CHECK_REFUSED(ebbtrain("%s", command), 2, "line 1: message 1 calls a tool");
}

static void a_language_model_gets_adapters_unless_told_otherwise(void)
{
    make_chat_model();
    FILE *many = fopen("many.jsonl", "w");
    REQUIRE(many);
    for (int i = 0; i < 200; i++)
        fprintf(many, "{\"prompt\": \"%d\", \"completion\": \"x\"}\n", i);
    REQUIRE(fclose(many) == 0);
    const char *quick = "--threads 1 --search off --json";
    const struct outcome *outcome =
        ebbtrain_ok("train lm --data many.jsonl --adapter-out a.gguf %s", quick);
    double steps = number_of(outcome->last, "steps");
    CHECK(steps > 200 && steps <= 250 && number_of(outcome->last, "validation_loss") > 0 &&
              strstr(outcome->err, "--lora 8"),
          "%s", outcome->err);
    ebbtrain_ok("generate lm --adapter a.gguf --prompt 7 --max-tokens 1 --threads 1");

    outcome = ebbtrain_ok("train lm --data chats.jsonl --steps 1 --train * --out all/ %s", quick);
    CHECK(!strstr(outcome->err, "--lora") && strstr(outcome->err, "--lr 0.0001"), "%s",
          outcome->err);
    CHECK_REFUSED(ebbtrain("train lm --data chats.jsonl --train * --adapter-out b.gguf"), 2,
                  "needs --lora");

    /* The page continues running text. */
    put_text("note.txt", "The pump runs at night, and the valve stays shut until the morning.\n");
    ebbtrain_ok("train lm --data note.txt --seq-len 8 --run-dir notes %s", quick);
    CHECK(exists("notes/adapter") && file_holds("notes/report.html", "After</th>"), "no answers");
}

/* ---- Sampling and text ---- */

/* Chances that are spread evenly give each token its share exactly. */
static void check_shares(struct sampling sampling, const int wanted[4])
{
    enum { DRAWS = 630 };
    const float logits[] = {logf(2), logf(4), logf(1), logf(3)};
    struct candidate candidates[4];
    int counts[4] = {0}, total = wanted[0] + wanted[1] + wanted[2] + wanted[3];
    for (int i = 0; i < DRAWS; i++) {
        uint32_t id;
        REQUIRE(sample_token(&sampling, logits, 4, (i + 0.5) / DRAWS, candidates, &id));
        counts[id]++;
    }
    for (int id = 0; id < 4; id++)
        CHECK(counts[id] == DRAWS * wanted[id] / total, "token %d came %d times", id, counts[id]);
}

static void sampling_follows_its_settings(void)
{
    check_shares((struct sampling){0}, (int[]){0, 1, 0, 0});
    check_shares((struct sampling){1}, (int[]){2, 4, 1, 3});
    check_shares((struct sampling){0.5}, (int[]){4, 16, 1, 9});
    check_shares((struct sampling){1, .top_k = 3}, (int[]){2, 4, 0, 3});
    check_shares((struct sampling){1, .top_p = 0.75}, (int[]){2, 4, 0, 3});
    check_shares((struct sampling){1, .top_k = 3, .top_p = 0.75}, (int[]){0, 4, 0, 3});
    CHECK(!sample_token(&(struct sampling){0}, (float[]){1, NAN}, 2, 0, NULL, &(uint32_t){0}),
          "NaN");
}

static void text_comes_in_whole_characters(void)
{
    static const struct {
        const char *piece, *so_far;
    } steps[] = {{"a\xf0\x9f", "a"},
                 {"\x99", "a"},
                 {"\x82\xc3", "a🙂"},
                 {"b\xff", "a🙂\ufffdb\ufffd"},
                 {"\xed\xa0", "a🙂\ufffdb\ufffd\ufffd\ufffd"},
                 {"é\xe6", "a🙂\ufffdb\ufffd\ufffd\ufffdé\ufffd"}};
    struct answer_text text = {0};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        REQUIRE(answer_text_add(&text, steps[i].piece, strlen(steps[i].piece),
                                i + 1 == COUNT_OF(steps)));
        CHECK(strcmp(text.characters.items, steps[i].so_far) == 0, "%s", text.characters.items);
    }
    vector_free(&text.characters);
}

TEST_MAIN(TEST(greedy_answers_are_those_of_transformers), TEST(a_cache_changes_no_logit),
          TEST(an_answer_depends_on_no_earlier_prompt),
          TEST(weights_that_do_not_fit_are_read_again),
          TEST(an_answer_ends_for_its_caller_or_its_model), TEST(what_cannot_generate_is_refused),
          TEST(a_model_answers_as_it_was_taught), TEST(thoughts_and_tool_calls_are_not_scored),
          TEST(a_language_model_gets_adapters_unless_told_otherwise),
          TEST(sampling_follows_its_settings), TEST(text_comes_in_whole_characters))
