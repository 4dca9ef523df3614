/* The driver: finds the nodes that the outputs need, and lowers them in order. */
#include "model/lower/batch.h"
#include "model/lower/driver/driver.h"
#include "ops/basic/basic.h"
#include "ops/port.h"

#include <inttypes.h>

#define MAX_LISTED_TYPES 16

/* ---- Inputs and stored tensors ---- */

/* A frozen tensor stays narrow. One whose rows would not be whole blocks is decoded. */
static enum dtype frozen_dtype(const struct model_tensor *tensor, bool channels_last)
{
    enum dtype dtype = tensor->dtype;
    int64_t row = tensor->shape.rank > 0 ? tensor->shape.dims[tensor->shape.rank - 1] : 1;
    if (dtype_is_quantized(dtype) && (channels_last || row % dtype_block_elements(dtype) != 0))
        return dtype_is_float(dtype) ? DTYPE_F32 : DTYPE_I8;
    return dtype_bytes(dtype) <= 2 ? dtype : dtype_computed(dtype);
}

static struct stored_layout stored_layout_of(const struct model_tensor *tensor, bool channels_last)
{
    struct stored_layout stored = {dtype_computed(tensor->dtype), channels_last, tensor->shape};
    stored.is_frozen = !model_tensor_is_trained(tensor) && tensor->role != ROLE_STATISTIC;
    if (stored.is_frozen)
        stored.dtype = frozen_dtype(tensor, channels_last);
    struct layout layout = layout_channels_last(tensor->shape.rank);
    for (int axis = 0; channels_last && axis < layout.rank; axis++)
        stored.shape.dims[axis] = tensor->shape.dims[layout.order[axis]];
    return stored;
}

void lower_stored_layouts(const struct model *model, struct stored_layout *layouts)
{
    FOR_EACH (tensor, &model->tensors)
        layouts[(*tensor)->index] = model_tensor_is_state(*tensor)
                                        ? stored_layout_of(*tensor, false)
                                        : (struct stored_layout){0};
    FOR_EACH (node, &model->nodes)
        if (node_has_convolution_weight(*node))
            layouts[(*node)->inputs[1]->index] = stored_layout_of((*node)->inputs[1], true);
}

static struct value *add_state(struct lowering *lowering, const struct model_tensor *tensor,
                               bool channels_last)
{
    struct stored_layout stored = stored_layout_of(tensor, channels_last);
    bool trained =
        lowering->training && model_tensor_is_trained(tensor) && stored.dtype == DTYPE_F32;
    struct value *value =
        graph_state(lowering->graph, (struct state_key){tensor->index, SLOT_WEIGHT}, stored.dtype,
                    &stored.shape, trained);
    value->is_frozen = stored.is_frozen;
    return value;
}

struct value *constant_from_payload(struct graph *graph, const struct model_tensor *tensor)
{
    enum dtype dtype = dtype_computed(tensor->dtype);
    size_t count = (size_t)shape_elements(&tensor->shape);
    void *elements = malloc(count * dtype_bytes(dtype) + 1);
    if (!elements)
        return graph_fail(graph, EBB_NO_MEMORY, "out of memory");
    if (count > 0)
        dtype_convert(dtype, elements, tensor->dtype, tensor->payload.bytes, count);
    struct value *constant = graph_constant(graph, dtype, &tensor->shape, elements);
    free(elements);
    return constant;
}

static struct value *add_input(struct lowering *lowering, const struct model_tensor *tensor)
{
    const struct lower_request *request = lowering->tables->request;
    struct shape shape = {tensor->shape.rank};
    for (int axis = 0; axis < shape.rank; axis++) {
        bool is_batch = axis == 0 && request->batch > 0;
        shape.dims[axis] = is_batch ? request->batch : model_dim_or_default(tensor, axis);
        if (shape.dims[axis] == OPEN_DIM) {
            lowering->graph->current_name = NULL;
            return graph_fail(lowering->graph, EBB_INVALID,
                              "input '%s' has the shape %s, and nothing gives the size of axis %d. "
                              "Supply data, or set the input's shape",
                              tensor->name, format_shape(&tensor->shape).text, axis);
        }
    }
    if (sequence_cut_applies(request->cut, tensor))
        shape.dims[1] = request->cut.length * (request->cut.rows ? request->cut.rows : 1);
    size_t port = 0;
    while (port < lowering->model->inputs.count && lowering->model->inputs.items[port] != tensor)
        port++;
    return make_receive(lowering->graph, (int)port, dtype_computed(tensor->dtype), &shape,
                        request->receives_once);
}

