/* A model whose weights lie behind DequantizeLinear: running, saving and editing it. */
#include "model/handle.h"
#include "tests/io/model_copy.h"
#include "tests/ops/model_run.h"
#include "tests/ops/model_text.h"

#define SAMPLES 3
#define FEATURES 12
#define CLASSES 10

static ebb_model *open_model(const char *path)
{
    ebb_model *model;
    REQUIRE_OK(ebb_model_open(path, &model, &test_error));
    return model;
}

static void check_output(const struct model *model, uint64_t tile_bytes)
{
    struct {
        float input[SAMPLES * FEATURES], output[SAMPLES * CLASSES];
    } wanted;
    FILE *file = fopen(fixture_path("stored_types/dequantize"), "rb");
    REQUIRE(file && fread(&wanted, sizeof wanted, 1, file) == 1);
    fclose(file);
    struct model_run run = {SAMPLES, false, tile_bytes, (const void *[]){wanted.input}};
    REQUIRE_OK(model_run(model, &run, &test_error));
    double difference =
        relative_difference(run.outputs[0].data, wanted.output, COUNT_OF(wanted.output));
    CHECK(difference < 1e-5, "the output differs from ONNX Runtime's by %g", difference);
    graph_free(&run.graph);
}

static void stays_small_and_frozen(void)
{
    /* The third has rows of an odd number of 4-bit codes. */
    static const enum dtype held[] = {DTYPE_I8, DTYPE_I4, DTYPE_I8, DTYPE_U8};
    ebb_model *handle = open_model(fixture_path("stored_types/dequantize.onnx"));
    const struct model *model = &handle->model;
    check_output(model, 0);
    check_output(model, 200);
    struct stored_layout layouts[64];
    REQUIRE(model->tensors.count <= COUNT_OF(layouts));
    lower_stored_layouts(model, layouts);
    size_t layers = 0;
    FOR_EACH (item, &model->stored) {
        const char *name = (*item)->name;
        CHECK(model_tensor_is_trained(*item) == model_name_ends_with(name, "bias"), "%s", name);
        if (model_name_ends_with(name, "codes") && layers < COUNT_OF(held))
            CHECK(layouts[(*item)->index].dtype == held[layers++], "%s is widened", name);
    }
    CU_ASSERT(layers == COUNT_OF(held));

    /* The second limit puts the weights in a data file. */
    for (uint64_t limit_bytes = GIB; limit_bytes > 0; limit_bytes /= GIB) {
        save_copy(model, test_path("saved.onnx"), CONTENTS_MODEL, limit_bytes);
        ebb_model *saved = open_model(test_path("saved.onnx"));
        CU_ASSERT(model_find(&saved->model, "layer2.codes")->dtype == DTYPE_U4);
        check_output(&saved->model, 0);
        ebb_model_close(saved);
    }
    ebb_model_close(handle);
}

static void takes_a_new_head_and_no_adapter(void)
{
    ebb_model *handle = open_model(fixture_path("stored_types/dequantize.onnx"));
    CHECK_FAILS(ebb_model_add_lora(handle, 2, 2, NULL, &test_error), EBB_INVALID, "'product0' of");
    REQUIRE_OK(ebb_model_new_head(handle, 3, &test_error));
    const struct model_tensor *head = model_find(&handle->model, "head.weight");
    REQUIRE(head && head->dtype == DTYPE_F32 && model_tensor_is_trained(head));
    struct model_run run = {1, .inputs = (const void *[]){(float[FEATURES]){0}}};
    REQUIRE_OK(model_run(&handle->model, &run, &test_error));
    CU_ASSERT(shape_equal(&run.outputs[0].shape, &SHAPE(1, 3)));
    graph_free(&run.graph);
    save_copy(&handle->model, test_path("saved.onnx"), CONTENTS_MODEL, GIB);
    ebb_model_close(handle);
    handle = open_model(test_path("saved.onnx"));
    CU_ASSERT(model_find(&handle->model, "layer2.codes") &&
              !model_find(&handle->model, "layer3.codes"));
    ebb_model_close(handle);
}

static void refuses_scales_that_do_not_fit(void)
{
    static const char *const cases[][2] = {
        {"y DequantizeLinear [1,2,3] [1.0,2.0] axis=0;", "does not fit"},
        {"y DequantizeLinear [1,2,3,4,5] [1.0,2.0] axis=0 block_size=2;", "does not fit"},
        {"y DequantizeLinear [1,2] [1.0,2.0] [0] axis=0;", "zero point"},
        {"y DequantizeLinear [1,2] [1.0,2.0];", "out of range"},
        {"y DequantizeLinear [1,2] [1.0,2.0] axis=0 block_size=-1;", "block_size"},
        {"y DequantizeLinear [1.0,2.0] 1.0;", "takes integers"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct model model = model_from_text(cases[i][0]);
        struct model_run run = {0};
        CHECK_FAILS(model_run(&model, &run, &test_error), EBB_INVALID, cases[i][1]);
        graph_free(&run.graph);
        model_free(&model);
    }
}

TEST_MAIN(TEST(stays_small_and_frozen), TEST(takes_a_new_head_and_no_adapter),
          TEST(refuses_scales_that_do_not_fit))
