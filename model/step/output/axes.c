/* Follows a set of axes from a node's input to its result. */
#include "model/step/output/trace.h"

#include "base/sizes.h"
#include "ops/basic/basic.h"

#include <string.h>

unsigned long_axes(const struct shape *shape)
{
    unsigned axes = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        axes |= (unsigned)(shape->dims[axis] > 1) << axis;
    return axes;
}

static bool is_among(const struct node *node, const char *const *names, size_t count)
{
    for (size_t i = 0; node && i < count; i++)
        if (strcmp(node->op->name, names[i]) == 0)
            return true;
    return false;
}

bool picks_elements(const struct node *node)
{
    static const char *const names[] = {"Reshape", "Transpose", "Broadcast",
                                        "Extract", "Gather",    "Flip"};
    return is_among(node, names, COUNT_OF(names));
}

bool blends_elements(const struct node *node)
{
    static const char *const names[] = {"Reduce", "Resize", "AveragePool", "MaxPool", "Embed"};
    return is_among(node, names, COUNT_OF(names)) && !is_reduction(node, REDUCE_SUM);
}

static unsigned axes_between(int first, int end)
{
    return (1u << end) - (1u << first);
}

static unsigned through_reshape(const struct shape *from, const struct shape *to, unsigned axes,
                                bool *are_merged)
{
    struct axis_group groups[MAX_RANK];
    unsigned result = 0;
    int count = shape_elements(from) > 0 ? reshape_groups(from, to, groups) : 0;
    for (const struct axis_group *group = groups; group < groups + count; group++) {
        unsigned members = axes_between(group->from_first, group->from_end) & long_axes(from);
        if (!(members & axes))
            continue;
        result |= axes_between(group->to_first, group->to_end);
        if (are_merged && members & ~axes)
            *are_merged = true;
    }
    return result;
}

unsigned axes_through(const struct node *node, const struct value *input, unsigned axes,
                      bool *are_merged)
{
    const struct shape *from = &input->shape, *to = &node->outputs[0]->shape;
    const int *permutation = transpose_permutation(node);
    unsigned result = 0;
    if (!axes)
        return 0;
    if (permutation) {
        for (int axis = 0; axis < to->rank; axis++)
            result |= (axes >> permutation[axis] & 1) << axis;
    } else if (node->op->is_view) {
        result = through_reshape(from, to, axes, are_merged);
    } else if (to->rank == from->rank || is_elementwise(node) || is_broadcast(node)) {
        result = axes << (to->rank - from->rank);
    } else if (to->rank > 0 && axes == 1u << (from->rank - 1) &&
               to->dims[to->rank - 1] == from->dims[from->rank - 1]) {
        result = 1u << (to->rank - 1);
    }
    return result & long_axes(to);
}
