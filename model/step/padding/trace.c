/*
 * A value is a grid with a cell for each position, or for each pair of them, as attention's scores
 * have. A cell stands for all elements there, whatever their sample, head or channel.
 *
 * An operator's loops say whether it works position by position. Where it does not, a cell's hash
 * takes in all positions of the input, but for those that is_cancelled() knows to have no effect.
 * So an operator that is unknown here can only make two lengths differ, and never agree.
 */
#include "model/step/padding/trace.h"

#include "base/random.h"
#include "base/sizes.h"
#include "base/table.h"
#include "ops/basic/basic.h"
#include "ops/norm/norm.h"
#include "ops/training/dropout.h"

#include <string.h>

#define MAX_SIDES 2

/* The mildest score that models add to hide a position. Its exponential is 0 by a wide margin. */
#define HIDING_SCORE (-1e4)

struct cell {
    uint64_t hash;
    enum { CELL_UNKNOWN, CELL_EXACT, CELL_HIDING } kind;
    float number; /* of all its elements, or about the largest of those that hide */
};

/* Index i of this axis of the value is position i / inner % length. */
struct side {
    int axis;
    int64_t inner;
};

struct grid {
    int side_count;
    struct side sides[MAX_SIDES];
    struct cell *cells; /* side 0 varies fastest */
};

struct trace {
    int64_t length;
    struct region region;
    struct grid *grids; /* by value */
};

static int64_t cell_count(const struct trace *trace, const struct grid *grid)
{
    return grid->side_count == 0   ? 1
           : grid->side_count == 1 ? trace->length
                                   : trace->length * trace->length;
}

static int64_t position_in(const struct trace *trace, int64_t cell, int side)
{
    return side == 0 ? cell % trace->length : cell / trace->length;
}

static ebb_status fail_untraceable(ebb_error *error)
{
    return fail(error, EBB_INVALID, "the positions of a sequence cannot be followed");
}

static ebb_status add_side(struct grid *grid, struct side side, ebb_error *error)
{
    if (grid->side_count == MAX_SIDES)
        return fail_untraceable(error);
    grid->sides[grid->side_count++] = side;
    return EBB_OK;
}

static ebb_status add_cells(struct trace *trace, struct grid *grid, ebb_error *error)
{
    grid->cells =
        region_alloc(&trace->region, (size_t)cell_count(trace, grid), sizeof *grid->cells);
    return grid->cells ? EBB_OK : fail_memory(error);
}

/* Of its shape, less the length in the axes of positions. */
static uint64_t hash_shape(const struct trace *trace, const struct value *value, uint64_t seed)
{
    const struct grid *grid = &trace->grids[value->index];
    struct shape shape = value->shape;
    for (int side = 0; side < grid->side_count; side++)
        shape.dims[grid->sides[side].axis] /= trace->length;
    return fingerprint(shape.dims, (size_t)shape.rank * sizeof *shape.dims, seed);
}

/* ---- Cells whose numbers are known ---- */

static struct cell exact(float number)
{
    number += 0.0f; /* makes the two zeros one */
    return (struct cell){fingerprint(&number, sizeof number, 0), CELL_EXACT, number};
}

static bool is_zero(struct cell cell)
{
    return cell.kind == CELL_EXACT && cell.number == 0;
}

static bool hides(struct cell cell)
{
    return cell.kind != CELL_UNKNOWN && cell.number <= HIDING_SCORE;
}

static struct cell hiding(uint64_t hash, float number)
{
    return (struct cell){hash, CELL_HIDING, number};
}

/* What survives of the masking in an elementwise function of `in`, whose result has `hash`. */
static struct cell apply_function(const struct node *node, const struct cell *in, uint64_t hash)
{
    bool multiplies = is_function(node, FN_MULTIPLY), divides = is_function(node, FN_DIVIDE);
    bool chooses = is_function(node, FN_WHERE);
    if (chooses && in[0].kind == CELL_EXACT)
        return in[0].number != 0 ? in[1] : in[2];
    if ((multiplies && is_zero(in[1])) || ((multiplies || divides) && is_zero(in[0])) ||
        (chooses && is_zero(in[1]) && is_zero(in[2])) ||
        (is_function(node, FN_EXP) && hides(in[0])))
        return exact(0);
    if (is_add(node) && (hides(in[0]) || hides(in[1])))
        return hiding(hash, in[0].number + in[1].number);
    if (is_function(node, FN_SUBTRACT) && hides(in[0]))
        return hiding(hash, in[0].number - in[1].number);
    if ((multiplies || divides) && hides(in[0]) && in[1].kind == CELL_EXACT)
        return hiding(hash, multiplies ? in[0].number * in[1].number : in[0].number / in[1].number);
    const struct cell *pair = chooses ? in + 1 : in;
    if ((chooses || is_function(node, FN_MAX)) && hides(pair[0]) && hides(pair[1]))
        return hiding(hash, MAX(pair[0].number, pair[1].number));
    return (struct cell){hash};
}

