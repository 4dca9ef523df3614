/* The recurrence as an operator: its shapes, its slicing by samples, and its gradient. */
#include "ops/basic/basic.h"
#include "ops/nn/nn.h"
#include "ops/recurrent/cells.h"

static enum cell cell_of(const struct node *node)
{
    return (enum cell)((const struct recurrence_attributes *)node->attributes)->cell;
}

static void set_output(struct node *node, int index, struct shape shape)
{
    node->outputs[index]->dtype = DTYPE_F32;
    node->outputs[index]->shape = shape;
}

static bool is_absent_or(const struct value *value, enum dtype dtype, struct shape shape)
{
    return !value || (value->dtype == dtype && shape_equal(&value->shape, &shape));
}

static ebb_status recurrence_infer(struct node *node, ebb_error *error)
{
    struct value *const *in = node->inputs;
    enum cell cell = cell_of(node);
    int64_t samples = in[IN_SUMS]->shape.dims[0], steps = in[IN_SUMS]->shape.dims[1];
    int64_t units = in[IN_WEIGHT]->shape.dims[1];
    int64_t width = cell_gates(cell) * units, state = cell_states(cell) * units;
    if (units == 0 || steps == 0 ||
        !is_absent_or(in[IN_SUMS], DTYPE_F32, SHAPE(samples, steps, width)) ||
        !is_absent_or(in[IN_WEIGHT], DTYPE_F32, SHAPE(width, units)) ||
        !is_absent_or(in[IN_START], DTYPE_F32, SHAPE(samples, state)) ||
        !is_absent_or(in[IN_EXTRA], DTYPE_F32, SHAPE((cell == CELL_LSTM ? 3 : 1) * units)) ||
        !is_absent_or(in[IN_LENGTHS], DTYPE_I64, SHAPE(samples)))
        return fail(error, EBB_INVALID,
                    "its operands do not agree: gates of %s, a recurrent weight of %s and a first "
                    "state of %s",
                    format_shape(&in[IN_SUMS]->shape).text,
                    format_shape(&in[IN_WEIGHT]->shape).text,
                    format_shape(&in[IN_START]->shape).text);
    set_output(node, OUT_HIDDEN, SHAPE(samples, steps, units));
    set_output(node, OUT_FINAL, SHAPE(samples, state));
    set_output(node, OUT_GATES, SHAPE(samples, steps, cell_kept(cell) * units));
    set_output(node, OUT_BEFORE, SHAPE(samples, steps, state));
    return EBB_OK;
}

static ebb_status gradient_infer(struct node *node, ebb_error *error)
{
    (void)error;
    const int64_t *before = node->inputs[IN_START]->shape.dims;
    set_output(node, OUT_D_SUMS,
               SHAPE(before[0], before[1], node->inputs[IN_WEIGHT]->shape.dims[0]));
    set_output(node, OUT_D_START, SHAPE(before[0], before[2]));
    return EBB_OK;
}

static void samples_loop(const struct node *node, struct loop_nest *nest)
{
    int samples = nest_add_loop(nest, node->inputs[IN_SUMS]->shape.dims[0]);
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && i != IN_WEIGHT && i != IN_EXTRA)
            nest->inputs[i][0] = axis_follows(samples);
    for (int i = 0; i < node->output_count; i++)
        nest->outputs[i][0] = axis_follows(samples);
}

static double recurrence_flops(const struct kernel_call *call)
{
    return 2.0 * (double)shape_product(&call->inputs[IN_SUMS].shape, 0, 2) *
           (double)shape_elements(&call->inputs[IN_WEIGHT].shape);
}

static size_t gradient_scratch_bytes(const struct kernel_call *call)
{
    return cell_of(call->node) >= CELL_GRU ? tensor_bytes(&call->outputs[OUT_D_START]) : 0;
}

static const struct op_def op_recurrence_gradient = {
    .name = "RecurrenceGradient",
    .attribute_bytes = sizeof(struct recurrence_attributes),
    .infer = gradient_infer,
    .loops = samples_loop,
    .scratch_bytes = gradient_scratch_bytes,
    .flops = recurrence_flops,
    .run = cells_backward,
    .is_heavy = true,
};

/* Parts [first, end) of every step's row, as [B T, parts H]. */
static struct value *parts(struct graph *graph, const struct node *node, struct value *x,
                           int64_t first, int64_t end)
{
    int64_t units = node->inputs[IN_WEIGHT]->shape.dims[1];
    x = make_reshape(graph, x, &SHAPE(shape_product(&x->shape, 0, 2), x->shape.dims[2]));
    return make_slice(graph, x, 1, first * units, end * units);
}

