/* Folders of photos as data sets: pixels, classes, splits, the cache, augmenting, and masks. */
#include "base/sizes.h"
#include "model/preprocessing.h"
#include "tests/support/photo_files.h"

#include <ebbtrain/data.h>
#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#define SIDE 12
#define PIXELS ((size_t)SIDE * SIDE)
#define OPTIONS(...)                                                                               \
    (&(struct ebb_data_options){sizeof(struct ebb_data_options), .notify = keep_note, __VA_ARGS__})
#define PLAIN(...) OPTIONS(.normalize = "none", .no_shuffle = true, __VA_ARGS__)

static ebb_model *model;
static ebb_data *data;
static struct ebb_data_info info = {sizeof info};
static char notes[8192];

static void keep_note(void *context, const char *message)
{
    (void)context;
    snprintf(notes + strlen(notes), sizeof notes - strlen(notes), "%s\n", message);
}

static void close_all(void)
{
    ebb_data_close(data);
    ebb_model_close(model);
    data = NULL;
    model = NULL;
}

static void use_zoo(const char *name, int classes)
{
    char source[96];
    snprintf(source, sizeof source, "zoo:%s,channels=3,size=%d,classes=%d", name, SIDE, classes);
    close_all();
    REQUIRE_OK(ebb_model_open(source, &model, &test_error));
}

static ebb_status open_path(const char *path, const struct ebb_data_options *options)
{
    ebb_data_close(data);
    data = NULL;
    notes[0] = '\0';
    TRY(ebb_data_open(model, path, options, &data, &test_error));
    ebb_data_describe(data, &info);
    return EBB_OK;
}

static ebb_status open_data(const char *name, const struct ebb_data_options *options)
{
    return open_path(test_path(name), options);
}

/* In pieces that fit neither rows nor channels. */
static void read_sample(uint64_t epoch, uint64_t position, int slot, size_t count, void *elements)
{
    struct ebb_batch batch = {sizeof batch};
    size_t bytes = slot == EBB_LABELS ? sizeof(int64_t) : sizeof(float);
    REQUIRE_OK(ebb_data_batch(data, epoch, position, 1, &batch, &test_error));
    for (size_t done = 0; done < count; done += 29)
        REQUIRE_OK(batch.read(batch.context, slot, done, MIN(count - done, 29),
                              (char *)elements + done * bytes, &test_error));
}

static int shade_at(uint64_t position)
{
    float value;
    read_sample(0, position, 0, 1, &value);
    return (int)lroundf(value * 255);
}

/* Like "10:0 20:1": each sample's shade and label. */
static void check_samples(const char *wanted)
{
    char got[256] = "";
    for (uint64_t i = 0; i < info.samples; i++) {
        int64_t label;
        read_sample(0, i, EBB_LABELS, 1, &label);
        snprintf(got + strlen(got), sizeof got - strlen(got), "%s%d:%d", i ? " " : "", shade_at(i),
                 (int)label);
    }
    CHECK(!strcmp(got, wanted), "got %s, wanted %s", got, wanted);
}

static void check_note(const char *words)
{
    CHECK(strstr(notes, words), "no note of '%s' in: %s", words, notes);
}

static void compare_kinds(const char *fixture, bool is_channels_last)
{
    static uint8_t expected[40][PIXELS * 3];
    FILE *file = fopen(fixture_path(fixture), "rb");
    REQUIRE(file);
    size_t count = fread(expected, sizeof *expected, COUNT_OF(expected), file);
    fclose(file);
    REQUIRE_OK(open_path(fixture_path("photos/kinds"), PLAIN(.unlabelled = true)));
    REQUIRE(count > 20 && info.samples == count);
    for (size_t sample = 0; sample < count; sample++) {
        float pixels[PIXELS * 3], worst = 0;
        read_sample(0, sample, 0, PIXELS * 3, pixels);
        for (size_t i = 0; i < PIXELS * 3; i++) {
            float got = 255 * pixels[is_channels_last ? i : i % 3 * PIXELS + i / 3];
            /* GCC 12 for ARM crashes on fmaxf() here. */
            worst = MAX(worst, fabsf(got - (float)expected[sample][i]));
        }
        const char *name = ebb_data_sample_name(data, sample);
        /* Pillow rounds and clips the cubic's overshoot between its two passes. */
        double slack = !strstr(fixture, "bicubic") ? 0 : strstr(name, "one-bit") ? 30 : 1;
        slack += strstr(name, "reduced.webp") ? 2 : 0; /* libwebp smooths less as it reduces */
        CHECK(worst < (strstr(name, "reduced") ? 3.5 : 1.5) + slack, "%s is off by %g", name,
              worst);
    }
}

