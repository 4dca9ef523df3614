/* Finding or making the box of a value that a node needs. */
#include "runtime/cluster/split/part.h"

#include "graph/slicing/cut.h"

#include <string.h>

static void *keep(struct part *part, struct region *region, const void *contents, size_t bytes)
{
    void *copy = graph_failed(part->graph) ? NULL : region_copy(region, contents, bytes);
    if (!copy)
        graph_fail(part->graph, EBB_NO_MEMORY, "out of memory");
    return copy;
}

struct value *part_new_value(struct part *part, const struct tensor *box)
{
    return graph_new_value(part->graph, (struct value){.dtype = box->dtype, .shape = box->shape});
}

void part_add_node(struct part *part, const struct node *original)
{
    struct node *node = keep(part, &part->graph->region, original, sizeof *original);
    if (node && !vector_push(&part->graph->nodes, node))
        graph_fail(part->graph, EBB_NO_MEMORY, "out of memory");
    for (int i = 0; node && i < node->output_count; i++)
        node->outputs[i]->producer = node;
}

struct copy *part_add_copy(struct part *part, const struct value *whole, const struct tensor *box,
                           struct value *value)
{
    struct copy filled = {*box, value, .next = part->copies[whole->index]};
    struct copy *copy = keep(part, &part->scratch, &filled, sizeof filled);
    if (copy)
        part->copies[whole->index] = copy;
    return copy;
}

void part_run_share(struct part *part, const struct node_share *share, const struct loop_nest *nest,
                    struct value **outputs)
{
    const struct node *whole = share->whole;
    struct node node = *whole;
    node.share = keep(part, &part->graph->region, share, sizeof *share);
    for (int i = 0; i < node.input_count; i++) {
        if (!whole->inputs[i])
            continue;
        struct tensor box = share_box(share, nest, whole->inputs[i], nest->inputs[i]);
        node.inputs[i] = part_obtain(part, whole->inputs[i], &box);
    }
    for (int i = 0; i < node.output_count; i++) {
        struct tensor box = share_box(share, nest, whole->outputs[i], nest->outputs[i]);
        node.outputs[i] = outputs[i] = outputs[i] ? outputs[i] : part_new_value(part, &box);
    }
    part_add_node(part, &node);
}

/* ---- Sources that need no other board ---- */

static void add_constant(struct part *part, const struct value *whole, struct tensor box)
{
    struct value constant = {.kind = VALUE_CONSTANT, .dtype = box.dtype, .shape = box.shape};
    constant.data = whole->data;
    if (!shape_equal(&box.shape, &whole->shape) || !whole->data) {
        constant.data = box.data = region_alloc(&part->graph->region, 1, tensor_bytes(&box) + 1);
        struct tensor all = tensor_whole(whole->dtype, &whole->shape, (void *)whole->data);
        if (!box.data)
            graph_fail(part->graph, EBB_NO_MEMORY, "out of memory");
        else if (tensor_bytes(&box) > 0)
            tensor_copy_overlap(&box, &all);
    }
    part_add_copy(part, whole, &box, graph_new_value(part->graph, constant));
}

void part_add_state(struct part *part, const struct value *whole)
{
    const struct partition *partition = part->placing->partition;
    struct tensor box = tensor_whole(whole->dtype, &whole->shape, NULL);
    if (!partition_held_box(partition, whole->key.tensor, partition->rank, &box))
        return;
    struct value *held = graph_state(part->graph, whole->key, whole->dtype, &box.shape, false);
    held->is_frozen = whole->is_frozen;
    held->weight_shape = whole->weight_shape;
    part_add_copy(part, whole, &box, held);
}

/* Computes the smallest part of a free node (one that needs no state) that covers the box. */
static void compute_free(struct part *part, const struct value *whole, const struct tensor *box)
{
    const struct node *node = whole->producer;
    struct node_share share = {node};
    struct loop_nest nest;
    node_loops(node, &nest);
    int output = 0;
    while (node->outputs[output] != whole)
        output++;
    for (int loop = 0; loop < nest.count; loop++) {
        int axis = axis_following(whole, nest.outputs[output], loop);
        share.extents[loop] = nest.loops[loop].extent;
        if (axis == NO_AXIS || !loop_is_parallel(node, &nest, loop) ||
            !loop_is_even(node, &nest, loop))
            continue;
        int64_t scale = nest.outputs[output][axis].scale;
        int64_t last = (box->origin[axis] + box->shape.dims[axis] - 1) / scale;
        share.firsts[loop] = box->origin[axis] / scale;
        share.extents[loop] = last + 1 - share.firsts[loop];
    }
    struct value *outputs[MAX_OUTPUTS] = {0};
    part_run_share(part, &share, &nest, outputs);
    for (int i = 0; i < node->output_count; i++) {
        struct tensor made = share_box(&share, &nest, node->outputs[i], nest.outputs[i]);
        part_add_copy(part, node->outputs[i], &made, outputs[i]);
    }
}

