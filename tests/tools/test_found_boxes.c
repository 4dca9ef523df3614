/* Suppression of overlaps, and mAP. */
#include "base/random.h"
#include "data/boxes/boxes.h"
#include "runtime/fit/detection/precision.h"
#include "tests/tools/text_models.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static double next_number(FILE *file)
{
    char word[32];
    REQUIRE(fscanf(file, "%31s", word) == 1);
    return strtod(word, NULL);
}

/* A true box has 1 for a score if it is a crowd. */
static struct ebb_box next_box(FILE *file)
{
    float numbers[6];
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        numbers[i] = (float)next_number(file);
    return (struct ebb_box){numbers[0], numbers[1], numbers[2],
                            numbers[3], numbers[5], (uint32_t)numbers[4]};
}

/* fixtures/coco_map.py wrote the case, and runs this on others too. */
static void map_equals_that_of_pycocotools(void)
{
    const char *other = getenv("EBB_MAP_CASE");
    FILE *file = fopen(other ? other : fixture_path("coco_map.txt"), "r");
    REQUIRE(file);
    struct precision precision = {.ranking.scratch_dir = test_path("")};
    int photos = (int)next_number(file), figures = (int)next_number(file);
    while (photos-- > 0) {
        struct box truth[16];
        size_t count = (size_t)next_number(file);
        struct ebb_boxes found = {(size_t)next_number(file)};
        REQUIRE(count <= COUNT_OF(truth) && found.count <= EBB_MOST_BOXES);
        for (size_t i = 0; i < count; i++) {
            struct ebb_box box = next_box(file);
            truth[i] =
                (struct box){box.left, box.top, box.right, box.bottom, box.label, box.score > 0};
        }
        for (size_t i = 0; i < found.count; i++)
            found.items[i] = next_box(file);
        REQUIRE_OK(precision_add_photo(&precision, truth, count, &found, &(struct box_tally){0},
                                       &test_error));
    }
    REQUIRE_OK(precision_finish(&precision, &test_error));
    CU_ASSERT(precision.scored_classes + 1 == (uint64_t)figures);
    while (figures-- > 0) {
        int label = (int)next_number(file);
        double map50 = next_number(file), map = next_number(file);
        struct class_precision ours = {.map50 = precision.map50, precision.map};
        REQUIRE(label < (int)precision.classes.count);
        if (label >= 0)
            ours = precision.classes.items[label];
        CHECK(fabs(ours.map50 - map50) < 1e-8 && fabs(ours.map - map) < 1e-8,
              "class %d has %.9f and %.9f, for %.9f and %.9f", label, ours.map50, ours.map, map50,
              map);
    }
    precision_free(&precision);
    fclose(file);
}

struct walk {
    struct ranked last;
    uint64_t count, order_sum, out_of_order;
};

static void follow(void *context, const struct ranked *next)
{
    struct walk *walk = context;
    const struct ranked *last = &walk->last;
    bool is_after = next->label != last->label   ? next->label > last->label
                    : next->score != last->score ? next->score < last->score
                                                 : next->order > last->order;
    walk->out_of_order += walk->count++ > 0 && !is_after;
    walk->order_sum += next->order;
    walk->last = *next;
}

static void a_ranking_that_outgrows_its_memory_stays_whole_and_in_order(void)
{
    const uint64_t count = 3 * RANKED_IN_RAM + 5;
    struct ranking ranking = {test_path("")};
    ebb_status status = EBB_OK;
    for (uint64_t i = 0; i < count && status == EBB_OK; i++) {
        uint64_t bits = random_bits(1, i);
        status = ranking_add(&ranking, (struct ranked){(float)(bits % 999), .label = bits >> 62},
                             &test_error);
    }
    REQUIRE_OK(status);
    struct walk walk = {0};
    REQUIRE_OK(ranking_visit(&ranking, follow, &walk, &test_error));
    CU_ASSERT(walk.count == count && walk.order_sum == count * (count - 1) / 2);
    CU_ASSERT(walk.out_of_order == 0 && ranking.held.capacity < 2 * (size_t)RANKED_IN_RAM);
    ranking_close(&ranking);
}

