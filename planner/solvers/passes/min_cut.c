/*
 * Each search grows a tree through the residual graph, only as far as flow could get, and then
 * pushes all that the tree can absorb. The search that pushes nothing has reached the nodes to
 * replay.
 */
#include "planner/solvers/passes/min_cut.h"

#include <math.h>

#define MAX_SEARCHES 64

/* Times are whole units, so that the flow is exact. Even their sum over all vertices has room. */
#define STEP_UNITS 0x1p28
#define MAX_PRICE_UNITS 0x1p36
#define UNBOUNDED (INT64_C(1) << 62)

struct cut_vertex {
    int64_t spare;   /* what a value can still pass to its writer, or a node can still absorb */
    int64_t flow;    /* from a value to its writer */
    uint32_t search; /* the last that reached it */
    uint32_t opened; /* the `first_search` of the last cut that set its capacity */
};

struct cut_branch {
    int64_t *forward, *backward; /* the residuals of the edge from the parent */
    int64_t amount;              /* offered, then absorbable, then still to be passed on */
    uint32_t vertex, parent;
};

static int64_t units_of(const struct min_cut *cut, double seconds)
{
    return (int64_t)fmin(seconds * cut->units_per_second, MAX_PRICE_UNITS);
}

static bool is_open(const struct min_cut *cut, uint32_t vertex)
{
    return cut->vertices[vertex].opened == cut->first_search;
}

static void open_vertex(struct min_cut *cut, uint32_t number)
{
    const struct outline *outline = cut->outline;
    struct cut_vertex *vertex = &cut->vertices[number];
    vertex->opened = cut->first_search;
    vertex->flow = 0;
    if (number < outline->value_count) {
        bool is_new = outline->nodes[outline->values[number].writer].pass >= cut->pass;
        vertex->spare = is_new ? 0 : units_of(cut, cut->price(cut->context, number));
        return;
    }
    const struct outline_node *node = &outline->nodes[number - outline->value_count];
    vertex->spare = cut->pass > node->last_pass ? UNBOUNDED : 1 + units_of(cut, node->seconds);
    for (uint32_t edge = node->first_input; edge < node[1].first_input; edge++)
        cut->edge_flows[edge] = 0;
}

static void reach(struct min_cut *cut, struct cut_branch branch)
{
    branch.amount = MIN(branch.amount, *branch.forward);
    if (branch.amount <= 0 || cut->vertices[branch.vertex].search == cut->search)
        return;
    if (!is_open(cut, branch.vertex))
        open_vertex(cut, branch.vertex);
    cut->vertices[branch.vertex].search = cut->search;
    cut->tree[cut->tree_count++] = branch;
}

static void branch_from_value(struct min_cut *cut, uint32_t parent)
{
    const struct outline *outline = cut->outline;
    uint32_t number = cut->tree[parent].vertex;
    int64_t offer = cut->tree[parent].amount;
    const struct outline_value *value = &outline->values[number];
    struct cut_vertex *vertex = &cut->vertices[number];
    reach(cut, (struct cut_branch){&vertex->spare, &vertex->flow, offer,
                                   outline->value_count + value->writer, parent});
    for (uint32_t i = value->first_reader; i < value[1].first_reader; i++) {
        uint32_t edge = outline->readers[i];
        uint32_t reader = outline->value_count + outline->edges[edge].node;
        if (is_open(cut, reader))
            reach(cut, (struct cut_branch){&cut->edge_flows[edge], &cut->unbounded, offer, reader,
                                           parent});
    }
    cut->steps += 4 + value[1].first_reader - value->first_reader;
}

static void branch_from_node(struct min_cut *cut, uint32_t parent)
{
    const struct outline *outline = cut->outline;
    uint32_t number = cut->tree[parent].vertex;
    int64_t offer = cut->tree[parent].amount - cut->vertices[number].spare;
    const struct outline_node *node = &outline->nodes[number - outline->value_count];
    if (offer <= 0)
        return;
    for (uint32_t edge = node->first_input; edge < node[1].first_input; edge++)
        reach(cut, (struct cut_branch){&cut->unbounded, &cut->edge_flows[edge], offer,
                                       outline->edges[edge].value, parent});
    for (uint32_t value = node->first_output; value < node[1].first_output; value++) {
        struct cut_vertex *output = &cut->vertices[value];
        if (is_open(cut, value))
            reach(cut, (struct cut_branch){&output->flow, &output->spare, offer, value, parent});
    }
    cut->steps += 4 + node[1].first_input - node->first_input;
}

