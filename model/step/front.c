/*
 * Follows the samples through the lowered graph. An operator keeps them apart if one of its loops
 * runs over them in every operand that holds any, so no operator needs a rule of its own here.
 */
#include "model/step/front.h"

#include "model/lower/lower.h"
#include "ops/basic/basic.h"

/* Not 1, which operators broadcast and squeeze away. */
#define PROBED_BATCH 3

/* What is known of a value. */
struct trace {
    bool varies;   /* from step to step, or with other samples than its own */
    bool has_data; /* it depends on an input */
    int64_t
        stride; /* if it has data and does not vary: element i is of sample i / stride % batch */
    uint32_t readers;            /* that are yet to come */
    struct model_tensor *tensor; /* the first that it stands for, with the samples along axis 0 */
};

/* ---- One node ---- */

static bool follows_plainly(struct axis_map map)
{
    return map.scale == 1 && map.offset == 0 && map.span == 1 && map.divisor == 1;
}

static int64_t axis_stride(const struct shape *shape, int axis)
{
    return shape_product(shape, axis + 1, shape->rank);
}

/* The loop that runs over the samples, and how many of its iterations lie between two of them. */
struct sample_loop {
    int loop;
    int64_t stride;
};

static bool find_sample_loop(const struct shape *shape, const struct axis_map *maps, int64_t stride,
                             struct sample_loop *found)
{
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t unit = axis_stride(shape, axis);
        if (unit > 0 && stride % unit == 0 &&
            unit * shape->dims[axis] % (stride * PROBED_BATCH) == 0) {
            *found = (struct sample_loop){maps[axis].loop, stride / unit};
            return follows_plainly(maps[axis]);
        }
    }
    return false;
}

/* -1 if no axis follows the loop. */
static int axis_along(const struct value *value, const struct axis_map *maps, int loop)
{
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (maps[axis].scale != 0 && maps[axis].loop == loop && value->shape.dims[axis] > 1)
            return axis;
    return -1;
}

/* A value without data may have a row for each sample, as a class token has, if all are equal. */
static bool repeats_along(const struct value *value, int axis)
{
    if (!is_broadcast(value->producer))
        return false;
    const struct shape *from = &value->producer->inputs[0]->shape;
    axis -= value->shape.rank - from->rank;
    return axis < 0 || from->dims[axis] == 1;
}

/* Sets the strides of the outputs, or returns false. */
static bool keeps_samples_apart(const struct node *node, struct trace *traces)
{
    if (node->op->is_view) {
        traces[node->outputs[0]->index].stride = traces[node->inputs[0]->index].stride;
        return true;
    }
    struct loop_nest nest = {0};
    if (node->op->loops)
        node->op->loops(node, &nest);
    struct sample_loop samples = {0}, own;
    for (int i = 0; i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        if (!input || !traces[input->index].has_data)
            continue;
        if (!find_sample_loop(&input->shape, nest.inputs[i], traces[input->index].stride, &own) ||
            (samples.stride && (own.loop != samples.loop || own.stride != samples.stride)))
            return false;
        samples = own;
    }
    for (int i = 0; i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        int axis = input ? axis_along(input, nest.inputs[i], samples.loop) : -1;
        if (axis >= 0 && !traces[input->index].has_data && !repeats_along(input, axis))
            return false;
    }
    for (int i = 0; i < node->output_count; i++) {
        const struct value *output = node->outputs[i];
        int axis = axis_along(output, nest.outputs[i], samples.loop);
        if (axis < 0 || !follows_plainly(nest.outputs[i][axis]))
            return false;
        traces[output->index].stride = samples.stride * axis_stride(&output->shape, axis);
    }
    return true;
}

static void trace_node(const struct node *node, struct trace *traces)
{
    if (node->op->reads_step && node->input_count == 0) { /* an input of the model */
        const struct shape *shape = &node->outputs[0]->shape;
        struct trace *trace = &traces[node->outputs[0]->index];
        trace->has_data = true;
        trace->varies = shape->rank == 0 || shape_elements(shape) == 0;
        trace->stride = axis_stride(shape, 0);
        return;
    }
    bool varies = node->op->reads_step, has_data = false;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i])
            continue;
        varies |= traces[node->inputs[i]->index].varies;
        has_data |= traces[node->inputs[i]->index].has_data;
    }
    varies = varies || (has_data && !keeps_samples_apart(node, traces));
    for (int i = 0; i < node->output_count; i++) {
        traces[node->outputs[i]->index].varies = varies;
        traces[node->outputs[i]->index].has_data = has_data;
    }
}

static struct tensor whole_box(const struct value *value)
{
    return value ? (struct tensor){.dtype = value->dtype, value->shape, .whole = &value->shape}
                 : (struct tensor){0};
}

