/*
 * Whole models against finite differences. Each is opened from an ONNX file and trained by the
 * public calls, so import, the rewrites, autodiff and the loss are those of any run.
 */
#include "base/random.h"
#include "base/sizes.h"
#include "model/handle.h"
#include "tests/ops/model_text.h"
#include "tests/support/test.h"

#include <ebbtrain/ebbtrain.h>
#include <glob.h>
#include <math.h>
#include <stdio.h>

#define TOLERANCE 0.01
#define LOSS_ROUNDING 4e-7 /* as a share of the loss */
#define RATE 1024.0        /* so large that a step shows its gradient above the weights' rounding */
#define MAX_WEIGHTS 256

enum { BATCH = 4, MAX_SAMPLE_ELEMENTS = 256 };

struct weight {
    const char *name;
    size_t count;
    float *values, *gradient, *direction, *moved;
};

struct trial {
    ebb_trainer *trainer;
    struct ebb_batch batch;
    struct region memory;
    struct weight weights[MAX_WEIGHTS];
    size_t weight_count;
};

static ebb_trainer *create_trainer(const ebb_model *model, enum ebb_loss loss, size_t batch)
{
    struct ebb_options options = ebb_default_options();
    options.loss = loss;
    options.batch = batch;
    options.threads = 1;
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    return trainer;
}

static double step(struct trial *trial, double rate)
{
    struct ebb_report report = {sizeof report};
    REQUIRE_OK(ebb_set_learning_rate(trial->trainer, rate, &test_error));
    REQUIRE_OK(ebb_step(trial->trainer, &trial->batch, &report, &test_error));
    return report.loss;
}

static void get(struct trial *trial, const struct weight *weight, float *values)
{
    REQUIRE_OK(ebb_get_weight(trial->trainer, weight->name, 0, weight->count, values, &test_error));
}

static void move(struct trial *trial, struct weight *weight, double distance)
{
    for (size_t i = 0; i < weight->count; i++)
        weight->moved[i] = (float)(weight->values[i] + distance * weight->direction[i]);
    REQUIRE_OK(
        ebb_set_weight(trial->trainer, weight->name, 0, weight->count, weight->moved, &test_error));
}

