/*
 * Inlines model-local functions. A call is read after the graph that holds it, as a subgraph is, so
 * a function's own tensors are the ones that are renamed. The model keeps no trace of the call.
 */
#include "model/formats/onnx/reader.h"

#include "base/sizes.h"

#include <stdio.h>

/* Softmax, Squeeze and many others changed their meaning with it. */
#define TURNING_OPSET 13

static uint64_t add_to_key(struct wire *wire, const struct field *message, uint32_t number,
                           uint64_t key)
{
    struct field found = {0};
    for (struct field field = fields_of(message); wire_next(wire, &field);)
        if (field.number == number)
            found = field;
    return fingerprint_text(found.number ? wire_text(wire, &found) : "", key);
}

uint64_t function_key(struct wire *wire, const struct field *message, bool is_call)
{
    uint64_t key = add_to_key(wire, message, is_call ? NODE_DOMAIN : FUNCTION_DOMAIN, 0);
    key = add_to_key(wire, message, is_call ? NODE_OP_TYPE : FUNCTION_NAME, key);
    return add_to_key(wire, message, is_call ? NODE_OVERLOAD : FUNCTION_OVERLOAD, key);
}

void reader_list_function(struct reader *reader, const struct field *function)
{
    uint64_t key = function_key(&reader->wire, function, false);
    if (table_get(&reader->function_by_key, key, NULL))
        wire_fail(&reader->wire, "the function at byte %llu is defined twice",
                  (unsigned long long)function->start);
    if (reader->functions.count == MAX_FUNCTIONS)
        wire_fail(&reader->wire, "it has more than the limit of %d functions", MAX_FUNCTIONS);
    wire_has_memory(&reader->wire,
                    table_put(&reader->function_by_key, key, reader->functions.count) &&
                        vector_push(&reader->functions, *function));
}

static const char *name_of(struct reader *reader, const struct field *function)
{
    struct field name = reader_find(reader, function, FUNCTION_NAME);
    return name.number ? wire_text(&reader->wire, &name) : "";
}

static void count_inlined(struct reader *reader, const struct field *field)
{
    reader->inlined_bytes += field->end - field->start;
    if (reader->inlined_bytes > MAX_INLINED_BYTES || reader->calls.count > MAX_CALLS)
        wire_fail(&reader->wire, "its functions, once inlined, pass the limit of %d calls or of %s",
                  MAX_CALLS, format_bytes(MAX_INLINED_BYTES).text);
}

/* ---- Calls ---- */

static void check_nesting(struct reader *reader, const struct field *function)
{
    int depth = 0;
    for (const struct function_call *call = reader->call; call; call = call->caller) {
        if (call->function->start == function->start)
            wire_fail(&reader->wire, "the function '%s' calls itself", name_of(reader, function));
        if (++depth == MAX_CALL_DEPTH)
            wire_fail(&reader->wire, "its functions are nested past the limit of %d",
                      MAX_CALL_DEPTH);
    }
}

bool reader_defer_call(struct reader *reader, const struct field *node)
{
    if (reader->functions.count == 0)
        return false;
    uint64_t index;
    if (!table_get(&reader->function_by_key, function_key(&reader->wire, node, true), &index))
        return false;
    struct function_call call = {(uint32_t)reader->calls.count + 1, &reader->functions.items[index],
                                 *node, reader->call, reader->body};
    check_nesting(reader, call.function);
    struct function_call *copy = region_copy(&reader->scratch, &call, sizeof call);
    wire_has_memory(&reader->wire, copy && vector_push(&reader->calls, copy));
    count_inlined(reader, call.function);
    /* The operands get their tensors now, so that no function's own tensor takes such a name. */
    for (struct field field = fields_of(node); wire_next(&reader->wire, &field);)
        if (field.number == NODE_INPUT || field.number == NODE_OUTPUT)
            reader_tensor(reader, &field);
    return true;
}

static bool next_numbered(struct reader *reader, struct field *field, uint32_t number)
{
    while (wire_next(&reader->wire, field))
        if (field->number == number)
            return true;
    return false;
}

/* An input that the call leaves out is absent inside, and such an output is the function's own. */
static void bind_operands(struct reader *reader, const struct function_call *call, bool are_inputs)
{
    uint32_t number = are_inputs ? NODE_INPUT : NODE_OUTPUT;
    struct field actual = fields_of(&call->node), formal = fields_of(call->function);
    while (next_numbered(reader, &formal, are_inputs ? FUNCTION_INPUT : FUNCTION_OUTPUT)) {
        reader->call = call->caller;
        struct model_tensor *tensor =
            next_numbered(reader, &actual, number) ? reader_tensor(reader, &actual) : NULL;
        reader->call = call;
        if ((tensor || are_inputs) && !reader_bind_local(reader, &formal, tensor))
            wire_fail(&reader->wire,
                      "the function '%s' gives two of its inputs and outputs one name",
                      name_of(reader, call->function));
    }
    if (next_numbered(reader, &actual, number))
        wire_fail(&reader->wire, "a call has more %s than the function '%s'",
                  are_inputs ? "inputs" : "outputs", name_of(reader, call->function));
}

static void check_opset(struct reader *reader, const struct field *function)
{
    int own = reader->model->opset;
    for (struct field field = fields_of(function); next_numbered(reader, &field, FUNCTION_OPSET);) {
        int opset = reader_opset(reader, &field);
        if (opset && (!own || (opset < TURNING_OPSET) != (own < TURNING_OPSET)))
            wire_fail(&reader->wire,
                      "the function '%s' is of operator set %d, which does not go with the "
                      "model's, %d",
                      name_of(reader, function), opset, own);
    }
}

void read_call_of_function(struct reader *reader, const struct function_call *call)
{
    const struct field *function = call->function;
    reader->body = call->body;
    check_opset(reader, function);
    bind_operands(reader, call, true);
    bind_operands(reader, call, false);
    reader->call = call;
    for (struct field node = fields_of(function); next_numbered(reader, &node, FUNCTION_NODE);)
        for (struct field part = fields_of(&node); next_numbered(reader, &part, NODE_OUTPUT);)
            reader_declare_local(reader, &part);
    for (struct field node = fields_of(function); next_numbered(reader, &node, FUNCTION_NODE);)
        read_node(reader, &node);
}

/* ---- Attributes ---- */

static bool find_attribute(struct reader *reader, const struct field *message, uint32_t number,
                           uint64_t name_key, struct field *found)
{
    count_inlined(reader, message);
    for (*found = fields_of(message); next_numbered(reader, found, number);)
        if (add_to_key(&reader->wire, found, ATTRIBUTE_FIELD_NAME, 0) == name_key)
            return true;
    return false;
}

bool reader_follow_reference(struct reader *reader, struct field *attribute)
{
    const struct function_call *call = reader->call;
    struct field reference =
        call ? reader_find(reader, attribute, ATTRIBUTE_FIELD_REFERENCE) : (struct field){0};
    if (reference.end == reference.offset)
        return true;
    uint64_t key = fingerprint_text(wire_text(&reader->wire, &reference), 0);
    reader->call = call->caller;
    if (find_attribute(reader, &call->node, NODE_ATTRIBUTE, key, attribute) &&
        reader_follow_reference(reader, attribute))
        return true;
    reader->call = call;
    return find_attribute(reader, call->function, FUNCTION_DEFAULT, key, attribute);
}