static void every_kind_matches_pillow(void)
{
    use_zoo("smallcnn", 2);
    compare_kinds("photos/expected.rgb", false);
    REQUIRE_OK(ebb_model_set_metadata(
        model, PREPROCESSING_KEY,
        "{\"width\": 12, \"height\": 12, \"channels\": 3, \"fit\": \"crop\", \"mean\": [0, 0, 0],"
        "\"std\": [1, 1, 1], \"crop_pct\": 0.75, \"interpolation\": \"bicubic\"}",
        &test_error));
    compare_kinds("photos/bicubic.rgb", false);
    close_all();
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    REQUIRE_OK(
        ebb_model_add_input(model, "x", EBB_FLOAT, 3, (int64_t[]){SIDE, SIDE, 3}, &test_error));
    compare_kinds("photos/expected.rgb", true);
}

/* An editor's history and a thumbnail. This EXIF turns the photo upside down. */
static void large_chunks_of_a_png_are_no_damage(void)
{
    static const uint8_t exif[512 * KIB] = "MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\3";
    FILE *file = fopen(photo_path("edited.png"), "wb");
    REQUIRE(file);
    png_structp codec = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop header = png_create_info_struct(codec);
    png_init_io(codec, file);
    png_set_IHDR(codec, header, 2, 2, 8, PNG_COLOR_TYPE_GRAY, 0, 0, 0);
    png_write_info(codec, header);
    png_write_chunk(codec, (png_const_bytep) "iTXt", exif, sizeof exif);
    png_write_chunk(codec, (png_const_bytep) "eXIf", exif, sizeof exif);
    png_write_image(codec, (png_bytep[]){(uint8_t[]){10, 10}, (uint8_t[]){200, 200}});
    png_write_end(codec, NULL);
    png_destroy_write_struct(&codec, &header);
    fclose(file);

    use_zoo("smallcnn", 2);
    REQUIRE_OK(open_data("edited.png", PLAIN(.unlabelled = true)));
    CHECK(shade_at(0) == 200, "its top is %d", shade_at(0));
}

