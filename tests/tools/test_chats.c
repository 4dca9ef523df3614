/* Chats, from their files through a template to the tokens that are trained. */
#include "tests/tools/command.h"
#include "tests/tools/files.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define MODEL "zoo:smollm2-135m,layers=1,width=8,heads=1,kv_heads=1,inner=8,vocabulary=600"
#define QUICKLY " --tokenizer tok --threads 1 --search off --batch 4 --json"
#define END "<|endoftext|>"

#define TURN(role, content) "{\"role\": \"" role "\", \"content\": \"" content "\"}"
#define USER(content) TURN("user", content)
#define ANSWER(content) TURN("assistant", content)
#define CHAT(turns) "{\"messages\": [" turns "]}\n"

/* It trims, and only its last answer gets a thought, so a shorter chat is no prefix of a longer. */
static const char thinking[] =
    "{% if tools %}{{ tools | tojson }}\n{% endif %}"
    "{% for m in messages %}{{ m.role }}:\n"
    "{% if loop.last and m.role == 'assistant' %}(hm){% endif %}{{ m.content | trim }}"
    "{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}{{ eos_token }}\n"
    "{% endfor %}{% if add_generation_prompt %}assistant:\n{% endif %}";

static const char plain[] = "{% for m in messages %}{{ m.role[0] }}:\n{{ m.content }}" END
                            "{% endfor %}{{ 'a:\n' if add_generation_prompt }}";

static void save(const char *path, const char *text)
{
    write_file(path, text, strlen(text));
}

/* Makes the folder "tok". `source` may be NULL. */
static void use_template(const char *source, bool adds_bos)
{
    enter_test_folder();
    mkdir("tok", 0700);
    json_t *tokenizer = json_load_file(fixture_path("text/tokenizer.json"), 0, NULL);
    if (adds_bos)
        json_object_set_new(
            tokenizer, "post_processor",
            json_loads("{\"type\": \"TemplateProcessing\", \"single\": [{\"SpecialToken\": {\"id\":"
                       " \"<|a|>\"}}, {\"Sequence\": {\"id\": \"A\"}}], \"special_tokens\": "
                       "{\"<|a|>\": {\"ids\": [543]}}}",
                       0, NULL));
    json_t *config =
        json_pack("{ssssss?}", "eos_token", END, "bos_token", "<|a|>", "chat_template", source);
    REQUIRE(!json_dump_file(tokenizer, "tok/tokenizer.json", 0) &&
            !json_dump_file(config, "tok/tokenizer_config.json", 0));
    json_decref(tokenizer);
    json_decref(config);
}

/* The chats, one a line, with « and » around what is trained. */
struct view {
    char text[8192], notes[1024];
    bool is_trained;
    int64_t ids[256], labels[256]; /* as the tokens of one chat call for */
    size_t count;
};

static ebb_status add_token(void *context, uint32_t id, const char *text, size_t length,
                            bool is_trained, ebb_error *error)
{
    (void)error;
    struct view *view = context;
    const char *mark = is_trained == view->is_trained ? "" : is_trained ? "«" : "»";
    size_t used = strlen(view->text);
    snprintf(view->text + used, sizeof view->text - used, "%s%.*s", mark, (int)length, text);
    view->is_trained = is_trained;
    REQUIRE(view->count < COUNT_OF(view->ids));
    view->ids[view->count] = id;
    view->labels[view->count++] = is_trained ? (int64_t)id : -100;
    return EBB_OK;
}

static void add_note(void *context, const char *message)
{
    struct view *view = context;
    size_t used = strlen(view->notes);
    snprintf(view->notes + used, sizeof view->notes - used, "%s\n", message);
}

