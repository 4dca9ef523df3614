/* ONNX's operators that rearrange or repeat a whole tensor. */
#include "model/lower/basic/shapes.h"

#include "base/sizes.h"
#include "model/lower/batch.h"
#include "model/lower/choice.h"
#include "ops/basic/basic.h"

#include <inttypes.h>

static bool check_rank(struct lowering *lowering, size_t rank)
{
    if (rank > MAX_RANK)
        graph_fail(lowering->graph, EBB_INVALID, "it needs %zu axes, and the limit is %d", rank,
                   MAX_RANK);
    return rank <= MAX_RANK;
}

struct shape input_as_shape(struct lowering *lowering, size_t index)
{
    size_t count;
    const int64_t *dims = input_constant_ints(lowering, index, &count);
    struct shape shape = {check_rank(lowering, count) ? (int)count : 0};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = dims[axis];
    return shape;
}

struct shape shape_with_axis(struct lowering *lowering, const struct shape *shape, int axis,
                             int64_t length)
{
    if (!check_rank(lowering, (size_t)shape->rank + 1))
        return *shape;
    struct shape result = {shape->rank + 1};
    for (int i = 0; i < result.rank; i++)
        result.dims[i] = i == axis ? length : shape->dims[i - (i > axis)];
    return result;
}

struct shape shape_without_axes(const struct shape *shape, unsigned axes)
{
    struct shape result = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (!(axes >> axis & 1))
            result.dims[result.rank++] = shape->dims[axis];
    return result;
}

int64_t clamp_index(int64_t index, int64_t length, int64_t low, int64_t high)
{
    index = index < 0 ? index + length : index;
    return MIN(MAX(index, low), high);
}

/* ---- The same elements in another shape ---- */

static void output_reshaped(struct lowering *lowering, const struct shape *shape)
{
    struct lowered x = input_as_held(lowering, 0), y = lowered_reshape(lowering, &x, shape);
    output_as_held(lowering, 0, &y);
}

/* Replaces the one -1, if there is one and the other dimensions allow it. */
static void fill_open_dim(struct shape *shape, int64_t elements)
{
    for (int axis = 0; axis < shape->rank; axis++) {
        struct shape rest = shape_without_axes(shape, 1u << axis);
        if (shape->dims[axis] == -1 && shape_is_valid(&rest) && shape_elements(&rest) > 0 &&
            elements % shape_elements(&rest) == 0)
            shape->dims[axis] = elements / shape_elements(&rest);
    }
}

static void lower_reshape(struct lowering *lowering)
{
    struct shape from = input_shape(lowering, 0), to = input_as_shape(lowering, 1);
    bool copies_zeros = !attribute_int(lowering, "allowzero", 0);
    for (int axis = 0; copies_zeros && axis < MIN(from.rank, to.rank); axis++)
        if (to.dims[axis] == 0)
            to.dims[axis] = from.dims[axis];
    batch_carry_to_reshape(lowering, &to);
    fill_open_dim(&to, shape_elements(&from));
    if (!shape_is_valid(&to))
        graph_fail(lowering->graph, EBB_INVALID, "cannot reshape %s to %s",
                   format_shape(&from).text, format_shape(&to).text);
    output_reshaped(lowering, &to);
}

static void lower_flatten(struct lowering *lowering)
{
    struct shape from = input_shape(lowering, 0);
    int64_t given = attribute_int(lowering, "axis", 1);
    int axis = given == from.rank ? from.rank : resolve_axis(lowering, given, from.rank);
    struct shape to = SHAPE(shape_product(&from, 0, axis), shape_product(&from, axis, from.rank));
    batch_carry_to_reshape(lowering, &to);
    fill_open_dim(&to, shape_elements(&from));
    output_reshaped(lowering, &to);
}

static void lower_squeeze(struct lowering *lowering)
{
    struct shape from = input_shape(lowering, 0);
    size_t count;
    const int64_t *list = input_or_attribute_ints(lowering, 1, "axes", &count);
    unsigned axes = resolve_axes(lowering, list, count, from.rank);
    for (int axis = 0; axis < from.rank; axis++) {
        if (count == 0 && from.dims[axis] == 1 && axis != batch_axis(lowering, 0))
            axes |= 1u << axis;
        if (axes >> axis & 1 && from.dims[axis] != 1)
            graph_fail(lowering->graph, EBB_INVALID, "axis %d of %s does not have length 1", axis,
                       format_shape(&from).text);
    }
    struct shape to = shape_without_axes(&from, axes);
    output_reshaped(lowering, &to);
}

static void lower_unsqueeze(struct lowering *lowering)
{
    struct shape shape = input_shape(lowering, 0);
    size_t count;
    const int64_t *list = input_or_attribute_ints(lowering, 1, "axes", &count);
    if (!check_rank(lowering, shape.rank + count))
        return;
    unsigned axes = resolve_axes(lowering, list, count, shape.rank + (int)count);
    for (int axis = 0; axis < MAX_RANK && !graph_failed(lowering->graph); axis++)
        if (axes >> axis & 1)
            shape = shape_with_axis(lowering, &shape, axis, 1);
    output_reshaped(lowering, &shape);
}

/* ---- The same elements in another order ---- */

