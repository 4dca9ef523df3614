/* Boxes and masks from the command and the daemon, and the photos on a run's page. */
#include "base/folders.h"
#include "data/images/write.h"
#include "runtime/fit/report/html/markup.h"
#include "tests/tools/daemon.h"
#include "tests/tools/runs.h"
#include "tests/tools/text_models.h"

#include <inttypes.h>
#include <math.h>
#include <png.h>
#include <signal.h>
#include <string.h>

#define WIDTH 96
#define HEIGHT 64
#define SIDE 40
#define CLASS "<b>square"

/* Dark, with a bright square at that corner. */
static void write_photo(const char *path, int width, int height, int left, int top)
{
    enter_test_folder();
    make_private_parents(path);
    uint8_t *pixels = calloc((size_t)width, (size_t)height);
    REQUIRE(pixels);
    for (int y = top; y < MIN(top + SIDE, height); y++)
        memset(pixels + (size_t)y * (size_t)width + left, 255, (size_t)MIN(SIDE, width - left));
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = width,
                       .height = height,
                       .flags = PNG_IMAGE_FLAG_FAST};
    REQUIRE(png_image_write_to_file(&image, path, 0, pixels, 0, NULL));
    free(pixels);
}

/* The label is `shift` pixels to the right of its square. */
static void write_labelled(const char *folder, int number, int shift)
{
    char path[64], text[64];
    int left = 2 + number * 7 % 13, top = 2 + number * 5 % 19;
    snprintf(path, sizeof path, "%s/images/%d.png", folder, number);
    write_photo(path, WIDTH, HEIGHT, left, top);
    snprintf(path, sizeof path, "%s/labels/%d.txt", folder, number);
    snprintf(text, sizeof text, "0 %g %g %g %g\n", (left + shift + SIDE / 2.0) / WIDTH,
             (top + SIDE / 2.0) / HEIGHT, (double)SIDE / WIDTH, (double)SIDE / HEIGHT);
    make_private_parents(path);
    write_text(path, text);
    snprintf(path, sizeof path, "%s/classes.txt", folder);
    if (!exists(path))
        write_text(path, CLASS "\n");
}

/* One validation photo, held/images/23.png, has a wrong label. */
static void train_detector(void)
{
    if (exists("run/model.onnx"))
        return;
    for (int i = 0; i < 24; i++)
        write_labelled(i < 16 ? "squares" : "held", i, i == 23 ? SIDE : 0);
    const struct outcome *run = ebbtrain_ok(
        "train zoo:smallcnn,channels=3 --data squares --val held --new-head --image-size 64x64 "
        "--batch 4 --epochs 15 --lr 0.005 --patience 15 --run-dir run --json" QUICKLY);
    double best = 0, best_step = 0;
    size_t index;
    json_t *line;
    json_array_foreach (run->lines, index, line) {
        if (line != run->last &&
            json_number_value(json_object_get(line, "validation_map")) > best) {
            best = number_of(line, "validation_map");
            best_step = number_of(line, "step");
        }
    }
    CHECK(number_of(run->last, "validation_map50") > 0.6, "%s", run->err);
    CU_ASSERT(number_of(run->last, "best_step") == best_step);
    run = ebbtrain_ok("eval run/model.onnx --data held --json --batch 4" QUICKLY);
    CU_ASSERT_DOUBLE_EQUAL(number_of(run->last, "map"), best, 0.02);
    CU_ASSERT(number_of(run->last, "objects") == 8 && number_of(run->last, "found") == 7);
    CU_ASSERT_STRING_EQUAL(
        text_of(json_array_get(json_object_get(run->last, "classes"), 0), "name"), CLASS);
}

static void a_detector_keeps_its_best_map_and_its_page_shows_the_mistakes(void)
{
    train_detector();
    const char *page = "run/report.html";
    CU_ASSERT(file_holds(page, "Precision against recall") && file_holds(page, "images/23.png"));
    CU_ASSERT(file_holds(page, "base64,/9j/") && file_holds(page, "<rect class=\"found\""));
    CU_ASSERT(!file_holds(page, CLASS));

    write_labelled("wrong", 1, SIDE);
    const struct outcome *run = ebbtrain_ok("eval run/model.onnx --data wrong --batch 1" QUICKLY);
    CHECK(strstr(run->out, "finds nothing") != NULL, "%s", run->out);
}

