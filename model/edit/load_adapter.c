/*
 * Giving a model a saved adapter. It gets adapters as --lora adds them, and their first values then
 * come from the file, as do those of the other tensors that the file holds.
 */
#include "base/sizes.h"
#include "model/edit/lora.h"
#include "model/formats/adapter/adapter.h"
#include "model/formats/adapter/renaming.h"
#include "model/formats/gguf/gguf.h"
#include "model/formats/hub/resolve.h"
#include "model/handle.h"
#include "model/layers.h"
#include "model/payload.h"
#include "model/readers.h"

#include <math.h>

#define PEFT_PREFIX "base_model.model."
#define AMBIGUOUS UINT64_MAX

enum part { PART_WHOLE, PART_A, PART_B };

/* A tensor of the file, and the model's that it belongs to. */
struct binding {
    const struct pretrained_tensor *saved;
    const char *name; /* of that tensor of the model, as the file knows it */
    enum part part;
    struct model_tensor *tensor;
};

struct loading {
    ebb_model *handle;
    struct model *model;
    struct adapter_file file;
    struct weight_layout layout; /* the model's */
    struct region scratch;
    struct table whole_names, name_ends; /* to the indices of the model's tensors */
    VECTOR(struct binding) bindings;
    bool has_class_names; /* the file has brought some */
    bool *is_shared;      /* by tensor, once the head is settled */
};

/* ---- Names ---- */

static bool index_name(struct loading *loading, const char *name, uint32_t index)
{
    bool is_put = table_put(&loading->whole_names, fingerprint_text(name, 0), index);
    for (const char *end = name; is_put && (end = strchr(end, '.')) && strchr(++end, '.');) {
        uint64_t key = fingerprint_text(end, 0), other = index;
        table_get(&loading->name_ends, key, &other);
        is_put = table_put(&loading->name_ends, key, other == index ? index : AMBIGUOUS);
    }
    return is_put;
}

static bool is_same_but_for_wrapper(const char *name, const char *other)
{
    return model_name_ends_with(name, other) || model_name_ends_with(other, name);
}

/* The model may have been exported, or the adapter trained, inside a module that only wraps it. */
static struct model_tensor *find_tensor(const struct loading *loading, const char *name)
{
    uint64_t index = AMBIGUOUS;
    if (!table_get(&loading->whole_names, fingerprint_text(name, 0), &index))
        table_get(&loading->name_ends, fingerprint_text(name, 0), &index);
    for (const char *end = name; index == AMBIGUOUS && (end = strchr(end, '.'));)
        table_get(&loading->whole_names, fingerprint_text(++end, 0), &index);
    return index == AMBIGUOUS ? NULL : loading->model->tensors.items[index];
}

static ebb_status find_tensors(struct loading *loading, ebb_error *error)
{
    table_free(&loading->whole_names);
    table_free(&loading->name_ends);
    FOR_EACH (tensor, &loading->model->stored)
        if (dtype_is_float((*tensor)->dtype) &&
            !index_name(loading, model_torch_name(*tensor), (*tensor)->index))
            return fail_memory(error);
    FOR_EACH (binding, &loading->bindings) {
        if ((binding->tensor = find_tensor(loading, binding->name)))
            continue;
        const char *other = name_in_other_version(&loading->scratch, binding->name);
        if (!other)
            return fail_memory(error);
        if ((binding->tensor = find_tensor(loading, other)))
            binding->name = other;
    }
    return EBB_OK;
}

static ebb_status list_binding(struct loading *loading, const struct pretrained_tensor *saved,
                               ebb_error *error)
{
    const char *name = saved->name;
    name += strncmp(name, PEFT_PREFIX, strlen(PEFT_PREFIX)) == 0 ? strlen(PEFT_PREFIX) : 0;
    enum part part = model_name_ends_with(name, LORA_A_SUFFIX)   ? PART_A
                     : model_name_ends_with(name, LORA_B_SUFFIX) ? PART_B
                                                                 : PART_WHOLE;
    if (part == PART_WHOLE && strstr(name, "lora_"))
        return fail(error, EBB_INVALID,
                    "'%s' is not supported: only the matrices A and B of linear layers are", name);
    if (model_name_ends_with(name, ".num_batches_tracked"))
        return EBB_OK;
    if (!dtype_is_float(saved->dtype))
        return fail(error, EBB_INVALID, "'%s' is %s, not floats", name, dtype_name(saved->dtype));
    const char *inner = strstr(name, ".base_layer.");
    if (part != PART_WHOLE)
        name = region_format(&loading->scratch, "%.*s.weight",
                             (int)(strlen(name) - strlen(LORA_A_SUFFIX)), name);
    else if (inner)
        name = region_format(&loading->scratch, "%.*s%s", (int)(inner - name), name,
                             inner + strlen(".base_layer"));
    return name && vector_push(&loading->bindings, (struct binding){saved, name, part})
               ? EBB_OK
               : fail_memory(error);
}

/* ---- The head ---- */

