/* Finds a folder's files. Links are followed wherever they lead, as the hub's cache needs. */
#include "model/formats/hub/hub.h"

#include "base/folders.h"
#include "base/sizes.h"
#include "model/formats/hub/json.h"
#include "model/formats/onnx/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

struct folder {
    const char *path;
    int descriptor;
    struct model *model;
    struct pretrained *pretrained;
    struct table shards; /* name -> index in model->files */
};

/* A link that leads nowhere counts, so that opening it names the cause. */
static bool has_file(const struct folder *folder, const char *name)
{
    return faccessat(folder->descriptor, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static ebb_status add_file(struct folder *folder, const char *name, uint32_t *file,
                           ebb_error *error)
{
    const char *path = region_format(&folder->pretrained->region, "%s/%s", folder->path, name);
    return path ? model_add_file(folder->model, path, file, error) : fail_memory(error);
}

static ebb_status read_json(struct folder *folder, const char *name, json_t **object,
                            ebb_error *error)
{
    uint32_t file;
    TRY(add_file(folder, name, &file, error));
    struct file view = model_file_view(folder->model, file);
    const char *likeness = hub_failed_download(&view);
    ebb_status status = likeness ? fail(error, EBB_INVALID, "%s", likeness)
                                 : hub_read_json(&view, 0, view.bytes, 0, object, error);
    if (status != EBB_OK)
        error_prefix(error, "%s", name);
    return status;
}

/* ---- Weights ---- */

static ebb_status read_shard(struct folder *folder, const char *name, uint32_t *file,
                             ebb_error *error)
{
    TRY(add_file(folder, name, file, error));
    ebb_status status = safetensors_read(folder->model, *file, folder->pretrained, error);
    if (status != EBB_OK)
        error_prefix(error, "%s", name);
    return status;
}

/* Reads the shard when it is first named. */
static ebb_status find_shard(struct folder *folder, const char *name, uint32_t *file,
                             ebb_error *error)
{
    uint64_t key = fingerprint_text(name, 0), known;
    if (table_get(&folder->shards, key, &known)) {
        *file = (uint32_t)known;
        return EBB_OK;
    }
    if (path_leaves_folder(name))
        return fail(error, EBB_INVALID, HUB_INDEX_NAME " names '%.200s', which leaves the folder",
                    name);
    if (folder->shards.count == MAX_SHARDS)
        return fail(error, EBB_INVALID, HUB_INDEX_NAME " names more than the limit of %d shards",
                    MAX_SHARDS);
    if (!has_file(folder, name))
        return fail(error, EBB_INVALID,
                    "the shard '%.200s', which " HUB_INDEX_NAME
                    " names, is missing. Download it too",
                    name);
    TRY(read_shard(folder, name, file, error));
    return table_put(&folder->shards, key, *file) ? EBB_OK : fail_memory(error);
}

static ebb_status read_shards(struct folder *folder, json_t *weight_map, ebb_error *error)
{
    if (json_object_size(weight_map) == 0)
        return fail(error, EBB_INVALID, HUB_INDEX_NAME " has no weight_map of tensors and files");
    const char *name;
    json_t *shard;
    json_object_foreach (weight_map, name, shard) {
        if (json_string_length(shard) == 0)
            return fail(error, EBB_INVALID, HUB_INDEX_NAME " names no file for '%.200s'", name);
        uint32_t file;
        TRY(find_shard(folder, json_string_value(shard), &file, error));
        const struct pretrained_tensor *tensor = pretrained_find(folder->pretrained, name);
        if (!tensor || tensor->payload.file != file)
            return fail(error, EBB_INVALID,
                        HUB_INDEX_NAME
                        " puts '%.200s' in %.200s, which lacks it. Download both again",
                        name, json_string_value(shard));
    }
    return EBB_OK;
}

static ebb_status fail_no_weights(const struct folder *folder, ebb_error *error)
{
    if (has_file(folder, "pytorch_model.bin") || has_file(folder, "pytorch_model.bin.index.json"))
        return fail(error, EBB_INVALID,
                    "its weights are in pytorch_model.bin, a pickle that only Python can read. "
                    "Download " HUB_WEIGHTS_NAME
                    " from the model's page, where it may be in a pull "
                    "request, or load the model in Python and call save_pretrained()");
    return fail(error, EBB_INVALID,
                "it has neither " HUB_WEIGHTS_NAME " nor " HUB_INDEX_NAME
                ". Download the weights too, or "
                "name the .onnx or .gguf file that holds them");
}

static ebb_status read_weights(struct folder *folder, ebb_error *error)
{
    if (has_file(folder, HUB_WEIGHTS_NAME))
        return read_shard(folder, HUB_WEIGHTS_NAME, &(uint32_t){0}, error);
    if (!has_file(folder, HUB_INDEX_NAME))
        return fail_no_weights(folder, error);
    json_t *index;
    TRY(read_json(folder, HUB_INDEX_NAME, &index, error));
    ebb_status status = read_shards(folder, json_object_get(index, "weight_map"), error);
    json_decref(index);
    return status;
}

/* ---- The whole folder ---- */

static ebb_status fail_no_config(const struct folder *folder, ebb_error *error)
{
    if (has_file(folder, "adapter_config.json"))
        return fail(error, EBB_INVALID,
                    "it holds an adapter, and no model. Name the model that it was trained on");
    if (has_file(folder, "snapshots"))
        return fail(error, EBB_INVALID,
                    "it holds the cached revisions of a model. Name a folder under its snapshots/");
    return fail(error, EBB_INVALID,
                "it is a folder without " HUB_CONFIG_NAME
                ": name the .onnx or .gguf file in it, or "
                "download that file with the weights");
}

static ebb_status read_files(struct folder *folder, ebb_error *error)
{
    json_t **config = &folder->pretrained->config, *processor = NULL;
    if (!has_file(folder, HUB_CONFIG_NAME))
        return fail_no_config(folder, error);
    TRY(read_json(folder, HUB_CONFIG_NAME, config, error));
    TRY(pretrained_keep_config(folder->pretrained, folder->model, error));
    TRY(read_weights(folder, error));
    if (has_file(folder, HUB_PROCESSOR_NAME))
        TRY(read_json(folder, HUB_PROCESSOR_NAME, &processor, error));
    ebb_status status = hub_take_metadata(*config, processor, folder->model, error);
    json_decref(processor);
    return status;
}

ebb_status hub_folder_read(const char *path, struct model *model, struct pretrained *pretrained,
                           ebb_error *error)
{
    model->origin = ORIGIN_FOLDER;
    model->location = region_string(&model->region, path);
    if (!model->location)
        return fail_memory(error);
    struct folder folder = {path, open(path, O_PATH | O_DIRECTORY | O_CLOEXEC), model, pretrained};
    if (folder.descriptor < 0)
        return fail_errno(error, EBB_INVALID, errno, "cannot open the folder");
    ebb_status status = read_files(&folder, error);
    table_free(&folder.shards);
    close(folder.descriptor);
    return status;
}
