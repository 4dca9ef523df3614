/* Boxes as labelling tools write them: the formats, their layouts and splits, and their faults. */
#include "data/binding/survey.h"
#include "model/classes.h"
#include "tests/runtime/box_files.h"

/* One set of boxes. a and b train, c validates, and b has no objects. */
#define TRAINED "a: dog 4 2 12 10, cat 20.25 5 39 19; b:"
#define VALIDATED "c: cat 1 1 11 6"

#define VOC_A VOC(SIZE(40, 20) OBJECT("cat", 21.25, 6, 40, 20) OBJECT("dog", 5, 3, 13, 11))
#define VOC_C VOC(OBJECT("cat", 2, 2, 12, 7))
#define YOLO_A "0 0.2 0.3 0.2 0.4\n1 0.740625 0.6 0.46875 0.7\n"
#define YOLO_C "1 0.15 0.175 0.25 0.25"
#define NAMES "dog\ncat\nunused\n"
#define CATEGORIES                                                                                 \
    "\"categories\": [{\"id\": 0, \"name\": \"pets\", \"supercategory\": \"none\"},"               \
    "{\"id\": 7, \"name\": \"dog\"}, {\"id\": 3, \"name\": \"cat\"}]"
#define COCO_AB(folder)                                                                            \
    "{" CATEGORIES ", \"images\": [{\"id\": 9, \"file_name\": \"" folder "b.png\"},\n"             \
    "{\"id\": 4, \"file_name\": \"" folder "a.png\", \"width\": 40, \"height\": 20}],\n"           \
    "\"annotations\": [{\"image_id\": 4, \"category_id\": 3, \"bbox\": [20.25, 5, 18.75, 14],"     \
    "\"segmentation\": [[1, 2e1, -3.5]], \"area\": NaN, \"iscrowd\": 0, \"x\": \"\\\"]\\\\\"},\n"  \
    "{\"image_id\": \"4\", \"category_id\": 7.0, \"bbox\": [4, \"2\", 8, 8]}]}"
#define COCO_C(folder)                                                                             \
    "{\"annotations\": [{\"image_id\": 4, \"category_id\": 3, \"bbox\": [1, 1, 10, 5]}],"          \
    "\"images\": [{\"id\": 4, \"file_name\": \"" folder "c.png\"}], " CATEGORIES "}"

struct entry {
    const char *name, *text; /* without a text, a photo */
};

static void write_files(const char *root, const struct entry *entries)
{
    for (; entries->name; entries++) {
        const char *name = text_of("%s/%s", root, entries->name);
        if (entries->text)
            write_text(name, entries->text);
        else
            write_photo(name);
    }
}

#define WRITE(root, ...) write_files(root, (const struct entry[]){__VA_ARGS__, {0}})

/* The bits of two epochs of augmented batches. */
static uint64_t digest_of_training(const char *name)
{
    static float values[3 * SIDE * SIDE];
    REQUIRE_OK(open_boxes(name, OPTIONS(.augment = true, .seed = 5)));
    uint64_t digest = info.fingerprint;
    size_t labels = (size_t)model->model.most_boxes * BOX_FIELDS;
    for (uint64_t i = 0; i < 2 * info.samples; i++) {
        read_floats(i / info.samples, i % info.samples, 0, COUNT_OF(values), values);
        digest = fingerprint(values, sizeof values, digest);
        read_floats(i / info.samples, i % info.samples, EBB_LABELS, labels, values);
        digest = fingerprint(values, labels * sizeof *values, digest);
    }
    return digest;
}

static void check_layout(const char *name)
{
    static uint64_t first_digest;
    uint64_t digest = digest_of_training(name);
    first_digest = first_digest ? first_digest : digest;
    CHECK(digest == first_digest, "%s trains otherwise", name);
    CHECK(info.kind == EBB_DATA_BOXES && info.loss == EBB_LOSS_DETECTION && info.has_validation,
          "%s", name);
    CU_ASSERT_STRING_EQUAL(ebb_model_metadata(model, EBB_CLASSES_KEY), "[\"cat\", \"dog\"]");
    REQUIRE_OK(reopen(name, TRAINING));
    CHECK_BOXES(TRAINED);
    REQUIRE_OK(reopen(name, VALIDATION));
    CHECK_BOXES(VALIDATED);
}