static ebb_status trace_constant(struct trace *trace, const struct value *value, struct grid *grid,
                                 ebb_error *error)
{
    int64_t strides[MAX_RANK];
    shape_strides(&value->shape, strides);
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (value->shape.dims[axis] > 0 && value->shape.dims[axis] % trace->length == 0)
            TRY(add_side(grid, (struct side){axis, 1}, error));
    TRY(add_cells(trace, grid, error));
    for (int64_t i = 0; i < shape_elements(&value->shape); i++) {
        int64_t index = 0;
        for (int side = grid->side_count; side-- > 0;)
            index = index * trace->length + i / strides[grid->sides[side].axis] % trace->length;
        const char *element = (const char *)value->data + (size_t)i * dtype_bytes(value->dtype);
        struct cell *cell = &grid->cells[index];
        float number;
        dtype_convert(DTYPE_F32, &number, value->dtype, element, 1);
        bool is_first = cell->hash == 0;
        cell->kind = is_first || (cell->kind == CELL_EXACT && cell->number == number) ? CELL_EXACT
                                                                                      : CELL_HIDING;
        cell->number = is_first ? number : MAX(cell->number, number);
        cell->hash = fingerprint(element, dtype_bytes(value->dtype), cell->hash) | 1;
    }
    for (struct cell *cell = grid->cells; cell < grid->cells + cell_count(trace, grid); cell++) {
        if (cell->kind == CELL_EXACT)
            *cell = exact(cell->number);
        else if (!hides(*cell))
            *cell = (struct cell){cell->hash};
    }
    return EBB_OK;
}

/* Constants and weights get their grids when they are first read. */
static ebb_status trace_leaf(struct trace *trace, const struct value *value, ebb_error *error)
{
    struct grid *grid = &trace->grids[value->index];
    if (grid->cells)
        return EBB_OK;
    if (value->kind == VALUE_CONSTANT)
        return trace_constant(trace, value, grid, error);
    TRY(add_cells(trace, grid, error));
    grid->cells->hash = fingerprint(&value->key, sizeof value->key, 0);
    return EBB_OK;
}

/* ---- Nodes ---- */

/* One output of a node. */
struct tracing {
    const struct node *node;
    struct loop_nest nest;
    int output;
    uint64_t hash; /* of the operator, its attributes and the shapes */
    /* For each side of each input: the output's side that it follows, or ACROSS. */
    int follows[MAX_INPUTS][MAX_SIDES];
    bool goes_across;
};

enum { ACROSS = -1 };

static bool is_named(const struct node *node, const char *name)
{
    return strcmp(node->op->name, name) == 0;
}

static bool is_one_to_one(struct axis_map map)
{
    return map.scale == 1 && map.offset == 0 && map.span == 1 && map.divisor == 1;
}

static bool axes_agree(const struct tracing *tracing, int input, int input_axis, int axis)
{
    const struct node *node = tracing->node;
    struct axis_map from = tracing->nest.inputs[input][input_axis];
    struct axis_map to = tracing->nest.outputs[tracing->output][axis];
    return is_one_to_one(from) && is_one_to_one(to) && from.loop == to.loop &&
           node->inputs[input]->shape.dims[input_axis] ==
               node->outputs[tracing->output]->shape.dims[axis];
}

/* An axis holds positions if an input's side leads to it, or if it has their length. */
static ebb_status find_sides(const struct trace *trace, struct tracing *tracing, struct grid *grid,
                             ebb_error *error)
{
    const struct node *node = tracing->node;
    const struct shape *shape = &node->outputs[tracing->output]->shape;
    for (int i = 0; i < MAX_INPUTS; i++)
        tracing->follows[i][0] = tracing->follows[i][1] = ACROSS;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t inner = shape->dims[axis] == trace->length;
        for (int i = 0; i < node->input_count; i++) {
            const struct grid *from =
                node->inputs[i] ? &trace->grids[node->inputs[i]->index] : NULL;
            for (int side = 0; from && side < from->side_count; side++) {
                if (axes_agree(tracing, i, from->sides[side].axis, axis) &&
                    (!inner || inner == from->sides[side].inner)) {
                    inner = from->sides[side].inner;
                    tracing->follows[i][side] = grid->side_count;
                }
            }
        }
        if (inner)
            TRY(add_side(grid, (struct side){axis, inner}, error));
    }
    for (int i = 0; i < node->input_count; i++) {
        int across = 0;
        for (int side = 0;
             node->inputs[i] && side < trace->grids[node->inputs[i]->index].side_count; side++)
            across += tracing->follows[i][side] == ACROSS;
        if (across > 1)
            return fail_untraceable(error);
        tracing->goes_across |= across > 0;
    }
    return EBB_OK;
}

