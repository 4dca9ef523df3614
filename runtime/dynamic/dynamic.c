/* Telling a dynamic model from a static one, and keeping its segments. */
#include "runtime/dynamic/dynamic.h"

#include <inttypes.h>

#define BLOCK_LISTS 4

/* Conditions and trip counts that follow from shapes leave a model static. */
static ebb_status has_one_path(struct ebb_trainer *trainer, bool *result, ebb_error *error)
{
    struct step_request request = trainer->main_request;
    int64_t exported = model_exported_batch(trainer->model);
    request.batch = exported > 0 ? exported : request.batch;
    struct region region = {0};
    struct segment *first;
    ebb_status status = segment_trace(&request, &trainer->dynamic->blocks.listing, NULL, NULL,
                                      &region, &first, error);
    *result = status == EBB_OK && first->is_last;
    region_free(&region);
    return status;
}

/* A model whose condition is one for each sample has the default batch of 1. */
static ebb_status probe(struct ebb_trainer *trainer, bool *is_static, ebb_error *error)
{
    ebb_status status = has_one_path(trainer, is_static, error);
    if (status != EBB_INVALID || trainer->board.options.batch > 0 ||
        model_exported_batch(trainer->model) > 0)
        return status;
    trainer->main_request.batch = 1;
    return has_one_path(trainer, is_static, error);
}

static ebb_status check_options(const struct ebb_trainer *trainer, ebb_error *error)
{
    int64_t exported = model_exported_batch(trainer->model), batch = trainer->main_request.batch;
    if (exported > 0 && exported != batch)
        return fail(error, EBB_INVALID,
                    "%s decides by its data, which pins the batch size to the %" PRId64
                    " that it was exported with, and %" PRId64 " is needed. Use a batch of %" PRId64
                    " and --accumulate, or export the model with a dynamic batch axis",
                    trainer->model->source, exported, batch, exported);
    if (trainer->board.options.cluster)
        return fail(error, EBB_INVALID, "%s decides by its data, and so trains on one board alone",
                    trainer->model->source);
    if (trainer->board.options.plan_path)
        return fail(error, EBB_INVALID, "%s decides by its data, so no saved plan holds for it",
                    trainer->model->source);
    return EBB_OK;
}

static ebb_status equip(struct ebb_trainer *trainer, ebb_error *error)
{
    struct dynamic *dynamic = trainer->dynamic;
    size_t tensors = trainer->model->tensors.count, blocks = dynamic->blocks.list.count;
    TRY(check_options(trainer, error));
    trainer->batch_is_pinned = model_exported_batch(trainer->model) > 0;
    trainer->main_request.optimizer.is_summed = dynamic->blocks.is_summed;
    dynamic->updates_done = calloc(tensors, sizeof *dynamic->updates_done);
    dynamic->has_sum = calloc(tensors, sizeof *dynamic->has_sum);
    dynamic->reverse_blends = calloc(tensors, sizeof *dynamic->reverse_blends);
    dynamic->has_run = calloc(BLOCK_LISTS * blocks + 1, 1);
    if (!dynamic->updates_done || !dynamic->has_sum || !dynamic->reverse_blends ||
        !dynamic->has_run)
        return fail_memory(error);
    dynamic->had_run = dynamic->has_run + blocks;
    dynamic->foretold = dynamic->had_run + blocks;
    dynamic->is_expected = dynamic->foretold + blocks;
    return pilot_open(&dynamic->pilot, &trainer->board, &dynamic->blocks, error);
}

ebb_status dynamic_open(struct ebb_trainer *trainer, ebb_error *error)
{
    const struct optimizer_settings *optimizer = &trainer->main_request.optimizer;
    struct dynamic *dynamic = trainer->dynamic = calloc(1, sizeof *dynamic);
    if (!dynamic)
        return fail_memory(error);
    bool is_static = true, sums_all = optimizer->accumulate > 1 || optimizer->clip_norm > 0;
    ebb_status status = blocks_find(trainer->model, sums_all, &dynamic->blocks, error);
    if (status == EBB_INVALID)
        error_prefix(error, "%s", trainer->model->source);
    if (status == EBB_OK && dynamic->blocks.listing.has_decisions)
        status = probe(trainer, &is_static, error);
    if (status == EBB_OK && !is_static)
        return equip(trainer, error);
    dynamic_close(dynamic);
    trainer->dynamic = NULL;
    return status;
}

