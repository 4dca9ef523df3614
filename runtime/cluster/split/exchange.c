#include "runtime/cluster/split/exchange.h"

#include <string.h>

static struct message *message_of(const struct kernel_call *call)
{
    return &((struct exchange *)call->node->chunk)->message;
}

static void chunk_loops(const struct node *node, struct loop_nest *nest)
{
    if (node->output_count > 0)
        loops_elementwise(node, nest);
    for (int axis = 0; node->input_count > 0 && axis < node->inputs[0]->shape.rank; axis++)
        nest->inputs[0][axis] =
            axis_follows(nest_add_loop(nest, node->inputs[0]->shape.dims[axis]));
}

/* While being measured it has no links, and only copies. A board without samples adds zeros. */
static ebb_status start_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct message *message = message_of(call);
    if (call->node->input_count > 0)
        memcpy(message->data, call->inputs[0].data, message->bytes);
    else if (message->kind == MESSAGE_SUM)
        memset(message->data, 0, message->bytes);
    if (call->step->links)
        links_start(call->step->links, message);
    return EBB_OK;
}

static ebb_status await_run(const struct kernel_call *call, ebb_error *error)
{
    const struct message *message = message_of(call);
    if (call->step->links)
        TRY(links_wait(call->step->links, message, error));
    if (call->node->output_count > 0)
        memcpy(call->outputs[0].data, message->data, message->bytes);
    return EBB_OK;
}

const struct op_def op_link_start = {
    .name = "LinkStart",
    .loops = chunk_loops,
    .run = start_run,
    .has_effect = true,
    .reads_step = true,
};

const struct op_def op_link_await = {
    .name = "LinkAwait",
    .loops = chunk_loops,
    .run = await_run,
    .has_effect = true,
    .reads_step = true,
};

/* ---- Boxes ---- */

static void corner_loops(const struct node *node, struct loop_nest *nest)
{
    const struct corners *corners = node->attributes;
    const struct shape *shape = &node->outputs[0]->shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        int loop = nest_add_loop(nest, shape->dims[axis]);
        nest->outputs[0][axis] = axis_follows(loop);
        for (int i = 0; i < node->input_count; i++)
            nest->inputs[i][axis] = axis_window(loop, 1, -corners->of[i][axis], 1);
    }
}

static ebb_status assemble_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct corners *corners = call->node->attributes;
    for (int i = 0; i < call->node->input_count; i++) {
        struct tensor part = call->inputs[i];
        for (int axis = 0; axis < part.shape.rank; axis++)
            part.origin[axis] += corners->of[i][axis];
        if (tensor_bytes(&part) > 0)
            tensor_copy_overlap(&call->outputs[0], &part);
    }
    return EBB_OK;
}

const struct op_def op_window = {
    .name = "Window",
    .attribute_bytes = sizeof(int64_t[MAX_RANK]),
    .loops = corner_loops,
    .is_view = true,
};

const struct op_def op_assemble = {
    .name = "Assemble",
    .attribute_bytes = sizeof(struct corners),
    .loops = corner_loops,
    .run = assemble_run,
};
