/* The training interface, as a C program uses it. */

#include "base/sizes.h"
#include "model/handle.h"
#include "runtime/train/trainer.h"
#include "tests/runtime/pair.h"

#include <ebbtrain/ebbtrain.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void every_kind_of_call_mixes_without_changing_a_bit(void)
{
    struct pair pair = open_pair(usual_options());
    static const size_t sizes[] = {BATCH, BATCH, 7, BATCH, 1, 2, 3, 4, 5, 6, 17, BATCH};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        step_both(&pair, sizes[i]);
        if (i % 3 != 1)
            continue;
        struct ebb_batch batch = batch_of(BATCH + 5);
        struct ebb_report roomy = {sizeof roomy}, tight = {sizeof tight};
        REQUIRE_OK(ebb_evaluate(pair.roomy, &batch, &roomy, &test_error));
        REQUIRE_OK(ebb_evaluate(pair.tight, &batch, &tight, &test_error));
        CU_ASSERT(roomy.loss == tight.loss && tight.labels == batch.samples * OUTPUTS);
    }
    CU_ASSERT(weight_difference(&pair) == 0);
    close_pair(&pair);
}

static void a_step_moves_what_was_forecast(void)
{
    struct pair pair = open_pair(usual_options());
    struct ebb_batch batch = batch_of(BATCH);
    struct ebb_forecast forecast = {sizeof forecast};
    ebb_trainer_forecast(pair.tight, &forecast);
    for (int step = 0; step < 2; step++) {
        struct ebb_report report = {sizeof report};
        REQUIRE_OK(ebb_step(pair.tight, &batch, &report, &test_error));
        CU_ASSERT(report.paged_out_bytes == forecast.paged_out_bytes);
        CU_ASSERT(report.paged_in_bytes == forecast.paged_in_bytes);
        CU_ASSERT(report.recomputed_tasks == forecast.recomputed_tasks);
    }
    close_pair(&pair);
}

static void a_callers_own_loss_trains_as_the_built_in_one(void)
{
    struct pair pair = open_pair(usual_options());
    float output[BATCH * OUTPUTS] = {0};
    CHECK_FAILS(ebb_backward(pair.tight, output, NULL, &test_error), EBB_INVALID, "ebb_forward");
    for (int step = 0; step < 3; step++) {
        struct ebb_batch batch = batch_of(BATCH);
        REQUIRE_OK(ebb_step(pair.roomy, &batch, NULL, &test_error));
        /* The first of these is abandoned, and must leave no trace. */
        REQUIRE_OK(ebb_forward(pair.tight, &batch, output, &test_error));
        REQUIRE_OK(ebb_forward(pair.tight, &batch, output, &test_error));
        memset(images, 0xff, sizeof images);
        for (size_t i = 0; i < COUNT_OF(output); i++)
            output[i] = 2 * (output[i] - targets[i]) / (BATCH * OUTPUTS);
        float first = output[0];
        output[0] = INFINITY;
        CHECK_FAILS(ebb_backward(pair.tight, output, NULL, &test_error), EBB_INVALID, "not finite");
        output[0] = first;
        REQUIRE_OK(ebb_backward(pair.tight, output, NULL, &test_error));
    }
    CU_ASSERT(weight_difference(&pair) < 1e-4);
    close_pair(&pair);
}

static void prediction_takes_any_number_of_samples(void)
{
    struct pair pair = open_pair(usual_options());
    step_both(&pair, BATCH);
    float many[(BATCH + 3) * OUTPUTS], one[OUTPUTS];
    struct ebb_batch batch = batch_of(BATCH + 3);
    REQUIRE_OK(ebb_predict(pair.tight, &batch, many, &test_error));
    struct ebb_batch last = {sizeof last, 1, (const void *[]){images + (BATCH + 2) * PIXELS}};
    REQUIRE_OK(ebb_predict(pair.roomy, &last, one, &test_error));
    CU_ASSERT(relative_difference(many + (BATCH + 2) * OUTPUTS, one, OUTPUTS) < 1e-5);
    CHECK_FAILS(ebb_step(pair.tight, &batch, NULL, &test_error), EBB_INVALID, "takes 1 to 24");
    CHECK_FAILS(ebb_step(pair.tight, &last, NULL, &test_error), EBB_INVALID, "the labels");
    close_pair(&pair);
}

