/* What a run leaves in its folder, how it ends before its last step, and `export`. */
#include "tests/tools/runs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MODEL "fixtures/regressor/model.onnx"

/* Random labels can only be learned by heart, so the validation loss soon rises. */
#define NOISE "train " MODEL " --data noise --val other --new-head --batch 8 --lr 0.03 --threads 1"

static void write_data(int64_t classes)
{
    write_noise("noise", 20, classes, 1);
    write_noise("other", 150, classes, 2);
}

static double loss_of(const char *model)
{
    return number_of(ebbtrain_ok("eval %s --data other --json", model)->last, "loss");
}

static void early_stopping_keeps_the_best_weights(void)
{
    write_data(3);
    const char *train = NOISE " --epochs 100 --patience 4 --json --run-dir early";
    const struct outcome *run = ebbtrain_ok("%s", train);
    double steps = number_of(run->last, "steps"), best_step = number_of(run->last, "best_step");
    CU_ASSERT(strcmp(text_of(run->last, "ending"), "early-stop") == 0 &&
              steps == best_step + 4 * 3);
    json_t *lines = read_metrics("early/metrics.jsonl");
    double least = INFINITY, latest = 0;
    for (size_t i = 2; i < json_array_size(lines); i += 3)
        least = fmin(least, latest = number_of(json_array_get(lines, i), "validation_loss"));
    CU_ASSERT(json_array_size(lines) == steps && latest > least + 1e-3);
    json_decref(lines);
    CU_ASSERT(number_of(run->last, "validation_loss") == least);
    CU_ASSERT_DOUBLE_EQUAL(loss_of("early/model.onnx"), least, 1e-5);

    CU_ASSERT(json_array_size(ebbtrain_ok("%s", train)->lines) == 1);
    ebbtrain_ok("export early --out best.onnx");
    CU_ASSERT(same_contents("best.onnx", "early/model.onnx"));
    ebbtrain_ok("export early --checkpoint last --out last.onnx");
    CU_ASSERT_DOUBLE_EQUAL(loss_of("last.onnx"), latest, 1e-5);
    CHECK_REFUSED(ebbtrain("train " MODEL " --data synthetic --patience 2"), 2, "--val");
}

