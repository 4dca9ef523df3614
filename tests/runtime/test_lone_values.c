/* A training-mode BatchNorm that sees one value a channel, in every batch or in a short one. */
#include "base/random.h"
#include "base/sizes.h"
#include "model/handle.h"
#include "runtime/train/trainer.h"
#include "tests/ops/model_text.h"
#include "tests/support/test.h"

#include <ebbtrain/ebbtrain.h>
#include <math.h>

enum { BATCH = 4, CHANNELS = 3, MAX_ELEMENTS_OF_BATCH = 64 };

#define NORM                                                                                       \
    "g weight [3]; b weight [3]; mean weight [3]; variance weight [3]; "                           \
    "n,m,v BatchNormalization h g b mean variance training_mode=1; "
#define DENSE(batch) "x input [" batch ",3]; w weight [3,3]; h MatMul x w; " NORM

struct run {
    ebb_model model;
    ebb_trainer *trainer;
};

static ebb_status start(struct run *run, const char *text, struct ebb_options options)
{
    *run = (struct run){{model_from_text(text)}};
    run->model.model.source = "the model";
    options.loss = EBB_LOSS_MSE;
    options.threads = 1;
    TRY(ebb_trainer_create(&run->model, &options, &run->trainer, &test_error));
    return ebb_set_weight(run->trainer, "variance", 0, CHANNELS, (float[]){1, 2, 3}, &test_error);
}

static void finish(struct run *run)
{
    ebb_trainer_destroy(run->trainer);
    model_free(&run->model.model);
}

static struct ebb_options at_batch(size_t batch)
{
    struct ebb_options options = ebb_default_options();
    options.batch = batch;
    return options;
}

static ebb_status try_start(const char *text, struct ebb_options options)
{
    struct run run;
    ebb_status status = start(&run, text, options);
    finish(&run);
    return status;
}

static struct ebb_batch batch_of(size_t samples)
{
    static float x[MAX_ELEMENTS_OF_BATCH], targets[MAX_ELEMENTS_OF_BATCH];
    static const void *const inputs[] = {x};
    for (size_t i = 0; i < COUNT_OF(x); i++)
        x[i] = random_normal(1, i);
    return (struct ebb_batch){sizeof(struct ebb_batch), samples, inputs, targets};
}

/* Whether a step on so many samples changes the tensor. */
static bool step_moves(struct run *run, size_t samples, const char *name)
{
    float before[CHANNELS], after[CHANNELS];
    struct ebb_batch batch = batch_of(samples);
    REQUIRE_OK(ebb_get_weight(run->trainer, name, 0, CHANNELS, before, &test_error));
    REQUIRE_OK(ebb_step(run->trainer, &batch, NULL, &test_error));
    REQUIRE_OK(ebb_get_weight(run->trainer, name, 0, CHANNELS, after, &test_error));
    return relative_difference(after, before, CHANNELS) > 0;
}

static void one_value_in_every_batch_is_refused(void)
{
    struct ebb_options options = at_batch(1);
    options.accumulate = 16;
    CHECK_FAILS(try_start(DENSE("-1") "y Relu n;", options), EBB_INVALID,
                "at batch 1, the BatchNorm 'n' would see one value a channel");
    CHECK_FAILS(try_start("x input [-1,3,2,2]; h GlobalAveragePool x; " NORM "y Mul x n;", options),
                EBB_INVALID, "one value a channel");
    CHECK_FAILS(
        try_start("x input [-1,3]; h ReduceMean x [0]; " NORM "y Mul x n;", at_batch(BATCH)),
        EBB_INVALID, "one value a channel");
}

static void other_runs_at_batch_1_go_ahead(void)
{
    struct ebb_options options = at_batch(1);
    REQUIRE_OK(try_start("x input [-1,3,2]; h Relu x; " NORM "y Relu n;", options));
    REQUIRE_OK(try_start(DENSE("1") "y Relu n;", at_batch(BATCH)));
    options.inference_only = true;
    REQUIRE_OK(try_start(DENSE("-1") "y Relu n;", options));
}

