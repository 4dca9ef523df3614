/* The slicing pass: each node in turn is cut, and gets a task for each position of its cut. */
#include "base/ceiling.h"
#include "base/sizes.h"
#include "base/table.h"
#include "graph/share.h"
#include "graph/slicing/tasks.h"
#include "graph/slots.h"

#include <assert.h>

struct slicer {
    struct tasks *tasks;
    struct region region;
    struct operand *
        *cells; /* by value: where each cell of its grid is, or NULL before its first use */
    struct table gathered; /* the tile of each box gathered so far */
    uint32_t node, position;
    ebb_error *error;
};

static const struct operand nowhere = {.tile = NO_TILE};

static ebb_status check_room(const struct slicer *slicer, int64_t more)
{
    const struct tasks *tasks = slicer->tasks;
    uint64_t held =
        tasks_bytes(tasks) + slicer->region.total_bytes + table_bytes(&slicer->gathered);
    if (more < MAX_TASKS - (int64_t)tasks->list.count &&
        held + (uint64_t)more * sizeof(struct operand) <= tasks->slicing.heap_limit_bytes)
        return EBB_OK;
    return fail(slicer->error, EBB_NO_PLAN, "tiles of %s make too many tasks",
                format_bytes(tasks->slicing.tile_bytes).text);
}

static ebb_status add_tile(struct slicer *slicer, struct tile tile, struct operand *operand)
{
    tile.node = slicer->node;
    *operand = (struct operand){(uint32_t)slicer->tasks->tiles.count, tile.cell};
    return vector_push(&slicer->tasks->tiles, tile) ? EBB_OK : fail_memory(slicer->error);
}

static ebb_status add_task(struct slicer *slicer, int gathered_input,
                           const struct operand *operands, int read_count, int write_count)
{
    struct tasks *tasks = slicer->tasks;
    TRY(check_room(slicer, 1));
    struct task task = {slicer->node,        slicer->position,     (uint32_t)tasks->operands.count,
                        (uint8_t)read_count, (uint8_t)write_count, (int8_t)gathered_input};
    for (int i = 0; i < read_count + write_count; i++)
        if (!vector_push(&tasks->operands, operands[i]))
            return fail_memory(slicer->error);
    return vector_push(&tasks->list, task) ? EBB_OK : fail_memory(slicer->error);
}

/* Gives the value its grid. State gets its tiles too; the cells of the rest start nowhere. */
static ebb_status lay_out(struct slicer *slicer, const struct value *value, struct grid grid)
{
    int64_t count = grid_cell_count(&grid, &value->shape);
    TRY(check_room(slicer, count));
    struct operand *cells = region_alloc(&slicer->region, (size_t)count, sizeof *cells);
    if (!cells)
        return fail_memory(slicer->error);
    slicer->tasks->grids[value->index] = grid;
    slicer->cells[value->index] = cells;
    for (uint32_t cell = 0; cell < count; cell++) {
        cells[cell] = nowhere;
        if (value->kind != VALUE_STATE)
            continue;
        struct tensor box = grid_cell(&grid, value->dtype, &value->shape, cell);
        TRY(add_tile(slicer, (struct tile){tensor_bytes(&box), NO_TILE, cell, value},
                     &cells[cell]));
    }
    return EBB_OK;
}

static ebb_status lay_out_input(struct slicer *slicer, const struct value *value)
{
    if (!value || slicer->cells[value->index])
        return EBB_OK;
    assert(value->kind != VALUE_COMPUTED);
    uint64_t tile_bytes = slicer->tasks->slicing.tile_bytes;
    if (value->weight_shape)
        return lay_out(slicer, value,
                       slot_grid(value->key.slot, &value->shape, value->weight_shape, tile_bytes));
    if (value->is_frozen)
        return lay_out(slicer, value, grid_of_frozen(&value->shape, value->dtype, tile_bytes));
    return lay_out(slicer, value,
                   value->kind == VALUE_STATE
                       ? grid_of_state(&value->shape, value->dtype, tile_bytes)
                       : grid_uncut(&value->shape));
}

