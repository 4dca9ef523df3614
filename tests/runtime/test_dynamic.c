/* Models whose path depends on the data, through the library. PyTorch's runs are in tests/tools. */
#include "base/random.h"
#include "base/sizes.h"
#include "model/handle.h"
#include "tests/support/test.h"

#include <ebbtrain/ebbtrain.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 80, SIDE = 8, CLASSES = 10, MOST_BLOCKS = 64, EXPERTS = 12 };

/* ---- Helpers ---- */

static void add_node(ebb_model *model, const char *op_type, const char *inputs, const char *outputs,
                     const char *attributes)
{
    REQUIRE_OK(ebb_model_add_node(model, op_type, inputs, outputs, attributes, &test_error));
}

static void add_matrix(ebb_model *model, const char *name, int64_t rows, int64_t columns)
{
    REQUIRE_OK(
        ebb_model_add_weight(model, name, 2, (int64_t[]){rows, columns}, 0, 0.15f, &test_error));
}

static void add_integer(ebb_model *model, const char *name, int64_t value)
{
    REQUIRE_OK(ebb_model_add_constant(model, name, EBB_INTEGER, 0, NULL, &value, &test_error));
}

static ebb_model *model_with_input(int64_t width)
{
    ebb_model *model;
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 1, &width, &test_error));
    return model;
}

static struct ebb_options small_options(size_t batch)
{
    struct ebb_options options = ebb_default_options();
    options.budget_bytes = 64 * MIB;
    options.threads = 1;
    options.batch = batch;
    options.tile_bytes = 64 * KIB;
    options.optimizer = EBB_ADAMW;
    options.max_writes_bytes = EBB_UNLIMITED;
    return options;
}

static ebb_trainer *trainer_of(const ebb_model *model, struct ebb_options options)
{
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    return trainer;
}

static struct ebb_options above_least(const ebb_model *model, struct ebb_options options,
                                      uint64_t bytes)
{
    REQUIRE_OK(ebb_least_budget(model, &options, &options.budget_bytes, &test_error));
    options.budget_bytes += bytes;
    return options;
}

static float *random_floats(uint64_t key, size_t count)
{
    float *values = malloc(count * sizeof *values);
    REQUIRE(values);
    for (size_t i = 0; i < count; i++)
        values[i] = random_normal(key, i);
    return values;
}

static double weight_difference(const ebb_model *model, ebb_trainer *a, ebb_trainer *b)
{
    double largest = 0;
    struct ebb_tensor_info info = {sizeof info};
    for (size_t i = 0; ebb_model_weight(model, i, &info); i++) {
        size_t count = info.role == EBB_ROLE_TRAINED;
        for (int axis = 0; axis < info.rank; axis++)
            count *= (size_t)info.dims[axis];
        if (count == 0)
            continue;
        float *values = malloc(2 * count * sizeof *values);
        REQUIRE_OK(ebb_get_weight(a, info.name, 0, count, values, &test_error));
        REQUIRE_OK(ebb_get_weight(b, info.name, 0, count, values + count, &test_error));
        largest = fmax(largest, relative_difference(values, values + count, count));
        free(values);
    }
    return largest;
}

/* ---- Loops ---- */

/* state = dropout(tanh(state W)), as often as the input `trips` says, or three times if `is_fixed`.
 */
static ebb_model *looping_model(bool is_fixed, float dropped)
{
    ebb_model *model = model_with_input(WIDTH);
    REQUIRE_OK(ebb_model_add_input(model, "trips", EBB_INTEGER, 0, NULL, &test_error));
    REQUIRE_OK(ebb_model_add_constant(model, "ratio", EBB_FLOAT, 0, NULL, &dropped, &test_error));
    REQUIRE_OK(ebb_model_add_constant(model, "on", EBB_BOOL, 0, NULL, &(bool){true}, &test_error));
    add_matrix(model, "w", WIDTH, WIDTH);
    add_matrix(model, "head", WIDTH, WIDTH);
    add_integer(model, "three", 3);
    add_node(model, "ReduceMax", "trips", "most", "keepdims=0");
    REQUIRE_OK(ebb_model_open_body(model, "cell", "i,goes,state", &test_error));
    add_node(model, "MatMul", "state,w", "sums", NULL);
    add_node(model, "Tanh", "sums", "bent", NULL);
    add_node(model, "Dropout", "bent,ratio,on", "next", NULL);
    REQUIRE_OK(ebb_model_close_body(model, "goes,next", &test_error));
    add_node(model, "Loop", is_fixed ? "three,,x" : "most,,x", "last", "body=cell");
    add_node(model, "MatMul", "last,head", "y", NULL);
    REQUIRE_OK(ebb_model_add_output(model, "y", &test_error));
    return model;
}

