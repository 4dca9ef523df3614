/* From a sensor's log to anomaly scores, by the command and by examples/live_signal.c. */
#include "tests/tools/command.h"
#include "tests/tools/files.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WINDOW = 8, FAULT_ROW = 150, FAULT_ROWS = 4 };

/* Two readings in step, far from 0. A fault puts them out of step, each within its usual range. */
static void write_log(const char *path, const char *header, int rows, bool has_fault)
{
    enter_test_folder();
    FILE *stream = fopen(path, "w");
    REQUIRE(stream);
    fputs(header, stream);
    for (int row = 0; row < rows; row++) {
        bool is_faulty = has_fault && row >= FAULT_ROW && row < FAULT_ROW + FAULT_ROWS;
        double wave = sin(row * 0.7);
        fprintf(stream, "%.2f,%.4f\n", 1000 + 50 * wave, 0.1 * (is_faulty ? -wave : wave));
    }
    fclose(stream);
}

static void check_scores(void)
{
    const struct outcome *run =
        ebbtrain_ok("eval normal.onnx --data today.csv --scores scores.csv --threads 1 --json");
    char *text = read_file("scores.csv", NULL), *line = strchr(text, '\n');
    double sum = 0;
    int count = 0;
    for (; line && line[1]; count++) {
        long sample = strtol(line + 1, &line, 10);
        double loss = strtod(line + 1, &line);
        bool is_clear = sample + WINDOW <= FAULT_ROW || sample >= FAULT_ROW + FAULT_ROWS;
        CHECK(sample == count && (!is_clear || loss < 0.05) && (sample != FAULT_ROW || loss > 0.1),
              "sample %ld has the loss %g", sample, loss);
        sum += loss;
    }
    free(text);
    CHECK(count == 200 - WINDOW + 1 && count == number_of(run->last, "samples"), "%d", count);
    run = ebbtrain_ok("eval normal.onnx --data today.csv --threads 1 --json");
    CHECK(fabs(sum / count / number_of(run->last, "loss") - 1) < 1e-4, "the mean differs");
    CHECK_REFUSED(ebbtrain("eval normal.onnx --data today.csv --scores today.csv"), 2,
                  "another use");
}

static void check_live_signal(void)
{
    write_log("live.txt", "", 400, true);
    REQUIRE(freopen("live.txt", "r", stdin));
    const struct launch example = {.program = "live_signal"};
    const struct outcome *run =
        launch_finish(launch_start(&example, "normal.onnx 0.05 later.onnx"));
    CHECK(run->status == 0, "%s", run->err);
    CHECK(strstr(run->out, "line 154: anomaly"), "%s", run->out);
    for (const char *line = run->out; (line = strstr(line, "line ")); line++) {
        long number = strtol(line + strlen("line "), NULL, 10);
        CHECK(number > FAULT_ROW && number < FAULT_ROW + FAULT_ROWS + WINDOW, "line %ld", number);
    }
    CHECK(!same_contents("normal.onnx", "later.onnx"), "it has not trained");
    ebbtrain_ok("eval later.onnx --data today.csv --threads 1");
}

static void an_autoencoder_finds_a_fault(void)
{
    write_log("log.csv", "pressure,flow\n", 600, false);
    write_log("today.csv", "Pressure,Flow\n", 200, true);
    ebbtrain_ok("train zoo:autoencoder,width=16 --data log.csv --target input --window %d "
                "--val 0.2 --steps 200 --lr 5e-3 --threads 1 --out normal.onnx",
                WINDOW);
    check_scores();
    check_live_signal();
}

/* Reproducing a sample by ReLU loses its negative part. */
static void the_library_scores_each_sample_of_a_batch(void)
{
    ebb_model *model;
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 1, (int64_t[]){2}, &test_error));
    REQUIRE_OK(ebb_model_add_node(model, "Relu", "x", "y", NULL, &test_error));
    REQUIRE_OK(ebb_model_add_output(model, "y", &test_error));
    struct ebb_options options = ebb_default_options();
    options.threads = 1;
    options.batch = 2;
    options.loss = EBB_LOSS_MSE;
    options.inference_only = true;
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    const float samples[] = {-2, 1, 3, 4, -1, -3};
    struct ebb_batch batch = {sizeof batch, 3, (const void *[]){samples}, samples};
    double losses[3];
    REQUIRE_OK(ebb_evaluate_samples(trainer, &batch, losses, &test_error));
    CHECK(losses[0] == 2 && losses[1] == 0 && losses[2] == 5, "%g, %g and %g", losses[0], losses[1],
          losses[2]);
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
}

TEST_MAIN(TEST(an_autoencoder_finds_a_fault), TEST(the_library_scores_each_sample_of_a_batch))