static void every_layout_gives_the_same_batches(void)
{
    WRITE("voc/VOC2007", {"JPEGImages/a.png"}, {"JPEGImages/b.png"}, {"JPEGImages/c.png"},
          {"SegmentationClass/a.png"}, {"Annotations/a.xml", VOC_A}, {"Annotations/b.xml", VOC("")},
          {"Annotations/c.xml", VOC_C}, {"ImageSets/Main/train.txt", "b\r\na\r\n"},
          {"ImageSets/Main/val.txt", "c"}, {"ImageSets/Main/trainval.txt", "a\nb\nc\n"},
          {"ImageSets/Segmentation/val.txt", "a\n"});
    check_layout("voc");
    WRITE("beside", {"train/a.png"}, {"train/b.png"}, {"valid/c.png"}, {"train/a.xml", VOC_A},
          {"train/b.xml", "<?xml version='1.0' encoding='utf8'?><annotation/>"},
          {"valid/c.xml", VOC_C}, {"README.txt", "1 2 3 4 5"}, {"other.xml", "<project/>"});
    check_layout("beside");

    WRITE("roboflow", {"train/images/a.png"}, {"train/images/b.png"}, {"valid/images/c.png"},
          {"train/labels/a.txt", YOLO_A}, {"train/labels/b.txt", ""},
          {"valid/labels/c.txt", YOLO_C},
          {"data.yaml", "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
                        "nc: 2\nnames: ['dog', 'cat']\nroboflow:\n  names: [x]\n"});
    check_layout("roboflow");
    check_layout("roboflow/data.yaml");
    WRITE("sets/pets", {"images/one/a.png"}, {"images/one/b.png"}, {"images/two/c.png"},
          {"labels/one/a.txt", "\xef\xbb\xbf"
                               "0.0 .1 .1 .3 .1 .3 .5\r\n\r\n1\t0.740625 0.6 0.46875 0.7 "},
          {"labels/two/c.txt", YOLO_C}, {"runs/preview.png"},
          {"pets.yaml", "path: C:\\Users\\me\\pets\ntrain: images/one\nval: [images/two]\ntest:\n"
                        "names:\n  1: cat\n  0: dog\n"},
          {"../config/far.yml",
           "path: ../pets\ntrain: images/one\nval: images/two\nnames: [dog, cat]"});
    check_layout("sets/pets");
    check_layout("sets/config/far.yml");
    WRITE("darknet", {"x/a.png"}, {"x/b.png"}, {"x/c.png"}, {"x/a.txt", YOLO_A},
          {"x/c.txt", YOLO_C}, {"obj.names", NAMES},
          {"train.txt", "data/x/a.png\n/far/away/b.png\n"}, {"valid.txt", "data\\x\\c.png\n"});
    check_layout("darknet");
    WRITE("labelimg", {"train/a.png"}, {"train/b.png"}, {"val/c.png"}, {"train/a.txt", YOLO_A},
          {"val/c.txt", "0 0.15 0.175 0.25 0.25"}, {"train/classes.txt", NAMES},
          {"val/classes.txt", "cat\n"});
    check_layout("labelimg");

    WRITE("coco", {"train2017/a.png"}, {"train2017/b.png"}, {"val2017/c.png"}, {"test2017/d.png"},
          {"annotations/instances_train2017.json", COCO_AB("")},
          {"annotations/captions_train2017.json",
           "{\"images\": [{\"id\": 1, \"file_name\": \"a.png\"}], \"annotations\": [{\"id\": 1}]}"},
          {"annotations/instances_val2017.json", COCO_C("")});
    check_layout("coco");
    CU_ASSERT(info.has_unlabelled_split && !info.has_held_out);
    WRITE("studio", {"images/a.png"}, {"images/b.png"}, {"images/c.png"},
          {"train.json", COCO_AB("/data/upload/1/")}, {"val.json", COCO_C("images\\\\")},
          {"result.json", COCO_AB("images/")});
    check_layout("studio");

    WRITE("project", {"a.png"}, {"b.png"}, {"labels_test_2024.json", COCO_AB("")});
    REQUIRE_OK(open_boxes("project", TRAINING));
    CHECK_BOXES(TRAINED);

    REQUIRE_OK(open_boxes("coco/annotations/instances_train2017.json", TRAINING));
    CHECK_BOXES(TRAINED);
    CU_ASSERT(!info.has_validation);
    REQUIRE_OK(reopen("coco", OPTIONS(.unlabelled = true, .held_out = true, .no_shuffle = true)));
    CHECK_BOXES("d:");
    close_all();
}