enum { ROWS = 256 };

static ebb_status step_loop(ebb_trainer *trainer, size_t samples, int64_t trips,
                            struct ebb_report *report)
{
    float *x = random_floats(1, samples * WIDTH), *targets = random_floats(2, samples * WIDTH);
    int64_t counts[ROWS] = {trips};
    struct ebb_batch batch = {sizeof batch, samples, (const void *[]){x, counts}, targets};
    ebb_status status = ebb_step(trainer, &batch, report, &test_error);
    free(x);
    free(targets);
    return status;
}

static struct ebb_options loop_options(size_t batch)
{
    struct ebb_options options = small_options(batch);
    options.loss = EBB_LOSS_MSE;
    return options;
}

static void a_loop_trains_as_its_unrolled_self(void)
{
    ebb_model *fixed = looping_model(true, 0), *open = looping_model(false, 0);
    struct ebb_options options = loop_options(4);
    options.optimizer = EBB_SGD;
    options.learning_rate = 0.5;
    options.clip_norm = 0.05;
    ebb_trainer *unrolled = trainer_of(fixed, options), *walked = trainer_of(open, options);
    CHECK(ebb_trainer_path(unrolled, NULL, 0) == 0, "a fixed loop leaves the model static");
    CHECK(ebb_trainer_path(walked, NULL, 0) == 2, "the cell and the head are a block each");
    for (size_t samples = 4; samples > 1; samples--) {
        REQUIRE_OK(step_loop(unrolled, samples, 3, NULL));
        REQUIRE_OK(step_loop(walked, samples, 3, NULL));
    }
    CHECK(weight_difference(open, unrolled, walked) < 1e-5, "the weights differ");
    ebb_trainer_destroy(unrolled);
    ebb_trainer_destroy(walked);
    ebb_model_close(fixed);
    ebb_model_close(open);
}

static void a_loop_past_its_bound_names_the_node_and_changes_nothing(void)
{
    ebb_model *model = looping_model(false, 0.1f);
    struct ebb_options options = loop_options(2);
    options.max_trips = 5;
    ebb_trainer *disturbed = trainer_of(model, options), *calm = trainer_of(model, options);
    CHECK_FAILS(step_loop(disturbed, 2, 6, NULL), EBB_INVALID,
                "node 'last' (Loop): it has made 5 trips");
    ebb_cancel(disturbed);
    CHECK_FAILS(step_loop(disturbed, 2, 5, NULL), EBB_CANCELLED, "cancelled");
    REQUIRE_OK(step_loop(disturbed, 2, 5, NULL));
    REQUIRE_OK(step_loop(calm, 2, 5, NULL));
    CHECK(weight_difference(model, disturbed, calm) == 0, "the failed steps left a trace");
    ebb_trainer_destroy(disturbed);
    ebb_trainer_destroy(calm);
    ebb_model_close(model);
}

static void a_long_path_spills_and_gives_the_same_bits(void)
{
    ebb_model *model = looping_model(false, 0.1f);
    struct ebb_options options = loop_options(ROWS);
    options.max_trips = 16;
    ebb_trainer *roomy = trainer_of(model, options),
                *tight = trainer_of(model, above_least(model, options, 0));
    struct ebb_report plain = {sizeof plain}, spilled = {sizeof spilled};
    for (int64_t trips = 16; trips >= 0; trips -= 8) {
        REQUIRE_OK(step_loop(roomy, ROWS, trips, &plain));
        REQUIRE_OK(step_loop(tight, ROWS, trips, &spilled));
        CHECK(plain.loss == spilled.loss && plain.paged_out_bytes == 0, "the losses differ");
        CHECK(trips < 16 || spilled.paged_out_bytes > MIB, "the tape did not spill");
    }
    CHECK(weight_difference(model, roomy, tight) == 0, "the weights differ");
    ebb_trainer_destroy(roomy);
    ebb_trainer_destroy(tight);
    ebb_model_close(model);
}

