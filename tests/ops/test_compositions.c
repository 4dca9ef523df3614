/*
 * Norms, indexing and attention as ONNX nodes: their gradients, and for those newer than the public
 * node tests, that they equal what older opsets spell out.
 */
#include "base/sizes.h"
#include "tests/ops/small_model.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

#define INTS(name, ...)                                                                            \
    {                                                                                              \
        name, SHAPE(COUNT_OF(((int64_t[]){__VA_ARGS__}))), DTYPE_I64, (int64_t[])                  \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define FLOATS(name, ...)                                                                          \
    {                                                                                              \
        name, SHAPE(COUNT_OF(((float[]){__VA_ARGS__}))), DTYPE_F32, (float[])                      \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

static void predict(const struct small_recipe *recipe, float y[SMALL_ELEMENTS])
{
    struct small_model *small = small_model_create(recipe, EBB_LOSS_MSE);
    REQUIRE_OK(small_model_step(small, STEP_PREDICT, 0));
    memcpy(y, small->y, sizeof small->y);
    small_model_free(small);
}

static void check_gradients(const struct small_recipe *recipe)
{
    struct small_model *small = small_model_create(recipe, EBB_LOSS_MSE);
    small_model_check_gradients(small);
    small_model_free(small);
}

/* The last node of the recipe does what `spelled` do, which end with a row of zeros. */
static void check_equals(struct small_recipe recipe, const struct small_node *spelled)
{
    static float got[SMALL_ELEMENTS], wanted[SMALL_ELEMENTS];
    predict(&recipe, got);
    check_gradients(&recipe);
    struct small_node *node = recipe.nodes;
    while (node[1].op_type)
        node++;
    const char *op_type = node->op_type;
    while (spelled->op_type)
        *node++ = *spelled++;
    recipe.opset = 0;
    predict(&recipe, wanted);
    double difference = relative_difference(got, wanted, SMALL_ELEMENTS);
    CHECK(difference < 1e-5, "%s differs by %g", op_type, difference);
}

static void rms_norm(void)
{
    struct small_recipe recipe = {
        23,
        SHAPE(4, 6),
        {{"w", SHAPE(6, 6)}, {"scale", SHAPE(6)}, FLOATS("epsilon", 0.1f)},
        {{"MatMul", "x,w", "h"}, {"RMSNormalization", "h,scale", "y", "axis=1 epsilon=0.1"}},
    };
    check_equals(recipe, (struct small_node[]){{"Mul", "h,h", "squares"},
                                               {"ReduceMean", "squares", "mean", "axes=[1,2]"},
                                               {"Add", "mean,epsilon", "variance"},
                                               {"Sqrt", "variance", "deviation"},
                                               {"Div", "h,deviation", "unit"},
                                               {"Mul", "unit,scale", "y"},
                                               {0}});
}

static void group_norm_of_both_opsets(void)
{
    struct small_recipe recipe = {
        18,
        SHAPE(6, 5),
        {{"w", SHAPE(5, 5)},
         {"scale", SHAPE(2)},
         {"bias", SHAPE(2)},
         INTS("groups", 0, 2, 15),
         INTS("channels", 0, 6, 5)},
        {{"MatMul", "x,w", "h"}, {"GroupNormalization", "h,scale,bias", "y", "num_groups=2"}},
    };
    check_equals(recipe, (struct small_node[]){{"Reshape", "h,groups", "g"},
                                               {"InstanceNormalization", "g,scale,bias", "n"},
                                               {"Reshape", "n,channels", "y"},
                                               {0}});
    recipe.opset = 21;
    recipe.tensors[1].shape = recipe.tensors[2].shape = SHAPE(6);
    recipe.tensors[5] = (struct small_tensor)FLOATS("one", 1);
    check_equals(recipe, (struct small_node[]){{"Reshape", "h,groups", "g"},
                                               {"LayerNormalization", "g,one", "n"},
                                               {"Reshape", "n,channels", "unit"},
                                               {"Transpose", "unit", "last", "perm=[0,2,1]"},
                                               {"Mul", "last,scale", "scaled"},
                                               {"Add", "scaled,bias", "shifted"},
                                               {"Transpose", "shifted", "y", "perm=[0,2,1]"},
                                               {0}});
}

/* Four heads of queries share two of keys and values. */
static void causal_grouped_attention(void)
{
    const float causal[] = {0, -INFINITY, -INFINITY, 0, 0, -INFINITY, 0, 0, 0};
    struct small_recipe recipe = {
        23,
        SHAPE(4, 3, 4),
        {{"w", SHAPE(4, 4)},
         {"k", SHAPE(SMALL_BATCH, 2, 3, 4)},
         {"v", SHAPE(SMALL_BATCH, 2, 3, 5)},
         INTS("shared", 0, 0, 1, 1),
         FLOATS("scale", 0.5f),
         {"mask", SHAPE(3, 3), DTYPE_F32, causal}},
        {{"MatMul", "x,w", "q"}, {"Attention", "q,k,v", "y", "is_causal=1"}},
    };
    check_equals(recipe, (struct small_node[]){{"Gather", "k,shared", "keys", "axis=1"},
                                               {"Gather", "v,shared", "values", "axis=1"},
                                               {"Transpose", "keys", "columns", "perm=[0,1,3,2]"},
                                               {"MatMul", "q,columns", "raw"},
                                               {"Mul", "raw,scale", "scaled"},
                                               {"Add", "scaled,mask", "scores"},
                                               {"Softmax", "scores", "weights"},
                                               {"MatMul", "weights,values", "y"},
                                               {0}});
}

static void rotary_embedding(void)
{
    const int64_t twice[][4] = {{0, 1, 0, 1}, {0, 0, 1, 1}},
                  partner[][4] = {{2, 3, 0, 1}, {1, 0, 3, 2}};
    const float signs[][4] = {{-1, -1, 1, 1}, {-1, 1, -1, 1}};
    for (int interleaved = 0; interleaved < 2; interleaved++) {
        struct small_recipe recipe = {
            23,
            SHAPE(2, 5, 4),
            {{"w", SHAPE(4, 4)},
             {"cos", SHAPE(1, 5, 2)},
             {"sin", SHAPE(1, 5, 2)},
             {"twice", SHAPE(4), DTYPE_I64, twice[interleaved]},
             {"partner", SHAPE(4), DTYPE_I64, partner[interleaved]},
             {"signs", SHAPE(4), DTYPE_F32, signs[interleaved]}},
            {{"MatMul", "x,w", "h"},
             {"RotaryEmbedding", "h,cos,sin", "y", interleaved ? "interleaved=1" : NULL}},
        };
        check_equals(recipe, (struct small_node[]){{"Gather", "cos,twice", "c", "axis=2"},
                                                   {"Gather", "sin,twice", "s", "axis=2"},
                                                   {"Gather", "h,partner", "swapped", "axis=3"},
                                                   {"Mul", "swapped,signs", "turned"},
                                                   {"Mul", "h,c", "along"},
                                                   {"Mul", "turned,s", "across"},
                                                   {"Add", "along,across", "y"},
                                                   {0}});
    }
}

/* Halving 4 elements with a widened triangle weighs them 3:3:1:0 and 0:1:3:3. */
static void resize_of_named_axes_with_antialiasing(void)
{
    const float halving[] = {3 / 7.0f, 0, 3 / 7.0f, 1 / 7.0f, 1 / 7.0f, 3 / 7.0f, 0, 3 / 7.0f};
    struct small_recipe recipe = {
        18,
        SHAPE(5, 4),
        {{"w", SHAPE(4, 4)}, INTS("sizes", 2), {"halving", SHAPE(4, 2), DTYPE_F32, halving}},
        {{"MatMul", "x,w", "h"},
         {"Resize", "h,,,sizes", "y", "axes=[-1] mode=linear antialias=1 exclude_outside=1"}},
    };
    check_equals(recipe, (struct small_node[]){{"MatMul", "h,halving", "y"}, {0}});
}

/* Each follows a convolution, and so gets [N, 4, 3, 2] held channels-last. */
static void gradients_pass_through(void)
{
    const int64_t picks[] = {2, 0, 1, 1, 0, 0}, one = 1;
    const struct small_node nodes[] = {
        {"LogSoftmax", "h", "y", "axis=2"},
        {"LpNormalization", "h", "y", "axis=1"},
        {"LRN", "h", "y", "size=3 alpha=2.0"},
        {"LayerNormalization", "h,h", "y"},
        {"Gather", "h,one", "y", "axis=2"},
        {"GatherElements", "h,elements", "y", "axis=2"},
        {"GatherND", "h,coordinates", "y", "batch_dims=1"},
        {"Resize", "h,,scales", "y", "mode=linear coordinate_transformation_mode=align_corners"},
    };
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        check_gradients(&(struct small_recipe){
            0,
            SHAPE(2, 3, 2),
            {{"w", SHAPE(4, 2, 1, 1)},
             {"one", {0}, DTYPE_I64, &one},
             {"elements", SHAPE(SMALL_BATCH, 2, 1, 1), DTYPE_I64, picks},
             {"coordinates", SHAPE(SMALL_BATCH, 2), DTYPE_I64, picks},
             FLOATS("scales", 1, 1, 2, 3)},
            {{"Conv", "x,w", "h"}, nodes[i]},
        });
}

/* Each node doubles every element, is written for a batch of 2, and is run at another. */
static void a_baked_batch_is_carried(void)
{
    const int64_t coordinates[] = {0, 0, 0, 0, 0, 1, 0, 1, 1, 0, 1, 0, 1, 1, 1, 1};
    const struct small_node nodes[] = {{"GatherND", "x,coordinates", "y"},
                                       {"Resize", "x,,,sizes", "y"}};
    for (size_t n = 0; n < COUNT_OF(nodes); n++) {
        struct small_recipe recipe = {
            0,
            SHAPE(2),
            {{"coordinates", SHAPE(2, 4, 2), DTYPE_I64, coordinates}, INTS("sizes", 2, 4)},
            {nodes[n]},
        };
        struct small_model *small = small_model_create(&recipe, EBB_LOSS_MSE);
        small->model.inputs.items[0]->shape.dims[0] = 2;
        REQUIRE_OK(small_model_step(small, STEP_PREDICT, 0));
        for (int i = 0; i < SMALL_BATCH * 4; i++)
            CHECK(small->y[i] == small->x[i / 2], "%s: element %d", nodes[n].op_type, i);
        small_model_free(small);
    }
}

static void bad_nodes_are_refused(void)
{
    const struct {
        struct small_node node;
        const char *words;
    } cases[] = {
        {{"Resize", "x,,huge", "y"}, "cannot resize an axis"},
        {{"Resize", "x,,huge", "y", "mode=area"}, "mode \"area\" is not supported"},
        {{"Resize", "x", "y"}, "a scale or a size"},
        {{"GatherND", "x,indices", "y"}, "do not fit"},
        {{"Gather", "x,x", "y"}, "must be integers"},
        {{"Attention", "x,x,x", "y"}, "into heads"},
        {{"RotaryEmbedding", "x,x,x", "y"}, "into heads"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct small_recipe recipe = {
            23, SHAPE(4), {FLOATS("huge", 1, 1e30f), INTS("indices", 0, 0, 0)}, {cases[i].node}};
        struct small_model *small = small_model_create(&recipe, EBB_LOSS_MSE);
        CHECK_FAILS(small_model_step(small, STEP_PREDICT, 0), EBB_INVALID, cases[i].words);
        small_model_free(small);
    }
}

TEST_MAIN(TEST(rms_norm), TEST(group_norm_of_both_opsets), TEST(causal_grouped_attention),
          TEST(rotary_embedding), TEST(resize_of_named_axes_with_antialiasing),
          TEST(gradients_pass_through), TEST(a_baked_batch_is_carried), TEST(bad_nodes_are_refused))
