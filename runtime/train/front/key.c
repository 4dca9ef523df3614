#include "runtime/train/front/key.h"

#include "base/digest.h"
#include "base/sizes.h"
#include "model/formats/formats.h"
#include "ops/blas.h"
#include "runtime/engine/board/fixed_part.h"

#define CHUNK_BYTES (128 * KIB)

static bool has_other_values(const struct ebb_trainer *trainer, const struct model_tensor *tensor)
{
    const struct state_tensor *state = state_find(&trainer->engine.state, tensor->index);
    return (state && state->is_set) ||
           table_get(&trainer->checkpoints.set_weights, tensor->index, NULL);
}

static ebb_status digest_weight(struct ebb_trainer *trainer, const struct model_tensor *tensor,
                                void *chunk, uint64_t *result, ebb_error *error)
{
    const struct engine *engine = &trainer->engine;
    bool is_set = has_other_values(trainer, tensor);
    uint64_t seed = engine->state.home.memory ? engine->state.seed : engine->progress.seed;
    uint64_t name = fingerprint(&seed, sizeof seed, tensor->index);
    if (!is_set && table_get(&trainer->front.weight_digests, name, result))
        return EBB_OK;
    enum dtype dtype = is_set ? DTYPE_F32 : dtype_computed(tensor->dtype);
    uint64_t elements = (uint64_t)shape_elements(&tensor->shape);
    struct digest digest = {0};
    for (uint64_t first = 0, count; first < elements; first += count) {
        count = MIN(elements - first, CHUNK_BYTES / dtype_bytes(dtype));
        TRY(is_set ? ebb_get_weight(trainer, tensor->name, first, count, chunk, error)
                   : payload_read(engine->model, tensor, seed, first, count, dtype, chunk, error));
        digest_add(&digest, chunk, count * dtype_bytes(dtype));
    }
    *result = digest_value(&digest);
    return is_set || table_put(&trainer->front.weight_digests, name, *result) ? EBB_OK
                                                                              : fail_memory(error);
}

typedef VECTOR(uint32_t) index_list;

/* Values are numbered as they are made, which depends on nothing but the front's own nodes. */
static uint64_t with_value(uint64_t key, const struct value *value)
{
    if (!value)
        return fingerprint_text("", key);
    const uint64_t traits[] = {value->index, value->kind, value->dtype};
    key = fingerprint(traits, sizeof traits, key);
    key = fingerprint(value->shape.dims, (size_t)value->shape.rank * sizeof(int64_t), key);
    return value->kind == VALUE_CONSTANT ? fingerprint(value->data, value_bytes(value), key) : key;
}

/* Lists the weights, since reading them may drop the program. */
static bool add_graph(const struct graph *graph, uint64_t *key, index_list *weights)
{
    FOR_EACH (item, &graph->nodes) {
        const struct node *node = *item;
        *key = fingerprint(node->attributes, node->op->attribute_bytes,
                           fingerprint_text(node->op->name, *key));
        for (int i = 0; i < node->output_count; i++)
            *key = with_value(*key, node->outputs[i]);
        for (int i = 0; i < node->input_count; i++) {
            const struct value *input = node->inputs[i];
            *key = with_value(*key, input);
            if (input && input->kind == VALUE_STATE && !vector_push(weights, input->key.tensor))
                return false;
        }
    }
    return true;
}

static ebb_status add_weights(struct ebb_trainer *trainer, const index_list *weights, uint64_t *key,
                              ebb_error *error)
{
    void *chunk = malloc(CHUNK_BYTES);
    ebb_status status = chunk ? EBB_OK : fail_memory(error);
    for (size_t i = 0; status == EBB_OK && i < weights->count; i++) {
        uint64_t digest = 0;
        status = digest_weight(trainer, trainer->engine.model->tensors.items[weights->items[i]],
                               chunk, &digest, error);
        *key = fingerprint(&digest, sizeof digest, *key);
    }
    free(chunk);
    return status;
}

ebb_status front_find_key(struct ebb_trainer *trainer, uint64_t *key, ebb_error *error)
{
    struct engine *engine = &trainer->engine;
    const struct step_request request = step_of_front(&engine->main_request);
    TRY(engine_deactivate(engine, error));
    TRY(engine_compile(engine, &request, error));
    const uint64_t kernels[] = {own_build_key(), engine->board.isa, (uint64_t)engine->board.threads,
                                engine->configuration.tile_bytes};
    char blas[sizeof engine->profile.blas];
    blas_describe(blas, sizeof blas);
    *key = fingerprint(kernels, sizeof kernels, fingerprint_text(blas, 0));
    index_list weights = {0};
    ebb_status status = add_graph(&engine->programs[0]->graph, key, &weights)
                            ? add_weights(trainer, &weights, key, error)
                            : fail_memory(error);
    vector_free(&weights);
    TRY(status);
    return model_check_unchanged(&engine->identity, engine->model, error);
}
