/* What `train` changes in an export, and that a run keeps the choice that it began with. */
#include "tests/io/onnx_text.h"
#include "tests/tools/runs.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define STEPS " --optimizer sgd --lr 0.1 --batch 2 --no-shuffle --threads 1 --search off --tile 1M"

// clang-format off
#define RECIPROCAL "ConstantFolding/net/normalization/truediv_recip:0"
#define BIAS "net/dense/BiasAdd/ReadVariableOp:0"
#define KERNEL "net/dense/MatMul/ReadVariableOp:0"
static const char keras[] = INPUT("x") OUTPUT("y")
    NODE("Sub", "1'x' 1'net/normalization/sub/y:0' 2's'") NODE("Mul", "1's' 1'" RECIPROCAL "' 2'n'")
    NODE("MatMul", "1'n' 1'" KERNEL "' 2'p'") NODE("Add", "1'p' 1'" BIAS "' 2'y'")
    FLOATS("net/normalization/sub/y:0", "1 2", "1 -1") FLOATS(RECIPROCAL, "1 2", "0.5 0.25")
    FLOATS(KERNEL, "2 2", "0.1 0.2 -0.3 0.4") FLOATS(BIAS, "1", "0.5") PRODUCER("tf2onnx");

#define EMBEDDING " 11" VALUE("x", "7", "1{2'batch'}") " 12{1'y'}" \
    FLOATS("embed.weight", "3 2", "0 0 0.3 -0.4 0.5 0.6") NODE("Gather", "1'embed.weight' 1'x' 2'h' 3'/embed/Gather'")
#define HEAD(values) NODE("MatMul", "1'h' 1'onnx::MatMul_1' 2'y' 3'/head/MatMul'") FLOATS("onnx::MatMul_1", "2 3", values)
#define TIED HEAD("0 0.3 0.5 0 -0.4 0.6")
#define UNFOLDED NODE("Transpose", "1'embed.weight' 2't'") NODE("MatMul", "1'h' 1't' 2'y'")

static const char folded[] = INPUT("x") OUTPUT("y")
    NODE("MatMul", "1'x' 1'fc.weight' 2'p'") NODE("Mul", "1'p' 1'exp' 2'y'")
    FLOATS("fc.weight", "2 2", "1 2 3 4") FLOATS("exp", "", "2") FOLDED("exp", "`heat`")
    SIGNATURE(PARAMETER_LINE("fc_weight", "fc.weight") PARAMETER_LINE("heat", "heat"));
// clang-format on

static float element_in(const char *path, const char *name, size_t index)
{
    struct floats all = read_onnx_tensor(path, name);
    REQUIRE(index < all.count);
    float value = all.values[index];
    free(all.values);
    return value;
}

static void keras_trains_its_variables_and_no_constant(void)
{
    enter_test_folder();
    write_graph("keras.onnx", keras);
    ebbtrain_ok("train keras.onnx --data synthetic --steps 2 --out out.onnx" STEPS);
    CU_ASSERT(element_in("out.onnx", RECIPROCAL, 0) == 0.5f);
    CU_ASSERT(element_in("out.onnx", KERNEL, 0) != 0.1f);

    ebbtrain_ok(
        "train keras.onnx --data synthetic --loss mse --steps 2 --train * --out out.onnx" STEPS);
    CU_ASSERT(element_in("out.onnx", RECIPROCAL, 0) == 0.5f);
    CU_ASSERT(element_in("out.onnx", BIAS, 0) != 0.5f);

    ebbtrain_ok("train keras.onnx --data synthetic --steps 2 --train *recip* --out out.onnx" STEPS);
    CU_ASSERT(element_in("out.onnx", RECIPROCAL, 0) != 0.5f);
}

/* Trains on the tokens 0 and 1, and leaves the model in `out`. */
static void train_on_tokens(const char *graph, const char *flags, const char *out)
{
    enter_test_folder();
    write_graph("tokens.onnx", graph);
    write_npy("x.npy", "<i8", "2,", (int64_t[]){0, 1}, 2 * sizeof(int64_t));
    write_npy("y.npy", "<i8", "2,", (int64_t[]){1, 2}, 2 * sizeof(int64_t));
    ebbtrain_ok("train tokens.onnx --data . %s --out %s" STEPS, flags, out);
}

static void the_padding_row_gets_no_gradient_from_its_lookup(void)
{
    train_on_tokens(EMBEDDING HEAD("1 2 3 4 5 6"), "--steps 3", "out.onnx");
    CU_ASSERT(element_in("out.onnx", "embed.weight", 0) == 0);
    CU_ASSERT(element_in("out.onnx", "embed.weight", 1) == 0);
    CU_ASSERT(element_in("out.onnx", "embed.weight", 2) != 0.3f);

    /* A tied head does send it one: the chance of class 0 times the other sample's row, halved. */
    train_on_tokens(EMBEDDING TIED, "--steps 1", "out.onnx");
    float chance = 1 / (1 + expf(0.25f) + expf(-0.09f));
    CU_ASSERT(fabsf(element_in("out.onnx", "embed.weight", 0) + 0.1f * chance * 0.3f / 2) < 1e-6f);
}