/* Each task copies from about a tile's worth of cells, so that a gather never sets the floor. */
static ebb_status gather(struct slicer *slicer, int input, const struct value *value,
                         const struct tensor *box, const struct tensor *range,
                         struct operand *result)
{
    const struct tasks *tasks = slicer->tasks;
    *result = nowhere;
    for (int64_t next = 0, count = shape_elements(&range->shape); next < count;) {
        struct operand operands[MAX_GATHERED + 1];
        int sources = 0;
        for (uint64_t bytes = 0;
             next < count && sources < MAX_GATHERED && bytes < tasks->slicing.tile_bytes; next++) {
            int64_t cell = tensor_whole_index(range, next);
            struct operand source = slicer->cells[value->index][cell];
            source.cell = (uint32_t)cell;
            bytes += source.tile == NO_TILE ? 0 : tasks->tiles.items[source.tile].bytes;
            operands[sources++] = source;
        }
        TRY(add_tile(slicer, (struct tile){tensor_bytes(box), result->tile}, result));
        operands[sources] = *result;
        TRY(add_task(slicer, input, operands, sources, 1));
    }
    return EBB_OK;
}

static ebb_status find_input(struct slicer *slicer, const struct kernel_call *call, int input,
                             struct operand *result)
{
    const struct value *value = call->node->inputs[input];
    const struct tensor *box = &call->inputs[input];
    *result = nowhere;
    if (!value || tensor_bytes(box) == 0)
        return EBB_OK;

    const struct grid *grid = &slicer->tasks->grids[value->index];
    struct shape cells;
    struct tensor range = grid_cells_under(grid, box, &cells);
    if (shape_elements(&range.shape) == 1) {
        int64_t cell = tensor_whole_index(&range, 0);
        struct tensor holder = grid_cell(grid, value->dtype, &value->shape, cell);
        int64_t offset = tensor_offset_within(&holder, box);
        if (offset >= 0) {
            *result = slicer->cells[value->index][cell];
            result->offset_bytes += dtype_span_bytes(value->dtype, (uint64_t)offset);
            return EBB_OK;
        }
    }

    size_t length = (size_t)box->shape.rank * sizeof(int64_t);
    uint64_t key = fingerprint(&value->index, sizeof value->index, 0), tile;
    key = fingerprint(box->origin, length, fingerprint(box->shape.dims, length, key));
    if (table_get(&slicer->gathered, key, &tile)) {
        result->tile = (uint32_t)tile;
        return EBB_OK;
    }
    TRY(gather(slicer, input, value, box, &range, result));
    return table_put(&slicer->gathered, key, result->tile) ? EBB_OK : fail_memory(slicer->error);
}

static struct operand *output_cell(const struct slicer *slicer, const struct kernel_call *call,
                                   int output)
{
    uint32_t value = call->node->outputs[output]->index;
    struct shape cells;
    struct tensor range =
        grid_cells_under(&slicer->tasks->grids[value], &call->outputs[output], &cells);
    assert(shape_elements(&range.shape) == 1);
    return &slicer->cells[value][tensor_whole_index(&range, 0)];
}

static ebb_status write_output(struct slicer *slicer, struct kernel_call *call, int output,
                               const struct operand *inputs, struct operand *result)
{
    *result = nowhere;
    uint64_t bytes = tensor_bytes(&call->outputs[output]);
    if (bytes == 0)
        return EBB_OK;
    struct operand *cell = output_cell(slicer, call, output);
    struct tile tile = {bytes, cell->tile};
    call->accumulate[output] = cell->tile != NO_TILE;
    if (call->node->op->is_update) {
        tile = slicer->tasks->tiles.items[inputs[output].tile];
        assert(tile.state && tile.bytes == bytes && cell->tile == NO_TILE);
        tile.previous = inputs[output].tile;
    }
    TRY(add_tile(slicer, tile, cell));
    *result = *cell;
    return EBB_OK;
}

