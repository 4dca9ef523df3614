/*
 * A cut is chosen in three moves. Loops follow the tiles that the inputs already have, so that no
 * copy is needed. Ranges then grow if that left the tasks tiny, and last they shrink until every
 * box fits a tile. It depends on the tile size and the search's choices alone.
 */
#include "graph/slicing/cut.h"

#include "base/sizes.h"
#include "graph/share.h"

#include <string.h>

/* Tasks whose largest box is under this share of a tile are merged, at the price of a copy. */
#define TINY_SHARE 8

/* An input under this share of the node's largest operand is cheaper to copy than to follow. */
#define MINOR_SHARE 4

struct operand_axes {
    const struct value *value;
    const struct axis_map *axes;
};

struct operand_list {
    int count;
    struct operand_axes items[MAX_INPUTS + MAX_OUTPUTS];
};

void node_loops(const struct node *node, struct loop_nest *nest)
{
    memset(nest, 0, sizeof *nest);
    if (node->op->loops)
        node->op->loops(node->share ? node->share->whole : node, nest);
    for (int loop = 0; node->share && loop < nest->count; loop++)
        nest->loops[loop].extent = node->share->extents[loop];
}

static struct operand_list list_operands(const struct node *node, const struct loop_nest *nest)
{
    struct operand_list list = {0};
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            list.items[list.count++] = (struct operand_axes){node->inputs[i], nest->inputs[i]};
    for (int i = 0; i < node->output_count; i++)
        list.items[list.count++] = (struct operand_axes){node->outputs[i], nest->outputs[i]};
    return list;
}

static bool is_cut(const struct cut *cut, const struct loop_nest *nest, int loop)
{
    return cut->lengths[loop] < nest->loops[loop].extent;
}

static bool follows_ranges(const struct axis_map *map)
{
    return map->scale != 0 && !map->is_uncut;
}

static uint64_t box_bytes(const struct cut *cut, const struct operand_axes *operand)
{
    struct shape box = operand->value->shape;
    for (int axis = 0; axis < box.rank; axis++) {
        const struct axis_map *map = &operand->axes[axis];
        if (!follows_ranges(map))
            continue;
        int64_t reach = (cut->lengths[map->loop] - 1) * map->scale + map->span;
        box.dims[axis] = MIN(box.dims[axis], ceil_div(reach, map->divisor));
    }
    return grid_nominal_bytes(&box, operand->value->dtype);
}

static uint64_t largest_box_bytes(const struct cut *cut, const struct operand_list *operands)
{
    uint64_t largest = 0;
    for (int i = 0; i < operands->count; i++)
        largest = MAX(largest, box_bytes(cut, &operands->items[i]));
    return largest;
}

static void follow_grid(struct cut *cut, const struct loop_nest *nest, const struct value *value,
                        const struct axis_map *axes, const struct grid *grid)
{
    for (int axis = 0; axis < value->shape.rank; axis++) {
        const struct axis_map *map = &axes[axis];
        if (!follows_ranges(map) || grid->lengths[axis] >= value->shape.dims[axis])
            continue;
        int64_t length = grid->lengths[axis] * map->divisor / map->scale;
        length = MAX(length, nest->loops[map->loop].grain);
        cut->lengths[map->loop] = MIN(cut->lengths[map->loop], length);
    }
}

static void grow(struct cut *cut, const struct cut *ceiling, const struct loop_nest *nest,
                 const struct operand_list *operands, uint64_t wanted_bytes)
{
    for (int loop = nest->count - 1; loop >= 0; loop--)
        while (cut->lengths[loop] < ceiling->lengths[loop] &&
               largest_box_bytes(cut, operands) < wanted_bytes)
            cut->lengths[loop] = MIN(2 * cut->lengths[loop], ceiling->lengths[loop]);
}

/* Loops that are down to their preferred length come after all the others. */
static int order_now(const struct cut *cut, const struct loop_nest *nest, int loop)
{
    const struct loop *own = &nest->loops[loop];
    return own->order + (cut->lengths[loop] <= own->preferred ? MAX_LOOPS : 0);
}

/* -1 if the operand cannot be made smaller. */
static int loop_to_shorten(const struct cut *cut, const struct loop_nest *nest,
                           const struct operand_axes *operand)
{
    int best = -1;
    for (int axis = 0; axis < operand->value->shape.rank; axis++) {
        int loop = operand->axes[axis].loop;
        if (!follows_ranges(&operand->axes[axis]) || cut->lengths[loop] <= nest->loops[loop].grain)
            continue;
        int earlier = best < 0 ? 1 : order_now(cut, nest, best) - order_now(cut, nest, loop);
        if (earlier > 0 || (earlier == 0 && cut->lengths[loop] > cut->lengths[best]))
            best = loop;
    }
    return best;
}