static void no_photo_is_on_both_sides(void)
{
    WRITE("same", {"images/a.png"}, {"images/c.png"}, {"labels/a.txt", YOLO_A},
          {"labels/c.txt", YOLO_C}, {"data.yaml", "train: images\nval: images\nnames: [dog, cat]"});
    REQUIRE_OK(open_boxes("same", TRAINING));
    CU_ASSERT(info.samples == 2 && !info.has_validation);
    CHECK_NOTE("repeats the training photos");
    WRITE("same", {"data.yaml", "train: images\nval: v.txt\nnames: [dog, cat]"},
          {"v.txt", "./images/c.png"});
    REQUIRE_OK(open_boxes("same", TRAINING));
    CU_ASSERT(info.samples == 1 && info.has_validation);
    CHECK_NOTE("1 photo listed both for training and as held out");

    for (int i = 0; i < 12; i++) {
        write_photo(text_of("whole/%d.png", i));
        write_text(text_of("whole/%d.txt", i), i % 2 ? "1 .5 .5 .5 .5" : "0 .5 .5 .5 .5");
    }
    REQUIRE_OK(open_boxes("whole", OPTIONS(.no_shuffle = true, .part_to = 0.7)));
    char trained[1024];
    snprintf(trained, sizeof trained, "; %.1000s", list_boxes());
    uint64_t count = info.samples;
    REQUIRE_OK(reopen("whole", OPTIONS(.no_shuffle = true, .part_from = 0.7, .part_to = 1)));
    CU_ASSERT(count + info.samples == 12);
    for (uint64_t i = 0; i < info.samples; i++) {
        const char *leaf = strrchr(ebb_data_sample_name(data, i), '/') + 1;
        CU_ASSERT(!strstr(trained, text_of("; %ld:", strtol(leaf, NULL, 10))));
    }

    /* Roboflow's variants of a photo stay together. */
    for (int i = 0; i < 20; i++) {
        uint8_t shades[4] = {(uint8_t)i};
        write_grey(text_of("variants/%d_jpg.rf.%d.png", i / 5, i), 2, 2, shades);
        write_text(text_of("variants/%d_jpg.rf.%d.txt", i / 5, i), YOLO_C);
    }
    for (int tenths = 5; tenths < 10; tenths++) {
        REQUIRE_OK(open_boxes("variants", OPTIONS(.part_from = tenths / 10.0, .part_to = 1)));
        CU_ASSERT(info.samples % 5 == 0);
    }

    /* A folder is read by itself, wherever its data.yaml points. */
    WRITE("copy", {"images/train/c.png"}, {"labels/train/c.txt", YOLO_C});
    WRITE("original", {"images/train/a.png"}, {"labels/train/a.txt", YOLO_A});
    write_text("copy/data.yaml",
               text_of("path: %s\ntrain: images/train\nnames: [dog, cat]", test_path("original")));
    REQUIRE_OK(open_boxes("copy", TRAINING));
    CHECK_BOXES(VALIDATED);
    close_all();
}

