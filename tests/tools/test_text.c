/* Text, JSON Lines and token files through the public data set. */
#include "base/sizes.h"
#include "tests/support/test.h"
#include "tests/tools/files.h"

#include <string.h>
#include <sys/stat.h>

#define MAX_IDS 2048
#define OPTIONS(...) ((struct ebb_data_options){.sequence_length = 2, __VA_ARGS__})
#define TEXT(...) OPTIONS(.tokenizer = fixture_path("text"), __VA_ARGS__)

struct ids {
    size_t count;
    int64_t items[MAX_IDS];
};

static ebb_status read_ids(const char *path, struct ebb_data_options options, struct ids *ids)
{
    ebb_model *model;
    ebb_data *data;
    REQUIRE_OK(
        ebb_model_open("zoo:gpt2,layers=1,width=8,heads=1,vocabulary=600", &model, &test_error));
    options.size = sizeof options;
    options.no_shuffle = true;
    ebb_status status = ebb_data_open(model, path, &options, &data, &test_error);
    if (status == EBB_OK) {
        struct ebb_batch batch = {.size = sizeof batch};
        REQUIRE_OK(ebb_data_batch(data, 0, 0, MAX_IDS / 2, &batch, &test_error));
        *ids = (struct ids){2 * batch.samples};
        REQUIRE_OK(batch.read(batch.context, EBB_LABELS, 0, ids->count, ids->items, &test_error));
        ebb_data_close(data);
    }
    ebb_model_close(model);
    return status;
}

static const char *save(const char *path, const char *text)
{
    write_file(path, text, strlen(text));
    return path;
}

static bool same(const struct ids *a, const struct ids *b)
{
    return !memcmp(a, b, sizeof *a);
}

static void a_file_gives_the_references_ids(void)
{
    json_t *fixture = json_load_file(fixture_path("text/cases.json"), 0, NULL);
    json_t *wanted = json_object_get(json_array_get(json_object_get(fixture, "cases"), 0), "ids");
    struct ids ids;
    save("notes.TXT", json_string_value(json_object_get(fixture, "text")));
    REQUIRE_OK(read_ids("notes.TXT", TEXT(), &ids));
    CHECK(ids.count == json_array_size(wanted) / 2 * 2, "%zu ids", ids.count);
    for (size_t i = 0; i < ids.count; i++)
        CHECK(ids.items[i] == json_integer_value(json_array_get(wanted, i)), "id %zu", i);
    json_decref(fixture);
}

static void a_folder_equals_json_lines_and_follows_its_files(void)
{
    enter_test_folder();
    REQUIRE(!mkdir("notes", 0700) && !mkdir("notes/b", 0700) && !mkdir("notes/.git", 0700));
    save("notes/b/pump.md", "\xef\xbb\xbfseal\r\nchanged");
    save("notes/a.txt", "Насос");
    save("notes/empty.txt", "");
    save("notes/.git/x.txt", "hidden");
    save("notes/photo.jpg", "\xff\xd8");
    save("notes.jsonl", "{\"q\":\"Насос\",\"a\":\"\"}\r\n\n"
                        "{\"hash\":18446744073709551615,\"a\":\"changed\",\"q\":\"seal\"}"
                        "\n{\"q\":null,\"a\":null}");
    struct ids folder, lines;
    REQUIRE_OK(read_ids("notes", TEXT(), &folder));
    REQUIRE_OK(read_ids("notes.jsonl", TEXT(.text_keys = "q,a"), &lines));
    CHECK(same(&folder, &lines), "%zu and %zu ids", folder.count, lines.count);
    save("notes/c.txt", "more notes");
    REQUIRE_OK(read_ids("notes", TEXT(), &folder));
    CHECK(folder.count > lines.count, "the cache is stale");
}

/* Each note is one letter and the end of text, so a sequence names its file. */
static void a_growing_folder_never_moves_a_note_between_parts(void)
{
    enter_test_folder();
    REQUIRE(!mkdir("diary", 0700));
    int part_of[600] = {0};
    for (int count = 0; count < 26; count++) {
        char name[32];
        snprintf(name, sizeof name, "diary/%c.txt", 'z' - count);
        save(name, (char[]){(char)('z' - count), 0});
        struct ids parts[2];
        if (count < 20)
            continue;
        REQUIRE_OK(read_ids("diary", TEXT(.part_to = 0.7), &parts[0]));
        REQUIRE_OK(read_ids("diary/", TEXT(.part_from = 0.7, .part_to = 1), &parts[1]));
        CHECK(parts[0].count + parts[1].count == 2 * (size_t)(count + 1), "a note is lost");
        for (int part = 1; part <= 2; part++) {
            for (size_t i = 0; i < parts[part - 1].count; i += 2) {
                int *known = &part_of[parts[part - 1].items[i]];
                CHECK(!*known || *known == part, "a note moved");
                *known = part;
            }
        }
    }
}

