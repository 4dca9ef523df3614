/* The operators that move data, each against a rule for where an element comes from. */
#include "base/sizes.h"
#include "ops/basic/basic.h"
#include "tests/support/evaluate.h"
#include "tests/support/op_check.h"
#include "tests/support/test.h"

#include <string.h>

enum movement { RESHAPE, BROADCAST, TRANSPOSE, FLIP, EXTRACT, EMBED, CONCAT };

struct move {
    enum movement movement;
    struct shape shape;
    int axis, permutation[MAX_RANK];
    struct lattice lattice;
    int parts; /* Concat takes its inputs in turn until it has this many */
};

#define CONCAT_INPUTS 3

static struct value *build(struct graph *graph, struct value *const *inputs, const void *context)
{
    const struct move *move = context;
    struct value *parts[80];
    switch (move->movement) {
    case RESHAPE:
        return make_reshape(graph, inputs[0], &move->shape);
    case BROADCAST:
        return make_broadcast(graph, inputs[0], &move->shape);
    case TRANSPOSE:
        return make_transpose(graph, inputs[0], move->permutation);
    case FLIP:
        return make_flip(graph, inputs[0], move->axis);
    case EXTRACT:
        return make_extract(graph, inputs[0], &move->lattice, &move->shape);
    case EMBED:
        return make_embed(graph, inputs[0], &move->lattice, &move->shape, inputs[1]);
    default:
        for (int i = 0; i < move->parts; i++)
            parts[i] = inputs[i % CONCAT_INPUTS];
        return make_concat(graph, parts, move->parts, move->axis);
    }
}

/* Turns an index of the result into one of the input that it returns. */
static const struct tensor *trace(const struct move *move, const struct tensor *inputs, int rank,
                                  const int64_t *to, int64_t *from)
{
    const struct shape *shape = &inputs->shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t first = move->lattice.first[axis], step = move->lattice.step[axis];
        if (move->movement == BROADCAST)
            from[axis] = to[axis + rank - shape->rank] % shape->dims[axis];
        else if (move->movement == TRANSPOSE)
            from[move->permutation[axis]] = to[axis];
        else if (move->movement == FLIP && axis == move->axis)
            from[axis] = shape->dims[axis] - 1 - to[axis];
        else if (move->movement == EXTRACT)
            from[axis] = first + to[axis] * step;
        else if (move->movement == EMBED)
            from[axis] = (to[axis] - first) % step ? -1 : (to[axis] - first) / step;
        else
            from[axis] = to[axis];
        if (move->movement == EMBED && (from[axis] < 0 || from[axis] >= shape->dims[axis]))
            return &inputs[1];
    }
    int part = 0;
    while (move->movement == CONCAT && from[move->axis] >= inputs[part].shape.dims[move->axis]) {
        from[move->axis] -= inputs[part].shape.dims[move->axis];
        part = (part + 1) % CONCAT_INPUTS;
    }
    return &inputs[part];
}

static void reference(const struct tensor *inputs, const struct tensor *y, const void *context)
{
    const struct move *move = context;
    size_t bytes = dtype_bytes(y->dtype);
    if (move->movement == RESHAPE) {
        memcpy(y->data, inputs->data, tensor_bytes(y));
        return;
    }
    for (int64_t i = 0; i < shape_elements(&y->shape); i++) {
        int64_t to[MAX_RANK] = {0}, from[MAX_RANK] = {0}, rest = i, offset = 0;
        for (int axis = y->shape.rank - 1; axis >= 0; rest /= y->shape.dims[axis--])
            to[axis] = rest % y->shape.dims[axis];
        const struct tensor *x = trace(move, inputs, y->shape.rank, to, from);
        for (int axis = 0; axis < x->shape.rank; axis++)
            offset = offset * x->shape.dims[axis] + from[axis];
        memcpy((char *)y->data + i * bytes, (char *)x->data + offset * bytes, bytes);
    }
}

