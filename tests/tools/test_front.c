/* A frozen front runs once for each sample, and its cache changes no result. */
#include "base/random.h"
#include "tests/support/photo_files.h"
#include "tests/tools/runs.h"

#include <ebbtrain/fit.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

enum { SIDE = 24, PIXELS = SIDE * SIDE, POOLED = 16, FEATURES = 8, PHOTOS = 22, BATCH = 4 };

/* A node from `pooled` to `mixed`. */
struct middle {
    const char *op_type, *inputs, *attributes;
};

static const struct middle relu = {"Relu", "pooled"};

/* Two convolutions, the middle, a linear layer, and the head, which alone trains. */
static ebb_model *build_model(struct middle middle, float spread)
{
    static const struct {
        const char *name;
        int rank;
        int64_t dims[4];
    } weights[] = {{"first", 4, {48, 1, 3, 3}},
                   {"second", 4, {POOLED, 48, 3, 3}},
                   {"third", 2, {POOLED, FEATURES}},
                   {"head", 2, {FEATURES, 2}},
                   {"scale", 1, {POOLED}},
                   {"shift", 1, {POOLED}},
                   {"mean", 1, {POOLED}},
                   {"variance", 1, {POOLED}}};
    const char *const nodes[][4] = {
        {"Conv", "x,first", "a"},
        {"Relu", "a", "b"},
        {"Conv", "b,second", "c"},
        {"GlobalAveragePool", "c", "d"},
        {"Flatten", "d", "pooled"},
        {"ReduceMean", "pooled,axes", "average"},
        {middle.op_type, middle.inputs, "mixed", middle.attributes},
        {"MatMul", "mixed,third", "features"},
        {"MatMul", "features,head", "y"},
    };
    ebb_error *error = &test_error;
    ebb_model *model;
    REQUIRE_OK(ebb_model_create(&model, error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 3, (int64_t[]){1, SIDE, SIDE}, error));
    for (size_t i = 0; i < COUNT_OF(weights); i++)
        REQUIRE_OK(ebb_model_add_weight(model, weights[i].name, weights[i].rank, weights[i].dims,
                                        weights[i].rank == 1, i ? 0.2f : spread, error));
    const int64_t zero = 0, one = 1;
    REQUIRE_OK(ebb_model_add_constant(model, "axes", EBB_INTEGER, 1, &one, &zero, error));
    REQUIRE_OK(ebb_model_add_constant(model, "half", EBB_FLOAT, 0, NULL, &(float){0.5f}, error));
    REQUIRE_OK(ebb_model_add_constant(model, "yes", EBB_BOOL, 0, NULL, &(bool){true}, error));
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        REQUIRE_OK(
            ebb_model_add_node(model, nodes[i][0], nodes[i][1], nodes[i][2], nodes[i][3], error));
    REQUIRE_OK(ebb_model_add_output(model, "y", error));
    REQUIRE_OK(ebb_model_train(model, "head", error));
    return model;
}

/* ---- The library ---- */

struct trained {
    float head[FEATURES * 2];
    uint64_t output_bytes;
};

/* `disturb` may be NULL. It comes between two steps on the same samples. */
static struct trained train_twice(const ebb_model *model, struct ebb_options options,
                                  void (*disturb)(ebb_trainer *trainer))
{
    static float x[BATCH * PIXELS];
    for (size_t i = 0; i < COUNT_OF(x); i++)
        x[i] = random_normal(1, i) * (1 + (float)i / PIXELS);
    const struct ebb_batch batch = {sizeof batch, BATCH, (const void *[]){x},
                                    (int64_t[]){0, 1, 1, 0}};
    options.threads = 1;
    options.batch = BATCH;
    options.learning_rate = 0.1;
    options.tile_bytes = 256 * KIB;
    ebb_trainer *trainer;
    struct ebb_front front = {sizeof front};
    struct trained trained;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    REQUIRE_OK(ebb_trainer_front(trainer, &front, &test_error));
    REQUIRE_OK(ebb_step(trainer, &batch, NULL, &test_error));
    if (disturb)
        disturb(trainer);
    REQUIRE_OK(ebb_step(trainer, &batch, NULL, &test_error));
    REQUIRE_OK(
        ebb_get_weight(trainer, "head", 0, COUNT_OF(trained.head), trained.head, &test_error));
    ebb_trainer_destroy(trainer);
    trained.output_bytes = front.output_bytes;
    return trained;
}

