/*
 * Matrix products over broadcast batch axes. The result may itself lack batch axes, and is then
 * summed over them, so that both gradients are this same operator. A frozen matrix on the right is
 * read in its stored type.
 */
#include "ops/basic/basic.h"
#include "ops/gemm/gemm.h"
#include "ops/nn/epilogue.h"
#include "ops/nn/nn.h"
#include "ops/weights/weights.h"

struct matmul_attributes {
    struct clamp clamp;
    int32_t a_transposed, b_transposed;
    int32_t result_rank;  /* 0 for that of the longer operand */
    uint32_t summed_axes; /* bit i is the i-th batch axis from the last */
    int32_t in_integers;
};

static int batch_rank(const struct shape *a, const struct shape *b)
{
    return MAX(a->rank, b->rank) - 2;
}

/* The length of the i-th batch axis from the last; 1 if there is none. */
static int64_t batch_dim(const struct shape *shape, int i)
{
    return i < shape->rank - 2 ? shape->dims[shape->rank - 3 - i] : 1;
}

static int row_axis(const struct shape *shape, bool transposed)
{
    return shape->rank - (transposed ? 1 : 2);
}

static int column_axis(const struct shape *shape, bool transposed)
{
    return row_axis(shape, !transposed);
}

static bool is_weight_product(const struct value *b, bool a_transposed)
{
    return (b->is_frozen || weight_is_narrow(b->dtype)) && b->shape.rank == 2 && !a_transposed;
}

static bool reads_weight(const struct node *node)
{
    return is_weight_product(node->inputs[1], matmul_transposes(node, 0));
}

static ebb_status matmul_infer(struct node *node, ebb_error *error)
{
    const struct matmul_attributes *matmul = node->attributes;
    const struct shape *a = &node->inputs[0]->shape, *b = &node->inputs[1]->shape;
    struct shape *y = &node->outputs[0]->shape;
    bool fits =
        a->rank >= 2 && b->rank >= 2 &&
        a->dims[column_axis(a, matmul->a_transposed)] == b->dims[row_axis(b, matmul->b_transposed)];
    y->rank = matmul->result_rank ? matmul->result_rank : MAX(a->rank, b->rank);
    for (int i = 0; fits && i < y->rank - 2; i++) {
        int64_t in_a = batch_dim(a, i), in_b = batch_dim(b, i);
        fits = in_a == in_b || in_a == 1 || in_b == 1;
        y->dims[y->rank - 3 - i] = matmul->summed_axes >> i & 1 ? 1 : in_a == 1 ? in_b : in_a;
    }
    if (!fits)
        return fail(error, EBB_INVALID, "cannot multiply %s%s by %s%s", format_shape(a).text,
                    matmul->a_transposed ? " transposed" : "", format_shape(b).text,
                    matmul->b_transposed ? " transposed" : "");
    y->dims[y->rank - 2] = a->dims[row_axis(a, matmul->a_transposed)];
    y->dims[y->rank - 1] = b->dims[column_axis(b, matmul->b_transposed)];
    node->outputs[0]->dtype = DTYPE_F32;
    /* The weight's own type is the one exception to the check. */
    struct node checked = *node;
    if (reads_weight(node) && weight_is_narrow(node->inputs[1]->dtype))
        checked.inputs[1] = NULL;
    return epilogue_check(&checked, error);
}

/* ---- Gradients ---- */

struct factor {
    struct value *value;
    bool transposed;
};

static struct factor transposed(struct factor factor)
{
    return (struct factor){factor.value, !factor.transposed};
}

/* The product of `a` and `b`, laid out and summed like `like`. */
static struct value *product_like(struct graph *graph, struct factor a, struct factor b,
                                  struct factor like)
{
    struct factor left = like.transposed ? transposed(b) : a;
    struct factor right = like.transposed ? transposed(a) : b;
    struct matmul_attributes matmul = {NO_CLAMP, left.transposed, right.transposed,
                                       like.value->shape.rank};
    for (int i = 0; i < batch_rank(&a.value->shape, &b.value->shape); i++)
        matmul.summed_axes |= (uint32_t)(batch_dim(&like.value->shape, i) == 1) << i;
    matmul.in_integers = !left.transposed && multiplies_in_integers(graph, right.value);
    return graph_add(graph, &op_matmul, &matmul, INPUTS(left.value, right.value, NULL, NULL));
}

