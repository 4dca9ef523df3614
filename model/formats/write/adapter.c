/* Plans the folder that PEFT loads: LoRA's matrices, and whatever else training changes. */
#include "model/decoding/marks.h"
#include "model/formats/adapter/renaming.h"
#include "model/formats/hub/names.h"
#include "model/formats/write/adapter_layout.h"
#include "model/formats/write/writer.h"

#include <ctype.h>
#include <jansson.h>
#include <math.h>
#include <string.h>

#define PEFT_PREFIX "base_model.model."
#define MAX_WRAPPERS 8

struct adapter {
    struct model_writer *writer;
    const char **other_names; /* by tensor: in another version of transformers; or NULL */
    const char **names;       /* by tensor, within the innermost model */
    /* What PEFT puts before them when it is given that model, and each wrapper around it. */
    const char *prefixes[MAX_WRAPPERS + 2];
    json_t *targets, *saved_modules, *metadata;
    struct adapter_layout layout;
    int64_t rank;
    bool fan_in_fan_out; /* PEFT corrects it for each layer of the other kind */
};

/* An ONNX file tells which version it was exported from, and a folder does not. */
static const char *other_name(struct adapter *adapter, const char *name)
{
    return name && adapter->writer->model->origin == ORIGIN_FOLDER
               ? name_in_other_version(&adapter->writer->region, name)
               : name;
}

/* Puts `middle` and `end` after the entry's module. These return false if memory ran out. */
static bool set_name(struct adapter *adapter, const struct model_tensor *tensor,
                     const struct adapter_entry *entry, const char *middle, const char *end)
{
    const char *name = region_format(&adapter->writer->region, "%.*s%s%s",
                                     (int)entry->module_length, entry->name, middle, end);
    const char *other = other_name(adapter, name);
    adapter->names[tensor->index] = name;
    adapter->other_names[tensor->index] = other == name ? NULL : other;
    return other != NULL;
}

static bool list_module(struct adapter *adapter, json_t *list, const struct adapter_entry *entry)
{
    const char *name =
        region_format(&adapter->writer->region, "%.*s", (int)entry->module_length, entry->name);
    const char *other = other_name(adapter, name);
    return other && json_array_append_new(list, json_string_nocheck(name)) == 0 &&
           (other == name || json_array_append_new(list, json_string_nocheck(other)) == 0);
}

static bool add_target(struct adapter *adapter, const struct adapter_entry *entry)
{
    const struct model_tensor *weight = entry->tensor;
    adapter->rank = weight->lora_a->shape.dims[0];
    adapter->fan_in_fan_out |= weight->out_axis == 1 && !weight->transposed;
    return set_name(adapter, weight->lora_a, entry, ".lora_A", ".weight") &&
           set_name(adapter, weight->lora_b, entry, ".lora_B", ".weight") &&
           list_module(adapter, adapter->targets, entry);
}

static bool add_entry(struct adapter *adapter, const struct adapter_entry *entry)
{
    const char *end = entry->name + entry->module_length;
    if (adapter_is_target(entry) && !add_target(adapter, entry))
        return false;
    if (entry->way == IN_ITS_MODULE && strcmp(end, ".weight") == 0 &&
        !list_module(adapter, adapter->saved_modules, entry))
        return false;
    return entry->way == LEFT_OUT || entry->way == AS_LORA ||
           set_name(adapter, entry->tensor, entry, entry->is_in_target ? ".base_layer" : "", end);
}

/*
 * The file does not tell whether PEFT will be given the inner model or a wrapper, so names are
 * saved under every prefix. PEFT ignores those that it does not know.
 */
static bool list_prefixes(struct adapter *adapter)
{
    const char *wrapper = adapter->writer->model->wrapper ? adapter->writer->model->wrapper : "";
    for (int i = 0; i <= MAX_WRAPPERS; i++) {
        adapter->prefixes[i] = region_format(&adapter->writer->region, PEFT_PREFIX "%s", wrapper);
        if (!adapter->prefixes[i] || !*wrapper)
            return adapter->prefixes[i] != NULL;
        wrapper = i + 1 < MAX_WRAPPERS ? strchr(wrapper, '.') + 1 : "";
    }
    return true;
}

/* Writes up to twice its length, and returns the end. */
static char *put_escaped(char *next, const char *text)
{
    for (; *text; *next++ = *text++)
        if (ispunct((unsigned char)*text) && *text != '_')
            *next++ = '\\';
    return next;
}

/*
 * PEFT matches a name in a list against the end of longer names too, so the targets become a
 * regular expression, which matches whole names.
 */
