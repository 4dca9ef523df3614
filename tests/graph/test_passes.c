/* Folding, differentiation and slicing, seen in the nodes and tasks that they make. */
#include "base/sizes.h"
#include "graph/autodiff.h"
#include "graph/slicing/tasks.h"
#include "ops/basic/basic.h"
#include "ops/port.h"
#include "tests/support/evaluate.h"
#include "tests/support/test.h"

#include <string.h>

static void constants_fold_and_dead_nodes_go(void)
{
    struct graph graph = {0};
    struct value *sum = make_add(&graph, graph_scalar(&graph, 2), graph_scalar(&graph, 3));
    CU_ASSERT(sum->kind == VALUE_CONSTANT && *(const float *)sum->data == 5);
    struct value *x = make_receive(&graph, 0, DTYPE_F32, &SHAPE(4), false);
    make_multiply(&graph, x, x);
    make_send(&graph, PORT_OUTPUT, make_add(&graph, x, sum));
    graph_prune(&graph, NULL, 0);
    CU_ASSERT(graph.nodes.count == 3);
    graph_free(&graph);
}

static void the_first_failure_sticks_and_names_its_node(void)
{
    struct graph graph = {.current_name = "block.add"};
    struct value *a = make_receive(&graph, 0, DTYPE_F32, &SHAPE(4), false);
    struct value *b = make_receive(&graph, 1, DTYPE_F32, &SHAPE(5), false);
    struct value *sum = make_add(&graph, a, b);
    graph.current_name = "later";
    make_multiply(&graph, sum, a);
    CHECK_FAILS(graph_status(&graph, &test_error), EBB_INVALID, "block.add");
    graph_free(&graph);
}

struct finishing {
    size_t count, nodes_before[2];
    struct value *gradients[2];
};

static void note_finished(struct graph *graph, struct value *weight, struct value *gradient,
                          void *context)
{
    struct finishing *finishing = context;
    finishing->count++;
    finishing->nodes_before[weight->key.tensor] = graph->nodes.count;
    finishing->gradients[weight->key.tensor] = gradient;
}

/* y = (shared * shared) * last + shared */
static void a_weight_finishes_once_after_its_last_reader(void)
{
    struct graph graph = {0};
    struct value *shared = graph_state(&graph, (struct state_key){0}, DTYPE_F32, &SHAPE(1), true);
    struct value *last = graph_state(&graph, (struct state_key){1}, DTYPE_F32, &SHAPE(1), true);
    struct value *y = make_add(
        &graph, make_multiply(&graph, make_multiply(&graph, shared, shared), last), shared);
    struct finishing finishing = {0};
    graph_differentiate(&graph, y, graph_constant(&graph, DTYPE_F32, &SHAPE(1), &(float){1}),
                        &(struct autodiff){make_add, note_finished, &finishing});
    REQUIRE(finishing.count == 2);
    CU_ASSERT(finishing.nodes_before[1] < finishing.nodes_before[0]);
    float values[] = {3, 5}, gradients[2];
    struct binding state[] = {{shared, &values[0]}, {last, &values[1]}};
    struct binding results[] = {{finishing.gradients[0], &gradients[0]},
                                {finishing.gradients[1], &gradients[1]}};
    struct evaluation evaluation = {
        .state = state, .state_count = 2, .results = results, .result_count = 2};
    REQUIRE_OK(evaluate_graph(&graph, &evaluation, &test_error));
    CU_ASSERT(gradients[0] == 31 && gradients[1] == 9);
    graph_free(&graph);
}

static void forgetful_gradient(struct graph *graph, const struct node *node,
                               struct value *const *dy, struct value **dx)
{
    (void)graph, (void)node;
    dx[0] = dy[0];
}

/* Of op(weight, -weight), with names for its nodes. */
static ebb_status differentiate_through(const struct op_def *op)
{
    struct graph graph = {.current_name = "the negation"};
    struct value *weight = graph_state(&graph, (struct state_key){0}, DTYPE_F32, &SHAPE(1), true);
    struct value *negated = make_unary(&graph, FN_NEGATE, weight);
    graph.current_name = "the layer";
    struct value *y = graph_add(&graph, op, NULL, INPUTS(weight, negated));
    graph_differentiate(&graph, y, graph_constant(&graph, DTYPE_F32, &SHAPE(1), &(float){1}),
                        &(struct autodiff){make_add, note_finished, &(struct finishing){0}});
    ebb_status status = graph_status(&graph, &test_error);
    graph_free(&graph);
    return status;
}

static void a_gradient_is_given_or_excused(void)
{
    struct op_def op = {"Odd", .infer = infer_like_input};
    CHECK_FAILS(differentiate_through(&op), EBB_INVALID,
                "the layer: training needs a gradient for input 1 of Odd, which is a trained");
    op.gradient = forgetful_gradient;
    CHECK_FAILS(differentiate_through(&op), EBB_INVALID,
                "input 2 of Odd, which comes from the negation");
    op.inputs_without_gradient = 1 << 1;
    REQUIRE_OK(differentiate_through(&op));
}

static void add_chain(struct graph *graph)
{
    struct value *x = make_receive(graph, 0, DTYPE_F32, &SHAPE(8, 16, 16), false);
    struct value *y = make_clamp(graph, make_multiply(graph, x, x), 0, 1);
    make_send(graph, PORT_OUTPUT, make_reshape(graph, y, &SHAPE(8, 256)));
}

static void slices_go_through_a_chain_one_by_one(void)
{
    struct graph graph = {0};
    struct tasks tasks;
    add_chain(&graph);
    REQUIRE_OK(
        graph_slice(&graph, &(struct slicing){2 * KIB, 1, ISA_BASELINE, GIB}, &tasks, &test_error));
    /* Four slices of four nodes: the reshape is a view, and nothing is copied. */
    REQUIRE(tasks.list.count == 16);
    for (size_t i = 0; i < tasks.list.count; i++)
        CU_ASSERT(tasks.list.items[i].position == i / 4);
    FOR_EACH (tile, &tasks.tiles)
        CU_ASSERT(tile->bytes <= 2 * KIB);
    CU_ASSERT(task_signature(&tasks, &tasks.list.items[1]) ==
              task_signature(&tasks, &tasks.list.items[5]));
    CU_ASSERT(task_signature(&tasks, &tasks.list.items[1]) !=
              task_signature(&tasks, &tasks.list.items[2]));
    tasks_free(&tasks);
    graph_free(&graph);
}

static void slicing_stops_at_its_heap_limit(void)
{
    struct graph graph = {0};
    struct tasks tasks;
    add_chain(&graph);
    CHECK_FAILS(
        graph_slice(&graph, &(struct slicing){4, 1, ISA_BASELINE, 64 * KIB}, &tasks, &test_error),
        EBB_NO_PLAN, "too many tasks");
    tasks_free(&tasks);
    graph_free(&graph);
}

TEST_MAIN(TEST(constants_fold_and_dead_nodes_go), TEST(the_first_failure_sticks_and_names_its_node),
          TEST(a_weight_finishes_once_after_its_last_reader), TEST(a_gradient_is_given_or_excused),
          TEST(slices_go_through_a_chain_one_by_one), TEST(slicing_stops_at_its_heap_limit))
