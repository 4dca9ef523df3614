/* Reading stored tensors, and writing models, a chunk at a time and without filling the page cache.
 */
#ifndef MODEL_FORMATS_FORMATS_H
#define MODEL_FORMATS_FORMATS_H

#include "model/model.h"

/* Elements [first, first + count) of a stored tensor, as `dtype`. `seed` draws fresh ones. */
ebb_status payload_read(const struct model *model, const struct model_tensor *tensor, uint64_t seed,
                        uint64_t first, size_t count, enum dtype dtype, void *elements,
                        ebb_error *error);

/*
 * Changes when the open file is written. With `sees_all` it does so even if the writer puts the
 * time back, but then for a new name or mode too.
 */
uint64_t model_file_stamp(const struct model_file *file, bool sees_all);

struct model_writer;

enum model_contents {
    CONTENTS_MODEL,   /* .onnx, .safetensors, .gguf or a folder, without the adapters' tensors */
    CONTENTS_ADAPTER, /* .gguf, or a folder for PEFT: the adapters, and what else has changed */
};

/* Lays out the file under a temporary name and allocates it. Writes what it does not want. */
ebb_status model_writer_open(const struct model *model, const char *path,
                             enum model_contents contents, struct model_writer **writer,
                             ebb_error *error);

/* Whether model_writer_open() could succeed now. Leaves nothing behind. `bytes` may be NULL. */
ebb_status model_writer_check(const struct model *model, const char *path,
                              enum model_contents contents, uint64_t *bytes, ebb_error *error);

/* Whether the caller must supply this tensor: a parameter or a statistic, and never a constant. */
bool model_writer_wants(const struct model_writer *writer, const struct model_tensor *tensor);

/* What so many of its elements take in the file. */
uint64_t model_writer_bytes(const struct model_writer *writer, const struct model_tensor *tensor,
                            uint64_t count);

/* Takes elements [first, first + count), in the file's layout. Chunks come in any order. */
ebb_status model_writer_put(struct model_writer *writer, const struct model_tensor *tensor,
                            uint64_t first, size_t count, enum dtype dtype, const void *elements,
                            ebb_error *error);

/* Syncs the file and gives it its name. */
ebb_status model_writer_commit(struct model_writer *writer, ebb_error *error);

/* Leaves nothing behind, unless committed. */
void model_writer_close(struct model_writer *writer);

#endif
