/* Chooses the loss of an output, and adds its nodes. */
#include "model/step/output/head.h"

#include "model/edit/output_scale.h"
#include "ops/basic/basic.h"
#include "ops/training/cross_entropy.h"
#include "ops/training/frozen_head.h"

#include <inttypes.h>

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
    struct loss loss = (head_takes_soft_labels(head) ? add_soft_loss : add_hard_loss)(
        graph, head, target, logits, class_weights(request, graph, classes, target));
    make_send(graph, target_port(PORT_METRICS, target), loss.summary);
    if (request->scores_classes && request->kind == STEP_EVALUATE && target == 0 &&
        head->loss != EBB_LOSS_CAUSAL_LM && classes <= EBB_MOST_SCORED_CLASSES)
        make_send(graph, PORT_CLASS_SUMS,
                  make_class_sums(graph, loss.labels, loss.statistics, classes));
    struct value *features = head_takes_soft_labels(head) ? NULL : frozen_head_features(logits);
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

struct seed head_add_loss(const struct step_request *request, struct graph *graph,
                          const struct head *head, size_t target)
{
    if (target == 0 && request->class_weight_count && request->kind == STEP_TRAIN &&
        (!loss_has_classes(head->loss) || output_is_loss(head->model, head->tensor)))
        graph_fail(graph, EBB_INVALID,
                   "class weights are for cross-entropy, and the loss is another");
    if (output_is_loss(head->model, head->tensor))
        return add_model_loss(graph, head);
    return loss_has_classes(head->loss) ? add_class_loss(request, graph, head, target)
                                        : add_pointwise_loss(graph, head, target);
}