static void matmul_gradient(struct graph *graph, const struct node *node,
                            struct value *const *output_gradients, struct value **input_gradients)
{
    const struct matmul_attributes *matmul = node->attributes;
    struct factor a = {node->inputs[0], matmul->a_transposed};
    struct factor b = {node->inputs[1], matmul->b_transposed};
    struct factor dy = {unclamped_gradient(graph, node, output_gradients[0]), false};
    epilogue_gradient(graph, node, dy.value, input_gradients);
    if (a.value->needs_gradient && !node->op->inputs_without_gradient)
        input_gradients[0] = product_like(graph, dy, transposed(b), a);
    if (b.value->needs_gradient)
        input_gradients[1] = product_like(graph, transposed(a), dy, b);
}

/* ---- Loops ---- */

/* Batch loops are cut first. The others share an order, so that the longest is cut. */
static int add_loop(struct loop_nest *nest, int64_t extent, int order)
{
    int loop = nest_add_loop(nest, extent);
    nest->loops[loop].order = order;
    return loop;
}

static void add_batch_loops(const struct node *node, struct loop_nest *nest, bool summed)
{
    const struct matmul_attributes *matmul = node->attributes;
    const struct shape *shapes[] = {&node->inputs[0]->shape, &node->inputs[1]->shape,
                                    &node->outputs[0]->shape};
    struct axis_map *axes[] = {nest->inputs[0], nest->inputs[1], nest->outputs[0]};
    int count = batch_rank(shapes[0], shapes[1]);
    for (int i = count - 1; i >= 0; i--) {
        int64_t in_a = batch_dim(shapes[0], i), extent = in_a == 1 ? batch_dim(shapes[1], i) : in_a;
        if (extent == 1 || (matmul->summed_axes >> i & 1) != summed)
            continue;
        int loop = add_loop(nest, extent, count - 1 - i);
        for (size_t operand = 0; operand < COUNT_OF(shapes); operand++)
            if (batch_dim(shapes[operand], i) != 1)
                axes[operand][shapes[operand]->rank - 3 - i] = axis_follows(loop);
    }
}

/* The loop over the weight's columns comes last, so that a tile's tasks follow one another. */
static void weight_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *a = &node->inputs[0]->shape, *weight = &node->inputs[1]->shape;
    bool is_transposed = matmul_transposes(node, 1);
    int last = a->rank - 1;
    add_row_loops(nest, a);
    int rows = add_weight_loop(nest, a, weight->dims[0]);
    int columns = add_weight_loop(nest, a, weight->dims[1]);
    follow_row_loops(nest->inputs[0], a);
    follow_row_loops(nest->outputs[0], a);
    follow_weight_loops(nest->inputs[1], node->inputs[1], rows, columns);
    nest->inputs[0][last] = axis_follows(is_transposed ? columns : rows);
    nest->outputs[0][last] = axis_follows(is_transposed ? rows : columns);
    epilogue_loops(node, nest);
}

/* Sums come innermost, so that a tile of the result is finished before the next is begun. */
static void matmul_loops(const struct node *node, struct loop_nest *nest)
{
    if (reads_weight(node)) {
        weight_loops(node, nest);
        return;
    }
    const struct matmul_attributes *matmul = node->attributes;
    const struct shape *a = &node->inputs[0]->shape, *b = &node->inputs[1]->shape;
    const struct shape *y = &node->outputs[0]->shape;
    int order = batch_rank(a, b), depth_axis = column_axis(a, matmul->a_transposed);
    add_batch_loops(node, nest, false);
    nest->inputs[0][row_axis(a, matmul->a_transposed)] = nest->outputs[0][y->rank - 2] =
        axis_follows(add_loop(nest, y->dims[y->rank - 2], order));
    nest->inputs[1][column_axis(b, matmul->b_transposed)] = nest->outputs[0][y->rank - 1] =
        axis_follows(add_loop(nest, y->dims[y->rank - 1], order));
    add_batch_loops(node, nest, true);
    nest->inputs[0][depth_axis] = nest->inputs[1][row_axis(b, matmul->b_transposed)] =
        axis_follows(add_loop(nest, a->dims[depth_axis], order));
    epilogue_loops(node, nest);
}

