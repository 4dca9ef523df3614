/* Attention and its gradient as operators. attention_kernel.c computes both. */
#include "ops/nn/attention_kernel.h"

static const struct op_def op_attention_gradient;

static ebb_status attention_infer(struct node *node, ebb_error *error)
{
    (void)error;
    const struct attention_attributes *attention = node->attributes;
    struct value *y = node->outputs[0];
    y->dtype = DTYPE_F32;
    y->shape.rank = HEAD_AXES;
    for (int axis = 0; axis < HEAD_AXES; axis++)
        y->shape.dims[attention->layouts[RESULT].axes[axis]] =
            extent_of(node, axis == AXIS_WIDTH ? VALUES : QUERIES, axis);
    return EBB_OK;
}

static ebb_status gradient_infer(struct node *node, ebb_error *error)
{
    (void)error;
    for (int i = QUERIES; i <= VALUES; i++) {
        node->outputs[i]->dtype = DTYPE_F32;
        node->outputs[i]->shape = node->inputs[i]->shape;
    }
    return EBB_OK;
}

static void attention_gradient(struct graph *graph, const struct node *node,
                               struct value *const *dy, struct value **dx)
{
    struct value *const *x = node->inputs;
    graph_add_node(graph, &op_attention_gradient, node->attributes,
                   INPUTS(x[QUERIES], x[KEYS], x[VALUES], dy[0], x[ADDED], x[CONDITION]), dx,
                   VALUES + 1);
}

/* Samples, heads of keys and queries. The last is a sum for the keys' and values' gradients. */
static void attention_loops(const struct node *node, struct loop_nest *nest)
{
    const struct attention_attributes *attention = node->attributes;
    for (int axis = 0; axis <= AXIS_POSITIONS; axis++) {
        int64_t group = axis == AXIS_HEADS ? group_size(node) : 1;
        int loop = nest_add_loop(nest, extent_of(node, QUERIES, axis) / group);
        for (int i = QUERIES; i <= RESULT; i++) {
            int held = attention->layouts[i].axes[axis];
            bool is_by_key = i == KEYS || i == VALUES;
            if (axis == AXIS_POSITIONS && is_by_key)
                continue;
            struct axis_map map = axis_in_groups(loop, is_by_key ? 1 : group);
            nest->inputs[i][held] = map;
            if (is_forward(node) == (i == RESULT))
                nest->outputs[is_forward(node) ? 0 : i][held] = map;
        }
        for (int i = ADDED; i <= CONDITION; i++)
            if (node->inputs[i] && node->inputs[i]->shape.dims[axis] != 1)
                nest->inputs[i][axis] = axis_in_groups(loop, group);
    }
    nest->loops[AXIS_POSITIONS].grain = LEAST_QUERIES;
}

#define ATTENTION_KERNEL                                                                           \
    .attribute_bytes = sizeof(struct attention_attributes), .loops = attention_loops,              \
    .scratch_bytes = attention_scratch_bytes, .flops = attention_flops, .run = attention_run,      \
    .halves_tiles = true, .is_heavy = true, .reads_step = true

static const struct op_def op_attention = {
    .name = "Attention",
    .infer = attention_infer,
    .gradient = attention_gradient,
    ATTENTION_KERNEL,
};

static const struct op_def op_attention_gradient = {
    .name = "AttentionGradient",
    .infer = gradient_infer,
    ATTENTION_KERNEL,
};

struct value *make_attention(struct graph *graph, const struct attention *attention,
                             struct head_layout result_layout)
{
    struct masking masking = attention->masking;
    masking.scale = 1; /* the products take it for nothing */
    struct attention_attributes attributes = {attention->dropout,
                                              {attention->queries.layout, attention->keys.layout,
                                               attention->values.layout, result_layout},
                                              softmax_of(&masking),
                                              attention->masking.scale};
    return graph_add(graph, &op_attention, &attributes,
                     INPUTS(attention->queries.value, attention->keys.value,
                            attention->values.value, NULL, masking.added, masking.condition));
}

bool is_attention(const struct node *node, struct head_layout *result_layout)
{
    if (!node || node->op != &op_attention)
        return false;
    *result_layout = ((const struct attention_attributes *)node->attributes)->layouts[RESULT];
    return true;
}

void attention_set_result_layout(struct node *node, struct head_layout layout)
{
    ((struct attention_attributes *)node->attributes)->layouts[RESULT] = layout;
}
