/* The training interface, as a C program uses it. */
#include "base/random.h"
#include "base/sizes.h"
#include "runtime/model.h"
#include "runtime/train/trainer.h"
#include "tests/support/test.h"

#include <ebbtrain/ebbtrain.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 24, PIXELS = 3 * 32 * 32, FEATURES = 32 * 16 * 16, OUTPUTS = 10 };
enum { FILTER_ELEMENTS = 32 * 16 * 3 * 3, HEAD_ELEMENTS = OUTPUTS * FEATURES };

static float images[2 * BATCH * PIXELS], targets[2 * BATCH * OUTPUTS];
static const void *const inputs[] = {images};

static struct ebb_batch batch_of(size_t samples)
{
    for (size_t i = 0; i < COUNT_OF(images); i++)
        images[i] = random_normal(1, i);
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        targets[i] = random_normal(2, i);
    return (struct ebb_batch){sizeof(struct ebb_batch), samples, inputs, targets};
}

static void add_weight(ebb_model *model, const char *name, int rank, const int64_t *dims,
                       float mean, float spread)
{
    REQUIRE_OK(ebb_model_add_weight(model, name, rank, dims, mean, spread, &test_error));
}

static ebb_model *build_model(void)
{
    static const char *const nodes[][4] = {
        {"Conv", "x,first", "a", "pads=[1,1,1,1]"},
        {"BatchNormalization", "a,scale,shift,mean,variance", "b,m,v", "training_mode=1"},
        {"Relu", "b", "c"},
        {"Conv", "c,second", "d", "pads=[1,1,1,1] strides=[2,2]"},
        {"Relu", "d", "e"},
        {"Flatten", "e", "f"},
        {"Dropout", "f,ratio,on", "g"},
        {"Gemm", "g,head", "y", "transB=1"},
    };
    ebb_model *model;
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 3, (int64_t[]){3, 32, 32}, &test_error));
    add_weight(model, "first", 4, (int64_t[]){16, 3, 3, 3}, 0, 0.2f);
    add_weight(model, "second", 4, (int64_t[]){32, 16, 3, 3}, 0, 0.1f);
    add_weight(model, "head", 2, (int64_t[]){OUTPUTS, FEATURES}, 0, 0.01f);
    static const char *const norm[] = {"shift", "scale", "mean", "variance"};
    for (size_t i = 0; i < COUNT_OF(norm); i++)
        add_weight(model, norm[i], 1, (int64_t[]){16}, (float)(i % 2), 0);
    REQUIRE_OK(
        ebb_model_add_constant(model, "ratio", EBB_FLOAT, 0, NULL, &(float){0.2f}, &test_error));
    REQUIRE_OK(ebb_model_add_constant(model, "on", EBB_BOOL, 0, NULL, &(uint8_t){1}, &test_error));
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        REQUIRE_OK(ebb_model_add_node(model, nodes[i][0], nodes[i][1], nodes[i][2], nodes[i][3],
                                      &test_error));
    REQUIRE_OK(ebb_model_add_output(model, "y", &test_error));
    return model;
}

/* The same model twice: with all the memory it wants, and with the least that it accepts. */
struct pair {
    ebb_model *model;
    ebb_trainer *roomy, *tight;
};

static struct ebb_options usual_options(void)
{
    struct ebb_options options = ebb_default_options();
    options.batch = BATCH;
    options.loss = EBB_LOSS_MSE;
    options.momentum = 0.9;
    options.threads = 2;
    options.search = EBB_SEARCH_OFF;
    options.tile_bytes = 64 * KIB;
    return options;
}

static struct pair open_pair(struct ebb_options options)
{
    struct pair pair = {build_model()};
    REQUIRE_OK(ebb_trainer_create(pair.model, &options, &pair.roomy, &test_error));
    REQUIRE_OK(ebb_least_budget(pair.model, &options, &options.budget_bytes, &test_error));
    REQUIRE_OK(ebb_trainer_create(pair.model, &options, &pair.tight, &test_error));
    struct ebb_forecast forecast = {sizeof forecast};
    ebb_trainer_forecast(pair.tight, &forecast);
    CU_ASSERT(forecast.paged_in_bytes > 0 && forecast.ram_bytes <= options.budget_bytes);
    return pair;
}

