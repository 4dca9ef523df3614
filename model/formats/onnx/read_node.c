/* Reads a node and its attributes. A Constant node becomes a stored tensor. */
#include "model/formats/onnx/reader.h"

#include "base/sizes.h"

#include <stdio.h>
#include <string.h>

#define MAX_ATTRIBUTE_VALUES 65536

static void *allocate(struct reader *reader, size_t count, size_t item_bytes)
{
    void *items = region_alloc(&reader->model->region, count, item_bytes);
    return wire_has_memory(&reader->wire, items) ? items : NULL;
}

/* Stores as many as there is room for, and returns how many there are. */
static size_t gather_numbers(struct reader *reader, const struct field *message, uint32_t number,
                             void *values, size_t room)
{
    size_t count = 0;
    for (struct field field = fields_of(message); wire_next(&reader->wire, &field);) {
        if (field.number != number)
            continue;
        if (number == ATTRIBUTE_FIELD_INT || number == ATTRIBUTE_FIELD_INTS) {
            reader_integers(reader, &field, values, room, &count);
            continue;
        }
        size_t more = (field.end - field.offset) / sizeof(float);
        if (count + more <= room && values)
            wire_bytes(&reader->wire, field.offset, (float *)values + count, more * sizeof(float));
        count += more;
    }
    return count;
}

/* A single number that the file leaves out is 0. A list past the limit stays unread. */
static void read_numbers(struct reader *reader, const struct field *message, uint32_t number,
                         struct attribute *attribute)
{
    bool is_single = attribute->type == ATTRIBUTE_INT || attribute->type == ATTRIBUTE_FLOAT;
    size_t count = is_single ? 1 : gather_numbers(reader, message, number, NULL, 0);
    if (count > MAX_ATTRIBUTE_VALUES) {
        attribute->type = ATTRIBUTE_OTHER;
        return;
    }
    void *values = allocate(reader, count, sizeof(int64_t));
    gather_numbers(reader, message, number, values, count);
    attribute->count = count;
    if (attribute->type == ATTRIBUTE_INT || attribute->type == ATTRIBUTE_INTS)
        attribute->ints = values;
    else
        attribute->floats = values;
}

/* The tensor belongs to the attribute alone: the model does not list it. */
static void read_attribute_tensor(struct reader *reader, const struct field *message,
                                  const char *owner, struct attribute *attribute)
{
    struct field field = reader_find(reader, message, ATTRIBUTE_FIELD_TENSOR);
    struct tensor_record record;
    if (!read_tensor(reader, &field, owner, &record))
        return;
    attribute->tensor = allocate(reader, 1, sizeof *attribute->tensor);
    if (attribute->tensor)
        *attribute->tensor = (struct model_tensor){.name = owner,
                                                   .role = ROLE_CONSTANT,
                                                   .dtype = record.dtype,
                                                   .shape = record.shape,
                                                   .payload = record.payload};
}

/* A list of short strings, such as activations, with commas. NULL if there is none, or too much. */
static const char *read_words(struct reader *reader, const struct field *message)
{
    char words[256] = "";
    size_t length = 0;
    for (struct field field = fields_of(message); wire_next(&reader->wire, &field);) {
        if (field.number != ATTRIBUTE_FIELD_STRINGS)
            continue;
        if (length + (field.end - field.offset) + 2 > sizeof words)
            return NULL;
        length += (size_t)snprintf(words + length, sizeof words - length, "%s%s", length ? "," : "",
                                   wire_text(&reader->wire, &field));
    }
    const char *copy = length ? region_string(&reader->model->region, words) : NULL;
    return length && wire_has_memory(&reader->wire, copy) ? copy : NULL;
}