const struct lowered *slot_tensor(struct lowering *lowering, const struct model_tensor *tensor)
{
    struct slot *slot = &lowering->tables->slots[tensor->index];
    if (!slot->tensor.value) {
        struct value *value;
        if (tensor->role == ROLE_COMPUTED)
            value = graph_fail(lowering->graph, EBB_INVALID, "'%s' is %s", tensor->name,
                               slot->sequence.items ? "a sequence, where a tensor is needed"
                                                    : "an output that is not supported");
        else if (!dtype_traits(tensor->dtype))
            value = graph_fail(lowering->graph, EBB_INVALID,
                               "'%s' has an element type that is not supported", tensor->name);
        else if (tensor->role == ROLE_INPUT)
            value = add_input(lowering, tensor);
        else if (model_tensor_is_state(tensor))
            value = add_state(lowering, tensor, slot->channels_last);
        else
            value = constant_from_payload(lowering->graph, tensor);
        if (tensor->has_equal_rows)
            value = batch_carry_to_equal_rows(lowering, value);
        struct layout layout =
            (slot->channels_last ? layout_channels_last : layout_plain)(value->shape.rank);
        slot->tensor = lowered_from_layout(&layout, value);
        batch_track_input(lowering, tensor);
    }
    return graph_failed(lowering->graph) ? NULL : &slot->tensor;
}

struct lowered slot_computed(struct lowering *lowering, const struct model_tensor *tensor)
{
    const struct lowered *held = slot_tensor(lowering, tensor);
    struct lowered result = held ? *held : (struct lowered){&lowering->graph->failed};
    result.value = make_cast(lowering->graph, result.value, dtype_computed(result.value->dtype));
    return result;
}

/* ---- Nodes ---- */

ebb_status lower_mark_refused(struct model *model, ebb_error *error)
{
    bool *is_needed = calloc(model->tensors.count + 1, sizeof *is_needed);
    if (!is_needed)
        return fail_memory(error);
    mark_needed(model, model->outputs.items, model->outputs.count > 0, is_needed);
    FOR_EACH (node, &model->nodes) {
        const struct onnx_op *op = find_onnx_op((*node)->op_type);
        (*node)->is_refused = node_is_needed(is_needed, *node) &&
                              (!op || schema_check_node(op, *node, model->opset, NULL) != EBB_OK);
    }
    free(is_needed);
    return EBB_OK;
}

static void check_supported(struct lowering *lowering)
{
    const struct model_node *examples[MAX_LISTED_TYPES];
    size_t counts[MAX_LISTED_TYPES] = {0}, types = 0, unlisted = 0;
    FOR_EACH (node, &lowering->model->nodes) {
        if (!node_is_needed(lowering->tables->listing.is_needed, *node) ||
            lower_supports((*node)->op_type))
            continue;
        size_t type = 0;
        while (type < types && !model_node_is(*node, examples[type]->op_type))
            type++;
        if (type == types && types < MAX_LISTED_TYPES)
            examples[types++] = *node;
        ++*(type < types ? &counts[type] : &unlisted);
    }
    if (types == 0)
        return;
    ebb_error *error = &lowering->graph->error;
    graph_fail(lowering->graph, EBB_INVALID, "these operators are not supported:");
    for (size_t type = 0; type < types; type++)
        error_append(error, "%s %.40s (%zu %s '%.50s')", type ? "," : "", examples[type]->op_type,
                     counts[type], counts[type] == 1 ? "node," : "nodes, such as",
                     examples[type]->name);
    if (unlisted)
        error_append(error, ", and those of %zu more nodes", unlisted);
    error_append(error,
                 ". Export the model without them; docs/reference/operators.md lists the others");
    for (size_t type = 0; type < types; type++)
        if (model_node_is(examples[type], "StatefulPartitionedCall"))
            error_append(error,
                         ". In TensorFlow, call tf.config.run_functions_eagerly(True) first");
}

