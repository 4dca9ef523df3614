/* Puts a step together: forward, loss, what is sent out, and then backward with the updates. */
#include "model/step/step.h"

#include "graph/autodiff.h"
#include "model/lower/lower.h"
#include "model/step/segment.h"
#include "ops/basic/basic.h"
#include "ops/port.h"
#include "ops/rules.h"
#include "ops/training/loss.h"
#include "ops/training/optimizer.h"

#include <inttypes.h>
#include <string.h>

/* ---- The model's output ---- */

static ebb_status lower_first_output(const struct lower_request *request, struct graph *graph,
                                     struct lowered *output, ebb_error *error)
{
    const struct model *model = request->model;
    if (model->outputs.count == 0)
        return fail(error, EBB_INVALID, "%s has no output", model->source);
    TRY(lower_model(request, graph, output, 1, error));
    graph->current_name = model->outputs.items[0]->name;
    struct shape shape = lowered_shape(output);
    if (output->value->dtype != DTYPE_F32)
        return fail(error, EBB_INVALID,
                    "%s: the first output, %s, is of type %s. Export the model with its float "
                    "scores as the first output",
                    model->source, graph->current_name, dtype_name(output->value->dtype));
    if (shape.rank == 0 || shape.dims[0] != request->batch || shape_elements(&shape) == 0)
        return fail(error, EBB_INVALID,
                    "%s: the first output, %s, has shape %s at batch %" PRId64
                    ". Export the model with a first output that has values for each sample, and "
                    "the batch as its axis 0",
                    model->source, graph->current_name, format_shape(&shape).text, request->batch);
    return EBB_OK;
}

/* ---- The loss ---- */

static bool has_classes(enum ebb_loss loss)
{
    return loss == EBB_LOSS_AUTO || loss == EBB_LOSS_CROSS_ENTROPY || loss == EBB_LOSS_CAUSAL_LM;
}

/* Fails unless the loss can take the output. Sets the class axis for a loss that has classes. */
static ebb_status check_ending(const struct model *model, enum ebb_loss loss,
                               const struct shape *shape, struct ending *ending, ebb_error *error)
{
    const char *reason = has_classes(loss)      ? ending->against_classes
                         : loss == EBB_LOSS_BCE ? ending->against_bce
                                                : NULL;
    if (loss == EBB_LOSS_CAUSAL_LM && (shape->rank != 3 || shape->dims[1] < 2))
        return fail(error, EBB_INVALID,
                    "%s: causal-lm needs an output of [batch, positions, vocabulary] with at least "
                    "2 positions, and this one is %s",
                    model->source, format_shape(shape).text);
    if (loss == EBB_LOSS_CAUSAL_LM && !reason && ending->is_softmax && ending->class_axis != 2)
        reason = "is a softmax over the positions, and not over the vocabulary";
    if (reason)
        return fail(error, EBB_INVALID,
                    "%s: the first output, %s, %s. Export the model with its logits as the first "
                    "output",
                    model->source, model->outputs.items[0]->name, reason);
    if (has_classes(loss) && shape->rank < 2)
        return fail(error, EBB_INVALID,
                    "%s: cross-entropy needs a score for each class, and the output is one number "
                    "a sample. Use the loss bce, mse or l1",
                    model->source);
    if (loss == EBB_LOSS_CAUSAL_LM)
        ending->class_axis = 2;
    return EBB_OK;
}

/* Puts the logits in the place of an output that a softmax or a sigmoid has made of them. */
static ebb_status take_ending_off(const struct step_request *request, struct graph *graph,
                                  struct lowered *output, int *class_axis, ebb_error *error)
{
    if (!has_classes(request->loss) && request->loss != EBB_LOSS_BCE)
        return EBB_OK;
    struct ending ending;
    struct shape shape = lowered_shape(output);
    TRY(ending_read(request->model, graph, output, &ending, error));
    if (ending.is_cut_off) {
        struct step_interface whole;
        TRY(step_describe(request->model, request->loss, &whole, error));
        ending = whole.ending;
    }
    TRY(check_ending(request->model, request->loss, &shape, &ending, error));
    output->value = (has_classes(request->loss) ? ending_class_logits : ending_binary_logits)(
        graph, &ending, output->value);
    *class_axis = ending.class_axis;
    return graph_status(graph, error);
}

