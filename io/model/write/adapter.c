/* Plans the folder that PEFT loads: LoRA's matrices, and any other module that was trained. */
#include "base/random.h"
#include "io/model/write/json.h"
#include "io/model/write/writer.h"

#include <math.h>
#include <string.h>

struct adapter {
    struct model_writer *writer;
    const char **names; /* in the file, by tensor */
    json_t *targets, *saved_modules;
    struct table is_trained, is_listed; /* by module_key() */
    int64_t rank;
    bool fan_in_fan_out;
};

/* Its name within the model that PEFT sees. */
static const char *inner_name(const struct model *model, const struct model_tensor *tensor)
{
    const char *name = model_torch_name(tensor), *wrapper = model->wrapper ? model->wrapper : "";
    return strncmp(name, wrapper, strlen(wrapper)) == 0 ? name + strlen(wrapper) : name;
}

/* 0 for a name with no module in it. */
static size_t module_length(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? (size_t)(dot - name) : 0;
}

static ebb_status fail_unnamed(const struct model_tensor *tensor, ebb_error *error)
{
    return fail(error, EBB_INVALID,
                "PEFT needs the module that holds '%s', and the export names none. Save the merged "
                "model, or export with optimize=False",
                model_torch_name(tensor));
}

static bool set_name(struct adapter *adapter, const struct model_tensor *tensor, const char *name,
                     size_t length, const char *suffix)
{
    adapter->names[tensor->index] = region_format(
        &adapter->writer->region, "base_model.model.%.*s%s", (int)length, name, suffix);
    return adapter->names[tensor->index] != NULL;
}

static ebb_status add_target(struct adapter *adapter, const struct model_tensor *weight,
                             ebb_error *error)
{
    const char *name = inner_name(adapter->writer->model, weight);
    size_t length = module_length(name);
    if (!model_name_ends_with(name, ".weight"))
        return fail_unnamed(weight, error);
    adapter->rank = weight->lora_a->shape.dims[0];
    adapter->fan_in_fan_out |= weight->out_axis == 1 && !weight->transposed;
    bool added = set_name(adapter, weight->lora_a, name, length, ".lora_A.weight") &&
                 set_name(adapter, weight->lora_b, name, length, ".lora_B.weight") &&
                 json_array_append_new(adapter->targets, json_stringn_nocheck(name, length)) == 0;
    return added ? EBB_OK : fail_memory(error);
}

/* Hashed from its end, so that the key of each suffix is met on the way to the whole name's. */
static uint64_t module_key(const char *name, size_t length)
{
    uint64_t key = 0;
    while (length > 0)
        key = random_bits(key, (unsigned char)name[--length]);
    return key;
}

static ebb_status note_trained(struct adapter *adapter, const struct model_tensor *trained,
                               ebb_error *error)
{
    const char *name = inner_name(adapter->writer->model, trained);
    size_t length = module_length(name);
    if (length == 0)
        return fail_unnamed(trained, error);
    return table_put(&adapter->is_trained, module_key(name, length), 0) ? EBB_OK
                                                                        : fail_memory(error);
}

/*
 * The length of the outermost module around a tensor that PEFT will load whole, or 0. It takes any
 * whose name merely ends as a trained one's does: "pre_classifier" along with "classifier".
 */
static size_t saved_module_length(const struct adapter *adapter, const char *name)
{
    for (const char *dot = name; (dot = strchr(dot, '.')); dot++) {
        uint64_t key = 0;
        for (const char *start = dot; start > name;) {
            key = random_bits(key, (unsigned char)*--start);
            if (table_get(&adapter->is_trained, key, NULL))
                return (size_t)(dot - name);
        }
    }
    return 0;
}

