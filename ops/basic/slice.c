/* Operators that move part of a tensor: Extract, its gradient Embed, and Concat. */
#include "base/sizes.h"
#include "ops/basic/basic.h"
#include "ops/basic/strided.h"

/*
 * Copies what a box of the small tensor and a box of the large one have in common, into whichever
 * of them is the call's output.
 */
static void copy_lattice(const struct kernel_call *call, const struct tensor *small,
                         const struct tensor *large, const struct lattice *lattice)
{
    bool extracts = small == &call->outputs[0];
    int64_t small_strides[MAX_RANK], large_strides[MAX_RANK], small_start = 0, large_start = 0;
    shape_strides(&small->shape, small_strides);
    shape_strides(&large->shape, large_strides);
    struct walk walk = {0};
    for (int axis = 0; axis < small->shape.rank; axis++) {
        int64_t step = lattice->step[axis];
        int64_t shift = lattice->first[axis] + small->origin[axis] * step - large->origin[axis];
        int64_t first = MAX(ceil_div(-shift, step), 0);
        int64_t end = MIN(ceil_div(large->shape.dims[axis] - shift, step), small->shape.dims[axis]);
        if (first >= end)
            return;
        small_start += first * small_strides[axis];
        large_start += (shift + first * step) * large_strides[axis];
        int64_t in_small = small_strides[axis], in_large = step * large_strides[axis];
        walk_add_axis(&walk, end - first, extracts ? in_large : in_small,
                      extracts ? in_small : in_large);
    }
    void *in_small = element_at(small, small_start), *in_large = element_at(large, large_start);
    copy_walk(call, extracts ? in_small : in_large, extracts ? in_large : in_small, walk);
}

struct lattice lattice_from(int axis, int64_t first)
{
    struct lattice lattice = {0};
    for (int i = 0; i < MAX_RANK; i++)
        lattice.step[i] = 1;
    lattice.first[axis] = first;
    return lattice;
}

/* ---- Extract and Embed ---- */

struct placement {
    struct lattice lattice;
    int64_t dims[MAX_RANK]; /* of the result */
};

static ebb_status placement_infer(struct node *node, ebb_error *error)
{
    const struct placement *placement = node->attributes;
    TRY(infer_like_input(node, error));
    struct shape *shape = &node->outputs[0]->shape;
    for (int axis = 0; axis < shape->rank; axis++)
        shape->dims[axis] = placement->dims[axis];
    return EBB_OK;
}

/* Fails the graph unless `small` lies within `large`. A step that is never taken becomes 1. */
static struct placement place(struct graph *graph, const struct lattice *lattice,
                              const struct shape *small, const struct shape *large,
                              const struct shape *result)
{
    struct placement placement = {0};
    bool fits = small->rank == large->rank && shape_is_valid(result);
    for (int axis = 0; axis < small->rank && fits; axis++) {
        int64_t count = small->dims[axis], first = count > 0 ? lattice->first[axis] : 0;
        int64_t step = count > 1 ? lattice->step[axis] : 1;
        fits =
            first >= 0 && step >= 1 && count <= ceil_div(MAX(large->dims[axis] - first, 0), step);
        placement.lattice.first[axis] = first;
        placement.lattice.step[axis] = step;
        placement.dims[axis] = result->dims[axis];
    }
    if (!fits)
        graph_fail(graph, EBB_INVALID, "a part of shape %s does not fit at its place in %s",
                   format_shape(small).text, format_shape(large).text);
    return placement;
}

static void extract_loops(const struct node *node, struct loop_nest *nest)
{
    const struct lattice *lattice = node->attributes;
    loops_over_output(node, nest);
    for (int axis = 0; axis < nest->count; axis++)
        nest->inputs[0][axis] = axis_window(axis, lattice->step[axis], lattice->first[axis], 1);
}

static void extract_gradient(struct graph *graph, const struct node *node,
                             struct value *const *output_gradients, struct value **input_gradients)
{
    input_gradients[0] = make_embed(graph, output_gradients[0], node->attributes,
                                    &node->inputs[0]->shape, graph_scalar(graph, 0));
}

static ebb_status extract_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    copy_lattice(call, &call->outputs[0], &call->inputs[0], call->node->attributes);
    return EBB_OK;
}

static const struct op_def op_extract = {
    .name = "Extract",
    .attribute_bytes = sizeof(struct placement),
    .infer = placement_infer,
    .gradient = extract_gradient,
    .loops = extract_loops,
    .run = extract_run,
};

