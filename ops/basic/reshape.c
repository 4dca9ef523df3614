/* Operators that give all of a tensor another shape: Reshape, Broadcast and Transpose. */
#include "ops/basic/basic.h"
#include "ops/basic/strided.h"

/* A shape as attributes, which may have no padding. */
struct target {
    int64_t rank;
    int64_t dims[MAX_RANK];
};

static struct value *add_with_target(struct graph *graph, const struct op_def *op, struct value *x,
                                     const struct shape *shape)
{
    if (shape_equal(&x->shape, shape))
        return x;
    if (!shape_is_valid(shape))
        return graph_fail(graph, EBB_INVALID, "the shape %s is negative or too large",
                          format_shape(shape).text);
    struct target target = {shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        target.dims[axis] = shape->dims[axis];
    return graph_add(graph, op, &target, INPUTS(x));
}

static const struct shape *infer_target(struct node *node)
{
    const struct target *target = node->attributes;
    struct value *y = node->outputs[0];
    y->dtype = node->inputs[0]->dtype;
    y->shape.rank = (int)target->rank;
    for (int axis = 0; axis < y->shape.rank; axis++)
        y->shape.dims[axis] = target->dims[axis];
    return &y->shape;
}

/* ---- Reshape ---- */

int reshape_groups(const struct shape *from, const struct shape *to,
                   struct axis_group groups[MAX_RANK])
{
    for (int count = 0, i = 0, j = 0;; count++) {
        while (i < from->rank && from->dims[i] == 1)
            i++;
        while (j < to->rank && to->dims[j] == 1)
            j++;
        if (i == from->rank || j == to->rank)
            return count;
        struct axis_group *group = &groups[count];
        group->from_first = i;
        group->to_first = j;
        int64_t from_size = from->dims[i++], to_size = to->dims[j++];
        while (from_size != to_size) {
            if (from_size < to_size)
                from_size *= from->dims[i++];
            else
                to_size *= to->dims[j++];
        }
        group->from_end = i;
        group->to_end = j;
    }
}

static int64_t greatest_common_divisor(int64_t a, int64_t b)
{
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Cutting the leading axes of a group into the same fractions leaves both boxes the same bytes. */
static void reshape_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *from = &node->inputs[0]->shape, *to = &node->outputs[0]->shape;
    struct axis_group groups[MAX_RANK];
    int count = shape_elements(from) > 0 ? reshape_groups(from, to, groups) : 0;
    for (int i = 0; i < count; i++) {
        int from_axis = groups[i].from_first, to_axis = groups[i].to_first;
        int64_t extent = greatest_common_divisor(from->dims[from_axis], to->dims[to_axis]);
        int loop = nest_add_loop(nest, extent);
        nest->inputs[0][from_axis] = axis_in_groups(loop, from->dims[from_axis] / extent);
        nest->outputs[0][to_axis] = axis_in_groups(loop, to->dims[to_axis] / extent);
    }
}

static ebb_status reshape_infer(struct node *node, ebb_error *error)
{
    const struct shape *from = &node->inputs[0]->shape, *to = infer_target(node);
    if (shape_elements(from) != shape_elements(to))
        return fail(error, EBB_INVALID, "cannot reshape %s to %s", format_shape(from).text,
                    format_shape(to).text);
    return EBB_OK;
}

static void reshape_gradient(struct graph *graph, const struct node *node,
                             struct value *const *output_gradients, struct value **input_gradients)
{
    input_gradients[0] = make_reshape(graph, output_gradients[0], &node->inputs[0]->shape);
}

static const struct op_def op_reshape = {
    .name = "Reshape",
    .attribute_bytes = sizeof(struct target),
    .infer = reshape_infer,
    .gradient = reshape_gradient,
    .loops = reshape_loops,
    .is_view = true,
};

struct value *make_reshape(struct graph *graph, struct value *x, const struct shape *shape)
{
    /* One reshape is cut at least as freely as two in a row, which may also undo each other. */
    if (!shape_equal(&x->shape, shape) && x->producer && x->producer->op == &op_reshape)
        x = x->producer->inputs[0];
    return add_with_target(graph, &op_reshape, x, shape);
}

/* ---- Broadcast ---- */

static ebb_status broadcast_infer(struct node *node, ebb_error *error)
{
    const struct shape *from = &node->inputs[0]->shape, *to = infer_target(node);
    struct shape both;
    if (!shape_broadcast(from, to, &both) || !shape_equal(&both, to))
        return fail(error, EBB_INVALID, "cannot broadcast %s to %s", format_shape(from).text,
                    format_shape(to).text);
    return EBB_OK;
}

static void broadcast_gradient(struct graph *graph, const struct node *node,
                               struct value *const *output_gradients,
                               struct value **input_gradients)
{
    input_gradients[0] = make_sum_to_shape(graph, output_gradients[0], &node->inputs[0]->shape);
}

static ebb_status broadcast_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct tensor *x = &call->inputs[0], *y = &call->outputs[0];
    copy_walk(call, y->data, x->data, walk_broadcast(&x->shape, &y->shape));
    return EBB_OK;
}

