/* Classifying text, with a tiny BERT of ten positions and the classes bad, fair and good. */
#include "tests/tools/runs.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define QUICK " --threads 1 --search off "
#define TRAIN " --steps 2 --batch 2 --lr 0.01 --no-shuffle" QUICK
#define WORDS "[PAD]\n[UNK]\n[CLS]\n[SEP]\ngood\nbad\npump\n##s\nis\n,\nvery\nnot\n"
#define ROWS "text,label\n\"Pumps, very good\",good\npump is bad,bad\nnot bad,fair\ngood,good\n"

static void put_text(const char *path, const char *text)
{
    write_file(path, text, strlen(text));
}

static void make_model(void)
{
    enter_test_folder();
    launch_finish(launch_start(&(struct launch){"rm", .is_system = true}, "-rf m run f"));
    copy_fixture("folders/bert m");
    put_text("m/vocab.txt", WORDS);
    put_text("t.csv", ROWS);
}

static double loss_on(const char *data_and_flags)
{
    return number_of(ebbtrain_ok("eval m --data %s --json" QUICK, data_and_flags)->last, "loss");
}

static void sentences_are_framed_padded_and_cut(void)
{
    static const int64_t ids[3][10] = {
        {2, 6, 7, 9, 1, 4, 3}, {2, 3}, {2, 10, 10, 10, 10, 10, 10, 10, 11, 3}};
    static const int64_t mask[3][10] = {
        {1, 1, 1, 1, 1, 1, 1}, {1, 1}, {1, 1, 1, 1, 1, 1, 1, 1, 1, 1}};
    make_model();
    launch_finish(launch_start(&(struct launch){"mkdir", .is_system = true}, "-p arrays"));
    write_npy("arrays/input_ids.npy", "<i8", "3, 10", ids, sizeof ids);
    write_npy("arrays/attention_mask.npy", "<i8", "3, 10", mask, sizeof mask);
    put_text("p.csv",
             "n,text\n1,\"PÜMPS, so good\"\n2,\n3,very very very very very very very not bad\n");
    ebbtrain_ok("predict m --data arrays --out ids.npy" QUICK);
    const struct outcome *outcome = ebbtrain_ok("predict m --data p.csv --out text.npy" QUICK);
    CHECK(strstr(outcome->err, "cutting 1 of 3 sentences"), "%s", outcome->err);
    CHECK(same_contents("ids.npy", "text.npy"), "the text gives other scores than its ids");
}

static void a_prediction_names_its_sentence(void)
{
    char file[6000], *end = stpcpy(file, "text,n\n\"Pumps,\nvery good\",1\n,2\n");
    for (int i = 0; i < 2500; i++)
        end = stpcpy(end, "é");
    stpcpy(end, ",3\nbad,4\n");
    make_model();
    put_text("p.csv", file);
    const char *out = ebbtrain_ok("predict m --data p.csv --batch 3" QUICK)->out;
    CHECK(strstr(out, "Pumps, very good: ") == out && strstr(out, "%)\nsample 1: ") &&
              strstr(out, "éé...: ") && strstr(out, "%)\nbad: ") && strlen(out) < 400,
          "%s", out);
    json_t *lines = ebbtrain_ok("predict m --data p.csv --json" QUICK)->lines;
    CU_ASSERT_STRING_EQUAL(text_of(json_array_get(lines, 0), "text"), "Pumps,\nvery good");
    CU_ASSERT(strlen(text_of(json_array_get(lines, 2), "text")) == 4092 + strlen("..."));
    CU_ASSERT_STRING_EQUAL(text_of(json_array_get(lines, 3), "text"), "bad");
}

static void files_as_people_save_them_read_alike(void)
{
    static const char *const files[][3] = {
        {"a.csv",
         "\xef\xbb\xbfNotes\r\n\r\nLabel;id;Text\r\nGOOD;1;Pumps, very good\r\nbad;2;pump "
         "is bad\r\n# checked\r\n;;\r\nLabel;id;Text\r\nfair;3;\"not\r\nbad\"\r\ngood;4;good",
         ""},
        {"a.tsv", "Pumps, very good\t2.0\npump is bad\t0.0\n\t1\nnot bad\t1.0\ngood\t2.0\n",
         "--text-key 1 --label 2"},
        {"a.jsonl",
         "{\"a\":\"Pumps,\",\"b\":\"very good\",\"y\":2,\"x\":NaN}\n{\"a\":null,\"b\":\"pump is "
         "bad\",\"y\":0}\n{\"a\":\"not\",\"b\":\"bad\",\"y\":1}\n{\"a\":\"good\",\"b\":\"\",\"y\":"
         "2}",
         "--text-key a,b --label y"},
        {"a.json",
         "[{\"text\":\"Pumps, very good\",\"label\":\"good\"},{\"text\":\"pump is bad\",\"label\":"
         "\"bad\"},\n{\"text\":\"not "
         "bad\",\"label\":\"fair\"},{\"text\":\"good\",\"label\":\"good\"}]",
         ""},
    };
    make_model();
    double clean = loss_on("t.csv --label label");
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        char words[64];
        put_text(files[i][0], files[i][1]);
        snprintf(words, sizeof words, "%s %s", files[i][0], files[i][2]);
        CHECK(loss_on(words) == clean, "%s", words);
    }
}