static void check_against_whole(struct middle middle, size_t outputs,
                                void (*disturb)(ebb_trainer *trainer))
{
    ebb_model *model = build_model(middle, 1);
    struct ebb_options options = ebb_default_options();
    struct trained whole = train_twice(model, options, disturb);
    options.repeated_samples = BATCH;
    struct trained divided = train_twice(model, options, disturb);
    ebb_model_close(model);
    CHECK(whole.output_bytes == 0 && divided.output_bytes == outputs * sizeof(float),
          "with %s the front gives %d bytes", middle.op_type, (int)divided.output_bytes);
    double difference = relative_difference(divided.head, whole.head, COUNT_OF(whole.head));
    CHECK(difference < 1e-4, "with %s the head differs by %g", middle.op_type, difference);
}

static void chance_and_mixing_samples_end_the_front(void)
{
    static const char norm[] = "pooled,scale,shift,mean,variance";
    static const struct middle passed[] = {
        {"Softmax", "pooled", "axis=1"}, {"BatchNormalization", norm}, {"Dropout", "pooled,half"}};
    static const struct middle ends[] = {{"Softmax", "pooled", "axis=0"},
                                         {"BatchNormalization", norm, "training_mode=1"},
                                         {"Dropout", "pooled,half,yes"},
                                         {"CumSum", "pooled,axes"},
                                         {"Sub", "pooled,average"}};
    for (size_t i = 0; i < COUNT_OF(passed); i++)
        check_against_whole(passed[i], FEATURES, NULL);
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        check_against_whole(ends[i], POOLED, NULL);
}

static void set_frozen_weight(ebb_trainer *trainer)
{
    REQUIRE_OK(ebb_set_weight(trainer, "first", 4, 1, &(float){9}, &test_error));
}

static void change_budget(ebb_trainer *trainer)
{
    REQUIRE_OK(ebb_set_budget(trainer, 200 * MIB, &test_error));
}

static void a_trainer_may_change_between_steps(void)
{
    check_against_whole(relu, FEATURES, set_frozen_weight);
    check_against_whole(relu, FEATURES, change_budget);
}

/* ---- The command ---- */

#define HEAD " --train head --lr 0.01 --val 0.25 --threads 1 --search off --tile 64K --json "

static void write_photos(const char *folder, int first, int end)
{
    for (int i = first; i < end; i++) {
        uint8_t pixels[PIXELS];
        for (size_t p = 0; p < sizeof pixels; p++)
            pixels[p] = (uint8_t)(100 * (uint64_t)(i % 2) + random_bits((uint64_t)i, p) % 150);
        char name[64];
        snprintf(name, sizeof name, "%s/%s/%d.png", folder, i % 2 ? "light" : "dark", i);
        write_grey(name, SIDE, SIDE, pixels);
    }
}

/* The folder's cache is FOLDER-cache. other.onnx has other values in its first layer. */
static void write_job(const char *folder)
{
    for (int is_other = 0; !exists("other.onnx"); is_other++) {
        ebb_model *model = build_model(relu, is_other ? 2 : 1);
        save_model(model, is_other ? "other.onnx" : "base.onnx");
        ebb_model_close(model);
    }
    write_photos(folder, 0, PHOTOS);
}

static const struct outcome *train(const char *model, const char *folder, const char *flags)
{
    return ebbtrain_ok("train %s.onnx --data %s --cache-dir %s-cache" HEAD "%s", model, folder,
                       folder, flags);
}

static double front_runs(const char *model, const char *folder, const char *flags)
{
    return number_of(train(model, folder, flags)->last, "front_samples");
}

static void thirty_epochs_run_the_front_once_and_give_the_uncached_weights(void)
{
    write_job("thirty");
    const struct outcome *run = train("base", "thirty", "--batch 5 --epochs 30 --out once.onnx");
    CU_ASSERT(number_of(run->last, "front_samples") == PHOTOS);
    CU_ASSERT(number_of(run->last, "predicted_front_samples") == PHOTOS);
    CU_ASSERT(
        front_runs("base", "thirty", "--batch 5 --epochs 30 --out always.onnx --no-front-cache") ==
        30 * PHOTOS);
    CU_ASSERT(same_contents("once.onnx", "always.onnx"));

    /* Outputs from other batches serve as well, and at the least budget they are read from storage.
     */
    char flags[100];
    uint64_t least = named_least_budget("train base.onnx --data thirty --batch 3 --epochs 2" HEAD);
    snprintf(flags, sizeof flags, "--batch 3 --epochs 2 --budget %llu --out tight.onnx",
             (unsigned long long)least);
    run = train("base", "thirty", flags);
    check_peak_rss(run, least);
    CU_ASSERT(number_of(run->last, "front_samples") == 0);
    train("base", "thirty", "--batch 3 --epochs 2 --out roomy.onnx --no-front-cache");
    CU_ASSERT(same_contents("tight.onnx", "roomy.onnx"));
}

