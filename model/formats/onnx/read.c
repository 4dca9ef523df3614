/* Reads the outline of an ONNX file: the model, its graph, and the graph's inputs and outputs. */
#include "model/formats/onnx/reader.h"

#include "base/sizes.h"
#include "model/formats/onnx/foreign.h"
#include "model/formats/onnx/onnx.h"
#include "model/formats/onnx/order.h"
#include "model/roles/roles.h"

#include <string.h>

const char *reader_copy_text(struct reader *reader, const struct field *field)
{
    const char *copy = region_string(&reader->model->region, wire_text(&reader->wire, field));
    return wire_has_memory(&reader->wire, copy) ? copy : "";
}

struct model_tensor *reader_tensor(struct reader *reader, const struct field *name)
{
    const char *text = name->number ? wire_text(&reader->wire, name) : "";
    if (!*text)
        return NULL;
    struct model_tensor *tensor = NULL;
    if (reader_find_local(reader, text, &tensor))
        return tensor;
    if (reader->call) {
        wire_fail(&reader->wire, "a function reads '%s', which it does not define", text);
        return NULL;
    }
    tensor = model_tensor_named(reader->model, text);
    if (tensor && tensor->body)
        wire_fail(&reader->wire, "'%s' is read outside the subgraph that defines it", tensor->name);
    if (reader->model->tensors.count > MAX_MODEL_TENSORS)
        wire_fail(&reader->wire, "it has more than the limit of %d tensors", MAX_MODEL_TENSORS);
    return wire_has_memory(&reader->wire, tensor) ? tensor : NULL;
}

bool reader_claim(struct reader *reader, const struct model_tensor *tensor)
{
    if (tensor->producer || tensor->is_body_input || model_tensor_is_stored(tensor))
        wire_fail(&reader->wire, "tensor '%s' is defined twice", tensor->name);
    return wire_is_good(&reader->wire);
}

void reader_keep(struct reader *reader, const struct field *field, struct kept_bytes **list)
{
    if (*list && (*list)->offset + (*list)->length == field->start) {
        (*list)->length += field->end - field->start;
        return;
    }
    struct kept_bytes range = {field->start, field->end - field->start, *list};
    *list = region_copy(&reader->model->region, &range, sizeof range);
    wire_has_memory(&reader->wire, *list);
}

struct field reader_find(struct reader *reader, const struct field *message, uint32_t number)
{
    struct field found = {0};
    for (struct field field = fields_of(message); wire_next(&reader->wire, &field);)
        if (field.number == number)
            found = field;
    return found;
}

void reader_integers(struct reader *reader, const struct field *field, int64_t *values, size_t room,
                     size_t *count)
{
    uint64_t value;
    for (uint64_t offset = field->offset;
         offset < field->end && wire_varint(&reader->wire, &offset, field->end, &value); ++*count)
        if (*count < room)
            values[*count] = (int64_t)value;
}

/* ---- Inputs, outputs and other declared values ---- */

static void read_dimension(struct reader *reader, const struct field *message,
                           struct model_tensor *tensor, int axis)
{
    struct field size = reader_find(reader, message, DIM_VALUE);
    struct field name = reader_find(reader, message, DIM_NAME);
    tensor->shape.dims[axis] = size.number ? MAX((int64_t)size.value, OPEN_DIM) : OPEN_DIM;
    if (!name.number || size.number)
        return;
    if (!tensor->open_dims)
        tensor->open_dims = region_alloc(&reader->model->region, 1, sizeof *tensor->open_dims);
    if (wire_has_memory(&reader->wire, tensor->open_dims) && name.end > name.offset)
        tensor->open_dims->names[axis] = reader_copy_text(reader, &name);
}

bool reader_type(struct reader *reader, const struct field *value, struct model_tensor *tensor)
{
    struct field type = reader_find(reader, value, VALUE_TYPE);
    type = reader_find(reader, &type, TYPE_TENSOR);
    uint64_t element = reader_find(reader, &type, TENSOR_TYPE_ELEMENT).value;
    bool is_known = element <= DTYPE_BF16 && dtype_bytes((enum dtype)element);
    tensor->dtype = is_known ? (enum dtype)element : DTYPE_NONE;
    tensor->shape = (struct shape){0};
    struct field shape = reader_find(reader, &type, TENSOR_TYPE_SHAPE);
    for (struct field field = fields_of(&shape); wire_next(&reader->wire, &field);) {
        if (field.number == SHAPE_DIM && tensor->shape.rank == MAX_RANK)
            wire_fail(&reader->wire, "'%s' has more than the limit of %d dimensions", tensor->name,
                      MAX_RANK);
        else if (field.number == SHAPE_DIM)
            read_dimension(reader, &field, tensor, tensor->shape.rank++);
    }
    if (!model_shape_is_valid(&tensor->shape))
        wire_fail(&reader->wire, "'%s' has shape %s, which overflows the limit of 2^40 elements",
                  tensor->name, format_shape(&tensor->shape).text);
    return shape.number != 0;
}