/* What a step reads is that chat alone, and then padding with no label. */
static void check_batch(const ebb_model *model, ebb_data *data, uint64_t position,
                        const struct view *view)
{
    struct ebb_tensor_info input = {.size = sizeof input};
    struct ebb_batch batch = {.size = sizeof batch};
    int64_t ids[256], labels[256];
    ebb_model_input(model, 0, &input);
    size_t length = (size_t)input.dims[1];
    REQUIRE(length >= view->count && length <= COUNT_OF(ids));
    REQUIRE_OK(ebb_data_batch(data, 0, position, 1, &batch, &test_error));
    REQUIRE_OK(batch.read(batch.context, 0, 0, length, ids, &test_error));
    REQUIRE_OK(batch.read(batch.context, EBB_LABELS, 0, length, labels, &test_error));
    bool is_same = !memcmp(ids, view->ids, view->count * sizeof *ids);
    for (size_t i = 1; i < length; i++)
        is_same &= labels[i] == (i < view->count ? view->labels[i] : -100);
    CHECK(is_same, "chat %d differs in its batch", (int)position);
}

static ebb_status read_path(const char *path, struct ebb_data_options options, struct view *view)
{
    ebb_model *model;
    ebb_data *data = NULL;
    struct ebb_data_info info = {.size = sizeof info};
    *view = (struct view){0};
    options.size = sizeof options;
    options.tokenizer = "tok";
    options.no_shuffle = true;
    options.notify = add_note;
    options.notify_context = view;
    REQUIRE_OK(ebb_model_open(MODEL, &model, &test_error));
    ebb_status status = ebb_data_open(model, path, &options, &data, &test_error);
    if (status == EBB_OK) {
        ebb_data_describe(data, &info);
        CU_ASSERT(info.kind == EBB_DATA_CHATS && info.loss == EBB_LOSS_CAUSAL_LM);
    }
    for (uint64_t i = 0; i < info.samples; i++) {
        view->count = 0;
        REQUIRE_OK(ebb_data_visit_chat(data, i, add_token, view, &test_error));
        check_batch(model, data, i, view);
        add_token(view, 0, "|", 1, false, NULL);
    }
    ebb_data_close(data);
    ebb_model_close(model);
    return status;
}

static ebb_status read_chats(const char *rows, struct ebb_data_options options, struct view *view)
{
    save("chats.json", rows);
    return read_path("chats.json", options, view);
}

#define OPTIONS(...) ((struct ebb_data_options){__VA_ARGS__})

static void check_view(const char *rows, struct ebb_data_options options, const char *wanted)
{
    struct view view;
    REQUIRE_OK(read_chats(rows, options, &view));
    CHECK(!strcmp(view.text, wanted), "%s\ngives %s", rows, view.text);
}

static void every_answer_and_its_end_is_trained(void)
{
    use_template(thinking, false);
    check_view(CHAT(TURN("system", "да") "," USER("да") "," ANSWER(" да ") "," USER(
                   "assistant:\\nда") "," ANSWER("世" END "界")),
               OPTIONS(0),
               "system:\nда" END "\nuser:\nда" END "\nassistant:\n«да" END
               "»\nuser:\nassistant:\nда" END "\nassistant:\n«(hm)世" END "界" END "»\n|");
    check_view(CHAT(USER("a") "," ANSWER("b")), OPTIONS(.trains_prompts = true),
               "u«ser:\na" END "\nassistant:\n(hm)b" END "\n»|");

    /* The prompt that this one sends is no prefix of the chat. */
    use_template("{% for m in messages %}{{ m.role }}:\n{{ m.content }}" END "{% endfor %}"
                 "{{ 'assistant:\nthink' if add_generation_prompt }}",
                 false);
    check_view(CHAT(USER("a") "," ANSWER("then")), OPTIONS(0),
               "user:\na" END "assistant:\n«then" END "»|");
}

