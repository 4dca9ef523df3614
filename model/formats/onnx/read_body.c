/*
 * Reads the subgraphs of If, Loop and Scan into the model's one list of nodes and tensors. A body
 * is read after the graph around it, so where both define a name, the body's tensor is the one that
 * is renamed.
 */
#include "model/formats/onnx/reader.h"

#include <stdio.h>

#define ABSENT_TENSOR UINT64_MAX

/* A function sees none of its caller's names. */
static uint64_t scoped_key(const struct reader *reader, const struct model_body *body,
                           const char *name)
{
    uint64_t call = reader->call ? reader->call->number : 0;
    return fingerprint_text(name, fingerprint(&call, sizeof call, body ? body->index + 1 : 0));
}

bool reader_find_local(struct reader *reader, const char *name, struct model_tensor **tensor)
{
    uint64_t index;
    const struct model_body *body = reader->body;
    for (; !table_get(&reader->local_names, scoped_key(reader, body, name), &index);
         body = body->parent)
        if (!body)
            return false;
    *tensor = index == ABSENT_TENSOR ? NULL : reader->model->tensors.items[index];
    return true;
}

bool reader_bind_local(struct reader *reader, const struct field *name,
                       const struct model_tensor *tensor)
{
    uint64_t key = scoped_key(reader, reader->body, wire_text(&reader->wire, name));
    if (table_get(&reader->local_names, key, NULL))
        return false;
    wire_has_memory(&reader->wire,
                    table_put(&reader->local_names, key, tensor ? tensor->index : ABSENT_TENSOR));
    return true;
}

void reader_defer_body(struct reader *reader, const struct field *graph,
                       struct attribute *attribute)
{
    ebb_error error;
    if (model_new_body(reader->model, reader->body, &attribute->body, &error) != EBB_OK)
        wire_fail(&reader->wire, "%s", error.message);
    else
        wire_has_memory(&reader->wire, vector_push(&reader->body_sources,
                                                   ((struct body_source){*graph, reader->call})));
}

void reader_declare_local(struct reader *reader, const struct field *name)
{
    struct model *model = reader->model;
    const char *text = name->number ? wire_text(&reader->wire, name) : "";
    uint64_t key = scoped_key(reader, reader->body, text);
    if (!*text || table_get(&reader->local_names, key, NULL))
        return;
    char unique[MAX_NAME_BYTES + 24];
    snprintf(unique, sizeof unique, "%s", text);
    for (size_t number = model->tensors.count; model_find(model, unique); number++)
        snprintf(unique, sizeof unique, "%s_%zu", text, number);
    struct model_tensor *tensor = model_tensor_named(model, unique);
    wire_has_memory(&reader->wire, tensor && table_put(&reader->local_names, key, tensor->index));
    if (tensor)
        tensor->body = reader->body;
    if (model->tensors.count > MAX_MODEL_TENSORS)
        wire_fail(&reader->wire, "it has more than the limit of %d tensors", MAX_MODEL_TENSORS);
}

/* Gives every name that the body defines a tensor, and counts its inputs and outputs. */
static void declare_locals(struct reader *reader, const struct field *graph, size_t *inputs,
                           size_t *outputs)
{
    for (struct field field = fields_of(graph); wire_next(&reader->wire, &field);) {
        *inputs += field.number == GRAPH_INPUT;
        *outputs += field.number == GRAPH_OUTPUT;
        if (field.number == GRAPH_INPUT || field.number == GRAPH_INITIALIZER) {
            struct field name =
                reader_find(reader, &field, field.number == GRAPH_INPUT ? VALUE_NAME : TENSOR_NAME);
            reader_declare_local(reader, &name);
        }
        if (field.number != GRAPH_NODE)
            continue;
        for (struct field part = fields_of(&field); wire_next(&reader->wire, &part);)
            if (part.number == NODE_OUTPUT)
                reader_declare_local(reader, &part);
    }
}

static void read_body_value(struct reader *reader, const struct field *value)
{
    struct model_body *body = reader->body;
    struct field name = reader_find(reader, value, VALUE_NAME);
    struct field type = reader_find(reader, value, VALUE_TYPE);
    struct model_tensor *tensor = reader_tensor(reader, &name);
    if (!tensor) {
        wire_fail(&reader->wire, "an input or output of a subgraph has no name");
        return;
    }
    bool is_input = value->number == GRAPH_INPUT;
    if (is_input && model_tensor_is_stored(tensor))
        return;
    struct body_value *entry =
        is_input ? &body->inputs[body->input_count++] : &body->outputs[body->output_count++];
    entry->tensor = tensor;
    if (type.number)
        reader_keep(reader, &type, &entry->type);
    if (is_input && reader_claim(reader, tensor))
        tensor->is_body_input = true;
    if (tensor->body == body && !model_tensor_is_stored(tensor))
        reader_type(reader, value, tensor);
}

static void read_body(struct reader *reader, struct model_body *body, struct field graph)
{
    struct region *region = &reader->model->region;
    size_t inputs = 0, outputs = 0;
    reader->body = body;
    declare_locals(reader, &graph, &inputs, &outputs);
    if (inputs > MAX_NODE_OPERANDS || outputs > MAX_NODE_OPERANDS) {
        wire_fail(&reader->wire, "a subgraph has more than the limit of %d inputs or outputs",
                  MAX_NODE_OPERANDS);
        return;
    }
    body->inputs = region_alloc(region, inputs, sizeof *body->inputs);
    body->outputs = region_alloc(region, outputs, sizeof *body->outputs);
    if (!wire_has_memory(&reader->wire, body->inputs && body->outputs))
        return;
    struct field name = reader_find(reader, &graph, GRAPH_NAME);
    body->name = name.end > name.offset ? reader_copy_text(reader, &name) : NULL;
    struct field values = reader_definitions(reader, &graph);
    for (struct field field = fields_of(&values); wire_next(&reader->wire, &field);)
        if (field.number == GRAPH_INPUT || field.number == GRAPH_OUTPUT)
            read_body_value(reader, &field);
}

void read_bodies(struct reader *reader)
{
    for (size_t bodies = 0, calls = 0; wire_is_good(&reader->wire);) {
        if (calls < reader->calls.count) {
            read_call_of_function(reader, reader->calls.items[calls++]);
        } else if (bodies < reader->body_sources.count) {
            struct body_source source = reader->body_sources.items[bodies];
            reader->call = source.call;
            read_body(reader, reader->model->bodies.items[bodies++], source.graph);
        } else {
            break;
        }
    }
    reader->call = NULL;
    reader->body = NULL;
}