static void lower_transpose(struct lowering *lowering)
{
    struct lowered x = input_as_held(lowering, 0), y = x;
    struct layout held = common_layout(&x, 1);
    size_t count;
    const int64_t *permutation = attribute_ints(lowering, "perm", &count);
    resolve_axes(lowering, permutation, count, held.rank);
    if (count > 0 && count != (size_t)held.rank) {
        graph_fail(lowering->graph, EBB_INVALID, "'perm' has %zu axes, and the input has %d", count,
                   held.rank);
        return;
    }
    for (int axis = 0; axis < held.rank; axis++) {
        int source = resolve_axis(lowering, count ? permutation[axis] : -1 - axis, held.rank);
        y.order[layout_position(&held, source)] = axis;
    }
    output_as_held(lowering, 0, &y);
}

enum { DEPTH_TO_SPACE, SPACE_TO_DEPTH };

/* Both split [N, H, W, C] into six axes, transpose, and join them again. */
static void lower_block_shuffle(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct value *x = input_channels_last(lowering, 0);
    int64_t side = attribute_int(lowering, "blocksize", 0);
    int64_t n = x->shape.dims[0], h = x->shape.dims[1], w = x->shape.dims[2], c = x->shape.dims[3];
    bool to_space = lowering->op->variant == DEPTH_TO_SPACE;
    if (x->shape.rank != 4 || side < 1 || side > INT16_MAX ||
        (to_space ? c % (side * side) : h % side + w % side) != 0) {
        struct shape shape = input_shape(lowering, 0);
        graph_fail(graph, EBB_INVALID, "blocks of side %" PRId64 " do not fit images of shape %s",
                   side, format_shape(&shape).text);
        return;
    }
    bool depth_first = ATTRIBUTE_CHOICE(lowering, "mode", "DCR", "CRD");

    static const int swap_middle[] = {0, 1, 3, 2, 4, 5}, interleave[] = {0, 1, 4, 2, 5, 3},
                     collect[] = {0, 1, 3, 5, 2, 4};
    int64_t depth = to_space ? c / (side * side) : c * side * side;
    struct shape split = !to_space     ? SHAPE(n, h / side, side, w / side, side, c)
                         : depth_first ? SHAPE(n, h, w, depth, side, side)
                                       : SHAPE(n, h, w, side, side, depth);
    struct shape joined =
        to_space ? SHAPE(n, h * side, w * side, depth) : SHAPE(n, h / side, w / side, depth);
    x = make_transpose(graph, make_reshape(graph, x, &split),
                       !depth_first ? swap_middle
                       : to_space   ? interleave
                                    : collect);
    output_channels_last(lowering, 0, make_reshape(graph, x, &joined));
}

/* ---- Repeating ---- */

static void lower_expand(struct lowering *lowering)
{
    struct shape given = input_as_shape(lowering, 1), to;
    struct value *x = batch_carry_to_expand(lowering, &given);
    if (shape_is_valid(&given) && shape_broadcast(&x->shape, &given, &to))
        output_plain(lowering, 0, make_broadcast(lowering->graph, x, &to));
    else
        graph_fail(lowering->graph, EBB_INVALID, "cannot expand %s to %s",
                   format_shape(&x->shape).text, format_shape(&given).text);
}

static struct value *repeat_axis(struct lowering *lowering, struct value *x, int axis,
                                 int64_t repeats)
{
    struct graph *graph = lowering->graph;
    struct shape once = shape_with_axis(lowering, &x->shape, axis, 1), joined = x->shape;
    struct shape many = shape_with_axis(lowering, &x->shape, axis, repeats);
    x = make_broadcast(graph, make_reshape(graph, x, &once), &many);
    if (!graph_failed(graph))
        joined.dims[axis] *= repeats;
    return make_reshape(graph, x, &joined);
}

static void lower_tile(struct lowering *lowering)
{
    struct value *x = input_plain(lowering, 0);
    struct shape repeats = input_as_shape(lowering, 1);
    if (repeats.rank != x->shape.rank)
        graph_fail(lowering->graph, EBB_INVALID, "it has %d repeats for %d axes", repeats.rank,
                   x->shape.rank);
    if (batch_axis(lowering, 0) < 0)
        batch_carry_to_repeat(lowering, &x->shape, &repeats);
    for (int axis = repeats.rank - 1; axis >= 0 && !graph_failed(lowering->graph); axis--)
        if (repeats.dims[axis] != 1)
            x = repeat_axis(lowering, x, axis, repeats.dims[axis]);
    output_plain(lowering, 0, x);
}

const struct onnx_op onnx_shape_ops[] = {
    {"DepthToSpace", lower_block_shuffle, 1, DEPTH_TO_SPACE, .attributes = "blocksize mode>=11"},
    {"Expand", lower_expand, 2},
    {"Flatten", lower_flatten, 1, .attributes = "axis"},
    {"Reshape", lower_reshape, 2, .attributes = "allowzero>=14"},
    {"SpaceToDepth", lower_block_shuffle, 1, SPACE_TO_DEPTH, .attributes = "blocksize mode>=28"},
    {"Squeeze", lower_squeeze, 1, .optional_inputs = 1, .attributes = "axes<13"},
    {"Tile", lower_tile, 2},
    {"Transpose", lower_transpose, 1, .attributes = "perm"},
    {"Unsqueeze", lower_unsqueeze, 1, .optional_inputs = 1, .attributes = "axes<13"},
    {0},
};
