/* Reading ONNX files: each way to store a tensor, and each way for a file to be wrong. */
#include "base/sizes.h"
#include "model/formats/onnx/onnx.h"
#include "model/payload.h"
#include "tests/io/onnx_text.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LINEAR NODE("MatMul", "1'x' 1'w' 2'y'") INPUT("x") OUTPUT("y")
#define RELU NODE("Relu", "1'x' 2'y'") INPUT("x") OUTPUT("y")
#define EXTERNAL(location, more)                                                                   \
    LINEAR " 5{1<2 2> 2:1 8'w' 13{1'location' 2'" location "'} " more " 14:1}"

static ebb_status try_import(const char *path)
{
    struct model model = {0};
    ebb_status status = onnx_import(path, &model, &test_error);
    model_free(&model);
    return status;
}

static void reads_each_encoding_of_a_weight(void)
{
    static const char *const graphs[] = {
        LINEAR FLOATS("w", "2 2", "1 2 3 4"),
        LINEAR " 5{1:2 1:2 2:1 8'w' 4[1 2 3 4]}",
        LINEAR " 5{1<2 2> 2:10 8'w' 5<15360 16384 16896 17408>}",
        LINEAR " 5{1<2 2> 2:16 8'w' 5<16256 16384 16448 16512>}",
        LINEAR " 5{1<2 2> 2:11 8'w' 10[0 1.875 0 2 0 2.125 0 2.25]}",
        LINEAR FLOATS("w", "2 2", "1 2 3 4") " 11" VALUE("w", "1", "1{1:2} 1{1:2}"),
    };
    for (size_t i = 0; i < COUNT_OF(graphs); i++) {
        struct model model = import_graph(graphs[i]);
        const struct model_tensor *weight = tensor_named(&model, "w");
        CHECK(weight->role == ROLE_PARAMETER && weight->payload.kind != PAYLOAD_MEMORY &&
                  model.inputs.count == 1,
              "graph %zu", i);
        for (int element = 0; element < 4; element++)
            CHECK(element_of(&model, "w", element) == element + 1, "graph %zu", i);
        model_free(&model);
    }
}

static void leaves_a_long_list_of_varints_in_the_file(void)
{
    enum { COUNT = 3 * VARINTS_PER_INDEX_ENTRY };
    char *graph;
    size_t length;
    FILE *text = open_memstream(&graph, &length);
    fprintf(text, RELU " 5{1:%d 2:7 8'table' 7<", COUNT);
    for (int i = 0; i < COUNT; i++)
        fprintf(text, " %d", i - 100);
    fputs(">}", text);
    fclose(text);
    struct model model = import_graph(graph);
    CU_ASSERT(tensor_named(&model, "table")->payload.kind == PAYLOAD_VARINTS);
    for (int i = 0; i < COUNT; i += 1023)
        CU_ASSERT(element_of(&model, "table", i) == i - 100);
    model_free(&model);
    free(graph);
}

static void reads_nodes_in_any_order_with_their_attributes(void)
{
    struct model model = import_graph(
        NODE("Odd", "1'h' 1'' 1'c' 2'y' 7'my.ops' 5{1'axes' 8:1 8<-2 3> 20:7} 5{1'zero' 20:2} "
                    "5{1'mode' 4'edge' 20:3} 5{1'scales' 7[0.5 2] 20:6} 5{1'body' 6{2'g'} 20:5}")
            NODE("Relu", "1'x' 2'h'") NODE("Constant", "2'c' 5{1'value_ints' 8<4 5> 20:7}")
                INPUT("x") OUTPUT("y"));
    REQUIRE(model.nodes.count == 2 && model.opset == 17);
    const struct model_node *odd = model.nodes.items[1];
    REQUIRE(model_node_is(odd, "my.ops.Odd") && odd->input_count == 3 && !odd->inputs[1]);
    const struct attribute *axes = model_attribute(odd, "axes");
    CU_ASSERT(axes->count == 3 && axes->ints[1] == -2 && axes->ints[2] == 3);
    CU_ASSERT(model_node_integer(odd, "zero", 1) == 0);
    CU_ASSERT_STRING_EQUAL(model_attribute(odd, "mode")->text, "edge");
    CU_ASSERT(model_attribute(odd, "scales")->floats[1] == 2);
    CU_ASSERT(model_attribute(odd, "body")->type == ATTRIBUTE_GRAPH);
    CU_ASSERT(odd->inputs[2]->payload.kind == PAYLOAD_MEMORY && element_of(&model, "c", 1) == 5);
    CU_ASSERT(shape_equal(&model.inputs.items[0]->shape, &SHAPE(OPEN_DIM, 2)));
    CU_ASSERT_STRING_EQUAL(model_dim_name(model.inputs.items[0], 0), "batch");
    model_free(&model);
}