static void read_input(struct reader *reader, const struct field *value, struct model_tensor *input)
{
    struct wire *wire = &reader->wire;
    if (model_tensor_is_stored(input)) /* older files list their initializers as inputs too */
        return;
    if (input->role == ROLE_INPUT || input->producer)
        wire_fail(wire, "tensor '%s' is defined twice", input->name);
    bool has_shape = reader_type(reader, value, input);
    if (input->dtype == DTYPE_NONE)
        wire_fail(wire, "input '%s' is not a tensor of floats, integers or booleans", input->name);
    if (!has_shape)
        wire_fail(wire, "input '%s' has no shape: export it with one, open dimensions included",
                  input->name);
    input->role = ROLE_INPUT;
    wire_has_memory(wire, vector_push(&reader->model->inputs, input));
}

static void read_output(struct reader *reader, const struct field *value,
                        struct model_tensor *output)
{
    struct model *model = reader->model;
    if (!model_tensor_is_stored(output) && output->role != ROLE_INPUT)
        reader_type(reader, value, output);
    if (model->outputs.count == MAX_NODE_OPERANDS)
        wire_fail(&reader->wire, "it has more than the limit of %d outputs", MAX_NODE_OPERANDS);
    wire_has_memory(&reader->wire, vector_push(&model->outputs, output));
}

/* An input's or output's own declaration outranks one in value_info. */
static void read_value(struct reader *reader, const struct field *value)
{
    struct field name = reader_find(reader, value, VALUE_NAME);
    struct model_tensor *tensor = reader_tensor(reader, &name);
    bool is_interface = value->number != GRAPH_VALUE_INFO;
    if (!tensor) {
        if (is_interface)
            wire_fail(&reader->wire, "an input or output has no name");
        return;
    }
    if (value->number == GRAPH_INPUT)
        read_input(reader, value, tensor);
    if (value->number == GRAPH_OUTPUT)
        read_output(reader, value, tensor);
    if (is_interface || !tensor->declaration) {
        struct field contents = {.start = value->offset, .end = value->end};
        tensor->declaration = NULL;
        reader_keep(reader, &contents, &tensor->declaration);
    }
    for (struct field field = fields_of(value); wire_next(&reader->wire, &field);)
        if (field.number == VALUE_METADATA)
            read_value_metadata(reader, &field, tensor);
}

/* ---- The graph and the model ---- */

static void read_initializer(struct reader *reader, const struct field *message)
{
    struct field name = reader_find(reader, message, TENSOR_NAME);
    struct model_tensor *tensor = reader_tensor(reader, &name);
    struct tensor_record record;
    if (!tensor)
        wire_fail(&reader->wire, "the initializer at byte %llu has no name",
                  (unsigned long long)message->start);
    else if (reader_claim(reader, tensor) && read_tensor(reader, message, tensor->name, &record))
        wire_has_memory(&reader->wire, model_store(reader->model, tensor, ROLE_CONSTANT,
                                                   record.dtype, &record.shape, record.payload));
}

struct field reader_definitions(struct reader *reader, const struct field *graph)
{
    struct field values = {.type = PB_WT_STRING};
    for (struct field field = fields_of(graph); wire_next(&reader->wire, &field);) {
        switch (field.number) {
        case GRAPH_NODE:
            read_node(reader, &field);
            break;
        case GRAPH_INITIALIZER:
            read_initializer(reader, &field);
            break;
        case GRAPH_SPARSE_INITIALIZER:
            wire_fail(&reader->wire, "it has sparse initializers: store them as dense ones");
            break;
        case GRAPH_INPUT:
        case GRAPH_OUTPUT:
        case GRAPH_VALUE_INFO:
            values.offset = values.end ? values.offset : field.start;
            values.end = field.end;
            break;
        default:
            if (reader->body)
                break;
            if (field.number == GRAPH_METADATA)
                read_graph_metadata(reader, &field);
            reader_keep(reader, &field, &reader->model->graph_kept);
        }
    }
    return values;
}

