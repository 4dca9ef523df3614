/*
 * The GGUF container: its metadata, and where its tensors lie. It knows no architecture. Numbers
 * and short strings are held. Arrays and long strings are only located, so a vocabulary of any size
 * costs no memory until someone walks it.
 */
#ifndef MODEL_FORMATS_GGUF_CONTAINER_H
#define MODEL_FORMATS_GGUF_CONTAINER_H

#include "base/files.h"
#include "base/region.h"
#include "base/sizes.h"
#include "base/table.h"
#include "base/vector.h"
#include "graph/tensor.h"

#define GGUF_MAGIC "GGUF"
#define GGUF_VERSION 3
#define GGUF_DEFAULT_ALIGNMENT 32

#define GGUF_MAX_ENTRIES 2048
#define GGUF_MAX_TENSORS 8192
#define GGUF_MAX_NAME_BYTES 255 /* of a key, a tensor's name, or a string that is held */
#define GGUF_MAX_HEADER_BYTES (128 * MIB)
#define GGUF_MAX_ELEMENT_BYTES (64 * KIB) /* of one string in an array that is walked */

/* The numbers are the format's. */
enum gguf_type {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
    GGUF_TYPE_COUNT
};

struct gguf_entry {
    const char *key;
    enum gguf_type type; /* of the value, or of an array's elements */
    bool is_array;
    uint64_t count;      /* an array's elements, or a string's bytes */
    uint64_t offset;     /* of those in the file */
    uint64_t start, end; /* of the whole entry */
    double number;       /* a single number or truth value */
    const char *text;    /* a single string that is short and has no zero byte; else NULL */
};

struct gguf_tensor {
    const char *name;
    uint32_t type;      /* ggml's number, which may be one that we cannot decode */
    struct shape shape; /* in PyTorch's order, which is the reverse of the file's */
    uint64_t offset;    /* from the start of the file. Nothing says yet that the file is so long */
};

/* All zeros is a closed one. */
struct gguf {
    struct file file;
    struct region region;
    VECTOR(struct gguf_entry) entries;
    VECTOR(struct gguf_tensor) tensors;
    struct table entries_by_key, tensors_by_name;
    uint64_t alignment;
    uint64_t data_offset; /* of the first tensor */
};

/* Whether the path is a file that starts as GGUF does, whatever its name. */
bool gguf_has_magic(const char *path);

/* Both need gguf_close() whatever happens. The second takes its own handle on an open file. */
ebb_status gguf_open(const char *path, struct gguf *gguf, ebb_error *error);
ebb_status gguf_open_shared(const struct file *file, struct gguf *gguf, ebb_error *error);
void gguf_close(struct gguf *gguf);

/* NULL if there is none. */
const struct gguf_entry *gguf_find(const struct gguf *gguf, const char *key);
const struct gguf_tensor *gguf_find_tensor(const struct gguf *gguf, const char *name);

/*
 * These leave `*value` as it is if the key is absent, and fail if it holds another kind of value.
 * A truth value is the integer 0 or 1. gguf_get_word() is for short strings, such as names.
 */
ebb_status gguf_get_integer(const struct gguf *gguf, const char *key, int64_t *value,
                            ebb_error *error);
ebb_status gguf_get_real(const struct gguf *gguf, const char *key, double *value, ebb_error *error);
ebb_status gguf_get_word(const struct gguf *gguf, const char *key, const char **value,
                         ebb_error *error);

/* Reads a string such as "tokenizer.chat_template" for the caller to free; NULL if it is absent. */
ebb_status gguf_load_text(const struct gguf *gguf, const char *key, size_t most_bytes, char **text,
                          size_t *length, ebb_error *error);

/* Reads forwards through a file by way of a small buffer. */
struct gguf_cursor {
    const struct file *file;
    uint64_t position, end;
    uint8_t *buffer;
    uint64_t buffer_offset, buffer_bytes;
};

/* A walk through the elements of an array, in order. All zeros is a closed one. */
struct gguf_array {
    const struct gguf_entry *entry;
    uint64_t count; /* 0 if the key is absent */
    struct gguf_cursor cursor;
};

/* `of_strings` says what the elements must be. Needs gguf_array_close() whatever happens. */
ebb_status gguf_array_open(const struct gguf *gguf, const char *key, bool of_strings,
                           struct gguf_array *array, ebb_error *error);

/* Call one of these at most `count` times. The text is not terminated, and lasts until the next. */
ebb_status gguf_array_next_text(struct gguf_array *array, const char **text, size_t *length,
                                ebb_error *error);
ebb_status gguf_array_next_number(struct gguf_array *array, double *number, ebb_error *error);

void gguf_array_close(struct gguf_array *array);

#endif
