/* Fusion leaves fewer nodes, and the same results and gradients. */
#include "ops/basic/basic.h"
#include "ops/nn/nn.h"
#include "ops/rules.h"
#include "tests/support/evaluate.h"
#include "tests/support/op_check.h"
#include "tests/support/test.h"

#include <stdio.h>

enum head { CONV, WINOGRAD_CONV, DEPTHWISE_CONV, MATMUL, NORM, FROZEN_NORM, HEAD_COUNT };
enum { X, WEIGHT, BIAS, RESIDUAL, INPUT_COUNT };

struct pattern {
    enum head head;
    bool residual, clamp;
    bool head_is_shared; /* a second reader must keep it from being fused */
};

static struct value *add_head(struct graph *graph, struct value *const *inputs, enum head head)
{
    static const struct window window = {{3, 1, 1, 1, 1}, {3, 1, 1, 1, 1}};
    struct value *x = inputs[X], *weight = inputs[WEIGHT];
    struct value *ones = graph_constant(graph, DTYPE_F32, &SHAPE(5), (float[]){1, 1, 1, 1, 1});
    struct batch_norm norm = {weight, inputs[BIAS], ones, ones, 1e-5F};
    if (head == NORM)
        return make_training_batch_norm(graph, x, &norm, 0.9F);
    if (head == FROZEN_NORM)
        return make_frozen_batch_norm(graph, x, &norm);
    struct value *y = head == MATMUL ? make_matmul(graph, x, false, weight, false, NULL)
                                     : make_conv(graph, x, weight, NULL, &window,
                                                 head == DEPTHWISE_CONV ? x->shape.dims[3] : 1);
    return make_add(graph, inputs[BIAS], y);
}

static struct value *add_pattern(struct graph *graph, struct value *const *inputs,
                                 const struct pattern *pattern)
{
    struct value *head = add_head(graph, inputs, pattern->head), *y = head;
    if (pattern->residual)
        y = make_add(graph, y, inputs[RESIDUAL]);
    if (pattern->clamp)
        y = make_clamp(graph, y, 0, 1.5F);
    return pattern->head_is_shared ? make_multiply(graph, y, head) : y;
}

static struct value *build_fused(struct graph *graph, struct value *const *inputs,
                                 const void *context)
{
    const struct pattern *pattern = context;
    struct value *y = add_pattern(graph, inputs, pattern);
    rules_apply(graph, &y, 1);
    size_t wanted = pattern->head == NORM ? 3 : 1;
    if (pattern->head_is_shared)
        wanted += 1 + pattern->residual + pattern->clamp;
    CHECK(graph->nodes.count == wanted, "%zu nodes are left of pattern %d, not %zu",
          graph->nodes.count, pattern->head, wanted);
    return y;
}

static void run_unfused(const struct tensor *inputs, const struct tensor *output,
                        const void *context)
{
    struct graph graph = {0};
    struct value *values[INPUT_COUNT];
    struct binding state[INPUT_COUNT];
    for (uint32_t i = 0; i < INPUT_COUNT; i++) {
        values[i] = graph_state(&graph, (struct state_key){i}, DTYPE_F32, &inputs[i].shape, false);
        state[i] = (struct binding){values[i], inputs[i].data};
    }
    struct binding result = {add_pattern(&graph, values, context), output->data};
    struct evaluation evaluation = {
        .state = state, .state_count = INPUT_COUNT, .results = &result, .result_count = 1};
    REQUIRE_OK(evaluate_graph(&graph, &evaluation, &test_error));
    graph_free(&graph);
}

/* Narrow ranges keep the steps of finite differences from crossing many of the clamp's kinks. */
static void check_pattern(struct pattern pattern)
{
    const struct shape weights[HEAD_COUNT] = {
        SHAPE(5, 3, 3, 5), SHAPE(24, 3, 3, 24), SHAPE(5, 3, 3, 1), SHAPE(5, 5), SHAPE(5), SHAPE(5)};
    struct shape images = pattern.head == WINOGRAD_CONV ? SHAPE(2, 15, 14, 24) : SHAPE(2, 3, 4, 5);
    char name[64];
    (void)snprintf(name, sizeof name, "head %d, residual %d, clamp %d", pattern.head,
                   pattern.residual, pattern.clamp);
    check_op(&(struct op_case){name,
                               INPUT_COUNT,
                               {{images},
                                {weights[pattern.head], .low = -0.3F, .high = 0.3F},
                                {SHAPE(images.dims[3]), .low = -0.05F, .high = 0.05F},
                                {images}},
                               build_fused,
                               run_unfused,
                               &pattern});
}

static void epilogues_are_fused(void)
{
    for (int head = 0; head < HEAD_COUNT; head++)
        for (int bits = 1; bits < 4; bits++)
            check_pattern((struct pattern){(enum head)head, bits & 1, bits & 2});
}

static void a_second_reader_prevents_fusion(void)
{
    check_pattern((struct pattern){CONV, true, false, true});
    check_pattern((struct pattern){NORM, false, true, true});
}

static void a_kept_value_stays(void)
{
    struct graph graph = {0};
    struct value *x = graph_state(&graph, (struct state_key){0}, DTYPE_F32, &SHAPE(3, 3), true);
    struct value *product = make_matmul(&graph, x, false, x, false, NULL);
    struct value *y = make_clamp(&graph, product, 0, 1);
    rules_apply(&graph, INPUTS(product, y));
    float low, high;
    CHECK(graph.nodes.count == 2 && is_clamp(y->producer, &low, &high), "the clamp was fused");
    graph_free(&graph);
}

TEST_MAIN(TEST(epilogues_are_fused), TEST(a_second_reader_prevents_fusion),
          TEST(a_kept_value_stays))
