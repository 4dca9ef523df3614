#include "runtime/engine/lookups.h"

#include "base/sizes.h"
#include "model/payload.h"
#include "ops/indexing/indexing.h"
#include "ops/weights/weights.h"

#include <string.h>

/* A memory card reads about this much in the time of one scattered request. */
#define REQUEST_BYTES (48 * KIB)

static bool gains_by_lookup(const struct model *model, const struct node *gather)
{
    const struct value *table = gather->inputs[0];
    if (!table->is_frozen || (table->dtype != DTYPE_F32 && !weight_is_narrow(table->dtype)) ||
        table->dtype != model->tensors.items[table->key.tensor]->dtype ||
        table->shape.dims[1] % dtype_block_elements(table->dtype) != 0)
        return false;
    uint64_t row_bytes = dtype_span_bytes(table->dtype, (uint64_t)table->shape.dims[1]);
    return (uint64_t)shape_elements(&gather->inputs[1]->shape) <
           value_bytes(table) / (row_bytes + REQUEST_BYTES);
}

ebb_status lookups_replace_gathers(const struct model *model, struct graph *graph, ebb_error *error)
{
    FOR_EACH (node, &graph->nodes)
        if (gathers_rows(*node) && gains_by_lookup(model, *node))
            gather_by_lookup(graph, *node);
    return graph_status(graph, error);
}

double lookups_seconds(const struct state *state, const struct ebb_problem_storage *storage,
                       const struct tasks *tasks, const struct task *task)
{
    if (!is_lookup(task_node(tasks, task)) || task->gathered_input != NOT_A_GATHER)
        return 0;
    struct kernel_call call;
    task_describe(tasks, task, &call);
    struct lookup_reads reads = lookup_reads_of(&call);
    if (state_find(state, reads.tensor)->home == HOME_RAM)
        return 0;
    double transfer_seconds =
        (double)(reads.row_bytes + pager_alignment()) / storage->read_bytes_per_second;
    return (double)reads.rows * (storage->read_latency_seconds + transfer_seconds);
}

/*
 * A row's part in one tile. No step changes the tile, so its home is never behind a resident copy.
 * Checksums are of whole tiles, so the file's times must tell whether the model has changed.
 */
static uint64_t start_part(struct state *state, struct pager *pager,
                           const struct state_tensor *tensor, const struct tensor *part)
{
    struct shape cells;
    struct tensor range = grid_cells_under(&tensor->grid, part, &cells);
    int64_t number = tensor_whole_index(&range, 0);
    struct tensor cell = grid_cell(&tensor->grid, part->dtype, &tensor->layout.shape, number);
    const struct state_tile *tile = state_tile_at(state, tensor, SLOT_WEIGHT, (uint32_t)number);
    const struct payload *payload = &tensor->source->payload;
    uint64_t first = (uint64_t)tensor_whole_index(part, 0), bytes = tensor_bytes(part);
    struct pager_extent extent = {
        .run_bytes = bytes, .stride_bytes = bytes, .runs = 1, .unit_bytes = 1};
    if (!tile->is_extent) {
        extent.offset = tile->home_offset +
                        dtype_span_bytes(part->dtype, (uint64_t)tensor_offset_within(&cell, part));
        if (tensor->home == HOME_RAM) {
            memcpy(part->data, state->home.memory + extent.offset, bytes);
            return 0;
        }
        extent.file = pager_file(pager);
    } else if (payload->kind == PAYLOAD_FILE) {
        extent.file = &state->files[payload->file];
        extent.offset = payload->offset + dtype_span_bytes(part->dtype, first);
        state->has_first_readings = true;
    } else {
        payload_read(state->model, tensor->source, state->seed, first,
                     (size_t)shape_elements(&part->shape), part->dtype, part->data, NULL);
        return 0;
    }
    return pager_start(pager,
                       &(struct transfer){.memory = part->data, .bytes = bytes, .extent = extent});
}

uint64_t lookups_start(struct state *state, struct pager *pager, uint32_t model_index,
                       const int64_t *numbers, size_t count, char *rows)
{
    const struct state_tensor *tensor = state_find(state, model_index);
    const struct shape *shape = &tensor->layout.shape;
    uint64_t last_ticket = 0;
    for (size_t i = 0; i < count; i++) {
        for (int64_t column = 0; column < shape->dims[1]; column += tensor->grid.lengths[1]) {
            struct tensor part = tensor_whole(tensor->layout.dtype, shape, rows);
            part.origin[0] = numbers[i];
            part.origin[1] = column;
            part.shape = SHAPE(1, MIN(tensor->grid.lengths[1], shape->dims[1] - column));
            uint64_t ticket = start_part(state, pager, tensor, &part);
            last_ticket = MAX(last_ticket, ticket);
            rows += tensor_bytes(&part);
        }
    }
    return last_ticket;
}
