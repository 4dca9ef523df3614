/* CSV through the public data set: what the model is given, and what is refused. */
#include "base/sizes.h"
#include "tests/io/onnx_text.h"
#include "tests/support/test.h"
#include "tests/tools/command.h"
#include "tests/tools/files.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>

#define MAX_VALUES 256

struct contents {
    uint64_t samples, fingerprint;
    enum ebb_loss loss;
    float values[MAX_VALUES];
    union {
        int64_t classes[MAX_VALUES];
        float numbers[MAX_VALUES];
    };
    char first_class[32];
};

/* Opens it for `*model`, which is made to fit if it is NULL, and reads all of it. */
static ebb_status read_path(ebb_model **model, const char *path, struct ebb_data_options options,
                            struct contents *contents)
{
    options.size = sizeof options;
    options.no_shuffle = true;
    if (!*model && ebb_model_open_for_data(options.targets_input ? "zoo:autoencoder" : "zoo:mlp",
                                           path, &options, model, &test_error) != EBB_OK)
        return test_error.status;
    ebb_data *data;
    if (ebb_data_open(*model, path, &options, &data, &test_error) != EBB_OK)
        return test_error.status;
    struct ebb_data_info info = {.size = sizeof info};
    struct ebb_tensor_info input = {.size = sizeof input};
    struct ebb_batch batch = {.size = sizeof batch};
    ebb_data_describe(data, &info);
    ebb_model_input(*model, 0, &input);
    *contents = (struct contents){info.samples, info.fingerprint, info.loss};
    size_t count = info.samples * (size_t)(input.dims[1] * (input.rank == 3 ? input.dims[2] : 1));
    REQUIRE(count <= MAX_VALUES);
    REQUIRE_OK(ebb_data_batch(data, 0, 0, info.samples, &batch, &test_error));
    for (size_t i = 0; i < count; i += 5) /* pieces that cut across rows and samples */
        REQUIRE_OK(
            batch.read(batch.context, 0, i, MIN(5, count - i), contents->values + i, &test_error));
    if (!options.unlabelled)
        REQUIRE_OK(batch.read(batch.context, EBB_LABELS, 0,
                              options.targets_input ? count : info.samples, contents->classes,
                              &test_error));
    const char *name = ebb_data_class_name(data, 0);
    snprintf(contents->first_class, sizeof contents->first_class, "%s", name ? name : "");
    ebb_data_close(data);
    return EBB_OK;
}

static void write_text(const char *path, const char *text)
{
    write_file(path, text, strlen(text));
}

static ebb_status read_table(ebb_model **model, const char *text, struct ebb_data_options options,
                             struct contents *contents)
{
    write_text("table.csv", text);
    return read_path(model, "table.csv", options, contents);
}

static ebb_status read_once(const char *text, struct ebb_data_options options,
                            struct contents *contents)
{
    ebb_model *model = NULL;
    ebb_status status = read_table(&model, text, options, contents);
    ebb_model_close(model);
    return status;
}

#define OPTIONS(...) ((struct ebb_data_options){__VA_ARGS__})
#define CHECK_VALUES(got, ...)                                                                     \
    CHECK(relative_difference(got, (float[]){__VA_ARGS__}, COUNT_OF(((float[]){__VA_ARGS__}))) <   \
              1e-6,                                                                                \
          "they start %g, %g, %g", (got)[0], (got)[1], (got)[2])

