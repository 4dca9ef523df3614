/* An activation times a gate. The gradients compute the activation again, so it is never stored. */
#include "base/sizes.h"
#include "ops/basic/functions.h"
#include "ops/basic/strided.h"

#define BLOCK_ELEMENTS 1024 /* stay in the first-level cache between the two kernels */

enum { X, GATE, DY };

/* Serves (x, gate) -> y and (x, gate, dy) -> dx. */
static void gated_item(void *context, size_t item, int worker)
{
    const struct kernel_call *call = context;
    const struct activation *activation = call->node->attributes;
    const struct function_row *row = &function_rows[activation->function];
    bool is_forward = call->node->input_count == DY;
    _Alignas(64) float block[BLOCK_ELEMENTS];
    int64_t start = (int64_t)item * ITEM_ELEMENTS;
    int64_t end = MIN(start + ITEM_ELEMENTS, shape_elements(&call->outputs[0].shape));
    for (int64_t first = start; first < end; first += BLOCK_ELEMENTS) {
        int64_t count = MIN(BLOCK_ELEMENTS, end - first);
        const void *x = element_at(&call->inputs[X], first);
        const void *lead = is_forward ? x : element_at(&call->inputs[DY], first);
        struct span curve = {block, {lead, x}, count, activation->alpha, activation->beta};
        (is_forward ? row->on_floats : row->backward)[call->isa](&curve, 0, worker);
        struct span product = {element_at(&call->outputs[0], first),
                               {block, element_at(&call->inputs[GATE], first)},
                               count};
        function_rows[FN_MULTIPLY].on_floats[call->isa](&product, 0, worker);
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
        dx[X] = graph_add(graph, &op_gated_gradient, node->attributes, INPUTS(x, gate, dy[0]));
    if (gate->needs_gradient)
        dx[GATE] = graph_add(graph, node->op, node->attributes, INPUTS(x, dy[0]));
}

static const struct op_def op_gated = {.name = "Gated", .gradient = gated_gradient, GATED_KERNEL};

struct value *make_gated(struct graph *graph, struct activation activation, struct value *x,
                         struct value *gate)
{
    return graph_add(graph, &op_gated, &activation, INPUTS(x, gate));
}