static const struct op_def op_broadcast = {
    .name = "Broadcast",
    .attribute_bytes = sizeof(struct target),
    .infer = broadcast_infer,
    .gradient = broadcast_gradient,
    .loops = loops_elementwise,
    .run = broadcast_run,
};

struct value *make_broadcast(struct graph *graph, struct value *x, const struct shape *shape)
{
    return add_with_target(graph, &op_broadcast, x, shape);
}

bool is_broadcast(const struct node *node)
{
    return node && node->op == &op_broadcast;
}

/* ---- Transpose. Its attributes are the permutation, as MAX_RANK ints. ---- */

static struct shape permuted(const struct shape *shape, const int *permutation)
{
    struct shape result = {shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        result.dims[axis] = shape->dims[permutation[axis]];
    return result;
}

static ebb_status transpose_infer(struct node *node, ebb_error *error)
{
    (void)error;
    node->outputs[0]->dtype = node->inputs[0]->dtype;
    node->outputs[0]->shape = permuted(&node->inputs[0]->shape, node->attributes);
    return EBB_OK;
}

/* Axes that trade places are cut alike, so that a box is a sliver of neither tensor. */
static void transpose_loops(const struct node *node, struct loop_nest *nest)
{
    const int *permutation = node->attributes;
    const struct shape *shape = &node->outputs[0]->shape;
    for (int axis = 0, furthest = -1; axis < shape->rank; axis++) {
        int loop = nest_add_loop(nest, shape->dims[axis]);
        nest->inputs[0][permutation[axis]] = nest->outputs[0][axis] = axis_follows(loop);
        if (furthest >= axis)
            nest->loops[loop].order = nest->loops[loop - 1].order;
        if (permutation[axis] > furthest)
            furthest = permutation[axis];
    }
}

static void transpose_gradient(struct graph *graph, const struct node *node,
                               struct value *const *output_gradients,
                               struct value **input_gradients)
{
    const int *permutation = node->attributes;
    int inverse[MAX_RANK] = {0};
    for (int axis = 0; axis < node->inputs[0]->shape.rank; axis++)
        inverse[permutation[axis]] = axis;
    input_gradients[0] = make_transpose(graph, output_gradients[0], inverse);
}

static ebb_status transpose_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const int *permutation = call->node->attributes;
    const struct tensor *x = &call->inputs[0], *y = &call->outputs[0];
    int64_t from[MAX_RANK], to[MAX_RANK];
    shape_strides(&x->shape, from);
    shape_strides(&y->shape, to);
    struct walk walk = {0};
    for (int axis = 0; axis < y->shape.rank; axis++)
        walk_add_axis(&walk, y->shape.dims[axis], from[permutation[axis]], to[axis]);
    copy_walk(call, y->data, x->data, walk);
    return EBB_OK;
}

static const struct op_def op_transpose = {
    .name = "Transpose",
    .attribute_bytes = sizeof(int[MAX_RANK]),
    .infer = transpose_infer,
    .gradient = transpose_gradient,
    .loops = transpose_loops,
    .run = transpose_run,
};

struct value *make_transpose(struct graph *graph, struct value *x, const int *permutation)
{
    if (graph_failed(graph))
        return &graph->failed;
    const int *earlier = transpose_permutation(x->producer);
    if (earlier)
        x = x->producer->inputs[0];

    int combined[MAX_RANK] = {0}, last_long_axis = -1;
    bool moves_data = false;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        combined[axis] = earlier ? earlier[permutation[axis]] : permutation[axis];
        if (x->shape.dims[combined[axis]] != 1) {
            moves_data |= combined[axis] < last_long_axis;
            last_long_axis = combined[axis];
        }
    }
    if (moves_data)
        return graph_add(graph, &op_transpose, combined, INPUTS(x));
    struct shape shape = permuted(&x->shape, combined);
    return make_reshape(graph, x, &shape);
}

const int *transpose_permutation(const struct node *node)
{
    return node && node->op == &op_transpose ? node->attributes : NULL;
}