static void a_token_file_is_parted_by_position(void)
{
    const uint16_t tokens[] = {10, 11, 12, 13, 14, 15, 16, 17, 18, 19};
    write_npy("tokens.npy", "<u2", "10,", tokens, sizeof tokens);
    struct ids ids;
    REQUIRE_OK(read_ids("tokens.npy", OPTIONS(.part_to = 0.7), &ids));
    CHECK(same(&ids, &(struct ids){6, {10, 11, 12, 13, 14, 15}}), "the first part");
    REQUIRE_OK(read_ids("tokens.npy", OPTIONS(.part_from = 0.7, .part_to = 1), &ids));
    CHECK(same(&ids, &(struct ids){2, {17, 18}}), "the second part");
    write_npy("tokens.npy", "<u2", "2,", (uint16_t[]){1, 600}, 4);
    CHECK_FAILS(read_ids("tokens.npy", OPTIONS(), &ids), EBB_INVALID, "tokenizer that goes with");
}

static void too_little_text_gets_advice_that_the_model_can_follow(void)
{
    write_npy("few.npy", "<u2", "1,", (uint16_t[]){1}, 2);
    struct ids ids;
    CHECK_FAILS(read_ids("few.npy", OPTIONS(), &ids), EBB_INVALID, "a shorter seq_len");

    ebb_model *fixed;
    REQUIRE_OK(ebb_model_create(&fixed, &test_error));
    REQUIRE_OK(
        ebb_model_add_input(fixed, "input_ids", EBB_INTEGER, 1, (int64_t[]){2}, &test_error));
    REQUIRE_OK(ebb_model_add_weight(fixed, "table", 2, (int64_t[]){4, 4}, 0, 1, &test_error));
    REQUIRE_OK(ebb_model_add_node(fixed, "Gather", "table,input_ids", "logits", NULL, &test_error));
    REQUIRE_OK(ebb_model_add_output(fixed, "logits", &test_error));
    struct ebb_data_options options = OPTIONS(.size = sizeof options);
    ebb_data *data;
    CHECK_FAILS(ebb_data_open(fixed, "few.npy", &options, &data, &test_error), EBB_INVALID,
                "export the model with a shorter length");
    ebb_model_close(fixed);
}

static void bad_text_is_refused_by_line_and_cause(void)
{
    static const char *const refusals[][3] = {
        {"a.txt", "fine\ncaf\xe9\n", "a.txt, line 2: byte 0xe9 is not UTF-8"},
        {"a.txt", "", "has 0 tokens"},
        {"a.jsonl", "{\"text\":\"a\"}\n\n{\"body\":\"b\"}\n",
         "line 3: it has no string named 'text'"},
        {"a.jsonl", "{\"text\":\"a\"}\n{\"text\":\n", "line 2: "},
        {"a.jsonl", "{\"text\":\"a\"}\n{\"messages\":[]}", "a list of chat messages"},
        {"a.jsonl", "{\"text\":\"a\"}\n{\"prompt\":\"a\",\"completion\":\"b\"}", "them as chats"},
        {"a.json", "[{\"text\":\"a\"}]", "not a JSON object"},
    };
    struct ids ids;
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        CHECK_FAILS(read_ids(save(refusals[i][0], refusals[i][1]), TEXT(), &ids), EBB_INVALID,
                    refusals[i][2]);
    CHECK_FAILS(read_ids("a.txt", OPTIONS(), &ids), EBB_INVALID, "tokenizer=tokenizer.json");

    static char line[2 * MIB];
    memset(line, ' ', sizeof line - 1);
    CHECK_FAILS(read_ids(save("a.jsonl", line), TEXT(.budget_bytes = 8 * MIB), &ids), EBB_NO_PLAN,
                "line 1: so long a line does not fit the budget");
}

TEST_MAIN(TEST(a_file_gives_the_references_ids),
          TEST(a_folder_equals_json_lines_and_follows_its_files),
          TEST(a_growing_folder_never_moves_a_note_between_parts),
          TEST(a_token_file_is_parted_by_position),
          TEST(too_little_text_gets_advice_that_the_model_can_follow),
          TEST(bad_text_is_refused_by_line_and_cause))
