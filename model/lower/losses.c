/* ONNX's losses, which a model that was exported with its labels computes itself. */
#include "model/lower/lowering.h"
#include "ops/basic/basic.h"
#include "ops/norm/norm.h"

#include <math.h>
#include <string.h>

/* [..., C]: true at each label's class. */
static struct value *mark_classes(struct graph *graph, struct value *labels, int64_t classes)
{
    struct shape column = labels->shape;
    column.dims[column.rank++] = 1;
    return make_binary(graph, FN_EQUAL, make_reshape(graph, labels, &column),
                       make_indices(graph, column.rank, column.rank - 1, classes));
}

/* The sum over the classes of the `values` that are marked. */
static struct value *pick(struct graph *graph, struct value *is_marked, struct value *values,
                          const struct shape *labels)
{
    struct value *kept = make_where(graph, is_marked, values, graph_scalar(graph, 0));
    return make_reshape(graph, make_sum(graph, kept, 1u << labels->rank), labels);
}

static struct value *total(struct graph *graph, struct value *x)
{
    return make_reshape(graph, make_sum(graph, x, (1u << x->shape.rank) - 1), &(struct shape){0});
}

/* Scores [N, C, ...], labels [N, ...], and optional weights [C]. The variant takes logits. */
static void lower_likelihood(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    const char *reduction = attribute_text(lowering, "reduction", "mean");
    struct shape shape = input_shape(lowering, 0);
    struct value *labels = input_plain(lowering, 1), *class_weights = input_plain(lowering, 2);
    if (shape.rank < 2 || labels->shape.rank != shape.rank - 1 || labels->dtype != DTYPE_I64)
        graph_fail(graph, EBB_INVALID, "scores of shape %s need integer labels without axis 1",
                   format_shape(&shape).text);
    if (graph_failed(graph))
        return;
    struct value *scores = input_channels_last(lowering, 0);
    if (lowering->op->variant) {
        scores = make_log_softmax(graph, scores);
        output_channels_last(lowering, 1, scores);
    }
    struct value *is_label = mark_classes(graph, labels, shape.dims[1]);
    struct value *one = graph_scalar(graph, 1), *zero = graph_scalar(graph, 0);
    struct value *weights = class_weights ? pick(graph, is_label, class_weights, &labels->shape)
                                          : make_broadcast(graph, one, &labels->shape);
    struct value *losses = make_multiply(graph, make_scale(graph, weights, -1),
                                         pick(graph, is_label, scores, &labels->shape));

    /* A label that is no class makes the loss infinite, and so stops the step. */
    struct value *is_class = make_binary(
        graph, FN_AND, make_binary(graph, FN_LESS, make_integer(graph, DTYPE_I64, -1), labels),
        make_binary(graph, FN_LESS, labels, make_integer(graph, DTYPE_I64, shape.dims[1])));
    losses = make_where(graph, is_class, losses, graph_scalar(graph, INFINITY));
    if (model_attribute(lowering->node, "ignore_index")) {
        int64_t ignored = attribute_int(lowering, "ignore_index", 0);
        struct value *is_ignored =
            make_binary(graph, FN_EQUAL, labels, make_integer(graph, DTYPE_I64, ignored));
        losses = make_where(graph, is_ignored, zero, losses);
        weights = make_where(graph, is_ignored, zero, weights);
    }
    if (!strcmp(reduction, "mean"))
        losses = make_divide(graph, total(graph, losses), total(graph, weights));
    else if (!strcmp(reduction, "sum"))
        losses = total(graph, losses);
    else if (strcmp(reduction, "none") != 0)
        graph_fail(graph, EBB_INVALID, "its reduction is not mean, sum or none");
    output_plain(lowering, 0, losses);
}

const struct onnx_op onnx_loss_ops[] = {
    {"NegativeLogLikelihoodLoss", lower_likelihood, 2, 0, .optional_inputs = 1,
     .attributes = "ignore_index reduction"},
    {"SoftmaxCrossEntropyLoss", lower_likelihood, 2, 1, .optional_inputs = 1, .optional_outputs = 1,
     .attributes = "ignore_index reduction"},
    {0},
};
