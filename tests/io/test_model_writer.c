/* Writing models, checked by reading them back. */
#include "model/architectures/zoo.h"
#include "model/build.h"
#include "model/formats/onnx/fields.h"
#include "model/layers.h"
#include "tests/io/model_copy.h"
#include "tests/io/onnx_text.h"

#include <string.h>
#include <unistd.h>

static struct model from_zoo(const char *request)
{
    struct model model = {.source = request};
    REQUIRE_OK(zoo_build(request, &model, &test_error));
    return model;
}

static struct model round_trip(const struct model *model, uint64_t limit_bytes)
{
    save_copy(model, test_path("copy.onnx"), CONTENTS_MODEL, limit_bytes);
    return import_file(test_path("copy.onnx"));
}

static void check_same_tensors(const struct model *model, const struct model *copy)
{
    FOR_EACH (item, &model->stored) {
        const struct model_tensor *ours = *item, *theirs = model_find(copy, ours->name);
        if (!theirs && ours->role == ROLE_CONSTANT) /* one that nothing reads is left out */
            continue;
        REQUIRE(theirs && shape_equal(&ours->shape, &theirs->shape));
        CHECK(ours->role == theirs->role && ours->dtype == theirs->dtype &&
                  strcmp(model_torch_name(ours), model_torch_name(theirs)) == 0,
              "%s of %s has changed", ours->name, model->source);
        int64_t elements = shape_elements(&ours->shape);
        for (int64_t i = elements - 1; i >= 0; i -= elements / 2 + 1)
            CHECK(element_of(model, ours->name, i) == element_of(copy, ours->name, i), "%s differs",
                  ours->name);
    }
    CU_ASSERT(model->nodes.count == copy->nodes.count && model->opset == copy->opset);
    REQUIRE(model->inputs.count == copy->inputs.count);
    CU_ASSERT(shape_equal(&model->inputs.items[0]->shape, &copy->inputs.items[0]->shape));
    CU_ASSERT(shape_equal(&model->outputs.items[0]->shape, &copy->outputs.items[0]->shape));
}

static void onnx_comes_back_the_same(void)
{
    struct model models[] = {from_zoo("llama-1b,layers=1,width=16,vocabulary=40"),
                             import_file(fixture_path("llama/model.onnx")),
                             import_file(fixture_path("vit/model.onnx"))};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        for (size_t files = 1; files <= 2; files++) {
            struct model copy =
                round_trip(&models[i], files == 1 ? ONNX_MESSAGE_LIMIT_BYTES : 1000);
            CU_ASSERT(copy.files.count == files);
            check_same_tensors(&models[i], &copy);
            model_free(&copy);
        }
        model_free(&models[i]);
    }
}

/* Saves it, and spoils the key of the metadata that only ebbtrain knows. */
static struct model as_others_read_it(const struct model *model)
{
    save_copy(model, test_path("copy.onnx"), CONTENTS_MODEL, ONNX_MESSAGE_LIMIT_BYTES);
    size_t length;
    char *bytes = read_bytes(test_path("copy.onnx"), &length);
    char *key = memmem(bytes, length, TRAINING_NODES_KEY, strlen(TRAINING_NODES_KEY));
    if (key)
        *key = '_';
    const char *path = write_bytes("other.onnx", bytes, length);
    free(bytes);
    return import_file(path);
}

static size_t count_training_nodes(const struct model *model)
{
    size_t count = 0;
    FOR_EACH (node, &model->nodes)
        count += is_in_training_mode(model, *node);
    return count;
}

static void onnx_trains_again_as_it_did(void)
{
    struct model models[] = {from_zoo("smallcnn"), from_zoo("gpt2,layers=1,width=8,vocabulary=9")};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        struct model copy = round_trip(&models[i], ONNX_MESSAGE_LIMIT_BYTES);
        struct model second = round_trip(&copy, ONNX_MESSAGE_LIMIT_BYTES);
        struct model plain = as_others_read_it(&second);
        CU_ASSERT(count_training_nodes(&second) == 3 + i && second.notes.count == 0);
        CU_ASSERT(count_training_nodes(&plain) == 0);
        model_free(&plain);
        model_free(&second);
        model_free(&copy);
        model_free(&models[i]);
    }
}

static void onnx_is_for_inference(void)
{
    struct model models[] = {from_zoo("smallcnn"), from_zoo("gpt2,layers=1,width=8,vocabulary=9")};
    size_t norms = 0, dropouts = 0;
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        struct model copy = as_others_read_it(&models[i]);
        FOR_EACH (node, &copy.nodes) {
            norms += model_node_is(*node, "BatchNormalization") && (*node)->output_count == 1 &&
                     !model_attribute(*node, "training_mode") && model_attribute(*node, "epsilon");
            dropouts += model_node_is(*node, "Dropout") && (*node)->input_count == 2;
        }
        model_free(&copy);
        model_free(&models[i]);
    }
    CU_ASSERT(norms == 3 && dropouts == 4);
}

