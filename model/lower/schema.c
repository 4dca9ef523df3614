/* Holds a node against its operator's row, so that lowering passes over nothing that it says. */
#include "base/sizes.h"
#include "model/lower/lowering.h"

#include <limits.h>
#include <string.h>

#define FIRST_MODERN_OPSET 7

/* What early opsets gave many operators. None of these changes a result here. */
#define EARLY_ATTRIBUTES "broadcast consumed_inputs is_test"

/* One word of a row's `attributes`. */
struct attribute_rule {
    const char *name;
    int name_length;
    long first_opset, end_opset;
};

/* Reads the next word, and moves `words` past it. False at the end. */
static bool next_rule(const char **words, struct attribute_rule *rule)
{
    if (!*words || !**words)
        return false;
    *rule = (struct attribute_rule){*words, (int)strcspn(*words, "<> "), 0, LONG_MAX};
    const char *bound = *words + rule->name_length;
    if (*bound == '<')
        rule->end_opset = strtol(bound + strlen("<"), NULL, 10);
    if (*bound == '>')
        rule->first_opset = strtol(bound + strlen(">="), NULL, 10);
    *words += strcspn(*words, " ");
    *words += strspn(*words, " ");
    return true;
}

static bool find_rule(const char *words, const char *name, size_t length,
                      struct attribute_rule *rule)
{
    while (next_rule(&words, rule))
        if ((size_t)rule->name_length == length && memcmp(rule->name, name, length) == 0)
            return true;
    return false;
}

static bool holds_in(const struct attribute_rule *rule, int opset)
{
    return opset >= rule->first_opset && opset < rule->end_opset;
}

static ebb_status check_name(const struct onnx_op *op, int opset, const char *name, size_t length,
                             ebb_error *error)
{
    struct attribute_rule rule;
    bool is_known = find_rule(op->attributes, name, length, &rule);
    bool is_annotation = length >= 2 && memcmp(name, "__", 2) == 0; /* as ONNX's checker has it */
    if ((is_known && holds_in(&rule, opset)) || is_annotation ||
        (opset < FIRST_MODERN_OPSET && find_rule(EARLY_ATTRIBUTES, name, length, &rule)))
        return EBB_OK;
    ebb_error why = {0};
    if (is_known)
        error_append(&why, " in opset %d", opset);
    bool has_some = false;
    for (const char *words = op->attributes; next_rule(&words, &rule);) {
        if (!holds_in(&rule, opset))
            continue;
        error_append(&why, "%s %.*s", has_some ? "" : ". It has these:", rule.name_length,
                     rule.name);
        has_some = true;
    }
    return fail(error, EBB_INVALID, "%s has no attribute '%.*s'%s%s%s", op->op_type,
                (int)MIN(length, 100), name, why.message, has_some ? "" : ". It has none",
                opset < FIRST_MODERN_OPSET ? ". Export the model with opset 11 or later" : "");
}

ebb_status lower_check_attribute_name(const char *op_type, int opset, const char *name,
                                      size_t length, ebb_error *error)
{
    const struct onnx_op *op = find_onnx_op(op_type);
    return op ? check_name(op, opset, name, length, error) : EBB_OK;
}

/* The first that is there, from `first` on, or NULL. */
static const struct model_tensor *operand_from(struct model_tensor *const *operands, size_t count,
                                               size_t first)
{
    for (size_t i = first; i < count; i++)
        if (operands[i])
            return operands[i];
    return NULL;
}

static ebb_status check_attributes(const struct onnx_op *op, const struct model_node *node,
                                   int opset, ebb_error *error)
{
    const struct model_tensor *optional =
        operand_from(node->inputs, node->input_count, (size_t)op->required_inputs);
    for (size_t i = 0; i < node->attribute_count; i++) {
        const char *name = node->attributes[i].name;
        TRY(check_name(op, opset, name, strlen(name), error));
        struct attribute_rule rule;
        if (!find_rule(op->attributes, name, strlen(name), &rule))
            continue;
        if (model_attribute(node, name) != &node->attributes[i])
            return fail(error, EBB_INVALID, "attribute '%s' is given twice", name);
        if (optional && rule.end_opset != LONG_MAX)
            return fail(error, EBB_INVALID,
                        "it has both the attribute '%s' and the input '%.200s' of a later opset",
                        name, optional->name);
    }
    return EBB_OK;
}

ebb_status schema_check_node(const struct onnx_op *op, const struct model_node *node, int opset,
                             ebb_error *error)
{
    if (opset < op->first_opset)
        return fail(error, EBB_INVALID,
                    "it means something else before opset %d. Export the model with opset 11 or "
                    "later",
                    op->first_opset);
    int inputs = op->required_inputs + op->optional_inputs, outputs = 1 + op->optional_outputs;
    const struct model_tensor *extra = operand_from(node->inputs, node->input_count, inputs);
    if (extra)
        return fail(error, EBB_INVALID, "'%.200s' is an input that is not supported: %s takes %d",
                    extra->name, op->op_type, inputs);
    if ((extra = operand_from(node->outputs, node->output_count, outputs)))
        return fail(error, EBB_INVALID, "'%.200s' is an output that is not supported: %s gives %d",
                    extra->name, op->op_type, outputs);
    return check_attributes(op, node, opset, error);
}
