/* The tokenizer against ids that Hugging Face's gave; tests/fixtures/text/make.py records them. */
#include "base/sizes.h"
#include "data/text/json_walk.h"
#include "data/text/tokenizer.h"
#include "tests/support/test.h"

#include <string.h>

#define ROOM_BYTES (64 * MIB)

static ebb_status collect(void *ids, uint32_t id, ebb_error *error)
{
    return json_array_append_new(ids, json_integer(id)) ? fail_memory(error) : EBB_OK;
}

static json_t *load(const char *name)
{
    json_t *value = json_load_file(fixture_path(name), 0, NULL);
    REQUIRE(value);
    return value;
}

/* Writes the tiny tokenizer with `change` laid over it. */
static const char *changed_tokenizer(json_t *change, size_t dump_flags)
{
    json_t *file = load("text/tokenizer.json"),
           *model = json_incref(json_object_get(file, "model"));
    json_object_update(file, change);
    json_object_update(model, json_object_get(change, "model"));
    json_object_set_new(file, "model", model);
    const char *path = test_path("tokenizer.json");
    REQUIRE(json_dump_file(file, path, dump_flags) == 0);
    json_decref(file);
    return path;
}

/* Feeds `characters` at a time. */
static ebb_status encode(const char *path, uint64_t room_bytes, struct text text, size_t characters,
                         json_t *ids)
{
    struct tokenizer *tokenizer;
    json_array_clear(ids);
    TRY(tokenizer_open(path, room_bytes, (struct id_sink){collect, ids}, &tokenizer, &test_error));
    ebb_status status = tokenizer_begin(tokenizer, &test_error);
    for (size_t start = 0, end = 0; status == EBB_OK && start < text.length; start = end) {
        for (size_t i = 0; i < characters && end < text.length; i++)
            character_after(text.bytes, &end);
        status =
            tokenizer_feed(tokenizer, (struct text){text.bytes + start, end - start}, &test_error);
    }
    if (status == EBB_OK)
        status = tokenizer_end(tokenizer, &test_error);
    tokenizer_close(tokenizer);
    return status;
}

static void ids_equal_the_reference_however_the_text_arrives(void)
{
    static const size_t piece_characters[] = {SIZE_MAX, 1, 2, 3, 7, 20};
    json_t *fixture = load("text/cases.json"), *ids = json_array();
    json_t *cases = json_object_get(fixture, "cases");
    struct text text = json_text_of(json_object_get(fixture, "text"));
    REQUIRE(json_array_size(cases) > 0);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        json_t *one = json_array_get(cases, i);
        const char *file = json_string_value(json_object_get(one, "file"));
        /* Sorted, the merges stand before the vocabulary. */
        size_t flags = i % 2 ? JSON_SORT_KEYS | JSON_ENSURE_ASCII | JSON_INDENT(2) : 0;
        const char *path =
            file ? fixture_path(file) : changed_tokenizer(json_object_get(one, "change"), flags);
        for (size_t k = 0; k < COUNT_OF(piece_characters); k++) {
            REQUIRE_OK(encode(path, ROOM_BYTES, text, piece_characters[k], ids));
            CHECK(json_equal(ids, json_object_get(one, "ids")), "%s, in pieces of %zu",
                  json_string_value(json_object_get(one, "name")), piece_characters[k]);
        }
    }
    json_decref(ids);
    json_decref(fixture);
}

struct transcript {
    struct tokenizer *tokenizer;
    const char *text;
    char decoded[256], covered[256];
};

static ebb_status transcribe(void *context, uint32_t id, size_t first, size_t end, ebb_error *error)
{
    struct transcript *transcript = context;
    struct text piece;
    TRY(tokenizer_decode(transcript->tokenizer, id, !*transcript->covered, &piece, error));
    strncat(transcript->decoded, piece.bytes, piece.length);
    size_t length = strlen(transcript->covered);
    snprintf(transcript->covered + length, sizeof transcript->covered - length, "%.*s|",
             (int)(end - first), transcript->text + first);
    return EBB_OK;
}

static void ids_decode_and_know_their_places(void)
{
    /* The case, a text, what it decodes to, and the text that each id covers. */
    static const char *const checks[][4] = {
        {"uncased", " CAF\x01\xc3\x89  Seal[SEP].", "cafe seal.", "CAF\x01\xc3\x89|Se|al|[SEP]|.|"},
        {"llama 2", "ß ß<|endoftext|>", "ß ß", "|\xc3|\x9f| |\xc3|\x9f|<|endoftext|>|"},
        {"qwen", "\xe2\x84\xab\t<|a|>", "\xc3\x85\t<|a|>", "\xe2\x84\xab|\xe2\x84\xab|\t|<|a|>|"},
    };
    json_t *fixture = load("text/cases.json"), *one;
    size_t index, checked = 0;
    json_array_foreach (json_object_get(fixture, "cases"), index, one) {
        for (size_t i = 0; i < COUNT_OF(checks); i++) {
            if (strcmp(json_string_value(json_object_get(one, "name")), checks[i][0]) != 0)
                continue;
            struct transcript got = {.text = checks[i][1]};
            REQUIRE_OK(tokenizer_open(changed_tokenizer(json_object_get(one, "change"), 0),
                                      ROOM_BYTES, (struct id_sink){0}, &got.tokenizer,
                                      &test_error));
            REQUIRE_OK(tokenizer_encode(got.tokenizer, (struct text){got.text, strlen(got.text)},
                                        (struct span_sink){transcribe, &got}, &test_error));
            CHECK(!strcmp(got.decoded, checks[i][2]), "%s decodes to %s", checks[i][0],
                  got.decoded);
            CHECK(!strcmp(got.covered, checks[i][3]), "%s covers %s", checks[i][0], got.covered);
            tokenizer_close(got.tokenizer);
            checked++;
        }
    }
    CHECK(checked == COUNT_OF(checks), "%zu cases", checked);
    json_decref(fixture);
}

