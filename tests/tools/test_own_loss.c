/* How a graph's own loss weighs its batches, and what it and several targets are refused. */
#include "tests/io/onnx_text.h"
#include "tests/tools/command.h"
#include "tests/tools/files.h"

#include <ebbtrain/checkpoint.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define SAMPLES 12
#define LENGTH 4
#define SGD                                                                                        \
    "--threads 1 --json --no-shuffle --optimizer sgd --lr 0.5 --epochs 1 --out trained.onnx "
#define BATCH "1{2'batch'}"
#define IGNORES_100 " 5{1'ignore_index' 3:-100 20:2}"
#define LOSS " 12" VALUE("loss", "1", "")
#define SCORES                                                                                     \
    NODE("MatMul", "1'x' 1'fc.weight' 2'logits'") FLOATS("fc.weight", "2 2", "0.5 -0.25 1 0.75")
#define CLASSIFIER(batch, more_inputs)                                                             \
    SCORES NODE("SoftmaxCrossEntropyLoss",                                                         \
                "1'logits' 1'labels' " more_inputs                                                 \
                " 2'loss'" IGNORES_100) " 11" VALUE("x", "1",                                      \
                                                    batch                                          \
                                                    " 1{1:2}") " 11" VALUE("labels", "7", batch)   \
        LOSS " 12" VALUE("logits", "1", batch " 1{1:2}")

static void write_classifier(const char *graph)
{
    enter_test_folder();
    REQUIRE(rename(write_graph("written.onnx", graph), "model.onnx") == 0);
}

static void write_data(const char *shape, size_t positions, const char *label_shape,
                       const int64_t *labels)
{
    float x[SAMPLES * LENGTH * 2];
    for (size_t i = 0; i < COUNT_OF(x); i++)
        x[i] = sinf((float)(i * i));
    enter_test_folder();
    mkdir("data", 0777);
    write_npy("data/x.npy", "<f4", shape, x, positions * 2 * sizeof *x);
    write_npy("data/labels.npy", "<i8", label_shape, labels, positions * sizeof *labels);
}

/* In batches of 4, they have 1, 0 and 4 labels. */
static void write_sparse_data(void)
{
    write_data("12, 2", SAMPLES, "12,",
               (int64_t[]){-100, 1, -100, -100, -100, -100, -100, -100, 0, 1, 1, 0});
}

static double evaluate(int batch)
{
    return number_of(
        ebbtrain_ok("eval model.onnx --threads 1 --json --data data --batch %d", batch)->last,
        "loss");
}

static void check_batch_size_makes_no_difference(void)
{
    double whole_loss = evaluate(SAMPLES);
    CHECK(fabs(evaluate(4) - whole_loss) < 1e-5, "one batch gives %g", whole_loss);
    ebbtrain_ok("train model.onnx --data data " SGD "--batch 12");
    struct floats whole = read_onnx_tensor("trained.onnx", "fc.weight");
    ebbtrain_ok("train model.onnx --data data " SGD "--batch 4 --accumulate 3");
    struct floats parts = read_onnx_tensor("trained.onnx", "fc.weight");
    CHECK(whole.values[0] != 0.5f, "the weight trains");
    for (size_t i = 0; i < whole.count; i++)
        CHECK(fabsf(whole.values[i] - parts.values[i]) < 1e-5f, "%g is not %g", parts.values[i],
              whole.values[i]);
    free(whole.values);
    free(parts.values);
}

static void batches_weigh_as_much_as_their_labels(void)
{
    write_classifier(CLASSIFIER(BATCH, ""));
    write_sparse_data();
    check_batch_size_makes_no_difference();
}

static void add_node(ebb_model *model, const char *op_type, const char *inputs, const char *outputs,
                     const char *attributes)
{
    REQUIRE_OK(ebb_model_add_node(model, op_type, inputs, outputs, attributes, &test_error));
}

#define INTEGER(name, value) " 5{1<1> 2:7 8'" name "' 7<" value ">}"
#define POSITIONS BATCH " 1{1:4}"

