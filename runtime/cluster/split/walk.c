/* Builds a board's graph by walking through the moments of the whole step. */
#include "graph/slicing/cut.h"
#include "runtime/cluster/split/part.h"

struct walk {
    struct part part;
    const struct placing *placing;
    const struct graph *whole;
    struct seat seat;
    bool is_seated;
    struct value **sums; /* by whole value: this board's term, over the micro-batches so far */

    /* Late nodes wait here, in order, so that updates do not hold up the backward pass. */
    VECTOR(uint32_t) waiting;
    size_t first_waiting;
    bool *is_waiting; /* by node */
};

/* The boards whose terms of an output add up; a bit for each. */
static uint64_t summing_ranks(const struct walk *walk, const struct role *role,
                              const struct value *output)
{
    const struct mapping_layout *layout = walk->placing->layout;
    const struct mapping_stage *stage = &layout->stages[walk->seat.stage];
    const struct value_role *axes = &walk->placing->roles.values[output->index];
    bool over_rows = role->data_loop != NO_LOOP && axes->data_axis == NO_AXIS;
    bool over_columns = role->tensor_loop != NO_LOOP && axes->tensor_axis == NO_AXIS &&
                        mesh_cuts(layout, walk->seat.stage, role->tensor_length);
    uint64_t ranks = 0;
    for (struct seat seat = {walk->seat.stage}; seat.row < stage->rows; seat.row++)
        for (seat.column = 0; seat.column < stage->columns; seat.column++)
            if ((over_rows || seat.row == walk->seat.row) &&
                (over_columns || seat.column == walk->seat.column))
                ranks |= rank_bit(mesh_rank_at(layout, seat));
    return ranks;
}

static void run_moment(struct walk *walk, uint32_t number, uint32_t micro_batch)
{
    const struct placing *placing = walk->placing;
    const struct node *node = walk->whole->nodes.items[number];
    const struct role *role = &placing->roles.nodes[number];
    struct loop_nest nest;
    struct node_share share;
    struct value *outputs[MAX_OUTPUTS] = {0};
    node_loops(node, &nest);
    for (int i = 0; i < node->output_count; i++)
        outputs[i] = walk->sums[node->outputs[i]->index];
    if (placing_share(placing, number, &nest, micro_batch, placing->partition->rank, &share))
        part_run_share(&walk->part, &share, &nest, outputs);

    for (int i = 0; i < node->output_count; i++) {
        const struct value *output = node->outputs[i];
        if (role->data_loop != NO_LOOP &&
            placing->roles.values[output->index].data_axis == NO_AXIS &&
            micro_batch + 1 < placing->micro_batches) {
            walk->sums[output->index] = outputs[i];
            continue;
        }
        struct tensor box = share_box(&share, &nest, output, nest.outputs[i]);
        struct message sum = {MESSAGE_SUM, .peers = summing_ranks(walk, role, output)};
        if (sum.peers != rank_bit(placing->partition->rank) && tensor_bytes(&box) > 0)
            part_exchange(&walk->part, sum, output, &box, outputs[i]);
        else if (outputs[i])
            part_add_copy(&walk->part, output, &box, outputs[i]);
    }
}

/* ---- Late nodes ---- */

static void run_first_waiting(struct walk *walk)
{
    uint32_t number = walk->waiting.items[walk->first_waiting++];
    walk->is_waiting[number] = false;
    run_moment(walk, number, walk->placing->micro_batches - 1);
}

static void run_what_has_arrived(struct walk *walk)
{
    while (walk->first_waiting < walk->waiting.count) {
        const struct node *node =
            walk->whole->nodes.items[walk->waiting.items[walk->first_waiting]];
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] && !part_has_arrived(&walk->part, node->inputs[i]))
                return;
        run_first_waiting(walk);
    }
}

static void run_producer(struct walk *walk, const struct value *value)
{
    uint32_t producer = value ? walk->placing->roles.values[value->index].producer : NO_NODE;
    while (producer != NO_NODE && walk->is_waiting[producer])
        run_first_waiting(walk);
}

/* A node that starts a sum cannot wait, since other boards count on its place in the order. */
static bool may_wait(const struct walk *walk, uint32_t number)
{
    const struct node *node = walk->whole->nodes.items[number];
    const struct role *role = &walk->placing->roles.nodes[number];
    for (int i = 0; i < node->output_count && role->is_late; i++)
        if (summing_ranks(walk, role, node->outputs[i]) != rank_bit(walk->placing->partition->rank))
            return false;
    return role->is_late;
}

/* ---- The walk ---- */

static void deliver(struct walk *walk, uint32_t number, uint32_t micro_batch)
{
    const struct placing *placing = walk->placing;
    for (size_t i = placing_first_delivery(placing, number, micro_batch);
         i < placing->deliveries.count; i++) {
        const struct delivery *delivery = &placing->deliveries.items[i];
        if (delivery->node != number || delivery->micro_batch != micro_batch)
            break;
        struct message message = {MESSAGE_RECEIVE, .peers = rank_bit(delivery->from)};
        struct value *given = NULL;
        if (delivery->from == placing->partition->rank) {
            message = (struct message){MESSAGE_SEND, .peers = rank_bit(delivery->to)};
            run_producer(walk, delivery->value);
            given = part_obtain(&walk->part, delivery->value, &delivery->box);
        }
        part_exchange(&walk->part, message, delivery->value, &delivery->box, given);
    }
}

