/* A model with a batch size in its constants gives each sample the same result at any other. */
#include "base/random.h"
#include "base/sizes.h"
#include "model/roles/equal_rows.h"
#include "tests/ops/model_run.h"
#include "tests/ops/model_text.h"
#include "tests/support/test.h"

#include <string.h>

#define SAMPLES 4
#define MOST_ELEMENTS 256

/* Runs `batch` samples from `first` on, and stores their results in their places. */
static ebb_status run_samples(const struct model *model, int64_t first, int64_t batch,
                              float *results)
{
    const struct shape *declared = &model->inputs.items[0]->shape;
    float x[MOST_ELEMENTS];
    for (size_t i = 0; i < MOST_ELEMENTS; i++)
        x[i] = random_uniform(7, i);
    const void *input = x + first * shape_product(declared, 1, declared->rank);
    struct model_run run = {batch, .inputs = &input};
    ebb_status status = model_run(model, &run, &test_error);
    if (status == EBB_OK) {
        const struct tensor *y = run.outputs;
        REQUIRE(y->shape.dims[0] == batch);
        memcpy(results + first * shape_elements(&y->shape) / batch, y->data, tensor_bytes(y));
    }
    graph_free(&run.graph);
    return status;
}

static void check_any_batch(const char *text)
{
    struct model model = model_from_text(text);
    int64_t exported = model.inputs.items[0]->shape.dims[0];
    float wanted[MOST_ELEMENTS] = {0};
    for (int64_t first = 0; first < SAMPLES; first += exported)
        REQUIRE_OK(run_samples(&model, first, exported, wanted));
    for (int64_t batch = 1; batch <= SAMPLES; batch++) {
        float got[MOST_ELEMENTS] = {0};
        for (int64_t first = 0; first < SAMPLES; first += batch)
            REQUIRE_OK(run_samples(&model, first, MIN(batch, SAMPLES - first), got));
        CHECK(relative_difference(got, wanted, MOST_ELEMENTS) < 1e-5, "wrong at batch %d: %s",
              (int)batch, text);
    }
    model_free(&model);
}

static void flattened_features(void)
{
    check_any_batch("x input [1,6,1,1]; y Reshape x [1,6];");
    check_any_batch("x input [1,2,3]; y Reshape x [1,-1];");
    check_any_batch("x input [2,2,3]; y Reshape x [2,-1];");
    check_any_batch("x input [2,2,3]; y Reshape x [-1,6];");
    check_any_batch("x input [2,1,3]; y Squeeze x;");
}

static void tokens_as_rows(void)
{
    check_any_batch("x input [1,3,4]; w weight [4,2]; r Reshape x [3,4]; h MatMul r w;"
                    "y Reshape h [1,3,2];");
    check_any_batch("x input [2,2,4]; r Reshape x [4,4]; s Softmax r; y Reshape s [2,2,2,2];");
}

/* As torch.nn.MultiheadAttention has it: the batch lies inside the axes that it is merged with. */
static void tokens_before_the_batch(void)
{
    check_any_batch("x input [1,3,4]; w weight [4,4]; t Transpose x perm=[1,0,2];"
                    "rows Reshape t [3,4]; q MatMul rows w; split Reshape q [3,2,2];"
                    "heads Transpose split perm=[1,0,2]; own Reshape heads [1,2,3,2];"
                    "mixed Softmax own axis=2; back Transpose mixed perm=[2,0,1,3];"
                    "flat Reshape back [3,4]; r Relu flat; tokens Reshape r [3,1,4];"
                    "y Transpose tokens perm=[1,0,2];");
}

static void a_class_token(void)
{
    check_any_batch("x input [1,2,3]; c weight [1,1,3]; y Concat c x axis=1;");
    check_any_batch("x input [2,2,3]; c weight [1,1,3]; e Expand c [2,1,3]; y Concat e x axis=1;");
    check_any_batch("x input [2,2,3]; c weight [1,1,3]; e Tile c [2,1,1]; y Concat e x axis=1;");
    check_any_batch("x input [2,2,3]; z ConstantOfShape [2,1,3]; y Concat z x axis=1;");
}

static void repeated_heads_and_whole_slices(void)
{
    check_any_batch("x input [2,2,1,3]; e Expand x [2,2,2,3]; y Reshape e [2,4,3];");
    check_any_batch("x input [2,5]; y Slice x [0,1] [2,3];");
}

static void shapes_that_the_model_computes(void)
{
    check_any_batch("x input [2,2,3]; n Shape x end=1; to Concat n [3,2] axis=0; y Reshape x to;");
}