static void a_spreadsheets_file_equals_a_clean_one(void)
{
    static const char *const files[] = {
        "heat,load,state\n1.5,1200,run\n-2.25,30,idle\n3,4.5,run\n",
        "\xef\xbb\xbfHeat;Load;State\r\n1,5;1.200;run\r\n\r\n-2,25;30;idle\r\n;;\r\n3;4,5;RUN",
        "Pump 3,,\nExported,2031-04-17,\n\nheat,load,state\n(C),(W),\n1.5,\"1,200\",run\n"
        "\u22122.25,30,idle\n3,4.5,run\n",
        "sep=;\nheat;load;state;\n1,5;1\u00a0200;run;\n-2,25;30;idle;\n3,0;4,5;run;\n",
        "time\theat\tload\tstate\r17.04.2031 10:00\t1,5\t1200\trun\r"
        "17.04.2031 10:01\t-2,25\t30\tidle\r17.04.2031 10:02\t3\t4,5\trun\r",
        ",heat, load, note, state\n0, 1.5, 1.2e3, \"a,\nb\", \" run\"\n# restart\n"
        ",heat, load, note, state\n1, -225e-2, +30, c, idle\n2, 3., 4.5, d, run\n",
        "time,heat,load,state\nms,°C,W,text\n1,1.5,1200,run\n2,-2.25,30,idle\n3,3,4.5,run\n",
        "\xef\xbb\xbfheat,load,state\n1.5,1200,run\n" /* two files, joined */
        "\xef\xbb\xbf\"heat\",load,state\n-2.25,30,idle\n3,4.5,run\n",
        "heat,load,note,state\n1.5,1200,pipe 2\",run\n-2.25,30,\"a \"\"b\"\"\n\nc\" ,idle\n"
        "3,4.5,,run\n",
        "Time (s)|heat|load|state\n1|1.5|1200|run\n2|-2.25|30|idle\n3|3|4.5|run\n",
    };
    uint64_t clean_fingerprint = 0;
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        struct contents got = {0};
        REQUIRE_OK(
            read_once(files[i], OPTIONS(.label_column = "state", .no_standardize = true), &got));
        CHECK_VALUES(got.values, 1.5f, 1200, -2.25f, 30, 3, 4.5f);
        CHECK(got.samples == 3 && !memcmp(got.classes, (int64_t[]){1, 0, 1}, 3 * sizeof(int64_t)) &&
                  !strcmp(got.first_class, "idle"),
              "the labels of file %zu", i);
        clean_fingerprint = i ? clean_fingerprint : got.fingerprint;
        CHECK(got.fingerprint == clean_fingerprint, "the fingerprint of file %zu", i);
    }
}

static void a_bad_file_is_refused_by_line_and_cause(void)
{
    static const char *const refusals[][2] = {
        {"", "is empty"},
        {"a,y\n", "no column of numbers"},
        {"a,b\n1,2\n", "no column 'y', which `label` names. Its header, line 1, has: a, b"},
        {"a,a,y\n1,2,0\n", "two columns are named 'a'"},
        {"a,y\n1,0\n\n,1\n2,1\n3,1\n", "line 4: the column 'a' has no value"},
        {"a,y\n,0\n2,1\n3,1\n", "delete the rows before the column's first value"},
        {"a,b,y\n1,2,0\nb,a,y\n2,1,1\n3,1,1\n4,1,1\n", "line 3: it is a header, and differs"},
        {"a,y\nn/a,0\n2,1\n3,1\n", "line 2: the column 'a' has no value, but 'n/a'"},
        {"a,b,y\n1,2 kg,0\n2,3 kg,1\n", "line 2: '2 kg' in the column 'b' is not a number"},
        {"a,y\n1,0\n1e39,1\n2,1\n3,1\n", "line 3: '1e39'"},
        {"a,y\n1,0\n2,1\n3,1\n4,5,1\n", "line 5: it has 3 cells"},
        {"a;y\n1,5;0\n2,5;1\n3.5;1\n", "line 4: '3.5' in the column 'a' is not a number with ','"},
        {"a;y\n1,234;0\n2,345;1\n", "line 2: '1,234' in the column 'a' may have decimals or"},
        {"a,y\n1,0\n\"2,1\n3,1\n", "line 3: a quotation mark opens"},
        {"a,y,note\n1,0,ok\n2,1,\"new\" seal\n3,1,ok\n4,0,\"ok\"\n",
         "line 3: a quoted cell runs on to line 5"},
        {"a,y,note\n1,0,\"ok\"\n2,1,\"cut\n3,1,\"ok\"\n", "line 3: a quoted cell runs on"},
        {"a,y\n1,0\n2,\xe9\n", "line 3: byte 0xe9 is not UTF-8"},
        {"time,a,y\n1,1,0\n2,1,1\n3,1,1\n4,1,1\nTotal,4,3\n", "line 6: the last row sums up"},
    };
    struct contents got = {0};
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        CHECK_FAILS(read_once(refusals[i][0], OPTIONS(.label_column = "y"), &got), EBB_INVALID,
                    refusals[i][1]);
    const char *newest_first = "time,a\n10:03,1\n10:02,2\n10:01,3\n";
    CHECK_FAILS(read_once(newest_first, OPTIONS(.targets_input = true, .window = 2), &got),
                EBB_INVALID, "line 3: the time in the column 'time' goes back");
    CHECK_FAILS(read_once("a\n1\n2\n", OPTIONS(.targets_input = true, .window = 3), &got),
                EBB_INVALID, "has 2 rows, and a window takes 3");
    CHECK_FAILS(read_once("a\n1\n2\n", OPTIONS(0), &got), EBB_INVALID, "label=COLUMN");
}

