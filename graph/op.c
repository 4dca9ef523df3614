/* The pieces that many operators' descriptors share. */
#include "graph/op.h"

#include "graph/graph.h"

#include <assert.h>

int nest_add_loop(struct loop_nest *nest, int64_t extent)
{
    assert(nest->count < MAX_LOOPS);
    nest->loops[nest->count] = (struct loop){.extent = extent, .grain = 1, .order = nest->count};
    return nest->count++;
}

static void follow_broadcast(const struct value *value, const struct shape *full,
                             struct axis_map *axes)
{
    for (int axis = 0; value && axis < value->shape.rank; axis++) {
        int loop = axis + full->rank - value->shape.rank;
        if (loop >= 0 && value->shape.dims[axis] == full->dims[loop])
            axes[axis] = axis_follows(loop);
    }
}

void loops_elementwise(const struct node *node, struct loop_nest *nest)
{
    const struct shape *full = &node->outputs[0]->shape;
    for (int axis = 0; axis < full->rank; axis++)
        nest_add_loop(nest, full->dims[axis]);
    for (int i = 0; i < node->input_count; i++)
        follow_broadcast(node->inputs[i], full, nest->inputs[i]);
    for (int i = 0; i < node->output_count; i++)
        follow_broadcast(node->outputs[i], full, nest->outputs[i]);
}

bool always_sums(const struct node *node)
{
    (void)node;
    return true;
}

ebb_status infer_like_input(struct node *node, ebb_error *error)
{
    (void)error;
    for (int i = 0; i < node->output_count; i++) {
        node->outputs[i]->dtype = node->inputs[0]->dtype;
        node->outputs[i]->shape = node->inputs[0]->shape;
    }
    return EBB_OK;
}
