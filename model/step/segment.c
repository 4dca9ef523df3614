#include "model/step/segment.h"

#include "model/lower/lower.h"
#include "ops/nn/nn.h"

uint64_t segment_key(const struct step_request *request, const struct segment *before,
                     const void *decision)
{
    const uint64_t traits[] = {(uint64_t)request->batch, step_trains(request),
                               (uint64_t)request->real_samples};
    uint64_t key = fingerprint(traits, sizeof traits, before ? before->exit.key : 0);
    return before ? fingerprint(decision,
                                binding_bytes(&before->exit.bindings[before->exit.decided]), key)
                  : key;
}

static bool keep_boundary(struct region *region, struct boundary *boundary)
{
    boundary->bindings =
        region_copy(region, boundary->bindings, boundary->count * sizeof *boundary->bindings);
    for (size_t i = 0; boundary->bindings && i < boundary->count; i++) {
        struct binding *binding = &boundary->bindings[i];
        if (binding->constant &&
            !(binding->constant = region_copy(region, binding->constant, binding_bytes(binding))))
            return false;
    }
    return boundary->bindings != NULL;
}

static bool list_weights(struct graph *graph, struct region *region, struct segment *segment)
{
    bool *is_busy = graph_side_table(graph, sizeof *is_busy);
    if (!is_busy)
        return false;
    FOR_EACH (item, &graph->nodes) {
        const struct node *node = *item;
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] && value_bytes(node->outputs[0]) > 0)
                is_busy[node->inputs[i]->index] = true;
    }
    size_t count = 0;
    FOR_EACH (value, &graph->values)
        count += (*value)->kind == VALUE_STATE;
    segment->weights = region_alloc(region, count, sizeof *segment->weights);
    segment->weight_count = count;
    FOR_EACH (value, &graph->values)
        if (segment->weights && (*value)->kind == VALUE_STATE)
            segment->weights[is_busy[(*value)->index] ? segment->busy_weight_count++ : --count] =
                (*value)->key.tensor;
    free(is_busy);
    return segment->weights != NULL;
}

static bool list_statistics(const struct graph *graph, struct region *region,
                            struct segment *segment)
{
    size_t count = 0;
    float keep;
    FOR_EACH (node, &graph->nodes)
        count += is_statistic_update(*node, &keep);
    if (count && !(segment->statistics = region_alloc(region, count, sizeof *segment->statistics)))
        return false;
    FOR_EACH (node, &graph->nodes)
        if (is_statistic_update(*node, &keep))
            segment->statistics[segment->statistic_count++] =
                (struct segment_statistic){(*node)->inputs[0]->key.tensor, keep};
    return true;
}

static ebb_status trace(const struct step_request *request, struct graph *graph,
                        struct region *region, struct segment *segment, ebb_error *error)
{
    struct lowering_end end = {0};
    struct lowered output;
    struct lower_request lowering = {request->model,
                                     request->batch,
                                     step_trains(request),
                                     .max_trips = request->max_trips,
                                     .real_samples = request->real_samples,
                                     .entry = &segment->entry,
                                     .end = &end};
    TRY(lower_model(&lowering, graph, &output, 1, error));
    segment->is_last = !end.has_stopped;
    segment->exit = end.boundary;
    if (segment->is_last) {
        segment->output = lowered_shape(&output);
        segment->trains = output.value->needs_gradient;
    }
    for (size_t i = 0; i < end.boundary.count; i++)
        segment->trains |= end.values[i] && end.values[i]->needs_gradient;
    bool kept = (segment->is_last || keep_boundary(region, &segment->exit)) &&
                list_weights(graph, region, segment) && list_statistics(graph, region, segment);
    return kept ? EBB_OK : fail_memory(error);
}

ebb_status segment_trace(const struct step_request *request, const struct listing *listing,
                         const struct segment *before, const void *decision, struct region *region,
                         struct segment **result, ebb_error *error)
{
    struct segment *segment = *result = region_alloc(region, 1, sizeof *segment);
    if (!segment)
        return fail_memory(error);
    segment->key = segment_key(request, before, decision);
    segment->entry.listing = listing;
    if (before) {
        struct boundary *entry = &segment->entry;
        *entry = before->exit;
        entry->decision =
            region_copy(region, decision, binding_bytes(&entry->bindings[entry->decided]));
        if (!entry->decision)
            return fail_memory(error);
    }
    struct graph graph = {0};
    ebb_status status = trace(request, &graph, region, segment, error);
    graph_free(&graph);
    return status;
}
