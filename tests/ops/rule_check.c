#include "tests/ops/rule_check.h"

#include "base/random.h"
#include "base/sizes.h"
#include "graph/autodiff.h"
#include "ops/basic/basic.h"
#include "ops/rules.h"
#include "ops/simd.h"
#include "tests/support/evaluate.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <string.h>

#define ALL_FLIPPED UINT32_MAX

static int input_count(const struct rule_case *test)
{
    int count = 0;
    while (count < MAX_INPUTS && test->inputs[count].shape.rank > 0)
        count++;
    return count;
}

static uint32_t rule_bit(const char *name)
{
    size_t index = 0;
    while (rule_at(index) && strcmp(rule_at(index)->name, name) != 0)
        index++;
    REQUIRE(rule_at(index));
    return 1U << index;
}

static struct value *build_rewritten(struct graph *graph, struct value *const *inputs,
                                     const void *context)
{
    const struct rule_case *test = context;
    struct value *y = test->spell(graph, inputs, test->variant);
    rules_apply(graph, &y, 1);
    return y;
}

/* ---- On against off ---- */

/* The first result is the output, and then come the inputs' gradients. */
struct outcome {
    struct graph graph;
    size_t forward_nodes;
    struct binding results[MAX_INPUTS + 1];
};

static struct binding bound(struct graph *graph, struct value *value)
{
    void *data = region_alloc(&graph->region, 1, value_bytes(value));
    REQUIRE(data);
    return (struct binding){value, data};
}

static struct binding random_state(struct graph *graph, uint32_t index, struct case_input input)
{
    enum dtype dtype = input.dtype ? input.dtype : DTYPE_F32;
    bool trained = dtype == DTYPE_F32 && !input.fixed && !input.frozen;
    struct binding state =
        bound(graph, graph_state(graph, (struct state_key){index}, dtype, &input.shape, trained));
    state.value->is_frozen = input.frozen;
    float low = input.low < input.high ? input.low : -1;
    float high = input.low < input.high ? input.high : 1;
    for (int64_t i = 0; i < shape_elements(&input.shape); i++) {
        float number = low + (high - low) * random_uniform(index, (uint64_t)i);
        if (dtype == DTYPE_BOOL)
            ((uint8_t *)state.data)[i] = number >= 1;
        else
            ((float *)state.data)[i] = number;
    }
    return state;
}

static void keep_gradient(struct graph *graph, struct value *weight, struct value *gradient,
                          void *context)
{
    ((struct outcome *)context)->results[1 + weight->key.tensor] = bound(graph, gradient);
}

static void run_case(const struct rule_case *test, uint32_t flipped, struct evaluation evaluation,
                     struct outcome *outcome)
{
    *outcome = (struct outcome){.graph.flipped_rules = flipped};
    struct graph *graph = &outcome->graph;
    struct binding state[MAX_INPUTS + 1], results[MAX_INPUTS + 1];
    struct value *inputs[MAX_INPUTS] = {0};
    size_t count = (size_t)input_count(test), result_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        state[i] = random_state(graph, i, test->inputs[i]);
        inputs[i] = state[i].value;
    }
    struct value *y = build_rewritten(graph, inputs, test);
    outcome->forward_nodes = graph->nodes.count;
    outcome->results[0] = bound(graph, y);
    state[count] = random_state(graph, MAX_INPUTS, (struct case_input){y->shape, .fixed = true});
    graph_differentiate(graph, y, state[count].value,
                        &(struct autodiff){make_gradient_sum, keep_gradient, outcome});
    struct value *kept[MAX_INPUTS + 1];
    for (size_t i = 0; i <= count; i++) {
        if (outcome->results[i].value) {
            kept[result_count] = outcome->results[i].value;
            results[result_count++] = outcome->results[i];
        }
    }
    rules_apply_late(graph, kept, (int)result_count);
    evaluation.state = state;
    evaluation.state_count = count + 1;
    evaluation.results = results;
    evaluation.result_count = result_count;
    REQUIRE_OK(evaluate_graph(graph, &evaluation, &test_error));
}

