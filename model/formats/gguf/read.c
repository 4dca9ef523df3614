#include "model/formats/gguf/gguf.h"

#include "model/formats/gguf/config.h"
#include "model/formats/gguf/types.h"
#include "model/formats/onnx/wire.h"
#include "model/metadata.h"

#include <inttypes.h>

bool gguf_is_meant(const char *path)
{
    return model_name_ends_with(path, ".gguf") || gguf_has_magic(path);
}

ebb_status gguf_open_in_model(const struct model *model, uint32_t file, struct gguf *gguf,
                              ebb_error *error)
{
    struct file view = model_file_view(model, file);
    return gguf_open_shared(&view, gguf, error);
}

ebb_status gguf_read_own_metadata(const struct gguf *gguf, struct model *model, ebb_error *error)
{
    FOR_EACH (entry, &gguf->entries) {
        if (!is_own_metadata_key(entry->key))
            continue;
        char *text;
        size_t length;
        TRY(gguf_load_text(gguf, entry->key, MAX_METADATA_BYTES, &text, &length, error));
        ebb_status status = model_take_metadata(model, entry->key, text, error);
        free(text);
        TRY(status);
    }
    return EBB_OK;
}

static ebb_status check_kind(const struct gguf *gguf, ebb_error *error)
{
    const char *type = "model";
    int64_t parts = 1;
    TRY(gguf_get_word(gguf, "general.type", &type, error));
    TRY(gguf_get_integer(gguf, "split.count", &parts, error));
    if (strcmp(type, "adapter") == 0)
        return fail(
            error, EBB_INVALID,
            "%s is an adapter, not a model: name its base model, and give this as --adapter",
            gguf->file.name);
    if (parts > 1)
        return fail(error, EBB_INVALID,
                    "%s is one of %" PRId64 " parts of a split model. Merge them into one file "
                    "first, with llama.cpp's llama-gguf-split",
                    gguf->file.name, parts);
    return EBB_OK;
}

ebb_status gguf_find_family(const struct gguf *gguf, const struct gguf_family **family,
                            ebb_error *error)
{
    const char *architecture = NULL;
    TRY(gguf_get_word(gguf, "general.architecture", &architecture, error));
    if (!architecture)
        return fail(error, EBB_INVALID, "%s: 'general.architecture' is missing", gguf->file.name);
    if ((*family = gguf_family_named(architecture)))
        return EBB_OK;
    error_set(error, EBB_INVALID,
              "%s: the architecture '%s' is not supported in GGUF. These are:", gguf->file.name,
              architecture);
    gguf_list_families(error);
    return EBB_INVALID;
}

static ebb_status add_tensors(const struct gguf *gguf, const struct gguf_family *family,
                              uint32_t file, struct model *model, struct pretrained *pretrained,
                              ebb_error *error)
{
    FOR_EACH (tensor, &gguf->tensors) {
        if (family->may_have_vision && gguf_is_of_vision(tensor->name))
            continue;
        struct tensor_name name = gguf_name_to_hub(family, tensor->name);
        if (!*name.text)
            return fail(error, EBB_INVALID,
                        "%s: the tensor '%s' is no part of '%s' as that is implemented",
                        gguf->file.name, tensor->name, family->architecture);
        struct payload payload = {PAYLOAD_FILE, .file = file, .offset = tensor->offset};
        TRY(pretrained_add(pretrained, model, name.text, gguf_dtype(tensor->type), &tensor->shape,
                           payload, error));
    }
    return EBB_OK;
}

static ebb_status read_model(const struct gguf *gguf, uint32_t file, struct model *model,
                             struct pretrained *pretrained, ebb_error *error)
{
    const struct gguf_family *family;
    TRY(check_kind(gguf, error));
    TRY(gguf_find_family(gguf, &family, error));
    if (!(pretrained->config = json_object()))
        return fail_memory(error);
    TRY(gguf_fill_config(gguf, family, pretrained->config, error));
    TRY(pretrained_keep_config(pretrained, model, error));
    TRY(gguf_check_tensors(gguf, error));
    TRY(add_tensors(gguf, family, file, model, pretrained, error));
    pretrained->rotary_interleaved = family->rotary_interleaved;
    pretrained->norms_include_one = family->norms_include_one;
    int64_t head_size = json_integer_value(json_object_get(pretrained->config, "head_dim"));
    if (!weight_layout_mark(model, family, head_size))
        return fail_memory(error);
    return gguf_read_own_metadata(gguf, model, error);
}

ebb_status gguf_read(const char *path, struct model *model, struct pretrained *pretrained,
                     ebb_error *error)
{
    uint32_t file;
    TRY(model_add_file(model, path, &file, error));
    model->origin = ORIGIN_GGUF;
    if (!(model->location = region_string(&model->region, path)))
        return fail_memory(error);
    struct gguf gguf;
    ebb_status status = gguf_open_in_model(model, file, &gguf, error);
    if (status == EBB_OK)
        status = read_model(&gguf, file, model, pretrained, error);
    gguf_close(&gguf);
    return status;
}
