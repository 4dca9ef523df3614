/* Arrays get the preprocessing that a model saved, and training on them keeps that metadata true.
 */
#include "base/sizes.h"
#include "data/photos/preprocessing.h"
#include "model/handle.h"
#include "tests/io/data_files.h"
#include "tests/ops/model_text.h"

#include <ebbtrain/data.h>
#include <png.h>

#define OPTIONS(...) ((struct ebb_data_options){sizeof(struct ebb_data_options), __VA_ARGS__})
#define CHECK_VALUES(...)                                                                          \
    CHECK(relative_difference(got, (float[]){__VA_ARGS__}, COUNT_OF(((float[]){__VA_ARGS__}))) <   \
              1e-6,                                                                                \
          "they start %g, %g, %g", got[0], got[1], got[2])
#define CHECK_SAVED(key, words)                                                                    \
    CHECK(strstr(ebb_model_metadata(model, key), words), "%s", ebb_model_metadata(model, key))

#define TABLE(channels_first)                                                                      \
    "{\"columns\":[\"a\",\"b\"],\"mean\":[100,3],\"scale\":[5,0.5],\"window\":2,\"label\":null,"   \
    "\"targets_input\":true,\"channels_first\":" channels_first "}"
#define PHOTOS                                                                                     \
    "{\"width\":2,\"height\":1,\"channels\":3,\"fit\":\"crop\",\"mean\":[0.2,0.4,0.6],"            \
    "\"std\":[0.5,0.25,0.1]}"

static ebb_model *model;
static float got[6];

/* One that gives back its input. */
static void use_model(struct shape sample, const char *key, const char *value)
{
    ebb_model_close(model);
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, sample.rank, sample.dims, &test_error));
    REQUIRE_OK(ebb_model_add_node(model, "Identity", "x", "y", NULL, &test_error));
    REQUIRE_OK(ebb_model_add_output(model, "y", &test_error));
    REQUIRE_OK(ebb_model_set_metadata(model, key, value, &test_error));
}

static void read_values(const char *path, struct ebb_data_options options, int slot, size_t count)
{
    ebb_data *data;
    struct ebb_batch batch = {sizeof batch};
    REQUIRE_OK(ebb_data_open(model, path, &options, &data, &test_error));
    REQUIRE_OK(ebb_data_batch(data, 0, 0, 1, &batch, &test_error));
    for (size_t i = 0; i < count; i += 3)
        REQUIRE_OK(batch.read(batch.context, slot, i, MIN(3, count - i), got + i, &test_error));
    ebb_data_close(data);
}

static void rows_are_standardized_as_the_table_was(void)
{
    const char *rows = write_npy("a/x.npy", "|u1", "1, 2, 2", ELEMENTS(uint8_t, 110, 4, 95, 1));
    use_model(SHAPE(2, 2), EBB_TABLE_KEY, TABLE("false"));
    read_values(rows, OPTIONS(.unlabelled = true), 0, 4);
    CHECK_VALUES(2, 2, -1, -4);
    read_values(rows, OPTIONS(), EBB_LABELS, 4);
    CHECK_VALUES(2, 2, -1, -4);
    CHECK_SAVED(EBB_TABLE_KEY, "\"mean\":[100.0,3.0]");
    read_values(rows, OPTIONS(.no_standardize = true), 0, 4);
    CHECK_VALUES(110, 4, 95, 1);
    CHECK_SAVED(EBB_TABLE_KEY, "\"mean\":[0.0,0.0],\"scale\":[1.0,1.0]");

    use_model(SHAPE(2, 2), EBB_TABLE_KEY, TABLE("true"));
    rows = write_npy("b/x.npy", "<f4", "1, 2, 2", ELEMENTS(float, 110, 95, 4, 1));
    write_npy("b/y.npy", "<f4", "1, 2, 2", ELEMENTS(float, 100, 105, 3, 4));
    read_values(rows, OPTIONS(), 0, 4);
    CHECK_VALUES(2, -1, 2, -4);
    read_values(rows, OPTIONS(), EBB_LABELS, 4);
    CHECK_VALUES(0, 1, 0, 2);
}

static void pixels_are_normalised_as_the_photos_were(void)
{
    const char *path =
        write_npy("c/x.npy", "|u1", "1, 3, 1, 2", ELEMENTS(uint8_t, 0, 255, 0, 255, 0, 255));
    use_model(SHAPE(3, 1, 2), PREPROCESSING_KEY, PHOTOS);
    read_values(path, OPTIONS(.targets_input = true), 0, 6);
    CHECK_VALUES(-0.4f, 1.6f, -1.6f, 2.4f, -6, 4);
    CHECK_SAVED(PREPROCESSING_KEY, "[0.2, 0.4, 0.6]");
    read_values(path, OPTIONS(.targets_input = true, .normalize = "half"), 0, 6);
    CHECK_VALUES(-1, 1, -1, 1, -1, 1);
    CHECK_SAVED(PREPROCESSING_KEY, "\"mean\": [0.5, 0.5, 0.5]");

    use_model(SHAPE(3, 1, 2), PREPROCESSING_KEY, NULL);
    read_values(path, OPTIONS(.targets_input = true), 0, 6);
    CHECK_VALUES(0, 1, 0, 1, 0, 1);
    CHECK_SAVED(PREPROCESSING_KEY, "\"mean\": [0.0, 0.0, 0.0]");

    use_model(SHAPE(2, 2, 3), PREPROCESSING_KEY, PHOTOS);
    path =
        write_npy("d/x.npy", "<u2", "1, 2, 2, 3", (uint16_t[12]){0, 0, 0, 65535, 65535, 65535}, 24);
    read_values(path, OPTIONS(.unlabelled = true), 0, 6);
    CHECK_VALUES(-0.4f, -1.6f, -6, 1.6f, 2.4f, 4);
}