struct value *make_extract(struct graph *graph, struct value *x, const struct lattice *lattice,
                           const struct shape *shape)
{
    struct placement placement = place(graph, lattice, shape, &x->shape, shape);
    return shape_equal(&x->shape, shape) ? x : graph_add(graph, &op_extract, &placement, INPUTS(x));
}

const struct lattice *extract_lattice(const struct node *node)
{
    return node && node->op == &op_extract ? node->attributes : NULL;
}

struct value *make_slice(struct graph *graph, struct value *x, int axis, int64_t first, int64_t end)
{
    struct lattice lattice = lattice_from(axis, first);
    struct shape shape = x->shape;
    shape.dims[axis] = end - first;
    return make_extract(graph, x, &lattice, &shape);
}

static void embed_loops(const struct node *node, struct loop_nest *nest)
{
    const struct lattice *lattice = node->attributes;
    loops_over_output(node, nest);
    for (int axis = 0; axis < nest->count; axis++)
        nest->inputs[0][axis] =
            axis_window_reversed(axis, lattice->step[axis], lattice->first[axis], 1);
}

static void embed_gradient(struct graph *graph, const struct node *node,
                           struct value *const *output_gradients, struct value **input_gradients)
{
    struct value *dy = output_gradients[0];
    struct value *dx = make_extract(graph, dy, node->attributes, &node->inputs[0]->shape);
    if (node->inputs[0]->needs_gradient)
        input_gradients[0] = dx;
    if (node->inputs[1]->needs_gradient) {
        const struct shape *scalar = &node->inputs[1]->shape;
        input_gradients[1] = make_subtract(graph, make_sum_to_shape(graph, dy, scalar),
                                           make_sum_to_shape(graph, dx, scalar));
    }
}

static ebb_status embed_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    fill_output(call, call->inputs[1].data);
    copy_lattice(call, &call->inputs[0], &call->outputs[0], call->node->attributes);
    return EBB_OK;
}

static const struct op_def op_embed = {
    .name = "Embed",
    .attribute_bytes = sizeof(struct placement),
    .infer = placement_infer,
    .gradient = embed_gradient,
    .loops = embed_loops,
    .run = embed_run,
};

struct value *make_embed(struct graph *graph, struct value *x, const struct lattice *lattice,
                         const struct shape *shape, struct value *fill)
{
    struct placement placement = place(graph, lattice, &x->shape, shape, shape);
    if (shape_equal(&x->shape, shape))
        return x;
    fill = make_reshape(graph, make_cast(graph, fill, x->dtype), &(struct shape){0});
    return graph_add(graph, &op_embed, &placement, INPUTS(x, fill));
}

/* ---- Concat. Its attribute is the axis. ---- */

static ebb_status concat_infer(struct node *node, ebb_error *error)
{
    int axis = *(const int *)node->attributes;
    TRY(infer_like_input(node, error));
    struct value *first = node->inputs[0], *y = node->outputs[0];
    for (int i = 1; i < node->input_count; i++) {
        const struct value *part = node->inputs[i];
        struct shape wanted = first->shape;
        wanted.dims[axis] = part->shape.dims[axis];
        if (part->dtype != first->dtype || !shape_equal(&part->shape, &wanted))
            return fail(error, EBB_INVALID, "cannot join %s %s and %s %s along axis %d",
                        dtype_name(first->dtype), format_shape(&first->shape).text,
                        dtype_name(part->dtype), format_shape(&part->shape).text, axis);
        y->shape.dims[axis] += part->shape.dims[axis];
    }
    return EBB_OK;
}

/* Where a part starts. Past the last part, that is the length of the result. */
static int64_t concat_offset(const struct node *node, int part)
{
    int64_t offset = 0;
    for (int i = 0; i < part; i++)
        offset += node->inputs[i]->shape.dims[*(const int *)node->attributes];
    return offset;
}

static void concat_loops(const struct node *node, struct loop_nest *nest)
{
    int joined = *(const int *)node->attributes;
    loops_over_output(node, nest);
    for (int i = 0; i < node->input_count; i++)
        for (int axis = 0; axis < nest->count; axis++)
            nest->inputs[i][axis] =
                axis_window(axis, 1, axis == joined ? -concat_offset(node, i) : 0, 1);
}

static void concat_gradient(struct graph *graph, const struct node *node,
                            struct value *const *output_gradients, struct value **input_gradients)
{
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]->needs_gradient)
            input_gradients[i] =
                make_slice(graph, output_gradients[0], *(const int *)node->attributes,
                           concat_offset(node, i), concat_offset(node, i + 1));
}