static void tool_calls_are_trained_and_their_results_are_not(void)
{
    static const char wanted[] =
        "[{\"x\": 1.5}]\nuser:\ngo" END "\nassistant:\n«{\"name\": \"f\", "
        "\"arguments\": {\"n\": 2}}" END "»\ntool:\nok" END "\nassistant:\n«(hm)done" END "»\n|";
    use_template(thinking, false);
    check_view("{\"tools\": [{\"x\": 1.5}], \"messages\": [" USER(
                   "go") ", {\"role\": \"assistant\", "
                         "\"content\": null, \"tool_calls\": [{\"function\": {\"name\": \"f\", "
                         "\"arguments\": "
                         "\"{\\\"n\\\":2}\"}}]}," TURN("tool", "ok") "," ANSWER("done") "]}",
               OPTIONS(0), wanted);
    check_view(
        "{\"tools\": \"[{\\\"x\\\": 1.5}]\", \"conversations\": [" TURN("human", "go") "," TURN(
            "function_call",
            "{\\\"name\\\": \\\"f\\\", \\\"arguments\\\": "
            "{\\\"n\\\": 2}}") "," TURN("observation", "ok") "," TURN("gpt", "done") "]}",
        OPTIONS(0), wanted);
}

static void all_formats_give_one_chat(void)
{
    static const char *const files[] = {
        CHAT(TURN("system", "s") "," USER("a\\n\\nb") "," ANSWER("c")),
        "\xef\xbb\xbf\r\n[\r\n{\r\n\"system\": \"s\",\r\n\"conversations\": [\r\n{\"from\": "
        "\"Human\", "
        "\"value\": \"a\\n\\nb\"},\r\n{\"from\": \"gpt\", \"value\": \"c\"}]}\r\n]\r\n",
        "{\"system\": \"s\", \"prompt\": \"a\\n\\nb\", \"completion\": \"c\", \"score\": NaN}",
        "{\"name\": \"]\", \"tags\": [\"data\"],\n\"data\": [\n{\"system\": \"s\", \"prompt\": "
        "\"a\\n\\nb\", "
        "\"completion\": \"c\"}\n], \"more\": {\"x\": [1]}}\n",
        "[{\"system\": \"s\", \"instruction\": \"a\", \"input\": \"b\", \"output\": \"c\"}]",
        "{\"system\": \"s\", \"instruction\": \"a\\n\\nb\", \"input\": NaN, \"output\": \"c\", "
        "\"text\": \"x\", \"messages\": null}",
        "{\"prompt\": [" TURN(
            "developer",
            "s") ", {\"role\": \"user\", \"content\": [{\"type\": "
                 "\"text\", \"text\": \"a\\n\"}, {\"text\": \"b\"}]}], \"completion\": [" ANSWER(
                     "c") "]}",
    };
    use_template(plain, false);
    for (size_t i = 0; i < COUNT_OF(files); i++)
        check_view(files[i], OPTIONS(0), "s:\ns" END "u:\na\n\nb" END "a:\n«c" END "»|");
    check_view("{\"prompt\": [" USER("a") "," ANSWER("b") "," USER("c") "], \"completion\": \"d\"}",
               OPTIONS(0), "u:\na" END "a:\nb" END "u:\nc" END "a:\n«d" END "»|");
    check_view(
        CHAT(USER("a") ", {\"role\": \"assistant\", \"content\": \"b\", \"weight\": false}," USER(
            "c") "," ANSWER("d")),
        OPTIONS(0), "u:\na" END "a:\nb" END "u:\nc" END "a:\n«d" END "»|");
}

static void there_is_one_bos_and_a_pair_needs_no_template(void)
{
    static const char pair[] = "{\"prompt\": \"a:\", \"completion\": \" b\"}";
    static const char *const sources[] = {
        NULL, "{{ messages | join('', 'content') }}",
        "{{ bos_token ~ messages | join('', 'content') ~ eos_token }}"};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        use_template(sources[i], true);
        struct view view;
        REQUIRE_OK(read_chats(pair, OPTIONS(0), &view));
        CHECK(!strcmp(view.text, "<|a|>a:« b" END "»|"), "%s", view.text);
    }
    use_template(NULL, false);
    CHECK_FAILS(read_chats(CHAT(USER("a") "," ANSWER("b")), OPTIONS(0), &(struct view){0}),
                EBB_INVALID, "line 1: the model has no chat template");
}

