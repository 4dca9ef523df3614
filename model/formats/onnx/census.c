#include "model/formats/onnx/census.h"

#include "base/sizes.h"
#include "model/formats/onnx/reader.h"

#include <stdio.h>

struct functions {
    VECTOR(struct field) fields;
    struct table by_key;
    uint64_t calls, inlined_bytes;
};

/* Where a graph lies among the subgraphs, and how often it may be unrolled. */
struct nesting {
    int depth;
    double times;
    struct functions *functions;
    int call_depth;
};

static void count_graph(struct wire *wire, const struct field *graph, struct nesting nesting,
                        struct census *census);

static double tensor_bytes_in(struct wire *wire, const struct field *tensor)
{
    double elements = 1;
    for (struct field field = fields_of(tensor); wire_next(wire, &field);) {
        if (field.number != TENSOR_DIMS)
            continue;
        if (field.type != PB_WT_STRING) {
            elements *= (double)field.value;
            continue;
        }
        uint64_t offset = field.offset, length;
        while (offset < field.end && wire_varint(wire, &offset, field.end, &length))
            elements *= (double)length;
    }
    return elements * sizeof(float);
}

static void count_attribute(struct wire *wire, const struct field *attribute,
                            struct nesting nesting, struct census *census)
{
    for (struct field field = fields_of(attribute); wire_next(wire, &field);) {
        if (field.number == ATTRIBUTE_FIELD_GRAPH && nesting.depth <= MAX_BODY_DEPTH)
            count_graph(wire, &field, nesting, census);
        /* Of a Constant node's values, only the large ones are kept as weights are. */
        if (field.number == ATTRIBUTE_FIELD_TENSOR && tensor_bytes_in(wire, &field) > 256)
            census_add_weight(census, tensor_bytes_in(wire, &field));
    }
}

static void count_node(struct wire *wire, const struct field *node, struct nesting nesting,
                       struct census *census);

/* False unless the node calls one of the model's functions, whose nodes then count for it. */
static bool count_call(struct wire *wire, const struct field *node, struct nesting nesting,
                       struct census *census)
{
    struct functions *functions = nesting.functions;
    uint64_t index;
    if (!functions->fields.count ||
        !table_get(&functions->by_key, function_key(wire, node, true), &index))
        return false;
    const struct field *function = &functions->fields.items[index];
    functions->inlined_bytes += function->end - function->start;
    if (++nesting.call_depth > MAX_CALL_DEPTH || ++functions->calls > MAX_CALLS ||
        functions->inlined_bytes > MAX_INLINED_BYTES)
        wire_fail(wire, "its functions call themselves, or pass the limits once inlined");
    for (struct field field = fields_of(function); wire_next(wire, &field);)
        if (field.number == FUNCTION_NODE)
            count_node(wire, &field, nesting, census);
    return true;
}

static void count_node(struct wire *wire, const struct field *node, struct nesting nesting,
                       struct census *census)
{
    if (count_call(wire, node, nesting, census))
        return;
    char op_type[64] = "";
    size_t operands = 0;
    for (struct field field = fields_of(node); wire_next(wire, &field);) {
        operands += field.number == NODE_INPUT || field.number == NODE_OUTPUT;
        if (field.number == NODE_OP_TYPE)
            snprintf(op_type, sizeof op_type, "%.63s", wire_text(wire, &field));
    }
    census_add_node(census, op_type, operands, nesting.times);
    nesting.depth++;
    if (strcmp(op_type, "Loop") == 0 || strcmp(op_type, "Scan") == 0)
        nesting.times *= ASSUMED_TRIPS;
    for (struct field field = fields_of(node); wire_next(wire, &field);)
        if (field.number == NODE_ATTRIBUTE)
            count_attribute(wire, &field, nesting, census);
}

static void count_graph(struct wire *wire, const struct field *graph, struct nesting nesting,
                        struct census *census)
{
    for (struct field field = fields_of(graph); wire_next(wire, &field);) {
        if (field.number == GRAPH_NODE)
            count_node(wire, &field, nesting, census);
        if (field.number == GRAPH_INITIALIZER)
            census_add_weight(census, tensor_bytes_in(wire, &field));
    }
}

ebb_status onnx_take_census(const char *path, struct census *census, ebb_error *error)
{
    struct file file;
    TRY(file_open(path, &file, error));
    struct wire wire = wire_open(file, error);
    struct field whole = {.type = PB_WT_STRING, .end = file.bytes};
    *census = (struct census){0};
    struct functions functions = {0};
    for (struct field field = fields_of(&whole); wire_next(&wire, &field);)
        if (field.number == MODEL_FUNCTION && functions.fields.count < MAX_FUNCTIONS)
            wire_has_memory(&wire, table_put(&functions.by_key, function_key(&wire, &field, false),
                                             functions.fields.count) &&
                                       vector_push(&functions.fields, field));
    for (struct field field = fields_of(&whole); wire_next(&wire, &field);)
        if (field.number == MODEL_GRAPH)
            count_graph(&wire, &field, (struct nesting){.times = 1, .functions = &functions},
                        census);
    vector_free(&functions.fields);
    table_free(&functions.by_key);
    wire_close(&wire);
    file_close(&file);
    if (wire.status != EBB_OK)
        error_prefix(error, "%s", path);
    return wire.status;
}
