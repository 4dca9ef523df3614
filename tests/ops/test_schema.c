/* What a node says is followed or refused: its opset, attributes, inputs and outputs. */
#include "base/sizes.h"
#include "tests/ops/model_run.h"
#include "tests/ops/model_text.h"
#include "tests/support/test.h"

#include <stdio.h>

struct example {
    int opset;
    const char *nodes, *words;
};

static ebb_status lower(const struct example *example)
{
    char text[300];
    snprintf(text, sizeof text, "x input [2,3,4]; c weight [3]; %s;", example->nodes);
    struct model model = model_from_text(text);
    model.opset = example->opset;
    struct graph graph = {0};
    struct lowered output;
    ebb_status status =
        lower_model(&(struct lower_request){&model, 2, true}, &graph, &output, 1, &test_error);
    graph_free(&graph);
    model_free(&model);
    return status;
}

static void what_would_be_passed_over_is_refused(void)
{
    static const struct example examples[] = {
        {17, "y Relu x alpha=0.1", "node 'y' (Relu): Relu has no attribute 'alpha'. It has none"},
        {17, "y Softmax x axes=[1]", "no attribute 'axes'. It has these: axis"},
        {17, "y Softmax x axis=1 axis=2", "'axis' is given twice"},
        {17, "y LeakyRelu x alpha=1", "'alpha' must be a float"},
        {13, "y BatchNormalization x c c c c training_mode=1", "'training_mode' in opset 13"},
        {7, "e Unsqueeze c axes=[1]; y BatchNormalization x e e e e spatial=0", "spatial=0"},
        {10, "y Resize x [1.,1.,2.] coordinate_transformation_mode=align_corners", "in opset 10"},
        {18, "y ReduceMean x axes=[1]", "'axes' in opset 18"},
        {17, "y ReduceMean x [2] axes=[1]", "both the attribute 'axes' and the input"},
        {6, "y Add x c axis=1 broadcast=1", "opset 11 or later"},
        {6, "y PRelu x c", "before opset 7"},
        {17, "y Add x x c", "'c' is an input that is not supported: Add takes 2"},
        {23, "y RMSNormalization x [1.] c", "'c' is an input that is not supported"},
        {17, "a,b Relu x; y Relu a", "'b' is an output that is not supported"},
        {18, "a,b Split x num_outputs=4 axis=2; y Relu a", "num_outputs is 4"},
        {17, "w weight [1,5,4]; r weight [1,5,5]; y RNN x w r hidden_size=4", "hidden_size"},
        {23, "y Attention x x x q_num_heads=2 kv_num_heads=2 qk_matmul_output_mode=4", "0 to 3"},
        {20, "y com.microsoft.Gelu x", "not supported: com.microsoft.Gelu"},
        {NEWEST_OPSET + 1, "y Relu x", "knows the operators up to opset"},
        {0, "y Relu x", "names no opset"},
    };
    for (size_t i = 0; i < COUNT_OF(examples); i++)
        CHECK_FAILS(lower(&examples[i]), EBB_INVALID, examples[i].words);
}

static void what_changes_nothing_is_accepted(void)
{
    static const struct example examples[] = {
        {NEWEST_OPSET, "y Cast x to=1 saturate=0 round_mode=down"},
        {17, "y Relu x _ __note=any"},
        {17, "unused Relu x alpha=0.1; y Relu x"},
        {17, "y LayerNormalization x [1.] stash_type=1"},
        {7, "y BatchNormalization x c c c c spatial=0"},
        {5, "y BatchNormalization x c c c c is_test=1 spatial=1 consumed_inputs=[0,0,0,1,1]"},
    };
    for (size_t i = 0; i < COUNT_OF(examples); i++)
        CHECK(lower(&examples[i]) == EBB_OK, "%s: %s", examples[i].nodes, test_error.message);
}

/* With keys of zero, each query gives the mean of the values that it may see. */
#define ATTEND(queries)                                                                            \
    "q Expand 0. [1,1," queries ",1]; k Expand 0. [1,1,4,1]; "                                     \
    "v Reshape [1.,2.,3.,4.] [1,1,4,1]; y Attention q k v "

/* The packaged node tests are older than these. */
static void changes_of_the_latest_opsets(void)
{
    static const struct {
        const char *text;
        float wanted[8];
    } examples[] = {
        {ATTEND("4") "is_causal=1 left_window_size=1;", {1, 1.5f, 2.5f, 3.5f}},
        {ATTEND("4") "left_window_size=0 right_window_size=2;", {2, 3, 3.5f, 4}},
        {ATTEND("2") "_ _ _ [3] is_causal=1;", {1.5f, 2}},
        {"r Range 0. 8. 1.; x Reshape r [1,2,2,2]; y SpaceToDepth x blocksize=2 mode=CRD;",
         {0, 1, 2, 3, 4, 5, 6, 7}},
    };
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        struct model model = model_from_text(examples[i].text);
        model.opset = NEWEST_OPSET;
        struct model_run run = {0};
        REQUIRE_OK(model_run(&model, &run, &test_error));
        size_t count = (size_t)shape_elements(&run.outputs->shape);
        CHECK(count > 0 && count <= COUNT_OF(examples->wanted) &&
                  relative_difference(run.outputs->data, examples[i].wanted, count) < 1e-6,
              "wrong result of: %s", examples[i].text);
        graph_free(&run.graph);
        model_free(&model);
    }
}

TEST_MAIN(TEST(what_would_be_passed_over_is_refused), TEST(what_changes_nothing_is_accepted),
          TEST(changes_of_the_latest_opsets))
