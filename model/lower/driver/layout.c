/* The order in which a tensor's axes are held, and changing it no more often than needed. */
#include "model/lower/driver/driver.h"
#include "ops/basic/basic.h"

#include <string.h>

struct layout layout_plain(int rank)
{
    struct layout layout = {rank};
    for (int axis = 0; axis < MAX_RANK; axis++)
        layout.order[axis] = axis;
    return layout;
}

struct layout layout_channels_last(int rank)
{
    struct layout layout = layout_plain(rank);
    for (int axis = 1; axis < rank; axis++)
        layout.order[axis] = axis + 1 < rank ? axis + 1 : 1;
    return layout;
}

static bool is_plain(const int *order, int rank)
{
    for (int axis = 0; axis < rank; axis++)
        if (order[axis] != axis)
            return false;
    return true;
}

int layout_position(const struct layout *layout, int axis)
{
    for (int position = 0; position < layout->rank; position++)
        if (layout->order[position] == axis)
            return position;
    return 0;
}

struct shape lowered_shape(const struct lowered *tensor)
{
    struct shape shape = {tensor->value ? tensor->value->shape.rank : 0};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[tensor->order[axis]] = tensor->value->shape.dims[axis];
    return shape;
}

struct lowered lowered_from_layout(const struct layout *layout, struct value *value)
{
    struct lowered tensor = {value};
    memcpy(tensor.order, layout->order, sizeof tensor.order);
    return tensor;
}

/* The tensor's own layout, with leading axes of length 1 added up to `rank`. */
static struct layout layout_at_rank(const struct lowered *tensor, int rank)
{
    struct layout layout = layout_plain(rank);
    int added = rank - tensor->value->shape.rank;
    for (int axis = added; axis < rank; axis++)
        layout.order[axis] = tensor->order[axis - added] + added;
    return layout;
}

/* Among equals the plain order wins, as most readers want that. */
struct layout common_layout(const struct lowered *tensors, size_t count)
{
    const struct lowered *largest = &tensors[0];
    int rank = 0;
    for (const struct lowered *tensor = tensors; tensor < tensors + count; tensor++) {
        const struct shape *shape = &tensor->value->shape;
        int64_t lead = shape_elements(shape) - shape_elements(&largest->value->shape);
        if (lead > 0 || (lead == 0 && is_plain(tensor->order, shape->rank)))
            largest = tensor;
        if (shape->rank > rank)
            rank = shape->rank;
    }
    return layout_at_rank(largest, rank);
}

struct value *lowered_in_order(struct graph *graph, const struct lowered *tensor, const int *order)
{
    if (!tensor->value)
        return NULL;
    struct layout held = layout_at_rank(tensor, tensor->value->shape.rank);
    int permutation[MAX_RANK] = {0};
    for (int axis = 0; axis < held.rank; axis++)
        permutation[axis] = layout_position(&held, order ? order[axis] : axis);
    if (is_plain(permutation, held.rank))
        return tensor->value;
    return make_transpose(graph, tensor->value, permutation);
}

static struct value *reorder(struct graph *graph, const struct lowered *tensor,
                             const struct layout *layout)
{
    const struct shape *own = &tensor->value->shape;
    if (is_plain(layout->order, layout->rank))
        return lowered_in_order(graph, tensor, NULL);
    struct shape raised = {layout->rank};
    for (int axis = 0, added = raised.rank - own->rank; axis < raised.rank; axis++)
        raised.dims[axis] = axis < added ? 1 : own->dims[axis - added];
    struct layout held = layout_at_rank(tensor, layout->rank);
    struct lowered whole = lowered_from_layout(&held, make_reshape(graph, tensor->value, &raised));
    return lowered_in_order(graph, &whole, layout->order);
}

struct value *value_in_layout(struct lowering *lowering, const struct lowered *tensor,
                              const struct layout *layout)
{
    struct graph *graph = lowering->graph;
    struct value *value = tensor->value;
    if (!value || value->shape.rank == 0)
        return value;
    uint64_t key = fingerprint(tensor->order, value->shape.rank * sizeof(int), value->index), index;
    key = fingerprint(layout->order, layout->rank * sizeof(int), key);
    if (table_get(&lowering->tables->reordered, key, &index))
        return graph->values.items[index];

    struct value *result = reorder(graph, tensor, layout);
    if (result != value && !graph_failed(graph) &&
        !table_put(&lowering->tables->reordered, key, result->index))
        return graph_fail(graph, EBB_NO_MEMORY, "out of memory");
    return result;
}

/* Where a group's axes are held, or -1 unless they lie together and in order. */
static int group_position(const struct lowered *tensor, const struct shape *shape,
                          const struct axis_group *group)
{
    struct layout held = layout_at_rank(tensor, shape->rank);
    int first = layout_position(&held, group->from_first), last = first;
    for (int axis = group->from_first + 1; axis < group->from_end; axis++) {
        if (shape->dims[axis] == 1)
            continue;
        int position = layout_position(&held, axis);
        if (position < last || shape_product(&tensor->value->shape, last + 1, position) != 1)
            return -1;
        last = position;
    }
    return first;
}

/* The layout in which the reshaped tensor has the bytes that it has now. False if there is none. */
static bool layout_after_reshape(const struct lowered *tensor, const struct shape *to,
                                 struct layout *layout)
{
    struct shape from = lowered_shape(tensor);
    struct axis_group groups[MAX_RANK], by_position[MAX_RANK] = {0};
    for (int i = 0, count = reshape_groups(&from, to, groups); i < count; i++) {
        int position = group_position(tensor, &from, &groups[i]);
        if (position < 0)
            return false;
        by_position[position] = groups[i];
    }
    /* Axes of length 1 stay where they are, and the others fill the places between them. */
    *layout = layout_plain(to->rank);
    int next = 0;
    for (const struct axis_group *group = by_position; group < by_position + from.rank; group++) {
        for (int axis = group->to_first; axis < group->to_end; axis++) {
            if (to->dims[axis] == 1)
                continue;
            while (to->dims[next] == 1)
                next++;
            layout->order[next++] = axis;
        }
    }
    return true;
}

struct lowered lowered_reshape(struct lowering *lowering, const struct lowered *tensor,
                               const struct shape *shape)
{
    struct value *value = tensor->value;
    struct layout layout;
    int64_t elements = shape_elements(&value->shape);
    if (elements == 0 || !shape_is_valid(shape) || elements != shape_elements(shape) ||
        !layout_after_reshape(tensor, shape, &layout)) {
        struct layout plain = layout_plain(value->shape.rank);
        value = value_in_layout(lowering, tensor, &plain);
        layout = layout_plain(shape->rank);
    }
    struct shape held = {shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        held.dims[axis] = shape->dims[layout.order[axis]];
    return lowered_from_layout(&layout, make_reshape(lowering->graph, value, &held));
}