static struct value *with_classes_last(struct graph *graph, const struct lowered *logits,
                                       int class_axis)
{
    int rank = logits->value->shape.rank, order[MAX_RANK];
    for (int axis = 0; axis < rank - 1; axis++)
        order[axis] = axis < class_axis ? axis : axis + 1;
    order[rank - 1] = class_axis;
    return lowered_in_order(graph, logits, order);
}

/* [N, T]: each position gets the label of the next, and the last is ignored. */
static struct value *next_labels(struct graph *graph, struct value *labels)
{
    int64_t ignored = IGNORED_LABEL;
    struct value *last = graph_constant(graph, DTYPE_I64, &SHAPE(1, 1), &ignored);
    struct value *parts[2];
    parts[0] = make_slice(graph, labels, 1, 1, labels->shape.dims[1]);
    parts[1] = make_broadcast(graph, last, &SHAPE(labels->shape.dims[0], 1));
    return make_concat(graph, parts, 2, 1);
}

/* Where the backward pass starts. */
struct seed {
    struct value *value, *gradient;
};

static ebb_status send_loss(const struct step_request *request, struct graph *graph,
                            const struct lowered *output, int class_axis, struct seed *seed,
                            ebb_error *error)
{
    struct shape shape = lowered_shape(output);
    struct loss loss;
    if (has_classes(request->loss)) {
        seed->value = with_classes_last(graph, output, class_axis);
        shape = shape_without_axis(shape, class_axis);
        struct value *labels = make_receive(graph, PORT_LABELS, DTYPE_I64, &shape, false);
        if (request->loss == EBB_LOSS_CAUSAL_LM)
            labels = next_labels(graph, labels);
        loss = make_cross_entropy(graph, seed->value, labels);
    } else {
        struct value *targets = make_receive(graph, PORT_LABELS, DTYPE_F32, &shape, false);
        const int *order = output->order[0] == 0 ? output->order : NULL;
        seed->value = lowered_in_order(graph, output, order);
        loss = make_pointwise_loss(graph, request->loss, seed->value,
                                   order ? make_transpose(graph, targets, order) : targets);
    }
    make_send(graph, PORT_LOSS, loss.summary);
    seed->gradient = loss.gradient;
    return graph_status(graph, error);
}

static ebb_status send_output(const struct step_request *request, struct graph *graph,
                              const struct lowered *output, struct seed *seed, ebb_error *error)
{
    struct value *plain = lowered_in_order(graph, output, NULL);
    make_send(graph, PORT_OUTPUT, plain);
    if (request->kind == STEP_OWN_LOSS) {
        seed->value = plain;
        seed->gradient = make_receive(graph, PORT_OUTPUT_GRADIENT, DTYPE_F32, &plain->shape, true);
    }
    return graph_status(graph, error);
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
    struct optimizer optimizer = {request->optimizer, request->only_accumulates};
    struct autodiff autodiff = {make_add, optimizer_add_weight, &optimizer};
    graph_differentiate_all(graph, values, gradients, count, &autodiff);
    optimizer_finish(graph, &optimizer);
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
    };
}