static void close_pair(struct pair *pair)
{
    ebb_trainer_destroy(pair->roomy);
    ebb_trainer_destroy(pair->tight);
    ebb_model_close(pair->model);
}

static double weight_difference(const struct pair *pair)
{
    static float roomy[HEAD_ELEMENTS], tight[HEAD_ELEMENTS];
    double largest = 0;
    struct ebb_tensor_info info = {sizeof info};
    for (size_t i = 0; ebb_model_weight(pair->model, i, &info); i++) {
        if (info.role == EBB_ROLE_CONSTANT)
            continue;
        size_t count = 1;
        for (int axis = 0; axis < info.rank; axis++)
            count *= (size_t)info.dims[axis];
        REQUIRE_OK(ebb_get_weight(pair->roomy, info.name, 0, count, roomy, &test_error));
        REQUIRE_OK(ebb_get_weight(pair->tight, info.name, 0, count, tight, &test_error));
        largest = fmax(largest, relative_difference(tight, roomy, count));
    }
    return largest;
}

static void step_both(const struct pair *pair, size_t samples)
{
    struct ebb_batch batch = batch_of(samples);
    struct ebb_report roomy = {sizeof roomy}, tight = {sizeof tight};
    REQUIRE_OK(ebb_step(pair->roomy, &batch, &roomy, &test_error));
    REQUIRE_OK(ebb_step(pair->tight, &batch, &tight, &test_error));
    CU_ASSERT(roomy.loss == tight.loss && roomy.loss > 0);
}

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
    const struct program *programs[] = {pair.tight->programs[0], pair.tight->programs[1]};
    uint64_t written_bytes = 0;
    for (int step = 0; step < 3; step++) {
        step_both(&pair, BATCH);
        written_bytes += pair.tight->execution.report.paged_out_bytes;
        CU_ASSERT(pair.tight->programs[step == 2] == programs[1] &&
                  pair.tight->programs[step < 2] == programs[0]);
    }
    CU_ASSERT(written_bytes == pair.tight->forecast.paged_out_bytes);
    CU_ASSERT(weight_difference(&pair) == 0);
    close_pair(&pair);
}

static void the_budget_changes_in_mid_run(void)
{
    struct ebb_options options = usual_options();
    options.optimizer = EBB_ADAM;
    options.momentum = 0;
    struct pair pair = open_pair(options);
    struct ebb_forecast least = {sizeof least}, now = {sizeof now};
    ebb_trainer_forecast(pair.tight, &least);
    step_both(&pair, BATCH);
    REQUIRE_OK(ebb_set_budget(pair.tight, GIB, &test_error));
    ebb_trainer_forecast(pair.tight, &now);
    CU_ASSERT(now.budget_bytes == GIB && now.paged_in_bytes == 0);
    step_both(&pair, BATCH);
    CHECK_FAILS(ebb_set_budget(pair.tight, MIB, &test_error), EBB_NO_PLAN, "needs at least");
    step_both(&pair, BATCH);
    REQUIRE_OK(ebb_set_budget(pair.tight, least.budget_bytes, &test_error));
    ebb_trainer_forecast(pair.tight, &now);
    CU_ASSERT(now.ram_bytes <= least.budget_bytes && now.paged_in_bytes > 0);
    step_both(&pair, BATCH);
    CU_ASSERT(weight_difference(&pair) == 0);
    close_pair(&pair);
}

