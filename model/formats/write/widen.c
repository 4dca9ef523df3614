#include "model/formats/write/widen.h"

#include "base/sizes.h"
#include "model/formats/onnx/fields.h"

/* TypeProto's other cases. Each holds a TypeProto in its first field. */
enum { TYPE_SEQUENCE = 4, TYPE_OPTIONAL = 9, INNER_TYPE = 1 };

#define MAX_TYPE_DEPTH 4

/* ---- Planning ---- */

static bool names_narrow_type(const struct attribute *attribute)
{
    static const char *const names[] = {"to",           "dtype",           "stash_type",
                                        "output_dtype", "output_datatype", "softmax_precision"};
    if (attribute->type != ATTRIBUTE_INT || !attribute->ints || attribute->count == 0 ||
        (attribute->ints[0] != DTYPE_F16 && attribute->ints[0] != DTYPE_BF16))
        return false;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(attribute->name, names[i]) == 0)
            return true;
    return false;
}

static bool needs_widening(const struct model *model)
{
    bool is_trained = false, is_narrow = false;
    FOR_EACH (tensor, &model->tensors) {
        is_trained |= model_tensor_is_trained(*tensor);
        is_narrow |= is_narrow_float((*tensor)->dtype);
    }
    FOR_EACH (node, &model->nodes)
        for (size_t i = 0; i < (*node)->attribute_count; i++)
            is_narrow |= names_narrow_type(&(*node)->attributes[i]);
    /* A downloaded model's nodes compute in float32, whatever its weights are. */
    return (is_trained || model->location) && is_narrow;
}

static void choose_kept(const struct model *model, bool *keeps_type)
{
    FOR_EACH (tensor, &model->inputs)
        keeps_type[(*tensor)->index] = is_narrow_float((*tensor)->dtype);
    FOR_EACH (tensor, &model->outputs)
        keeps_type[(*tensor)->index] = is_narrow_float((*tensor)->dtype);
    FOR_EACH (item, &model->stored) {
        const struct model_tensor *tensor = *item;
        keeps_type[tensor->index] = is_narrow_float(tensor->dtype) && tensor->shape.rank > 1 &&
                                    !is_changed_by_training(tensor) && !tensor->from_node &&
                                    !tensor->body;
    }
}

/* False if memory ran out. */
static bool give_alias(struct model_writer *writer, const struct model_tensor *tensor)
{
    struct widening *widening = writer->widening;
    if (!tensor || !widening->keeps_type[tensor->index] || widening->aliases[tensor->index])
        return true;
    const char *alias = tensor->name;
    while (alias && model_find(writer->model, alias))
        alias = region_format(&writer->region, "%s_float32", alias);
    widening->aliases[tensor->index] = alias;
    return alias != NULL;
}

/* A Cast joins any two types already, so a model that is saved again gains no more of them. */
static bool give_aliases(struct model_writer *writer)
{
    bool is_done = true;
    FOR_EACH (node, &writer->model->nodes) {
        if (strcmp((*node)->op_type, "Cast") == 0)
            continue;
        for (size_t i = 0; i < (*node)->input_count; i++)
            is_done &= give_alias(writer, (*node)->inputs[i]);
        for (size_t i = 0; i < (*node)->output_count; i++)
            is_done &= give_alias(writer, (*node)->outputs[i]);
    }
    FOR_EACH (body, &writer->model->bodies)
        for (size_t i = 0; i < (*body)->output_count; i++)
            is_done &= give_alias(writer, (*body)->outputs[i].tensor);
    return is_done;
}

ebb_status widening_plan(struct model_writer *writer, ebb_error *error)
{
    if (!needs_widening(writer->model))
        return EBB_OK;
    size_t count = writer->model->tensors.count;
    struct widening widening = {region_alloc(&writer->region, count, sizeof *widening.keeps_type),
                                region_alloc(&writer->region, count, sizeof *widening.aliases)};
    writer->widening = region_copy(&writer->region, &widening, sizeof widening);
    if (!writer->widening || !widening.keeps_type || !widening.aliases)
        return fail_memory(error);
    choose_kept(writer->model, widening.keeps_type);
    return give_aliases(writer) ? EBB_OK : fail_memory(error);
}

/* ---- Names and types ---- */

static bool is_widened(const struct model_writer *writer, const struct model_tensor *tensor)
{
    if (!writer->widening)
        return false;
    bool is_listed =
        writer->model->tensors.items[tensor->index] == tensor; /* an attribute's isn't */
    return !is_listed || !writer->widening->keeps_type[tensor->index];
}

