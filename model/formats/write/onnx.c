/* Writes a model as ONNX for inference. What import did not interpret is copied from the source. */
#include "base/sizes.h"
#include "model/formats/onnx/fields.h"
#include "model/formats/onnx/wire.h"
#include "model/formats/tokenizer_files.h"
#include "model/formats/write/widen.h"
#include "model/layers.h"

#include <stdio.h>
#include <string.h>

#define EXTERNAL_MIN_BYTES KIB /* shape inference needs the small ones in the model itself */
#define EXTERNAL_ALIGNMENT (4 * KIB)

enum mark {
    IS_READ = 1,      /* by a node that is written, or as an output */
    IS_INTERFACE = 2, /* an input or output */
    IS_EXTERNAL = 4,
    LEAVES_TRAINING = 8, /* the first output of a node that is in training mode here */
};

static struct model_writer *writer_of(const struct emitter *out)
{
    return out->context;
}

static bool has_mark(const struct model_writer *writer, const struct model_tensor *tensor,
                     enum mark mark)
{
    const struct model *model = writer->model;
    bool is_listed = model->tensors.items[tensor->index] == tensor; /* an attribute's is not */
    return is_listed && (writer->onnx_marks[tensor->index] & mark);
}

/* ---- Inference: Dropout loses its switch, and BatchNorm its mode and its new statistics ---- */

static size_t written_inputs(const struct model_node *node)
{
    const struct model_tensor *mode = model_node_input(node, 2);
    bool is_switched = mode && mode->role == ROLE_INPUT;
    return model_node_is(node, "Dropout") && !is_switched ? MIN(node->input_count, 2)
                                                          : node->input_count;
}

static bool leaves_training_mode(const struct model_writer *writer, const struct model_node *node)
{
    if (!model_node_is(node, "BatchNormalization"))
        return false;
    for (size_t i = 1; i < node->output_count; i++)
        if (node->outputs[i] && has_mark(writer, node->outputs[i], IS_READ))
            return false;
    return true;
}

/* ---- Tensors ---- */

static void place_tensor(struct model_writer *writer, const struct model_tensor *tensor,
                         uint8_t file, uint64_t offset)
{
    struct destination *destination = &writer->destinations[tensor->index];
    destination->is_wanted = tensor->role != ROLE_CONSTANT;
    destination->file = file;
    destination->offset = offset;
}

/* The elements of a constant, through the emitter's buffer, which is empty. */
static void copy_constant(struct emitter *out, const struct model_tensor *tensor, struct file *file,
                          uint64_t offset)
{
    enum dtype dtype = widened_dtype(writer_of(out), tensor);
    uint64_t step = EMITTER_BUFFER_BYTES / dtype_span_bytes(dtype, 1) * dtype_block_elements(dtype);
    uint64_t elements = (uint64_t)shape_elements(&tensor->shape);
    for (uint64_t done = 0; done < elements && out->status == EBB_OK; done += step) {
        size_t count = MIN(step, elements - done);
        out->status = payload_read(writer_of(out)->model, tensor, 0, done, count, dtype,
                                   out->buffer, out->error);
        if (out->status == EBB_OK)
            out->status = file_write(file, offset + dtype_span_bytes(dtype, done), out->buffer,
                                     dtype_span_bytes(dtype, count), out->error);
    }
}

static void entry_contents(struct emitter *out, const void *item)
{
    const char *const *pair = item;
    emit_text(out, ENTRY_KEY, pair[0]);
    emit_text(out, ENTRY_VALUE, pair[1]);
}

static void emit_external_number(struct emitter *out, const char *key, uint64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%llu", (unsigned long long)value);
    emit_message(out, TENSOR_EXTERNAL_DATA, entry_contents, (const char *[]){key, text});
}

static void emit_external_data(struct emitter *out, const struct model_tensor *tensor)
{
    struct model_writer *writer = writer_of(out);
    struct planned_file *data = &writer->files[SIDE_FILE];
    uint64_t offset = writer->destinations[tensor->index].offset;
    const char *slash = strrchr(data->path, '/');
    emit_message(out, TENSOR_EXTERNAL_DATA, entry_contents,
                 (const char *[]){"location", slash ? slash + 1 : data->path});
    emit_external_number(out, "offset", offset);
    emit_external_number(out, "length", saved_bytes(writer, tensor));
    emit_integer(out, TENSOR_DATA_LOCATION, LOCATION_EXTERNAL);
    if (out->file && tensor->role == ROLE_CONSTANT) {
        emit_gap(out, 0);
        copy_constant(out, tensor, &data->output.file, offset);
    }
}