/* Sizes among the attributes would hold the length. The shapes stand in for them. */
static uint64_t hash_node(const struct trace *trace, const struct node *node, int output)
{
    uint64_t hash = fingerprint_text(node->op->name, (uint64_t)output);
    if (is_named(node, "Extract"))
        hash = fingerprint(node->attributes, sizeof(struct lattice), hash);
    else if (!is_named(node, "Receive") && !is_named(node, "Broadcast"))
        hash = fingerprint(node->attributes, node->op->attribute_bytes, hash);
    for (int i = 0; i < node->input_count; i++)
        hash = node->inputs[i] ? hash_shape(trace, node->inputs[i], hash) : hash;
    return hash_shape(trace, node->outputs[output], hash);
}

/* The cells that the output's cell `index` reads, at `term` on the sides that it goes across. */
static void read_cells(const struct trace *trace, const struct tracing *tracing, int64_t index,
                       int64_t term, struct cell *cells)
{
    for (int i = 0; i < tracing->node->input_count; i++) {
        const struct value *input = tracing->node->inputs[i];
        const struct grid *grid = input ? &trace->grids[input->index] : NULL;
        int64_t at = 0;
        for (int side = grid ? grid->side_count : 0; side-- > 0;) {
            int followed = tracing->follows[i][side];
            at = at * trace->length +
                 (followed == ACROSS ? term : position_in(trace, index, followed));
        }
        cells[i] = grid ? grid->cells[at] : (struct cell){0};
    }
}

/* Whether a slice, along the one side that it goes across, leaves out the position `term`. */
static bool is_sliced_off(const struct trace *trace, const struct tracing *tracing, int64_t term)
{
    const struct node *node = tracing->node;
    const struct lattice *lattice = node->attributes;
    int axis = trace->grids[node->inputs[0]->index].sides[tracing->follows[0][0] != ACROSS].axis;
    int64_t last =
        lattice->first[axis] + (node->outputs[0]->shape.dims[axis] - 1) * lattice->step[axis];
    return node->inputs[0]->shape.dims[axis] == trace->length && term > last;
}

/* The position of the output's cell along the axis that a softmax or a running sum goes across. */
static int64_t own_position(const struct trace *trace, const struct tracing *tracing, int64_t index)
{
    const struct grid *from = &trace->grids[tracing->node->inputs[0]->index];
    const struct grid *to = &trace->grids[tracing->node->outputs[0]->index];
    int axis = from->sides[tracing->follows[0][0] != ACROSS].axis;
    for (int side = 0; side < to->side_count; side++)
        if (to->sides[side].axis == axis)
            return position_in(trace, index, side);
    return trace->length;
}

static bool is_cancelled(const struct trace *trace, const struct tracing *tracing, int64_t index,
                         int64_t term, const struct cell *in)
{
    const struct node *node = tracing->node;
    if (is_named(node, "MatMul"))
        return is_zero(in[0]) || is_zero(in[1]);
    if (is_softmax(node) || is_reduction(node, REDUCE_MAX))
        return hides(in[0]);
    if (is_running_sum(node))
        return term > own_position(trace, tracing, index);
    if (is_named(node, "Extract"))
        return is_sliced_off(trace, tracing, term);
    return is_reduction(node, REDUCE_SUM) && is_zero(in[0]);
}

static uint64_t hash_cells(const struct node *node, const struct cell *cells, uint64_t hash)
{
    for (int i = 0; i < node->input_count; i++)
        hash = random_bits(hash, cells[i].hash);
    return hash;
}

static struct cell trace_across(const struct trace *trace, const struct tracing *tracing,
                                int64_t index, uint64_t hash)
{
    const struct node *node = tracing->node;
    bool has_terms = false, is_hidden = false;
    for (int64_t term = 0; term < trace->length; term++) {
        struct cell in[MAX_INPUTS] = {0};
        read_cells(trace, tracing, index, term, in);
        if (!is_cancelled(trace, tracing, index, term, in)) {
            hash = hash_cells(node, in, random_bits(hash, (uint64_t)term));
            has_terms = true;
        } else if (is_softmax(node) && term == own_position(trace, tracing, index)) {
            is_hidden = true;
        }
    }
    if (!has_terms) /* a softmax of hidden scores alone spreads evenly over all of them */
        return (struct cell){random_bits(hash, (uint64_t)trace->length)};
    return is_hidden ? exact(0) : (struct cell){hash};
}

