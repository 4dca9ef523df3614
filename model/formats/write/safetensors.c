/* Plans a safetensors file: a length, a JSON header, and the tensors with no gap between them. */
#include "base/sizes.h"
#include "model/formats/write/json.h"
#include "model/formats/write/widen.h"
#include "model/layers.h"
#include "model/metadata.h"

#include <errno.h>
#include <string.h>

static const char *type_name(enum dtype dtype)
{
    static const char *const names[] = {
        [DTYPE_F32] = "F32", [DTYPE_F16] = "F16", [DTYPE_F64] = "F64", [DTYPE_BF16] = "BF16"};
    return names[dtype];
}

static json_t *torch_shape(const struct model_tensor *tensor)
{
    struct shape shape = tensor->shape;
    if (tensor->transposed)
        shape = SHAPE(shape.dims[1], shape.dims[0]);
    if (tensor->flattened)
        shape = SHAPE(shape_elements(&shape));
    json_t *dims = json_array();
    for (int axis = 0; axis < shape.rank; axis++) {
        if (json_array_append_new(dims, json_integer(shape.dims[axis])) != 0) {
            json_decref(dims);
            return NULL;
        }
    }
    return dims;
}

static ebb_status add_entry(const struct model_writer *writer, json_t *header, const char *name,
                            const struct model_tensor *tensor, uint64_t offset, ebb_error *error)
{
    if (json_object_get(header, name))
        return fail(error, EBB_INVALID, "two tensors would be named '%s': save as .onnx", name);
    json_t *entry =
        json_pack("{s:s, s:o, s:[I,I]}", "dtype", type_name(widened_dtype(writer, tensor)), "shape",
                  torch_shape(tensor), "data_offsets", (json_int_t)offset,
                  (json_int_t)offset + (json_int_t)saved_bytes(writer, tensor));
    if (!entry)
        return fail_memory(error);
    if (json_object_set_new(header, name, entry) != 0)
        return fail(error, EBB_INVALID, "the name '%s' is not UTF-8: save as .onnx", name);
    return EBB_OK;
}

static ebb_status list_tensor(struct model_writer *writer, int file,
                              const struct saved_names *names, const struct model_tensor *tensor,
                              json_t *header, ebb_error *error)
{
    uint64_t *bytes = &writer->files[file].bytes;
    struct destination *destination = &writer->destinations[tensor->index];
    *destination = (struct destination){true, (uint8_t)file, *bytes};
    const char *const ends[] = {names->names[tensor->index],
                                names->others ? names->others[tensor->index] : NULL, NULL};
    uint8_t copies = 0;
    for (const char *const *end = ends; *end; end++) {
        for (const char *const *prefix = names->prefixes; *prefix; prefix++) {
            const char *name = region_format(&writer->region, "%s%s", *prefix, *end);
            if (!name)
                return fail_memory(error);
            TRY(add_entry(writer, header, name, tensor, *bytes, error));
            destination->copies = copies++;
            *bytes += saved_bytes(writer, tensor);
        }
    }
    return EBB_OK;
}

/* The widest types come first, so that every tensor is aligned. Offsets count from the first. */
static ebb_status list_tensors(struct model_writer *writer, int file,
                               const struct saved_names *names, json_t *header, ebb_error *error)
{
    for (size_t width = 8; width >= 2; width /= 2)
        FOR_EACH (tensor, &writer->model->stored)
            if (names->names[(*tensor)->index] && model_writer_bytes(writer, *tensor, 1) == width)
                TRY(list_tensor(writer, file, names, *tensor, header, error));
    return EBB_OK;
}

/* A matrix that PyTorch holds transposed arrives past the end of the file, and moves at the end. */
static void place_after_header(struct model_writer *writer, struct planned_file *planned)
{
    planned->bytes += planned->header_bytes;
    FOR_EACH (tensor, &writer->model->stored) {
        struct destination *destination = &writer->destinations[(*tensor)->index];
        destination->offset += planned->header_bytes;
        if (destination->is_wanted && (*tensor)->transposed) {
            destination->final_offset = destination->offset;
            destination->offset = planned->bytes + planned->spare_bytes;
            planned->spare_bytes += saved_bytes(writer, *tensor);
        }
    }
}

