/* A BatchNorm module that a model calls more than once, as a Siamese net does. */
#include "base/random.h"
#include "base/sizes.h"
#include "tests/support/test.h"

#include <ebbtrain/ebbtrain.h>
#include <math.h>

enum { BATCH = 6, CHANNELS = 3, CALLS = 3, STEPS = 2 };

static const double momenta[CALLS] = {0.9, 0.5, 0.75};

/* The later calls reach the statistics in the two indirect ways that exporters have. */
static ebb_model *build_model(bool decides)
{
    static const char *const with_decisions[][4] = {
        {"BatchNormalization", "a,scale,shift,mean,variance", "p,m,v", "training_mode=1"},
        {"NonZero", "p", "i"},
        {"Size", "i", "n"},
        {"BatchNormalization", "b,scale,shift,mean,variance", "q,m2,v2",
         "training_mode=1 momentum=0.5"},
        {"NonZero", "q", "j"},
        {"Size", "j", "o"},
        {"BatchNormalization", "c,scale,shift,mean,variance", "r,m3,v3",
         "training_mode=1 momentum=0.75"},
        {"Sub", "n,o", "d"},
        {"CastLike", "d,p", "e"},
        {"Sum", "p,q,r,e", "y"},
    };
    static const char *const nodes[][4] = {
        {"BatchNormalization", "a,scale,shift,mean,variance", "p,m,v", "training_mode=1"},
        {"Identity", "variance", "same"},
        {"BatchNormalization", "b,scale,shift,mean,same", "q,m2,v2",
         "training_mode=1 momentum=0.5"},
        {"BatchNormalization", "c,scale,shift,m2,v2", "r,m3,v3", "training_mode=1 momentum=0.75"},
        {"Sum", "p,q,r", "y"},
    };
    static const char *const inputs[] = {"a", "b", "c"};
    static const char *const weights[] = {"shift", "scale", "mean", "variance"};
    const int64_t channels = CHANNELS;
    ebb_error *error = &test_error;
    ebb_model *model;
    REQUIRE_OK(ebb_model_create(&model, error));
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        REQUIRE_OK(ebb_model_add_input(model, inputs[i], EBB_FLOAT, 1, &channels, error));
    for (size_t i = 0; i < COUNT_OF(weights); i++)
        REQUIRE_OK(ebb_model_add_weight(model, weights[i], 1, &channels, (float)(i % 2), 0, error));
    for (size_t i = 0; i < (decides ? COUNT_OF(with_decisions) : COUNT_OF(nodes)); i++) {
        const char *const *node = decides ? with_decisions[i] : nodes[i];
        REQUIRE_OK(ebb_model_add_node(model, node[0], node[1], node[2], node[3], error));
    }
    REQUIRE_OK(ebb_model_add_output(model, "y", error));
    return model;
}

/* What one call does to one channel's statistics in PyTorch. */
static void follow_call(const float *x, double momentum, double *mean, double *variance)
{
    double sum = 0, squares = 0;
    for (size_t i = 0; i < BATCH; i++)
        sum += x[i * CHANNELS];
    for (size_t i = 0; i < BATCH; i++)
        squares += pow(x[i * CHANNELS] - sum / BATCH, 2);
    *mean = momentum * *mean + (1 - momentum) * sum / BATCH;
    *variance = momentum * *variance + (1 - momentum) * squares / (BATCH - 1);
}

static void check_calls(bool decides)
{
    float x[CALLS][BATCH * CHANNELS], targets[BATCH * CHANNELS] = {0};
    for (size_t call = 0; call < CALLS; call++)
        for (size_t i = 0; i < COUNT_OF(targets); i++)
            x[call][i] = (float)call + random_normal(call, i);
    struct ebb_batch batch = {sizeof batch, BATCH, (const void *[]){x[0], x[1], x[2]}, targets};
    struct ebb_options options = ebb_default_options();
    options.batch = BATCH;
    options.loss = EBB_LOSS_MSE;
    ebb_model *model = build_model(decides);
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    struct ebb_report report = {sizeof report};
    for (int step = 0; step < STEPS; step++)
        REQUIRE_OK(ebb_step(trainer, &batch, &report, &test_error));

    float means[CHANNELS], variances[CHANNELS];
    REQUIRE_OK(ebb_get_weight(trainer, "mean", 0, CHANNELS, means, &test_error));
    REQUIRE_OK(ebb_get_weight(trainer, "variance", 0, CHANNELS, variances, &test_error));
    for (int c = 0; c < CHANNELS; c++) {
        double mean = 0, variance = 1;
        for (int call = 0; call < STEPS * CALLS; call++)
            follow_call(&x[call % CALLS][c], momenta[call % CALLS], &mean, &variance);
        CHECK(fabs(means[c] - mean) < 1e-5 && fabs(variances[c] - variance) < 1e-5,
              "channel %d has %g and %g, and must have %g and %g", c, means[c], variances[c], mean,
              variance);
    }
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
}

static void each_call_moves_the_statistics_in_turn(void)
{
    check_calls(false);
}

/* The backward pass of a dynamic model meets the calls in reverse. */
static void calls_between_decisions_keep_their_order(void)
{
    check_calls(true);
}

TEST_MAIN(TEST(each_call_moves_the_statistics_in_turn),
          TEST(calls_between_decisions_keep_their_order))
