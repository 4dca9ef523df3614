/* ONNX's convolutions, pools, norms and products: their attributes, adapters and refusals. */
#include "base/sizes.h"
#include "tests/ops/small_model.h"
#include "tests/support/test.h"

static const float taps[] = {1, 10};

static struct small_model *one_node(const char *op_type, const char *inputs, const char *attributes,
                                    struct shape sample)
{
    return small_model_create(
        &(struct small_recipe){.input = sample,
                               .tensors = {{"taps", SHAPE(1, 1, 2), DTYPE_F32, taps},
                                           {"pair", SHAPE(2), DTYPE_F32, taps},
                                           {"column", SHAPE(2, 1), DTYPE_F32, taps}},
                               .nodes = {{op_type, inputs, "y", attributes}}},
        EBB_LOSS_MSE);
}

/* Every sample is 1, 2, 3 and so on. */
static void known_results(void)
{
    const struct shape line = SHAPE(1, 5), square = SHAPE(1, 2, 2);
    const struct {
        const char *op_type, *inputs, *attributes;
        struct shape sample;
        size_t count;
        float y[12];
    } cases[] = {
        {"Conv", "x,taps", "auto_pad=SAME_UPPER", line, 5, {21, 32, 43, 54, 5}},
        {"Conv", "x,taps", "auto_pad=SAME_LOWER strides=[2]", line, 3, {10, 32, 54}},
        {"Conv", "x,taps", "auto_pad=VALID dilations=[3]", line, 2, {41, 52}},
        {"Conv", "x,taps", "pads=[2,1] strides=[3]", line, 3, {0, 32, 5}},
        {"ConvTranspose", "x,taps", "strides=[2]", SHAPE(1, 2), 4, {1, 10, 2, 20}},
        {"ConvTranspose",
         "x,taps",
         "strides=[3] pads=[1,0] output_padding=[1]",
         SHAPE(1, 2),
         5,
         {10, 0, 2, 20, 0}},
        {"ConvTranspose", "x,taps", "auto_pad=SAME_UPPER", SHAPE(1, 3), 3, {1, 12, 23}},
        {"ConvTranspose", "x,taps", "output_shape=[3]", SHAPE(1, 3), 3, {12, 23, 30}},
        {"MaxPool", "x", "kernel_shape=[2] strides=[2]", line, 2, {2, 4}},
        {"MaxPool", "x", "kernel_shape=[2] strides=[2] ceil_mode=1", line, 3, {2, 4, 5}},
        {"MaxPool", "x", "kernel_shape=[2] strides=[2] pads=[1,1] ceil_mode=1", line, 3, {1, 3, 5}},
        {"MaxPool", "x", "kernel_shape=[1,2] pads=[0,0,0,1]", square, 4, {2, 2, 4, 4}},
        {"AveragePool",
         "x",
         "kernel_shape=[4] strides=[2] pads=[1,1] ceil_mode=1",
         line,
         3,
         {2, 3.5F, 4.5F}},
        {"AveragePool",
         "x",
         "kernel_shape=[4] strides=[2] pads=[1,1] ceil_mode=1 count_include_pad=1",
         line,
         3,
         {1.5F, 3.5F, 3}},
        {"GlobalAveragePool", "x", NULL, SHAPE(2, 2, 2), 2, {2.5F, 6.5F}},
        {"GlobalMaxPool", "x", NULL, SHAPE(2, 1, 2, 3), 2, {6, 12}},
        {"MatMul", "x,pair", NULL, SHAPE(2, 2), 2, {21, 43}},
        {"MatMul", "pair,x", NULL, SHAPE(2, 2), 2, {31, 42}},
        {"Gemm", "x,column", "alpha=2.0", SHAPE(2), 1, {42}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct small_model *small =
            one_node(cases[i].op_type, cases[i].inputs, cases[i].attributes, cases[i].sample);
        for (int64_t e = 0; e < SMALL_ELEMENTS; e++)
            small->x[e] = (float)(1 + e % shape_elements(&cases[i].sample));
        REQUIRE_OK(small_model_step(small, STEP_PREDICT, 0));
        const float *last_sample = small->y + (SMALL_BATCH - 1) * cases[i].count;
        CHECK(relative_difference(last_sample, cases[i].y, COUNT_OF(cases[i].y)) < 1e-6,
              "case %zu, %s, is wrong", i, cases[i].op_type);
        small_model_free(small);
    }
}

static void bad_nodes_are_refused(void)
{
    const struct shape line = SHAPE(1, 5);
    const struct {
        const char *op_type, *inputs, *attributes;
        struct shape sample;
        const char *words;
    } cases[] = {
        {"Conv", "x,taps", "strides=[0]", line, "strides must have"},
        {"Conv", "x,taps", "pads=[1]", line, "pads must have 2"},
        {"Conv", "x,taps", "dilations=[9223372036854775807]", line, "dilations must"},
        {"Conv", "x,taps", "kernel_shape=[3]", line, "window of 3"},
        {"Conv", "x,taps", "auto_pad=BOTH", line, "auto_pad"},
        {"Conv", "x,taps", "group=0", line, "0 groups"},
        {"Conv", "x,taps,pair", NULL, line, "the bias is [2]"},
        {"Conv", "x,column", NULL, line, "must have 3"},
        {"Conv", "x,taps", NULL, SHAPE(1, 2, 2, 2, 2), "spatial axes"},
        {"ConvTranspose", "x,taps", "pads=[9,9]", line, "no output"},
        {"ConvTranspose", "x,taps", NULL, SHAPE(2, 5), "call for"},
        {"MaxPool", "x", NULL, line, "kernel_shape is missing"},
        {"GlobalMaxPool", "x", NULL, SHAPE(4), "no spatial axis"},
        {"BatchNormalization", "x,pair,pair,pair,pair", NULL, SHAPE(3), "has 3 channels"},
        {"Gemm", "x,column", NULL, SHAPE(2, 2), "must be matrices"},
        {"Gemm", "x,column,pair", NULL, SHAPE(2), "cannot add"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct small_model *small =
            one_node(cases[i].op_type, cases[i].inputs, cases[i].attributes, cases[i].sample);
        CHECK_FAILS(small_model_step(small, STEP_PREDICT, 0), EBB_INVALID, cases[i].words);
        small_model_free(small);
    }
}

static bool running_mean_changes(int opset, const char *outputs, const char *attributes,
                                 bool frozen, enum step_kind kind)
{
    struct small_model *small = small_model_create(
        &(struct small_recipe){
            opset,
            SHAPE(2, 3),
            {{"scale", SHAPE(2)}, {"mean", SHAPE(2)}, {"variance", SHAPE(2), DTYPE_F32, taps}},
            {{"BatchNormalization", "x,scale,scale,mean,variance", outputs, attributes}}},
        EBB_LOSS_MSE);
    small->model.norms_frozen = frozen;
    const float *mean = small->state[model_find(&small->model, "mean")->index];
    float before = mean[0];
    REQUIRE_OK(small_model_step(small, kind, 0));
    bool changed = mean[0] != before;
    small_model_free(small);
    return changed;
}

static void batch_norm_trains_only_when_asked(void)
{
    CHECK(running_mean_changes(15, "y,m,v", "training_mode=1", false, STEP_TRAIN), "by attribute");
    CHECK(running_mean_changes(12, "y,m,v,a,b", NULL, false, STEP_TRAIN), "by its outputs");
    CHECK(!running_mean_changes(15, "y", NULL, false, STEP_TRAIN), "exported for evaluation");
    CHECK(!running_mean_changes(12, "y", NULL, false, STEP_TRAIN), "with one output");
    CHECK(!running_mean_changes(15, "y,m,v", "training_mode=1", true, STEP_TRAIN), "frozen");
    CHECK(!running_mean_changes(15, "y,m,v", "training_mode=1", false, STEP_EVALUATE), "evaluated");
}

/* The nodes use the square weight w, whose axis `out_axis` is the adapter's `out`. */
static void check_adapter(const struct small_node nodes[2], int out_axis)
{
    enum { SIDE = SMALL_BATCH, RANK = 2 };
    struct small_recipe recipe = {
        .input = SHAPE(SIDE),
        .tensors = {{"w", SHAPE(SIDE, SIDE)}, {"a", SHAPE(RANK, SIDE)}, {"b", SHAPE(SIDE, RANK)}},
        .nodes = {nodes[0], nodes[1]}};
    struct small_model *adapted = small_model_create(&recipe, EBB_LOSS_MSE);
    struct small_model *merged = small_model_create(&recipe, EBB_LOSS_MSE);
    struct model_tensor *w = model_find(&adapted->model, "w");
    w->lora_a = model_find(&adapted->model, "a");
    w->lora_b = model_find(&adapted->model, "b");
    w->out_axis = out_axis;
    w->frozen = true;
    adapted->model.lora_scale = 0.5F;
    const float *a = merged->state[w->lora_a->index], *b = merged->state[w->lora_b->index];
    for (int out = 0; out < SIDE; out++)
        for (int in = 0; in < SIDE; in++)
            for (int r = 0; r < RANK; r++)
                merged->state[w->index][out_axis == 0 ? out * SIDE + in : in * SIDE + out] +=
                    0.5F * b[out * RANK + r] * a[r * SIDE + in];
    REQUIRE_OK(small_model_step(adapted, STEP_PREDICT, 0));
    REQUIRE_OK(small_model_step(merged, STEP_PREDICT, 0));
    CHECK(relative_difference(adapted->y, merged->y, SMALL_ELEMENTS) < 1e-6,
          "%s of %s differs with out on axis %d", nodes[0].op_type, nodes[0].inputs, out_axis);
    small_model_check_gradients(adapted);
    small_model_free(adapted);
    small_model_free(merged);
}

static void an_adapter_equals_its_merged_weight(void)
{
    static const struct small_node uses[][2] = {
        {{"MatMul", "x,w", "y"}},
        {{"MatMul", "w,x", "y"}},
        {{"Gemm", "x,w", "y", "transB=1"}},
        {{"Gemm", "w,w,x", "y", "transA=1 beta=2.0"}},
        {{"Transpose", "w", "t", "perm=[1,0]"}, {"MatMul", "x,t", "y"}},
        {{"Identity", "w", "t"}, {"Gemm", "x,t", "y"}},
    };
    for (size_t i = 0; i < COUNT_OF(uses); i++)
        for (int out_axis = 0; out_axis < 2; out_axis++)
            check_adapter(uses[i], out_axis);
}

TEST_MAIN(TEST(known_results), TEST(bad_nodes_are_refused), TEST(batch_norm_trains_only_when_asked),
          TEST(an_adapter_equals_its_merged_weight))
