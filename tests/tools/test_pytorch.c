/* The command against PyTorch, on the runs that tests/fixtures/generate.py recorded. */
#include "tests/tools/command.h"
#include "tests/tools/files.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TOLERANCE 1e-4
#define EXPECTED_TENSORS "fixture/expected.safetensors"

/* Small enough to cut every layer, and no multiple of any layer's size. */
#define SMALL_TILES "--tile 1500"

static bool agrees(double got, double wanted)
{
    return got == wanted || fabs(got - wanted) <= TOLERANCE * fmax(1, fabs(wanted));
}

/* Frees `got`. An expected NaN stands for any value. */
static void check_tensor(struct floats got, const char *name, const char *context)
{
    struct floats wanted = read_safetensor(EXPECTED_TENSORS, name);
    REQUIRE(CHECK(got.count == wanted.count, "%s has %zu elements", name, got.count));
    size_t i = 0;
    while (i < got.count && (isnan(wanted.values[i]) || agrees(got.values[i], wanted.values[i])))
        i++;
    if (i < got.count)
        CHECK(false, "%s: %s[%zu] is %.7g, and PyTorch's is %.7g", context, name, i, got.values[i],
              wanted.values[i]);
    free(got.values);
    free(wanted.values);
}

/* Makes `fixture` lead to the fixture's folder, and returns its expected.json. */
static json_t *select_fixture(const char *name)
{
    enter_test_folder();
    remove("fixture");
    REQUIRE(symlink(fixture_path(name), "fixture") == 0);
    json_t *expected = json_load_file("fixture/expected.json", 0, NULL);
    REQUIRE(number_of(expected, "version") == 1);
    return expected;
}

static void check_training(const json_t *expected, const char *flags, const char *out)
{
    const struct outcome *run =
        ebbtrain_ok("train fixture/model.onnx --data fixture/data.npz --json --out %s %s %s", out,
                    text_of(expected, "flags"), flags);
    const json_t *losses = json_object_get(expected, "losses");
    REQUIRE(json_array_size(run->lines) == json_array_size(losses) + 1);
    for (size_t step = 0; step < json_array_size(losses); step++) {
        double got = number_of(json_array_get(run->lines, step), "loss");
        double wanted = json_number_value(json_array_get(losses, step));
        CHECK(agrees(got, wanted), "%s: the loss of step %zu is %.7g, and PyTorch's is %.7g", flags,
              step + 1, got, wanted);
    }

    /* These include running statistics, and the masks and tables that must stay as they were. */
    json_t *tensors = read_safetensors_header(EXPECTED_TENSORS);
    json_object_del(tensors, "predictions");
    REQUIRE(json_object_size(tensors) > 0);
    for (void *item = json_object_iter(tensors); item;
         item = json_object_iter_next(tensors, item)) {
        const char *name = json_object_iter_key(item);
        check_tensor(strstr(out, ".onnx") ? read_onnx_tensor(out, name)
                                          : read_safetensor(out, name),
                     name, flags);
    }
    json_decref(tensors);
}

static void check_inference(const json_t *expected, const char *flags)
{
    const struct outcome *run =
        ebbtrain_ok("eval trained.onnx --data fixture/data.npz --json --loss %s %s",
                    text_of(expected, "loss"), flags);
    double got = number_of(run->last, "loss"), wanted = number_of(expected, "final_loss");
    CHECK(agrees(got, wanted), "eval gives %.7g, and PyTorch %.7g", got, wanted);

    ebbtrain_ok("predict trained.onnx --data fixture/data.npz --out predictions.npy %s", flags);
    check_tensor(read_npy("predictions.npy"), "predictions", flags);
}

static void check_fixture(const char *name)
{
    json_t *expected = select_fixture(name);
    check_training(expected, "--tile 1G", "trained.onnx");
    check_training(expected, SMALL_TILES, "trained.onnx");
    bool decides_singly = strstr(text_of(expected, "flags"), "--batch 1 ");
    check_inference(expected, decides_singly ? "--batch 1 " SMALL_TILES : "--batch 7 " SMALL_TILES);
    json_decref(expected);
}

#define FIXTURE(name)                                                                              \
    static void name(void)                                                                         \
    {                                                                                              \
        check_fixture(#name);                                                                      \
    }

FIXTURE(resnet)
FIXTURE(resnet_folded)
FIXTURE(resnet_frozen_norm)
FIXTURE(vgg)
FIXTURE(mobilenet)
FIXTURE(regressor)
FIXTURE(clipped)
FIXTURE(accumulated)
FIXTURE(sensor)
FIXTURE(lstm)
FIXTURE(gru)
FIXTURE(adafactor)
FIXTURE(adafactor_experts)
FIXTURE(skipping)
FIXTURE(conditional)
FIXTURE(experts)
FIXTURE(experts_skipped)
FIXTURE(looping)
FIXTURE(unet)
FIXTURE(vit)
FIXTURE(bert)
FIXTURE(bert_lengths)
FIXTURE(gpt2)
FIXTURE(llama)

static void safetensors_hold_the_state_dict(void)
{
    json_t *expected = select_fixture("resnet");
    check_training(expected, "", "trained.safetensors");
    json_decref(expected);
}

TEST_MAIN(TEST(resnet), TEST(resnet_folded), TEST(resnet_frozen_norm), TEST(vgg), TEST(mobilenet),
          TEST(regressor), TEST(clipped), TEST(accumulated), TEST(sensor), TEST(lstm), TEST(gru),
          TEST(adafactor), TEST(adafactor_experts), TEST(skipping), TEST(conditional),
          TEST(experts), TEST(experts_skipped), TEST(looping), TEST(unet), TEST(vit), TEST(bert),
          TEST(bert_lengths), TEST(gpt2), TEST(llama), TEST(safetensors_hold_the_state_dict))
