#include "model/formats/write/emitter.h"

#include "base/sizes.h"
#include "model/formats/onnx/wire.h"

#include <pb_encode.h>
#include <string.h>

void emit_gap(struct emitter *out, uint64_t length)
{
    if (out->buffered_bytes && out->status == EBB_OK)
        out->status = file_write(out->file, out->position - out->buffered_bytes, out->buffer,
                                 out->buffered_bytes, out->error);
    out->buffered_bytes = 0;
    out->position += length;
}

/* Takes up to `wanted` bytes of the buffer, for the caller to fill. */
static uint8_t *take_room(struct emitter *out, uint64_t wanted, size_t *taken)
{
    if (out->buffered_bytes == EMITTER_BUFFER_BYTES)
        emit_gap(out, 0);
    *taken = MIN(wanted, EMITTER_BUFFER_BYTES - out->buffered_bytes);
    out->position += *taken;
    out->buffered_bytes += *taken;
    return out->buffer + out->buffered_bytes - *taken;
}

void emit_bytes(struct emitter *out, const void *bytes, size_t length)
{
    if (!out->file)
        out->position += length;
    for (size_t done = 0, chunk; out->file && done < length; done += chunk) {
        uint8_t *room = take_room(out, length - done, &chunk);
        memcpy(room, (const uint8_t *)bytes + done, chunk);
    }
}

/* The ranges are small and close together, so their pages are dropped once a buffer, not each. */
void emit_copy(struct emitter *out, const struct file *source, uint64_t offset, uint64_t length)
{
    if (!out->file)
        out->position += length;
    for (size_t done = 0, chunk; out->file && done < length; done += chunk) {
        uint8_t *room = take_room(out, length - done, &chunk);
        if (out->status == EBB_OK)
            out->status = file_read(source, offset + done, room, chunk, out->error);
        if (out->buffered_bytes == EMITTER_BUFFER_BYTES)
            file_drop_cache(source, 0, source->bytes);
    }
}

void emit_kept(struct emitter *out, const struct model *model, const struct kept_bytes *list)
{
    for (; list; list = list->next) {
        struct file source = model_file_view(model, 0);
        emit_copy(out, &source, list->offset, list->length);
    }
}

static void emit_tagged(struct emitter *out, uint32_t number, pb_wire_type_t type, uint64_t value)
{
    pb_byte_t bytes[16];
    pb_ostream_t stream = pb_ostream_from_buffer(bytes, sizeof bytes);
    pb_encode_tag(&stream, type, number);
    if (type != PB_WT_32BIT)
        pb_encode_varint(&stream, value);
    emit_bytes(out, bytes, stream.bytes_written);
}

void emit_integer(struct emitter *out, uint32_t number, int64_t value)
{
    emit_tagged(out, number, PB_WT_VARINT, (uint64_t)value);
}

void emit_float(struct emitter *out, uint32_t number, float value)
{
    emit_tagged(out, number, PB_WT_32BIT, 0);
    emit_bytes(out, &value, sizeof value);
}

void emit_length(struct emitter *out, uint32_t number, uint64_t length)
{
    emit_tagged(out, number, PB_WT_STRING, length);
}

void emit_text(struct emitter *out, uint32_t number, const char *text)
{
    emit_length(out, number, strlen(text));
    emit_bytes(out, text, strlen(text));
}

void emit_message(struct emitter *out, uint32_t number,
                  void (*contents)(struct emitter *out, const void *item), const void *item)
{
    struct emitter counter = {.context = out->context};
    contents(&counter, item);
    emit_length(out, number, counter.position);
    if (out->file)
        contents(out, item);
    else
        out->position += counter.position;
}
