/* Puts a step together: forward, loss, what is sent out, and then backward with the updates. */
#include "model/step/step.h"

#include "graph/autodiff.h"
#include "model/edit/output_scale.h"
#include "model/lower/lower.h"
#include "model/step/detection.h"
#include "model/step/segment.h"
#include "model/step/weight_forms.h"
#include "ops/basic/basic.h"
#include "ops/port.h"
#include "ops/rules.h"
#include "ops/training/cross_entropy.h"
#include "ops/training/frozen_head.h"
#include "ops/training/optimizer.h"

#include <inttypes.h>
#include <string.h>

/* ---- The model's outputs ---- */

/* One output on its way into a loss. */
struct head {
    const struct model *model;
    struct model_tensor *tensor;
    enum ebb_loss loss;
    struct lowered lowered;
    int class_axis;
    bool is_packed; /* its labels arrive lined up with the logits that predict them */
};

/* For "the %soutput". */
static const char *ordinal(const struct head *head)
{
    return head->tensor == head->model->outputs.items[0] ? "first " : "";
}

static ebb_status check_output(const struct head *head, int64_t batch, ebb_error *error)
{
    const char *source = head->model->source, *name = head->tensor->name;
    struct shape shape = lowered_shape(&head->lowered);
    if (head->lowered.value->dtype != DTYPE_F32)
        return fail(error, EBB_INVALID,
                    "%s: the %soutput, %s, is of type %s. Export the model with its float "
                    "scores as the %soutput",
                    source, ordinal(head), name, dtype_name(head->lowered.value->dtype),
                    ordinal(head));
    if (shape.rank == 0 || shape.dims[0] != batch || shape_elements(&shape) == 0)
        return fail(error, EBB_INVALID,
                    "%s: the %soutput, %s, has shape %s at batch %" PRId64
                    ". Export the model with %s output that has values for each sample, and "
                    "the batch as its axis 0%s",
                    source, ordinal(head), name, format_shape(&shape).text, batch,
                    *ordinal(head) ? "a first" : "an",
                    shape.rank == 0 && strcmp(name, "loss") != 0
                        ? ". If it is the model's own loss, name it 'loss'"
                        : "");
    return EBB_OK;
}

/* Lowers the outputs together, so that they share what lies under them. */
static ebb_status lower_heads(struct lower_request request, const struct targets *targets,
                              bool has_loss, struct graph *graph, struct head *heads,
                              ebb_error *error)
{
    const struct model *model = request.model;
    if (model->outputs.count == 0)
        return fail(error, EBB_INVALID, "%s has no output", model->source);
    struct lowered outputs[EBB_MAX_TARGETS];
    request.outputs = targets->outputs;
    TRY(lower_model(&request, graph, outputs, targets->count, error));
    for (size_t i = 0; i < targets->count; i++) {
        heads[i] = (struct head){model, targets->outputs[i], targets->losses[i], outputs[i],
                                 .is_packed = request.cut.rows > 0};
        graph->current_name = heads[i].tensor->name;
        if (!has_loss || !output_is_loss(model, heads[i].tensor))
            TRY(check_output(&heads[i], request.batch, error));
    }
    return EBB_OK;
}

/* ---- The loss ---- */

static bool has_classes(enum ebb_loss loss)
{
    return loss == EBB_LOSS_AUTO || loss == EBB_LOSS_CROSS_ENTROPY || loss == EBB_LOSS_CAUSAL_LM;
}

/* Fails unless the loss can take the output. Sets the class axis for a loss that has classes. */
static ebb_status check_ending(const struct head *head, const struct shape *shape,
                               struct ending *ending, ebb_error *error)
{
    const struct model *model = head->model;
    enum ebb_loss loss = head->loss;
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
                    "%s: the %soutput, %s, %s. Export the model with its logits as the %soutput",
                    model->source, ordinal(head), head->tensor->name, reason, ordinal(head));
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
static ebb_status take_ending_off(struct graph *graph, struct head *head, ebb_error *error)
{
    if ((!has_classes(head->loss) && head->loss != EBB_LOSS_BCE) ||
        output_is_loss(head->model, head->tensor))
        return EBB_OK;
    struct ending ending;
    struct lowered *output = &head->lowered;
    struct shape shape = lowered_shape(output);
    TRY(ending_read(head->tensor, graph, output, &ending, error));
    if (ending.is_cut_off) {
        struct step_interface whole;
        TRY(step_describe_output(head->model, head->tensor, head->loss, &whole, error));
        ending = whole.ending;
    }
    TRY(check_ending(head, &shape, &ending, error));
    output->value = (has_classes(head->loss) ? ending_class_logits
                                             : ending_binary_logits)(graph, &ending, output->value);
    head->class_axis = ending.class_axis;
    return graph_status(graph, error);
}