static void read_attribute_value(struct reader *reader, const struct field *message,
                                 const char *owner, struct attribute *attribute)
{
    static const uint32_t number_fields[] = {[ATTRIBUTE_FLOAT] = ATTRIBUTE_FIELD_FLOAT,
                                             [ATTRIBUTE_INT] = ATTRIBUTE_FIELD_INT,
                                             [ATTRIBUTE_FLOATS] = ATTRIBUTE_FIELD_FLOATS,
                                             [ATTRIBUTE_INTS] = ATTRIBUTE_FIELD_INTS};
    struct field text = reader_find(reader, message, ATTRIBUTE_FIELD_STRING);
    uint64_t type = reader_find(reader, message, ATTRIBUTE_FIELD_TYPE).value;
    if (type < COUNT_OF(number_fields) && number_fields[type]) {
        attribute->type = (enum attribute_type)type;
        read_numbers(reader, message, number_fields[type], attribute);
    } else if (type == ATTRIBUTE_STRING && text.end - text.offset <= MAX_NAME_BYTES) {
        attribute->type = ATTRIBUTE_STRING;
        attribute->text = text.number ? reader_copy_text(reader, &text) : "";
    } else if (type == ATTRIBUTE_TENSOR) {
        attribute->type = ATTRIBUTE_TENSOR;
        read_attribute_tensor(reader, message, owner, attribute);
    } else if (type == ATTRIBUTE_GRAPH) {
        struct field graph = reader_find(reader, message, ATTRIBUTE_FIELD_GRAPH);
        attribute->type = ATTRIBUTE_GRAPH;
        reader_defer_body(reader, &graph, attribute);
    } else {
        attribute->text = read_words(reader, message);
    }
    if (attribute->type == ATTRIBUTE_OTHER)
        reader_keep(reader, message, &attribute->kept);
}

/* One that refers to an attribute which its function was not given is left out. */
static void read_attribute(struct reader *reader, struct field message, struct model_node *node)
{
    const struct function_call *call = reader->call;
    struct field name = reader_find(reader, &message, ATTRIBUTE_FIELD_NAME);
    if (reader_follow_reference(reader, &message)) {
        struct attribute *attribute = &node->attributes[node->attribute_count++];
        attribute->name = name.number ? reader_copy_text(reader, &name) : "";
        read_attribute_value(reader, &message, node->name, attribute);
        /* The writer copies such a one whole, with its name and its field's number. */
        struct field source = reader_find(reader, &message, ATTRIBUTE_FIELD_NAME);
        if (attribute->kept && source.start != name.start &&
            (message.number != NODE_ATTRIBUTE ||
             strcmp(wire_text(&reader->wire, &source), attribute->name) != 0))
            wire_fail(&reader->wire,
                      "a function passes on '%s' under another name or as a default, which is "
                      "supported for numbers, a string, a tensor and a graph",
                      attribute->name);
    }
    reader->call = call;
}

/* Nodes of one type share one copy of its name. */
static const char *read_op_type(struct reader *reader, const struct field *message)
{
    struct model *model = reader->model;
    struct wire *wire = &reader->wire;
    struct field type = reader_find(reader, message, NODE_OP_TYPE);
    struct field domain = reader_find(reader, message, NODE_DOMAIN);
    if (type.end == type.offset)
        wire_fail(wire, "the node at byte %llu names no operator",
                  (unsigned long long)message->start);
    if (domain.end > domain.offset && strcmp(wire_text(wire, &domain), "ai.onnx") != 0) {
        const char *prefix = reader_copy_text(reader, &domain);
        const char *full = region_format(&model->region, "%s.%s", prefix, wire_text(wire, &type));
        return wire_has_memory(wire, full) ? full : "";
    }
    const char *text = wire_text(wire, &type);
    uint64_t key = fingerprint_text(text, 0), index;
    if (strcmp(text, "Constant") == 0)
        return "Constant";
    if (table_get(&reader->op_types, key, &index))
        return model->nodes.items[index]->op_type;
    wire_has_memory(wire, table_put(&reader->op_types, key, model->nodes.count));
    return reader_copy_text(reader, &type);
}

static bool allocate_operands(struct reader *reader, const struct field *message,
                              struct model_node *node)
{
    size_t inputs = 0, outputs = 0, attributes = 0;
    for (struct field field = fields_of(message); wire_next(&reader->wire, &field);) {
        inputs += field.number == NODE_INPUT;
        outputs += field.number == NODE_OUTPUT;
        attributes += field.number == NODE_ATTRIBUTE;
    }
    if (MAX(MAX(inputs, outputs), attributes) > MAX_NODE_OPERANDS) {
        wire_fail(&reader->wire,
                  "a %s node has more than the limit of %d inputs, outputs or attributes",
                  node->op_type, MAX_NODE_OPERANDS);
        return false;
    }
    node->inputs = allocate(reader, inputs + outputs, sizeof *node->inputs);
    node->outputs = node->inputs ? node->inputs + inputs : NULL;
    node->attributes = allocate(reader, attributes, sizeof *node->attributes);
    return node->outputs && node->attributes;
}

