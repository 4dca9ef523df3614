/*
 * The header of a safetensors file: its length in 8 bytes, then a JSON object that gives each
 * tensor's type, shape and range in the data. The ranges cover the rest of the file exactly.
 */
#include "model/formats/hub/hub.h"

#include "base/sizes.h"
#include "model/formats/hub/json.h"
#include "model/formats/onnx/wire.h"
#include "model/metadata.h"

#define LENGTH_BYTES 8

struct extent {
    const char *name;
    uint64_t first, end;
};

struct header {
    struct model *model;
    struct pretrained *pretrained;
    uint32_t file;
    uint64_t data_offset;
    VECTOR(struct extent) extents;
};

static enum dtype dtype_named(const char *name)
{
    static const struct {
        const char *name;
        enum dtype dtype;
    } types[] = {
        {"F32", DTYPE_F32},   {"F16", DTYPE_F16}, {"BF16", DTYPE_BF16}, {"F64", DTYPE_F64},
        {"I64", DTYPE_I64},   {"I32", DTYPE_I32}, {"I16", DTYPE_I16},   {"I8", DTYPE_I8},
        {"U64", DTYPE_U64},   {"U32", DTYPE_U32}, {"U16", DTYPE_U16},   {"U8", DTYPE_U8},
        {"BOOL", DTYPE_BOOL},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (strcmp(name, types[i].name) == 0)
            return types[i].dtype;
    return DTYPE_NONE;
}

static bool read_shape(const json_t *list, struct shape *shape)
{
    if (!json_is_array(list) || json_array_size(list) > MAX_RANK)
        return false;
    *shape = (struct shape){(int)json_array_size(list)};
    for (int axis = 0; axis < shape->rank; axis++) {
        const json_t *size = json_array_get(list, (size_t)axis);
        shape->dims[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    return shape_is_valid(shape);
}

static ebb_status read_entry(struct header *header, const char *name, json_t *entry,
                             ebb_error *error)
{
    const char *type;
    json_t *dims;
    json_int_t first, end;
    if (json_unpack(entry, "{s:s,s:o,s:[II!]}", "dtype", &type, "shape", &dims, "data_offsets",
                    &first, &end) ||
        first < 0 || end < first)
        return fail(error, EBB_INVALID, "'%.200s' lacks a valid dtype, shape or data_offsets",
                    name);
    enum dtype dtype = dtype_named(type);
    if (dtype == DTYPE_NONE)
        return fail(error, EBB_INVALID,
                    "'%.200s' has the type '%.40s', which is not supported. Download the model in "
                    "F32, F16 or BF16",
                    name, type);
    struct shape shape;
    if (!read_shape(dims, &shape))
        return fail(error, EBB_INVALID,
                    "the shape of '%.200s' is not a list of up to %d sizes with at most 2^40 "
                    "elements",
                    name, MAX_RANK);
    uint64_t bytes = (uint64_t)shape_elements(&shape) * dtype_bytes(dtype);
    if (bytes != (uint64_t)(end - first))
        return fail(error, EBB_INVALID, "'%.200s' has %lld bytes of data, and %s %s needs %llu",
                    name, (long long)(end - first), type, format_shape(&shape).text,
                    (unsigned long long)bytes);
    struct payload payload = {PAYLOAD_FILE, .file = header->file,
                              .offset = header->data_offset + (uint64_t)first};
    TRY(pretrained_add(header->pretrained, header->model, name, dtype, &shape, payload, error));
    struct extent extent = {name, payload.offset, payload.offset + bytes};
    return bytes == 0 || vector_push(&header->extents, extent) ? EBB_OK : fail_memory(error);
}

static int compare_extents(const void *a, const void *b)
{
    uint64_t first = ((const struct extent *)a)->first, other = ((const struct extent *)b)->first;
    return (first > other) - (first < other);
}

static ebb_status check_coverage(struct header *header, uint64_t file_bytes, ebb_error *error)
{
    if (header->extents.count)
        qsort(header->extents.items, header->extents.count, sizeof(struct extent), compare_extents);
    uint64_t end = header->data_offset;
    FOR_EACH (extent, &header->extents) {
        if (extent->first != end)
            return fail(error, EBB_INVALID, "its header is inconsistent: the data of '%.200s' %s",
                        extent->name,
                        extent->first < end ? "overlaps another tensor's" : "follows a gap");
        end = extent->end;
    }
    if (end != file_bytes)
        return fail(error, EBB_INVALID,
                    "it has %llu bytes, and its tensors end at byte %llu. Download it again",
                    (unsigned long long)file_bytes, (unsigned long long)end);
    return EBB_OK;
}

static ebb_status read_entries(struct header *header, json_t *entries, uint64_t file_bytes,
                               ebb_error *error)
{
    const char *name;
    json_t *entry;
    json_object_foreach (entries, name, entry)
        if (strcmp(name, "__metadata__") != 0)
            TRY(read_entry(header, name, entry, error));
    json_object_foreach (json_object_get(entries, "__metadata__"), name, entry)
        if (is_own_metadata_key(name) && json_is_string(entry))
            TRY(model_take_metadata(header->model, name, json_string_value(entry), error));
    return check_coverage(header, file_bytes, error);
}

ebb_status safetensors_read(struct model *model, uint32_t file, struct pretrained *pretrained,
                            ebb_error *error)
{
    struct file view = model_file_view(model, file);
    const char *likeness = hub_failed_download(&view);
    if (likeness)
        return fail(error, EBB_INVALID, "%s", likeness);
    uint64_t length = 0;
    if (view.bytes >= LENGTH_BYTES)
        TRY(file_read(&view, 0, &length, LENGTH_BYTES, error));
    if (view.bytes < LENGTH_BYTES || length > view.bytes - LENGTH_BYTES)
        return fail(error, EBB_INVALID,
                    "it is truncated, or no safetensors file: its header would end past its %llu "
                    "bytes. Download it again",
                    (unsigned long long)view.bytes);
    json_t *entries;
    TRY(hub_read_json(&view, LENGTH_BYTES, length, JSON_REJECT_DUPLICATES, &entries, error));
    struct header header = {model, pretrained, file, LENGTH_BYTES + length};
    ebb_status status = read_entries(&header, entries, view.bytes, error);
    vector_free(&header.extents);
    json_decref(entries);
    return status;
}
