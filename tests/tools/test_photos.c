/* From a folder of photos to a name, through the command. */
#include "tests/support/photo_files.h"
#include "tests/tools/command.h"
#include "tests/tools/files.h"

#include <math.h>
#include <stdlib.h>

#define QUICK " --threads 1 --search off --batch 4 "

static void write_folder(void)
{
    for (int i = 0; i < 16; i++) {
        char name[32];
        snprintf(name, sizeof name, "sky/%s/%d.png", i % 2 ? "night" : "day", i);
        write_shade(name, i % 2 ? 20 + i : 220 + i);
    }
}

static void a_saved_model_names_a_photo(void)
{
    write_folder();
    CHECK_REFUSED(ebbtrain("train zoo:smallcnn --data sky --keep-head"), 2, "--new-head");
    ebbtrain_ok("train zoo:smallcnn,size=8 --data sky --new-head --normalize half --augment "
                "--val 0.25 --epochs 20 --lr 0.01 --out sky.onnx" QUICK);
    write_shade("dusk.PNG", 30);
    const struct outcome *run = ebbtrain_ok("predict sky.onnx --data dusk.PNG");
    CHECK(!strncmp(run->out, "dusk.PNG: night (", 17), "%s", run->out);

    run = ebbtrain_ok("predict sky.onnx --data dusk.PNG --json" QUICK);
    double probability = number_of(json_array_get(run->lines, 0), "probability");
    ebbtrain_ok("predict sky.onnx --data dusk.PNG --normalize half --out dusk.npy" QUICK);
    struct floats scores = read_npy("dusk.npy");
    CU_ASSERT_DOUBLE_EQUAL(probability, 1 / (1 + exp((double)scores.values[0] - scores.values[1])),
                           1e-6);
    free(scores.values);

    write_shade("later/night/1.png", 25);
    run = ebbtrain_ok("eval sky.onnx --data later --json" QUICK);
    CU_ASSERT(number_of(run->last, "accuracy") == 1);
}

static void one_score_tells_two_classes_apart(void)
{
    write_folder();
    ebbtrain_ok("train zoo:smallcnn,size=8,classes=1 --data sky --out one.onnx" QUICK);
    const struct outcome *run = ebbtrain_ok("eval one.onnx --data sky" QUICK);
    CHECK(!strncmp(run->out, "bce accuracy", 12), "%s", run->out);
}

static void predictions_in_the_folder_do_not_hide_its_photos(void)
{
    write_folder();
    ebbtrain_ok("predict zoo:smallcnn,size=8,classes=2 --data sky --out sky/scores.npy" QUICK);
    const char *eval = "eval zoo:smallcnn,size=8,classes=2 --data sky --json" QUICK;
    CU_ASSERT(number_of(ebbtrain_ok("%s", eval)->last, "samples") == 16);

    /* Arrays that are data still come first. */
    write_npy("sky/x.npy", "<f4", "1, 1, 8, 8", (float[64]){1}, 64 * sizeof(float));
    write_npy("sky/y.npy", "<i8", "1,", (int64_t[]){1}, sizeof(int64_t));
    CU_ASSERT(number_of(ebbtrain_ok("%s", eval)->last, "samples") == 1);
}

static void metadata_survives_saving(void)
{
    static char names[9000];
    memset(names, 'x', sizeof names - 1);
    ebb_model *model;
    REQUIRE_OK(ebb_model_open("zoo:smallcnn,size=8", &model, &test_error));
    REQUIRE_OK(ebb_model_set_metadata(model, "author", "first", &test_error));
    REQUIRE_OK(ebb_model_set_metadata(model, EBB_CLASSES_KEY, names, &test_error));
    for (int round = 0; round < 2; round++) {
        save_model(model, "noted.onnx");
        ebb_model_close(model);
        REQUIRE_OK(ebb_model_open("noted.onnx", &model, &test_error));
        REQUIRE(ebb_model_metadata(model, "author") && ebb_model_metadata(model, EBB_CLASSES_KEY));
        CU_ASSERT_STRING_EQUAL(ebb_model_metadata(model, "author"), round ? "second" : "first");
        CU_ASSERT_STRING_EQUAL(ebb_model_metadata(model, EBB_CLASSES_KEY), names);
        REQUIRE_OK(ebb_model_set_metadata(model, "author", "second", &test_error));
    }
    REQUIRE_OK(ebb_model_new_head(model, 3, &test_error));
    CU_ASSERT_PTR_NULL(ebb_model_metadata(model, EBB_CLASSES_KEY));
    ebb_model_close(model);
}

TEST_MAIN(TEST(a_saved_model_names_a_photo), TEST(one_score_tells_two_classes_apart),
          TEST(metadata_survives_saving), TEST(predictions_in_the_folder_do_not_hide_its_photos))