static void emit_raw_data(struct emitter *out, const struct model_tensor *tensor)
{
    uint64_t bytes = saved_bytes(writer_of(out), tensor);
    emit_length(out, TENSOR_RAW_DATA, bytes);
    if (tensor->role == ROLE_CONSTANT && tensor->payload.kind == PAYLOAD_MEMORY &&
        widened_dtype(writer_of(out), tensor) == tensor->dtype) {
        emit_bytes(out, tensor->payload.bytes, bytes);
        return;
    }
    uint64_t offset = out->position;
    emit_gap(out, bytes);
    if (out->file && tensor->role == ROLE_CONSTANT)
        copy_constant(out, tensor, out->file, offset);
    else if (out->file)
        place_tensor(writer_of(out), tensor, MAIN_FILE, offset);
}

static void tensor_contents(struct emitter *out, const void *item)
{
    const struct model_tensor *tensor = item;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        emit_integer(out, TENSOR_DIMS, tensor->shape.dims[axis]);
    emit_integer(out, TENSOR_DATA_TYPE, widened_dtype(writer_of(out), tensor));
    emit_text(out, TENSOR_NAME, tensor->name);
    if (has_mark(writer_of(out), tensor, IS_EXTERNAL))
        emit_external_data(out, tensor);
    else
        emit_raw_data(out, tensor);
}

/* ---- Nodes ---- */

static void body_contents(struct emitter *out, const void *item);

static void attribute_contents(struct emitter *out, const void *item)
{
    const struct attribute *attribute = item;
    bool is_list = attribute->type == ATTRIBUTE_INTS || attribute->type == ATTRIBUTE_FLOATS;
    emit_text(out, ATTRIBUTE_FIELD_NAME, attribute->name);
    for (size_t i = 0; i < attribute->count; i++) {
        if (attribute->ints)
            emit_integer(out, is_list ? ATTRIBUTE_FIELD_INTS : ATTRIBUTE_FIELD_INT,
                         attribute->ints[i]);
        else
            emit_float(out, is_list ? ATTRIBUTE_FIELD_FLOATS : ATTRIBUTE_FIELD_FLOAT,
                       attribute->floats[i]);
    }
    if (attribute->text)
        emit_text(out, ATTRIBUTE_FIELD_STRING, attribute->text);
    if (attribute->tensor)
        emit_message(out, ATTRIBUTE_FIELD_TENSOR, tensor_contents, attribute->tensor);
    if (attribute->body)
        emit_message(out, ATTRIBUTE_FIELD_GRAPH, body_contents, attribute->body);
    emit_integer(out, ATTRIBUTE_FIELD_TYPE, attribute->type);
}

static void emit_operand(struct emitter *out, uint32_t number, const struct model_tensor *tensor)
{
    emit_text(out, number, tensor ? widened_name(writer_of(out), tensor) : "");
}

static void node_contents(struct emitter *out, const void *item)
{
    const struct model_node *node = item;
    const struct model *model = writer_of(out)->model;
    bool stops_training = leaves_training_mode(writer_of(out), node);
    for (size_t i = 0; i < written_inputs(node); i++)
        emit_operand(out, NODE_INPUT, node->inputs[i]);
    for (size_t i = 0; i < node->output_count && !(i > 0 && stops_training); i++)
        emit_operand(out, NODE_OUTPUT, node->outputs[i]);
    for (size_t i = 0; i < node->attribute_count; i++) {
        const struct attribute *attribute = &node->attributes[i];
        if (attribute->kept)
            emit_kept(out, model, attribute->kept);
        else if (widens_attribute(writer_of(out), node, attribute))
            emit_message(
                out, NODE_ATTRIBUTE, attribute_contents,
                &(struct attribute){attribute->name, ATTRIBUTE_INT, 1, &(int64_t){DTYPE_F32}});
        else if (!stops_training || strcmp(attribute->name, "training_mode") != 0)
            emit_message(out, NODE_ATTRIBUTE, attribute_contents, attribute);
    }
    emit_kept(out, model, node->kept);
    if (!node->kept) {
        emit_text(out, NODE_NAME, node->name);
        emit_text(out, NODE_OP_TYPE, node->op_type);
    }
}

