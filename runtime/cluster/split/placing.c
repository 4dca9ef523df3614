#include "runtime/cluster/split/placing.h"

#include "base/sizes.h"
#include "base/table.h"
#include "graph/slicing/cut.h"

/* ---- State ---- */

static void narrow(struct tensor *box, int axis, struct extent extent, int64_t length)
{
    int64_t scale = box->whole->dims[axis] / length;
    box->origin[axis] = extent.first * scale;
    box->shape.dims[axis] = (extent.end - extent.first) * scale;
}

bool partition_held_box(const struct partition *partition, uint32_t tensor, int rank,
                        struct tensor *box)
{
    const struct holding *holding = &partition->holdings[tensor];
    struct seat seat;
    if (!mesh_seat_of(&partition->layout, rank, &seat) || !(holding->stages >> seat.stage & 1))
        return false;
    if (holding->axis != NO_AXIS) {
        int64_t length = box->whole->dims[holding->axis];
        narrow(box, holding->axis, mesh_columns(&partition->layout, seat, length), length);
    }
    return true;
}

ebb_status partition_hold(struct partition *partition, const struct graph *graph, int64_t batch,
                          size_t tensor_count, ebb_error *error)
{
    struct holding *holdings = partition->holdings;
    const struct mapping_layout *layout = &partition->layout;
    for (size_t i = 0; i < tensor_count; i++)
        holdings[i].stages = UINT64_C(1) << mesh_stage_of(layout, holdings[i].piece);
    struct roles roles;
    ebb_status status = roles_find(graph, batch, holdings, &roles, error);
    for (size_t n = 0; n < graph->nodes.count && status == EBB_OK; n++) {
        const struct node *node = graph->nodes.items[n];
        uint64_t stage = UINT64_C(1) << mesh_stage_of(layout, roles.nodes[n].piece);
        for (int i = 0; i < node->input_count; i++) {
            if (!node->inputs[i] || node->inputs[i]->kind != VALUE_STATE)
                continue;
            /*
             * A weight that is updated lives only in its update's stage. The update comes after
             * every reader, so it can overwrite their bits.
             */
            uint64_t *stages = &holdings[node->inputs[i]->key.tensor].stages;
            *stages = node->op->is_update && i == 0 ? stage : *stages | stage;
        }
    }
    roles_free(&roles);
    return status;
}

/* ---- Shares ---- */

static uint32_t only_moment(const struct placing *placing, const struct role *role)
{
    return role->waits || role->is_late ? placing->micro_batches - 1 : 0;
}

bool placing_has_moment(const struct placing *placing, uint32_t node, uint32_t micro_batch)
{
    const struct role *role = &placing->roles.nodes[node];
    return !role->free_depth &&
           (role->data_loop != NO_LOOP || micro_batch == only_moment(placing, role));
}

bool placing_share(const struct placing *placing, uint32_t node, const struct loop_nest *nest,
                   uint32_t micro_batch, int rank, struct node_share *share)
{
    const struct role *role = &placing->roles.nodes[node];
    *share = (struct node_share){placing->roles.graph->nodes.items[node]};
    for (int loop = 0; loop < nest->count; loop++)
        share->extents[loop] = nest->loops[loop].extent;
    if (share->whole->op->has_effect)
        return rank == 0;
    struct seat seat;
    if (!mesh_seat_of(placing->layout, rank, &seat) || seat.stage != placing->stages[node])
        return false;
    if (role->tensor_loop != NO_LOOP) {
        struct extent columns = mesh_columns(placing->layout, seat, role->tensor_length);
        share->firsts[role->tensor_loop] = columns.first;
        share->extents[role->tensor_loop] = columns.end - columns.first;
    }
    if (role->data_loop == NO_LOOP)
        return true;
    int64_t batch = placing->roles.batch, per_sample = role->data_length / batch;
    struct extent samples =
        mesh_samples(placing->layout, seat, batch, micro_batch, placing->micro_batches);
    share->firsts[role->data_loop] = samples.first * per_sample;
    share->extents[role->data_loop] = (samples.end - samples.first) * per_sample;
    return samples.end > samples.first;
}

struct tensor share_box(const struct node_share *share, const struct loop_nest *nest,
                        const struct value *value, const struct axis_map *axes)
{
    struct tensor box = tensor_whole(value->dtype, &value->shape, NULL);
    for (int axis = 0; axis < box.shape.rank; axis++) {
        int loop = axes[axis].loop;
        if (axes[axis].scale == 0 || share->extents[loop] == nest->loops[loop].extent)
            continue;
        box.origin[axis] = share->firsts[loop] * axes[axis].scale;
        box.shape.dims[axis] = share->extents[loop] * axes[axis].scale;
    }
    return box;
}

