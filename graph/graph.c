#include "graph/graph.h"

#include "base/sizes.h"

#include <assert.h>

#define MAX_VALUES 1000000

void graph_free(struct graph *graph)
{
    vector_free(&graph->nodes);
    vector_free(&graph->values);
    region_free(&graph->region);
}

size_t graph_bytes(const struct graph *graph)
{
    return graph->region.total_bytes + vector_bytes(&graph->nodes) + vector_bytes(&graph->values);
}

struct value *graph_fail(struct graph *graph, ebb_status status, const char *format, ...)
{
    if (graph_failed(graph))
        return &graph->failed;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&graph->error, status, format, arguments);
    va_end(arguments);
    if (graph->current_name && status != EBB_NO_MEMORY)
        error_prefix(&graph->error, "%s", graph->current_name);
    graph->failed = (struct value){.dtype = DTYPE_F32, .shape = {0, {1, 1, 1, 1, 1, 1, 1, 1}}};
    return &graph->failed;
}

ebb_status graph_status(const struct graph *graph, ebb_error *error)
{
    if (error && graph_failed(graph))
        *error = graph->error;
    return graph->error.status;
}

static void *allocate(struct graph *graph, const void *contents, size_t bytes)
{
    if (graph_failed(graph))
        return NULL;
    void *memory = contents ? region_copy(&graph->region, contents, bytes)
                            : region_alloc(&graph->region, 1, bytes);
    if (!memory)
        graph_fail(graph, EBB_NO_MEMORY, "out of memory");
    return memory;
}

struct value *graph_new_value(struct graph *graph, struct value value)
{
    if (!shape_is_valid(&value.shape))
        return graph_fail(graph, EBB_INVALID,
                          "a tensor of shape %s is out of range: the limits are %d axes and 2^40 "
                          "elements",
                          format_shape(&value.shape).text, MAX_RANK);
    if (graph->values.count == MAX_VALUES)
        return graph_fail(graph, EBB_INVALID, "the step has over %d tensors", MAX_VALUES);
    value.index = (uint32_t)graph->values.count;
    struct value *added = allocate(graph, &value, sizeof value);
    if (!added || !vector_push(&graph->values, added))
        return graph_fail(graph, EBB_NO_MEMORY, "out of memory");
    return added;
}

struct value *graph_constant(struct graph *graph, enum dtype dtype, const struct shape *shape,
                             const void *data)
{
    struct value *value = graph_new_value(
        graph, (struct value){.kind = VALUE_CONSTANT, .dtype = dtype, .shape = *shape});
    value->data = allocate(graph, data, value_bytes(value));
    return graph_failed(graph) ? &graph->failed : value;
}

struct value *graph_scalar(struct graph *graph, float number)
{
    return graph_constant(graph, DTYPE_F32, &(struct shape){0}, &number);
}

struct value *graph_state(struct graph *graph, struct state_key key, enum dtype dtype,
                          const struct shape *shape, bool trained)
{
    struct value value = {.kind = VALUE_STATE, .dtype = dtype, .shape = *shape, .key = key};
    value.needs_gradient = trained;
    return graph_new_value(graph, value);
}

static bool can_fold(const struct node *node)
{
    const struct op_def *op = node->op;
    if (op->reads_step || op->has_effect || op->is_update)
        return false;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->kind != VALUE_CONSTANT)
            return false;
    for (int i = 0; i < node->output_count; i++)
        if (value_bytes(node->outputs[i]) > FOLD_LIMIT_BYTES && !op->is_view)
            return false;
    return true;
}

static void run_folded(struct graph *graph, const struct node *node)
{
    struct kernel_call call = {.node = node, .tile_bytes = MIB, .threads = 1};
    for (int i = 0; i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        if (input)
            call.inputs[i] = tensor_whole(input->dtype, &input->shape, (void *)input->data);
    }
    uint64_t output_bytes = 0;
    for (int i = 0; i < node->output_count; i++) {
        struct value *output = node->outputs[i];
        output->data = allocate(graph, NULL, value_bytes(output));
        call.outputs[i] = tensor_whole(output->dtype, &output->shape, (void *)output->data);
        output_bytes += value_bytes(output);
    }
    if (graph_failed(graph) || output_bytes == 0)
        return;
    size_t scratch_bytes = node->op->scratch_bytes ? node->op->scratch_bytes(&call) : 0;
    call.scratch = aligned_alloc(64, round_up(scratch_bytes + 1, 64));
    ebb_error error;
    if (!call.scratch)
        graph_fail(graph, EBB_NO_MEMORY, "out of memory");
    else if (node->op->run(&call, &error) != EBB_OK)
        graph_fail(graph, error.status, "%s", error.message);
    free(call.scratch);
}