/* A constant that came from a node goes back to one: that is how import knows it next time. */
static void constant_node_contents(struct emitter *out, const void *item)
{
    struct attribute value = {"value", ATTRIBUTE_TENSOR, .tensor = (struct model_tensor *)item};
    emit_text(out, NODE_OUTPUT, value.tensor->name);
    emit_text(out, NODE_OP_TYPE, "Constant");
    emit_message(out, NODE_ATTRIBUTE, attribute_contents, &value);
}

/* ---- Declarations of values ---- */

struct dimension {
    const char *name;
    int64_t size;
};

static void dimension_contents(struct emitter *out, const void *item)
{
    const struct dimension *dimension = item;
    if (dimension->name)
        emit_text(out, DIM_NAME, dimension->name);
    else if (dimension->size != OPEN_DIM)
        emit_integer(out, DIM_VALUE, dimension->size);
}

static void shape_contents(struct emitter *out, const void *item)
{
    const struct model_tensor *tensor = item;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        emit_message(out, SHAPE_DIM, dimension_contents,
                     &(struct dimension){model_dim_name(tensor, axis), tensor->shape.dims[axis]});
}

static void tensor_type_contents(struct emitter *out, const void *item)
{
    const struct model_tensor *tensor = item;
    emit_integer(out, TENSOR_TYPE_ELEMENT,
                 tensor->dtype == DTYPE_NONE ? DTYPE_F32 : widened_dtype(writer_of(out), tensor));
    if (tensor->dtype != DTYPE_NONE)
        emit_message(out, TENSOR_TYPE_SHAPE, shape_contents, tensor);
}

static void type_contents(struct emitter *out, const void *tensor)
{
    emit_message(out, TYPE_TENSOR, tensor_type_contents, tensor);
}

static void value_contents(struct emitter *out, const void *item)
{
    const struct model_tensor *tensor = item;
    emit_declaration(out, tensor, tensor->declaration);
    if (!tensor->declaration) {
        emit_text(out, VALUE_NAME, tensor->name);
        emit_message(out, VALUE_TYPE, type_contents, tensor);
    }
}

/* ---- The graph and the model ---- */

static bool is_constant_node(const struct model_tensor *tensor)
{
    return tensor->from_node && tensor->role == ROLE_CONSTANT;
}

/* The nodes and stored tensors of a body, or with NULL those of the main graph. */
static void emit_definitions(struct emitter *out, const struct model_body *body)
{
    const struct model_writer *writer = writer_of(out);
    const struct model *model = writer->model;
    FOR_EACH (tensor, &model->stored)
        if ((*tensor)->body == body && has_mark(writer, *tensor, IS_READ) &&
            is_constant_node(*tensor))
            emit_message(out, GRAPH_NODE, constant_node_contents, *tensor);
    if (!body)
        emit_casts(out, false);
    FOR_EACH (node, &model->nodes)
        if ((*node)->body == body)
            emit_message(out, GRAPH_NODE, node_contents, *node);
    if (!body)
        emit_casts(out, true);
    FOR_EACH (tensor, &model->stored)
        if ((*tensor)->body == body && has_mark(writer, *tensor, IS_READ) &&
            !is_constant_node(*tensor))
            emit_message(out, GRAPH_INITIALIZER, tensor_contents, *tensor);
}

static void body_value_contents(struct emitter *out, const void *item)
{
    const struct body_value *value = item;
    emit_operand(out, VALUE_NAME, value->tensor);
    if (widened_name(writer_of(out), value->tensor) != value->tensor->name)
        return; /* the type that it declares is not its alias's */
    emit_declaration(out, value->tensor, value->type);
    if (!value->type && value->tensor->dtype != DTYPE_NONE)
        emit_message(out, VALUE_TYPE, type_contents, value->tensor);
}

static void body_contents(struct emitter *out, const void *item)
{
    const struct model_body *body = item;
    emit_definitions(out, body);
    for (size_t i = 0; i < body->input_count; i++)
        emit_message(out, GRAPH_INPUT, body_value_contents, &body->inputs[i]);
    for (size_t i = 0; i < body->output_count; i++)
        emit_message(out, GRAPH_OUTPUT, body_value_contents, &body->outputs[i]);
    emit_text(out, GRAPH_NAME, body->name ? body->name : "body");
}

