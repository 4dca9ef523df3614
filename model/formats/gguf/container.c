#include "model/formats/gguf/container.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define BUFFER_BYTES GGUF_MAX_ELEMENT_BYTES
#define MAX_TENSOR_RANK 4
#define MAX_ALIGNMENT MIB
#define MAX_EXACT_INTEGER 0x1p53

/* The least that a value of each type takes: a string has its length. */
static const uint8_t value_bytes[GGUF_TYPE_COUNT] = {
    [GGUF_U8] = 1,     [GGUF_I8] = 1,  [GGUF_U16] = 2, [GGUF_I16] = 2,
    [GGUF_U32] = 4,    [GGUF_I32] = 4, [GGUF_F32] = 4, [GGUF_BOOL] = 1,
    [GGUF_STRING] = 8, [GGUF_U64] = 8, [GGUF_I64] = 8, [GGUF_F64] = 8,
};

/* ---- The cursor ---- */

static ebb_status cursor_open(struct gguf_cursor *cursor, const struct file *file, uint64_t start,
                              uint64_t end, ebb_error *error)
{
    *cursor = (struct gguf_cursor){file, start, end, malloc(BUFFER_BYTES)};
    return cursor->buffer ? EBB_OK : fail_memory(error);
}

static ebb_status skip(struct gguf_cursor *cursor, uint64_t bytes, ebb_error *error)
{
    const struct file *file = cursor->file;
    if (bytes <= cursor->end - cursor->position) {
        cursor->position += bytes;
        return EBB_OK;
    }
    if (bytes > file->bytes - cursor->position)
        return fail(error, EBB_INVALID,
                    "%s is cut short or damaged: its header runs past the end of its %s. Download "
                    "it again",
                    file->name, format_bytes(file->bytes).text);
    return fail(error, EBB_INVALID, "%s has a header of more than %s, which is the limit",
                file->name, format_bytes(GGUF_MAX_HEADER_BYTES).text);
}

/* Points to the next bytes, of which there are at most BUFFER_BYTES, until the next call. */
static ebb_status take(struct gguf_cursor *cursor, size_t bytes, const uint8_t **taken,
                       ebb_error *error)
{
    uint64_t start = cursor->position;
    TRY(skip(cursor, bytes, error));
    if (start + bytes > cursor->buffer_offset + cursor->buffer_bytes) {
        size_t length = MIN(cursor->end - start, BUFFER_BYTES);
        TRY(file_read(cursor->file, start, cursor->buffer, length, error));
        file_drop_cache(cursor->file, start, length);
        cursor->buffer_offset = start;
        cursor->buffer_bytes = length;
    }
    *taken = cursor->buffer + (start - cursor->buffer_offset);
    return EBB_OK;
}

static ebb_status take_unsigned(struct gguf_cursor *cursor, size_t bytes, uint64_t *value,
                                ebb_error *error)
{
    const uint8_t *taken;
    TRY(take(cursor, bytes, &taken, error));
    *value = 0;
    memcpy(value, taken, bytes);
    return EBB_OK;
}

static ebb_status take_number(struct gguf_cursor *cursor, enum gguf_type type, double *number,
                              ebb_error *error)
{
    union {
        uint64_t bits;
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        float f32;
        double f64;
    } value;
    TRY(take_unsigned(cursor, value_bytes[type], &value.bits, error));
    *number = type == GGUF_I8     ? value.i8
              : type == GGUF_I16  ? value.i16
              : type == GGUF_I32  ? value.i32
              : type == GGUF_I64  ? (double)value.i64
              : type == GGUF_F32  ? (double)value.f32
              : type == GGUF_F64  ? value.f64
              : type == GGUF_BOOL ? value.bits != 0
                                  : (double)value.bits;
    return EBB_OK;
}

/* ---- The header ---- */

/* `*text` becomes NULL if the string is too long to hold, or has a zero byte. */
static ebb_status take_short_text(struct gguf *gguf, struct gguf_cursor *cursor, uint64_t *length,
                                  const char **text, ebb_error *error)
{
    *text = NULL;
    TRY(take_unsigned(cursor, 8, length, error));
    if (*length > GGUF_MAX_NAME_BYTES)
        return skip(cursor, *length, error);
    const uint8_t *taken;
    TRY(take(cursor, *length, &taken, error));
    if (memchr(taken, 0, *length))
        return EBB_OK;
    *text = region_format(&gguf->region, "%.*s", (int)*length, (const char *)taken);
    return *text ? EBB_OK : fail_memory(error);
}

/* Names go into messages, so they hold nothing that a terminal would act on. */
static bool is_printable(const char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == 0x7f)
            return false;
    return true;
}