static double dot(const float *a, const float *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static void list_weights(struct trial *trial, const struct model *model)
{
    FOR_EACH (tensor, &model->stored) {
        if (!model_tensor_is_trained(*tensor))
            continue;
        size_t count = (size_t)shape_elements(&(*tensor)->shape);
        float *room = region_alloc(&trial->memory, 4 * count, sizeof *room);
        REQUIRE(room && trial->weight_count < MAX_WEIGHTS);
        struct weight *weight = &trial->weights[trial->weight_count++];
        *weight = (struct weight){(*tensor)->name,  count,           room, room + count,
                                  room + 2 * count, room + 3 * count};
        get(trial, weight, weight->values);
    }
    REQUIRE(trial->weight_count > 0);
}

/* From what one step of SGD does, which is then undone. */
static void find_gradients(struct trial *trial)
{
    step(trial, RATE);
    for (struct weight *weight = trial->weights; weight < trial->weights + trial->weight_count;
         weight++) {
        get(trial, weight, weight->moved);
        for (size_t i = 0; i < weight->count; i++)
            weight->gradient[i] = (float)(((double)weight->values[i] - weight->moved[i]) / RATE);
        move(trial, weight, 0);
    }
}

/*
 * Whether the loss has the slope along `direction` that the gradient says. A long move may cross a
 * kink, and a short one drowns in rounding, so one of several must agree.
 */
static bool slope_agrees(struct trial *trial, struct weight *weight)
{
    static const double distances[] = {1e-2, 2e-3, 4e-4};
    double length = sqrt(dot(weight->direction, weight->direction, weight->count));
    if (length == 0)
        return true;
    double claimed = dot(weight->gradient, weight->direction, weight->count) / length;
    double typical =
        sqrt(dot(weight->gradient, weight->gradient, weight->count) / (double)weight->count);
    bool agrees = false;
    for (size_t i = 0; i < COUNT_OF(distances) && !agrees; i++) {
        move(trial, weight, distances[i] / length);
        double above = step(trial, 0);
        move(trial, weight, -distances[i] / length);
        double slope = (above - step(trial, 0)) / (2 * distances[i]);
        agrees = fabs(slope - claimed) <= TOLERANCE * fmax(fabs(claimed), typical) +
                                              LOSS_ROUNDING * fabs(above) / distances[i];
    }
    move(trial, weight, 0);
    return agrees;
}

/* Along the gradient a wrong one shows best, and along a random direction a missing one does. */
static bool gradient_agrees(struct trial *trial, struct weight *weight)
{
    memcpy(weight->direction, weight->gradient, weight->count * sizeof(float));
    if (!slope_agrees(trial, weight))
        return false;
    for (size_t i = 0; i < weight->count; i++)
        weight->direction[i] = random_normal(fingerprint_text(weight->name, 0), i);
    return slope_agrees(trial, weight);
}

/* The first trained tensor whose gradient is wrong, or NULL. */
static const char *find_wrong_gradient(const ebb_model *model, enum ebb_loss loss,
                                       const struct ebb_batch *batch)
{
    struct trial trial = {create_trainer(model, loss, batch->samples), *batch};
    list_weights(&trial, &model->model);
    find_gradients(&trial);
    const char *wrong = NULL;
    for (size_t i = 0; i < trial.weight_count && !wrong; i++)
        wrong = gradient_agrees(&trial, &trial.weights[i]) ? NULL : trial.weights[i].name;
    ebb_trainer_destroy(trial.trainer);
    region_free(&trial.memory);
    return wrong;
}

/* ---- PyTorch's exports ---- */

static void check_fixture(const char *model_path)
{
    char data_path[4096];
    snprintf(data_path, sizeof data_path, "%.*s/data.npz",
             (int)(strrchr(model_path, '/') - model_path), model_path);
    ebb_model *model;
    ebb_data *data;
    struct ebb_data_info info = {sizeof info};
    struct ebb_batch batch = {sizeof batch};
    REQUIRE_OK(ebb_model_open(model_path, &model, &test_error));
    REQUIRE_OK(ebb_data_open(model, data_path,
                             &(struct ebb_data_options){sizeof(struct ebb_data_options)}, &data,
                             &test_error));
    ebb_data_describe(data, &info);
    /* Those with branches and loops decide for one sample at a time. */
    size_t samples = model->model.bodies.count > 0 ? 1 : BATCH;
    REQUIRE_OK(ebb_data_batch(data, 0, 0, samples, &batch, &test_error));
    const char *wrong = find_wrong_gradient(model, info.loss, &batch);
    CHECK(!wrong, "%s: the gradient of %s is wrong", model_path, wrong);
    ebb_data_close(data);
    ebb_model_close(model);
}

static void pytorch_exports(void)
{
    glob_t models;
    REQUIRE(glob(fixture_path("*/expected.safetensors"), 0, NULL, &models) == 0);
    for (size_t i = 0; i < models.gl_pathc; i++) {
        strcpy(strrchr(models.gl_pathv[i], '/'), "/model.onnx"); // NOLINT: it is the shorter name
        check_fixture(models.gl_pathv[i]);
    }
    globfree(&models);
}

/* ---- Graphs in text ---- */

/* Writes the graph as an ONNX file and opens that, with each `weight` of the text trained. */
static ebb_model *import_text(const char *text, int opset)
{
    ebb_model built = {model_from_text(text)}, *model;
    built.model.opset = opset;
    built.model.source = "the graph";
    ebb_trainer *trainer = create_trainer(&built, EBB_LOSS_MSE, BATCH);
    REQUIRE_OK(ebb_save(trainer, test_path("graph.onnx"), &test_error));
    ebb_trainer_destroy(trainer);
    REQUIRE_OK(ebb_model_open(test_path("graph.onnx"), &model, &test_error));
    FOR_EACH (tensor, &built.model.stored)
        if (model_tensor_is_trained(*tensor))
            REQUIRE_OK(ebb_model_train(model, (*tensor)->name, &test_error));
    model_free(&built.model);
    return model;
}

static bool text_agrees(const char *text, int opset)
{
    static float x[BATCH * MAX_SAMPLE_ELEMENTS], targets[BATCH * MAX_SAMPLE_ELEMENTS];
    for (size_t i = 0; i < COUNT_OF(x); i++) {
        x[i] = random_normal(1, i);
        targets[i] = random_normal(2, i);
    }
    ebb_model *model = import_text(text, opset);
    struct ebb_batch batch = {sizeof batch, BATCH, (const void *[]){x}, targets};
    bool agrees = !find_wrong_gradient(model, EBB_LOSS_MSE, &batch);
    ebb_model_close(model);
    return agrees;
}

static void check_texts(const char *const *texts, size_t count, int opset)
{
    for (size_t i = 0; i < count; i++)
        CHECK(text_agrees(texts[i], opset), "a gradient is wrong in: %s", texts[i]);
}

/* A layer that gives h [batch, 8], so that a gradient has to pass whatever follows. */
#define DENSE "x input [-1,6]; w weight [6,8]; h MatMul x w; "

/* The same for channels-last images: c is [batch, 4, 4, 4] in ONNX's order. */
#define CONV                                                                                       \
    "x input [-1,4,4,3]; k weight [4,3,3,3]; t Transpose x perm=[0,3,1,2]; "                       \
    "c Conv t k auto_pad=SAME_UPPER; "

static void layers_as_tf2onnx_spells_them(void)
{
    static const char *const texts[] = {
        /* LayerNormalization of Keras 2: each row is a channel of a BatchNormalization. */
        (DENSE "r Reshape h [1,-1,8,1]; m4 ReduceMean r axes=[0,2,3]; d Sub r m4; s Mul d d; "
               "v ReduceMean s axes=[0,2,3] keepdims=0; m Squeeze m4 [0,2,3]; n Shape m; "
               "one Expand 1. n; zero Expand 0. n; "
               "b BatchNormalization r one zero m v epsilon=1e-3; f Reshape b [-1,8]; "
               "g weight [8]; e weight [8]; p Mul f g; y Add p e;"),
        /* LayerNormalization of Keras 3. */
        (DENSE "m ReduceMean h axes=[1]; d Sub h m; s Mul d d; v ReduceMean s axes=[1]; "
               "o ReduceMean d axes=[1]; oo Mul o o; u Sub v oo; p Max u 0.; q Add p 0.001; "
               "r Sqrt q; i Reciprocal r; g weight [8]; f Mul i g; y Mul d f;"),
        /* BatchNormalization with training=True, whose statistics are nodes of their own. */
        (CONV "m4 ReduceMean c axes=[0,2,3]; d Sub c m4; s ReduceSumSquare d axes=[0,2,3] "
              "keepdims=0; v Div s 64.; m Reshape m4 [4]; g weight [4]; e weight [4]; "
              "b BatchNormalization c g e m v epsilon=1e-3; a Relu b; "
              "y Transpose a perm=[0,2,3,1];"),
        /* GroupNormalization. */
        (CONV "l Transpose c perm=[0,2,3,1]; r Reshape l [-1,4,4,2,2]; "
              "m ReduceMean r axes=[1,2,4]; d Sub r m; s Mul d d; v ReduceMean s axes=[1,2,4]; "
              "q Add v 0.001; o Sqrt q; i Reciprocal o; g weight [1,1,1,2,2]; f Mul i g; "
              "n Mul d f; y Reshape n [-1,64];"),
        /* GELU of Keras 3. */
        (DENSE "n Neg h; u Mul n 0.707107; e Erfc u; a Mul h 0.5; y Mul a e;"),
        /* UnitNormalization. */
        (DENSE "s Mul h h; t ReduceSum s [-1] noop_with_empty_axes=1; p Max t 1.0e-12; r Sqrt p; "
               "i Reciprocal r; y Mul h i;"),
        /* A separable convolution, a pool, upsampling and a skip. */
        (CONV "dw weight [4,1,3,3]; d Conv c dw group=4 pads=[1,1,1,1]; a Clip d 0. 6.; "
              "p MaxPool a kernel_shape=[2,2] strides=[2,2]; u Resize p _ [1.,1.,2.,2.] "
              "mode=linear; j Concat u c axis=1; g GlobalAveragePool j; y Squeeze g [2,3];"),
        /* MultiHeadAttention. */
        ("x input [-1,3,4]; wq weight [4,2,3]; wk weight [4,2,3]; wv weight [4,2,3]; "
         "wo weight [2,3,4]; q Einsum x wq equation=abc,cde->abde; "
         "k Einsum x wk equation=abc,cde->abde; v Einsum x wv equation=abc,cde->abde; "
         "r Mul q 0.577; s Einsum k r equation=aecd,abcd->acbe; p Softmax s axis=-1; "
         "o Einsum p v equation=acbe,aecd->abcd; y Einsum o wo equation=abcd,cde->abe;"),
        /* Bidirectional LSTM. */
        ("x input [-1,3,2]; t Transpose x perm=[1,0,2]; w weight [2,12,2]; r weight [2,12,3]; "
         "b weight [2,24]; s LSTM t w r b direction=bidirectional hidden_size=3; "
         "y Transpose s perm=[2,0,1,3];"),
    };
    check_texts(texts, COUNT_OF(texts), 15);
}

static void layers_as_jax_spells_them(void)
{
    static const char *const texts[] = {
        /* LayerNorm, with the variance as the mean square less the squared mean. */
        (DENSE "t ReduceSum h [1]; m Div t 8.; s Mul h h; u ReduceSum s [1]; q Div u 8.; "
               "mm Mul m m; v Sub q mm; p Max 0. v; e Add p 1.0e-6; r Sqrt e; i Div 1. r; "
               "g weight [8]; f Mul i g; d Sub h m; y Mul d f;"),
        /* Softmax, with the maximum taken out. */
        (DENSE "t ReduceMax h [1]; d Sub h t; e Exp d; s ReduceSum e [1]; p Div e s; "
               "v weight [8,3]; y Einsum p v equation=ab,bc->ac;"),
        /* GELU. */
        (DENSE "c Pow h 3.; a Mul 0.044715 c; s Add h a; u Mul 0.797885 s; t Tanh u; "
               "o Add 1. t; g Mul 0.5 o; y Mul h g;"),
        /* Softplus as logaddexp, and a leaky Relu as a select. */
        (DENSE "m Max h 0.; a Abs h; n Neg a; e Exp n; o Add e 1.; l Log o; s Add m l; "
               "c GreaterOrEqual h 0.; k Mul h 0.01; r Where c h k; y Add s r;"),
        /* An embedding that is also the head, with RMSNorm between. */
        ("x input [-1,3,4]; table weight [5,4]; e Gather table [4,0,4]; h Add x e; s Mul h h; "
         "m ReduceMean s [2]; o Add m 1.0e-6; r Sqrt o; n Div h r; t Transpose table; "
         "y Einsum n t equation=abc,cd->abd;"),
        /* An average pool, as a windowed sum after a Pad. */
        (CONV "p Pad c [0,0,0,0,0,0,1,1]; a AveragePool p kernel_shape=[2,2]; s Mul a 4.; "
              "l Transpose s perm=[0,2,3,1]; y Div l 4.;"),
    };
    check_texts(texts, COUNT_OF(texts), 18);
}

/* Each of these inputs is a constant in most models. */
static void settings_that_are_trained(void)
{
    static const char *const texts[] = {
        (DENSE "a weight []; b weight []; low Sub a 1.; high Add b 1.; y Clip h low high;"),
        (DENSE "v weight []; y Pad h [0,1,0,2] v;"),
        (DENSE "e weight [8]; b Softplus h; y Pow b e;"),
        (DENSE "s weight [8]; y PRelu h s;"),
        (DENSE "v weight [2]; o OneHot [1,0,7] 8 v; r ReduceSum o [0]; y Mul h r;"),
        (DENSE "a weight [8]; b weight [8]; g weight [8]; e weight [8]; m Neg a; v Exp b; "
               "n BatchNormalization h g e m v; y Relu n;"),
        (DENSE "g weight [8]; e weight [8]; m weight [8]; v weight [8]; "
               "n,m2,v2 BatchNormalization h g e m v training_mode=1 momentum=0.; y Sum n m2 v2;"),
        (DENSE "g weight [8]; n,m,i LayerNormalization h g; y Sum n m i;"),
        ("x input [-1,2,3,4]; w weight [4,4]; h MatMul x w; bias weight [2,3,3]; "
         "y Attention h h h bias softcap=2. is_causal=1;"),
        ("x input [-1,2,3,4]; w weight [4,4]; h MatMul x w; bias weight [2,3,3]; "
         "y Attention h h h bias;"),
        ("x input [-1,2,3,4]; c weight [1,3,2]; s weight [1,3,2]; y RotaryEmbedding x c s;"),
        ("x input [-1,3,2]; w weight [1,12,2]; r weight [1,12,3]; h weight [1,1,3]; "
         "c weight [1,1,3]; p weight [1,9]; y LSTM x w r _ _ h c p layout=1;"),
        ("x input [-1,3,2]; w weight [1,9,2]; r weight [1,9,3]; b weight [1,18]; "
         "h weight [1,1,3]; y GRU x w r b _ h layout=1 linear_before_reset=1;"),
#define SCATTER(mode)                                                                              \
    (DENSE "t weight [8]; u weight [5]; "                                                          \
           "s ScatterElements t [1,1,4,7,1] u reduction=" mode "; y Mul h s;")
        SCATTER("add"),
        SCATTER("mul"),
        SCATTER("max"),
        SCATTER("min"),
        (DENSE "t weight [8]; u weight [4]; z Mul u [0.,1.,0.,0.]; "
               "s ScatterElements t [1,1,2,2] z reduction=mul; y Add h s;"),
    };
    check_texts(texts, COUNT_OF(texts), 23);
}

/* Fine steps follow their input, as the loss sees them, but pass no gradient. */
static void a_gradient_that_is_lost_is_found(void)
{
#define STEPS DENSE "a Mul h 1.0e6; b Floor a; c Div b 1.0e7; "
    CU_ASSERT_FALSE(text_agrees(STEPS "y Add h c;", 18));
    CU_ASSERT_FALSE(text_agrees(STEPS "v weight [8]; y Add c v;", 18));
}

/* The slope that training takes y to have in h = 0.7 x. With one output, dL/dw is its 2 y x. */
static void check_slope(const char *ending, double slope)
{
    char text[512];
    snprintf(text, sizeof text, "x input [-1,1]; w weight [1,1]; h MatMul x w; %s", ending);
    ebb_model *model = import_text(text, 18);
    float x[BATCH] = {1, 2, 3, 4}, targets[BATCH] = {0}, y[BATCH], w = 0.7f;
    struct trial trial = {create_trainer(model, EBB_LOSS_MSE, BATCH),
                          {sizeof trial.batch, BATCH, (const void *[]){x}, targets}};
    REQUIRE_OK(ebb_set_weight(trial.trainer, "w", 0, 1, &w, &test_error));
    REQUIRE_OK(ebb_predict(trial.trainer, &trial.batch, y, &test_error));
    double gradient = 0;
    for (int i = 0; i < BATCH; i++)
        gradient += 2 * y[i] * x[i] / BATCH;
    REQUIRE(gradient > 1);
    step(&trial, 1);
    REQUIRE_OK(ebb_get_weight(trial.trainer, "w", 0, 1, &w, &test_error));
    CHECK(fabs((0.7 - w) / gradient - slope) < 1e-5, "%s: %g", ending, (0.7 - w) / gradient);
    ebb_trainer_destroy(trial.trainer);
    ebb_model_close(model);
}

/* No finite difference can check these. */
static void rounding_passes_its_gradient_straight_through(void)
{
    check_slope("r Round h; d Sub r h; stopped Identity d; y Add h stopped;", 1);
    check_slope("r Round h; d Sub h r; y Sub h d;", 1);
    check_slope("r Round h; s Add r h; stopped Identity h; y Sub s stopped;", 1);
    check_slope("r Round h; d Sub h h; y Add r d;", 1);
    /* A scale that follows the data, and a codebook that trains. */
    check_slope("m Mul h 0.3; u Div h m; r Round u; q Mul r m; d Sub q h; y Add h d;", 1);
    check_slope("book weight [2,1]; b Exp book; t Transpose b; e Sub h t; a Abs e; "
                "i ArgMin a axis=1 keepdims=0; q Gather b i; d Sub q h; y Add d h;",
                1);
}

static void sums_that_merely_cancel_keep_their_gradient(void)
{
    check_slope("f Mul h 3.; d Sub f h; y Add h d;", 3);
    check_slope("r Round h; m Mul h 3.; f Add m r; s Add f h; y Sub s h;", 3);
}

TEST_MAIN(TEST(pytorch_exports), TEST(layers_as_tf2onnx_spells_them),
          TEST(layers_as_jax_spells_them), TEST(settings_that_are_trained),
          TEST(a_gradient_that_is_lost_is_found),
          TEST(rounding_passes_its_gradient_straight_through),
          TEST(sums_that_merely_cancel_keep_their_gradient))
