/* Models with two heads, or with a loss of their own, against the runs that PyTorch recorded. */
#include "tests/tools/command.h"
#include "tests/tools/files.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SAMPLES 10
#define FEATURES 3
#define CLASSES 5
#define EXPECTED_TENSORS "fixture/expected.safetensors"
#define TRAIN "train fixture/model.onnx --threads 1 --json --out trained.onnx "
#define PLAIN_SGD "--no-shuffle --optimizer sgd --momentum 0 --lr 0.1 --lr-schedule constant "

static bool agrees(double got, double wanted)
{
    return fabs(got - wanted) <= 1e-4 * fmax(1, fabs(wanted));
}

/* Frees both. */
static void check_floats(struct floats got, struct floats wanted, const char *name)
{
    REQUIRE(got.count == wanted.count && got.count > 0);
    for (size_t i = 0; i < got.count; i++)
        CHECK(agrees(got.values[i], wanted.values[i]), "%s[%zu] is %g, and not %g", name, i,
              got.values[i], wanted.values[i]);
    free(got.values);
    free(wanted.values);
}

static json_t *select_fixture(const char *name)
{
    enter_test_folder();
    remove("fixture");
    REQUIRE(symlink(fixture_path(name), "fixture") == 0);
    json_t *expected = json_load_file("fixture/expected.json", 0, NULL);
    REQUIRE(expected);
    return expected;
}

static void check_training(const json_t *expected, const char *data)
{
    const struct outcome *run = ebbtrain_ok(TRAIN "%s %s", text_of(expected, "flags"), data);
    const json_t *losses = json_object_get(expected, "losses");
    REQUIRE(json_array_size(run->lines) == json_array_size(losses) + 1);
    for (size_t step = 0; step < json_array_size(losses); step++)
        CHECK(agrees(number_of(json_array_get(run->lines, step), "loss"),
                     json_number_value(json_array_get(losses, step))),
              "%s: step %zu", data, step);
    CHECK(!strstr(run->err, "has no target"), "%s", run->err);
    json_t *tensors = read_safetensors_header(EXPECTED_TENSORS);
    json_object_del(tensors, "predictions");
    REQUIRE(json_object_size(tensors) >= 4);
    for (void *item = json_object_iter(tensors); item;
         item = json_object_iter_next(tensors, item)) {
        const char *name = json_object_iter_key(item);
        check_floats(read_onnx_tensor("trained.onnx", name),
                     read_safetensor(EXPECTED_TENSORS, name), name);
    }
    json_decref(tensors);
}

static void check_final_loss(const json_t *expected, const char *flags)
{
    const struct outcome *run = ebbtrain_ok("eval trained.onnx --threads 1 --json %s", flags);
    CHECK(agrees(number_of(run->last, "loss"), number_of(expected, "final_loss")), "%s", run->out);
}

struct drives {
    float x[SAMPLES][FEATURES], steering[SAMPLES];
    int64_t gear[SAMPLES];
};

static struct drives read_drives(void)
{
    struct drives drives;
    ebb_model *model;
    ebb_data *data;
    struct ebb_data_options options = {.size = sizeof options, .no_shuffle = true};
    struct ebb_batch batch = {.size = sizeof batch};
    REQUIRE_OK(ebb_model_open("fixture/model.onnx", &model, &test_error));
    REQUIRE_OK(ebb_data_open(model, "fixture/data.npz", &options, &data, &test_error));
    REQUIRE_OK(ebb_data_batch(data, 0, 0, SAMPLES, &batch, &test_error));
    REQUIRE_OK(
        batch.read(batch.context, 0, 0, sizeof drives.x / sizeof(float), drives.x, &test_error));
    REQUIRE_OK(batch.read(batch.context, EBB_TARGET(0), 0, SAMPLES, drives.steering, &test_error));
    REQUIRE_OK(batch.read(batch.context, EBB_TARGET(1), 0, SAMPLES, drives.gear, &test_error));
    ebb_data_close(data);
    ebb_model_close(model);
    return drives;
}

