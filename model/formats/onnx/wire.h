/*
 * Walking the fields of a protobuf file through a small buffer. A field is a place in the file, so
 * one that is not looked into costs nothing. The first failure sticks and ends every walk.
 */
#ifndef MODEL_FORMATS_ONNX_WIRE_H
#define MODEL_FORMATS_ONNX_WIRE_H

#include "base/files.h"
#include "model/model.h"

#include <pb_decode.h>

struct wire {
    struct file file; /* borrowed */
    uint64_t position;
    uint8_t *buffer;
    uint64_t buffer_offset, buffer_bytes;
    ebb_status status;
    ebb_error *error;
    bool is_malformed; /* the failure is in the encoding itself */
};

struct field {
    uint32_t number;
    pb_wire_type_t type;
    uint64_t value;       /* a varint, or the bits of a fixed-width number */
    uint64_t start;       /* of its tag */
    uint64_t offset, end; /* of what follows the tag and any length */
    uint64_t limit;       /* the end of the message that holds it */
};

/* Opens one more of the model's files. */
ebb_status model_open_file(struct model *model, const char *path, ebb_error *error);

/* The model's file as base/files.h takes it, still the model's to close. */
struct file model_file_view(const struct model *model, uint32_t index);

/* Needs wire_close() whatever happens; a failure shows in `status`. */
struct wire wire_open(struct file file, ebb_error *error);
void wire_close(struct wire *wire);

/* Each records a failure, unless there is one already. The first is EBB_INVALID. */
void wire_fail(struct wire *wire, const char *format, ...) PRINTF_LIKE(2);
bool wire_has_memory(struct wire *wire, bool allocated);

static inline bool wire_is_good(const struct wire *wire)
{
    return wire->status == EBB_OK;
}

/* for (struct field field = fields_of(&message); wire_next(wire, &field);) */
struct field fields_of(const struct field *message);
bool wire_next(struct wire *wire, struct field *field);

/* Reads the varint at `*offset`, which must end by `limit`, and moves past it. */
bool wire_varint(struct wire *wire, uint64_t *offset, uint64_t limit, uint64_t *value);

bool wire_bytes(struct wire *wire, uint64_t offset, void *bytes, size_t length);

/* The field's text, good until the next call on the wire. "" after a failure. */
const char *wire_text(struct wire *wire, const struct field *field);

#endif