static void a_label_that_a_shift_drops_does_not_weigh(void)
{
    static const char *const parts[] = {
        SCORES INTEGER("zero", "0") INTEGER("one", "1"),
        INTEGER("three", "3") INTEGER("four", "4"),
        NODE("Slice", "1'logits' 1'zero' 1'three' 1'one' 2'early'"),
        NODE("Slice", "1'labels' 1'one' 1'four' 1'one' 2'next'"),
        NODE("Transpose", "1'early' 2'scores' 5{1'perm' 8<0 2 1> 20:7}"),
        NODE("SoftmaxCrossEntropyLoss", "1'scores' 1'next' 2'loss'" IGNORES_100),
        " 11" VALUE("x", "1", POSITIONS " 1{1:2}") " 11" VALUE("labels", "7", POSITIONS),
        LOSS " 12" VALUE("logits", "1", POSITIONS " 1{1:2}"),
    };
    char graph[2048];
    for (size_t i = 0, length = 0; i < COUNT_OF(parts); i++)
        length += (size_t)snprintf(graph + length, sizeof graph - length, "%s", parts[i]);
    write_classifier(graph);
    int64_t labels[SAMPLES * LENGTH];
    for (size_t i = 0; i < COUNT_OF(labels); i++)
        labels[i] = i < 16 && i % LENGTH > 1 ? -100 : i % 3 == 0;
    write_data("12, 4, 2", COUNT_OF(labels), "12, 4", labels);
    check_batch_size_makes_no_difference();
}

static void the_weights_of_the_classes_do_not_train(void)
{
    write_classifier(CLASSIFIER(BATCH, "1'criterion.weight'")
                         FLOATS("criterion.weight", "2", "0.25 3"));
    write_sparse_data();
    ebbtrain_ok("train model.onnx --data data " SGD "--batch 12");
    struct floats weights = read_onnx_tensor("trained.onnx", "criterion.weight");
    CHECK(weights.values[0] == 0.25f && weights.values[1] == 3, "%g and %g", weights.values[0],
          weights.values[1]);
    free(weights.values);
}

static void read_validation_part(int64_t label, float *x)
{
    int64_t labels[SAMPLES];
    for (size_t i = 0; i < SAMPLES; i++)
        labels[i] = label;
    write_data("12, 2", SAMPLES, "12,", labels);
    ebb_model *model;
    ebb_data *data;
    struct ebb_data_options options = {
        .size = sizeof options, .no_shuffle = true, .part_from = 0.5, .part_to = 1};
    struct ebb_batch batch = {.size = sizeof batch};
    REQUIRE_OK(ebb_model_open("model.onnx", &model, &test_error));
    REQUIRE_OK(ebb_data_open(model, "data", &options, &data, &test_error));
    REQUIRE_OK(ebb_data_batch(data, 0, 0, SAMPLES, &batch, &test_error));
    REQUIRE_OK(batch.read(batch.context, 0, 0, batch.samples * 2, x, &test_error));
    ebb_data_close(data);
    ebb_model_close(model);
}

static void a_sample_that_is_labelled_anew_keeps_its_side(void)
{
    float before[SAMPLES * 2] = {0}, after[SAMPLES * 2] = {0};
    write_classifier(CLASSIFIER(BATCH, ""));
    read_validation_part(0, before);
    read_validation_part(1, after);
    for (size_t i = 0; i < COUNT_OF(before); i++)
        CHECK(before[i] == after[i], "element %zu", i);
}

static void the_least_budget_has_room_for_the_loss(void)
{
    write_classifier(CLASSIFIER(BATCH, ""));
    write_sparse_data();
    size_t samples = 300000;
    struct ebb_options options = ebb_default_options();
    options.batch = samples;
    options.threads = 1;
    options.tile_bytes = 32 * MIB;
    options.inference_only = true;
    ebb_model *model;
    ebb_data *data;
    ebb_trainer *trainer;
    uint64_t to_predict;
    REQUIRE_OK(ebb_model_open("model.onnx", &model, &test_error));
    REQUIRE_OK(ebb_least_budget(model, &options, &to_predict, &test_error));
    REQUIRE_OK(ebb_data_open(model, "data",
                             &(struct ebb_data_options){sizeof(struct ebb_data_options)}, &data,
                             &test_error));
    REQUIRE_OK(ebb_least_budget(model, &options, &options.budget_bytes, &test_error));
    CHECK(options.budget_bytes > to_predict, "%llu bytes for both", (unsigned long long)to_predict);

    void *zeros = calloc(samples, 2 * sizeof(float));
    REQUIRE(zeros);
    struct ebb_batch batch = {sizeof batch, samples, (const void *[]){zeros, zeros}};
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    REQUIRE_OK(ebb_evaluate(trainer, &batch, NULL, &test_error));
    free(zeros);
    ebb_trainer_destroy(trainer);
    ebb_data_close(data);
    ebb_model_close(model);
}

