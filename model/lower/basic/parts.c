/* ONNX's operators that cut, pad and join tensors, and its sequences of parts. */
#include "base/sizes.h"
#include "model/lower/basic/shapes.h"
#include "model/lower/batch.h"
#include "model/lower/choice.h"
#include "ops/basic/basic.h"

#include <inttypes.h>

/* The axes of Slice or Pad: those listed, or else the first `count`. False after a failure. */
static bool list_axes(struct lowering *lowering, size_t count, int rank, int axes[MAX_RANK])
{
    size_t listed;
    const int64_t *list = input_or_attribute_ints(lowering, 3, "axes", &listed);
    resolve_axes(lowering, list, listed, rank);
    if (count > (size_t)rank || (list && listed != count)) {
        graph_fail(lowering->graph, EBB_INVALID, "its lists do not match the %zu axes they are for",
                   list ? listed : (size_t)rank);
        return false;
    }
    for (size_t i = 0; i < count; i++)
        axes[i] = list ? resolve_axis(lowering, list[i], rank) : (int)i;
    return !graph_failed(lowering->graph);
}

/* ---- Slice ---- */

/* The indices that start:end:step takes from an axis, in ascending order. */
struct stretch {
    int64_t first, step, count;
};

static struct stretch find_stretch(int64_t length, int64_t start, int64_t end, int64_t step)
{
    if (step > 0) {
        int64_t first = clamp_index(start, length, 0, length);
        return (struct stretch){first, step,
                                ceil_div(clamp_index(end, length, first, length) - first, step)};
    }
    int64_t last = clamp_index(start, length, 0, length - 1), size = -MAX(step, -MAX_ELEMENTS);
    int64_t count = ceil_div(last - clamp_index(end, length, -1, last), size);
    return (struct stretch){last - (count - 1) * size, size, count};
}

static void lower_slice(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct lowered x = input_as_held(lowering, 0);
    struct layout layout = common_layout(&x, 1);
    size_t count, end_count, step_count;
    const int64_t *starts = input_or_attribute_ints(lowering, 1, "starts", &count);
    const int64_t *ends = input_or_attribute_ints(lowering, 2, "ends", &end_count);
    const int64_t *steps = input_constant_ints(lowering, 4, &step_count);
    if (end_count != count || (steps && step_count != count))
        graph_fail(graph, EBB_INVALID, "its starts, ends and steps differ in number");
    int axes[MAX_RANK];
    if (!list_axes(lowering, count, layout.rank, axes))
        return;

    for (size_t i = 0; i < count; i++) {
        int64_t step = steps ? steps[i] : 1, end = ends[i];
        if (step == 0) {
            graph_fail(graph, EBB_INVALID, "its step is 0");
            return;
        }
        if (axes[i] == batch_axis(lowering, 0) && step > 0 &&
            end >= batch_axis_exported_length(lowering, 0))
            end = INT64_MAX;
        int position = layout_position(&layout, axes[i]);
        struct shape shape = x.value->shape;
        struct stretch stretch = find_stretch(shape.dims[position], starts[i], end, step);
        struct lattice lattice = lattice_from(position, stretch.first);
        lattice.step[position] = stretch.step;
        shape.dims[position] = stretch.count;
        x.value = make_extract(graph, x.value, &lattice, &shape);
        if (step < 0)
            x.value = make_flip(graph, x.value, position);
    }
    output_as_held(lowering, 0, &x);
}

/* ---- Pad ---- */

enum pad_mode { PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_WRAP };

/* The `width` indices that are put before an axis, or after it. */
static struct value *border(struct graph *graph, enum pad_mode mode, struct value *x, int axis,
                            int64_t width, bool before)
{
    struct shape shape = x->shape;
    int64_t length = shape.dims[axis], inset = mode == PAD_REFLECT;
    int64_t taken = mode == PAD_EDGE ? MIN(width, 1) : width;
    if (width > 0 && taken + inset > length)
        return graph_fail(graph, EBB_INVALID,
                          "an axis of length %" PRId64 " is too short for a border of %" PRId64,
                          length, width);
    int64_t first = before != (mode == PAD_WRAP) ? inset : length - inset - taken;
    x = make_slice(graph, x, axis, first, first + taken);
    shape.dims[axis] = width;
    return mode == PAD_REFLECT ? make_flip(graph, x, axis) : make_broadcast(graph, x, &shape);
}