/* A limit that has passed before the first step leaves one step to each sitting. */
static void a_time_limit_validates_saves_and_goes_on(void)
{
    write_data(3);
    const char *train = NOISE " --steps 4 --tile 1M --json --run-dir";
    for (int sitting = 1; sitting <= 4; sitting++) {
        const struct outcome *run = ebbtrain_ok("%s timed --max-time 1ms", train);
        CU_ASSERT_STRING_EQUAL(text_of(run->last, "ending"), sitting < 4 ? "max-time" : "finished");
        CU_ASSERT(number_of(run->last, "steps") == sitting);
        double loss = number_of(run->last, "validation_loss");
        if (sitting == 1)
            CU_ASSERT_DOUBLE_EQUAL(loss_of("timed/model.onnx"), loss, 1e-5);
    }
    ebbtrain_ok("%s untimed --max-time 1h30m", train);
    CU_ASSERT(same_contents("timed/model.onnx", "untimed/model.onnx"));
    static const char *const bad[] = {"--max-time 0", "--max-time 5x", "--max-time 1h30",
                                      "--checkpoint-every 0", "--checkpoint-every 2.5"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        CHECK_REFUSED(ebbtrain(NOISE " %s", bad[i]), 2, "duration");
}

static void training_in_place_spares_the_model_until_the_end(void)
{
    const char *train = "train mine.onnx --data fixtures/regressor/data.npz --steps 3 --threads 1 "
                        "--tile 1M --out";
    copy_replacing(MODEL, "mine.onnx", "Tanh", "Tanh");
    ebbtrain_ok("%s apart.onnx", train);
    ebbtrain_ok("%s ./mine.onnx --max-time 1ms", train);
    CU_ASSERT(same_contents("mine.onnx", MODEL));
    ebbtrain_ok("%s ./mine.onnx", train);
    CU_ASSERT(same_contents("mine.onnx", "apart.onnx") && count_matches("mine.onnx.resume*") == 0);
}

static void export_rebuilds_the_head_the_adapters_and_the_metadata(void)
{
    ebb_model *model;
    REQUIRE_OK(ebb_model_open(fixture_path("regressor/model.onnx"), &model, &test_error));
    REQUIRE_OK(ebb_model_set_metadata(model, "maker", "kept", &test_error));
    save_model(model, "base.onnx");
    ebb_model_close(model);
    write_data(5);
    ebbtrain_ok("train base.onnx --data noise --new-head --lora 2 --lora-alpha 3 --lr 0.1 --seed 7 "
                "--steps 3 --run-dir lora --out trained.safetensors");
    ebbtrain_ok("export lora --out exported.onnx");
    CU_ASSERT(same_contents("exported.onnx", "lora/model.onnx"));
    ebbtrain_ok("export lora/last.ckpt --out exported.safetensors");
    CU_ASSERT(same_contents("exported.safetensors", "trained.safetensors"));

    ebbtrain_ok("train fixtures/llama/model.onnx --data fixtures/llama/data.npz --lora 2 --steps 2 "
                "--run-dir llama --adapter-out llama/adapter");
    ebbtrain_ok("export llama --adapter-out adapter");
    CU_ASSERT(same_contents("adapter/adapter_model.safetensors",
                            "llama/adapter/adapter_model.safetensors"));

    CHECK_REFUSED(ebbtrain("export lora"), 2, "needs --out");
    CHECK_REFUSED(ebbtrain("export noise --out e.onnx"), 2, "holds no checkpoint");
    CHECK_REFUSED(ebbtrain("export base.onnx --out e.onnx"), 2, "not a checkpoint");
    CHECK_REFUSED(ebbtrain("export lora --checkpoint best --out e.onnx"), 2, "no best checkpoint");
    CHECK_REFUSED(ebbtrain("export lora --out base.onnx"), 2, "another use");
}

/* The sum of the cells of one class of the page. */
static double sum_cells(const char *page, const char *start)
{
    double sum = 0;
    for (const char *cell = page; (cell = strstr(cell, start)); cell++)
        sum += strtod(strchr(cell, '>') + 1, NULL);
    return sum;
}

static void the_page_agrees_with_the_score_and_names_stay_text(void)
{
    ebb_model *model;
    REQUIRE_OK(ebb_model_open(fixture_path("regressor/model.onnx"), &model, &test_error));
    REQUIRE_OK(ebb_model_new_head(model, 3, &test_error));
    REQUIRE_OK(ebb_model_set_metadata(model, EBB_CLASSES_KEY,
                                      "[\"<script>\",\"two\\nlines\",\"caf\\u00e9 \\\"&\"]",
                                      &test_error));
    save_model(model, "named.onnx");
    ebb_model_close(model);
    write_data(3);
    const struct outcome *run =
        ebbtrain_ok("train named.onnx --data noise --val other --epochs 3 --json --run-dir named");
    char *page = read_file("named/report.html", NULL),
         *labels = read_file("named/labels.txt", NULL);
    CU_ASSERT_STRING_EQUAL(labels, "<script>\ntwo?lines\ncaf\xc3\xa9 \"&\n");
    CU_ASSERT(!strstr(page, "<script") && strstr(page, "&#60;script&#62;") &&
              strstr(page, "<polyline"));
    double right = sum_cells(page, "<td class=\"right\"");
    CU_ASSERT(right == round(150 * number_of(run->last, "validation_accuracy")));
    CU_ASSERT(right + sum_cells(page, "<td class=\"wrong\"") == 150);
    free(page);
    free(labels);
}

static void the_page_stays_small_with_many_steps_and_classes(void)
{
    write_noise("noise", 20, 900, 1);
    write_noise("other", 8000, 900, 2);
    ebbtrain_ok("train " MODEL
                " --data noise --val other --new-head --batch 512 --steps 1 --run-dir "
                "wide");
    ebbtrain_ok("train " MODEL
                " --data synthetic --loss mse --batch 1 --steps 8000 --threads 1 --run-dir long");
    size_t bytes;
    free(read_file("wide/report.html", &bytes));
    CU_ASSERT(bytes < 64 * KIB && file_holds("wide/report.html", "Of 900 classes, these 40"));
    CU_ASSERT(file_holds("wide/labels.txt", "\n898\n899\n"));
    free(read_file("long/report.html", &bytes));
    CU_ASSERT(bytes < 16 * KIB && !exists("long/labels.txt"));
}

TEST_MAIN(TEST(early_stopping_keeps_the_best_weights),
          TEST(a_time_limit_validates_saves_and_goes_on),
          TEST(training_in_place_spares_the_model_until_the_end),
          TEST(export_rebuilds_the_head_the_adapters_and_the_metadata),
          TEST(the_page_agrees_with_the_score_and_names_stay_text),
          TEST(the_page_stays_small_with_many_steps_and_classes))
