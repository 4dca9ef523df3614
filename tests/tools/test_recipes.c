/* What a command chooses when its flags leave that open, and what it does about unequal classes. */
#include "base/random.h"
#include "tests/support/photo_files.h"
#include "tests/tools/runs.h"

#include <math.h>
#include <stdlib.h>

#define QUICK " --threads 1 --search off --tile 64K "

static const char *const class_names[] = {"dark", "grey", "light"};

/* Photos [first, end) of a class: noise about a shade. */
static void write_class(const char *folder, int label, int first, int end)
{
    for (int i = first; i < end; i++) {
        uint8_t pixels[64];
        for (size_t p = 0; p < sizeof pixels; p++)
            pixels[p] = (uint8_t)(20 + 85 * label + random_bits(1000 * label + i, p) % 40);
        char name[64];
        snprintf(name, sizeof name, "%s/%s/%d.png", folder, class_names[label], i);
        write_grey(name, 8, 8, pixels);
    }
}

/* base.onnx stands for a pretrained model, with ten other classes. */
static void write_job(void)
{
    if (exists("base.onnx"))
        return;
    write_class("shades", 0, 0, 66);
    write_class("shades", 1, 0, 16);
    write_class("shades", 2, 0, 4);
    ebbtrain_ok("train zoo:smallcnn,size=8 --data synthetic --steps 1 --out base.onnx" QUICK);
}

/* NULL if the recipe of that line does not have the flag. */
static const char *chosen(const json_t *line, const char *flag)
{
    const json_t *recipe = json_object_get(line, "recipe");
    REQUIRE(json_is_array(recipe));
    for (size_t i = 0; i < json_array_size(recipe); i++)
        if (strcmp(text_of(json_array_get(recipe, i), "flag"), flag) == 0)
            return text_of(json_array_get(recipe, i), "value");
    return NULL;
}

static void photos_need_no_flags(void)
{
    write_job();
    const struct outcome *run =
        ebbtrain_ok("train base.onnx --data shades --out mine.onnx --json" QUICK);
    static const char *const flags[] = {"--new-head", "--val", "--head-epochs", "--class-weights",
                                        "--freeze-norm"};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        CHECK(chosen(run->last, flags[i]) != NULL, "%s was not chosen", flags[i]);
    CU_ASSERT(number_of(run->last, "validation_balanced_accuracy") == 1);
    double error = number_of(run->last, "validation_balanced_error");
    for (size_t i = 0; i + 1 < json_array_size(run->lines); i++) {
        const json_t *other =
            json_object_get(json_array_get(run->lines, i), "validation_balanced_error");
        CHECK(!other || json_number_value(other) >= error, "line %zu is better than the result", i);
    }

    run = ebbtrain_ok("eval mine.onnx --data shades" QUICK);
    CHECK(strstr(run->out, "balanced accuracy 100.00%") && strstr(run->out, "light: 4 of 4") &&
              !strstr(run->out, "no better"),
          "%s", run->out);

    /* Its classes are now the data's, and no choice follows from the budget. */
    run = ebbtrain_ok("plan mine.onnx --data shades --json --budget 200M" QUICK);
    CU_ASSERT(!chosen(run->last, "--new-head") && !chosen(run->last, "--head-epochs"));
    json_t *roomy = json_incref(json_object_get(run->last, "recipe"));
    run = ebbtrain_ok("plan mine.onnx --data shades --json --budget 100M" QUICK);
    CU_ASSERT(json_equal(roomy, json_object_get(run->last, "recipe")));
    json_decref(roomy);
}

static void a_rate_and_a_length_leave_no_choice(void)
{
    write_job();
    const char *command = "plan base.onnx --data shades --lr 0.01 --epochs 1 --json" QUICK;
    CHECK_REFUSED(ebbtrain("%s", command), 2, "--new-head");
    const struct outcome *run = ebbtrain_ok("%s --new-head", command);
    CU_ASSERT(json_array_size(json_object_get(run->last, "recipe")) == 0);
    run = ebbtrain_ok("plan base.onnx --data shades --train * --json" QUICK);
    CU_ASSERT(!chosen(run->last, "--head-epochs") && !chosen(run->last, "--train-last"));
    CU_ASSERT(!chosen(run->last, "--freeze-norm"));
    run = ebbtrain_ok("plan base.onnx --data shades --train-last 1 --json" QUICK);
    CU_ASSERT(chosen(run->last, "--freeze-norm") && !chosen(run->last, "--augment"));
}