static void a_box_gives_way_to_a_better_one_of_its_class(void)
{
    /* The second overlaps the first by 9/11, and the third the second by 2/3 and the first by 7/13.
     */
    const float output[6][7] = {
        {10, 11, 13, 10, 50, NAN, 70},     {10, 10, 10, 10, 50, 10, 70},
        {10, 10, 10, 10, 4, 10, 0},        {10, 10, 10, 10, 4, 10, 5},
        {0.9f, 0.8f, 0.7f, 0, 0.2f, 1, 1}, {0, 0, 0, 0.75f, NAN, 0, 0},
    };
    struct ebb_boxes boxes;
    struct ebb_suppression rules = {sizeof rules, 0.25, 0.6};
    REQUIRE_OK(ebb_suppress(*output, 2, 7, &rules, &boxes, &test_error));
    const struct ebb_box wanted[] = {
        {5, 5, 15, 15, 0.9f, 0}, {5, 5, 15, 15, 0.75f, 1}, {8, 5, 18, 15, 0.7f, 0}};
    CU_ASSERT(boxes.count == 3 &&
              !memcmp((void *)boxes.items, (const void *)wanted, sizeof wanted));

    rules = (struct ebb_suppression){sizeof rules, 0, 1};
    REQUIRE_OK(ebb_suppress(*output, 2, 7, &rules, &boxes, &test_error));
    CU_ASSERT(boxes.count == 5);
    rules.min_score = 25;
    CHECK_FAILS(ebb_suppress(*output, 2, 7, &rules, &boxes, &test_error), EBB_INVALID, "0 and 1");
}

/* There are more candidates than are kept, and their scores tie. */
static void sliced_suppression_finds_the_same_boxes(void)
{
    enum { PHOTOS = 3, CLASSES = 3, POINTS = 9000 };
    static float output[PHOTOS][4 + CLASSES][POINTS];
    static struct ebb_boxes sliced[PHOTOS], whole;
    for (size_t i = 0; i < (size_t)PHOTOS * (4 + CLASSES) * POINTS; i++) {
        size_t row = i / POINTS % (4 + CLASSES);
        output[i / POINTS / (4 + CLASSES)][row][i % POINTS] =
            (float)(random_bits(2, i) % 64 + (row < 4 ? 100 : 0)) / (row < 4 ? 1.0f : 64.0f);
    }
    enter_test_folder();
    save_text_model("pass.onnx", "x input [-1,7,9000]; y Relu x");
    ebb_model *model;
    ebb_trainer *trainer;
    struct ebb_options options = ebb_default_options();
    options.batch = 2;
    options.threads = 1;
    options.tile_bytes = 64 * KIB;
    options.inference_only = true;
    options.search = EBB_SEARCH_OFF;
    REQUIRE_OK(ebb_model_open("pass.onnx", &model, &test_error));
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    const struct ebb_batch batch = {sizeof batch, PHOTOS, (const void *[]){output}};
    for (int round = 0; round < 2; round++) {
        const struct ebb_suppression rules = {sizeof rules, 0.1, round ? 0.9 : 0.5};
        REQUIRE_OK(ebb_detect(trainer, &batch, &rules, sliced, &test_error));
        for (size_t i = 0; i < PHOTOS; i++) {
            REQUIRE_OK(ebb_suppress(*output[i], CLASSES, POINTS, &rules, &whole, &test_error));
            CU_ASSERT(whole.count > 0 && (whole.count == EBB_MOST_BOXES) == round);
            CU_ASSERT(sliced[i].count == whole.count &&
                      !memcmp((void *)sliced[i].items, (void *)whole.items,
                              whole.count * sizeof *whole.items));
        }
    }
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
}

TEST_MAIN(TEST(map_equals_that_of_pycocotools),
          TEST(a_ranking_that_outgrows_its_memory_stays_whole_and_in_order),
          TEST(a_box_gives_way_to_a_better_one_of_its_class),
          TEST(sliced_suppression_finds_the_same_boxes))
