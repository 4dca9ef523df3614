#include "runtime/train/writes.h"

#include "base/sizes.h"
#include "model/payload.h"
#include "runtime/static/static.h"
#include "runtime/train/checkpoint/checkpoint.h"

#include <string.h>

/* What a file holds beside the numbers and their names. */
#define BYTES_PER_TENSOR 40
#define BYTES_PER_NODE 120
#define RECORD_BYTES 1500

static uint64_t resident_bytes(const struct engine *engine, const struct program *program)
{
    size_t count;
    uint64_t bytes = 0;
    const struct ebb_resident *residents = ebb_plan_residents(program->plan, &count);
    for (size_t i = 0; i < count; i++) {
        const struct tile *tile = &program->tasks.tiles.items[residents[i].tensor];
        const struct state_tensor *tensor =
            tile->state ? state_find(&engine->state, tile->state->key.tensor) : NULL;
        if (tensor && tensor->home == HOME_PAGE_FILE && model_tensor_is_trained(tensor->source))
            bytes += round_up(tile->bytes, pager_alignment());
    }
    return bytes;
}

bool trainer_batch_writes(struct ebb_trainer *trainer, enum step_kind kind, uint64_t samples,
                          struct batch_writes *writes)
{
    struct engine *engine = &trainer->engine;
    struct step_request request = engine->main_request;
    request.kind = kind;
    request.batch = (int64_t)samples;
    ebb_error ignored;
    if (engine->stepper != &static_stepper || engine->active)
        return false;
    bool is_known = engine_compile(engine, &request, &ignored) == EBB_OK;
    if (is_known)
        *writes = (struct batch_writes){
            engine->programs[0]->summary.paged_out_bytes,
            kind == STEP_TRAIN ? resident_bytes(engine, engine->programs[0]) : 0};
    engine_compile(engine, &engine->main_request, &ignored); /* the reports read the first */
    return is_known;
}

/* What has been trained is saved as float32 at least. */
static uint64_t saved_bytes(const struct model_tensor *tensor)
{
    uint64_t wide_bytes = (uint64_t)shape_elements(&tensor->shape) * sizeof(float);
    return MAX(payload_bytes(tensor),
               model_tensor_is_trained(tensor) || tensor->lora_a ? wide_bytes : 0);
}

struct file_sizes trainer_file_sizes(const struct ebb_trainer *trainer)
{
    const struct model *model = trainer->engine.model;
    uint64_t metadata_bytes = 0;
    FOR_EACH (entry, &model->metadata)
        metadata_bytes += strlen(entry->key) + strlen(entry->value);
    struct file_sizes sizes = {tensors_saved_bytes(trainer) + metadata_bytes + RECORD_BYTES,
                               metadata_bytes + model->nodes.count * BYTES_PER_NODE};
    uint64_t adapters_bytes = 0;
    FOR_EACH (tensor, &model->stored) {
        uint64_t bytes = saved_bytes(*tensor) + strlen((*tensor)->name) + BYTES_PER_TENSOR;
        sizes.model_bytes += bytes;
        sizes.source_bytes += payload_bytes(*tensor);
        sizes.adapter_bytes += model_tensor_is_trained(*tensor) ? bytes : 0;
        if ((*tensor)->lora_a)
            adapters_bytes += saved_bytes((*tensor)->lora_a) + saved_bytes((*tensor)->lora_b);
    }
    sizes.model_bytes -= MIN(adapters_bytes, sizes.model_bytes); /* they are merged in */
    FOR_EACH (tensor, &engine_whole_state(&trainer->engine)->tensors)
        for (int slot = 0; slot < SLOT_COUNT && model_tensor_is_trained(tensor->source); slot++)
            if (tensor->first_tiles[slot] != NO_STATE)
                sizes.checkpoint_bytes += strlen(tensor->source->name) + BYTES_PER_TENSOR;
    return sizes;
}
