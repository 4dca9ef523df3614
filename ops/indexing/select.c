/* Operators that choose elements by their values, and give their indices. Neither has a gradient.
 */
#include "ops/indexing/indexing.h"
#include "ops/rows.h"

#include <math.h>

/* ---- The best k of each row ---- */

struct best_attributes {
    int64_t count, largest;
};

static ebb_status best_infer(struct node *node, ebb_error *error)
{
    const struct best_attributes *best = node->attributes;
    const struct value *x = node->inputs[0];
    if (x->dtype == DTYPE_BOOL || x->shape.rank == 0 || best->count < 0 ||
        best->count > row_length(&x->shape))
        return fail(error, EBB_INVALID, "it cannot take the best %lld of %s %s",
                    (long long)best->count, dtype_name(x->dtype), format_shape(&x->shape).text);
    node->outputs[0]->dtype = DTYPE_I64;
    node->outputs[0]->shape = x->shape;
    node->outputs[0]->shape.dims[x->shape.rank - 1] = best->count;
    return EBB_OK;
}

static void best_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *shape = &node->inputs[0]->shape;
    int first = nest_add_axes(nest, shape, 0, shape->rank - 1);
    axes_follow(nest->inputs[0], shape->rank - 1, first);
    axes_follow(nest->outputs[0], shape->rank - 1, first);
}

struct ranking {
    const void *row;
    bool is_float, largest;
};

/* NaN is above every number, as in PyTorch, and of equals the first wins. */
static bool is_worse(const struct ranking *ranking, int64_t a, int64_t b)
{
    const float *floats = ranking->row;
    const int64_t *integers = ranking->row;
    int order = ranking->is_float ? (floats[a] > floats[b]) - (floats[a] < floats[b]) +
                                        !!isnan(floats[a]) - !!isnan(floats[b])
                                  : (integers[a] > integers[b]) - (integers[a] < integers[b]);
    return order == 0 ? a > b : (order < 0) == ranking->largest;
}

/* Puts `index` at `place` of a heap whose root is its worst, or lower. */
static void sink(const struct ranking *ranking, int64_t *heap, int64_t count, int64_t place,
                 int64_t index)
{
    for (int64_t child; (child = 2 * place + 1) < count; place = child) {
        child += child + 1 < count && is_worse(ranking, heap[child + 1], heap[child]);
        if (!is_worse(ranking, heap[child], index))
            break;
        heap[place] = heap[child];
    }
    heap[place] = index;
}

static void rank_row(const struct ranking *ranking, int64_t length, int64_t *best, int64_t count)
{
    for (int64_t i = count; i-- > 0;)
        sink(ranking, best, count, i, i);
    for (int64_t i = count; i < length; i++)
        if (is_worse(ranking, best[0], i))
            sink(ranking, best, count, 0, i);
    for (int64_t last = count - 1; last > 0; last--) {
        int64_t worst = best[0];
        sink(ranking, best, last, 0, best[last]);
        best[last] = worst;
    }
}

static ebb_status best_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct best_attributes *best = call->node->attributes;
    const struct tensor *x = &call->inputs[0];
    int64_t length = row_length(&x->shape);
    for (int64_t row = 0; row < row_count(&x->shape); row++) {
        struct ranking ranking = {(char *)x->data + (size_t)(row * length) * dtype_bytes(x->dtype),
                                  x->dtype == DTYPE_F32, best->largest};
        rank_row(&ranking, length, (int64_t *)call->outputs[0].data + row * best->count,
                 best->count);
    }
    return EBB_OK;
}

static const struct op_def op_best = {
    .name = "TopK",
    .attribute_bytes = sizeof(struct best_attributes),
    .infer = best_infer,
    .loops = best_loops,
    .run = best_run,
};

struct value *make_best_indices(struct graph *graph, struct value *x, int64_t count, bool largest)
{
    return graph_add(graph, &op_best, &(struct best_attributes){count, largest}, INPUTS(x));
}

/* ---- Where a mask is true ---- */

static ebb_status positions_infer(struct node *node, ebb_error *error)
{
    (void)error;
    node->outputs[0]->dtype = DTYPE_I64;
    node->outputs[0]->shape = SHAPE(*(const int64_t *)node->attributes);
    return EBB_OK;
}

static ebb_status positions_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const uint8_t *mask = call->inputs[0].data;
    int64_t *positions = call->outputs[0].data, count = call->outputs[0].shape.dims[0], found = 0;
    for (int64_t i = 0, end = shape_elements(&call->inputs[0].shape); i < end && found < count; i++)
        if (mask[i])
            positions[found++] = i;
    while (found < count)
        positions[found++] = 0;
    return EBB_OK;
}

static const struct op_def op_positions = {
    .name = "NonZero",
    .attribute_bytes = sizeof(int64_t),
    .infer = positions_infer,
    .run = positions_run,
};

struct value *make_true_positions(struct graph *graph, struct value *mask, int64_t count)
{
    return graph_add(graph, &op_positions, &count, INPUTS(mask));
}
