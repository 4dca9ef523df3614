/* The older exporter numbers a weight that an If returns, and PyTorch knows no such name. */
#include "tests/io/onnx_text.h"
#include "tests/support/test.h"

static void a_weight_that_a_branch_hands_on_keeps_its_name(void)
{
    // clang-format off
#define BRANCH(side, name) " 5{1'" side "_branch' 20:5 6{2'" side "'" \
    NODE("Identity", "1'" name "' 2'" side "'") " 12{1'" side "'}}}"
    struct model model = import_graph(INPUT("x") OUTPUT("y") NODE("Relu", "1'x' 2'h' 3'/Relu'")
        FLOATS("fc.weight.1", "2 2", "1 2 3 4") FLOATS("list.1", "2 2", "4 3 2 1")
        FLOATS("list.0", "2", "1 2") NODE("ReduceMax", "1'h' 2'm'") NODE("Greater", "1'm' 1'm' 2'c'")
        NODE("If", "1'c' 2'w'" BRANCH("then", "fc.weight.1") BRANCH("else", "list.1"))
        NODE("MatMul", "1'h' 1'w' 2'y'"));
    // clang-format on
    const struct model_tensor *weight = tensor_named(&model, "fc.weight.1");
    CU_ASSERT_STRING_EQUAL(model_torch_name(weight), "fc.weight");
    CU_ASSERT(model_tensor_is_trained(weight));
    CU_ASSERT_STRING_EQUAL(model_torch_name(tensor_named(&model, "list.1")), "list.1");
    model_free(&model);
}

TEST_MAIN(TEST(a_weight_that_a_branch_hands_on_keeps_its_name))
