/* Carries what is known of probabilities, and of the layers' output axes, through a graph. */
#include "model/step/output/trace.h"

#include "ops/nn/epilogue.h"
#include "ops/port.h"
#include "ops/rules/rule.h"
#include "ops/training/dropout.h"

#include <math.h>
#include <string.h>

/* Further from its logits than this, a value counts as any other probability. */
#define MAX_EXACT_STEPS 64

static const struct squash scores = {FORM_SCORES};

bool squash_is_plain(const struct squash *squash)
{
    return (squash->form == FORM_PROBABILITY || squash->form == FORM_LOGARITHM) &&
           fabsf(squash->offset) <= GUARD_EPSILON && fabsf(squash->scale - 1) <= 2 * GUARD_EPSILON;
}

static struct squash inexact(struct squash squash)
{
    squash.logits = NULL;
    squash.from = NULL;
    return squash;
}

/* What `input` is, seen along the axes of the node's result. */
static struct squash carried(const struct trace *traces, const struct node *node,
                             const struct value *input)
{
    struct squash squash = traces[input->index].squash;
    bool is_exact = (squash.logits || squash.from) && squash.steps++ < MAX_EXACT_STEPS;
    squash = inexact(squash);
    squash.from = is_exact ? input : NULL;
    unsigned rows = axes_through(node, input, squash.rows, &squash.rows_are_broken);
    if (squash.rows && !rows) { /* one class's share of a softmax */
        squash = inexact(squash);
        squash.is_softmax = squash.rows_are_broken = false;
    }
    squash.rows = rows;
    return squash;
}

/* ---- Arithmetic with numbers ---- */

static struct squash affine(struct squash squash, float scale, float offset)
{
    squash.offset = squash.offset * scale + offset;
    squash.scale *= scale;
    if (squash.form != FORM_PROBABILITY || squash.scale >= 0)
        return squash;
    /* 1 - sigmoid(x) = sigmoid(-x) */
    squash.offset += squash.scale;
    squash.scale = -squash.scale;
    squash.factor = -squash.factor;
    return squash.is_softmax ? (struct squash){squash.form, squash.offset, squash.scale} : squash;
}

static struct squash between(struct squash squash, float low, float high)
{
    squash = inexact(squash);
    squash.form = FORM_PROBABILITY;
    squash.offset = low;
    squash.scale = high - low;
    return isfinite(squash.scale) && squash.scale >= 0 ? squash : scores;
}

static struct squash within(struct squash squash, float low, float high)
{
    if (squash.form == FORM_LOGARITHM && squash_is_plain(&squash))
        return low <= logf(GUARD_EPSILON) && high >= -GUARD_EPSILON ? squash : inexact(squash);
    if (squash.form != FORM_PROBABILITY)
        return between(scores, low, high);
    float least = squash.offset, most = least + squash.scale;
    bool is_guard = low <= least + GUARD_EPSILON && high >= most - GUARD_EPSILON;
    return is_guard ? squash : between(squash, fmaxf(low, least), fminf(high, most));
}

/* False unless the node is a function of one operand, or of one and a number. */
static bool find_with_number(const struct trace *traces, const struct node *node,
                             struct squash *result)
{
    const struct value *x = node->inputs[0];
    float number, high;
    if (is_clamp(node, &number, &high))
        *result = within(carried(traces, node, x), number, high);
    else if (is_function(node, FN_NEGATE))
        *result = affine(carried(traces, node, x), -1, 0);
    else if (is_function(node, FN_SUBTRACT) && isfinite(number = scalar_of(node->inputs[1])))
        *result = affine(carried(traces, node, x), 1, -number);
    else if (is_function(node, FN_SUBTRACT) && isfinite(number = scalar_of(x)))
        *result = affine(carried(traces, node, node->inputs[1]), -1, number);
    else if ((x = scaled_operand(node, &number)))
        *result = affine(carried(traces, node, x), number, 0);
    else if ((x = beside_scalar(node, FN_ADD, &number)))
        *result = affine(carried(traces, node, x), 1, number);
    else if ((x = beside_scalar(node, FN_MAX, &number)))
        *result = within(carried(traces, node, x), number, INFINITY);
    else if ((x = beside_scalar(node, FN_MIN, &number)))
        *result = within(carried(traces, node, x), -INFINITY, number);
    else
        return false;
    return true;
}

static bool is_within_unit(const struct squash *squash)
{
    return squash->form == FORM_PROBABILITY && squash->offset >= -GUARD_EPSILON &&
           squash->offset + squash->scale <= 1 + 2 * GUARD_EPSILON;
}