static ebb_status concat_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct node *node = call->node;
    for (int i = 0; i < node->input_count; i++) {
        struct lattice lattice =
            lattice_from(*(const int *)node->attributes, concat_offset(node, i));
        copy_lattice(call, &call->inputs[i], &call->outputs[0], &lattice);
    }
    return EBB_OK;
}

static const struct op_def op_concat = {
    .name = "Concat",
    .attribute_bytes = sizeof(int),
    .infer = concat_infer,
    .gradient = concat_gradient,
    .loops = concat_loops,
    .run = concat_run,
};

struct value *make_concat(struct graph *graph, struct value *const *parts, int count, int axis)
{
    if (graph_failed(graph))
        return &graph->failed;
    /* More parts than a node takes are joined as a tree. */
    struct value *pieces[MAX_INPUTS];
    int piece_count = 0, per_piece = (int)ceil_div(count, MAX_INPUTS);
    for (int i = 0; i < count; i += per_piece) {
        struct value *piece = per_piece == 1
                                  ? parts[i]
                                  : make_concat(graph, parts + i, MIN(per_piece, count - i), axis);
        if (piece->shape.rank <= axis || piece->shape.dims[axis] > 0)
            pieces[piece_count++] = piece;
    }
    if (piece_count <= 1)
        return piece_count ? pieces[0] : parts[0];
    return graph_add(graph, &op_concat, &axis, pieces, piece_count);
}

bool is_concat(const struct node *node, int *axis)
{
    if (!node || node->op != &op_concat)
        return false;
    *axis = *(const int *)node->attributes;
    return true;
}

/* The one axis along which `value` is a dense part among zeros, or -1. */
static int axis_among_zeros(const struct value *value)
{
    const struct node *node = value->producer;
    if (!node || node->op != &op_embed || value->dtype != DTYPE_F32 ||
        node->inputs[1]->kind != VALUE_CONSTANT || *(const float *)node->inputs[1]->data != 0)
        return -1;
    const struct lattice *lattice = node->attributes;
    int found = -1;
    for (int axis = 0; axis < value->shape.rank; axis++) {
        if (node->inputs[0]->shape.dims[axis] == value->shape.dims[axis])
            continue;
        if (found >= 0 || lattice->step[axis] != 1)
            return -1;
        found = axis;
    }
    return found;
}

static int64_t embedded_first(const struct value *value, int axis)
{
    return ((const struct lattice *)value->producer->attributes)->first[axis];
}

/* Adds `part` to the list, or its own parts if it is a short Concat along that axis. */
static int list_parts(struct value *part, int axis, struct value **parts, int count)
{
    int joined;
    const struct node *node = part->producer;
    bool is_opened =
        is_concat(node, &joined) && joined == axis && node->input_count <= MAX_INPUTS / 2;
    for (int i = 0; i < (is_opened ? node->input_count : 1); i++)
        parts[count++] = is_opened ? node->inputs[i] : part;
    return count;
}

struct value *make_gradient_sum(struct graph *graph, struct value *a, struct value *b)
{
    int axis = axis_among_zeros(a);
    if (axis < 0 || axis != axis_among_zeros(b))
        return make_add(graph, a, b);
    bool is_in_order = embedded_first(a, axis) <= embedded_first(b, axis);
    const struct value *low = is_in_order ? a : b, *high = is_in_order ? b : a;
    struct lattice lattice = lattice_from(axis, embedded_first(low, axis));
    if (lattice.first[axis] + low->producer->inputs[0]->shape.dims[axis] !=
        embedded_first(high, axis))
        return make_add(graph, a, b);
    struct value *parts[MAX_INPUTS];
    int count = list_parts(low->producer->inputs[0], axis, parts, 0);
    count = list_parts(high->producer->inputs[0], axis, parts, count);
    return make_embed(graph, make_concat(graph, parts, count, axis), &lattice, &a->shape,
                      graph_scalar(graph, 0));
}

bool is_single_index(const struct node *node, int *axis, int64_t *index)
{
    if (node->op != &op_extract)
        return false;
    const struct shape *from = &node->inputs[0]->shape, *to = &node->outputs[0]->shape;
    int cut_axes = 0;
    for (int i = 0; i < from->rank; i++) {
        if (to->dims[i] != from->dims[i]) {
            *axis = i;
            *index = ((const struct lattice *)node->attributes)->first[i];
            cut_axes++;
        }
    }
    return cut_axes == 1 && to->dims[*axis] == 1;
}