static void normalization_is_applied_and_remembered(void)
{
    use_zoo("smallcnn", 2);
    write_shade("one.png", 51);
    float pixels[PIXELS * 3];
    REQUIRE_OK(open_data("one.png", OPTIONS(.unlabelled = true)));
    read_sample(0, 0, 0, PIXELS * 3, pixels);
    CU_ASSERT_DOUBLE_EQUAL(pixels[2 * PIXELS], (0.2 - 0.406) / 0.225, 1e-5);
    check_note("normalize=imagenet");
    REQUIRE_OK(open_data("one.png", OPTIONS(.unlabelled = true, .normalize = "0,.1,0.3/0.5")));
    REQUIRE_OK(open_data("one.png", OPTIONS(.unlabelled = true)));
    read_sample(0, 0, 0, PIXELS * 3, pixels);
    CU_ASSERT_DOUBLE_EQUAL(pixels[PIXELS], 0.2, 1e-5);

    const char *const wrong[] = {"cifar", "0.5", "0.5/0", "1,2/1", "128/64", "0/1,1,1,1"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        CHECK_FAILS(open_data("one.png", OPTIONS(.normalize = wrong[i])), EBB_INVALID, "expected");
    CHECK_FAILS(open_data("one.png", OPTIONS(.image_size = "0")), EBB_INVALID, "WIDTHxHEIGHT");
    CHECK_FAILS(open_data("one.png", OPTIONS(.image_size = "64")), EBB_INVALID, "is fixed at");
    CHECK_FAILS(open_data("one.png", OPTIONS()), EBB_INVALID, "a subfolder for each class");
    CHECK_FAILS(open_data("one.png", OPTIONS()), EBB_INVALID, "target=input");
    CHECK_FAILS(open_path("synthetic", OPTIONS(.augment = true)), EBB_INVALID, "is for photos");
}

static void classes_go_by_name_across_splits(void)
{
    write_shade("pets/train/cat/1.png", 10);
    write_shade("pets/train/dog/more/2.PNG", 20);
    write_shade("pets/train/émeu/3.png", 30);
    write_shade("pets/Val/émeu/4.png", 40);
    write_shade("pets/test/dog/5.png", 50);
    write_shade("pets/train/loose.png", 1);
    write_shade("pets/train/.thumbnails/6.png", 1);
    write_bytes("pets/train/cat/._1.png", "junk", 4);
    write_bytes("pets/train/.DS_Store", "junk", 4);
    write_bytes("pets/train/cat/IMG_7.HEIC", "junk", 4);
    use_zoo("smallcnn", 5);
    CHECK_FAILS(open_data("pets", PLAIN()), EBB_INVALID, "the model has 5. Train with new_head");
    int64_t classes;
    REQUIRE_OK(ebb_data_count_classes(test_path("pets"), NULL, &classes, &test_error));
    REQUIRE_OK(ebb_model_new_head(model, classes, &test_error));

    REQUIRE_OK(open_data("pets", PLAIN()));
    check_samples("10:0 20:1 30:2");
    check_note("IMG_7.HEIC");
    check_note("loose.png");
    CU_ASSERT(info.has_held_out && info.has_validation && !ebb_data_class_name(data, 3));
    CU_ASSERT_STRING_EQUAL(ebb_data_class_name(data, 2), "émeu");
    REQUIRE_OK(open_data("pets", PLAIN(.held_out = true)));
    check_samples("50:1");
    REQUIRE_OK(open_data("pets", PLAIN(.held_out = true, .validation = true)));
    check_samples("40:2");
    REQUIRE_OK(open_data("pets/Val", PLAIN()));
    check_samples("40:2");
    write_shade("farm/cow/1.png", 1);
    CHECK_FAILS(open_data("farm", PLAIN()), EBB_INVALID, "'cow', which is not among the 3");

    use_zoo("smallcnn", 2);
    write_shade("vehicles/car/1.png", 10);
    write_shade("vehicles/train/1.png", 20);
    REQUIRE_OK(open_data("vehicles/", PLAIN()));
    check_samples("10:0 20:1");
    REQUIRE(!symlink("..", test_path("vehicles/car/up")));
    CHECK_FAILS(open_data("vehicles", PLAIN()), EBB_INVALID, "a link to a folder above");
}

static void grow(int from, int to)
{
    for (int shade = from; shade < to; shade++) {
        char name[32];
        snprintf(name, sizeof name, "grows/%c/%d.png", "ab"[shade % 2], shade);
        write_shade(name, shade);
    }
}

static void mark_part(const struct ebb_data_options *options, char side, char *sides)
{
    REQUIRE_OK(open_data("grows", options));
    for (uint64_t i = 0; i < info.samples; i++) {
        char *mark = &sides[shade_at(i)];
        CHECK(!*mark || *mark == side, "photo %d changed sides", shade_at(i));
        *mark = side;
    }
}

static void a_growing_folder_keeps_its_sides_and_its_work(void)
{
    use_zoo("smallcnn", 2);
    char sides[256] = "";
    for (int count = 100; count <= 200; count += 100) {
        grow(count - 100, count);
        mark_part(PLAIN(.part_to = 0.75), 't', sides);
        mark_part(PLAIN(.part_from = 0.75, .part_to = 1), 'v', sides);
        CHECK(strlen(sides) == (size_t)count, "a photo is on neither side");
    }
    CHECK(info.samples > 30 && info.samples < 70, "%d are held back", (int)info.samples);

    REQUIRE_OK(open_data("grows", PLAIN()));
    CHECK(!strstr(notes, "decoding"), "%s", notes);
    uint64_t fingerprint = info.fingerprint;
    REQUIRE(!rename(test_path("grows"), test_path("moved")));
    REQUIRE_OK(open_data("moved", PLAIN()));
    CU_ASSERT(info.fingerprint == fingerprint);
    write_shade("moved/a/0.png", 250);
    REQUIRE_OK(open_data("moved", PLAIN()));
    check_note("decoding 1 of 200");
    CU_ASSERT(shade_at(0) == 250 && info.fingerprint != fingerprint);
}

static void a_damaged_cache_is_made_again(void)
{
    use_zoo("smallcnn", 2);
    write_shade("two/a/1.png", 10);
    write_shade("two/b/1.png", 20);
    const struct ebb_data_options *options = PLAIN(.cache_dir = test_path("kept"));
    REQUIRE_OK(open_data("two", options));
    glob_t found;
    REQUIRE(!glob(test_path("kept/*"), 0, NULL, &found));
    const off_t lengths[] = {8192 + PIXELS * 3 + 5, 5000, 3};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        REQUIRE(!truncate(found.gl_pathv[0], lengths[i]));
        REQUIRE_OK(open_data("two", options));
        check_note(i ? "decoding 2 of 2" : "decoding 1 of 2");
        check_samples("10:0 20:1");
    }
    globfree(&found);
}

