/* Einsum, as sums, transpositions and one matrix product for each pair of operands. */
#include "base/sizes.h"
#include "model/lower/basic/shapes.h"
#include "ops/basic/basic.h"
#include "ops/nn/nn.h"

#include <string.h>

/* A label is a place in this string. The digits stand for the axes of an ellipsis. */
static const char label_names[] = "01234567ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
#define ELLIPSIS_LABELS (((uint64_t)1 << MAX_RANK) - 1)

/* A tensor with a label for each axis. */
struct term {
    struct value *value;
    int rank;
    int labels[MAX_RANK];
};

static uint64_t labels_of(const struct term *term)
{
    uint64_t set = 0;
    for (int axis = 0; axis < term->rank; axis++)
        set |= (uint64_t)1 << term->labels[axis];
    return set;
}

/* The first, or the rank if there is none. */
static int axis_with_label(const struct term *term, int label)
{
    int axis = 0;
    while (axis < term->rank && term->labels[axis] != label)
        axis++;
    return axis;
}

/* In ascending order. */
static void add_labels(struct graph *graph, struct term *term, uint64_t set)
{
    for (; set && term->rank < MAX_RANK; set &= set - 1)
        term->labels[term->rank++] = __builtin_ctzll(set);
    if (set)
        graph_fail(graph, EBB_INVALID, "its equation needs over %d axes", MAX_RANK);
}

/* Reads labels up to a comma, an arrow or the end, and returns that place. */
static const char *parse_term(struct graph *graph, const char *text, uint64_t ellipsis,
                              struct term *term)
{
    for (; *text && !strchr(",-", *text); text++) {
        const char *letter = strchr(label_names + MAX_RANK, *text);
        if (letter) {
            add_labels(graph, term, (uint64_t)1 << (letter - label_names));
        } else if (strncmp(text, "...", 3) == 0) {
            add_labels(graph, term, ellipsis);
            text += 2;
        } else if (*text != ' ') {
            graph_fail(graph, EBB_INVALID, "its equation is malformed at '%.20s'", text);
        }
    }
    return text;
}

static const char *parse_input(struct graph *graph, const char *text, struct term *term)
{
    struct term letters = {0};
    parse_term(graph, text, 0, &letters);
    int rank = term->value->shape.rank, unnamed = MAX(rank - letters.rank, 0);
    text = parse_term(graph, text, ELLIPSIS_LABELS & ~(ELLIPSIS_LABELS >> unnamed), term);
    if (term->rank != rank)
        graph_fail(graph, EBB_INVALID, "its equation names %d axes of an input that has %d",
                   term->rank, rank);
    return text;
}

static void sum_axis(struct graph *graph, struct term *term, int axis)
{
    struct shape shape = shape_without_axes(&term->value->shape, 1u << axis);
    term->value = make_reshape(graph, make_sum(graph, term->value, 1u << axis), &shape);
    for (term->rank--; axis < term->rank; axis++)
        term->labels[axis] = term->labels[axis + 1];
}

/* Takes the diagonal where a label repeats, and sums over the labels that are not `kept`. */
static void simplify(struct graph *graph, struct term *term, uint64_t kept)
{
    for (int axis = MAX_RANK - 1; axis >= 0 && !graph_failed(graph); axis--) {
        if (axis >= term->rank)
            continue;
        int first = axis_with_label(term, term->labels[axis]);
        if (first < axis) {
            int64_t length = term->value->shape.dims[axis];
            struct value *on_diagonal =
                make_binary(graph, FN_EQUAL, make_indices(graph, term->rank, first, length),
                            make_indices(graph, term->rank, axis, length));
            term->value = make_where(graph, on_diagonal, term->value, graph_scalar(graph, 0));
        }
        if (first < axis || !(kept >> term->labels[axis] & 1))
            sum_axis(graph, term, axis);
    }
}

/* The term's value with its axes in the order of `wanted`, which has the same labels. */
static struct value *arranged(struct graph *graph, const struct term *term,
                              const struct term *wanted)
{
    int permutation[MAX_RANK] = {0};
    for (int axis = 0; axis < wanted->rank; axis++)
        permutation[axis] = axis_with_label(term, wanted->labels[axis]);
    return make_transpose(graph, term->value, permutation);
}