static void read_graph(struct reader *reader, const struct field *graph)
{
    struct field values = reader_definitions(reader, graph);
    for (struct field field = fields_of(&values); wire_next(&reader->wire, &field);)
        if (field.number >= GRAPH_INPUT && field.number <= GRAPH_VALUE_INFO)
            read_value(reader, &field);
    if (reader->model->outputs.count == 0)
        wire_fail(&reader->wire, "its graph has no output");
    read_bodies(reader);
}

int reader_opset(struct reader *reader, const struct field *message)
{
    struct field domain = reader_find(reader, message, OPSET_DOMAIN);
    const char *name = domain.number ? wire_text(&reader->wire, &domain) : "";
    if (*name && strcmp(name, "ai.onnx") != 0)
        return 0;
    uint64_t version = reader_find(reader, message, OPSET_VERSION).value;
    return (int)MIN(version, 1000);
}

static void read_producer(struct reader *reader, const struct field *field)
{
    const char *name = wire_text(&reader->wire, field);
    reader->hints->producer = strcmp(name, "pytorch") == 0   ? PRODUCER_PYTORCH
                              : strcmp(name, "tf2onnx") == 0 ? PRODUCER_TF2ONNX
                                                             : OTHER_PRODUCER;
}

static void read_model(struct reader *reader)
{
    struct model *model = reader->model;
    struct wire *wire = &reader->wire;
    struct field whole = {.type = PB_WT_STRING, .end = wire->file.bytes}, graph = {0};
    bool has_opsets = false;
    for (struct field field = fields_of(&whole); wire_next(wire, &field);) {
        if (field.number == MODEL_GRAPH)
            graph = field;
        else if (field.number == MODEL_FUNCTION)
            reader_list_function(reader, &field);
        else if (field.number == MODEL_IR_VERSION)
            model->ir_version = (int64_t)field.value;
        else if (field.number != MODEL_METADATA || !read_model_metadata(reader, &field))
            reader_keep(reader, &field, &model->kept);
        if (field.number == MODEL_PRODUCER && field.type == PB_WT_STRING)
            read_producer(reader, &field);
        if (field.number == MODEL_OPSET) {
            has_opsets = true;
            int opset = reader_opset(reader, &field);
            model->opset = opset ? opset : model->opset;
        }
    }
    if (!wire_is_good(wire) || graph.type != PB_WT_STRING) {
        bool is_unreadable = !wire_is_good(wire) && !wire->is_malformed && model->ir_version;
        const char *likeness = is_unreadable ? NULL : foreign_likeness(&wire->file);
        if (likeness)
            wire->status = fail(wire->error, EBB_INVALID, "not an ONNX model: %s", likeness);
        wire_fail(wire, "the file is truncated, or no ONNX model: it has no graph");
    }
    if (!has_opsets)
        wire_fail(wire, "the file is truncated, or too old: it names no operator set");
    read_graph(reader, &graph);
}

static ebb_status read_file(struct model *model, struct export_hints *hints, ebb_error *error)
{
    struct reader reader = {model, wire_open(model_file_view(model, 0), error), hints};
    read_model(&reader);
    wire_close(&reader.wire);
    table_free(&reader.data_files);
    table_free(&reader.op_types);
    table_free(&reader.local_names);
    vector_free(&reader.body_sources);
    vector_free(&reader.functions);
    table_free(&reader.function_by_key);
    vector_free(&reader.calls);
    region_free(&reader.scratch);
    return reader.wire.status;
}

ebb_status onnx_import_by_rules(const char *path, uint32_t roles_revision, struct model *model,
                                ebb_error *error)
{
    TRY(foreign_check_path(path, error));
    TRY(model_open_file(model, path, error));
    struct export_hints hints = {0};
    ebb_status status = read_file(model, &hints, error);
    if (status == EBB_OK)
        status = order_nodes(model, error);
    if (status == EBB_OK)
        status = roles_decide(model, &hints, (enum roles_revision)roles_revision, error);
    hints_free(&hints);
    if (status != EBB_OK)
        error_prefix(error, "%s", path);
    return status;
}

ebb_status onnx_import(const char *path, struct model *model, ebb_error *error)
{
    return onnx_import_by_rules(path, ROLES_LATEST, model, error);
}
