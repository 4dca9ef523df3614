/* An activation times a gate. The gradients compute the activation again, so it is never stored. */
#include "base/sizes.h"
#include "ops/basic/functions.h"
#include "ops/basic/strided.h"

#define BLOCK_ELEMENTS 1024 /* stay in the first-level cache between the kernels */

enum { X, GATE, DY };

/* One block of `output`: a curve of x, which may take dy too, times the input `factor`. */
static void gate_block(const struct kernel_call *call, const pool_job *curve, int lead, int factor,
                       int output, int64_t first, int64_t count)
{
    const struct activation *activation = call->node->attributes;
    _Alignas(64) float block[BLOCK_ELEMENTS];
    struct span bent = {
        block,
        {element_at(&call->inputs[lead], first), element_at(&call->inputs[X], first)},
        count,
        activation->alpha,
        activation->beta};
    curve[call->isa](&bent, 0, 0);
    struct span product = {element_at(&call->outputs[output], first),
                           {block, element_at(&call->inputs[factor], first)},
                           count};
    function_rows[FN_MULTIPLY].on_floats[call->isa](&product, 0, 0);
}

/* Serves (x, gate) -> y, and (x, gate, dy) -> dx and perhaps the gate's gradient. */
static void gated_item(void *context, size_t item, int worker)
{
    (void)worker;
    const struct kernel_call *call = context;
    const struct activation *activation = call->node->attributes;
    const struct function_row *row = &function_rows[activation->function];
    int64_t start = (int64_t)item * ITEM_ELEMENTS;
    int64_t end = MIN(start + ITEM_ELEMENTS, shape_elements(&call->outputs[0].shape));
    for (int64_t first = start; first < end; first += BLOCK_ELEMENTS) {
        int64_t count = MIN(BLOCK_ELEMENTS, end - first);
        if (call->node->input_count == DY)
            gate_block(call, row->on_floats, X, GATE, 0, first, count);
        else
            gate_block(call, row->backward, DY, GATE, X, first, count);
        if (call->node->output_count > GATE)
            gate_block(call, row->on_floats, X, DY, GATE, first, count);
    }
}

static ebb_status gated_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    int64_t items = ceil_div(shape_elements(&call->outputs[0].shape), ITEM_ELEMENTS);
    pool_run(call->pool, items, gated_item, (void *)call);
    return EBB_OK;
}

#define GATED_KERNEL                                                                               \
    .attribute_bytes = sizeof(struct activation), .infer = infer_like_input,                       \
    .loops = loops_elementwise, .run = gated_run

static const struct op_def op_gated_gradient = {.name = "GatedGradient", GATED_KERNEL};

static void gated_gradient(struct graph *graph, const struct node *node, struct value *const *dy,
                           struct value **dx)
{
    struct value *x = node->inputs[X], *gate = node->inputs[GATE];
    if (x->needs_gradient)
        graph_add_node(graph, &op_gated_gradient, node->attributes, INPUTS(x, gate, dy[0]), dx,
                       gate->needs_gradient ? 2 : 1);
    else if (gate->needs_gradient)
        dx[GATE] = graph_add(graph, node->op, node->attributes, INPUTS(x, dy[0]));
}

static const struct op_def op_gated = {.name = "Gated", .gradient = gated_gradient, GATED_KERNEL};

struct value *make_gated(struct graph *graph, struct activation activation, struct value *x,
                         struct value *gate)
{
    return graph_add(graph, &op_gated, &activation, INPUTS(x, gate));
}
