/* Lowering of Gemm and MatMul. */
#include "ops/basic/basic.h"
#include "ops/nn/nn.h"
#include "ops/onnx/lowering.h"

struct operand {
    struct value *value;
    bool transposed; /* its last two axes are held swapped */
};

/* Takes a pending swap of the last two axes as it is, since a product can read either order. */
static struct operand input_matrices(struct lowering *lowering, size_t index)
{
    struct lowered held = input_as_held(lowering, index);
    int rank = held.value->shape.rank, order[MAX_RANK];
    bool transposed = rank >= 2 && held.order[rank - 1] == rank - 2;
    for (int axis = 0; axis < rank; axis++)
        order[axis] = transposed && axis >= rank - 2 ? 2 * rank - 3 - axis : axis;
    return (struct operand){lowered_in_order(lowering->graph, &held, order), transposed};
}

static struct value *multiply(struct lowering *lowering, struct operand a, struct operand b)
{
    return make_matmul(lowering->graph, a.value, a.transposed, b.value, b.transposed, NULL);
}

static struct value *without_axis(struct graph *graph, struct value *x, int from_last)
{
    if (graph_failed(graph))
        return x;
    struct shape shape = x->shape;
    shape.rank--;
    for (int axis = shape.rank - from_last; axis < shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis + 1];
    shape.dims[shape.rank] = 0;
    return make_reshape(graph, x, &shape);
}

static void lower_matmul(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct operand a = input_matrices(lowering, 0), b = input_matrices(lowering, 1);
    bool a_is_vector = a.value->shape.rank == 1, b_is_vector = b.value->shape.rank == 1;
    if (a_is_vector)
        a.value = make_reshape(graph, a.value, &SHAPE(1, a.value->shape.dims[0]));
    if (b_is_vector)
        b.value = make_reshape(graph, b.value, &SHAPE(b.value->shape.dims[0], 1));
    struct value *y = multiply(lowering, a, b);
    if (a_is_vector)
        y = without_axis(graph, y, 1);
    if (b_is_vector)
        y = without_axis(graph, y, 0);
    output_plain(lowering, 0, y);
}

static struct value *scaled(struct graph *graph, struct value *x, float factor)
{
    return factor == 1 ? x : make_scale(graph, x, factor);
}

/* A rewrite rule makes the sum a bias of the product where it can. */
static void lower_gemm(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct operand a = input_matrices(lowering, 0), b = input_matrices(lowering, 1);
    if (a.value->shape.rank != 2 || b.value->shape.rank != 2) {
        graph_fail(graph, EBB_INVALID, "the first two inputs must be matrices");
        return;
    }
    a.transposed ^= attribute_int(lowering, "transA", 0) != 0;
    b.transposed ^= attribute_int(lowering, "transB", 0) != 0;
    struct value *y =
        scaled(graph, multiply(lowering, a, b), attribute_float(lowering, "alpha", 1));
    struct value *c = input_plain(lowering, 2);
    struct shape sum;
    if (c && !(shape_broadcast(&y->shape, &c->shape, &sum) && shape_equal(&sum, &y->shape)))
        graph_fail(graph, EBB_INVALID, "cannot add %s to a product of %s",
                   format_shape(&c->shape).text, format_shape(&y->shape).text);
    if (c)
        y = make_add(graph, y, scaled(graph, c, attribute_float(lowering, "beta", 1)));
    output_plain(lowering, 0, y);
}

const struct onnx_op onnx_matmul_ops[] = {
    {"Gemm", lower_gemm, 2},
    {"MatMul", lower_matmul, 2},
    {0},
};
