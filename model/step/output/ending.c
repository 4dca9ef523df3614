#include "model/step/output/ending.h"

#include "model/step/output/trace.h"
#include "ops/basic/basic.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Its reciprocal, which the logarithm's gradient takes, is still far from overflow. */
#define LEAST_PROBABILITY 1e-30f

/* The logits of an exact squash, moved and selected as the probabilities were after it. */
static struct value *rebuild_logits(struct graph *graph, const struct trace *traces,
                                    const struct value *value)
{
    const struct squash *squash = &traces[value->index].squash;
    if (squash->logits)
        return make_reshape(graph, squash->logits, &value->shape);
    const struct node *node = value->producer;
    struct value *inputs[MAX_INPUTS];
    memcpy(inputs, node->inputs, sizeof inputs);
    inputs[0] = rebuild_logits(graph, traces, squash->from);
    if (!picks_elements(node) || node->op->is_view)
        return make_reshape(graph, inputs[0], &value->shape);
    return graph_add(graph, node->op, node->attributes, inputs, node->input_count);
}

/* The one axis of the output, other than the batch's, that `held_axes` name; or else 0. */
static int only_axis(const struct lowered *output, unsigned held_axes)
{
    for (int position = 0; position < output->value->shape.rank; position++)
        if (held_axes == 1u << position)
            return output->order[position];
    return 0;
}

static void read_probabilities(const struct squash *squash, struct ending *ending)
{
    float low = squash->offset, high = low + squash->scale;
    bool is_within_unit = low >= -GUARD_EPSILON && high <= 1 + 2 * GUARD_EPSILON;
    if (is_within_unit || (squash->is_softmax && low >= -GUARD_EPSILON)) {
        ending->kind = squash->is_softmax ? EBB_OUTPUT_DISTRIBUTION : EBB_OUTPUT_PROBABILITIES;
        ending->is_softmax = squash->is_softmax;
    } else if (squash->is_softmax) {
        ending->against_classes = ending->against_bce = "is a softmax that has been shifted";
    }
    if (!is_within_unit && low >= 0)
        ending->against_bce = "is never negative and may pass 1, so it is neither logits nor "
                              "probabilities";
}

static void read_form(const struct squash *squash, struct ending *ending)
{
    if (squash->form == FORM_PROBABILITY) {
        read_probabilities(squash, ending);
    } else if (squash->form == FORM_LOGARITHM && squash_is_plain(squash)) {
        ending->kind = squash->is_softmax ? EBB_OUTPUT_LOGITS : EBB_OUTPUT_LOG_PROBABILITIES;
        ending->is_logarithm = true;
        ending->is_softmax = squash->is_softmax;
    } else if (squash->form == FORM_ALTERED) {
        ending->against_classes = ending->against_bce =
            "comes from a softmax through arithmetic that leaves neither logits nor probabilities";
    } else if (squash->form == FORM_INTEGERS) {
        ending->against_classes = ending->against_bce =
            "holds whole numbers, as an ArgMax gives, and no scores";
    }
}

static void find_softmax_axis(const struct lowered *output, const struct squash *squash,
                              struct ending *ending)
{
    ending->evidence = CLASSES_BY_SOFTMAX;
    ending->class_axis = squash->rows_are_broken ? 0 : only_axis(output, squash->rows);
    if (!squash->rows)
        ending->against_classes = ending->against_bce =
            "is a softmax over a single score, which is always 1";
    else if (!ending->class_axis)
        ending->against_classes = "is a softmax over the batch or over several axes, and not over "
                                  "one axis of classes";
}

static void find_class_axis(const struct model_tensor *tensor, const struct lowered *output,
                            const struct trace *trace, struct ending *ending)
{
    struct shape shape = lowered_shape(output);
    unsigned sample_axes = long_axes(&shape) & ~1u;
    if (tensor->class_axis > 0 && tensor->class_axis < shape.rank) {
        ending->evidence = CLASSES_BY_LABELS;
        ending->class_axis = tensor->class_axis;
    } else if ((ending->class_axis = only_axis(output, trace->features))) {
        ending->evidence = CLASSES_BY_LAYER;
    } else if (sample_axes && !(sample_axes & (sample_axes - 1))) {
        ending->class_axis = __builtin_ctz(sample_axes);
    } else {
        ending->class_axis = shape.rank == 3 ? 2 : shape.rank > 1;
    }
}

ebb_status ending_read(const struct model_tensor *tensor, struct graph *graph,
                       const struct lowered *output, struct ending *ending, ebb_error *error)
{
    struct trace *traces = trace_graph(graph);
    if (!traces)
        return graph_status(graph, error);
    const struct trace *trace = &traces[output->value->index];
    const struct squash *squash = &trace->squash;
    *ending = (struct ending){EBB_OUTPUT_LOGITS};
    read_form(squash, ending);
    if (ending->is_softmax)
        find_softmax_axis(output, squash, ending);
    else
        find_class_axis(tensor, output, trace, ending);
    if (squash_is_plain(squash) && (squash->logits || squash->from))
        ending->logits =
            make_scale(graph, rebuild_logits(graph, traces, output->value), squash->factor);
    ending->is_cut_off = trace->is_cut_off && !ending->logits;
    free(traces);
    return graph_status(graph, error);
}

static struct value *guarded_log(struct graph *graph, struct value *x, float least)
{
    return make_unary(graph, FN_LOG, make_clamp(graph, x, least, INFINITY));
}

/* The softmax of log(p) is p again, scaled to sum to 1. */
struct value *ending_class_logits(struct graph *graph, const struct ending *ending,
                                  struct value *output)
{
    if (ending->logits)
        return ending->logits;
    return ending->is_logarithm || ending->kind == EBB_OUTPUT_LOGITS
               ? output
               : guarded_log(graph, output, LEAST_PROBABILITY);
}

struct value *ending_binary_logits(struct graph *graph, const struct ending *ending,
                                   struct value *output)
{
    if (ending->logits && !ending->is_softmax)
        return ending->logits;
    if (!ending->is_logarithm && ending->kind == EBB_OUTPUT_LOGITS)
        return output;
    struct value *p = ending->is_logarithm ? make_unary(graph, FN_EXP, output) : output;
    struct value *rest = make_subtract(graph, graph_scalar(graph, 1), p);
    return make_subtract(graph,
                         ending->is_logarithm ? output : guarded_log(graph, p, LEAST_PROBABILITY),
                         guarded_log(graph, rest, FLT_EPSILON / 4));
}