static void compare(const char *name, const struct outcome *got, const struct outcome *wanted)
{
    for (int i = 0; i <= MAX_INPUTS; i++) {
        const struct binding *a = &got->results[i], *b = &wanted->results[i];
        CHECK(!a->value == !b->value, "%s: result %d exists on one side alone", name, i);
        if (!a->value || !b->value)
            continue;
        REQUIRE(shape_equal(&a->value->shape, &b->value->shape));
        double difference =
            relative_difference(a->data, b->data, (size_t)shape_elements(&a->value->shape));
        CHECK(difference < 2e-5, "%s: result %d differs by %g", name, i, difference);
    }
}

struct case_name {
    char text[64];
};

static struct case_name name_of(const struct rule_case *test)
{
    struct case_name name;
    (void)snprintf(name.text, sizeof name.text, "%s, variant %d", test->rule, test->variant);
    return name;
}

void compare_rule(const struct rule_case *test)
{
    struct case_name name = name_of(test);
    uint32_t bit = rule_bit(test->rule);
    struct outcome off, on, flipped;
    run_case(test, ALL_FLIPPED, (struct evaluation){0, 1, simd_best()}, &off);
    for (uint64_t tile_bytes = 0; tile_bytes < 1000; tile_bytes = 5 * tile_bytes + 100) {
        struct evaluation evaluation = {tile_bytes, 1, simd_best()};
        run_case(test, 0, evaluation, &on);
        run_case(test, bit, evaluation, &flipped);
        compare(name.text, &on, &off);
        compare(name.text, &flipped, &off);
        CHECK(!(on.graph.matched_rules & bit) == !test->nodes &&
                  !(flipped.graph.matched_rules & bit) == !test->nodes,
              "%s: wrongly reported as matched, or as not", name.text);
        CHECK(test->nodes ? on.forward_nodes == test->nodes && flipped.forward_nodes != test->nodes
                          : on.forward_nodes == flipped.forward_nodes,
              "%s: %zu nodes are left, and %zu without the rule", name.text, on.forward_nodes,
              flipped.forward_nodes);
        graph_free(&on.graph);
        graph_free(&flipped.graph);
    }
    graph_free(&off.graph);
}

/* A late rule drops a node, or gives one a second output. */
static size_t nodes_of_one_output(const struct graph *graph)
{
    size_t count = 0;
    FOR_EACH (node, &graph->nodes)
        count += (*node)->output_count == 1;
    return count;
}

void compare_late_rule(const struct rule_case *test)
{
    static const uint64_t tiles[] = {4 * MIB, 4 * MIB, 4 * MIB, 12 * KIB, KIB};
    struct case_name name = name_of(test);
    struct outcome off, on, flipped;
    run_case(test, ALL_FLIPPED, (struct evaluation){0, 1, simd_best()}, &off);
    run_case(test, rule_bit(test->rule), (struct evaluation){0, 1, simd_best()}, &flipped);
    compare(name.text, &flipped, &off);
    for (int i = 0; i < (int)COUNT_OF(tiles); i++) {
        enum instruction_set isa = (enum instruction_set)MIN(i, (int)simd_best());
        run_case(test, 0, (struct evaluation){tiles[i], 1 + i % 3, isa}, &on);
        compare(name.text, &on, &off);
        size_t changed = nodes_of_one_output(&flipped.graph) - nodes_of_one_output(&on.graph);
        CHECK(changed == test->nodes, "%s: %zu nodes have changed", name.text, changed);
        graph_free(&on.graph);
    }
    graph_free(&flipped.graph);
    graph_free(&off.graph);
}

void check_rule(struct rule_case test)
{
    struct case_name name = name_of(&test);
    struct op_case op_case = {name.text, input_count(&test), .build = build_rewritten,
                              .context = &test};
    memcpy(op_case.inputs, test.inputs, sizeof test.inputs);
    check_op(&op_case);
}
