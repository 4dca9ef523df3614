/* The families of ONNX operators that can be lowered. */
#include "model/lower/lowering.h"

#include <string.h>

const struct onnx_op *const onnx_op_families[] = {
    onnx_elementwise_ops,
    onnx_reduction_ops,
    onnx_shape_ops,
    onnx_part_ops,
    onnx_generator_ops,
    onnx_einsum_ops,
    onnx_convolution_ops,
    onnx_pooling_ops,
    onnx_matmul_ops,
    onnx_norm_ops,
    onnx_indexing_ops,
    onnx_control_ops,
    onnx_selection_ops,
    onnx_recurrent_ops,
    onnx_loss_ops,
    onnx_quantization_ops,
    NULL,
};

const struct onnx_op *find_onnx_op(const char *op_type)
{
    for (size_t i = 0; onnx_op_families[i]; i++)
        for (const struct onnx_op *op = onnx_op_families[i]; op->op_type; op++)
            if (strcmp(op->op_type, op_type) == 0)
                return op;
    return strcmp(cached_attention_op.op_type, op_type) == 0 ? &cached_attention_op : NULL;
}

bool lower_supports(const char *op_type)
{
    return find_onnx_op(op_type) != NULL;
}