/* Reads a key or a tensor's name, and enters it in `names` as the next. */
static ebb_status take_name(struct gguf *gguf, struct gguf_cursor *cursor, const char *kind,
                            struct table *names, const char **name, ebb_error *error)
{
    uint64_t length, start = cursor->position;
    TRY(take_short_text(gguf, cursor, &length, name, error));
    if (!*name || !length || !is_printable(*name))
        return fail(error, EBB_INVALID,
                    "%s is damaged: the %s at byte %" PRIu64 " is not a name of 1 to %d bytes",
                    gguf->file.name, kind, start, GGUF_MAX_NAME_BYTES);
    uint64_t key = fingerprint_text(*name, 0);
    if (table_get(names, key, NULL))
        return fail(error, EBB_INVALID, "%s is damaged: it has the %s '%s' twice", gguf->file.name,
                    kind, *name);
    return table_put(names, key, names->count) ? EBB_OK : fail_memory(error);
}

static ebb_status take_type(struct gguf_cursor *cursor, struct gguf_entry *entry, ebb_error *error)
{
    uint64_t type;
    TRY(take_unsigned(cursor, 4, &type, error));
    entry->is_array = type == GGUF_ARRAY;
    if (entry->is_array)
        TRY(take_unsigned(cursor, 4, &type, error));
    if (type >= GGUF_TYPE_COUNT || type == GGUF_ARRAY)
        return fail(error, EBB_INVALID, "%s is damaged: '%s' has values of the type %" PRIu64,
                    cursor->file->name, entry->key, type);
    entry->type = (enum gguf_type)type;
    return EBB_OK;
}

static ebb_status skip_array(struct gguf_cursor *cursor, struct gguf_entry *entry, ebb_error *error)
{
    TRY(take_unsigned(cursor, 8, &entry->count, error));
    entry->offset = cursor->position;
    /* Even strings take this much, so an impossible count is refused before they are walked. */
    uint64_t bytes;
    if (!checked_multiply(entry->count, value_bytes[entry->type], &bytes))
        bytes = UINT64_MAX;
    TRY(skip(cursor, bytes, error));
    if (entry->type != GGUF_STRING)
        return EBB_OK;
    cursor->position = entry->offset;
    for (uint64_t i = 0; i < entry->count; i++) {
        TRY(take_unsigned(cursor, 8, &bytes, error));
        TRY(skip(cursor, bytes, error));
    }
    return EBB_OK;
}

static ebb_status read_entry(struct gguf *gguf, struct gguf_cursor *cursor, ebb_error *error)
{
    struct gguf_entry entry = {.start = cursor->position};
    TRY(take_name(gguf, cursor, "key", &gguf->entries_by_key, &entry.key, error));
    TRY(take_type(cursor, &entry, error));
    if (entry.is_array) {
        TRY(skip_array(cursor, &entry, error));
    } else if (entry.type == GGUF_STRING) {
        TRY(take_short_text(gguf, cursor, &entry.count, &entry.text, error));
        entry.offset = cursor->position - entry.count;
    } else {
        TRY(take_number(cursor, entry.type, &entry.number, error));
    }
    entry.end = cursor->position;
    return vector_push(&gguf->entries, entry) ? EBB_OK : fail_memory(error);
}

static ebb_status read_tensor(struct gguf *gguf, struct gguf_cursor *cursor, ebb_error *error)
{
    struct gguf_tensor tensor = {0};
    uint64_t rank, length, type;
    TRY(take_name(gguf, cursor, "tensor", &gguf->tensors_by_name, &tensor.name, error));
    TRY(take_unsigned(cursor, 4, &rank, error));
    if (rank > MAX_TENSOR_RANK)
        return fail(error, EBB_INVALID, "%s is damaged: '%s' has %" PRIu64 " axes, of %d at most",
                    gguf->file.name, tensor.name, rank, MAX_TENSOR_RANK);
    tensor.shape.rank = (int)rank;
    while (rank-- > 0) {
        TRY(take_unsigned(cursor, 8, &length, error));
        tensor.shape.dims[rank] = (int64_t)length;
    }
    if (!shape_is_valid(&tensor.shape))
        return fail(error, EBB_INVALID, "%s is damaged: '%s' has the impossible shape %s",
                    gguf->file.name, tensor.name, format_shape(&tensor.shape).text);
    TRY(take_unsigned(cursor, 4, &type, error));
    tensor.type = (uint32_t)type;
    TRY(take_unsigned(cursor, 8, &tensor.offset, error));
    return vector_push(&gguf->tensors, tensor) ? EBB_OK : fail_memory(error);
}