/* The reshape keeps it from running on another batch than 5. */
static void repeats_that_fill_a_short_batch_do_not_count(void)
{
    write_classifier(CLASSIFIER(BATCH, ""));
    write_sparse_data();
    double wanted = evaluate(SAMPLES);
    write_classifier(
        SCORES NODE("Reshape", "1'logits' 1'shape' 2'rows'") " 5{1<3> 2:7 8'shape' 7<2 5 1>}" NODE("Reshape", "1'rows' 1'back' 2'scores'") " 5{1<2> 2:7 8'back' 7<5 2>}" NODE(
            "SoftmaxCrossEntropyLoss",
            "1'scores' 1'labels' 2'loss'" IGNORES_100) " 11" VALUE("x", "1",
                                                                   "1{1:5} 1{1:2}") " 11" VALUE("la"
                                                                                                "be"
                                                                                                "l"
                                                                                                "s",
                                                                                                "7",
                                                                                                "1{"
                                                                                                "1:"
                                                                                                "5"
                                                                                                "}")
            LOSS);
    const struct outcome *run = ebbtrain_ok("eval model.onnx --threads 1 --json --data data");
    CHECK(strstr(run->err, "filled up with repeats"), "%s", run->err);
    CHECK(fabs(number_of(run->last, "loss") - wanted) < 1e-5, "not %g: %s", wanted, run->out);
}

static void a_short_batch_is_refused_if_repeats_would_count(void)
{
    write_classifier(NODE("Reshape", "1'x' 1'shape' 2'rows'") " 5{1<2> 2:7 8'shape' 7<2 5>}" NODE(
        "MatMul", "1'rows' 1'mix.weight' 2'mixed'") FLOATS("mix.weight", "5 1", "1 2 3 4 5")
                         NODE("ReduceMean", "1'mixed' 2'loss' 5{1'keepdims' 3:0 20:2}") " 11" VALUE(
                             "x", "1", "1{1:5} 1{1:2}") LOSS);
    write_sparse_data();
    CHECK_REFUSED(ebbtrain("eval model.onnx --threads 1 --data data"), 2, "cannot take one of 2");
}

/* Its outputs are "first" and "second", or "loss" in place of that one. */
static ebb_model *build_two_outputs(bool decides, bool has_loss)
{
    ebb_model *model;
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 1, (int64_t[]){2}, &test_error));
    REQUIRE_OK(ebb_model_add_weight(model, "w", 2, (int64_t[]){2, 2}, 0, 1, &test_error));
    add_node(model, "MatMul", "x,w", "hidden", NULL);
    add_node(model, "ReduceMean", "hidden", "loss", "keepdims=0");
    add_node(model, "Neg", "hidden", "second", NULL);
    if (decides) {
        add_node(model, "Cast", "loss", "condition", "to=9");
        REQUIRE_OK(ebb_model_open_body(model, "bends", "", &test_error));
        add_node(model, "Tanh", "hidden", "bent", NULL);
        REQUIRE_OK(ebb_model_close_body(model, "bent", &test_error));
        REQUIRE_OK(ebb_model_open_body(model, "keeps", "", &test_error));
        REQUIRE_OK(ebb_model_close_body(model, "hidden", &test_error));
        add_node(model, "If", "condition", "first", "then_branch=bends else_branch=keeps");
    } else {
        add_node(model, "Abs", "hidden", "first", NULL);
    }
    REQUIRE_OK(ebb_model_add_output(model, "first", &test_error));
    REQUIRE_OK(ebb_model_add_output(model, has_loss ? "loss" : "second", &test_error));
    return model;
}

static ebb_status create_trainer(const ebb_model *model, unsigned accumulate, ebb_trainer **trainer)
{
    struct ebb_options options = ebb_default_options();
    options.batch = 2;
    options.threads = 1;
    options.accumulate = accumulate;
    return ebb_trainer_create(model, &options, trainer, &test_error);
}

static void add_targets(ebb_model *model, enum ebb_loss second)
{
    REQUIRE_OK(ebb_model_add_target(model, "first", EBB_LOSS_CROSS_ENTROPY, &test_error));
    REQUIRE_OK(ebb_model_add_target(model, "second", second, &test_error));
}

