/* Filling the state: with the model's first weights, or from another source. */
#include "base/sizes.h"
#include "model/formats/formats.h"
#include "runtime/engine/engine.h"
#include "runtime/engine/extents.h"

#include <string.h>

#define FRESH_BLOCK 4096

ebb_status engine_open_stored(struct engine *engine, uint64_t more_bytes,
                              struct stored_access *access, ebb_error *error)
{
    const struct state *state = &engine->state;
    uint64_t bytes =
        state_away_bytes(state) ? round_up(state->largest_tile_bytes, pager_alignment()) : 0;
    TRY(engine_borrow_arena(engine, bytes + more_bytes, error));
    char *memory = engine->arena.memory;
    *access = (struct stored_access){&engine->state, engine->board.pager, memory, memory + bytes};
    return EBB_OK;
}

static bool is_fresh(const struct state_tensor *tensor)
{
    enum payload_kind kind = tensor->source->payload.kind;
    return kind == PAYLOAD_UNIFORM || kind == PAYLOAD_NORMAL;
}

static ebb_status fill_tensor(const struct stored_access *access, struct state_tensor *tensor,
                              const struct state_source *source, ebb_error *error)
{
    bool differs = source->differs && source->differs(source->context, tensor);
    if (!differs && tensor->home == HOME_EXTENT) {
        state_revert_to_extents(access->state, tensor);
        return EBB_OK;
    }
    /* Other boards have the model's own values already, unless they drew them from another seed. */
    if (!differs && access->relay && tensor->is_constant && !tensor->is_set && !is_fresh(tensor))
        return EBB_OK;
    for (uint32_t slot = 0; slot < SLOT_COUNT; slot++) {
        for (uint32_t i = 0; tensor->first_tiles[slot] != NO_STATE && i < tensor->cell_count; i++) {
            struct tensor cell = stored_cell(access, tensor, slot, i);
            TRY(source->fill(source->context, access, tensor, slot, &cell, error));
            TRY(stored_transfer(access, tensor, slot, i, true, error));
        }
    }
    tensor->is_set = differs;
    return EBB_OK;
}

ebb_status engine_fill_cells(const struct stored_access *access, const struct state_source *source,
                             ebb_error *error)
{
    FOR_EACH (tensor, &access->state->tensors)
        TRY(fill_tensor(access, tensor, source, error));
    return EBB_OK;
}

uint64_t engine_page_file_bytes(const struct engine *engine)
{
    uint64_t bytes = engine->forecast.page_file_bytes;
    return MIN(bytes, MAX(bytes - MIN(bytes, engine->spared_page_bytes), engine->state.file_bytes));
}

ebb_status engine_fill_state(struct engine *engine, uint64_t more_bytes,
                             const struct state_source *source, ebb_error *error)
{
    struct state *state = &engine->state;
    /* Reserves all of the file, so that a full disk shows before the weights are copied. */
    TRY(board_reserve_pages(&engine->board, engine_page_file_bytes(engine), error));
    if (state->extent_bytes)
        TRY(board_open_pager(&engine->board, error));
    TRY(extents_open(state, error));
    struct stored_access access;
    TRY(engine_open_stored(engine, more_bytes, &access, error));
    TRY(arena_map(&state->home, state->home_bytes, &engine->board.topology, error));
    state->seed = engine->progress.seed;
    ebb_status status = engine_fill_cells(&access, source, error);
    if (status != EBB_OK)
        arena_unmap(&state->home);
    return status;
}

struct loading {
    const struct engine *engine;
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
    payload_read(loading->engine->model, loading->source, loading->engine->progress.seed,
                 loading->first + done, MIN(FRESH_BLOCK, loading->count - done), loading->dtype,
                 loading->elements + done * dtype_bytes(loading->dtype), NULL);
}

/* Fresh weights are arithmetic, which cannot fail and which the threads share. */
static ebb_status load_elements(void *context, uint64_t first, size_t count, enum dtype dtype,
                                void *elements, ebb_error *error)
{
    struct loading *loading = context;
    const struct engine *engine = loading->engine;
    enum payload_kind kind = loading->source->payload.kind;
    if (kind != PAYLOAD_UNIFORM && kind != PAYLOAD_NORMAL)
        return payload_read(engine->model, loading->source, 0, first, count, dtype, elements,
                            error);
    *loading = (struct loading){engine, loading->source, first, count, dtype, elements};
    pool_run(engine->board.pool, (count + FRESH_BLOCK - 1) / FRESH_BLOCK, draw_block, loading);
    return EBB_OK;
}

ebb_status engine_load_cell(void *context, const struct stored_access *access,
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

ebb_status engine_load(struct engine *engine, ebb_error *error)
{
    TRY(engine_check(engine, error));
    if (engine->state.home.memory)
        return EBB_OK;
    /* Takes the model's key now, since its files may hold another model by the first checkpoint. */
    if (engine->model->files.count && !engine->board.options->inference_only)
        TRY(model_identify(&engine->identity, engine->model, error));
    TRY(engine_fill_state(engine, 0, &(struct state_source){engine, engine_load_cell}, error));
    ebb_status status = model_check_unchanged(&engine->identity, engine->model, error);
    if (status != EBB_OK)
        arena_unmap(&engine->state.home);
    return status;
}

ebb_status engine_check_extents(struct engine *engine, ebb_error *error)
{
    if (!engine->state.has_first_readings)
        return EBB_OK;
    ebb_error cause;
    if (model_check_unchanged(&engine->identity, engine->model, &cause) != EBB_OK)
        return engine_break(engine, &cause, error);
    engine->state.has_first_readings = false;
    return EBB_OK;
}
