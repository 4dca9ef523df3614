/* Batches that end in padding run at shorter lengths, with the same results. */
#include "runtime/train/trainer.h"
#include "tests/io/data_files.h"

enum { BATCH = 4, PADDED = 20 };

struct run {
    ebb_model *model;
    ebb_data *data;
    ebb_trainer *trainer;
};

static struct run open_files(const char *source, const char *data, bool no_buckets)
{
    struct run run;
    struct ebb_data_options data_options = {sizeof data_options, .no_shuffle = true};
    struct ebb_options options = ebb_default_options();
    options.batch = BATCH;
    options.threads = 1;
    options.no_buckets = no_buckets;
    REQUIRE_OK(ebb_model_open(source, &run.model, &test_error));
    REQUIRE_OK(ebb_data_open(run.model, data, &data_options, &run.data, &test_error));
    REQUIRE_OK(ebb_trainer_create(run.model, &options, &run.trainer, &test_error));
    return run;
}

static struct run open_run(bool no_buckets)
{
    return open_files(fixture_path("bert_lengths/model.onnx"),
                      fixture_path("bert_lengths/data.npz"), no_buckets);
}

static void close_run(struct run *run)
{
    ebb_trainer_destroy(run->trainer);
    ebb_data_close(run->data);
    ebb_model_close(run->model);
}

static double step(struct run *run, uint64_t position)
{
    struct ebb_batch batch = {sizeof batch};
    struct ebb_report report = {sizeof report};
    REQUIRE_OK(ebb_data_batch(run->data, 0, position, BATCH, &batch, &test_error));
    REQUIRE_OK(ebb_step(run->trainer, &batch, &report, &test_error));
    return report.loss;
}

static void each_length_has_one_program(void)
{
    static const int64_t lengths[] = {8, 12, 0};
    const struct program *programs[3];
    struct run cut = open_run(false), whole = open_run(true);
    for (uint64_t i = 0; i < 6; i++) {
        CU_ASSERT_DOUBLE_EQUAL(step(&cut, i % 3 * BATCH), step(&whole, i % 3 * BATCH), 1e-5);
        CU_ASSERT(cut.trainer->engine.active->request.cut.length == lengths[i % 3]);
        CU_ASSERT(whole.trainer->engine.active->request.cut.length == 0);
        CU_ASSERT(i < 3 || programs[i % 3] == cut.trainer->engine.active);
        programs[i % 3] = cut.trainer->engine.active;
    }
    close_run(&cut);
    close_run(&whole);
}

/* The forecast prices the program that the first batches then run, and not the padded one. */
static void the_forecast_is_of_the_shortened_batches(void)
{
    struct run cut = open_run(false), whole = open_run(true);
    REQUIRE_OK(typical_find(cut.trainer, cut.data, BATCH, &test_error));
    REQUIRE_OK(typical_find(whole.trainer, whole.data, BATCH, &test_error));
    CU_ASSERT(cut.trainer->typical.is_known && cut.trainer->typical.seconds > 0);
    CU_ASSERT(!whole.trainer->typical.is_known);
    const struct program *priced = cut.trainer->engine.programs[1];
    REQUIRE(priced && priced->request.cut.length == 8);
    CU_ASSERT_DOUBLE_EQUAL(step(&cut, 0), step(&whole, 0), 1e-5);
    CU_ASSERT(cut.trainer->engine.active == priced);
    close_run(&cut);
    close_run(&whole);
}

/* Its positions are a running sum over its tokens. */
static void roberta_is_shortened_too(void)
{
    const char *source =
        "zoo:roberta-base,layers=1,width=8,heads=2,inner=8,vocabulary=128,dropout=0";
    int64_t ids[BATCH][PADDED], mask[BATCH][PADDED];
    for (int sample = 0; sample < BATCH; sample++) {
        for (int i = 0; i < PADDED; i++) {
            mask[sample][i] = i < 3 + sample;
            ids[sample][i] = mask[sample][i] ? 2 + sample * i : 1;
        }
    }
    write_npy("data/input_ids.npy", "<i8", "4, 20", ids, sizeof ids);
    write_npy("data/attention_mask.npy", "<i8", "4, 20", mask, sizeof mask);
    write_npy("data/labels.npy", "<i8", "4,", ELEMENTS(int64_t, 0, 1, 1, 0));
    struct run cut = open_files(source, test_path("data"), false);
    struct run whole = open_files(source, test_path("data"), true);
    CU_ASSERT_DOUBLE_EQUAL(step(&cut, 0), step(&whole, 0), 1e-5);
    CU_ASSERT(cut.trainer->engine.active->request.cut.length == 8);
    close_run(&cut);
    close_run(&whole);
}

static void predict_classes(bool no_buckets, int64_t wanted_length, float scores[2])
{
    struct run run = {0};
    struct ebb_options options = ebb_default_options();
    options.batch = options.threads = 1;
    options.inference_only = true;
    options.no_buckets = no_buckets;
    REQUIRE_OK(ebb_model_open("zoo:roberta-base,layers=1,width=8,heads=2,inner=8,vocabulary=128",
                              &run.model, &test_error));
    for (int i = 0; i < 2; i++)
        REQUIRE_OK(ebb_model_set_input_shape(run.model, i ? "attention_mask" : "input_ids", 1,
                                             (int64_t[]){PADDED}, &test_error));
    REQUIRE_OK(ebb_trainer_create(run.model, &options, &run.trainer, &test_error));
    REQUIRE(run.trainer->engine.forecast.output_elements == 2);
    int64_t ids[PADDED] = {5, 6, 7}, mask[PADDED] = {1, 1, 1};
    struct ebb_batch batch = {sizeof batch, 1, (const void *[]){ids, mask}};
    REQUIRE_OK(ebb_predict(run.trainer, &batch, scores, &test_error));
    CU_ASSERT(run.trainer->engine.active->request.cut.length == wanted_length);
    close_run(&run);
}

static void a_class_is_predicted_without_the_padding(void)
{
    float cut[2], whole[2];
    predict_classes(false, 8, cut);
    predict_classes(true, 0, whole);
    for (int i = 0; i < 2; i++)
        CU_ASSERT_DOUBLE_EQUAL(cut[i], whole[i], 1e-6);
}

static void a_label_under_the_padding_is_kept(void)
{
    struct run run = open_run(false);
    int64_t ids[PADDED] = {0}, mask[PADDED] = {1, 1}, labels[PADDED];
    for (int i = 0; i < PADDED; i++)
        labels[i] = i == 13 ? 1 : -100;
    struct ebb_batch batch = {sizeof batch, 1, (const void *[]){ids, mask}, labels};
    struct ebb_report report = {sizeof report};
    REQUIRE_OK(ebb_evaluate(run.trainer, &batch, &report, &test_error));
    CU_ASSERT(report.labels == 1 && run.trainer->engine.active->request.cut.length == 16);
    close_run(&run);
}

TEST_MAIN(TEST(each_length_has_one_program), TEST(the_forecast_is_of_the_shortened_batches),
          TEST(roberta_is_shortened_too), TEST(a_class_is_predicted_without_the_padding),
          TEST(a_label_under_the_padding_is_kept))
