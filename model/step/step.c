/* Puts a step together: forward, loss, what is sent out, and then backward with the updates. */
#include "model/step/step.h"

#include "graph/autodiff.h"
#include "model/lower/lower.h"
#include "model/step/detection.h"
#include "model/step/output/head.h"
#include "model/step/segment.h"
#include "model/step/weight_forms.h"
#include "ops/basic/basic.h"
#include "ops/port.h"
#include "ops/rules.h"
#include "ops/training/optimizer.h"

#include <string.h>

/* The seed is empty unless the caller has a loss of its own. */
static struct seed send_output(const struct step_request *request, struct graph *graph,
                               const struct head *head)
{
    struct value *plain = lowered_in_order(graph, &head->lowered, NULL);
    make_send(graph, PORT_OUTPUT,
              request->finds_boxes ? make_found_boxes(graph, plain, request->suppression) : plain);
    if (request->kind != STEP_OWN_LOSS)
        return (struct seed){0};
    return (struct seed){plain,
                         make_receive(graph, PORT_OUTPUT_GRADIENT, DTYPE_F32, &plain->shape, true)};
}

/* ---- Backward ---- */

/* Keeps the order among the updates, and among the other nodes. */
static ebb_status move_updates_last(struct graph *graph, ebb_error *error)
{
    struct node **nodes = graph->nodes.items;
    struct node **updates = calloc(graph->nodes.count + 1, sizeof *updates);
    if (!updates)
        return fail_memory(error);
    size_t update_count = 0, other_count = 0;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        if (nodes[i]->op->is_update)
            updates[update_count++] = nodes[i];
        else
            nodes[other_count++] = nodes[i];
    }
    if (update_count > 0)
        memcpy(nodes + other_count, updates, update_count * sizeof *updates);
    free(updates);
    return EBB_OK;
}

ebb_status step_refuse_untrainable(const struct model *model, ebb_error *error)
{
    return fail(error, EBB_INVALID,
                "%s has nothing to train: no gradient leads from its first output, %s, to a "
                "parameter that is not frozen. `ebbtrain inspect` shows the role of each "
                "tensor, and --train changes it",
                model->source, model->outputs.items[0]->name);
}

/* From `count` values that need a gradient, and have one. */
static ebb_status add_backward(const struct step_request *request, struct graph *graph,
                               struct value *const *values, struct value *const *gradients,
                               size_t count, ebb_error *error)
{
    TRY(move_updates_last(graph, error));
    struct weight_form *forms = weight_forms_of(request->model);
    if (!forms)
        return fail_memory(error);
    struct optimizer optimizer = {request->optimizer, request->only_accumulates, forms};
    struct autodiff autodiff = {make_gradient_sum, optimizer_add_weight, &optimizer};
    graph_differentiate_all(graph, values, gradients, count, &autodiff);
    optimizer_finish(graph, &optimizer);
    free(forms);
    TRY(graph_status(graph, error));
    return optimizer.weight_count > 0 || request->part.pass != PASS_WHOLE
               ? EBB_OK
               : step_refuse_untrainable(request->model, error);
}

/* ---- The passes ---- */

static struct lower_request lowering_for(const struct step_request *request,
                                         struct lowering_end *end)
{
    const struct segment *segment = request->part.segment;
    return (struct lower_request){
        .model = request->model,
        .batch = request->batch,
        .training = step_trains(request),
        .receives_once = request->kind == STEP_OWN_LOSS && !segment,
        .cut = request->cut,
        .real_samples = request->real_samples,
        .skips_statistics = request->part.pass == PASS_FORWARD,
        .max_trips = request->max_trips,
        .entry = segment ? &segment->entry : NULL,
        .end = segment ? end : NULL,
        .front = request->front,
    };
}

static ebb_status build_detection(const struct step_request *request, struct graph *graph,
                                  ebb_error *error)
{
    struct detection_seeds seeds;
    TRY(detection_build_loss(lowering_for(request, NULL), graph, &seeds, error));
    return step_trains(request)
               ? add_backward(request, graph, seeds.values, seeds.gradients, seeds.count, error)
               : EBB_OK;
}