static struct value *part(struct graph *graph, const struct node *node, struct value *x,
                          int64_t index)
{
    return parts(graph, node, x, index, index + 1);
}

static struct value *column_sums(struct graph *graph, struct value *x)
{
    return make_reshape(graph, make_sum(graph, x, 1), &SHAPE(x->shape.dims[1]));
}

static struct value *peephole_gradient(struct graph *graph, const struct node *node,
                                       struct value *d_sums)
{
    struct value *gates = node->outputs[OUT_GATES], *sums[3];
    struct value *old_c = part(graph, node, node->outputs[OUT_BEFORE], 1);
    struct value *kept = make_multiply(graph, part(graph, node, gates, 2), old_c);
    struct value *in = part(graph, node, gates, 0);
    struct value *c = make_add(graph, kept, make_multiply(graph, in, part(graph, node, gates, 3)));
    for (int gate = 0; gate < 3; gate++)
        sums[gate] = column_sums(
            graph, make_multiply(graph, part(graph, node, d_sums, gate), gate == 1 ? c : old_c));
    return make_concat(graph, sums, 3, 0);
}

static void weight_gradients(struct graph *graph, const struct node *node, struct value *d_sums,
                             struct value **dx)
{
    enum cell cell = cell_of(node);
    struct value *gates = node->outputs[OUT_GATES], *blocks[2];
    struct value *h = part(graph, node, node->outputs[OUT_BEFORE], 0);
    struct value *d_plain = parts(graph, node, d_sums, 0, cell >= CELL_GRU ? 2 : cell_gates(cell));
    dx[IN_WEIGHT] = blocks[0] = make_matmul(graph, d_plain, true, h, false, NULL);
    if (cell == CELL_LSTM && node->inputs[IN_EXTRA])
        dx[IN_EXTRA] = peephole_gradient(graph, node, d_sums);
    if (cell < CELL_GRU)
        return;
    struct value *d_fresh = part(graph, node, d_sums, 2);
    if (cell == CELL_GRU)
        d_fresh = make_multiply(graph, d_fresh, part(graph, node, gates, 1));
    else
        h = part(graph, node, gates, 3);
    blocks[1] = make_matmul(graph, d_fresh, true, h, false, NULL);
    dx[IN_WEIGHT] = make_concat(graph, blocks, 2, 0);
    if (node->inputs[IN_EXTRA])
        dx[IN_EXTRA] = column_sums(graph, d_fresh);
}

static void recurrence_gradient(struct graph *graph, const struct node *node,
                                struct value *const *dy, struct value **dx)
{
    struct value *const *in = node->inputs, *results[2];
    graph_add_node(graph, &op_recurrence_gradient, node->attributes,
                   INPUTS(node->outputs[OUT_GATES], node->outputs[OUT_BEFORE], in[IN_WEIGHT],
                          in[IN_EXTRA], in[IN_LENGTHS], dy[OUT_HIDDEN], dy[OUT_FINAL]),
                   results, 2);
    dx[IN_SUMS] = results[OUT_D_SUMS];
    dx[IN_START] = results[OUT_D_START];
    weight_gradients(graph, node, results[OUT_D_SUMS], dx);
    for (int i = 0; i < IN_LENGTHS; i++)
        dx[i] = in[i] && in[i]->needs_gradient ? dx[i] : NULL;
}

static const struct op_def op_recurrence = {
    .name = "Recurrence",
    .attribute_bytes = sizeof(struct recurrence_attributes),
    .infer = recurrence_infer,
    .gradient = recurrence_gradient,
    .loops = samples_loop,
    .flops = recurrence_flops,
    .run = cells_forward,
    .is_heavy = true,
};

struct value *make_recurrence(struct graph *graph, const struct recurrence *recurrence,
                              struct value **final)
{
    struct recurrence_attributes attributes = {recurrence->cell, recurrence->is_reversed};
    struct value *results[4];
    graph_add_node(graph, &op_recurrence, &attributes,
                   INPUTS(recurrence->sums, recurrence->start, recurrence->weight,
                          recurrence->extra, recurrence->lengths),
                   results, 4);
    *final = results[OUT_FINAL];
    return results[OUT_HIDDEN];
}
