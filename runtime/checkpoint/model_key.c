/*
 * Tells one model from another by what it computes, whatever its path, its metadata or the sizes
 * that data gives its inputs. The value is stored in checkpoints, and so must not change.
 */
#include "base/sizes.h"
#include "io/model/model_files.h"
#include "runtime/checkpoint/checkpoint.h"

#define PIECE_BYTES (256 * KIB)

static uint64_t with_number(uint64_t key, int64_t number)
{
    return fingerprint(&number, sizeof number, key);
}

static uint64_t with_names(uint64_t key, struct model_tensor *const *tensors, size_t count)
{
    for (size_t i = 0; i < count; i++)
        key = fingerprint_text(tensors[i] ? tensors[i]->name : "", key);
    return with_number(key, (int64_t)count);
}

static uint64_t with_node(uint64_t key, const struct model_node *node)
{
    key = fingerprint_text(node->op_type, key);
    key = with_names(key, node->inputs, node->input_count);
    key = with_names(key, node->outputs, node->output_count);
    for (size_t i = 0; i < node->attribute_count; i++) {
        const struct attribute *attribute = &node->attributes[i];
        key = fingerprint_text(attribute->name, key);
        if (attribute->ints)
            key = fingerprint(attribute->ints, attribute->count * sizeof(int64_t), key);
        if (attribute->floats)
            key = fingerprint(attribute->floats, attribute->count * sizeof(float), key);
        if (attribute->text)
            key = fingerprint_text(attribute->text, key);
    }
    return key;
}

/* Fresh weights count by their distribution, since the seed is the trainer's. */
static ebb_status tensor_key(const struct model *model, const struct model_tensor *tensor,
                             void *buffer, uint64_t *key, ebb_error *error)
{
    const struct payload *payload = &tensor->payload;
    *key = with_number(fingerprint_text(tensor->name, 0), tensor->dtype);
    *key = fingerprint(tensor->shape.dims, (size_t)tensor->shape.rank * sizeof(int64_t), *key);
    if (payload->kind == PAYLOAD_UNIFORM || payload->kind == PAYLOAD_NORMAL) {
        const float figures[] = {payload->kind == PAYLOAD_NORMAL, payload->mean, payload->spread};
        *key = fingerprint(figures, sizeof figures, *key);
        return EBB_OK;
    }
    uint64_t elements = (uint64_t)shape_elements(&tensor->shape);
    size_t width = dtype_bytes(tensor->dtype);
    for (uint64_t first = 0; first < elements; first += PIECE_BYTES / width) {
        size_t count = MIN(elements - first, PIECE_BYTES / width);
        TRY(payload_read(model, tensor, 0, first, count, tensor->dtype, buffer, error));
        *key = fingerprint(buffer, count * width, *key);
    }
    return EBB_OK;
}

ebb_status model_key(const struct model *model, uint64_t *result, ebb_error *error)
{
    uint64_t key = fingerprint(&model->lora_scale, sizeof model->lora_scale, 0);
    FOR_EACH (node, &model->nodes)
        key = with_node(key, *node);
    void *buffer = malloc(PIECE_BYTES);
    ebb_status status = buffer ? EBB_OK : fail_memory(error);
    for (size_t i = 0; i < model->stored.count && status == EBB_OK; i++) {
        uint64_t part;
        status = tensor_key(model, model->stored.items[i], buffer, &part, error);
        key += part;
    }
    free(buffer);
    if (status == EBB_OK)
        *result = MAX(key, 1);
    return status;
}