static void use_text(const char *text)
{
    ebb_model_close(model);
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    model_free(&model->model);
    model->model = model_from_text(text);
}

static void check_habit(const char *text, const char *wanted)
{
    use_text(text);
    const char *found = model_pixel_habit(&model->model, 3, false).normalize;
    CHECK(!strcmp(found, wanted), "%s takes %s", text, found);
}

static void a_graph_shows_what_pixels_it_expects(void)
{
    check_habit("x input [1,3,2,2]; y Relu x;", "imagenet");
    check_habit("x input [1,3,2,2]; a Transpose x; y Div a 255.0;", "bytes");
    check_habit("x input [1,2,2,3]; a Mul 0.0078 x; y Sub a 1.0;", "bytes");
    check_habit("x input [1,2,2,3]; y Add x [-103.9,-116.8,-123.7];", "bytes");
    check_habit("x input [1,2,2,3]; a Sub x [0.48,0.46,0.41]; y Div a [0.23,0.22,0.22];", "none");
    /* torchvision's Inception turns ImageNet's normalisation into its own. */
    check_habit("x input [1,3,2,2]; a Mul x 0.45; y Add a -0.19;", "imagenet");

    const char *path =
        write_npy("f/x.npy", "|u1", "1, 2, 2, 3", (uint8_t[12]){1, 2, 3, 4, 5, 6}, 12);
    use_text("x input [1,2,2,3]; y Div x 255.0;");
    read_values(path, OPTIONS(.targets_input = true), 0, 6);
    CHECK_VALUES(1, 2, 3, 4, 5, 6);
    CHECK_SAVED(PREPROCESSING_KEY, "\"layout\": \"NHWC\"");
    read_values(path, OPTIONS(.targets_input = true, .normalize = "bgr:bytes"), 0, 5);
    CHECK_VALUES(3, 2, 1, 6, 5);
    use_model(SHAPE(3, 1, 2), PREPROCESSING_KEY, NULL);
    path = write_npy("g/x.npy", "|u1", "1, 3, 1, 2", ELEMENTS(uint8_t, 1, 2, 3, 4, 5, 6));
    read_values(path, OPTIONS(.targets_input = true, .normalize = "bgr:bytes"), 0, 6);
    CHECK_VALUES(5, 6, 3, 4, 1, 2);
}

static void photos_reach_a_model_as_it_expects_them(void)
{
    const uint8_t colours[] = {10, 20, 30, 201, 202, 255};
    png_image image = {
        .version = PNG_IMAGE_VERSION, .width = 2, .height = 1, .format = PNG_FORMAT_RGB};
    const char *path = test_path("colours.png");
    REQUIRE(png_image_write_to_file(&image, path, 0, colours, 0, NULL));
    use_model(SHAPE(3, 1, 2), PREPROCESSING_KEY, NULL);
    for (int is_saved = 0; is_saved < 2; is_saved++) {
        read_values(path, OPTIONS(.unlabelled = true, .normalize = is_saved ? NULL : "caffe"), 0,
                    6);
        CHECK_VALUES(-73.939f, 151.061f, -96.779f, 85.221f, -113.68f, 77.32f);
        CHECK_SAVED(PREPROCESSING_KEY, "\"channel_order\": \"bgr\"");
    }

    use_model(SHAPE(3, 1, 2), PREPROCESSING_KEY, NULL);
    model->model.inputs.items[0]->dtype = DTYPE_U8;
    ebb_data *data;
    CHECK_FAILS(ebb_data_open(model, path, &OPTIONS(.unlabelled = true, .normalize = "half"), &data,
                              &test_error),
                EBB_INVALID, "takes uint8");
    REQUIRE_OK(ebb_data_open(model, path, &OPTIONS(.unlabelled = true), &data, &test_error));
    struct ebb_batch batch = {sizeof batch};
    int64_t levels[6];
    REQUIRE_OK(ebb_data_batch(data, 0, 0, 1, &batch, &test_error));
    REQUIRE_OK(batch.read(batch.context, 0, 0, 6, levels, &test_error));
    ebb_data_close(data);
    CU_ASSERT(!memcmp(levels, (int64_t[]){10, 201, 20, 202, 30, 255}, sizeof levels));
    CHECK_SAVED(PREPROCESSING_KEY, "\"dtype\": \"uint8\"");
}

static void train_on_floats(float least, float most)
{
    use_model(SHAPE(3, 1, 2), PREPROCESSING_KEY, PHOTOS);
    read_values(write_npy("e/x.npy", "<f4", "1, 3, 1, 2", ELEMENTS(float, least, most, 0, 0, 0, 0)),
                OPTIONS(.targets_input = true), 0, 2);
    CHECK_VALUES(least, most);
}

static void floats_leave_only_metadata_that_fits_them(void)
{
    train_on_floats(-0.4f, 1.6f);
    CHECK_SAVED(PREPROCESSING_KEY, "[0.2, 0.4, 0.6]");
    train_on_floats(0, 1);
    CHECK_SAVED(PREPROCESSING_KEY, "\"mean\": [0.0, 0.0, 0.0]");
    train_on_floats(0, 255);
    CU_ASSERT(!ebb_model_metadata(model, PREPROCESSING_KEY));
}

TEST_MAIN(TEST(rows_are_standardized_as_the_table_was),
          TEST(pixels_are_normalised_as_the_photos_were),
          TEST(a_graph_shows_what_pixels_it_expects), TEST(photos_reach_a_model_as_it_expects_them),
          TEST(floats_leave_only_metadata_that_fits_them))