static void a_bad_row_is_named_by_its_line(void)
{
    static const char *const cases[][2] = {
        {CHAT(USER("a") "," TURN("asistant", "b")), "message 2: the role 'asistant'"},
        {CHAT("{\"role\": \"user\", \"content\": null}"), "message 1: it has no 'content'"},
        {CHAT(USER("a")), "it has no answer"},
        {CHAT(USER("a") "," ANSWER(" ")), "it has no answer in message 2"},
        {"{\"prompt\": \"a\", \"completion\": null}", "it has no answer"},
        {"{\"prompt\": \"a\", \"completion\": {}}", "the answer: its content is an object"},
        {"{\"prompt\": [{\"type\": \"image\"}]}",
         "the prompt: a part of its content, of type 'image'"},
        {"{\"prompt\": \"a\", \"completion\": \"b\", \"label\": false}", "its 'label' is false"},
        {"{\"title\": \"a\"}",
         "it has no messages, and no prompt or instruction. Its keys are: title"},
        {CHAT("{\"role\": \"assistant\", \"tool_calls\": [{\"name\": \"dim\"}]}"),
         "message 1: it calls the tool 'dim'"},
        {"{\"prompt\": \"a\"\n{\"prompt\": \"b\"}", "it is not valid JSON"},
        {"hello", "it is not a JSON object"},
    };
    use_template(plain, false);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char rows[512], words[256];
        snprintf(rows, sizeof rows, CHAT(USER("a") ",\n" ANSWER("b")) "\n%s", cases[i][0]);
        snprintf(words, sizeof words, "chats.json, line 4: %s", cases[i][1]);
        CHECK_FAILS(read_chats(rows, OPTIONS(0), &(struct view){0}), EBB_INVALID, words);
    }
    CHECK_FAILS(read_chats("[" CHAT(USER("a") "," ANSWER("b")), OPTIONS(0), &(struct view){0}),
                EBB_INVALID, "cut short");
}

static void a_long_chat_is_counted_and_never_cut(void)
{
    static const char rows[] =
        CHAT(USER("a") "," ANSWER("b")) CHAT(USER("a") "," ANSWER("1 2 3 4 5 6 7 8 9"));
    struct view view;
    use_template(plain, false);
    REQUIRE_OK(read_chats(rows, OPTIONS(0), &view));
    CHECK(strstr(view.text, "8 9" END) && !strstr(view.notes, "left out"), "%s", view.text);
    REQUIRE_OK(read_chats(rows, OPTIONS(.sequence_length = 12), &view));
    CHECK(!strcmp(view.text, "u:\na" END "a:\n«b" END "»|"), "%s", view.text);
    CHECK(strstr(view.notes, "left out 1 of") && strstr(view.notes, "line 2"), "%s", view.notes);
    CHECK_FAILS(read_chats(rows, OPTIONS(.sequence_length = 4), &view), EBB_INVALID, "none is cut");
}

static const char *numbered_rows(int from, int to, bool as_pairs)
{
    static char rows[4096];
    char *end = rows;
    for (int i = from; i != to; i += to > from ? 1 : -1)
        end += as_pairs ? sprintf(end, "{\"prompt\": \"q%d. \", \"completion\": \" b\"}\n", i)
                        : sprintf(end, CHAT(USER("q%d.") "," ANSWER("b")), i);
    return rows;
}

static void a_chat_keeps_its_side(void)
{
    struct view trained, held;
    use_template(plain, false);
    REQUIRE_OK(read_chats(numbered_rows(0, 12, false), OPTIONS(.part_to = 0.6), &trained));
    REQUIRE_OK(
        read_chats(numbered_rows(19, -1, true), OPTIONS(.part_from = 0.6, .part_to = 1), &held));
    for (int i = 0; i < 12; i++) {
        char prompt[16];
        snprintf(prompt, sizeof prompt, "q%d.", i);
        CHECK(!strstr(trained.text, prompt) != !strstr(held.text, prompt), "%s", prompt);
    }
}

