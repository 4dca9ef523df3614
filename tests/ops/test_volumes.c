/* Convolutions and pools over three spatial axes, and MaxPool's indices. */
#include "base/sizes.h"
#include "tests/ops/model_run.h"
#include "tests/ops/model_text.h"
#include "tests/ops/small_model.h"
#include "tests/support/test.h"

/* Runs both in small tiles. Their results have the same elements, though not the same shape. */
static void check_alike(const char *first, const char *second)
{
    struct model models[] = {model_from_text(first), model_from_text(second)};
    struct model_run runs[] = {{.tile_bytes = 256}, {.tile_bytes = 256}};
    for (int i = 0; i < 2; i++)
        REQUIRE_OK(model_run(&models[i], &runs[i], &test_error));
    const struct tensor *a = runs[0].outputs, *b = runs[1].outputs;
    REQUIRE(tensor_bytes(a) == tensor_bytes(b));
    CHECK(relative_difference(a->data, b->data, (size_t)shape_elements(&a->shape)) < 1e-5, "%s",
          first);
    for (int i = 0; i < 2; i++) {
        graph_free(&runs[i].graph);
        model_free(&models[i]);
    }
}

static void the_depth_works_as_the_rows_do(void)
{
    static const char *const pairs[][2] = {
        {"x weight [2,4,7,1,5]; w weight [6,2,3,1,2]; b weight [6];"
         "y Conv x w b group=2 strides=[2,1,1] dilations=[2,1,1] pads=[3,0,1,1,0,0];",
         "x weight [2,4,7,5]; w weight [6,2,3,2]; b weight [6];"
         "y Conv x w b group=2 strides=[2,1] dilations=[2,1] pads=[3,1,1,0];"},
        {"x weight [2,3,1,4,1]; w weight [2,3,3,3,1]; y Conv x w auto_pad=SAME_UPPER;",
         "x weight [2,3,1,4]; w weight [2,3,3,3]; y Conv x w auto_pad=SAME_UPPER;"},
        {"x weight [2,4,3,1,5]; w weight [4,3,3,1,2]; b weight [6]; y ConvTranspose x w b group=2"
         " strides=[3,1,2] dilations=[2,1,1] pads=[2,0,1,1,0,0] output_padding=[2,0,1];",
         "x weight [2,4,3,5]; w weight [4,3,3,2]; b weight [6]; y ConvTranspose x w b group=2"
         " strides=[3,2] dilations=[2,1] pads=[2,1,1,0] output_padding=[2,1];"},
        {"x weight [2,3,6,1,5]; y AveragePool x kernel_shape=[3,1,2] strides=[2,1,2]"
         " pads=[1,0,0,1,0,0] ceil_mode=1 count_include_pad=1;",
         "x weight [2,3,6,5]; y AveragePool x kernel_shape=[3,2] strides=[2,2]"
         " pads=[1,0,1,0] ceil_mode=1 count_include_pad=1;"},
        {"x weight [2,3,6,5,1]; y MaxPool x kernel_shape=[2,2,1] dilations=[2,1,1]"
         " pads=[1,0,0,1,1,0];",
         "x weight [2,3,6,5]; y MaxPool x kernel_shape=[2,2] dilations=[2,1] pads=[1,0,1,1];"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        check_alike(pairs[i][0], pairs[i][1]);
}

static void indices_point_at_the_maxima(void)
{
    static const char *const pools[][2] = {
        {"[2,3,9]", "kernel_shape=[3] strides=[2] pads=[1,1]"},
        {"[2,3,6,5]", "kernel_shape=[2,3] dilations=[2,1] strides=[1,2] pads=[1,2,0,1]"},
        {"[2,3,5,4,3]", "kernel_shape=[3,2,2] strides=[2,1,2] pads=[1,1,0,1,0,1]"},
    };
    struct region memory = {0};
    for (size_t i = 0; i < COUNT_OF(pools); i++) {
        const char *pool =
            region_format(&memory, "x weight %s; y,at MaxPool x %s;", pools[i][0], pools[i][1]);
        check_alike(region_format(&memory, "%s flat Reshape x [-1]; z Gather flat at;", pool),
                    region_format(&memory, "%s z Identity y;", pool));
    }
    region_free(&memory);
}

static void gradients_pass_through_volumes(void)
{
    struct small_model *small = small_model_create(
        &(struct small_recipe){
            .input = SHAPE(2, 4, 3, 3),
            .tensors = {{"down", SHAPE(3, 2, 3, 2, 2)},
                        {"bias", SHAPE(3)},
                        {"up", SHAPE(3, 2, 2, 2, 2)}},
            .nodes = {{"Conv", "x,down,bias", "a", "strides=[2,1,1] pads=[1,0,0,1,0,0]"},
                      {"ConvTranspose", "a,up", "b", "strides=[2,1,1]"},
                      {"AveragePool", "b", "y", "kernel_shape=[2,2,1]"}}},
        EBB_LOSS_MSE);
    small_model_check_gradients(small);
    small_model_free(small);
}

TEST_MAIN(TEST(the_depth_works_as_the_rows_do), TEST(indices_point_at_the_maxima),
          TEST(gradients_pass_through_volumes))
