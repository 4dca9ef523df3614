#include "model/formats/onnx/wire.h"

#include "base/sizes.h"
#include "model/formats/formats.h"

#include <errno.h>
#include <string.h>

#define BUFFER_BYTES (32 * KIB)

ebb_status model_open_file(struct model *model, const char *path, ebb_error *error)
{
    const char *copy = region_string(&model->region, path);
    if (!copy || !vector_reserve(&model->files, model->files.count + 1))
        return fail_memory(error);
    struct file file;
    TRY(file_open(path, &file, error));
    free(file.name);
    struct model_file *opened = &model->files.items[model->files.count++];
    *opened = (struct model_file){copy, file.descriptor, file.bytes};
    opened->stamp = model_file_stamp(opened, false);
    return opened->stamp ? EBB_OK : fail_errno(error, EBB_FAILED, errno, "cannot read %s", path);
}

struct file model_file_view(const struct model *model, uint32_t index)
{
    const struct model_file *file = &model->files.items[index];
    return (struct file){(char *)file->path, file->descriptor, file->bytes};
}

/* Past the buffer lies room for one text. */
struct wire wire_open(struct file file, ebb_error *error)
{
    struct wire wire = {file, .buffer = malloc(BUFFER_BYTES + MAX_NAME_BYTES + 1), .error = error};
    wire_has_memory(&wire, wire.buffer);
    return wire;
}

void wire_close(struct wire *wire)
{
    free(wire->buffer);
    wire->buffer = NULL;
}

void wire_fail(struct wire *wire, const char *format, ...)
{
    if (!wire_is_good(wire))
        return;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(wire->error, EBB_INVALID, format, arguments);
    va_end(arguments);
    wire->status = EBB_INVALID;
}

bool wire_has_memory(struct wire *wire, bool allocated)
{
    if (!allocated && wire_is_good(wire))
        wire->status = fail_memory(wire->error);
    return allocated && wire_is_good(wire);
}

static bool fail_encoding(struct wire *wire, uint64_t offset)
{
    wire->is_malformed |= wire_is_good(wire);
    wire_fail(wire, "the file is damaged at byte %llu", (unsigned long long)offset);
    return false;
}

static bool fail_truncated(struct wire *wire, uint64_t missing_bytes)
{
    wire->is_malformed |= wire_is_good(wire);
    wire_fail(wire, "the file is truncated, by %s or more. Copy it again",
              format_bytes(missing_bytes).text);
    return false;
}

static void refill(struct wire *wire, uint64_t offset)
{
    if (offset >= wire->file.bytes) {
        fail_encoding(wire, offset);
        return;
    }
    wire->buffer_offset = offset;
    wire->buffer_bytes = MIN(BUFFER_BYTES, wire->file.bytes - offset);
    wire->status = file_read(&wire->file, offset, wire->buffer, wire->buffer_bytes, wire->error);
    file_drop_cache(&wire->file, offset, wire->buffer_bytes);
}

bool wire_bytes(struct wire *wire, uint64_t offset, void *bytes, size_t length)
{
    for (uint8_t *to = bytes; length > 0 && wire_is_good(wire);) {
        uint64_t skipped = offset - wire->buffer_offset;
        if (offset < wire->buffer_offset || skipped >= wire->buffer_bytes) {
            refill(wire, offset);
            continue;
        }
        size_t chunk = MIN(length, wire->buffer_bytes - skipped);
        memcpy(to, wire->buffer + skipped, chunk);
        to += chunk;
        offset += chunk;
        length -= chunk;
    }
    return wire_is_good(wire);
}

static bool feed_stream(pb_istream_t *stream, pb_byte_t *bytes, size_t length)
{
    struct wire *wire = stream->state;
    wire->position += length;
    return wire_bytes(wire, wire->position - length, bytes, length);
}

static pb_istream_t stream_at(struct wire *wire, uint64_t offset, uint64_t limit)
{
    wire->position = offset;
    return (pb_istream_t){feed_stream, wire, MIN(limit - offset, SIZE_MAX)};
}

bool wire_varint(struct wire *wire, uint64_t *offset, uint64_t limit, uint64_t *value)
{
    pb_istream_t stream = stream_at(wire, *offset, limit);
    if (!pb_decode_varint(&stream, value))
        return fail_encoding(wire, *offset);
    *offset = wire->position;
    return true;
}

struct field fields_of(const struct field *message)
{
    bool has_fields = message->type == PB_WT_STRING;
    return (struct field){.end = has_fields ? message->offset : message->end,
                          .limit = message->end};
}

static bool decode_value(pb_istream_t *stream, struct field *field)
{
    uint32_t word = 0;
    bool decoded;
    switch (field->type) {
    case PB_WT_VARINT:
    case PB_WT_STRING:
        return pb_decode_varint(stream, &field->value);
    case PB_WT_64BIT:
        return pb_decode_fixed64(stream, &field->value);
    case PB_WT_32BIT:
        decoded = pb_decode_fixed32(stream, &word);
        field->value = word;
        return decoded;
    default:
        return false;
    }
}

/*
 * Sets the extent of a field that has a length. One that runs past the end of the file is most
 * often from a download that was cut short.
 */
static bool delimit(struct wire *wire, struct field *field)
{
    uint64_t length = field->value;
    field->offset = field->end;
    field->value = 0;
    if (length <= field->limit - field->offset) {
        field->end += length;
        return true;
    }
    if (field->limit == wire->file.bytes && length <= 2 * GIB)
        return fail_truncated(wire, length - (field->limit - field->offset));
    return fail_encoding(wire, field->start);
}

bool wire_next(struct wire *wire, struct field *field)
{
    if (!wire_is_good(wire) || field->end >= field->limit)
        return false;
    field->start = field->end;
    pb_istream_t stream = stream_at(wire, field->start, field->limit);
    bool at_end;
    if (!pb_decode_tag(&stream, &field->type, &field->number, &at_end) || field->number == 0)
        return fail_encoding(wire, field->start);
    field->offset = wire->position;
    if (!decode_value(&stream, field))
        return wire->position == wire->file.bytes ? fail_truncated(wire, 1)
                                                  : fail_encoding(wire, field->start);
    field->end = wire->position;
    return field->type != PB_WT_STRING || delimit(wire, field);
}

const char *wire_text(struct wire *wire, const struct field *field)
{
    uint64_t length = field->end - field->offset;
    if (field->type != PB_WT_STRING)
        fail_encoding(wire, field->start);
    if (length > MAX_NAME_BYTES)
        wire_fail(wire, "the name at byte %llu is longer than the limit of %d bytes",
                  (unsigned long long)field->start, MAX_NAME_BYTES);
    if (!wire_is_good(wire))
        return "";
    char *text = (char *)wire->buffer + BUFFER_BYTES;
    text[length] = '\0';
    return wire_bytes(wire, field->offset, text, length) ? text : "";
}
