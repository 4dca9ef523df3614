/* Padding changes no result: neither by where it lies, nor by whether a batch is shortened. */
#include "base/sizes.h"
#include "model/build.h"
#include "model/handle.h"
#include "runtime/train/trainer.h"
#include "tests/io/data_files.h"

#include <math.h>

enum { SAMPLES = 2, LENGTH = 16, VOCABULARY = 12, WIDTH = 4 };

static void add_input(struct model *model, const char *name)
{
    static const struct open_dims open = {{"batch", "length"}};
    REQUIRE_OK(
        model_add_input(model, name, DTYPE_I64, &SHAPE(OPEN_DIM, OPEN_DIM), &open, &test_error));
}

static void add_weight(struct model *model, const char *name, struct shape shape)
{
    REQUIRE_OK(model_add_weight(model, name, &shape, (struct payload){PAYLOAD_UNIFORM, .spread = 1},
                                &test_error));
}

static void add_number(struct model *model, const char *name, float number)
{
    REQUIRE_OK(
        model_add_constant(model, name, DTYPE_F32, &(struct shape){0}, &number, &test_error));
}

static void add_integer(struct model *model, const char *name, int rank, int64_t number)
{
    REQUIRE_OK(model_add_constant(model, name, DTYPE_I64, &(struct shape){rank, {rank}}, &number,
                                  &test_error));
}

/* Each of `nodes` is like "OUTPUT Type INPUT,INPUT attributes;". */
static void add_nodes(struct model *model, const char *nodes)
{
    char *rest = region_string(&model->region, nodes);
    for (char *node; (node = strsep(&rest, ";")) && *node;) {
        const char *output = strsep(&node, " "), *type = strsep(&node, " "),
                   *inputs = strsep(&node, " ");
        REQUIRE_OK(model_add_node(model, type, inputs, output, node, &test_error));
    }
}

/* `nodes` make `features` from the embedded tokens `h`, and the mask as a `column` or a `row`. */
static ebb_model *build(const char *nodes)
{
    ebb_model *handle;
    REQUIRE_OK(ebb_model_create(&handle, &test_error));
    struct model *model = &handle->model;
    add_input(model, "input_ids");
    add_input(model, "attention_mask");
    if (strstr(nodes, "position_ids"))
        add_input(model, "position_ids");
    add_weight(model, "words", SHAPE(VOCABULARY, WIDTH));
    add_weight(model, "places", SHAPE(LENGTH, WIDTH));
    add_weight(model, "kernel", SHAPE(WIDTH, WIDTH, 3));
    add_weight(model, "head", SHAPE(WIDTH, VOCABULARY));
    add_number(model, "one", 1);
    add_number(model, "low", -10000);
    add_number(model, "mild", -2);
    add_integer(model, "first", 0, 0);
    add_integer(model, "last", 0, -1);
    add_integer(model, "along", 0, 1);
    add_integer(model, "axis0", 1, 0);
    add_integer(model, "axis1", 1, 1);
    add_integer(model, "axis2", 1, 2);
    add_nodes(model, "h Gather words,input_ids;mask Cast attention_mask to=1;"
                     "column Unsqueeze mask,axis2;row Unsqueeze mask,axis1;kept Mul h,column;"
                     "keys Transpose h perm=[0,2,1];scores MatMul h,keys;hidden Sub one,row;"
                     "length Shape input_ids start=1;");
    add_nodes(model, nodes);
    add_nodes(model, "y MatMul features,head;");
    REQUIRE_OK(model_add_output(model, "y", &test_error));
    return handle;
}

/* Sample 0 has five tokens and sample 1 has three. They start at `starts`. */
static void write_tokens(const int starts[SAMPLES])
{
    int64_t ids[SAMPLES][LENGTH] = {0}, mask[SAMPLES][LENGTH] = {0};
    for (int sample = 0; sample < SAMPLES; sample++) {
        for (int i = 0; i < 5 - 2 * sample; i++) {
            ids[sample][starts[sample] + i] = 1 + sample + 2 * i;
            mask[sample][starts[sample] + i] = 1;
        }
    }
    write_npy("data/input_ids.npy", "<i8", "2, 16", ids, sizeof ids);
    write_npy("data/attention_mask.npy", "<i8", "2, 16", mask, sizeof mask);
}

static ebb_data *open_batch(ebb_model *model, struct ebb_data_options options,
                            struct ebb_batch *batch)
{
    ebb_data *data;
    options.size = sizeof options;
    options.no_shuffle = true;
    *batch = (struct ebb_batch){sizeof *batch};
    REQUIRE_OK(ebb_data_open(model, test_path("data"), &options, &data, &test_error));
    REQUIRE_OK(ebb_data_batch(data, 0, 0, SAMPLES, batch, &test_error));
    return data;
}

struct score {
    double loss;
    uint64_t labels;
    int64_t cut_length;
};

