/* Model-local functions, which import inlines. */
#include "model/formats/onnx/census.h"
#include "model/formats/onnx/onnx.h"
#include "tests/io/onnx_text.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <stdlib.h>

/* These come after the graph, which the first closes. */
#define FUNCTION(name, fields) "} 25{1'" name "' 10'own' 9{2:17} " fields
#define STEP(op_type, operands) " 7{" operands " 4'" op_type "'}"
#define INVOKE(name, operands) STEP(name, operands " 7'own'")
#define GRAPH(operands) INPUT("x") OUTPUT("y") NODE("Outer", operands " 7'own'")
#define NUMBER(name, value) "{1'" name "' 3:" value " 20:2}"
#define REFERENCE(name, to) " 5{1'" name "' 21'" to "' 20:2}"

static ebb_status try_graph(const char *graph)
{
    struct model model = {0};
    ebb_status status = onnx_import(write_graph("model.onnx", graph), &model, &test_error);
    model_free(&model);
    return status;
}

static void attributes_come_from_the_call_or_the_defaults(void)
{
    struct model model = import_graph(
        GRAPH("1'x' 2'y' 5" NUMBER("given", "7"))
            FUNCTION("Outer", "4'a' 5'b'" INVOKE("Inner", "1'a' 2'x'" REFERENCE("k", "given"))
                                  INVOKE("Inner", "1'x' 2'y'" REFERENCE("k", "absent"))
                                      INVOKE("Inner", "1'y' 2'b' 8'other'"))
                FUNCTION("Inner", "4'a' 5'b' 11" NUMBER("k", "3")
                                      STEP("Softmax", "1'a' 2'b'" REFERENCE("axis", "k")))
                    FUNCTION("Inner", "13'other' 4'a' 4'limit' 5'b'" STEP(
                                          "Clip", "1'a' 1'limit' 2'b'" REFERENCE("axis", "k"))));
    REQUIRE(model.nodes.count == 3);
    struct model_node **nodes = model.nodes.items;
    CU_ASSERT(model_node_integer(nodes[0], "axis", 0) == 7);
    CU_ASSERT(model_node_integer(nodes[1], "axis", 0) == 3);
    CU_ASSERT(model_node_is(nodes[2], "Clip") && !nodes[2]->attribute_count &&
              !nodes[2]->inputs[1]);
    /* The function's own x and y are not the graph's. */
    CU_ASSERT(nodes[0]->inputs[0] == model.inputs.items[0] && !model.inputs.items[0]->producer);
    CU_ASSERT(nodes[1]->inputs[0] == nodes[0]->outputs[0]);
    CU_ASSERT(model.outputs.items[0]->producer == nodes[2]);
    model_free(&model);
}

#define BRANCH(name, nodes) " 5{1'" name "' 20:5 6{" nodes OUTPUT("t") "}}"

static void subgraphs_and_calls_nest_in_each_other(void)
{
    struct model model = import_graph(GRAPH("1'x' 2'y'") FUNCTION(
        "Outer",
        "4'a' 5'b'" STEP("If", "1'a' 2'b'" BRANCH("then_branch", NODE("Inner", "1'a' 2't' 7'own'"))
                                   BRANCH("else_branch", NODE("Neg", "1'a' 2't'"))))
                                          FUNCTION("Inner", "4'a' 5'b'" STEP("Relu", "1'a' 2't'")
                                                                STEP("Exp", "1't' 2'b'")));
    const struct model_body *body =
        model_node_body(model.outputs.items[0]->producer, "then_branch");
    const struct model_node *last = body->outputs[0].tensor->producer;
    REQUIRE(model_node_is(last, "Exp") && last->body == body);
    const struct model_node *first = last->inputs[0]->producer;
    struct census census, inlined = {0};
    FOR_EACH (node, &model.nodes)
        census_add_node(&inlined, (*node)->op_type, (*node)->input_count + (*node)->output_count,
                        1);
    REQUIRE_OK(onnx_take_census(model.files.items[0].path, &census, &test_error));
    CU_ASSERT(census.step_nodes == inlined.step_nodes);
    CU_ASSERT(first->body == body && first->inputs[0] == model.inputs.items[0]);
    model_free(&model);
}

/* Each of the functions calls the next, once or twice. */
static ebb_status try_chain(int depth, bool doubles)
{
    char *text;
    size_t bytes;
    FILE *stream = open_memstream(&text, &bytes);
    fputs(GRAPH("1'x' 2'y'") FUNCTION("Outer", "4'a' 5'b'" INVOKE("F0", "1'a' 2'b'")), stream);
    for (int i = 0; i < depth; i++) {
        fprintf(stream, FUNCTION("F%d", "4'a' 5'b'" INVOKE("F%d", "1'a' 2'b'")), i, i + 1);
        if (doubles)
            fprintf(stream, INVOKE("F%d", "1'a'"), i + 1);
    }
    fclose(stream);
    ebb_status status = try_graph(text);
    free(text);
    return status;
}

static void bad_functions_are_refused(void)
{
    CHECK_FAILS(try_graph(GRAPH("1'x' 2'y'")
                              FUNCTION("Outer", "4'a' 5'b'" INVOKE("Inner", "1'a' 2'b'"))
                                  FUNCTION("Inner", "4'a' 5'b'" INVOKE("Outer", "1'a' 2'b'"))),
                EBB_INVALID, "'Outer' calls itself");
    CHECK_FAILS(
        try_graph(GRAPH("1'x' 2'y'") FUNCTION("Outer", "4'a' 5'b'" STEP("Relu", "1'x' 2'b'"))),
        EBB_INVALID, "reads 'x', which it does not define");
    CHECK_FAILS(try_graph(GRAPH("1'x' 1'x' 2'y'") FUNCTION("Outer", "4'a' 5'b'")), EBB_INVALID,
                "more inputs");
    CHECK_FAILS(try_graph(GRAPH("1'x' 2'y'") FUNCTION("Outer", "9{2:11} 4'a' 5'b'")), EBB_INVALID,
                "operator set 11");
    CHECK_FAILS(try_chain(40, false), EBB_INVALID, "nested past the limit of 32");
    CHECK_FAILS(try_chain(30, true), EBB_INVALID, "limit of 100000 calls");
}

TEST_MAIN(TEST(attributes_come_from_the_call_or_the_defaults),
          TEST(subgraphs_and_calls_nest_in_each_other), TEST(bad_functions_are_refused))
