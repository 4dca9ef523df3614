/* A new head behind closing activations and reshapes, and the metadata that names the classes. */
#include "model/handle.h"
#include "model/step/step.h"
#include "tests/support/photo_files.h"
#include "tests/tools/text_models.h"

#define DENSE "x input [-1,4]; w weight [4,3]; b weight [3]; m MatMul x w; z Add m b;"
#define SINGLE "x input [-1,4]; w weight [4,1]; b weight [1]; m MatMul x w; z Add m b;"
#define IMAGE "x input [-1,2,3,3]; w weight [3,2,1,1]; z Conv x w;"

static void check_output(const ebb_model *model, const struct shape *wanted, const char *text)
{
    struct step_interface interface;
    REQUIRE_OK(step_describe(&model->model, EBB_LOSS_MSE, &interface, &test_error));
    CHECK(shape_equal(&interface.output, wanted), "%s gives %s", text,
          format_shape(&interface.output).text);
}

static void the_head_is_found_behind_any_ending(void)
{
    const struct {
        const char *text;
        int64_t classes;
        struct shape output;
    } cases[] = {
        {DENSE " t ReduceMax z [1]; d Sub z t; e Exp d; s ReduceSum e [1] keepdims=0;"
               " r Reshape s [-1,1]; k Concat [1] [3] axis=0; u Expand r k; y Div e u",
         5, SHAPE(5)},
        {DENSE " n Neg z; e Exp n; d Add 1.0 e; p Reciprocal d; y Clip p 0.001 0.999", 5, SHAPE(5)},
        {DENSE
         " l LogSoftmax z; p Exp l; s Shape x end=1; k Concat s [3] [1] axis=0; y Reshape p k",
         5, SHAPE(5, 1)},
        {IMAGE " t Transpose z perm=[0,2,3,1]; r Reshape t [-1,3]; p Softmax r;"
               " y Reshape p [-1,3,3,3]",
         5, SHAPE(3, 3, 5)},
        {IMAGE " b weight [3]; c Reshape b [1,3,1,1]; a Add z c; y Reshape a [-1,3,9]", 5,
         SHAPE(5, 9)},
        {"x input [-1,4]; w weight [1,1,3,4]; b weight [3]; r Reshape w [3,4];"
         " z Gemm x r b transB=1; y Softmax z",
         5, SHAPE(5)},
        {"x input [-1,4]; w weight [3,4,1,1]; r Flatten w; t Transpose r; y MatMul x t", 5,
         SHAPE(5)},
        {"x input [-1,2,4]; w weight [3,4]; y Einsum x w equation=ntd,cd->ntc", 5, SHAPE(2, 5)},
        {SINGLE " y Sigmoid z", 5, SHAPE(5)},
        {SINGLE " p Sigmoid z; y Squeeze p [1]", 2, {0}},
    };
    enter_test_folder();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ebb_model *model = open_text_model(cases[i].text);
        REQUIRE_OK(ebb_model_new_head(model, cases[i].classes, &test_error));
        FOR_EACH (tensor, &model->model.stored)
            CHECK((*tensor)->is_new_head == ((*tensor)->role == ROLE_PARAMETER),
                  "%s: %s is not as it should be", cases[i].text, (*tensor)->name);
        save_model(model, "renewed.onnx");
        ebb_model_close(model);
        REQUIRE_OK(ebb_model_open("renewed.onnx", &model, &test_error));
        check_output(model, &cases[i].output, cases[i].text);
        ebb_model_close(model);
    }
}

