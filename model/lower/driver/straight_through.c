/*
 * Finds the straight-through estimators of a model. An export keeps no detach() or stop_gradient(),
 * so soft + (hard - soft), which is written with one, would pass `soft` a gradient of exactly zero.
 */
#include "ops/basic/straight_through.h"
#include "model/lower/driver/driver.h"

/* Of the search back from `hard`. */
#define MAX_DEPTH 12
#define MAX_VISITS 256

struct term {
    const struct model_tensor *tensor;
    bool is_subtracted;
};

static const struct model_tensor *operand(const struct model_node *node, size_t index)
{
    const struct model_tensor *tensor = model_node_input(node, index);
    for (int depth = 0; tensor && model_node_is(tensor->producer, "Identity") && depth < MAX_DEPTH;
         depth++)
        tensor = model_node_input(tensor->producer, 0);
    return tensor;
}

static struct term term_of(const struct model_node *node, size_t index, bool is_negated)
{
    return (struct term){operand(node, index),
                         is_negated != (index == 1 && model_node_is(node, "Sub"))};
}

/* Whether a rounding or a choice lies on the way from `soft` to `tensor`. */
static bool is_quantized(const struct model_tensor *tensor, const struct model_tensor *soft,
                         int depth, int *visits)
{
    const struct model_node *node = tensor && tensor != soft ? tensor->producer : NULL;
    if (!node || depth > MAX_DEPTH || ++*visits > MAX_VISITS)
        return false;
    if (model_node_is_among(node, "Round Floor Ceil Sign ArgMin ArgMax"))
        return true;
    size_t data_inputs = model_node_is_among(node, "Reshape Expand Slice") ? 1 : node->input_count;
    for (size_t i = 0; i < data_inputs; i++)
        if (is_quantized(model_node_input(node, i), soft, depth + 1, visits))
            return true;
    return false;
}

/*
 * Terms 0 and 1 are in brackets. A `hard` that has a gradient, from a learned scale or a codebook,
 * must share them with the subtraction: (block(x) + x) - x detaches nothing.
 */
static const struct lowered *soft_among(const struct lowering *lowering, const struct term terms[3])
{
    const struct slot *slots = lowering->tables->slots;
    for (int i = 0; i < 3; i++) {
        struct term hard = terms[i], a = terms[(i + 1) % 3], b = terms[(i + 2) % 3];
        if (!hard.tensor || hard.is_subtracted || !a.tensor || a.tensor != b.tensor ||
            a.is_subtracted == b.is_subtracted)
            continue;
        const struct lowered *soft = &slots[a.tensor->index].tensor;
        const struct value *value = slots[hard.tensor->index].tensor.value;
        if (!value || !soft->value || !soft->value->needs_gradient)
            continue;
        if (!value->needs_gradient ||
            (i < 2 && !terms[2].is_subtracted && is_quantized(hard.tensor, a.tensor, 0, &(int){0})))
            return soft;
    }
    return NULL;
}

struct value *pass_straight_through(struct lowering *lowering, const struct layout *layout,
                                    struct value *result)
{
    for (size_t side = 0; side < 2; side++) {
        struct term bracket = term_of(lowering->node, side, false);
        const struct model_node *inner = bracket.tensor ? bracket.tensor->producer : NULL;
        if (!model_node_is_among(inner, "Add Sub"))
            continue;
        const struct term terms[] = {term_of(inner, 0, bracket.is_subtracted),
                                     term_of(inner, 1, bracket.is_subtracted),
                                     term_of(lowering->node, 1 - side, false)};
        const struct lowered *soft = soft_among(lowering, terms);
        struct value *value = soft ? value_in_layout(lowering, soft, layout) : NULL;
        if (value && shape_equal(&value->shape, &result->shape))
            return make_straight_through(lowering->graph, result, value);
    }
    return result;
}
