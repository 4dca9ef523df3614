/*
 * Both axes spread from node to node: a node shares the loop that an input's axis follows, if its
 * ranges are independent or add up. The samples' axis starts at the ports, and the other at each
 * heavy node with a weight. So the second of two products is cut by its depth, and the heads
 * between them stay apart. A node without such a loop runs whole, on gathered inputs.
 */
#include "runtime/cluster/split/roles.h"

#include "base/sizes.h"
#include "graph/slicing/cut.h"

/* Free nodes are computed by recursion. */
#define MAX_FREE_DEPTH 96

#define UNDECIDED (-2)

struct finder {
    struct roles *roles;
    const struct holding *holdings;
    struct holding *chosen; /* the same, while they are being chosen; else NULL */
    int *wanted_axes;       /* by value: that of the weight whose gradient it is */
    uint32_t *readers;      /* by value: the first forward node on samples that depends on it */
};

int axis_following(const struct value *value, const struct axis_map *axes, int loop)
{
    for (int axis = 0; value && axis < value->shape.rank; axis++)
        if (axes[axis].scale != 0 && axes[axis].loop == loop)
            return axis;
    return NO_AXIS;
}

static bool follows_evenly(const struct value *value, const struct axis_map *axes,
                           const struct loop_nest *nest, int loop)
{
    int followers = 0;
    for (int axis = 0; value && axis < value->shape.rank; axis++) {
        const struct axis_map *map = &axes[axis];
        if (map->scale != 0 && map->loop == loop &&
            (followers++ || map->offset != 0 || map->divisor != 1 || map->span != map->scale ||
             map->scale * nest->loops[loop].extent != value->shape.dims[axis]))
            return false;
    }
    return true;
}

bool loop_is_even(const struct node *node, const struct loop_nest *nest, int loop)
{
    bool is_even = nest->loops[loop].extent > 0;
    for (int i = 0; i < node->input_count; i++)
        is_even &= follows_evenly(node->inputs[i], nest->inputs[i], nest, loop);
    for (int i = 0; i < node->output_count; i++)
        is_even &= follows_evenly(node->outputs[i], nest->outputs[i], nest, loop);
    return is_even;
}

bool loop_is_parallel(const struct node *node, const struct loop_nest *nest, int loop)
{
    for (int i = 0; i < node->output_count; i++)
        if (axis_following(node->outputs[i], nest->outputs[i], loop) == NO_AXIS)
            return false;
    return true;
}

/* The loop that an operand's axis follows, if boards can share it. */
static int shared_loop(const struct node *node, const struct loop_nest *nest,
                       const struct axis_map *axes, int axis)
{
    if (axis < 0 || axes[axis].scale == 0 || node->op->has_effect)
        return NO_LOOP;
    int loop = axes[axis].loop;
    bool combines = loop_is_parallel(node, nest, loop) || (node->op->sums && node->op->sums(node));
    return combines && loop_is_even(node, nest, loop) ? loop : NO_LOOP;
}

/* ---- Kinds ---- */

static void find_kind(const struct roles *roles, const struct node *node, struct role *role)
{
    const struct op_def *op = node->op;
    bool is_free = !op->is_update && !op->has_effect && !op->runs_once;
    uint32_t depth = 0;
    *role = (struct role){NO_LOOP, NO_LOOP};
    role->is_backward = node->forward || op->is_update || op->has_effect;
    role->sees_samples = node->input_count == 0 && op->reads_step;
    for (int i = 0; i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        const struct role *source = input ? role_of_producer(roles, input) : NULL;
        is_free &= source ? source->free_depth > 0 : !input || input->kind == VALUE_CONSTANT;
        if (!source)
            continue;
        depth = MAX(depth, source->free_depth);
        role->sees_samples |= source->sees_samples;
        role->is_backward |= source->is_backward && !source->free_depth;
        role->waits |= !source->free_depth && (source->waits || source->data_loop != NO_LOOP);
    }
    role->free_depth = is_free && depth < MAX_FREE_DEPTH ? depth + 1 : 0;
}

/* ---- The samples ---- */

/* An embedding's gradient is far larger than what it is made of, so that is what boards exchange.
 */
static bool is_cheaper_gathered(const struct node *node, const struct loop_nest *nest, int loop)
{
    uint64_t input_bytes = 0;
    for (int i = 0; i < node->input_count; i++)
        input_bytes += node->inputs[i] ? value_bytes(node->inputs[i]) : 0;
    return !node->op->is_heavy && !loop_is_parallel(node, nest, loop) &&
           value_bytes(node->outputs[0]) > MAX(2 * input_bytes, KIB);
}