static struct squash of_one_operand(const struct node *node, struct squash x)
{
    if (is_function(node, FN_HARD_SIGMOID))
        return between(scores, 0, 1);
    if (is_function(node, FN_EXP) && x.form == FORM_LOGARITHM && squash_is_plain(&x)) {
        x.form = FORM_PROBABILITY;
        return x;
    }
    if (!is_within_unit(&x))
        return scores;
    if (is_function(node, FN_LOG)) {
        x = squash_is_plain(&x) ? x : between(x, 0, 1);
        x.form = FORM_LOGARITHM;
        return x;
    }
    bool stays_within = is_function(node, FN_SQRT) || is_function(node, FN_SQUARE) ||
                        is_function(node, FN_CUBE) || is_function(node, FN_ROUND) ||
                        is_function(node, FN_ABS);
    return stays_within ? between(x, 0, 1) : scores;
}

/* ---- Arithmetic between tensors, as in ensembles and mixtures ---- */

/* An operand with the bounds of its elements. It is plain scores if they are not known. */
static struct squash bounded(const struct trace *traces, const struct node *node, int index)
{
    const struct value *input = node->inputs[index];
    if (input->kind != VALUE_CONSTANT || input->dtype != DTYPE_F32) {
        struct squash squash = carried(traces, node, input);
        return squash.form == FORM_PROBABILITY ? squash : scores;
    }
    float low = INFINITY, high = -INFINITY;
    for (int64_t i = 0; i < shape_elements(&input->shape); i++) {
        low = fminf(low, ((const float *)input->data)[i]);
        high = fmaxf(high, ((const float *)input->data)[i]);
    }
    return between(scores, low, high);
}

static struct squash combined(const struct node *node, struct squash a, struct squash b)
{
    if (a.form != FORM_PROBABILITY || b.form != FORM_PROBABILITY)
        return scores;
    float a_high = a.offset + a.scale, b_high = b.offset + b.scale;
    struct squash both = a.is_softmax ? a : b;
    if (is_function(node, FN_MULTIPLY)) {
        both.rows = a.rows | b.rows; /* a gate times an expert is a distribution over both */
        return a.offset < 0 || b.offset < 0 ? scores
                                            : between(both, a.offset * b.offset, a_high * b_high);
    }
    if (is_add(node))
        return between(both, a.offset + b.offset, a_high + b_high);
    int axis;
    bool chooses = is_concat(node, &axis) || is_function(node, FN_WHERE) ||
                   is_function(node, FN_MIN) || is_function(node, FN_MAX);
    return chooses ? between(both, fminf(a.offset, b.offset), fmaxf(a_high, b_high)) : scores;
}

static struct squash of_all_operands(const struct trace *traces, const struct node *node)
{
    int first = is_function(node, FN_WHERE);
    struct squash result = bounded(traces, node, first);
    for (int i = first + 1; i < node->input_count; i++)
        result = combined(node, result, bounded(traces, node, i));
    return result;
}

/* A sum along a softmax's own axes adds up to 1 at the most, however long they are. */
static struct squash summed(const struct trace *traces, const struct node *node)
{
    const struct value *input = node->inputs[0];
    struct squash squash = carried(traces, node, input);
    float count = 1;
    for (int axis = 0; axis < input->shape.rank; axis++)
        if (node->outputs[0]->shape.dims[axis] == 1 &&
            !(traces[input->index].squash.rows >> axis & 1))
            count *= (float)input->shape.dims[axis];
    return squash.form == FORM_PROBABILITY ? inexact(affine(squash, count, 0)) : scores;
}

/* Whether a whole operand is a softmax's result, or was one. */
static bool takes_softmax(const struct trace *traces, const struct node *node)
{
    for (int i = 0; i < node->input_count; i++) {
        const struct squash *squash = &traces[node->inputs[i]->index].squash;
        if (squash->form == FORM_PROBABILITY && squash->is_softmax &&
            shape_equal(&node->inputs[i]->shape, &node->outputs[0]->shape))
            return true;
    }
    return false;
}

static bool is_given(const struct trace *trace)
{
    return trace->varies && !trace->is_learned && !trace->is_cut_off;
}

/* Probabilities stay such if the data masks them, and if their sum is divided by the mask's. */
static bool find_masked(const struct trace *traces, const struct node *node, struct squash *result)
{
    bool divides = is_function(node, FN_DIVIDE);
    for (int side = 0; side < 2 - divides && (divides || is_function(node, FN_MULTIPLY)); side++) {
        struct squash p = carried(traces, node, node->inputs[side]);
        if (p.form == FORM_PROBABILITY && p.offset == 0 &&
            traces[node->inputs[side]->index].is_learned &&
            is_given(&traces[node->inputs[1 - side]->index])) {
            *result = between(p, 0, divides ? 1 : p.scale);
            return true;
        }
    }
    return false;
}

