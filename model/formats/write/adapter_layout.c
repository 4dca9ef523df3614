#include "model/formats/write/adapter_layout.h"

#include "model/formats/write/writer.h"
#include "model/layers.h"
#include "model/readers.h"

#include <stdlib.h>

/* A module's name, which is the start of a longer one. */
struct module {
    const char *name;
    size_t length;
};

static struct module module_of(const struct adapter_entry *entry)
{
    return (struct module){entry->name, entry->module_length};
}

static bool holds(struct module module, const struct adapter_entry *entry)
{
    return strncmp(entry->name, module.name, module.length) == 0 &&
           entry->name[module.length] == '.';
}

static bool ends_with(struct module module, struct module end)
{
    return module.length >= end.length &&
           memcmp(module.name + module.length - end.length, end.name, end.length) == 0;
}

static bool has_leaf(const struct adapter_entry *entry, const char *leaf)
{
    return entry->module_length && strcmp(entry->name + entry->module_length + 1, leaf) == 0;
}

static const char *without_wrapper(const struct model *model, const char *name)
{
    size_t length = model->wrapper ? strlen(model->wrapper) : 0;
    return length && strncmp(name, model->wrapper, length) == 0 ? name + length : name;
}

static const char *last_part(const char *name, size_t length)
{
    const char *dot = memrchr(name, '.', length);
    return dot ? dot + 1 : name;
}

/* ---- Who reads a tensor ---- */

/* Compares the last parts, since the older exporter omits containers that are not called. */
static bool is_read_by_its_module(const struct adapter_entry *entry, const struct model_node *node)
{
    if (!node->module)
        return false;
    const char *ours = last_part(entry->name, entry->module_length);
    const char *theirs = last_part(node->module, strlen(node->module));
    size_t length = (size_t)(entry->name + entry->module_length - ours);
    return strlen(theirs) == length && memcmp(ours, theirs, length) == 0;
}

/* Whether the module around the entry's own has a tensor of that name. */
static bool has_cousin(const struct adapter_layout *layout, const struct adapter_entry *entry,
                       const char *name)
{
    size_t length = (size_t)(last_part(entry->name, entry->module_length) - entry->name);
    FOR_EACH (other, &layout->entries)
        if (strncmp(other->name, entry->name, length) == 0 &&
            strcmp(other->name + length, name) == 0)
            return true;
    return false;
}

/*
 * nn.MultiheadAttention never calls its out_proj. In evaluation, nn.TransformerEncoderLayer has a
 * fast path that calls none of its layers, and no export shows that.
 */
static bool is_bypassed(const struct adapter_layout *layout, const struct adapter_entry *entry)
{
    const char *last = last_part(entry->name, entry->module_length);
    if (strncmp(last, "out_proj.", strlen("out_proj.")) == 0)
        return has_cousin(layout, entry, "in_proj_weight") ||
               has_cousin(layout, entry, "q_proj_weight");
    return (strncmp(last, "linear1.", strlen("linear1.")) == 0 ||
            strncmp(last, "linear2.", strlen("linear2.")) == 0) &&
           has_cousin(layout, entry, "self_attn.in_proj_weight") &&
           !has_cousin(layout, entry, "multihead_attn.in_proj_weight");
}

static void find_called(const struct model *model, const struct readers *all,
                        struct adapter_layout *layout)
{
    bool names_modules = false;
    FOR_EACH (node, &model->nodes)
        names_modules |= (*node)->module != NULL;
    FOR_EACH (entry, &layout->entries) {
        const struct readers *readers = &all[entry->tensor->index];
        entry->is_called = entry->module_length && readers->first && !readers->is_shared &&
                           (!names_modules || is_read_by_its_module(entry, readers->first)) &&
                           !is_bypassed(layout, entry);
    }
}

static bool changes(const struct model *model, const struct readers *readers,
                    const struct model_tensor *tensor)
{
    if (tensor->is_from_adapter)
        return true;
    if (tensor->role == ROLE_STATISTIC)
        return !model->norms_frozen && readers->first &&
               (readers->is_shared || is_in_training_mode(model, readers->first));
    return model_tensor_is_trained(tensor) || tensor->lora_a;
}

/* ---- Names. PEFT skips a tensor whose name it does not find, without a word. ---- */

static ebb_status check_name(const struct model *model, const struct adapter_entry *entry,
                             ebb_error *error)
{
    const struct model_tensor *tensor = entry->tensor;
    if (!has_place_in_pytorch(model, tensor) || strpbrk(entry->name, "/:"))
        return fail(error, EBB_INVALID,
                    "PEFT could not load '%s': it was computed or renamed, so PyTorch has "
                    "no such weight. Save the merged model with --out, or export with "
                    "optimize=False",
                    model_torch_name(tensor));
    if (strstr(entry->name, "lora_"))
        return fail(error, EBB_INVALID,
                    "PEFT would take '%s' for a part of the adapter. Merge the model's own "
                    "adapter before exporting it",
                    entry->name);
    return EBB_OK;
}