static void visit(struct walk *walk, uint32_t number, uint32_t micro_batch)
{
    const struct placing *placing = walk->placing;
    const struct node *node = walk->whole->nodes.items[number];
    bool is_own = node->op->has_effect
                      ? placing->partition->rank == 0
                      : walk->is_seated && walk->seat.stage == placing->stages[number];
    if (is_own && may_wait(walk, number)) {
        walk->is_waiting[number] = vector_push(&walk->waiting, number);
        if (!walk->is_waiting[number])
            graph_fail(walk->part.graph, EBB_NO_MEMORY, "out of memory");
    } else if (is_own) {
        for (int i = 0; i < node->input_count; i++)
            run_producer(walk, node->inputs[i]);
        run_moment(walk, number, micro_batch);
    }
    deliver(walk, number, micro_batch);
    run_what_has_arrived(walk);
}

static bool is_in_turn(const struct placing *placing, const struct turn *turn, uint32_t number)
{
    return placing->stages[number] == turn->stage && !placing->is_last[number] &&
           placing->roles.nodes[number].is_backward == turn->is_backward &&
           placing_has_moment(placing, number, turn->micro_batch);
}

/* Whether the pass cannot go on until the rows have summed this node's result. */
static bool holds_up_rows(const struct walk *walk, uint32_t number)
{
    const struct roles *roles = &walk->placing->roles;
    const struct role *role = &roles->nodes[number];
    const struct node *node = walk->whole->nodes.items[number];
    return role->data_loop != NO_LOOP && !role->is_aside &&
           roles->values[node->outputs[0]->index].data_axis == NO_AXIS;
}

/* Visits the node that was set aside, and the late ones since, which may need it. */
static void take_up(struct walk *walk, const struct turn *turn, uint32_t aside, uint32_t end)
{
    for (uint32_t n = aside; n < end; n++)
        if (n == aside ||
            (walk->placing->roles.nodes[n].is_late && is_in_turn(walk->placing, turn, n)))
            visit(walk, n, turn->micro_batch);
}

/*
 * Rows meet at each BatchNorm's sums. A weight's gradient is set aside until the next of those has
 * started, and so fills the wait for it. All boards do that alike, so the moments keep one order.
 */
static void take_turn(struct walk *walk, const struct turn *turn)
{
    const struct placing *placing = walk->placing;
    bool rows_meet = placing->roles.mixes && placing->layout->stages[turn->stage].rows > 1;
    uint32_t aside = NO_NODE, count = (uint32_t)walk->whole->nodes.count;
    for (uint32_t n = 0; n < count && !graph_failed(walk->part.graph); n++) {
        const struct role *role = &placing->roles.nodes[n];
        if (!is_in_turn(placing, turn, n) || (role->is_late && aside != NO_NODE))
            continue;
        bool is_set_aside =
            rows_meet && role->is_aside && walk->whole->nodes.items[n]->op->is_heavy;
        if (!is_set_aside)
            visit(walk, n, turn->micro_batch);
        if (is_set_aside || holds_up_rows(walk, n)) {
            take_up(walk, turn, aside, n);
            aside = is_set_aside ? n : NO_NODE;
        }
    }
    take_up(walk, turn, aside, count);
}

static void walk_step(struct walk *walk, struct turn *turns, size_t turn_count)
{
    const struct placing *placing = walk->placing;
    FOR_EACH (value, &walk->whole->values)
        if ((*value)->kind == VALUE_STATE)
            part_add_state(&walk->part, *value);
    deliver(walk, NO_NODE, 0);
    mesh_order_turns(placing->layout->stage_count, placing->micro_batches, turns);
    for (size_t i = 0; i < turn_count; i++)
        take_turn(walk, &turns[i]);
    for (uint32_t n = 0; n < walk->whole->nodes.count; n++)
        if (placing->is_last[n])
            visit(walk, n, placing->micro_batches - 1);
    while (walk->first_waiting < walk->waiting.count)
        run_first_waiting(walk);
    part_await(&walk->part, 0, walk->part.flights.count);
}

static void build_part(const struct placing *placing, struct graph *graph)
{
    const struct graph *whole = placing->roles.graph;
    struct walk walk = {{placing, graph}, placing, whole};
    struct region *scratch = &walk.part.scratch;
    size_t turn_count = (size_t)2 * placing->layout->stage_count * placing->micro_batches;
    struct turn *turns = region_alloc(scratch, turn_count, sizeof *turns);
    walk.is_seated = mesh_seat_of(placing->layout, placing->partition->rank, &walk.seat);
    walk.part.copies = region_alloc(scratch, whole->values.count + 1, sizeof *walk.part.copies);
    walk.sums = region_alloc(scratch, whole->values.count + 1, sizeof *walk.sums);
    walk.is_waiting = region_alloc(scratch, whole->nodes.count + 1, sizeof *walk.is_waiting);
    if (turns && walk.part.copies && walk.sums && walk.is_waiting)
        walk_step(&walk, turns, turn_count);
    else
        graph_fail(graph, EBB_NO_MEMORY, "out of memory");
    vector_free(&walk.waiting);
    vector_free(&walk.part.flights);
    region_free(scratch);
}

/* The whole step's nodes and values stay in the graph's region, since shares refer to them. */
ebb_status partition_apply(const struct partition *partition, int64_t batch, struct graph *graph,
                           ebb_error *error)
{
    struct graph whole = {.nodes = graph->nodes, .values = graph->values};
    struct graph own = {.region = graph->region, .flipped_rules = graph->flipped_rules};
    /* It has no matched rules, since a board that flipped one would differ from the others. */
    *graph = own;
    struct placing placing;
    ebb_status status = placing_make(&placing, partition, &whole, batch, error);
    if (status == EBB_OK) {
        build_part(&placing, graph);
        status = graph_status(graph, error);
    }
    placing_free(&placing);
    graph_free(&whole);
    return status;
}