static void merges_may_be_strings(void)
{
    json_t *file = load("text/tokenizer.json"), *fixture = load("text/cases.json");
    json_t *merges = json_object_get(json_object_get(file, "model"), "merges"), *ids = json_array();
    for (size_t i = 0; i < json_array_size(merges); i++) {
        const char *left, *right;
        REQUIRE(json_unpack(json_array_get(merges, i), "[ss]", &left, &right) == 0);
        json_array_set_new(merges, i, json_sprintf("%s %s", left, right));
    }
    REQUIRE_OK(encode(changed_tokenizer(file, 0), ROOM_BYTES,
                      json_text_of(json_object_get(fixture, "text")), SIZE_MAX, ids));
    json_t *first_case = json_array_get(json_object_get(fixture, "cases"), 0);
    CHECK(json_equal(ids, json_object_get(first_case, "ids")), "the ids differ");
    json_decref(ids);
    json_decref(fixture);
    json_decref(file);
}

/* Merged in quadratic time, this word would outlast the test's time limit. */
static void a_long_word_merges_or_names_the_budget(void)
{
    static char word[MIB];
    memset(word, 'a', sizeof word);
    struct text text = {word, sizeof word};
    const char *path = fixture_path("text/tokenizer.json");
    json_t *ids = json_array();
    REQUIRE_OK(encode(path, ROOM_BYTES, text, 1000, ids));
    CHECK(json_array_size(ids) == sizeof word / 64 + 1, "%zu ids", json_array_size(ids));
    CHECK_FAILS(encode(path, 4 * MIB, text, 1000, ids), EBB_NO_PLAN, "a very long word");
    json_decref(ids);
}

#define SPLIT(pattern, behavior)                                                                   \
    "{\"pre_tokenizer\":{\"type\":\"Split\",\"pattern\":{\"Regex\":\"" pattern                     \
    "\"},\"behavior\":\"" behavior "\"}}"

static void what_cannot_be_reproduced_is_refused(void)
{
    static const char *const refusals[][2] = {
        {"{\"model\":{\"type\":\"Unigram\"}}", "its model is Unigram"},
        {"{\"model\":{\"dropout\":0.1}}", "at random"},
        {"{\"model\":{\"end_of_word_suffix\":\"</w>\"}}", "prefix or suffix"},
        {"{\"model\":{\"merges\":[\"no such\"]}}", "not in the vocabulary"},
        {"{\"model\":{\"merges\":[7]}}", "not two tokens"},
        {"{\"model\":{\"vocab\":{\"a\":-1}}}", "whole number"},
        {"{\"model\":{\"vocab\":{\"a\":0},\"unk_token\":\"a\"}}", "lacks the byte"},
        {"{\"model\":{\"vocab\":[]}}", "its model is Unigram"},
        {"{\"normalizer\":{\"type\":\"Precompiled\"}}", "Unigram"},
        {"{\"pre_tokenizer\":{\"type\":\"Whitespace\"}}", "pre-tokenizer 'Whitespace'"},
        {"{\"added_tokens\":[{\"id\":1,\"content\":\"x\",\"single_word\":true}]}", "single_word"},
        {SPLIT("a", "MergedWithNext"), "MergedWithNext"},
        {SPLIT("(?<=a)b", "Isolated"), "syntax at '(?<="},
        {SPLIT("a{1,3}+", "Isolated"), "syntax at '{1,3}+"},
        {SPLIT("a*", "Isolated"), "empty text"},
        {SPLIT("(a", "Isolated"), "does not compile"},
    };
    json_t *ids = json_array();
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        json_t *change = json_loads(refusals[i][0], 0, NULL);
        CHECK_FAILS(encode(changed_tokenizer(change, 0), ROOM_BYTES, (struct text){0}, 1, ids),
                    EBB_INVALID, refusals[i][1]);
        CHECK(strstr(test_error.message, "ready token file"), "%s", test_error.message);
        json_decref(change);
    }
    json_decref(ids);
}

/* Five bytes a line, so that the edges of the reader's pieces fall inside characters and CRLFs. */
static void the_reader_gives_whole_characters_and_plain_line_ends(void)
{
    enum { LINES = 100000 };
    const char *path = test_path("lines.txt");
    FILE *stream = fopen(path, "w");
    REQUIRE(stream);
    fputs("\xef\xbb\xbf", stream);
    for (int i = 0; i < LINES; i++)
        fputs("水\r\n", stream);
    fclose(stream);

    struct text_reader reader;
    struct text line;
    REQUIRE_OK(text_reader_open(&reader, path, &test_error));
    int count = 0;
    while (text_reader_line(&reader, 4, &line, &test_error) == EBB_OK && line.length == 4 &&
           !memcmp(line.bytes, "水\n", 4))
        count++;
    CHECK(count == LINES && !line.length, "%d lines", count);
    text_reader_close(&reader);
}

TEST_MAIN(TEST(ids_equal_the_reference_however_the_text_arrives),
          TEST(ids_decode_and_know_their_places), TEST(merges_may_be_strings),
          TEST(a_long_word_merges_or_names_the_budget), TEST(what_cannot_be_reproduced_is_refused),
          TEST(the_reader_gives_whole_characters_and_plain_line_ends))
