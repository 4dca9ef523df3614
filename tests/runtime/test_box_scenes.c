/* Boxes stay on their objects through letterboxing, EXIF's turns and augmenting. */
#include "tests/runtime/box_files.h"

#include <zlib.h>

#define PIXELS ((size_t)SIDE * SIDE)
#define MOST_ROWS 32
#define GREY (114 / 255.0f)

static float pixels[3 * PIXELS], rows[MOST_ROWS][BOX_FIELDS];

static void put_big_endian(uint8_t *bytes, uint32_t value)
{
    for (int i = 0; i < 4; i++)
        bytes[i] = (uint8_t)(value >> (24 - 8 * i));
}

/* Black, with white in `corners`, and an eXIf chunk after its header. */
static void write_object(const char *name, int width, int height, const int corners[4],
                         uint8_t orientation)
{
    enum { HEAD_BYTES = 33, CHUNK_BYTES = 38 };
    static uint8_t grey[128 * 128], file[4096];
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++)
            grey[y * width + x] =
                x >= corners[0] && y >= corners[1] && x < corners[2] && y < corners[3] ? 255 : 0;
    png_image image = {.version = PNG_IMAGE_VERSION, .width = width, .height = height};
    png_alloc_size_t bytes = sizeof file - CHUNK_BYTES;
    REQUIRE(png_image_write_to_memory(&image, file + CHUNK_BYTES, &bytes, 0, grey, 0, NULL));
    uint8_t chunk[CHUNK_BYTES] = "\0\0\0\x1a"
                                 "eXIfMM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01";
    chunk[27] = orientation;
    put_big_endian(chunk + CHUNK_BYTES - 4, (uint32_t)crc32(0, chunk + 4, CHUNK_BYTES - 8));
    memmove(file, file + CHUNK_BYTES, HEAD_BYTES);
    memcpy(file + HEAD_BYTES, chunk, CHUNK_BYTES);
    write_bytes(name, file, bytes + CHUNK_BYTES);
}

static void write_voc(const char *name, int width, int height, const int corners[4])
{
    write_text(name, text_of("<annotation><size><width>%d</width><height>%d</height></size><object>"
                             "<name>a</name><bndbox><xmin>%d</xmin><ymin>%d</ymin><xmax>%d</xmax>"
                             "<ymax>%d</ymax></bndbox></object></annotation>",
                             width, height, corners[0] + 1, corners[1] + 1, corners[2] + 1,
                             corners[3] + 1));
}

/* How far a point lies inside the row's box; it is negative outside. */
static float depth_in(const float *row, float x, float y)
{
    return MIN(MIN(x - row[1], row[3] - x), MIN(y - row[2], row[4] - y));
}

/* Every pixel in a box is bright. Returns the boxes, and counts bright pixels outside them all. */
static int read_and_check(uint64_t epoch, uint64_t position, int *strays)
{
    REQUIRE(model->model.most_boxes <= MOST_ROWS);
    read_floats(epoch, position, 0, COUNT_OF(pixels), pixels);
    read_floats(epoch, position, EBB_LABELS, (size_t)model->model.most_boxes * BOX_FIELDS, *rows);
    int count = 0, dark = 0;
    while (count < model->model.most_boxes && rows[count][0] == 0)
        count++;
    for (int y = 0; y < SIDE; y++) {
        for (int x = 0; x < SIDE; x++) {
            float depth = -SIDE,
                  value = pixels[(size_t)(x + y) % 3 * PIXELS + (size_t)y * SIDE + x];
            for (int i = 0; i < count; i++)
                depth = MAX(depth, depth_in(rows[i], (float)x + 0.5f, (float)y + 0.5f));
            dark += depth > 0.75f && value < 0.55f;
            *strays += depth < -0.3f && value > 0.55f;
        }
    }
    CHECK(!dark, "%d dark pixels in the boxes of sample %d", dark, (int)position);
    return count;
}

