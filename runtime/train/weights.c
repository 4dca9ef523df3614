/* Loading the first weights, and the caller's access to them. */
#include "base/sizes.h"
#include "io/model/model_files.h"
#include "runtime/cluster/team.h"
#include "runtime/train/trainer.h"

#include <inttypes.h>
#include <string.h>

#define FRESH_BLOCK 4096

ebb_status trainer_open_stored(struct ebb_trainer *trainer, uint64_t more_bytes,
                               struct stored_access *access, ebb_error *error)
{
    const struct state *state = &trainer->state;
    uint64_t bytes = state->file_bytes ? round_up(state->largest_tile_bytes, pager_alignment()) : 0;
    TRY(trainer_borrow_arena(trainer, bytes + more_bytes, error));
    char *memory = trainer->arena.memory;
    *access = (struct stored_access){&trainer->state, trainer->board.pager, memory, memory + bytes};
    return EBB_OK;
}

static ebb_status fill_tensor(const struct stored_access *access, const struct state_tensor *tensor,
                              cell_source source, void *context, ebb_error *error)
{
    for (uint32_t slot = 0; slot < SLOT_COUNT; slot++) {
        for (uint32_t i = 0; tensor->first_tiles[slot] != NO_STATE && i < tensor->cell_count; i++) {
            struct tensor cell = stored_cell(access, tensor, slot, i);
            TRY(source(context, access, tensor, slot, &cell, error));
            TRY(stored_transfer(access, tensor, slot, i, true, error));
        }
    }
    return EBB_OK;
}

ebb_status trainer_fill_cells(const struct stored_access *access, cell_source source, void *context,
                              ebb_error *error)
{
    FOR_EACH (tensor, &access->state->tensors)
        TRY(fill_tensor(access, tensor, source, context, error));
    return EBB_OK;
}

ebb_status trainer_fill_state(struct ebb_trainer *trainer, uint64_t more_bytes, cell_source source,
                              void *context, ebb_error *error)
{
    struct state *state = &trainer->state;
    /* All of the file, so that a full disk shows before the weights are copied. */
    TRY(board_reserve_pages(&trainer->board, trainer->forecast.page_file_bytes, error));
    struct stored_access access;
    TRY(trainer_open_stored(trainer, more_bytes, &access, error));
    TRY(arena_map(&state->home, state->home_bytes, &trainer->board.topology, error));
    ebb_status status = trainer_fill_cells(&access, source, context, error);
    if (status != EBB_OK)
        arena_unmap(&state->home);
    return status;
}

struct loading {
    const struct ebb_trainer *trainer;
    const struct model_tensor *source;
    uint64_t first;
    size_t count;
    enum dtype dtype;
    char *elements;
};

static void draw_block(void *context, size_t item, int worker)
{
    (void)worker;
    const struct loading *loading = context;
    size_t done = item * FRESH_BLOCK;
    payload_read(loading->trainer->model, loading->source, loading->trainer->board.options.seed,
                 loading->first + done, MIN(FRESH_BLOCK, loading->count - done), loading->dtype,
                 loading->elements + done * dtype_bytes(loading->dtype), NULL);
}

/* Fresh weights are arithmetic, which cannot fail and which the threads share. */
static ebb_status load_elements(void *context, uint64_t first, size_t count, enum dtype dtype,
                                void *elements, ebb_error *error)
{
    struct loading *loading = context;
    const struct ebb_trainer *trainer = loading->trainer;
    enum payload_kind kind = loading->source->payload.kind;
    if (kind != PAYLOAD_UNIFORM && kind != PAYLOAD_NORMAL)
        return payload_read(trainer->model, loading->source, 0, first, count, dtype, elements,
                            error);
    *loading = (struct loading){trainer, loading->source, first, count, dtype, elements};
    pool_run(trainer->board.pool, (count + FRESH_BLOCK - 1) / FRESH_BLOCK, draw_block, loading);
    return EBB_OK;
}