/* With elements of every width. */
static void check_moves(const char *name, struct move move, int count, const struct shape *shapes)
{
    const enum dtype dtypes[] = {DTYPE_F32, DTYPE_I64, DTYPE_F16, DTYPE_BOOL};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        struct op_case op_case = {name, count, .build = build, reference, &move};
        for (int k = 0; k < count; k++)
            op_case.inputs[k] =
                (struct case_input){shapes[k], dtypes[i], 0, dtypes[i] == DTYPE_I64 ? 999 : 2};
        check_op(&op_case);
    }
}

static void check_move(const char *name, struct shape shape, struct move move)
{
    check_moves(name, move, 1, &shape);
}

static void reshapes(void)
{
    check_move("merge", SHAPE(4, 6, 10), (struct move){RESHAPE, SHAPE(24, 10)});
    check_move("split", SHAPE(8, 1, 60), (struct move){RESHAPE, SHAPE(1, 8, 5, 1, 12)});
    check_move("regroup", SHAPE(6, 10, 7), (struct move){RESHAPE, SHAPE(4, 15, 7)});
    check_move("scalar", SHAPE(1, 1), (struct move){RESHAPE, {0}});
    check_move("empty", SHAPE(2, 0, 3), (struct move){RESHAPE, SHAPE(0, 7)});
}

static void broadcasts(void)
{
    check_move("scalar", (struct shape){0}, (struct move){BROADCAST, SHAPE(3, 5)});
    check_move("mixed", SHAPE(4, 1, 3, 1), (struct move){BROADCAST, SHAPE(2, 4, 5, 3, 9)});
    check_move("empty", SHAPE(1, 3), (struct move){BROADCAST, SHAPE(0, 3)});
}

static void transpositions(void)
{
    check_move("odd", SHAPE(67, 45), (struct move){TRANSPOSE, .permutation = {1, 0}});
    check_move("large", SHAPE(2, 132, 136), (struct move){TRANSPOSE, .permutation = {0, 2, 1}});
    check_move("image", SHAPE(2, 3, 23, 20), (struct move){TRANSPOSE, .permutation = {0, 2, 3, 1}});
    check_move("back", SHAPE(2, 23, 20, 3), (struct move){TRANSPOSE, .permutation = {0, 3, 1, 2}});
    check_move("heads", SHAPE(2, 5, 3, 8), (struct move){TRANSPOSE, .permutation = {0, 2, 1, 3}});
    check_move("all", SHAPE(4, 3, 1, 2, 8), (struct move){TRANSPOSE, .permutation = {4, 2, 3, 1}});
    check_move("empty", SHAPE(2, 0, 3), (struct move){TRANSPOSE, .permutation = {2, 1, 0}});
}

static void flips(void)
{
    for (int axis = 0; axis < 3; axis++)
        check_move("flip", SHAPE(3, 21, 4), (struct move){FLIP, .axis = axis});
    check_move("line", SHAPE(99), (struct move){FLIP});
}