static void read_operands(struct reader *reader, const struct field *message,
                          struct model_node *node)
{
    for (struct field field = fields_of(message); wire_next(&reader->wire, &field);) {
        if (field.number == NODE_INPUT)
            node->inputs[node->input_count++] = reader_tensor(reader, &field);
        if (field.number == NODE_OUTPUT)
            node->outputs[node->output_count++] = reader_tensor(reader, &field);
    }
    bool has_output = node->output_count && node->outputs[0];
    node->name = has_output ? node->outputs[0]->name : node->op_type;
    for (struct field field = fields_of(message); wire_next(&reader->wire, &field);)
        if (field.number == NODE_ATTRIBUTE)
            read_attribute(reader, field, node);
}

/* Notes the fields that the writer will copy: the name, the operator and the metadata. */
static void read_description(struct reader *reader, const struct field *message,
                             struct model_node *node)
{
    for (struct field field = fields_of(message); wire_next(&reader->wire, &field);) {
        /* A function's node stands for many, so neither its name nor its origin is this one's. */
        if (reader->call && (field.number == NODE_NAME || field.number == NODE_METADATA))
            continue;
        if (field.number == NODE_NAME && field.end > field.offset) {
            const char *name = reader_copy_text(reader, &field);
            node->name = *name ? name : node->name;
        }
        if (field.number == NODE_METADATA)
            read_node_metadata(reader, &field, node);
        if (field.number != NODE_INPUT && field.number != NODE_OUTPUT &&
            field.number != NODE_ATTRIBUTE)
            reader_keep(reader, &field, &node->kept);
    }
    if (!node->module && !reader->call)
        read_module_from_name(reader, node);
}

/* False for a Constant that holds no dense numbers: it stays a node, and an unsupported one. */
static bool store_constant(struct reader *reader, const struct model_node *node)
{
    if (node->attribute_count != 1 || node->output_count != 1 || !node->outputs[0])
        return false;
    const struct attribute *value = node->attributes;
    static const char *const names[] = {[ATTRIBUTE_FLOAT] = "value_float",
                                        [ATTRIBUTE_INT] = "value_int",
                                        [ATTRIBUTE_TENSOR] = "value",
                                        [ATTRIBUTE_FLOATS] = "value_floats",
                                        [ATTRIBUTE_INTS] = "value_ints"};
    if (!names[value->type] || strcmp(value->name, names[value->type]) != 0)
        return false;
    struct tensor_record record = {
        .dtype = value->ints ? DTYPE_I64 : DTYPE_F32,
        .payload = {PAYLOAD_MEMORY, value->ints ? (const void *)value->ints : value->floats}};
    if (value->type == ATTRIBUTE_INTS || value->type == ATTRIBUTE_FLOATS)
        record.shape = SHAPE((int64_t)value->count);
    if (value->tensor)
        record = (struct tensor_record){value->tensor->dtype, value->tensor->shape,
                                        value->tensor->payload};
    else if (!record.payload.bytes)
        return false;
    struct model_tensor *constant = node->outputs[0];
    constant->from_node = true;
    if (reader_claim(reader, constant))
        wire_has_memory(&reader->wire, model_store(reader->model, constant, ROLE_CONSTANT,
                                                   record.dtype, &record.shape, record.payload));
    return true;
}

void read_node(struct reader *reader, const struct field *message)
{
    struct model *model = reader->model;
    if (reader_defer_call(reader, message))
        return;
    if (model->nodes.count == MAX_MODEL_NODES)
        wire_fail(&reader->wire, "it has more than the limit of %d nodes", MAX_MODEL_NODES);
    struct model_node read = {.op_type = read_op_type(reader, message), .body = reader->body};
    if (!allocate_operands(reader, message, &read))
        return;
    read_operands(reader, message, &read);
    if (!wire_is_good(&reader->wire) ||
        (model_node_is(&read, "Constant") && store_constant(reader, &read)))
        return;
    read_description(reader, message, &read);
    struct model_node *node = region_copy(&model->region, &read, sizeof read);
    if (!wire_has_memory(&reader->wire, node && vector_push(&model->nodes, node)))
        return;
    for (size_t i = 0; i < read.output_count; i++)
        if (read.outputs[i] && reader_claim(reader, read.outputs[i]))
            read.outputs[i]->producer = node;
}