static void a_callers_loss_trains_alike_and_outlasts_its_batch(void)
{
    ebb_model *model;
    REQUIRE_OK(ebb_model_open("zoo:looprnn,size=8,width=16", &model, &test_error));
    ebb_trainer *own = trainer_of(model, loop_options(1)),
                *plain = trainer_of(model, loop_options(1));
    for (uint64_t step = 0; step < 3; step++) {
        float *x = random_floats(step, (size_t)SIDE * SIDE), targets[CLASSES] = {1}, y[CLASSES];
        struct ebb_batch batch = {sizeof batch, 1, (const void *[]){x}, targets};
        REQUIRE_OK(ebb_step(plain, &batch, NULL, &test_error));
        REQUIRE_OK(ebb_forward(own, &batch, y, &test_error)); /* abandoned by the next */
        REQUIRE_OK(ebb_forward(own, &batch, y, &test_error));
        memset(x, 0, sizeof(float[SIDE][SIDE]));
        for (int i = 0; i < CLASSES; i++)
            y[i] = 2 * (y[i] - targets[i]) / CLASSES;
        REQUIRE_OK(ebb_backward(own, y, NULL, &test_error));
        free(x);
    }
    CHECK(weight_difference(model, own, plain) < 1e-4, "the weights differ");
    ebb_trainer_destroy(own);
    ebb_trainer_destroy(plain);
    ebb_model_close(model);
}

/* The running sums of a sample's positive features, from the last one back. */
static void a_scan_may_decide_and_stacks_its_outputs(void)
{
    ebb_model *model;
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 1, (int64_t[]){4}, &test_error));
    REQUIRE_OK(ebb_model_add_constant(model, "zero", EBB_FLOAT, 1, (int64_t[]){1}, &(float){0},
                                      &test_error));
    REQUIRE_OK(ebb_model_open_body(model, "step", "sum,item", &test_error));
    add_node(model, "Greater", "item,zero", "is_positive", NULL);
    REQUIRE_OK(ebb_model_open_body(model, "adds", "", &test_error));
    add_node(model, "Add", "sum,item", "more", NULL);
    REQUIRE_OK(ebb_model_close_body(model, "more", &test_error));
    REQUIRE_OK(ebb_model_open_body(model, "keeps", "", &test_error));
    CHECK_FAILS(ebb_model_add_node(model, "Neg", "more", "z", NULL, &test_error), EBB_INVALID,
                "belongs to the subgraph 'adds'");
    REQUIRE_OK(ebb_model_close_body(model, "sum", &test_error));
    add_node(model, "If", "is_positive", "next", "then_branch=adds else_branch=keeps");
    REQUIRE_OK(ebb_model_close_body(model, "next,next", &test_error));
    add_node(model, "Scan", "zero,x", "total,sums",
             "body=step num_scan_inputs=1 scan_input_axes=[1] scan_input_directions=[1] "
             "scan_output_axes=[1]");
    REQUIRE_OK(ebb_model_add_output(model, "sums", &test_error));

    struct ebb_options options = small_options(1);
    options.inference_only = true;
    ebb_trainer *trainer = trainer_of(model, options);
    float x[] = {1, -2, 4, 8, -1, 2, -4, -8}, got[8], wanted[] = {8, 12, 12, 13, 0, 0, 2, 2};
    struct ebb_batch batch = {sizeof batch, 2, (const void *[]){x}};
    REQUIRE_OK(ebb_predict(trainer, &batch, got, &test_error));
    CHECK(relative_difference(got, wanted, COUNT_OF(got)) == 0, "the sums are wrong");
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
}

/* Doubles x, at most int(x) times and until it passes 20, and adds up all its stages. */
static ebb_model *doubling_model(void)
{
    ebb_model *model = model_with_input(1);
    REQUIRE_OK(ebb_model_add_constant(model, "top", EBB_FLOAT, 0, NULL, &(float){20}, &test_error));
    REQUIRE_OK(ebb_model_add_constant(model, "trip_axis", EBB_INTEGER, 1, (int64_t[]){1},
                                      &(int64_t){0}, &test_error));
    add_node(model, "ReduceMax", "x", "most", "keepdims=0");
    REQUIRE_OK(ebb_model_open_body(model, "doubles", "i,goes,state", &test_error));
    add_node(model, "Add", "state,state", "next", NULL);
    add_node(model, "ReduceMax", "next", "largest", "keepdims=0");
    add_node(model, "Less", "largest,top", "goes_on", NULL);
    REQUIRE_OK(ebb_model_close_body(model, "goes_on,next,next", &test_error));
    add_node(model, "Loop", "most,,x", "last,stages", "body=doubles");
    add_node(model, "ReduceSum", "stages,trip_axis", "sum", "keepdims=0");
    add_node(model, "Add", "sum,x", "y", NULL);
    REQUIRE_OK(ebb_model_add_output(model, "y", &test_error));

    /* A file declares the shape of a stage, and names its first axis as it does the input's. */
    static struct open_dims open_dims = {.names = {"batch"}};
    struct model_tensor *x = model_find(&model->model, "x");
    struct model_tensor *stage = model_find(&model->model, "next");
    stage->shape = x->shape;
    stage->open_dims = x->open_dims = &open_dims;
    return model;
}