static struct cell trace_cell(const struct trace *trace, const struct tracing *tracing,
                              int64_t index)
{
    const struct node *node = tracing->node;
    uint64_t hash = tracing->hash;
    for (int side = 0; side < MAX_SIDES; side++)
        hash = random_bits(hash, (uint64_t)position_in(trace, index, side));
    if (tracing->goes_across)
        return trace_across(trace, tracing, index, hash);
    struct cell in[MAX_INPUTS] = {0};
    struct dropout dropout;
    read_cells(trace, tracing, index, 0, in);
    hash = hash_cells(node, in, hash);
    bool moves = is_named(node, "Broadcast") || is_named(node, "Extract") ||
                 transpose_permutation(node) ||
                 (is_cast(node) && node->outputs[0]->dtype == DTYPE_F32);
    if ((moves && in[0].kind == CELL_EXACT) || (is_dropout(node, &dropout) && is_zero(in[0])))
        return in[0];
    return moves && hides(in[0]) ? hiding(hash, in[0].number) : apply_function(node, in, hash);
}

/* The cells stay as they are. A side goes to the axis that then holds its stride. */
static ebb_status trace_reshape(struct trace *trace, const struct node *node, ebb_error *error)
{
    const struct shape *from = &node->inputs[0]->shape, *to = &node->outputs[0]->shape;
    struct grid *grid = &trace->grids[node->outputs[0]->index];
    *grid = trace->grids[node->inputs[0]->index];
    for (struct side *side = grid->sides; side < grid->sides + grid->side_count; side++) {
        int64_t stride = side->inner * shape_product(from, side->axis + 1, from->rank), below = 1;
        int axis = to->rank - 1;
        while (axis > 0 && below * to->dims[axis] <= stride)
            below *= to->dims[axis--];
        if (below == 0 || stride == 0 || stride % below != 0 ||
            to->dims[axis] % (stride / below * trace->length) != 0)
            return fail_untraceable(error);
        *side = (struct side){axis, stride / below};
    }
    return EBB_OK;
}

static ebb_status trace_node(struct trace *trace, const struct node *node, ebb_error *error)
{
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            TRY(trace_leaf(trace, node->inputs[i], error));
    if (node->op->is_view && node->inputs[0])
        return trace_reshape(trace, node, error);
    for (int output = 0; output < node->output_count; output++) {
        struct tracing tracing = {node, .output = output};
        struct grid *grid = &trace->grids[node->outputs[output]->index];
        if (node->op->loops)
            node->op->loops(node, &tracing.nest);
        TRY(find_sides(trace, &tracing, grid, error));
        TRY(add_cells(trace, grid, error));
        tracing.hash = hash_node(trace, node, output);
        for (int64_t index = 0; index < cell_count(trace, grid); index++)
            grid->cells[index] = trace_cell(trace, &tracing, index);
    }
    return EBB_OK;
}

static ebb_status trace_all(struct trace *trace, const struct graph *graph,
                            const struct value *output, int64_t kept, uint64_t *formula,
                            ebb_error *error)
{
    trace->grids = region_alloc(&trace->region, graph->values.count, sizeof *trace->grids);
    if (!trace->grids)
        return fail_memory(error);
    FOR_EACH (node, &graph->nodes)
        if ((*node)->output_count > 0 && (*node)->outputs[0]->kind != VALUE_CONSTANT &&
            !(*node)->op->is_update)
            TRY(trace_node(trace, *node, error));
    TRY(trace_leaf(trace, output, error));
    const struct grid *grid = &trace->grids[output->index];
    *formula = hash_shape(trace, output, 0);
    for (int64_t index = 0; index < cell_count(trace, grid); index++)
        if (position_in(trace, index, 0) < kept && position_in(trace, index, 1) < kept)
            *formula = random_bits(*formula, grid->cells[index].hash);
    return EBB_OK;
}

ebb_status trace_formula(const struct graph *graph, const struct value *output, int64_t length,
                         int64_t kept, uint64_t *formula, ebb_error *error)
{
    struct trace trace = {length};
    ebb_status status = trace_all(&trace, graph, output, kept, formula, error);
    region_free(&trace.region);
    return status;
}