bool box_intersect(struct tensor *box, const struct tensor *other)
{
    for (int axis = 0; axis < box->shape.rank; axis++) {
        int64_t end = MIN(box->origin[axis] + box->shape.dims[axis],
                          other->origin[axis] + other->shape.dims[axis]);
        box->origin[axis] = MAX(box->origin[axis], other->origin[axis]);
        box->shape.dims[axis] = MAX(end - box->origin[axis], 0);
    }
    return shape_elements(&box->shape) > 0;
}

/* ---- Deliveries ---- */

/* How a value lies over the mesh of a stage. It is the same in all rows or columns without an axis.
 */
struct spread {
    uint32_t node, stage;
    int data_axis, tensor_axis;
    int64_t tensor_length;
};

struct router {
    struct placing *placing;
    struct table listed;
    struct seat own;
    bool is_seated, has_failed;
};

static struct spread spread_of(const struct placing *placing, const struct value *value,
                               uint32_t wanted_stage)
{
    if (value->kind == VALUE_STATE) {
        const struct holding *holding = &placing->partition->holdings[value->key.tensor];
        uint32_t stage = holding->stages >> wanted_stage & 1
                             ? wanted_stage
                             : (uint32_t)__builtin_ctzll(holding->stages);
        return (struct spread){NO_NODE, stage, NO_AXIS, holding->axis,
                               holding->axis == NO_AXIS ? 0 : value->shape.dims[holding->axis]};
    }
    const struct value_role *role = &placing->roles.values[value->index];
    return (struct spread){role->producer, placing->stages[role->producer], role->data_axis,
                           role->tensor_axis, placing->roles.nodes[role->producer].tensor_length};
}

static void add_delivery(struct router *router, struct delivery delivery)
{
    struct placing *placing = router->placing;
    int rank = placing->partition->rank;
    if (delivery.from == delivery.to || (delivery.from != rank && delivery.to != rank))
        return;
    uint64_t key = (uint64_t)delivery.value->index << 8 | (uint64_t)delivery.to;
    size_t bytes = (size_t)delivery.box.shape.rank * sizeof(int64_t);
    key = fingerprint(delivery.box.origin, bytes, fingerprint(delivery.box.shape.dims, bytes, key));
    delivery.order = (uint32_t)placing->deliveries.count;
    if (!table_get(&router->listed, key, NULL) &&
        !(table_put(&router->listed, key, 0) && vector_push(&placing->deliveries, delivery)))
        router->has_failed = true;
}

/* `wanted` is what one row of the source holds of the box that is needed. */
static void route_columns(struct router *router, struct delivery wanted, struct spread spread,
                          struct seat source)
{
    const struct mapping_layout *layout = router->placing->layout;
    bool is_cut =
        spread.tensor_axis != NO_AXIS && mesh_cuts(layout, spread.stage, spread.tensor_length);
    for (uint32_t i = 0; i < (is_cut ? layout->stages[spread.stage].columns : 1); i++) {
        struct delivery delivery = wanted;
        struct tensor held = wanted.box;
        if (is_cut) {
            source.column = i;
            narrow(&held, spread.tensor_axis, mesh_columns(layout, source, spread.tensor_length),
                   spread.tensor_length);
        }
        delivery.from = mesh_rank_at(layout, source);
        if (box_intersect(&delivery.box, &held))
            add_delivery(router, delivery);
    }
}

/*
 * Where several boards have the same copy, a board takes its own, or else that of the board in the
 * matching row and column.
 */
static void route(struct router *router, const struct value *value, struct tensor box, int to)
{
    const struct placing *placing = router->placing;
    const struct mapping_layout *layout = placing->layout;
    struct seat seat = {0};
    mesh_seat_of(layout, to, &seat);
    struct spread spread = spread_of(placing, value, seat.stage);
    if (to != placing->partition->rank && !(router->is_seated && router->own.stage == spread.stage))
        return;
    const struct mapping_stage *stage = &layout->stages[spread.stage];
    struct seat source = {spread.stage, seat.row % stage->rows, seat.column % stage->columns};
    struct delivery wanted = {spread.node, .to = to, .value = value, .box = box};
    if (spread.data_axis == NO_AXIS) {
        const struct role *role = role_of_producer(&placing->roles, value);
        if (role)
            wanted.micro_batch = role->data_loop == NO_LOOP ? only_moment(placing, role)
                                                            : placing->micro_batches - 1;
        route_columns(router, wanted, spread, source);
        return;
    }
    int64_t batch = placing->roles.batch;
    for (; wanted.micro_batch < placing->micro_batches; wanted.micro_batch++) {
        for (source.row = 0; source.row < stage->rows; source.row++) {
            wanted.box = box;
            narrow(&wanted.box, spread.data_axis,
                   mesh_samples(layout, source, batch, wanted.micro_batch, placing->micro_batches),
                   batch);
            if (box_intersect(&wanted.box, &box))
                route_columns(router, wanted, spread, source);
        }
    }
}