static void a_loop_ends_by_its_count_or_by_its_body(void)
{
    ebb_model *model = doubling_model();
    struct ebb_options options = small_options(1);
    options.inference_only = true;
    ebb_trainer *trainer = trainer_of(model, options);
    float x[] = {0.5f, 2.5f, 6}, got[3], wanted[] = {0.5f, 2.5f + 5 + 10, 6 + 12 + 24};
    struct ebb_batch batch = {sizeof batch, COUNT_OF(x), (const void *[]){x}};
    REQUIRE_OK(ebb_predict(trainer, &batch, got, &test_error));
    for (size_t i = 0; i < COUNT_OF(x); i++)
        CHECK(got[i] == wanted[i], "%g gives %g, not %g", x[i], got[i], wanted[i]);
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
}

/* ---- Experts and the pilot ---- */

/* The largest of a sample's features picks one of the experts, of 432 KiB each with Adam's state.
 */
static ebb_model *routed_model(void)
{
    ebb_model *model = model_with_input(EXPERTS);
    add_matrix(model, "stem", EXPERTS, 192);
    add_node(model, "MatMul", "x,stem", "hidden", NULL);
    add_node(model, "ArgMax", "x", "choice", "axis=1");
    char previous[16] = "hidden";
    for (int i = 0; i < EXPERTS; i++) {
        char name[7][16], text[96];
        for (int k = 0; k < 7; k++)
            snprintf(name[k], sizeof name[k], "%c%d", "wncetoy"[k], i);
        add_matrix(model, name[0], 192, 192);
        add_integer(model, name[1], i);
        snprintf(text, sizeof text, "choice,%s", name[1]);
        add_node(model, "Equal", text, name[2], NULL);
        REQUIRE_OK(ebb_model_open_body(model, name[4], "", &test_error));
        snprintf(text, sizeof text, "hidden,%s", name[0]);
        add_node(model, "MatMul", text, name[3], NULL);
        REQUIRE_OK(ebb_model_close_body(model, name[3], &test_error));
        REQUIRE_OK(ebb_model_open_body(model, name[5], "", &test_error));
        REQUIRE_OK(ebb_model_close_body(model, previous, &test_error));
        snprintf(text, sizeof text, "then_branch=%s else_branch=%s", name[4], name[5]);
        add_node(model, "If", name[2], name[6], text);
        snprintf(previous, sizeof previous, "%s", name[6]);
    }
    REQUIRE_OK(ebb_model_add_output(model, previous, &test_error));
    return model;
}

static struct ebb_report run_routed(ebb_trainer *trainer, uint64_t step, bool trains)
{
    float x[EXPERTS] = {0};
    x[random_bits(7, step) % EXPERTS] = 1;
    struct ebb_batch batch = {sizeof batch, 1, (const void *[]){x},
                              &(int64_t){(int64_t)step % 128}};
    struct ebb_report report = {sizeof report};
    REQUIRE_OK((trains ? ebb_step : ebb_evaluate)(trainer, &batch, &report, &test_error));
    return report;
}

static struct ebb_options paging_options(const ebb_model *model)
{
    return above_least(model, small_options(1), 2 * MIB);
}

static void a_pilot_that_is_always_wrong_changes_no_bit(void)
{
    ebb_model *model = routed_model();
    ebb_trainer *roomy = trainer_of(model, small_options(1));
    ebb_trainer *misled = trainer_of(model, paging_options(model)),
                *told = trainer_of(model, paging_options(model));
    uint64_t misled_bytes = 0, told_bytes = 0;
    for (uint64_t step = 0; step < 30; step++) {
        uint8_t path[MOST_BLOCKS];
        double loss = run_routed(roomy, step, true).loss;
        size_t count = ebb_trainer_path(roomy, path, sizeof path);
        REQUIRE(count == 1 + EXPERTS && path[1 + random_bits(7, step) % EXPERTS]);
        ebb_trainer_foretell(told, path, count);
        told_bytes += run_routed(told, step, true).wasted_read_bytes;
        for (size_t i = 0; i < count; i++)
            path[i] = !path[i];
        ebb_trainer_foretell(misled, path, count);
        struct ebb_report report = run_routed(misled, step, true);
        misled_bytes += report.wasted_read_bytes;
        CHECK(report.loss == loss, "the loss of step %d differs", (int)step);
    }
    CHECK(misled_bytes > MIB && told_bytes == 0, "%s and %s were wasted",
          format_bytes(misled_bytes).text, format_bytes(told_bytes).text);
    CHECK(weight_difference(model, roomy, misled) == 0, "the weights differ");
    ebb_trainer_destroy(roomy);
    ebb_trainer_destroy(misled);
    ebb_trainer_destroy(told);
    ebb_model_close(model);
}