/* The gear comes first, and the steering last. */
static void write_table(const char *path, const char *header, const char *gear_prefix)
{
    struct drives drives = read_drives();
    FILE *file = fopen(path, "w");
    REQUIRE(file);
    fprintf(file, "%s\n", header);
    for (size_t i = 0; i < SAMPLES; i++)
        fprintf(file, "%s%d,%.9g,%.9g,%.9g,%.9g\n", gear_prefix, (int)drives.gear[i],
                drives.x[i][0], drives.x[i][1], drives.x[i][2], drives.steering[i]);
    REQUIRE(fclose(file) == 0);
}

static void two_heads_train_from_arrays_as_in_pytorch(void)
{
    json_t *expected = select_fixture("two_heads");
    check_training(expected, "--data fixture/data.npz");
    check_final_loss(expected, "--data fixture/data.npz --batch 4");
    json_decref(expected);
}

static void columns_give_the_same_run_as_arrays(void)
{
    json_t *expected = select_fixture("two_heads");
    write_table("named.csv", "gear,a,b,c,steering", "");
    check_training(expected, "--data named.csv --no-standardize");
    check_final_loss(expected, "--data named.csv");
    check_training(expected, "--data named.csv --no-standardize --label gear,steering");
    write_table("half.csv", "gear,a,b,c,wheel", "");
    check_training(expected, "--data half.csv --no-standardize --label gear,wheel");
    check_final_loss(expected, "--data half.csv");
    const struct outcome *run = ebbtrain_ok(TRAIN "--data half.csv --label gear --columns a,b,c");
    CHECK(strstr(run->err, "the output 'steering' has no target"), "%s", run->err);
    write_table("other.csv", "lever,a,b,c,wheel", "gear");
    check_training(expected, "--data other.csv --no-standardize --label wheel,lever");
    check_final_loss(expected, "--data other.csv");
    CHECK_REFUSED(ebbtrain(TRAIN "--data other.csv --label wheel,lever,a"), 2, "has 2 outputs");
    json_decref(expected);
}

static void accumulated_batches_equal_one_large_batch(void)
{
    json_decref(select_fixture("two_heads"));
    const struct outcome *run = ebbtrain_ok(TRAIN PLAIN_SGD "--data fixture/data.npz --batch 10");
    double loss = number_of(json_array_get(run->lines, 0), "loss");
    struct floats whole = read_onnx_tensor("trained.onnx", "trunk.weight");
    run = ebbtrain_ok(TRAIN PLAIN_SGD "--data fixture/data.npz --batch 4 --accumulate 3");
    CHECK(agrees(number_of(json_array_get(run->lines, 0), "loss"), loss), "%s", run->out);
    check_floats(read_onnx_tensor("trained.onnx", "trunk.weight"), whole, "trunk.weight");
}

static void a_head_without_a_target_is_named(void)
{
    json_decref(select_fixture("two_heads"));
    write_table("other.csv", "lever,a,b,c,wheel", "");
    const struct outcome *run =
        ebbtrain_ok("train fixture/model.onnx --threads 1 --out trained.onnx --data other.csv "
                    "--label wheel --columns a,b,c");
    CHECK(strstr(run->err, "the output 'gear' has no target"), "%s", run->err);
    check_floats(read_onnx_tensor("trained.onnx", "gear.weight"),
                 read_onnx_tensor("fixture/model.onnx", "gear.weight"), "gear.weight");

    ebb_model *model;
    REQUIRE_OK(ebb_model_open("fixture/model.onnx", &model, &test_error));
    REQUIRE_OK(ebb_model_add_target(model, "steering", EBB_LOSS_MSE, &test_error));
    struct ebb_tensor_info weight = {.size = sizeof weight};
    for (size_t i = 0; ebb_model_weight(model, i, &weight); i++)
        CHECK((weight.role == EBB_ROLE_TRAINED) == !strstr(weight.name, "gear"), "%s", weight.name);
    ebb_model_close(model);
}