static void flawed_boxes_are_mended_and_counted(void)
{
    WRITE(
        "mend", {"a.png"}, {"b.png"}, {"c.png"}, {"unlabelled.png"}, {"gone.xml", VOC_C},
        {"a.xml", VOC(OBJECT("cat", 31, 11, 61, 16) OBJECT("cat", 5, 5, 5, 9)
                          OBJECT("cat", 50, 5, 60, 9) OBJECT("cat", 31, 11, 61, 16))},
        {"b.xml", VOC(SIZE(80, 40) "<object><name> cat\n</name><difficult>1</difficult><part>"
                                   "<name>ear</name><bndbox><xmin>1</xmin></bndbox></part><bndbox>"
                                   "<xmin>3</xmin><ymin>3</ymin><xmax>23</xmax><ymax>13</ymax>"
                                   "</bndbox></object>")},
        {"renamed.xml",
         VOC("<filename>D:\\c.png</filename>" SIZE(0, 0) OBJECT("cat", 2, 2, 12, 7))});
    REQUIRE_OK(open_boxes("mend", TRAINING));
    CHECK_BOXES("a: cat 30 10 40 15; b: cat* 1 1 11 6; c: cat 1 1 11 6");
    CHECK_NOTE("cutting 2 boxes at the photo's edge");
    CHECK_NOTE(text_of("skipping 2 boxes without any area inside the photo, as in %s, line 3",
                       test_path("mend/a.xml")));
    CHECK_NOTE("skipping 1 exact copy");
    CHECK_NOTE("scaling the boxes of 1 photo");
    CHECK_NOTE("the labels of 1 missing photo");
    CHECK_NOTE("skipping 1 file without labels");
    CU_ASSERT(data_box_counts(data)[0] == 2);
    float labels[BOX_FIELDS];
    read_floats(0, 1, EBB_LABELS, BOX_FIELDS, labels);
    CU_ASSERT(labels[0] == -1);

    struct data_survey survey;
    REQUIRE_OK(data_survey(test_path("mend"), &TRAINING, &survey, &test_error));
    CU_ASSERT(survey.samples == 3 && survey.counts.count == 1 && survey.boxes.photo_aspect == 2);
    CU_ASSERT(survey.boxes.photo_side == 40 &&
              fabs(survey.boxes.median_side - sqrt(50) / 40) < 1e-6);
    data_survey_free(&survey);

    WRITE("zero", {"a.png"}, {"a.xml", VOC(OBJECT("cat", 0.0, 2, 12, 7))});
    REQUIRE_OK(open_boxes("zero", TRAINING));
    CHECK_BOXES("a: cat 0 2 12 7");

    /* The label of a photo that is gone does not go to another folder's of the same name. */
    WRITE("twins", {"images/x/a.png"}, {"images/y/a.png"}, {"images/y/c.png"},
          {"labels/x/a.txt", YOLO_C}, {"labels/x/c.txt", YOLO_A}, {"labels/y/a.txt", YOLO_C});
    REQUIRE_OK(open_boxes("twins", TRAINING));
    CHECK_BOXES("a: 1 1 1 11 6; a: 1 1 1 11 6; c:");
    CHECK_NOTE("1 photo without a file of labels will count as having no objects");
    CHECK_NOTE("the labels of 1 missing photo");
    close_all();
}

#define IMAGE "{\"images\": [{\"id\": 1, \"file_name\": \"a.png\"}],\n"