static ebb_status read_counts(struct gguf_cursor *cursor, uint64_t *tensors, uint64_t *entries,
                              ebb_error *error)
{
    const char *name = cursor->file->name;
    const uint8_t *magic = NULL;
    if (cursor->end >= 4)
        TRY(take(cursor, 4, &magic, error));
    if (!magic || memcmp(magic, GGUF_MAGIC, 4) != 0)
        return fail(error, EBB_INVALID,
                    "%s is not a GGUF file: it does not start with those letters. A download may "
                    "have saved a web page or a Git LFS pointer in its place",
                    name);
    uint64_t version;
    TRY(take_unsigned(cursor, 4, &version, error));
    if (version && !(version & 0xffff))
        return fail(error, EBB_INVALID, "%s is big-endian: get the little-endian file", name);
    if (version != 2 && version != GGUF_VERSION)
        return fail(error, EBB_INVALID, "%s is GGUF of version %" PRIu64 ", and only 2 and 3 work",
                    name, version);
    TRY(take_unsigned(cursor, 8, tensors, error));
    TRY(take_unsigned(cursor, 8, entries, error));
    if (*tensors > GGUF_MAX_TENSORS || *entries > GGUF_MAX_ENTRIES)
        return fail(error, EBB_INVALID,
                    "%s claims %" PRIu64 " tensors and %" PRIu64 " keys; the limits are %d and %d",
                    name, *tensors, *entries, GGUF_MAX_TENSORS, GGUF_MAX_ENTRIES);
    return EBB_OK;
}

static ebb_status place_tensors(struct gguf *gguf, uint64_t header_bytes, ebb_error *error)
{
    int64_t alignment = GGUF_DEFAULT_ALIGNMENT;
    TRY(gguf_get_integer(gguf, "general.alignment", &alignment, error));
    if (alignment < 1 || alignment > (int64_t)MAX_ALIGNMENT || (alignment & (alignment - 1)))
        return fail(error, EBB_INVALID,
                    "%s is damaged: 'general.alignment' is %" PRId64
                    ", and must be a power of two up to %s",
                    gguf->file.name, alignment, format_bytes(MAX_ALIGNMENT).text);
    gguf->alignment = (uint64_t)alignment;
    gguf->data_offset = round_up(header_bytes, gguf->alignment);
    FOR_EACH (tensor, &gguf->tensors)
        if (!checked_add(tensor->offset, gguf->data_offset, &tensor->offset))
            tensor->offset = UINT64_MAX;
    return EBB_OK;
}

static ebb_status read_records(struct gguf *gguf, struct gguf_cursor *cursor, ebb_error *error)
{
    uint64_t tensors, entries;
    TRY(read_counts(cursor, &tensors, &entries, error));
    for (uint64_t i = 0; i < entries; i++)
        TRY(read_entry(gguf, cursor, error));
    for (uint64_t i = 0; i < tensors; i++)
        TRY(read_tensor(gguf, cursor, error));
    return place_tensors(gguf, cursor->position, error);
}

static ebb_status read_header(struct gguf *gguf, ebb_error *error)
{
    struct gguf_cursor cursor;
    TRY(cursor_open(&cursor, &gguf->file, 0, MIN(gguf->file.bytes, GGUF_MAX_HEADER_BYTES), error));
    ebb_status status = read_records(gguf, &cursor, error);
    free(cursor.buffer);
    return status;
}

bool gguf_has_magic(const char *path)
{
    struct file file;
    char magic[4];
    bool has = !file_open(path, &file, NULL) && !file_read(&file, 0, magic, sizeof magic, NULL) &&
               memcmp(magic, GGUF_MAGIC, sizeof magic) == 0;
    file_close(&file);
    return has;
}

ebb_status gguf_open(const char *path, struct gguf *gguf, ebb_error *error)
{
    *gguf = (struct gguf){0};
    TRY(file_open(path, &gguf->file, error));
    return read_header(gguf, error);
}

ebb_status gguf_open_shared(const struct file *file, struct gguf *gguf, ebb_error *error)
{
    *gguf = (struct gguf){0};
    TRY(file_share(file, &gguf->file, error));
    return read_header(gguf, error);
}

void gguf_close(struct gguf *gguf)
{
    file_close(&gguf->file);
    region_free(&gguf->region);
    vector_free(&gguf->entries);
    vector_free(&gguf->tensors);
    table_free(&gguf->entries_by_key);
    table_free(&gguf->tensors_by_name);
}

/* ---- Looking up ---- */

const struct gguf_entry *gguf_find(const struct gguf *gguf, const char *key)
{
    uint64_t index;
    bool is_there = table_get(&gguf->entries_by_key, fingerprint_text(key, 0), &index);
    return is_there ? &gguf->entries.items[index] : NULL;
}

