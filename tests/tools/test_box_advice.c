/* What is said about the slips that people make with photos and boxes. */
#include "runtime/fit/setup/classes.h"
#include "tests/runtime/box_files.h"

#include <string.h>

#define ROW "0 0.5 0.5 0.5 0.5\n"

static void half_a_data_set_leads_to_the_whole(void)
{
    write_photo("voc/JPEGImages/a.png");
    write_text("voc/Annotations/a.xml", VOC(OBJECT("cat", 2, 2, 9, 9)));
    write_photo("yolo/images/train/a.png");
    write_text("yolo/labels/train/a.txt", ROW);
    write_photo("flow/train/images/a.png");
    write_text("flow/train/labels/a.txt", ROW);
    write_text("flow/data.yaml", "names: [cat]");
    write_photo("bare/images/a.png");
    CHECK_FAILS(open_boxes("voc/JPEGImages", TRAINING), EBB_INVALID, "/voc, which has both");
    CHECK_FAILS(open_boxes("voc/Annotations/", TRAINING), EBB_INVALID, "has no photos. Give");
    CHECK_FAILS(open_boxes("yolo/images/train", TRAINING), EBB_INVALID, "/yolo, which has both");
    CHECK_FAILS(open_boxes("flow/train/images", TRAINING), EBB_INVALID, "/flow, which has both");
    REQUIRE_OK(open_boxes("flow", TRAINING));
    CHECK_FAILS(reopen("voc/JPEGImages", TRAINING), EBB_INVALID, "/voc, which has both");
    CHECK_FAILS(reopen("bare/images", TRAINING), EBB_INVALID, "has no boxes");
    close_all();
}

static void a_rare_name_near_a_common_one_is_taken_for_a_typo(void)
{
    static const struct {
        const char *name;
        int boxes;
        const char *meant;
    } classes[] = {
        {"person", 5},
        {"Person", 4, "person"},
        {"persn", 1, "person"},
        {"preson", 1, "person"},
        {"persons", 1, "person"},
        {"perzon", 1, "person"},
        {"parson", 2},
        {"person2", 1},
        {"pers", 1},
        {"car", 5},
        {"cat", 1},
    };
    char xml[4096] = "<annotation>";
    for (size_t i = 0; i < COUNT_OF(classes); i++)
        for (int box = 0; box < classes[i].boxes; box++)
            snprintf(xml + strlen(xml), sizeof xml - strlen(xml),
                     "<object><name>%s</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>%d</"
                     "xmax><ymax>9</ymax></bndbox></object>",
                     classes[i].name, 10 + box);
    snprintf(xml + strlen(xml), sizeof xml - strlen(xml), "</annotation>");
    write_photo("typos/a.png");
    write_text("typos/a.xml", xml);
    REQUIRE_OK(open_boxes("typos", TRAINING));
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        size_t label = 0;
        while (strcmp(ebb_data_class_name(data, label), classes[i].name) != 0)
            label++;
        const char *meant = class_meant_by(data, label), *wanted = classes[i].meant;
        CHECK(!strcmp(meant ? meant : "", wanted ? wanted : ""), "%s", classes[i].name);
    }
    close_all();
}

TEST_MAIN(TEST(half_a_data_set_leads_to_the_whole),
          TEST(a_rare_name_near_a_common_one_is_taken_for_a_typo))