/* Only the last range of the depth adds the bias and the residual. */
static bool matmul_sums(const struct node *node)
{
    return !clamp_is_active(*node_clamp(node));
}

/* ---- The kernel ---- */

/* In floats. */
struct offsets {
    int64_t a, b, y;
};

struct batch_axes {
    int count;
    int64_t total; /* the product of the extents */
    int64_t extents[MAX_RANK];
    struct offsets steps[MAX_RANK];
};

struct product {
    struct gemm gemm; /* of the first matrices */
    struct batch_axes kept, summed;
    struct blocks rows, columns;
    struct epilogue epilogue;
    enum instruction_set isa;
};

static struct offsets offsets_at(const struct batch_axes *axes, int64_t index)
{
    struct offsets offsets = {0};
    for (int i = 0; i < axes->count; i++) {
        int64_t position = index % axes->extents[i];
        index /= axes->extents[i];
        offsets.a += position * axes->steps[i].a;
        offsets.b += position * axes->steps[i].b;
        offsets.y += position * axes->steps[i].y;
    }
    return offsets;
}

/* 0 where the operand is broadcast. */
static int64_t batch_step(const struct shape *shape, int i)
{
    return batch_dim(shape, i) == 1 ? 0 : shape_product(shape, shape->rank - 2 - i, shape->rank);
}

/* A batch axis that only continues the rows, or the depth, makes one larger product. */
static void add_batch_axis(struct product *product, int64_t extent, struct offsets step,
                           bool summed)
{
    struct gemm *gemm = &product->gemm;
    bool continues_a = step.a == gemm->m * gemm->k;
    if (!summed && continues_a && !gemm->a_transposed && step.b == 0 &&
        step.y == gemm->m * gemm->n) {
        gemm->m *= extent;
    } else if (summed && continues_a && gemm->a_transposed && !gemm->b_transposed &&
               step.b == gemm->k * gemm->n) {
        gemm->k *= extent;
    } else {
        struct batch_axes *axes = summed ? &product->summed : &product->kept;
        axes->extents[axes->count] = extent;
        axes->steps[axes->count++] = step;
        axes->total *= extent;
    }
}

/* It belongs to the last range of the depth. */
static struct epilogue epilogue_if_last(const struct kernel_call *call)
{
    const struct tensor *a = &call->inputs[0];
    int axis = column_axis(&a->shape, matmul_transposes(call->node, 0));
    bool is_last = a->origin[axis] + a->shape.dims[axis] == a->whole->dims[axis];
    return is_last ? epilogue_of(call) : (struct epilogue){.clamp = NO_CLAMP};
}

static struct product product_of(const struct kernel_call *call)
{
    const struct matmul_attributes *matmul = call->node->attributes;
    const struct shape *a = &call->inputs[0].shape, *b = &call->inputs[1].shape;
    const struct shape *y = &call->outputs[0].shape;
    int depth_axis = column_axis(a, matmul->a_transposed);
    struct product product = {
        .gemm = {.m = y->dims[y->rank - 2],
                 .n = y->dims[y->rank - 1],
                 .k = a->dims[depth_axis],
                 .a = call->inputs[0].data,
                 .b = call->inputs[1].data,
                 .c = call->outputs[0].data,
                 .a_stride = a->dims[a->rank - 1],
                 .b_stride = b->dims[b->rank - 1],
                 .c_stride = y->dims[y->rank - 1],
                 .a_transposed = matmul->a_transposed,
                 .b_transposed = matmul->b_transposed,
                 .accumulate = call->accumulate[0],
                 .alpha = 1,
                 .in_integers = matmul->in_integers},
        .kept.total = 1,
        .summed.total = 1,
        .epilogue = epilogue_if_last(call),
        .isa = call->isa,
    };
    if (reads_weight(call->node))
        product.gemm.stored =
            stored_weight(&call->inputs[1], matmul->b_transposed ? call->inputs : call->outputs);
    for (int i = 0; i < batch_rank(a, b); i++) {
        int64_t extent = batch_dim(a, i) == 1 ? batch_dim(b, i) : batch_dim(a, i);
        struct offsets step = {batch_step(a, i), batch_step(b, i), batch_step(y, i)};
        if (extent != 1)
            add_batch_axis(&product, extent, step, matmul->summed_axes >> i & 1);
    }
    if (product.summed.total == 0) {
        product.summed = (struct batch_axes){.total = 1};
        product.gemm.k = 0;
    }
    return product;
}

