/* Dropout's mask: the same however it is sliced, and otherwise like independent coin tosses. */
#include "base/sizes.h"
#include "ops/basic/basic.h"
#include "ops/simd.h"
#include "ops/training/dropout.h"
#include "tests/support/evaluate.h"
#include "tests/support/op_check.h"
#include "tests/support/test.h"

#include <math.h>

#define ELEMENTS 200000
#define RATIO 0.25f

static struct value *build(struct graph *graph, struct value *const *x, const void *context)
{
    (void)context;
    return make_dropout(graph, x[0], RATIO, 7);
}

static void slices_and_differentiates(void)
{
    check_op(&(struct op_case){"small dropout", 1, {{SHAPE(3, 5, 21)}}, build});
    check_op(&(struct op_case){"large dropout", 1, {{SHAPE(3, 25001)}}, build});
}

static void draw_mask(uint64_t step_key, uint64_t stream, float *mask)
{
    struct graph graph = {0};
    struct value *ones = make_broadcast(&graph, graph_scalar(&graph, 1), &SHAPE(ELEMENTS));
    struct evaluation evaluation = {
        .isa = simd_best(),
        .step = &(struct step_context){.random_key = step_key},
        .results = &(struct binding){make_dropout(&graph, ones, RATIO, stream), mask},
        .result_count = 1,
    };
    REQUIRE_OK(evaluate_graph(&graph, &evaluation, &test_error));
    graph_free(&graph);
}

static void check_share_dropped(const float *a, const float *b, int count, double chance)
{
    double dropped = 0;
    for (int i = 0; i < count; i++)
        dropped += a[i] == 0 && b[i] == 0;
    CHECK(fabs(dropped - chance * count) < 4 * sqrt(chance * (1 - chance) * count),
          "%g of %d are dropped in both, at a chance of %g", dropped, count, chance);
}

static void masks_are_independent(void)
{
    static float mask[ELEMENTS], other[ELEMENTS];
    draw_mask(1, 1, mask);
    int wrong = 0;
    for (int i = 0; i < ELEMENTS; i++)
        wrong += mask[i] != 0 && mask[i] != 1 / (1 - RATIO);
    CHECK(wrong == 0, "%d kept elements are not scaled", wrong);
    check_share_dropped(mask, mask, ELEMENTS, RATIO);
    for (int lag = 1; lag <= 65536; lag *= 2)
        check_share_dropped(mask, mask + lag, ELEMENTS - lag, RATIO * RATIO);
    draw_mask(2, 1, other);
    check_share_dropped(mask, other, ELEMENTS, RATIO * RATIO);
    draw_mask(1, 2, other);
    check_share_dropped(mask, other, ELEMENTS, RATIO * RATIO);
}

TEST_MAIN(TEST(slices_and_differentiates), TEST(masks_are_independent))