void dynamic_close(struct dynamic *dynamic)
{
    if (!dynamic)
        return;
    dynamic_forget_records(dynamic);
    tape_close(&dynamic->tape);
    pilot_close(&dynamic->pilot);
    blocks_free(&dynamic->blocks);
    free(dynamic->updates_done);
    free(dynamic->reverse_blends);
    free(dynamic->has_sum);
    free(dynamic->has_run);
    free(dynamic);
}

uint64_t dynamic_table_bytes(const struct ebb_trainer *trainer)
{
    const struct dynamic *dynamic = trainer->dynamic;
    return sizeof *dynamic + blocks_bytes(&dynamic->blocks) + pilot_bytes(&dynamic->pilot) +
           trainer->model->tensors.count *
               (sizeof(uint64_t) + sizeof(bool) + sizeof(struct reverse_blend)) +
           dynamic->blocks.list.count * BLOCK_LISTS;
}

uint64_t dynamic_held_bytes(const struct ebb_trainer *trainer)
{
    const struct dynamic *dynamic = trainer->dynamic;
    return dynamic ? dynamic_table_bytes(trainer) + dynamic->record_bytes + dynamic->tape_bytes +
                         dynamic->cache_bytes
                   : 0;
}

/* ---- Segments ---- */

/* A list that grows is there twice for a moment. */
uint64_t dynamic_record_bytes(const struct dynamic *dynamic)
{
    const struct path *path = &dynamic->path;
    return dynamic->region.total_bytes +
           2 * (table_bytes(&dynamic->by_key) + vector_bytes(&dynamic->segments) +
                vector_bytes(&path->visits) + vector_bytes(&path->bound) +
                vector_bytes(&path->values) + vector_bytes(&dynamic->tape.blocks));
}

void dynamic_forget_records(struct dynamic *dynamic)
{
    region_free(&dynamic->region);
    table_free(&dynamic->by_key);
    vector_free(&dynamic->segments);
    vector_free(&dynamic->path.visits);
    vector_free(&dynamic->path.bound);
    vector_free(&dynamic->path.values);
}

ebb_status dynamic_segment(struct ebb_trainer *trainer, const struct step_request *request,
                           const struct segment *before, const void *decision,
                           const struct segment **segment, ebb_error *error)
{
    struct dynamic *dynamic = trainer->dynamic;
    uint64_t key = segment_key(request, before, decision), index;
    if (table_get(&dynamic->by_key, key, &index)) {
        *segment = dynamic->segments.items[index];
        return EBB_OK;
    }
    /* Tracing builds a graph, which takes the room of the arena as any planning does. */
    TRY(trainer_leave_program(trainer, error));
    arena_unmap(&trainer->arena);
    struct segment *traced;
    TRY(segment_trace(request, &dynamic->blocks.listing, before, decision, &dynamic->region,
                      &traced, error));
    *segment = traced;
    bool listed = vector_push(&dynamic->segments, traced) &&
                  table_put(&dynamic->by_key, key, dynamic->segments.count - 1);
    return listed ? EBB_OK : fail_memory(error);
}

/* ---- The caller's view of the path ---- */

size_t ebb_trainer_path(const ebb_trainer *trainer, uint8_t *has_run, size_t capacity)
{
    const struct dynamic *dynamic = trainer->dynamic;
    size_t count = dynamic ? dynamic->blocks.list.count : 0;
    for (size_t b = 0; b < MIN(count, capacity); b++)
        has_run[b] = dynamic->had_run[b];
    return count;
}

void ebb_trainer_foretell(ebb_trainer *trainer, const uint8_t *will_run, size_t count)
{
    struct dynamic *dynamic = trainer->dynamic;
    if (!dynamic)
        return;
    for (size_t b = 0; b < dynamic->blocks.list.count; b++)
        dynamic->foretold[b] = b < count && will_run[b];
    dynamic->is_foretold = true;
}