static struct score score_of(const char *nodes, enum ebb_loss loss, bool no_buckets)
{
    ebb_model *model = build(nodes);
    struct ebb_batch batch;
    ebb_data *data = open_batch(model, (struct ebb_data_options){.loss = loss}, &batch);
    struct ebb_options options = ebb_default_options();
    struct ebb_report report = {sizeof report};
    ebb_trainer *trainer;
    options.batch = SAMPLES;
    options.threads = 1;
    options.loss = loss;
    options.no_buckets = no_buckets;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    REQUIRE_OK(ebb_evaluate(trainer, &batch, &report, &test_error));
    struct score score = {report.loss, report.labels, trainer->engine.active->request.cut.length};
    ebb_trainer_destroy(trainer);
    ebb_data_close(data);
    ebb_model_close(model);
    return score;
}

#define ATTENDING(penalty)                                                                         \
    "bias Mul hidden," penalty                                                                     \
    ";masked Add scores,bias;weights Softmax masked;mixed MatMul weights,h;"

static void only_a_model_that_ignores_its_padding_is_shortened(void)
{
    static const struct {
        bool is_shortened;
        const char *nodes;
    } models[] = {
        {true, "features Gather h,first axis=1;"},
        {true, "sum ReduceSum kept,axis1 keepdims=0;n ReduceSum mask,axis1;features Div sum,n;"},
        {true, ATTENDING("low") "features Gather mixed,first axis=1;"},
        {true, "sums CumSum h,along;features Gather sums,first axis=1;"},
        {false, "features ReduceMean kept axes=[1] keepdims=0;"},
        {false, "features ReduceSum h,axis1 keepdims=0;"},
        {false, "features Gather h,last axis=1;"},
        {false, "sum ReduceSum kept,axis1 keepdims=0;n Cast length to=1;features Div sum,n;"},
        {false, ATTENDING("mild") "features Gather mixed,first axis=1;"},
        {false, ATTENDING("low") "features ReduceMax mixed axes=[1] keepdims=0;"},
        {false, "sums CumSum h,along reverse=1;features Gather sums,first axis=1;"},
        {false, "c Conv keys,kernel pads=[1,1];m Mul c,row;features ReduceSum m,axis2 keepdims=0;"},
    };
    write_tokens((int[]){0, 0});
    write_npy("data/labels.npy", "<i8", "2,", ELEMENTS(int64_t, 3, 7));
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        struct score got = score_of(models[i].nodes, EBB_LOSS_CROSS_ENTROPY, false);
        struct score wanted = score_of(models[i].nodes, EBB_LOSS_CROSS_ENTROPY, true);
        CHECK(fabs(got.loss - wanted.loss) < 1e-5 &&
                  got.cut_length == (models[i].is_shortened ? 8 : 0),
              "%s: %g at length %d, and %g", models[i].nodes, got.loss, (int)got.cut_length,
              wanted.loss);
    }
    REQUIRE(!remove(test_path("data/labels.npy")));
}

#define POSITIONS_GIVEN "p Gather places,position_ids;features Add h,p;"
#define POSITIONS_INSIDE "p Slice places,axis0,length;features Add h,p;"

static void a_language_model_scores_left_padding_as_right_padding(void)
{
    static const char *const models[] = {POSITIONS_GIVEN, POSITIONS_INSIDE};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        write_tokens((int[]){0, 0});
        struct score right = score_of(models[i], EBB_LOSS_CAUSAL_LM, true);
        write_tokens((int[]){11, 4});
        struct score left = score_of(models[i], EBB_LOSS_CAUSAL_LM, true);
        CHECK(left.loss == right.loss && left.labels == 6 && right.labels == 6,
              "%g of %d labels, and %g", left.loss, (int)left.labels, right.loss);
    }
}

static void supplied_positions_count_the_tokens(void)
{
    write_tokens((int[]){11, 4});
    ebb_model *model = build(POSITIONS_GIVEN);
    struct ebb_batch batch;
    ebb_data *data = open_batch(model, (struct ebb_data_options){.unlabelled = true}, &batch);
    int64_t positions[SAMPLES * LENGTH], counted[] = {0, 1, 2, 3, 4};
    for (size_t i = 0; i < COUNT_OF(positions); i += 3)
        REQUIRE_OK(batch.read(batch.context, 2, i, MIN(3, COUNT_OF(positions) - i), positions + i,
                              &test_error));
    CU_ASSERT(!memcmp(positions + 11, counted, sizeof counted));
    CU_ASSERT(!memcmp(positions + LENGTH + 4, counted, 3 * sizeof *counted));
    ebb_data_close(data);
    ebb_model_close(model);
}

TEST_MAIN(TEST(only_a_model_that_ignores_its_padding_is_shortened),
          TEST(a_language_model_scores_left_padding_as_right_padding),
          TEST(supplied_positions_count_the_tokens))