static void a_head_that_cannot_be_replaced_is_refused(void)
{
    static const char *const cases[][2] = {
        {DENSE " v weight [4,3]; o MatMul x v; y Add z o", "no head to replace"},
        {DENSE " y Mul z [1.0,2.0,3.0]", "no head to replace"},
        {SINGLE " p Sigmoid z; y Squeeze p [1]", "single score"},
        {"x input [-1,2,3,3]; w weight [1,2,1,1]; z Conv x w; y Reshape z [-1,3,3,1]",
         "single score"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ebb_model *model = open_text_model(cases[i][0]);
        CHECK_FAILS(ebb_model_new_head(model, 5, &test_error), EBB_INVALID, cases[i][1]);
        ebb_model_close(model);
    }
}

static void metadata_names_the_new_classes(void)
{
    /* The key, its old value, and its new one. */
    static const char *const entries[][3] = {
        {"names", "{0: 'cat', 1: 'dog', 2: 'fox'}", "{0: 'ant', 1: 'bee\\x27s'}"},
        {"id2label", "{\"0\": \"cat\"}", "{\"0\": \"ant\", \"1\": \"bee's\"}"},
        {"label2id", "{\"cat\": 0}", "{\"ant\": 0, \"bee's\": 1}"},
        {"model.Class_Names", "[\"cat\"]", "[\"ant\", \"bee's\"]"},
        {"labels", "cat\ndog\nfox", "ant\nbee's"},
        {"classes", "cat dog fox", NULL},
        {"nc", "3", "2"},
        {"config", "{\"depth\": 3, \"num_labels\": 3}", "{\"depth\": 3, \"num_labels\": 2}"},
        {"task", "classify", "classify"},
    };
    ebb_model *model = open_text_model(
        "x input [-1,1,4,4]; w weight [16,3]; f Flatten x; z MatMul f w; y Softmax z");
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        REQUIRE_OK(ebb_model_set_metadata(model, entries[i][0], entries[i][1], &test_error));
    save_model(model, "animals.onnx");
    REQUIRE_OK(ebb_model_new_head(model, 2, &test_error));
    CU_ASSERT_STRING_EQUAL(ebb_model_metadata(model, "names"), "{0: '0', 1: '1'}");
    ebb_model_close(model);

    write_shade("photos/ant/0.png", 40);
    write_shade("photos/bee's/0.png", 250);
    ebbtrain_ok("train animals.onnx --data photos --new-head --normalize none --threads 1 "
                "--out insects.onnx");
    REQUIRE_OK(ebb_model_open("insects.onnx", &model, &test_error));
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        const char *value = ebb_model_metadata(model, entries[i][0]), *wanted = entries[i][2];
        CHECK(value && wanted ? strcmp(value, wanted) == 0 : value == wanted, "%s is %s",
              entries[i][0], value ? value : "absent");
    }
    ebb_model_close(model);
}

static void classes_keep_the_order_that_the_metadata_gives(void)
{
    static const char *const entries[][2] = {
        {"names", "{0: 'dog', 1: \"cat\"}"},
        {"id2label", "{\"1\": \"cat\", \"0\": \"dog\"}"},
        {"class_to_idx", "{\"cat\": 1, \"dog\": 0}"},
    };
    write_shade("pets/cat/0.png", 40);
    write_shade("pets/dog/0.png", 250);
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        ebb_model *model =
            open_text_model("x input [-1,1,4,4]; w weight [16,2]; f Flatten x; y MatMul f w");
        REQUIRE_OK(ebb_model_set_metadata(model, entries[i][0], entries[i][1], &test_error));
        struct ebb_data_options options = {sizeof options, .no_shuffle = true, .normalize = "none"};
        ebb_data *data;
        REQUIRE_OK(ebb_data_open(model, test_path("pets"), &options, &data, &test_error));
        struct ebb_batch batch = {sizeof batch};
        int64_t labels[2];
        REQUIRE_OK(ebb_data_batch(data, 0, 0, 2, &batch, &test_error));
        REQUIRE_OK(batch.read(batch.context, EBB_LABELS, 0, 2, labels, &test_error));
        CHECK(labels[0] == 1 && labels[1] == 0, "%s is not followed", entries[i][0]);
        CU_ASSERT_STRING_EQUAL(ebb_data_class_name(data, 0), "dog");
        ebb_data_close(data);
        ebb_model_close(model);
    }
}

TEST_MAIN(TEST(the_head_is_found_behind_any_ending),
          TEST(a_head_that_cannot_be_replaced_is_refused), TEST(metadata_names_the_new_classes),
          TEST(classes_keep_the_order_that_the_metadata_gives))