/* ---- From the copies ---- */

static int64_t common_elements(const struct copy *copy, struct tensor box)
{
    return box_intersect(&box, &copy->box) ? shape_elements(&box.shape) : 0;
}

/* The smallest copy that holds all of the box, or NULL. */
static const struct copy *find_holder(const struct part *part, const struct value *whole,
                                      const struct tensor *box)
{
    const struct copy *best = NULL;
    for (const struct copy *copy = part->copies[whole->index]; copy; copy = copy->next) {
        bool holds = tensor_bytes(box) > 0
                         ? common_elements(copy, *box) == shape_elements(&box->shape)
                         : shape_equal(&copy->box.shape, &box->shape);
        if (holds && (!best || tensor_bytes(&copy->box) < tensor_bytes(&best->box)))
            best = copy;
    }
    return best;
}

static void add_source(struct part *part, struct node *node, const struct copy *copy,
                       const struct tensor *box, struct corners *corners)
{
    part_await(part, copy->first_message, copy->end_message);
    for (int axis = 0; axis < box->shape.rank; axis++)
        corners->of[node->input_count][axis] = copy->box.origin[axis] - box->origin[axis];
    node->inputs[node->input_count++] = copy->value;
}

static void add_sourced_node(struct part *part, struct node *node, struct corners *corners)
{
    node->attributes = keep(part, &part->graph->region, corners, sizeof *corners);
    part_add_node(part, node);
    node->input_count = 0;
    memset(corners, 0, sizeof *corners);
}

/* `holder` is NULL if it takes several copies. */
static struct value *derive(struct part *part, const struct value *whole, const struct tensor *box,
                            const struct copy *holder)
{
    struct node node = {holder ? &op_window : &op_assemble,
                        whole->producer ? whole->producer->name : "weights", .output_count = 1,
                        .outputs = {part_new_value(part, box)}};
    struct corners corners = {0};
    int64_t missing = holder ? 0 : shape_elements(&box->shape);
    if (holder)
        add_source(part, &node, holder, box, &corners);
    for (const struct copy *copy = part->copies[whole->index]; copy && !holder; copy = copy->next) {
        if (copy->is_derived || common_elements(copy, *box) == 0)
            continue;
        if (node.input_count == MAX_INPUTS)
            add_sourced_node(part, &node, &corners);
        add_source(part, &node, copy, box, &corners);
        missing -= common_elements(copy, *box);
    }
    if (missing > 0)
        return graph_fail(part->graph, EBB_FAILED, "no board sends an input of %s", node.name);
    add_sourced_node(part, &node, &corners);
    struct copy *derived = part_add_copy(part, whole, box, node.outputs[0]);
    if (derived)
        derived->is_derived = true;
    return node.outputs[0];
}

static bool is_exact(const struct copy *holder, const struct tensor *box)
{
    return holder && shape_equal(&holder->box.shape, &box->shape);
}

struct value *part_obtain(struct part *part, const struct value *whole, const struct tensor *box)
{
    const struct role *role = role_of_producer(&part->placing->roles, whole);
    const struct copy *holder = find_holder(part, whole, box);
    if (!is_exact(holder, box) && (whole->kind == VALUE_CONSTANT || tensor_bytes(box) == 0))
        add_constant(part, whole, *box);
    else if (!holder && role && role->free_depth && !graph_failed(part->graph))
        compute_free(part, whole, box);
    holder = find_holder(part, whole, box);
    if (graph_failed(part->graph))
        return &part->graph->failed;
    if (!is_exact(holder, box))
        return derive(part, whole, box, holder);
    part_await(part, holder->first_message, holder->end_message);
    return holder->value;
}

bool part_has_arrived(const struct part *part, const struct value *whole)
{
    for (const struct copy *copy = part->copies[whole->index]; copy; copy = copy->next)
        if (copy->end_message > copy->first_message &&
            !part->flights.items[copy->end_message - 1].is_awaited)
            return false;
    return true;
}
