#include "tests/support/evaluate.h"

#include "base/pool.h"
#include "base/sizes.h"
#include "graph/slicing/tasks.h"
#include "ops/port.h"

#include <string.h>

/* Results leave through ports of their own, numbered from here. */
#define FIRST_RESULT_PORT 1000

/* Sanitizers do not look into the vector kernels, so other builds watch the bytes after each tile.
 */
#if defined(EBB_SANITIZED)
#define GUARD_BYTES 0
#else
#define GUARD_BYTES 128
#endif
#define UNWRITTEN 0xff /* floats of it are NaN */

static ebb_status transfer(void *context, int port, uint64_t first, size_t count, void *elements,
                           ebb_error *error)
{
    const struct evaluation *evaluation = context;
    if (port < FIRST_RESULT_PORT) {
        if (!evaluation->step || !evaluation->step->transfer)
            return fail(error, EBB_INVALID, "port %d is not connected", port);
        return evaluation->step->transfer(evaluation->step->context, port, first, count, elements,
                                          error);
    }
    const struct binding *result = &evaluation->results[port - FIRST_RESULT_PORT];
    size_t element_bytes = dtype_bytes(result->value->dtype);
    memcpy((char *)result->data + first * element_bytes, elements, count * element_bytes);
    return EBB_OK;
}

static ebb_status exchange_state(const struct tasks *tasks, const struct evaluation *evaluation,
                                 const struct tile *tile, char *address, ebb_error *error)
{
    const struct value *value = tile->state;
    for (size_t i = 0; i < evaluation->state_count; i++) {
        if (evaluation->state[i].value != value)
            continue;
        struct tensor whole = tensor_whole(value->dtype, &value->shape, evaluation->state[i].data);
        struct tensor cell =
            grid_cell(&tasks->grids[value->index], value->dtype, &value->shape, tile->cell);
        cell.data = address;
        if (tile->previous == NO_TILE)
            tensor_copy_overlap(&cell, &whole);
        else
            tensor_copy_overlap(&whole, &cell);
        return EBB_OK;
    }
    return fail(error, EBB_INVALID, "state %u.%u is not bound", value->key.tensor, value->key.slot);
}

/* Each tile is an allocation of its own, full of NaN, so that a stray access shows. */
static ebb_status allocate_tile(const struct tile *tile, char **address, ebb_error *error)
{
    if (posix_memalign((void **)address, 64, tile->bytes + GUARD_BYTES) != 0)
        return fail_memory(error);
    memset(*address, UNWRITTEN, tile->bytes + GUARD_BYTES);
    return EBB_OK;
}

static ebb_status check_guard(const struct tile *tile, const char *address, ebb_error *error)
{
    for (size_t at = tile->bytes; at < tile->bytes + GUARD_BYTES; at++)
        if ((uint8_t)address[at] != UNWRITTEN)
            return fail(error, EBB_FAILED, "byte %zu of a tile of %zu was written", at,
                        (size_t)tile->bytes);
    return EBB_OK;
}

static ebb_status run_tasks(const struct tasks *tasks, struct evaluation *evaluation,
                            char **addresses, struct pool *pool, ebb_error *error)
{
    struct step_context step = {.update = 1, .learning_rate = 0.1};
    if (evaluation->step)
        step = *evaluation->step;
    step.transfer = transfer;
    step.context = evaluation;
    for (size_t i = 0; i < tasks->tiles.count; i++) {
        const struct tile *tile = &tasks->tiles.items[i];
        if (tile->previous != NO_TILE) {
            addresses[i] = addresses[tile->previous];
            continue;
        }
        TRY(allocate_tile(tile, &addresses[i], error));
        if (tile->state)
            TRY(exchange_state(tasks, evaluation, tile, addresses[i], error));
    }
    FOR_EACH (task, &tasks->list)
        TRY(task_run(tasks, task, addresses, pool, &step, error));
    for (size_t i = 0; i < tasks->tiles.count; i++) {
        const struct tile *tile = &tasks->tiles.items[i];
        if (tile->previous == NO_TILE)
            TRY(check_guard(tile, addresses[i], error));
        else if (tile->state)
            TRY(exchange_state(tasks, evaluation, tile, addresses[i], error));
    }
    return EBB_OK;
}

static ebb_status run_sliced(const struct tasks *tasks, struct evaluation *evaluation,
                             ebb_error *error)
{
    struct pool *pool;
    TRY(pool_create(tasks->slicing.threads, NULL, &pool, error));
    char **addresses = calloc(tasks->tiles.count + 1, sizeof *addresses);
    ebb_status status =
        addresses ? run_tasks(tasks, evaluation, addresses, pool, error) : fail_memory(error);
    for (size_t i = 0; addresses && i < tasks->tiles.count; i++)
        if (tasks->tiles.items[i].previous == NO_TILE)
            free(addresses[i]);
    free(addresses);
    pool_destroy(pool);
    return status;
}

ebb_status evaluate_graph(struct graph *graph, struct evaluation *evaluation, ebb_error *error)
{
    size_t own_nodes = graph->nodes.count;
    for (size_t i = 0; i < evaluation->result_count; i++)
        make_send(graph, FIRST_RESULT_PORT + (int)i, evaluation->results[i].value);
    TRY(graph_status(graph, error));
    struct slicing slicing = {evaluation->tile_bytes ? evaluation->tile_bytes : GIB,
                              MAX(evaluation->threads, 1), evaluation->isa, UINT64_MAX};
    struct tasks tasks;
    ebb_status status = graph_slice(graph, &slicing, &tasks, error);
    if (status == EBB_OK)
        status = run_sliced(&tasks, evaluation, error);
    evaluation->tasks = 0;
    FOR_EACH (task, &tasks.list)
        evaluation->tasks += task->node < own_nodes;
    tasks_free(&tasks);
    graph->nodes.count = own_nodes;
    return status;
}

void graph_differentiate(struct graph *graph, struct value *value, struct value *gradient,
                         const struct autodiff *autodiff)
{
    graph_differentiate_all(graph, &value, &gradient, value->needs_gradient, autodiff);
}