static void route_moment(struct router *router, uint32_t number, const struct loop_nest *nest,
                         uint32_t micro_batch, int rank)
{
    const struct placing *placing = router->placing;
    struct node_share share;
    if (!placing_share(placing, number, nest, micro_batch, rank, &share))
        return;
    for (int i = 0; i < share.whole->input_count; i++) {
        const struct value *input = share.whole->inputs[i];
        const struct role *source = input ? role_of_producer(&placing->roles, input) : NULL;
        if (source ? !source->free_depth : input && input->kind == VALUE_STATE)
            route(router, input, share_box(&share, nest, input, nest->inputs[i]), rank);
    }
}

static void route_node(struct router *router, uint32_t number)
{
    const struct placing *placing = router->placing;
    const struct node *node = placing->roles.graph->nodes.items[number];
    const struct mapping_stage *stage = &placing->layout->stages[placing->stages[number]];
    const struct mapping_member *members = &placing->layout->members[stage->first_member];
    struct loop_nest nest;
    node_loops(node, &nest);
    for (uint32_t micro_batch = 0; micro_batch < placing->micro_batches; micro_batch++) {
        if (!placing_has_moment(placing, number, micro_batch))
            continue;
        if (node->op->has_effect)
            route_moment(router, number, &nest, micro_batch, 0);
        for (uint32_t i = 0; i < stage->rows * stage->columns && !node->op->has_effect; i++)
            route_moment(router, number, &nest, micro_batch, (int)members[i].board);
    }
}

static int compare_moments(const struct delivery *a, const struct delivery *b)
{
    if (a->node != b->node)
        return a->node < b->node ? -1 : 1;
    return (a->micro_batch > b->micro_batch) - (a->micro_batch < b->micro_batch);
}

/* Sorts deliveries by a global order, so any two boards list those between them alike. */
static int compare_deliveries(const void *left, const void *right)
{
    const struct delivery *a = left, *b = right;
    return compare_moments(a, b) ? compare_moments(a, b) : a->order < b->order ? -1 : 1;
}

size_t placing_first_delivery(const struct placing *placing, uint32_t node, uint32_t micro_batch)
{
    const struct delivery moment = {node, micro_batch};
    size_t low = 0, high = placing->deliveries.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (compare_moments(&placing->deliveries.items[middle], &moment) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* ---- The whole ---- */

/*
 * Whether the node must run after all turns. An update that clipping holds back reads a result of
 * an earlier stage, whose backward pass comes later than its own.
 */
static bool runs_last(const struct placing *placing, const struct node *node, uint32_t stage)
{
    for (int i = 0; i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        const struct role *source = input ? role_of_producer(&placing->roles, input) : NULL;
        if (source && source->is_backward && !source->free_depth &&
            placing->stages[source - placing->roles.nodes] < stage)
            return true;
    }
    return node->op->has_effect;
}

ebb_status placing_make(struct placing *placing, const struct partition *partition,
                        const struct graph *graph, int64_t batch, ebb_error *error)
{
    *placing = (struct placing){partition, &partition->layout};
    TRY(roles_find(graph, batch, partition->holdings, &placing->roles, error));
    placing->micro_batches =
        placing->roles.mixes ? 1 : (uint32_t)MIN(partition->layout.micro_batches, batch);
    placing->stages = calloc(graph->nodes.count + 1, sizeof *placing->stages);
    placing->is_last = calloc(graph->nodes.count + 1, sizeof *placing->is_last);
    if (!placing->stages || !placing->is_last)
        return fail_memory(error);
    struct router router = {placing};
    router.is_seated = mesh_seat_of(placing->layout, partition->rank, &router.own);
    for (uint32_t n = 0; n < graph->nodes.count; n++) {
        placing->stages[n] = mesh_stage_of(placing->layout, placing->roles.nodes[n].piece);
        placing->is_last[n] = runs_last(placing, graph->nodes.items[n], placing->stages[n]);
        route_node(&router, n);
    }
    table_free(&router.listed);
    if (placing->deliveries.count > 0)
        qsort(placing->deliveries.items, placing->deliveries.count, sizeof(struct delivery),
              compare_deliveries);
    return router.has_failed ? fail_memory(error) : EBB_OK;
}

void placing_free(struct placing *placing)
{
    roles_free(&placing->roles);
    free(placing->stages);
    free(placing->is_last);
    vector_free(&placing->deliveries);
}