static void faults_are_named_by_file_and_line(void)
{
    static const struct {
        const char *name, *text, *words;
    } faults[] = {
        {"a.xml", "<annotation>\n<object>\n</annotation>", "a.xml, line 3 cannot be read as XML"},
        {"a.xml", "<!DOCTYPE a [\n<!ENTITY e 'cat'>]>" VOC(OBJECT("&e;", 2, 2, 9, 9)),
         "line 2 cannot be read as XML: it declares an entity"},
        {"a.xml", "<!DOCTYPE a SYSTEM 'a.dtd'>" VOC(OBJECT("&e;", 2, 2, 9, 9)), "never expanded"},
        {"a.xml", VOC(OBJECT("cat", 2, two, 9, 9)), "a.xml, line 2: <ymin> is 'two'"},
        {"a.xml", VOC("<object>\n<name>cat</name></object>"), "line 3: the <object> that ends"},
        {"a.xml", VOC(SIZE(20, 40) OBJECT("cat", 2, 2, 9, 9)), "is for a photo of 20 x 40"},
        {"labels.txt", "BACKGROUND\nDog\n", "a.xml, line 2: the class 'cat' is not in labels.txt"},
        {"a.txt", YOLO_C "\n2 .5 .5 .1 .1", "a.txt, line 2: the class 2 has no name in data.yaml"},
        {"a.txt", "0 20 10 4 4", "a.txt, line 1: 20 is no fraction"},
        {"a.txt", "\n0 .5 .5 .1", "a.txt, line 2: the row has 4 numbers"},
        {"a.txt", "0 0,5 0,5 0,1 0,1", "'0,5' is no number"},
        {"a.txt", "-1 .5 .5 .1 .1", "must be a whole number"},
        {"data.yaml", "names: [dog, cat]\nnc: '2", "line 2 cannot be read as YAML"},
        {"data.yaml", "a: &a [dog, cat]\nnames: *a", "data.yaml, line 2: names takes plain values"},
        {"data.yaml", "", "data.yaml names no classes"},
        {"data.yaml", "nc: 3\nnames: [dog, cat]", "has nc: 3, and names 2"},
        {"c.json", IMAGE "\"annotations\": [\n{\"image_id\": 1,", "c.json, line 3 is not the JSON"},
        {"c.json", IMAGE "\"info\": {\"a\": [1 2]}}", "c.json, line 2 is not the JSON"},
        {"c.json",
         IMAGE
         "\"annotations\": [\n\n{\"image_id\": 1, \"category_id\": 5, \"bbox\": [1, 1, 2, 2]}]}",
         "c.json, line 4: the category 5 is not among"},
        {"c.json", IMAGE "\"annotations\": [{\"image_id\": 1, \"bbox\": [1, 1, 2]}]}",
         "c.json, line 2: an annotation needs a \"bbox\""},
        {"c.json", IMAGE "\"annotations\": []}", "has no box on any"},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        char root[32];
        snprintf(root, sizeof root, "fault%zu", i);
        WRITE(root, {"a.png"});
        if (!strcmp(faults[i].name, "labels.txt"))
            WRITE(root, {"a.xml", VOC_C});
        else if (strstr(faults[i].name, ".txt") || strstr(faults[i].name, ".yaml"))
            WRITE(root, {"a.txt", YOLO_C}, {"data.yaml", "names: [dog, cat]"});
        WRITE(root, {faults[i].name, faults[i].text});
        CHECK_FAILS(open_boxes(root, TRAINING), EBB_INVALID, faults[i].words);
    }
    WRITE("two", {"a.png"}, {"b.png"}, {"a.xml", "<annotation>"}, {"b.xml", ""});
    CHECK_FAILS(open_boxes("two", TRAINING), EBB_INVALID, "no element found; ");
    WRITE("emptied", {"a.png"}, {"a.txt", YOLO_C}, {"classes.txt", "\n"});
    CHECK_FAILS(open_boxes("emptied", TRAINING), EBB_INVALID, "classes.txt names no classes");
    WRITE("either", {"a.png"}, {"a.PNG"}, {"a.txt", YOLO_C});
    CHECK_FAILS(open_boxes("either", TRAINING), EBB_INVALID, "may mean");
    close_all();
}

static void classes_and_boxes_are_told_apart(void)
{
    WRITE("both", {"cat/a.png"}, {"dog/c.png"}, {"cat/a.xml", VOC_A}, {"dog/c.xml", VOC_C});
    WRITE("captioned", {"cat/a.png"}, {"dog/c.png"}, {"cat/a.txt", "a cat on 2 mats"},
          {"dog/c.json", "{\"shapes\": []}"});
    CU_ASSERT(ebb_data_kind_of(test_path("captioned"), NULL, NULL) == EBB_DATA_PHOTOS);
    REQUIRE_OK(open_boxes("both", TRAINING));
    CHECK_NOTE("as the classes of whole photos");
    CHECK_FAILS(reopen("captioned", TRAINING), EBB_INVALID, "has no boxes");
    close_all();
    REQUIRE_OK(ebb_model_open("zoo:smallcnn,classes=2", &model, &test_error));
    CHECK_FAILS(reopen("both", TRAINING), EBB_INVALID, "is no detector");
    REQUIRE_OK(reopen("both", OPTIONS(.loss = EBB_LOSS_CROSS_ENTROPY)));
    CU_ASSERT(info.kind == EBB_DATA_PHOTOS);
    REQUIRE_OK(reopen("both", OPTIONS(.ignores_metadata_hints = true)));
    CU_ASSERT(info.kind == EBB_DATA_PHOTOS);
    close_all();
}

static void use_export_with(const char *names)
{
    close_all();
    REQUIRE_OK(ebb_model_open("zoo:smallcnn,channels=3", &model, &test_error));
    REQUIRE_OK(model_add_detector(&model->model, &(struct detector_request){3, "64"}, &test_error));
    FOR_EACH (tensor, &model->model.stored)
        (*tensor)->is_new_head = false;
    REQUIRE_OK(ebb_model_set_metadata(model, "names", names, &test_error));
}

