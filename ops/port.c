#include "ops/port.h"

#include <string.h>

struct port_attributes {
    int64_t port, dtype, rank, dims[MAX_RANK];
};

static ebb_status infer(struct node *node, ebb_error *error)
{
    (void)error;
    const struct port_attributes *port = node->attributes;
    if (node->output_count > 0) {
        node->outputs[0]->dtype = (enum dtype)port->dtype;
        node->outputs[0]->shape.rank = (int)port->rank;
        memcpy(node->outputs[0]->shape.dims, port->dims, sizeof port->dims);
    }
    return EBB_OK;
}

static void send_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *shape = &node->inputs[0]->shape;
    for (int axis = 0; axis < shape->rank; axis++)
        nest->inputs[0][axis] = axis_follows(nest_add_loop(nest, shape->dims[axis]));
}

static ebb_status run(const struct kernel_call *call, ebb_error *error)
{
    const struct port_attributes *port = call->node->attributes;
    const struct tensor *box = call->node->output_count ? &call->outputs[0] : &call->inputs[0];
    int64_t length = tensor_run_length(box), elements = shape_elements(&box->shape);
    for (int64_t done = 0; done < elements; done += length)
        TRY(call->step->transfer(
            call->step->context, (int)port->port, (uint64_t)tensor_whole_index(box, done),
            (size_t)length, (char *)box->data + (size_t)done * dtype_bytes(box->dtype), error));
    return EBB_OK;
}

#define PORT_OPERATOR                                                                              \
    .attribute_bytes = sizeof(struct port_attributes), .infer = infer, .run = run,                 \
    .reads_step = true

static const struct op_def op_receive = {"Receive", PORT_OPERATOR, .loops = loops_elementwise};
static const struct op_def op_receive_once = {"Receive", PORT_OPERATOR, .loops = loops_elementwise,
                                              .runs_once = true};
static const struct op_def op_send = {"Send", PORT_OPERATOR, .loops = send_loops,
                                      .has_effect = true};

struct value *make_receive(struct graph *graph, int port, enum dtype dtype,
                           const struct shape *shape, bool once)
{
    struct port_attributes attributes = {port, dtype, shape->rank};
    memcpy(attributes.dims, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
    return graph_add(graph, once ? &op_receive_once : &op_receive, &attributes, NULL, 0);
}

void make_send(struct graph *graph, int port, struct value *x)
{
    graph_add_node(graph, &op_send, &(struct port_attributes){port}, INPUTS(x), NULL, 0);
}

static void entry_gradient(struct graph *graph, const struct node *node, struct value *const *dy,
                           struct value **dx)
{
    (void)dx;
    size_t binding =
        (size_t)((const struct port_attributes *)node->attributes)->port % PORTS_OF_KIND;
    make_send(graph, crossing_port(CROSSING_ENTRY_GRADIENT, binding), dy[0]);
}

static const struct op_def op_entry = {"Receive", PORT_OPERATOR, .loops = loops_elementwise,
                                       .gradient = entry_gradient};

struct value *make_entry(struct graph *graph, size_t binding, enum dtype dtype,
                         const struct shape *shape, bool needs_gradient)
{
    struct port_attributes attributes = {crossing_port(CROSSING_ENTRY, binding), dtype,
                                         shape->rank};
    memcpy(attributes.dims, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
    struct value *value = graph_add(graph, &op_entry, &attributes, NULL, 0);
    value->needs_gradient = needs_gradient;
    return value;
}

bool is_entry(const struct node *node, size_t *binding)
{
    if (!node || node->op != &op_entry)
        return false;
    *binding = (size_t)((const struct port_attributes *)node->attributes)->port % PORTS_OF_KIND;
    return true;
}

bool node_receives(const struct node *node, int port)
{
    return (node->op == &op_receive || node->op == &op_receive_once) &&
           ((const struct port_attributes *)node->attributes)->port == port;
}

bool node_rereads(const struct node *node)
{
    return node->op == &op_receive;
}