/* Of every path, so that a branch which is first taken in mid-run holds no surprise. */
static void check_schemas(struct lowering *lowering)
{
    const struct model *model = lowering->model;
    if (model->is_of_version_1 && !lowering->training) /* its run's weights can still be saved */
        return;
    if (model->opset > NEWEST_OPSET)
        graph_fail(lowering->graph, EBB_INVALID,
                   "it has opset %d, and this release knows the operators up to opset %d. Export "
                   "the model with that opset or an earlier one",
                   model->opset, NEWEST_OPSET);
    if (model->opset < 1 && model->nodes.count > 0)
        graph_fail(lowering->graph, EBB_INVALID, "it names no opset for ONNX's own operators");
    FOR_EACH (node, &model->nodes) {
        ebb_error error;
        if (!graph_failed(lowering->graph) &&
            node_is_needed(lowering->tables->listing.is_needed, *node) &&
            schema_check_node(find_onnx_op((*node)->op_type), *node, model->opset, &error) !=
                EBB_OK)
            graph_fail(lowering->graph, error.status, "node '%.200s' (%s): %s", (*node)->name,
                       (*node)->op_type, error.message);
    }
}

static void lower_operator(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    const struct model_node *node = lowering->node;
    for (int i = 0; i < lowering->op->required_inputs; i++)
        if (!model_node_input(node, i))
            graph_fail(graph, EBB_INVALID, "input %d is missing", i + 1);
    if (!node->outputs[0] && !lowering->op->has_optional_first_output)
        graph_fail(graph, EBB_INVALID, "its first output has no name");

    /* A lowering then starts with inputs that exist, and whose batch axis is known. */
    for (size_t i = 0; i < node->input_count && !graph_failed(graph); i++)
        if (node->inputs[i] && !lowering->tables->slots[node->inputs[i]->index].sequence.items)
            slot_tensor(lowering, node->inputs[i]);
    if (!graph_failed(graph))
        lowering->op->lower(lowering);
}

/* An Identity also passes on a sequence, as exporters have it do at the end of a body. */
static bool passes_sequence(struct lowering *lowering)
{
    const struct model_tensor *input = model_node_input(lowering->node, 0);
    if (!input || !lowering->tables->slots[input->index].sequence.items ||
        !model_node_is(lowering->node, "Identity"))
        return false;
    output_sequence(lowering, 0, input_sequence(lowering, 0));
    return true;
}

/* The front has been lowered for the sake of its shapes, and pruning will drop its nodes. */
static void receive_front(struct lowering *lowering)
{
    struct lowered *held = &lowering->tables->slots[lowering->node->outputs[0]->index].tensor;
    struct shape shape = lowered_shape(held);
    struct layout plain = layout_plain(shape.rank);
    *held = lowered_from_layout(&plain, make_receive(lowering->graph, front_port(lowering->model),
                                                     DTYPE_F32, &shape, false));
}

/* Returns the next position, or NO_POSITION if it has stopped at a decision. */
static uint32_t lower_instruction(struct lowering *lowering, uint32_t position)
{
    struct graph *graph = lowering->graph;
    lowering->instruction = &lowering->tables->listing.code.items[position];
    const struct model_node *node = lowering->node = lowering->instruction->node;
    lowering->op = find_onnx_op(node->op_type);
    graph->current_name =
        region_format(&graph->region, "node '%.200s' (%s)", node->name, node->op_type);
    if (!graph->current_name)
        graph_fail(graph, EBB_NO_MEMORY, "out of memory");
    if (lowering->instruction->kind == DO_COUNT) {
        lower_count(lowering);
        return position + 1;
    }
    if (lowering->instruction->kind != DO_NODE)
        return lower_control(lowering, position);
    if (lowering->tables->listing.has_decisions && !idiom_source(node) &&
        !sizes_are_known(lowering))
        return NO_POSITION;
    if (!passes_sequence(lowering))
        (idiom_source(node) ? lower_idiom : lower_operator)(lowering);
    if (!graph_failed(graph) && lowering->tables->request->cut.rows)
        lower_packed_output(lowering);
    if (!graph_failed(graph))
        batch_track_outputs(lowering);
    const struct model_tensor *front = lowering->tables->request->front;
    if (!graph_failed(graph) && front && front->producer == node)
        receive_front(lowering);
    return position + 1;
}

static struct model_tensor *const *wanted_outputs(const struct lower_request *request)
{
    return request->outputs ? request->outputs : request->model->outputs.items;
}

static bool make_tables(struct lowering *lowering, size_t output_count)
{
    struct lowering_tables *tables = lowering->tables;
    const struct boundary *entry = tables->request->entry;
    ebb_error error;
    if (entry) {
        tables->listing = *entry->listing;
    } else if (listing_build(lowering->model, wanted_outputs(tables->request), output_count,
                             &tables->listing, &error) != EBB_OK) {
        graph_fail(lowering->graph, error.status, "%s", error.message);
        return false;
    }
    tables->slots =
        lowering_scratch(lowering, tables->listing.registers.count, sizeof *tables->slots);
    FOR_EACH (index, &tables->listing.convolution_weights)
        if (tables->slots)
            tables->slots[*index].channels_last = true;
    return tables->slots != NULL;
}

