/* The steps of matching and replacing that rules share. */
#include "ops/rules/rule.h"

#include "ops/nn/batch_norm.h"

#include <string.h>

bool rule_fires(struct rewriting *rewriting)
{
    rewriting->has_matched = true;
    return rewriting->is_on;
}

bool is_kept(const struct rewriting *rewriting, const struct value *value)
{
    for (int k = 0; k < rewriting->kept_count; k++)
        if (rewriting->kept[k] == value)
            return true;
    return false;
}

uint32_t reader_count(const struct rewriting *rewriting, const struct value *value)
{
    return value->index < rewriting->value_count ? rewriting->uses[value->index] : 0;
}

struct node *sole_producer(const struct rewriting *rewriting, const struct value *value)
{
    return reader_count(rewriting, value) == 1 ? value->producer : NULL;
}

struct node *open_epilogue(const struct rewriting *rewriting, const struct value *value)
{
    struct node *producer = sole_producer(rewriting, value);
    const struct clamp *clamp = producer ? node_clamp(producer) : NULL;
    if (producer && producer->op == &op_batch_norm &&
        norm_activation(producer).function != FN_CLAMP)
        return NULL;
    return clamp && !clamp_is_active(*clamp) ? producer : NULL;
}

float scalar_of(const struct value *value)
{
    bool is_scalar = value->kind == VALUE_CONSTANT && value->dtype == DTYPE_F32 &&
                     shape_elements(&value->shape) == 1;
    return is_scalar ? *(const float *)value->data : NAN;
}

struct value *argument_of(const struct value *value, enum function function)
{
    return value && is_function(value->producer, function) ? value->producer->inputs[0] : NULL;
}

struct value *beside_scalar(const struct node *node, enum function function, float *number)
{
    for (int side = 0; side < 2 && is_function(node, function); side++)
        if (isfinite(scalar_of(node->inputs[side]))) {
            *number = scalar_of(node->inputs[side]);
            return node->inputs[1 - side];
        }
    return NULL;
}

struct value *scaled_operand(const struct node *node, float *factor)
{
    if (!is_function(node, FN_DIVIDE))
        return beside_scalar(node, FN_MULTIPLY, factor);
    if (!isnormal(scalar_of(node->inputs[1])))
        return NULL;
    *factor = 1 / scalar_of(node->inputs[1]);
    return node->inputs[0];
}

void absorb_producer(struct node *node, const struct node *producer)
{
    struct node absorbed = *producer;
    memcpy(absorbed.outputs, node->outputs, sizeof absorbed.outputs);
    *node = absorbed;
}

void replace_node(struct node *node, const struct value *replacement)
{
    if (replacement->producer)
        absorb_producer(node, replacement->producer);
}
