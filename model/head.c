/* Finds the layer that makes a model's first output, behind whatever activates or rearranges it. */
#include "model/layers.h"
#include "model/targets.h"

#define MAX_STEPS 16   /* back from a node's input to a stored tensor */
#define MAX_VISITS 512 /* in all, since a softmax that is written out has several paths */

#define RESHAPES "Reshape Flatten Squeeze Unsqueeze"
#define MOVES "Identity Cast CastLike Transpose Expand " RESHAPES

/* Nodes that work for any number of classes. Only input 0 of the first kind holds scores. */
#define OF_FIRST_INPUT                                                                             \
    MOVES " Dropout Softmax LogSoftmax Sigmoid HardSigmoid Tanh Softplus Relu Clip Exp Log Neg "   \
          "Reciprocal GlobalAveragePool GlobalMaxPool AveragePool MaxPool ReduceMean ReduceMax "   \
          "ReduceSum ReduceLogSumExp Resize Upsample Gather GatherND"
#define OF_ALL_INPUTS "Add Sub Mul Div Max Min Sum"

struct model_tensor *stored_behind_moves(struct model_tensor *tensor)
{
    bool is_quantized = false;
    for (int step = 0; tensor && step < MAX_STEPS; step++) {
        if (!model_node_is_among(tensor->producer, MOVES " DequantizeLinear"))
            break;
        is_quantized |= model_node_is(tensor->producer, "DequantizeLinear");
        tensor = model_node_input(tensor->producer, 0);
    }
    bool is_stored = tensor && model_tensor_is_stored(tensor);
    return is_stored && (is_quantized || dtype_is_float(tensor->dtype)) ? tensor : NULL;
}

struct search {
    struct head *head;
    int visits;
};

/* For an Einsum like "ntd,dc->ntc", whose classes come last: their axis in input 1. Else -1. */
static int einsum_class_axis(const struct model_node *node)
{
    const struct attribute *equation = model_attribute(node, "equation");
    const char *text = equation ? equation->text : NULL;
    const char *second = text ? strchr(text, ',') : NULL;
    if (!second)
        return -1;
    second += 1 + strspn(second + 1, " ");
    if (node->input_count != 2 || strcspn(second, " -") != 2 || !strstr(second, "->"))
        return -1;
    char last = text[strlen(text) - 1];
    const char *first = strchr(text, last);
    return first == second || first == second + 1 ? (int)(first - second) : -1;
}

static int taken_class_axis(const struct model_node *node)
{
    if (model_node_is(node, "Einsum"))
        return einsum_class_axis(node);
    return model_node_is_among(node, "Gemm MatMul") ? !model_node_integer(node, "transB", 0)
                                                    : model_node_is(node, "ConvTranspose");
}

static bool take_layer(struct search *search, struct model_node *node)
{
    struct head *head = search->head;
    if (head->layer.node)
        return head->layer.node == node;
    if (!layer_is_linear(node, &head->layer) && !layer_is_convolution(node, &head->layer)) {
        head->layer = (struct layer){node, stored_behind_moves(model_node_input(node, 1))};
        head->is_reshaped = true;
    }
    if (stored_behind_moves(model_node_input(node, 2)))
        head->bias = &node->inputs[2];
    head->class_axis = taken_class_axis(node);
    return head->class_axis >= 0 && head->layer.weight &&
           shape_elements(&head->layer.weight->shape) > 0 &&
           model_node_integer(node, "group", 1) == 1;
}

static bool is_moved_layer_output(const struct head *head, const struct model_tensor *tensor)
{
    while (model_node_is_among(tensor->producer, MOVES))
        tensor = tensor->producer->inputs[0];
    return tensor->producer == head->layer.node;
}

static bool leads_to_layer(struct search *search, const struct model_tensor *tensor);

/* Every computed operand leads to the one layer, and a stored one is a number or its bias. */
static bool operands_lead_to_layer(struct search *search, struct model_node *node)
{
    struct head *head = search->head;
    const struct model_tensor *scores = NULL;
    for (size_t i = 0; i < node->input_count; i++) {
        if (stored_behind_moves(node->inputs[i]))
            continue;
        if (!leads_to_layer(search, node->inputs[i]))
            return false;
        scores = node->inputs[i];
    }
    for (size_t i = 0; scores && i < node->input_count; i++) {
        const struct model_tensor *stored = stored_behind_moves(node->inputs[i]);
        if (!stored || head->bias == &node->inputs[i])
            continue;
        if (!head->bias && model_node_is(node, "Add") && is_moved_layer_output(head, scores))
            head->bias = &node->inputs[i];
        else if (shape_elements(&stored->shape) != 1)
            return false;
    }
    return scores != NULL;
}

static bool leads_to_layer(struct search *search, const struct model_tensor *tensor)
{
    struct model_node *node = tensor ? tensor->producer : NULL;
    if (!node || ++search->visits > MAX_VISITS)
        return false;
    if (model_node_is_among(node, "Gemm MatMul Einsum Conv ConvTranspose"))
        return take_layer(search, node);
    if (model_node_is_among(node, OF_ALL_INPUTS))
        return operands_lead_to_layer(search, node);
    return model_node_is_among(node, OF_FIRST_INPUT) &&
           leads_to_layer(search, model_node_input(node, 0));
}

/* Version 1 looked behind one bias and these nodes alone. */
#define PLAIN_ENDINGS                                                                              \
    "Identity Cast Transpose Dropout Softmax LogSoftmax Sigmoid Relu GlobalAveragePool "           \
    "AveragePool ReduceMean Resize Gather GatherND " RESHAPES

static bool find_plain_head(const struct model_tensor *tensor, struct head *head)
{
    for (int step = 0; tensor && tensor->producer && step < MAX_STEPS; step++) {
        struct model_node *node = tensor->producer;
        struct model_tensor **bias = head->bias;
        if (model_node_is_among(node, "Gemm MatMul Conv ConvTranspose")) {
            bool is_found = take_layer(&(struct search){head}, node) && !head->is_reshaped;
            head->bias = bias ? bias : head->bias;
            return is_found;
        }
        bool may_add_bias = !bias && model_node_is(node, "Add") && node->input_count == 2;
        for (size_t i = 0; may_add_bias && !head->bias && i < 2; i++)
            if (stored_behind_moves(node->inputs[i]))
                head->bias = &node->inputs[i];
        if (head->bias == bias && !model_node_is_among(node, PLAIN_ENDINGS))
            return false;
        tensor = model_node_input(node, head->bias != bias && head->bias == node->inputs);
    }
    return false;
}

bool find_head(const struct model *model, struct head *head)
{
    *head = (struct head){0};
    const struct model_tensor *output = model_main_output(model);
    return model->is_of_version_1 ? find_plain_head(output, head)
                                  : leads_to_layer(&(struct search){head}, output);
}