static void shrink(struct cut *cut, const struct loop_nest *nest,
                   const struct operand_list *operands, uint64_t tile_bytes)
{
    for (;;) {
        int chosen = -1;
        uint64_t largest = tile_bytes;
        for (int i = 0; i < operands->count; i++) {
            uint64_t bytes = box_bytes(cut, &operands->items[i]);
            int loop = bytes > largest ? loop_to_shorten(cut, nest, &operands->items[i]) : -1;
            if (loop >= 0) {
                chosen = loop;
                largest = bytes;
            }
        }
        if (chosen < 0)
            return;
        cut->lengths[chosen] = grid_shorter(cut->lengths[chosen]);
    }
}

/* A light node belongs to the piece that made its inputs, and has that piece's tile size. */
static uint64_t inherited_tile_bytes(const struct node *node, const struct grid *grids,
                                     uint64_t usual_bytes)
{
    uint64_t largest_bytes = 0;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            largest_bytes = MAX(largest_bytes, grids[node->inputs[i]->index].tile_bytes);
    return largest_bytes ? largest_bytes : usual_bytes;
}

/* The first loop from `loop` on that is cut, or the number of loops. */
static int next_cut_loop(const struct cut *cut, const struct loop_nest *nest, int loop)
{
    while (loop < nest->count && !is_cut(cut, nest, loop))
        loop++;
    return MIN(loop, nest->count);
}

/*
 * Following a finer input would spare a copy here, but hand its small tiles on along a chain of
 * residuals, and each heavy node on the way would copy them. An input in one piece suits any cut.
 */
static void follow_coarsest_input(struct cut *cut, const struct node *node,
                                  const struct loop_nest *nest, const struct grid *grids,
                                  uint64_t major_bytes)
{
    const struct cut ceiling = *cut;
    int64_t least = cut_position_count(&ceiling, nest), fewest = INT64_MAX;
    for (int i = 0; i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        if (!input || grid_nominal_bytes(&input->shape, input->dtype) < major_bytes)
            continue;
        struct cut followed = ceiling;
        follow_grid(&followed, nest, input, nest->inputs[i], &grids[input->index]);
        int64_t positions = cut_position_count(&followed, nest);
        if (positions > least && positions < fewest) {
            fewest = positions;
            *cut = followed;
        }
    }
}

static void choose_lengths(struct cut *cut, const struct node *node, const struct loop_nest *nest,
                           const struct grid *grids)
{
    for (int loop = 0; loop < nest->count; loop++)
        cut->lengths[loop] = MAX(nest->loops[loop].extent, 1);
    struct operand_list operands = list_operands(node, nest);
    uint64_t major_bytes = largest_box_bytes(cut, &operands) / MINOR_SHARE;

    for (int i = 0; i < node->input_count; i++) {
        const struct value *input = node->inputs[i];
        if (input && input->kind == VALUE_STATE)
            follow_grid(cut, nest, input, nest->inputs[i], &grids[input->index]);
    }
    if (node->op->is_update)
        return;

    const struct cut ceiling = *cut;
    if (!node->op->is_heavy)
        follow_coarsest_input(cut, node, nest, grids, major_bytes);
    if (!node->op->is_view && !node->op->never_merges)
        grow(cut, &ceiling, nest, &operands, cut->tile_bytes / TINY_SHARE);
    shrink(cut, nest, &operands, cut->tile_bytes / (node->op->halves_tiles ? 2 : 1));
}

struct cut cut_choose(const struct node *node, const struct loop_nest *nest,
                      const struct grid *grids, uint64_t tile_bytes,
                      const struct slicing_choices *choices)
{
    struct piece_choice choice = {0};
    struct cut cut = {.tile_bytes = inherited_tile_bytes(node, grids, tile_bytes)};
    if (node->chunk) {
        memcpy(cut.lengths, node->chunk->lengths, sizeof node->chunk->lengths);
        return cut;
    }
    if (node->op->is_heavy) {
        choice = choices_get(choices, piece_name(node));
        cut.tile_bytes = shifted(tile_bytes, choice.tile_shift);
    }
    choose_lengths(&cut, node, nest, grids);
    int first = next_cut_loop(&cut, nest, 0), second = next_cut_loop(&cut, nest, first + 1);
    cut.outermost = choice.swaps_loops && second < nest->count ? second : first;
    return cut;
}