static void a_model_minimizes_its_own_loss_as_in_pytorch(void)
{
    json_t *expected = select_fixture("own_loss");
    check_training(expected, "--data fixture/data.npz");
    check_final_loss(expected, "--data fixture/data.npz --batch 10");
    ebbtrain_ok("predict trained.onnx --threads 1 --data fixture/data.npz --out logits.npy");
    check_floats(read_npy("logits.npy"), read_safetensor(EXPECTED_TENSORS, "predictions"),
                 "logits");
    CHECK_REFUSED(ebbtrain(TRAIN "--data fixture/data.npz --loss mse"), 2, "its own loss");
    json_decref(expected);
}

static void train_from_memory(ebb_trainer *trainer, const struct drives *drives,
                              const json_t *losses)
{
    for (size_t step = 0; step < json_array_size(losses); step++) {
        size_t first = step % 3 * 4;
        const void *inputs[] = {drives->x[first]};
        const void *targets[] = {drives->gear + first, drives->steering + first};
        struct ebb_batch batch = {sizeof batch, MIN(4, SAMPLES - first), inputs,
                                  .targets = targets};
        struct ebb_report report = {.size = sizeof report};
        struct ebb_metrics gear = {.size = sizeof gear}, steering = gear;
        REQUIRE_OK(ebb_step(trainer, &batch, &report, &test_error));
        CHECK(agrees(report.loss, json_number_value(json_array_get(losses, step))), "step %zu",
              step);
        REQUIRE(ebb_trainer_metrics(trainer, 0, &gear) &&
                ebb_trainer_metrics(trainer, 1, &steering));
        CHECK(!strcmp(gear.output, "gear") && gear.labels == batch.samples &&
                  gear.correct == report.correct,
              "step %zu", step);
        CHECK(steering.loss > 0 && agrees(gear.loss + steering.loss, report.loss), "step %zu",
              step);
        CHECK(!ebb_trainer_metrics(trainer, 2, &gear), "there are two targets");
    }
}

static void a_program_gives_each_output_a_target_and_predicts_one_by_name(void)
{
    json_t *expected = select_fixture("two_heads");
    struct drives drives = read_drives();
    ebb_model *model;
    REQUIRE_OK(ebb_model_open("fixture/model.onnx", &model, &test_error));
    CHECK(ebb_model_add_target(model, "brake", EBB_LOSS_MSE, NULL) == EBB_INVALID,
          "no such output");
    REQUIRE_OK(ebb_model_add_target(model, "gear", EBB_LOSS_CROSS_ENTROPY, &test_error));
    REQUIRE_OK(ebb_model_add_target(model, "steering", EBB_LOSS_MSE, &test_error));
    struct ebb_options options = ebb_default_options();
    options.batch = 4;
    options.threads = 1;
    options.learning_rate = 0.1;
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    train_from_memory(trainer, &drives, json_object_get(expected, "losses"));

    const void *inputs[] = {drives.x};
    struct ebb_batch batch = {sizeof batch, SAMPLES, inputs};
    size_t count = (size_t)SAMPLES * CLASSES;
    struct floats gears = {calloc(count, sizeof(float)), count};
    CHECK(ebb_predict_output(trainer, &batch, "gear", gears.values, count - 1, NULL) == EBB_INVALID,
          "too little room");
    REQUIRE_OK(ebb_predict_output(trainer, &batch, "gear", gears.values, count, &test_error));
    check_floats(gears, read_safetensor(EXPECTED_TENSORS, "predictions"), "gear");
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
    json_decref(expected);
}

TEST_MAIN(TEST(two_heads_train_from_arrays_as_in_pytorch),
          TEST(columns_give_the_same_run_as_arrays),
          TEST(accumulated_batches_equal_one_large_batch), TEST(a_head_without_a_target_is_named),
          TEST(a_model_minimizes_its_own_loss_as_in_pytorch),
          TEST(a_program_gives_each_output_a_target_and_predicts_one_by_name))
