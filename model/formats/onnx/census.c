#include "model/formats/onnx/census.h"

#include "model/formats/onnx/fields.h"
#include "model/formats/onnx/wire.h"

#include <stdio.h>

/* Where a graph lies among the subgraphs, and how often it may be unrolled. */
struct nesting {
    int depth;
    double times;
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
                       struct census *census)
{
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
    for (struct field field = fields_of(&whole); wire_next(&wire, &field);)
        if (field.number == MODEL_GRAPH)
            count_graph(&wire, &field, (struct nesting){.times = 1}, census);
    wire_close(&wire);
    file_close(&file);
    if (wire.status != EBB_OK)
        error_prefix(error, "%s", path);
    return wire.status;
}