/* `before` and `after` are by held axis, and none is negative. */
static struct value *pad(struct lowering *lowering, enum pad_mode mode, struct value *x,
                         const int64_t *before, const int64_t *after)
{
    struct graph *graph = lowering->graph;
    struct lattice lattice = lattice_from(0, 0);
    struct shape shape = x->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        lattice.first[axis] = before[axis];
        shape.dims[axis] += before[axis] + after[axis];
        if (mode == PAD_CONSTANT || before[axis] + after[axis] == 0)
            continue;
        struct value *head = border(graph, mode, x, axis, before[axis], true);
        struct value *tail = border(graph, mode, x, axis, after[axis], false);
        x = make_concat(graph, INPUTS(head, x, tail), axis);
    }
    if (mode != PAD_CONSTANT)
        return x;
    struct value *fill = input_plain(lowering, 2);
    if (!fill)
        fill = graph_scalar(graph, attribute_float(lowering, "value", 0));
    return make_embed(graph, x, &lattice, &shape, fill);
}

static void lower_pad(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct lowered x = input_as_held(lowering, 0);
    struct layout layout = common_layout(&x, 1);
    size_t count;
    const int64_t *pads = input_or_attribute_ints(lowering, 1, "pads", &count);
    if (count % 2 || (!model_node_input(lowering->node, 3) && count != 2 * (size_t)layout.rank))
        graph_fail(graph, EBB_INVALID, "it has %zu pads, and needs two for each axis", count);
    for (size_t i = 0; i < count; i++)
        if (pads[i] < -MAX_ELEMENTS || pads[i] > MAX_ELEMENTS)
            graph_fail(graph, EBB_INVALID, "a pad of %" PRId64 " is out of range", pads[i]);
    int axes[MAX_RANK];
    if (!list_axes(lowering, count / 2, layout.rank, axes))
        return;

    /* A negative pad cuts. */
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    for (size_t i = 0; i < count / 2; i++) {
        int position = layout_position(&layout, axes[i]);
        int64_t head = pads[i], tail = pads[count / 2 + i];
        x.value = make_slice(graph, x.value, position, -MIN(head, 0),
                             x.value->shape.dims[position] + MIN(tail, 0));
        before[position] = MAX(head, 0);
        after[position] = MAX(tail, 0);
    }
    enum pad_mode mode = ATTRIBUTE_CHOICE(lowering, "mode", "constant", "edge", "reflect", "wrap");
    x.value = pad(lowering, mode, x.value, before, after);
    output_as_held(lowering, 0, &x);
}

/* ---- Splitting ---- */

static struct sequence new_sequence(struct lowering *lowering, uint64_t count)
{
    if (count > MAX_NODE_OPERANDS) {
        graph_fail(lowering->graph, EBB_INVALID, "it has %" PRIu64 " parts, and the limit is %d",
                   count, MAX_NODE_OPERANDS);
        count = 0;
    }
    struct lowered *items = lowering_scratch(lowering, count, sizeof *items);
    return (struct sequence){items, items ? count : 0};
}

/* Parts of input 0 with the `lengths` given, or else of `even_length` with a shorter last one. */
static struct sequence split(struct lowering *lowering, int axis, uint64_t count,
                             const int64_t *lengths, int64_t even_length)
{
    struct lowered x = input_as_held(lowering, 0);
    struct layout layout = common_layout(&x, 1);
    struct sequence parts = new_sequence(lowering, count);
    int position = layout_position(&layout, axis);
    int64_t first = 0, total = x.value->shape.dims[position];
    size_t made = 0;
    for (; made < parts.count; made++) {
        int64_t length = lengths ? lengths[made] : MIN(even_length, total - first);
        if (length < 0 || length > total - first)
            break;
        struct value *part = make_slice(lowering->graph, x.value, position, first, first + length);
        parts.items[made] = lowered_from_layout(&layout, part);
        first += length;
    }
    if (made < parts.count || first != total)
        graph_fail(lowering->graph, EBB_INVALID,
                   "its parts do not add up to the %" PRId64 " indices of axis %d", total, axis);
    return (struct sequence){parts.items, made};
}

