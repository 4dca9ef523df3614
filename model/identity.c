/*
 * Tells one model from another. The value is stored in checkpoints, so it follows what the user
 * gave, and not what import makes of that: the bytes of the files, the name in the zoo, or the
 * calls that built the model. To those come the names and shapes of the weights that start fresh.
 */
#include "model/identity.h"
#include "model/architectures/zoo.h"
#include "model/digest_cache.h"
#include "model/formats/onnx/wire.h"
#include "model/payload.h"

#include <errno.h>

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

static bool is_fresh(const struct model_tensor *tensor)
{
    return tensor->payload.kind == PAYLOAD_UNIFORM || tensor->payload.kind == PAYLOAD_NORMAL;
}

static uint64_t outline_key(const struct model_tensor *tensor)
{
    return fingerprint(tensor->shape.dims, (size_t)tensor->shape.rank * sizeof(int64_t),
                       fingerprint_text(tensor->name, 0));
}

/* Fresh weights count by their distribution, since the seed is the trainer's. */
static uint64_t built_key(const struct model *model)
{
    uint64_t key = 0;
    FOR_EACH (node, &model->nodes)
        key = with_node(key, *node);
    FOR_EACH (item, &model->stored) {
        const struct model_tensor *tensor = *item;
        const float figures[] = {tensor->payload.mean, tensor->payload.spread};
        if (tensor->payload.kind == PAYLOAD_MEMORY)
            key += fingerprint(tensor->payload.bytes, payload_bytes(tensor), outline_key(tensor));
        else if (!tensor->is_adapter && !tensor->is_new_head)
            key += fingerprint(figures, sizeof figures, outline_key(tensor));
    }
    return key;
}

static ebb_status files_key(const struct model *model, uint64_t *key, ebb_error *error)
{
    for (uint32_t i = 0; i < model->files.count; i++) {
        struct file file = model_file_view(model, i);
        uint64_t part;
        TRY(digest_through_cache(&file, 0, file.bytes, &part, error));
        *key += part;
    }
    return EBB_OK;
}

/* Parts are added up, so that their order does not count. */
ebb_status model_key(const struct model *model, uint64_t *result, ebb_error *error)
{
    uint64_t key = fingerprint(&model->lora_scale, sizeof model->lora_scale, 0);
    if (model->files.count)
        TRY(files_key(model, &key, error));
    else if (strncmp(model->source, ZOO_PREFIX, strlen(ZOO_PREFIX)) == 0)
        key += fingerprint_text(model->source, 0);
    else
        key += built_key(model);
    FOR_EACH (tensor, &model->stored)
        key += is_fresh(*tensor) ? outline_key(*tensor) : 0;
    *result = key ? key : 1;
    return EBB_OK;
}

/* ---- Files that change during a run. One that is renamed or replaced stays open as it was. */

ebb_status model_identify(struct model_identity *identity, const struct model *model,
                          ebb_error *error)
{
    TRY(model_check_unchanged(identity, model, error));
    return identity->key ? EBB_OK : model_key(model, &identity->key, error);
}

/* Once there is a key to compare with, the bytes decide: `touch` and `chmod` stop nothing. */
ebb_status model_check_unchanged(struct model_identity *identity, const struct model *model,
                                 ebb_error *error)
{
    const struct model_file *written = NULL;
    uint64_t stamp = 0;
    FOR_EACH (file, &model->files) {
        uint64_t touched = model_file_stamp(file, true), modified = model_file_stamp(file, false);
        if (!touched || !modified) /* its times cannot be read */
            return fail_errno(error, EBB_FAILED, errno, "cannot read %s", file->path);
        stamp += touched;
        if (modified != file->stamp)
            written = file;
    }
    if (stamp == identity->files_stamp)
        return EBB_OK;
    bool has_changed = written != NULL;
    if (identity->files_stamp && identity->key) {
        uint64_t key = 0;
        ebb_status status = model_key(model, &key, error);
        if (status != EBB_OK && status != EBB_INVALID) /* which is a file that was cut short */
            return status;
        has_changed = key != identity->key;
    }
    if (has_changed)
        return fail(error, EBB_INVALID,
                    "%s has changed since the model was loaded. Checkpoints fit the model as it "
                    "was, so put that back to go on",
                    written ? written->path : model->source);
    identity->files_stamp = stamp;
    return EBB_OK;
}
