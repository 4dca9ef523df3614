/* How the command matches labels to a model's output, and what it prints of that output. */
#include "tests/support/photo_files.h"
#include "tests/tools/text_models.h"

#include <math.h>

#define QUICKLY " --threads 1 --json"
#define LANGUAGE                                                                                   \
    "x input [-1,6]; e weight [5,3]; w weight [3,5]; i Cast x to=7; h Gather e i; y MatMul h w"

static double loss_of(const char *arguments)
{
    return number_of(ebbtrain_ok("eval %s" QUICKLY, arguments)->last, "loss");
}

static bool are_close(double a, double b)
{
    return fabs(a - b) < 1e-5 * fabs(b);
}

static void masks_find_the_classes_of_a_channels_last_model(void)
{
#define IMAGE "x input [-1,2,4,4]; w weight [4,2,1,1]; z Conv x w;"
    static const char *const endings[] = {
        IMAGE " y Transpose z perm=[0,2,3,1]",
        IMAGE " t Transpose z perm=[0,2,3,1]; y Softmax t",
    };
    write_samples("masks", "2,2,4,4", NULL);
    write_labels("masks", "2,4,4", NULL, 4);
    save_text_model("first.onnx", IMAGE " y Identity z");
    double wanted = loss_of("first.onnx --data masks");
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        save_text_model("last.onnx", endings[i]);
        CHECK(are_close(loss_of("last.onnx --data masks"), wanted), "%s", endings[i]);
    }
}

static void the_labels_shape_decides_what_the_graph_leaves_open(void)
{
#define FLAT "x input [-1,3]; w weight [3,36]; z MatMul x w;"
    write_samples("rows", "2,3", NULL);
    write_labels("rows", "2,9", NULL, 4);
    save_text_model("open.onnx", FLAT " y Reshape z [-1,4,9]");
    save_text_model("told.onnx", FLAT " r Reshape z [-1,4,9]; y Softmax r axis=1");
    CU_ASSERT(are_close(loss_of("open.onnx --data rows"), loss_of("told.onnx --data rows")));
    save_text_model("other.onnx", FLAT " r Reshape z [-1,4,9]; y Softmax r axis=2");
    CHECK_REFUSED(ebbtrain("eval other.onnx --data rows"), 2, "softmax is over the other axis");
    write_labels("rows", "2,6", NULL, 6);
    save_text_model("square.onnx", FLAT " y Reshape z [-1,6,6]");
    CHECK_REFUSED(ebbtrain("eval square.onnx --data rows"), 2, "which axis holds the classes");
}

static void predictions_are_squashed_once(void)
{
#define SINGLE "x input [-1,1,4,4]; w weight [16,1]; f Flatten x; z MatMul f w;"
#define PAIR "x input [-1,1,4,4]; w weight [16,2]; f Flatten x; z MatMul f w;"
    static const char *const models[][2] = {
        {SINGLE " y Identity z", SINGLE " p Sigmoid z; y Squeeze p [1]"},
        {PAIR " y Identity z", PAIR " e Exp z; s ReduceSum e [1]; y Div e s"},
    };
    write_shade("photos/ant/0.png", 40);
    write_shade("photos/bee/0.png", 250);
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        double probability[2], label[2], loss[2];
        for (int k = 0; k < 2; k++) {
            save_text_model("m.onnx", models[i][k]);
            const struct outcome *run =
                ebbtrain_ok("train m.onnx --data photos --normalize half --lr 0.001 "
                            "--out t.onnx" QUICKLY);
            loss[k] = number_of(json_array_get(run->lines, 0), "loss");
            run = ebbtrain_ok("predict t.onnx --data photos" QUICKLY);
            probability[k] = number_of(json_array_get(run->lines, 0), "probability");
            label[k] = number_of(json_array_get(run->lines, 0), "label");
        }
        CHECK(are_close(loss[1], loss[0]) && are_close(probability[1], probability[0]) &&
                  label[1] == label[0],
              "%s gives %g, not %g", models[i][1], probability[1], probability[0]);
    }
}

static const float tokens[] = {1, 4, 2, 0, 3, 1, 2, 2, 4, 1, 0, 3};

static void write_text(const int64_t *labels)
{
    save_text_model("language.onnx", LANGUAGE);
    write_samples("text", "2,6", tokens);
    write_labels("text", "2,6", labels, 0);
}

static void labels_that_copy_the_tokens_are_shifted_once(void)
{
    write_text((int64_t[]){-100, -100, 2, 0, 3, 1, -100, -100, -100, 1, 0, 3});
    double causal = loss_of("language.onnx --data text --loss causal-lm");
    CU_ASSERT(loss_of("language.onnx --data text") == causal);
    CU_ASSERT(!are_close(loss_of("language.onnx --data text --loss cross-entropy"), causal));

    write_text((int64_t[]){-100, 2, 0, 3, 1, -100, -100, -100, 1, 0, 3, -100});
    CU_ASSERT(are_close(loss_of("language.onnx --data text"), causal));
    CHECK_REFUSED(ebbtrain("eval language.onnx --data text --loss causal-lm"), 2,
                  "next token already");
}

/* Token 0 is the mask. Some of the labelled tokens are left as they were, as in BERT's recipe. */
static void a_masked_language_model_is_not_shifted(void)
{
    write_text((int64_t[]){-100, 4, -100, 2, -100, -100, -100, -100, 4, -100, 1, -100});
    CU_ASSERT(loss_of("language.onnx --data text") ==
              loss_of("language.onnx --data text --loss cross-entropy"));
}

static void data_without_any_label_is_refused(void)
{
    int64_t labels[12];
    for (size_t i = 0; i < COUNT_OF(labels); i++)
        labels[i] = -100;
    write_text(labels);
    CHECK_REFUSED(ebbtrain("train language.onnx --data text --out t.onnx"), 2, "is ignored");
    CHECK_REFUSED(ebbtrain("eval language.onnx --data text"), 2, "is ignored");
    labels[0] = 1; /* which nothing comes before */
    write_text(labels);
    CHECK_REFUSED(ebbtrain("eval language.onnx --data text --loss causal-lm"), 2, "is ignored");
    write_samples("blank", "1,6", (float[]){4, 4, 3, 3, 2, 2});
    write_labels("blank", "1,6", labels + 6, 0);
    labels[3] = 0;
    write_text(labels);
    ebbtrain_ok("eval language.onnx --data text" QUICKLY);
    CHECK_REFUSED(ebbtrain("train language.onnx --data text --val blank --out t.onnx"), 2,
                  "is ignored");
}

TEST_MAIN(TEST(masks_find_the_classes_of_a_channels_last_model),
          TEST(the_labels_shape_decides_what_the_graph_leaves_open),
          TEST(predictions_are_squashed_once), TEST(labels_that_copy_the_tokens_are_shifted_once),
          TEST(a_masked_language_model_is_not_shifted), TEST(data_without_any_label_is_refused))