#define FIRST_EXCHANGE USER("q%d.") "," ANSWER("b")
#define GREETING USER("hi") "," ANSWER("hello") ","

/* Each chat, and the same with one more exchange. */
static void save_continued_chats(bool greets)
{
    FILE *file = fopen("continued.jsonl", "w");
    REQUIRE(file);
    for (int i = 0; i < 16; i++) {
        fprintf(file, CHAT("%s" FIRST_EXCHANGE), greets ? GREETING : "", i);
        fprintf(file, CHAT("%s" FIRST_EXCHANGE "," USER("c") "," ANSWER("d")),
                greets ? GREETING : "", i);
    }
    REQUIRE(fclose(file) == 0);
}

static int count_parted_pairs(bool splits_whole_chats)
{
    struct view trained, held;
    REQUIRE_OK(read_path("continued.jsonl",
                         OPTIONS(.part_to = 0.5, .splits_whole_chats = splits_whole_chats),
                         &trained));
    REQUIRE_OK(read_path(
        "continued.jsonl",
        OPTIONS(.part_from = 0.5, .part_to = 1, .splits_whole_chats = splits_whole_chats), &held));
    int parted = 0;
    for (int i = 0; i < 16; i++) {
        char prompt[16];
        snprintf(prompt, sizeof prompt, "q%d.", i);
        parted += strstr(trained.text, prompt) && strstr(held.text, prompt);
    }
    return parted;
}

static void a_chat_goes_with_those_that_continue_it(void)
{
    use_template(plain, false);
    for (int greets = 0; greets < 2; greets++) {
        save_continued_chats(greets);
        CU_ASSERT(count_parted_pairs(false) == 0 && count_parted_pairs(true) > 0);
    }
}

static void tables_and_folders_hold_chats_too(void)
{
    struct view view;
    use_template(plain, false);
    mkdir("many", 0700);
    save("many/b.csv",
         "\xef\xbb\xbfId;Prompt;Completion\r\n1;\"a;\r\n\"\"b\"\"\";c\r\nId;Prompt;Completion\r\n");
    REQUIRE_OK(read_path("many/b.csv", OPTIONS(0), &view));
    CHECK(!strcmp(view.text, "u:\na;\n\"b\"" END "a:\n«c" END "»|"), "%s", view.text);

    save("many/b.csv", "sep=;\nOur answers;\n;\n# Exported; today\nquestion;answer\nq, r;s\n");
    REQUIRE_OK(read_path("many/b.csv", OPTIONS(0), &view));
    CHECK(!strcmp(view.text, "u:\nq, r" END "a:\n«s" END "»|"), "%s", view.text);

    save("many/b.csv", "question;answer\nq, conversation, r;s\n");
    REQUIRE_OK(read_path("many/b.csv", OPTIONS(0), &view));
    CHECK(!strcmp(view.text, "u:\nq, conversation, r" END "a:\n«s" END "»|"), "%s", view.text);

    save("many/b.csv", "prompt,completion\nb,2\n");
    save("many/a.jsonl", CHAT(USER("a") "," ANSWER("1")));
    save("many/dataset_info.json", "{\"version\": 1}");
    save("many/README.md", "Notes.\n");
    REQUIRE_OK(read_path("many", OPTIONS(0), &view));
    CHECK(!strcmp(view.text, "u:\na" END "a:\n«1" END "»|u:\nb" END "a:\n«2" END "»|") &&
              strstr(view.notes, "passed over 1"),
          "%s%s", view.text, view.notes);

    static const char *const faults[][3] = {
        {"many/b.csv", "prompt,completion\nb,2\nc,3,4\n", "b.csv, line 3: it has 3 cells"},
        {"many/b.csv", "prompt,completion\nb,\n", "b.csv, line 2"},
        {"many/b.csv", "a,1\nprompt,completion\nb,2\n", "b.csv has no columns of chats"},
        {"many/b.csv", "x,y\n1,2\n", "b.csv has no columns of chats"},
        {"many/train.jsonl", CHAT(USER("c") "," ANSWER("3")), "b.csv has no columns"},
        {"many/valid.jsonl", CHAT(USER("d") "," ANSWER("4")), "valid.jsonl, which by its name"},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        save(faults[i][0], faults[i][1]);
        CHECK(read_path("many", OPTIONS(0), &view) == EBB_INVALID &&
                  strstr(test_error.message, faults[i][2]),
              "%s", test_error.message);
    }
}