static void refuses_broken_graphs(void)
{
    static const char *const cases[][2] = {
        {LINEAR, "reads 'w', which nothing defines"},
        {RELU OUTPUT("z"), "nothing defines the output 'z'"},
        {NODE("Relu", "1'x' 2'y'") INPUT("x"), "no output"},
        {RELU NODE("Neg", "1'x' 2'y'"), "'y' is defined twice"},
        {RELU INPUT("x"), "'x' is defined twice"},
        {RELU FLOATS("y", "1", "1"), "'y' is defined twice"},
        {RELU NODE("Neg", "1'a' 2'b'") NODE("Neg", "1'b' 2'a'"), "has a cycle"},
        {RELU NODE("Neg", "1'a' 2'a'"), "has a cycle"},
        {RELU NODE("", "1'x' 2'z'"), "names no operator"},
        {LINEAR FLOATS("w", "4294967296 4294967296", "1"), "overflows"},
        {LINEAR FLOATS("w", "-2 -2", "1 2 3 4"), "negative"},
        {LINEAR FLOATS("w", "1 1 1 1 1 1 1 1 1", "1"), "the limit is 8"},
        {LINEAR FLOATS("w", "2 2", "1 2 3"), "has 12 bytes of data"},
        {LINEAR " 5{1<2 2> 2:7 8'w' 7<1 2 3>}", "4 elements"},
        {LINEAR " 5{1<2> 2:1 8'w' 4[1] 4[2]}", "not packed"},
        {LINEAR " 5{1<2> 2:8 8'w'}", "element type 8"},
        {RELU " 11" VALUE("z", "1", "1{1:4294967296} 1{1:4294967296}"), "overflows"},
        {RELU " 11" VALUE("z", "8", ""), "input 'z' is not a tensor"},
        {RELU " 11{1'z' 2{1{1:1}}}", "input 'z' has no shape"},
        {RELU " 15{}", "sparse"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_FAILS(try_import(write_graph("bad.onnx", cases[i][0])), EBB_INVALID, cases[i][1]);
}

/* A chain, last node first, so that ordering it goes as deep as it is long. */
static const char *write_chain(int nodes)
{
    char *graph;
    size_t length;
    FILE *text = open_memstream(&graph, &length);
    for (int i = nodes; i > 0; i--)
        fprintf(text, NODE("Neg", "1'%d' 2'%d'"), i - 1, i);
    fprintf(text, INPUT("0") OUTPUT("%d"), nodes);
    fclose(text);
    const char *path = write_graph("chain.onnx", graph);
    free(graph);
    return path;
}

static void holds_to_its_limits(void)
{
    REQUIRE_OK(try_import(write_chain(MAX_MODEL_NODES)));
    CHECK_FAILS(try_import(write_chain(MAX_MODEL_NODES + 1)), EBB_INVALID, "limit of 100000 nodes");
    char *graph;
    REQUIRE(asprintf(&graph, RELU INPUT("%0*d"), MAX_NAME_BYTES + 1, 0) > 0);
    CHECK_FAILS(try_import(write_graph("long.onnx", graph)), EBB_INVALID, "limit of 4096 bytes");
    free(graph);
}

static void confines_external_data_to_the_folder(void)
{
    static const float values[] = {0, 1, 2, 3, 4};
    REQUIRE(mkdir(test_path("inner"), 0777) == 0 && mkdir(test_path("inner2"), 0777) == 0);
    write_bytes("inner/w.data", values, sizeof values);
    write_bytes("inner2/w.data", values, sizeof values);
    REQUIRE(symlink("../inner2/w.data", test_path("inner/link.data")) == 0);

    struct model model =
        import_file(write_graph("inner/model.onnx", EXTERNAL("w.data", "13{1'offset' 2'4'}")));
    CU_ASSERT(element_of(&model, "w", 3) == 4);
    model_free(&model);

    static const char *const cases[][2] = {
        {EXTERNAL("../inner2/w.data", ""), "leaves the model's folder"},
        {EXTERNAL("/w.data", ""), "leaves the model's folder"},
        {EXTERNAL("link.data", ""), "a link that leaves the model's folder"},
        {EXTERNAL("lost.data", ""), "lost.data, which must be copied with it"},
        {EXTERNAL(".", ""), "folder"},
        {EXTERNAL("w.data", "13{1'offset' 2'8'}"), "too short"},
        {EXTERNAL("w.data", "13{1'offset' 2'18446744073709551615'}"), "too short"},
        {EXTERNAL("w.data", "13{1'offset' 2'-4'}"), "'-4' for an offset"},
        {EXTERNAL("w.data", "13{1'length' 2'12'}"), "needs 16"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_FAILS(try_import(write_graph("inner/bad.onnx", cases[i][0])), EBB_INVALID,
                    cases[i][1]);
}

static void follows_the_links_of_a_download_cache(void)
{
    REQUIRE(mkdir(test_path("blobs"), 0777) == 0 && mkdir(test_path("snapshot"), 0777) == 0);
    write_graph("blobs/aa", EXTERNAL("model.data", ""));
    write_bytes("blobs/bb", (float[]){1, 2, 3, 4}, 4 * sizeof(float));
    REQUIRE(symlink("../blobs/aa", test_path("snapshot/model.onnx")) == 0);
    REQUIRE(symlink("../blobs/bb", test_path("snapshot/model.data")) == 0);
    struct model model = import_file(test_path("snapshot/model.onnx"));
    CU_ASSERT(element_of(&model, "w", 2) == 3);
    model_free(&model);
}

static void says_what_a_foreign_file_is(void)
{
    static const char *const cases[][2] = {
        {"", "empty"},
        {"PK\3\4archive/data.pkl", "torch.save()"},
        {"\x80\2}q", "pickle"},
        {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
        {"<!DOCTYPE html><html>", "HTML"},
        {"just some words", "not an ONNX model"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_FAILS(try_import(write_bytes("foreign", cases[i][0], strlen(cases[i][0]))),
                    EBB_INVALID, cases[i][1]);
    CHECK_FAILS(try_import(fixture_path("bert/expected.safetensors")), EBB_INVALID,
                "safetensors file");
    CHECK_FAILS(try_import(fixture_path("bert")), EBB_INVALID, "is a folder");
    CHECK_FAILS(try_import(test_path("absent.onnx")), EBB_INVALID, "No such file");
}

static void refuses_a_file_cut_anywhere(void)
{
    size_t length;
    char *bytes =
        read_bytes(write_graph("whole.onnx", LINEAR FLOATS("w", "2 2", "1 2 3 4")), &length);
    const char *metadata = memmem(bytes, length, "author", strlen("author"));
    size_t needed = (size_t)(metadata - bytes) - 4; /* two tags and two lengths */
    for (size_t cut = 1; cut < needed; cut++)
        CHECK_FAILS(try_import(write_bytes("cut.onnx", bytes, cut)), EBB_INVALID, "truncated");
    free(bytes);
}

TEST_MAIN(TEST(reads_each_encoding_of_a_weight), TEST(leaves_a_long_list_of_varints_in_the_file),
          TEST(reads_nodes_in_any_order_with_their_attributes), TEST(refuses_broken_graphs),
          TEST(holds_to_its_limits), TEST(confines_external_data_to_the_folder),
          TEST(follows_the_links_of_a_download_cache), TEST(says_what_a_foreign_file_is),
          TEST(refuses_a_file_cut_anywhere))