static void lower_split(struct lowering *lowering)
{
    struct shape shape = input_shape(lowering, 0);
    int axis = resolve_axis(lowering, attribute_int(lowering, "axis", 0), shape.rank);
    size_t count = lowering->node->output_count, listed;
    const int64_t *lengths = input_or_attribute_ints(lowering, 1, "split", &listed);
    if (listed > 0 && listed != count) {
        graph_fail(lowering->graph, EBB_INVALID, "it has %zu lengths for %zu outputs", listed,
                   count);
        return;
    }
    int64_t declared = attribute_int(lowering, "num_outputs", (int64_t)count);
    if (declared != (int64_t)count)
        graph_fail(lowering->graph, EBB_INVALID,
                   "num_outputs is %" PRId64 ", and it has %zu outputs", declared, count);
    struct sequence parts = split(lowering, axis, count, listed ? lengths : NULL,
                                  ceil_div(shape.dims[axis], (int64_t)count));
    for (size_t i = 0; i < parts.count; i++)
        output_as_held(lowering, i, &parts.items[i]);
}

static void lower_split_to_sequence(struct lowering *lowering)
{
    struct shape shape = input_shape(lowering, 0);
    int axis = resolve_axis(lowering, attribute_int(lowering, "axis", 0), shape.rank);
    size_t count;
    const int64_t *lengths = input_constant_ints(lowering, 1, &count);
    if (lengths && input_shape(lowering, 1).rank > 0) {
        output_sequence(lowering, 0, split(lowering, axis, count, lengths, 0));
        return;
    }
    int64_t length = lengths ? *lengths : 1;
    if (length < 1) {
        graph_fail(lowering->graph, EBB_INVALID, "its parts have length %" PRId64, length);
        return;
    }
    struct sequence parts = split(lowering, axis, ceil_div(shape.dims[axis], length), NULL, length);
    struct shape squeezed = shape_without_axes(&shape, 1u << axis);
    bool squeezes = !lengths && !attribute_int(lowering, "keepdims", 1);
    for (size_t i = 0; squeezes && i < parts.count; i++)
        parts.items[i] = lowered_reshape(lowering, &parts.items[i], &squeezed);
    output_sequence(lowering, 0, parts);
}

/* ---- Joining ---- */

static void join(struct lowering *lowering, struct sequence parts, int64_t axis)
{
    struct graph *graph = lowering->graph;
    struct value **values = lowering_scratch(lowering, parts.count, sizeof *values);
    if (parts.count == 0)
        graph_fail(graph, EBB_INVALID, "it has nothing to join");
    if (!values || graph_failed(graph))
        return;
    struct layout layout = common_layout(parts.items, parts.count);
    size_t count = 0;
    for (const struct lowered *part = parts.items; part < parts.items + parts.count; part++) {
        /* PyTorch joins an empty list to anything, and a new key-value cache is one. */
        if (part->value->shape.rank == layout.rank)
            values[count++] = value_in_layout(lowering, part, &layout);
        else if (shape_elements(&part->value->shape) > 0)
            graph_fail(graph, EBB_INVALID, "its parts differ in their number of axes");
    }
    int position = layout_position(&layout, resolve_axis(lowering, axis, layout.rank));
    output_in_layout(lowering, 0, &layout, make_concat(graph, values, (int)count, position));
}

