/* Reads a tensor's type and shape, and finds where its elements lie: here, or in a data file. */
#include "model/formats/onnx/reader.h"

#include "base/folders.h"
#include "base/sizes.h"
#include "model/payload.h"

#include <errno.h>
#include <string.h>

/* ---- External data ---- */

/* The length of a path's folder, with its slash. */
static size_t folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash + 1 - path) : 0;
}

/*
 * Whether a resolved path lies in the model's folder. Where the model is itself a link, as in
 * Hugging Face's cache, the folder of the file behind the link counts too.
 */
static bool is_confined(const char *model_path, const char *resolved)
{
    char *folder = strndup(model_path, folder_length(model_path));
    char *real_folder = folder ? realpath(*folder ? folder : ".", NULL) : NULL;
    char *real_model = realpath(model_path, NULL);
    size_t length = real_folder ? strlen(real_folder) : 0;
    bool in_folder = length && strncmp(resolved, real_folder, length) == 0 &&
                     (resolved[length] == '/' || length == 1);
    bool in_real_folder =
        real_model && strncmp(resolved, real_model, folder_length(real_model)) == 0;
    free(folder);
    free(real_folder);
    free(real_model);
    return in_folder || in_real_folder;
}

static ebb_status open_data_file(struct model *model, const char *location, const char *name,
                                 ebb_error *error)
{
    const char *model_path = model->files.items[0].path;
    if (!*location || path_leaves_folder(location))
        return fail(error, EBB_INVALID,
                    "the data of '%s' is at '%s', which leaves the model's folder", name, location);
    const char *path = region_format(&model->region, "%.*s%s", (int)folder_length(model_path),
                                     model_path, location);
    if (!path)
        return fail_memory(error);
    char *resolved = realpath(path, NULL);
    if (!resolved)
        return fail_errno(error, EBB_INVALID, errno,
                          "its weights are in the data file %s, which must be copied with it",
                          path);
    ebb_status status =
        is_confined(model_path, resolved)
            ? model_open_file(model, resolved, error)
            : fail(error, EBB_INVALID,
                   "the data file %s is a link that leaves the model's folder: put a copy there",
                   path);
    free(resolved);
    if (status == EBB_OK)
        model->files.items[model->files.count - 1].location = path + folder_length(model_path);
    return status;
}

static uint64_t read_decimal(struct wire *wire, const struct field *field, const char *name)
{
    const char *text = wire_text(wire, field);
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end)
        wire_fail(wire, "the data of '%s' has '%.40s' for an offset or length", name, text);
    return value;
}

static void locate_external(struct reader *reader, const struct field *message, const char *name,
                            uint64_t bytes, struct payload *payload)
{
    struct model *model = reader->model;
    struct wire *wire = &reader->wire;
    struct field location = {0};
    uint64_t offset = 0, length = bytes, index = model->files.count;
    for (struct field field = fields_of(message); wire_next(wire, &field);) {
        if (field.number != TENSOR_EXTERNAL_DATA)
            continue;
        struct field key = reader_find(reader, &field, ENTRY_KEY);
        struct field value = reader_find(reader, &field, ENTRY_VALUE);
        const char *text = wire_text(wire, &key);
        if (strcmp(text, "location") == 0)
            location = value;
        else if (strcmp(text, "offset") == 0)
            offset = read_decimal(wire, &value, name);
        else if (strcmp(text, "length") == 0)
            length = read_decimal(wire, &value, name);
    }
    if (!location.number)
        wire_fail(wire, "'%s' has external data, and names no file for it", name);
    if (length != bytes)
        wire_fail(wire, "'%s' has %llu bytes of data, and its shape needs %llu", name,
                  (unsigned long long)length, (unsigned long long)bytes);
    const char *text = wire_text(wire, &location);
    uint64_t key = fingerprint_text(text, 0);
    if (wire_is_good(wire) && !table_get(&reader->data_files, key, &index)) {
        wire->status = open_data_file(model, text, name, wire->error);
        wire_has_memory(wire, table_put(&reader->data_files, key, index));
    }
    if (!wire_is_good(wire))
        return;
    const struct model_file *file = &model->files.items[index];
    if (offset > file->bytes || bytes > file->bytes - offset)
        wire_fail(wire,
                  "the data file %s is too short: it has %llu bytes, and '%s' takes %llu from byte "
                  "%llu on. Copy it again",
                  file->path, (unsigned long long)file->bytes, name, (unsigned long long)bytes,
                  (unsigned long long)offset);
    *payload = (struct payload){PAYLOAD_FILE, .file = (uint32_t)index, .offset = offset};
}

/* ---- Data in the model's own file ---- */