static void extracts_and_embeds(void)
{
    const struct {
        struct shape small, large;
        struct lattice lattice;
    } cases[] = {
        {SHAPE(3, 4, 5), SHAPE(3, 9, 5), {{0, 2, 0}, {1, 1, 1}}},
        {SHAPE(2, 4, 6), SHAPE(5, 13, 12), {{1, 2, 1}, {2, 3, 2}}},
        {SHAPE(1, 40), SHAPE(4, 300), {{3, 11}, {1, 7}}},
        {SHAPE(2, 0), SHAPE(2, 5), {{0, 5}, {1, 1}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        check_move("extract", cases[i].large,
                   (struct move){EXTRACT, cases[i].small, .lattice = cases[i].lattice});
        check_moves("embed", (struct move){EMBED, cases[i].large, .lattice = cases[i].lattice}, 2,
                    (struct shape[]){cases[i].small, {0}});
    }
}

static void concatenations(void)
{
    struct shape middle[] = {SHAPE(2, 5, 3), SHAPE(2, 0, 3), SHAPE(2, 9, 3)};
    struct shape last[] = {SHAPE(6, 1), SHAPE(6, 4), SHAPE(6, 2)};
    check_moves("with an empty part", (struct move){CONCAT, .axis = 1, .parts = 3}, 3, middle);
    check_moves("as a tree", (struct move){CONCAT, .axis = 1, .parts = 70}, 3, last);
}

static void moves_that_cancel_or_move_nothing_cost_nothing(void)
{
    struct graph graph = {0};
    struct value *x = graph_state(&graph, (struct state_key){0}, DTYPE_F32, &SHAPE(4, 1, 6), true);
    struct value *turned = make_transpose(&graph, x, (int[]){2, 0, 1});
    CU_ASSERT_FALSE(turned->producer->op->is_view);
    CU_ASSERT_PTR_EQUAL(make_transpose(&graph, turned, (int[]){1, 2, 0}), x);
    CU_ASSERT_TRUE(make_transpose(&graph, x, (int[]){1, 0, 2})->producer->op->is_view);
    CU_ASSERT_PTR_EQUAL(make_reshape(&graph, make_reshape(&graph, x, &SHAPE(24)), &x->shape), x);
    CU_ASSERT_PTR_EQUAL(make_slice(&graph, x, 2, 0, 6), x);
    make_slice(&graph, x, 2, 3, 7);
    CHECK_FAILS(graph_status(&graph, &test_error), EBB_INVALID, "does not fit");
    graph_free(&graph);
}

static void indices_too_many_to_fold_run_as_tasks(void)
{
    enum { COUNT = FOLD_LIMIT_BYTES };
    static int64_t got[COUNT];
    struct graph graph = {0};
    struct evaluation evaluation = {
        4 * KIB, .results = &(struct binding){make_indices(&graph, 2, 0, COUNT), got},
        .result_count = 1};
    REQUIRE_OK(evaluate_graph(&graph, &evaluation, &test_error));
    int64_t right = 0;
    while (right < COUNT && got[right] == right)
        right++;
    CHECK(right == COUNT && evaluation.tasks > 1, "%zu tasks got %d right", evaluation.tasks,
          (int)right);
    graph_free(&graph);
}

/* Each part has a factor of its own, so that a gradient in the wrong place shows. */
static struct value *weigh_parts(struct graph *graph, struct value *const *inputs,
                                 const void *context)
{
    struct value *sum = NULL;
    for (const int64_t *first = context; *first >= 0; first++) {
        struct value *part = make_slice(graph, inputs[0], 1, *first, *first + 3);
        part = make_scale(graph, make_unary(graph, FN_SIN, part), (float)*first + 1);
        sum = sum ? make_add(graph, sum, part) : part;
    }
    return sum;
}

static void the_gradients_of_neighbouring_slices_are_joined(void)
{
    static const int64_t firsts[][8] = {
        {0, 3, 6, 9, 12, 15, 18, -1}, {9, 6, 12, -1}, {0, 2, 5, 9, -1}};
    for (size_t i = 0; i < COUNT_OF(firsts); i++)
        check_op(
            &(struct op_case){"slices", 1, {{SHAPE(5, 21, 7)}}, weigh_parts, .context = firsts[i]});
    struct graph graph = {0};
    struct value *part = graph_state(&graph, (struct state_key){0}, DTYPE_F32, &SHAPE(2, 3), true),
                 *halves[2];
    for (int64_t i = 0; i < 2; i++) {
        struct lattice lattice = lattice_from(1, 3 * i);
        halves[i] = make_embed(&graph, part, &lattice, &SHAPE(2, 6), graph_scalar(&graph, 0));
    }
    CU_ASSERT(is_concat(make_gradient_sum(&graph, halves[1], halves[0])->producer, &(int){0}));
    graph_free(&graph);
}

TEST_MAIN(TEST(the_gradients_of_neighbouring_slices_are_joined), TEST(reshapes), TEST(broadcasts),
          TEST(transpositions), TEST(flips), TEST(extracts_and_embeds), TEST(concatenations),
          TEST(moves_that_cancel_or_move_nothing_cost_nothing),
          TEST(indices_too_many_to_fold_run_as_tasks))