static void multiply_item(void *context, size_t item, int worker)
{
    (void)worker;
    const struct product *product = context;
    struct block columns = block_take(&product->columns, &item);
    struct block rows = block_take(&product->rows, &item);
    struct offsets matrix = offsets_at(&product->kept, (int64_t)item);
    struct epilogue epilogue =
        epilogue_at(&product->epilogue, rows.first + matrix.y / product->gemm.n, columns.first);
    for (int64_t i = 0; i < product->summed.total; i++) {
        struct offsets term = offsets_at(&product->summed, i);
        struct gemm gemm = gemm_block(&product->gemm, rows, columns);
        gemm.a += matrix.a + term.a;
        gemm.b += matrix.b + term.b;
        gemm.c += matrix.y;
        gemm.accumulate |= i > 0;
        gemm.epilogue = i + 1 == product->summed.total ? &epilogue : NULL;
        gemm_run(&gemm, product->isa, NULL);
    }
}

static ebb_status matmul_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct product product = product_of(call);
    if (product.kept.total == 1 && product.summed.total == 1) {
        product.gemm.epilogue = &product.epilogue;
        gemm_run(&product.gemm, call->isa, call->pool);
        return EBB_OK;
    }
    product.rows = blocks_within(product.gemm.m, GEMM_MAX_SIDE);
    product.columns = blocks_within(product.gemm.n, GEMM_MAX_SIDE);
    gemm_balance(&product.rows, &product.columns, product.gemm.k * product.summed.total,
                 product.kept.total, call->threads);
    pool_run(call->pool, (size_t)(product.kept.total * product.rows.count * product.columns.count),
             multiply_item, &product);
    return EBB_OK;
}

static double matmul_flops(const struct kernel_call *call)
{
    struct product product = product_of(call);
    return 2.0 * product.gemm.m * product.gemm.n * product.gemm.k * product.kept.total *
           product.summed.total;
}

#define MATMUL_OPERATOR                                                                            \
    .attribute_bytes = sizeof(struct matmul_attributes), .infer = matmul_infer,                    \
    .gradient = matmul_gradient, .loops = matmul_loops, .flops = matmul_flops, .run = matmul_run,  \
    .is_heavy = true

const struct op_def op_matmul = {.name = "MatMul", .sums = matmul_sums, MATMUL_OPERATOR};

static const struct op_def op_adapter_input = {
    .name = "AdapterInput", .inputs_without_gradient = 1, .sums = always_sums, MATMUL_OPERATOR};

struct value *make_matmul(struct graph *graph, struct value *a, bool a_transposed, struct value *b,
                          bool b_transposed, struct value *bias)
{
    struct matmul_attributes matmul = {NO_CLAMP, a_transposed, b_transposed};
    if (is_weight_product(weight_behind_cast(b), a_transposed))
        b = weight_behind_cast(b);
    matmul.in_integers = !a_transposed && multiplies_in_integers(graph, b);
    return graph_add(graph, &op_matmul, &matmul, INPUTS(a, b, bias, NULL));
}

struct value *make_adapter_input(struct graph *graph, struct value *x, struct value *a)
{
    return graph_add(graph, &op_adapter_input, &(struct matmul_attributes){NO_CLAMP, false, true},
                     INPUTS(x, a, NULL, NULL));
}

/* Every range of a summed batch axis would add the residual again. */
bool matmul_gradient_takes(struct node *node, struct value *value)
{
    if (node->op != &op_matmul || matmul_transposes(node, 0) || node->inputs[INPUT_RESIDUAL])
        return false;
    const struct shape *a = &node->inputs[0]->shape, *b = &node->inputs[1]->shape;
    for (int i = 0; i < batch_rank(a, b); i++)
        if (batch_dim(&value->shape, i) == 1 && (batch_dim(a, i) != 1 || batch_dim(b, i) != 1))
            return false;
    node->inputs[INPUT_RESIDUAL] = value;
    return true;
}

bool matmul_transposes(const struct node *node, int operand)
{
    const struct matmul_attributes *matmul = node->attributes;
    return operand == 0 ? matmul->a_transposed : matmul->b_transposed;
}