static int find_data_loop(const struct roles *roles, const struct node *node,
                          const struct loop_nest *nest, const struct role *role)
{
    if (!role->sees_samples || node->op->is_update || node->op->has_effect)
        return NO_LOOP;
    for (int i = 0; i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        int axis = input ? roles->values[input->index].data_axis : NO_AXIS;
        int loop = shared_loop(node, nest, nest->inputs[i], axis);
        if (loop != NO_LOOP && nest->loops[loop].extent % roles->batch == 0)
            return is_cheaper_gathered(node, nest, loop) ? NO_LOOP : loop;
    }
    /* At a port, and after a reshape has hidden the samples, any axis of their number serves. */
    const struct shape *shape = &node->outputs[0]->shape;
    bool may_start = node->input_count == 0 || (!role->is_backward && shape->rank > 1);
    for (int axis = 0; may_start && axis < shape->rank; axis++) {
        int loop = shared_loop(node, nest, nest->outputs[0], axis);
        if (loop != NO_LOOP && nest->loops[loop].extent == roles->batch)
            return loop;
    }
    return NO_LOOP;
}

static bool needs_other_samples(const struct roles *roles, const struct node *node,
                                const struct loop_nest *nest, int loop)
{
    for (int i = 0; i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        const struct role *source = input ? role_of_producer(roles, input) : NULL;
        if (!source || source->free_depth || (source->data_loop == NO_LOOP && !source->waits))
            continue;
        int axis = roles->values[input->index].data_axis;
        if (axis == NO_AXIS || axis != axis_following(input, nest->inputs[i], loop))
            return true;
    }
    return false;
}

/* ---- The weights' axes ---- */

static int tensor_axis_of(const struct finder *finder, const struct value *value)
{
    if (value && value->kind == VALUE_STATE)
        return finder->holdings[value->key.tensor].axis;
    return value ? finder->roles->values[value->index].tensor_axis : NO_AXIS;
}

/* What is cut already stays in place: weights first, and then the largest input. */
static int follow_tensor_axis(const struct finder *finder, const struct node *node,
                              const struct loop_nest *nest, int data_loop)
{
    int best =
        shared_loop(node, nest, nest->outputs[0], finder->wanted_axes[node->outputs[0]->index]);
    if (best != NO_LOOP && best != data_loop)
        return best;
    best = NO_LOOP;
    uint64_t best_rank = 0;
    for (int i = 0; i < (node->op->is_update ? 1 : node->input_count); i++) {
        const struct value *input = node->inputs[i];
        int loop = shared_loop(node, nest, nest->inputs[i], tensor_axis_of(finder, input));
        if (loop == NO_LOOP || loop == data_loop)
            continue;
        uint64_t rank = value_bytes(input) | (uint64_t)(input->kind == VALUE_STATE) << 63;
        if (rank > best_rank) {
            best = loop;
            best_rank = rank;
        }
    }
    return best;
}

static int start_tensor_axis(const struct finder *finder, const struct node *node,
                             const struct loop_nest *nest, int data_loop)
{
    for (int i = 0; node->op->is_heavy && i < node->input_count; i++) {
        const struct value *weight = node->inputs[i];
        if (tensor_axis_of(finder, weight) != UNDECIDED || weight->shape.rank < 2)
            continue;
        for (int axis = 0; axis < weight->shape.rank; axis++) {
            int loop = shared_loop(node, nest, nest->inputs[i], axis);
            if (loop != NO_LOOP && loop != data_loop && nest->loops[loop].extent > 1 &&
                loop_is_parallel(node, nest, loop))
                return loop;
        }
    }
    return NO_LOOP;
}

static int find_tensor_loop(const struct finder *finder, const struct node *node,
                            const struct loop_nest *nest, const struct role *role)
{
    if (role->free_depth || node->output_count == 0)
        return NO_LOOP;
    int loop = follow_tensor_axis(finder, node, nest, role->data_loop);
    if (!finder->chosen)
        return loop;
    if (loop == NO_LOOP && role->sees_samples && !role->is_backward)
        loop = start_tensor_axis(finder, node, nest, role->data_loop);
    for (int i = 0; i < node->input_count; i++)
        if (tensor_axis_of(finder, node->inputs[i]) == UNDECIDED)
            finder->chosen[node->inputs[i]->key.tensor].axis =
                axis_following(node->inputs[i], nest->inputs[i], loop);
    return loop;
}