static void only_what_is_new_runs_again(void)
{
    const char *flags = "--epochs 2 --out new.onnx";
    write_job("growing");
    CU_ASSERT(front_runs("base", "growing", "--epochs 1 --out first.onnx") == PHOTOS);
    write_photos("growing", PHOTOS, PHOTOS + 10);
    const struct outcome *run = train("base", "growing", flags);
    CU_ASSERT(number_of(run->last, "front_samples") == 10);
    CU_ASSERT(number_of(run->last, "predicted_front_samples") == 10);
    write_shade("growing/dark/0.png", 7);
    CU_ASSERT(front_runs("first", "growing", flags) == 1); /* it differs in its head alone */
    CU_ASSERT(front_runs("other", "growing", flags) == PHOTOS + 10);
    CU_ASSERT(front_runs("base", "growing", "--epochs 1 --out new.onnx --normalize 0.3/2") ==
              PHOTOS + 10);
    CU_ASSERT(front_runs("other", "growing", "--epochs 1 --out new.onnx --augment") == 0);
}

static int open_cache(const char *pattern)
{
    glob_t found;
    REQUIRE(glob(pattern, 0, NULL, &found) == 0 && found.gl_pathc == 1);
    int descriptor = open(found.gl_pathv[0], O_RDWR | O_CLOEXEC);
    globfree(&found);
    return descriptor;
}

static void damage_costs_only_time(void)
{
    const char *flags = "--epochs 2 --out later.onnx";
    write_job("damaged");
    train("base", "damaged", "--epochs 2 --out sound.onnx");
    int file = open_cache("damaged-cache/front*");
    off_t bytes = lseek(file, 0, SEEK_END), record = bytes / PHOTOS;
    REQUIRE(pwrite(file, "key", 3, 2 * record) == 3 &&
            pwrite(file, "data", 4, 5 * record - 4) == 4);
    REQUIRE(ftruncate(file, bytes - 1) == 0); /* as a kill may leave it */
    CU_ASSERT(front_runs("base", "damaged", flags) == 3);
    CU_ASSERT(same_contents("sound.onnx", "later.onnx"));
    CU_ASSERT(front_runs("base", "damaged", flags) == 0);

    REQUIRE(flock(file, LOCK_EX) == 0); /* as another run would */
    CU_ASSERT(front_runs("base", "damaged", flags) == PHOTOS);
    CU_ASSERT(same_contents("sound.onnx", "later.onnx"));
    close(file);
}

static void the_file_is_bounded(void)
{
    write_job("changing");
    train("base", "changing", "--epochs 1 --out changed.onnx");
    int file = open_cache("changing-cache/front*");
    off_t bytes = lseek(file, 0, SEEK_END);
    for (int round = 2; round < 5; round++) {
        char flags[100];
        snprintf(flags, sizeof flags, "--epochs 2 --out changed.onnx --normalize 0/%d", round);
        CU_ASSERT(front_runs("base", "changing", flags) == PHOTOS);
        CU_ASSERT(lseek(file, 0, SEEK_END) <= 2 * bytes);
    }
    close(file);
}

struct steps_heard {
    uint64_t restart; /* the step from which the progress was last counted */
    uint64_t told_until;
};

static bool hear_progress(void *context, const struct ebb_event *event)
{
    struct steps_heard *heard = context;
    if (event->kind == EBB_EVENT_PROGRESS && !strcmp(event->text, "step")) {
        heard->restart = event->first;
        heard->told_until = event->seconds > 0 ? event->done : heard->told_until;
    }
    return true;
}

/* The first epoch is far slower than the rest, so its pace must not be taken for theirs. */
static void the_time_left_does_not_go_by_the_first_epoch(void)
{
    static const char *const flags[][2] = {{"data", "timed"},    {"cache-dir", "timed-cache"},
                                           {"train", "head"},    {"lr", "0.01"},
                                           {"epochs", "3"},      {"batch", "11"},
                                           {"threads", "1"},     {"search", "off"},
                                           {"out", "timed.onnx"}};
    enter_test_folder();
    write_job("timed");
    ebb_settings *settings;
    struct steps_heard heard = {0};
    REQUIRE_OK(ebb_settings_create(&settings, &test_error));
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        REQUIRE_OK(ebb_settings_set(settings, flags[i][0], flags[i][1], &test_error));
    REQUIRE_OK(ebb_fit("base.onnx", settings, hear_progress, &heard, &test_error));
    CU_ASSERT(heard.told_until == 2 && heard.restart == 2);
    ebb_settings_destroy(settings);
}

TEST_MAIN(TEST(chance_and_mixing_samples_end_the_front), TEST(a_trainer_may_change_between_steps),
          TEST(thirty_epochs_run_the_front_once_and_give_the_uncached_weights),
          TEST(only_what_is_new_runs_again), TEST(damage_costs_only_time),
          TEST(the_file_is_bounded), TEST(the_time_left_does_not_go_by_the_first_epoch))