static void damaged_webp_and_bmp_are_named(void)
{
    static const char *const names[] = {"x-lossy-alpha.webp", "x-lossless.webp", "x-24.bmp",
                                        "x-runs-4.bmp", "x-fields.bmp"};
    use_zoo("smallcnn", 2);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char fixture[64];
        snprintf(fixture, sizeof fixture, "kinds/%s", names[i]);
        copy_photo(fixture, names[i], 90);
        CHECK_FAILS(open_data(names[i], PLAIN(.unlabelled = true)), EBB_INVALID, "is cut short");
    }
    write_bytes("moving.webp", "RIFF\x12\0\0\0WEBPANIM\6\0\0\0\0\0\0\0\0\0", 26);
    CHECK_FAILS(open_data("moving.webp", PLAIN(.unlabelled = true)), EBB_INVALID, "an animation");

    /* A lossless image of 16,384 pixels a side is refused by its header. */
    write_bytes("vast.webp", "RIFF\x12\0\0\0WEBPVP8L\6\0\0\0\x2f\xff\xff\xff\x0f\0", 26);
    CHECK_FAILS(open_data("vast.webp", PLAIN(.unlabelled = true, .budget_bytes = 64 * MIB)),
                EBB_NO_PLAN, "16384 x 16384");
    close_all();
}

static void bad_photos_are_all_named(void)
{
    use_zoo("smallcnn", 2);
    copy_photo("kinds/baseline.JPG", "bad/a/no-end-marker.jpg", 2);
    copy_photo("large.jpg", "bad/b/large.jpg", 0);
    CHECK_FAILS(open_data("bad", PLAIN(.budget_bytes = 8 * MIB)), EBB_NO_PLAN,
                "large.jpg, of 2048 x 1536 pixels");
    uint64_t named_mib = strtoull(strstr(test_error.message, "budget=") + 7, NULL, 10);
    REQUIRE_OK(open_data("bad", PLAIN(.budget_bytes = named_mib * MIB)));

    copy_photo("kinds/baseline.JPG", "bad/a/1.jpg", 100);
    copy_photo("kinds/progressive.jpeg", "bad/a/2.jpg", 30);
    copy_photo("kinds/interlaced.png", "bad/a/3.png", 100);
    write_bytes("bad/b/4.jpg", "", 0);
    write_bytes("bad/b/5.jpg", "\0\0\0\030ftypheic", 12);
    CHECK_FAILS(open_data("bad", PLAIN()), EBB_INVALID, "5.jpg is HEIC");
    const char *const named[] = {"1.jpg cannot", "2.jpg cannot", "3.png cannot", "4.jpg is empty"};
    for (size_t i = 0; i < COUNT_OF(named); i++)
        CHECK(strstr(test_error.message, named[i]), "%s", test_error.message);
    write_bytes("iphone/a/1.heic", "", 0);
    CHECK_FAILS(open_data("iphone", PLAIN()), EBB_INVALID, "Convert");
}

/* The left part is dark and of class 0; the rest is light, and `right` in the mask. */
static void write_pair(const char *photo, const char *mask, int right)
{
    uint8_t pixels[60 * 30];
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < sizeof pixels; i++)
            pixels[i] = (uint8_t)(i % 60 < 20 ? 0 : pass ? right : 255);
        write_grey(pass ? mask : photo, 60, 30, pixels);
    }
}

#define UNET "unet,layers=1,width=2"