static void graph_contents(struct emitter *out, const void *item)
{
    const struct model *model = item;
    const struct model_writer *writer = writer_of(out);
    emit_definitions(out, NULL);
    FOR_EACH (tensor, &model->inputs)
        emit_message(out, GRAPH_INPUT, value_contents, *tensor);
    FOR_EACH (tensor, &model->outputs)
        emit_message(out, GRAPH_OUTPUT, value_contents, *tensor);
    FOR_EACH (tensor, &model->tensors)
        if ((*tensor)->declaration && has_mark(writer, *tensor, IS_READ) &&
            !has_mark(writer, *tensor, IS_INTERFACE))
            emit_message(out, GRAPH_VALUE_INFO, value_contents, *tensor);
    emit_kept(out, model, model->graph_kept);
    if (!model->graph_kept)
        emit_text(out, GRAPH_NAME, "main_graph");
}

static void opset_contents(struct emitter *out, const void *item)
{
    emit_integer(out, OPSET_VERSION, ((const struct model *)item)->opset);
}

static void training_names(struct emitter *out, const void *item)
{
    const struct model *model = item;
    FOR_EACH (tensor, &model->tensors) {
        if (!has_mark(writer_of(out), *tensor, LEAVES_TRAINING))
            continue;
        const char *name = widened_name(writer_of(out), *tensor);
        emit_bytes(out, "'", 1);
        emit_bytes(out, name, strlen(name));
        emit_bytes(out, "' ", 2);
    }
}

static void training_entry_contents(struct emitter *out, const void *model)
{
    emit_text(out, ENTRY_KEY, TRAINING_NODES_KEY);
    emit_message(out, ENTRY_VALUE, training_names, model);
}

static void carried_contents(struct emitter *out, const void *item)
{
    const struct carried_file *carried = item;
    emit_text(out, ENTRY_KEY, carried->key);
    emit_length(out, ENTRY_VALUE, carried->bytes);
    emit_copy(out, &carried->file, carried->offset, carried->bytes);
}

static void emit_model(struct emitter *out, const struct model *model)
{
    /* Before version 4 an initializer had to be an input too. Opset 19 came with version 9. */
    int64_t ir_version = model->kept ? MAX(model->ir_version, 4) : model->opset < 19 ? 8 : 9;
    emit_integer(out, MODEL_IR_VERSION, ir_version);
    emit_message(out, MODEL_GRAPH, graph_contents, model);
    emit_kept(out, model, model->kept);
    FOR_EACH (entry, &writer_of(out)->described->metadata)
        emit_message(out, MODEL_METADATA, entry_contents,
                     (const char *[]){entry->key, entry->value});
    const struct carried_file *carried = writer_of(out)->carried;
    for (size_t i = 0; i < COUNT_OF(writer_of(out)->carried) && carried[i].key; i++)
        emit_message(out, MODEL_METADATA, carried_contents, &carried[i]);
    struct emitter names = {.context = out->context};
    training_names(&names, model);
    if (names.position)
        emit_message(out, MODEL_METADATA, training_entry_contents, model);
    if (!model->kept) {
        emit_text(out, MODEL_PRODUCER, "ebbtrain");
        emit_message(out, MODEL_OPSET, opset_contents, model);
    }
}

static void mark_tensors(const struct model *model, uint8_t *marks)
{
    bool has_subgraphs = false;
    FOR_EACH (node, &model->nodes) {
        for (size_t i = 0; i < written_inputs(*node); i++)
            if ((*node)->inputs[i])
                marks[(*node)->inputs[i]->index] |= IS_READ;
        const struct model_tensor *result = (*node)->output_count ? (*node)->outputs[0] : NULL;
        if (result && is_in_training_mode(model, *node) && !strchr(result->name, '\''))
            marks[result->index] |= LEAVES_TRAINING;
        for (size_t i = 0; i < (*node)->attribute_count; i++)
            has_subgraphs |= (*node)->attributes[i].kept != NULL;
    }
    FOR_EACH (body, &model->bodies)
        for (size_t i = 0; i < (*body)->output_count; i++)
            marks[(*body)->outputs[i].tensor->index] |= IS_READ;
    FOR_EACH (tensor, &model->stored) /* a list of subgraphs may read any of them */
        if (has_subgraphs && !(*tensor)->is_adapter)
            marks[(*tensor)->index] |= IS_READ;
    FOR_EACH (tensor, &model->inputs)
        marks[(*tensor)->index] |= IS_INTERFACE;
    FOR_EACH (tensor, &model->outputs)
        marks[(*tensor)->index] |= IS_INTERFACE | IS_READ;
}

