/* Reads an adapter as llama.cpp does. */
#include "model/formats/gguf/gguf.h"

#include "model/formats/adapter/adapter.h"
#include "model/formats/gguf/types.h"

#include <stdio.h>

static ebb_status check_kind(const struct gguf *gguf, ebb_error *error)
{
    const char *type = "", *kind = "";
    TRY(gguf_get_word(gguf, "general.type", &type, error));
    TRY(gguf_get_word(gguf, "adapter.type", &kind, error));
    if (strcmp(type, "adapter") != 0 || strcmp(kind, "lora") != 0)
        return fail(error, EBB_INVALID,
                    "%s is not a LoRA adapter: its 'general.type' is \"%s\", and its "
                    "'adapter.type' \"%s\"",
                    gguf->file.name, type, kind);
    if (gguf_find(gguf, "adapter.alora.invocation_tokens"))
        return fail(error, EBB_INVALID, "%s: 'adapter.alora.invocation_tokens' is not supported",
                    gguf->file.name);
    return EBB_OK;
}

static ebb_status add_tensor(const struct gguf *gguf, const struct gguf_tensor *tensor,
                             uint32_t file, struct model *model, struct adapter_file *adapter,
                             ebb_error *error)
{
    bool is_a = model_name_ends_with(tensor->name, ".weight.lora_a");
    struct tensor_name name = {""};
    if (is_a || model_name_ends_with(tensor->name, ".weight.lora_b")) {
        snprintf(name.text, sizeof name.text, "%.*s",
                 (int)(strlen(tensor->name) - strlen(".lora_a")), tensor->name);
        name = gguf_name_to_hub(adapter->layout.family, name.text);
    }
    if (!*name.text)
        return fail(error, EBB_INVALID, "%s: '%s' is not a LoRA matrix of a layer of '%s'",
                    gguf->file.name, tensor->name, adapter->layout.family->architecture);
    size_t module = strlen(name.text) - strlen(".weight");
    snprintf(name.text + module, sizeof name.text - module, is_a ? LORA_A_SUFFIX : LORA_B_SUFFIX);
    struct payload payload = {PAYLOAD_FILE, .file = file, .offset = tensor->offset};
    return pretrained_add(&adapter->contents, model, name.text, gguf_dtype(tensor->type),
                          &tensor->shape, payload, error);
}

static ebb_status read_adapter(const struct gguf *gguf, uint32_t file, struct model *model,
                               struct adapter_file *adapter, ebb_error *error)
{
    struct weight_layout *layout = &adapter->layout;
    TRY(check_kind(gguf, error));
    TRY(gguf_find_family(gguf, &layout->family, error));
    layout->is_gguf = true;
    char key[64];
    snprintf(key, sizeof key, "%s.attention.key_length", layout->family->architecture);
    TRY(gguf_get_integer(gguf, key, &layout->head_size, error));
    TRY(gguf_get_real(gguf, "adapter.lora.alpha", &adapter->alpha, error));
    TRY(gguf_check_tensors(gguf, error));
    FOR_EACH (tensor, &gguf->tensors)
        TRY(add_tensor(gguf, tensor, file, model, adapter, error));
    return gguf_read_own_metadata(gguf, model, error);
}

ebb_status gguf_adapter_read(const char *path, struct model *model, struct adapter_file *adapter,
                             ebb_error *error)
{
    uint32_t file;
    TRY(model_add_file(model, path, &file, error));
    struct gguf gguf;
    ebb_status status = gguf_open_in_model(model, file, &gguf, error);
    if (status == EBB_OK)
        status = read_adapter(&gguf, file, model, adapter, error);
    gguf_close(&gguf);
    return status;
}
