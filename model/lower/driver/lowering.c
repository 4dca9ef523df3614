/* A lowering's view of its node: inputs, outputs and attributes. */
#include "model/lower/driver/driver.h"

#include <inttypes.h>

void *lowering_scratch(struct lowering *lowering, size_t count, size_t item_bytes)
{
    void *memory = region_alloc(&lowering->tables->scratch, count + 1, item_bytes);
    if (!memory)
        graph_fail(lowering->graph, EBB_NO_MEMORY, "out of memory");
    return memory;
}

/* ---- Inputs ---- */

struct lowered input_as_held(struct lowering *lowering, size_t index)
{
    const struct model_tensor *input = model_node_input(lowering->node, index);
    return input ? slot_computed(lowering, input) : (struct lowered){0};
}

static struct value *value_in(struct lowering *lowering, const struct model_tensor *tensor,
                              struct layout (*layout_of_rank)(int))
{
    if (!tensor)
        return NULL;
    struct lowered held = slot_computed(lowering, tensor);
    struct layout layout = layout_of_rank(held.value->shape.rank);
    return value_in_layout(lowering, &held, &layout);
}

struct value *input_plain(struct lowering *lowering, size_t index)
{
    return value_in(lowering, model_node_input(lowering->node, index), layout_plain);
}

struct value *input_channels_last(struct lowering *lowering, size_t index)
{
    return value_in(lowering, model_node_input(lowering->node, index), layout_channels_last);
}

struct value *stored_tensor_value(struct lowering *lowering, const struct model_tensor *tensor)
{
    return value_in(lowering, tensor, layout_plain);
}

struct shape input_shape(struct lowering *lowering, size_t index)
{
    const struct model_tensor *input = model_node_input(lowering->node, index);
    const struct lowered *held = input ? slot_tensor(lowering, input) : NULL;
    return held ? lowered_shape(held) : (struct shape){0};
}

static const void *input_constant(struct lowering *lowering, size_t index, enum dtype dtype,
                                  size_t *count)
{
    const struct value *value = input_plain(lowering, index);
    if (value && (value->kind != VALUE_CONSTANT || value->dtype != dtype))
        graph_fail(lowering->graph, EBB_INVALID,
                   "input '%s' must be a small tensor of %s that is known before running: one that "
                   "depends on constants and shapes alone",
                   lowering->node->inputs[index]->name, dtype == DTYPE_I64 ? "integers" : "floats");
    bool is_known = value && !graph_failed(lowering->graph);
    if (count)
        *count = is_known ? (size_t)shape_elements(&value->shape) : 0;
    return is_known ? value->data : NULL;
}

const int64_t *input_constant_ints(struct lowering *lowering, size_t index, size_t *count)
{
    return input_constant(lowering, index, DTYPE_I64, count);
}

const float *input_constant_floats(struct lowering *lowering, size_t index, size_t *count)
{
    return input_constant(lowering, index, DTYPE_F32, count);
}

struct sequence input_sequence(struct lowering *lowering, size_t index)
{
    const struct model_tensor *input = lowering->node->inputs[index];
    struct sequence sequence = lowering->tables->slots[input->index].sequence;
    if (!sequence.items)
        graph_fail(lowering->graph, EBB_INVALID, "input '%s' must be a sequence", input->name);
    return sequence;
}

struct sequence sequence_empty(struct lowering *lowering)
{
    return (struct sequence){lowering_scratch(lowering, 0, sizeof(struct lowered))};
}

void sequence_append(struct lowering *lowering, struct sequence *sequence,
                     const struct lowered *item)
{
    /* The place after the last may have been taken by another sequence that shares the items. */
    if (sequence->count >= sequence->capacity || sequence->items[sequence->count].value) {
        size_t capacity = 2 * sequence->count + 1;
        struct lowered *items = lowering_scratch(lowering, capacity, sizeof *items);
        if (!items)
            return;
        for (size_t i = 0; i < sequence->count; i++)
            items[i] = sequence->items[i];
        *sequence = (struct sequence){items, sequence->count, capacity};
    }
    sequence->items[sequence->count++] = *item;
}

/* ---- Outputs ---- */