static ebb_status list_metadata(const struct model *model, json_t *metadata, json_t *entries,
                                ebb_error *error)
{
    if (json_object_update(entries, metadata) != 0)
        return fail_memory(error);
    FOR_EACH (entry, &model->metadata)
        if (is_own_metadata_key(entry->key) &&
            json_object_set_new(entries, entry->key, json_string(entry->value)) != 0)
            return errno == ENOMEM
                       ? fail_memory(error)
                       : fail(error, EBB_INVALID, "the metadata '%s' is not UTF-8", entry->key);
    return EBB_OK;
}

ebb_status safetensors_plan(struct model_writer *writer, int file, const char *path,
                            const struct saved_names *names, json_t *metadata, ebb_error *error)
{
    json_t *header = json_pack("{s:{s:s}}", "__metadata__", "format", "pt");
    ebb_status status =
        header ? list_tensors(writer, file, names, header, error) : fail_memory(error);
    if (status == EBB_OK && metadata)
        status =
            list_metadata(writer->model, metadata, json_object_get(header, "__metadata__"), error);
    size_t length;
    char *bytes = dump_json(&writer->region, header, JSON_COMPACT, sizeof(uint64_t), &length);
    TRY(status);
    if (!bytes)
        return fail_memory(error);
    uint64_t padded = round_up(length, sizeof padded);
    memcpy(bytes, &padded, sizeof padded);
    memset(bytes + sizeof padded + length, ' ', padded - length);
    struct planned_file *planned = &writer->files[file];
    planned->path = path;
    planned->header = bytes;
    planned->header_bytes = sizeof padded + padded;
    place_after_header(writer, planned);
    return writer_choose_layout(writer, false, error);
}

/*
 * A name that was recovered from a node is "weight" or "bias" in the node's module. That holds for
 * a layer, but a module with children has names of its own, as ConvNeXt's block has "gamma".
 */
bool has_place_in_pytorch(const struct model *model, const struct model_tensor *tensor)
{
    const char *name = tensor->recovered_name;
    if (tensor->is_derived)
        return false;
    if (!name || !(model_name_ends_with(name, ".weight") || model_name_ends_with(name, ".bias")))
        return true;
    size_t length = module_name_length(name);
    FOR_EACH (other, &model->stored) {
        const char *other_name = model_torch_name(*other);
        if ((*other)->role != ROLE_CONSTANT && !(*other)->is_adapter &&
            strncmp(other_name, name, length) == 0 && strchr(other_name + length, '.'))
            return false;
    }
    return true;
}

ebb_status weights_plan(struct model_writer *writer, int file, const char *path, json_t *metadata,
                        ebb_error *error)
{
    const struct model *model = writer->model;
    const char **names = region_alloc(&writer->region, model->tensors.count, sizeof *names);
    if (!names)
        return fail_memory(error);
    FOR_EACH (item, &model->stored) {
        const struct model_tensor *tensor = *item;
        if (tensor->role == ROLE_CONSTANT || tensor->is_adapter)
            continue;
        /* PyTorch's own weights stay right for a derived one that does not change. */
        if (has_place_in_pytorch(model, tensor) || tensor->is_new_head ||
            tensor->role == ROLE_STATISTIC)
            names[tensor->index] = model_torch_name(tensor);
        else if (model_tensor_is_trained(tensor) || tensor->lora_a)
            return fail(error, EBB_INVALID,
                        "PyTorch could not load '%s', which the exporter computed or renamed. Save "
                        "as .onnx, or export with optimize=False, or with dynamo=False and "
                        "do_constant_folding=False",
                        model_torch_name(tensor));
    }
    const struct saved_names saved = {(const char *const[]){"", NULL}, names};
    return safetensors_plan(writer, file, path, &saved, metadata, error);
}