/* The file's head may have other classes than the model's, or undo its tie to the embedding. */
static ebb_status fit_head(struct loading *loading, ebb_error *error)
{
    struct head head;
    if (!find_head(loading->model, &head))
        return EBB_OK;
    const struct model_tensor *weight = head.layer.weight;
    const char *module = head.layer.node->module;
    const char *own_name = region_format(&loading->scratch, "%s.weight", module ? module : "");
    if (!own_name)
        return fail_memory(error);
    FOR_EACH (binding, &loading->bindings) {
        const struct shape *shape = &binding->saved->shape;
        if (binding->part != PART_WHOLE || shape->rank < 2)
            continue;
        bool is_resized =
            binding->tensor == weight &&
            (loading->model->lacks_head || shape_elements(shape) != shape_elements(&weight->shape));
        if (is_resized ||
            (!binding->tensor && module && is_same_but_for_wrapper(own_name, binding->name))) {
            /* A new head forgets the names of the classes, which the adapter has just brought. */
            const char *classes = model_metadata(loading->model, EBB_CLASSES_KEY);
            TRY(ebb_model_new_head(loading->handle, shape->dims[0], error));
            if (loading->has_class_names)
                TRY(ebb_model_set_metadata(loading->handle, EBB_CLASSES_KEY, classes, error));
            return find_tensors(loading, error);
        }
    }
    return EBB_OK;
}

/* ---- Values ---- */

/* Such a tensor is small, or rare, so it is simply held. */
static ebb_status load_rearranged(struct loading *loading, const struct rearrangement *how,
                                  struct model_tensor *tensor, ebb_error *error)
{
    uint64_t count = (uint64_t)shape_elements(&tensor->shape);
    uint64_t rows = tensor->shape.rank ? (uint64_t)tensor->shape.dims[0] : 1;
    uint64_t columns = (uint64_t)shape_product(&tensor->shape, 1, tensor->shape.rank);
    float *values = region_alloc(&loading->model->region, count, sizeof *values);
    struct region scratch = {0};
    float *saved = values ? region_alloc(&scratch, count, sizeof *saved) : NULL;
    ebb_status status =
        saved ? payload_read(loading->model, tensor, 0, 0, count, DTYPE_F32, saved, error)
              : fail_memory(error);
    for (uint64_t row = 0; row < rows && status == EBB_OK; row++)
        for (uint64_t column = 0; column < columns; column++)
            values[rearranged_row(how, row) * columns + column] =
                saved[tensor->transposed ? column * rows + row : row * columns + column] +
                how->addend;
    region_free(&scratch);
    TRY(status);
    tensor->dtype = DTYPE_F32;
    tensor->payload = (struct payload){PAYLOAD_MEMORY, values};
    return EBB_OK;
}

static ebb_status take_values(struct loading *loading, const struct pretrained_tensor *saved,
                              struct model_tensor *tensor, ebb_error *error)
{
    struct shape wanted = tensor->shape;
    if (tensor->transposed)
        wanted = SHAPE(wanted.dims[1], wanted.dims[0]);
    if (tensor->flattened)
        wanted = SHAPE(shape_elements(&wanted));
    if (!shape_equal(&saved->shape, &wanted))
        return fail(
            error, EBB_INVALID,
            "'%s' is %s, where %s needs %s: the adapter is for another model, or mixes ranks",
            saved->name, format_shape(&saved->shape).text, loading->model->source,
            format_shape(&wanted).text);
    tensor->dtype = saved->dtype;
    tensor->payload = saved->payload;
    struct rearrangement how = {0};
    if (loading->layout.is_gguf != loading->file.layout.is_gguf)
        how = rearrangement_of(&loading->layout, model_torch_name(tensor), loading->layout.is_gguf);
    if (how.head_rows < 0)
        return fail(error, EBB_INVALID,
                    "neither it nor %s tells the size of a head, by which GGUF orders the rows of "
                    "'%s'. Use the model's folder or GGUF file",
                    loading->model->source, saved->name);
    TRY(rearrangement_check(&how, tensor, error));
    return rearrangement_is_none(&how) && !tensor->transposed
               ? EBB_OK
               : load_rearranged(loading, &how, tensor, error);
}

static ebb_status bind_whole(struct loading *loading, const struct binding *binding,
                             ebb_error *error)
{
    struct model_tensor *tensor = binding->tensor;
    if (loading->is_shared[tensor->index] && peft_copies_module_of(&loading->file, binding->name))
        return fail(error, EBB_INVALID,
                    "its modules_to_save give '%s' a copy of its own, and %s ties that weight to "
                    "another layer, which is not supported",
                    binding->name, loading->model->source);
    if (tensor->role == ROLE_CONSTANT)
        tensor->role = ROLE_PARAMETER;
    tensor->frozen = tensor->lora_a != NULL;
    tensor->is_from_adapter = true;
    tensor->is_held_back = false;
    tensor->reason = "saved with the adapter";
    return take_values(loading, binding->saved, tensor, error);
}