static uint64_t count_bytes(struct model_writer *writer)
{
    struct emitter counter = {.context = writer};
    emit_model(&counter, writer->model);
    return counter.position;
}

static void move_to_data_file(struct model_writer *writer)
{
    uint64_t *bytes = &writer->files[SIDE_FILE].bytes;
    FOR_EACH (tensor, &writer->model->stored) {
        if (!has_mark(writer, *tensor, IS_READ) ||
            saved_bytes(writer, *tensor) < EXTERNAL_MIN_BYTES)
            continue;
        *bytes = round_up(*bytes, EXTERNAL_ALIGNMENT);
        writer->onnx_marks[(*tensor)->index] |= IS_EXTERNAL;
        place_tensor(writer, *tensor, SIDE_FILE, *bytes);
        *bytes += saved_bytes(writer, *tensor);
    }
}

static ebb_status carry_tokenizer(struct model_writer *writer, ebb_error *error)
{
    static const char *const keys[] = {CARRIED_FILE_PREFIX TOKENIZER_JSON,
                                       CARRIED_FILE_PREFIX TOKENIZER_WORD_LIST,
                                       CARRIED_FILE_PREFIX TOKENIZER_CONFIG};
    const char *source = tokenizer_to_carry(writer->model);
    struct carried_file *carried = writer->carried;
    for (size_t i = 0; source && i < COUNT_OF(keys); i++) {
        struct file_part part;
        const char *name = keys[i] + strlen(CARRIED_FILE_PREFIX);
        bool repeats_vocabulary = carried > writer->carried && !strcmp(name, TOKENIZER_WORD_LIST);
        if (repeats_vocabulary || !tokenizer_files_find(source, name, &part))
            continue;
        *carried = (struct carried_file){keys[i], .offset = part.offset, .bytes = part.bytes};
        TRY(file_open(part.path, &carried->file, error));
        carried++;
    }
    return EBB_OK;
}

ebb_status onnx_plan(struct model_writer *writer, const char *path, uint64_t limit_bytes,
                     ebb_error *error)
{
    writer->onnx_marks = region_alloc(&writer->region, writer->model->tensors.count, 1);
    if (!writer->onnx_marks)
        return fail_memory(error);
    writer->replaces_model = !writer->model->location;
    mark_tensors(writer->model, writer->onnx_marks);
    TRY(class_order_plan(writer, error));
    TRY(widening_plan(writer, error));
    TRY(carry_tokenizer(writer, error));
    if (count_bytes(writer) > limit_bytes) {
        writer->files[SIDE_FILE].path = region_format(&writer->region, "%s.data", path);
        if (!writer->files[SIDE_FILE].path)
            return fail_memory(error);
        move_to_data_file(writer);
    }
    writer->files[MAIN_FILE].path = path;
    writer->files[MAIN_FILE].bytes = count_bytes(writer);
    return EBB_OK;
}

ebb_status onnx_write(struct model_writer *writer, ebb_error *error)
{
    struct emitter out = {&writer->files[MAIN_FILE].output.file,
                          .buffer = malloc(EMITTER_BUFFER_BYTES), .error = error,
                          .context = writer};
    if (!out.buffer)
        return fail_memory(error);
    struct wire *wire =
        writer->widening && writer->model->files.count ? &writer->widening->wire : NULL;
    if (wire)
        *wire = wire_open(model_file_view(writer->model, 0), error);
    emit_model(&out, writer->model);
    emit_gap(&out, 0);
    free(out.buffer);
    if (wire) {
        out.status = wire_is_good(wire) ? out.status : wire->status;
        wire_close(wire);
    }
    if (writer->model->files.count) {
        struct file source = model_file_view(writer->model, 0);
        file_drop_cache(&source, 0, source.bytes);
    }
    return out.status;
}