static void a_detector_keeps_its_own_classes(void)
{
    WRITE("numbered", {"c.png"}, {"c.txt", YOLO_C});
    WRITE("named", {"c.png"}, {"c.txt", YOLO_C}, {"classes.txt", NAMES});
    for (int is_named = 0; is_named < 2; is_named++) {
        use_export_with("{0: 'unused', 1: 'cat', 2: 'dog'}");
        REQUIRE_OK(reopen(is_named ? "named" : "numbered", TESTING));
        CHECK_BOXES(VALIDATED);
        CU_ASSERT(data_box_counts(data)[1] == 1);
    }
    int64_t classes;
    use_export_with("{0: 'unused', 1: 'cat', 2: 'dog'}");
    REQUIRE_OK(ebb_data_count_classes(test_path("named"), &OPTIONS(.counting_for = model), &classes,
                                      &test_error));
    CU_ASSERT(classes == 3);
    use_export_with("{0: 'Dog', 1: 'Cat', 2: 'Bird'}");
    CHECK_FAILS(reopen("named", TESTING), EBB_INVALID, "its own are [\"Dog\"");
    /* A head that is kept has learned the files' numbers, if anything. */
    REQUIRE_OK(reopen("named", TRAINING));
    CU_ASSERT_STRING_EQUAL(ebb_model_metadata(model, "names"), "{0: 'dog', 1: 'cat', 2: 'unused'}");
    close_all();
}

enum { POINTS = 64 + 16 + 4 };

/* After a step, if `path` is to be saved. */
static void predict_first_photo(const ebb_model *detector, const char *path, float *output)
{
    struct ebb_options options = ebb_default_options();
    options.batch = options.threads = 1;
    options.loss = EBB_LOSS_DETECTION;
    options.search = EBB_SEARCH_OFF;
    options.inference_only = !path;
    ebb_trainer *trainer;
    struct ebb_batch batch = {sizeof batch};
    REQUIRE_OK(ebb_trainer_create(detector, &options, &trainer, &test_error));
    REQUIRE_OK(ebb_data_batch(data, 0, 0, 1, &batch, &test_error));
    if (path) {
        REQUIRE_OK(ebb_step(trainer, &batch, &(struct ebb_report){sizeof(struct ebb_report)},
                            &test_error));
        REQUIRE_OK(ebb_save(trainer, path, &test_error));
    }
    REQUIRE_OK(ebb_predict(trainer, &batch, output, &test_error));
    ebb_trainer_destroy(trainer);
}

static void check_order(const char *name, const char *wanted)
{
    REQUIRE_OK(open_boxes(name, TRAINING));
    const char *order = ebb_model_metadata(model, CLASS_ORDER_KEY);
    CHECK(order && !strcmp(order, wanted) && !strstr(notes, "in the model"), "%s: %s", name, order);
}

