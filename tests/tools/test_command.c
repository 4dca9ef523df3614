/* What the subcommands do when all goes well: their defaults, their output, and being stopped. */
#include "tests/tools/command.h"
#include "tests/tools/files.h"

#include <fcntl.h>
#include <math.h>
#include <pty.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REGRESSOR "fixtures/regressor/model.onnx --data fixtures/regressor/data.npz"
#define RESNET "fixtures/resnet/model.onnx --data fixtures/resnet/data.npz"
#define LLAMA "fixtures/llama/model.onnx --data fixtures/llama/data.npz"

static void help_lists_only_a_commands_own_flags(void)
{
    CU_ASSERT(strstr(ebbtrain_ok("--help")->out, "predict") != NULL);
    CU_ASSERT(strstr(ebbtrain_ok("train --help")->out, "--lr RATE") != NULL);
    const char *help = ebbtrain_ok("help eval")->out;
    CU_ASSERT(strstr(help, "--budget SIZE") && !strstr(help, "--lr"));
}

static void sizes_take_many_forms(void)
{
    static const char *const sizes[] = {" 1536M", "=1536MiB", " 1.5g", " 1536mb", "=1610612736"};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const struct outcome *run = ebbtrain_ok("plan " REGRESSOR " --json --budget%s", sizes[i]);
        CU_ASSERT(number_of(run->last, "budget_bytes") == 1536 * MIB);
    }
}

static void train_alone_keeps_its_result(void)
{
    const struct outcome *run =
        ebbtrain_ok("train fixtures/regressor/model.onnx --data synthetic --val 0.5");
    CU_ASSERT(strstr(run->out, "Trained 10 steps") && strstr(run->err, "on 320 samples"));
    CU_ASSERT(!exists("ebbtrain-runs"));

    run = ebbtrain_ok("train " REGRESSOR);
    CU_ASSERT(strstr(run->err, "loss mse, adamw") && strstr(run->err, "predicted to take"));
    ebbtrain_ok("train " REGRESSOR " --lr 0.5");
    CU_ASSERT(count_matches("ebbtrain-runs/model-*/model.onnx") == 2);
    CU_ASSERT(strstr(ebbtrain_ok("train " REGRESSOR)->out, "nothing was trained") != NULL);
    CU_ASSERT(count_matches("ebbtrain-runs/model-*") == 2);
}

