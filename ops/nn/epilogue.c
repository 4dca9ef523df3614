/* The parts of a fused bias, residual and clamp that are the same for every operator. */
#include "ops/nn/epilogue.h"

#include "ops/basic/basic.h"

#include <string.h>

struct clamp *node_clamp(const struct node *node)
{
    bool has_epilogue =
        node->op == &op_conv || node->op == &op_matmul || node->op == &op_batch_norm;
    return has_epilogue ? node->attributes : NULL;
}

ebb_status epilogue_check(const struct node *node, ebb_error *error)
{
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->dtype != DTYPE_F32)
            return fail(error, EBB_INVALID, "an input is of type %s, and only floats are supported",
                        dtype_name(node->inputs[i]->dtype));
    const struct shape *y = &node->outputs[0]->shape;
    const struct value *bias = node->inputs[INPUT_BIAS];
    struct shape channels = SHAPE(y->dims[y->rank - 1]);
    if (bias && !shape_equal(&bias->shape, &channels))
        return fail(error, EBB_INVALID, "the bias is %s, and must be %s",
                    format_shape(&bias->shape).text, format_shape(&channels).text);
    return EBB_OK;
}

void epilogue_loops(const struct node *node, struct loop_nest *nest)
{
    if (node->inputs[INPUT_BIAS])
        nest->inputs[INPUT_BIAS][0] = nest->outputs[0][node->outputs[0]->shape.rank - 1];
    if (node->inputs[INPUT_RESIDUAL])
        memcpy(nest->inputs[INPUT_RESIDUAL], nest->outputs[0], sizeof nest->outputs[0]);
}

struct value *unclamped_gradient(struct graph *graph, const struct node *node, struct value *dy)
{
    const struct clamp *clamp = node->attributes;
    if (!clamp_is_active(*clamp))
        return dy;
    return make_clamp_gradient(graph, dy, node->outputs[0], clamp->low, clamp->high);
}

void epilogue_gradient(struct graph *graph, const struct node *node, struct value *unclamped,
                       struct value **input_gradients)
{
    const struct value *bias = node->inputs[INPUT_BIAS];
    if (bias && bias->needs_gradient)
        input_gradients[INPUT_BIAS] = make_sum_to_shape(graph, unclamped, &bias->shape);
    const struct value *residual = node->inputs[INPUT_RESIDUAL];
    if (residual && residual->needs_gradient)
        input_gradients[INPUT_RESIDUAL] = unclamped;
}

struct epilogue epilogue_of(const struct kernel_call *call)
{
    const struct tensor *bias = &call->inputs[INPUT_BIAS];
    const struct tensor *residual = &call->inputs[INPUT_RESIDUAL];
    const struct shape *y = &call->outputs[0].shape;
    return (struct epilogue){
        .bias = bias->whole ? bias->data : NULL,
        .residual = residual->whole ? residual->data : NULL,
        .clamp = *(const struct clamp *)call->node->attributes,
        .stride = y->dims[y->rank - 1],
    };
}