static ebb_status build_to_output(const struct step_request *request, struct graph *graph,
                                  ebb_error *error)
{
    const struct model *model = request->model;
    struct lowering_end end = {0};
    bool has_loss = request->kind == STEP_TRAIN || request->kind == STEP_EVALUATE;
    struct targets targets =
        has_loss
            ? model_targets(model, request->loss)
            : (struct targets){1, {request->output ? request->output : model_main_output(model)}};
    if (has_loss && targets.count > 0 && loss_is_detection(model, targets.losses[0]))
        return build_detection(request, graph, error);
    struct head heads[EBB_MAX_TARGETS];
    struct value *values[EBB_MAX_TARGETS], *gradients[EBB_MAX_TARGETS];
    TRY(heads_lower(lowering_for(request, &end), &targets, has_loss, graph, heads, error));
    for (size_t i = 0; i < targets.count; i++) {
        if (has_loss)
            TRY(head_take_ending_off(graph, &heads[i], error));
        values[i] = heads[i].lowered.value;
    }
    rules_apply(graph, values, (int)targets.count);
    graph->current_name = "loss";
    size_t seeds = 0;
    for (size_t i = 0; i < targets.count; i++) {
        heads[i].lowered.value = values[i];
        struct seed seed = has_loss ? head_add_loss(request, graph, &heads[i], i)
                                    : send_output(request, graph, &heads[i]);
        TRY(graph_status(graph, error));
        if (seed.value && seed.value->needs_gradient) {
            values[seeds] = seed.value;
            gradients[seeds++] = seed.gradient;
        }
    }
    return step_trains(request) ? add_backward(request, graph, values, gradients, seeds, error)
                                : EBB_OK;
}

/* Both passes keep the same values through the rules, and so compute them in the same way. */
static ebb_status build_to_exit(const struct step_request *request, struct graph *graph,
                                ebb_error *error)
{
    const struct step_part *part = &request->part;
    struct lowering_end end = {0};
    struct lower_request lowering = lowering_for(request, &end);
    struct lowered unreached;
    TRY(lower_model(&lowering, graph, &unreached, 1, error));
    size_t bindings = end.boundary.count, count = 0;
    struct value **values = region_alloc(&graph->region, 2 * bindings, sizeof *values);
    if (!values)
        return fail_memory(error);
    for (size_t i = 0; i < bindings; i++)
        if (end.values[i])
            values[count++] = end.values[i];
    rules_apply(graph, values, (int)count);
    graph->current_name = "a later segment";
    count = 0;
    for (size_t i = 0; i < bindings; i++) {
        struct value *value = end.values[i];
        if (value && part->pass == PASS_FORWARD)
            make_send(graph, crossing_port(CROSSING_EXIT, i), value);
        if (!value || part->pass == PASS_FORWARD || !end.boundary.bindings[i].needs_gradient ||
            (part->has_gradient && !part->has_gradient(part->context, i)))
            continue;
        values[count] = value;
        values[bindings + count++] = make_receive(graph, crossing_port(CROSSING_EXIT_GRADIENT, i),
                                                  DTYPE_F32, &value->shape, false);
    }
    return part->pass == PASS_FORWARD
               ? EBB_OK
               : add_backward(request, graph, values, values + bindings, count, error);
}

static ebb_status build_over_sums(const struct step_request *request, struct graph *graph,
                                  ebb_error *error)
{
    const struct step_part *part = &request->part;
    struct weight_form *forms = weight_forms_of(request->model);
    if (!forms)
        return fail_memory(error);
    struct optimizer optimizer = {request->optimizer, .forms = forms};
    if (part->pass == PASS_UPDATE && request->optimizer.clip_norm > 0)
        optimizer.squared_norm =
            make_receive(graph, PORT_SQUARED_NORM, DTYPE_F64, &(struct shape){0}, false);
    for (const uint32_t *index = part->weights; index < part->weights + part->weight_count;
         index++) {
        const struct model_tensor *weight = request->model->tensors.items[*index];
        graph->current_name = weight->name;
        if (part->is_chosen[*index] && model_tensor_is_trained(weight))
            (part->pass == PASS_NORM ? optimizer_measure_sum
                                     : optimizer_apply_sum)(graph, &optimizer, *index);
    }
    free(forms);
    if (part->pass == PASS_NORM && optimizer.squared_norm)
        make_send(graph, PORT_SQUARED_NORM, optimizer.squared_norm);
    return EBB_OK;
}

ebb_status step_build(const struct step_request *request, struct graph *graph, ebb_error *error)
{
    static ebb_status (*const builders[])(const struct step_request *, struct graph *,
                                          ebb_error *) = {
        [PASS_WHOLE] = build_to_output, [PASS_FORWARD] = build_to_exit,
        [PASS_LAST] = build_to_output,  [PASS_BACKWARD] = build_to_exit,
        [PASS_NORM] = build_over_sums,  [PASS_UPDATE] = build_over_sums};
    graph->in_integers = request->precision == EBB_PRECISION_INT8;
    graph->keeps_products_apart = request->is_for_cluster;
    TRY(builders[request->part.pass](request, graph, error));
    rules_apply_late(graph, NULL, 0);
    return graph_status(graph, error);
}