/* The file has each name with the wrapper and without, so neither may be another module's. */
static ebb_status check_wrapper(const struct model *model, const struct adapter_layout *layout,
                                ebb_error *error)
{
    FOR_EACH (inner, &layout->entries) {
        const char *name = without_wrapper(model, inner->name);
        if (name == inner->name)
            continue;
        FOR_EACH (outer, &layout->entries)
            if ((inner->way != LEFT_OUT || outer->way != LEFT_OUT) &&
                strcmp(name, outer->name) == 0)
                return fail(error, EBB_INVALID,
                            "PEFT could mistake '%s' for '%s', since every name starts with '%s'. "
                            "Export the model without that wrapper, or save the merged model with "
                            "--out",
                            model_torch_name(inner->tensor), model_torch_name(outer->tensor),
                            model->wrapper);
    }
    return EBB_OK;
}

/* ---- modules_to_save ---- */

/* Whether the module is known to have a weight, perhaps a bias, and nothing else. */
static bool is_plain_layer(const struct adapter_layout *layout, struct module module)
{
    bool has_weight = false;
    FOR_EACH (entry, &layout->entries) {
        if (!holds(module, entry))
            continue;
        if (entry->module_length != module.length || !entry->is_called ||
            entry->tensor->role != ROLE_PARAMETER || entry->tensor->is_derived ||
            !(has_leaf(entry, "weight") || has_leaf(entry, "bias")))
            return false;
        has_weight |= has_leaf(entry, "weight");
    }
    return has_weight;
}

/* Whether each module on that path whose name ends as `end` does is a plain layer. */
static bool matches_only_layers(const struct adapter_layout *layout, struct module path,
                                struct module end)
{
    for (size_t length = end.length; length <= path.length; length++) {
        struct module module = {path.name, length};
        if ((length == path.length || path.name[length] == '.') && ends_with(module, end) &&
            !is_plain_layer(layout, module))
            return false;
    }
    return true;
}

/* PEFT takes any module whose name merely ends so: "pre_classifier" along with "classifier". */
static bool can_save_whole(const struct model *model, const struct adapter_layout *layout,
                           struct module module)
{
    FOR_EACH (entry, &layout->entries)
        if (!matches_only_layers(layout, module_of(entry), module) ||
            (entry->way == AS_LORA && holds(module, entry)))
            return false;
    const char *previous = NULL;
    FOR_EACH (node, &model->nodes) {
        if (!(*node)->module || (*node)->module == previous)
            continue;
        previous = (*node)->module;
        const char *name = without_wrapper(model, previous);
        if (!matches_only_layers(layout, (struct module){name, strlen(name)}, module))
            return false;
    }
    return true;
}

static void choose_whole_modules(const struct model *model, struct adapter_layout *layout)
{
    FOR_EACH (trained, &layout->entries) {
        if (trained->way != IN_PLACE || !trained->is_called ||
            !can_save_whole(model, layout, module_of(trained)))
            continue;
        FOR_EACH (entry, &layout->entries)
            if (ends_with(module_of(entry), module_of(trained)))
                entry->way = IN_ITS_MODULE;
    }
}

/* ---- target_modules ---- */

static ebb_status ensure_target(struct adapter_layout *layout, ebb_error *error)
{
    struct adapter_entry *idle = NULL;
    FOR_EACH (entry, &layout->entries) {
        if (entry->way == AS_LORA)
            return EBB_OK;
        if (!idle && entry->way == IN_PLACE && entry->tensor->lora_a && has_leaf(entry, "weight"))
            idle = entry;
    }
    if (!idle)
        return fail(error, EBB_INVALID,
                    "no adapter is on a linear module that PEFT could take as a target. Give other "
                    "--lora-targets, or save the merged model with --out");
    idle->way = IN_IDLE_TARGET;
    return EBB_OK;
}

static void mark_target(struct adapter_layout *layout, struct module target)
{
    FOR_EACH (entry, &layout->entries) {
        entry->is_in_target |= holds(target, entry) && entry->module_length == target.length;
        for (size_t end = target.length + 1; end <= entry->module_length; end++)
            layout->has_namesakes |= entry->name[end] == '.' &&
                                     entry->name[end - target.length - 1] == '.' &&
                                     ends_with((struct module){entry->name, end}, target);
    }
}

static ebb_status list_entries(const struct model *model, const struct readers *readers,
                               struct adapter_layout *layout, ebb_error *error)
{
    FOR_EACH (tensor, &model->stored) {
        const char *name = without_wrapper(model, model_torch_name(*tensor));
        size_t length = module_name_length(name);
        struct adapter_entry entry = {*tensor, name, length ? length - 1 : 0};
        if (changes(model, &readers[(*tensor)->index], *tensor))
            entry.way = IN_PLACE;
        if (!(*tensor)->is_adapter && !vector_push(&layout->entries, entry))
            return fail_memory(error);
    }
    find_called(model, readers, layout);
    return EBB_OK;
}

ebb_status adapter_lay_out(const struct model *model, struct adapter_layout *layout,
                           ebb_error *error)
{
    struct readers *readers = readers_find(model);
    ebb_status status = readers ? list_entries(model, readers, layout, error) : fail_memory(error);
    free(readers);
    TRY(status);
    FOR_EACH (entry, &layout->entries) {
        if (entry->way != LEFT_OUT)
            TRY(check_name(model, entry, error));
        if (entry->tensor->lora_a && entry->is_called && has_leaf(entry, "weight"))
            entry->way = AS_LORA;
    }
    choose_whole_modules(model, layout);
    TRY(ensure_target(layout, error));
    TRY(check_wrapper(model, layout, error));
    FOR_EACH (entry, &layout->entries)
        if (adapter_is_target(entry))
            mark_target(layout, module_of(entry));
    return EBB_OK;
}
