/* Bad usage, bad input and a full disk: one message, the right status, and nothing left behind. */
#include "tests/tools/command.h"
#include "tests/tools/files.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MODEL "fixtures/regressor/model.onnx"
#define DATA " --data fixtures/regressor/data.npz"

static void check_nothing_is_left(void)
{
    CU_ASSERT(count_matches("*result*") == 0);
    CU_ASSERT(!exists("ebbtrain-runs"));
}

static void bad_usage(void)
{
    static const char *const cases[][2] = {
        {"learn", "unknown command learn"},
        {"train", "needs a model"},
        {"train " MODEL, "needs --data"},
        {"predict " MODEL DATA, "needs --out"},
        {"predict " MODEL DATA " --out result.txt", ".npy"},
        {"train " MODEL " other" DATA, "unexpected argument other"},
        {"train " MODEL DATA " --budge 1G", "unknown flag --budge"},
        {"train " MODEL DATA " --budget", "--budget needs a value"},
        {"train " MODEL DATA " --out --json", "--out needs a value"},
        {"train " MODEL DATA " --json=yes", "takes no value"},
        {"train " MODEL DATA " --budget 0", "expected a size"},
        {"train " MODEL DATA " --budget -5M", "expected a size"},
        {"train " MODEL DATA " --budget 12X", "expected a size"},
        {"train " MODEL DATA " --budget 1e30G", "expected a size"},
        {"train " MODEL DATA " --batch 0", "whole number"},
        {"train " MODEL DATA " --batch 2.5", "whole number"},
        {"train " MODEL DATA " --seed 18446744073709551616", "whole number"},
        {"train " MODEL DATA " --lr nan", "expected a number"},
        {"train " MODEL DATA " --lr -1", "expected a number"},
        {"train " MODEL DATA " --optimizer lion", "sgd, adam, adamw"},
        {"train " MODEL DATA " --optimizer adam --momentum 0.9", "--momentum is for"},
        {"train " MODEL DATA " --val 1.5", "between 0 and 1"},
        {"train " MODEL DATA " --lora-alpha 8", "needs --lora"},
        {"train " MODEL DATA " --freeze nothing*", "nothing*"},
        {"train " MODEL DATA " --freeze *", "train"},
        {"eval " MODEL DATA " --lr 0.1", "does not apply to eval"},
        {"plan problem.json --batch 4", "does not apply to a problem file"},
        {"inspect zoo:nonesuch", "smallcnn"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct outcome *run = ebbtrain("%s", cases[i][0]);
        CHECK_REFUSED(run, 2, cases[i][1]);
        CU_ASSERT_STRING_EQUAL(run->out, "");
    }
    check_nothing_is_left();
}

static void bad_output_paths_are_refused_before_training(void)
{
    write_file("plain", "", 0);
    static const char *const cases[][2] = {
        {"--out missing/result.onnx", "missing"},
        {"--out result.pt", "result.pt"},
        {"--run-dir plain/result", "plain/result"},
        {"--lora 2 --adapter-out plain", "plain"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct outcome *run = ebbtrain("train " MODEL DATA " --json %s", cases[i][0]);
        CHECK_REFUSED(run, 2, cases[i][1]);
        CU_ASSERT_STRING_EQUAL(run->out, "");
    }
    check_nothing_is_left();
}

static void truncated_and_foreign_models(void)
{
    size_t bytes;
    char *contents = read_file(MODEL, &bytes);
    write_file("half.onnx", contents, bytes / 2);
    free(contents);
    CHECK_REFUSED(ebbtrain("train half.onnx" DATA), 2, "half.onnx");
    CHECK_REFUSED(ebbtrain("train fixtures/vgg/data.npz" DATA), 2, "ONNX");
    CHECK_REFUSED(ebbtrain("train absent.onnx" DATA), 2, "absent.onnx");

    copy_replacing("fixtures/llama/model.onnx", "alone.onnx", "model.onnx.data", "alone.onnx.data");
    CHECK_REFUSED(ebbtrain("train alone.onnx --data synthetic"), 2, "alone.onnx.data");
    check_nothing_is_left();
}

static void unsupported_nodes_are_listed_at_once(void)
{
    copy_replacing(MODEL, "odd.onnx", "Tanh", "Tonk");
    copy_replacing("odd.onnx", "odd.onnx", "Relu", "Rulu");
    const struct outcome *run = ebbtrain("train odd.onnx" DATA " --run-dir result");
    CHECK_REFUSED(run, 2, "Tonk");
    CHECK_REFUSED(run, 2, "Rulu");
    check_nothing_is_left();

    run = ebbtrain_ok("inspect odd.onnx --json");
    CU_ASSERT(json_array_size(json_object_get(run->last, "unsupported_nodes")) == 2);
    CU_ASSERT(json_is_null(json_object_get(run->last, "least_budget_bytes")));
}

static void mismatched_data_and_labels_out_of_range(void)
{
    CHECK_REFUSED(ebbtrain("train " MODEL " --data fixtures/vgg/data.npz"), 2, "11");
    CHECK_REFUSED(ebbtrain("train " MODEL DATA " --val fixtures/vgg/data.npz"), 2, "--val");

    REQUIRE(mkdir("samples", 0777) == 0);
    write_npy("samples/x.npy", "<f4", "3, 11", (float[33]){0}, sizeof(float[33]));
    write_npy("samples/y.npy", "<i8", "3,", (int64_t[]){0, 2, 77}, sizeof(int64_t[3]));
    CHECK_REFUSED(ebbtrain("train " MODEL " --data samples --batch 1 --no-shuffle"), 2, "77");
    CHECK_REFUSED(ebbtrain("predict " MODEL " --data samples/x.npy --out samples/x.npy"), 2,
                  "has another use here");
    write_npy("samples/x.npy", "<f4", "3, 2, 5", (float[30]){0}, sizeof(float[30]));
    CHECK_REFUSED(ebbtrain("train zoo:autoencoder --data samples"), 2, "--target input");
    static const float wide[70000];
    write_npy("wide.npy", "<f4", "1, 70000", wide, sizeof wide);
    CHECK_REFUSED(ebbtrain("train zoo:autoencoder --data wide.npy --target input"), 2,
                  "70000 numbers");
    check_nothing_is_left();
}

static void divergence_keeps_the_older_file(void)
{
    write_file("older.onnx", "older", 5);
    CHECK_REFUSED(
        ebbtrain("train " MODEL DATA " --optimizer sgd --lr 1e20 --steps 20 --out older.onnx"), 1,
        "step ");
    char *contents = read_file("older.onnx", NULL);
    CU_ASSERT_STRING_EQUAL(contents, "older");
    free(contents);
}

/* A first run measures the board, so that the limit meets only the file in question. */
static void check_full_disk(const char *arguments, uint64_t most_file_bytes, const char *words)
{
    char line[512];
    snprintf(line, sizeof line, "%s --budget 1G", arguments);
    struct launch launch = {.most_file_bytes = most_file_bytes};
    CHECK_REFUSED(launch_finish(launch_start(&launch, line)), 1, words);
    check_nothing_is_left();
}

static void a_full_disk(void)
{
    ebbtrain_ok("plan zoo:smallcnn --batch 2 --budget 1G");
    check_full_disk("train zoo:smallcnn --data synthetic --batch 2 --steps 1 --run-dir a/result",
                    64 * KIB, "model.onnx");
    CU_ASSERT(!exists("a"));
    check_full_disk("predict zoo:smallcnn --data synthetic --batch 2 --steps 1000 --out result.npy",
                    64 * KIB, "result.npy");

    struct launch launch = {.out_descriptor = open("/dev/full", O_WRONLY | O_CLOEXEC)};
    CHECK_REFUSED(launch_finish(launch_start(&launch, "inspect " MODEL)), 1, "No space");
    close(launch.out_descriptor);
}

static void names_from_files_stay_text(void)
{
    copy_replacing(MODEL, "escape.onnx", "0.weight", "\033[2J\xc2\x9b\"\n");
    copy_replacing("escape.onnx", "escape.onnx", "2.weight", "2.w\xff\xfeght");
    const struct outcome *run = ebbtrain_ok("inspect escape.onnx");
    CU_ASSERT(strstr(run->out, "?[2J??\"?") && strstr(run->out, "2.w??ght"));
    CU_ASSERT(strpbrk(run->out, "\033\x9b\xff") == NULL);

    run = ebbtrain_ok("inspect escape.onnx --json");
    CU_ASSERT(json_array_size(json_object_get(run->last, "tensors")) == 6);
    CU_ASSERT(strpbrk(run->out, "\033\x9b\xff") == NULL);
}

TEST_MAIN(TEST(bad_usage), TEST(bad_output_paths_are_refused_before_training),
          TEST(truncated_and_foreign_models), TEST(unsupported_nodes_are_listed_at_once),
          TEST(mismatched_data_and_labels_out_of_range), TEST(divergence_keeps_the_older_file),
          TEST(a_full_disk), TEST(names_from_files_stay_text))