static ebb_status build_to_output(const struct step_request *request, struct graph *graph,
                                  ebb_error *error)
{
    struct lowering_end end = {0};
    struct lower_request lowering = lowering_for(request, &end);
    struct lowered output;
    TRY(lower_first_output(&lowering, graph, &output, error));
    bool has_loss = request->kind == STEP_TRAIN || request->kind == STEP_EVALUATE;
    int class_axis = 0;
    if (has_loss)
        TRY(take_ending_off(request, graph, &output, &class_axis, error));
    rules_apply(graph, &output.value, 1);
    graph->current_name = "loss";
    struct seed seed = {0};
    if (has_loss)
        TRY(send_loss(request, graph, &output, class_axis, &seed, error));
    else
        TRY(send_output(request, graph, &output, &seed, error));
    if (!seed.value || !lowering.training)
        return EBB_OK;
    return add_backward(request, graph, &seed.value, &seed.gradient, seed.value->needs_gradient,
                        error);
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
    struct stored_layout *layouts = calloc(request->model->tensors.count, sizeof *layouts);
    if (!layouts)
        return fail_memory(error);
    lower_stored_layouts(request->model, layouts);
    struct optimizer optimizer = {request->optimizer};
    if (part->pass == PASS_UPDATE && request->optimizer.clip_norm > 0)
        optimizer.squared_norm =
            make_receive(graph, PORT_SQUARED_NORM, DTYPE_F64, &(struct shape){0}, false);
    for (const uint32_t *index = part->weights; index < part->weights + part->weight_count;
         index++) {
        const struct model_tensor *weight = request->model->tensors.items[*index];
        graph->current_name = weight->name;
        if (part->is_chosen[*index] && model_tensor_is_trained(weight))
            (part->pass == PASS_NORM ? optimizer_measure_sum : optimizer_apply_sum)(
                graph, &optimizer, *index, &layouts[*index].shape);
    }
    free(layouts);
    if (part->pass == PASS_NORM && optimizer.squared_norm)
        make_send(graph, PORT_SQUARED_NORM, optimizer.squared_norm);
    return EBB_OK;
}

/* ---- Entry points ---- */

ebb_status step_build(const struct step_request *request, struct graph *graph, ebb_error *error)
{
    static ebb_status (*const builders[])(const struct step_request *, struct graph *,
                                          ebb_error *) = {
        [PASS_WHOLE] = build_to_output, [PASS_FORWARD] = build_to_exit,
        [PASS_LAST] = build_to_output,  [PASS_BACKWARD] = build_to_exit,
        [PASS_NORM] = build_over_sums,  [PASS_UPDATE] = build_over_sums};
    TRY(builders[request->part.pass](request, graph, error));
    graph_prune(graph, NULL, 0);
    return graph_status(graph, error);
}

static ebb_status describe_output(const struct model *model, enum ebb_loss loss,
                                  struct graph *graph, const struct lowered *output,
                                  struct step_interface *interface, ebb_error *error)
{
    struct shape shape = lowered_shape(output), sample = shape_without_axis(shape, 0);
    *interface = (struct step_interface){sample, DTYPE_F32, sample};
    struct ending *ending = &interface->ending;
    TRY(ending_read(model, graph, output, ending, error));
    ending->logits = NULL;
    TRY(check_ending(model, loss, &shape, ending, error));
    if (has_classes(loss)) {
        interface->label_dtype = DTYPE_I64;
        interface->labels = shape_without_axis(sample, ending->class_axis - 1);
        interface->classes = shape.dims[ending->class_axis];
    }
    return EBB_OK;
}

static ebb_status describe_path(const struct lower_request *request, enum ebb_loss loss,
                                struct step_interface *interface, ebb_error *error)
{
    struct graph graph = {0};
    struct lowered output;
    ebb_status status = lower_first_output(request, &graph, &output, error);
    if (status == EBB_OK)
        status = describe_output(request->model, loss, &graph, &output, interface, error);
    graph_free(&graph);
    return status;
}

ebb_status step_describe_cut(const struct model *model, enum ebb_loss loss, struct sequence_cut cut,
                             struct step_interface *interface, ebb_error *error)
{
    /* The size that it was exported with always fits. Of the others, 1 might be squeezed away. */
    int64_t exported = model_exported_batch(model);
    struct lower_request request = {.model = model,
                                    .batch = exported > 0 ? exported : 2,
                                    .cut = cut,
                                    .max_trips = MAX_TRIPS,
                                    .guess = GUESS_MOST};
    ebb_status status = describe_path(&request, loss, interface, error);
    /* Every path has the same output, but some may suit only one sample, or no data at all. */
    for (int other = 1; other < 4 && status == EBB_INVALID && model->bodies.count > 0; other++) {
        request.batch = exported > 0 ? exported : 2 - other % 2;
        request.guess = other < 2 ? GUESS_MOST : GUESS_LEAST;
        if (describe_path(&request, loss, interface, NULL) == EBB_OK)
            return EBB_OK;
    }
    return status;
}