const char *widened_name(const struct model_writer *writer, const struct model_tensor *tensor)
{
    const char *alias = writer->widening ? writer->widening->aliases[tensor->index] : NULL;
    return alias ? alias : tensor->name;
}

enum dtype widened_dtype(const struct model_writer *writer, const struct model_tensor *tensor)
{
    bool needs_precision = is_changed_by_training(tensor) && !writer->onnx_marks;
    if (dtype_is_quantized(tensor->dtype) && dtype_is_float(tensor->dtype))
        return writer->keeps_blocks && !needs_precision ? tensor->dtype : DTYPE_F32;
    return is_narrow_float(tensor->dtype) && (needs_precision || is_widened(writer, tensor))
               ? DTYPE_F32
               : tensor->dtype;
}

bool widens_attribute(const struct model_writer *writer, const struct model_node *node,
                      const struct attribute *attribute)
{
    const struct model_tensor *result = node->output_count ? node->outputs[0] : NULL;
    return result && names_narrow_type(attribute) &&
           (is_widened(writer, result) || widened_name(writer, result) != result->name);
}

/* ---- Writing ---- */

static void target_contents(struct emitter *out, const void *dtype)
{
    emit_text(out, ATTRIBUTE_FIELD_NAME, "to");
    emit_integer(out, ATTRIBUTE_FIELD_INT, *(const enum dtype *)dtype);
    emit_integer(out, ATTRIBUTE_FIELD_TYPE, ATTRIBUTE_INT);
}

static void cast_contents(struct emitter *out, const void *item)
{
    const struct model_tensor *tensor = item;
    const char *alias = widened_name(out->context, tensor);
    enum dtype target = tensor->producer ? tensor->dtype : DTYPE_F32;
    emit_text(out, NODE_INPUT, tensor->producer ? alias : tensor->name);
    emit_text(out, NODE_OUTPUT, tensor->producer ? tensor->name : alias);
    emit_text(out, NODE_NAME, alias);
    emit_text(out, NODE_OP_TYPE, "Cast");
    emit_message(out, NODE_ATTRIBUTE, target_contents, &target);
}

void emit_casts(struct emitter *out, bool of_outputs)
{
    const struct model_writer *writer = out->context;
    FOR_EACH (tensor, &writer->model->tensors)
        if (widened_name(writer, *tensor) != (*tensor)->name &&
            ((*tensor)->producer != NULL) == of_outputs)
            emit_message(out, GRAPH_NODE, cast_contents, *tensor);
}

static struct field find_field(struct wire *wire, const struct field *message, uint32_t number)
{
    struct field found = {0};
    for (struct field field = fields_of(message); wire_next(wire, &field);)
        if (field.number == number)
            found = field;
    return found;
}

static struct field find_element_type(struct wire *wire, const struct kept_bytes *fields)
{
    struct field value = {
        .type = PB_WT_STRING, .offset = fields->offset, .end = fields->offset + fields->length};
    struct field type = find_field(wire, &value, VALUE_TYPE);
    for (int depth = 0; depth < MAX_TYPE_DEPTH; depth++) {
        struct field holder = find_field(wire, &type, TYPE_SEQUENCE);
        if (!holder.number)
            holder = find_field(wire, &type, TYPE_OPTIONAL);
        if (holder.number)
            type = find_field(wire, &holder, INNER_TYPE);
    }
    type = find_field(wire, &type, TYPE_TENSOR);
    return find_field(wire, &type, TENSOR_TYPE_ELEMENT);
}

/* The fields are contiguous. Each type's number fits a byte, so no length changes. */
void emit_declaration(struct emitter *out, const struct model_tensor *tensor,
                      const struct kept_bytes *fields)
{
    const struct model_writer *writer = out->context;
    struct field element = {0};
    if (fields && out->file && is_widened(writer, tensor))
        element = find_element_type(&writer->widening->wire, fields);
    if (!fields || (element.value != DTYPE_F16 && element.value != DTYPE_BF16)) {
        emit_kept(out, writer->model, fields);
        return;
    }
    uint8_t first_byte = DTYPE_F32 | (element.end - element.offset > 1 ? 0x80 : 0);
    uint64_t before = element.offset - fields->offset;
    emit_kept(out, writer->model, &(struct kept_bytes){fields->offset, before});
    emit_bytes(out, &first_byte, 1);
    emit_kept(out, writer->model,
              &(struct kept_bytes){element.offset + 1, fields->length - before - 1});
}