/* Over its own source, too, and after the caller has fixed an input's shape. */
static void onnx_keeps_types_declarations_and_what_it_cannot_read(void)
{
    const char *path = write_graph(
        "copy.onnx",
        NODE("Odd", "1'x' 1'w' 2'h' 7'my.ops' 5{1'body' 6{2'inner graph'} 20:5}")
            NODE("MatMul", "1'h' 1'w' 2'y'") " 5{1<1 2> 2:10 8'w' 5<15360 16384>}" INPUT("x")
                OUTPUT("y"));
    struct model model = import_file(path);
    model.inputs.items[0]->shape.dims[1] = 5;
    tensor_named(&model, "w")->frozen = true;
    struct model copy = round_trip(&model, ONNX_MESSAGE_LIMIT_BYTES);
    CU_ASSERT(tensor_named(&copy, "w")->dtype == DTYPE_F16 && element_of(&copy, "w", 1) == 2);
    CU_ASSERT(copy.inputs.items[0]->shape.dims[1] == 2);
    CU_ASSERT(model_node_is(copy.nodes.items[0], "my.ops.Odd"));
    size_t length;
    char *bytes = read_bytes(path, &length);
    CU_ASSERT(memmem(bytes, length, "inner graph", 11) && memmem(bytes, length, "someone", 7));
    free(bytes);
    model_free(&copy);
    model_free(&model);
}

/* The shapes make one band, several bands with a short last one, and a row longer than a band. */
static void safetensors_restores_pytorchs_layout(void)
{
    static const int64_t shapes[][2] = {{3, 5}, {301, 500}, {2, 70001}, {70001, 2}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        int64_t rows = shapes[i][0], columns = shapes[i][1];
        struct model model = {0};
        struct payload start = {PAYLOAD_UNIFORM, .spread = 1};
        REQUIRE_OK(model_add_weight(&model, "half", &SHAPE(3), start, &test_error));
        REQUIRE_OK(model_add_weight(&model, "val_1", &SHAPE(rows, columns), start, &test_error));
        tensor_named(&model, "half")->dtype = DTYPE_F16;
        tensor_named(&model, "half")->frozen = true;
        tensor_named(&model, "val_1")->recovered_name = "fc.weight";
        tensor_named(&model, "val_1")->transposed = true;
        const char *path = test_path("weights.safetensors");
        save_copy(&model, path, CONTENTS_MODEL, 0);

        size_t offset, length, wrong = 0;
        json_t *header = read_safetensors_header(path, &offset);
        char *bytes = read_bytes(path, &length);
        CU_ASSERT(entry_number(header, "fc.weight", "shape", 0) == columns);
        CU_ASSERT(offset + entry_number(header, "half", "data_offsets", 1) == length);
        REQUIRE(offset % 8 == 0 && length == offset + rows * columns * 4 + 6);
        const float *saved = (const float *)(bytes + offset);
        for (int64_t at = 0; at < rows * columns; at += 7)
            wrong += saved[at % columns * rows + at / columns] != element_of(&model, "val_1", at);
        CHECK(wrong == 0, "%zu elements of shape %zu are misplaced", wrong, i);
        free(bytes);
        json_decref(header);
        model_free(&model);
    }
}

static void safetensors_refuses_a_trained_weight_whose_name_is_a_bad_guess(void)
{
    struct model model = {0};
    struct payload start = {PAYLOAD_UNIFORM, .spread = 1};
    REQUIRE_OK(model_add_weight(&model, "block.fc.weight", &SHAPE(2, 2), start, &test_error));
    REQUIRE_OK(model_add_weight(&model, "onnx::Mul_1", &SHAPE(2), start, &test_error));
    tensor_named(&model, "onnx::Mul_1")->recovered_name = "block.weight";
    const char *path = test_path("guess.safetensors");
    CHECK_FAILS(model_writer_check(&model, path, CONTENTS_MODEL, NULL, &test_error), EBB_INVALID,
                "could not load 'block.weight'");
    tensor_named(&model, "onnx::Mul_1")->frozen = true;
    REQUIRE_OK(model_writer_check(&model, path, CONTENTS_MODEL, NULL, &test_error));
    model_free(&model);
}

static void leaves_nothing_unless_committed(void)
{
    struct model model = from_zoo("smallcnn");
    struct model_writer *writer;
    const char *path = test_path("never.onnx");
    REQUIRE_OK(model_writer_open_limited(&model, path, CONTENTS_MODEL, 1, &writer, &test_error));
    model_writer_close(writer);
    REQUIRE_OK(model_writer_check(&model, path, CONTENTS_MODEL, NULL, &test_error));
    CU_ASSERT(access(path, F_OK) != 0 && access(test_path("never.onnx.data"), F_OK) != 0);
    CHECK_FAILS(
        model_writer_check(&model, test_path("model.pt"), CONTENTS_MODEL, NULL, &test_error),
        EBB_INVALID, ".onnx or .safetensors");
    CHECK_FAILS(
        model_writer_check(&model, test_path("no/model.onnx"), CONTENTS_MODEL, NULL, &test_error),
        EBB_INVALID, "No such file");
    CHECK_FAILS(
        model_writer_check(&model, test_path("adapter"), CONTENTS_ADAPTER, NULL, &test_error),
        EBB_INVALID, "no LoRA adapters");
    model_free(&model);
}

TEST_MAIN(TEST(onnx_trains_again_as_it_did), TEST(onnx_comes_back_the_same),
          TEST(onnx_is_for_inference), TEST(onnx_keeps_types_declarations_and_what_it_cannot_read),
          TEST(safetensors_restores_pytorchs_layout),
          TEST(safetensors_refuses_a_trained_weight_whose_name_is_a_bad_guess),
          TEST(leaves_nothing_unless_committed))