ebb_status trainer_load_cell(void *context, const struct stored_access *access,
                             const struct state_tensor *tensor, uint32_t slot,
                             const struct tensor *cell, ebb_error *error)
{
    (void)access;
    if (slot == SLOT_WEIGHT)
        return stored_visit(tensor, cell, true, load_elements,
                            &(struct loading){context, tensor->source}, error);
    memset(cell->data, 0, tensor_bytes(cell));
    return EBB_OK;
}

ebb_status ebb_trainer_load(struct ebb_trainer *trainer, ebb_error *error)
{
    TRY(trainer_check(trainer, error));
    if (trainer->state.home.memory)
        return EBB_OK;
    /* By the first checkpoint, the files may hold another model. */
    if (trainer->model->files.count && !trainer->board.options.inference_only)
        TRY(history_name_model(&trainer->checkpoints, trainer->model, error));
    TRY(trainer_fill_state(trainer, 0, trainer_load_cell, trainer, error));
    ebb_status status = history_check_model(&trainer->checkpoints, trainer->model, error);
    if (status != EBB_OK)
        arena_unmap(&trainer->state.home);
    return status;
}

struct exchange {
    uint64_t first, end;
    float *values;
    bool sets;
};

static ebb_status exchange_elements(void *context, uint64_t first, size_t count, enum dtype dtype,
                                    void *elements, ebb_error *error)
{
    (void)error;
    const struct exchange *exchange = context;
    uint64_t from = MAX(first, exchange->first), to = MIN(first + count, exchange->end);
    if (from >= to)
        return EBB_OK;
    char *held = (char *)elements + (from - first) * dtype_bytes(dtype);
    float *values = exchange->values + (from - exchange->first);
    if (exchange->sets)
        dtype_convert(dtype, held, DTYPE_F32, values, to - from);
    else
        dtype_convert(DTYPE_F32, values, dtype, held, to - from);
    return EBB_OK;
}

static ebb_status exchange_cells(const struct stored_access *access,
                                 const struct state_tensor *tensor, struct exchange *exchange,
                                 ebb_error *error)
{
    for (uint32_t i = 0; i < tensor->cell_count; i++) {
        struct tensor cell = stored_cell(access, tensor, SLOT_WEIGHT, i);
        if (!stored_cell_meets(tensor, &cell, exchange->first, exchange->end))
            continue;
        TRY(stored_transfer(access, tensor, SLOT_WEIGHT, i, false, error));
        TRY(stored_visit(tensor, &cell, exchange->sets, exchange_elements, exchange, error));
        if (exchange->sets)
            TRY(stored_transfer(access, tensor, SLOT_WEIGHT, i, true, error));
    }
    return EBB_OK;
}

static ebb_status exchange_weight(struct ebb_trainer *trainer, const char *name, size_t count,
                                  struct exchange exchange, ebb_error *error)
{
    const struct model_tensor *source = model_find(trainer->model, name);
    if (!source || (source->role != ROLE_PARAMETER && source->role != ROLE_STATISTIC))
        return fail(error, EBB_INVALID, "%s has no weight named \"%s\"", trainer->model->source,
                    name);
    uint64_t elements = (uint64_t)shape_elements(&source->shape);
    if (!checked_add(exchange.first, count, &exchange.end) || exchange.end > elements)
        return fail(error, EBB_INVALID, "%s has %" PRIu64 " elements, and so not %zu from %" PRIu64,
                    name, elements, count, exchange.first);
    if (exchange.sets && !table_put(&trainer->checkpoints.set_weights, source->index, 0))
        return fail_memory(error);
    struct stored_access access;
    TRY(ebb_trainer_load(trainer, error));
    TRY(team_open_stored(trainer, 0, &access, error));
    return exchange_cells(&access, state_find(access.state, source->index), &exchange, error);
}

ebb_status ebb_get_weight(ebb_trainer *trainer, const char *name, uint64_t first, size_t count,
                          float *values, ebb_error *error)
{
    return exchange_weight(trainer, name, count, (struct exchange){first, .values = values}, error);
}

ebb_status ebb_set_weight(ebb_trainer *trainer, const char *name, uint64_t first, size_t count,
                          const float *values, ebb_error *error)
{
    struct exchange exchange = {first, .values = (float *)values, .sets = true};
    return exchange_weight(trainer, name, count, exchange, error);
}