static void masks_hold_classes(void)
{
    write_pair("roads/train/images/a.png", "roads/train/masks/a_mask.png", 2);
    write_pair("roads/train/images/b.png", "roads/train/masks/b.png", 255);
    write_pair("roads/val/images/a.png", "roads/val/masks/a.png", 255);
    int64_t classes, mask[PIXELS];
    REQUIRE_OK(ebb_data_count_classes(test_path("roads"), NULL, &classes, &test_error));
    CU_ASSERT_EQUAL(classes, 3);
    use_zoo(UNET, 3);
    REQUIRE_OK(open_data("roads", PLAIN()));
    read_sample(0, 0, EBB_LABELS, PIXELS, mask);
    CU_ASSERT(info.samples == 2 && mask[3] == 0 && mask[4] == 2 && mask[PIXELS - 1] == 2);
    REQUIRE_OK(open_data("roads", PLAIN(.held_out = true)));
    read_sample(0, 0, EBB_LABELS, PIXELS, mask);
    CU_ASSERT(info.samples == 1 && mask[4] == -100);
    CU_ASSERT(info.has_validation && !info.has_held_out);

    use_zoo(UNET, 2);
    write_pair("cells/images/train/a.png", "cells/masks/train/a.png", 255);
    REQUIRE_OK(open_data("cells", PLAIN()));
    read_sample(0, 0, EBB_LABELS, PIXELS, mask);
    CU_ASSERT(mask[3] == 0 && mask[4] == 1);
    write_shade("cells/images/train/b.png", 0);
    CHECK_FAILS(open_data("cells", PLAIN()), EBB_INVALID, "b.png has no mask");
    write_grey("cells/masks/train/b.png", 2, 1, (uint8_t[]){0, 0});
    CHECK_FAILS(open_data("cells", PLAIN()), EBB_INVALID, "its mask is 2 x 1");
    copy_photo("kinds/alpha.png", "cells/masks/train/b.png", 0);
    CHECK_FAILS(open_data("cells", PLAIN()), EBB_INVALID, "has colours");
}

static int count_flips(void)
{
    int flips = 0;
    for (uint64_t epoch = 0; epoch < 24; epoch++) {
        float pixels[PIXELS];
        int64_t mask[PIXELS];
        read_sample(epoch, 0, 0, PIXELS, pixels);
        read_sample(epoch, 0, EBB_LABELS, PIXELS, mask);
        for (size_t i = 0; i < PIXELS; i++)
            CHECK(mask[i] ? pixels[i] > 0.35 : pixels[i] < 0.65, "the mask left its photo");
        flips += mask[0] != 0;
    }
    return flips;
}

static void augmenting_follows_seed_epoch_and_sample(void)
{
    use_zoo(UNET, 2);
    write_pair("twins/images/a.png", "twins/masks/a.png", 1);
    write_pair("twins/images/b.png", "twins/masks/b.png", 1);
    float first[PIXELS], other[PIXELS];
    REQUIRE_OK(open_data("twins", PLAIN(.augment = true)));
    int flips = count_flips();
    CU_ASSERT(flips > 4 && flips < 20);
    read_sample(3, 0, 0, PIXELS, first);
    for (int i = 0; i < 2; i++) {
        read_sample(3 + i, 1 - i, 0, PIXELS, other);
        CU_ASSERT(relative_difference(other, first, PIXELS) > 0);
    }
    for (uint64_t seed = 0; seed < 2; seed++) {
        REQUIRE_OK(open_data("twins", PLAIN(.augment = true, .seed = seed)));
        read_sample(3, 0, 0, PIXELS, other);
        CU_ASSERT((relative_difference(other, first, PIXELS) > 0) == seed);
    }
    REQUIRE_OK(open_data("twins", PLAIN(.augment = true, .no_flip = true)));
    CU_ASSERT(count_flips() == 0);
    close_all();
}

TEST_MAIN(TEST(every_kind_matches_pillow), TEST(large_chunks_of_a_png_are_no_damage),
          TEST(normalization_is_applied_and_remembered), TEST(classes_go_by_name_across_splits),
          TEST(a_growing_folder_keeps_its_sides_and_its_work), TEST(a_damaged_cache_is_made_again),
          TEST(damaged_webp_and_bmp_are_named), TEST(bad_photos_are_all_named),
          TEST(masks_hold_classes), TEST(augmenting_follows_seed_epoch_and_sample))