static void inspect_keeps_control_characters_as_text(void)
{
    use_template(plain, false);
    save("odd.jsonl", CHAT(USER("\\u001b[2J\\r\\u009b\\u0000x") "," ANSWER("b")));
    const char *out = ebbtrain_ok("inspect " MODEL " --data odd.jsonl --tokenizer tok")->out;
    CHECK(strstr(out, "          | \\x1b[2J\\x0d\\x9b\\x00x" END "a:\\n\n  trained | b" END "\n"),
          "%s", out);
}

/* Moves to a time zone where it is about noon, on one of two dates. No midnight is near in either.
 */
static void move_to_noon(int utc_hour, bool on_other_date)
{
    char zone[16];
    int hours_west = utc_hour - 12;
    if (on_other_date)
        hours_west += hours_west < 0 ? 24 : -24;
    snprintf(zone, sizeof zone, "AAA%d", hours_west);
    setenv("TZ", zone, 1);
}

static void a_resumed_run_keeps_its_date(void)
{
    use_template("{{ strftime_now('%d') }}{{ messages | join('\n', 'content') }}\n" END, false);
    save("train.jsonl", numbered_rows(0, 8, false));
    save("longer.jsonl", CHAT(USER("a much longer question than any other") "," ANSWER("b")));
    static const char flags[] = MODEL " --data train.jsonl --val longer.jsonl --lr 0.01" QUICKLY;
    int utc_hour = (int)(time(NULL) / 3600 % 24);
    move_to_noon(utc_hour, false);
    ebbtrain_ok("train %s --steps 4 --run-dir whole --out whole.onnx", flags);
    const struct outcome *first = ebbtrain_ok("train %s --steps 2 --run-dir parts", flags);
    CHECK(!strstr(first->err, "left out") && !strstr(first->out, "left out"), "%s", first->err);
    move_to_noon(utc_hour, true);
    ebbtrain_ok("train %s --steps 4 --run-dir parts --out parts.onnx", flags);
    unsetenv("TZ");
    CU_ASSERT(same_contents("whole.onnx", "parts.onnx"));
}

static void eval_scores_the_answers_or_all(void)
{
    use_template(plain, false);
    save("scored.jsonl", numbered_rows(0, 4, false));
    double answers =
        number_of(ebbtrain_ok("eval " MODEL " --data scored.jsonl" QUICKLY)->last, "loss");
    double all = number_of(
        ebbtrain_ok("eval " MODEL " --data scored.jsonl --loss-on all" QUICKLY)->last, "loss");
    CHECK(answers > 0 && all > 0 && answers != all, "%g and %g", answers, all);
}

TEST_MAIN(TEST(every_answer_and_its_end_is_trained),
          TEST(tool_calls_are_trained_and_their_results_are_not), TEST(all_formats_give_one_chat),
          TEST(there_is_one_bos_and_a_pair_needs_no_template), TEST(a_bad_row_is_named_by_its_line),
          TEST(a_long_chat_is_counted_and_never_cut), TEST(a_chat_keeps_its_side),
          TEST(a_chat_goes_with_those_that_continue_it), TEST(tables_and_folders_hold_chats_too),
          TEST(inspect_keeps_control_characters_as_text), TEST(a_resumed_run_keeps_its_date),
          TEST(eval_scores_the_answers_or_all))
