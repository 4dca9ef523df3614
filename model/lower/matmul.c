/* Lowering of Gemm and MatMul, and of the LoRA adapters on their weights. */
#include "model/lower/lowering.h"
#include "ops/basic/basic.h"
#include "ops/nn/nn.h"

#define MAX_HOPS 16

struct operand {
    struct value *value;
    bool transposed;                    /* its last two axes are held swapped */
    const struct model_tensor *adapted; /* the stored matrix behind it, if that has an adapter */
    bool out_is_rows;                   /* so that the adapter adds B A, and not its transpose */
};

static struct operand transposed_if(bool condition, struct operand operand)
{
    operand.transposed ^= condition;
    operand.out_is_rows ^= condition;
    return operand;
}

/* Looks through the nodes that exporters leave between a weight and its product. */
static void find_adapter(const struct model_tensor *tensor, struct operand *operand)
{
    bool swapped = false;
    for (int hops = 0; tensor && tensor->producer && hops < MAX_HOPS; hops++) {
        const struct model_node *node = tensor->producer;
        const struct attribute *order = model_attribute(node, "perm");
        if (model_node_is(node, "Transpose"))
            swapped ^= !order || order->count == 0 || !order->ints || order->ints[0] == 1;
        else if (!model_node_is_among(node, "Identity Cast CastLike"))
            break;
        tensor = model_node_input(node, 0);
    }
    if (tensor && tensor->lora_a) {
        operand->adapted = tensor;
        operand->out_is_rows = (tensor->out_axis == 0) != swapped;
    }
}

/* Takes a pending swap of the last two axes as it is, since a product can read either order. */
static struct operand input_matrices(struct lowering *lowering, size_t index)
{
    struct lowered held = input_as_held(lowering, index);
    int rank = held.value->shape.rank, order[MAX_RANK];
    bool transposed = rank >= 2 && held.order[rank - 1] == rank - 2;
    for (int axis = 0; axis < rank; axis++)
        order[axis] = transposed && axis >= rank - 2 ? 2 * rank - 3 - axis : axis;
    struct operand operand = {lowered_in_order(lowering->graph, &held, order), transposed};
    find_adapter(lowering->node->inputs[index], &operand);
    return operand;
}

static struct value *scaled(struct graph *graph, struct value *x, float factor)
{
    return factor == 1 ? x : make_scale(graph, x, factor);
}

/* Takes the adapter off an operand, as a thin left factor and a flat right one. */
static void take_adapter(struct lowering *lowering, struct operand *operand, struct operand *left,
                         struct operand *right)
{
    struct operand a = {stored_tensor_value(lowering, operand->adapted->lora_a)};
    struct operand b = {stored_tensor_value(lowering, operand->adapted->lora_b)};
    *left = operand->out_is_rows ? b : transposed_if(true, a);
    *right = operand->out_is_rows ? a : transposed_if(true, b);
    operand->adapted = NULL;
}

/* An adapter's two factors are applied in turn, so that nothing of the weight's size is formed. */
static struct value *multiply(struct lowering *lowering, struct operand a, struct operand b)
{
    struct graph *graph = lowering->graph;
    if (!a.adapted && !b.adapted)
        return make_matmul(graph, a.value, a.transposed, b.value, b.transposed, NULL);
    bool on_right = b.adapted != NULL;
    struct operand left, right;
    take_adapter(lowering, on_right ? &b : &a, &left, &right);
    struct value *base = multiply(lowering, a, b);
    struct value *narrow = on_right ? multiply(lowering, a, left) : multiply(lowering, right, b);
    struct operand middle = {scaled(graph, narrow, lowering->model->lora_scale)};
    return make_add(graph, base,
                    on_right ? multiply(lowering, middle, right)
                             : multiply(lowering, left, middle));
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

/* A rewrite rule makes the sum a bias of the product where it can. */
/*
 * PyTorch's own attention flattens [positions, batch, ...] to rows, which hides the samples from
 * a cluster. Its product is taken on the two axes instead.
 */
static struct value *with_samples_apart(struct lowering *lowering, struct operand a)
{
    const struct node *view = a.value->producer;
    if (!view || !view->op->is_view || a.transposed || lowering->batch < 2)
        return a.value;
    const struct shape *from = &view->inputs[0]->shape, *rows = &a.value->shape;
    if (from->rank < 3 || from->dims[1] != lowering->batch ||
        from->dims[0] * from->dims[1] != rows->dims[0])
        return a.value;
    return make_reshape(lowering->graph, a.value,
                        &SHAPE(from->dims[0], from->dims[1], rows->dims[1]));
}

static void lower_gemm(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct operand a = input_matrices(lowering, 0), b = input_matrices(lowering, 1);
    if (a.value->shape.rank != 2 || b.value->shape.rank != 2) {
        graph_fail(graph, EBB_INVALID, "the first two inputs must be matrices");
        return;
    }
    a = transposed_if(attribute_int(lowering, "transA", 0) != 0, a);
    b = transposed_if(attribute_int(lowering, "transB", 0) != 0, b);
    struct value *c = input_plain(lowering, 2);
    struct shape sum,
        product = SHAPE(a.value->shape.dims[a.transposed], b.value->shape.dims[!b.transposed]);
    if (!c || c->shape.rank < 2)
        a.value = with_samples_apart(lowering, a);
    struct value *y =
        scaled(graph, multiply(lowering, a, b), attribute_float(lowering, "alpha", 1));
    if (c && !(shape_broadcast(&product, &c->shape, &sum) && shape_equal(&sum, &product)))
        graph_fail(graph, EBB_INVALID, "cannot add %s to a product of %s",
                   format_shape(&c->shape).text, format_shape(&product).text);
    if (c)
        y = make_add(graph, y, scaled(graph, c, attribute_float(lowering, "beta", 1)));
    output_plain(lowering, 0, graph_failed(graph) ? y : make_reshape(graph, y, &product));
}

const struct onnx_op onnx_matmul_ops[] = {
    {"Gemm", lower_gemm, 2, .optional_inputs = 1, .attributes = "alpha beta transA transB"},
    {"MatMul", lower_matmul, 2},
    {0},
};