static struct squash of_arithmetic(const struct trace *traces, const struct node *node)
{
    struct squash result;
    if (find_with_number(traces, node, &result) || find_masked(traces, node, &result))
        return result;
    result = node->input_count == 1 ? of_one_operand(node, carried(traces, node, node->inputs[0]))
                                    : of_all_operands(traces, node);
    if (result.form == FORM_SCORES && !is_function(node, FN_LOG) && takes_softmax(traces, node))
        result.form = FORM_ALTERED;
    return result;
}

static struct squash squash_of(const struct trace *traces, const struct node *node)
{
    struct squash squash;
    struct dropout dropout;
    int axis;
    if (node->outputs[0]->dtype != DTYPE_F32 || node->input_count == 0)
        return scores;
    const struct value *x = node->inputs[0];
    if (is_cast(node))
        return x->dtype == DTYPE_BOOL ? between(scores, 0, 1)
                                      : (struct squash){x->dtype == DTYPE_I64 ? FORM_INTEGERS : 0};
    if (find_squash(node, &squash))
        return squash;
    if (picks_elements(node) || is_dropout(node, &dropout))
        return carried(traces, node, x);
    if (blends_elements(node))
        return traces[x->index].squash.form == FORM_ALTERED ? scores
                                                            : inexact(carried(traces, node, x));
    if (is_reduction(node, REDUCE_SUM))
        return summed(traces, node);
    if (is_elementwise(node))
        return of_arithmetic(traces, node);
    if (is_concat(node, &axis))
        return of_all_operands(traces, node);
    /* Probabilities that are weighed by probabilities, as in attention pooling. */
    bool mixes = node->op == &op_matmul && traces[x->index].squash.is_softmax &&
                 is_within_unit(&traces[x->index].squash) && !node->inputs[INPUT_BIAS] &&
                 is_within_unit(&traces[node->inputs[1]->index].squash);
    return mixes ? between(scores, 0, 1) : scores;
}

/* ---- Layers ---- */

/* The axis along which a layer puts its outputs, or -1 for another node. */
static int output_axis(const struct trace *traces, const struct node *node)
{
    int last = node->outputs[0]->shape.rank - 1;
    const struct value *first = node->input_count > 0 ? node->inputs[0] : NULL;
    bool first_varies = first && traces[first->index].varies;
    if (node->op == &op_matmul)
        return first_varies ? last : last - 1;
    if (strcmp(node->op->name, "Gather") == 0 && !first_varies)
        return last;
    return node->op == &op_conv || strcmp(node->op->name, "ConvInputGradient") == 0 ? last : -1;
}

static struct trace trace_node(const struct trace *traces, const struct node *node)
{
    size_t binding;
    struct trace trace = {squash_of(traces, node),
                          .varies = node->input_count == 0 && node->op->reads_step,
                          .is_cut_off = is_entry(node, &binding)};
    for (int i = 0; i < node->input_count; i++) {
        const struct trace *input = node->inputs[i] ? &traces[node->inputs[i]->index] : NULL;
        if (!input || !input->varies)
            continue;
        trace.varies = true;
        trace.is_learned |= input->is_learned;
        trace.is_cut_off |= input->is_cut_off;
        if (!trace.features)
            trace.features = axes_through(node, node->inputs[i], input->features, NULL);
    }
    int axis = output_axis(traces, node);
    if (axis >= 0) {
        trace.features = long_axes(&node->outputs[0]->shape) & 1u << axis;
        trace.is_learned = true;
        trace.is_cut_off = false;
    }
    return trace;
}

struct trace *trace_graph(struct graph *graph)
{
    struct trace *traces = graph_side_table(graph, sizeof *traces);
    if (!traces)
        return NULL;
    FOR_EACH (node, &graph->nodes) {
        if ((*node)->output_count == 0 || !(*node)->outputs[0] || (*node)->op->is_update)
            continue;
        struct trace trace = traces[(*node)->outputs[0]->index] = trace_node(traces, *node);
        for (int i = 1; i < (*node)->output_count; i++)
            if ((*node)->outputs[i])
                traces[(*node)->outputs[i]->index] =
                    (struct trace){.varies = trace.varies, .is_learned = trace.is_learned};
    }
    return traces;
}
