/* What was trained in a float16 or bfloat16 model is saved in float32, and used in float32. */
#include "tests/io/model_copy.h"
#include "tests/io/onnx_text.h"

#include <string.h>

/* No narrow type tells it from 1. */
#define TRAINED 1.0001F

#define ROWS "1{2'batch'} 1{1:2}"
#define CAST(from, to, type) NODE("Cast", "1'" from "' 2'" to "' 5{1'to' 3:" type " 20:2}")
#define MATRIX(name, type, one) " 5{1<2 2> 2:" type " 8'" name "' 5<" one " 0 0 " one ">}"

// clang-format off
#define GRAPH(type, one)                                                                           \
    NODE("MatMul", "1'x' 1'a.weight' 2'h'") CAST("h", "wide", "1") CAST("wide", "narrow", type)    \
    NODE("MatMul", "1'narrow' 1'b.weight' 2'y'")                                                   \
    MATRIX("a.weight", type, one) MATRIX("b.weight", type, one)                                    \
    " 11" VALUE("x", type, ROWS) " 12" VALUE("y", type, ROWS) " 13" VALUE("h", type, ROWS)
// clang-format on

static const struct narrow {
    const char *graph;
    enum dtype dtype;
    const char *name;
} cases[] = {{GRAPH("10", "15360"), DTYPE_F16, "F16"}, {GRAPH("16", "16256"), DTYPE_BF16, "BF16"}};

/* Only b.weight trains. */
static void save_trained(struct model *model, const char *path)
{
    tensor_named(model, "a.weight")->frozen = true;
    static const float values[2][4] = {{1, 0, 0, 1}, {TRAINED, 0, 0, 1}};
    static const char *const names[] = {"a.weight", "b.weight"};
    struct model_writer *writer;
    REQUIRE_OK(model_writer_open(model, path, CONTENTS_MODEL, &writer, &test_error));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        REQUIRE_OK(model_writer_put(writer, tensor_named(model, names[i]), 0, 4, DTYPE_F32,
                                    values[i], &test_error));
    REQUIRE_OK(model_writer_commit(writer, &test_error));
    model_writer_close(writer);
}

/* The type in a declaration such as VALUE() writes for a name of one letter. */
static int declared_type(const char *path, const struct model_tensor *tensor)
{
    size_t length;
    char *bytes = read_bytes(path, &length);
    int type = tensor->declaration ? bytes[tensor->declaration->offset + 8] : 0;
    free(bytes);
    return type;
}

static void onnx_computes_in_float32_between_its_own_types(void)
{
    for (const struct narrow *narrow = cases; narrow < cases + COUNT_OF(cases); narrow++) {
        const char *path = test_path("saved.onnx");
        struct model model = import_graph(narrow->graph);
        save_trained(&model, path);
        struct model saved = import_file(path);
        CU_ASSERT(element_of(&saved, "b.weight", 0) == TRAINED);
        CU_ASSERT(tensor_named(&saved, "a.weight")->dtype == narrow->dtype);
        CU_ASSERT(saved.inputs.items[0]->dtype == narrow->dtype &&
                  saved.outputs.items[0]->dtype == narrow->dtype);
        CU_ASSERT(declared_type(path, tensor_named(&saved, "h")) == DTYPE_F32);
        FOR_EACH (item, &saved.nodes) {
            const struct model_node *node = *item;
            bool is_last = node->outputs[0] == saved.outputs.items[0];
            if (model_node_is(node, "Cast"))
                CU_ASSERT(model_node_integer(node, "to", 0) ==
                          (is_last ? narrow->dtype : DTYPE_F32));
            for (size_t i = 0; i < node->input_count && !model_node_is(node, "Cast"); i++)
                CHECK(node->inputs[i]->dtype != narrow->dtype && !is_last, "%s", node->name);
        }

        save_trained(&saved, test_path("again.onnx"));
        struct model again = import_file(test_path("again.onnx"));
        CU_ASSERT(saved.nodes.count == model.nodes.count + 3 &&
                  again.nodes.count == saved.nodes.count);
        model_free(&again);
        model_free(&saved);
        model_free(&model);
    }
}

static const char *type_in(const json_t *header, const char *name)
{
    const char *type = json_string_value(json_object_get(json_object_get(header, name), "dtype"));
    return type ? type : "";
}

static void safetensors_widens_only_what_was_trained(void)
{
    for (const struct narrow *narrow = cases; narrow < cases + COUNT_OF(cases); narrow++) {
        const char *path = test_path("saved.safetensors");
        struct model model = import_graph(narrow->graph);
        tensor_named(&model, "b.weight")->transposed = true;
        save_trained(&model, path);
        size_t offset, length;
        json_t *header = read_safetensors_header(path, &offset);
        char *bytes = read_bytes(path, &length);
        CU_ASSERT_STRING_EQUAL(type_in(header, "a.weight"), narrow->name);
        CU_ASSERT_STRING_EQUAL(type_in(header, "b.weight"), "F32");
        REQUIRE(length == offset + 4 * (4 + 2));
        CU_ASSERT(relative_difference((const float *)(bytes + offset), (float[]){TRAINED, 0, 0, 1},
                                      4) == 0);
        free(bytes);
        json_decref(header);
        model_free(&model);
    }
}

TEST_MAIN(TEST(onnx_computes_in_float32_between_its_own_types),
          TEST(safetensors_widens_only_what_was_trained))