static void a_folded_mask(void)
{
    for (int rows_differ = 0; rows_differ < 2; rows_differ++) {
        struct model model = model_from_text(rows_differ ? "x input [2,2]; y Mul x [1.,0.,1.,1.];"
                                                         : "x input [2,2]; y Mul x [1.,0.,1.,0.];");
        model.stored.items[0]->shape = SHAPE(2, 2);
        REQUIRE_OK(find_equal_rows(&model, model.stored.items[0], &test_error));
        CU_ASSERT_EQUAL(model.stored.items[0]->has_equal_rows, !rows_differ);
        float got[MOST_ELEMENTS];
        if (rows_differ) {
            CHECK_FAILS(run_samples(&model, 0, 3, got), EBB_INVALID, "node 'y' (Mul)");
            CHECK_FAILS(run_samples(&model, 0, 1, got), EBB_INVALID, "Use a batch of 2");
        } else {
            REQUIRE_OK(run_samples(&model, 0, 3, got));
            CU_ASSERT_TRUE(got[4] == random_uniform(7, 4) && got[5] == 0);
        }
        model_free(&model);
    }
}

/* The older exporter's zeros of [layers * directions, batch, width], both of them 2 here. */
static void a_first_state_with_as_many_layers_as_samples(void)
{
    static const float zeros[2 * 2 * 3];
    struct model model = model_from_text(
        "x input [2,2,3]; n Shape x end=1; to Concat [2] n [3] axis=0; first Expand [0.] to;"
        "t Transpose first perm=[1,0,2]; y Add x t;");
    struct model_tensor *state = model_find(&model, "first")->producer->inputs[0];
    state->shape = SHAPE(2, 2, 3);
    state->payload.bytes = (const void *)zeros;
    REQUIRE_OK(find_equal_rows(&model, state, &test_error));
    for (int64_t batch = 1; batch <= SAMPLES; batch++) {
        float got[MOST_ELEMENTS];
        REQUIRE_OK(run_samples(&model, 0, batch, got));
        CU_ASSERT_TRUE(got[6 * batch - 1] == random_uniform(7, 6 * (uint64_t)batch - 1));
    }
    model_free(&model);
}

/* As Hugging Face's masks, and its choice of each sequence's last token, are exported. */
static void indices_with_the_number_of_the_sample(void)
{
    check_any_batch("x input [1,3]; i Reshape [0,2,0,-3] [1,2,2]; y GatherND x i;");
    check_any_batch("x input [2,3]; i Reshape [0,2,0,1,1,2,1,1] [2,2,2]; y GatherND x i;");
    check_any_batch("x input [2,3]; f Reshape x [6]; i Reshape [2,0,5,3] [2,2]; y Gather f i;");
    check_any_batch("x input [1,5]; top ArgMax x axis=1; n Reshape [0] [1,1];"
                    "i Concat n top axis=1; y GatherND x i;");
    check_any_batch("x input [2,5]; top ArgMax x axis=1; r Range 0 2 1; n Reshape r [2,1];"
                    "i Concat n top axis=1; y GatherND x i;");
    check_any_batch("x input [2,5]; top ArgMax x axis=1 keepdims=0; i Add top [0,5];"
                    "f Reshape x [10]; y Gather f i;");
    check_any_batch("x input [2,5]; top ArgMax x axis=1 keepdims=0; n Shape top;"
                    "starts Expand [0,5] n; i Add top starts; f Reshape x [10]; y Gather f i;");
    check_any_batch("x input [1,3]; top ArgMax x axis=1; t Reshape [5.,6.,7.] [1,3];"
                    "y GatherElements t top axis=1;");
    check_any_batch("x input [2,3]; n Reshape [0,1] [2,1]; s Shape n; last Expand [2] s;"
                    "i Concat n last axis=1; y GatherND x i;");
}

static void a_fixed_choice_of_samples_is_refused(void)
{
    static const char *const cases[] = {
        "x input [2,3]; picked Gather x [1,0]; y Add x picked;",
        "x input [2,3]; picked Gather x 0; y Add x picked;",
        "x input [2,3]; picked Slice x [0] [1]; y Add x picked;",
        "x input [1,3]; i Reshape [2] [1,1]; v Reshape [5.] [1,1];"
        "picked ScatterElements x i v axis=1;",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct model model = model_from_text(cases[i]);
        float got[MOST_ELEMENTS];
        CHECK_FAILS(run_samples(&model, 0, 3, got), EBB_INVALID, "node 'picked'");
        model_free(&model);
    }
}

TEST_MAIN(TEST(flattened_features), TEST(tokens_as_rows), TEST(tokens_before_the_batch),
          TEST(a_class_token), TEST(repeated_heads_and_whole_slices),
          TEST(shapes_that_the_model_computes), TEST(a_folded_mask),
          TEST(a_first_state_with_as_many_layers_as_samples),
          TEST(indices_with_the_number_of_the_sample), TEST(a_fixed_choice_of_samples_is_refused))