static void a_photo_is_letterboxed_in_the_centre(void)
{
    const int corners[] = {16, 8, 64, 40};
    write_object("wide/a.png", 128, 62, corners, 1);
    write_voc("wide/a.xml", 128, 62, corners);
    REQUIRE_OK(open_boxes("wide", TRAINING));
    int strays = 0;
    CU_ASSERT(read_and_check(0, 0, &strays) == 1 && !strays);
    CU_ASSERT(relative_difference(rows[0], (float[]){0, 8, 20, 32, 36, -1}, 6) == 0);
    const float shades[] = {pixels[15 * SIDE], pixels[16 * SIDE], pixels[46 * SIDE],
                            pixels[47 * SIDE]};
    CU_ASSERT(relative_difference(shades, (float[]){GREY, 0, 0, GREY}, 4) < 1e-6);
    CU_ASSERT(strstr(ebb_model_metadata(model, "ebbtrain.preprocessing.v1"), "letterbox") != NULL);

    struct letterbox place;
    size_t count;
    REQUIRE_OK(reopen("wide/a.png", OPTIONS(.unlabelled = true, .no_shuffle = true)));
    REQUIRE_OK(data_sample_boxes(data, 0, &(const struct box *){0}, &count, &place, &test_error));
    CU_ASSERT(!count && place.scale_x == 0.5f && place.scale_y == 0.5f);
    CU_ASSERT(place.left == 0 && place.top == 16 && place.width == 128 && place.height == 62);
    close_all();
}

/* One tool has drawn on the photos as they are stored, and another as they are shown. */
static void boxes_turn_with_their_photos(void)
{
    static const int shown[8][4] = {{4, 2, 20, 12},   {44, 2, 60, 12}, {44, 20, 60, 30},
                                    {4, 20, 20, 30},  {2, 4, 12, 20},  {20, 4, 30, 20},
                                    {20, 44, 30, 60}, {2, 44, 12, 60}};
    for (int i = 0; i < 8; i++) {
        write_object(text_of("stored/%d.png", i), 64, 32, shown[0], (uint8_t)(i + 1));
        write_voc(text_of("stored/%d.xml", i), 64, 32, shown[0]);
        write_object(text_of("shown/%d.png", i), 64, 32, shown[0], (uint8_t)(i + 1));
        write_voc(text_of("shown/%d.xml", i), i < 4 ? 64 : 32, i < 4 ? 32 : 64, shown[i]);
    }
    /* A script has given this one the stored size, which its box leaves. */
    write_voc("shown/7.xml", 64, 32, shown[7]);
    for (int is_stored = 0; is_stored < 2; is_stored++) {
        REQUIRE_OK(open_boxes(is_stored ? "stored" : "shown", TRAINING));
        CU_ASSERT(is_stored == (strstr(notes, "turning the boxes of 7 photos") != NULL));
        for (int i = 0, strays = 0; i < 8; i++)
            CHECK(read_and_check(0, (uint64_t)i, &strays) == 1 && !strays, "orientation %d", i + 1);
    }
    close_all();
}

static void write_scenes(void)
{
    for (int i = 0; i < 5; i++) {
        int width = 64 + 16 * i, height = 128 - 16 * i;
        const int corners[] = {width / 6, height / 4, width / 2, height * 3 / 4};
        write_object(text_of("scenes/%d.png", i), width, height, corners, 1);
        write_voc(text_of("scenes/%d.xml", i), width, height, corners);
    }
}

static int count_flips(void)
{
    int flips = 0, strays = 0;
    for (uint64_t epoch = 0; epoch < 20; epoch++) {
        CU_ASSERT(read_and_check(epoch, 4, &strays) == 1);
        flips += rows[0][1] + rows[0][3] > SIDE;
    }
    CU_ASSERT(!strays);
    return flips;
}

static void augmenting_moves_pixels_and_boxes_alike(void)
{
    static float first[3 * PIXELS];
    write_scenes();
    REQUIRE_OK(open_boxes("scenes", OPTIONS(.augment = true, .no_shuffle = true)));
    int flips = count_flips();
    CU_ASSERT(flips > 3 && flips < 17);
    read_floats(19, 4, 0, COUNT_OF(first), first);
    for (uint64_t seed = 0; seed < 2; seed++) {
        REQUIRE_OK(reopen("scenes", OPTIONS(.augment = true, .no_shuffle = true, .seed = seed)));
        read_floats(19, 4, 0, COUNT_OF(pixels), pixels);
        CU_ASSERT((relative_difference(pixels, first, COUNT_OF(first)) > 0) == seed);
    }
    REQUIRE_OK(reopen("scenes", OPTIONS(.augment = true, .no_shuffle = true, .no_flip = true)));
    CU_ASSERT(count_flips() == 0);
    close_all();
}