static void weights_are_set_and_read_in_the_files_order(void)
{
    struct pair pair = open_pair(usual_options());
    step_both(&pair, BATCH);
    static float values[HEAD_ELEMENTS], back[1000];
    for (size_t i = 0; i < HEAD_ELEMENTS; i++)
        values[i] = 1e-7f * (float)i;
    static const char *const names[] = {"second", "head"};
    static const size_t counts[] = {FILTER_ELEMENTS, HEAD_ELEMENTS};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        size_t half = counts[i] / 2 + 1;
        REQUIRE_OK(ebb_set_weight(pair.roomy, names[i], 0, counts[i], values, &test_error));
        REQUIRE_OK(ebb_set_weight(pair.tight, names[i], 0, half, values, &test_error));
        REQUIRE_OK(ebb_set_weight(pair.tight, names[i], half, counts[i] - half, values + half,
                                  &test_error));
        REQUIRE_OK(ebb_get_weight(pair.tight, names[i], half - 500, 1000, back, &test_error));
        CU_ASSERT(relative_difference(back, values + half - 500, 1000) == 0);
    }
    step_both(&pair, BATCH);
    CU_ASSERT(weight_difference(&pair) == 0);
    CHECK_FAILS(ebb_get_weight(pair.tight, "third", 0, 1, back, &test_error), EBB_INVALID, "third");
    CHECK_FAILS(ebb_get_weight(pair.tight, "scale", 10, 7, back, &test_error), EBB_INVALID,
                "16 elements");
    close_pair(&pair);
}

static ebb_status read_and_cancel(void *context, int slot, uint64_t first, size_t count,
                                  void *elements, ebb_error *error)
{
    (void)error;
    memcpy(elements, (slot == EBB_LABELS ? targets : images) + first, count * sizeof(float));
    if (slot == EBB_LABELS)
        ebb_cancel(context);
    return EBB_OK;
}

static void a_step_that_stops_early_changes_nothing(void)
{
    struct pair pair = open_pair(usual_options());
    step_both(&pair, BATCH);
    struct ebb_batch batch = {sizeof batch, BATCH, .read = read_and_cancel, .context = pair.tight};
    CHECK_FAILS(ebb_step(pair.tight, &batch, NULL, &test_error), EBB_CANCELLED, "cancelled");
    batch = batch_of(BATCH);
    targets[5] = NAN;
    CHECK_FAILS(ebb_step(pair.tight, &batch, NULL, &test_error), EBB_FAILED, "not finite");
    step_both(&pair, BATCH);
    CU_ASSERT(weight_difference(&pair) == 0);
    close_pair(&pair);
}

static void accumulation_and_clipping_page_without_changing_a_bit(void)
{
    struct ebb_options options = usual_options();
    options.optimizer = EBB_ADAMW;
    options.momentum = 0;
    options.accumulate = 3;
    options.clip_norm = 0.1;
    struct pair pair = open_pair(options);
    for (int step = 0; step < 3; step++)
        step_both(&pair, BATCH);
    /* The two programs take turns without being planned again, and the forecast is of both. */
    const struct program *programs[] = {pair.tight->engine.programs[0],
                                        pair.tight->engine.programs[1]};
    uint64_t written_bytes = 0;
    for (int step = 0; step < 3; step++) {
        step_both(&pair, BATCH);
        written_bytes += pair.tight->engine.execution.report.paged_out_bytes;
        CU_ASSERT(pair.tight->engine.programs[step == 2] == programs[1] &&
                  pair.tight->engine.programs[step < 2] == programs[0]);
    }
    CU_ASSERT(written_bytes == pair.tight->engine.forecast.paged_out_bytes);
    CU_ASSERT(weight_difference(&pair) == 0);
    close_pair(&pair);
}

/* y = x w + offsets, where the constant has a different row for each sample of a batch of 4. */
static void a_pinned_batch_is_filled_with_repeats(void)
{
    ebb_model *model;
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 1, (int64_t[]){1}, &test_error));
    model->model.inputs.items[0]->shape.dims[0] = 4;
    add_weight(model, "w", 2, (int64_t[]){1, 1}, 2, 0);
    const float offsets[] = {0, 1e-6f, 2e-6f, 3e-6f}, x[] = {1, 2, 3, 4, 5, 6, 7}, zeros[7] = {0};
    REQUIRE_OK(ebb_model_add_constant(model, "offsets", EBB_FLOAT, 2, (int64_t[]){4, 1}, offsets,
                                      &test_error));
    REQUIRE_OK(ebb_model_add_node(model, "MatMul", "x,w", "a", NULL, &test_error));
    REQUIRE_OK(ebb_model_add_node(model, "Add", "a,offsets", "y", NULL, &test_error));
    REQUIRE_OK(ebb_model_add_output(model, "y", &test_error));
    struct ebb_options options = usual_options();
    options.batch = 0;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));

    struct ebb_batch batch = {sizeof batch, 7, (const void *[]){x}, zeros};
    struct ebb_report report = {sizeof report};
    float y[8] = {0};
    REQUIRE_OK(ebb_predict(trainer, &batch, y, &test_error));
    CU_ASSERT(trainer->engine.batch_is_pinned && fabsf(y[6] - 14) < 1e-4f && y[7] == 0);
    REQUIRE_OK(ebb_evaluate(trainer, &batch, &report, &test_error));
    CU_ASSERT(report.labels == 7 && fabs(report.loss - 80) < 1e-3);
    batch.samples = 2;
    REQUIRE_OK(ebb_step(trainer, &batch, &report, &test_error));
    CU_ASSERT(fabs(report.loss - 10) < 1e-3);
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
}