/* An adapter of a wrapped model has each tensor under several names. */
static ebb_status bind_all(struct loading *loading, ebb_error *error)
{
    struct model *model = loading->model;
    const char **bound_names =
        region_alloc(&loading->scratch, model->tensors.count, sizeof *bound_names);
    if (!bound_names)
        return fail_memory(error);
    FOR_EACH (binding, &loading->bindings) {
        struct model_tensor *tensor = binding->part == PART_A   ? binding->tensor->lora_a
                                      : binding->part == PART_B ? binding->tensor->lora_b
                                                                : binding->tensor;
        if (bound_names[tensor->index] &&
            !is_same_but_for_wrapper(bound_names[tensor->index], binding->name))
            return fail(error, EBB_INVALID, "it has two tensors for '%s'",
                        model_torch_name(tensor));
        if (!bound_names[tensor->index])
            TRY(binding->part == PART_WHOLE ? bind_whole(loading, binding, error)
                                            : take_values(loading, binding->saved, tensor, error));
        bound_names[tensor->index] = binding->name;
    }
    FOR_EACH (tensor, &model->stored)
        if ((*tensor)->is_adapter && !bound_names[(*tensor)->index])
            return fail(error, EBB_INVALID, "it lacks '%s'", (*tensor)->name);
    return EBB_OK;
}

/* ---- The whole ---- */

static ebb_status add_adapters(struct loading *loading, ebb_error *error)
{
    struct model *model = loading->model;
    bool *is_target = region_alloc(&loading->scratch, model->tensors.count, sizeof *is_target);
    loading->is_shared = region_alloc(&loading->scratch, model->tensors.count, sizeof(bool));
    struct readers *readers = is_target && loading->is_shared ? readers_find(model) : NULL;
    if (!readers)
        return fail_memory(error);
    for (size_t i = 0; i < model->tensors.count; i++)
        loading->is_shared[i] = readers[i].is_shared;
    free(readers);

    int64_t rank = loading->file.rank;
    bool has_targets = false;
    FOR_EACH (binding, &loading->bindings) {
        if (!binding->tensor)
            return fail(error, EBB_INVALID,
                        "%s has no weight '%s' of its own, so the adapter is for another model",
                        model->source, binding->name);
        is_target[binding->tensor->index] |= binding->part != PART_WHOLE;
        has_targets |= binding->part != PART_WHOLE;
        if (!rank && binding->part == PART_B && binding->saved->shape.rank == 2)
            rank = binding->saved->shape.dims[1];
    }
    if (!has_targets)
        return fail(error, EBB_INVALID, "it holds no LoRA matrices");
    double alpha = loading->file.alpha ? loading->file.alpha : (double)rank;
    if (loading->file.is_rank_stabilized)
        alpha *= sqrt((double)rank);
    return model_add_lora_to(model, rank, alpha, is_target, error);
}

/* A model without a configuration, as from ONNX, takes the adapter's word for its family. */
static ebb_status settle_layout(struct loading *loading, ebb_error *error)
{
    struct weight_layout *own = &loading->layout;
    const struct weight_layout *theirs = &loading->file.layout;
    TRY(weight_layout_of(loading->model, own, error));
    if (!theirs->family || own->family == theirs->family)
        return EBB_OK;
    if (own->family || loading->model->config_text)
        return fail(error, EBB_INVALID, "it is for the architecture '%s', and %s is of another",
                    theirs->family->architecture, loading->model->source);
    own->family = theirs->family;
    own->head_size = theirs->head_size > 0 ? theirs->head_size : -1;
    return EBB_OK;
}

static ebb_status apply(struct loading *loading, ebb_error *error)
{
    TRY(settle_layout(loading, error));
    FOR_EACH (saved, &loading->file.contents.tensors)
        TRY(list_binding(loading, *saved, error));
    TRY(find_tensors(loading, error));
    TRY(fit_head(loading, error));
    TRY(add_adapters(loading, error));
    return bind_all(loading, error);
}

ebb_status ebb_model_load_adapter(ebb_model *handle, const char *path, ebb_error *error)
{
    if (!handle || !path)
        return fail_null(error);
    struct model *model = &handle->model;
    if (model->lora_scale != 0)
        return fail(error, EBB_INVALID, "%s has LoRA adapters already", model->source);
    char *cached = NULL;
    if (is_hub_name(path)) {
        TRY(hub_resolve(path, &(struct hub_request){HUB_ADAPTER}, &cached, error));
        path = cached;
    }
    struct loading loading = {handle, model};
    const char *classes = model_metadata(model, EBB_CLASSES_KEY);
    ebb_status status = (gguf_is_meant(path) ? gguf_adapter_read : peft_adapter_read)(
        path, model, &loading.file, error);
    loading.has_class_names = model_metadata(model, EBB_CLASSES_KEY) != classes;
    if (status == EBB_OK && (status = apply(&loading, error)) != EBB_OK)
        error_prefix(error, "the adapter %s", path);
    pretrained_free(&loading.file.contents);
    region_free(&loading.scratch);
    table_free(&loading.whole_names);
    table_free(&loading.name_ends);
    vector_free(&loading.bindings);
    free(cached);
    return status;
}