static void a_mosaic_has_room_for_four_photos(void)
{
    write_scenes();
    REQUIRE_OK(open_boxes("scenes", OPTIONS(.augment = true, .mosaic = 1)));
    int boxes = 0, most = 0, strays = 0;
    for (uint64_t i = 0; i < 30; i++) {
        int count = read_and_check(i / 5, i % 5, &strays);
        boxes += count;
        most = MAX(most, count);
    }
    /* What is left of an object that is mostly cut off has no box. */
    CHECK(most == 4 && boxes > 60 && strays < 30 * 80, "%d boxes, %d strays", boxes, strays);

    write_text("scenes/0.xml",
               VOC(OBJECT("a", 2, 2, 9, 9) OBJECT("a", 3, 2, 9, 9) OBJECT("a", 4, 2, 9, 9)
                       OBJECT("a", 5, 2, 9, 9) OBJECT("a", 6, 2, 9, 9) OBJECT("a", 7, 2, 9, 9)));
    REQUIRE_OK(open_boxes("scenes", OPTIONS(.augment = true, .mosaic = 0.5)));
    CU_ASSERT(model->model.most_boxes == 16);
    REQUIRE_OK(reopen("scenes", TESTING));
    read_floats(0, 0, EBB_LABELS, (size_t)16 * BOX_FIELDS, *rows);
    CU_ASSERT(rows[5][0] == 0 && rows[6][0] == -1 && rows[15][0] == -1);
    close_all();
}

/* Makes the node the input's only reader, and forgets how the photos were prepared. */
static void put_in_front(const char *type, const char *inputs, const char *attributes)
{
    struct model *detector = &model->model;
    struct model_tensor *input = detector->inputs.items[0];
    REQUIRE_OK(ebb_model_add_node(model, type, inputs, "floats", attributes, &test_error));
    struct model_node **nodes = detector->nodes.items, *front = nodes[detector->nodes.count - 1];
    for (size_t i = detector->nodes.count - 1; i > 0; i--) {
        nodes[i] = nodes[i - 1];
        if (nodes[i]->inputs[0] == input)
            nodes[i]->inputs[0] = front->outputs[0];
    }
    nodes[0] = front;
    REQUIRE_OK(ebb_model_set_metadata(model, "ebbtrain.preprocessing.v1", NULL, &test_error));
}

static void a_detector_that_takes_bytes_gets_them(void)
{
    static int64_t levels[3 * PIXELS];
    write_scenes();
    for (int augments = 0; augments < 2; augments++) {
        REQUIRE_OK(open_boxes("scenes", OPTIONS(.augment = augments)));
        read_floats(0, 0, 0, COUNT_OF(pixels), pixels);
        put_in_front("Cast", model->model.inputs.items[0]->name, "to=1");
        model->model.inputs.items[0]->dtype = DTYPE_U8;
        REQUIRE_OK(reopen("scenes", OPTIONS(.augment = augments)));
        struct ebb_batch batch = {sizeof batch};
        REQUIRE_OK(ebb_data_batch(data, 0, 0, 1, &batch, &test_error));
        REQUIRE_OK(batch.read(batch.context, 0, 0, COUNT_OF(levels), levels, &test_error));
        float worst = 0;
        for (size_t i = 0; i < COUNT_OF(levels); i++)
            worst = MAX(worst, fabsf((float)levels[i] - 255 * pixels[i]));
        CHECK(worst < 0.51f, "a level is off by %g", worst);
    }
    close_all();
}

static void a_detector_that_divides_by_255_gets_bytes(void)
{
    static float levels[3 * PIXELS];
    write_scenes();
    REQUIRE_OK(open_boxes("scenes", OPTIONS(.augment = false)));
    read_floats(0, 0, 0, COUNT_OF(pixels), pixels);
    REQUIRE_OK(
        ebb_model_add_constant(model, "white", EBB_FLOAT, 0, NULL, &(float){255}, &test_error));
    char inputs[128];
    snprintf(inputs, sizeof inputs, "%s,white", model->model.inputs.items[0]->name);
    put_in_front("Div", inputs, NULL);
    REQUIRE_OK(reopen("scenes", OPTIONS(.augment = false)));
    read_floats(0, 0, 0, COUNT_OF(levels), levels);
    float brightest = 0, worst = 0;
    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        brightest = MAX(brightest, levels[i]);
        worst = MAX(worst, fabsf(levels[i] - 255 * pixels[i]));
    }
    CHECK(brightest > 100 && worst < 0.01f, "levels reach %g, and are off by %g", brightest, worst);
    close_all();
}

TEST_MAIN(TEST(a_detector_that_divides_by_255_gets_bytes),
          TEST(a_detector_that_takes_bytes_gets_them), TEST(a_photo_is_letterboxed_in_the_centre),
          TEST(boxes_turn_with_their_photos), TEST(augmenting_moves_pixels_and_boxes_alike),
          TEST(a_mosaic_has_room_for_four_photos))