static void fold(struct graph *graph, const struct node *node)
{
    if (node->op->is_view && node->inputs[0])
        node->outputs[0]->data = node->inputs[0]->data;
    else
        run_folded(graph, node);
    for (int i = 0; i < node->output_count; i++)
        node->outputs[i]->kind = VALUE_CONSTANT;
}

static void keep(struct graph *graph, const struct node *draft)
{
    struct node *node = allocate(graph, draft, sizeof *draft);
    if (!node || !vector_push(&graph->nodes, node)) {
        graph_fail(graph, EBB_NO_MEMORY, "out of memory");
        return;
    }
    bool flows = false;
    for (int i = 0; i < node->input_count; i++)
        flows |= node_input_needs_gradient(node, i);
    for (int i = 0; i < node->output_count; i++) {
        struct value *output = node->outputs[i];
        output->producer = node;
        output->needs_gradient = flows && dtype_is_float(output->dtype);
    }
}

static void infer_outputs(struct graph *graph, struct node *node)
{
    struct value drafts[MAX_OUTPUTS] = {0};
    for (int i = 0; i < node->output_count; i++)
        node->outputs[i] = &drafts[i];
    ebb_error error;
    if (!graph_failed(graph) && node->op->infer(node, &error) != EBB_OK)
        graph_fail(graph, error.status, "%s", error.message);
    for (int i = 0; i < node->output_count; i++)
        node->outputs[i] = graph_new_value(graph, drafts[i]);
}

void graph_add_node(struct graph *graph, const struct op_def *op, const void *attributes,
                    struct value *const *inputs, int input_count, struct value **outputs,
                    int output_count)
{
    assert(input_count <= MAX_INPUTS && output_count <= MAX_OUTPUTS);
    struct node node = {.op = op, .input_count = input_count, .output_count = output_count};
    node.name = graph->current_name ? graph->current_name : op->name;
    node.forward = graph->current_forward;
    if (op->attribute_bytes)
        node.attributes = allocate(graph, attributes, op->attribute_bytes);
    for (int i = 0; i < input_count; i++)
        node.inputs[i] = inputs[i];
    infer_outputs(graph, &node);
    if (!graph_failed(graph))
        (can_fold(&node) ? fold : keep)(graph, &node);
    for (int i = 0; i < output_count; i++)
        outputs[i] = graph_failed(graph) ? &graph->failed : node.outputs[i];
}

struct value *graph_add(struct graph *graph, const struct op_def *op, const void *attributes,
                        struct value *const *inputs, int input_count)
{
    struct value *output;
    graph_add_node(graph, op, attributes, inputs, input_count, &output, 1);
    return output;
}

void *graph_side_table(struct graph *graph, size_t item_bytes)
{
    void *table = graph_failed(graph) ? NULL : calloc(graph->values.count + 1, item_bytes);
    if (!table)
        graph_fail(graph, EBB_NO_MEMORY, "out of memory");
    return table;
}

void graph_prune(struct graph *graph, struct value *const *kept, int kept_count)
{
    bool *wanted = graph_side_table(graph, sizeof *wanted);
    if (!wanted)
        return;
    for (int i = 0; i < kept_count; i++)
        wanted[kept[i]->index] = true;
    for (size_t n = graph->nodes.count; n-- > 0;) {
        const struct node *node = graph->nodes.items[n];
        bool stays = node->op->has_effect || node->op->is_update;
        for (int i = 0; i < node->output_count; i++)
            stays |= wanted[node->outputs[i]->index];
        for (int i = 0; stays && i < node->input_count; i++)
            if (node->inputs[i])
                wanted[node->inputs[i]->index] = true;
        if (!stays)
            graph->nodes.items[n] = NULL;
    }
    size_t count = 0;
    FOR_EACH (node, &graph->nodes)
        if (*node)
            graph->nodes.items[count++] = *node;
    graph->nodes.count = count;
    free(wanted);
}

uint32_t *graph_count_uses(struct graph *graph)
{
    uint32_t *uses = graph_side_table(graph, sizeof *uses);
    if (!uses)
        return NULL;
    FOR_EACH (node, &graph->nodes)
        for (int i = 0; i < (*node)->input_count; i++)
            if ((*node)->inputs[i])
                uses[(*node)->inputs[i]->index]++;
    return uses;
}