/* With a time limit that has passed, each process takes one step. */
static void a_run_resumes_across_its_phases(void)
{
    write_job();
    const char *command = "train base.onnx --data shades --epochs 4 --batch 48" QUICK;
    const struct outcome *run = ebbtrain_ok("%s --run-dir whole", command);
    CHECK(strstr(run->err, "--head-epochs 1") && strstr(run->err, "light: 4 (weight"), "%s",
          run->err);
    for (int step = 1; step <= 4; step++) {
        run = ebbtrain_ok("%s --run-dir parts --max-time 0.001s --json", command);
        CU_ASSERT(number_of(run->last, "steps") == step);
        if (step != 2)
            continue;
        struct floats before = read_onnx_tensor("base.onnx", "conv1.weight");
        ebbtrain_ok("export parts --out head.onnx");
        struct floats after = read_onnx_tensor("head.onnx", "conv1.weight");
        CU_ASSERT(relative_difference(after.values, before.values, before.count) == 0);
        free(before.values);
        free(after.values);
    }
    ebbtrain_ok("%s --run-dir parts", command);
    CU_ASSERT(same_contents("whole/model.onnx", "parts/model.onnx"));
    CU_ASSERT(!same_contents("whole/model.onnx", "head.onnx"));
}

/* Marks which of the class's first photos the part holds, and returns how many. */
static int find_held_back(const char *folder, int label, bool *is_held)
{
    ebb_model *model;
    ebb_data *data;
    struct ebb_data_options options = {sizeof options,   .unlabelled = true, .no_shuffle = true,
                                       .part_from = 0.9, .part_to = 1,       .stratifies = true};
    REQUIRE_OK(ebb_model_open("zoo:smallcnn,size=8,classes=3", &model, &test_error));
    REQUIRE_OK(ebb_data_open(model, test_path(folder), &options, &data, &test_error));
    int count = 0;
    for (uint64_t i = 0; ebb_data_sample_name(data, i); i++) {
        const char *place =
            strstr(strstr(ebb_data_sample_name(data, i), folder), class_names[label]);
        if (!place)
            continue;
        is_held[strtol(strchr(place, '/') + 1, NULL, 10)] = true;
        count++;
    }
    ebb_data_close(data);
    ebb_model_close(model);
    return count;
}

static void every_class_is_validated_and_no_trained_photo_ever_is(void)
{
    bool was_trained[3][16] = {0};
    for (int photos = 2; photos <= 14; photos += 3) {
        for (int label = 0; label < 3; label++)
            write_class("growing", label, MAX(photos - 3, 0), photos);
        for (int label = 0; label < 3; label++) {
            bool is_held[16] = {0};
            CU_ASSERT(find_held_back("growing", label, is_held) > 0);
            for (int i = 0; i < photos; i++) {
                CHECK(!(is_held[i] && was_trained[label][i]), "photo %d was trained on", i);
                was_trained[label][i] |= !is_held[i];
            }
        }
    }
}

/* ---- The loss ---- */

#define SAMPLES 12
#define CLASSES 3

static const float class_weights[CLASSES] = {0.25f, 1, 7};
static const int64_t labels[SAMPLES] = {0, 0, 0, 0, 1, 0, 2, 0, 0, 1, 1, 2};

/* Trains the biases of logits = x + bias, from 0, with one step of SGD at a rate of 1. */
static void step_biases(const float *logits, const float *soft, size_t batch, float *biases)
{
    ebb_model *model;
    ebb_trainer *trainer;
    const int64_t dims[] = {CLASSES};
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 1, dims, &test_error));
    REQUIRE_OK(ebb_model_add_weight(model, "bias", 1, dims, 0, 0, &test_error));
    REQUIRE_OK(ebb_model_add_node(model, "Add", "x,bias", "y", NULL, &test_error));
    REQUIRE_OK(ebb_model_add_output(model, "y", &test_error));
    if (soft)
        REQUIRE_OK(ebb_model_take_soft_labels(model, "y", &test_error));
    struct ebb_options options = ebb_default_options();
    options.threads = 1;
    options.learning_rate = 1;
    options.batch = batch;
    options.accumulate = (unsigned)(SAMPLES / batch);
    options.class_weights = class_weights;
    options.class_weight_count = CLASSES;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    for (size_t first = 0; first < SAMPLES; first += batch) {
        const void *inputs[] = {logits + first * CLASSES};
        struct ebb_batch part = {sizeof part, batch, inputs,
                                 soft ? (const void *)(soft + first * CLASSES) : labels + first};
        REQUIRE_OK(ebb_step(trainer, &part, NULL, &test_error));
    }
    REQUIRE_OK(ebb_get_weight(trainer, "bias", 0, CLASSES, biases, &test_error));
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
}

