/* Telling a dynamic model from a static one, and keeping its segments. */
#include "runtime/dynamic/dynamic.h"

#include <inttypes.h>

#define BLOCK_LISTS 4

/* Conditions and trip counts that follow from shapes leave a model static. */
static ebb_status has_one_path(struct engine *engine, bool *result, ebb_error *error)
{
    struct step_request request = engine->main_request;
    int64_t exported = model_exported_batch(engine->model);
    request.batch = exported > 0 ? exported : request.batch;
    struct region region = {0};
    struct segment *first;
    ebb_status status = segment_trace(&request, &dynamic_of(engine)->blocks.listing, NULL, NULL,
                                      &region, &first, error);
    *result = status == EBB_OK && first->is_last;
    region_free(&region);
    return status;
}

/* A model whose condition is one for each sample has the default batch of 1. */
static ebb_status probe(struct engine *engine, bool *is_static, ebb_error *error)
{
    ebb_status status = has_one_path(engine, is_static, error);
    if (status != EBB_INVALID || engine->board.options->batch > 0 ||
        model_exported_batch(engine->model) > 0)
        return status;
    engine->main_request.batch = 1;
    return has_one_path(engine, is_static, error);
}

static ebb_status check_options(const struct engine *engine, ebb_error *error)
{
    int64_t exported = model_exported_batch(engine->model), batch = engine->main_request.batch;
    if (exported > 0 && exported != batch)
        return fail(error, EBB_INVALID,
                    "%s decides by its data, which pins the batch size to the %" PRId64
                    " that it was exported with, and %" PRId64 " is needed. Use a batch of %" PRId64
                    " and --accumulate, or export the model with a dynamic batch axis",
                    engine->model->source, exported, batch, exported);
    if (!model_trains_main_output_alone(engine->model) ||
        model_main_output(engine->model) != engine->model->outputs.items[0])
        return fail(error, EBB_INVALID,
                    "%s decides by its data, and so trains its first output alone, against labels. "
                    "It cannot take a target for another output, or compute its own loss",
                    engine->model->source);
    if (engine->board.options->cluster)
        return fail(error, EBB_INVALID, "%s decides by its data, and so trains on one board alone",
                    engine->model->source);
    if (engine->board.options->plan_path)
        return fail(error, EBB_INVALID, "%s decides by its data, so no saved plan holds for it",
                    engine->model->source);
    return EBB_OK;
}

static ebb_status equip(struct engine *engine, ebb_error *error)
{
    struct dynamic *dynamic = dynamic_of(engine);
    size_t tensors = engine->model->tensors.count, blocks = dynamic->blocks.list.count;
    TRY(check_options(engine, error));
    engine->batch_is_pinned = model_exported_batch(engine->model) > 0;
    engine->main_request.optimizer.is_summed = dynamic->blocks.is_summed;
    struct progress *progress = &engine->progress;
    progress->updates_done = calloc(tensors, sizeof *progress->updates_done);
    progress->has_sum = calloc(tensors, sizeof *progress->has_sum);
    dynamic->reverse_blends = calloc(tensors, sizeof *dynamic->reverse_blends);
    dynamic->has_run = calloc(BLOCK_LISTS * blocks + 1, 1);
    if (!progress->updates_done || !progress->has_sum || !dynamic->reverse_blends ||
        !dynamic->has_run)
        return fail_memory(error);
    dynamic->had_run = dynamic->has_run + blocks;
    dynamic->foretold = dynamic->had_run + blocks;
    dynamic->is_expected = dynamic->foretold + blocks;
    return pilot_open(&dynamic->pilot, &engine->board, &dynamic->blocks, error);
}

ebb_status dynamic_open(struct engine *engine, ebb_error *error)
{
    const struct optimizer_settings *optimizer = &engine->main_request.optimizer;
    const struct stepper *earlier = engine->stepper;
    struct dynamic *dynamic = engine->stepper_data = calloc(1, sizeof *dynamic);
    if (!dynamic)
        return fail_memory(error);
    engine->stepper = &dynamic_stepper;
    bool is_static = true, sums_all = optimizer->accumulate > 1 || optimizer->clip_norm > 0;
    ebb_status status = blocks_find(engine->model, sums_all, &dynamic->blocks, error);
    if (status == EBB_INVALID)
        error_prefix(error, "%s", engine->model->source);
    if (status == EBB_OK && dynamic->blocks.listing.has_decisions)
        status = probe(engine, &is_static, error);
    if (status == EBB_OK && !is_static)
        return equip(engine, error);
    dynamic_close(engine);
    engine->stepper = earlier;
    engine->stepper_data = NULL;
    return status;
}

void dynamic_close(struct engine *engine)
{
    struct dynamic *dynamic = dynamic_of(engine);
    dynamic_forget_records(dynamic);
    tape_close(&dynamic->tape);
    pilot_close(&dynamic->pilot);
    blocks_free(&dynamic->blocks);
    free(engine->progress.updates_done);
    free(dynamic->reverse_blends);
    free(engine->progress.has_sum);
    free(dynamic->has_run);
    free(dynamic);
}

uint64_t dynamic_table_bytes(const struct engine *engine)
{
    const struct dynamic *dynamic = dynamic_of(engine);
    return sizeof *dynamic + blocks_bytes(&dynamic->blocks) + pilot_bytes(&dynamic->pilot) +
           engine->model->tensors.count *
               (sizeof(uint64_t) + sizeof(bool) + sizeof(struct reverse_blend)) +
           dynamic->blocks.list.count * BLOCK_LISTS;
}

uint64_t dynamic_held_bytes(const struct engine *engine)
{
    const struct dynamic *dynamic = dynamic_of(engine);
    return dynamic_table_bytes(engine) + dynamic->record_bytes + dynamic->tape_bytes +
           dynamic->cache_bytes;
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

ebb_status dynamic_segment(struct engine *engine, const struct step_request *request,
                           const struct segment *before, const void *decision,
                           const struct segment **segment, ebb_error *error)
{
    struct dynamic *dynamic = dynamic_of(engine);
    uint64_t key = segment_key(request, before, decision), index;
    if (table_get(&dynamic->by_key, key, &index)) {
        *segment = dynamic->segments.items[index];
        return EBB_OK;
    }
    /* Tracing builds a graph, which takes the room of the arena as any planning does. */
    TRY(engine_leave_program(engine, error));
    arena_unmap(&engine->arena);
    struct segment *traced;
    TRY(segment_trace(request, &dynamic->blocks.listing, before, decision, &dynamic->region,
                      &traced, error));
    *segment = traced;
    bool listed = vector_push(&dynamic->segments, traced) &&
                  table_put(&dynamic->by_key, key, dynamic->segments.count - 1);
    return listed ? EBB_OK : fail_memory(error);
}

/* ---- The caller's view of the path ---- */