bool output_is_named(const struct lowering *lowering, size_t index)
{
    return index < lowering->node->output_count && lowering->node->outputs[index];
}

bool output_is_needed(const struct lowering *lowering, size_t index)
{
    return output_is_named(lowering, index) &&
           lowering->tables->listing.is_needed[lowering->node->outputs[index]->index];
}

void output_as_held(struct lowering *lowering, size_t index, const struct lowered *tensor)
{
    if (output_is_named(lowering, index))
        lowering->tables->slots[lowering->node->outputs[index]->index].tensor = *tensor;
}

void output_in_layout(struct lowering *lowering, size_t index, const struct layout *layout,
                      struct value *value)
{
    struct lowered tensor = lowered_from_layout(layout, value);
    output_as_held(lowering, index, &tensor);
}

void output_plain(struct lowering *lowering, size_t index, struct value *value)
{
    struct layout layout = layout_plain(value->shape.rank);
    output_in_layout(lowering, index, &layout, value);
}

void output_channels_last(struct lowering *lowering, size_t index, struct value *value)
{
    struct layout layout = layout_channels_last(value->shape.rank);
    output_in_layout(lowering, index, &layout, value);
}

void output_sequence(struct lowering *lowering, size_t index, struct sequence sequence)
{
    if (output_is_named(lowering, index))
        lowering->tables->slots[lowering->node->outputs[index]->index].sequence = sequence;
}

/* ---- Attributes ---- */

static const struct attribute *typed_attribute(struct lowering *lowering, const char *name,
                                               enum attribute_type type, const char *type_name)
{
    const struct attribute *attribute = model_attribute(lowering->node, name);
    if (!attribute || attribute->type == type)
        return attribute;
    graph_fail(lowering->graph, EBB_INVALID, "attribute '%s' must be %s", name, type_name);
    return NULL;
}

int64_t attribute_int(struct lowering *lowering, const char *name, int64_t absent)
{
    const struct attribute *found = typed_attribute(lowering, name, ATTRIBUTE_INT, "an integer");
    return found ? found->ints[0] : absent;
}

float attribute_float(struct lowering *lowering, const char *name, float absent)
{
    const struct attribute *found = typed_attribute(lowering, name, ATTRIBUTE_FLOAT, "a float");
    return found ? found->floats[0] : absent;
}

const char *attribute_text(struct lowering *lowering, const char *name, const char *absent)
{
    const struct attribute *found = typed_attribute(lowering, name, ATTRIBUTE_STRING, "a string");
    return found ? found->text : absent;
}

const int64_t *attribute_ints(struct lowering *lowering, const char *name, size_t *count)
{
    const struct attribute *found =
        typed_attribute(lowering, name, ATTRIBUTE_INTS, "a list of integers");
    *count = found ? found->count : 0;
    return found ? found->ints : NULL;
}

struct value *attribute_tensor(struct lowering *lowering, const char *name)
{
    const struct attribute *found = typed_attribute(lowering, name, ATTRIBUTE_TENSOR, "a tensor");
    if (found && found->tensor->payload.kind != PAYLOAD_MEMORY)
        return graph_fail(lowering->graph, EBB_INVALID, "attribute '%s' is too large", name);
    return found ? constant_from_payload(lowering->graph, found->tensor) : NULL;
}

const int64_t *input_or_attribute_ints(struct lowering *lowering, size_t index, const char *name,
                                       size_t *count)
{
    return model_node_input(lowering->node, index) ? input_constant_ints(lowering, index, count)
                                                   : attribute_ints(lowering, name, count);
}

int resolve_axis(struct lowering *lowering, int64_t axis, int rank)
{
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    graph_fail(lowering->graph, EBB_INVALID, "axis %" PRId64 " is out of range for %d axes", axis,
               rank);
    return 0;
}

unsigned resolve_axes(struct lowering *lowering, const int64_t *axes, size_t count, int rank)
{
    unsigned set = 0;
    for (size_t i = 0; i < count; i++) {
        int axis = resolve_axis(lowering, axes[i], rank);
        if (set >> axis & 1)
            graph_fail(lowering->graph, EBB_INVALID, "axis %d is named twice", axis);
        set |= 1u << axis;
    }
    return set;
}