static void the_least_budget_without_paging_covers_every_step(void)
{
    ebb_model *model = build_model();
    ebb_trainer *trainer;
    struct ebb_options options = usual_options();
    options.no_paging = true;
    options.accumulate = 2;
    options.epoch_samples = 2 * BATCH - 1;
    REQUIRE_OK(ebb_least_budget(model, &options, &options.budget_bytes, &test_error));
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    static const size_t sizes[] = {BATCH, BATCH - 1, BATCH - 1, BATCH};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct ebb_batch batch = batch_of(sizes[i]);
        REQUIRE_OK(ebb_step(trainer, &batch, NULL, &test_error));
    }
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
}

static void bad_options_are_refused(void)
{
    ebb_model *model = build_model();
    ebb_trainer *trainer;
    struct ebb_options options = usual_options();
    REQUIRE_OK(ebb_least_budget(model, &options, &options.budget_bytes, &test_error));
    char advice[32];
    snprintf(advice, sizeof advice, "budget=%dM", (int)(options.budget_bytes / MIB));
    options.budget_bytes -= MIB;
    CHECK_FAILS(ebb_trainer_create(model, &options, &trainer, &test_error), EBB_NO_PLAN, advice);
    options = usual_options();
    options.learning_rate = NAN;
    CHECK_FAILS(ebb_trainer_create(model, &options, &trainer, &test_error), EBB_INVALID,
                "learning rate");
    options = usual_options();
    options.numa = "63";
    CHECK_FAILS(ebb_trainer_create(model, &options, &trainer, &test_error), EBB_INVALID, "`numa`");
    options = (struct ebb_options){0};
    CHECK_FAILS(ebb_trainer_create(model, &options, &trainer, &test_error), EBB_INVALID,
                "ebb_default_options");
    ebb_model_close(model);
}

static double forecast_seconds(const ebb_model *model, const struct ebb_options *options)
{
    ebb_trainer *trainer;
    struct ebb_forecast forecast = {sizeof forecast};
    REQUIRE_OK(ebb_trainer_create(model, options, &trainer, &test_error));
    ebb_trainer_forecast(trainer, &forecast);
    ebb_trainer_destroy(trainer);
    return forecast.compute_seconds;
}

static void a_profile_is_measured_once_and_guarded(void)
{
    ebb_model *model = build_model();
    ebb_trainer *trainer;
    struct ebb_options options = usual_options();
    options.profile_path = test_path("profile.json");
    double seconds = forecast_seconds(model, &options);
    CU_ASSERT(seconds > 0 && forecast_seconds(model, &options) == seconds);
    options.threads = 3;
    options.batch = 5;
    CHECK_FAILS(ebb_trainer_create(model, &options, &trainer, &test_error), EBB_INVALID,
                "another board");

    FILE *file = fopen(options.profile_path, "w");
    REQUIRE(file);
    fputs("{\"version\": 99}", file);
    fclose(file);
    CHECK_FAILS(ebb_trainer_create(model, &options, &trainer, &test_error), EBB_INVALID,
                "version 99");
    ebb_model_close(model);
}

TEST_MAIN(TEST(every_kind_of_call_mixes_without_changing_a_bit),
          TEST(a_step_moves_what_was_forecast), TEST(a_callers_own_loss_trains_as_the_built_in_one),
          TEST(prediction_takes_any_number_of_samples),
          TEST(weights_are_set_and_read_in_the_files_order),
          TEST(a_step_that_stops_early_changes_nothing),
          TEST(accumulation_and_clipping_page_without_changing_a_bit),
          TEST(a_pinned_batch_is_filled_with_repeats),
          TEST(the_least_budget_without_paging_covers_every_step), TEST(bad_options_are_refused),
          TEST(a_profile_is_measured_once_and_guarded))
