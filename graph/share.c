#include "graph/share.h"

#include "graph/slicing/cut.h"

static void widen_box(struct tensor *box, const struct value *whole, const struct axis_map *axes,
                      const struct node_share *share)
{
    if (!whole)
        return;
    box->whole = &whole->shape;
    for (int axis = 0; axis < whole->shape.rank; axis++)
        box->origin[axis] += share->firsts[axes[axis].loop] * axes[axis].scale;
}

void share_widen_call(struct kernel_call *call)
{
    const struct node_share *share = call->node->share;
    if (!share)
        return;
    const struct node *whole = call->node = share->whole;
    struct loop_nest nest;
    node_loops(whole, &nest);
    for (int i = 0; i < whole->input_count; i++)
        widen_box(&call->inputs[i], whole->inputs[i], nest.inputs[i], share);
    for (int i = 0; i < whole->output_count; i++)
        widen_box(&call->outputs[i], whole->outputs[i], nest.outputs[i], share);
}
