/* Several small batches make the update of one large one, however their labels are spread. */
#include "tests/tools/text_models.h"

#include <math.h>

#define LANGUAGE                                                                                   \
    "x input [-1,4]; e weight [5,3]; w weight [3,5]; i Cast x to=7; h Gather e i; y MatMul h w"
#define TRAIN "train language.onnx --data text --no-shuffle --threads 1 --json --optimizer sgd "

enum { SAMPLES = 7, LENGTH = 4, WEIGHTS = 15 };

static const float tokens[SAMPLES][LENGTH] = {{1, 4, 2, 0}, {3, 1, 2, 2}, {4, 1, 0, 3},
                                              {0, 0, 2, 1}, {2, 3, 4, 4}, {1, 1, 0, 2},
                                              {3, 2, 1, 0}};
static const int64_t labels[SAMPLES][LENGTH] = {
    {-100, -100, -100, -100}, {3, -100, -100, 2}, {4, 1, 0, 3},
    {-100, -100, 2, 1},       {2, 3, 4, 4},       {1, 1, 0, 2},
    {-100, -100, -100, 0}};

static void check_same_training(const char *whole, const char *parts, const char *flags)
{
    double losses[8];
    const struct outcome *run = ebbtrain_ok(TRAIN "%s %s --out whole.onnx", whole, flags);
    size_t steps = json_array_size(run->lines) - 1;
    REQUIRE(steps <= COUNT_OF(losses));
    for (size_t i = 0; i < steps; i++)
        losses[i] = number_of(json_array_get(run->lines, i), "loss");
    run = ebbtrain_ok(TRAIN "%s %s --out parts.onnx", parts, flags);
    REQUIRE(json_array_size(run->lines) == steps + 1);
    for (size_t i = 0; i < steps; i++)
        CHECK(fabs(number_of(json_array_get(run->lines, i), "loss") - losses[i]) < 1e-5,
              "%s %s: step %zu has another loss", parts, flags, i + 1);
    struct floats wanted = read_onnx_tensor("whole.onnx", "w");
    struct floats got = read_onnx_tensor("parts.onnx", "w");
    CHECK(relative_difference(got.values, wanted.values, WEIGHTS) < 1e-5, "%s %s: other weights",
          parts, flags);
    free(wanted.values);
    free(got.values);
}

static void batches_weigh_as_their_labels_do(void)
{
    save_text_model("language.onnx", LANGUAGE);
    write_samples("text", "7,4", tokens[0]);
    write_labels("text", "7,4", labels[0], 0);
    check_same_training("--batch 3", "--batch 1 --accumulate 3", "--lr 0.5 --epochs 2");
    check_same_training("--batch 4", "--batch 2 --accumulate 2",
                        "--lr 0.5 --epochs 2 --loss cross-entropy --momentum 0.9 --clip-norm 0.2");
}

static ebb_trainer *create_trainer(const ebb_model *model, enum ebb_loss loss, size_t batch,
                                   unsigned accumulate)
{
    struct ebb_options options = ebb_default_options();
    options.threads = 1;
    options.loss = loss;
    options.batch = batch;
    options.accumulate = accumulate;
    options.learning_rate = 0.5;
    options.clip_norm = 0.2;
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    return trainer;
}

/* A loss that takes floats has the tokens as its targets. */
static double step(ebb_trainer *trainer, enum ebb_loss loss, size_t first, size_t samples)
{
    const void *targets = loss == EBB_LOSS_MSE ? (const void *)tokens[first] : labels[first];
    struct ebb_batch batch = {sizeof batch, samples, (const void *[]){tokens[first]}, targets};
    struct ebb_report report = {sizeof report};
    REQUIRE_OK(ebb_step(trainer, &batch, &report, &test_error));
    return report.update_loss;
}

static void check_same_weights(ebb_trainer *trainer, ebb_trainer *whole)
{
    float got[WEIGHTS], wanted[WEIGHTS];
    REQUIRE_OK(ebb_get_weight(trainer, "w", 0, WEIGHTS, got, &test_error));
    REQUIRE_OK(ebb_get_weight(whole, "w", 0, WEIGHTS, wanted, &test_error));
    CU_ASSERT(relative_difference(got, wanted, WEIGHTS) < 1e-5);
    ebb_trainer_destroy(trainer);
    ebb_trainer_destroy(whole);
}

static void an_update_goes_on_after_a_checkpoint(void)
{
    const enum ebb_loss loss = EBB_LOSS_CAUSAL_LM;
    ebb_model *model = open_text_model(LANGUAGE);
    ebb_trainer *whole = create_trainer(model, loss, 4, 1);
    double wanted = step(whole, loss, 1, 4);
    ebb_trainer *trainer = create_trainer(model, loss, 2, 3);
    step(trainer, loss, 1, 1);
    step(trainer, loss, 2, 2);
    REQUIRE_OK(ebb_checkpoint_save(trainer, test_path("half.ckpt"), NULL, &test_error));
    ebb_trainer_destroy(trainer);

    ebb_checkpoint *checkpoint;
    trainer = create_trainer(model, loss, 2, 3);
    REQUIRE_OK(ebb_checkpoint_open(test_path("half.ckpt"), &checkpoint, &test_error));
    REQUIRE_OK(ebb_checkpoint_restore(trainer, checkpoint, &test_error));
    ebb_checkpoint_close(checkpoint);
    CU_ASSERT(fabs(step(trainer, loss, 4, 1) - wanted) < 1e-5);
    check_same_weights(trainer, whole);
    ebb_model_close(model);
}

/* The constant has a row for each of four samples, so the model runs at no other batch size. */
static void repeats_that_fill_a_batch_weigh_nothing(void)
{
#define PINNED(start, offsets) start " c Reshape [0.0,1e-9,3e-9,7e-9] " offsets "; y Add z c"
#define TAGGER "e weight [5,3]; w weight [3,5]; i Cast x to=7; h Gather e i; z MatMul h w;"
#define LINEAR "w weight [4,4]; z MatMul x w;"
    static const struct {
        enum ebb_loss loss;
        const char *open, *pinned;
    } cases[] = {
        {EBB_LOSS_CROSS_ENTROPY, LANGUAGE, PINNED("x input [4,4]; " TAGGER, "[4,1,1]")},
        {EBB_LOSS_MSE, "x input [-1,4]; " LINEAR " y Identity z",
         PINNED("x input [4,4]; " LINEAR, "[4,1]")},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        enum ebb_loss loss = cases[i].loss;
        ebb_model *open = open_text_model(cases[i].open),
                  *pinned = open_text_model(cases[i].pinned);
        ebb_trainer *whole = create_trainer(open, loss, 4, 1);
        ebb_trainer *trainer = create_trainer(pinned, loss, 4, 1);
        CU_ASSERT(fabs(step(trainer, loss, 1, 3) / step(whole, loss, 1, 3) - 1) < 1e-5);
        check_same_weights(trainer, whole);
        ebb_model_close(open);
        ebb_model_close(pinned);
    }
}

TEST_MAIN(TEST(batches_weigh_as_their_labels_do), TEST(an_update_goes_on_after_a_checkpoint),
          TEST(repeats_that_fill_a_batch_weigh_nothing))