static void boxes_are_in_the_photos_pixels_and_drawn_on_a_copy(void)
{
    train_detector();
    write_photo("new/a.png", WIDTH, HEIGHT, 10, 12);
    const struct outcome *run =
        ebbtrain_ok("predict run/model.onnx --data new --out drawn/ --json" QUICKLY);
    const json_t *box = json_array_get(json_object_get(json_array_get(run->lines, 0), "boxes"), 0);
    CU_ASSERT_STRING_EQUAL(text_of(box, "class"), CLASS);
    CHECK(fabs(number_of(box, "left") - 10) < 7 && fabs(number_of(box, "top") - 12) < 7 &&
              fabs(number_of(box, "right") - 50) < 7 && fabs(number_of(box, "bottom") - 52) < 7,
          "%s", run->out);

    struct canvas copy;
    REQUIRE_OK(canvas_open(&copy, "drawn/a.jpg", 1000, 64 * MIB, &test_error));
    REQUIRE(copy.width == WIDTH && copy.height == HEIGHT);
    const uint8_t *edge = copy.pixels + 3 * (40 * WIDTH + lround(number_of(box, "left")));
    CU_ASSERT(edge[1] > edge[0] + 40); /* green, on a grey photo */
    canvas_close(&copy);

    /* It replaces its own copy, and no other file. */
    run = ebbtrain_ok("predict run/model.onnx --data new --out drawn --min-score 1" QUICKLY);
    CHECK(strstr(run->out, "a.png: nothing found") && strstr(run->err, "--min-score"), "%s",
          run->out);
    copy_file("fixtures/photos/large.jpg", "a.jpg");
    CHECK_REFUSED(ebbtrain("predict run/model.onnx --data a.jpg --out ."), 2, "would replace");
    CHECK_REFUSED(ebbtrain("predict run/model.onnx --data new --out ."), 2, "would replace");
    CHECK_REFUSED(ebbtrain("predict run/model.onnx --data drawn/a.jpg --out drawn"), 2, "replace");
    CHECK_REFUSED(ebbtrain("predict run/model.onnx --data new --out new/seen/"), 2, "outside it");
    CHECK_REFUSED(ebbtrain("predict run/model.onnx --data new --min-score 25"), 2, "0 and 1");
    CU_ASSERT(same_contents("a.jpg", "fixtures/photos/large.jpg"));
}

static void a_large_photo_is_drawn_inside_the_budget(void)
{
#ifdef EBB_SANITIZED
    test_skip("RSS under sanitizers");
#else
    train_detector();
    write_photo("wide.png", 2400, 1200, 0, 0);
    const char *draw = "predict run/model.onnx --data wide.png --out drawn" QUICKLY;
    uint64_t budget = named_least_budget(draw) + 4 * MIB;
    const struct outcome *run = ebbtrain_ok("%s --budget %" PRIu64, draw, budget);
    check_peak_rss(run, budget);
    CHECK(strstr(run->err, "no room for a larger one") && exists("drawn/wide.jpg"), "%s", run->err);
#endif
}

static void a_standing_job_promotes_by_map(void)
{
    train_detector();
    daemon_start("'standing': [{'name':'eye', 'watch':'@squares', 'deploy':'@live.onnx', "
                 "'model':'@run/model.onnx', 'validation':'@held', 'settle_seconds':0.2, "
                 "'args':['--steps=1','--lr=1e-6','--batch=4','--freeze-norm','--threads=1',"
                 "'--search=off','--tile=1M'], 'min_improvement':0.2}]");
    EVENTUALLY(job_now(1));
    ebbtrain_ok("job wait 1");
    CU_ASSERT(job_has(1, "message", "promoted: map 0.") && exists("live.onnx"));

    daemon_freeze();
    write_labelled("squares", 30, 0);
    daemon_thaw();
    EVENTUALLY(job_now(2));
    ebbtrain_ok("job wait 2");
    CU_ASSERT(job_has(2, "message", "refused: map 0."));
    CU_ASSERT(job_figure(2, "deployed_score") == job_figure(1, "new_score"));
    CU_ASSERT(count_matches("state/standing-*/*/labels/30.txt") == 1);
    daemon_stop(SIGTERM);
}

/* mAP counts boxes of any score, so an undertrained detector has some. */
static void a_detector_that_finds_nothing_is_not_deployed(void)
{
    train_detector();
    daemon_start("'standing': [{'name':'blind', 'watch':'@squares', 'deploy':'@blind.onnx', "
                 "'model':'zoo:smallcnn,channels=3', 'validation':'@held', 'settle_seconds':0.2, "
                 "'args':['--new-head','--image-size=64x64','--steps=4','--lr=0.001','--batch=4',"
                 "'--threads=1','--search=off','--tile=1M']}]");
    EVENTUALLY(job_now(1));
    ebbtrain_ok("job wait 1");
    CU_ASSERT(job_has(1, "message", "finds nothing") && !exists("blind.onnx"));
    daemon_stop(SIGTERM);
}

