/* Refuses an attribute that ONNX does not give the operator, which lowering would pass over. */
#include "runtime/model.h"

#include "base/sizes.h"
#include "ops/onnx/lower.h"

#include <ctype.h>

/* In opset 17, or in the first that has the operator. The other supported ones have none. */
static const struct {
    const char *op_types, *names;
} schemas[] = {
    {"ArgMax ArgMin", "axis keepdims select_last_index"},
    {"Attention", "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap "
                  "softmax_precision"},
    {"AveragePool", "auto_pad ceil_mode count_include_pad kernel_shape pads strides"},
    {"BatchNormalization", "epsilon momentum training_mode"},
    {"Bernoulli", "dtype seed"},
    {"Cast", "to"},
    {"Celu Elu LeakyRelu Swish", "alpha"},
    {"Compress Concat Flatten Gather GatherElements LogSoftmax OneHot Scatter Softmax Split",
     "axis"},
    {"ConcatFromSequence", "axis new_axis"},
    {"ConstantOfShape", "value"},
    {"Conv", "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose",
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"CumSum", "exclusive reverse"},
    {"DepthToSpace", "blocksize mode"},
    {"Dropout", "seed"},
    {"Einsum", "equation"},
    {"EyeLike", "dtype k"},
    {"GatherND", "batch_dims"},
    {"Gelu", "approximate"},
    {"Gemm", "alpha beta transA transB"},
    {"GroupNormalization", "epsilon num_groups"},
    {"GRU", "activations direction hidden_size layout linear_before_reset"},
    {"HardSigmoid", "alpha beta"},
    {"If", "else_branch then_branch"},
    {"InstanceNormalization", "epsilon"},
    {"IsInf", "detect_negative detect_positive"},
    {"LRN", "alpha beta bias size"},
    {"LSTM RNN", "activations direction hidden_size layout"},
    {"LayerNormalization RMSNormalization", "axis epsilon stash_type"},
    {"Loop", "body"},
    {"LpNormalization", "axis p"},
    {"MaxPool", "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
    {"Mod", "fmod"},
    {"Pad Upsample", "mode"},
    {"RandomUniform", "dtype high low seed shape"},
    {"RandomUniformLike", "dtype high low seed"},
    {"ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
     "ReduceProd ReduceSumSquare",
     "axes keepdims"},
    {"ReduceSum", "keepdims noop_with_empty_axes"},
    {"Reshape", "allowzero"},
    {"Resize",
     "coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value mode"
     " nearest_mode"},
    {"RotaryEmbedding", "interleaved num_heads rotary_embedding_dim"},
    {"Scan", "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
             "scan_output_directions"},
    {"ScatterElements", "axis reduction"},
    {"ScatterND", "reduction"},
    {"Selu", "alpha gamma"},
    {"SequenceEmpty", "dtype"},
    {"Shape", "end start"},
    {"SpaceToDepth", "blocksize"},
    {"SplitToSequence", "axis keepdims"},
    {"TopK", "axis largest sorted"},
    {"Transpose", "perm"},
    {"Trilu", "upper"},
};

static const char *attributes_of(const char *op_type)
{
    for (size_t i = 0; i < COUNT_OF(schemas); i++)
        if (model_node_is_among(&(struct model_node){.op_type = op_type}, schemas[i].op_types))
            return schemas[i].names;
    return "";
}

static bool is_listed(const char *names, const char *name, size_t length)
{
    for (size_t span; *names; names += span + (names[span] == ' ')) {
        span = strcspn(names, " ");
        if (span == length && memcmp(names, name, length) == 0)
            return true;
    }
    return false;
}

ebb_status model_check_attribute_names(const char *op_type, const char *attributes,
                                       ebb_error *error)
{
    if (!attributes || !lower_supports(op_type))
        return EBB_OK;
    const char *names = attributes_of(op_type);
    for (const char *equals = attributes; (equals = strchr(equals, '=')); equals++) {
        const char *name = equals;
        while (name > attributes && !isspace((unsigned char)name[-1]) && name[-1] != ']')
            name--;
        if (name < equals && !is_listed(names, name, (size_t)(equals - name)))
            return fail(error, EBB_INVALID, "%s has no attribute '%.*s'. It has %s%s", op_type,
                        (int)MIN(equals - name, 100), name, *names ? "these: " : "none", names);
    }
    return EBB_OK;
}