const struct gguf_tensor *gguf_find_tensor(const struct gguf *gguf, const char *name)
{
    uint64_t index;
    bool is_there = table_get(&gguf->tensors_by_name, fingerprint_text(name, 0), &index);
    return is_there ? &gguf->tensors.items[index] : NULL;
}

static ebb_status fail_kind(const struct gguf *gguf, const char *key, const char *kind,
                            ebb_error *error)
{
    return fail(error, EBB_INVALID, "%s: '%s' must be %s", gguf->file.name, key, kind);
}

static bool is_number(const struct gguf_entry *entry)
{
    return !entry->is_array && entry->type != GGUF_STRING && isfinite(entry->number);
}

ebb_status gguf_get_integer(const struct gguf *gguf, const char *key, int64_t *value,
                            ebb_error *error)
{
    const struct gguf_entry *entry = gguf_find(gguf, key);
    if (!entry)
        return EBB_OK;
    if (!is_number(entry) || entry->number != floor(entry->number) ||
        fabs(entry->number) >= MAX_EXACT_INTEGER)
        return fail_kind(gguf, key, "one whole number", error);
    *value = (int64_t)entry->number;
    return EBB_OK;
}

ebb_status gguf_get_real(const struct gguf *gguf, const char *key, double *value, ebb_error *error)
{
    const struct gguf_entry *entry = gguf_find(gguf, key);
    if (entry && !is_number(entry))
        return fail_kind(gguf, key, "one finite number", error);
    if (entry)
        *value = entry->number;
    return EBB_OK;
}

ebb_status gguf_get_word(const struct gguf *gguf, const char *key, const char **value,
                         ebb_error *error)
{
    const struct gguf_entry *entry = gguf_find(gguf, key);
    if (entry && !(entry->text && is_printable(entry->text)))
        return fail_kind(gguf, key, "one short line of text", error);
    if (entry)
        *value = entry->text;
    return EBB_OK;
}

ebb_status gguf_load_text(const struct gguf *gguf, const char *key, size_t most_bytes, char **text,
                          size_t *length, ebb_error *error)
{
    const struct gguf_entry *entry = gguf_find(gguf, key);
    *text = NULL;
    *length = 0;
    if (!entry)
        return EBB_OK;
    if (entry->is_array || entry->type != GGUF_STRING)
        return fail_kind(gguf, key, "text", error);
    if (entry->count > most_bytes)
        return fail(error, EBB_INVALID, "%s: '%s' has %s, and the limit is %s", gguf->file.name,
                    key, format_bytes(entry->count).text, format_bytes(most_bytes).text);
    char *bytes = calloc(entry->count + 1, 1);
    ebb_status status = bytes ? file_read(&gguf->file, entry->offset, bytes, entry->count, error)
                              : fail_memory(error);
    if (status != EBB_OK) {
        free(bytes);
        return status;
    }
    *text = bytes;
    *length = entry->count;
    return EBB_OK;
}

/* ---- Arrays ---- */

ebb_status gguf_array_open(const struct gguf *gguf, const char *key, bool of_strings,
                           struct gguf_array *array, ebb_error *error)
{
    const struct gguf_entry *entry = gguf_find(gguf, key);
    *array = (struct gguf_array){entry};
    if (!entry)
        return EBB_OK;
    if (!entry->is_array || (entry->count && (entry->type == GGUF_STRING) != of_strings))
        return fail_kind(gguf, key, of_strings ? "a list of strings" : "a list of numbers", error);
    array->count = entry->count;
    return cursor_open(&array->cursor, &gguf->file, entry->offset, entry->end, error);
}

ebb_status gguf_array_next_text(struct gguf_array *array, const char **text, size_t *length,
                                ebb_error *error)
{
    uint64_t bytes;
    const uint8_t *taken;
    TRY(take_unsigned(&array->cursor, 8, &bytes, error));
    if (bytes > GGUF_MAX_ELEMENT_BYTES)
        return fail(error, EBB_INVALID, "%s: a string in '%s' has %s, and the limit is %s",
                    array->cursor.file->name, array->entry->key, format_bytes(bytes).text,
                    format_bytes(GGUF_MAX_ELEMENT_BYTES).text);
    TRY(take(&array->cursor, bytes, &taken, error));
    *text = (const char *)taken;
    *length = bytes;
    return EBB_OK;
}

ebb_status gguf_array_next_number(struct gguf_array *array, double *number, ebb_error *error)
{
    return take_number(&array->cursor, array->entry->type, number, error);
}

void gguf_array_close(struct gguf_array *array)
{
    free(array->cursor.buffer);
    *array = (struct gguf_array){0};
}