static void a_saved_head_has_the_numbers_of_the_files(void)
{
    WRITE("by_list", {"a.png"}, {"a.xml", VOC_A}, {"labels.txt", "BACKGROUND\ndog\ncat\n"});
    check_order("by_list", "[\"dog\", \"cat\"]");
    WRITE("by_id", {"a.png"},
          {"all.coco.json", IMAGE
           "\"categories\": [{\"id\": 0, \"name\": \"cat\"},"
           "{\"id\": 2, \"name\": \"dog\"}, {\"id\": 10, \"name\": \"cat\"}], \"annotations\": ["
           "{\"image_id\": 1, \"category_id\": 10, \"bbox\": [1, 1, 9, 9]},"
           "{\"image_id\": 1, \"category_id\": 2, \"bbox\": [1, 1, 9, 9]}]}"});
    check_order("by_id", "[\"dog\", \"cat\"]");
    WRITE("nameless", {"a.png"}, {"a.txt", "2 .5 .5 .5 .5"});
    check_order("nameless", "[\"0\", \"1\", \"2\"]");
    WRITE("digits", {"a.png"}, {"a.txt", YOLO_A}, {"data.yaml", "names: [1, 0]"});
    check_order("digits", "[\"1\", \"0\"]");
    WRITE("gap", {"a.png"}, {"a.txt", "0 .3 .5 .5 .5\n2 .7 .5 .5 .5"},
          {"classes.txt", "dog\nunused\ncat\nlast\n"});
    check_order("gap", "[\"dog\", \"unused\", \"cat\"]");

    static float trained[7][POINTS], saved[7][POINTS];
    ebb_model *opened;
    predict_first_photo(model, test_path("gap.onnx"), *trained);
    REQUIRE_OK(ebb_model_open(test_path("gap.onnx"), &opened, &test_error));
    predict_first_photo(opened, NULL, *saved);
    CU_ASSERT_STRING_EQUAL(ebb_model_metadata(opened, "names"),
                           "{0: 'dog', 1: 'unused', 2: 'cat'}");
    CU_ASSERT_STRING_EQUAL(ebb_model_metadata(opened, EBB_CLASSES_KEY),
                           ebb_model_metadata(model, CLASS_ORDER_KEY));
    CU_ASSERT(!ebb_model_metadata(opened, CLASS_ORDER_KEY));
    int64_t classes;
    REQUIRE_OK(ebb_data_count_classes(test_path("gap"), &OPTIONS(.counting_for = opened), &classes,
                                      &test_error));
    CU_ASSERT(classes == 3);
    static const int saved_rows[] = {0, 1, 2, 3, 6, 4, 5}; /* boxes, cat, dog, unused */
    float worst = 0, between_classes = 0;
    for (int point = 0; point < POINTS; point++) {
        for (int row = 0; row < 7; row++)
            worst = fmaxf(worst, fabsf(saved[saved_rows[row]][point] / trained[row][point] - 1));
        between_classes = fmaxf(between_classes, fabsf(trained[4][point] / trained[5][point] - 1));
    }
    CHECK(worst < 1e-4 && between_classes > 1e-3, "%g and %g", worst, between_classes);
    ebb_model_close(opened);
    close_all();
}

static void write_large_coco(int boxes, const char *class_name)
{
    FILE *file = fopen(photo_path("large/all.json"), "w");
    REQUIRE(file);
    fprintf(file, "{\"images\": [");
    for (int i = 0; i < 8; i++)
        fprintf(file, "%s{\"id\": %d, \"file_name\": \"%d.png\"}", i ? "," : "", i, i);
    fprintf(file, "], \"annotations\": [{\"segmentation\": {\"counts\": \"%*s\"}", 2 << 20, "");
    for (int i = 0; i < boxes; i++)
        fprintf(file, "%s\"image_id\":%d,\"category_id\":1,\"bbox\":[%d,%d,%d,1]}",
                i ? ",\n{" : ",", i % 8, i / 8 % 20, i / 160 % 19,
                i < boxes - 1 ? 1 + i / 3040 : 0);
    fprintf(file, "], \"categories\": [{\"id\": 1, \"name\": \"%s\"}]}", class_name);
    fclose(file);
}

static void a_large_file_is_streamed_and_parsed_once(void)
{
    for (int i = 0; i < 8; i++)
        write_photo(text_of("large/%d.png", i));
    write_large_coco(17000, "cat");
    CHECK_FAILS(open_boxes("large", OPTIONS(.budget_bytes = 3 * MIB + 900 * KIB)), EBB_NO_PLAN,
                "holding the boxes");
    REQUIRE_OK(open_boxes("large", OPTIONS(.budget_bytes = 5 * MIB)));
    CU_ASSERT(data_box_counts(data)[0] == 16999 && model->model.most_boxes == 2128);
    CHECK_NOTE("all.json, line 17000");
    write_large_coco(9, "dog");
    REQUIRE_OK(open_boxes("large", TRAINING));
    CU_ASSERT(data_box_counts(data)[0] == 8 && !strcmp(ebb_data_class_name(data, 0), "dog"));
    close_all();
}

TEST_MAIN(TEST(every_layout_gives_the_same_batches), TEST(no_photo_is_on_both_sides),
          TEST(flawed_boxes_are_mended_and_counted), TEST(faults_are_named_by_file_and_line),
          TEST(classes_and_boxes_are_told_apart), TEST(a_detector_keeps_its_own_classes),
          TEST(a_saved_head_has_the_numbers_of_the_files),
          TEST(a_large_file_is_streamed_and_parsed_once))
