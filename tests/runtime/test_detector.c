/* Detectors as models: built on a backbone, recognised in an export, trained, saved and changed. */
#include "base/random.h"
#include "base/sizes.h"
#include "model/detection/backbone.h"
#include "model/detection/detector.h"
#include "model/handle.h"
#include "tests/ops/model_text.h"
#include "tests/runtime/pair.h"

#include <math.h>
#include <stdio.h>

enum { PHOTOS = 4, WIDE = 96, HIGH = 64, ROWS = 2, POINTS = 96 + 24 + 6, MOST_CLASSES = 5 };

static float photos[PHOTOS][3][HIGH][WIDE], labels[PHOTOS][ROWS][5];
static float output[PHOTOS * (4 + MOST_CLASSES) * POINTS];

/* A bright block in the channel of its class. The last photo has none. */
static struct ebb_batch blocks(void)
{
    static const float boxes[PHOTOS][5] = {
        {0, 8, 12, 40, 36}, {1, 50, 6, 90, 58}, {1, 20, 30, 44, 60}, {-1}};
    static const void *const inputs[] = {photos};
    for (int n = 0; n < PHOTOS; n++) {
        const float *box = memcpy(labels[n][0], boxes[n], sizeof boxes[n]);
        labels[n][1][0] = -1;
        for (int i = 0; i < 3 * HIGH * WIDE; i++) {
            int channel = i / (HIGH * WIDE), y = i / WIDE % HIGH, x = i % WIDE;
            bool is_lit = channel == (int)box[0] && x >= (int)box[1] && y >= (int)box[2] &&
                          x < (int)box[3] && y < (int)box[4];
            photos[n][channel][y][x] = is_lit ? 1 : 0.2f * random_uniform((uint64_t)n, (uint64_t)i);
        }
    }
    return (struct ebb_batch){sizeof(struct ebb_batch), PHOTOS, inputs, labels};
}

static ebb_model *model_of(const char *text)
{
    ebb_model *handle;
    REQUIRE_OK(ebb_model_create(&handle, &test_error));
    handle->model = model_from_text(text);
    handle->model.source = "the model";
    handle->model.most_boxes = ROWS;
    return handle;
}

#define HALVING " pads=[1,1,1,1] strides=[2,2];"

/* It has no stride of 32, and a residual block and a widening layer at 16. */
static const char classifier[] =
    "images input [1,3,32,32]; k1 weight [4,3,4,4]; k2 weight [8,4,3,3]; k3 weight [6,8,3,3];"
    "k4 weight [6,6,1,1]; k5 weight [24,6,1,1]; k6 weight [24,10];"
    "a Conv images k1 strides=[4,4]; b Relu a; c Conv b k2" HALVING "d Relu c; e Conv d k3" HALVING
    "f Conv e k4; g Add e f; h Conv g k5; i Relu h; j GlobalAveragePool i; k Reshape j [1,24];"
    "output0 MatMul k k6;";

static ebb_model *new_detector(int opset)
{
    ebb_model *model = model_of(classifier);
    model->model.opset = opset;
    REQUIRE_OK(
        model_add_detector(&model->model, &(struct detector_request){2, "96x64"}, &test_error));
    return model;
}

static struct ebb_options detecting(void)
{
    struct ebb_options options = usual_options();
    options.batch = PHOTOS;
    options.loss = EBB_LOSS_DETECTION;
    options.optimizer = EBB_ADAMW;
    options.momentum = 0;
    options.learning_rate = 4e-3;
    options.threads = 1;
    options.tile_bytes = 0;
    return options;
}

static ebb_trainer *trainer_of(const ebb_model *model, struct ebb_options options)
{
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    return trainer;
}

static double step(ebb_trainer *trainer)
{
    struct ebb_batch batch = blocks();
    struct ebb_report report = {sizeof report};
    REQUIRE_OK(ebb_step(trainer, &batch, &report, &test_error));
    return report.loss;
}

static void predict(ebb_trainer *trainer, float *numbers)
{
    struct ebb_batch batch = blocks();
    REQUIRE_OK(ebb_predict(trainer, &batch, numbers, &test_error));
}

static ebb_model *saved_and_opened(ebb_trainer *trainer)
{
    ebb_model *model;
    REQUIRE_OK(ebb_save(trainer, test_path("detector.onnx"), &test_error));
    REQUIRE_OK(ebb_model_open(test_path("detector.onnx"), &model, &test_error));
    model->model.most_boxes = ROWS;
    return model;
}

static void check_output(const ebb_model *model, int64_t classes, int64_t points)
{
    struct ebb_tensor_info info = {sizeof info};
    struct detector detector;
    REQUIRE(ebb_model_output(model, 0, &info) && model_find_detector(&model->model, &detector));
    CHECK(!strcmp(info.name, "output0") && detector.classes == classes &&
              info.dims[1] == 4 + classes && info.dims[2] == points,
          "%s is %d x %d", info.name, (int)info.dims[1], (int)info.dims[2]);
}