static struct sequence inputs_as_sequence(struct lowering *lowering)
{
    struct sequence parts = new_sequence(lowering, lowering->node->input_count);
    for (size_t i = 0; i < parts.count; i++) {
        parts.items[i] = batch_carry_to_input(lowering, i, false);
        if (!parts.items[i].value)
            parts.items[i].value =
                graph_fail(lowering->graph, EBB_INVALID, "input %zu is missing", i + 1);
    }
    return parts;
}

static void lower_concat(struct lowering *lowering)
{
    join(lowering, inputs_as_sequence(lowering), attribute_int(lowering, "axis", 1));
}

static void lower_concat_from_sequence(struct lowering *lowering)
{
    struct sequence given = input_sequence(lowering, 0), parts = given;
    int64_t axis = attribute_int(lowering, "axis", 0);
    if (attribute_int(lowering, "new_axis", 0)) {
        parts = new_sequence(lowering, given.count);
        for (size_t i = 0; i < parts.count; i++) {
            struct shape shape = lowered_shape(&given.items[i]);
            shape =
                shape_with_axis(lowering, &shape, resolve_axis(lowering, axis, shape.rank + 1), 1);
            parts.items[i] = lowered_reshape(lowering, &given.items[i], &shape);
        }
    }
    join(lowering, parts, axis);
}

/* ---- Sequences ---- */

static void lower_sequence_construct(struct lowering *lowering)
{
    output_sequence(lowering, 0, inputs_as_sequence(lowering));
}

static void lower_sequence_empty(struct lowering *lowering)
{
    output_sequence(lowering, 0, sequence_empty(lowering));
}

static void lower_sequence_insert(struct lowering *lowering)
{
    struct sequence parts = input_sequence(lowering, 0);
    struct lowered item = input_as_held(lowering, 1);
    size_t count;
    const int64_t *position = input_constant_ints(lowering, 2, &count);
    if (position && (count != 1 || *position != (int64_t)parts.count))
        graph_fail(lowering->graph, EBB_INVALID, "it may only insert at the end");
    sequence_append(lowering, &parts, &item);
    output_sequence(lowering, 0, parts);
}

static void lower_sequence_length(struct lowering *lowering)
{
    int64_t count = (int64_t)input_sequence(lowering, 0).count;
    output_plain(lowering, 0, make_integer(lowering->graph, DTYPE_I64, count));
}

static void lower_sequence_at(struct lowering *lowering)
{
    struct sequence parts = input_sequence(lowering, 0);
    int64_t length = (int64_t)parts.count;
    size_t count;
    const int64_t *index = input_constant_ints(lowering, 1, &count);
    if (count != 1 || *index < -length || *index >= length)
        graph_fail(lowering->graph, EBB_INVALID, "it must pick one of %zu parts", parts.count);
    else
        output_as_held(lowering, 0, &parts.items[*index < 0 ? *index + length : *index]);
}

const struct onnx_op onnx_part_ops[] = {
    {"Concat", lower_concat, 1, .optional_inputs = ANY_NUMBER, .attributes = "axis"},
    {"ConcatFromSequence", lower_concat_from_sequence, 1, .attributes = "axis new_axis"},
    {"Pad", lower_pad, 1, .optional_inputs = 3, .attributes = "mode pads<11 value<11"},
    {"SequenceAt", lower_sequence_at, 2},
    {"SequenceConstruct", lower_sequence_construct, 1, .optional_inputs = ANY_NUMBER},
    {"SequenceEmpty", lower_sequence_empty, 0, .attributes = "dtype"},
    {"SequenceInsert", lower_sequence_insert, 2, .optional_inputs = 1},
    {"SequenceLength", lower_sequence_length, 1},
    {"Slice", lower_slice, 1, .optional_inputs = 4, .attributes = "axes<10 ends<10 starts<10"},
    {"Split", lower_split, 1, .optional_inputs = 1, .optional_outputs = ANY_NUMBER,
     .attributes = "axis num_outputs>=18 split<13"},
    {"SplitToSequence", lower_split_to_sequence, 1, .optional_inputs = 1,
     .attributes = "axis keepdims"},
    {0},
};