static void a_new_budget_may_cut_the_state_anew(void)
{
    struct ebb_options options = usual_options();
    options.tile_bytes = 0;
    struct pair pair = open_pair(options);
    struct ebb_forecast before = {sizeof before}, after = {sizeof after};
    ebb_trainer_forecast(pair.tight, &before);
    for (int round = 0; round < 3; round++) {
        struct ebb_batch batch = batch_of(BATCH);
        REQUIRE_OK(ebb_step(pair.roomy, &batch, NULL, &test_error));
        REQUIRE_OK(ebb_step(pair.tight, &batch, NULL, &test_error));
        REQUIRE_OK(ebb_set_budget(pair.tight, round % 2 ? before.budget_bytes : GIB, &test_error));
    }
    ebb_trainer_forecast(pair.tight, &after);
    CU_ASSERT(after.tile_bytes > before.tile_bytes && weight_difference(&pair) < 1e-4);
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
    CU_ASSERT(trainer->batch_is_pinned && fabsf(y[6] - 14) < 1e-4f && y[7] == 0);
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

static void a_saved_plan_is_held_for_the_whole_run(void)
{
    struct ebb_options options = usual_options();
    struct pair pair = open_pair(options);
    options.plan_path = test_path("step.plan");
    REQUIRE_OK(ebb_trainer_save_plan(pair.tight, options.plan_path, &test_error));
    ebb_trainer_destroy(pair.tight);
    options.no_paging = true;
    CHECK_FAILS(ebb_trainer_create(pair.model, &options, &pair.tight, &test_error), EBB_INVALID,
                "--no-paging forbids");
    options.no_paging = false;
    REQUIRE_OK(ebb_trainer_create(pair.model, &options, &pair.tight, &test_error));
    CU_ASSERT(remove(options.plan_path) == 0);
    step_both(&pair, BATCH);
    CHECK_FAILS(ebb_set_budget(pair.tight, GIB, &test_error), EBB_INVALID, "saved plan");
    REQUIRE_OK(trainer_deactivate(pair.tight, &test_error));
    trainer_drop_programs(pair.tight);
    step_both(&pair, BATCH);
    CU_ASSERT(weight_difference(&pair) == 0);
    close_pair(&pair);
}

static void count_replans(void *context, const char *message)
{
    *(int *)context += strstr(message, "planning again") != NULL;
}

/* The measurements are made up, as a minute of steps on a card that has become slow. */
static void drifting_storage_is_planned_for(void)
{
    int replans = 0;
    struct ebb_options options = usual_options();
    options.notify = count_replans;
    options.notify_context = &replans;
    struct pair pair = open_pair(options);
    step_both(&pair, BATCH);
    const struct usage planned = pair.tight->usage;
    double steps = 1e7, tasks = steps * (planned.first_runs + planned.replays);
    double storage = steps * (planned.reading + planned.writing);
    pair.tight->drift = (struct drift){(uint64_t)steps, tasks, tasks, 1.2 * storage};
    step_both(&pair, BATCH);
    CU_ASSERT(replans == 0);
    double seconds = pair.tight->forecast.step_seconds;
    pair.tight->drift = (struct drift){(uint64_t)steps, tasks, tasks, 50 * storage};
    step_both(&pair, BATCH);
    CU_ASSERT(replans == 1 && pair.tight->forecast.step_seconds > 2 * seconds);
    CU_ASSERT(weight_difference(&pair) == 0);
    close_pair(&pair);
}

static void bad_options_are_refused(void)
{
    ebb_model *model = build_model();
    ebb_trainer *trainer;
    struct ebb_options options = usual_options();
    REQUIRE_OK(ebb_least_budget(model, &options, &options.budget_bytes, &test_error));
    char advice[32];
    snprintf(advice, sizeof advice, "--budget %dM", (int)(options.budget_bytes / MIB));
    options.budget_bytes -= MIB;
    CHECK_FAILS(ebb_trainer_create(model, &options, &trainer, &test_error), EBB_NO_PLAN, advice);
    options = usual_options();
    options.learning_rate = NAN;
    CHECK_FAILS(ebb_trainer_create(model, &options, &trainer, &test_error), EBB_INVALID,
                "learning rate");
    options = usual_options();
    options.numa = "63";
    CHECK_FAILS(ebb_trainer_create(model, &options, &trainer, &test_error), EBB_INVALID, "--numa");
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
          TEST(the_budget_changes_in_mid_run), TEST(a_new_budget_may_cut_the_state_anew),
          TEST(drifting_storage_is_planned_for), TEST(a_pinned_batch_is_filled_with_repeats),
          TEST(the_least_budget_without_paging_covers_every_step),
          TEST(a_saved_plan_is_held_for_the_whole_run), TEST(bad_options_are_refused),
          TEST(a_profile_is_measured_once_and_guarded))