static void maps_are_found_by_their_strides(void)
{
    ebb_model *model = model_of(classifier);
    struct backbone backbone;
    uint64_t weights;
    REQUIRE_OK(backbone_find(&model->model, &backbone, &test_error));
    REQUIRE(backbone.deepest == 4 && !backbone.stages[1].tensor);
    CU_ASSERT_STRING_EQUAL(backbone.stages[2].tensor->name, "b");
    CU_ASSERT_STRING_EQUAL(backbone.stages[3].tensor->name, "d");
    CU_ASSERT_STRING_EQUAL(backbone.stages[4].tensor->name, "g");
    REQUIRE_OK(backbone_weights_after(&model->model, 3, &weights, &test_error));
    CU_ASSERT(weights == 6 * 8 * 9 + 6 * 6);
    ebb_model_close(model);
}

/* The best point of each photo with an object has its class, and its box within a few pixels. */
static void check_boxes(void)
{
    for (size_t n = 0; n < PHOTOS - 1; n++) {
        const float *own = output + n * 6 * POINTS, *truth = labels[n][0];
        const float *scores = own + (size_t)4 * POINTS;
        int best = 0;
        for (int i = 0; i < 2 * POINTS; i++)
            best = scores[i] > scores[best] ? i : best;
        const float wanted[] = {(truth[1] + truth[3]) / 2, (truth[2] + truth[4]) / 2,
                                truth[3] - truth[1], truth[4] - truth[2]};
        CU_ASSERT(best / POINTS == (int)truth[0]);
        for (int row = 0; row < 4; row++)
            CHECK(fabsf(own[row * POINTS + best % POINTS] - wanted[row]) < 6,
                  "photo %zu: %g, not %g", n, own[row * POINTS + best % POINTS], wanted[row]);
    }
}

static void learns_and_opens_again(void)
{
    static float again[COUNT_OF(output)];
    ebb_model *model = new_detector(17);
    check_output(model, 2, POINTS);
    ebb_trainer *trainer = trainer_of(model, detecting());
    for (int i = 0; i < 60; i++)
        step(trainer);
    predict(trainer, output);
    check_boxes();

    ebb_model *opened = saved_and_opened(trainer);
    CU_ASSERT_STRING_EQUAL(ebb_model_metadata(opened, "imgsz"), "[64, 96]");
    CU_ASSERT_STRING_EQUAL(ebb_model_metadata(opened, "names"), "{0: '0', 1: '1'}");
    ebb_trainer *other = trainer_of(opened, detecting());
    predict(other, again);
    CU_ASSERT(relative_difference(again, output, COUNT_OF(output)) < 1e-5);
    CU_ASSERT(fabs(step(other) / step(trainer) - 1) < 1e-4);
    ebb_trainer_destroy(other);

    REQUIRE_OK(ebb_model_new_head(opened, MOST_CLASSES, &test_error));
    check_output(opened, MOST_CLASSES, POINTS);
    other = trainer_of(opened, detecting());
    CU_ASSERT(isfinite(step(other)));
    predict(other, output);
    ebb_trainer_destroy(other);
    REQUIRE_OK(model_resize_detector(&opened->model, "32", &test_error));
    check_output(opened, MOST_CLASSES, 16 + 4 + 1);
    ebb_trainer_destroy(trainer);
    ebb_model_close(opened);
    ebb_model_close(model);
}

/* Lowering refuses an attribute or an input that the model's opset does not have. */
static void early_opsets_get_their_own_spelling(void)
{
    static const int opsets[] = {8, 9, 10, 12};
    for (size_t i = 0; i < COUNT_OF(opsets); i++) {
        ebb_model *model = new_detector(opsets[i]);
        int resizes = 0;
        FOR_EACH (node, &model->model.nodes)
            resizes += model_node_is(*node, opsets[i] < 10 ? "Upsample" : "Resize");
        ebb_trainer *trainer = trainer_of(model, detecting());
        double first = step(trainer);
        CHECK(resizes == 2 && step(trainer) < first, "opset %d", opsets[i]);
        predict(trainer, output);
        ebb_trainer_destroy(trainer);
        ebb_model_close(model);
    }
}

static void the_same_bits_at_any_budget(void)
{
    struct ebb_options options = detecting();
    options.tile_bytes = 16 * KIB;
    struct pair pair = {new_detector(17)};
    pair.roomy = trainer_of(pair.model, options);
    REQUIRE_OK(ebb_least_budget(pair.model, &options, &options.budget_bytes, &test_error));
    pair.tight = trainer_of(pair.model, options);
    struct ebb_forecast forecast = {sizeof forecast};
    ebb_trainer_forecast(pair.tight, &forecast);
    CU_ASSERT(forecast.paged_in_bytes + forecast.recomputed_tasks > 0); /* as the profile has it */
    for (int i = 0; i < 2; i++)
        CU_ASSERT(step(pair.roomy) == step(pair.tight));
    CU_ASSERT(weight_difference(&pair) == 0);
    close_pair(&pair);
}