static void steps_and_epochs(void)
{
    static const struct {
        const char *flags;
        size_t steps, epochs;
    } cases[] = {
        {"", 3, 1},
        {"--epochs 2", 6, 2},
        {"--steps 7", 7, 3},
        {"--steps 7 --epochs 2", 6, 2},
        {"--epochs 2 --accumulate 2", 4, 2},
        {"--val 0.4", 2, 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct outcome *run =
            ebbtrain_ok("train " REGRESSOR " --batch 4 --json --out out.onnx %s", cases[i].flags);
        REQUIRE(json_array_size(run->lines) == cases[i].steps + 1);
        const json_t *step = json_array_get(run->lines, cases[i].steps - 1);
        CU_ASSERT_STRING_EQUAL(text_of(step, "event"), "step");
        CU_ASSERT(number_of(step, "step") == cases[i].steps && number_of(step, "seconds") > 0);
        CU_ASSERT(number_of(step, "epoch") == cases[i].epochs);
        CU_ASSERT_STRING_EQUAL(text_of(run->last, "event"), "done");
        CU_ASSERT(number_of(run->last, "steps") == cases[i].steps);
        CU_ASSERT(number_of(run->last, "step_seconds") > 0);
        CU_ASSERT(number_of(run->last, "predicted_step_seconds") > 0);
    }
}

static void validation_agrees_with_eval_and_changes_nothing(void)
{
    const char *train = "train " RESNET " --batch 4 --epochs 2 --tile 1M --json";
    ebbtrain_ok("%s --out plain.onnx", train);
    const struct outcome *run = ebbtrain_ok("%s --out out.onnx --val fixtures/vgg/data.npz", train);
    CU_ASSERT(same_contents("plain.onnx", "out.onnx"));
    CU_ASSERT(!json_object_get(json_array_get(run->lines, 1), "validation_loss"));
    CU_ASSERT(number_of(json_array_get(run->lines, 2), "validation_loss") > 0);
    double loss = number_of(run->last, "validation_loss");
    double accuracy = number_of(run->last, "validation_accuracy");

    run = ebbtrain_ok("eval out.onnx --data fixtures/vgg/data.npz --json");
    CU_ASSERT_DOUBLE_EQUAL(number_of(run->last, "loss"), loss, 1e-5);
    CU_ASSERT(number_of(run->last, "accuracy") == accuracy);
}

/* Sample i has one feature set, and its class is that feature. */
static void write_split(const char *samples_path, const char *labels_path, uint8_t level)
{
    uint8_t samples[12 + 7 * 11] = {0, 0, 8, 2, 0, 0, 0, 7, 0, 0, 0, 11};
    uint8_t labels[8 + 7] = {0, 0, 8, 1, 0, 0, 0, 7};
    for (int i = 0; i < 7; i++) {
        samples[12 + i * 11 + i] = level;
        labels[8 + i] = (uint8_t)i;
    }
    write_file(samples_path, samples, sizeof samples);
    write_file(labels_path, labels, sizeof labels);
}

static void a_new_head_learns_and_the_test_split_is_scored(void)
{
    REQUIRE(mkdir(test_path("idx"), 0777) == 0);
    write_split("idx/train-images-idx3-ubyte", "idx/train-labels-idx1-ubyte", 255);
    write_split("idx/t10k-images-idx3-ubyte", "idx/t10k-labels-idx1-ubyte", 250);
    const struct outcome *run = ebbtrain_ok("train fixtures/regressor/model.onnx --data idx "
                                            "--new-head --lr 0.02 --steps 60 --out seven.onnx");
    CU_ASSERT(strstr(run->out, "Test accuracy 100.00%") != NULL);

    ebbtrain_ok("predict seven.onnx --data idx --out scores.npy");
    struct floats scores = read_npy("scores.npy");
    CU_ASSERT(scores.count == 7 * 7);
    free(scores.values);
}

static bool was_changed(const char *before_path, const char *after_path, const char *name)
{
    struct floats before = read_onnx_tensor(before_path, name);
    struct floats after = read_onnx_tensor(after_path, name);
    REQUIRE(before.count == after.count);
    bool changed = relative_difference(after.values, before.values, before.count) > 0;
    free(before.values);
    free(after.values);
    return changed;
}

static void globs_choose_what_is_trained(void)
{
    const char *model = "fixtures/regressor/model.onnx";
    ebbtrain_ok("train " REGRESSOR " --train 0.* --train 4.* --freeze *.bias --out out.onnx");
    CU_ASSERT(was_changed(model, "out.onnx", "0.weight"));
    CU_ASSERT(was_changed(model, "out.onnx", "4.weight"));
    CU_ASSERT(!was_changed(model, "out.onnx", "2.weight"));
    CU_ASSERT(!was_changed(model, "out.onnx", "4.bias"));
}

static void lora_trains_only_its_adapters(void)
{
    double before = number_of(ebbtrain_ok("eval " LLAMA " --json")->last, "loss");
    ebbtrain_ok("train " LLAMA " --lora 2 --lora-alpha 4 --lora-targets q_proj,v_proj --lr 0.01 "
                "--steps 10 --out merged.onnx --adapter-out lora/adapter");
    CU_ASSERT(!was_changed("fixtures/llama/model.onnx", "merged.onnx", "model.norm.weight"));
    const struct outcome *run =
        ebbtrain_ok("eval merged.onnx --data fixtures/llama/data.npz --json");
    CU_ASSERT(number_of(run->last, "loss") < before - 0.001);

    json_t *tensors = read_safetensors_header("lora/adapter/adapter_model.safetensors");
    CU_ASSERT(json_object_size(tensors) == 4);
    json_decref(tensors);
    json_t *config = json_load_file("lora/adapter/adapter_config.json", 0, NULL);
    CU_ASSERT(number_of(config, "r") == 2 && number_of(config, "lora_alpha") == 4);
    json_decref(config);
}

static void inspect_tells_parameters_from_the_rest(void)
{
    const struct outcome *run = ebbtrain_ok("inspect " REGRESSOR " --freeze 0.* --json");
    CU_ASSERT(number_of(run->last, "frozen_parameters") == 12 * 24);
    CU_ASSERT(number_of(run->last, "trained_parameters") == 25 * 17 + 18 * 3);
    CU_ASSERT(number_of(run->last, "least_budget_bytes") > MIB);

    run = ebbtrain_ok("inspect fixtures/resnet/model.onnx");
    CU_ASSERT(strstr(run->out, "? x 3 x 12 x 12") && strstr(run->out, "statistic"));
    CU_ASSERT(strstr(run->out, "Least budget: --budget") != NULL);
}

static void profile_measures_the_board_and_the_operators(void)
{
    const struct outcome *run = ebbtrain_ok("profile " RESNET " --json --profile board.json");
    CU_ASSERT(exists("board.json") && number_of(run->last, "sgemm_flops_per_second") > 0);
    const json_t *transfer = json_array_get(json_object_get(run->last, "transfers"), 0);
    CU_ASSERT(number_of(transfer, "write_bytes_per_second") > 0);

    const json_t *operators = json_object_get(run->last, "operators");
    double seconds = 0;
    for (size_t i = 0; i < json_array_size(operators); i++)
        seconds += number_of(json_array_get(operators, i), "seconds");
    double whole = number_of(json_object_get(run->last, "forecast"), "compute_seconds");
    CU_ASSERT(seconds > 0 && fabs(seconds - whole) < 0.01 * whole);
}

static void plan_solves_a_problem_file(void)
{
    const char *problem = "{\"version\":1, \"tensors\":[{\"bytes\":4096},{\"bytes\":512}],"
                          "\"tasks\":[{\"seconds\":0.002,\"reads\":[],\"writes\":[0]},"
                          "{\"seconds\":0.001,\"reads\":[0],\"writes\":[1]}]}";
    write_file("problem.json", problem, strlen(problem));
    const struct outcome *run = ebbtrain_ok("plan problem.json --budget 4608 --json");
    CU_ASSERT_DOUBLE_EQUAL(number_of(run->last, "seconds"), 0.003, 1e-9);
    CHECK_REFUSED(ebbtrain("plan problem.json --budget 4607"), 3, "4608");
}

static void read_until(int descriptor, char wanted)
{
    for (char c = 0; c != wanted;)
        REQUIRE(read(descriptor, &c, 1) == 1);
}

/* The bar on its terminal shows that training has begun. */
static void a_signal_keeps_the_weights_so_far(void)
{
    int terminal;
    struct launch launch = {0};
    REQUIRE(openpty(&terminal, &launch.err_descriptor, NULL, NULL, NULL) == 0);
    setenv("TERM", "xterm", 1);
    pid_t child = launch_start(&launch, "train " RESNET " --batch 4 --tile 1M --threads 1 --json "
                                        "--steps 1000000000 --out stopped.onnx");
    close(launch.err_descriptor);
    read_until(terminal, '[');
    kill(child, SIGINT);
    kill(child, SIGTERM);
    const struct outcome *run = launch_finish(child);
    close(terminal);
    REQUIRE(run->status == 1 && json_is_true(json_object_get(run->last, "interrupted")));

    ebbtrain_ok("train " RESNET " --batch 4 --tile 1M --threads 1 --steps %.0f --out whole.onnx",
                number_of(run->last, "steps"));
    CU_ASSERT(same_contents("stopped.onnx", "whole.onnx"));
}

static void a_closed_pipe_does_not_stop_training(void)
{
    int ends[2];
    REQUIRE(pipe2(ends, O_CLOEXEC) == 0);
    close(ends[0]);
    struct launch launch = {.out_descriptor = ends[1], .err_descriptor = ends[1]};
    pid_t child = launch_start(&launch, "train " REGRESSOR " --json --out unheard.onnx");
    close(ends[1]);
    CU_ASSERT(launch_finish(child)->status == 0 && exists("unheard.onnx"));
}

static void the_example_learns(void)
{
    const struct outcome *run =
        launch_finish(launch_start(&(struct launch){.program = "train_loop"}, "circle.onnx"));
    CHECK(run->status == 0 && strtol(run->out, NULL, 10) >= 58, "%s%s", run->out, run->err);
    CU_ASSERT(number_of(ebbtrain_ok("inspect circle.onnx --json")->last, "nodes") == 3);
}

TEST_MAIN(TEST(help_lists_only_a_commands_own_flags), TEST(sizes_take_many_forms),
          TEST(train_alone_keeps_its_result), TEST(steps_and_epochs),
          TEST(validation_agrees_with_eval_and_changes_nothing),
          TEST(a_new_head_learns_and_the_test_split_is_scored), TEST(globs_choose_what_is_trained),
          TEST(lora_trains_only_its_adapters), TEST(inspect_tells_parameters_from_the_rest),
          TEST(profile_measures_the_board_and_the_operators), TEST(plan_solves_a_problem_file),
          TEST(a_signal_keeps_the_weights_so_far), TEST(a_closed_pipe_does_not_stop_training),
          TEST(the_example_learns))