static void options_settle_what_the_file_leaves_open(void)
{
    struct contents got = {0};
    struct ebb_data_options raw = {.targets_input = true, .no_standardize = true};
    REQUIRE_OK(read_once("heat\n1,5\n2,25\n3,5\n", raw, &got));
    CHECK_VALUES(got.values, 1.5f, 2.25f, 3.5f);
    CHECK_VALUES(got.numbers, 1.5f, 2.25f, 3.5f);
    raw.columns = "3, 1";
    REQUIRE_OK(read_once("1,5,6\n2,7,8\n", raw, &got));
    CHECK_VALUES(got.values, 6, 1, 8, 2);
    raw.columns = NULL;
    raw.decimal_mark = ',';
    raw.fills_missing = true;
    REQUIRE_OK(read_once("a;b\n1,234;TRUE\nNaN;false\n2,345;\n3;true\n", raw, &got));
    CHECK_VALUES(got.values, 1.234f, 1, 1.234f, 0, 2.345f, 0, 3, 1);
}

/* A sensor may read whole numbers for longer than the rows that decide the layout. */
static void a_doubtful_number_far_down_is_refused(void)
{
    char text[4096], *end = stpcpy(text, "a;y\n");
    for (int row = 0; row < 500; row++)
        end = stpcpy(end, row % 2 ? "0;1\n" : "0;0\n");
    struct ebb_data_options options = {.label_column = "y", .part_from = 0.9, .part_to = 1};
    struct contents got = {0};
    stpcpy(end, "1,234;0\n");
    CHECK_FAILS(read_once(text, options, &got), EBB_INVALID, "line 502: '1,234' in the column 'a'");
    stpcpy(end, "0.5;0\n1.234;0\n");
    REQUIRE_OK(read_once(text, options, &got));
}

static void numbers_are_classes_or_a_regression(void)
{
    struct contents got = {0};
    REQUIRE_OK(read_once("a,y\n1,2\n2,0\n", OPTIONS(.label_column = "y"), &got));
    CHECK(got.loss == EBB_LOSS_CROSS_ENTROPY && got.classes[0] == 2, "whole numbers");
    REQUIRE_OK(read_once("a,y\n1,2.5\n2,0\n", OPTIONS(.label_column = "y"), &got));
    CHECK(got.loss == EBB_LOSS_MSE && got.numbers[0] == 2.5f, "fractions");
}

static const char series[] = "a,b,y\n1,7,0.5\n3,7,1.5\n1,7,2.5\n3,7,3.5\n1,7,4.5\n3,7,5.5\n"
                             "10,8,6.5\n20,9,7.5\n30,7,8.5\n40,7,9.5\n";

static void the_held_out_rows_are_the_latest_and_teach_nothing(void)
{
    ebb_model *model = NULL;
    struct contents got = {0};
    REQUIRE_OK(read_table(&model, series,
                          OPTIONS(.label_column = "y", .window = 3, .stride = 2, .part_to = 0.6),
                          &got));
    CHECK(got.samples == 2, "a third window would cross the split");
    CHECK_VALUES(got.values, -1, 0, 1, 0, -1, 0, -1, 0, 1, 0, -1, 0);
    CHECK_VALUES(got.numbers, 2.5f, 4.5f);

    REQUIRE_OK(read_table(&model, series, OPTIONS(.part_from = 0.6, .part_to = 1), &got));
    CHECK(got.samples == 2, "%llu samples", (unsigned long long)got.samples);
    CHECK_VALUES(got.values, 8, 1, 18, 2, 28, 0, 18, 2, 28, 0, 38, 0);
    CHECK_VALUES(got.numbers, 8.5f, 9.5f);

    /* Another file has the columns in another order, and no labels. */
    REQUIRE_OK(
        read_table(&model, "B,c,A\n7,0,2\n8,0,3\n9,0,4\n", OPTIONS(.unlabelled = true), &got));
    CHECK_VALUES(got.values, 0, 0, 1, 1, 2, 2);
    float live[] = {5, 6};
    REQUIRE_OK(ebb_standardize(model, live, 1, 2, &test_error));
    CHECK(live[0] == 3 && live[1] == -1, "%g and %g", live[0], live[1]);
    CHECK_FAILS(ebb_standardize(model, live, 2, 1, &test_error), EBB_INVALID, "on 2 columns");
    ebb_model_close(model);
}