static void a_folded_head_trains_as_the_tied_one(void)
{
    train_on_tokens(EMBEDDING UNFOLDED, "--steps 4", "wanted.onnx");
    train_on_tokens(EMBEDDING TIED, "--steps 1 --train onnx::MatMul_1", "got.onnx");
    CU_ASSERT(element_in("got.onnx", "embed.weight", 2) != 0.3f);
    train_on_tokens(EMBEDDING TIED, "--steps 4 --train head.weight", "got.onnx");
    for (size_t i = 0; i < 6; i++)
        CU_ASSERT(element_in("got.onnx", "embed.weight", i) ==
                  element_in("wanted.onnx", "embed.weight", i));
}

static void a_lost_parameter_is_refused_unless_it_is_left_out(void)
{
    enter_test_folder();
    write_graph("folded.onnx", folded);
    const char *train = "train folded.onnx --data synthetic --steps 1 --out out.onnx" STEPS;
    CHECK_REFUSED(ebbtrain("%s", train), 2, "'heat' into a constant. Export with optimize=False");
    CHECK_REFUSED(ebbtrain("%s --train *", train), 2, "'heat'");
    ebbtrain_ok("%s --train fc.*", train);
    ebbtrain_ok("%s --freeze heat", train);
    CU_ASSERT(element_in("out.onnx", "exp", 0) == 2);
    ebbtrain_ok("eval folded.onnx --data synthetic --threads 1");
}

/* ---- Runs that version 1 made. It trained these tensors, which a new run would not ---- */

static const struct {
    const char *name, *flags, *tensor;
} stored[] = {
    {"keras", "", RECIPROCAL},
    {"tied", "", "onnx::MatMul_1"},
    {"headed", "--new-head", "onnx::MatMul_1"},
    {"folded", "", "exp"},
};

static void a_stored_run_exports_whole_and_resumes(void)
{
    copy_fixture("stored_roles .");
    for (size_t i = 0; i < COUNT_OF(stored); i++) {
        char folder[64], trained[80];
        snprintf(folder, sizeof folder, "stored_roles/%s", stored[i].name);
        snprintf(trained, sizeof trained, "%s/trained.onnx", folder);
        ebbtrain_ok("export %s/run --model %s/model.onnx --out out.onnx --threads 1", folder,
                    folder);
        float before = element_in(trained, stored[i].tensor, 0);
        CHECK(element_in("out.onnx", stored[i].tensor, 0) == before, "%s", folder);
        for (int steps = 3; steps <= 4; steps++) {
            const struct outcome *run = ebbtrain_ok(
                "train %s/model.onnx --data %s/data --run-dir %s/run %s --steps %d --out out.onnx "
                "--json" STEPS,
                folder, folder, folder, stored[i].flags, steps);
            CHECK(number_of(run->last, "resumed_steps") == steps - 1, "%s started over", folder);
            CU_ASSERT(strstr(run->err, "began with an earlier ebbtrain") != NULL);
        }
        CHECK(element_in("out.onnx", stored[i].tensor, 0) != before, "%s", folder);
    }
}

static ebb_status restore_tied(bool applies_roles)
{
    ebb_model *model;
    ebb_checkpoint *checkpoint;
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_model_open("stored_roles/tied/model.onnx", &model, &test_error));
    REQUIRE_OK(ebb_checkpoint_open("stored_roles/tied/run/last.ckpt", &checkpoint, &test_error));
    if (applies_roles)
        REQUIRE_OK(ebb_model_apply_earlier_roles(model, &test_error));
    CU_ASSERT(ebb_checkpoint_has_earlier_roles(checkpoint, model) == !applies_roles);
    struct ebb_options options = ebb_default_options();
    options.threads = 1;
    options.inference_only = true;
    options.search = EBB_SEARCH_OFF;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    ebb_status status = ebb_checkpoint_restore(trainer, checkpoint, &test_error);
    ebb_trainer_destroy(trainer);
    ebb_checkpoint_close(checkpoint);
    ebb_model_close(model);
    return status;
}

static void the_library_restores_such_a_run_whole_or_not_at_all(void)
{
    copy_fixture("stored_roles .");
    CU_ASSERT(restore_tied(false) == EBB_INVALID);
    CU_ASSERT(strstr(test_error.message, "ebb_model_apply_earlier_roles()") != NULL);
    CU_ASSERT(restore_tied(true) == EBB_OK);
}

TEST_MAIN(TEST(keras_trains_its_variables_and_no_constant),
          TEST(the_padding_row_gets_no_gradient_from_its_lookup),
          TEST(a_folded_head_trains_as_the_tied_one),
          TEST(a_lost_parameter_is_refused_unless_it_is_left_out),
          TEST(a_stored_run_exports_whole_and_resumes),
          TEST(the_library_restores_such_a_run_whole_or_not_at_all))
