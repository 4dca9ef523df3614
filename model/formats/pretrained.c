#include "model/formats/pretrained.h"

#include "model/formats/onnx/wire.h"
#include "model/payload.h"

#include <jansson.h>

void pretrained_free(struct pretrained *pretrained)
{
    json_decref(pretrained->config);
    vector_free(&pretrained->tensors);
    table_free(&pretrained->by_name);
    region_free(&pretrained->region);
    *pretrained = (struct pretrained){0};
}

ebb_status model_add_file(struct model *model, const char *path, uint32_t *file, ebb_error *error)
{
    *file = (uint32_t)model->files.count;
    return model_open_file(model, path, error);
}

ebb_status pretrained_keep_config(const struct pretrained *pretrained, struct model *model,
                                  ebb_error *error)
{
    const json_t *config = pretrained->config;
    size_t length = json_dumpb(config, NULL, 0, JSON_COMPACT);
    char *text = length ? region_alloc(&model->region, length + 1, 1) : NULL;
    model->config_text = text;
    return text && json_dumpb(config, text, length, JSON_COMPACT) == length ? EBB_OK
                                                                            : fail_memory(error);
}

struct pretrained_tensor *pretrained_find(const struct pretrained *pretrained, const char *name)
{
    uint64_t index;
    if (!table_get(&pretrained->by_name, fingerprint_text(name, 0), &index))
        return NULL;
    return pretrained->tensors.items[index];
}

static ebb_status check_extent(const struct model *model, const struct pretrained_tensor *tensor,
                               ebb_error *error)
{
    if (!shape_is_valid(&tensor->shape))
        return fail(error, EBB_INVALID,
                    "'%s' has a negative dimension, or more than the limit of 2^40 elements",
                    tensor->name);
    const struct model_file *file = &model->files.items[tensor->payload.file];
    uint64_t offset = tensor->payload.offset;
    uint64_t bytes =
        payload_bytes(&(struct model_tensor){.dtype = tensor->dtype, .shape = tensor->shape});
    if (offset > file->bytes || bytes > file->bytes - offset)
        return fail(error, EBB_INVALID,
                    "the file is truncated: it has %llu bytes, and '%s' takes %llu from byte %llu "
                    "on. Download it again",
                    (unsigned long long)file->bytes, tensor->name, (unsigned long long)bytes,
                    (unsigned long long)offset);
    return EBB_OK;
}

ebb_status pretrained_add(struct pretrained *pretrained, struct model *model, const char *name,
                          enum dtype dtype, const struct shape *shape, struct payload payload,
                          ebb_error *error)
{
    if (!*name || strlen(name) > MAX_NAME_BYTES)
        return fail(error, EBB_INVALID, "a tensor's name takes 1 to %d bytes", MAX_NAME_BYTES);
    if (pretrained->tensors.count == MAX_PRETRAINED_TENSORS)
        return fail(error, EBB_INVALID, "it has more than the limit of %d tensors",
                    MAX_PRETRAINED_TENSORS);
    if (pretrained_find(pretrained, name))
        return fail(error, EBB_INVALID, "it has two tensors named '%s'", name);
    struct pretrained_tensor given = {name, dtype, *shape, payload};
    TRY(check_extent(model, &given, error));

    given.name = region_string(&pretrained->region, name);
    struct pretrained_tensor *tensor = region_copy(&pretrained->region, &given, sizeof given);
    bool added =
        given.name && tensor && vector_push(&pretrained->tensors, tensor) &&
        table_put(&pretrained->by_name, fingerprint_text(name, 0), pretrained->tensors.count - 1);
    return added ? EBB_OK : fail_memory(error);
}