static void classes_keep_their_labels_in_a_file_that_lacks_one(void)
{
    ebb_model *model = NULL;
    struct contents got = {0};
    REQUIRE_OK(
        read_table(&model, "a,y\n1,run\n2,idle\n3,stop\n", OPTIONS(.label_column = "y"), &got));
    REQUIRE_OK(read_table(&model, "a,y\n1,Stop\n2,run\n", OPTIONS(0), &got));
    CHECK(got.classes[0] == 2 && got.classes[1] == 1, "the labels moved");
    CHECK_FAILS(read_table(&model, "a,y\n1,jam\n2,run\n", OPTIONS(0), &got), EBB_INVALID, "'jam'");
    ebb_model_close(model);
}

static void flags_never_mislead_a_trained_model(void)
{
    ebb_model *model = NULL;
    struct contents got = {0};
    const char *log = "a,b,c,y\n1,10,5,0\n3,30,7,1\n";
    REQUIRE_OK(read_table(&model, log, OPTIONS(.label_column = "y", .columns = "a,b"), &got));
    CHECK_FAILS(read_table(&model, log, OPTIONS(.columns = "B,a"), &got), EBB_INVALID,
                "'a' as input 2, and the model learned it as input 1");
    REQUIRE_OK(read_table(&model, log, OPTIONS(.columns = "c,b"), &got));
    CHECK_VALUES(got.values, 3, -1, 5, 1);
    REQUIRE_OK(read_table(&model, log, OPTIONS(.no_standardize = true), &got));
    CHECK_VALUES(got.values, 1, 10, 3, 30);
    ebb_model_close(model);
}

#define QUICK " --threads 1 --search off"

static void a_saved_model_predicts_and_takes_a_new_head_without_flags(void)
{
    const char *first = "a,y\n1,0\n9,1\n",
               *later = "y,spoilt,a\nlow,1 V,1\nhigh,2 V,9\nmid,3 V,5\n";
    write_file("first.csv", first, strlen(first));
    write_file("later.csv", later, strlen(later));
    ebbtrain_ok("train zoo:mlp --data first.csv --label y --steps 20 --out first.onnx" QUICK);
    const struct outcome *run = ebbtrain_ok("predict first.onnx --data first.csv" QUICK);
    CHECK(strstr(run->out, "sample 0: class 0") && strstr(run->out, "sample 1: class 1"), "%s",
          run->out);
    ebbtrain_ok("train first.onnx --data later.csv --new-head --out later.onnx" QUICK);
}

static ebb_status read_days(struct ebb_data_options options, struct contents *contents)
{
    ebb_model *model = NULL;
    options.label_column = "y";
    options.no_standardize = true;
    ebb_status status = read_path(&model, "days", options, contents);
    ebb_model_close(model);
    return status;
}

static void no_window_spans_two_files_of_a_folder(void)
{
    struct contents got = {0};
    enter_test_folder();
    REQUIRE(mkdir("days", 0777) == 0);
    write_text("days/.day0.csv", "hidden");
    write_text("days/notes.txt", "no log");
    CHECK_FAILS(read_days(OPTIONS(0), &got), EBB_INVALID, "no .csv or .tsv file");
    write_text("days/day1.csv", "t,a,b,y\n");
    write_text("days/day2.csv", "t,a,b,y\n0,1,-1,0.5\n1,2,-2,1.5\n2,3,-3,2.5\n");
    write_text("days/day3.csv", "");
    write_text("days/day9.csv", "t,a,b,y\n0,4,-4,3.5\n");
    write_text("days/day10.CSV", "Pump 3\r\nT,A,B,Y\r\n0,5,-5,4.5\r\n1,6,-6,5.5\r\n2,7,-7,6.5\r\n");
    REQUIRE_OK(read_days(OPTIONS(.window = 2), &got));
    CU_ASSERT(got.samples == 4);
    CHECK_VALUES(got.values, 1, -1, 2, -2, 2, -2, 3, -3, 5, -5, 6, -6, 6, -6, 7, -7);
    CHECK_VALUES(got.numbers, 1.5f, 2.5f, 5.5f, 6.5f);
    REQUIRE_OK(read_days(OPTIONS(.window = 2, .stride = 2), &got));
    CHECK_VALUES(got.values, 1, -1, 2, -2, 5, -5, 6, -6);
    REQUIRE_OK(read_days(OPTIONS(.stride = 5), &got));
    CHECK_VALUES(got.numbers, 0.5f, 3.5f, 4.5f);
    REQUIRE_OK(read_days(
        OPTIONS(.window = 2, .part_from = 2 / 7.0, .part_to = 1, .splits_by_position = true),
        &got));
    CU_ASSERT(got.samples == 2);
    CHECK_VALUES(got.numbers, 5.5f, 6.5f);
    CHECK_FAILS(read_days(OPTIONS(.window = 4), &got), EBB_INVALID, "3 rows a file at most");

    ebbtrain_ok("train zoo:mlp,width=4 --data days --label y --window 2 --out days.onnx" QUICK);
    write_text("days/day11.csv", "t,a,b,y\n0,8,-8,7.5\n1,9,-9,8.5\n");
    CU_ASSERT(number_of(ebbtrain_ok("eval days.onnx --data days --json" QUICK)->last, "samples") ==
              5);
    write_text("days/day11.csv", "t,b,a,y\n0,-8,8,7.5\n");
    CHECK_FAILS(read_days(OPTIONS(0), &got), EBB_INVALID,
                "day11.csv lacks the header of days/day2");
    write_text("days/day11.csv", "t,a,b,y\n0,8,x,7.5\n");
    CHECK_FAILS(read_days(OPTIONS(0), &got), EBB_INVALID, "day11.csv, line 2: 'x'");
}

