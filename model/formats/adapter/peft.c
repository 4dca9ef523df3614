/* Reads the folder that PEFT saves. Its tensors say where the adapters are, so no target is
 * matched. */
#include "model/formats/adapter/adapter.h"

#include "model/formats/hub/hub.h"
#include "model/formats/hub/json.h"
#include "model/layers.h"

#include <sys/stat.h>
#include <unistd.h>

#define CONFIG_NAME "adapter_config.json"
#define WEIGHTS_NAME "adapter_model.safetensors"

static bool is_among(const char *word, const char *const *words, size_t count)
{
    for (size_t i = 0; word && i < count; i++)
        if (strcmp(word, words[i]) == 0)
            return true;
    return false;
}

/* Whatever these say, the tensors compute the same; or else they are read below. */
static bool is_known(const char *key)
{
    static const char *const keys[] = {
        "auto_mapping",
        "base_model_name_or_path",
        "bias",
        "eva_config",
        "exclude_modules",
        "fan_in_fan_out",
        "inference_mode",
        "layers_pattern",
        "layers_to_transform",
        "lora_alpha",
        "lora_dropout",
        "megatron_core",
        "modules_to_save",
        "peft_type",
        "peft_version",
        "r",
        "qalora_group_size",
        "revision",
        "runtime_config",
        "target_modules",
        "task_type",
        "use_rslora",
    };
    return is_among(key, keys, COUNT_OF(keys));
}

static bool is_set(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
           json_array_size(value) || json_object_size(value);
}

/* The other ways to start, such as PiSSA, change the base model's weights too. */
static bool is_plain_start(const json_t *value)
{
    static const char *const ways[] = {"gaussian", "eva", "orthogonal"};
    return !json_is_string(value) || is_among(json_string_value(value), ways, COUNT_OF(ways));
}

static ebb_status read_options(struct model *model, struct adapter_file *adapter, ebb_error *error)
{
    json_t *config = adapter->contents.config, *value;
    const char *key, *type = json_string_value(json_object_get(config, "peft_type"));
    if (!type || strcmp(type, "LORA") != 0)
        return fail(error, EBB_INVALID, "its peft_type is '%.40s', and only LORA is supported",
                    type ? type : "");
    json_object_foreach (config, key, value)
        if (strcmp(key, "init_lora_weights") == 0 ? !is_plain_start(value)
                                                  : is_set(value) && !is_known(key))
            return fail(error, EBB_INVALID,
                        "its option '%.60s' is not supported. Merge the adapter with PEFT's "
                        "merge_and_unload(), and use that model",
                        key);
    adapter->rank = json_integer_value(json_object_get(config, "r"));
    adapter->alpha = json_number_value(json_object_get(config, "lora_alpha"));
    adapter->is_rank_stabilized = json_is_true(json_object_get(config, "use_rslora"));
    if (adapter->rank < 1 || adapter->alpha <= 0)
        return fail(error, EBB_INVALID, "its r and lora_alpha must be numbers above 0");
    if (is_set(json_object_get(config, "lora_dropout")) &&
        !model_note(model, "The adapter was trained with lora_dropout, and trains on without it."))
        return fail_memory(error);
    return EBB_OK;
}

static ebb_status read_config(const char *path, struct model *model, struct adapter_file *adapter,
                              ebb_error *error)
{
    struct file file;
    TRY(file_open(path, &file, error));
    ebb_status status = hub_read_json(&file, 0, file.bytes, 0, &adapter->contents.config, error);
    file_close(&file);
    if (status == EBB_OK)
        status = read_options(model, adapter, error);
    if (status != EBB_OK)
        error_prefix(error, "%s", path);
    return status;
}

ebb_status peft_adapter_read(const char *path, struct model *model, struct adapter_file *adapter,
                             ebb_error *error)
{
    /* Either file stands for its folder. */
    const char *leaf = basename(path);
    bool is_file = strcmp(leaf, CONFIG_NAME) == 0 || strcmp(leaf, WEIGHTS_NAME) == 0;
    struct stat about;
    if (!is_file && stat(path, &about) == 0 && !S_ISDIR(about.st_mode))
        return fail(error, EBB_INVALID, "%s is neither a PEFT folder nor a GGUF adapter", path);
    struct region *region = &adapter->contents.region;
    const char *folder =
        is_file ? region_format(region, "%.*s", (int)(leaf - path), path)
                : region_format(region, "%s%s", path, model_name_ends_with(path, "/") ? "" : "/");
    const char *config = folder ? region_format(region, "%s" CONFIG_NAME, folder) : NULL;
    const char *weights = folder ? region_format(region, "%s" WEIGHTS_NAME, folder) : NULL;
    const char *pickle = folder ? region_format(region, "%sadapter_model.bin", folder) : NULL;
    if (!config || !weights || !pickle)
        return fail_memory(error);
    if (!is_file && access(folder, X_OK) == 0 && access(config, F_OK) != 0)
        return fail(error, EBB_INVALID,
                    "%s is a folder without " CONFIG_NAME
                    ". If it is a run's, name the adapter in it",
                    path);
    TRY(read_config(config, model, adapter, error));
    if (access(weights, F_OK) != 0 && access(pickle, F_OK) == 0)
        return fail(error, EBB_INVALID,
                    "%s is a pickle that only Python can read: load the adapter in PEFT, and save "
                    "it again",
                    pickle);
    uint32_t file;
    TRY(model_add_file(model, weights, &file, error));
    ebb_status status = safetensors_read(model, file, &adapter->contents, error);
    if (status != EBB_OK)
        error_prefix(error, "%s", weights);
    return status;
}

bool peft_copies_module_of(const struct adapter_file *adapter, const char *name)
{
    size_t index, length = module_name_length(name);
    const json_t *module;
    json_array_foreach (json_object_get(adapter->contents.config, "modules_to_save"), index,
                        module) {
        size_t end = json_string_length(module);
        if (end && end < length &&
            memcmp(name + length - 1 - end, json_string_value(module), end) == 0)
            return true;
    }
    return false;
}