static void a_lone_last_sample_uses_the_running_statistics(void)
{
    struct run run;
    REQUIRE_OK(start(&run, DENSE("-1") "y Identity n;", at_batch(BATCH)));
    CU_ASSERT_TRUE(step_moves(&run, BATCH, "variance"));
    CU_ASSERT_FALSE(step_moves(&run, 1, "variance"));
    CU_ASSERT_FALSE(step_moves(&run, 1, "mean"));
    CU_ASSERT_TRUE(step_moves(&run, 1, "w"));
    CU_ASSERT_TRUE(step_moves(&run, 2, "variance"));

    struct ebb_batch one = batch_of(1);
    struct ebb_report scored = {sizeof scored}, trained = {sizeof trained};
    REQUIRE_OK(ebb_evaluate(run.trainer, &one, &scored, &test_error));
    REQUIRE_OK(ebb_step(run.trainer, &one, &trained, &test_error));
    CU_ASSERT_DOUBLE_EQUAL(trained.loss, scored.loss, 1e-6);
    finish(&run);
}

/* A weight for each sample pins the batch size, so a short batch is filled with repeats. */
static void repeats_of_one_sample_leave_the_statistics(void)
{
    struct run run;
    REQUIRE_OK(start(&run, DENSE("4") "own weight [4,3]; y Concat n own axis=1;", at_batch(BATCH)));
    CU_ASSERT_FALSE(step_moves(&run, 1, "variance"));
    CU_ASSERT_TRUE(step_moves(&run, BATCH, "variance"));
    finish(&run);

    /* A model that decides by its data is pinned too. At batch 1, its one sample is no repeat. */
    REQUIRE_OK(start(&run,
                     "x input [1,3,2]; p Less 0. x; i NonZero p; c Cast i to=1; s ReduceSum c; "
                     "h Mul x s; " NORM "y Identity n;",
                     at_batch(1)));
    CU_ASSERT_TRUE(step_moves(&run, 1, "variance"));
    finish(&run);
}

static void check_same_step(const char *open, const char *pinned, size_t samples)
{
    static const char *const names[] = {"w", "g", "mean", "variance"};
    struct run runs[2];
    struct ebb_options options = at_batch(BATCH);
    options.optimizer = EBB_SGD;
    options.learning_rate = 0.5;
    struct ebb_batch batch = batch_of(samples);
    for (int i = 0; i < 2; i++) {
        REQUIRE_OK(start(&runs[i], i ? pinned : open, options));
        REQUIRE_OK(ebb_step(runs[i].trainer, &batch, NULL, &test_error));
    }
    CU_ASSERT(runs[1].trainer->engine.batch_is_pinned && !runs[0].trainer->engine.batch_is_pinned);
    for (size_t k = 0; k < COUNT_OF(names); k++) {
        float values[2][CHANNELS];
        for (int i = 0; i < 2; i++)
            REQUIRE_OK(
                ebb_get_weight(runs[i].trainer, names[k], 0, CHANNELS, values[i], &test_error));
        CHECK(relative_difference(values[1], values[0], CHANNELS) < 1e-5,
              "%s differs after %zu samples of %s", names[k], samples, pinned);
    }
    finish(&runs[0]);
    finish(&runs[1]);
}

static void repeats_have_no_part_in_the_statistics(void)
{
#define ROWS(batch) "x input [" batch ",3,2]; w weight [2,2]; h MatMul x w; " NORM
#define DECIDES "p Less 0. x; i NonZero p; c Cast i to=1; s ReduceSum c; z Mul s 0.; y Add n z;"
    for (size_t samples = 1; samples < BATCH; samples++) {
        check_same_step(DENSE("-1") "y Identity n;",
                        DENSE("4") "c Reshape [0.0,1e-9,3e-9,7e-9] [4,1]; y Add n c;", samples);
        check_same_step(ROWS("-1") "y Identity n;", ROWS("4") DECIDES, samples);
    }
}

TEST_MAIN(TEST(one_value_in_every_batch_is_refused), TEST(other_runs_at_batch_1_go_ahead),
          TEST(a_lone_last_sample_uses_the_running_statistics),
          TEST(repeats_of_one_sample_leave_the_statistics),
          TEST(repeats_have_no_part_in_the_statistics))