/* The field that holds elements of this type when raw_data does not. */
static uint32_t typed_field(enum dtype dtype)
{
    switch (dtype) {
    case DTYPE_F32:
        return TENSOR_FLOAT_DATA;
    case DTYPE_F64:
        return TENSOR_DOUBLE_DATA;
    case DTYPE_I64:
        return TENSOR_INT64_DATA;
    case DTYPE_U32:
    case DTYPE_U64:
        return TENSOR_UINT64_DATA;
    default:
        return TENSOR_INT32_DATA;
    }
}

static void index_varints(struct reader *reader, const struct field *data, const char *name,
                          uint64_t elements, struct payload *payload)
{
    struct wire *wire = &reader->wire;
    uint64_t most = MIN(elements, data->end - data->offset);
    uint64_t *index =
        region_alloc(&reader->model->region, most / VARINTS_PER_INDEX_ENTRY + 1, sizeof *index);
    if (!wire_has_memory(wire, index))
        return;
    uint64_t count = 0, offset = data->offset, value;
    for (; count < most && offset < data->end && wire_is_good(wire); count++) {
        if (count % VARINTS_PER_INDEX_ENTRY == 0)
            index[count / VARINTS_PER_INDEX_ENTRY] = offset;
        wire_varint(wire, &offset, data->end, &value);
    }
    if (count != elements || offset != data->end)
        wire_fail(wire, "'%s' does not have the %llu elements that its shape needs", name,
                  (unsigned long long)elements);
    *payload = (struct payload){PAYLOAD_VARINTS, .bytes = index};
}

static void locate_internal(struct reader *reader, const struct field *message, const char *name,
                            struct tensor_record *record)
{
    struct wire *wire = &reader->wire;
    struct field data = {0};
    for (struct field field = fields_of(message); wire_next(wire, &field);) {
        if ((field.number != TENSOR_RAW_DATA && field.number != typed_field(record->dtype)) ||
            field.end == field.offset)
            continue;
        if (data.number)
            wire_fail(wire, "the elements of '%s' are not packed: save it again with onnx.save()",
                      name);
        data = field;
    }
    uint64_t elements = (uint64_t)shape_elements(&record->shape);
    uint64_t bytes = dtype_span_bytes(record->dtype, elements);
    record->payload = (struct payload){PAYLOAD_FILE, .offset = data.offset};
    if (data.number == TENSOR_INT32_DATA || data.number == TENSOR_INT64_DATA ||
        data.number == TENSOR_UINT64_DATA)
        index_varints(reader, &data, name, dtype_is_quantized(record->dtype) ? bytes : elements,
                      &record->payload);
    else if (data.end - data.offset != bytes)
        wire_fail(wire, "'%s' has %llu bytes of data, and its shape %s needs %llu", name,
                  (unsigned long long)(data.end - data.offset), format_shape(&record->shape).text,
                  (unsigned long long)bytes);
}

bool read_tensor(struct reader *reader, const struct field *message, const char *name,
                 struct tensor_record *record)
{
    struct wire *wire = &reader->wire;
    *record = (struct tensor_record){0};
    size_t rank = 0;
    uint64_t type = 0, location = 0;
    for (struct field field = fields_of(message); wire_next(wire, &field);) {
        if (field.number == TENSOR_DIMS)
            reader_integers(reader, &field, record->shape.dims, MAX_RANK, &rank);
        type = field.number == TENSOR_DATA_TYPE ? field.value : type;
        location = field.number == TENSOR_DATA_LOCATION ? field.value : location;
    }
    record->shape.rank = (int)MIN(rank, MAX_RANK);
    if (rank > MAX_RANK)
        wire_fail(wire, "'%s' has %zu dimensions, and the limit is %d", name, rank, MAX_RANK);
    if (!shape_is_valid(&record->shape))
        wire_fail(wire,
                  "'%s' has shape %s, which is negative or overflows the limit of 2^40 elements",
                  name, format_shape(&record->shape).text);
    if (type > DTYPE_I4 || !dtype_traits((enum dtype)type))
        wire_fail(wire,
                  "'%s' has ONNX element type %llu, which is not supported: export the model with "
                  "float32, float16 or bfloat16 weights",
                  name, (unsigned long long)type);
    if (!wire_is_good(wire))
        return false;
    record->dtype = (enum dtype)type;
    uint64_t bytes = dtype_span_bytes(record->dtype, (uint64_t)shape_elements(&record->shape));
    if (location == LOCATION_EXTERNAL)
        locate_external(reader, message, name, bytes, &record->payload);
    else
        locate_internal(reader, message, name, record);
    return wire_is_good(wire);
}
