/* CSV and JSON Lines as pandas, NumPy and Python write them: each row is read, refused or counted.
 */
#include "base/sizes.h"
#include "base/status.h"
#include "tests/io/data_files.h"

#include <ebbtrain/data.h>

static char notes[1024];
static uint64_t samples, contents;

static void keep_note(void *context, const char *message)
{
    (void)context;
    snprintf(notes + strlen(notes), sizeof notes - strlen(notes), "%s\n", message);
}

static ebb_status read_file(const char *source, const char *name, const char *text,
                            struct ebb_data_options options)
{
    static int file_count;
    char numbered[32];
    snprintf(numbered, sizeof numbered, "%d/%s", file_count++, name);
    const char *path = write_parts(numbered, text, strlen(text), "", 0);
    options.size = sizeof options;
    options.notify = keep_note;
    notes[0] = '\0';
    ebb_model *model;
    ebb_data *data;
    TRY(ebb_model_open_for_data(source, path, &options, &model, &test_error));
    ebb_status status = ebb_data_open(model, path, &options, &data, &test_error);
    if (status == EBB_OK) {
        struct ebb_data_info info = {sizeof info};
        ebb_data_describe(data, &info);
        samples = info.samples;
        contents = info.fingerprint;
        ebb_data_close(data);
    }
    ebb_model_close(model);
    return status;
}

static ebb_status read_table(const char *text, const char *label)
{
    return read_file("zoo:mlp", "t.csv", text, (struct ebb_data_options){.label_column = label});
}

static void a_row_may_start_with_a_hash(void)
{
    REQUIRE_OK(
        read_table("kind,a,b\n#1 pump,1,2\nmain,3,4\n#ff0000,5,6\n# 2,7,8\nmain,9,1\n", "kind"));
    CHECK(samples == 5 && !strstr(notes, "skipping"), "%d rows. %s", (int)samples, notes);
    CHECK_FAILS(read_table("kind,a,b\nx,1,2\ny,3,4\n#1 pump,5,\nx,1,2\n", "kind"), EBB_INVALID,
                "line 4");
    REQUIRE_OK(read_table("# kind,a,b\n0,1,2\n1,3,4\n", "kind"));
    CU_ASSERT(samples == 2);
}

static void rows_that_hold_no_data_are_counted(void)
{
    REQUIRE_OK(read_table(
        "kind,a,b\nx,1,2\n,,\n# gain, 5\n\n#restart\ny,3,4\nx,5,6\ny,7,8\nx,1,3\n", "kind"));
    CHECK(samples == 5 && strstr(notes, "skipping 3 rows") && strstr(notes, "line 3"), "%s", notes);
    REQUIRE_OK(read_table("id,a,kind\n,-,\n1,2,x\n#2,3,y\n#B7,4,y\n4,5,x\n5,6,y\n6,7,x\n", "kind"));
    CHECK(samples == 5 && strstr(notes, "skipping 2 rows"), "%s", notes);
}

static void a_first_row_with_gaps_is_neither_header_nor_title(void)
{
    CHECK_FAILS(read_table("a,b,kind\n,,x\n1,2,x\n3,4,y\n5,6,x\n", "kind"), EBB_INVALID, "line 2");
    CHECK_FAILS(read_table("1,nan,x\n1,2,x\n3,4,y\n5,6,x\n", "3"), EBB_INVALID, "line 1");
    REQUIRE_OK(read_table("1,x,\n2,y,\n3,x,checked\n4,y,\n", "2"));
    CU_ASSERT(samples == 4);
}

static void a_header_without_the_row_numbers_name_is_refused(void)
{
    CHECK_FAILS(read_table("a,kind\n1,7,0\n2,9,1\n3,8,0\n", "kind"), EBB_INVALID, "one name fewer");
}

static void quoted_words_are_one_cell(void)
{
    REQUIRE_OK(read_table(
        "text,n,kind\n\"Where is; my lamp\",1,x\n\"a \"\"b\"\",\nc\",2,y\nd e,3,x\n", "kind"));
    CU_ASSERT(samples == 3);
    CHECK_FAILS(read_table("text,kind\n\"Where is my lamp\",x\nI forgot it,y\n", "kind"),
                EBB_INVALID, "no column of numbers");
    CHECK_FAILS(read_table("text,kind\n\"Where is my lamp,x\nI forgot it,y\n", "kind"), EBB_INVALID,
                "quotation mark");
}

static ebb_status read_lines(const char *text)
{
    return read_file(
        "zoo:gpt2,layers=1,width=8,heads=1,vocabulary=600", "t.jsonl", text,
        (struct ebb_data_options){.tokenizer = fixture_path("text"), .sequence_length = 2});
}

#define RECORD(others) "{" others "\"text\": \"NaN, 1e999 \\\\ud83d \\ud83d\\ude00 \\ud83d\"}\n"

static void other_keys_may_hold_whatever_python_writes(void)
{
    static const char *const lines[] = {
        RECORD("\"score\": NaN, \"range\": [-Infinity, Infinity], "),
        RECORD("\"large\": 1e999, \"id\": -123456789012345678901234567890, "),
        RECORD("\"a\\u0000\" : \"\\u0000\", \"cut\": \"\\ude00\\ud83d\\\"\", "),
        RECORD("\"k\": 1, \"k\": {\"text\": NaN}, "),
        "\n\xef\xbb\xbf" RECORD(""),
    };
    REQUIRE_OK(read_lines("{\"text\": \"\\u004eaN, \\u0031e999 \\u005cud83d \U0001f600 \ufffd\"}"));
    uint64_t wanted = contents;
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        REQUIRE_OK(read_lines(lines[i]));
        CHECK(contents == wanted, "%s", lines[i]);
    }
    CHECK_FAILS(read_lines("{\"text\": NaN}"), EBB_INVALID, "no string named 'text'");
    CHECK_FAILS(read_lines("{\"text\": \"cut \\ud83"), EBB_INVALID, "line 1");
}

TEST_MAIN(TEST(a_row_may_start_with_a_hash), TEST(rows_that_hold_no_data_are_counted),
          TEST(a_first_row_with_gaps_is_neither_header_nor_title),
          TEST(a_header_without_the_row_numbers_name_is_refused), TEST(quoted_words_are_one_cell),
          TEST(other_keys_may_hold_whatever_python_writes))
