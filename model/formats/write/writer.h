/*
 * What the formats share. A format first plans: it sizes its files. When these are open it writes
 * all but the trained tensors, and notes where each of those goes. The caller then supplies them.
 */
#ifndef MODEL_FORMATS_WRITE_WRITER_H
#define MODEL_FORMATS_WRITE_WRITER_H

#include "base/output.h"
#include "model/formats/formats.h"
#include "model/formats/gguf/layout.h"

#include <jansson.h>

#define MAX_COMPANIONS 16 /* a folder's files beside its weights and its configuration */

/* The main file is committed last, since a reader starts from it. */
enum { SIDE_FILE, FIRST_COMPANION, MAIN_FILE = FIRST_COMPANION + MAX_COMPANIONS, FILE_COUNT };

struct destination {
    bool is_wanted;
    uint8_t file;
    uint64_t offset;
    uint64_t final_offset; /* if not 0, it is transposed from `offset` to here at the end */
    uint8_t copies;        /* for its other names; they are made at the end, and follow it */
    struct rearrangement rearrangement;
};

/* Bytes that the writer puts in place by itself: from `memory`, or else from another file. */
struct piece {
    uint8_t file;
    uint64_t offset, bytes;
    const void *memory;
    struct file source; /* borrowed */
    uint64_t source_offset;
};

struct planned_file {
    const char *path;     /* NULL if the format needs no such file */
    uint64_t bytes;       /* when finished */
    uint64_t spare_bytes; /* after those, while it is being written */
    const void *header;   /* what it starts with, or NULL */
    size_t header_bytes;
    struct file original; /* of which it is a copy; or closed */
    struct output output;
};

/* A folder for a whole model. One that is new is filled under another name, and then renamed. */
struct planned_folder {
    const char *path; /* NULL if the format has none */
    const char *staging_path;
    int staging_lock;
    const char *earlier_files; /* that a save made in one that exists, between spaces */
};

/* A file of the tokenizer that an ONNX model carries. All zeros is none. */
struct carried_file {
    const char *key;
    struct file file;
    uint64_t offset, bytes;
};

struct model_writer {
    const struct model *model;
    struct region region;
    struct planned_file files[FILE_COUNT];
    struct destination *destinations; /* by tensor */
    uint8_t *onnx_marks;              /* by tensor, if the format is ONNX */
    struct widening *widening;        /* if that is a narrow model that has been trained */
    const struct model *described;    /* whose metadata an ONNX file gets: `model` or `renamed` */
    struct model renamed;             /* has nothing but metadata */
    const char *made_folder;          /* to remove, unless committed */
    struct carried_file carried[2];   /* the vocabulary, and its configuration */
    struct planned_folder folder;
    VECTOR(struct piece) pieces;
    bool keeps_blocks;   /* the format has the quantized types */
    bool replaces_model; /* the files may take the place of the model's own */
};

static inline bool is_narrow_float(enum dtype dtype)
{
    return dtype == DTYPE_F16 || dtype == DTYPE_BF16;
}

/* Such a tensor was scored in float32, and is saved in no less. */
static inline bool is_changed_by_training(const struct model_tensor *tensor)
{
    return model_tensor_is_trained(tensor) || tensor->lora_a || tensor->is_from_adapter ||
           tensor->role == ROLE_STATISTIC;
}

/* The most that protobuf reads as one message. */
#define ONNX_MESSAGE_LIMIT_BYTES ((uint64_t)INT32_MAX)

static inline uint64_t saved_bytes(const struct model_writer *writer,
                                   const struct model_tensor *tensor)
{
    return model_writer_bytes(writer, tensor, (uint64_t)shape_elements(&tensor->shape));
}

/* model_writer_open(), with the size past which an ONNX model keeps its weights in a second file.
 */
ebb_status model_writer_open_limited(const struct model *model, const char *path,
                                     enum model_contents contents, uint64_t onnx_limit_bytes,
                                     struct model_writer **writer, ebb_error *error);

ebb_status onnx_plan(struct model_writer *writer, const char *path, uint64_t limit_bytes,
                     ebb_error *error);
ebb_status onnx_write(struct model_writer *writer, ebb_error *error);

/* Sets `described`, and has the rows of a detector's head follow CLASS_ORDER_KEY. */
ebb_status class_order_plan(struct model_writer *writer, ebb_error *error);

/* Each tensor is saved once under each of its names, after each prefix. */
struct saved_names {
    const char *const *prefixes; /* they end in NULL */
    const char *const *names;    /* by tensor; NULL for those to leave out */
    const char *const *others;   /* by tensor, for those that have a second; or NULL */
};

/* `metadata` is NULL, or strings for the header, to which ebbtrain's own of the model are added. */
ebb_status safetensors_plan(struct model_writer *writer, int file, const char *path,
                            const struct saved_names *names, json_t *metadata, ebb_error *error);

/* False if the exporter computed the tensor, or its recovered name cannot be trusted. */
bool has_place_in_pytorch(const struct model *model, const struct model_tensor *tensor);

/* Names the parameters and running statistics as PyTorch does. */
ebb_status weights_plan(struct model_writer *writer, int file, const char *path, json_t *metadata,
                        ebb_error *error);

ebb_status adapter_plan(struct model_writer *writer, const char *folder, ebb_error *error);

ebb_status gguf_model_plan(struct model_writer *writer, const char *path, ebb_error *error);
ebb_status gguf_adapter_plan(struct model_writer *writer, const char *path, ebb_error *error);

/* The commit calls the second before its files take their names, and the third after. */
ebb_status model_folder_plan(struct model_writer *writer, const char *path, ebb_error *error);
ebb_status model_folder_make_way(struct model_writer *writer, ebb_error *error);
ebb_status model_folder_commit(struct model_writer *writer, ebb_error *error);
void model_folder_close(struct model_writer *writer);

/* Has the wanted tensors saved in GGUF's layout or in Hugging Face's, whichever the model has. */
ebb_status writer_choose_layout(struct model_writer *writer, bool of_gguf, ebb_error *error);

/* Makes `value` the whole of a file, and releases it. `path` is NULL if memory ran out. */
ebb_status writer_plan_json(struct model_writer *writer, int file, const char *path, json_t *value,
                            ebb_error *error);

/* Moves a matrix of `width`-byte elements within a file, transposing it. `from` is spoiled. */
ebb_status transpose_in_file(struct file *file, uint64_t from, uint64_t to,
                             const struct shape *shape, uint64_t width, ebb_error *error);

#endif
