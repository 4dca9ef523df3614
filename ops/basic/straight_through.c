#include "ops/basic/straight_through.h"

#include <string.h>

enum { HARD, SOFT };

static ebb_status straight_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    memcpy(call->outputs[0].data, call->inputs[HARD].data, (size_t)tensor_bytes(&call->outputs[0]));
    return EBB_OK;
}

static void straight_gradient(struct graph *graph, const struct node *node, struct value *const *dy,
                              struct value **dx)
{
    (void)graph, (void)node;
    dx[SOFT] = dy[0];
}

static const struct op_def op_straight_through = {
    .name = "StraightThrough",
    .infer = infer_like_input,
    .gradient = straight_gradient,
    .inputs_without_gradient = 1 << HARD,
    .loops = loops_elementwise,
    .run = straight_run,
};

struct value *make_straight_through(struct graph *graph, struct value *hard, struct value *soft)
{
    return graph_add(graph, &op_straight_through, NULL, INPUTS(hard, soft));
}