/* Leaves the result in the graph and the tables, which the caller frees with free_tables(). */
static void lower_nodes(struct lowering_tables *tables, struct graph *graph,
                        struct lowered *outputs, size_t output_count)
{
    const struct lower_request *request = tables->request;
    struct lowering lowering = {graph, request->model, .training = request->training,
                                .tables = tables, .batch = request->batch};
    if (!make_tables(&lowering, output_count))
        return;
    if (!request->entry || !request->entry->decision) {
        check_supported(&lowering);
        check_schemas(&lowering);
    }
    if (request->entry)
        boundary_enter(&lowering, request->entry);
    uint32_t position = request->entry ? request->entry->position : 0;
    while (position < tables->listing.code.count && !graph_failed(graph))
        position = lower_instruction(&lowering, position);
    if (!request->skips_statistics)
        add_statistic_updates(&lowering);
    graph->current_name = NULL;
    for (size_t i = 0; i < output_count && position != NO_POSITION; i++)
        outputs[i] = slot_computed(&lowering, wanted_outputs(request)[i]);
    for (size_t i = 0; request->tensors && i < request->model->tensors.count; i++)
        request->tensors[i] = tables->slots[i].tensor;
}

static void free_tables(struct lowering_tables *tables)
{
    if (!tables->request->entry)
        listing_free(&tables->listing);
    table_free(&tables->reordered);
    region_free(&tables->scratch);
}

/* Lowers the model at its exported batch size, and keeps only the shapes. */
static ebb_status learn_exported_shapes(const struct lower_request *request,
                                        struct batch_change *change, struct lowered *outputs,
                                        size_t output_count, ebb_error *error)
{
    struct lower_request exported = *request;
    exported.batch = change->exported;
    exported.lone_norm = NULL;
    exported.tensors = NULL;
    struct lowering_tables tables = {&exported};
    struct graph graph = {0};
    lower_nodes(&tables, &graph, outputs, output_count);
    ebb_status status = graph_status(&graph, error);
    for (size_t i = 0; status == EBB_OK && i < request->model->tensors.count; i++)
        change->places[i].exported = lowered_shape(&tables.slots[i].tensor);
    free_tables(&tables);
    graph_free(&graph);
    return status;
}

static void lower_at_other_batch(struct lowering_tables *tables, struct graph *graph,
                                 struct lowered *outputs, size_t output_count)
{
    const struct lower_request *request = tables->request;
    size_t bytes = request->model->tensors.count * sizeof(struct batch_place);
    struct batch_change *change = region_alloc(&tables->scratch, 1, sizeof *change + bytes);
    if (!change) {
        graph_fail(graph, EBB_NO_MEMORY, "out of memory");
        return;
    }
    change->exported = batch_exported(request->model);
    change->wanted = request->batch;
    ebb_error error;
    if (learn_exported_shapes(request, change, outputs, output_count, &error) != EBB_OK) {
        graph_fail(graph, error.status, "%s", error.message);
        return;
    }
    tables->change = change;
    lower_nodes(tables, graph, outputs, output_count);
    if (graph->error.status == EBB_INVALID)
        error_append(&graph->error,
                     ". This pins the batch size to %" PRId64 ", which the model was exported "
                     "with, and %" PRId64 " is needed. Use a batch of %" PRId64
                     ", or export the model with a dynamic batch axis",
                     change->exported, change->wanted, change->exported);
}

ebb_status lower_model(const struct lower_request *request, struct graph *graph,
                       struct lowered *outputs, size_t output_count, ebb_error *error)
{
    const struct model *model = request->model;
    struct lowering_tables tables = {request};
    int64_t exported = batch_exported(model);
    if (!request->outputs && output_count > model->outputs.count)
        graph_fail(graph, EBB_INVALID, "the model has %zu outputs, and needs at least %zu",
                   model->outputs.count, output_count);
    else if (request->batch > 0 && exported > 0 && exported != request->batch && !request->end)
        lower_at_other_batch(&tables, graph, outputs, output_count);
    else
        lower_nodes(&tables, graph, outputs, output_count);
    free_tables(&tables);
    if (graph->error.status == EBB_INVALID && model->source)
        error_prefix(&graph->error, "%s", model->source);
    return graph_status(graph, error);
}