/* An empty loop has one range, so that a reduction over nothing still writes its result. */
static int64_t range_count(const struct cut *cut, const struct loop_nest *nest, int loop)
{
    return MAX(ceil_div(nest->loops[loop].extent, cut->lengths[loop]), 1);
}

int64_t cut_position_count(const struct cut *cut, const struct loop_nest *nest)
{
    int64_t count = 1;
    for (int loop = 0; loop < nest->count; loop++)
        if (__builtin_mul_overflow(count, range_count(cut, nest, loop), &count))
            return INT64_MAX;
    return count;
}

struct grid cut_output_grid(const struct cut *cut, const struct value *output,
                            const struct axis_map *axes)
{
    struct grid grid = grid_uncut(&output->shape);
    grid.tile_bytes = cut->tile_bytes;
    for (int axis = 0; axis < output->shape.rank; axis++)
        if (axes[axis].scale != 0)
            grid.lengths[axis] = cut->lengths[axes[axis].loop] * axes[axis].scale;
    return grid;
}

void cut_follow_output(struct cut *cut, const struct value *output, const struct axis_map *axes,
                       const struct grid *grid)
{
    for (int axis = 0; axis < output->shape.rank; axis++)
        if (axes[axis].scale != 0)
            cut->lengths[axes[axis].loop] = grid->lengths[axis] / axes[axis].scale;
}

struct range {
    int64_t first, last;
};

static struct tensor box_of(const struct value *value, const struct axis_map *axes,
                            const struct range *ranges)
{
    if (!value)
        return (struct tensor){0};
    struct tensor box = tensor_whole(value->dtype, &value->shape, NULL);
    for (int axis = 0; axis < box.shape.rank; axis++) {
        const struct axis_map *map = &axes[axis];
        if (!follows_ranges(map))
            continue;
        struct range range = ranges[map->loop];
        int64_t first = ceil_div(range.first * map->scale + map->offset, map->divisor);
        int64_t last =
            floor_div(range.last * map->scale + map->offset + map->span - 1, map->divisor);
        box.origin[axis] = MIN(MAX(first, 0), value->shape.dims[axis]);
        int64_t end = MIN(last + 1, value->shape.dims[axis]);
        box.shape.dims[axis] = MAX(end - box.origin[axis], 0);
    }
    return box;
}

static struct range range_of(const struct cut *cut, const struct loop_nest *nest, int loop,
                             int64_t number)
{
    int64_t first = number * cut->lengths[loop];
    return (struct range){first, MIN(first + cut->lengths[loop], nest->loops[loop].extent) - 1};
}

void cut_boxes(const struct cut *cut, const struct node *node, const struct loop_nest *nest,
               int64_t position, struct kernel_call *call)
{
    struct range ranges[MAX_LOOPS] = {{0}};
    for (int loop = nest->count - 1; loop >= 0; loop--) {
        if (loop == cut->outermost)
            continue;
        ranges[loop] = range_of(cut, nest, loop, position % range_count(cut, nest, loop));
        position /= range_count(cut, nest, loop);
    }
    if (cut->outermost < nest->count)
        ranges[cut->outermost] = range_of(cut, nest, cut->outermost, position);
    call->node = node;
    call->tile_bytes = cut->tile_bytes;
    for (int i = 0; i < node->input_count; i++)
        call->inputs[i] = box_of(node->inputs[i], nest->inputs[i], ranges);
    for (int i = 0; i < node->output_count; i++)
        call->outputs[i] = box_of(node->outputs[i], nest->outputs[i], ranges);
}

uint64_t cut_revisited_bytes(const struct cut *cut, const struct node *node,
                             const struct loop_nest *nest)
{
    int outer = cut->outermost;
    struct operand_list operands = list_operands(node, nest);
    uint64_t bytes = 0;
    for (int i = 0; i < operands.count && outer < nest->count; i++) {
        const struct operand_axes *operand = &operands.items[i];
        bool follows = false;
        for (int axis = 0; axis < operand->value->shape.rank; axis++)
            follows |= follows_ranges(&operand->axes[axis]) && operand->axes[axis].loop == outer;
        bytes += follows ? 0 : value_bytes(operand->value);
    }
    return bytes;
}