/* The photo is not square, so a crop would move the edge. */
static void predicted_masks_have_the_photos_size_and_train_again(void)
{
    static const char *const models[] = {
        "x input [-1,1,4,4]; d Sub 0.5 x; b Neg d; y Concat d b axis=1",
        "x input [-1,1,4,4]; d Sub 0.5 x; b Neg d; c Concat d b axis=1; y Transpose c "
        "perm=[0,2,3,1]",
        "x input [-1,1,4,4]; d Sub x 0.5; y Sigmoid d",
    };
    write_photo("scenes/images/a.png", 4 * SIDE, 2 * SIDE, 0, 0);
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        save_text_model("masker.onnx", models[i]);
        ebbtrain_ok("predict masker.onnx --data scenes/images --out scenes/masks/" QUICKLY);
        uint8_t mask[2][2 * SIDE][4 * SIDE];
        const struct picture whole = {4 * SIDE, 2 * SIDE, 1, FIT_STRETCH, .is_mask = true};
        struct image_facts facts;
        REQUIRE_OK(
            image_decode("scenes/masks/a.png", &whole, 64 * MIB, **mask, &facts, &test_error));
        int wrong = facts.width != 4 * SIDE || facts.height != 2 * SIDE;
        for (int y = 0; y < 2 * SIDE; y++)
            for (int x = 0; x < 4 * SIDE; x++)
                wrong += mask[0][y][x] != (x < SIDE && y < SIDE);
        CHECK(wrong == 0, "model %zu: %d pixels are wrong", i, wrong);
    }
    CU_ASSERT(number_of(ebbtrain_ok("eval masker.onnx --data scenes --json" QUICKLY)->last,
                        "accuracy") == 1);
}

static void masks_of_many_classes_and_of_two_read_back(void)
{
    const struct picture whole = {2, 1, 1, FIT_STRETCH, .is_mask = true};
    const struct class_map maps[] = {{2, 1, (uint16_t[]){7, 299}, 300},
                                     {2, 1, (uint16_t[]){0, 1}, 2, true}};
    static const uint8_t wanted[][4] = {{0, 1, 7, 299 - 256}, {0, 255}}; /* high bytes first */
    enter_test_folder();
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        FILE *file = fopen("mask.png", "w");
        REQUIRE(file);
        REQUIRE_OK(image_write_mask(file, &maps[i], 2, 1, &test_error));
        REQUIRE(fclose(file) == 0);
        uint8_t mask[4];
        struct image_facts facts;
        REQUIRE_OK(image_decode("mask.png", &whole, 64 * MIB, mask, &facts, &test_error));
        CHECK(!memcmp(mask, wanted[i], facts.is_16_bit ? 4 : 2) && facts.is_16_bit == (i == 0),
              "map %zu: %d and %d", i, mask[0], mask[1]);
    }
}

static void a_classifiers_page_shows_the_photo_that_is_in_the_wrong_folder(void)
{
    for (int i = 0; i < 12; i++) {
        char path[64];
        snprintf(path, sizeof path, "sky/%s/%s/%d.png", i < 8 ? "train" : "test",
                 i % 2 ? "night" : "day", i);
        write_photo(path, SIDE + i, SIDE, 0, i % 2 ? SIDE : 0);
    }
    write_photo("sky/test/night/<i>.png", SIDE - 1, SIDE, 0, 0);
    ebbtrain_ok("train zoo:smallcnn,size=8 --data sky --new-head --batch 4 --epochs 15 --lr 0.01 "
                "--run-dir sky-run" QUICKLY);
    const char *page = "sky-run/report.html";
    CU_ASSERT(file_holds(page, "night</bdi>, taken for <bdi>day") &&
              file_holds(page, "night/&#60;i&#62;.png") && !file_holds(page, "9.png"));
}

/* A figure's margin holds eight characters. */
static void check_labels(struct axis axis, double least, double most)
{
    CHECK(axis.bottom <= least && axis.top >= most * (1 - 1e-9) &&
              axis.top - axis.bottom < 8 * axis.tick,
          "%g to %g", least, most);
    for (long i = lround(axis.bottom / axis.tick); i <= lround(axis.top / axis.tick); i++) {
        struct short_text label = axis.format((double)i * axis.tick);
        CHECK(strlen(label.text) <= 8, "%s", label.text);
    }
}

static void axes_hold_their_values_and_have_short_labels(void)
{
    for (int i = -60; i < 100; i++) {
        double value = pow(1.37, i);
        check_labels(axis_of_numbers(0, value), 0, value);
        check_labels(axis_of_numbers(-value, value / 3), -value, value / 3);
        check_labels(axis_of_numbers(-value, 0), -value, 0);
        if (value < 5e7)
            check_labels(axis_of_seconds(value), 0, value);
    }
    CU_ASSERT_STRING_EQUAL(axis_of_seconds(1630).format(1500).text, "25 min");
}

TEST_MAIN(TEST(a_detector_keeps_its_best_map_and_its_page_shows_the_mistakes),
          TEST(boxes_are_in_the_photos_pixels_and_drawn_on_a_copy),
          TEST(a_large_photo_is_drawn_inside_the_budget), TEST(a_standing_job_promotes_by_map),
          TEST(a_detector_that_finds_nothing_is_not_deployed),
          TEST(predicted_masks_have_the_photos_size_and_train_again),
          TEST(masks_of_many_classes_and_of_two_read_back),
          TEST(a_classifiers_page_shows_the_photo_that_is_in_the_wrong_folder),
          TEST(axes_hold_their_values_and_have_short_labels))
