/*
 * Writing protobuf to a file, or only counting its bytes. It can leave a gap to be filled later.
 * The first failure sticks.
 */
#ifndef MODEL_FORMATS_WRITE_EMITTER_H
#define MODEL_FORMATS_WRITE_EMITTER_H

#include "base/files.h"
#include "model/model.h"

#define EMITTER_BUFFER_BYTES 65536

struct emitter {
    struct file *file; /* NULL only counts */
    uint64_t position;
    uint8_t *buffer; /* of EMITTER_BUFFER_BYTES; it holds what comes just before `position` */
    size_t buffered_bytes;
    ebb_status status;
    ebb_error *error;
    void *context;
};

void emit_integer(struct emitter *out, uint32_t number, int64_t value);
void emit_float(struct emitter *out, uint32_t number, float value);
void emit_text(struct emitter *out, uint32_t number, const char *text);

/* Starts a field whose `length` bytes the caller supplies. */
void emit_length(struct emitter *out, uint32_t number, uint64_t length);

/* Calls `contents` to count, and again to write. */
void emit_message(struct emitter *out, uint32_t number,
                  void (*contents)(struct emitter *out, const void *item), const void *item);

void emit_bytes(struct emitter *out, const void *bytes, size_t length);

void emit_copy(struct emitter *out, const struct file *source, uint64_t offset, uint64_t length);

/* Copies ranges of the model's own file. */
void emit_kept(struct emitter *out, const struct model *model, const struct kept_bytes *list);

/* Writes out the buffer, and then leaves a gap. */
void emit_gap(struct emitter *out, uint64_t length);

#endif