static void grow_tree(struct min_cut *cut)
{
    cut->search++;
    cut->tree_count = cut->wanted_count;
    for (uint32_t i = 0; i < cut->wanted_count; i++) {
        cut->tree[i].amount = UNBOUNDED;
        cut->vertices[cut->tree[i].vertex].search = cut->search;
    }
    for (uint32_t i = 0; i < cut->tree_count; i++)
        (cut->tree[i].vertex < cut->outline->value_count ? branch_from_value
                                                         : branch_from_node)(cut, i);
}

/* False if the tree can absorb nothing. */
static bool push_flow(struct min_cut *cut)
{
    struct cut_branch *tree = cut->tree;
    uint32_t values = cut->outline->value_count;
    bool pushes = false;
    for (uint32_t i = 0; i < cut->tree_count; i++) {
        tree[i].amount = tree[i].vertex < values ? 0 : cut->vertices[tree[i].vertex].spare;
        pushes |= tree[i].amount > 0;
    }
    for (uint32_t i = cut->tree_count; pushes && i-- > cut->wanted_count;) {
        tree[i].amount = MIN(tree[i].amount, *tree[i].forward);
        tree[tree[i].parent].amount += tree[i].amount;
    }
    for (uint32_t i = cut->wanted_count; pushes && i < cut->tree_count; i++) {
        struct cut_branch *branch = &tree[i];
        branch->amount = MIN(branch->amount, tree[branch->parent].amount);
        tree[branch->parent].amount -= branch->amount;
        *branch->forward -= branch->amount;
        *branch->backward += branch->amount;
        if (branch->vertex >= values) {
            int64_t absorbed = MIN(branch->amount, cut->vertices[branch->vertex].spare);
            cut->vertices[branch->vertex].spare -= absorbed;
            branch->amount -= absorbed;
        }
    }
    return pushes;
}

void min_cut_begin(struct min_cut *cut, uint32_t pass)
{
    cut->pass = pass;
    cut->unbounded = UNBOUNDED;
    cut->first_search = ++cut->search;
    cut->tree_count = cut->wanted_count = 0;
}

void min_cut_want(struct min_cut *cut, uint32_t value)
{
    reach(cut, (struct cut_branch){&cut->unbounded, &cut->unbounded, UNBOUNDED, value, NONE});
    cut->wanted_count = cut->tree_count;
}

bool min_cut_solve(struct min_cut *cut)
{
    for (int i = 0; i < MAX_SEARCHES; i++) {
        grow_tree(cut);
        if (!push_flow(cut))
            return true;
    }
    return false;
}

bool min_cut_replays(const struct min_cut *cut, uint32_t node)
{
    return cut->vertices[cut->outline->value_count + node].search == cut->search;
}

uint32_t min_cut_next_replay(const struct min_cut *cut, uint32_t *cursor)
{
    while (*cursor < cut->tree_count) {
        uint32_t vertex = cut->tree[(*cursor)++].vertex;
        if (vertex >= cut->outline->value_count)
            return vertex - cut->outline->value_count;
    }
    return NONE;
}

size_t min_cut_bytes(const struct outline *outline)
{
    return ((size_t)outline->value_count + outline->node_count) *
               (sizeof(struct cut_vertex) + sizeof(struct cut_branch)) +
           outline->edge_count * sizeof(int64_t);
}

bool min_cut_init(struct min_cut *cut, const struct outline *outline)
{
    size_t vertices = (size_t)outline->value_count + outline->node_count;
    double seconds = 1e-30;
    for (uint32_t node = 0; node < outline->node_count; node++)
        seconds += outline->nodes[node].seconds;
    *cut = (struct min_cut){
        .outline = outline,
        .units_per_second = STEP_UNITS / seconds,
        .vertices = NEW_ARRAY(struct cut_vertex, vertices),
        .edge_flows = NEW_ARRAY(int64_t, outline->edge_count),
        .tree = NEW_ARRAY(struct cut_branch, vertices),
    };
    return cut->vertices && cut->edge_flows && cut->tree;
}

void min_cut_free(struct min_cut *cut)
{
    free(cut->vertices);
    free(cut->edge_flows);
    free(cut->tree);
    *cut = (struct min_cut){0};
}