static ebb_status slice_position(struct slicer *slicer, struct kernel_call *call)
{
    const struct node *node = call->node;
    uint64_t written_bytes = 0;
    for (int i = 0; i < node->output_count; i++)
        written_bytes += tensor_bytes(&call->outputs[i]);
    if (written_bytes == 0 && !node->op->has_effect)
        return EBB_OK;

    struct operand operands[MAX_INPUTS + MAX_OUTPUTS + 1] = {nowhere};
    for (int i = 0; i < node->input_count; i++)
        TRY(find_input(slicer, call, i, &operands[i]));
    if (node->op->is_view) {
        *output_cell(slicer, call, 0) = operands[0];
        return EBB_OK;
    }
    struct operand *writes = operands + node->input_count;
    for (int i = 0; i < node->output_count; i++)
        TRY(write_output(slicer, call, i, operands, &writes[i]));
    share_widen_call(call);
    size_t scratch_bytes = node->op->scratch_bytes ? node->op->scratch_bytes(call) : 0;
    writes[node->output_count] = nowhere;
    if (scratch_bytes > 0)
        TRY(add_tile(slicer, (struct tile){scratch_bytes, NO_TILE}, &writes[node->output_count]));
    return add_task(slicer, NOT_A_GATHER, operands, node->input_count, node->output_count + 1);
}

static ebb_status slice_node(struct slicer *slicer, const struct node *node)
{
    struct tasks *tasks = slicer->tasks;
    const struct slicing *slicing = &tasks->slicing;
    for (int i = 0; i < node->input_count; i++)
        TRY(lay_out_input(slicer, node->inputs[i]));
    struct loop_nest nest;
    node_loops(node, &nest);
    struct cut *cut = &tasks->cuts[slicer->node];
    *cut = cut_choose(node, &nest, tasks->grids, slicing->tile_bytes, slicing->choices);
    for (int i = 0; i < node->output_count; i++)
        if (slicer->cells[node->outputs[i]->index])
            cut_follow_output(cut, node->outputs[i], nest.outputs[i],
                              &tasks->grids[node->outputs[i]->index]);
    uint32_t first = node->chunk ? node->chunk->position : 0;
    int64_t end = node->chunk ? first + 1 : cut_position_count(cut, &nest);
    TRY(check_room(slicer, end - first));
    for (int i = 0; i < node->output_count; i++)
        if (!slicer->cells[node->outputs[i]->index])
            TRY(lay_out(slicer, node->outputs[i],
                        cut_output_grid(cut, node->outputs[i], nest.outputs[i])));

    struct kernel_call call = {.threads = slicing->threads, .isa = slicing->isa};
    for (slicer->position = first; slicer->position < end; slicer->position++) {
        cut_boxes(cut, node, &nest, slicer->position, &call);
        TRY(slice_position(slicer, &call));
    }
    return EBB_OK;
}

ebb_status graph_slice(const struct graph *graph, const struct slicing *slicing,
                       struct tasks *tasks, ebb_error *error)
{
    *tasks = (struct tasks){graph, *slicing};
    struct slicer slicer = {.tasks = tasks, .error = error};
    if (!ceiling_allows(tasks_bytes(tasks)))
        return fail_memory(error);
    tasks->cuts = calloc(graph->nodes.count + 1, sizeof *tasks->cuts);
    tasks->grids = calloc(graph->values.count + 1, sizeof *tasks->grids);
    slicer.cells = region_alloc(&slicer.region, graph->values.count, sizeof *slicer.cells);
    ebb_status status = tasks->cuts && tasks->grids && slicer.cells ? EBB_OK : fail_memory(error);
    for (; status == EBB_OK && slicer.node < graph->nodes.count; slicer.node++)
        status = slice_node(&slicer, graph->nodes.items[slicer.node]);
    region_free(&slicer.region);
    table_free(&slicer.gathered);
    TRY(status);
    vector_shrink(&tasks->list);
    vector_shrink(&tasks->tiles);
    vector_shrink(&tasks->operands);
    return tasks_interleave(tasks, error);
}

size_t tasks_bytes(const struct tasks *tasks)
{
    return vector_bytes(&tasks->list) + vector_bytes(&tasks->tiles) +
           vector_bytes(&tasks->operands) + tasks->graph->nodes.count * sizeof *tasks->cuts +
           tasks->graph->values.count * sizeof *tasks->grids;
}

void tasks_free(struct tasks *tasks)
{
    vector_free(&tasks->list);
    vector_free(&tasks->tiles);
    vector_free(&tasks->operands);
    free(tasks->cuts);
    free(tasks->grids);
    *tasks = (struct tasks){0};
}