static double sample_flops(const struct node *node)
{
    struct kernel_call call = {.node = node, .threads = 1};
    for (int i = 0; i < node->input_count; i++)
        call.inputs[i] = whole_box(node->inputs[i]);
    for (int i = 0; i < node->output_count; i++)
        call.outputs[i] = whole_box(node->outputs[i]);
    return node->op->flops ? node->op->flops(&call) / PROBED_BATCH : 0;
}

/* ---- The graph ---- */

static void start_traces(const struct model *model, const struct graph *graph,
                         const struct lowered *tensors, struct trace *traces)
{
    FOR_EACH (value, &graph->values)
        traces[(*value)->index].varies = (*value)->kind == VALUE_STATE && (*value)->needs_gradient;
    FOR_EACH (item, &graph->nodes) {
        const struct node *node = *item;
        for (int i = 0; i < node->input_count; i++) {
            if (!node->inputs[i])
                continue;
            traces[node->inputs[i]->index].readers++;
            traces[node->inputs[i]->index].varies |= node->op->is_update && i < node->output_count;
        }
    }
    FOR_EACH (item, &model->nodes) {
        const struct model_node *node = *item;
        struct model_tensor *tensor = node->output_count ? node->outputs[0] : NULL;
        const struct lowered *held = tensor ? &tensors[tensor->index] : NULL;
        if (held && held->value && held->order[0] == 0 && !node->body &&
            !model_node_is_among(node, "If Loop Scan") && !traces[held->value->index].tensor)
            traces[held->value->index].tensor = tensor;
    }
}

static bool can_end_front(const struct value *value, const struct trace *trace)
{
    return trace->tensor && trace->has_data && !trace->varies && value->dtype == DTYPE_F32 &&
           value->shape.rank > 0 && value->shape.dims[0] == PROBED_BATCH &&
           trace->stride == axis_stride(&value->shape, 0);
}

/* A front may end wherever a single value with data is alive. */
static struct front choose_end(const struct graph *graph, struct trace *traces,
                               uint64_t most_output_bytes)
{
    struct front longest = {0}, so_far = {0};
    size_t alive = 0;
    FOR_EACH (item, &graph->nodes) {
        const struct node *node = *item;
        trace_node(node, traces);
        for (int i = 0; i < node->input_count; i++) {
            const struct value *input = node->inputs[i];
            alive -= input && --traces[input->index].readers == 0 && traces[input->index].has_data;
            so_far.weight_bytes += input && input->kind == VALUE_STATE ? value_bytes(input) : 0;
        }
        for (int i = 0; i < node->output_count; i++)
            alive += traces[node->outputs[i]->index].has_data &&
                     traces[node->outputs[i]->index].readers > 0;
        const struct value *output = node->outputs[0];
        const struct trace *trace = &traces[output->index];
        so_far.flops += trace->has_data ? sample_flops(node) : 0;
        so_far.output = trace->tensor;
        so_far.output_bytes = value_bytes(output) / PROBED_BATCH;
        if (alive == 1 && trace->readers > 0 && can_end_front(output, trace) &&
            so_far.output_bytes <= most_output_bytes)
            longest = so_far;
    }
    longest.later_flops = so_far.flops - longest.flops;
    return longest;
}

static ebb_status find_in(struct graph *graph, const struct lower_request *request, size_t count,
                          uint64_t most_output_bytes, struct front *front, ebb_error *error)
{
    struct lowered outputs[EBB_MAX_TARGETS];
    struct value *kept[EBB_MAX_TARGETS];
    TRY(lower_model(request, graph, outputs, count, error));
    for (size_t i = 0; i < count; i++)
        kept[i] = outputs[i].value;
    graph_prune(graph, kept, (int)count);
    struct trace *traces = graph_side_table(graph, sizeof *traces);
    if (!traces)
        return graph_status(graph, error);
    start_traces(request->model, graph, request->tensors, traces);
    for (size_t i = 0; i < count; i++)
        traces[kept[i]->index].readers++;
    *front = choose_end(graph, traces, most_output_bytes);
    free(traces);
    return EBB_OK;
}

ebb_status front_find(const struct model *model, const struct targets *targets,
                      uint64_t most_output_bytes, struct front *front, ebb_error *error)
{
    *front = (struct front){0};
    struct lowered *tensors = calloc(model->tensors.count + 1, sizeof *tensors);
    if (!tensors)
        return fail_memory(error);
    const struct lower_request request = {model, PROBED_BATCH, .training = true,
                                          .outputs = targets->outputs, .tensors = tensors};
    struct graph graph = {0};
    ebb_error cause;
    ebb_status status = find_in(&graph, &request, targets->count, most_output_bytes, front, &cause);
    graph_free(&graph);
    free(tensors);
    return status == EBB_OK || status == EBB_INVALID ? EBB_OK
                                                     : fail(error, status, "%s", cause.message);
}