static ebb_trainer *copy_through_checkpoint(const ebb_model *model, ebb_trainer *trainer,
                                            struct ebb_options options)
{
    ebb_checkpoint *checkpoint;
    ebb_trainer *copy = trainer_of(model, options);
    REQUIRE_OK(ebb_checkpoint_save(trainer, test_path("checkpoint"), NULL, &test_error));
    REQUIRE_OK(ebb_checkpoint_open(test_path("checkpoint"), &checkpoint, &test_error));
    REQUIRE_OK(ebb_checkpoint_restore(copy, checkpoint, &test_error));
    ebb_checkpoint_close(checkpoint);
    return copy;
}

static void the_pilot_earns_its_trust_and_keeps_it_in_a_checkpoint(void)
{
    enum { STEPS = 1200 };
    ebb_model *model = routed_model();
    ebb_trainer *trainer = trainer_of(model, paging_options(model));
    CHECK(!run_routed(trainer, 0, false).pilot_is_trusted, "it is trusted before it has learned");
    for (uint64_t step = 1; step < STEPS; step++)
        run_routed(trainer, step, false);
    ebb_trainer *copy = copy_through_checkpoint(model, trainer, paging_options(model));
    for (uint64_t step = STEPS; step < STEPS + 20; step++) {
        struct ebb_report report = run_routed(copy, step, false);
        CHECK(report.pilot_is_trusted && report.wasted_read_bytes == 0, "step %d was mispredicted",
              (int)step);
    }
    ebb_trainer_destroy(trainer);
    ebb_trainer_destroy(copy);
    ebb_model_close(model);
}

static void the_pilot_steps_aside_where_the_table_is_as_good(void)
{
    ebb_model *model = routed_model();
    ebb_trainer *trainer = trainer_of(model, paging_options(model));
    for (int step = 0; step < 200; step++) {
        struct ebb_report report = run_routed(trainer, 0, false);
        CHECK(report.pilot_seconds > 0 && !report.pilot_is_trusted, "it is trusted at step %d",
              step);
    }
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
}

/* Adam's count is each expert's own, and the checkpoint falls between two batches of an update. */
static void a_checkpoint_and_another_budget_change_no_bit(void)
{
    ebb_model *model = routed_model();
    struct ebb_options options = small_options(1);
    options.accumulate = 2;
    ebb_trainer *steady = trainer_of(model, options), *copy = NULL;
    for (uint64_t step = 0; step < 20; step++) {
        if (step == 7)
            copy = copy_through_checkpoint(model, steady, above_least(model, options, 2 * MIB));
        if (step == 13)
            REQUIRE_OK(
                ebb_set_budget(copy, above_least(model, options, MIB).budget_bytes, &test_error));
        run_routed(steady, step, true);
        if (copy)
            run_routed(copy, step, true);
    }
    CHECK(weight_difference(model, steady, copy) == 0, "the weights differ");
    ebb_trainer_destroy(steady);
    ebb_trainer_destroy(copy);
    ebb_model_close(model);
}

static void a_condition_for_each_sample_asks_for_batch_1(void)
{
    ebb_model *model = routed_model();
    ebb_trainer *trainer;
    struct ebb_options options = small_options(3);
    CHECK_FAILS(ebb_trainer_create(model, &options, &trainer, &test_error), EBB_INVALID,
                "node 'y0' (If): 'c0' must be one bool");
    struct ebb_forecast forecast = {sizeof forecast};
    trainer = trainer_of(model, small_options(0));
    ebb_trainer_forecast(trainer, &forecast);
    CHECK(forecast.batch == 1, "the default batch is %zu", forecast.batch);
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
}

TEST_MAIN(TEST(a_loop_trains_as_its_unrolled_self),
          TEST(a_loop_past_its_bound_names_the_node_and_changes_nothing),
          TEST(a_long_path_spills_and_gives_the_same_bits),
          TEST(a_callers_loss_trains_alike_and_outlasts_its_batch),
          TEST(a_loop_ends_by_its_count_or_by_its_body),
          TEST(a_scan_may_decide_and_stacks_its_outputs),
          TEST(a_pilot_that_is_always_wrong_changes_no_bit),
          TEST(the_pilot_earns_its_trust_and_keeps_it_in_a_checkpoint),
          TEST(the_pilot_steps_aside_where_the_table_is_as_good),
          TEST(a_checkpoint_and_another_budget_change_no_bit),
          TEST(a_condition_for_each_sample_asks_for_batch_1))