/* As [shared..., own, summed], with the last two each one axis. Adds `own` to `own_dims`. */
static struct value *as_matrices(struct lowering *lowering, const struct term *term,
                                 uint64_t shared, uint64_t summed, struct shape *own_dims)
{
    struct graph *graph = lowering->graph;
    struct term wanted = {0};
    add_labels(graph, &wanted, shared);
    int own_first = wanted.rank;
    add_labels(graph, &wanted, labels_of(term) & ~shared & ~summed);
    int own_end = wanted.rank;
    add_labels(graph, &wanted, summed);
    struct value *x = arranged(graph, term, &wanted);
    for (int axis = own_first; axis < own_end; axis++)
        *own_dims = shape_with_axis(lowering, own_dims, own_dims->rank, x->shape.dims[axis]);

    struct shape shape = shape_without_axes(&x->shape, ~0u << own_first);
    shape =
        shape_with_axis(lowering, &shape, shape.rank, shape_product(&x->shape, own_first, own_end));
    shape = shape_with_axis(lowering, &shape, shape.rank,
                            shape_product(&x->shape, own_end, wanted.rank));
    return make_reshape(graph, x, &shape);
}

static struct term contract(struct lowering *lowering, struct term a, struct term b, uint64_t kept)
{
    struct graph *graph = lowering->graph;
    simplify(graph, &a, kept | labels_of(&b));
    simplify(graph, &b, kept | labels_of(&a));
    uint64_t both = labels_of(&a) & labels_of(&b);
    struct term result = {0};
    add_labels(graph, &result, both & kept);
    add_labels(graph, &result, labels_of(&a) & ~both);
    add_labels(graph, &result, labels_of(&b) & ~both);

    struct shape shape = {0};
    struct value *left = as_matrices(lowering, &a, both & kept, both & ~kept, &shape);
    struct value *right = as_matrices(lowering, &b, both & kept, both & ~kept, &shape);
    struct value *product = make_matmul(graph, left, false, right, true, NULL);
    for (int axis = 0; axis < product->shape.rank - 2; axis++)
        shape = shape_with_axis(lowering, &shape, axis, product->shape.dims[axis]);
    result.value = make_reshape(graph, product, &shape);
    return result;
}

/* Without an arrow, the result has the ellipsis and then the labels that appear once. */
static void parse_equation(struct lowering *lowering, struct term *inputs, struct term *output)
{
    struct graph *graph = lowering->graph;
    const char *text = attribute_text(lowering, "equation", "");
    uint64_t seen = 0, repeated = 0;
    for (size_t i = 0; i < lowering->node->input_count && !graph_failed(graph); i++) {
        struct value *x = input_plain(lowering, i);
        if (!x || (i > 0 && *text++ != ',')) {
            graph_fail(graph, EBB_INVALID, "its equation does not have a term for each input");
            return;
        }
        inputs[i].value = make_cast(graph, x, DTYPE_F32);
        text = parse_input(graph, text, &inputs[i]);
        for (int axis = 0; axis < inputs[i].rank; axis++) {
            repeated |= seen & (uint64_t)1 << inputs[i].labels[axis];
            seen |= (uint64_t)1 << inputs[i].labels[axis];
        }
    }
    if (strncmp(text, "->", 2) == 0)
        text = parse_term(graph, text + 2, seen & ELLIPSIS_LABELS, output);
    else
        add_labels(graph, output, seen & (ELLIPSIS_LABELS | ~repeated));
    uint64_t named = labels_of(output);
    if (*text || named & ~seen || __builtin_popcountll(named) != output->rank)
        graph_fail(graph, EBB_INVALID, "its equation's result does not follow from its inputs");
}

static void lower_einsum(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    size_t count = lowering->node->input_count;
    struct term *inputs = lowering_scratch(lowering, count, sizeof *inputs), output = {0};
    uint64_t *needed_after = lowering_scratch(lowering, count, sizeof *needed_after);
    if (!inputs || !needed_after)
        return;
    parse_equation(lowering, inputs, &output);
    needed_after[count - 1] = labels_of(&output);
    for (size_t i = count - 1; i > 0; i--)
        needed_after[i - 1] = needed_after[i] | labels_of(&inputs[i]);

    struct term result = inputs[0];
    for (size_t i = 1; i < count && !graph_failed(graph); i++)
        result = contract(lowering, result, inputs[i], needed_after[i]);
    simplify(graph, &result, labels_of(&output));
    if (graph_failed(graph))
        return;
    struct lowered y = {make_cast(graph, result.value, input_as_held(lowering, 0).value->dtype)};
    for (int axis = 0; axis < result.rank; axis++)
        y.order[axis] = axis_with_label(&output, result.labels[axis]);
    output_as_held(lowering, 0, &y);
}

const struct onnx_op onnx_einsum_ops[] = {
    {"Einsum", lower_einsum, 1, .optional_inputs = ANY_NUMBER, .attributes = "equation"},
    {0},
};