static void find_loops(const struct finder *finder, uint32_t number)
{
    struct roles *roles = finder->roles;
    const struct node *node = roles->graph->nodes.items[number];
    struct role *role = &roles->nodes[number];
    struct loop_nest nest;
    node_loops(node, &nest);
    find_kind(roles, node, role);
    role->data_loop = find_data_loop(roles, node, &nest, role);
    role->tensor_loop = find_tensor_loop(finder, node, &nest, role);
    if (role->data_loop != NO_LOOP) {
        role->data_length = nest.loops[role->data_loop].extent;
        role->waits = false;
        role->mixes = needs_other_samples(roles, node, &nest, role->data_loop);
        roles->mixes |= role->mixes;
    }
    if (role->tensor_loop != NO_LOOP)
        role->tensor_length = nest.loops[role->tensor_loop].extent;
    for (int i = 0; i < node->output_count; i++)
        roles->values[node->outputs[i]->index] = (struct value_role){
            number, axis_following(node->outputs[i], nest.outputs[i], role->data_loop),
            axis_following(node->outputs[i], nest.outputs[i], role->tensor_loop)};
}

/* ---- Pieces: a new one starts at each node on samples that is the first to need some weight ----
 */

static bool is_in_chain(const struct role *role)
{
    return role->sees_samples && !role->is_backward && !role->free_depth;
}

/* Going backwards, finds each value's first reader in the chain, and the nodes that can be late. */
static void look_ahead(const struct finder *finder)
{
    const struct roles *roles = finder->roles;
    const struct graph *graph = roles->graph;
    for (struct role *role = roles->nodes; role < roles->nodes + graph->nodes.count; role++) {
        role->is_late = role->is_backward && role->data_loop == NO_LOOP;
        role->is_aside = role->is_backward && role->data_loop != NO_LOOP;
    }
    for (uint32_t n = (uint32_t)graph->nodes.count; n-- > 0;) {
        const struct node *node = graph->nodes.items[n];
        const struct role *role = &roles->nodes[n];
        uint32_t reader = is_in_chain(role) ? n : NO_NODE;
        for (int i = 0; i < node->output_count && !role->is_backward; i++)
            reader = MIN(reader, finder->readers[node->outputs[i]->index]);
        for (int i = 0; i < node->input_count; i++) {
            if (!node->inputs[i])
                continue;
            uint32_t index = node->inputs[i]->index;
            finder->readers[index] = MIN(finder->readers[index], reader);
            if (roles->values[index].producer == NO_NODE)
                continue;
            struct role *source = &roles->nodes[roles->values[index].producer];
            source->is_late &= role->is_late;
            source->is_aside &= role->is_late;
        }
    }
}

static void number_chain(const struct finder *finder)
{
    struct roles *roles = finder->roles;
    const struct graph *graph = roles->graph;
    FOR_EACH (value, &graph->values) {
        uint32_t reader = finder->readers[(*value)->index];
        if ((*value)->kind != VALUE_STATE || reader == NO_NODE)
            continue;
        uint32_t piece = finder->chosen ? 1 : finder->holdings[(*value)->key.tensor].piece;
        roles->nodes[reader].piece = MAX(roles->nodes[reader].piece, piece);
    }
    uint32_t piece = 0, starts = 0;
    for (size_t n = 0; n < graph->nodes.count; n++) {
        struct role *role = &roles->nodes[n];
        if (!is_in_chain(role))
            continue;
        starts += role->piece;
        role->piece = piece = finder->chosen ? MAX(starts, 1) - 1 : MAX(piece, role->piece);
    }
    roles->piece_count = piece + 1;
}

/* Work on weights alone goes with its first reader, and a gradient with its forward node. */
static uint32_t piece_off_chain(const struct finder *finder, const struct node *node,
                                const struct role *role)
{
    const struct roles *roles = finder->roles;
    uint32_t piece = roles->piece_count - 1;
    for (int i = 0; i < node->output_count && !role->is_backward; i++)
        if (finder->readers[node->outputs[i]->index] != NO_NODE)
            piece = MIN(piece, roles->nodes[finder->readers[node->outputs[i]->index]].piece);
    if (!role->is_backward)
        return piece;
    const struct role *forward = node->forward ? role_of_producer(roles, node->forward) : NULL;
    uint32_t latest_input = 0;
    for (int i = 0; i < node->input_count; i++) {
        const struct role *source =
            node->inputs[i] ? role_of_producer(roles, node->inputs[i]) : NULL;
        if (!source || source->free_depth)
            continue;
        latest_input = MAX(latest_input, source->piece);
        if (source->is_backward)
            piece = MIN(piece, source->piece);
    }
    return MIN(piece, forward ? forward->piece : node->forward ? piece : latest_input);
}