static bool takes_soft_labels(const struct head *head)
{
    return head->tensor->has_soft_labels && head->loss != EBB_LOSS_CAUSAL_LM;
}

static void order_classes_last(int rank, int class_axis, int *order)
{
    for (int axis = 0; axis < rank - 1; axis++)
        order[axis] = axis < class_axis ? axis : axis + 1;
    order[rank - 1] = class_axis;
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

/* NULL unless this step weighs the target's classes. */
static struct value *class_weights(const struct step_request *request, struct graph *graph,
                                   int64_t classes, size_t target)
{
    if (target > 0 || request->kind != STEP_TRAIN || !request->class_weight_count)
        return NULL;
    if ((int64_t)request->class_weight_count != classes)
        return graph_fail(graph, EBB_INVALID,
                          "there are %zu class weights, and %" PRId64 " classes",
                          request->class_weight_count, classes);
    return graph_constant(graph, DTYPE_F32, &SHAPE(classes), request->class_weights);
}

/* Each of these adds the nodes of a loss: they receive its target, and send its metrics. */

static struct loss add_soft_loss(struct graph *graph, const struct head *head, size_t target,
                                 struct value *logits, struct value *weights)
{
    struct shape shape = lowered_shape(&head->lowered);
    int order[MAX_RANK];
    order_classes_last(shape.rank, head->class_axis, order);
    struct value *wanted =
        make_receive(graph, target_port(PORT_TARGET, target), DTYPE_F32, &shape, false);
    return make_soft_cross_entropy(graph, logits, make_transpose(graph, wanted, order), weights);
}

static struct loss add_hard_loss(struct graph *graph, const struct head *head, size_t target,
                                 struct value *logits, struct value *weights)
{
    struct shape shape = shape_without_axis(lowered_shape(&head->lowered), head->class_axis);
    struct value *labels =
        make_receive(graph, target_port(PORT_TARGET, target), DTYPE_I64, &shape, false);
    if (head->loss == EBB_LOSS_CAUSAL_LM && !head->is_packed)
        labels = next_labels(graph, labels);
    return frozen_head_features(logits) ? make_frozen_head_loss(graph, logits, labels, weights)
                                        : make_cross_entropy(graph, logits, labels, weights);
}

static struct seed add_class_loss(const struct step_request *request, struct graph *graph,
                                  const struct head *head, size_t target)
{
    int order[MAX_RANK];
    order_classes_last(head->lowered.value->shape.rank, head->class_axis, order);
    struct value *logits = lowered_in_order(graph, &head->lowered, order);
    int64_t classes = lowered_shape(&head->lowered).dims[head->class_axis];
    struct loss loss = (takes_soft_labels(head) ? add_soft_loss : add_hard_loss)(
        graph, head, target, logits, class_weights(request, graph, classes, target));
    make_send(graph, target_port(PORT_METRICS, target), loss.summary);
    if (request->scores_classes && request->kind == STEP_EVALUATE && target == 0 &&
        head->loss != EBB_LOSS_CAUSAL_LM && classes <= EBB_MOST_SCORED_CLASSES)
        make_send(graph, PORT_CLASS_SUMS,
                  make_class_sums(graph, loss.labels, loss.statistics, classes));
    struct value *features = takes_soft_labels(head) ? NULL : frozen_head_features(logits);
    return (struct seed){features ? features : logits, loss.gradient};
}

/* The gradient of the same loss on standardized labels, which does not depend on their unit. */
static struct value *in_standard_units(struct graph *graph, struct value *gradient,
                                       enum ebb_loss loss, const struct model_tensor *deviations)
{
    struct value *unit =
        graph_constant(graph, DTYPE_F32, &deviations->shape, deviations->payload.bytes);
    return make_divide(graph, gradient,
                       loss == EBB_LOSS_MSE ? make_unary(graph, FN_SQUARE, unit) : unit);
}

static struct seed add_pointwise_loss(struct graph *graph, const struct head *head, size_t target)
{
    struct shape shape = lowered_shape(&head->lowered);
    struct value *wanted =
        make_receive(graph, target_port(PORT_TARGET, target), DTYPE_F32, &shape, false);
    const struct model_tensor *deviations =
        head->loss == EBB_LOSS_BCE ? NULL : output_deviations(head->tensor);
    const int *order = head->lowered.order[0] == 0 && !deviations ? head->lowered.order : NULL;
    struct value *output = lowered_in_order(graph, &head->lowered, order);
    struct loss loss = make_pointwise_loss(graph, head->loss, output,
                                           order ? make_transpose(graph, wanted, order) : wanted);
    make_send(graph, target_port(PORT_METRICS, target), loss.summary);
    if (deviations)
        loss.gradient = in_standard_units(graph, loss.gradient, head->loss, deviations);
    return (struct seed){output, loss.gradient};
}

static struct seed add_model_loss(struct graph *graph, const struct head *head)
{
    struct value *loss = head->lowered.value;
    if (shape_elements(&loss->shape) != 1)
        graph_fail(graph, EBB_INVALID, "%s declares this output as one number, and it has shape %s",
                   head->model->source, format_shape(&loss->shape).text);
    make_send(graph, PORT_MODEL_LOSS, loss);
    return (struct seed){loss,
                         make_receive(graph, PORT_BATCH_FACTOR, DTYPE_F32, &loss->shape, false)};
}

static struct seed add_loss(const struct step_request *request, struct graph *graph,
                            const struct head *head, size_t target)
{
    if (target == 0 && request->class_weight_count && request->kind == STEP_TRAIN &&
        (!has_classes(head->loss) || output_is_loss(head->model, head->tensor)))
        graph_fail(graph, EBB_INVALID,
                   "class weights are for cross-entropy, and the loss is another");
    if (output_is_loss(head->model, head->tensor))
        return add_model_loss(graph, head);
    return has_classes(head->loss) ? add_class_loss(request, graph, head, target)
                                   : add_pointwise_loss(graph, head, target);
}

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
    TRY(lower_heads(lowering_for(request, &end), &targets, has_loss, graph, heads, error));
    for (size_t i = 0; i < targets.count; i++) {
        if (has_loss)
            TRY(take_ending_off(graph, &heads[i], error));
        values[i] = heads[i].lowered.value;
    }
    rules_apply(graph, values, (int)targets.count);
    graph->current_name = "loss";
    size_t seeds = 0;
    for (size_t i = 0; i < targets.count; i++) {
        heads[i].lowered.value = values[i];
        struct seed seed = has_loss ? add_loss(request, graph, &heads[i], i)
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

/* ---- Entry points ---- */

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

static ebb_status describe_head(const struct head *head, struct graph *graph,
                                struct step_interface *interface, ebb_error *error)
{
    struct shape shape = lowered_shape(&head->lowered), sample = shape_without_axis(shape, 0);
    *interface = (struct step_interface){sample, DTYPE_F32, sample};
    if (loss_is_detection(head->model, head->loss))
        return detection_describe(head->model, interface, error);
    struct ending *ending = &interface->ending;
    TRY(ending_read(head->tensor, graph, &head->lowered, ending, error));
    ending->logits = NULL;
    TRY(check_ending(head, &shape, ending, error));
    if (has_classes(head->loss))
        interface->classes = shape.dims[ending->class_axis];
    if (has_classes(head->loss) && !takes_soft_labels(head)) {
        interface->label_dtype = DTYPE_I64;
        interface->labels = shape_without_axis(sample, ending->class_axis - 1);
    }
    return EBB_OK;
}

static ebb_status describe_path(const struct lower_request *request, const struct targets *one,
                                struct step_interface *interface, ebb_error *error)
{
    struct graph graph = {0};
    struct head head;
    ebb_status status = lower_heads(*request, one, false, &graph, &head, error);
    if (status == EBB_OK)
        status = describe_head(&head, &graph, interface, error);
    graph_free(&graph);
    return status;
}

ebb_status step_describe_cut(const struct model *model, struct model_tensor *output,
                             enum ebb_loss loss, struct sequence_cut cut,
                             struct step_interface *interface, ebb_error *error)
{
    const struct targets one = {1, {output}, {loss}};
    /* The size that it was exported with always fits. Of the others, 1 might be squeezed away. */
    int64_t exported = model_exported_batch(model);
    struct lower_request request = {.model = model,
                                    .batch = exported > 0 ? exported : 2,
                                    .cut = cut,
                                    .max_trips = MAX_TRIPS,
                                    .guess = GUESS_MOST};
    ebb_status status = describe_path(&request, &one, interface, error);
    /* Every path has the same output, but some may suit only one sample, or no data at all. */
    for (int other = 1; other < 4 && status == EBB_INVALID && model->bodies.count > 0; other++) {
        request.batch = exported > 0 ? exported : 2 - other % 2;
        request.guess = other < 2 ? GUESS_MOST : GUESS_LEAST;
        if (describe_path(&request, &one, interface, NULL) == EBB_OK)
            return EBB_OK;
    }
    return status;
}
