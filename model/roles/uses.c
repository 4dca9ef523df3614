#include "model/roles/uses.h"

#include "base/sizes.h"

#define PASSED (1u << 31) /* the node only rearranges it */
#define SLOTS 5

/* The kind of use of each input. The last one given serves for those after it. */
static const struct reader_kinds {
    const char *op_types;
    uint32_t kinds[SLOTS];
} readers[] = {
    {"Identity Cast CastLike Transpose Reshape Flatten Squeeze Unsqueeze Expand Tile Slice Split "
     "Dropout Resize Upsample Pad",
     {PASSED, USE_SETTING}},
    {"Concat", {PASSED | USE_JOINED}},
    {"Conv ConvTranspose", {USE_OTHER, USE_LAYER, USE_LAYER_BIAS}},
    {"PRelu", {USE_OTHER, USE_LAYER}},
    {"LSTM GRU RNN",
     {USE_OTHER, USE_LAYER | USE_RECURRENT, USE_LAYER | USE_RECURRENT,
      USE_LAYER_BIAS | USE_RECURRENT, USE_SETTING}},
    {"Gemm", {USE_MATRIX, USE_MATRIX, USE_LAYER_BIAS}},
    {"MatMul Einsum", {USE_MATRIX}},
    {"BatchNormalization", {USE_OTHER, USE_NORM, USE_NORM, USE_STATISTIC}},
    {"LayerNormalization RMSNormalization GroupNormalization InstanceNormalization",
     {USE_OTHER, USE_NORM}},
    {"Gather", {USE_TABLE, USE_SETTING}},
    {"Add Sum", {USE_ADDED}},
    {"Mul", {USE_MULTIPLIED}},
    {"Softmax", {USE_SOFTMAX}},
    {"Sin Cos", {USE_ANGLE}},
    {"Pow", {USE_OTHER, USE_SETTING | USE_EXPONENT}},
    {"Clip Attention RotaryEmbedding DequantizeLinear", {USE_OTHER, USE_SETTING}},
    {"SoftmaxCrossEntropyLoss NegativeLogLikelihoodLoss", {USE_OTHER, USE_SETTING}},
    {"Where", {USE_SETTING, USE_OTHER}},
    {"Range Equal Less LessOrEqual Greater GreaterOrEqual", {USE_SETTING}},
    {"Shape Size", {0}},
};

static uint32_t direct_kinds(const struct model_node *node, size_t slot)
{
    if (model_node_is(node, "CastLike") && slot == 1)
        return 0;
    for (const struct reader_kinds *row = readers; row < readers + COUNT_OF(readers); row++) {
        if (!model_node_is_among(node, row->op_types))
            continue;
        for (slot = MIN(slot, SLOTS - 1); slot > 0 && !row->kinds[slot];)
            slot--;
        return row->kinds[slot];
    }
    return USE_OTHER;
}

static bool is_standardising(const struct model_node *node)
{
    const struct model_tensor *x = model_node_input(node, 0);
    if (x && model_node_is(node, "Div") && model_node_is(x->producer, "Sub"))
        x = model_node_input(x->producer, 0);
    return x && x->role == ROLE_INPUT && model_node_is_among(node, "Sub Div");
}

struct use use_through(const struct use *uses, struct model_node *node, size_t slot)
{
    uint32_t kinds = direct_kinds(node, slot);
    const struct model_tensor *output = node->output_count ? node->outputs[0] : NULL;
    struct use after = output ? uses[output->index] : (struct use){0};
    if (kinds == PASSED)
        return (struct use){after.kinds, 1, after.first, after.first_slot};
    if (kinds & PASSED)
        kinds = (kinds & ~PASSED) | (after.kinds & (USE_SETTING | USE_ANGLE | USE_RECURRENT));
    if (kinds & USE_ADDED)
        kinds |= after.kinds & USE_SOFTMAX;
    if (kinds & (USE_MULTIPLIED | USE_MATRIX))
        kinds |= after.kinds & USE_ANGLE;
    const struct model_tensor *other = slot < 2 ? model_node_input(node, 1 - slot) : NULL;
    if (other && other->role == ROLE_INPUT && (kinds & (USE_ADDED | USE_MULTIPLIED)))
        kinds |= USE_ON_INPUT;
    if (slot == 1 && is_standardising(node))
        kinds |= USE_STANDARDISES;
    return (struct use){kinds, kinds != 0, kinds ? node : NULL, slot};
}

struct use *uses_find(const struct model *model)
{
    struct use *uses = calloc(model->tensors.count + 1, sizeof *uses);
    FOR_EACH (body, &model->bodies)
        for (size_t i = 0; uses && i < (*body)->output_count; i++)
            uses[(*body)->outputs[i].tensor->index].kinds |= USE_OTHER;
    for (size_t i = model->nodes.count; uses && i-- > 0;) {
        struct model_node *node = model->nodes.items[i];
        for (size_t slot = 0; slot < node->input_count; slot++) {
            if (!node->inputs[slot])
                continue;
            struct use one = use_through(uses, node, slot);
            struct use *all = &uses[node->inputs[slot]->index];
            all->kinds |= one.kinds;
            all->reader_count += one.reader_count;
            if (one.first) {
                all->first = one.first;
                all->first_slot = one.first_slot;
            }
        }
    }
    return uses;
}