/* PyTorch divides by the labels' weights for class numbers, and by the samples for soft labels. */
static void check_weighted_step(bool is_soft)
{
    float logits[SAMPLES * CLASSES], targets[SAMPLES * CLASSES], wanted[CLASSES] = {0}, divisor = 0;
    for (int i = 0; i < SAMPLES * CLASSES; i++) {
        float is_label = (float)(labels[i / CLASSES] == i % CLASSES);
        logits[i] = random_normal(5, (uint64_t)i);
        targets[i] = is_soft ? 0.1f + 0.7f * is_label : is_label;
    }
    for (int r = 0; r < SAMPLES; r++)
        divisor += is_soft ? 1 : class_weights[labels[r]];
    for (int r = 0; r < SAMPLES; r++) {
        const float *x = logits + r * CLASSES, *y = targets + r * CLASSES;
        float sum = expf(x[0]) + expf(x[1]) + expf(x[2]);
        for (int c = 0; c < CLASSES; c++)
            for (int i = 0; i < CLASSES; i++)
                wanted[i] -=
                    class_weights[c] * y[c] * (expf(x[i]) / sum - (float)(i == c)) / divisor;
    }
    for (size_t batch = 4; batch <= SAMPLES; batch *= 3) {
        float biases[CLASSES];
        step_biases(logits, is_soft ? targets : NULL, batch, biases);
        double difference = relative_difference(biases, wanted, CLASSES);
        CHECK(difference < 1e-5, "at batch %zu the step differs by %g", batch, difference);
    }
}

static void class_weights_hold_across_accumulated_batches(void)
{
    check_weighted_step(false);
    check_weighted_step(true);
}

static void one_hot_labels_score_as_class_numbers_do(void)
{
    float x[SAMPLES * 2], one_hot[SAMPLES * CLASSES] = {0};
    for (int i = 0; i < SAMPLES; i++) {
        x[2 * i] = x[2 * i + 1] = 1; /* so every sample gets the same guess */
        one_hot[i * CLASSES + labels[i]] = 1;
    }
    const char *eval = "eval zoo:mlp --data x.npy --loss cross-entropy" QUICK;
    write_npy("x.npy", "<f4", "12, 2", x, sizeof x);
    write_npy("y.npy", "<i8", "12,", labels, sizeof labels);
    const struct outcome *run = ebbtrain_ok("%s", eval);
    CHECK(strstr(run->out, "no better than always guessing the largest class") != NULL, "%s",
          run->out);
    char *by_numbers = strdup(run->out);
    write_npy("y.npy", "<f4", "12, 3", one_hot, sizeof one_hot);
    CU_ASSERT_STRING_EQUAL(ebbtrain_ok("%s", eval)->out, by_numbers);
    free(by_numbers);
    one_hot[1] = 1;
    write_npy("y.npy", "<f4", "12, 3", one_hot, sizeof one_hot);
    CHECK_REFUSED(ebbtrain("%s", eval), 2, "do not add up to 1");
}

/* ---- Tables ---- */

static void a_regression_far_from_zero_keeps_its_unit(void)
{
    enter_test_folder();
    FILE *file = fopen("fan.csv", "w");
    REQUIRE(file);
    fputs("volts,rpm\n", file);
    for (int i = 0; i < 100; i++)
        fprintf(file, "%d,%d\n", i, 90000 + 30 * i);
    fclose(file);
    ebbtrain_ok("train zoo:mlp --data fan.csv --label rpm --epochs 60 --run-dir fan" QUICK);
    ebbtrain_ok("export fan --out fan.onnx");
    CU_ASSERT(same_contents("fan.onnx", "fan/model.onnx"));
    CHECK_REFUSED(ebbtrain("export fan --out fan.safetensors"), 2, "only an .onnx file");

    /* Further training knows the nodes again, or SGD would diverge on this unit. */
    ebbtrain_ok(
        "train fan.onnx --data fan.csv --optimizer sgd --lr 0.01 --epochs 2 --out more.onnx" QUICK);
    ebbtrain_ok("predict more.onnx --data fan.csv --out rpm.npy" QUICK);
    struct floats rpm = read_npy("rpm.npy");
    REQUIRE(rpm.count == 100);
    for (int i = 0; i < 100; i++)
        CHECK(fabs(rpm.values[i] - (90000 + 30.0 * i)) < 100, "row %d gives %g", i, rpm.values[i]);
    free(rpm.values);
}