/* Whether it is a part of an update that clipping has held back, and that reads the weight itself.
 */
static bool measures_weight(const struct node *node, const struct role *role)
{
    const struct value *first = node->input_count ? node->inputs[0] : NULL;
    return role->is_backward && !node->forward && !node->op->has_effect && first &&
           first->kind == VALUE_STATE && first->needs_gradient;
}

static void number_pieces(const struct finder *finder)
{
    const struct roles *roles = finder->roles;
    const struct graph *graph = roles->graph;
    look_ahead(finder);
    number_chain(finder);
    FOR_EACH (value, &graph->values)
        if (finder->chosen && (*value)->kind == VALUE_STATE &&
            finder->readers[(*value)->index] != NO_NODE)
            finder->chosen[(*value)->key.tensor].piece =
                roles->nodes[finder->readers[(*value)->index]].piece;
    for (size_t n = 0; n < graph->nodes.count; n++) {
        const struct node *node = graph->nodes.items[n];
        struct role *role = &roles->nodes[n];
        if (!is_in_chain(role))
            role->piece = piece_off_chain(finder, node, role);
        if (!node->op->is_update && !measures_weight(node, role))
            continue;
        /* Only its own update reads a running statistic. */
        uint32_t tensor = node->inputs[0]->key.tensor;
        if (finder->chosen && finder->chosen[tensor].piece == UINT32_MAX)
            finder->chosen[tensor].piece = role->piece;
        role->piece = finder->holdings[tensor].piece;
    }
}

/* ---- Entry points ---- */

static void note_wanted_axes(const struct finder *finder)
{
    FOR_EACH (node, &finder->roles->graph->nodes)
        for (int i = 0; (*node)->op->is_update && i < (*node)->input_count; i++)
            if ((*node)->inputs[i] &&
                shape_equal(&(*node)->inputs[i]->shape, &(*node)->inputs[0]->shape))
                finder->wanted_axes[(*node)->inputs[i]->index] =
                    tensor_axis_of(finder, (*node)->inputs[0]);
}

static ebb_status find(struct finder finder, ebb_error *error)
{
    struct roles *roles = finder.roles;
    size_t value_count = roles->graph->values.count;
    roles->nodes = calloc(roles->graph->nodes.count + 1, sizeof *roles->nodes);
    roles->values = calloc(value_count + 1, sizeof *roles->values);
    finder.wanted_axes = calloc(value_count + 1, sizeof *finder.wanted_axes);
    finder.readers = calloc(value_count + 1, sizeof *finder.readers);
    bool is_allocated = roles->nodes && roles->values && finder.wanted_axes && finder.readers;
    if (is_allocated) {
        for (size_t i = 0; i < value_count; i++) {
            roles->values[i] = (struct value_role){NO_NODE, NO_AXIS, NO_AXIS};
            finder.wanted_axes[i] = NO_AXIS;
            finder.readers[i] = NO_NODE;
        }
        note_wanted_axes(&finder);
        for (uint32_t number = 0; number < roles->graph->nodes.count; number++)
            find_loops(&finder, number);
        number_pieces(&finder);
    }
    free(finder.wanted_axes);
    free(finder.readers);
    return is_allocated ? EBB_OK : fail_memory(error);
}

ebb_status roles_choose_holdings(const struct graph *graph, int64_t batch, struct holding *holdings,
                                 size_t tensor_count, ebb_error *error)
{
    for (size_t i = 0; i < tensor_count; i++)
        holdings[i] = (struct holding){UINT32_MAX, UNDECIDED};
    /* A weight's factors and blocks cannot be divided as its axes can. */
    FOR_EACH (value, &graph->values)
        if ((*value)->weight_shape)
            holdings[(*value)->key.tensor].axis = NO_AXIS;
    struct roles roles = {graph, batch};
    ebb_status status = find((struct finder){&roles, holdings, holdings}, error);
    roles_free(&roles);
    for (size_t i = 0; i < tensor_count; i++) {
        holdings[i].piece = holdings[i].piece == UINT32_MAX ? 0 : holdings[i].piece;
        holdings[i].axis = MAX(holdings[i].axis, NO_AXIS);
    }
    return status;
}

ebb_status roles_find(const struct graph *graph, int64_t batch, const struct holding *holdings,
                      struct roles *roles, ebb_error *error)
{
    *roles = (struct roles){graph, batch};
    return find((struct finder){roles, holdings}, error);
}

void roles_free(struct roles *roles)
{
    free(roles->nodes);
    free(roles->values);
}