static bool make_targets_exact(struct adapter *adapter)
{
    size_t index, bytes = 0;
    const json_t *target;
    for (const char **prefix = adapter->prefixes; *prefix; prefix++)
        json_array_foreach (adapter->targets, index, target)
            bytes += 2 * (strlen(*prefix) + json_string_length(target)) + 1;
    char *pattern = region_alloc(&adapter->writer->region, bytes + 1, 1), *next = pattern;
    if (!pattern)
        return false;
    for (const char **prefix = adapter->prefixes; *prefix; prefix++) {
        json_array_foreach (adapter->targets, index, target) {
            if (next > pattern)
                *next++ = '|';
            next = put_escaped(next, *prefix + strlen(PEFT_PREFIX));
            next = put_escaped(next, json_string_value(target));
        }
    }
    json_decref(adapter->targets);
    adapter->targets = json_string_nocheck(pattern);
    return adapter->targets != NULL;
}

/* NULL for any but a language model: PEFT gives its other tasks heads of their own to save. */
static const char *task_of(const struct model *model)
{
    FOR_EACH (tensor, &model->stored)
        if ((*tensor)->is_new_head)
            return NULL;
    return model->decoder && model->decoder->hidden ? "CAUSAL_LM" : NULL;
}

static ebb_status plan_config(const struct adapter *adapter, const char *folder, ebb_error *error)
{
    struct model_writer *writer = adapter->writer;
    double alpha = (double)writer->model->lora_scale * (double)adapter->rank;
    json_t *saved = json_array_size(adapter->saved_modules) ? adapter->saved_modules : json_null();
    bool is_whole = alpha < 1e9 && fabs(alpha - round(alpha)) < 1e-6 * alpha;
    /* With it, PEFT's AutoPeftModel classes and the hub find the base model by themselves. */
    const struct model *model = writer->model;
    const struct hub_name base =
        hub_name_of_snapshot(model->origin == ORIGIN_FOLDER ? model->location : "");
    json_t *config =
        json_pack("{s:s, s:s?, s:s?, s:I, s:o, s:f, s:s, s:b, s:b, s:O, s:O}", "peft_type", "LORA",
                  "task_type", task_of(model), "base_model_name_or_path",
                  *base.text ? base.text : NULL, "r", (json_int_t)adapter->rank, "lora_alpha",
                  is_whole ? json_integer(llround(alpha)) : json_real(alpha), "lora_dropout", 0.0,
                  "bias", "none", "fan_in_fan_out", adapter->fan_in_fan_out, "inference_mode", true,
                  "target_modules", adapter->targets, "modules_to_save", saved);
    const char *path = region_format(&writer->region, "%s/adapter_config.json", folder);
    return writer_plan_json(writer, MAIN_FILE, path, config, error);
}

static ebb_status plan_files(struct adapter *adapter, const char *folder, ebb_error *error)
{
    struct model_writer *writer = adapter->writer;
    const char *path = region_format(&writer->region, "%s/adapter_model.safetensors", folder);
    if (!path || !adapter->names || !adapter->other_names || !adapter->targets ||
        !adapter->saved_modules || !adapter->metadata)
        return fail_memory(error);
    TRY(adapter_lay_out(writer->model, &adapter->layout, error));
    FOR_EACH (entry, &adapter->layout.entries)
        if (!add_entry(adapter, entry))
            return fail_memory(error);
    if (!list_prefixes(adapter) || (adapter->layout.has_namesakes && !make_targets_exact(adapter)))
        return fail_memory(error);
    const struct saved_names names = {adapter->prefixes, adapter->names, adapter->other_names};
    TRY(safetensors_plan(writer, SIDE_FILE, path, &names, adapter->metadata, error));
    FOR_EACH (entry, &adapter->layout.entries)
        if (entry->way == IN_IDLE_TARGET) /* what nobody writes stays zero */
            writer->destinations[entry->tensor->lora_b->index].is_wanted = false;
    return plan_config(adapter, folder, error);
}

ebb_status adapter_plan(struct model_writer *writer, const char *folder, ebb_error *error)
{
    size_t count = writer->model->tensors.count;
    struct adapter adapter = {writer,
                              region_alloc(&writer->region, count, sizeof *adapter.other_names),
                              region_alloc(&writer->region, count, sizeof *adapter.names),
                              .targets = json_array(),
                              .saved_modules = json_array(),
                              .metadata = json_object()};
    ebb_status status = plan_files(&adapter, folder, error);
    json_decref(adapter.targets);
    json_decref(adapter.saved_modules);
    json_decref(adapter.metadata);
    vector_free(&adapter.layout.entries);
    return status;
}