static const void *const two_samples[] = {(const float[]){1, 2, 3, 4}};

static void a_dynamic_model_has_its_first_output_alone(void)
{
    ebb_model *model = build_two_outputs(true, false);
    ebb_trainer *trainer;
    struct ebb_batch batch = {sizeof batch, 2, two_samples};
    float output[4];
    REQUIRE_OK(create_trainer(model, 1, &trainer));
    CHECK_FAILS(ebb_predict_output(trainer, &batch, "second", output, 4, &test_error), EBB_INVALID,
                "predicts its first output alone");
    ebb_trainer_destroy(trainer);
    add_targets(model, EBB_LOSS_MSE);
    CHECK_FAILS(create_trainer(model, 1, &trainer), EBB_INVALID, "trains its first output alone");
    ebb_model_close(model);

    model = build_two_outputs(true, true);
    CHECK_FAILS(create_trainer(model, 1, &trainer), EBB_INVALID, "or compute its own loss");
    ebb_model_close(model);
}

static void several_targets_do_not_accumulate_over_an_ignored_label(void)
{
    ebb_model *model = build_two_outputs(false, false);
    add_targets(model, EBB_LOSS_CROSS_ENTROPY);
    ebb_trainer *trainer;
    const void *targets[] = {(int64_t[]){0, 1}, (int64_t[]){1, -100}};
    struct ebb_batch batch = {sizeof batch, 2, two_samples, .targets = targets};
    REQUIRE_OK(create_trainer(model, 2, &trainer));
    CHECK_FAILS(ebb_step(trainer, &batch, NULL, &test_error), EBB_INVALID,
                "labels of the output 'second' are ignored");
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
}

/* Restores saved.ckpt, or saves it if there is none. */
static ebb_status resume(const ebb_model *model)
{
    ebb_trainer *trainer;
    ebb_checkpoint *checkpoint = NULL;
    ebb_status status = EBB_OK;
    REQUIRE_OK(create_trainer(model, 1, &trainer));
    if (exists("saved.ckpt")) {
        REQUIRE_OK(ebb_checkpoint_open("saved.ckpt", &checkpoint, &test_error));
        status = ebb_checkpoint_restore(trainer, checkpoint, &test_error);
    } else {
        REQUIRE_OK(ebb_checkpoint_save(trainer, "saved.ckpt", NULL, &test_error));
    }
    ebb_checkpoint_close(checkpoint);
    ebb_trainer_destroy(trainer);
    return status;
}

static void a_checkpoint_resumes_only_under_its_targets(void)
{
    ebb_model *plain = build_two_outputs(false, false), *both = build_two_outputs(false, false);
    add_targets(both, EBB_LOSS_MSE);
    REQUIRE_OK(resume(plain));
    CHECK_FAILS(resume(both), EBB_INVALID, "the first output alone");
    REQUIRE(remove("saved.ckpt") == 0);
    REQUIRE_OK(resume(both));
    REQUIRE_OK(resume(both));
    CHECK_FAILS(resume(plain), EBB_INVALID, "other targets or losses");
    add_targets(both, EBB_LOSS_L1);
    CHECK_FAILS(resume(both), EBB_INVALID, "other targets or losses");
    ebb_model_close(plain);
    ebb_model_close(both);
}

static void two_columns_of_class_names_are_refused(void)
{
    static const char table[] = "a,b,c,steering,gear\n1,2,3,left,low\n4,5,6,right,high\n";
    write_file("names.csv", table, sizeof table - 1);
    CHECK_REFUSED(ebbtrain("train fixtures/two_heads/model.onnx --data names.csv " SGD), 2,
                  "'steering' and 'gear' both hold names");
}

TEST_MAIN(TEST(batches_weigh_as_much_as_their_labels),
          TEST(a_label_that_a_shift_drops_does_not_weigh),
          TEST(the_weights_of_the_classes_do_not_train),
          TEST(a_sample_that_is_labelled_anew_keeps_its_side),
          TEST(the_least_budget_has_room_for_the_loss),
          TEST(repeats_that_fill_a_short_batch_do_not_count),
          TEST(a_short_batch_is_refused_if_repeats_would_count),
          TEST(a_dynamic_model_has_its_first_output_alone),
          TEST(several_targets_do_not_accumulate_over_an_ignored_label),
          TEST(a_checkpoint_resumes_only_under_its_targets),
          TEST(two_columns_of_class_names_are_refused))