/* ---- Exports at a batch of 1, with two levels, four bins and three classes ---- */

#define LEVELS                                                                                     \
    "x input [1,3,64,96]; k1 weight [4,3,16,16]; k2 weight [4,4,2,2]; wb weight [16,4,1,1];"       \
    "bb weight [16]; wc weight [3,4,1,1]; bc weight [3]; dfl weight [1,4,1,1];"                    \
    "p Conv x k1 strides=[16,16]; f Tanh p; g Conv f k2 strides=[2,2];"                            \
    "b1 Conv f wb bb; c1 Conv f wc bc; b2 Conv g wb bb; c2 Conv g wc bc;"
#define APART                                                                                      \
    "r1 Reshape b1 [1,16,-1]; r2 Reshape b2 [1,16,-1]; bins Concat r1 r2 axis=-1;"                 \
    "s1 Reshape c1 [1,3,-1]; s2 Reshape c2 [1,3,-1]; logits Concat s1 s2 axis=-1;"
#define JOINED                                                                                     \
    "j1 Concat b1 c1 axis=1; j2 Concat b2 c2 axis=1; r1 Reshape j1 [1,19,-1];"                     \
    "r2 Reshape j2 [1,19,-1]; all Concat r1 r2 axis=2;"
#define DECODING                                                                                   \
    "d Reshape bins [1,4,4,30]; t Transpose d perm=[0,2,1,3]; m Softmax t axis=1; e Conv m dfl;"   \
    "sides Reshape e [1,4,30]; boxes Mul sides 16.0; scores Sigmoid logits;"                       \
    "output0 Concat boxes scores axis=1;"

static void exports_take_new_classes(void)
{
    static const char *const exports[] = {
        LEVELS APART DECODING,
        LEVELS JOINED "bins,logits Split all [16,3] axis=1;" DECODING,
        LEVELS JOINED "bins Slice all [0] [16] [1]; logits Slice all [16] [19] [1];" DECODING,
    };
    for (size_t i = 0; i < COUNT_OF(exports); i++) {
        ebb_model *model = model_of(exports[i]);
        model->model.outputs.items[0]->dtype = DTYPE_F32;
        model->model.outputs.items[0]->shape = SHAPE(1, 7, 30);
        check_output(model, 3, 30);
        REQUIRE_OK(ebb_model_new_head(model, MOST_CLASSES, &test_error));
        ebb_trainer *trainer = trainer_of(model, detecting());
        CU_ASSERT(step(trainer) > 0);
        predict(trainer, output);
        for (int point = 0; point < 30; point++) /* the last row is a rare class's scores */
            CU_ASSERT(output[(PHOTOS * 9 - 1) * 30 + point] < 0.5);
        ebb_model *opened = saved_and_opened(trainer);
        check_output(opened, MOST_CLASSES, 30);
        CU_ASSERT(model_find(&opened->model, "dfl")->role == ROLE_CONSTANT);
        ebb_trainer_destroy(trainer);
        ebb_model_close(opened);
        ebb_model_close(model);
    }
}

static void check_refused(ebb_model *model, const char *size, const char *words)
{
    CHECK_FAILS(model_add_detector(&model->model, &(struct detector_request){2, size}, &test_error),
                EBB_INVALID, words);
    ebb_model_close(model);
}

static void other_models_are_refused(void)
{
    static const char *const kinds[][3] = {{"task", "segment", "segmentation"},
                                           {"task", "pose", "pose export"},
                                           {"task", "obb", "oriented boxes"},
                                           {"task", "detect", "YOLO26"},
                                           {"end2end", "True", "needs no NMS"}};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        ebb_model *model = model_of(classifier);
        REQUIRE_OK(ebb_model_set_metadata(model, kinds[i][0], kinds[i][1], &test_error));
        check_refused(model, NULL, kinds[i][2]);
    }
    check_refused(model_of(LEVELS APART "y NonMaxSuppression bins logits;"), NULL, "NMS included");
    check_refused(model_of(classifier), "100", "multiples of 32");
    check_refused(model_of("x input [1,1,8,8]; y Relu x;"), NULL, "colour photos");
    ebb_model *transformer;
    REQUIRE_OK(ebb_model_open("zoo:vit-base", &transformer, &test_error));
    check_refused(transformer, NULL, "vision transformer");
}

TEST_MAIN(TEST(maps_are_found_by_their_strides), TEST(learns_and_opens_again),
          TEST(early_opsets_get_their_own_spelling), TEST(the_same_bits_at_any_budget),
          TEST(exports_take_new_classes), TEST(other_models_are_refused))