/* A weight with an adapter is saved merged. */
static ebb_status add_saved(struct adapter *adapter, const struct model_tensor *tensor,
                            size_t length, ebb_error *error)
{
    const char *name = inner_name(adapter->writer->model, tensor);
    if (tensor->role == ROLE_STATISTIC)
        return fail(error, EBB_INVALID,
                    "PEFT would load '%.*s' whole, and ONNX lacks the count of batches of its "
                    "BatchNorm. Freeze that module, or save the merged model",
                    (int)length, name);
    uint64_t key = module_key(name, length);
    bool added =
        table_get(&adapter->is_listed, key, NULL) ||
        (table_put(&adapter->is_listed, key, 0) &&
         json_array_append_new(adapter->saved_modules, json_stringn_nocheck(name, length)) == 0);
    return added && set_name(adapter, tensor, name, strlen(name), "") ? EBB_OK : fail_memory(error);
}

static ebb_status choose_tensors(struct adapter *adapter, ebb_error *error)
{
    const struct model *model = adapter->writer->model;
    FOR_EACH (tensor, &model->stored)
        if (model_tensor_is_trained(*tensor) && !(*tensor)->is_adapter)
            TRY(note_trained(adapter, *tensor, error));
    FOR_EACH (tensor, &model->stored) {
        if ((*tensor)->role == ROLE_CONSTANT || (*tensor)->is_adapter)
            continue;
        size_t length = saved_module_length(adapter, inner_name(model, *tensor));
        if (length)
            TRY(add_saved(adapter, *tensor, length, error));
        else if ((*tensor)->lora_a)
            TRY(add_target(adapter, *tensor, error));
    }
    if (json_array_size(adapter->targets) == 0)
        return fail(error, EBB_INVALID,
                    "every adapter is in a module that is trained too, which PEFT cannot hold. "
                    "Freeze those modules, or save the merged model");
    return EBB_OK;
}

static ebb_status plan_config(const struct adapter *adapter, const char *folder, ebb_error *error)
{
    struct model_writer *writer = adapter->writer;
    double alpha = (double)writer->model->lora_scale * (double)adapter->rank;
    json_t *saved = json_array_size(adapter->saved_modules) ? adapter->saved_modules : json_null();
    bool is_whole = alpha < 1e9 && fabs(alpha - round(alpha)) < 1e-6 * alpha;
    json_t *config = json_pack(
        "{s:s, s:n, s:n, s:I, s:o, s:f, s:s, s:b, s:b, s:O, s:O}", "peft_type", "LORA", "task_type",
        "base_model_name_or_path", "r", (json_int_t)adapter->rank, "lora_alpha",
        is_whole ? json_integer(llround(alpha)) : json_real(alpha), "lora_dropout", 0.0, "bias",
        "none", "fan_in_fan_out", adapter->fan_in_fan_out, "inference_mode", true, "target_modules",
        adapter->targets, "modules_to_save", saved);
    struct planned_file *file = &writer->files[MAIN_FILE];
    char *text = dump_json(&writer->region, config, JSON_INDENT(2), 0, &file->header_bytes);
    file->path = region_format(&writer->region, "%s/adapter_config.json", folder);
    if (!text || !file->path)
        return fail_memory(error);
    text[file->header_bytes++] = '\n';
    file->header = text;
    file->bytes = file->header_bytes;
    return EBB_OK;
}

static ebb_status plan_files(struct adapter *adapter, const char *folder, ebb_error *error)
{
    struct model_writer *writer = adapter->writer;
    const char *path = region_format(&writer->region, "%s/adapter_model.safetensors", folder);
    if (!path || !adapter->names || !adapter->targets || !adapter->saved_modules)
        return fail_memory(error);
    if (writer->model->lora_scale == 0)
        return fail(error, EBB_INVALID, "%s has no LoRA adapters to save in %s",
                    writer->model->source, folder);
    TRY(choose_tensors(adapter, error));
    TRY(safetensors_plan(writer, SIDE_FILE, path, adapter->names, error));
    return plan_config(adapter, folder, error);
}

ebb_status adapter_plan(struct model_writer *writer, const char *folder, ebb_error *error)
{
    struct adapter adapter = {
        writer, region_alloc(&writer->region, writer->model->tensors.count, sizeof *adapter.names),
        json_array(), json_array()};
    ebb_status status = plan_files(&adapter, folder, error);
    json_decref(adapter.targets);
    json_decref(adapter.saved_modules);
    table_free(&adapter.is_trained);
    table_free(&adapter.is_listed);
    return status;
}
