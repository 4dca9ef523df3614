#include "tests/ops/model_run.h"

#include "model/formats/formats.h"
#include "ops/simd.h"
#include "tests/support/evaluate.h"
#include "tests/support/test.h"

#include <string.h>

static void *allocate(struct region *memory, size_t count, size_t item_bytes)
{
    void *items = region_alloc(memory, count + 1, item_bytes);
    REQUIRE(items);
    return items;
}

struct tensor tensor_channels_last(struct region *memory, const struct tensor *from)
{
    struct tensor to = {allocate(memory, tensor_bytes(from), 1), from->dtype, from->shape};
    int rank = from->shape.rank;
    for (int axis = 1; axis < rank; axis++)
        to.shape.dims[axis] = from->shape.dims[axis + 1 < rank ? axis + 1 : 1];
    int64_t channels = from->shape.dims[1], pixels = shape_product(&from->shape, 2, rank);
    size_t bytes = dtype_bytes(from->dtype);
    for (int64_t i = 0; i < shape_elements(&from->shape); i++) {
        int64_t within = i % (channels * pixels);
        int64_t moved = i - within + within % pixels * channels + within / pixels;
        memcpy((char *)to.data + moved * bytes, (char *)from->data + i * bytes, bytes);
    }
    return to;
}

struct feed {
    const struct model *model;
    const void *const *inputs;
};

static ebb_status feed_input(void *context, int port, uint64_t first, size_t count, void *elements,
                             ebb_error *error)
{
    (void)error;
    const struct feed *feed = context;
    size_t bytes = dtype_bytes(dtype_computed(feed->model->inputs.items[port]->dtype));
    memcpy(elements, (const char *)feed->inputs[port] + first * bytes, count * bytes);
    return EBB_OK;
}

static ebb_status bind_state(const struct model *model, struct graph *graph,
                             struct evaluation *evaluation, ebb_error *error)
{
    struct stored_layout *layouts = allocate(&graph->region, model->tensors.count, sizeof *layouts);
    struct binding *state = allocate(&graph->region, model->tensors.count, sizeof *state);
    lower_stored_layouts(model, layouts);
    evaluation->state = state;
    FOR_EACH (value, &graph->values) {
        if ((*value)->kind != VALUE_STATE)
            continue;
        const struct model_tensor *tensor = model->tensors.items[(*value)->key.tensor];
        const struct stored_layout *layout = &layouts[tensor->index];
        REQUIRE(layout->dtype == (*value)->dtype && shape_equal(&layout->shape, &(*value)->shape));
        struct tensor stored = {allocate(&graph->region, value_bytes(*value), 1), layout->dtype,
                                tensor->shape};
        TRY(payload_read(model, tensor, 1, 0, (size_t)shape_elements(&stored.shape), stored.dtype,
                         stored.data, error));
        if (layout->channels_last)
            stored = tensor_channels_last(&graph->region, &stored);
        state[evaluation->state_count++] = (struct binding){*value, stored.data};
    }
    return EBB_OK;
}

ebb_status model_run(const struct model *model, struct model_run *run, ebb_error *error)
{
    struct graph *graph = &run->graph;
    size_t count = model->outputs.count;
    struct lowered *outputs = allocate(&graph->region, count, sizeof *outputs);
    TRY(lower_model(&(struct lower_request){model, run->batch, run->training}, graph, outputs,
                    count, error));

    struct binding *results = allocate(&graph->region, count, sizeof *results);
    struct value **kept = allocate(&graph->region, count, sizeof *kept);
    run->outputs = allocate(&graph->region, count, sizeof *run->outputs);
    for (size_t i = 0; i < count; i++) {
        struct value *value = kept[i] = lowered_in_order(graph, &outputs[i], NULL);
        results[i] = (struct binding){value, allocate(&graph->region, value_bytes(value), 1)};
        run->outputs[i] = tensor_whole(value->dtype, &value->shape, results[i].data);
    }
    graph_prune(graph, kept, (int)count);

    struct feed feed = {model, run->inputs};
    struct step_context step = {.update = 1, .transfer = feed_input, .context = &feed};
    struct evaluation evaluation = {run->tile_bytes, .isa = simd_best(), .step = &step,
                                    .results = results, .result_count = count};
    TRY(bind_state(model, graph, &evaluation, error));
    return evaluate_graph(graph, &evaluation, error);
}
