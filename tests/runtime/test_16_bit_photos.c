/* PNGs of 16 bits keep their levels, and such masks their classes. */
#include "base/sizes.h"
#include "tests/support/photo_files.h"

#include <ebbtrain/data.h>
#include <math.h>

#define SIDE 8
#define PIXELS (SIDE * SIDE)
#define OPTIONS(...)                                                                               \
    (&(struct ebb_data_options){sizeof(struct ebb_data_options), .normalize = "none",              \
                                .no_shuffle = true, __VA_ARGS__})

/* Value i of the file is first + i * step. */
static void write_ramp(const char *name, int side, int channels, int first, int step)
{
    uint16_t values[4 * PIXELS * 3];
    for (int i = 0; i < side * side * channels; i++)
        values[i] = (uint16_t)(first + i * step);
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = side,
                       .height = side,
                       .format = channels == 3 ? PNG_FORMAT_LINEAR_RGB : PNG_FORMAT_LINEAR_Y};
    REQUIRE(png_image_write_to_file(&image, photo_path(name), 0, values, 0, NULL));
}

static void read_sample(const char *source, const char *folder,
                        const struct ebb_data_options *options, uint64_t sample, int slot,
                        size_t count, void *elements)
{
    ebb_model *model;
    ebb_data *data;
    struct ebb_batch batch = {sizeof batch};
    REQUIRE_OK(ebb_model_open(source, &model, &test_error));
    REQUIRE_OK(ebb_data_open(model, test_path(folder), options, &data, &test_error));
    REQUIRE_OK(ebb_data_batch(data, 0, sample, 1, &batch, &test_error));
    REQUIRE_OK(batch.read(batch.context, slot, 0, count, elements, &test_error));
    ebb_data_close(data);
    ebb_model_close(model);
}

#define GREY "zoo:smallcnn,channels=1,size=8,classes=2"
#define COLOUR "zoo:smallcnn,channels=3,size=8,classes=2"

static void grey_levels_survive_the_cache_beside_8_bit_photos(void)
{
    write_ramp("grey/a/frame.png", SIDE, 1, 29440, 2);
    write_shade("grey/b/1.png", 51);
    write_ramp("grey/b/2.png", 2 * SIDE, 1, 1000, 2);
    float values[PIXELS];
    for (int run = 0; run < 2; run++) { /* the second finds them in the cache */
        read_sample(GREY, "grey", OPTIONS(), 0, 0, PIXELS, values);
        for (int i = 0; i < PIXELS; i++)
            CHECK(lroundf(values[i] * 65535) == 29440 + 2 * i, "pixel %d is %g", i,
                  values[i] * 65535);
    }
    read_sample(GREY, "grey", OPTIONS(), 1, 0, PIXELS, values);
    CU_ASSERT_DOUBLE_EQUAL(values[9], 0.2, 1e-6);
    read_sample(GREY, "grey", OPTIONS(), 2, 0, PIXELS, values);
    CU_ASSERT(lroundf(values[SIDE + 1] * 65535) == 1000 + 5 * (2 * SIDE + 1)); /* at (2.5, 2.5) */

    read_sample(GREY, "grey", OPTIONS(.augment = true, .no_flip = true), 0, 0, PIXELS, values);
    for (int y = 1; y < SIDE; y++)
        CU_ASSERT(values[y * SIDE] > values[(y - 1) * SIDE]);
}

static void colour_levels_survive(void)
{
    write_ramp("colour/frame.png", SIDE, 3, 300, 1);
    float values[3 * PIXELS];
    read_sample(COLOUR, "colour", OPTIONS(.unlabelled = true), 0, 0, COUNT_OF(values), values);
    for (int i = 0; i < 3 * PIXELS; i++)
        CHECK(lroundf(values[i] * 65535) == 300 + i % PIXELS * 3 + i / PIXELS, "value %d", i);
}

static void masks_keep_their_classes(void)
{
    static const char unet[] = "zoo:unet,channels=1,size=16,classes=512";
    int64_t labels[4 * PIXELS];
    write_shade("many/images/a.png", 9);
    write_ramp("many/masks/a.png", 2 * SIDE, 1, -1, 2);
    read_sample(unet, "many", OPTIONS(), 0, EBB_LABELS, COUNT_OF(labels), labels);
    for (int i = 0; i < 4 * PIXELS; i++)
        CHECK(labels[i] == (i ? 2 * i - 1 : -100), "pixel %d is %d", i, (int)labels[i]);

    write_shade("few/images/a.png", 9);
    write_ramp("few/masks/a.png", 2 * SIDE, 1, 0, 1);
    read_sample(unet, "few", OPTIONS(), 0, EBB_LABELS, COUNT_OF(labels), labels);
    CU_ASSERT(labels[254] == 254 && labels[255] == -100);
}

TEST_MAIN(TEST(grey_levels_survive_the_cache_beside_8_bit_photos), TEST(colour_levels_survive),
          TEST(masks_keep_their_classes))