static void labels_far_from_the_outputs_are_noted(void)
{
    const char *log = "a,pascals,bars\n1,101325,1.01\n2,101400,1.02\n";
    write_file("air.csv", log, strlen(log));
    const char *train =
        "train zoo:mlp,width=4 --data air.csv --columns a --lr 0.001 --epochs 1" QUICK " --label";
    CU_ASSERT(strstr(ebbtrain_ok("%s pascals", train)->err, "from the labels") != NULL);
    CU_ASSERT(strstr(ebbtrain_ok("%s bars", train)->err, "from the labels") == NULL);
}

static void a_convolutions_input_sets_the_window_and_its_order(void)
{
    ebb_model *model;
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 2, (int64_t[]){2, 4}, &test_error));
    REQUIRE_OK(ebb_model_add_node(model, "Relu", "x", "y", NULL, &test_error));
    REQUIRE_OK(ebb_model_add_output(model, "y", &test_error));
    struct contents got = {0};
    REQUIRE_OK(read_table(&model, "a,b\n1,11\n2,12\n3,13\n4,14\n5,15\n",
                          OPTIONS(.targets_input = true, .no_standardize = true), &got));
    CHECK_VALUES(got.values, 1, 2, 3, 4, 11, 12, 13, 14, 2, 3, 4, 5, 12, 13, 14, 15);
    ebb_model_close(model);
}

#define ONE_ROW(name) VALUE(name, "1", "1{1:1} 1{1:2}")
#define ON_ONE_ROW(node)                                                                           \
    node NODE("MatMul", "1'a' 1'w' 2'y'")                                                          \
        FLOATS("w", "2 2", "1 2 3 4") " 11" ONE_ROW("x") " 12" ONE_ROW("y")

/* The second averages over its batch, and so takes no more than one. */
static void a_model_exported_for_one_sample_trains_on_several(void)
{
    static const char rows[] = "a,b,state\n1,2,on\n2,1,off\n3,5,on\n4,1,off\n";
    const char *command = "train one.onnx --data few.csv --label state --epochs 1 --threads 1";
    write_file("few.csv", rows, strlen(rows));
    write_graph("one.onnx", ON_ONE_ROW(NODE("Relu", "1'x' 2'a'")));
    const char *said = ebbtrain_ok("%s --out any.onnx", command)->err;
    CHECK(strstr(said, "--batch 32") && !strstr(said, "--accumulate"), "%s", said);
    write_graph("one.onnx", ON_ONE_ROW(NODE("ReduceMean", "1'x' 2'a' 5{1'axes' 20:7 8<0>}")));
    said = ebbtrain_ok("%s --out pinned.onnx", command)->err;
    CHECK(strstr(said, "--accumulate 32") && strstr(said, "batch 1 x 32"), "%s", said);
}

TEST_MAIN(TEST(a_model_exported_for_one_sample_trains_on_several),
          TEST(a_spreadsheets_file_equals_a_clean_one),
          TEST(a_bad_file_is_refused_by_line_and_cause),
          TEST(options_settle_what_the_file_leaves_open),
          TEST(a_doubtful_number_far_down_is_refused), TEST(numbers_are_classes_or_a_regression),
          TEST(the_held_out_rows_are_the_latest_and_teach_nothing),
          TEST(classes_keep_their_labels_in_a_file_that_lacks_one),
          TEST(flags_never_mislead_a_trained_model),
          TEST(a_saved_model_predicts_and_takes_a_new_head_without_flags),
          TEST(no_window_spans_two_files_of_a_folder), TEST(labels_far_from_the_outputs_are_noted),
          TEST(a_convolutions_input_sets_the_window_and_its_order))