static void a_bad_row_is_named_by_its_line(void)
{
    static const char *const files[][3] = {
        {"b.csv", "text,label\ngood,good\nbad,\n", "line 3: 'label' has no value"},
        {"b.csv", "text,label\nvery, very good,good\n", "line 2: it has 3 cells"},
        {"b.csv", "review,label\ngood,good\n", "no column is named 'text'"},
        {"b.csv", "text,label\ngood,good\nlabel,text\n", "line 3: it is a header"},
        {"b.csv", "text,label\ngood,superb\n", "the class 'superb'"},
        {"b.jsonl", "{\"text\":\"good\",\"label\":0}\n{\"text\":\"bad\",\"label\":NaN}\n",
         "line 2"},
    };
    make_model();
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        put_text(files[i][0], files[i][1]);
        CHECK_REFUSED(ebbtrain("eval m --data %s --label label" QUICK, files[i][0]), 2,
                      files[i][2]);
    }
}

static void a_saved_model_carries_its_tokenizer_and_classes(void)
{
    make_model();
    put_text("m/tokenizer_config.json", "{\"do_lower_case\": false, \"model_max_length\": "
                                        "1000000000000000019884624838656}");
    put_text("s.csv", "note,stars\ngood,10\nbad,2\nvery good,10\nnot good,2\n");
    put_text("lines.txt", "Good\n\nunheard\ngood\n");
    ebbtrain_ok("train m --data s.csv --label stars --text-key note --new-head --run-dir run "
                "--out a.onnx" TRAIN);
    ebbtrain_ok("export run --out f/");
    launch_finish(launch_start(&(struct launch){"rm", .is_system = true}, "-rf m"));
    ebbtrain_ok("train a.onnx --data s.csv --steps 1 --lr 0 --out b.onnx" QUICK);
    ebbtrain_ok("predict f --data lines.txt --out f.npy" QUICK);
    ebbtrain_ok("predict b.onnx --data lines.txt --out b.npy" QUICK);
    CHECK(same_contents("f.npy", "b.npy"), "the folder and the ONNX file differ");
    struct floats scores = read_npy("b.npy");
    REQUIRE(scores.count == 6);
    CHECK(scores.values[0] == scores.values[2] && scores.values[0] != scores.values[4],
          "'Good' is not an unknown word, as it is to a cased tokenizer");
    json_t *verdict =
        json_array_get(ebbtrain_ok("predict a.onnx --text good --json" QUICK)->lines, 0);
    CHECK(!strcmp(text_of(verdict, "class"), scores.values[4] > scores.values[5] ? "2" : "10"),
          "the class is %s", text_of(verdict, "class"));
    free(scores.values);
    put_text("other.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\nbad\ngood\n");
    CHECK_REFUSED(ebbtrain("predict a.onnx --text good --tokenizer other.txt"), 2,
                  "another vocabulary");
}

static void an_export_has_the_tokenizer_that_the_run_was_given(void)
{
    make_model();
    put_text("own.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\nbad\ngood\n");
    ebbtrain_ok(
        "train m --data t.csv --label label --tokenizer own.txt --run-dir run --out a.onnx" TRAIN);
    ebbtrain_ok("export run --out b.onnx");
    CU_ASSERT(same_contents("a.onnx", "b.onnx"));
    REQUIRE(rename("own.txt", "moved.txt") == 0);
    CHECK_REFUSED(ebbtrain("export run --out c.onnx"), 2, "give --tokenizer");
    ebbtrain_ok("export run --out c.onnx --tokenizer moved.txt");
    CU_ASSERT(same_contents("a.onnx", "c.onnx"));
}

static double validation_loss(const char *path)
{
    launch_finish(launch_start(&(struct launch){"rm", .is_system = true}, "-rf run"));
    ebbtrain_ok(
        "train m --data %s --label label --val 0.3 --steps 1 --lr 0 --batch 1 --run-dir run "
        "--json" QUICK,
        path);
    json_t *metrics = read_metrics("run/metrics.jsonl");
    double loss =
        number_of(json_array_get(metrics, json_array_size(metrics) - 1), "validation_loss");
    json_decref(metrics);
    return loss;
}

static void the_split_follows_the_text(void)
{
    static const char *const words[] = {"good", "bad", "pump", "is", "very", "not"};
    make_model();
    FILE *up = fopen("up.csv", "w"), *down = fopen("down.jsonl", "w");
    REQUIRE(up && down);
    fputs("text,label\n", up);
    for (int i = 0, k = 35; i < 36; i++, k--) {
        fprintf(up, "%s %s,%d\n", words[i / 6], words[i % 6], i % 3);
        fprintf(down, "{\"text\":\"%c%s  %s\",\"label\":%d}\n", toupper(*words[k / 6]),
                words[k / 6] + 1, words[k % 6], k % 3);
    }
    fclose(up);
    fclose(down);
    double difference = validation_loss("up.csv") - validation_loss("down.jsonl");
    CHECK(difference * difference < 1e-12, "other sentences are held back: %g", difference);
}

static void a_language_model_asks_for_chats_in_place_of_a_table(void)
{
    make_model();
    copy_fixture("folders/llama writer");
    put_text("writer/vocab.txt", WORDS);
    put_text("pairs.csv", "text,label\npump is,good\n");
    CHECK_REFUSED(ebbtrain("inspect writer --data pairs.csv"), 2, "write a .jsonl file");
}

TEST_MAIN(TEST(an_export_has_the_tokenizer_that_the_run_was_given),
          TEST(sentences_are_framed_padded_and_cut), TEST(a_prediction_names_its_sentence),
          TEST(files_as_people_save_them_read_alike), TEST(a_bad_row_is_named_by_its_line),
          TEST(a_saved_model_carries_its_tokenizer_and_classes), TEST(the_split_follows_the_text),
          TEST(a_language_model_asks_for_chats_in_place_of_a_table))