/* With `rounds` of 1, the second state only comes at the end. */
static const json_t *plan_for_log(int rounds)
{
    enter_test_folder();
    FILE *file = fopen("log.csv", "w");
    REQUIRE(file);
    fputs("time,shake,state\n", file);
    for (int i = 0; i < 800; i++) {
        bool rattles = i % (800 / rounds) >= 700 / rounds;
        fprintf(file, "%d,%.3f,%s\n", i, random_normal(1, (uint64_t)i) * (rattles ? 3.0 : 1.0),
                rattles ? "rattle" : "calm");
    }
    fclose(file);
    return ebbtrain_ok("plan zoo:mlp --data log.csv --label state --json" QUICK)->last;
}

static void a_log_gets_windows_and_keeps_its_last_state(void)
{
    const json_t *plan = plan_for_log(5);
    CU_ASSERT(chosen(plan, "--window") && chosen(plan, "--val") && chosen(plan, "--class-weights"));
    CU_ASSERT(!chosen(plan_for_log(1), "--val"));
}

/* 24 photos of 32 x 16 in YOLO's layout, with one box each. */
static void write_boxes(const char *folder, const char *names)
{
    static const char row[] = "0 0.5 0.5 0.25 0.5\n";
    char name[64];
    for (int i = 0; i < 24; i++) {
        uint8_t pixels[32 * 16];
        for (size_t p = 0; p < sizeof pixels; p++)
            pixels[p] = (uint8_t)random_bits((uint64_t)i, p);
        snprintf(name, sizeof name, "%s/images/train/%d.png", folder, i);
        write_grey(name, 32, 16, pixels);
        snprintf(name, sizeof name, "%s/labels/train/%d.txt", folder, i);
        write_bytes(name, row, strlen(row));
    }
    snprintf(name, sizeof name, "%s/data.yaml", folder);
    write_bytes(name, names, strlen(names));
}

static void boxes_make_a_classifier_a_detector(void)
{
    ebbtrain_ok(
        "train zoo:smallcnn,size=8,channels=3 --data synthetic --steps 1 --out rgb.onnx" QUICK);
    write_boxes("nuts", "names: [nut]\n");
    write_boxes("bolts", "names: [bolt]\n");
    const json_t *last = ebbtrain_ok("plan rgb.onnx --data nuts --json" QUICK)->last;
    static const char *const flags[] = {"--new-head", "--val", "--train-last", "--augment"};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        CHECK(chosen(last, flags[i]) != NULL, "%s was not chosen", flags[i]);
    const char *size = chosen(last, "--image-size");
    CHECK(size && !strcmp(size, "64x32"), "the size is %s", size ? size : "open");

    /* The run's folder has no data, and must still bring the same pyramid back. */
    ebbtrain_ok("train rgb.onnx --data nuts --steps 2 --run-dir nut-run --out nuts.onnx" QUICK);
    ebbtrain_ok("export nut-run --out again.onnx");
    CU_ASSERT(same_contents("nuts.onnx", "again.onnx"));

    last = ebbtrain_ok("plan nuts.onnx --data nuts --json" QUICK)->last;
    CU_ASSERT(!chosen(last, "--new-head") && !chosen(last, "--image-size"));
    last = ebbtrain_ok("train nuts.onnx --data bolts --epochs 4 --freeze-norm --out bolts.onnx "
                       "--json" QUICK)
               ->last;
    CU_ASSERT(chosen(last, "--new-head") && chosen(last, "--head-epochs"));
    size_t bytes;
    char *saved = read_file("bolts.onnx", &bytes);
    static const char names[] = "{0: 'bolt'}";
    CU_ASSERT(memmem(saved, bytes, names, strlen(names)) != NULL);
    free(saved);
}

TEST_MAIN(TEST(photos_need_no_flags), TEST(boxes_make_a_classifier_a_detector),
          TEST(a_rate_and_a_length_leave_no_choice), TEST(a_run_resumes_across_its_phases),
          TEST(every_class_is_validated_and_no_trained_photo_ever_is),
          TEST(class_weights_hold_across_accumulated_batches),
          TEST(one_hot_labels_score_as_class_numbers_do),
          TEST(a_regression_far_from_zero_keeps_its_unit),
          TEST(a_log_gets_windows_and_keeps_its_last_state))
