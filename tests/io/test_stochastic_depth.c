/* Random operators, as imported: stochastic depth has a switch, and other noise has none. */
#include "base/sizes.h"
#include "model/lower/lower.h"
#include "ops/simd.h"
#include "tests/io/onnx_text.h"
#include "tests/support/evaluate.h"
#include "tests/support/test.h"

#include <math.h>

#define COUNT 4000

// clang-format off
#define START " 5{1<1> 2:7 8'n' 7<4000>}" FLOATS("keep", "", "0.8") FLOATS("two", "", "2") \
    NODE("Expand", "1'keep' 1'n' 2'like'") " 12{1'y'}"
#define LIKE NODE("RandomUniformLike", "1'like' 2'r' 5{1'dtype' 3:1 20:2}")
#define SHAPED NODE("RandomUniform", "2'r' 5{1'shape' 8<4000> 20:7}")
#define COMPARED NODE("Less", "1'r' 1'keep' 2'b'") NODE("Cast", "1'b' 2'coin' 5{1'to' 3:1 20:2}")
#define BERNOULLI NODE("Bernoulli", "1'like' 2'coin'")
#define OVER(divisor) NODE("Div", "1'coin' 1'" divisor "' 2'y'")
// clang-format on

/* Checks that the output is `kept` with that chance, and else 0. */
static void check_coins(const struct model *model, bool training, float kept, double chance)
{
    static float y[COUNT];
    struct graph graph = {0};
    struct lowered output;
    struct lower_request request = {.model = model, .training = training};
    REQUIRE_OK(lower_model(&request, &graph, &output, 1, &test_error));
    struct evaluation evaluation = {
        .isa = simd_best(),
        .step = &(struct step_context){.random_key = 1},
        .results = &(struct binding){output.value, y},
        .result_count = 1,
    };
    REQUIRE_OK(evaluate_graph(&graph, &evaluation, &test_error));
    graph_free(&graph);
    int heads = 0, tails = 0;
    for (int i = 0; i < COUNT; i++) {
        heads += fabsf(y[i] - kept) < 1e-6f;
        tails += y[i] == 0;
    }
    CHECK(heads + tails == COUNT &&
              fabs(heads - chance * COUNT) <= 4 * sqrt(chance * (1 - chance) * COUNT),
          "%d are %g, and %d are 0", heads, kept, tails);
}

static void stochastic_depth_is_off_in_inference(void)
{
    static const char *const graphs[] = {START LIKE COMPARED OVER("keep"),
                                         START SHAPED COMPARED OVER("keep"),
                                         START BERNOULLI OVER("keep")};
    for (size_t i = 0; i < COUNT_OF(graphs); i++) {
        struct model model = import_graph(graphs[i]);
        check_coins(&model, true, 1.25f, 0.8);
        check_coins(&model, false, 1, 1);
        CU_ASSERT(model.notes.count == 0 && !model.flaws);
        model_free(&model);
    }
}

static void other_coins_stay_on_and_are_not_trained_with(void)
{
    static const char *const graphs[] = {START LIKE COMPARED OVER("two"),
                                         START SHAPED COMPARED OVER("two"),
                                         START BERNOULLI OVER("two")};
    for (size_t i = 0; i < COUNT_OF(graphs); i++) {
        struct model model = import_graph(graphs[i]);
        check_coins(&model, false, 0.5f, 0.8);
        CU_ASSERT(has_note(&model, "draws random numbers"));
        CU_ASSERT(model_check_flaws(&model, &test_error) == EBB_INVALID);
        model_free(&model);
    }
}

TEST_MAIN(TEST(stochastic_depth_is_off_in_inference),
          TEST(other_coins_stay_on_and_are_not_trained_with))
