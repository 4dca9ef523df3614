/* Scatter into the rows of a table. A task applies the updates that fall in its block of rows. */
#include "ops/basic/basic.h"
#include "ops/indexing/indexing.h"
#include "ops/rows.h"

#include <string.h>

static enum scatter_mode mode_of(const struct node *node)
{
    return *(const enum scatter_mode *)node->attributes;
}

static ebb_status scatter_infer(struct node *node, ebb_error *error)
{
    const struct value *table = node->inputs[0], *updates = node->inputs[2];
    const struct shape *picks = &node->inputs[1]->shape;
    TRY(check_index_type(node->inputs[1], error));
    bool fits = table->shape.rank > 0 && updates->shape.rank == picks->rank + table->shape.rank - 1;
    for (int axis = 0; fits && axis < updates->shape.rank; axis++)
        fits = updates->shape.dims[axis] ==
               (axis < picks->rank ? picks->dims[axis] : table->shape.dims[axis - picks->rank + 1]);
    if (!fits || updates->dtype != table->dtype)
        return fail(error, EBB_INVALID, "updates of %s %s do not fit the data and the indices",
                    dtype_name(updates->dtype), format_shape(&updates->shape).text);
    if (table->dtype == DTYPE_BOOL && mode_of(node) != SCATTER_REPLACE)
        return fail(error, EBB_INVALID, "a reduction takes numbers, not booleans");
    return infer_like_input(node, error);
}

static void scatter_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *table = &node->inputs[0]->shape, *picks = &node->inputs[1]->shape;
    nest->inputs[0][0] = axis_follows(nest_add_loop(nest, table->dims[0]));
    int first_pick = nest_add_axes(nest, picks, 0, picks->rank);
    axes_follow(nest->inputs[0] + 1, table->rank - 1, nest_add_axes(nest, table, 1, table->rank));
    axes_follow(nest->inputs[1], picks->rank, first_pick);
    axes_follow(nest->inputs[2], node->inputs[2]->shape.rank, first_pick);
    memcpy(nest->outputs[0], nest->inputs[0], sizeof nest->outputs[0]);
}

static void combine_floats(enum scatter_mode mode, float *to, const float *from, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        if (mode == SCATTER_ADD)
            to[i] += from[i];
        else if (mode == SCATTER_MULTIPLY)
            to[i] *= from[i];
        else
            to[i] = mode == SCATTER_MAX ? MAX(to[i], from[i]) : MIN(to[i], from[i]);
    }
}

/* Sums and products wrap around. */
static void combine_integers(enum scatter_mode mode, int64_t *to, const int64_t *from,
                             int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        if (mode == SCATTER_ADD)
            __builtin_add_overflow(to[i], from[i], &to[i]);
        else if (mode == SCATTER_MULTIPLY)
            __builtin_mul_overflow(to[i], from[i], &to[i]);
        else
            to[i] = mode == SCATTER_MAX ? MAX(to[i], from[i]) : MIN(to[i], from[i]);
    }
}

static ebb_status scatter_run(const struct kernel_call *call, ebb_error *error)
{
    const struct tensor *table = &call->outputs[0];
    const int64_t *indices = call->inputs[1].data;
    enum scatter_mode mode = mode_of(call->node);
    TRY(check_indices(&call->inputs[1], table->whole->dims[0], error));
    if (!call->accumulate[0])
        memcpy(table->data, call->inputs[0].data, (size_t)tensor_bytes(table));
    int64_t inner = shape_product(&table->shape, 1, table->shape.rank);
    size_t row_bytes = (size_t)inner * dtype_bytes(table->dtype);
    for (int64_t pick = 0, picks = shape_elements(&call->inputs[1].shape); pick < picks; pick++) {
        int64_t row = index_from_start(indices[pick], table->whole->dims[0]) - table->origin[0];
        if (row < 0 || row >= table->shape.dims[0])
            continue;
        void *to = (char *)table->data + (size_t)row * row_bytes;
        const void *from = (const char *)call->inputs[2].data + (size_t)pick * row_bytes;
        if (mode == SCATTER_REPLACE)
            memcpy(to, from, row_bytes);
        else if (table->dtype == DTYPE_F32)
            combine_floats(mode, to, from, inner);
        else
            combine_integers(mode, to, from, inner);
    }
    return EBB_OK;
}

static struct value *filled_like(struct graph *graph, const struct value *like, float number)
{
    return make_broadcast(graph, graph_scalar(graph, number), &like->shape);
}

/* 1 where they are equal, and 0 elsewhere. */
static struct value *matches(struct graph *graph, struct value *a, struct value *b)
{
    return make_cast(graph, make_binary(graph, FN_EQUAL, a, b), DTYPE_F32);
}

/* Equal extremes share the gradient. */
static void extreme_gradient(struct graph *graph, const struct node *node, struct value *dy,
                             struct value **dx)
{
    struct value *indices = node->inputs[1], *y = node->outputs[0];
    struct value *stayed = matches(graph, node->inputs[0], y);
    struct value *won = matches(graph, node->inputs[2], make_gather(graph, y, indices, 0));
    struct value *share =
        make_divide(graph, dy, make_scatter(graph, stayed, indices, won, SCATTER_ADD));
    dx[0] = make_multiply(graph, stayed, share);
    dx[2] = make_multiply(graph, won, make_gather(graph, share, indices, 0));
}

/* An update's slope is the product of the other factors. Zeros are counted, and not divided by. */
static void product_gradient(struct graph *graph, const struct node *node, struct value *dy,
                             struct value **dx)
{
    struct value *table = node->inputs[0], *indices = node->inputs[1], *updates = node->inputs[2];
    dx[0] = make_scatter(graph, dy, indices, updates, SCATTER_MULTIPLY);
    struct value *is_zero = matches(graph, updates, graph_scalar(graph, 0));
    struct value *factors = make_add(graph, updates, is_zero);
    struct value *zeros =
        make_scatter(graph, filled_like(graph, table, 0), indices, is_zero, SCATTER_ADD);
    struct value *all =
        make_scatter(graph, make_multiply(graph, dy, table), indices, factors, SCATTER_MULTIPLY);
    struct value *others = make_divide(graph, make_gather(graph, all, indices, 0), factors);
    dx[2] = make_multiply(graph, others,
                          matches(graph, make_gather(graph, zeros, indices, 0), is_zero));
}

static void scatter_gradient(struct graph *graph, const struct node *node, struct value *const *dy,
                             struct value **dx)
{
    struct value *indices = node->inputs[1], *updates = node->inputs[2];
    enum scatter_mode mode = mode_of(node);
    if (mode != SCATTER_REPLACE && mode != SCATTER_ADD) {
        (mode == SCATTER_MULTIPLY ? product_gradient : extreme_gradient)(graph, node, dy[0], dx);
        return;
    }
    if (updates->needs_gradient)
        dx[2] = make_gather(graph, dy[0], indices, 0);
    if (node->inputs[0]->needs_gradient)
        dx[0] = mode == SCATTER_ADD ? dy[0]
                                    : make_scatter(graph, dy[0], indices,
                                                   filled_like(graph, updates, 0), SCATTER_REPLACE);
}

static const struct op_def op_scatter = {
    .name = "Scatter",
    .attribute_bytes = sizeof(enum scatter_mode),
    .infer = scatter_infer,
    .gradient = scatter_gradient,
    .loops = scatter_loops,
    .run = scatter_run,
};

struct value *make_scatter(struct graph *graph, struct value *table, struct value *indices,
                           struct value *updates, enum scatter_mode mode)
{
    return graph_add(graph, &op_scatter, &mode, INPUTS(table, indices, updates));
}
